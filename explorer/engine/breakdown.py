"""Designs' breakdowns as plain data, ready for JSON."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from archmodels.breakdown import Breakdown, breakdowns
from archmodels.step.timeline import Line
from explorer.engine.design import Design, batches, each_workload
from explorer.engine.evaluator import Engine
from explorer.engine.time_shares import shares_in

# Each key of a breakdown that holds parts, and the column that they add up to.
TOTALS = {
    "latency_by_unit_s": "latency_s",
    "energy_by_component_j": "energy_j",
    "area_by_component_mm2": "area_mm2",
    "cost_by_component_usd": "cost_usd",
}
OF_A_RUN = ("latency_s", "energy_j")  # an infeasible design has no parts of these
SUMMED = ("latency_s", "busy_s", "energy_j")
ROUNDING = 1e-13  # of a total: some hundreds of float64's last digit
NO_KERNEL = {"shape": None, "tile": None, "ops_per_s": None, "ops_per_byte": None}

Arrays = dict[str, NDArray[np.float64]]


def break_down(
    designs: Sequence[Design], max_operators: int | None = None, *, with_shares: bool = False
) -> list[dict[str, dict[str, Any]]]:
    """For each design, a breakdown under the label of each workload.

    With `max_operators`, only the longest-running ones are listed, and one more line holds the others.
    `with_shares` adds their `time_shares`, which spares `bases_of` breaking the designs down again.
    """
    alone = [(place, *pair) for place, design in enumerate(designs) for pair in each_workload(design).items()]
    found: dict[int, dict[str, Any]] = {}
    for places, scenario, codes in batches([design for _, _, design in alone], Engine()):
        for chosen, breakdown in breakdowns(scenario.preset, scenario.workload, codes):
            # Designs that are all alike come back as one.
            members = [places[index] for index in chosen] if max(map(len, codes.values())) > 1 else places
            reader = _Reader(breakdown, len(members))
            found |= {member: reader.design(index, max_operators) for index, member in enumerate(members)}
            if with_shares:
                for member, spans in zip(members, shares_in(breakdown, len(members)), strict=True):
                    found[member]["time_shares"] = spans
    labelled: list[dict[str, dict[str, Any]]] = [{} for _ in designs]
    for member, (place, label, _) in enumerate(alone):
        labelled[place][label] = found[member]
    return labelled


def lines_in_order(design: Design) -> list[tuple[Line, dict[str, Any]]]:
    """Of a feasible design on one workload: its operators as the model runs them, then its collectives and waits."""
    [(_, scenario, codes)] = batches([design], Engine())
    [(_, breakdown)] = breakdowns(scenario.preset, scenario.workload, codes)
    reader, order = _Reader(breakdown, 1), [*np.argsort(breakdown.order).tolist()]
    order += range(len(order), len(breakdown.lines))
    return [(breakdown.lines[line], reader.operator(line, 0)) for line in order]


class _Reader:
    def __init__(self, breakdown: Breakdown, count: int) -> None:
        def arrays(tensors: Mapping[str, Tensor], *rows: int) -> Arrays:
            return {name: tensor.expand(*rows, count).numpy() for name, tensor in tensors.items()}

        self._lines, self._memory = breakdown.lines, breakdown.memory
        self._units = list(breakdown.parts["latency_s"])
        self._feasible = breakdown.feasible.expand(count).tolist()
        self._by_line, self._roof = arrays(breakdown.by_line, len(breakdown.lines)), arrays(breakdown.roof)
        self._parts = {key: arrays(breakdown.parts[column]) for key, column in TOTALS.items()}
        self._kernels: list[tuple[int, Arrays, Arrays, Arrays]] = []  # of each line: its row in its kind's arrays
        for kind in breakdown.kernels:
            rates = {"ops_per_s": 2 * kind.macs / kind.seconds, "ops_per_byte": 2 * kind.macs / kind.memory_bytes}
            shape, tile, roofline = (arrays(tensors, kind.operators) for tensors in (kind.shape, kind.tile, rates))
            self._kernels += [(row, shape, tile, roofline) for row in range(kind.operators)]

    def design(self, index: int, max_operators: int | None) -> dict[str, Any]:
        feasible = self._feasible[index]
        parts = {
            key: _without_dust({name: float(part[index]) for name, part in parts.items()})
            if feasible or TOTALS[key] not in OF_A_RUN
            else {}
            for key, parts in self._parts.items()
        }
        roofline = {"memory": self._memory, **{name: float(values[index]) for name, values in self._roof.items()}}
        return {"operators": self._operators(index, max_operators) if feasible else [], **parts, "roofline": roofline}

    def _operators(self, index: int, most: int | None) -> list[dict[str, Any]]:
        figures = {name: self._by_line[name][:, index] for name in SUMMED}
        sizes = np.abs(list(figures.values()))
        lines = np.flatnonzero((sizes > ROUNDING * sizes.sum(axis=1, keepdims=True)).any(axis=0))
        if most is None or len(lines) <= most + 1:
            return [self.operator(line, index) for line in lines.tolist()]
        listed, others = np.split(lines[np.argsort(-figures["latency_s"][lines], kind="stable")], [most])
        rest = {"name": f"{len(others):,} others", "kind": None, "stage": None, "part": None, "unit": None}
        rest_figures = {name: float(values[others].sum()) for name, values in figures.items()}
        return [*(self.operator(line, index) for line in listed), rest | rest_figures | NO_KERNEL]

    def operator(self, line: int, index: int) -> dict[str, Any]:
        (name, kind, stage, _, part), unit = self._lines[line], self._units[int(self._by_line["unit"][line, index])]
        operator = {"name": name, "kind": kind, "stage": stage, "part": part or None, "unit": unit}
        figures = {name: float(self._by_line[name][line, index]) for name in SUMMED}
        if line >= len(self._kernels):
            return operator | figures | NO_KERNEL
        row, shape, tile, rates = self._kernels[line]
        kernel = {
            "shape": {name: _size(values[row, index]) for name, values in shape.items()},
            "tile": {name: _size(values[row, index]) for name, values in tile.items()} or None,
            **{name: float(rate) if 0 < (rate := v[row, index]) < math.inf else None for name, v in rates.items()},
        }
        return operator | figures | kernel


def _without_dust(parts: dict[str, float]) -> dict[str, float]:
    """A part that is a difference of equal sums is not quite zero."""
    dust = ROUNDING * sum(abs(part) for part in parts.values() if math.isfinite(part))
    return {name: part for name, part in parts.items() if not abs(part) <= dust}


def _size(value: float) -> float | str:
    """A mean, such as the cache's length over many steps, need not be whole."""
    return "all" if math.isinf(value) else int(value) if value % 1 == 0 else round(float(value), 2)
