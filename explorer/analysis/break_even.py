"""The least or largest value of one knob at which a condition holds. Nothing is assumed of the values between."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from archmodels.knobs import AUTO, Knob
from archmodels.presets import POOLS
from explorer.catalog.values import encode_fixed
from explorer.engine.design import Design
from explorer.engine.evaluator import Engine
from explorer.engine.idle_knobs import checked, why_idle
from explorer.inputs.errors import InputError, refusal
from explorer.progress import step
from explorer.results.table import to_arrow
from explorer.sweep.axes import Listed
from explorer.sweep.expressions import parse_constraint
from explorer.sweep.goals import usual_goals
from explorer.sweep.idle_knobs import given_in
from explorer.sweep.review import null_columns
from explorer.sweep.space import Space

SAMPLE_VALUES = 4096  # in each part of a sample of a range
SLOW_SAMPLE_VALUES = 32  # the same, where each value builds another graph, or has its own plans to search
ROUND_MULTIPLES = 16  # of each power of two, at most
WHOLE_RANGE_SAMPLES = 16  # a range of up to this many samples' values is tried whole
MAX_REFINEMENTS = 8
FIRST_BATCH = 64  # batches double from this, so that an early answer comes soon
REAL_DIGITS = 6
LEAST_SHARE = 1e-9  # of a range that starts at 0, where its logarithmic sample starts

Codes = NDArray[np.float64]


class Solution(NamedTuple):
    row: dict[str, Any]  # of the answer, or else of the design that came nearest
    causes: list[str]  # why that design is no answer; empty if it is one
    tried: int
    is_exact: bool  # whether every legal value that could be a better answer was tried


def break_even(design: Design, vary: str, until: str, *, largest: bool) -> Solution:
    scenario, knob = design.scenario, design.scenario.knob(vary)
    if knob.path:
        raise InputError(f"{knob.name} names a file, so it has no range to vary. List its files in a sweep.")
    if knob.zero_is_unset:
        knob = replace(knob, low=knob.step or knob.high * LEAST_SHARE, default=None)
    goals = usual_goals(scenario)
    testable = {name: column for name, column in goals.layout.items() if name != "meets_constraints"}
    condition = parse_constraint(until, testable, "until")
    goals = replace(goals, constraints=(condition,), objectives=())
    fixed = {name: value for name, value in design.values.items() if name != knob.name}
    ends = tuple(value for value in knob.choices or (knob.low, knob.high) if value not in dict(knob.barred))
    given = given_in(space := Space(scenario, fixed, (Listed(knob, ends),)))
    if cause := why_idle(given, knob.name):
        raise refusal("vary", cause)
    scenario = replace(scenario, given=checked([given._replace(names=[n for n in given.names if n != knob.name])]))
    nulls = null_columns(replace(space, scenario=scenario), goals)
    if " or " not in condition.text and (name := next((name for name in condition.names if name in nulls), None)):
        raise refusal("until", f"{name} is null for every design: {nulls[name]}.")
    engine = Engine(goals=goals)
    others = encode_fixed(scenario.knobs, fixed, engine.device)

    def evaluate(codes: Codes) -> dict[str, torch.Tensor]:
        return engine.evaluate(scenario, others | {knob.name: torch.from_numpy(codes.copy())}, len(codes))

    def violation(codes: Codes) -> Codes:
        progress.text = f"{len(scan.tried):,} values of {knob.name} tried"
        barred = np.isin(codes, [knob.encode(word) for word, _ in knob.barred])
        return np.where(barred, math.inf, goals.violation(evaluate(codes)).expand(len(codes)).numpy(force=True))

    scan = _Scan(knob, violation, largest)
    is_slow = (
        knob.name in ("chips", *(x + "chips" for x in POOLS), *scenario.workload.graph_knobs)
        or fixed.get("batch") == AUTO
    )
    with step("") as progress:
        scan.search(SLOW_SAMPLE_VALUES if is_slow else SAMPLE_VALUES)
    columns = evaluate(np.array([scan.best]))
    [row] = to_arrow(columns, 1, goals.layout, scenario.texts).to_pylist()
    return Solution(row, goals.causes(columns, row), len(scan.tried), scan.is_exact)


class _Scan:
    """Tries a knob's values in the order of preference. `violation` is 0 where the condition holds."""

    def __init__(self, knob: Knob, violation: Callable[[Codes], Codes], largest: bool) -> None:
        self._violation, self._sign = violation, -1 if largest else 1
        self._low: float = knob.low  # a word's code is its place among the choices
        self._high: float = len(knob.choices) - 1 if knob.choices else knob.high
        self._step: int | None = 1 if knob.choices else knob.step
        if self._step:
            self._high -= (self._high - self._low) % self._step
        self._named = np.array(knob.named_numbers)  # they lie below the range
        self._start = self._high if largest else self._low
        self.best, self._miss = float(self._start), math.inf
        self.tried: Codes = np.empty(0)

    def search(self, size: int) -> None:
        low, high, step, most = self._low, self._high, self._step, WHOLE_RANGE_SAMPLES * size
        if step and (high - low) / step < most:
            return self._try(np.arange(low, high + 1, step))
        sample: list[NDArray[Any]] = [
            np.linspace(low, high, size),
            np.geomspace(max(low, step or high * LEAST_SHARE), high, size),
        ]
        if step:  # the small numbers, and the round ones that suit tiles and plans
            small = low + step * np.arange(most if self._sign > 0 else size)  # upward, an answer ends the scan early
            powers = 2.0 ** np.arange(math.log2(high) + 1)
            sample += [small, np.outer(powers, np.arange(1, min(size // 4, ROUND_MULTIPLES))).ravel()]
        self._try(np.concatenate(sample))
        for _ in range(MAX_REFINEMENTS):
            before = self.best
            if step and not self._miss and abs(before - self._start) / step <= most:
                return self._try(before - self._sign * step * np.arange(most + 1))
            # Around the nearest miss, a narrow range in which the condition holds may lie between two samples.
            place = int(np.searchsorted(self.tried, before))
            around = self.tried[max(place - 1, 0) : place + 2]
            closer = [np.linspace(around[0], around[-1], size)]
            if step and not self._miss:  # where the condition comes and goes, it may hold again further on
                closer.append(before - self._sign * np.geomspace(step, abs(before - self._start), size))
            self._try(np.concatenate([*closer, before + (step or 0) * np.arange(-size, size)]))
            if self.best == before:
                break
        return None

    @property
    def is_exact(self) -> bool:
        ends = (self._low, self._high) if self._miss else sorted((self._start, self.best))
        inside = np.count_nonzero((ends[0] <= self.tried) & (self.tried <= ends[1]))
        return ends[0] == ends[1] or bool(self._step and inside > (ends[1] - ends[0]) / self._step)

    def _try(self, values: NDArray[Any]) -> None:
        if self._step:
            legal = self._low + np.round((values - self._low) / self._step) * self._step
        else:  # so that the answer can be typed again
            legal = np.array([float(f"{value:.{REAL_DIGITS}g}") for value in values])
        legal = np.concatenate([legal.clip(self._low, self._high), self._named])
        codes = np.setdiff1d(legal, self.tried)[:: self._sign]
        size = FIRST_BATCH
        while len(codes := codes if self._miss else codes[self._sign * codes < self._sign * self.best]):
            batch, codes, size = codes[:size], codes[size:], 2 * size
            misses = self._violation(batch)
            self.tried, first = np.union1d(self.tried, batch), int(misses.argmin())
            if (misses[first], self._sign * batch[first]) < (self._miss, self._sign * self.best):
                self.best, self._miss = float(batch[first]), float(misses[first])
