"""Commands about one chip, one workload, or one running the other."""

from contextlib import nullcontext
from typing import Annotated

import typer

import explorer
from explorer.cli.options import (
    CalibrationFile,
    Json,
    NumericalError,
    Preset,
    Settings,
    Workload,
    read_settings,
)
from explorer.cli.output import print_json, rows_of, say, tell
from explorer.cli.tables import print_answer
from explorer.inputs.errors import NoSolution
from explorer.progress import working
from explorer.views.page import Page


def describe(
    preset: Preset, settings: Settings = None, calibration: CalibrationFile = None, as_json: Json = False
) -> None:
    """Show a chip's knobs, and the spec sheet that follows from them."""
    sheet = explorer.describe(preset, calibration=calibration, **read_settings(settings, explorer.describe))
    print_answer(sheet.page, sheet, as_json)


def workload(workload: Workload, settings: Settings = None, as_json: Json = False) -> None:
    """Show a workload's parameters, MACs and operators."""
    summary = explorer.describe_workload(workload, **read_settings(settings, explorer.describe_workload))
    print_answer(summary.page, summary, as_json)


def evaluate(
    preset: Preset,
    workload: Workload,
    settings: Settings = None,
    calibration: CalibrationFile = None,
    numerical_error: NumericalError = False,
    breakdown: Annotated[
        bool, typer.Option("--breakdown", help="Add time by operator, and energy, area and cost by component.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Evaluate one design on one workload."""
    # Loading the models takes about as long as a call may be silent, which matters only where a search follows.
    with working("evaluate") if "=auto" in " ".join(settings or ()).lower() else nullcontext():
        given = read_settings(settings, explorer.evaluate)
        given.update(calibration=calibration, numerical_error=numerical_error, compile="off")  # no kernel would pay
        if as_json and not breakdown:  # the bare row, which may be passed back
            page, [row] = Page(), rows_of(explorer.evaluate(preset, workload, **given))
        else:
            found = explorer.breakdown(preset, workload, **given)
            page, [row] = found.page, found.details
    print_answer(page if breakdown else Page(page.blocks[: page.parts_start]), row, as_json)


def solve(
    preset: Preset,
    workload: Workload,
    vary: Annotated[str, typer.Option(metavar="KNOB", help="The knob whose value is sought.")],
    until: Annotated[str, typer.Option(metavar='"CONDITION"', help='What must hold, such as "tpot_s <= 0.01".')],
    settings: Settings = None,
    largest: Annotated[bool, typer.Option("--largest", help="Seek the largest such value, not the least.")] = False,
    calibration: CalibrationFile = None,
    as_json: Json = False,
) -> None:
    """Find the least value of a knob at which a condition holds."""
    try:
        with working("solve"):
            given = read_settings(settings, explorer.solve)
            row = explorer.solve(preset, workload, vary, until, largest=largest, calibration=calibration, **given)
    except NoSolution as error:
        (tell if as_json else say)(str(error))
        if as_json:
            print_json(error.nearest)
        raise typer.Exit(1) from None
    print_answer(row.page, row, as_json)
