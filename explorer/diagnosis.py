"""Why a run's front is empty: what bound the designs, and which came nearest."""

from collections import Counter
from typing import Any

import pyarrow.compute as pc

from archmodels.metrics import REASONS
from explorer.goals import Goals, parse_goals
from explorer.record import Record
from explorer.results import Run
from explorer.table import to_tensors


def why_empty(run: Run) -> str:
    """A few lines. The first stands alone; the others count each limit and constraint, and show the nearest miss."""
    return explain_empty_front(Record(run.path))


def explain_empty_front(record: Record) -> str:
    goals, counts = parse_goals(record.sweep, str(record.store.path)), record.counts()
    reasons: Counter[str] = Counter()
    failures: Counter[str] = Counter()
    nearest = (float("inf"), 0)
    for part in record.store.parts():
        rows = record.store.read_part(part, list(dict.fromkeys(["design_id", "reason", *goals.violation_inputs])))
        reasons.update({n["values"]: n["counts"] for n in pc.value_counts(rows["reason"].drop_null()).to_pylist()})
        columns = to_tensors(rows, goals.violation_inputs)
        feasible = columns["feasible"] == 1
        for constraint in goals.constraints:
            failures[f"break {constraint.text}"] += int((feasible & (constraint(columns) > 0)).sum())
        for objective in goals.objectives:
            failures[f"have no {objective.column}"] += int((feasible & columns[objective.column].isnan()).sum())
        violation, row = goals.violation(columns).min(dim=0)
        nearest = min(nearest, (float(violation), rows["design_id"][int(row)].as_py()))

    if nearest[0] == 0:
        return (
            f"{counts.meeting_constraints:,} of {counts.designs:,} designs meet the sweep's constraints, "
            "but none of them passes the given condition with a value for every objective."
        )
    if not counts.feasible:
        lines = [f"The front is empty: none of the {counts.designs:,} designs is feasible."]
    else:
        lack = "has a value for every objective" if counts.meeting_constraints else "meets every constraint"
        lines = [
            f"The front is empty: {counts.feasible:,} of {counts.designs:,} designs are feasible, but none {lack}."
        ]
    lines += [f"  {count:,} feasible designs {failure}" for failure, count in (+failures).most_common()]
    lines += [f"  {n:,} are infeasible by {word}: {REASONS[word].meaning}" for word, n in reasons.most_common()]
    return "\n".join([*lines, *_nearest_miss(record, goals, nearest[1])])


def _nearest_miss(record: Record, goals: Goals, design_id: int) -> list[str]:
    rows = record.rows([design_id])
    row = rows.to_pylist()[0]
    knobs = "".join(f" {name}={_shown(row[name])}" for name in record.varied if row[name] is not None)
    lines = [f"Nearest miss: design {design_id}, {row['preset']}{knobs}"]
    if not row["feasible"]:
        needed, available = (f"{_shown(row[name])} {REASONS[row['reason']].unit}" for name in ("needed", "available"))
        return [*lines, f"  {row['reason']}: needed {needed}, available {available}"]
    for constraint in goals.constraints:
        if constraint(to_tensors(rows, constraint.names)) > 0:
            values = ", ".join(f"{name} = {_shown(row[name])}" for name in constraint.names)
            lines.append(f"  it breaks {constraint.text}" + (f", with {values}" if values else ""))
    return lines + [
        f"  its {objective.column} is null" for objective in goals.objectives if row[objective.column] is None
    ]


def _shown(value: Any) -> str:
    return "null" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
