"""What moved on the front between two runs, and why. It reads their rows and manifests, and evaluates nothing."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from statistics import median
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from explorer.catalog.units import cell, with_named_dram
from explorer.inputs.errors import refusal
from explorer.results.objectives import Objective
from explorer.results.record import DESIGNS_PER_FRONT_BATCH, Record
from explorer.results.sql import quoted, select

Row = Mapping[str, Any]
SIDES = ("before", "after")
MOVES = ("entered", "left", "moved", "stayed")
LEAST_CHANGE = 1e-6  # a compiled run differs from an eager one by less


class Moves(NamedTuple):
    objectives: tuple[Objective, ...]
    group_by: list[str]
    causes: list[str]  # how the two sweeps differ
    groups: list[dict[str, Any]]  # how many moved in each, how far, and most often why
    best: list[dict[str, Any]]  # for each group and objective
    designs: list[dict[str, Any]]  # one for each design on either front


class _Move(NamedTuple):
    group: str
    design: dict[str, Any]
    kinds: list[str]  # of its reasons, in words that other designs share


def front_moves(first: Record, second: Record) -> Moves:
    """By the first run's objectives. Two rows are one design if they agree in the preset and in every swept knob."""
    objectives, runs = first.objectives, (first, second)
    for objective in objectives:
        if not second.is_number.get(objective.column):
            raise refusal(
                str(second.store.path),
                f"has no column {objective.column}, which is an objective of {first.store.path}. "
                "Runs are compared by the first one's objectives.",
            )
    fronts = [run.front if run.objectives == objectives else run.rank(objectives) for run in runs]
    keys = {
        preset: [
            name
            for name in dict.fromkeys(name for run in runs for name in run.swept.get(preset, ()))
            if all(name in run.is_number for run in runs)
        ]
        for preset in first.swept | second.swept
    }
    before, after = (front.to_pylist() for front in fronts)
    later, earlier = _twins(fronts[0], second, keys), _twins(fronts[1], first, keys)
    pairs: list[tuple[Row | None, Row | None]] = [(row, later.get(row["design_id"])) for row in before]
    seen = {twin["design_id"] for twin in later.values()}
    pairs += [(earlier.get(row["design_id"]), row) for row in after if row["design_id"] not in seen]
    sides = [_Side(*each, objectives, keys) for each in zip(runs, (before, after), strict=True)]
    group_by = [name for name in first.group_by if name in second.group_by]
    group_of = attrgetter("group")
    found = sorted((_move(pair, sides, group_by) for pair in pairs), key=group_of)
    groups = [_tally(list(own), objectives, group_by) for _, own in groupby(found, key=group_of)]
    designs = sorted((each.design for each in found), key=lambda design: MOVES.index(design["move"]))
    best = list(_best(before, after, objectives, group_by))
    return Moves(objectives, group_by, list(_causes(first, second)), groups, best, designs)


def _twins(front: pa.Table, other: Record, keys: Mapping[str, Sequence[str]]) -> dict[int, Row]:
    """By id, the other run's row of each design that it holds."""
    ids: dict[int, int] = {}
    for preset, own in front.to_pandas().groupby("preset"):
        names = ["preset", *keys[preset]]
        with select(other.store, f"SELECT {', '.join(map(quoted, ['design_id', *names]))} FROM designs") as result:
            for batch in result.to_arrow_reader(DESIGNS_PER_FRONT_BATCH):
                found = pd.merge(own[["design_id", *names]], batch.to_pandas(), on=names)
                for one, twin in zip(found["design_id_x"].tolist(), found["design_id_y"].tolist(), strict=True):
                    # Where several spaces hold the same knobs, a design that kept its id is the one.
                    ids[one] = twin if twin == one else ids.get(one, twin)
    rows = {row["design_id"]: row for row in other.rows(sorted(set(ids.values()))).to_pylist()}
    return {one: rows[twin] for one, twin in ids.items()}


class _Side:
    def __init__(
        self, run: Record, front: Sequence[Row], objectives: Sequence[Objective], keys: Mapping[str, Sequence[str]]
    ) -> None:
        self.run, self.front, self.objectives, self.keys = run, front, objectives, keys
        self.ids = {row["design_id"] for row in front}
        self.chosen = [name for name in run.varied if not any(name in names for names in keys.values())]
        self._costs = pd.DataFrame([[o.sign * row[o.column] for o in objectives] for row in front])
        self._groups = pd.Series([self._group(row) for row in front], dtype=object)

    def _group(self, row: Row) -> str:
        return repr([row[name] for name in self.run.group_by])

    def why_off(self, row: Row | None) -> str:
        """Of a design that is not on this front."""
        if row is None:
            return "not in the sweep" if self.run.sweep.get("keep", "all") == "all" else "not among the rows kept"
        if not row["feasible"]:
            return f"infeasible ({row['reason']})"
        if not row["meets_constraints"]:
            return "outside the constraints"
        if lacking := [objective.column for objective in self.objectives if row[objective.column] is None]:
            return f"without a {lacking[0]}"
        costs = [objective.sign * row[objective.column] for objective in self.objectives]
        gaps = ((self._costs - costs) / [abs(cost) or 1 for cost in costs])[self._groups == self._group(row)]
        rival = self.front[gaps.index[gaps.to_numpy().max(axis=1).argmin()]]  # which is better by the widest margin
        is_tie = all(rival[objective.column] == row[objective.column] for objective in self.objectives)
        names = ["preset"] if rival["preset"] != row["preset"] else self.keys[row["preset"]]
        knobs = _settings(rival, [name for name in names if rival[name] != row[name]])
        return f"{'equalled' if is_tie else 'beaten'} by design {rival['design_id']}" + f" ({knobs})" * bool(knobs)


def _move(pair: Sequence[Row | None], sides: Sequence[_Side], group_by: Sequence[str]) -> _Move:
    (old, new), figures = pair, dict[str, Any]()
    was_on, is_on = (bool(row and row["design_id"] in side.ids) for row, side in zip(pair, sides, strict=True))
    for _, name in sides[0].objectives:
        figures |= {f"{name}_{side}": row and row[name] for side, row in zip(SIDES, pair, strict=True)}
        figures[f"{name}_change"] = _change(figures[f"{name}_before"], figures[f"{name}_after"])
    has_moved = any(abs(figures[f"{name}_change"] or 0) > LEAST_CHANGE for _, name in sides[0].objectives)
    why = [f"was {sides[0].why_off(old)}"] if not was_on else [] if is_on else [f"now {sides[1].why_off(new)}"]
    kinds = [text for text in why if " by design " not in text]
    if old and new and old["feasible"] and new["feasible"]:
        old, new = with_named_dram(old), with_named_dram(new)
        for name in ("bottleneck", *(name for name in sides[0].chosen if name in sides[1].chosen)):
            if old[name] != new[name]:
                why.append(f"{name} {cell(old[name])} -> {cell(new[name])}")
                are_counts = isinstance(old[name], int) and isinstance(new[name], int)
                kinds.append(f"{name} {'rose' if new[name] > old[name] else 'fell'}" if are_counts else why[-1])
    row = new or old
    assert row
    design = {
        "move": "entered" if not was_on else "left" if not is_on else "moved" if has_moved else "stayed",
        **{name: row[name] for name in (*group_by, "preset")},
        **{f"design_id_{side}": each and each["design_id"] for side, each in zip(SIDES, pair, strict=True)},
        **figures,
        "why": "; ".join(why),
        "knobs": _settings(row, sides[0].keys[row["preset"]]),
    }
    return _Move(repr([row[name] for name in group_by]), design, kinds)


def _tally(moves: Sequence[_Move], objectives: Sequence[Objective], group_by: Sequence[str]) -> dict[str, Any]:
    counts = Counter(each.design["move"] for each in moves)
    tally = {name: moves[0].design[name] for name in group_by} | {move: counts[move] for move in MOVES}
    for name in (f"{objective.column}_change" for objective in objectives):
        changes = [each.design[name] for each in moves if each.design[name] is not None]
        tally[name] = median(changes) if changes else None
    return tally | {"why": dict(Counter(kind for each in moves for kind in each.kinds).most_common())}


def _best(
    before: Sequence[Row], after: Sequence[Row], objectives: Sequence[Objective], group_by: Sequence[str]
) -> Iterator[dict[str, Any]]:
    groups: dict[tuple[Any, ...], tuple[list[Row], list[Row]]] = {}
    for side, front in enumerate((before, after)):
        for row in front:
            groups.setdefault(tuple(row[name] for name in group_by), ([], []))[side].append(row)
    for group, fronts in groups.items():
        for objective in objectives:
            pick = min if objective.direction == "min" else max
            old, new = (pick((row[objective.column] for row in front), default=None) for front in fronts)
            ends = {"objective": objective.column, "before": old, "after": new, "change": _change(old, new)}
            yield dict(zip(group_by, group, strict=True)) | ends


def _change(before: float | None, after: float | None) -> float | None:
    return None if after is None or not before else (after - before) / abs(before)


def _settings(row: Row, names: Sequence[str]) -> str:
    return " ".join(f"{name}={cell(row[name])}" for name in names if row[name] is not None)


def _causes(first: Record, second: Record) -> Iterator[str]:
    if first.manifest["models_hash"] != second.manifest["models_hash"]:
        yield "The models differ: the runs were made by different versions of them."
    before, after = _asked(first), _asked(second)
    shared = first.swept.keys() & second.swept.keys()
    for preset in sorted(first.swept.keys() ^ second.swept.keys()):
        yield f"Only the {'first' if preset in first.swept else 'second'} run has {preset}."
    changed: dict[tuple[str, str, str], list[str]] = {}
    for owner, name in before | after:
        old, new = (asked.get((owner, name), "unset") for asked in (before, after))
        if old != new and (not owner or owner in shared):
            changed.setdefault((name, old, new), []).append(owner)
    for (name, old, new), owners in changed.items():
        whose = "" if {*owners} in ({""}, shared) else f" of {', '.join(owners)}"
        yield f"{name}{whose}: {old} -> {new}"


def _asked(run: Record) -> dict[tuple[str, str], str]:
    """All that decides a run's rows, in words, by the preset that it is said of."""
    asked = {key: value for key, value in run.sweep.items() if key not in ("name", "spaces", "workload_columns")}
    asked["files"] = {name: f"content {digest[:8]}" for name, digest in asked.get("files", {}).items()}
    found = {("", name): text for name, text in _flat(asked | {"designs": run.manifest["designs"]})}
    values: dict[tuple[str, str], dict[str, None]] = {}
    for space in run.sweep["spaces"]:
        for name, value in (space["fixed"] | space["axes"]).items():
            values.setdefault((space["preset"], name), {})[_text(value)] = None
    return found | {key: " and ".join(texts) for key, texts in values.items()}


def _flat(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in table.items():
        yield from _flat(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, _text(value))]


def _text(value: Any) -> str:
    if isinstance(value, dict):  # a range
        return " ".join(f"{key}={each}" for key, each in value.items())
    return f"[{', '.join(map(str, value))}]" if isinstance(value, list) else str(value)
