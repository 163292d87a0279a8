"""What a sweep asks of its designs: derived columns, constraints, objectives and groups."""

import keyword
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from archmodels.families.catalog import reasons_with
from archmodels.families.family import Family
from archmodels.limits import REASON_CODES
from archmodels.metrics import LIMITED_TIMES
from explorer.catalog.columns import Column, added_columns, declared_as, layout_of, preset_columns
from explorer.catalog.lookup import Scenario
from explorer.inputs.errors import refusal
from explorer.results.objectives import Objective, find_column, parse_objectives
from explorer.results.table import Columns
from explorer.results.tally import shown
from explorer.sweep.expressions import Expression, parse_arithmetic, parse_constraint, relative_gap

USUAL_OBJECTIVES = ("min latency_s", "min energy_j", "min cost_usd")


@dataclass(frozen=True)
class Goals:
    derived: dict[str, Expression]
    constraints: tuple[Expression, ...]
    objectives: tuple[Objective, ...]
    group_by: tuple[str, ...]
    added: Mapping[str, str]  # the workloads' own columns, as `layout_of` takes them
    outside: tuple[Family, ...] = ()  # families that are not shipped, which add knobs and words

    @property
    def layout(self) -> dict[str, Column]:
        return layout_of(self.added, self.derived, self.outside)

    @property
    def violation_inputs(self) -> list[str]:
        """The columns that `violation` reads."""
        constrained = [name for constraint in self.constraints for name in constraint.names]
        ranked = [objective.column for objective in self.objectives]
        return list(dict.fromkeys(["feasible", "reason", "needed", "available", *constrained, *ranked]))

    def reads(self, column: str) -> bool:
        derived = [name for expression in self.derived.values() for name in expression.names]
        return column in map(declared_as, (*self.violation_inputs, *derived, *self.group_by))

    def judge(self, evaluated: Columns) -> dict[str, Tensor]:
        """The engine's columns, with the derived ones added and `meets_constraints` decided."""
        null = evaluated["feasible"].new_full((1,), math.nan)
        columns = defaultdict(lambda: null, evaluated)  # another family's knob is null here
        for name, expression in self.derived.items():
            columns[name] = expression(columns).nan_to_num(nan=math.nan, posinf=math.nan, neginf=math.nan)
        for constraint in self.constraints:
            columns["meets_constraints"] = columns["meets_constraints"] * (constraint(columns) == 0)
        return dict(columns) | {name: columns[name] for name in (*self.violation_inputs, *self.group_by)}

    def violation(self, columns: Columns) -> Tensor:
        """0 for a design that may be on a front; otherwise larger the further off it is, and largest if infeasible."""
        misses = [constraint(columns) for constraint in self.constraints]
        misses += [columns[objective.column].isnan().double() for objective in self.objectives]
        # A design that runs, and is only too slow, is nearer than any that does not run.
        runs = reduce(
            torch.logical_or, (columns["reason"] == REASON_CODES[each] for each in (*LIMITED_TIMES, "overload"))
        )
        infeasible = relative_gap(columns["needed"], columns["available"]) + len(misses) + ~runs
        return torch.where(columns["feasible"] == 1, sum(misses), infeasible)

    def causes(self, columns: Columns, row: Mapping[str, Any]) -> list[str]:
        """In words, what keeps one design off a front. It is given both as columns and as a row."""
        if not row["feasible"]:
            unit = reasons_with(*self.outside)[row["reason"]].unit
            needed, available = (f"{shown(row[name])} {unit}" for name in ("needed", "available"))
            return [f"{row['reason']}: needed {needed}, available {available}"]
        causes = []
        for constraint in self.constraints:
            if constraint(columns) > 0:
                values = ", ".join(f"{name} = {shown(row[name])}" for name in constraint.names)
                causes.append(f"it breaks {constraint.text}" + (f", with {values}" if values else ""))
        return causes + [f"its {column} is null" for _, column in self.objectives if row[column] is None]

    def to_json(self) -> dict[str, Any]:
        return {
            "objectives": [str(objective) for objective in self.objectives],
            "constraints": [constraint.text for constraint in self.constraints],
            "group_by": list(self.group_by),
            "columns": {name: expression.text for name, expression in self.derived.items()},
            **({"workload_columns": dict(self.added)} if self.added else {}),
        }


def parse_goals(given: Mapping[str, Any], file: str, outside: Iterable[Family] = ()) -> Goals:
    """From a sweep file's keys, or from `Goals.to_json`."""
    derived: dict[str, Expression] = {}
    added, outside = given.get("workload_columns", {}), tuple(dict.fromkeys(outside))
    for name, text in given["columns"].items():
        place, known = f"{file}, [columns] {name}", layout_of(added, derived, outside)
        if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) or keyword.iskeyword(name):
            raise refusal(place, "a column's name is a letter, then letters, digits or _, and is not a keyword.")
        if name.lower() in map(str.lower, known):
            raise refusal(place, "there is already a column of this name. Choose another.")
        derived[name] = parse_arithmetic(text, known, place)
    layout = layout_of(added, derived, outside)
    testable = {name: column for name, column in layout.items() if name != "meets_constraints"}
    is_number = {name: column.kind in ("int", "float") for name, column in layout.items()}
    return Goals(
        derived=derived,
        constraints=tuple(parse_constraint(text, testable, f"{file}, constraints") for text in given["constraints"]),
        objectives=parse_objectives(given["objectives"], is_number, f"{file}, objectives"),
        group_by=tuple(dict.fromkeys(find_column(name, layout, f"{file}, group_by") for name in given["group_by"])),
        added=added,
        outside=outside,
    )


def usual_goals(*scenarios: Scenario) -> Goals:
    """For designs that belong to no sweep."""
    asked = {"columns": {}, "constraints": [], "group_by": [], "objectives": USUAL_OBJECTIVES}
    outside = (family for each in scenarios for family in each.preset.outside_families)
    added = {name: model for each in scenarios for name, model in preset_columns(each.preset).items()}
    return parse_goals(asked | {"workload_columns": added_columns(scenarios[0].workload) | added}, "", outside)
