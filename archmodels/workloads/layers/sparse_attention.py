"""Attention over keys that an indexer picks for each query, and over keys that each stand for several tokens.

These follow DeepSeek-V3.2 and DeepSeek-V4 (DeepSeek-AI, 2025 and 2026), as `transformers` computes them.
"""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from archmodels.dtypes import ACCUMULATOR_BYTES, HALF_BYTES
from archmodels.tensors import Size, ceil_div, floor_div
from archmodels.workloads.groups import REPLICATED, KvCache, State, Weight, vectors
from archmodels.workloads.layers.attention import QUERIES, SelfAttention, attend, pieces_of, sharers_of
from archmodels.workloads.layers.kind import Mixer, Sequences, Shard, repeated
from archmodels.workloads.layers.masks import SHARED_KV, AttentionShape, mean_seen
from archmodels.workloads.layers.mla import LATENTS, Mla
from archmodels.workloads.model import Model
from archmodels.workloads.operators import (
    ID_BYTES,
    NORMED,
    Attention,
    Op,
    Operator,
    Transfer,
)
from archmodels.workloads.shapes import QUANTIZE, ROTARY, SOFTMAX, VectorRecipe

INDEX_SCORE_OPS = 2.0  # for each head's score: a ReLU, and a multiply-add with the head's weight
INDEX_SCALE_BYTES = 4.0  # an index key is kept in 8 bits with one scale, whatever the cache's type
INDEX_BLOCK_QUERIES = 2048.0  # whose scores are in memory at once; an estimate
TOP_K = VectorRecipe(ops=8, passes=4)  # a radix select takes a byte of each score in a pass, and counts it; an estimate
POOL = VectorRecipe(SOFTMAX.ops + 3, SOFTMAX.passes, side_inputs=1)  # a position's bias, a softmax, a weighted sum
INDEX_QUERY = QUANTIZE._replace(ops=QUANTIZE.ops + ROTARY.ops)


def selected(each: Sequences, shape: AttentionShape, keys: Tensor, pool_keys: Tensor, chooses: Tensor) -> Operator:
    """Each query gathers `keys` rows of its own from its sequence's, and its heads are the rows of a tile.

    Until a sequence is long enough that it `chooses`, all its queries see the same keys, and nothing is gathered.
    """
    plain, own_queries = shape(each.queries, keys, False), torch.where(chooses, each.queries, 1.0)
    sparse = plain._replace(
        groups=plain.groups * own_queries,
        queries=torch.where(chooses, 1.0, each.queries),
        gathered=chooses.to(keys.dtype),
        pool_keys=pool_keys,
        fresh_share=(pool_keys / (own_queries * keys)).clamp(max=1),
    )
    return Operator("sparse_attention", sparse)


def gathered_candidates(picks: Tensor, pieces: Size) -> list[Op]:
    """Where the cache is cut, each chip has picked among its own keys. All then learn the best of those picks."""
    size_bytes = picks * pieces * (ID_BYTES + ACCUMULATOR_BYTES)
    return [Transfer("gather_candidates", "all-gather", "cache", size_bytes)] * isinstance(pieces, Tensor)


def last_seen(each: Sequences) -> Tensor:
    """The tokens that the last query sees."""
    if each.mode == "decode":
        return mean_seen(each)
    return each.queries if each.context is None else each.queries + each.context


def index_key_cache(head_dim: int, tokens_per_key: int = 1) -> KvCache:
    return KvCache(head_dim / tokens_per_key, heads=1, element_bytes=1 + INDEX_SCALE_BYTES / head_dim)


@dataclass(frozen=True)
class Indexer(Mixer):
    """It scores every earlier key with a few narrow heads, and picks the best. It has no heads to split."""

    heads: int
    head_dim: int
    query_rank: int
    top_k: int
    compression: int = 0  # tokens for each key, where a `Compressor` makes them

    def weights(self, model: Model) -> list[Weight]:
        queries = Weight("self_attn.indexer.wq_b", "index_query", self.query_rank, self.heads * self.head_dim)
        weights = [queries, Weight("self_attn.indexer.weights_proj", "index_key", model.width, self.heads)]
        if not self.compression:
            weights += [
                Weight("self_attn.indexer.wk", "index_key", model.width, self.head_dim),
                vectors(2 * self.head_dim),
            ]
        return [weight._replace(split=REPLICATED) for weight in weights]

    def kv_cache(self, model: Model) -> list[KvCache]:
        return [] if self.compression else [index_key_cache(self.head_dim)]

    def operators(self, shard: Shard) -> list[Op]:
        rows, key_dim = shard.rows, self.head_dim * (not self.compression)
        key = self.linear(shard, "index_key", rows, shard.width, self.heads + key_dim).reading(NORMED)
        query = self.linear(shard, "index_query", rows, self.query_rank, self.heads * self.head_dim).reading(LATENTS)
        rounded = shard.vector(INDEX_QUERY, rows, self.heads * self.head_dim)._replace(output_bytes=1.0)
        stored = Operator(
            "index_key_cache", shard.vector(INDEX_QUERY._replace(function="rearrange"), rows, self.head_dim)
        )
        return [
            key,
            *[shard.norm("index_key_norm", rows, self.head_dim), stored] * bool(key_dim),
            query,
            Operator("index_rotary", rounded, writes="index_queries"),
            *shard.for_each(partial(self._choice, shard)),
        ]

    def _choice(self, shard: Shard, each: Sequences) -> list[Op]:
        """In a prompt the chips of a tensor group share out the queries, and tell one another what they have picked."""
        own = each.queries if each.mode == "decode" else torch.as_tensor(shard.share(each.queries))
        sequences, blocks = ceil_div(each.number, sharers_of(shard, each, 1)), ceil_div(own, INDEX_BLOCK_QUERIES)
        queries, pieces = ceil_div(own, blocks), pieces_of(shard, each, 1)
        keys = ceil_div(_entries(mean_seen(each), self.compression or 1), pieces)
        scores = shard.matmul(sequences, queries * self.heads, keys, self.head_dim)._replace(
            input_bytes=1.0,
            weight_bytes=index_key_cache(self.head_dim).element_bytes,
            epilogue_ops=INDEX_SCORE_OPS,
            output_bytes=ACCUMULATOR_BYTES / self.heads,
            cached=float(each.mode == "decode"),
        )
        best = shard.vector(TOP_K, sequences * queries, keys)._replace(
            input_bytes=ACCUMULATOR_BYTES, output_bytes=ID_BYTES * (self.top_k / keys).clamp(max=1)
        )
        ops = [
            Operator("index_scores", scores, reads=("index_queries",), in_8_bits=True),
            Operator("index_top_k", best),
        ]
        picks = Transfer("gather_picks", "all-gather", "tensor", each.rows * keys.clamp(max=self.top_k) * ID_BYTES)
        best_of_each = gathered_candidates(sequences * queries * keys.clamp(max=self.top_k), pieces)
        return [*repeated(ops, own / queries), *[picks] * (each.mode != "decode"), *best_of_each]


@dataclass(frozen=True, kw_only=True)
class SparseMla(Mla):
    """Latent attention over the `top_k` tokens that this layer's indexer, or an earlier layer's, has picked."""

    top_k: int

    def kv_cache(self, model: Model) -> list[KvCache]:
        return [KvCache(self.latent_dim, heads=1)]

    def attention(self, shard: Shard, each: Sequences) -> list[Op]:
        keys, pool_keys = mean_seen(each, self.top_k), last_seen(each)
        # A dense kernel rotates and stores the new latents itself. This one finds them only through the cache.
        rotated = shard.vector(ROTARY, each.rows, shard.share(self.heads) * self.rotary_dim)
        stored = shard.vector(ROTARY._replace(function="rearrange"), each.rows, self.latent_dim)
        return [
            Operator("rotary", rotated, reads=(QUERIES,)),
            Operator("latent_cache", stored._replace(output_bytes=shard.kv_bytes), reads=(LATENTS,)),
            *self.absorbed(
                shard, each, lambda own, shape: [selected(own, shape, keys, pool_keys, pool_keys > self.top_k)]
            ),
        ]


@dataclass(frozen=True)
class Compressor(Mixer):
    """It pools each run of `ratio` tokens into one cached entry, by learned weights."""

    head_dim: int
    ratio: int
    overlaps: bool  # an entry also pools the run before its own
    name: str = "compress"
    module: str = "self_attn.compressor"
    for_index: bool = False

    @property
    def pooled_dim(self) -> int:
        return self.head_dim * (1 + self.overlaps)

    def weights(self, model: Model) -> list[Weight]:
        values = Weight(f"{self.module}.kv_proj", self.name, model.width, self.pooled_dim, split=REPLICATED)
        gates = values._replace(module=f"{self.module}.gate_proj")
        return [values, gates, vectors(self.ratio * self.pooled_dim + self.head_dim)]

    def kv_cache(self, model: Model) -> list[KvCache]:
        if self.for_index:
            return [index_key_cache(self.head_dim, self.ratio)]
        return [KvCache(self.head_dim / self.ratio, heads=1)]

    def state(self, model: Model) -> list[State]:
        """The values and gates of the tokens that wait to be pooled."""
        return [State(2 * self.pooled_dim * self.ratio * (1 + self.overlaps), heads=1, is_recurrent=False)]

    def operators(self, shard: Shard) -> list[Op]:
        recipe = POOL._replace(outputs=self.head_dim / (self.pooled_dim * self.ratio))
        return [
            self.linear(shard, self.name, shard.rows, shard.width, 2 * self.pooled_dim).reading(NORMED),
            Operator(f"{self.name}_pool", shard.vector(recipe, shard.rows, self.pooled_dim)),
        ]


@dataclass(frozen=True, kw_only=True)
class CompressedAttention(SelfAttention):
    """One softmax over a window of tokens and a `Compressor`'s entries: all of them, or an indexer's `top_k`.

    Each is both key and value. The cache may be narrow, but the products are in 16 bits.
    """

    ratio: int
    top_k: int = 0

    def operators(self, shard: Shard) -> list[Op]:
        window = shard.window(self.window)

        def mask(each: Sequences, shape: AttentionShape) -> list[Op]:
            def wide(queries: Tensor, keys: Tensor, causal: bool) -> Attention[Size]:
                return shape(queries, keys, causal)._replace(input_bytes=shard.activation_bytes.clamp(min=HALF_BYTES))

            keys = mean_seen(each, torch.inf if window is None else window)
            keys = keys + floor_div(mean_seen(each, self.top_k * self.ratio or torch.inf), self.ratio)
            if not self.top_k:
                return [Operator("compressed_attention", wide(each.queries, keys, False)._replace(pool_keys=keys))]
            entries = floor_div(last_seen(each), self.ratio)
            return [selected(each, wide, keys, torch.maximum(entries + each.queries, keys), entries > self.top_k)]

        sizes = (self.heads, 1, self.head_dim, self.head_dim)
        return shard.for_each(lambda each: attend(shard, each, *sizes, mask=mask, stored_share=SHARED_KV))


def _entries(tokens: Tensor, ratio: int) -> Tensor:
    return floor_div(tokens, ratio).clamp(min=1)
