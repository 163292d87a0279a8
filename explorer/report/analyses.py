"""What a report finds by evaluating its designs again: the most wanted first, for as long as its budget lasts."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd

from explorer.analysis.confidence import confidence
from explorer.analysis.intervals import Basis, bases_of, intervals_of, operators_note
from explorer.analysis.stored_designs import StoredDesigns
from explorer.analysis.trust import bottleneck_note, near_note, trust_in
from explorer.engine.breakdown import TOTALS, break_down
from explorer.engine.chosen import as_chosen
from explorer.engine.design import Design
from explorer.engine.evaluator import Engine
from explorer.progress import step
from explorer.report.held import Held, Row
from explorer.results.record import Record

MAX_OPERATORS = 12
MAX_BREAKDOWNS = 6000  # each takes about 400 bytes of the file
SHARE_OF_A_CHUNK = 1 / 16  # is broken down at once, which bounds the memory and the time past the budget
MAX_WINNERS = 24
TRIAL_S = 3.0  # after which the draws give up, if they would take far longer than is left


class _Member(NamedTuple):
    row: Row
    design: Design


class _OutOfTimeError(Exception):
    pass


@dataclass
class Analyses:
    """Adds to rows their `breakdown`, their `trust`, and the columns of intervals and chances."""

    run: StoredDesigns
    held: Held
    deadline_s: float  # on the monotonic clock
    bases: dict[int, Mapping[str, Basis]] = field(default_factory=dict)  # by the id of a row

    def add(self) -> list[str]:
        """Returns what there was no time for."""
        held, wanted = self.held, [*self.held.chips, *_best_first(self.held.front, self.run.record)]
        most = max(MAX_BREAKDOWNS // max(len(self.run.workloads), 1), 1)
        others = [*held.paired[: most // 3], *held.sampled, *held.paired[most // 3 :]]
        rows = [*wanted, *others[: max(most - len(wanted), 0)]]
        is_wanted = set(map(id, wanted))
        chunks = self._chunks(rows)
        self._break_down([chunk for chunk in chunks if id(chunk[0].row) in is_wanted], "breakdowns of the front")
        is_judged = self._judge()
        self._break_down([chunk for chunk in chunks if id(chunk[0].row) not in is_wanted], "other breakdowns")
        left_out = []
        if missing := sum("breakdown" not in row for row in rows if id(row) in is_wanted):
            left_out.append(f"the breakdowns and intervals of {missing:,} of the front's designs and presets")
        if not is_judged:
            left_out.append("the chances of staying on the front")
        if missing := sum("breakdown" not in row for row in rows if id(row) not in is_wanted):
            left_out.append(f"the breakdowns of {missing:,} designs off the front")
        for row in rows[most:]:  # of a large front, whose intervals still fit
            row.pop("breakdown", None)
        return left_out

    def _chunks(self, rows: Sequence[Row]) -> list[list[_Member]]:
        """Each is of one space, and costs little more than one design of it. They come in their first rows' order."""
        chunks: list[list[_Member]] = []
        unfilled: dict[int, list[_Member]] = {}
        for row in rows:
            design = self.run.design(row) if "design_id" in row else self.run.real_chip(row)
            if not (chunk := unfilled.setdefault(id(design.scenario), [])):
                chunks.append(chunk)
            chunk.append(_Member(row, as_chosen(design, row)))
            if len(chunk) >= SHARE_OF_A_CHUNK * Engine().designs_per_chunk(design.scenario):
                del unfilled[id(design.scenario)]
        return chunks

    def _break_down(self, chunks: Sequence[Sequence[_Member]], title: str) -> None:
        ranked, done = {objective.column for objective in self.run.goals.objectives}, 0
        with step(title, "designs") as task:
            for chunk in chunks:
                task(done, sum(map(len, chunks)))
                if time.monotonic() >= self.deadline_s:
                    return
                rows, designs = zip(*chunk, strict=True)
                found = break_down(designs, MAX_OPERATORS, with_shares=True)
                for row, breakdowns, bases in zip(rows, found, bases_of(designs, rows, found), strict=True):
                    row["breakdown"] = {label: _shown(breakdown) for label, breakdown in breakdowns.items()}
                    row["trust"], self.bases[id(row)] = [operators_note(bases)], bases
                    intervals = intervals_of(row, bases)
                    for name in ranked & intervals.keys():
                        row[f"{name}_low"], row[f"{name}_high"] = map(rounded, intervals[name])
                done += len(chunk)

    def _judge(self) -> bool:
        """The front's confidence, as `pareto --confidence` has it. Every design of the front must compete."""
        front, started_s = self.held.front, time.monotonic()
        if not front or len(front) < len(self.run.record.front):
            return True
        if any(id(row) not in self.bases for row in front):
            return False
        with step("confidence", "designs") as task:

            def progress(done: int, total: int) -> None:
                task(done, total)
                spent_s, left_s = time.monotonic() - started_s, self.deadline_s - time.monotonic()
                if left_s <= 0 or (done and spent_s > TRIAL_S and spent_s * (total - done) / done > 2 * left_s):
                    raise _OutOfTimeError

            designs, bases = list(map(self.run.design, front)), [self.bases[id(row)] for row in front]
            try:
                # Building a kernel would take longer than the budget, and cannot be stopped.
                judged = confidence(
                    pd.DataFrame(front), designs, self.run.goals, bases=bases, compile="off", progress=progress
                )
            except _OutOfTimeError:
                return False
        for row, columns in zip(front, judged.to_dict("records"), strict=True):
            row |= {str(name): rounded(value) for name, value in columns.items()}
        return True


def add_trust(record: Record, held: Held) -> None:
    """What the rows alone tell."""
    for row in (*held.front, *held.chips, *held.paired, *held.sampled):
        row["trust"] = [bottleneck_note([row]), *row.get("trust", ())]
    winners = held.front if len(held.front) <= MAX_WINNERS else []
    for row, verdict in zip(winners, trust_in(record, winners, record.objectives), strict=True):
        row["trust"].append(near_note(record, row, verdict, record.objectives))


def rounded(value: Any, digits: int = 5) -> Any:
    """Digits that nobody reads would be most of the file."""
    if not isinstance(value, float):
        return value
    return float(f"{value:.{digits}g}") if math.isfinite(value) else None


def _best_first(front: Sequence[Row], record: Record) -> list[Row]:
    best = [min(front, key=lambda row: each.sign * row[each.column]) for each in record.objectives if front]
    return list({id(row): row for row in (*best, *front)}.values())


def _shown(breakdown: Mapping[str, Any]) -> dict[str, Any]:
    """An operator is its name, unit, tile, time and the time for which that unit is busy."""
    operators = [
        [each["name"], each["unit"], each["tile"], rounded(each["latency_s"], 4), rounded(each["busy_s"], 4)]
        for each in breakdown["operators"]
    ]
    parts = {key: {name: rounded(part) for name, part in breakdown[key].items()} for key in TOTALS}
    return {"operators": operators, **parts}
