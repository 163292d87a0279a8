"""A traced function: one kernel, which runs on any number of designs. It holds no tensor, and can be stored."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from archmodels.native import cuda, library
from archmodels.native.graph import Graph, Node
from archmodels.native.loops import settled
from archmodels.native.routines import Routine, pruned
from archmodels.native.source import Source, source_of
from archmodels.native.traced import DESIGNS, TRACING, Traced, node_of
from archmodels.pytree import TreeSpec, flatten_tree, unflatten_tree
from archmodels.scopes import holding


class Output(NamedTuple):
    place: int | NDArray[Any]  # among the kernel's tables, or what all designs share
    lead: tuple[int, ...]
    dtype: torch.dtype
    is_stretched: bool  # over the designs, though they share it


class Program(NamedTuple):
    source: Source
    rows: list[int]  # of each table that the kernel writes
    spec: TreeSpec
    outputs: list[Output]


def trace(
    function: Callable[..., Any], spec: TreeSpec, leaves: Sequence[Tensor], inputs: Sequence[int], *, compact: bool
) -> Program:
    """The leaves at these places are the kernel's inputs, and the rest its constants. A `compact` one builds sooner."""
    graph, leaves, results = Graph(), list(leaves), list[Tensor]()
    for number, place in enumerate(inputs):
        lead, dtype = leaves[place].shape[:-1], leaves[place].dtype
        node = graph.node("input", (), math.prod(lead), detail=number)
        node = graph.apply("ne", node, graph.constant(0)) if dtype == torch.bool else node
        leaves[place] = traced = Traced.of(graph, node, lead, dtype)
        traced.held.is_argument = True
    with holding(TRACING, graph):
        result = flatten_tree(function(*unflatten_tree(spec, iter(leaves))), Tensor, results)
    places: dict[Node, int] = {}

    def output(tensor: Tensor) -> Output:
        lead, own = tuple(tensor.shape[:-1]), settled(tensor)
        if not isinstance(own, Traced):
            return Output(own.numpy().copy(), lead, own.dtype, tensor.shape[-1:] == (DESIGNS,))
        return Output(places.setdefault(node_of(graph, own, lead, torch.float64), len(places)), lead, own.dtype, False)

    outputs = list(map(output, results))
    stores = {place: graph.node("store", [node], node.rows, detail=place) for node, place in places.items()}
    source = source_of(pruned(Routine({}, stores), merged=compact), compact=compact)
    return Program(source, [node.rows for node in places], result, outputs)


class Kernel:
    """A program, built for one device."""

    def __init__(self, program: Program, device: torch.device) -> None:
        self.program, self._device = program, device
        source = program.source
        self._launch = library.launcher(source) if device.type == "cpu" else cuda.launcher(source, device)
        self._shared = [
            torch.tensor(each.place, device=device) if isinstance(each.place, np.ndarray) else None
            for each in program.outputs
        ]

    def __call__(self, inputs: Sequence[Tensor], count: int) -> Any:
        source, rows, spec, outputs = self.program
        table = torch.empty(sum(rows), count, dtype=torch.float64, device=self._device)
        self._launch([inputs[place].double().contiguous() for place in source.inputs], table)
        tables = table.unbind() if len(rows) == len(table) else [each.squeeze(0) for each in table.split(rows)]

        def leaf(output: Output, shared: Tensor | None) -> Tensor:
            place, lead, dtype, is_stretched = output
            if shared is not None:
                return shared.expand(*lead, count) if is_stretched else shared
            found = tables[place] if dtype == torch.float64 else tables[place].to(dtype)
            return found if not lead else found.view(*lead, count) if found.dim() > 1 else found.expand(*lead, count)

        return unflatten_tree(spec, map(leaf, outputs, self._shared))
