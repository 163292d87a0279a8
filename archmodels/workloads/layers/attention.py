"""Grouped-query attention (GQA), of which multi-head and multi-query attention are the two extremes."""

from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeAlias

import torch
from torch import Tensor

from archmodels.dtypes import ACCUMULATOR_BYTES, HALF_BYTES
from archmodels.tensors import Size, ceil_div, ceil_share, fixed_value, floor_div
from archmodels.workloads.groups import EVEN, KvCache, Split, Weight, vectors
from archmodels.workloads.layers.kind import Layer, Mixer, Sequences, Shard, connected, repeated
from archmodels.workloads.layers.masks import SHARED_KV, Mask, chunked, masked
from archmodels.workloads.model import Model
from archmodels.workloads.operators import NORMED, Attention, Op, Operator, Transfer
from archmodels.workloads.shapes import BIAS, GATE, ROTARY, VectorRecipe

# Over each head's queries and keys, the same with no parameters, or with parameters for every head.
QkNorm: TypeAlias = Literal["", "head", "plain", "all"]
QUERIES, ATTENDED = "queries", "attended"  # tensors that pass between the parts of a mixer
MERGE = VectorRecipe(ops=2, function="rearrange")  # a multiply and an add


def gqa(
    heads: int, kv_heads: int, head_dim: int, *, window: int = 0, qkv_bias: bool = False, out_bias: bool = False,
    rotary: bool = True, qk_norm: QkNorm = "", sinks: bool = False, value_dim: int = 0, chunk: int = 0,
    gated: bool = False, projects: str = "qkv",
) -> Layer:  # fmt: skip
    """In three parts, so that full and sliding layers share the costing of their projections."""
    value_dim = value_dim or head_dim
    return (
        QkvProjection(heads, kv_heads, head_dim, qkv_bias, rotary, qk_norm, value_dim, gated, projects),
        SelfAttention(heads, kv_heads, head_dim, window, sinks, value_dim, chunk, owns_cache="k" in projects),
        OutputProjection(heads, value_dim, out_bias),
    )


@dataclass(frozen=True)
class QkvProjection(Mixer):
    heads: int
    kv_heads: int
    head_dim: int
    bias: bool
    rotary: bool
    qk_norm: QkNorm
    value_dim: int
    gated: bool = False  # each query comes with a gate on its head's output
    projects: str = "qkv"  # "qk" takes values from the keys' projection; "q" reads an earlier layer's cache

    @property
    def kv_dims(self) -> dict[str, int]:
        return {name: size for name, size in (("k", self.head_dim), ("v", self.value_dim)) if name in self.projects}

    def weights(self, model: Model) -> list[Weight]:
        has_keys = "k" in self.projects
        normed_heads = {"": 0, "plain": 0, "head": 1 + has_keys, "all": self.heads + self.kv_heads}[self.qk_norm]
        queries = self.heads * self.head_dim * (1 + self.gated)
        return [
            Weight("self_attn.q_proj", "qkv", model.width, queries, self.bias),
            *(
                Weight(
                    f"self_attn.{name}_proj", "qkv", model.width, self.kv_heads * size, self.bias, Split(self.kv_heads)
                )
                for name, size in self.kv_dims.items()
            ),
            model.norm_weight(normed_heads * self.head_dim),
        ]

    def operators(self, shard: Shard) -> list[Op]:
        rows, heads, kv_heads = shard.rows, shard.share(self.heads), shard.share(self.kv_heads)
        columns = heads * (self.head_dim * (1 + self.gated)) + kv_heads * sum(self.kv_dims.values())
        ops = [self.linear(shard, "qkv", rows, shard.width, columns).reading(NORMED)]
        if self.bias:
            ops.append(shard.then("bias", BIAS, rows, columns))
        if self.rotary:
            ops.append(shard.then("rotary", ROTARY, rows, columns))
        if self.qk_norm:
            ops.append(shard.norm("qk_norm", rows * (heads + kv_heads * bool(self.kv_dims)), self.head_dim))
        gate = shard.then("attention_gate", GATE, rows, heads * self.value_dim).reading(ATTENDED, QUERIES)
        return [*ops[:-1], ops[-1].writing(QUERIES), *[gate] * self.gated]


@dataclass(frozen=True)
class SelfAttention(Mixer):
    """Over every earlier token, over a sliding window of them, or over those in the token's own chunk."""

    heads: int
    kv_heads: int
    head_dim: int
    window: int = 0
    sinks: bool = False  # each head has a learned score that no token answers to
    value_dim: int = 0  # where it is not `head_dim`
    chunk: int = 0  # tokens
    owns_cache: bool = True  # otherwise it reads an earlier layer's
    keys_are_values: bool = False

    @property
    def split_heads(self) -> int:
        return self.heads

    def weights(self, model: Model) -> list[Weight]:
        return [vectors(self.heads * self.sinks, EVEN)]

    def kv_cache(self, model: Model) -> list[KvCache]:
        elements = self.kv_heads * (self.head_dim + (self.value_dim or self.head_dim) * (not self.keys_are_values))
        slides = self.window == model.window and not self.chunk
        return [KvCache(elements, self.kv_heads, slides, 0 if slides else self.chunk or self.window)] * self.owns_cache

    def operators(self, shard: Shard) -> list[Op]:
        sizes = (self.heads, self.kv_heads, self.head_dim, self.value_dim or self.head_dim)
        mask = partial(chunked, chunk=self.chunk) if self.chunk else partial(masked, window=shard.window(self.window))
        stored_share = SHARED_KV if self.keys_are_values else 1.0
        return shard.for_each(lambda each: attend(shard, each, *sizes, mask=mask, stored_share=stored_share))


@dataclass(frozen=True)
class OutputGate(Mixer):
    """A gate on the heads' outputs, with a projection of its own: one value for each head, or for each element."""

    heads: int
    head_dim: int
    per_head: bool = False

    def weights(self, model: Model) -> list[Weight]:
        return [
            Weight("self_attn.g_proj", "gate_in", model.width, self.heads * (1 if self.per_head else self.head_dim))
        ]

    def operators(self, shard: Shard) -> list[Op]:
        heads, each = shard.share(self.heads), 1 if self.per_head else self.head_dim
        gated = shard.then(
            "attention_gate", GATE._replace(side_inputs=each / self.head_dim), shard.rows, heads * self.head_dim
        )
        return [
            self.linear(shard, "gate_in", shard.rows, shard.width, heads * each).reading(NORMED).writing("gates"),
            gated.reading(ATTENDED, "gates").writing(ATTENDED),
        ]


@dataclass(frozen=True)
class OutputProjection(Mixer):
    heads: int
    head_dim: int
    bias: bool = False
    name: str = "attention_out"
    module: str = "self_attn.o_proj"

    def weights(self, model: Model) -> list[Weight]:
        return [Weight(self.module, self.name, self.heads * self.head_dim, model.width, self.bias)]

    def operators(self, shard: Shard) -> list[Op]:
        projection = self.linear(shard, self.name, shard.rows, shard.share(self.heads) * self.head_dim, shard.width)
        return [projection.reading(ATTENDED), shard.residual(shard.rows, self.bias)]


@dataclass(frozen=True)
class CrossAttention(Mixer):
    """A decoder's attention to an encoder's output, whose keys and values are projected once."""

    heads: int
    head_dim: int

    def weights(self, model: Model) -> list[Weight]:
        query = Weight("cross_attn.q_proj", "cross_query", model.width, self.heads * self.head_dim)
        kv = query._replace(operator="cross_kv", split=Split(self.heads))
        return [query, kv._replace(module="cross_attn.k_proj"), kv._replace(module="cross_attn.v_proj")]

    def operators(self, shard: Shard) -> list[Op]:
        (each,), heads = shard.batch, shard.share(self.heads)
        if each.source is None:  # these are the encoder's tokens
            return [self.linear(shard, "cross_kv", shard.rows, shard.width, 2 * heads * self.head_dim).reading(NORMED)]
        sizes = (each.number, heads, heads, self.head_dim, each.queries, each.source)
        return [
            self.linear(shard, "cross_query", shard.rows, shard.width, heads * self.head_dim).reading(NORMED),
            Operator(
                "cross_attention", shard.attention(*sizes, causal=False, cached=each.mode == "decode"), writes=ATTENDED
            ),
        ]


def attend(
    shard: Shard, each: Sequences, heads: int, kv_heads: int, key_dim: int, value_dim: int, *, mask: Mask,
    stored_share: float = 1.0,
) -> list[Op]:  # fmt: skip
    """`stored_share` is below 1 where keys and values are the same cached elements.

    Chips that would hold copies of a KV head may share out the sequences instead, and swap heads for them. Or they
    each keep a part of every sequence, attend to it for all their heads, and merge the results.
    """
    sharers, own_heads = sharers_of(shard, each, kv_heads), shard.share(heads)
    pieces = pieces_of(shard, each, kv_heads)
    sizes = (ceil_share(each.number, sharers), own_heads * sharers * pieces, shard.share(kv_heads), key_dim)

    def shape(queries: Tensor, keys: Tensor, causal: bool) -> Attention[Size]:
        own_keys = ceil_div(keys, pieces) if isinstance(pieces, Tensor) else keys
        plain = shard.attention(*sizes, queries, own_keys, causal=causal, cached=each.caches)
        return plain._replace(
            value_dim=value_dim, kv_bytes=plain.kv_bytes * stored_share, latent=float(stored_share < 1)
        )

    ops = connected(mask(each, shape), (QUERIES,), ATTENDED)
    if isinstance(pieces, Tensor):
        ops += _merging(shard, each.rows * own_heads, pieces, key_dim, value_dim)
    if "kv_sharding" not in shard.designs or fixed_value(shard.designs["kv_sharding"]) == 0:
        return ops
    swapped = each.rows * own_heads * (key_dim + value_dim) / 2 * shard.operand_bytes * (sharers > 1)
    return [*ops, Transfer("swap_heads", "all-to-all", "tensor", swapped, repeats=2)]


def _merging(shard: Shard, rows: Tensor, pieces: Tensor, key_dim: int, value_dim: int) -> list[Op]:
    """Queries go to every piece. Each head's partial outputs come back with their softmax's sums, and are weighed."""
    output_bytes = value_dim * shard.activation_bytes.clamp(min=HALF_BYTES) + ACCUMULATOR_BYTES
    weighed = shard.vector(MERGE, rows * pieces, value_dim)
    ops: list[Op] = [
        Transfer("gather_queries", "all-gather", "cache", rows * pieces * key_dim * shard.operand_bytes),
        Transfer("swap_outputs", "all-to-all", "cache", rows * pieces * output_bytes),
        # It reads what the other chips have sent, and so changes no other tensor's life.
        Operator("merge_outputs", weighed._replace(output_bytes=weighed.output_bytes / pieces), reads=()),
    ]
    return repeated(ops, (pieces - 1).sign())


def pieces_of(shard: Shard, each: Sequences, kv_heads: int) -> Size:
    """Among which this attention is cut by its keys. A prompt's is not: it gathers what is cached before it."""
    if shard.own.cache_cut is None or each.mode != "decode":
        return 1.0
    return cache_pieces(shard.own.cache_cut, shard.own.head_shards, kv_heads)


def cache_pieces(cache_cut: Tensor, shards: Tensor, kv_heads: int) -> Tensor:
    """How many chips with the same KV head each keep a different part of a sequence's cache."""
    return (
        cache_cut if fixed_value(cache_cut) == 1 else torch.minimum(cache_cut, floor_div(shards, kv_heads).clamp(min=1))
    )


def sharers_of(shard: Shard, each: Sequences, kv_heads: int) -> Tensor:
    by_batch = shard.designs.get("kv_sharding", each.number.new_zeros(1))
    shards, cut = shard.own.head_shards, shard.own.cache_cut
    return batch_sharers(
        by_batch, shards, kv_heads * (1.0 if cut is None else cache_pieces(cut, shards, kv_heads)), each.number
    )


def batch_sharers(by_batch: Tensor, shards: Tensor, kv_heads: Size, batch: Tensor) -> Tensor:
    """How many chips with the same KV head each keep the cache of different sequences."""
    return torch.where(by_batch > 0, torch.minimum(torch.floor(shards / kv_heads).clamp(min=1), batch), 1.0)
