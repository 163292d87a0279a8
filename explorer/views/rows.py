"""One design's row, in sections for people."""

from collections.abc import Collection, Mapping
from typing import Any

from archmodels.families.catalog import BOTTLENECKS
from archmodels.metrics import LIMITED_TIMES, METRICS, SPEC_SHEET, reason_of
from archmodels.presets import POOLS
from explorer.catalog.columns import unit_of
from explorer.catalog.settings import POOL_NAMES
from explorer.catalog.units import quantity, with_named_dram
from explorer.views.page import Page

Intervals = Mapping[str, tuple[float, float]]

VERDICT = ("feasible", "reason", "needed", "available")
SPEC_NAMES = [metric.name for metric in SPEC_SHEET]
RESULT_NAMES = [name for name in METRICS if name not in (*SPEC_NAMES, *VERDICT)]


def show_verdict(page: Page, row: Mapping[str, Any]) -> None:
    if row.get("reason"):
        reason = reason_of(row["reason"])
        needed, available = (quantity(row[name], reason.unit) for name in ("needed", "available"))
        page.say(f"Infeasible ({row['reason']}): {reason.meaning}.", style="yellow")
        if row["reason"] in LIMITED_TIMES:
            page.say(f"It is {needed}, and the limit is {available}.", style="yellow")
        else:
            page.say(f"Needed {needed}, available {available}.", style="yellow")
        if hint := _hint(row):
            page.wrap(hint)


def _hint(row: Mapping[str, Any]) -> str:
    if row["reason"] == "memory_capacity":
        others = [x for x in POOLS if row.get(x + "preset") and row["memory_bytes_per_chip"] != row["needed"]]
        names, counts = (
            " or ".join(each) for each in (map(POOL_NAMES.__getitem__, others), (x + "chips" for x in others))
        )
        return f"It is the {names} that overflows: raise {counts}." if others else ""
    more_chips = 'To find a count that is enough, use archsweep solve with --vary chips --until "feasible".'
    if row["reason"] == "overload":
        return f"batch={row['batch']} caps the requests in flight, and batch=auto takes all that fit. {more_chips}"
    return more_chips * (row["reason"] in LIMITED_TIMES)


def span_of(ends: tuple[float, float], unit: str) -> str:
    """To two digits, which is all that an interval's ends are good for."""
    return " to ".join(quantity(float(f"{end:.2g}"), unit) for end in ends)


def show_section(
    page: Page, title: str, row: Mapping[str, Any], names: Collection[str], intervals: Intervals | None = None
) -> None:
    named = with_named_dram(row)
    shown = {name: quantity(named[name], unit_of(name)) for name in names if row.get(name) is not None}
    ranges = {name: ends for name, ends in (intervals or {}).items() if name in shown}
    width = max((len(shown[name]) for name in ranges), default=0)
    for name, ends in ranges.items():
        shown[name] = f"{shown[name]:{width}}  (90%: {span_of(ends, unit_of(name))})"
    if "bottleneck" in shown and row["bottleneck"] in BOTTLENECKS:
        shown["bottleneck"] += f" ({BOTTLENECKS[row['bottleneck']]})"
    if shown:
        page.heading(title)
        page.pairs(shown)


def show_knobs(page: Page, row: Mapping[str, Any], knobs: Collection[str], first: Collection[str]) -> None:
    """As KNOB=VALUE, unrounded, ready to be passed back."""
    names = sorted((name for name in row if name in knobs and row[name] is not None), key=lambda n: n not in first)
    page.heading("Knobs")
    page.wrap(" ".join(f"{name}={row[name]}" for name in names), indent="  ")
