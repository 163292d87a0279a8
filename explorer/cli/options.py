"""Arguments that several commands share."""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from explorer.inputs.errors import InputError

Json = Annotated[bool, typer.Option("--json", help="Print one JSON value.")]
Csv = Annotated[bool, typer.Option("--csv", help="Print every row and column as CSV.")]
CalibrationFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Coefficients and technology figures to use over the shipped ones.")
]
TrustCode = Annotated[bool, typer.Option("--trust-code", help="Run the file of a family that came with the run.")]
NumericalError = Annotated[bool, typer.Option("--numerical-error", help="Also measure the arithmetic's error.")]
Objectives = Annotated[
    list[str] | None,
    typer.Option("--objective", metavar='"min|max COLUMN"', help="Replaces the sweep's objectives; repeat it."),
]
Preset = Annotated[str, typer.Argument(metavar="PRESET", help="A chip or a preset file; see: archsweep list presets")]
Workload = Annotated[
    str, typer.Argument(metavar="WORKLOAD", help="A model's file, or a name; see: archsweep list workloads")
]
RunFolder = Annotated[Path, typer.Argument(metavar="DIR", help="A run's folder, such as results/quickstart")]
Timeline = Annotated[Path | None, typer.Option(metavar="FILE", help="Write a trace that Perfetto opens.")]
Settings = Annotated[list[str] | None, typer.Argument(metavar="[KNOB=VALUE ...]", help="Knobs to change.")]


def read_settings(settings: Sequence[str] | None, call: Callable[..., object]) -> dict[str, Any]:
    """The keywords of a Python call. Values stay text: each knob reads its own."""
    knobs: dict[str, Any] = {}
    own = inspect.signature(call).parameters
    for setting in settings or ():
        name, _, value = (part.strip() for part in setting.partition("="))
        if not name or not value:
            raise InputError(f"{setting!r} is not KNOB=VALUE. Write it with no spaces, as in batch=8")
        if name in own and own[name].kind not in (own[name].POSITIONAL_ONLY, own[name].VAR_KEYWORD):
            raise InputError(f"there is no knob {name!r}. For the command's own options, see --help.")
        if name in knobs:
            raise InputError(f"{name} is set twice, to {knobs[name]} and to {value}. To try both, write a sweep.")
        knobs[name] = value
    return knobs
