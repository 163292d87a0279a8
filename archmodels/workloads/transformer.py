"""A transformer's shape, and the parameters that follow from it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from archmodels.workloads.operators import Sharding, Unquantized


class Biases(NamedTuple):
    """Which matrices have one."""

    qkv: bool = False
    attention_out: bool = False
    feed_forward: bool = False
    router: bool = False
    logits: bool = False


LAYER_BIASES = Biases(qkv=True, attention_out=True, feed_forward=True)


class Parts(NamedTuple):
    """A figure for each group of matrices that a quantizer takes or leaves."""

    qkv: float = 0.0  # with all of latent attention's projections
    attention_out: float = 0.0
    feed_forward: float = 0.0
    shared: float = 0.0
    experts: float = 0.0
    router: float = 0.0
    embed: float = 0.0
    logits: float = 0.0


@dataclass(frozen=True)
class Experts:
    count: int
    per_token: int
    feed_forward: int  # of one expert
    shared_feed_forward: int = 0  # of the experts that every token meets, together
    dense_layers: int = 0  # that keep the plain feed-forward instead
    shared_gate: bool = False  # one more column of the router weighs the shared experts


@dataclass(frozen=True)
class Latent:
    """Latent attention caches one narrow vector a token, from which every head's key and value are projected."""

    query_rank: int  # 0 where queries are projected directly
    kv_rank: int
    rotary_dim: int  # added to `head_dim` in queries and keys
    value_dim: int


@dataclass(frozen=True)
class Transformer:
    layers: int
    width: int
    heads: int
    kv_heads: int
    head_dim: int
    feed_forward: int
    vocabulary: int
    gated: bool = True  # SwiGLU and the like; otherwise GELU between two matrices
    layer_norm: bool = False  # otherwise RMS
    biases: Biases = Biases()  # noqa: RUF009
    tied: bool = False  # the logits reuse the embedding table
    positions: int = 0  # learned rows; with none, queries and keys are rotated
    parallel_block: bool = False  # attention and feed-forward read one norm, and share one all-reduce
    experts: Experts | None = None
    latent: Latent | None = None
    window: int = 0  # tokens that a sliding layer sees
    full_layers: int = 0  # that see every token all the same
    padded_heads: int = 0  # it may also be split as if it had this many heads
    relu: bool = False  # in place of GELU
    relative_positions: bool = False  # a bias on the scores, in place of the rotation
    norms: int = 0  # in each layer, where it is not one for each all-reduce
    end_norms: int = 1
    plain_norms: bool = False  # they have no parameters
    qk_norm: Literal["", "head", "all"] = ""  # over each head's queries and keys, or over all heads' at once
    sinks: bool = False  # each head has a learned score that no token answers to
    cross_attention: bool = False  # each layer also attends to an encoder's output
    word_dim: int = 0  # where words are narrower than the layers, and are projected in and out
    classes: int | None = None  # outputs of a head that replaces the logits; 0 where there is no head
    unquantized: Parts | None = None  # the share of each part that a quantized checkpoint leaves as it was
    other_parameters: int = 0  # outside the layers: an encoder's stem and head

    @property
    def joins(self) -> int:
        """Times that a layer adds to the residual stream."""
        return (1 if self.parallel_block else 2) + self.cross_attention

    @property
    def word_width(self) -> int:
        return self.word_dim or self.width

    @property
    def outputs(self) -> int:
        return self.vocabulary if self.classes is None else self.classes

    @property
    def expert_layers(self) -> int:
        return self.layers - self.experts.dense_layers if self.experts else 0

    @property
    def cached_elements(self) -> int:
        """For each token, in all layers."""
        if self.latent:
            return self.layers * (self.latent.kv_rank + self.latent.rotary_dim)
        return self.layers * 2 * self.kv_heads * self.head_dim

    @property
    def table_parameters(self) -> int:
        return self.vocabulary * self.word_width + self.positions * self.width

    @property
    def logit_parameters(self) -> int:
        """That are not the table's."""
        return self.outputs * (self.word_width * (not self.tied) + self.biases.logits)

    @cached_property
    def parameters(self) -> int:
        projections = 2 * self.word_dim * self.width
        ends = self.table_parameters + self.logit_parameters + self.end_norms * self._norm_parameters + projections
        return ends + self.layer_parameters + self.other_parameters

    @property
    def active_parameters(self) -> int:
        idle_share = (self.experts.count - self.experts.per_token, self.experts.count) if self.experts else (0, 1)
        return self.parameters - self._expert_parameters * idle_share[0] // idle_share[1]

    @cached_property
    def layer_parameters(self) -> int:
        """Of all layers."""
        feed_forward = (self.layers - self.expert_layers) * self._feed_forward_parameters(self.feed_forward)
        if self.experts and self.experts.shared_feed_forward:
            feed_forward += self.expert_layers * self._feed_forward_parameters(self.experts.shared_feed_forward)
        attention = self.layers * self._head_parameters * (1 + self.cross_attention) + self._kv_parameters
        return attention + feed_forward + self._expert_parameters + self._replicated_parameters

    def sharding(self) -> Sharding:
        return Sharding(
            heads=self.heads,
            padded_heads=self.padded_heads or self.heads,
            kv_heads=1 if self.latent else self.kv_heads,
            experts=self.experts.count if self.experts else 1,
            width=self.width,
            kv_parameters=self._kv_parameters,
            replicated_parameters=self._replicated_parameters,
            expert_parameters=self._expert_parameters,
            end_parameters=self.parameters - self.layer_parameters,
            larger_end_parameters=max(self.table_parameters, self.other_parameters),
        )

    @cached_property
    def matrix_parameters(self) -> Parts:
        """With no biases or norms, which are never quantized."""
        experts, latent, each_hidden = self.experts or Experts(0, 0, 0), self.latent, (2 + self.gated) * self.width
        qkv, value_dim = self.width * (self.heads + 2 * self.kv_heads) * self.head_dim, self.head_dim
        if latent:
            value_dim = latent.value_dim
            qkv = self._head_parameters - self._matrix(self.heads * value_dim, self.width, self.biases.attention_out)
            qkv += self.width * (latent.query_rank + latent.kv_rank + latent.rotary_dim)
        attentions = self.layers * (1 + self.cross_attention)
        return Parts(
            qkv=attentions * qkv,
            attention_out=attentions * self.heads * value_dim * self.width,
            feed_forward=(self.layers - self.expert_layers) * each_hidden * self.feed_forward,
            shared=self.expert_layers * each_hidden * experts.shared_feed_forward,
            experts=self.expert_layers * experts.count * each_hidden * experts.feed_forward,
            router=self.expert_layers * experts.count * self.width,
            embed=self.table_parameters,
            logits=self.outputs * self.word_width * (not self.tied),
        )

    @cached_property
    def unquantized_shares(self) -> Unquantized | None:
        if self.unquantized is None:
            return None
        narrow = Parts(
            *(size * (1 - left) for size, left in zip(self.matrix_parameters, self.unquantized, strict=True))
        )
        in_ends = narrow.embed + narrow.logits
        return Unquantized(
            layers=1 - (sum(narrow) - in_ends - narrow.experts) / (self.layer_parameters - self._expert_parameters),
            experts=1 - narrow.experts / max(self._expert_parameters, 1),
            ends=1 - in_ends / (self.parameters - self.layer_parameters),
            tables=self.unquantized.embed,
            whole=1 - sum(narrow) / self.parameters,
        )

    @property
    def _norm_parameters(self) -> int:
        return self.width * self._norm_vectors

    @property
    def _norm_vectors(self) -> int:
        return 0 if self.plain_norms else 2 if self.layer_norm else 1

    @staticmethod
    def _matrix(inputs: int, outputs: int, bias: bool) -> int:
        return (inputs + bias) * outputs

    def _feed_forward_parameters(self, hidden: int) -> int:
        bias = self.biases.feed_forward
        return self._matrix(self.width, (1 + self.gated) * hidden, bias) + self._matrix(hidden, self.width, bias)

    @property
    def _expert_parameters(self) -> int:
        if not self.experts:
            return 0
        return self.expert_layers * self.experts.count * self._feed_forward_parameters(self.experts.feed_forward)

    @property
    def _head_parameters(self) -> int:
        """One layer's attention matrices that are split with the query heads."""
        if latent := self.latent:
            queries = (latent.query_rank or self.width) * (self.head_dim + latent.rotary_dim)
            keys_and_values = latent.kv_rank * (self.head_dim + latent.value_dim)
            output = self._matrix(self.heads * latent.value_dim, self.width, self.biases.attention_out)
            return self.heads * (queries + keys_and_values) + output
        inner = self.heads * self.head_dim
        output = self._matrix(inner, self.width, self.biases.attention_out)
        return self._matrix(self.width, inner, self.biases.qkv) + output + self.heads * self.sinks

    @property
    def _kv_parameters(self) -> int:
        each = self._matrix(self.width, 2 * self.kv_heads * self.head_dim, self.biases.qkv)
        return 0 if self.latent else self.layers * each * (1 + self.cross_attention)

    @property
    def _replicated_parameters(self) -> int:
        """Norms, routers and latent down-projections, which every chip of a stage holds whole."""
        normed_heads = {"": 0, "head": 2, "all": self.heads + self.kv_heads}[self.qk_norm]
        each_layer = ((self.norms or self.joins) * self.width + normed_heads * self.head_dim) * self._norm_vectors
        if latent := self.latent:
            ranks = latent.query_rank + latent.kv_rank
            each_layer += self._matrix(self.width, ranks + latent.rotary_dim, self.biases.qkv) + ranks
        columns = self.experts.count + self.experts.shared_gate if self.experts else 0
        return self.layers * each_layer + self.expert_layers * self._matrix(self.width, columns, self.biases.router)
