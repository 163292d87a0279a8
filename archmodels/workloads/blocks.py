"""One chip's operators for a transformer's layers, split by heads and columns as Megatron splits them."""

from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.knobs import Designs
from archmodels.tensors import Size, ceil_share, fixed_value
from archmodels.workloads import layers as recipes
from archmodels.workloads.layers import Layers, VectorRecipe
from archmodels.workloads.operators import Gemm, Operator, Shape, Transfer
from archmodels.workloads.transformer import Experts, Latent, Transformer

Step = Operator | Transfer


class Tokens(NamedTuple):
    """What one call of the model attends to, for each sequence."""

    queries: Tensor
    keys: Tensor
    causal: bool
    cached: bool
    window_keys: Tensor | None = None  # that a sliding layer sees; None where no layer slides
    source: Tensor | None = None  # an encoder's tokens, for cross-attention


class Blocks:
    def __init__(self, model: Transformer, designs: Designs, tokens: Tokens, *, splits_sequence: bool = False) -> None:
        self.model, self.tokens, self.layers = model, tokens, Layers(designs)
        self.batch = designs["batch"]
        one = self.batch.new_ones(1)
        self.shards, self.expert_shards = designs.get("head_shards", one), designs.get("expert_shards", one)
        self.kv_by_batch = designs.get("kv_sharding", 0 * one)
        self.rows = self.batch * tokens.queries
        self.routed_rows = designs.get("expert_batch", self.batch) * tokens.queries  # of all chips that share experts
        self.norm_rows = ceil_share(self.rows, self.shards) if splits_sequence else self.rows
        self.heads = ceil_share(model.heads, self.shards)

    def all_layers(self) -> list[Step]:
        model = self.model
        attention = self._latent_attention(model.latent) if model.latent else self._grouped_attention()
        steps = repeated([self.norm("norm", self.norm_rows)], (model.norms or model.joins) * model.layers) + attention
        if self.tokens.source is not None:
            steps += repeated(self._cross_attention(self.tokens.source), model.layers)
        if dense_layers := model.layers - model.expert_layers:
            steps += repeated(self._feed_forward("", self.rows, model.feed_forward), dense_layers)
        if model.experts:
            steps += repeated(self._experts(model.experts), model.expert_layers)
        stream_bytes = self.rows * model.width * self.layers.activation_bytes
        return [*steps, Transfer("all_reduce", "all-reduce", "tensor", stream_bytes, model.joins * model.layers)]

    def norm(self, name: str, rows: Size, columns: Size | None = None) -> Operator:
        recipe = recipes.LAYER_NORM if self.model.layer_norm else recipes.RMS_NORM
        return Operator(name, self.layers.vector(recipe, rows, self.model.width if columns is None else columns))

    def weight_bytes(self, part: str) -> Tensor:
        """Of one element. Where a checkpoint leaves some of a part's layers unquantized, it is their mean."""
        stored, left = self.layers.weight_bytes, self.model.unquantized
        if left is None:
            return stored
        share: float = getattr(left, part)
        return stored + share * (self.layers.activation_bytes - stored).clamp(min=0)

    def linear(self, part: str, rows: Size, inputs: Size, outputs: Size, groups: Size = 1.0) -> Gemm[Size]:
        return self.layers.linear(rows, inputs, outputs, groups)._replace(weight_bytes=self.weight_bytes(part))

    def embed(self, lookups: Tensor, choices: int) -> Operator:
        distinct = recipes.expected_distinct(lookups, choices)
        shape = self.layers.embedding(lookups, distinct, self.rows, self.model.word_width)
        return Operator("embed", shape._replace(weight_bytes=self.weight_bytes("embed")))

    def source_keys_and_values(self, source: Tensor) -> list[Step]:
        """Projected once from an encoder's output, for every layer's cross-attention."""
        model = self.model
        columns = 2 * ceil_share(model.kv_heads, self.shards) * model.head_dim
        return [Operator("cross_kv", self.linear("qkv", self.batch * source, model.width, columns), model.layers)]

    def _then(self, name: str, recipe: VectorRecipe, rows: Size, columns: Size) -> Operator:
        return Operator(name, self.layers.vector(recipe, rows, columns), follows_producer=True)

    def _residual(self, rows: Size, bias: bool) -> Operator:
        return self._then("residual", recipes.BIAS_RESIDUAL if bias else recipes.RESIDUAL, rows, self.model.width)

    def _output(self, value_dim: int, name: str = "attention_out") -> list[Step]:
        projection = self.linear("attention_out", self.rows, self.heads * value_dim, self.model.width)
        return [Operator(name, projection), self._residual(self.rows, self.model.biases.attention_out)]

    def _cross_attention(self, source: Tensor) -> list[Step]:
        model, tokens = self.model, self.tokens
        sizes = (
            self.batch,
            self.heads,
            ceil_share(model.kv_heads, self.shards),
            model.head_dim,
            tokens.queries,
            source,
        )
        return [
            Operator("cross_query", self.linear("qkv", self.rows, model.width, self.heads * model.head_dim)),
            Operator("cross_attention", self.layers.attention(*sizes, causal=False, cached=tokens.cached)),
            *self._output(model.head_dim, "cross_out"),
        ]

    def _grouped_attention(self) -> list[Step]:
        model = self.model
        kv_heads = ceil_share(model.kv_heads, self.shards)  # copied where there are too few
        columns = (self.heads + 2 * kv_heads) * model.head_dim
        projection = [Operator("qkv", self.linear("qkv", self.rows, model.width, columns))]
        if model.biases.qkv:
            projection.append(self._then("bias", recipes.BIAS, self.rows, columns))
        if not (model.positions or model.relative_positions):
            projection.append(self._then("rotary", recipes.ROTARY, self.rows, columns))
        if model.qk_norm:
            projection.append(self.norm("qk_norm", self.rows * (self.heads + kv_heads), model.head_dim))
        core = self._shared_cache_attention(model.kv_heads, model.head_dim, model.head_dim)
        return repeated(projection, model.layers) + core + repeated(self._output(model.head_dim), model.layers)

    def _latent_attention(self, latent: Latent) -> list[Step]:
        model, layers, rows, heads = self.model, self.layers, self.rows, self.heads
        cached, query_dim = latent.kv_rank + latent.rotary_dim, model.head_dim + latent.rotary_dim
        before: list[Step] = [
            Operator("latent_down", self.linear("qkv", rows, model.width, latent.query_rank + cached)),
            Operator("latent_norm", layers.vector(recipes.RMS_NORM, rows, latent.query_rank + cached)),
            Operator("query_up", self.linear("qkv", rows, latent.query_rank or model.width, heads * query_dim)),
        ]
        after = self._output(latent.value_dim)
        if self.tokens.causal:
            before.append(
                Operator("kv_up", self.linear("qkv", rows, latent.kv_rank, heads * (model.head_dim + latent.value_dim)))
            )
            core = self._masked(self.batch, heads, heads, query_dim, {"value_dim": latent.value_dim, "cached": 0.0})
        else:
            # Decode folds the up-projections into the queries and outputs, and reads each latent once for K and V.
            before.append(Operator("absorb_keys", self.linear("qkv", rows, model.head_dim, latent.kv_rank, heads)))
            after.insert(
                0, Operator("absorb_values", self.linear("qkv", rows, latent.kv_rank, latent.value_dim, heads))
            )
            core = self._shared_cache_attention(1, cached, latent.kv_rank, cached / (cached + latent.kv_rank))
        return repeated(before, model.layers) + core + repeated(after, model.layers)

    def _shared_cache_attention(
        self, kv_heads: int, key_dim: int, value_dim: int, stored_share: float = 1.0
    ) -> list[Step]:
        """Chips that would hold copies of a KV head may share out the sequences instead, and swap heads for them."""
        sharers = batch_sharers(self.kv_by_batch, self.shards, kv_heads, self.batch)
        fields: dict[str, Size] = {"value_dim": value_dim}
        if self.tokens.cached:
            fields["kv_bytes"] = self.layers.kv_bytes * stored_share
        own_heads = ceil_share(kv_heads, self.shards)
        core = self._masked(ceil_share(self.batch, sharers), self.heads * sharers, own_heads, key_dim, fields)
        if fixed_value(self.kv_by_batch) == 0:
            return core
        swapped = self.rows * self.heads * (key_dim + value_dim) / 2 * self.layers.activation_bytes * (sharers > 1)
        return [*core, Transfer("swap_heads", "all-to-all", "tensor", swapped, 2 * self.model.layers)]

    def _masked(
        self, sequences: Size, heads: Size, kv_heads: Size, key_dim: int, fields: dict[str, Size]
    ) -> list[Step]:
        """The attention of all layers: the full ones, and those with a sliding window."""
        model, (queries, keys, causal, cached, window_keys, _) = self.model, self.tokens

        def shape(queries: Tensor, keys: Tensor, causal: bool) -> Shape:
            plain = self.layers.attention(
                sequences, heads, kv_heads, key_dim, queries, keys, causal=causal, cached=cached
            )
            return plain._replace(**fields)

        if window_keys is None:
            return [Operator("attention", shape(queries, keys, causal), model.layers)]
        sliding = model.layers - model.full_layers
        steps: list[Step] = [Operator("attention", shape(queries, keys, causal), model.full_layers)] * (
            sliding < model.layers
        )
        if not causal:
            return [*steps, Operator("window", shape(queries, window_keys, False), sliding)]
        # The first window of a prompt is a triangle, and every later token sees one whole window.
        later = queries - window_keys
        return [
            *steps,
            Operator("first_window", shape(window_keys, window_keys, True), sliding),
            Operator("window", shape(later.clamp(min=1), window_keys, False), sliding * later.clamp(max=1)),
        ]

    def _feed_forward(self, prefix: str, rows: Size, hidden: int, groups: Size = 1.0) -> list[Step]:
        model, columns = self.model, ceil_share(hidden, self.shards)
        part = {"": "feed_forward", "shared_": "shared", "expert_": "experts"}[prefix]
        plain = ("up", "relu", recipes.BIAS_RELU) if model.relu else ("up", "gelu", recipes.GELU)
        up, activation, recipe = ("gate_up", "swiglu", recipes.SWIGLU) if model.gated else plain
        return [
            Operator(prefix + up, self.linear(part, rows, model.width, (1 + model.gated) * columns, groups)),
            self._then(activation, recipe, groups * rows, (1 + model.gated) * columns),
            Operator(prefix + "down", self.linear(part, rows, columns, model.width, groups)),
            self._residual(groups * rows, model.biases.feed_forward),
        ]

    def _experts(self, experts: Experts) -> list[Step]:
        """Under even routing, the experts that the batch touches share its tokens equally."""
        layers, held = self.layers, ceil_share(experts.count, self.expert_shards)
        chance = 1 - (1 - experts.per_token / experts.count) ** self.routed_rows  # that an expert is touched
        mean_rows = self.routed_rows * experts.per_token / (experts.count * chance)
        # The layer waits for the chip that holds the most touched experts.
        luck = torch.sqrt(2 * held * chance * (1 - chance) * torch.log(self.expert_shards))
        touched = (held * chance + luck).clamp(min=1).clamp(max=held)
        touched = torch.minimum(touched, self.routed_rows * experts.per_token)
        groups, rows = torch.round(touched), torch.ceil(mean_rows - 1e-9)
        routed = repeated(
            self._feed_forward("expert_", rows, experts.feed_forward, groups), touched / groups, mean_rows / rows
        )
        sent_bytes = self.rows * experts.per_token * self.model.width * layers.activation_bytes
        shared = (
            self._feed_forward("shared_", self.rows, experts.shared_feed_forward) if experts.shared_feed_forward else []
        )
        return [
            Operator("router", self.linear("router", self.rows, self.model.width, experts.count + experts.shared_gate)),
            Operator("route", layers.vector(recipes.SOFTMAX, self.rows, experts.count)),
            Transfer("dispatch_and_combine", "all-to-all", "expert", sent_bytes, repeats=2),
            *routed,
            *shared,
        ]


def batch_sharers(by_batch: Tensor, shards: Tensor, kv_heads: int, batch: Tensor) -> Tensor:
    """How many chips with the same KV head each keep the cache of different sequences."""
    return torch.where(by_batch > 0, torch.minimum(torch.floor(shards / kv_heads).clamp(min=1), batch), 1.0)


def repeated(steps: list[Step] | list[Operator], times: Size, useful_share: Size = 1.0) -> list[Step]:
    return [
        step._replace(repeats=step.repeats * times, useful_share=step.useful_share * useful_share)
        if isinstance(step, Operator)
        else step._replace(repeats=step.repeats * times)
        for step in steps
    ]


def at_the_ends(*steps: Step) -> list[Step]:
    return [step._replace(in_layers=False) for step in steps]


def separate(steps: list[Step]) -> tuple[list[Operator], tuple[Transfer, ...]]:
    return [s for s in steps if isinstance(s, Operator)], tuple(s for s in steps if isinstance(s, Transfer))
