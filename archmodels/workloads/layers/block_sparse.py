"""Grouped-query attention over blocks of keys that an indexer picks, as `transformers` computes MiniMax-M3's."""

from dataclasses import dataclass
from functools import partial

from archmodels.dtypes import ACCUMULATOR_BYTES
from archmodels.tensors import ceil_div
from archmodels.workloads.groups import REPLICATED, KvCache, Split, Weight, vectors
from archmodels.workloads.layers.attention import SelfAttention, attend, pieces_of
from archmodels.workloads.layers.kind import Mixer, Sequences, Shard, repeated
from archmodels.workloads.layers.masks import AttentionShape, mean_seen
from archmodels.workloads.layers.sparse_attention import (
    INDEX_BLOCK_QUERIES,
    TOP_K,
    gathered_candidates,
    last_seen,
    selected,
)
from archmodels.workloads.model import Model
from archmodels.workloads.operators import ID_BYTES, NORMED, Op, Operator
from archmodels.workloads.shapes import ROTARY


@dataclass(frozen=True)
class BlockIndexer(Mixer):
    """Each head scores every earlier token's one narrow key, and picks the blocks that hold the best scores."""

    heads: int  # one for each group of query heads, with which it is split
    head_dim: int
    block_tokens: int
    top_blocks: int

    def weights(self, model: Model) -> list[Weight]:
        keys = Weight("self_attn.index_k_proj", "index_qk", model.width, self.head_dim, split=REPLICATED)
        queries = Weight("self_attn.index_q_proj", "index_qk", model.width, self.heads * self.head_dim)
        return [queries._replace(split=Split(self.heads)), keys, vectors(2 * self.head_dim)]

    def kv_cache(self, model: Model) -> list[KvCache]:
        return [KvCache(self.head_dim, heads=1)]

    def operators(self, shard: Shard) -> list[Op]:
        rows, vectors_each = shard.rows, shard.share(self.heads) + 1
        return [
            self.linear(shard, "index_qk", rows, shard.width, vectors_each * self.head_dim).reading(NORMED),
            shard.norm("index_norm", rows * vectors_each, self.head_dim),
            shard.then("index_rotary", ROTARY, rows * vectors_each, self.head_dim).writing("index_queries"),
            *shard.for_each(partial(self._choice, shard)),
        ]

    def _choice(self, shard: Shard, each: Sequences) -> list[Op]:
        """A block's best score is taken as the scores leave the matrix unit."""
        queries = ceil_div(each.queries, ceil_div(each.queries, INDEX_BLOCK_QUERIES))
        pieces = pieces_of(shard, each, self.heads)  # the chips that have one of its heads share out its keys
        rows, keys = queries * shard.share(self.heads), ceil_div(mean_seen(each), pieces)
        scores = shard.matmul(each.number, rows, keys, self.head_dim)._replace(
            weight_bytes=shard.kv_bytes,
            epilogue_ops=1.0,
            output_bytes=ACCUMULATOR_BYTES / self.block_tokens,
            cached=float(each.mode == "decode"),
        )
        blocks = ceil_div(keys, self.block_tokens)
        best = shard.vector(TOP_K, each.number * rows, blocks)._replace(
            input_bytes=ACCUMULATOR_BYTES, output_bytes=ID_BYTES * (self.top_blocks / blocks).clamp(max=1)
        )
        ops = [Operator("index_scores", scores, reads=("index_queries",)), Operator("index_top_k", best)]
        best_of_each = gathered_candidates(each.number * rows * blocks.clamp(max=self.top_blocks), pieces)
        return [*repeated(ops, each.queries / queries), *best_of_each]


@dataclass(frozen=True, kw_only=True)
class BlockSparseAttention(SelfAttention):
    """Each query sees only the `top_k` tokens of its blocks. The cache keeps all."""

    top_k: int

    def kv_cache(self, model: Model) -> list[KvCache]:
        return [KvCache(2 * self.kv_heads * self.head_dim, self.kv_heads)]

    def operators(self, shard: Shard) -> list[Op]:
        def mask(each: Sequences, shape: AttentionShape) -> list[Op]:
            return [selected(each, shape, mean_seen(each, self.top_k), last_seen(each), last_seen(each) > self.top_k)]

        sizes = (self.heads, self.kv_heads, self.head_dim, self.head_dim)
        return shard.for_each(lambda each: attend(shard, each, *sizes, mask=mask))
