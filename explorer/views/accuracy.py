"""The models against measurements."""

import math
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from explorer.catalog.units import quantity
from explorer.views.page import Page

Result = Mapping[str, Any]

ERROR = "mean_abs_pct_error"
BEFORE, HELD_OUT = f"{ERROR}_before", f"{ERROR}_held_out"
HEADERS = {BEFORE: "before_%", HELD_OUT: "held_out_%", ERROR: "error_%", "count": "rows"}
MAX_REASONS_SHOWN = 10


def validation_page(result: Result, unpredicted: Sequence[tuple[str, str]], *, leaves_out: bool) -> Page:
    """`unpredicted` holds the place and the reason of each row that has no prediction."""
    page, unseen = Page(warnings=_reasons(unpredicted)), ", each chip predicted from the others" * leaves_out
    _show_groups(page, result["groups"])
    page.heading(f"Mean absolute error over {result['count']:,} rows{unseen}: {result[ERROR]:.1f}%")
    if result["coverage"] is not None:
        page.say(f"Rows within their 90% intervals: {result['coverage']:.0%}")
    if result["picture"]:
        page.say(f"Picture: {result['picture']}")
    return page


def evidence_page(result: Result) -> Page:
    page = Page()
    page.table(
        [
            {"family": family, "kind": kind, "rows": each["rows"]}
            | {"low": round(math.exp(-each["below"]), 2), "high": round(math.exp(each["above"]), 2)}
            for family, own in result["families"].items()
            for kind, each in own.items()
            if kind != "bottlenecks"
        ]
    )
    page.say(f"\nNine in ten measurements lay between low and high times their prediction. Written to {result['path']}")
    return page


def calibration_page(result: Result, unpredicted: Sequence[tuple[str, str]]) -> Page:
    page = Page(warnings=_reasons(unpredicted))
    shown = [
        row | {"value": quantity(row["value"], row["unit"]), "at_bound": "yes" if row["at_bound"] else ""}
        for row in result["coefficients"]
    ]
    if shown:
        page.table(shown, ["of", "name", "value", "at_bound"])
    else:
        page.say("No fit does better than the starting values, so those are the ones written.")
    page.say()
    _show_groups(page, result["groups"])
    page.heading(f"Mean absolute error on rows left out of the fit: {result[HELD_OUT]:.1f}%")
    page.say(
        f"It was {result[BEFORE]:.1f}% before, and is {result[ERROR]:.1f}% with the fit to all {result['count']:,} "
        "rows, which is the one written."
    )
    page.say(f"Use it with: --calibration {shlex.quote(str(result['path']))}")
    return page


def _show_groups(page: Page, groups: Sequence[Result]) -> None:
    shown = [
        {HEADERS.get(name, name): round(value, 1) if name.startswith(ERROR) else value for name, value in group.items()}
        for group in groups
    ]
    page.table(shown, [name for name in shown[0] if name != "unpredicted" or any(group[name] for group in groups)])


def _reasons(unpredicted: Sequence[tuple[str, str]]) -> list[str]:
    places: dict[str, list[str]] = {}
    for place, reason in unpredicted:
        places.setdefault(reason, []).append(place)
    lines = [f"{len(unpredicted):,} rows cannot be predicted, and each counts as an error of 100%:"] * bool(places)
    for reason, (first, *others) in list(places.items())[:MAX_REASONS_SHOWN]:
        lines.append(f"  {first}{f' and {len(others):,} more' if others else ''}: {reason}")
    return lines + ["  For the others, see: archsweep validate --json"] * (len(places) > MAX_REASONS_SHOWN)
