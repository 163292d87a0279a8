"""Commands that hold the models against measurements."""

from pathlib import Path
from typing import Annotated

import typer

import explorer
from explorer.cli.options import (
    CalibrationFile,
    Json,
)
from explorer.cli.tables import print_answer
from explorer.progress import working

Files = Annotated[
    list[Path], typer.Argument(metavar="FILE.csv...", help="Columns: preset, workload, knobs, metric, measured.")
]
By = Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Also group the errors by this column.")]
Only = Annotated[list[str] | None, typer.Option(metavar="COLUMN=VALUE", help="Use only these rows.")]
Skip = Annotated[list[str] | None, typer.Option(metavar="COLUMN=VALUE", help="Leave these rows out.")]


def validate(
    files: Files,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="The plot.  [default: results/NAME.png]")] = None,
    calibration: CalibrationFile = None,
    by: By = None,
    only: Only = None,
    skip: Skip = None,
    leave_out: Annotated[
        str | None, typer.Option(metavar="preset", help="Predict each chip with coefficients fitted on the others.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Predict measurements, and report the error."""
    picture, rows = out or Path("results") / f"{files[0].stem}.png", {"only": only or (), "skip": skip or ()}
    with working("validate"):
        found = explorer.validate(files, picture, calibration=calibration, by=by or (), leave_out=leave_out, **rows)
    print_answer(found.page, found, as_json)


def evidence(
    files: Files,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The TOML file to write.")],
    only: Only = None,
    skip: Skip = None,
    as_json: Json = False,
) -> None:
    """Tabulate the errors on rows that no fit saw, by family and kind of operator."""
    with working("evidence"):
        found = explorer.evidence(files, out, only=only or (), skip=skip or ())
    print_answer(found.page, found, as_json)


def calibrate(
    files: Files,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The TOML file to write.")],
    calibration: CalibrationFile = None,
    by: By = None,
    only: Only = None,
    skip: Skip = None,
    wanted: Annotated[
        list[str] | None,
        typer.Option(
            "--fit",
            metavar="WHAT",
            help="software, chip, family, or a coefficient's name.  [default: software and chip]",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Fit software profiles and chips' coefficients to measurements."""
    rows = {"only": only or (), "skip": skip or ()}
    with working("calibrate"):
        found = explorer.calibrate(files, out, calibration=calibration, by=by or (), fit=wanted or (), **rows)
    print_answer(found.page, found, as_json)
