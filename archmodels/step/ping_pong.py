"""How long microbatches take to pass back and forth between two pools, through all the layers.

In each layer a microbatch visits four resources: attention, the link out, the FFN and the link back. Each of them takes
the microbatches in order, and all of one layer before any of the next. They are alike, so only the first and the last
need be followed. With equal layers this comes to the slowest of a round trip and each resource's work for them all.
"""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.tensors import ceil_div, fixed_value, largest, total
from archmodels.workloads.groups import Place

Shares = tuple[float, ...]  # of each place's time
Trip = tuple[Shares, Shares]  # of attention and of the FFN, from one crossing to the next


class Relay(NamedTuple):
    """One microbatch's times, which may have rows, and what it shares its way with."""

    attention_s: dict[Place, Tensor]  # in all of the place's layers, as is the next
    ffn_s: dict[Place, Tensor]
    out_s: Tensor  # on the wire in one layer, as is the next
    back_s: Tensor
    latency_s: Tensor  # each way
    microbatches: Tensor
    layers: int
    ffn_layers: tuple[int, ...]
    stages: Tensor  # of the attention pool
    rounds: Tensor  # sets of microbatches that are in those stages at once
    ffn_stages: Tensor


class _Front(NamedTuple):
    """Times, counted from when the last microbatch came back."""

    first_s: Tensor  # when the first did
    free_s: tuple[Tensor, ...]  # of each resource


def through_s(relay: Relay) -> Tensor:
    """From the start of the first microbatch to the end of the last."""
    seconds = _on_stages(relay, changes_stage=False)
    if fixed_value(relay.ffn_stages) != 1:
        # A layer on a new stage need not wait for the one before, but attention's order lets no two in a row gain.
        share = (2 * (relay.ffn_stages - 1) / len(relay.ffn_layers)).clamp(max=1)
        seconds = seconds + share * (_on_stages(relay, changes_stage=True) - seconds)
    if fixed_value(relay.stages) == 1:
        return seconds
    attention_s = total([each for place, each in relay.attention_s.items() if not place.end])
    means_s = [each / len(relay.ffn_layers) for each in (attention_s, total([*relay.ffn_s.values()]))]
    slowest_s, trip_s = largest(*means_s, relay.out_s, relay.back_s), total([*means_s, relay.out_s, relay.back_s])
    drain_s = torch.minimum((relay.microbatches - 1) * slowest_s, trip_s + 2 * relay.latency_s - slowest_s)
    seconds = seconds + (relay.stages - 1) * drain_s  # a stage hands on all its microbatches together
    # The rounds in all the stages share the FFN pool and the link.
    layers_s = ceil_div(len(relay.ffn_layers), relay.ffn_stages) * largest(means_s[1], relay.out_s, relay.back_s)
    return torch.maximum(seconds, relay.rounds * relay.microbatches * layers_s)


def _on_stages(relay: Relay, *, changes_stage: bool) -> Tensor:
    """Layers go by in pairs. A pair that follows the same pair as an earlier one did takes as long as that one."""
    trips, tail = _trips(tuple(relay.attention_s), tuple(relay.ffn_s), relay.layers, relay.ffn_layers)
    behind, nothing = relay.microbatches - 1, torch.zeros_like(relay.latency_s)

    def share_of(seconds: dict[Place, Tensor], shares: Shares) -> Tensor:
        return total([nothing, *(each * share for each, share in zip(seconds.values(), shares, strict=True) if share)])

    def after(front: _Front, pair: Sequence[Trip]) -> tuple[_Front, Tensor]:
        first_s, last_s, free_s = front.first_s, nothing, list(front.free_s)
        for attention, ffn in pair:
            visits = share_of(relay.attention_s, attention), relay.out_s, share_of(relay.ffn_s, ffn), relay.back_s
            for place, seconds in enumerate(visits):
                first_s = (first_s if place and changes_stage else first_s.maximum(free_s[place])) + seconds
                last_s = torch.maximum(last_s + seconds, first_s + behind * seconds)
                free_s[place] = last_s
                if place % 2:
                    first_s, last_s = first_s + relay.latency_s, last_s + relay.latency_s
        return _Front(first_s - last_s, tuple(each - last_s for each in free_s)), last_s

    pairs = [trips[start : start + 2] for start in range(0, len(trips), 2)]
    front, known, keys = _Front(nothing, (nothing,) * 4), {}, list(pairwise([(), *pairs]))
    for key in keys:
        if key not in known:
            known[key] = after(front, key[1])
        front = known[key][0]
    tail_s = share_of(relay.attention_s, tail)
    tail_s = torch.maximum(tail_s, front.first_s.maximum(front.free_s[0]) + relay.microbatches * tail_s)
    return total([tail_s, *(known[key][1] * count for key, count in Counter(keys).items())])


@lru_cache(maxsize=64)
def _trips(
    attention: tuple[Place, ...], ffn: tuple[Place, ...], layers: int, ffn_layers: tuple[int, ...]
) -> tuple[tuple[Trip, ...], Shares]:
    """Also what attention does after the last of them."""

    def of_attention(place: Place, start: int, end: int) -> float:
        own = {"first": (0,), "last": (layers,), None: place.layers or range(layers)}[place.end]
        return sum(start <= layer < end for layer in own) / len(own)

    def of_ffn(place: Place, layer: int) -> float:
        own = [each for each in place.layers if each in ffn_layers] or ffn_layers
        return own.count(layer) / len(own)

    ends = [0, *(layer + 1 for layer in ffn_layers), layers + 1]
    *before, tail = (tuple(of_attention(place, *span) for place in attention) for span in pairwise(ends))
    there = (tuple(of_ffn(place, layer) for place in ffn) for layer in ffn_layers)
    return tuple(zip(before, there, strict=True)), tail
