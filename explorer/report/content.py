"""All that a report shows, as plain data."""

import logging
import math
import shlex
import time
from collections.abc import Sequence
from typing import Any

from archmodels.families.catalog import BOTTLENECKS
from archmodels.knobs import AUTO
from archmodels.metrics import METRICS, reason_of
from archmodels.registry import KNOBS
from explorer.analysis.stored_designs import StoredDesigns
from explorer.catalog.columns import declared_as
from explorer.catalog.units import PREFIXED_UNITS
from explorer.engine.design import title_of
from explorer.inputs.errors import InputError
from explorer.plot.framing import LIMIT_IN_VIEW_RATIO
from explorer.plot.marks import COLOURS, family_styles, is_real_chip
from explorer.report.analyses import Analyses, add_trust, rounded
from explorer.report.held import Held, Row, held_by, sample_of
from explorer.report.importance import main_effects
from explorer.report.notes import Note, notes_of, settings_of
from explorer.results.bounds import bounds_of
from explorer.results.objectives import FREE_CHIPS
from explorer.results.pair_fronts import objective_of
from explorer.results.record import Record

SAMPLE_DESIGNS = 50_000  # behind the knobs' importance
EXTRAS = ("breakdown", "trust")  # what a design holds beside its columns

log = logging.getLogger(__name__)


def content_of(record: Record, budget_s: float) -> dict[str, Any]:
    deadline_s = time.monotonic() + budget_s
    tally, held, knobs = record.tally(), held_by(record), _knobs(record)
    importance, of_sweep, unfinished = _importance(record, knobs), list[str](), []
    try:
        run = StoredDesigns(record)
        of_sweep += run.warnings
        if left_out := Analyses(run, held, deadline_s).add():
            listed = "; ".join(left_out)
            unfinished.append(
                f"The budget of {budget_s:g} s left out {listed}. Give `archsweep report` a larger --budget."
            )
    except InputError as error:
        unfinished.append(f"The report has no breakdowns. {error}")
    for warning in unfinished:
        log.warning("%s", warning)
    add_trust(record, held)

    sampled = [{name: rounded(value) for name, value in row.items()} for row in held.sampled]
    rows = [*held.front, *held.chips, *held.paired, *sampled]
    filled = dict.fromkeys(name for row in rows for name, value in row.items() if value is not None)
    names = [name for name in dict.fromkeys([*record.is_number, *filled]) if name in filled and name not in EXTRAS]
    return {
        "name": record.sweep["name"],
        "folder": shlex.quote(str(record.store.path)),
        "workload": title_of(record.sweep["workload"]),
        "workload_settings": settings_of(record),
        **{key: record.sweep[key] for key in ("constraints", "group_by")},
        "derived": list(record.sweep["columns"]),
        "method": record.sweep["search"]["method"],
        "keeps_only_front": record.sweep.get("keep") == "front",
        "objectives": [objective._asdict() for objective in record.objectives],
        "varied": record.varied,
        "knobs": knobs,
        "bounds": bounds_of(record.sweep["constraints"]),
        "settings": record.varied_settings,
        "counts": {**record.counts()._asdict(), "front": len(record.front)},
        "notes": [*notes_of(record, held, of_sweep), *map(Note, unfinished)],
        "columns": [_column(name, record, rows) for name in names],
        "roles": _roles(held),
        **{key: [row.get(key) for row in rows] for key in EXTRAS},
        "paired": [objective._asdict() for objective in held.fronts.objectives],
        "fronts": _fronts(held, rows),
        "styles": {name: style._asdict() for name, style in family_styles({row["family"] for row in rows}).items()},
        "palette": COLOURS,
        "prefixed_units": PREFIXED_UNITS,
        "units": BOTTLENECKS,
        "free_chips": FREE_CHIPS,
        "limit_in_view_ratio": LIMIT_IN_VIEW_RATIO,
        "importance": importance,
        "progress": record.search_progress().to_dict("list"),
        "infeasible": [[word, count, reason_of(word).meaning] for word, count in tally.infeasible.most_common()],
        "failures": (+tally.failures).most_common(),
    }


def _roles(held: Held) -> list[str]:
    """One that is `spare` is drawn only on the axes whose front it is on, so that the faint dots stay a fair sample."""
    return [
        *["front"] * len(held.front),
        *("real" if is_real_chip(row["preset"]) else "own" for row in held.chips),
        *("other" if row["design_id"] in held.sampled_ids else "spare" for row in (*held.paired, *held.sampled)),
    ]


def _fronts(held: Held, rows: Sequence[Row]) -> list[list[list[int]]]:
    """As places among the rows, which the page then need not rank by their rounded figures."""
    place_of = {row.get("design_id"): place for place, row in enumerate(rows)}
    return [[[place_of[design_id] for design_id in ids.tolist()] for ids in own] for own in held.fronts.ids]


def _knobs(record: Record) -> dict[str, dict[str, list[str]]]:
    """By preset: the knobs whose values are `given` by the sweep, are `chosen` by auto, or are `either`."""
    knobs = {}
    for preset, swept in record.swept.items():
        own: dict[str, list[str]] = {"given": [], "either": [], "chosen": []}
        spaces = [space for space in record.sweep["spaces"] if space["preset"] == preset]
        for name in record.varied:
            asked = [space["axes"].get(name, [space["fixed"].get(name)]) for space in spaces]
            values = {value for each in asked for value in each} - {None}
            if AUTO in values and record.is_number[name]:
                own["either" if len(values) > 1 else "chosen"].append(name)
            elif name in swept:
                own["given"].append(name)
        knobs[preset] = own
    return knobs


def _importance(record: Record, knobs: dict[str, dict[str, list[str]]]) -> list[dict[str, Any]]:
    if record.sweep.get("keep") == "front":  # rows that were kept for their results tell nothing of causes
        return []
    given, ranked = {preset: own["given"] for preset, own in knobs.items()}, [each.column for each in record.objectives]
    sample = sample_of(record, list({"preset", *record.varied, *ranked}), SAMPLE_DESIGNS)
    return main_effects(sample.to_pandas(), given, ranked)


def _column(name: str, record: Record, rows: Sequence[Row]) -> dict[str, Any]:
    base = name if name in record.is_number else name.removesuffix("_low").removesuffix("_high")
    model, objective = "" if base in record.sweep["columns"] else declared_as(base), objective_of(record, name)
    declared = METRICS.get(model) or KNOBS.get(model)
    values = (row.get(name) for row in rows)
    return {
        "name": name,
        "unit": record.units.get(base, ""),
        "meaning": declared.meaning if declared else record.sweep["columns"].get(name, ""),
        "better": objective and objective.direction,
        "number": record.is_number.get(name, True),
        "stored": name in record.is_number,
        "knob": model in KNOBS or any(name in {*each["fixed"], *each["axes"]} for each in record.sweep["spaces"]),
        "values": [None if isinstance(value, float) and not math.isfinite(value) else value for value in values],
    }
