"""Calls a function's compiled loop. One loop serves tensors of any size, so every workload and sweep shares it."""

import ctypes
from array import array
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import TreeSpec, tree_flatten, tree_unflatten

from archmodels.native.library import load
from archmodels.native.source import elementwise_source, reached, search_source
from archmodels.native.trace import Recorder

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
DATA = object()  # stands for a tensor or a float among the arguments' leaves


class Signature(NamedTuple):
    function: Callable[..., Any]
    structure: TreeSpec
    leaves: tuple[Any, ...]


class Loop(NamedTuple):
    run: Callable[..., None] | None  # None if the function only passes its inputs on
    structure: TreeSpec  # of the result
    constants: list[Any]  # its leaves that are not tensors, and DATA for those that are
    sources: list[int]  # each tensor's place among the inputs and then the loop's outputs
    reads: list[list[int]]  # the inputs that each of the loop's outputs depends on


def elementwise(function: Callable[Arguments, Result], compiled: bool) -> Callable[Arguments, Result]:
    """For nests of floats and of tensors that broadcast to [rows, columns]. Other leaves are compiled in.

    Every tensor in the result is float64. On any other device, or unless `compiled`, the function runs as written.
    """

    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        signature, inputs = _flattened(function, (arguments, keywords))
        if not all(tensor.is_cpu for tensor in inputs):
            return function(*arguments, **keywords)
        loop, shapes = _elementwise_loop(signature), [tensor.shape for tensor in inputs]
        outputs = [torch.empty(_broadcast([shapes[j] for j in read]), dtype=torch.float64) for read in loop.reads]
        tensors = [*inputs, *outputs]
        if loop.run:
            _run(loop.run, tensors)
        return tree_unflatten(_filled(loop.constants, [tensors[j] for j in loop.sources]), loop.structure)  # type: ignore[no-any-return]

    return call if compiled else function


def first_least(time_of: Callable[..., Tensor], arguments: tuple[Any, ...], candidates: Tensor) -> list[Tensor]:
    """Of float64 [fields, T] candidates, the first whose `time_of(*arguments, *fields)` is least in float32."""
    signature, inputs = _flattened(time_of, (arguments, {}))
    size = _broadcast([tensor.shape for tensor in inputs])
    chosen = [torch.empty(size, dtype=torch.float64) for _ in candidates]
    _run(_search_loop(signature, len(candidates)), [*inputs, *chosen], candidates.double().contiguous())
    return chosen


def _flattened(function: Callable[..., Any], arguments: Any) -> tuple[Signature, list[Tensor]]:
    leaves, structure = tree_flatten(arguments)
    data = [leaf for leaf in leaves if isinstance(leaf, Tensor | float)]
    signature = Signature(function, structure, tuple(DATA if isinstance(x, Tensor | float) else x for x in leaves))
    return signature, [torch.as_tensor(leaf, dtype=torch.float64) for leaf in data]


def _filled(leaves: Sequence[Any], tensors: Sequence[Tensor]) -> list[Any]:
    each = iter(tensors)
    return [next(each) if leaf is DATA else leaf for leaf in leaves]


@cache
def _elementwise_loop(signature: Signature) -> Loop:
    count = sum(leaf is DATA for leaf in signature.leaves)
    recorder = Recorder(count, torch.float64)
    arguments, keywords = tree_unflatten(_filled(signature.leaves, recorder.inputs), signature.structure)
    with recorder:
        leaves, structure = tree_flatten(signature.function(*arguments, **keywords))
    steps, results = list(recorder.numbers), [recorder.operand(leaf) for leaf in leaves if isinstance(leaf, Tensor)]
    outputs = [result for result in dict.fromkeys(results) if result not in range(count)]
    return Loop(
        run=load(elementwise_source(steps, count, outputs)) if outputs else None,
        structure=structure,
        constants=[DATA if isinstance(leaf, Tensor) else leaf for leaf in leaves],
        sources=[[*range(count), *outputs].index(result) for result in results],
        reads=[[number for number in reached(steps, [output]) if number < count] for output in outputs],
    )


@cache
def _search_loop(signature: Signature, tile_fields: int) -> Callable[..., None]:
    count = sum(leaf is DATA for leaf in signature.leaves)
    recorder = Recorder(count + tile_fields, torch.float32)
    arguments, _ = tree_unflatten(_filled(signature.leaves, recorder.inputs), signature.structure)
    with recorder:
        time = signature.function(*arguments, *recorder.inputs[count:])
    return load(search_source(list(recorder.numbers), count + tile_fields, tile_fields, recorder.operand(time)))


def _broadcast(shapes: Sequence[torch.Size]) -> tuple[int, ...]:
    """Unchecked, and far quicker than torch.broadcast_shapes."""
    rows = [shape[0] for shape in shapes if len(shape) == 2]
    columns = max((shape[-1] for shape in shapes if shape), default=1)
    return (max(rows), columns) if rows else (columns,)


def _run(run: Callable[..., None], tensors: Sequence[Tensor], tiles: Tensor | None = None) -> None:
    size = (1, *_broadcast([tensor.shape for tensor in tensors]))[-2:]
    outer, inner = (0, 1) if size[0] <= size[1] else (1, 0)  # vectors lie along the longer side
    views = array("q")
    for tensor in tensors:
        steps = tensor.expand(size).stride()  # refuses a shape that the loop would overrun
        views.extend((tensor.data_ptr(), steps[outer] * (size[outer] > 1), steps[inner] * (size[inner] > 1)))
    run(
        ctypes.c_int64(size[outer]),
        ctypes.c_int64(size[inner]),
        ctypes.c_void_p(views.buffer_info()[0]),
        ctypes.c_void_p(None if tiles is None else tiles.data_ptr()),
        0 if tiles is None else tiles.shape[1],
    )
