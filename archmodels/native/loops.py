"""The combinators inside a trace: each traces its function once, as a routine, and adds a driver that runs it."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from archmodels.native.fingerprint import key_of
from archmodels.native.graph import Graph, Node
from archmodels.native.routines import Driven, Routine
from archmodels.native.traced import TRACING, Traced, node_of, shared
from archmodels.pytree import TreeSpec, flatten_tree, unflatten_tree
from archmodels.scopes import holding


def settled(tensor: Tensor) -> Tensor:
    """A real tensor, [..., 1], if no design's own value has entered it."""
    if not isinstance(tensor, Traced):
        return shared(tensor)
    if (node := tensor.node).operation != "constant":
        return tensor
    numbers = np.broadcast_to(node.detail[0], math.prod(tensor.shape[:-1]))
    return torch.tensor(numbers).view(*tensor.shape[:-1], 1).to(tensor.dtype)


def _node(graph: Graph, tensor: Tensor, lead: Sequence[int] | None = None) -> Node:
    dtype = torch.bool if tensor.dtype == torch.bool else torch.float64
    return node_of(graph, tensor, tensor.shape[:-1] if lead is None else lead, dtype)


class _Body(NamedTuple):
    routine: Routine
    imports: list[Node]
    spec: TreeSpec
    results: list[Tensor]  # real ones need no place among the routine's


def _body(graph: Graph, function: Callable[..., Any], *arguments: Any, like: Sequence[Tensor] = ()) -> _Body:
    """Its first results take the forms of those that they are `like`, and have a place even if they are constant."""
    results: list[Tensor] = []
    with holding(TRACING, graph):
        spec = flatten_tree(function(*arguments), Tensor, results)
    results, kept = [settled(each) for each in results], {}
    for place, each in enumerate(results):
        if place < len(like) or isinstance(each, Traced):
            lead = np.broadcast_shapes(each.shape[:-1], like[place].shape[:-1] if place < len(like) else ())
            node = _node(graph, each, lead)
            kept[place] = graph.node(
                "kept", [node], math.prod(lead) if place < len(like) else node.rows, node.is_truth, place
            )
            results[place] = Traced.of(graph, kept[place], lead, each.dtype)
    return _Body(Routine(dict(enumerate(graph.parameters)), kept), list(graph.imports), spec, results)


def _parameter(graph: Graph, like: Tensor, rows: int) -> Traced:
    made = Traced.of(graph, graph.parameter(rows, like.dtype == torch.bool), like.shape[:-1], like.dtype)
    made.held.is_argument = True
    return made


def _driven(graph: Graph, driver: str, operands: Sequence[Node], bodies: Sequence[_Body], turns: int = 0) -> Any:
    # A driver reads arrays, which a constant does not have.
    operands = [graph.node("same", [x], x.rows, x.is_truth) if x.operation == "constant" else x for x in operands]
    node = graph.node(driver, operands, 1, detail=Driven(tuple(each.routine for each in bodies), turns))
    _, _, spec, results = bodies[-1]

    def result(place: int, each: Tensor) -> Tensor:
        own = bodies[-1].routine.results[place]
        return Traced.of(
            graph, graph.node("result", [node], own.rows, own.is_truth, place), each.shape[:-1], each.dtype
        )

    return unflatten_tree(
        spec, (result(*each) if isinstance(each[1], Traced) else each[1] for each in enumerate(results))
    )


def repeat(graph: Graph, step: Callable[[Any], Any], state: Any, turns: int) -> Any | None:
    """The state's first leaf says which designs go on. None if no design's own value enters the loop."""
    first: list[Tensor] = []
    spec = flatten_tree(state, Tensor, first)
    forms = first = [settled(each) for each in first]
    while True:  # until a turn gives the state no more rows
        inner = Graph(graph, graph.depth + 1)
        own = [_parameter(inner, each, math.prod(each.shape[:-1])) for each in forms]
        body = _body(inner, step, unflatten_tree(spec, iter(own)), like=own)
        if not body.imports and not any(isinstance(each, Traced) for each in first):
            return None
        if all((a.shape, a.dtype) == (b.shape, b.dtype) for a, b in zip(own, body.results, strict=True)):
            break
        forms = body.results
    starts = [_node(graph, each.to(form.dtype), form.shape[:-1]) for each, form in zip(first, own, strict=True)]
    return _driven(graph, "scan", [starts[0], *starts, *body.imports], [body], turns)


def least(graph: Graph, count: Tensor, allowed: Callable[[Tensor], Tensor], cost: Callable[[Tensor], Any]) -> Any:
    """Both are functions of a candidate's number. The first leaf of what `cost` gives is the score."""
    operands, bodies = [_node(graph, count)], []
    for function in (allowed, cost):
        inner = Graph(graph, graph.depth + 1)
        number = _parameter(inner, count, 1)
        bodies.append(_body(inner, function, number, like=[number]))
        operands += [operands[0], *bodies[-1].imports]
    return _driven(graph, "least", operands, bodies)


def call(graph: Graph, function: Callable[..., Any], spec: TreeSpec, leaves: Sequence[Tensor], wanted: Tensor) -> Any:
    """Calls whose arguments differ only in the designs' own values share one routine."""
    nodes = [_node(graph, each) if isinstance(each, Traced) else None for each in leaves]
    outline = [(x.shape, x.dtype, node.rows) if node else key_of(x) for x, node in zip(leaves, nodes, strict=True)]
    key: Hashable = function, key_of(spec), tuple(outline)
    if key not in graph.called:
        inner = Graph(depth=graph.depth + 1, called=graph.called)
        own = (_parameter(inner, x, node.rows) if node else x for x, node in zip(leaves, nodes, strict=True))
        graph.called[key] = _body(inner, function, *unflatten_tree(spec, own))
    return _driven(graph, "call", [_node(graph, wanted), *filter(None, nodes)], [graph.called[key]])
