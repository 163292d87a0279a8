"""How far back each request's prefix was last used, and so what a cache of any size finds.

The cache drops the block that was used longest ago, and a request's last blocks before its first. A block is then found
if fewer blocks than the cache holds were used since (Mattson et al., 1970). That count is worked out for whole runs of
blocks, which a request shares with one earlier request.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Whole = NDArray[np.int64]
Small = NDArray[np.int32]

PLACE_BITS = 26  # an id's other 38 bits share a sort key with its place
MAX_BLOCKS = 1 << PLACE_BITS
AT_ONCE = 1 << 18  # blocks, which bounds the memory
SIZES_PER_OCTAVE = 16
SAVE_BLOCKS = (1, 2, 4, 8, 16, 32, 64, 128, MAX_BLOCKS)  # between saved states; with the last, none but the usual ones
SHARED_BY = 0.02  # of all requests: a block that more of them use is a shared prompt, and not one conversation's


class Runs(NamedTuple):
    """In the order of their use."""

    request: Whole
    depth: Whole  # blocks of the request before it
    blocks: Whole
    beneath: Whole  # a cache finds as many of its blocks as it holds beyond these
    ends_prompt: NDArray[np.bool_]  # it reaches the last whole block of the request that left it


class Prefixes(NamedTuple):
    """A trace's blocks, request after request."""

    block_tokens: int
    ids: Small  # numbered from 0
    starts: Whole  # of each request among them, and the end of the last
    runs: Runs
    shared_blocks: Whole  # of each request, those that many others have too
    conversation: Whole  # of each request, numbered in the order in which they begin


def prefixes_of(ids: Small, earlier: Small, starts: Whole, input_tokens: Whole, block_tokens: int) -> Prefixes:
    """The first three are as `numbered` gives them."""
    runs, count = _runs(earlier, starts, input_tokens // block_tokens), len(input_tokens)
    uses = np.zeros(int(ids.max()) + 1, dtype=np.int32)
    for start in range(0, len(ids), AT_ONCE):
        np.add.at(uses, ids[start : start + AT_ONCE], np.int32(1))
    is_shared = (uses > max(SHARED_BY * count, 16))[ids]
    shared = np.diff(np.searchsorted(np.flatnonzero(is_shared), starts))
    first_own = starts[:-1] + shared
    keys = np.where(first_own < starts[1:], ids[first_own.clip(max=len(ids) - 1)], -1 - np.arange(count))
    _, begins, which = np.unique(keys, return_index=True, return_inverse=True)
    return Prefixes(block_tokens, ids, starts, runs, shared, np.argsort(np.argsort(begins))[which])


def numbered(keys: Whole, counts: Whole, order: Whole) -> tuple[Small, Small, Whole]:
    """In the order of time: each block's number, the request that used it last or -1, and where each request starts.

    `keys` are the blocks' hashes, and are overwritten. They and `counts` are as in the file, which `order` sorts.
    """
    starts, ends = np.concatenate([[0], np.cumsum(counts[order])]), np.cumsum(counts)
    moved_by = starts[np.argsort(order)] - ends + counts
    for start in range(0, len(keys), AT_ONCE):
        part = keys[start : start + AT_ONCE]
        places = np.arange(start, start + len(part))
        request = np.searchsorted(ends, places, side="right")
        part ^= part >> 32  # two of a million large hashes may still meet, which no figure shows
        part[:] = (part << PLACE_BITS) | (places + moved_by[request])
    keys.sort()
    ids, earlier = np.empty(len(keys), dtype=np.int32), np.full(len(keys), -1, dtype=np.int32)
    ids[keys[0] & (MAX_BLOCKS - 1)] = last = 0
    for start in range(0, len(keys) - 1, AT_ONCE):
        part = keys[start : start + AT_ONCE + 1]
        places, is_again = part & (MAX_BLOCKS - 1), np.diff(part >> PLACE_BITS) == 0
        ids[places[1:]] = numbers = last + np.cumsum(~is_again)
        earlier[places[1:][is_again]] = np.searchsorted(starts, places[:-1][is_again], side="right") - 1
        last = int(numbers[-1])
    return ids, earlier, starts


def _runs(earlier: Small, starts: Whole, whole_blocks: Whole) -> Runs:
    begins = np.ones(len(earlier) + 1, dtype=bool)
    begins[1:-1] = earlier[1:] != earlier[:-1]
    begins[starts] = True
    edges = np.flatnonzero(begins)
    place, blocks = edges[:-1], np.diff(edges)
    request, source = np.searchsorted(starts, place, side="right") - 1, earlier[place].astype(np.int64)
    # Nothing after a request's first new block can be used, even where its id was seen before.
    is_new = (source < 0) | (source == request)
    last_new = np.maximum.accumulate(np.where(is_new, request, -1))
    place, blocks, request, source = (each[last_new < request] for each in (place, blocks, request, source))
    depth = place - starts[request]
    since = starts[request] - starts[source + 1] - _sums_of_larger_before(source, blocks)
    return Runs(request, depth, blocks, since + depth, depth + blocks >= whole_blocks[source])


def _sums_of_larger_before(keys: Whole, weights: Whole) -> Whole:
    """For each place, the weights of the earlier places that have a larger key. Keys are split bit by bit."""
    table = np.stack([keys, weights, np.arange(len(keys)), 0 * keys]).astype(np.int32)
    for bit in reversed(range(int(keys.max(initial=0)).bit_length())):
        own, weight, _, sums = table
        is_set = (own >> bit) & 1 == 1
        set_weight = weight * is_set
        before = np.cumsum(set_weight, dtype=np.int32) - set_weight
        begins = np.diff(own >> (bit + 1), prepend=-1) != 0  # of the places that agree in all higher bits
        sums += (before - np.maximum.accumulate(before * begins)) * ~is_set
        table = table.take(np.concatenate([np.flatnonzero(~is_set), np.flatnonzero(is_set)]), axis=1)
    found = np.empty(len(keys), dtype=np.int64)
    found[table[2]] = table[3]
    return found


def reusable_tokens(prefixes: Prefixes, input_tokens: Whole) -> Whole:
    """Of each request, in a cache with no limit."""
    runs = prefixes.runs
    blocks = np.bincount(runs.request, runs.blocks, minlength=len(input_tokens)).astype(np.int64)
    return np.minimum(blocks * prefixes.block_tokens, input_tokens)


def found_by_size(prefixes: Prefixes, input_tokens: Whole) -> NDArray[np.float64]:
    """[2, SAVE_BLOCKS, sizes]: the tokens that the mean request finds, and their pairs of a query and a key.

    The sizes, in blocks and plus one, rise from 1 by `SIZES_PER_OCTAVE`. A model with a state can start only where that
    was saved: at the end of a prompt, at the end of a shared prompt, and after every so many blocks.
    """
    runs, count, each = prefixes.runs, len(input_tokens), prefixes.block_tokens
    octaves = math.log2(2 + int((runs.beneath + runs.blocks).max(initial=0)))
    sizes = 2 ** (np.arange(math.ceil(octaves * SIZES_PER_OCTAVE) + 1) / SIZES_PER_OCTAVE) - 1
    ends, seen, saved = runs.depth + runs.blocks, np.zeros(count, dtype=np.int64), np.zeros(count, dtype=np.int64)
    np.maximum.at(seen, runs.request, ends)
    np.maximum.at(saved, runs.request, ends * runs.ends_prompt)
    saved = np.maximum(saved, np.minimum(seen, prefixes.shared_blocks))
    first = np.searchsorted(sizes, runs.beneath)

    def ramps(amounts: NDArray[np.float64], blocks: Whole, last: Whole) -> NDArray[np.float64]:
        """Each run's amount is found evenly, over the sizes from its first block's to its last's."""
        slopes = amounts / blocks.clip(min=1)

        def beyond(places: Whole, foot: Whole) -> NDArray[np.float64]:
            slope, base = (np.bincount(places, w, len(sizes) + 1)[:-1].cumsum() for w in (slopes, slopes * foot))
            return np.asarray(sizes * slope - base)

        return (beyond(first, runs.beneath) - beyond(last, runs.beneath + blocks)) / count

    curves = []
    for interval in SAVE_BLOCKS:
        blocks = (np.maximum(saved, seen // interval * interval)[runs.request] - runs.depth).clip(0, runs.blocks)
        low, high = (np.minimum(x * each, input_tokens[runs.request]) * 1.0 for x in (runs.depth, runs.depth + blocks))
        last = np.searchsorted(sizes, runs.beneath + blocks)
        curves.append([ramps(high - low, blocks, last), ramps((high**2 - low**2) / 2, blocks, last)])
    return np.array(curves, dtype=np.float64).swapaxes(0, 1).clip(min=0)
