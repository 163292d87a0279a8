"""Which keys each query sees, as the causal triangles and unmasked rectangles that attention kernels take."""

from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor

from archmodels.tensors import Size, ceil_div, floor_div
from archmodels.workloads.layers.kind import Sequences
from archmodels.workloads.operators import Attention, Op, Operator
from archmodels.workloads.shapes import ROUNDING

AttentionShape: TypeAlias = Callable[[Tensor, Tensor, bool], Attention[Size]]  # from queries, keys and causality
Mask: TypeAlias = Callable[[Sequences, AttentionShape], list[Op]]
SHARED_KV = 0.5  # the stored share of keys and values that are the same elements


def masked(each: Sequences, shape: AttentionShape, window: Tensor | None) -> list[Op]:
    """Every earlier token, or a sliding window of them."""
    queries, context = each.queries, each.context
    if each.mode == "encode":
        return [Operator("attention", shape(queries, queries if context is None else queries + context, False))]
    if each.mode == "decode":
        keys = mean_keys(each, torch.inf if window is None else window)
        return [Operator("attention" if window is None else "window", shape(queries, keys, False))]
    # Tokens see more and more keys until the window is full, and every later one sees one whole window.
    growing = queries if window is None else torch.minimum(queries, window if context is None else window - context)
    some, name = growing.clamp(min=1), "attention" if window is None else "first_window"
    runs: Size = 1.0 if context is None else growing.clamp(min=0, max=1)
    ops: list[Op] = [Operator(name, shape(some, some, True), runs)]
    if context is not None:
        ops.append(Operator("prefix", shape(some, context.clamp(min=1), False), runs * context.clamp(max=1)))
    if window is not None:
        later, keys = (
            queries - growing.clamp(min=0),
            torch.minimum(window, queries + (0 if context is None else context)),
        )
        ops.append(Operator("window", shape(later.clamp(min=1), keys, False), later.clamp(max=1)))
    return ops


def mean_keys(each: Sequences, window: Size) -> Tensor:
    """Over decode steps that see context + 1 keys, context + 2 and so on, each at most a window.

    Attention is linear in its keys, so the mean step is the one with the mean keys.
    """
    context = torch.zeros_like(each.queries) if each.context is None else each.context
    steps = context.new_ones(1) if each.steps is None else each.steps.clamp(min=1)
    growing = torch.minimum((window - context).clamp(min=0), steps)
    seen = growing * (context + (growing + 1) / 2) + (steps - growing) * (context + steps).clamp(max=window)
    return torch.floor(seen / steps + ROUNDING)


def mean_seen(each: Sequences, window: Size = torch.inf) -> Tensor:
    """The earlier tokens that the mean query sees, in a pass as in decode."""
    return mean_keys(each if each.mode == "decode" else each._replace(steps=each.queries), window)


def chunked(each: Sequences, shape: AttentionShape, chunk: int) -> list[Op]:
    """The earlier tokens of a query's own chunk (Llama 4). In an encoder, all the tokens of that chunk."""
    if each.mode == "encode":
        side = each.queries.clamp(max=chunk)
        one = shape(side, side, False)
        return [Operator("chunk", one._replace(groups=one.groups * ceil_div(each.queries, chunk)))]
    if each.mode == "decode":
        # Past the first chunk, users stand anywhere in theirs. Contexts that are powers of two would see one key.
        seen = mean_keys(each, torch.inf)
        return [Operator("chunk", shape(each.queries, torch.where(seen > chunk, (chunk + 1) // 2, seen), False))]
    ops: list[Op] = []
    left = each.queries
    if each.context is not None:  # they first finish the chunk that the context ends in
        begun = each.context - floor_div(each.context, chunk) * chunk
        first = torch.minimum(left, chunk - begun)
        ops, left = masked(each._replace(queries=first, context=begun), shape, None), left - first
    whole = floor_div(left, chunk)
    rest, side = left - whole * chunk, left.clamp(min=1, max=chunk)
    one = shape(side, side, True)
    return [
        *(op._replace(name=f"chunk_{op.name}") for op in ops),
        Operator("chunk", one._replace(groups=one.groups * whole.clamp(min=1)), whole.clamp(max=1)),
        Operator("last_chunk", shape(rest.clamp(min=1), rest.clamp(min=1), True), rest.clamp(max=1)),
    ]
