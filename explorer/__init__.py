"""Evaluate AI accelerator designs by the million, and find their Pareto front."""

from importlib import import_module
from typing import TYPE_CHECKING

from explorer.errors import InputError

__all__ = ["InputError", "Run", "describe", "evaluate", "load", "run", "workload"]

# Imported on first use: torch takes seconds to load, and `archsweep --help` does not need it.
_HOMES = {"describe": "direct", "evaluate": "direct", "run": "runner", "load": "results", "Run": "results"}
_HOMES["workload"] = "importers.pytorch"

if TYPE_CHECKING:
    from explorer.direct import describe, evaluate
    from explorer.importers.pytorch import workload
    from explorer.results import Run, load
    from explorer.runner import run
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
