"""A network given as a list of operators with fixed sizes. `batch` copies of its input meet the same weights."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from archmodels.formats import FORMATS, HALF
from archmodels.knobs import Designs, Knob, Value
from archmodels.tensors import fixed_value
from archmodels.workloads.context import one_chips_part
from archmodels.workloads.model import with_operators
from archmodels.workloads.operators import Embedding, Gemm, Op, Operator, Precisions, Shape, Work, useful_macs
from archmodels.workloads.precision import FOLLOWS_KNOB, UNQUANTIZED, Precision, mean_precision
from archmodels.workloads.shapes import Shapes, VectorRecipe, expected_distinct

UNKNOWN_OPERATORS = Knob(
    "unknown_operators",
    "",
    "What becomes of an imported graph that holds operators with no cost model: it is refused, or they cost nothing.",
    choices=("refuse", "skip"),
    default="refuse",
)
# A graph does not say where its layers end. Pipelines cut it as if a transformer's four matrices made one.
MATRICES_PER_LAYER = 4
MAX_LAYERS = 128  # bounds the plans that are searched


@dataclass(frozen=True)
class MatMul:
    """`groups` of C[m,n] = A[m,k] W[k,n]. Where W is not `weights`, each sample brings its own."""

    m: int
    n: int
    k: int
    groups: int = 1
    weights: bool = True


@dataclass(frozen=True)
class Convolution:
    """Sizes have one entry for each spatial axis. `channels` and `filters` are of all groups."""

    channels: int
    filters: int
    input: tuple[int, ...]
    output: tuple[int, ...]
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    groups: int = 1
    images: int = 1
    transposed: bool = False
    dilation: tuple[int, ...] = (1,)  # one entry stands for every axis


@dataclass(frozen=True)
class FusedAttention:
    heads: int
    kv_heads: int
    queries: int
    keys: int
    head_dim: int
    value_dim: int
    sequences: int = 1
    causal: bool = False


@dataclass(frozen=True)
class Pointwise:
    """Of its input's elements; a recipe with several passes reduces along each row."""

    rows: int
    columns: int
    recipe: VectorRecipe


@dataclass(frozen=True)
class Lookup:
    lookups: int
    table_rows: int
    width: int
    bags: int


Computation: TypeAlias = MatMul | Convolution | FusedAttention | Pointwise | Lookup


class Node(NamedTuple):
    name: str
    computation: Computation
    repeats: int = 1
    fused: bool = False  # it alone reads the node before it
    input_gradient: float = 1.0  # these two are as an `Operator`'s
    weight_gradient: float = 1.0
    weight_bits: float = 0.0  # with its scales, where the file stores it in a type of its own; 0 follows `weight_dtype`
    sparsity: str = ""  # N:M, where the file prunes it by itself


@dataclass(frozen=True)
class Graph:
    nodes: tuple[Node, ...]
    parameters: int
    table_parameters: int = 0  # of those, in tables that are only looked up
    defaults: Mapping[str, Value] = field(default_factory=dict)  # the types that it is quantized to
    unknown: Mapping[str, int] = field(default_factory=dict)  # operators with no cost model, and how many of each
    notes: tuple[str, ...] = ()  # what its user should know of how it was read
    frozen_parameters: int = 0  # outside tables


def weight_count(computation: Computation) -> int:
    match computation:
        case MatMul(weights=True):
            return computation.groups * computation.k * computation.n
        case Convolution():
            return math.prod(computation.kernel) * computation.channels * computation.filters // computation.groups
        case Lookup():
            return computation.table_rows * computation.width
    return 0


def kept_and_run(sparsity: str) -> tuple[int, int]:
    """Raises ValueError, with the form, unless it is N:M."""
    found = re.fullmatch(r"(\d{1,4}) ?: ?(\d{1,4})", sparsity.strip(), re.ASCII)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise ValueError(f"the sparsity {sparsity[:40]!r} is not N:M, with N from 1 to M, as in 2:4")
    return int(found[1]), int(found[2])


def macs_of(graph: Graph) -> float:
    """At a batch of 1."""
    designs = {name: torch.tensor([code], dtype=torch.float64) for name, code in (("batch", 1), ("dtype", 0))}
    return sum(float(each.repeats * useful_macs(each.shape)) for each in graph_work(graph, designs).operators)


def graph_work(graph: Graph, designs: Designs, context_shards: Tensor | None = None) -> Work:
    nodes = _NodeShapes(graph, designs)
    operators = [
        Operator(
            node.name,
            nodes.of(node),
            node.repeats,
            apart=not node.fused,
            input_gradient=node.input_gradient,
            weight_gradient=node.weight_gradient,
            sparsity=kept_and_run(node.sparsity) if node.sparsity else None,
        )
        for node in graph.nodes
    ]
    ops: list[Op] = [*operators]
    if context_shards is not None and fixed_value(context_shards) != 1:
        ops = [
            op
            for node, operator in zip(graph.nodes, operators, strict=True)
            for op in one_chips_part(operator, designs["batch"], context_shards, *_extent(node.computation))
        ]
    lookups = [(node.repeats, node.computation) for node in graph.nodes if isinstance(node.computation, Lookup)]
    touched = sum(repeats * min(each.lookups, each.table_rows) * each.width for repeats, each in lookups)
    matrices = sum(node.repeats for node in graph.nodes if isinstance(node.computation, MatMul | Convolution))
    outline = Work(
        [],
        parameters=graph.parameters,
        active_parameters=graph.parameters - max(graph.table_parameters - touched, 0),
        table_parameters=graph.table_parameters,
        layers=min(max(matrices // MATRICES_PER_LAYER, 1), MAX_LAYERS),
        frozen_parameters=graph.frozen_parameters,
        precisions=_precisions(graph),
        context_tokens=max((_extent(node.computation)[0] for node in graph.nodes), default=1),
    )
    return with_operators(outline, ops)


def _extent(computation: Computation) -> tuple[int, int]:
    """The rows of one sample that chips may share out, and the input elements that two neighbours both read."""
    match computation:
        case MatMul(m=rows) | FusedAttention(queries=rows) | Lookup(bags=rows):
            return rows, 0
        case Convolution(channels, _, inputs, outputs, kernel, stride, _, images, transposed, dilation):
            axis = inputs.index(max(inputs))  # along which the cuts are smallest
            reach, step = (kernel[axis] - 1) * dilation[axis % len(dilation)] + 1, stride[axis]
            halo = (reach - 1) // step if transposed else max(reach - step, 0)
            return (inputs if transposed else outputs)[axis], images * channels * halo * math.prod(inputs) // inputs[
                axis
            ]
    return 1, 0  # vector work follows the products around it


def _precision(graph: Graph, weight_bits: float) -> Precision:
    main = str(graph.defaults.get("weight_dtype") or graph.defaults.get("dtype") or HALF)
    if weight_bits >= FORMATS[HALF].bits:
        return UNQUANTIZED
    return Precision(0.0, weight_bits / 8 - FORMATS[main].bytes, main) if weight_bits else FOLLOWS_KNOB


def _precisions(graph: Graph) -> Precisions | None:
    if not any(node.weight_bits for node in graph.nodes):
        return None

    def mean(nodes: Iterable[Node]) -> Precision:
        return mean_precision(
            (_precision(graph, n.weight_bits), n.repeats * weight_count(n.computation)) for n in nodes
        )

    matrices = mean(node for node in graph.nodes if not isinstance(node.computation, Lookup))
    tables = mean(node for node in graph.nodes if isinstance(node.computation, Lookup))
    whole = mean_precision([(matrices, graph.parameters - graph.table_parameters), (tables, graph.table_parameters)])
    return Precisions(matrices, tables, whole)


class _NodeShapes:
    """Operators share the tensors that they have in common, since a large graph would otherwise make thousands."""

    def __init__(self, graph: Graph, designs: Designs) -> None:
        shapes, batch = Shapes(designs), designs["batch"]
        self.shapes = shapes
        self.batched = cache(lambda size: batch * size)
        self.vector = cache(lambda recipe: shapes.vector(recipe, 1.0, 1.0))
        self.weight_bytes = cache(lambda bits: _precision(graph, bits).bytes(designs))

    def of(self, node: Node) -> Shape:
        shape = self._shape(node.computation)
        if node.weight_bits and weight_count(node.computation) and isinstance(shape, Gemm | Embedding):
            return shape._replace(weight_bytes=self.weight_bytes(node.weight_bits))
        return shape

    def _shape(self, computation: Computation) -> Shape:
        shapes, batched = self.shapes, self.batched
        match computation:
            case MatMul(m, n, k, groups, weights):
                return shapes.linear(batched(m), k, n, groups) if weights else shapes.matmul(batched(groups), m, n, k)
            case Convolution():
                return _convolution(computation, shapes, batched(computation.images))
            case FusedAttention(heads, kv_heads, queries, keys, head_dim, value_dim, sequences, causal):
                sizes = (batched(sequences), heads, kv_heads, head_dim, queries, keys)
                return shapes.attention(*sizes, causal=causal, cached=False)._replace(value_dim=value_dim)
            case Pointwise(rows, columns, recipe):
                return self.vector(recipe)._replace(rows=batched(rows), columns=columns)
            case Lookup(lookups, table_rows, width, bags):
                distinct = expected_distinct(batched(lookups), table_rows)
                return shapes.embedding(batched(lookups), distinct, batched(bags), width)


def _convolution(conv: Convolution, shapes: Shapes, images: Tensor) -> Shape:
    window = math.prod(conv.kernel)
    channels, filters = conv.channels // conv.groups, conv.filters // conv.groups
    inputs, outputs = math.prod(conv.input), math.prod(conv.output)
    if conv.transposed:
        # Each input pixel gives a whole window of outputs, and overlapping windows are added as they are written.
        shape = shapes.linear(images * inputs, channels, window * filters, conv.groups)
        written = min(outputs / (inputs * window), 1.0)
        return shape._replace(output_bytes=shape.output_bytes * written, epilogue_ops=1 - written)
    dilation = conv.dilation * (len(conv.input) // len(conv.dilation))
    steps = map(_new_pixels, conv.input, conv.output, conv.kernel, conv.stride, dilation)
    return shapes.convolution(images, inputs, outputs, window, channels, filters, conv.groups, math.prod(steps) ** 0.5)


def _new_pixels(size: int, outputs: int, kernel: int, stride: int, dilation: int) -> float:
    """Along one axis: those that a window reads and no earlier window did."""
    if outputs == 1:
        return min(kernel, size)
    if dilation == 1:
        return min(stride, kernel)
    # Two taps meet on a pixel only where whole numbers of strides and of dilations are equal.
    common = math.gcd(stride, dilation)
    repeated = max(outputs - dilation // common, 0) * max(kernel - stride // common, 0)
    return max(min(outputs * kernel - repeated, -(-size // common)) / outputs, 1.0)
