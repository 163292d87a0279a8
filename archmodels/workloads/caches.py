"""What one sequence leaves in memory between steps: its KV cache, and the state of its recurrent layers."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.conditions import OUTSIDE_TRAINING
from archmodels.dtypes import element_bytes
from archmodels.formats import FORMATS, HALF
from archmodels.knobs import Designs, Knob
from archmodels.tensors import Size, pick
from archmodels.workloads.groups import LayerGroup

STATE_TYPES = ("fp32", "bf16", "fp16", "fp8")
STATE_DTYPE = Knob(
    "state_dtype",
    "",
    "Type that a recurrent layer's state is stored in.",
    choices=STATE_TYPES,
    default="fp32",
    counts=(OUTSIDE_TRAINING,),
)


class Held(NamedTuple):
    """By all the layers of one group, for one sequence."""

    size_bytes: Size
    heads: int  # whole pieces that it divides into among chips
    group: LayerGroup
    is_state: bool = False
    shared_bytes: Size = 0.0  # of its size, what is the same in all sequences and is stored once


def state_element_bytes(designs: Designs, *, is_recurrent: bool = True) -> Size:
    if not is_recurrent:
        return element_bytes(designs["dtype"]).clamp(min=FORMATS[HALF].bytes)
    if STATE_DTYPE.name not in designs:
        return FORMATS[str(STATE_DTYPE.default)].bytes
    return pick([FORMATS[name].bytes for name in STATE_TYPES], designs[STATE_DTYPE.name])


def held_by_sequence(
    groups: Iterable[LayerGroup],
    designs: Designs,
    tokens: Tensor,
    snapshots: Size = 0.0,
    shared_tokens: Tensor | None = None,
) -> list[Held]:
    """Once the sequence is this long. `snapshots` are further copies of a recurrent state, to undo guesses."""
    kv_bytes, knob = element_bytes(designs.get("kv_dtype", designs["dtype"])), designs.get("sliding_window")
    in_window = tokens if knob is None else torch.where(knob > 0, torch.minimum(tokens, knob), tokens)
    held = []
    for group in groups:
        for cache in group.kv_cache:
            kept = in_window if cache.slides else tokens
            kept = kept.clamp(max=cache.most_tokens) if cache.most_tokens else kept
            size_bytes = len(group.layers) * cache.elements * (cache.element_bytes or kv_bytes) * kept
            shared_bytes = 0.0 if shared_tokens is None else size_bytes * shared_tokens / tokens * (kept == tokens)
            held.append(Held(size_bytes, cache.heads, group, shared_bytes=shared_bytes))
        for state in group.state:
            each_bytes = state_element_bytes(designs, is_recurrent=state.is_recurrent)
            each_bytes = each_bytes * (1 + snapshots) if state.is_recurrent else each_bytes
            held.append(Held(len(group.layers) * state.elements * each_bytes, state.heads, group, is_state=True))
    return held


def state_bytes(held: Sequence[Held]) -> Size:
    return sum((each.size_bytes for each in held if each.is_state), 0.0)


def cached_elements(groups: Iterable[LayerGroup]) -> float:
    """For each token, in all layers."""
    return sum(len(group.layers) * cache.elements for group in groups for cache in group.kv_cache)


def cached_bytes(groups: Iterable[LayerGroup], designs: Designs) -> Tensor:
    """For each token, in all layers."""
    caches = [(len(group.layers) * cache.elements, cache.element_bytes) for group in groups for cache in group.kv_cache]
    in_kv_dtype = sum(elements for elements, own_bytes in caches if not own_bytes)
    fixed_bytes = sum(elements * own_bytes for elements, own_bytes in caches)
    return in_kv_dtype * element_bytes(designs.get("kv_dtype", designs["dtype"])) + fixed_bytes
