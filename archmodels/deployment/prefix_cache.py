"""Prefixes that are kept for reuse in three tiers: how many fit, how many are found, and which are worth loading."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.combinators import where
from archmodels.deployment.stations import TAIL_SHARE, TINY, Requests, Station, Tails
from archmodels.knobs import Designs
from archmodels.physical.cache_tiers import FLASH_J_PER_BYTE, HOST_J_PER_BYTE, tier_bytes_per_s
from archmodels.step.memory import ChipMemory
from archmodels.step.plan import Plan
from archmodels.step.problem import Problem
from archmodels.tensors import GIB, Size, fixed_value
from archmodels.workloads.caches import cached_bytes, held_by_sequence, state_bytes
from archmodels.workloads.requests.lengths import Lengths, has_long_tails, variation_of
from archmodels.workloads.requests.reuse import SAVE_BLOCKS, SIZES_PER_OCTAVE
from archmodels.workloads.traffic import new_prompt_tokens, shared_tokens

BEYOND_WINDOWS = 2.0**24  # tokens
WIDEST_SPREAD = 0.9  # of uniform lengths that stand for others, where prompts are cut into pieces
MOST_WRITING = 0.5  # of a tier's time. What it cannot write in that time, it does not keep


class Tiers(NamedTuple):
    """Of one replica. The quicker of the host's memory and flash takes what the chips drop, and the other the rest."""

    chip_tokens: Tensor
    near_tokens: Tensor
    far_tokens: Tensor
    near_s: Tensor  # to load a token, over the ports of one expert group, as is the next
    far_s: Tensor
    near_j: Tensor  # to move a token, as is the next
    far_j: Tensor
    groups: Tensor  # of experts, each with ports of its own
    writing: Tensor  # a token's bytes that are stored over those that are loaded, which have one state of many
    save_tokens: Tensor  # between the places from which a prompt can go on; 0 where those are the usual ends alone
    sequences: Tensor  # like the one that the mean decode step works on, that the chips have room for
    growing_share: Tensor  # of such a one's bytes, those that grow with its length

    @property
    def tokens(self) -> Tensor:
        return self.chip_tokens + self.near_tokens + self.far_tokens


def tiers_of(problem: Problem, plan: Plan, held: ChipMemory, sequences: Tensor) -> Tiers:
    """`held` is a chip's memory with so many `sequences` in its expert group."""
    design, work, tokens = problem.design, problem.work, problem.work.held_tokens
    traffic, caches = design.traffic, [each for each in work.held if not each.is_state]

    def cache_bytes(length: Size) -> Tensor:
        own = held_by_sequence(work.groups, traffic, sequences.new_zeros(1) + length)
        return sequences.new_zeros(1) + sum(each.size_bytes for each in own if not each.is_state)

    # A window, like a recurrent state, does not grow. It is stored where a request ends, and at each further save.
    growth = (cache_bytes(2 * BEYOND_WINDOWS) - cache_bytes(BEYOND_WINDOWS)) / BEYOND_WINDOWS
    window, state = (cache_bytes(tokens) - growth * tokens).clamp(min=0), state_bytes(work.held)
    interval = traffic.get("state_save_tokens", sequences.new_zeros(1)) * bool(work.lengths.trace)
    prompt = traffic["input_tokens"]
    kept_tokens = (
        new_prompt_tokens(traffic) if work.lengths.trace else traffic["prefix_tokens"] - shared_tokens(traffic)
    )
    saves = 1 / torch.where(kept_tokens > 0, kept_tokens, prompt) + torch.where(interval > 0, 1 / interval, 0.0)
    stored = growth + torch.minimum(window * saves, cached_bytes(work.groups, traffic) - growth)
    loaded_saves = 1 / prompt if work.lengths.trace else saves
    loaded = (growth + window * loaded_saves).minimum(stored)

    chip_state = held.footprint.state_bytes
    chip_cache = (held.cut.sums(held.contents.cache_bytes).amax(0) - chip_state).clamp(min=0)
    whole = sum(each.size_bytes * sequences - each.shared_bytes * (sequences - 1) for each in caches) + TINY
    cache_share, state_share = chip_cache / whole, chip_state / (state * sequences + TINY)
    room = (held.usable_bytes - held.total_bytes + chip_cache + chip_state).clamp(min=0) * design.stack["cache_share"]
    on_chip = stored * cache_share + state * saves * state_share
    to_chip, stored = loaded * cache_share + state * loaded_saves * state_share, stored + state * saves
    loaded, groups = loaded + state * loaded_saves, plan.expert_parallel
    host, flash = (
        (
            torch.floor(design.chip[f"kv_{tier}_gib"] * GIB * plan.chips / plan.data_parallel / stored),
            to_chip / tier_bytes_per_s(design.chip, tier),
            loaded * byte_j,
        )
        for tier, byte_j in (("host", HOST_J_PER_BYTE), ("flash", FLASH_J_PER_BYTE))
    )
    near, far = where(host[1] <= flash[1], (host, flash), (flash, host))
    own = sum(each.size_bytes - each.shared_bytes for each in caches) * cache_share + chip_state / sequences
    return Tiers(
        chip_tokens=torch.floor(room * groups / on_chip),
        near_tokens=near[0],
        far_tokens=far[0],
        near_s=near[1],
        far_s=far[1],
        near_j=near[2],
        far_j=far[2],
        groups=groups,
        writing=stored / loaded,
        save_tokens=torch.where(window + state > 1, interval, 1.0),
        sequences=room * groups / own,
        growing_share=(growth * (tokens - shared_tokens(traffic)) * cache_share / own).clamp(max=1),
    )


class Found(NamedTuple):
    """Of the mean prompt."""

    tokens: Tensor
    pairs: Tensor  # of a query and a key, that those spare


class Reuse(NamedTuple):
    hit_tokens: Tensor  # that some tier has
    spared: Found  # those that are not run again
    load_s: Tensor  # of the mean request, with its wait for the ports
    moved_j: Tensor


def may_miss(traffic: Designs, lengths: Lengths) -> bool:
    """Without a trace or a pause, `prefix_tokens` are taken to be on the chips."""
    return bool(lengths.trace.prefixes) if lengths.trace else fixed_value(traffic["think_s"]) != 0


def always_found(traffic: Designs) -> Reuse:
    tokens = traffic["input_tokens"] - new_prompt_tokens(traffic)
    return Reuse(tokens, Found(tokens, tokens**2 / 2), *[tokens.new_zeros(1)] * 2)


def requests_of(problem: Problem, spared: Found | None = None) -> Requests:
    """As the queues see them. With no `spared`, every prefix is."""
    traffic, lengths = problem.design.traffic, problem.work.lengths
    steps = ((traffic["output_tokens"] - 1) / problem.work.tokens_per_step).clamp(min=TINY)
    prefix, fresh = always_found(traffic).spared, new_prompt_tokens(traffic)
    if lengths.trace and lengths.trace.found:
        prefix = prefix._replace(pairs=prefix.pairs.new_full((1,), lengths.trace.reusable_pairs))
    tokens, pairs = spared or prefix
    run = (traffic["input_tokens"] - tokens).clamp(min=1)
    requests = Requests(run, steps, traffic["length_spread"], None, ((lengths.pairs - pairs) / run).clamp(min=0.5))
    if trace := lengths.trace:
        nothing = run.new_zeros(1)
        tails = Tails(
            nothing + trace.prompt_tail[0], nothing + lengths.output_variation, nothing + trace.prompt_tail[1]
        )
        return requests._replace(spread=nothing + WIDEST_SPREAD, uneven=tails)
    if not (has_long_tails(traffic) or spared):
        return requests
    # A user whose prefix was dropped runs all of it.
    variation, missed, own = variation_of(traffic), run - fresh, prefix.tokens - shared_tokens(traffic)
    excess = traffic["length_tail"] - 1 if has_long_tails(traffic) else requests.spread
    longest = fresh * (1 + excess) + (missed / TAIL_SHARE).minimum(own)
    tails = Tails((fresh**2 * variation + missed * (own - missed).clamp(min=0)) / run**2, variation, longest / run - 1)
    return requests._replace(spread=(3 * tails.prompt_variation).sqrt().clamp(max=WIDEST_SPREAD), uneven=tails)


class Demand(NamedTuple):
    """On one replica. A conversation returns to the replica that it left, so their caches add up."""

    per_s: Tensor
    replicas: Tensor
    waiting: Size  # requests in flight whose caches are not on its chips
    running_tokens: Size  # in the caches that are


def _found(traffic: Designs, lengths: Lengths, tiers: Tiers, demand: Demand, room_tokens: Tensor) -> Found:
    if (trace := lengths.trace) and trace.found and trace.prefixes:
        block = trace.prefixes.block_tokens
        saves = torch.where(tiers.save_tokens > 0, torch.log2(tiers.save_tokens / block), float(len(SAVE_BLOCKS)))
        tokens, pairs = trace.found.at(saves, SIZES_PER_OCTAVE * torch.log2(1 + room_tokens * demand.replicas / block))
        return Found(tokens.minimum(traffic["prefix_tokens"]), pairs)
    # Pauses are exponential, so the users that a cache keeps are as likely to return as those that it dropped.
    prefix, shared = always_found(traffic).hit_tokens, shared_tokens(traffic)
    paused = (demand.per_s * traffic["think_s"] + demand.waiting) * (prefix - shared)
    share = ((room_tokens - shared - demand.running_tokens) / paused.clamp(min=TINY)).clamp(0, 1)
    return Found(shared + share * (prefix - shared), (shared**2 + share * (prefix**2 - shared**2)) / 2)


def writes(written: Size, token_s: Tensor, per_s: Tensor) -> tuple[Tensor, Tensor]:
    """The share of new prefixes that a tier keeps, and the time to load a token beside its writing."""
    busy = per_s * written * token_s
    return (MOST_WRITING / busy).clamp(max=1), token_s / (1 - busy.clamp(max=MOST_WRITING))


def rerunning(problem: Problem, station: Station) -> tuple[Tensor, Tensor]:
    """The time that one expert group takes for a token that attends to nothing, and for each pair."""
    groups = station.chunk_tokens / station.piece_tokens
    token_s = station.token_s - station.image_s - station.pair_s * requests_of(problem).position
    return token_s * groups, station.pair_s * groups


def reuse_of(problem: Problem, tiers: Tiers, demand: Demand, station: Station) -> Reuse:
    """A prefix is loaded beside the chips' steps, if with the wait for the ports that is quicker than a rerun."""
    traffic, lengths, (token_s, pair_s) = problem.design.traffic, problem.work.lengths, rerunning(problem, station)
    rooms = tiers.chip_tokens, tiers.chip_tokens + tiers.near_tokens, tiers.tokens
    chip, near, far = (_found(traffic, lengths, tiers, demand, room) for room in rooms)
    spared, per_s, loading_s, moved_j = chip, demand.per_s / tiers.groups, 0 * chip.tokens, 0 * chip.tokens
    for above, own, room, each_s, each_j in (
        (chip, near, tiers.near_tokens, tiers.near_s, tiers.near_j),
        (near, far, tiers.far_tokens, tiers.far_s, tiers.far_j),
    ):
        tokens, pairs = own.tokens - above.tokens, own.pairs - above.pairs
        written = (traffic["input_tokens"] - far.tokens) * tiers.writing * (room > 0)  # a token is written once
        kept, each_s = writes(written, each_s, per_s)
        load_s, rerun_s = (tokens * each_s).clamp(min=TINY), (tokens * token_s + pairs * pair_s).clamp(min=TINY)
        share = ((1 - load_s / rerun_s - per_s * loading_s) / (per_s * load_s)).clamp(min=0).minimum(kept)
        spared = Found(spared.tokens + share * tokens, spared.pairs + share * pairs)
        loading_s = loading_s + share * load_s
        moved_j = moved_j + (share * tokens + kept * written) * each_j
    return Reuse(far.tokens, spared, loading_s / (1 - per_s * loading_s).clamp(min=TINY), moved_j)


def after_reuse(stations: Sequence[Station], costed: Requests, real: Requests, load_s: Tensor) -> list[Station]:
    """From the prompts that they were costed for to those that are run. A link carries the whole cache either way."""
    own, *links = stations
    image_s = own.image_s * costed.prompt_tokens / real.prompt_tokens  # a missed prefix brings no more images
    token_s = own.token_s + own.pair_s * (real.position - costed.position) + image_s - own.image_s
    sent = (link._replace(token_s=link.token_s * costed.prompt_tokens / real.prompt_tokens) for link in links)
    return [own._replace(token_s=token_s, image_s=image_s, delay_s=own.delay_s + load_s), *sent]
