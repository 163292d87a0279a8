"""A sweep before it is run, a finished run, and two runs compared."""

import shlex
from collections.abc import Mapping
from typing import Any

from rich.filesize import decimal

from explorer.analysis.front_moves import MOVES, Moves
from explorer.results.front import evenly_spaced
from explorer.results.record import Record
from explorer.views.fronts import show_front
from explorer.views.page import Page, percent

ROWS_PER_FRONT = 8
ROWS_PER_MOVE = 5
REASONS_PER_GROUP = 3
MAX_ROWS = 48


def forecast_page(plan: Mapping[str, Any], warnings: list[str]) -> Page:
    page = Page(warnings=warnings)
    page.say(f"{plan['name']}: {plan['designs']:,} designs by {plan['method']}, into {plan['path']}")
    for space in plan["spaces"]:
        page.say(f"  {space['preset']}: {space['designs']:,} designs, varying {', '.join(space['axes']) or 'nothing'}")
    where = "a GPU" if plan["device"] == "cuda" else f"{plan['processes']} core{'s' * (plan['processes'] > 1)}"
    page.say(f"time: about {_duration(plan['estimated_s'])} here, on {where}")
    disk, free = decimal(plan["estimated_disk_bytes"]), decimal(plan["free_disk_bytes"])
    page.say(f'disk: about {disk} with keep = "{plan["keep"]}", of {free} free')
    if plan["estimated_disk_bytes"] > plan["free_disk_bytes"]:
        page.say('That will not fit. Set keep = "front" or "feasible", or give an --out on another disk.')
    page.say("These come from a small sample. Nothing was written.")
    return page


def _duration(seconds: float) -> str:
    for unit, unit_s in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * unit_s:
            return f"{seconds / unit_s:,.1f} {unit}"
    return f"{max(seconds, 1):.0f} s"


def summary_page(record: Record, summary: Mapping[str, Any]) -> Page:
    page, counts = Page(), f"{summary['designs']:,} designs, {summary['feasible']:,} feasible"
    if record.sweep["constraints"]:
        counts += f", {summary['meeting_constraints']:,} within the constraints"
    page.heading(f"{summary['name']}: {counts}, {len(summary['front']):,} on the front")
    if summary["why_empty"]:
        page.say(f"\n{summary['why_empty']}")
    else:
        show_front(page, record, record.front, record.objectives, max_rows=ROWS_PER_FRONT)
    page.say("".join(f"\n{role:9}{path}" for role, path in summary["files"].items()))
    if not summary["why_empty"]:
        page.say(f"\nThe whole front: archsweep pareto {shlex.quote(str(summary['path']))}")
    return page


def moves_page(first: Record, second: Record, moves: Moves) -> Page:
    page, changes = Page(), {objective.column: f"{objective.column}_change" for objective in moves.objectives}
    page.heading(f"From {first.store.path} to {second.store.path}, by {', '.join(map(str, moves.objectives))}")
    page.heading("What differs between the runs")
    for cause in moves.causes or ["Nothing that decides their rows."]:
        page.wrap(cause, indent="  ")
    if not moves.designs:
        page.say("\nBoth fronts are empty.")
        return page
    page.heading("The designs on either front, and their median change" + _some_of(len(moves.groups), MAX_ROWS))
    groups = moves.groups[:MAX_ROWS]
    medians = [group | {name: percent(group[x]) for name, x in changes.items()} for group in groups]
    page.table(medians, [*moves.group_by, *MOVES, *changes])
    for group in (group for group in groups if group["why"]):
        reasons = ", ".join(f"{why} ({count:,})" for why, count in list(group["why"].items())[:REASONS_PER_GROUP])
        whose = " ".join(f"{name}={group[name]}" for name in moves.group_by)
        page.wrap(f"Most often{f' with {whose}' * bool(whose)}: {reasons}")
    page.heading("The best of each objective" + _some_of(len(moves.best), MAX_ROWS))
    page.table([row | {"change": percent(row["change"])} for row in moves.best[:MAX_ROWS]])
    for move, title in (("entered", "Entered the front"), ("left", "Left the front"), ("moved", "Moved along with it")):
        if own := [design for design in moves.designs if design["move"] == move]:
            page.heading(title + _some_of(len(own), ROWS_PER_MOVE))
        for design in map(own.__getitem__, evenly_spaced(len(own), ROWS_PER_MOVE)):
            ids = dict.fromkeys(x for x in (design["design_id_before"], design["design_id_after"]) if x is not None)
            moved = ", ".join(f"{name} {percent(design[x])}" for name, x in changes.items() if design[x] is not None)
            page.wrap(f"{' -> '.join(map(str, ids))}: {design['preset']} {design['knobs']}")
            page.wrap("; ".join(filter(None, [design["why"], moved])), indent="  ")
    return page


def _some_of(count: int, most: int) -> str:
    return f" ({most} of {count:,}; --json has all)" * (count > most)
