"""A replica's prefix cache, block by block. It shares nothing with the reuse distances that a kernel reads."""

from collections import OrderedDict
from collections.abc import Sequence

from archmodels.workloads.requests.reuse import Prefixes


class TieredCache:
    """Each tier drops the block that was used longest ago, into the tier below it."""

    def __init__(self, blocks: Sequence[int]) -> None:
        self._tiers = [(OrderedDict[int, None](), size) for size in blocks]

    def use(self, ids: Sequence[int]) -> list[int]:
        """The tier of each block, up to the first that none has. A request's last blocks are dropped first."""
        places = [next((n for n, (tier, _) in enumerate(self._tiers) if each in tier), -1) for each in ids]
        for each, place in zip(ids, places, strict=True):
            if place >= 0:
                self._tiers[place][0].pop(each, None)
        moving = list(reversed(ids))
        for tier, size in self._tiers:
            tier.update(dict.fromkeys(moving))
            moving = [tier.popitem(last=False)[0] for _ in range(len(tier) - size)]
        return places[: places.index(-1)] if -1 in places else places


def found_tokens(
    prefixes: Prefixes, input_tokens: Sequence[int], tier_tokens: Sequence[float], replicas: int, save_tokens: float
) -> list[list[int]]:
    """For each request, the tokens that the first tier has, those that the first two have, and so on.

    A model with a state goes on only from where that was saved: see `Tiers.save_tokens`.
    """
    each, starts = prefixes.block_tokens, prefixes.starts.tolist()
    caches = [TieredCache([int(tokens // each) for tokens in tier_tokens]) for _ in range(min(replicas, len(starts)))]
    interval, saved, found = max(1, round(save_tokens / each)) if save_tokens else 0, set[int](), []
    for request, tokens in enumerate(input_tokens):
        ids = prefixes.ids[starts[request] : starts[request + 1]].tolist()
        places = caches[prefixes.conversation[request] % len(caches)].use(ids)
        ends = (
            depth
            for depth in range(len(places), 0, -1)
            if ids[depth - 1] in saved or (interval and not depth % interval)
        )
        usable = places[: next(ends, 0)]
        found.append(
            [min(each * sum(place <= tier for place in usable), tokens - 1) for tier in range(len(tier_tokens))]
        )
        saved.update(
            ids[depth - 1] for depth in (tokens // each, prefixes.shared_blocks[request]) if 0 < depth <= len(ids)
        )
    return found
