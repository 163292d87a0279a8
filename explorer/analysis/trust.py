"""How far a winner can be trusted: what the designs nearly as good share, and whether its bottleneck was measured."""

from collections.abc import Mapping, Sequence
from typing import Any

from explorer.analysis.evidence import SHIPPED
from explorer.catalog.shipped import shipped
from explorer.catalog.units import cell, with_dram
from explorer.results.objectives import Objective
from explorer.results.record import Record
from explorer.results.sql import allowed, fetch_rows, quoted

MARGIN = 0.05
FREE_SHARE = 0.9  # of a knob's swept range: near designs that span this much leave it free
POOL_PRESETS = {"prefill_pool": "prefill_preset", "ffn_pool": "ffn_preset"}  # by bottleneck

Row = Mapping[str, Any]


def _limiting_chips(row: Row) -> str:
    """The family of the pool that the bottleneck lies in. A row tells only the name of another pool's preset file."""
    preset = row.get(POOL_PRESETS.get(row["bottleneck"], ""))
    if preset is None or preset == row["preset"]:
        return str(row["family"])
    return str(next((each["family"] for each in shipped("presets") if each["name"] == preset), preset))


def is_measured(row: Row) -> bool:
    return row["bottleneck"] in SHIPPED.get(_limiting_chips(row), {}).get("bottlenecks", ())


def bottleneck_note(rows: Sequence[Row]) -> str:
    """Of feasible designs of one family."""
    unmeasured = [row for row in rows if not is_measured(row)]
    units = ", ".join(dict.fromkeys(with_dram(row, row["bottleneck"]) for row in unmeasured or rows))
    family = " or ".join(dict.fromkeys(map(_limiting_chips, unmeasured or rows)))
    if not unmeasured:
        subject = "Its bottleneck" if len(rows) == 1 else "Every bottleneck here"
        return f"{subject} ({units}) has measurements of real {family} chips behind it."
    subject = "Its bottleneck is" if len(rows) == 1 else f"The bottleneck of {len(unmeasured):,} of them is"
    return (
        f"{subject} {units}, which few or no measurements of {family} chips test. That time rests on the model alone."
    )


def trust_in(
    record: Record,
    winners: Sequence[Row],
    objectives: Sequence[Objective],
    where: str | None = None,
    within: float | None = None,
) -> list[dict[str, Any]]:
    """For each winner, the swept knobs of its group's designs that are within MARGIN of it in every objective.

    With `within`, they are the designs within that margin of the group's best, from which the winner was picked.
    """
    if not winners:
        return []
    knobs = list(dict.fromkeys(name for names in record.swept.values() for name in names))
    spans = "".join(f", [min(d.{quoted(name)}), max(d.{quoted(name)})] AS {quoted(name)}" for name in knobs)
    near = [f"d.{quoted(name)} IS NOT DISTINCT FROM w.{quoted(name)}" for name in record.group_by]
    ids = ", ".join(str(int(row["design_id"])) for row in winners)
    yardsticks, margin = f"(SELECT * FROM designs WHERE design_id IN ({ids}))", MARGIN if within is None else within
    if within is not None:
        kept = [f"w.{quoted(name)}" for name in dict.fromkeys(["design_id", *record.group_by])]
        kept += [f"{direction}(d.{quoted(column)}) AS {quoted(column)}" for direction, column in objectives]
        same_group = " AND ".join(near) or "true"
        yardsticks = (
            f"(SELECT {', '.join(kept)} FROM {allowed(where)} d JOIN {yardsticks} w ON {same_group} GROUP BY ALL)"
        )
    for objective in objectives:
        own, best = (f"{objective.sign} * {table}.{quoted(objective.column)}::DOUBLE" for table in "dw")
        near.append(f"{own} <= {best} + {margin!r} * abs({best})")
    # No column's name starts with an underscore.
    found = fetch_rows(
        record.store,
        f"SELECT w.design_id AS _winner, d.preset, count(*) AS _designs{spans} FROM {allowed(where)} d "
        f"JOIN {yardsticks} w ON {' AND '.join(near)} "
        "GROUP BY w.design_id, d.preset ORDER BY d.preset",
    )
    swept = {
        row["preset"]: row for row in fetch_rows(record.store, f"SELECT preset{spans} FROM designs d GROUP BY ALL")
    }
    verdicts = []
    for winner in winners:
        preset, by_preset = (
            winner["preset"],
            {row["preset"]: row for row in found if row["_winner"] == winner["design_id"]},
        )
        verdict: dict[str, Any] = {"design_id": winner["design_id"], "bottleneck_measured": is_measured(winner)}
        verdict |= {
            "margin": margin,
            "near_to": "this design" if within is None else "the best",
            "near": {name: row["_designs"] for name, row in by_preset.items()},
        }
        verdict |= {"agreed": {}, "narrowed": {}, "free": {}}
        for name in record.swept[preset] if preset in by_preset else ():
            (low, high), (least, most) = by_preset[preset][name], swept[preset][name]
            if low is not None and low == high and least != most and name not in record.group_by:
                verdict["agreed"][name] = low
            elif low != high:
                is_free = isinstance(low, str) or high - low >= FREE_SHARE * (most - least)
                verdict["free" if is_free else "narrowed"][name] = [low, high]
        verdicts.append(verdict)
    return verdicts


def near_note(record: Record, winner: Row, verdict: Row, objectives: Sequence[Objective]) -> str:
    """A verdict of `trust_in` in words."""
    if record.sweep.get("keep") == "front":
        return 'The run has keep = "front", so it does not hold the designs that are nearly as good.'
    columns = " and ".join(objective.column for objective in objectives)
    counts, within = dict(verdict["near"]), f"within {100 * verdict['margin']:g}% of {verdict['near_to']} in {columns}"
    count = counts.pop(winner["preset"], 0)
    if count <= 1:
        sentences = [f"No other {winner['preset']} design lies {within}."]
    else:
        agreed = " ".join(f"{name}={cell(value)}" for name, value in verdict["agreed"].items())
        sentences = [f"{count:,} {winner['preset']} designs lie {within}.", f"They agree on {agreed or 'no knob'}."]
        for key, opening in (("narrowed", "They narrow"), ("free", "They leave free")):
            if ranges := [f"{name} ({_span(*span)})" for name, span in verdict[key].items()]:
                sentences.append(f"{opening} {', '.join(ranges)}.")
    if others := ", ".join(f"{number:,} of {name}" for name, number in counts.items()):
        sentences.append(f"Other presets have designs as near: {others}.")
    return " ".join(sentences)


def _span(low: object, high: object) -> str:
    return f"such as {low} or {high}" if isinstance(low, str) else f"{cell(low)} to {cell(high)}"
