"""The kinds of operator that the kernels cost, and the work that a workload builds from them.

A builder fills a shape with numbers or [D] tensors. `tables.py` stacks shapes of one kind, so that kernels see the
same record with [O, 1 or D] fields.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, Literal, NamedTuple, TypeAlias, TypeVar, cast

from torch import Tensor

from archmodels.dtypes import ACCUMULATOR_BYTES
from archmodels.knobs import Designs, Knob, Value
from archmodels.limits import Limit
from archmodels.tensors import Size, fixed_value
from archmodels.workloads.assignment import Assignment
from archmodels.workloads.caches import Held
from archmodels.workloads.groups import LayerGroup
from archmodels.workloads.precision import Precision
from archmodels.workloads.requests.lengths import Lengths

S = TypeVar("S", bound=Size, covariant=True)

ID_BYTES = 4.0
FORWARD, INPUT_GRADIENT, WEIGHT_GRADIENT = 0.0, 1.0, 2.0  # a GEMM's `role`
# What a vector operator computes. Costs follow its counts alone; only the executor needs the name.
FUNCTIONS = (
    *("none", "other", "softmax", "layer_norm", "rms_norm", "gelu", "swiglu", "rotary"),
    *("bias", "bias_relu", "residual", "bias_residual", "bias_residual_relu", "scan"),
    *("quantize", "convolution", "rearrange"),
)
# Names of tensors. An operator's `reads` each mean the latest one that was written under that name.
PREVIOUS = ""  # whatever the operator before has written
STREAM = "stream"  # the residual stream, to which every chip of a tensor group adds
PARAMETER_GRADIENT = "parameters.gradient"  # no activation: the next operator reads the result before this one
NORMED = "normed"  # the stream after a norm, as a layer's first GEMMs take it


class Gemm(NamedTuple, Generic[S]):
    """`groups` independent GEMMs C[m,n] = A[m,k] W[k,n]. A convolution is one whose A holds its windows."""

    groups: S
    m: S
    n: S
    k: S
    input_bytes: S  # of one element, as are all `_bytes` fields of a shape
    weight_bytes: S
    output_bytes: S  # written for each element of C; less than a whole one after a fused gate
    window_share: S  # input elements for each element of A: below 1 where windows overlap
    weight_share: S  # stored elements for each element of W: below 1 where groups are packed on its diagonal
    has_parameters: S  # 1 where W is the model's; 0 where it is an activation
    epilogue_ops: S  # fused vector work for each element of C
    side_bytes: S  # read by that work for each element of C, such as a residual
    epilogue: S = cast(Any, 0.0)  # that work's FUNCTIONS in order, as digits in base len(FUNCTIONS)
    role: S = cast(Any, FORWARD)
    window: S = cast(Any, 1.0)  # taps of the filter. These three are the forward convolution's in every role
    stride: S = cast(Any, 1.0)
    image_side: S = cast(Any, 1.0)  # of its output
    cached: S = cast(Any, 0.0)  # 1 where W is no parameter and lies in the KV cache
    ragged: S = cast(Any, 0.0)  # 1 where the groups are experts, whose rows only the router knows
    decays: S = cast(Any, 0.0)  # scores of a scan that the epilogue decays, for each element of C


class Attention(NamedTuple, Generic[S]):
    """Fused softmax(Q K^T) V for `groups` KV heads, each shared by `heads_per_group` query heads."""

    groups: S  # sequences x KV heads
    heads_per_group: S
    queries: S  # tokens
    keys: S  # tokens; equal to `queries` where causal
    key_dim: S
    value_dim: S
    causal: S  # 1 or 0
    cached: S  # 1 where K and V live in the KV cache, and the new tokens' are appended to it
    input_bytes: S
    kv_bytes: S
    backward: S  # 1 for the gradients of Q, K and V, which recompute the scores and take twice the useful MACs
    latent: S = cast(Any, 0.0)  # 1 where K and V are the same cached elements
    # Where a group is one query, the kernel gathers that query's own keys from among its sequence's.
    gathered: S = cast(Any, 0.0)  # 1 or 0
    pool_keys: S = cast(Any, 0.0)  # of one sequence, where the kernel is given a list of keys; else 0
    fresh_share: S = cast(Any, 1.0)  # of the keys that are read, those that no earlier query has read


class Scan(NamedTuple, Generic[S]):
    """A linear recurrence over a prompt. Each group keeps a state [key_dim, value_dim] while its tokens pass."""

    groups: S  # sequences x heads
    tokens: S
    key_dim: S
    value_dim: S
    key_share: S  # heads that have their own q and k, over all heads
    delta_rule: S  # 1 where a token adds only what the state does not already give for its key
    channel_decay: S  # 1 where each element of a key has its own decay, and 0 where a head has one
    input_bytes: S
    chunk: S  # tokens, where it runs as separate kernels. One fused kernel chooses its own


class Vector(NamedTuple, Generic[S]):
    """Work on each of rows x columns elements: elementwise, or reducing along a row."""

    rows: S
    columns: S
    ops: S  # ALU operations for each element
    passes: S  # over a row; 1 is elementwise
    input_bytes: S
    side_bytes: S
    output_bytes: S
    function: S = cast(Any, 1.0)  # its place in FUNCTIONS
    backward: S = cast(Any, 0.0)  # 1 for that function's gradient, with the output's gradient as the side input
    stateful: S = cast(Any, 0.0)  # 1 where it updates a recurrent state in place, which stays between steps
    serial_steps: S = cast(Any, 0.0)  # chunks of a scan, each of which needs the state that the one before leaves


class Embedding(NamedTuple, Generic[S]):
    """`lookups` rows of `width` elements, summed into `bags` rows."""

    lookups: S
    distinct: S  # rows left once repeated ids are dropped
    bags: S
    width: S
    weight_bytes: S
    output_bytes: S
    updates: S  # 1 in a backward pass: bags hold gradients, and the rows are updated and written back
    bag_distinct_share: S = cast(Any, 1.0)  # of `lookups`, left once each bag's repeated ids are merged
    # How counted ids fall on SparseCores: the busiest over the mean. At 0, they are taken to fall at random.
    tile_skew: S = cast(Any, 0.0)  # of distinct rows, as are the next two
    core_skew: S = cast(Any, 0.0)
    channel_skew: S = cast(Any, 0.0)  # over the mean tile's, since several tiles may share a channel
    bag_tile_skew: S = cast(Any, 0.0)  # of the lookups left in bags, as is the next
    bag_core_skew: S = cast(Any, 0.0)
    sent_share: S = cast(
        Any, 1.0
    )  # of the bags, which go to another chip; the rest are of tables that this one has whole


Shape: TypeAlias = Gemm[Size] | Attention[Size] | Scan[Size] | Vector[Size] | Embedding[Size]
# The fields of a shape that give its size, rather than its types or its fused work.
DIMENSIONS = (
    *("groups", "m", "n", "k", "heads_per_group", "queries", "keys"),
    *("tokens", "rows", "columns", "lookups", "bags", "width"),
)
Stage: TypeAlias = Literal[
    "pass", "decode", "update", "burst"
]  # an update is once a training step; a burst is a full chunk


class Operator(NamedTuple):
    name: str
    shape: Shape
    repeats: Size = 1.0  # in one pass or decode step
    stage: Stage = "pass"
    reads: tuple[str, ...] = (PREVIOUS,)  # activations, its main input first
    writes: str = ""  # the name of its output, where any but the next operator reads it
    apart: bool = False  # it starts a kernel of its own, whatever the edges allow
    useful_share: Size = 1.0  # of the shape's MACs; below 1 where a mean was rounded up, or work is guessed or redone
    layer_group: LayerGroup | None = None  # whose occurrences share its repeats; None spreads them over all layers
    holds_scores: bool = False  # a part of an unfused attention
    needs_lookups: bool = True  # false for work that may run beside its own batch's embedding lookups
    # The shares of its repeats that training needs these gradients of.
    input_gradient: float = 1.0  # it needs none where nothing that is trained comes before
    weight_gradient: float = 1.0  # of a GEMM's second operand or of a table, unless that is frozen
    unfused: bool = False  # only a software profile keeps it from fusing
    part: str | None = None  # a word of `parts.PARTS`, or empty. With None, its kind of layer says
    casts: bool = False  # it only rounds the next operator's input, which then takes that input's place in memory
    sparsity: tuple[int, int] | None = None  # N and M of its weights, in place of `weight_sparsity`
    in_8_bits: bool = False  # it multiplies in its operands' 8 bits, where they are narrower than `dtype`

    def reading(self, *names: str) -> "Operator":
        return self._replace(reads=names)

    def writing(self, name: str) -> "Operator":
        return self._replace(writes=name)

    @property
    def in_layers(self) -> bool:
        """False for what only a pipeline's first or last stage does."""
        return not (self.layer_group and self.layer_group.end)


class Routing(NamedTuple):
    """Where a token's experts lie. It picks `per_token` of them, within `chosen_groups` of their `groups`."""

    tokens: Size  # of one chip
    per_token: int
    groups: int
    chosen_groups: int
    skew: Size  # the busiest chip's load over the mean

    def reached_share(self, blocks: Tensor) -> Tensor:
        """The chance that a token needs the busiest of so many equal blocks of experts, such as chips or nodes."""
        if self.chosen_groups == self.groups:
            return 1 - (1 - self.skew / blocks).clamp(min=0) ** self.per_token
        by_one_pick = self.skew * (self.groups / blocks).clamp(max=1) / self.chosen_groups
        in_group = (1 - (1 - by_one_pick).clamp(min=0) ** self.per_token) * self.chosen_groups / self.groups
        return 1 - (1 - in_group) ** (self.groups / blocks).clamp(min=1)


class Transfer(NamedTuple):
    name: str
    collective: str
    group: str  # of the plan
    size_bytes: Size
    repeats: Size = 1.0
    stage: Stage = "pass"
    layer_group: LayerGroup | None = None
    part: str = ""
    routing: Routing | None = None  # of tokens to or from their experts. `size_bytes` is then one copy of each
    input_gradient: float = 1.0  # 0 where the backward pass does not reach it

    @property
    def in_layers(self) -> bool:
        return not (self.layer_group and self.layer_group.end)


Op: TypeAlias = Operator | Transfer


class Precisions(NamedTuple):
    """The mean precision of each part of a quantized model."""

    matrices: Precision
    tables: Precision
    whole: Precision


class Sharding(NamedTuple):
    """How a transformer divides among chips."""

    heads: int
    padded_heads: int
    kv_heads: int
    experts: int
    width: int
    keeps_heads_whole: bool = True  # the kernels need that. Otherwise a compiler slices each operator anywhere


class Side(NamedTuple):
    """Of a decode step that two pools share. See `sides.py`."""

    is_ffn: bool
    layers: tuple[int, ...]  # in which tokens cross to the FFN pool and back
    width: int  # of a token that crosses
    tokens: Size  # of each sequence that do: more than 1 where guesses are checked


class Work(NamedTuple):
    """What a workload asks of the whole system."""

    operators: list[Operator]
    parameters: Size
    active_parameters: Size  # those that one token or sample meets
    table_parameters: Size = 0.0  # of `parameters`, in embedding tables that are only gathered from
    layers: int = 1
    groups: tuple[LayerGroup, ...] = ()  # where it is a list of layers of declared kinds
    kv_bytes_per_token: Size | None = None
    cached_tokens: Size = 0.0  # of all users, at the end
    held: tuple[Held, ...] = ()  # by one sequence at its end, where the model is a list of layers
    held_tokens: Size = 0.0  # of that sequence
    lengths: Lengths = Lengths(0.0, 0.0)
    state_bytes_per_sequence: Size | None = None
    decode_steps: Size = 0.0
    tokens: Size | None = None  # that tokens_per_s counts
    is_model: bool = True  # false for one operator, which starts and ends in HBM
    frozen_parameters: int = 0  # of those outside tables, that have no gradient and no optimizer state
    copied_parameters: Size = 0.0  # of `table_parameters`, in tables that every chip has whole
    # Where lookups may run beside dense work: whether they are a batch ahead of it, and so may run beside all of it.
    lookups_ahead: Tensor | None = None
    limits: tuple[Limit, ...] = ()  # that its knobs break where they contradict each other
    resolved: Mapping[str, Tensor] = {}  # what was costed for its knobs that take auto
    transfers: tuple[Transfer, ...] = ()
    sharding: Sharding | None = None  # where the builder itself splits as its assignment says
    pass_tokens: Tensor | None = None  # of one sample
    context_tokens: Size = 1.0  # of one sample, that `context_parallel` may share out
    step_layers: Size = 0.0  # that a decode step crosses for each token, a draft model's too
    tokens_per_step: Size = 1.0  # of one sequence in decode: more than 1 with a draft
    mixed_decodes: Size = 0.0  # sequences that make their next token in the step that runs a prompt
    draft_groups: tuple[LayerGroup, ...] = ()  # whose weights lie among the model's own
    weights_follow_batch: bool = False  # each sample brings its own
    is_collective: bool = False
    is_part: bool = False  # of a layer, timed alone: no host takes part, and no layer ends
    precisions: Precisions | None = None
    side: Side | None = None
    stages: tuple[Stage, ...] = ()  # `training.build` fills in these four
    passes: Size = 1.0  # that each sample takes, one after another
    trains: bool = False
    forward: tuple[Operator, ...] = ()  # when it trains

    @property
    def shards_tables(self) -> bool:
        """Whether embedding tables lie across all the chips, rather than in every replica."""
        return self.sharding is None and isinstance(self.table_parameters, Tensor)

    @property
    def keeps_heads_whole(self) -> bool:
        return bool(self.sharding and self.sharding.keeps_heads_whole)

    @property
    def ops(self) -> list[Op]:
        return [*self.operators, *self.transfers]

    @property
    def may_cut_cache(self) -> bool:
        """Among the chips of a tensor group. Where operators are sliced anywhere, it is cut already."""
        return self.keeps_heads_whole and "decode" in self.stages and any(group.kv_cache for group in self.groups)

    def layers_in_order(self) -> list[list[LayerGroup]]:
        """For each layer, the group of each of its parts."""
        in_layers = [group for group in self.groups if not group.end]
        return [[group for group in in_layers for n in group.layers if n == layer] for layer in range(self.layers)]

    def outline(self) -> "Work":
        """The sizes alone."""
        return self._replace(operators=[], transfers=(), forward=())


@dataclass(frozen=True)
class Workload:
    name: str
    summary: str
    declared: tuple[Knob, ...]
    defaults: Mapping[str, Value]
    build: Callable[[Designs, Assignment], Work]  # for designs that share one graph
    is_language_model: bool = False
    image_tokens: Callable[[Designs], Tensor] | None = None  # of one request, where it has a vision tower
    graph_knobs: tuple[str, ...] = ()  # its own knobs that change the graph: `build` sees one value of each
    max_operators: int = 0  # where it has those, and so cannot be built from its defaults alone
    settled: Mapping[str, float] = field(default_factory=dict)  # knobs that a trace of requests has set

    @cached_property
    def knobs(self) -> dict[str, Knob]:
        return {knob.name: knob for knob in self.declared}

    @cached_property
    def values(self) -> dict[str, Value]:
        declared = {knob.name: knob.default for knob in self.declared if knob.default is not None}
        return declared | dict(self.defaults)

    def with_image_tokens(self, designs: Designs) -> Designs:
        """From the knobs that a user gives to those that `build` and the queues take, whose prompt is the whole one."""
        if self.image_tokens is None or fixed_value(designs["images"]) == 0:
            return designs
        return {**designs, "input_tokens": designs["input_tokens"] + self.image_tokens(designs)}


def useful_macs(shape: Any) -> Any:
    """A causal mask leaves a triangle. A scan's are those of the recurrence itself, however it is cut into chunks."""
    if isinstance(shape, Scan):
        return shape.groups * shape.tokens * shape.key_dim * shape.value_dim * (2 + shape.delta_rule)
    if isinstance(shape, Gemm):
        return shape.groups * shape.m * shape.n * shape.k * shape.weight_share
    if isinstance(shape, Attention):
        scores = shape.queries * (shape.keys - shape.causal * (shape.queries - 1) / 2)
        return shape.groups * shape.heads_per_group * scores * (shape.key_dim + shape.value_dim) * (1 + shape.backward)
    return 0.0


class Operands(NamedTuple):
    """Whole tensors, each counted once."""

    input_bytes: Size
    output_bytes: Size
    stored_bytes: Size  # weights, table rows or KV cache
    is_weight: Size = 0.0  # these three say what the second operand is; with none of them it is KV cache
    is_table: Size = 0.0
    is_activation: Size = 0.0  # then it counts in `input_bytes`
    is_state: Size = 0.0  # the input and the output are one recurrent state
    # All the activations that are live beside each of these two, itself included. With None, the operator's own.
    input_live_bytes: Tensor | None = None
    output_live_bytes: Tensor | None = None


def decay_bytes(shape: Scan[Any]) -> Any:
    """Of one token in one head: its decay, and the strength of its update."""
    return (1 + shape.delta_rule + shape.channel_decay * (shape.key_dim - 1)) * ACCUMULATOR_BYTES


def operands(shape: Shape) -> Operands:
    if isinstance(shape, Gemm):
        results = shape.groups * shape.m * shape.n
        first = shape.groups * shape.m * shape.k * shape.window_share * shape.input_bytes + results * shape.side_bytes
        second = shape.groups * shape.k * shape.n * shape.weight_share * shape.weight_bytes
        stored = shape.has_parameters + shape.cached
        fresh, written = 1 - stored, results * shape.output_bytes
        return Operands(first + second * fresh, written, second * stored, shape.has_parameters, 0.0, fresh)
    if isinstance(shape, Attention):
        row_bytes = shape.groups * shape.heads_per_group * shape.queries * shape.input_bytes
        second = shape.groups * shape.keys * (shape.key_dim + shape.value_dim) * shape.kv_bytes
        fresh = 1 - shape.cached
        first = row_bytes * shape.key_dim + second * fresh
        written = row_bytes * shape.value_dim
        return Operands(first, written, second * shape.cached * shape.fresh_share, is_activation=fresh)
    if isinstance(shape, Scan):
        tokens, keys = shape.groups * shape.tokens, 2 * shape.key_dim * shape.key_share
        read = tokens * ((keys + shape.value_dim) * shape.input_bytes + decay_bytes(shape))
        return Operands(read, tokens * shape.value_dim * shape.input_bytes, 0.0)
    if isinstance(shape, Vector):
        elements = shape.rows * shape.columns
        read, written = elements * (shape.input_bytes + shape.side_bytes), elements * shape.output_bytes
        return Operands(read, written, 0.0, is_state=shape.stateful)
    bag_bytes = shape.bags * shape.width * shape.output_bytes
    row_bytes = shape.distinct * shape.width * shape.weight_bytes
    return Operands(shape.lookups * ID_BYTES, bag_bytes, row_bytes, is_table=1.0)
