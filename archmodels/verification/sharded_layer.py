"""One whole transformer layer, scaled down, run chip by chip as a tensor split cuts it, against the uncut layer.

The shapes and the collectives are those that a sweep lists for the small layer. So a cut that loses a column, applies
an activation to partial sums or leaves out an all-reduce gives another output.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from archmodels.execution.dataflow.functions import epilogue_functions, find_function
from archmodels.execution.dispatch import KINDS
from archmodels.execution.records import Problem
from archmodels.networks.collectives import sent_share
from archmodels.step.plan import Plan
from archmodels.step.tensor_parallel import shards_of
from archmodels.verification.chain import Chain, Outcome, Sharded
from archmodels.verification.check import predict
from archmodels.verification.tensor_group import Spread, TensorGroup, piece
from archmodels.workloads.assignment import Assignment
from archmodels.workloads.groups import LayerGroup
from archmodels.workloads.layers.attention import SelfAttention, gqa
from archmodels.workloads.layers.feed_forward import ACTIVATIONS, Mlp
from archmodels.workloads.layers.kind import LayerKind, Sequences
from archmodels.workloads.layers.residual import residual_layer
from archmodels.workloads.model import Model, with_operators
from archmodels.workloads.operators import FUNCTIONS
from archmodels.workloads.shapes import RMS_NORM, ROTARY

MAX_CHIPS = 16
MAX_HEADS = 64
HEAD_DIM = 8
HIDDEN_WIDTHS = 3  # of the MLP
PROMPT_TOKENS, CACHED_TOKENS, MAX_USERS = 24, 99, 4
# Where the chips do not divide the heads, some columns change chips around the attention. No sweep lists those.
SENT_TOLERANCE = 0.1
ROUNDINGS = 4.0  # the output passes through about this many rounded tensors


class Sizes(NamedTuple):
    chips: int
    heads: int
    kv_heads: int
    activation: Any
    sequences: int
    decodes: bool

    @property
    def width(self) -> int:
        return self.heads * HEAD_DIM

    @property
    def tokens(self) -> int:
        """New ones, of each sequence."""
        return 1 if self.decodes else PROMPT_TOKENS


def scaled_down(groups: Iterable[LayerGroup], chips: int, batch: int, *, decodes: bool) -> Sizes:
    """It keeps the query heads of a KV head, and the KV heads of a chip. One expert stands for a mixture of them.

    A layer that has other heads than those of grouped-query attention is run as multi-head attention.
    """
    kinds = [group.kind for group in groups if isinstance(group.kind, LayerKind)]
    heads = kv_heads = max(1, *(kind.split_heads for kind in kinds))
    heads, kv_heads = next(((k.heads, k.kv_heads) for k in kinds if isinstance(k, SelfAttention)), (heads, kv_heads))
    while (chips > MAX_CHIPS or heads > MAX_HEADS) and (common := math.gcd(chips, heads)) > 1:
        factor = next(number for number in range(2, common + 1) if common % number == 0)
        if factor == chips:
            break
        chips, heads = chips // factor, heads // factor
        kv_heads = math.gcd(heads, max(1, kv_heads // factor))
    activation = next((kind.activation for kind in kinds if isinstance(kind, Mlp)), "swiglu")
    return Sizes(
        min(chips, 2 * MAX_CHIPS), heads, kv_heads, activation, min(batch, MAX_USERS) if decodes else 1, decodes
    )


class Listing(NamedTuple):
    """What a sweep costs for the layer."""

    shapes: dict[str, Any]  # one chip's, by the operator's name
    all_reduces: int
    cycles: float
    sent_bytes: float  # by all chips


def listing(chain: Chain, of: Sizes) -> Listing:
    one = chain.designs["dtype"].new_ones(1)
    layer = residual_layer(gqa(of.heads, of.kv_heads, HEAD_DIM), (Mlp(HIDDEN_WIDTHS * of.width, of.activation),))
    model, chips = Model(of.width, (layer,), (), ()), one * of.chips
    sharding = model.outline.sharding and model.outline.sharding._replace(
        keeps_heads_whole=not chain.family.splits_anywhere
    )
    outline, plan = model.outline._replace(sharding=sharding), Plan(chips, one, one, one, one, chips, one)
    designs = {name: chain.designs[name] for name in ("dtype", "weight_dtype", "kv_dtype")}
    designs |= {"batch": one * of.sequences}
    own = Assignment.whole(designs)._replace(head_shards=plan.tensor_cut(outline).head_shards)
    context = one * CACHED_TOKENS if of.decodes else None
    batch = Sequences("decode" if of.decodes else "prefill", designs["batch"], one * of.tokens, context)
    work = with_operators(outline, model.forward(designs, own, [batch]))

    shapes, cycles = {}, 0.0
    sent = sum(each.size_bytes * each.repeats * sent_share(each.collective, chips) * chips for each in work.transfers)
    for table, shard in shards_of(work, plan):
        for place, name in enumerate(table.names):
            kind, rows = type(shard.shape), len(table.names)
            shape = KINDS[kind].runnable(kind(*(float(field.expand(rows, 1)[place]) for field in shard.shape)))
            shapes[name.partition("+")[0]] = shape
            predicted = predict(chain.family, chain.designs, Problem(shape, chain.formats, {}, {}, 0.0))
            cycles += float(predicted.cycles * table.repeats.expand(rows, 1)[place])
        for each in shard.collectives:
            sent += (each.size_bytes * sent_share(each.collective, each.members) * shard.chips_used).sum()
    all_reduces = sum(int(each.repeats) for each in work.transfers if each.collective == "all-reduce")
    return Listing(shapes, all_reduces, cycles, float(sent))


class Tensors(NamedTuple):
    x: Tensor  # [sequences x tokens, width]
    qkv: Tensor  # its columns go by KV head: the query heads, the key and the value
    out: Tensor
    up: Tensor  # a gate lies beside its value
    down: Tensor
    cache: Tensor  # [2, KV heads x sequences, cached tokens, head's width]


def _draw(chain: Chain, of: Sizes) -> Tensors:
    width, hidden = of.width, HIDDEN_WIDTHS * of.width
    columns, gates = (of.heads + 2 * of.kv_heads) * HEAD_DIM, round(1 / ACTIVATIONS[of.activation].outputs)
    sizes = ((width, columns), (width, width), (width, gates * hidden), (hidden, width))
    qkv, out, up, down = (chain.rounded(chain.normal(k, n) / math.sqrt(k)) for k, n in sizes)
    cache = chain.normal(2, of.kv_heads * of.sequences, CACHED_TOKENS * of.decodes, HEAD_DIM)
    return Tensors(chain.normal(of.sequences * of.tokens, width), qkv, out, up, down, cache)


def uncut_layer(of: Sizes, tensors: Tensors) -> Tensor:
    def apply(recipe: Any, values: Tensor) -> Tensor:
        return find_function(FUNCTIONS.index(recipe.function), recipe.passes).reference(
            values, torch.zeros_like(values)
        )

    heads = apply(ROTARY, apply(RMS_NORM, tensors.x) @ tensors.qkv)
    heads = heads.view(of.sequences, of.tokens, of.kv_heads, -1, HEAD_DIM).permute(2, 0, 3, 1, 4).flatten(0, 1)
    k, v = (torch.cat([tensors.cache[place], heads[:, place]], 1)[:, None] for place in (-2, -1))
    attended = functional.scaled_dot_product_attention(heads[:, :-2], k, v, is_causal=not of.decodes, enable_gqa=True)
    attended = attended.unflatten(0, (of.kv_heads, -1)).permute(1, 3, 0, 2, 4).reshape(-1, of.width)
    x: Tensor = tensors.x + attended @ tensors.out
    return x + apply(ACTIVATIONS[of.activation], apply(RMS_NORM, x) @ tensors.up) @ tensors.down


class _Share(NamedTuple):
    """One chip's part of the attention, as indices."""

    groups: Tensor
    keys: Tensor
    rows: Tensor  # [groups, tokens, 1, 1], as the next three are of columns
    queries: Tensor  # [groups, 1, heads, width]
    new_kv: Tensor  # [groups, 1, 2, width]
    outputs: Tensor


def _shares(of: Sizes, shape: Any, keys: int) -> list[list[_Share]]:
    """For each set of chips that have the same queries, and each a slice of their keys."""
    per_group, lanes = of.heads // of.kv_heads, torch.arange(HEAD_DIM)
    by_queries, by_keys = math.ceil(per_group / shape.heads_per_group), math.ceil(keys / shape.keys)
    found = []
    for number in range(of.chips // by_keys):
        groups = piece(of.kv_heads * of.sequences, shape.groups, number // by_queries)
        heads = piece(per_group, shape.heads_per_group, number % by_queries)[:, None]
        kv_head, sequence = (each.view(-1, 1, 1, 1) for each in (groups // of.sequences, groups % of.sequences))
        rows, first = sequence * of.tokens + torch.arange(of.tokens).view(-1, 1, 1), kv_head * (per_group + 2)
        places = (first + heads, first + per_group + torch.arange(2)[:, None], kv_head * per_group + heads)
        columns = [place * HEAD_DIM + lanes for place in places]
        found += [[_Share(groups, piece(keys, shape.keys, n), rows, *columns) for n in range(by_keys)]] * bool(
            len(groups)
        )
    return found


def _attend(
    group: TensorGroup, shape: Any, shares: list[list[_Share]], qkv: Spread, cache: Tensor, width: int
) -> Spread:
    first_check, attended = len(group.chain.checks), group.nowhere(len(qkv.values), width)
    for number, alike in enumerate(shares):
        chips, parts = range(number * len(alike), (number + 1) * len(alike)), []
        for chip, share in zip(chips, alike, strict=True):
            kv = cache[:, share.groups]
            if share.keys[-1] >= kv.shape[2]:  # it has the end of the cache
                kv = torch.cat([kv, group.fetch(qkv, chip, share.rows, share.new_kv).permute(2, 0, 1, 3)], 2)
            k, v = kv[:, :, share.keys]
            parts.append(
                group.attention(shape, {"q": group.fetch(qkv, chip, share.rows, share.queries), "k": k, "v": v})
            )
        outputs, log_sums = (torch.stack(each) for each in zip(*parts, strict=True))
        rows, columns = (each.flatten() for each in torch.broadcast_tensors(alike[0].rows, alike[0].outputs))
        sums = group.reduce_scatter(list(outputs * log_sums.softmax(0)))
        for chip, own, *place in zip(
            chips, sums, *(each.tensor_split(len(sums)) for each in (rows, columns)), strict=True
        ):
            attended.values[tuple(place)], attended.held[chip][tuple(place)] = own, True
    group.finish_operator(first_check)
    return attended


def _blocks(group: TensorGroup, shape: Any, weights: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Each chip's rows and columns of the weights."""
    (k, n), by_k = weights.shape, math.ceil(len(weights) / shape.k)
    return [(piece(k, shape.k, chip % by_k), piece(n, shape.n, chip // by_k)) for chip in range(group.chips)]


def _project(group: TensorGroup, shape: Any, x: Spread, weights: Tensor, blocks: list[tuple[Tensor, Tensor]]) -> Spread:
    """Each chip keeps its own results."""
    run = math.prod(function.inputs_per_output for function in epilogue_functions(shape.epilogue))
    first_check, tokens = len(group.chain.checks), torch.arange(len(x.values))[:, None]
    result = group.nowhere(len(tokens), weights.shape[1] // run)
    for chip, (rows, columns) in enumerate(blocks):
        if len(columns):
            own = group.product(shape, group.fetch(x, chip, tokens, rows), weights[rows[:, None], columns])
            result.values[:, columns[::run] // run], result.held[chip][:, columns[::run] // run] = own, True
    group.finish_operator(first_check)
    return result


def _partial_sums(group: TensorGroup, shape: Any, x: Spread, weights: Tensor, residual: Tensor) -> list[Tensor]:
    """The chip that has a column's first rows adds its residual."""
    first_check, tokens, partials = len(group.chain.checks), torch.arange(len(residual))[:, None], []
    for chip, (rows, columns) in enumerate(_blocks(group, shape, weights)):
        partials.append(torch.zeros_like(residual))
        if len(columns):
            inputs, added = group.fetch(x, chip, tokens, rows), residual[:, columns] * (rows[0] == 0)
            partials[-1][:, columns] = group.product(shape, inputs, weights[rows[:, None], columns], added)
    group.finish_operator(first_check)
    return partials


def sharded_layer(chain: Chain, of: Sizes) -> Outcome:
    listed, tensors, group = listing(chain, of), _draw(chain, of), TensorGroup(chain, of.chips)
    shapes, all_reduces = listed.shapes, iter(range(listed.all_reduces))

    def joined(partials: list[Tensor]) -> Tensor:
        return chain.rounded(partials[0]) if next(all_reduces, None) is None else group.all_reduce(partials)

    shares = _shares(of, shapes["attention"], tensors.cache.shape[2] + of.tokens)
    blocks = _blocks(group, shapes["qkv"], tensors.qkv)
    if not chain.family.splits_anywhere:  # a chip projects its own heads, and its own copy of a shared KV head
        needed = (torch.cat([share.queries, share.new_kv], 2).unique() for alike in shares for share in alike)
        blocks = [(blocks[0][0], columns[: int(shapes["qkv"].n)]) for columns in needed]
    qkv = _project(group, shapes["qkv"], group.norm(shapes["norm"], tensors.x), tensors.qkv, blocks)
    attended = _attend(group, shapes["attention"], shares, qkv, tensors.cache, of.width)
    x = joined(_partial_sums(group, shapes["attention_out"], attended, tensors.out, tensors.x))
    up = shapes[Mlp(0, of.activation).up_name]
    hidden = _project(group, up, group.norm(shapes["norm"], x), tensors.up, _blocks(group, up, tensors.up))
    found = joined(_partial_sums(group, shapes["down"], hidden, tensors.down, x))

    macs = sum(float(each.predicted.macs) for each in chain.checks)
    outcome = chain.outcome(found - tensors.x, uncut_layer(of, tensors) - tensors.x, ROUNDINGS, macs)
    sent_bytes = (listed.sent_bytes / of.chips, group.sent_bytes / of.chips)
    return outcome._replace(sharded=Sharded((listed.cycles, group.cycles), sent_bytes))
