"""Context parallelism: several chips each take a part of every sequence."""

from itertools import product

import torch
from torch import Tensor

from archmodels.dtypes import HALF_BYTES
from archmodels.knobs import Designs
from archmodels.tensors import Size, ceil_div, ceil_share, fixed_value, floor_div
from archmodels.workloads.assignment import Assignment
from archmodels.workloads.caches import state_element_bytes
from archmodels.workloads.groups import KvCache, LayerGroup
from archmodels.workloads.layers.attention import cache_pieces
from archmodels.workloads.layers.kind import Sequences, Shard
from archmodels.workloads.model import Model
from archmodels.workloads.operators import Attention, Embedding, Gemm, Op, Operator, Transfer, Vector


def forward_in_context(model: Model, designs: Designs, own: Assignment, batch: list[Sequences]) -> list[Op]:
    """One chip's operators and collectives."""
    chips = own.context_shards
    gathers = _gathers_of_cache(model, designs, own, batch)
    if fixed_value(chips) == 1:
        return model.forward(designs, own, batch) + gathers
    shard = Shard(model, designs, own, batch)
    exchanges = [
        sent._replace(repeats=len(group.layers) * each.share, layer_group=group)
        for group in model.groups
        for each in batch
        for sent in _exchanges(shard, group, each, chips)
    ]
    return [*model.forward(designs, own, [_own_tokens(each, chips) for each in batch]), *exchanges, *gathers]


def _gathers_of_cache(model: Model, designs: Designs, own: Assignment, batch: list[Sequences]) -> list[Op]:
    """Where a tensor group cuts the cache for decode, a prompt must put together what is cached before it."""
    if own.cache_cut is None:
        return []
    shard, sent = Shard(model, designs, own, batch), list[Op]()
    for each, group in product(batch, model.groups):
        for cache in group.kv_cache if each.mode == "prefill" else ():
            if each.context is not None:
                size_bytes = _cached_bytes(shard, cache, each.number, each.context, 1.0)
                is_cut = (cache_pieces(own.cache_cut, own.head_shards, cache.heads) > 1) & (each.context > 0)
                times = len(group.layers) * each.share * is_cut.to(size_bytes.dtype)
                sent.append(Transfer("gather_cache", "all-gather", "cache", size_bytes, times, layer_group=group))
    return sent


def _cached_bytes(shard: Shard, cache: KvCache, sequences: Tensor, tokens: Tensor, windows: Size) -> Tensor:
    """Of this chip's heads in one layer, within so many windows."""
    window = shard.window(shard.model.window if cache.slides else cache.most_tokens)
    needed = tokens if window is None else torch.minimum(tokens, window * windows)
    return sequences * needed * cache.elements * shard.share(cache.heads) / cache.heads * shard.kv_bytes


def _own_tokens(each: Sequences, chips: Tensor) -> Sequences:
    """In decode a chip has every new token and a part of the cache. Otherwise it has a part of the new tokens.

    Those are dealt from both ends of the sequence, so that under a causal mask every chip sees as many keys.
    """
    context = torch.zeros_like(each.queries) if each.context is None else each.context
    if each.mode == "decode":
        steps = None if each.steps is None else ceil_div(each.steps, chips)
        return each._replace(context=ceil_div(context, chips), steps=steps)
    queries = ceil_div(each.queries, chips)
    if each.mode == "encode":
        return each._replace(queries=queries, context=each.queries - queries)
    return each._replace(queries=queries, context=context + floor_div(each.queries - queries, 2))


def _exchanges(shard: Shard, group: LayerGroup, each: Sequences, chips: Tensor) -> list[Transfer]:
    if each.mode == "decode":  # each chip has attended to its own keys, and the results are merged
        merged_bytes = each.rows * shard.share(shard.width) * shard.activation_bytes.clamp(min=HALF_BYTES)
        return [Transfer("merge_attention", "all-reduce", "context", merged_bytes)] * bool(group.kv_cache)
    sent, tokens = [], each.queries if each.context is None else each.queries + each.context
    for cache in group.kv_cache:
        size_bytes = _cached_bytes(shard, cache, each.number, tokens, chips)
        sent.append(Transfer("gather_context", "all-gather", "context", size_bytes))
    for state in group.state:  # each chip scans its own tokens, and then corrects for the states before them
        elements = each.number * chips * state.elements * shard.share(state.heads) / state.heads
        each_bytes = state_element_bytes(shard.designs, is_recurrent=state.is_recurrent)
        sent.append(Transfer("gather_states", "all-gather", "context", elements * each_bytes))
    return sent


def one_chips_part(operator: Operator, batch: Tensor, chips: Tensor, rows: int, halo_elements: int) -> list[Op]:
    """Of an operator in a plain graph, which has so many `rows` of each sample's sequence.

    A chip takes its share of those, and gathers whatever all of them meet, unless that is a weight.
    """
    shape, own_rows = operator.shape, ceil_div(rows, chips)

    def exchange(name: str, collective: str, size_bytes: Size) -> Transfer:
        return Transfer(f"{operator.name}.{name}", collective, "context", size_bytes, operator.repeats)

    if isinstance(shape, Vector):  # with too few rows to go round, they are cut too
        by_rows = torch.minimum(shape.rows / batch, chips)
        own = shape._replace(rows=batch * ceil_div(shape.rows / batch, by_rows))
        return [operator._replace(shape=own._replace(columns=ceil_share(shape.columns, floor_div(chips, by_rows))))]
    if isinstance(shape, Embedding):
        lookups = ceil_div(shape.lookups * own_rows, rows)
        own_ids = shape._replace(lookups=lookups, distinct=lookups.clamp(max=shape.distinct), bags=batch * own_rows)
        return [operator._replace(shape=own_ids)]
    if isinstance(shape, Gemm):
        ops: list[Op] = [operator._replace(shape=shape._replace(m=shape.m / rows * own_rows))]
        if halo_elements:
            ops.append(exchange("halo", "point-to-point", batch * halo_elements * shape.input_bytes))
        if not shape.has_parameters:
            ops.append(exchange("gather_context", "all-gather", shape.groups * shape.k * shape.n * shape.weight_bytes))
        return ops
    assert isinstance(shape, Attention)
    kv_bytes = shape.groups * shape.keys * (shape.key_dim + shape.value_dim) * shape.kv_bytes
    gather, own_queries = exchange("gather_context", "all-gather", kv_bytes), shape._replace(queries=own_rows)
    if not shape.causal:
        return [operator._replace(shape=own_queries), gather]
    before = floor_div(rows - own_rows, 2)  # as a language model deals them
    triangle, prefix = own_queries._replace(keys=shape.keys - rows + own_rows), own_queries._replace(causal=0.0)
    earlier = operator._replace(name=f"{operator.name}.prefix", repeats=operator.repeats * before.clamp(max=1))
    return [
        operator._replace(shape=triangle),
        earlier._replace(shape=prefix._replace(keys=before.clamp(min=1))),
        gather,
    ]
