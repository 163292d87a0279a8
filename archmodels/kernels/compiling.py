"""Compiles a tile chooser for a GPU."""

from collections.abc import Callable

import torch
from torch import Tensor

from archmodels.native import CompileUnavailable

Chooser = Callable[[Tensor, Tensor], Tensor]


def compiled(chooser: Chooser) -> Chooser:
    from torch._dynamo.exc import BackendCompilerFailed  # importing the compiler takes a second

    graph = torch.compile(chooser, fullgraph=True, dynamic=False)

    @torch.overrides.wrap_torch_function(lambda columns, candidates: (columns,))  # one operation to a caller's mode
    def run(columns: Tensor, candidates: Tensor) -> Tensor:
        # All kernels share one function's code, and each counts against its limit on graphs.
        with torch._dynamo.config.patch(recompile_limit=256):
            try:
                return graph(columns.contiguous(), candidates)
            except BackendCompilerFailed as failure:
                raise CompileUnavailable(str(failure).strip().splitlines()[0]) from failure

    return run  # type: ignore[no-any-return, unused-ignore]
