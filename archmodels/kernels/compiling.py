"""Compiles a tile chooser, with settings that last only as long as its first call."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

Chooser = Callable[[Tensor, Tensor], Tensor]


class CompileUnavailable(RuntimeError):
    """This machine cannot compile, usually for want of a C++ compiler."""


def compiled(chooser: Chooser) -> Chooser:
    from torch._dynamo.exc import BackendCompilerFailed  # importing the compiler takes a second

    graph, built_for = torch.compile(chooser, fullgraph=True, dynamic=False), set()

    @torch.overrides.wrap_torch_function(lambda columns, candidates: (columns,))  # one operation to a caller's mode
    def run(columns: Tensor, candidates: Tensor) -> Tensor:
        with ExitStack() as settings:
            # All kernels share one function's code, and each counts against its limit on graphs.
            settings.enter_context(torch._dynamo.config.patch(recompile_limit=256))
            if columns.device not in built_for:
                settings.enter_context(_plain_minimum_and_maximum())
            try:
                chosen = graph(columns.contiguous(), candidates)
            except BackendCompilerFailed as failure:
                raise CompileUnavailable(str(failure).strip().splitlines()[0]) from failure
        built_for.add(columns.device)
        return chosen

    return run  # type: ignore[no-any-return, unused-ignore]


@contextmanager
def _plain_minimum_and_maximum() -> Iterator[None]:
    """Inductor's CPU minimum and maximum propagate NaN, which no kernel makes, and take over half a chooser's time."""
    from torch._inductor.codegen.cpp import CppVecOverrides

    def plain(name: str, instruction: str) -> Any:
        usual = getattr(CppVecOverrides, name)

        @wraps(usual)  # for two scalars, Inductor finds the scalar form by this name
        def emit(a: Any, b: Any) -> Any:
            return f"at::vec::{instruction}({a}, {b})" if a.dtype == b.dtype == torch.float32 else usual(a, b)

        return staticmethod(emit)

    with patch.multiple(CppVecOverrides, maximum=plain("maximum", "clamp_min"), minimum=plain("minimum", "clamp_max")):
        yield
