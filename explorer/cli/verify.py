"""The command that executes the kernels."""

from pathlib import Path
from typing import Annotated

import typer

import explorer
from explorer.catalog.shipped import is_shipped_preset
from explorer.cli.options import (
    CalibrationFile,
    Json,
    Settings,
    Timeline,
    TrustCode,
    read_settings,
)
from explorer.cli.tables import print_answer
from explorer.inputs.errors import InputError
from explorer.progress import working

DISAGREES = 1


def verify(
    target: Annotated[str, typer.Argument(metavar="PRESET_OR_DIR", help="A chip, or a run's folder.")],
    workload: Annotated[str | None, typer.Argument(metavar="[WORKLOAD]", help="For a chip: a model.")] = None,
    settings: Settings = None,
    timeline: Timeline = None,
    limit: Annotated[int, typer.Option(min=0, help="For a run: designs to take from its front; 0 is all.")] = 16,
    calibration: CalibrationFile = None,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Run the chosen schedules on real tensors, and check their results, cycles and bytes. Simulate serving."""
    with working("verify"):
        if workload is not None:
            given = read_settings(settings, explorer.verify)
            report = explorer.verify(target, workload, timeline=timeline, calibration=calibration, **given)
        elif is_shipped_preset(target) and not Path(target).is_dir():
            raise InputError(f"{target} needs a workload, as in: archsweep verify {target} gemm")
        elif calibration:
            raise InputError(f"{target}: a run is verified with its own calibration. Leave out --calibration.")
        else:
            report = explorer.load(target, trust_code=trust_code).verify(limit, timeline=timeline)
    print_answer(report.page, report, as_json)
    if not report["ok"]:
        raise typer.Exit(DISAGREES)
