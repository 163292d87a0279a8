"""Kernels executed and loads simulated beside their predictions, and a family's audit."""

from collections.abc import Mapping
from typing import Any

from archmodels.metrics import METRICS
from explorer.analysis.audit import Audit
from explorer.catalog.units import quantity
from explorer.views.page import Page

COLUMNS = ("name", "result", "output_error", "predicted_cycles", "executed_cycles", "predicted_bytes", "executed_bytes")


def verification_page(report: Mapping[str, Any]) -> Page:
    page = Page()
    if report["operators"]:
        _show_report(page, report)
    if "serving" in report:
        _show_serving(page, report["serving"])
    if "designs" in report:
        _show_run(page, report)
    return page


def _show_report(page: Page, report: Mapping[str, Any]) -> None:
    operators = report["operators"]
    rows = [
        row | {"name": _label(row) + " *" * row["scaled"], "result": "ok" if row["ok"] else "FAILED"}
        for row in operators
    ]
    page.table(rows, COLUMNS)
    page.say("\nEach operator ran alone on one chip, from and to its main memory.")
    for row in operators:
        if sent := row["kind"] == "sharded_layer" and row["bytes_by_level"].get("links"):
            counts = f"{sent['predicted']:,.0f} bytes predicted and {sent['executed']:,.0f} sent"
            page.wrap(f"{_label(row)} ran whole, scaled down, with {counts} by each chip.")
    if scaled := {row["name"]: row["executed_shape"] for row in operators if row["scaled"]}:
        page.say("* Scaled down to be run, and predicted at that size:")
        for name, shape in scaled.items():
            page.wrap(f"{name}: " + " ".join(f"{size}={value}" for size, value in shape.items()), indent="  ")
    if stand_ins := dict.fromkeys(row["name"] for row in operators if row["stand_in"]):
        page.wrap(f"Run as another function that moves the same data: {', '.join(stand_ins)}.")
    for row in operators:
        for failure in row["failures"]:
            page.say(f"{_label(row)}: {_explain(row, failure)}", style="red")
    failed = sum(not row["ok"] for row in operators)
    page.say(f"{failed} of {len(operators)} operators FAILED." if failed else "All operators agree.", style="bold")


def _show_run(page: Page, report: Mapping[str, Any]) -> None:
    for load in report["loads"]:
        _show_serving(page, load, f"Design {load['design_id']}{', ' * bool(load['workload'])}{load['workload']}. ")
    page.say(f"\nChecked {len(report['designs'])} of the front's {report['front_designs']} designs; see --limit.")
    if count := report["designs_without_executor"]:
        page.say(f"{count} are of a family that has no executor, so its kernels were not run.", style="yellow")
    if failed := [str(design["design_id"]) for design in report["designs"] if not design["ok"]]:
        page.say(f"Designs that FAILED: {', '.join(failed)}.", style="bold")


def _show_serving(page: Page, serving: Mapping[str, Any], whose: str = "") -> None:
    if not serving["figures"]:
        cause = serving.get("skipped") or f"the design is infeasible ({serving['reason']})."
        page.say(f"\n{whose}No requests were simulated: {cause}", style="yellow")
        return
    page.say(f"\n{whose}With serving={serving['serving']}, the closed form against a simulation of each request:")
    rows = [
        {"name": figure["name"], "result": "ok" if figure["ok"] else "FAILED", "error": f"{figure['error']:+.1%}"}
        | {side: quantity(figure[side], METRICS[figure["name"]].unit) for side in ("predicted", "simulated")}
        | {"allowed": f"{figure['tolerance']:.0%}"}
        for figure in serving["figures"]
    ]
    page.table(rows, ("name", "result", "predicted", "simulated", "error", "allowed"))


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


def audit_page(found: Audit) -> Page:
    page, count = Page(), len(found.faults)
    page.heading(f"{found.preset} ({found.family}): {found.designs:,} designs, of which {found.feasible:,} ran")
    for knob, price in found.unpriced.items():
        page.wrap(f"{knob} has a price that no column shows: {price}.")
    for fault in found.faults:
        page.wrap(f"{fault.check}: {fault.text}")
    page.say(
        f"{count} fault{'s' * (count > 1)}." if count else "No law is broken, no knob is free, and none has a cliff."
    )
    return page
