"""Evaluate AI accelerator designs by the million, and find their Pareto front."""

from importlib import import_module
from typing import TYPE_CHECKING

from explorer.inputs.errors import InputError, NoSolution

__all__ = [
    "InputError",
    "NoSolution",
    "Run",
    "audit",
    "breakdown",
    "calibrate",
    "compare",
    "describe",
    "describe_workload",
    "evaluate",
    "evidence",
    "explain",
    "forecast",
    "knobs",
    "load",
    "names",
    "run",
    "solve",
    "validate",
    "verify",
    "workload",
]

# Imported on first use: torch takes seconds to load, and `archsweep --help` does not need it.
_CALLS = {
    "api.accuracy": ("calibrate", "evidence", "validate"),
    "api.catalog": ("knobs", "names"),
    "api.checks": ("audit", "verify"),
    "api.decisions": ("breakdown", "compare", "explain"),
    "api.designs": ("describe", "describe_workload", "evaluate", "solve"),
    "api.runs": ("Run", "load", "run"),
    "api.sweeps": ("forecast",),
    "importers.pytorch": ("workload",),
}
_MODULES = {name: module for module, own in _CALLS.items() for name in own}

if TYPE_CHECKING:
    from explorer.api.accuracy import calibrate, evidence, validate
    from explorer.api.catalog import knobs, names
    from explorer.api.checks import audit, verify
    from explorer.api.decisions import breakdown, compare, explain
    from explorer.api.designs import describe, describe_workload, evaluate, solve
    from explorer.api.runs import Run, load, run
    from explorer.api.sweeps import forecast
    from explorer.importers.pytorch import workload
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
