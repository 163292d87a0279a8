"""Commands about one chip, one workload, or one running the other."""

from collections.abc import Collection, Mapping
from typing import Any

import explorer
from archmodels.metrics import BOTTLENECKS, METRICS, REASONS, SPEC_SHEET
from explorer.cli.options import CalibrationFile, Json, NumericalError, Preset, Settings, Workload, read_settings
from explorer.cli.output import print_json, print_wrapped, result_rows, say
from explorer.cli.tables import print_pairs, print_rows, quantity

VERDICT = ("feasible", "reason", "needed", "available")
SPEC_NAMES = [metric.name for metric in SPEC_SHEET]


def describe(
    preset: Preset, settings: Settings = None, calibration: CalibrationFile = None, as_json: Json = False
) -> None:
    """Show a chip's knobs, and the spec sheet that follows from them."""
    from explorer.lookup import find_knob, find_preset

    given = {find_knob(name, find_preset(preset)).name: value for name, value in read_settings(settings).items()}
    sheet = explorer.describe(preset, calibration=calibration, **given)
    if as_json:
        print_json(sheet)
        return
    say(f"{sheet['preset']} ({sheet['family']})", style="bold")
    _print_verdict(sheet)
    _print_section("Spec sheet", sheet, SPEC_NAMES)
    _print_knobs(sheet, given)


def workload(workload: Workload, settings: Settings = None, as_json: Json = False) -> None:
    """Show a workload's parameters, MACs and operators."""
    from explorer.lookup import workload_summary

    summary = workload_summary(workload, read_settings(settings))
    if as_json:
        print_json(summary)
        return
    totals = {name: value for name, value in summary.items() if name != "operators" and value is not None}
    print_pairs({name: f"{value:,.0f}" if isinstance(value, int | float) else value for name, value in totals.items()})
    say()
    print_rows(summary["operators"], list(summary["operators"][0]))


def evaluate(
    preset: Preset,
    workload: Workload,
    settings: Settings = None,
    calibration: CalibrationFile = None,
    numerical_error: NumericalError = False,
    as_json: Json = False,
) -> None:
    """Evaluate one design on one workload."""
    from explorer.lookup import Subject, find_preset, find_workload

    given = read_settings(settings)
    subject = Subject(find_preset(preset), find_workload(workload))
    # Looked up here, or `device=...` would pass for the Python call's own option.
    knobs: dict[str, Any] = {subject.knob(name).name: value for name, value in given.items()}
    rows = explorer.evaluate(preset, workload, calibration=calibration, numerical_error=numerical_error, **knobs)
    (row,) = result_rows(rows)
    if as_json:
        print_json(row)
        return
    say(f"{subject.workload.name} on {row['preset']} ({row['family']})", style="bold")
    _print_verdict(row)
    _print_section("Result", row, [name for name in METRICS if name not in (*SPEC_NAMES, *VERDICT)])
    _print_section("Spec sheet", row, SPEC_NAMES)
    _print_knobs(row, given)


def _print_verdict(row: Mapping[str, Any]) -> None:
    if row.get("reason"):
        reason = REASONS[row["reason"]]
        needed, available = (quantity(row[name], reason.unit) for name in ("needed", "available"))
        say(f"Infeasible ({row['reason']}): {reason.meaning}.", style="yellow")
        say(f"Needed {needed}, available {available}.", style="yellow")


def _print_section(title: str, row: Mapping[str, Any], names: Collection[str]) -> None:
    shown = {name: quantity(row[name], METRICS[name].unit) for name in names if row.get(name) is not None}
    if "bottleneck" in shown:
        shown["bottleneck"] += f" ({BOTTLENECKS[row['bottleneck']]})"
    if shown:
        say(f"\n{title}", style="bold")
        print_pairs(shown)


def _print_knobs(row: Mapping[str, Any], given: Collection[str]) -> None:
    """As KNOB=VALUE, unrounded, ready to be passed back."""
    from archmodels.registry import KNOBS

    names = sorted(
        (name for name in row if name in KNOBS and row[name] is not None), key=lambda name: name not in given
    )
    say("\nKnobs", style="bold")
    print_wrapped(" ".join(f"{name}={row[name]}" for name in names))
