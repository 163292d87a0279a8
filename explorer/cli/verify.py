"""The command that executes the kernels."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from explorer.catalog.units import quantity
from explorer.cli.options import CalibrationFile, Json, Settings, TrustCode, read_settings
from explorer.cli.output import print_json, print_wrapped, say, tell
from explorer.cli.tables import print_rows
from explorer.inputs.errors import InputError
from explorer.inputs.paths import user_path
from explorer.progress import working

DISAGREES = 1
COLUMNS = ("name", "result", "output_error", "predicted_cycles", "executed_cycles", "predicted_bytes", "executed_bytes")


def verify(
    target: Annotated[str, typer.Argument(metavar="PRESET_OR_DIR", help="A chip, or a run's folder.")],
    workload: Annotated[str | None, typer.Argument(metavar="[WORKLOAD]", help="For a chip: a model.")] = None,
    settings: Settings = None,
    timeline: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a trace that Perfetto opens.")] = None,
    limit: Annotated[int, typer.Option(min=0, help="For a run: designs to take from its front; 0 is all.")] = 16,
    calibration: CalibrationFile = None,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Run the chosen schedules on real tensors, and check their results, cycles and bytes. Simulate serving."""
    from archmodels.presets import PRESETS
    from explorer.analysis.timeline import write_timeline
    from explorer.analysis.verify import verify_design, verify_run
    from explorer.catalog.calibration import read_calibration

    timeline = timeline and user_path(timeline)
    if timeline and (timeline.is_dir() or not timeline.parent.is_dir()):
        raise InputError(f"--timeline {timeline}: give a file in a folder that exists.")
    if workload is not None:
        report, tracks = verify_design(target, workload, read_settings(settings), read_calibration(calibration))
    elif target.lower() in PRESETS and not Path(target).is_dir():
        raise InputError(f"{target} needs a workload, as in: archsweep verify {target} gemm")
    elif calibration:
        raise InputError(f"{target}: a run is verified with its own calibration. Leave out --calibration.")
    else:
        with working("verify", "designs") as progress:
            report, tracks = verify_run(Path(target), limit, progress, trust_code)
    if timeline:
        write_timeline(tracks, timeline)
        tell(f"Wrote {timeline}. Open it at ui.perfetto.dev")
    if as_json:
        print_json(report)
    else:
        if report["operators"]:
            _print_report(report)
        if "serving" in report:
            _print_serving(report["serving"])
        if "designs" in report:
            _print_run(report)
    if not report["ok"]:
        raise typer.Exit(DISAGREES)


def _print_report(report: Mapping[str, Any]) -> None:
    operators = report["operators"]
    rows = [
        row | {"name": _label(row) + " *" * row["scaled"], "result": "ok" if row["ok"] else "FAILED"}
        for row in operators
    ]
    print_rows(rows, COLUMNS)
    say("\nEach operator ran alone on one chip, from and to its main memory.")
    for row in operators:
        if sent := row["kind"] == "sharded_layer" and row["bytes_by_level"].get("links"):
            counts = f"{sent['predicted']:,.0f} bytes predicted and {sent['executed']:,.0f} sent"
            print_wrapped(f"{_label(row)} ran whole, scaled down, with {counts} by each chip.", indent="")
    if scaled := {row["name"]: row["executed_shape"] for row in operators if row["scaled"]}:
        say("* Scaled down to be run, and predicted at that size:")
        for name, shape in scaled.items():
            print_wrapped(f"{name}: " + " ".join(f"{size}={value}" for size, value in shape.items()))
    if stand_ins := dict.fromkeys(row["name"] for row in operators if row["stand_in"]):
        print_wrapped(f"Run as another function that moves the same data: {', '.join(stand_ins)}.", indent="")
    for row in operators:
        for failure in row["failures"]:
            say(f"{_label(row)}: {_explain(row, failure)}", style="red")
    failed = sum(not row["ok"] for row in operators)
    say(f"{failed} of {len(operators)} operators FAILED." if failed else "All operators agree.", style="bold")


def _print_run(report: Mapping[str, Any]) -> None:
    for load in report["loads"]:
        _print_serving(load, f"Design {load['design_id']}{', ' * bool(load['workload'])}{load['workload']}. ")
    say(f"\nChecked {len(report['designs'])} of the front's {report['front_designs']} designs; see --limit.")
    if count := report["designs_without_executor"]:
        say(f"{count} are of a family that has no executor, so its kernels were not run.", style="yellow")
    if failed := [str(design["design_id"]) for design in report["designs"] if not design["ok"]]:
        say(f"Designs that FAILED: {', '.join(failed)}.", style="bold")


def _print_serving(serving: Mapping[str, Any], whose: str = "") -> None:
    if not serving["figures"]:
        cause = serving.get("skipped") or f"the design is infeasible ({serving['reason']})."
        say(f"\n{whose}No requests were simulated: {cause}", style="yellow")
        return
    say(f"\n{whose}With serving={serving['serving']}, the closed form against a simulation of each request:")
    rows = [
        {"name": figure["name"], "result": "ok" if figure["ok"] else "FAILED", "error": f"{figure['error']:+.1%}"}
        | {side: quantity(figure[side], "s") for side in ("predicted", "simulated")}
        | {"allowed": f"{figure['tolerance']:.0%}"}
        for figure in serving["figures"]
    ]
    print_rows(rows, ("name", "result", "predicted", "simulated", "error", "allowed"))


def _label(row: Mapping[str, Any]) -> str:
    return f"{row['design_id']}: {row['name']}" if "design_id" in row else str(row["name"])


def _explain(row: Mapping[str, Any], failure: str) -> str:
    if failure == "output":
        return f"the output is wrong by {row['output_error']:.3g}, and rounding explains {row['output_tolerance']:.3g}"
    if failure in ("cycles", "macs"):
        return f"{row[f'predicted_{failure}']:,.0f} {failure} predicted, {row[f'executed_{failure}']:,.0f} executed"
    if level := row["bytes_by_level"].get(failure.removesuffix(" bytes")):
        return f"{level['predicted']:,} {failure} predicted, {level['executed']:,} executed"
    return failure
