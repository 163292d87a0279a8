"""A transformer's shape, and the parameters that follow from it."""

from dataclasses import dataclass

from archmodels.workloads.operators import Sharding


@dataclass(frozen=True)
class Experts:
    count: int
    per_token: int
    feed_forward: int  # of one expert
    shared_feed_forward: int = 0  # of the experts that every token meets, together
    dense_layers: int = 0  # that keep the plain feed-forward instead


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
    biases: bool = False  # on every matrix of a layer
    tied: bool = False  # the logits reuse the embedding table
    positions: int = 0  # learned rows; with none, queries and keys are rotated
    parallel_block: bool = False  # attention and feed-forward read one norm, and share one all-reduce
    experts: Experts | None = None
    latent: Latent | None = None
    window: int = 0  # tokens that a sliding layer sees
    full_layers: int = 0  # that see every token all the same
    padded_heads: int = 0  # it may also be split as if it had this many heads
    other_parameters: int = 0  # that no field here accounts for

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
        return (self.vocabulary + self.positions) * self.width

    @property
    def logit_parameters(self) -> int:
        return self.vocabulary * self.width

    @property
    def parameters(self) -> int:
        ends = self.table_parameters + self.logit_parameters * (not self.tied) + self._norm_parameters
        return ends + self.layer_parameters + self.other_parameters

    @property
    def active_parameters(self) -> int:
        idle_share = (self.experts.count - self.experts.per_token, self.experts.count) if self.experts else (0, 1)
        return self.parameters - self._expert_parameters * idle_share[0] // idle_share[1]

    @property
    def layer_parameters(self) -> int:
        """Of all layers."""
        feed_forward = (self.layers - self.expert_layers) * self._feed_forward_parameters(self.feed_forward)
        if self.experts and self.experts.shared_feed_forward:
            feed_forward += self.expert_layers * self._feed_forward_parameters(self.experts.shared_feed_forward)
        attention = self.layers * self._head_parameters + self._kv_parameters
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
            larger_end_parameters=self.table_parameters,
        )

    @property
    def _norm_parameters(self) -> int:
        return self.width * (2 if self.layer_norm else 1)

    def _matrix(self, inputs: int, outputs: int) -> int:
        return (inputs + self.biases) * outputs

    def _feed_forward_parameters(self, hidden: int) -> int:
        return self._matrix(self.width, (1 + self.gated) * hidden) + self._matrix(hidden, self.width)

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
            return self.heads * (queries + keys_and_values + latent.value_dim * self.width)
        inner = self.heads * self.head_dim
        return self._matrix(self.width, inner) + self._matrix(inner, self.width)

    @property
    def _kv_parameters(self) -> int:
        return 0 if self.latent else self.layers * self._matrix(self.width, 2 * self.kv_heads * self.head_dim)

    @property
    def _replicated_parameters(self) -> int:
        """Norms, routers and latent down-projections, which every chip of a stage holds whole."""
        each_layer = (1 if self.parallel_block else 2) * self._norm_parameters
        if latent := self.latent:
            ranks = latent.query_rank + latent.kv_rank
            each_layer += self.width * (ranks + latent.rotary_dim) + ranks
        return self.layers * each_layer + (self.expert_layers * self.width * self.experts.count if self.experts else 0)
