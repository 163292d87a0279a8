"""A workload that a user brought, and what it knows of where it came from."""

import logging
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from archmodels.dtypes import DTYPE
from archmodels.knobs import Designs, Knob, Value
from archmodels.workloads.assignment import Assignment
from archmodels.workloads.graph import UNKNOWN_OPERATORS, Graph, graph_work
from archmodels.workloads.knobs import BATCH
from archmodels.workloads.operators import Work, Workload
from archmodels.workloads.training import trainable
from explorer.importers.limits import MAX_DIMENSION, MAX_OPERATORS
from explorer.importers.operator_list import write_operator_list
from explorer.inputs.errors import refusal
from explorer.inputs.paths import user_path

MAX_GRAPHS_KEPT = 64

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Imported(Workload):
    notes: tuple[str, ...] = ()  # what its user should know of how it was read
    file_hashes: Mapping[str, str] = field(default_factory=dict)  # SHA-256 by path

    def __repr__(self) -> str:
        return f"Workload({self.name!r})"


@dataclass(frozen=True, repr=False)
class FixedGraph(Imported):
    """An imported graph with no symbolic dimensions."""

    graph: Graph = field(kw_only=True)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Writes it as an operator list, .json or .toml, which a sweep or a command can name. Returns the path."""
        file = user_path(path)
        write_operator_list(self.graph, file)
        return file


@dataclass
class GraphBuild:
    """A graph's `Workload.build`. It keeps no hold on a file, so it can be sent to another process."""

    name: str
    dimensions: tuple[str, ...]
    trace: Callable[[Mapping[str, int]], Graph] | None  # the graph at given sizes of those dimensions
    graphs: dict[tuple[int, ...], Graph] = field(default_factory=dict)
    has_warned: bool = False

    def __call__(self, designs: Designs, own: Assignment) -> Work:
        self.check_set(designs)
        graph = self.graph_at({name: int(designs[name].item()) for name in self.dimensions})
        if graph.unknown:
            check_known(graph, UNKNOWN_OPERATORS.choice(designs), self.name)
            if not self.has_warned:
                log.warning("%s: skipped, so costing nothing: %s.", self.name, _counted(graph.unknown))
                self.has_warned = True
        if not graph.nodes:
            raise refusal(self.name, "holds no operator that costs anything.")
        return graph_work(graph, designs, own.context_shards)

    def check_set(self, given: Collection[str], place: str = "") -> None:
        if unset := [name for name in self.dimensions if name not in given]:
            example = " ".join(f"{name}=128" for name in unset)
            cause = f"{self.name} has symbolic dimensions with no size: {', '.join(unset)}."
            raise refusal(place, f"{cause} Each is a knob, as in {example}")

    def graph_at(self, values: Mapping[str, Value]) -> Graph:
        sizes = tuple(int(values[name]) for name in self.dimensions)
        if sizes not in self.graphs and self.trace:
            if len(self.graphs) >= MAX_GRAPHS_KEPT:
                self.graphs.clear()
            self.graphs[sizes] = self.trace(dict(zip(self.dimensions, sizes, strict=True)))
        return self.graphs[sizes]


def check_known(graph: Graph, choice: Value, place: str) -> None:
    if graph.unknown and choice != "skip":
        way_out = f"To cost the rest without them, set {UNKNOWN_OPERATORS.name}=skip"
        raise refusal(place, f"holds operators with no cost model: {_counted(graph.unknown)}. {way_out}")


def _counted(operators: Mapping[str, int]) -> str:
    return ", ".join(f"{name} x {count:,}" for name, count in operators.items())


def as_imported(workload: Workload, notes: Collection[str]) -> Imported:
    plain = trainable(workload)
    return Imported(
        plain.name, plain.summary, plain.declared, plain.defaults, plain.build, plain.is_language_model,
        plain.image_tokens, notes=tuple(notes),
    )  # fmt: skip


def fixed_graph_workload(name: str, summary: str, graph: Graph, **defaults: Value) -> FixedGraph:
    workload = FixedGraph(
        name=name,
        summary=summary,
        declared=(BATCH, DTYPE, UNKNOWN_OPERATORS),
        defaults={**graph.defaults, **defaults},
        build=GraphBuild(name, (), None, {(): graph}),
        graph_knobs=(UNKNOWN_OPERATORS.name,),
        max_operators=sum(not node.fused for node in graph.nodes),
        notes=graph.notes,
        graph=graph,
    )
    return replace(workload, declared=trainable(workload).declared)


def symbolic_graph_workload(
    summary: str, build: GraphBuild, nodes: int, defaults: Mapping[str, Value], notes: Collection[str]
) -> Imported:
    meaning = "A symbolic dimension of the graph. It must be set."
    sizes = [Knob(name, "", meaning, 0, MAX_DIMENSION, 1) for name in build.dimensions]
    workload = Imported(
        name=build.name,
        summary=summary,
        declared=(BATCH, *sizes, DTYPE, UNKNOWN_OPERATORS),
        defaults=defaults,
        build=build,
        graph_knobs=(*build.dimensions, UNKNOWN_OPERATORS.name),
        max_operators=min(nodes, MAX_OPERATORS),
        notes=tuple(notes),
    )
    return replace(workload, declared=trainable(workload).declared)
