"""The command that checks a family for what a search would exploit."""

import typer

import explorer
from explorer.cli.options import (
    CalibrationFile,
    Json,
    Preset,
)
from explorer.cli.tables import print_answer
from explorer.progress import working

HAS_FAULTS = 1


def audit(preset: Preset, calibration: CalibrationFile = None, as_json: Json = False) -> None:
    """Check a chip's family against the laws of any machine, for knobs that are free, and for cliffs."""
    with working("audit"):
        found = explorer.audit(preset, calibration=calibration)
    print_answer(found.page, found, as_json)
    if found["faults"]:
        raise typer.Exit(HAS_FAULTS)
