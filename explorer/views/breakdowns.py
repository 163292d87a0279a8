"""A design's breakdown and its knobs' steps, as tables for people."""

from collections.abc import Mapping, Sequence
from typing import Any

from archmodels.metrics import reason_of
from explorer.analysis.inquiry import Labelled
from explorer.catalog.units import MISSING, cell, quantity
from explorer.views.page import Figure, Page, percent

MAX_OPERATORS = 15
MIN_CHANGE = 5e-4  # prints as 0.1%
PART_TITLES = {
    "latency_by_unit_s": ("Time by limiting unit", "s"),
    "energy_by_component_j": ("Energy by component", "J"),
    "area_by_component_mm2": ("Area of one chip", "mm2"),
    "cost_by_component_usd": ("Cost of the system", "USD"),
}


def show_breakdowns(page: Page, breakdowns: Labelled) -> None:
    for label, breakdown in breakdowns.items():
        prefix = f"{label}: " if label else ""
        if breakdown["operators"]:
            page.heading(f"{prefix}Time by operator")
            _show_operators(page, breakdown["operators"])
        for key, (title, unit) in PART_TITLES.items():
            if parts := sorted(breakdown[key].items(), key=lambda part: -part[1]):
                total = sum(breakdown[key].values())
                page.heading(f"{prefix}{title}: {quantity(total, unit)}")
                page.pairs({name: f"{part / total:6.1%}  {quantity(part, unit)}" for name, part in parts})


def _show_operators(page: Page, operators: Sequence[Mapping[str, Any]]) -> None:
    total_s, shown = sum(each["latency_s"] for each in operators), sorted(operators, key=lambda x: -x["latency_s"])
    if len(others := shown[MAX_OPERATORS:]) > 1:
        sums = {name: sum(each[name] for each in others) for name in ("latency_s", "busy_s")}
        shown[MAX_OPERATORS:] = [{"name": f"{len(others):,} others", "unit": None, "tile": None, **sums}]
    page.table(
        [
            {
                "operator": operator["name"],
                "time": Figure(quantity(operator["latency_s"], "s")),
                "share": Figure(f"{operator['latency_s'] / total_s:.1%}" if total_s else MISSING),
                "unit": operator["unit"],
                "busy": Figure(quantity(operator["busy_s"], "s")),
                "tile": " ".join(f"{name}={size}" for name, size in (operator["tile"] or {}).items()) or None,
            }
            for operator in shown
        ]
    )


def show_steps(page: Page, title: str, steps: Sequence[Mapping[str, Any]], row: Mapping[str, Any]) -> None:
    """Knobs that move an objective the most come first."""

    def changes(step: Mapping[str, Any]) -> dict[str, float | None]:
        best = step.get("best_rate")
        return {**step["changes"], **({f"best_{best['column']}": best["change"]} if best else {})}

    def effect(step: Mapping[str, Any]) -> float:
        return max(abs(change or 0.0) for change in changes(step).values())

    def verdict(step: Mapping[str, Any]) -> str:
        if step["reason"] != row["reason"]:
            return f"infeasible: {step['reason']}" if step["reason"] else "feasible"
        if row["reason"] and any(step[name] != row[name] for name in ("needed", "available")):
            needed, available = (
                quantity(step[name], reason_of(row["reason"]).unit) for name in ("needed", "available")
            )
            return f"needs {needed}, has {available}"
        if step["meets_constraints"] != row["meets_constraints"]:
            return "meets the constraints" if step["meets_constraints"] else "breaks a constraint"
        return ""

    by_knob: dict[str, list[Mapping[str, Any]]] = {}
    for step in steps:
        by_knob.setdefault(step["knob"], []).append(step)
    telling = [knob for knob, own in by_knob.items() if any(effect(s) >= MIN_CHANGE or verdict(s) for s in own)]
    rows = [
        {
            "knob": knob,
            "step": f"{cell(step['from'])} -> {cell(step['to'])}",
            **{name: percent(by) for name, by in changes(step).items()},
            "becomes": verdict(step),
        }
        for knob in sorted(telling, key=lambda knob: -max(map(effect, by_knob[knob])))
        for step in by_knob[knob]
    ]
    page.heading(title)
    if rows:
        page.table(rows, list(rows[0]), unfolded=len(rows[0]))
    if idle := [knob for knob in by_knob if knob not in telling]:
        outcome = "As infeasible" if row["reason"] else f"Under {MIN_CHANGE:.2%}"
        page.wrap(f"{outcome} either way: {', '.join(idle)}")
