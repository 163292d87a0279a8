"""A few chosen designs, each searched for once and then looked into as it was chosen."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from explorer.analysis.intervals import Basis, bases_of, intervals_of, operators_note, unmeasured_shares
from explorer.analysis.trust import bottleneck_note, is_measured, near_note, trust_in
from explorer.catalog.units import with_dram
from explorer.engine.breakdown import TOTALS, break_down
from explorer.engine.chosen import LIMITS, as_chosen
from explorer.engine.design import Design, evaluate_designs
from explorer.engine.evaluator import Engine
from explorer.results.record import Record
from explorer.sweep.axes import Axis
from explorer.sweep.goals import Goals

Row = dict[str, Any]
Labelled = Mapping[str, Mapping[str, Any]]  # a breakdown under the label of each workload


@dataclass(frozen=True)
class Case:
    design_id: int | None  # in its run, or with no run its place
    asked: Design
    chosen: Design  # with what `auto` came to, where that gives the same row
    row: Row
    breakdowns: Labelled
    bases: Mapping[str, Basis]

    @property
    def intervals(self) -> dict[str, tuple[float, float]]:
        return intervals_of(self.row, self.bases)

    @cached_property
    def shown_breakdowns(self) -> Labelled:
        """For people, with its DRAM called by its kind."""
        named = partial(with_dram, self.row)
        return {
            label: {
                **own,
                **{key: {named(name): part for name, part in own[key].items()} for key in TOTALS},
                "operators": [each | {"unit": named(each["unit"])} for each in own["operators"]],
                "roofline": own["roofline"] | {"memory": named(own["roofline"]["memory"])},
            }
            for label, own in self.breakdowns.items()
        }


@dataclass(frozen=True)
class Inquiry:
    designs: Sequence[Design]
    goals: Goals
    engine: Engine
    known: Mapping[int, Row] = field(default_factory=dict)  # by place: what of its row need not be evaluated
    axes: Mapping[str, Axis] = field(default_factory=dict)  # of the space that a run's first design came from
    record: Record | None = None

    @cached_property
    def cases(self) -> list[Case]:
        open_places = [place for place in range(len(self.designs)) if "feasible" not in self.known.get(place, ())]
        found = evaluate_designs([self.designs[place] for place in open_places], self.engine)
        evaluated = dict(zip(open_places, found, strict=True))
        rows = [evaluated.get(place, {}) | self.known.get(place, {}) for place in range(len(self.designs))]
        chosen = list(map(_as_chosen, self.designs, rows))
        parts = break_down(chosen, with_shares=True)
        for place, row in enumerate(rows):
            if not _adds_up(parts[place], row):  # some choice is in no column
                chosen[place] = self.designs[place]
                [parts[place]] = break_down([chosen[place]], with_shares=True)
        bases = bases_of(self.designs, rows, parts)
        for breakdown in (each for labelled in parts for each in labelled.values()):
            del breakdown["time_shares"]
        ids = [row["design_id"] if self.record else place for place, row in enumerate(rows)]
        return list(map(Case, ids, self.designs, chosen, rows, parts, bases))

    def trust(self, case: Case) -> tuple[dict[str, Any] | None, list[str]]:
        """As data and in words."""
        record, objectives, row = self.record, self.goals.objectives, case.row
        if not row["feasible"]:
            return None, []
        unmeasured, notes = {"unmeasured": unmeasured_shares(case.bases)}, [bottleneck_note([row])]
        notes.append(operators_note(case.bases))
        is_stored = record and all(objective.column in record.is_number for objective in objectives)
        if not (record and is_stored and row["design_id"] is not None and row["meets_constraints"]):
            return {"bottleneck_measured": is_measured(row)} | unmeasured, notes
        [verdict] = trust_in(record, [row], objectives)
        return verdict | unmeasured, [near_note(record, row, verdict, objectives), *notes]


def _as_chosen(design: Design, row: Row) -> Design:
    """It keeps its limits, and so its verdict."""
    values = as_chosen(design, row).values
    return design._replace(values={**values, **{name: x for name, x in design.values.items() if name.endswith(LIMITS)}})


def _adds_up(breakdowns: Labelled, row: Row) -> bool:
    return all(
        math.isclose(sum(own["latency_by_unit_s"].values()), column_of(row, label, "latency_s") or 0, rel_tol=1e-7)
        for label, own in breakdowns.items()
    )


def column_of(row: Mapping[str, Any], label: str, name: str) -> Any:
    """That of one of a design's workloads. A knob that they all share has no label."""
    return row.get(f"{label}_{name}", row.get(name))
