"""Fits the coefficients that measurements depend on, and scores the fit on rows that it has not seen."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from archmodels.presets import PRESETS
from archmodels.presets.calibration import Calibration, Coefficient, coefficients_of, losses_of
from archmodels.software.figures import FIGURES
from explorer.analysis.accuracy.descent import Array, descend
from explorer.analysis.accuracy.measurements import Measurement
from explorer.analysis.accuracy.prediction import Batch, Predictions, predict
from explorer.analysis.accuracy.scores import group_rows, measured_values, relative_errors
from explorer.inputs.errors import refusal
from explorer.progress import counted

# Rows that agree in these are one experiment. Experiments weigh the same, however densely each was sampled.
EXPERIMENT = ("preset", "workload", "part", "metric", "source", "serving", "software", "phase", "dtype")
FEWEST_ROWS_FOR_FULL_WEIGHT = 10
DIGITS = 4
RETREATS = (1, 3 / 4, 1 / 2, 1 / 4, 1 / 8, 1 / 16)  # shares of the way from the start to a fit
# What may be fitted: each chip's own physics, the physics that a family and a kind of memory share, or profiles.
KINDS = ("chip", "family", "software")
FITTABLE = (
    *KINDS,
    *sorted({*FIGURES, *(c.knob.name for p in PRESETS.values() for c in coefficients_of(p) if c.knob.fitted)}),
)


class Fit(NamedTuple):
    values: dict[Coefficient, float]
    calibration: Calibration  # the starting one, with those values
    before: Predictions
    held_out: Array  # each row's prediction by a fit to the half of the rows that lacks it
    after: Array


@dataclass(frozen=True)
class _Problem:
    """Coefficients that meet in some row, so that none can be fitted without the others."""

    start: dict[Coefficient, float]
    batches: list[tuple[Batch, list[Coefficient]]]

    @property
    def rows(self) -> NDArray[np.intp]:
        return np.concatenate([batch.rows for batch, _ in self.batches])

    def predict(self, values: Array) -> Array:
        """[sets, rows] from [sets, coefficients]."""
        places, found = {coefficient: place for place, coefficient in enumerate(self.start)}, []
        for batch, used in self.batches:
            # Most sets differ only in coefficients that this batch does not feel.
            distinct, which = np.unique(values[:, [places[c] for c in used]], axis=0, return_inverse=True)
            found.append(
                batch.predict({c.knob.name: own for c, own in zip(used, distinct.T, strict=True)})[which.ravel()]
            )
        return np.hstack(found)

    def solve(self, measured: Array, weights: Array) -> Array:
        """Both hold every measurement; a weight of 0 leaves a row out."""
        low, high = np.array([(c.knob.low, c.knob.high) for c in self.start]).T
        values = np.array(list(self.start.values()))
        if weights[self.rows].any():
            values = low + (high - low) * descend(
                lambda points: relative_errors(self.predict(low + (high - low) * points), measured[self.rows]),
                weights[self.rows],
                (values - low) / (high - low),
            )
        return self._no_worse(values, measured[self.rows], weights[self.rows] > 0)

    def _no_worse(self, fitted: Array, measured: Array, seen: NDArray[np.bool_]) -> Array:
        """The furthest point on the way to `fitted` whose mean error is no more than the start's.

        A fit weighs experiments alike and is then rounded, so it can raise the plain mean, by which it is reported.
        """
        low, high = np.array([(c.knob.low, c.knob.high) for c in self.start]).T
        start = np.array(list(self.start.values()))
        rounded = np.vectorize(lambda value: float(f"{value:.{DIGITS}g}"))(start + np.outer(RETREATS, fitted - start))
        points = np.vstack([rounded.clip(low, high), start])
        errors = np.abs(relative_errors(self.predict(points), measured)) @ seen
        return np.asarray(points[np.argmax(errors <= errors[-1])])


def fit(rows: Sequence[Measurement], calibration: Calibration, wanted: Sequence[str] = ()) -> Fit:
    """`wanted` holds KINDS, or the names of coefficients, or both."""
    before, measured = predict(rows, calibration), measured_values(rows)
    problems = _problems(_felt(before.batches, wanted))
    if not problems:
        causes = [f" Line {rows[place].line}: {reason}" for place, reason in sorted(before.reasons.items())]
        raise refusal(str(rows[0].path), "no row depends on a coefficient that can be fitted." + "".join(causes[:1]))
    weights, in_first_half = weights_and_halves(rows)
    values: dict[Coefficient, float] = {}
    held_out = before.values.copy()
    for problem in counted(problems, "fits"):
        values |= zip(problem.start, problem.solve(measured, weights).tolist(), strict=True)
        for hidden in (in_first_half, ~in_first_half):
            (predicted,) = problem.predict(problem.solve(measured, weights * ~hidden)[None])
            held_out[problem.rows] = np.where(hidden[problem.rows], predicted, held_out[problem.rows])
    fitted = calibration.with_values(values)
    after = predict(rows, fitted).values
    # A value may also reach rows that it was not fitted on, or be overruled by a chip's own.
    if np.abs(relative_errors(after, measured)).sum() > np.abs(relative_errors(before.values, measured)).sum():
        return Fit({}, calibration, before, before.values, before.values)
    return Fit(values, fitted, before, held_out, after)


def leave_each_chip_out(rows: Sequence[Measurement], calibration: Calibration) -> Predictions:
    """Each chip's rows, predicted by a fit to the other chips' rows. It starts from estimates, and so has seen none."""
    found, measured = predict(rows, calibration, unfitted=True), measured_values(rows)
    felt, (weights, _) = _felt(found.batches, ("family", "software")), weights_and_halves(rows)
    for die in counted(dict.fromkeys(batch.scenario.preset.die for batch in found.batches), "chips"):
        hidden = [batch for batch in found.batches if batch.scenario.preset.die == die]
        families, values = {batch.scenario.preset.family for batch in hidden}, dict[Coefficient, float]()
        needed = {c for batch, start in felt if batch.scenario.preset.family in families for c in start}
        for problem in _problems([(batch, start) for batch, start in felt if batch.scenario.preset.die != die]):
            if needed & problem.start.keys():
                values |= zip(problem.start, problem.solve(measured, weights).tolist(), strict=True)
        places = np.concatenate([batch.rows for batch in hidden])
        found.values[places] = predict(
            [rows[place] for place in places], calibration.with_values(values), unfitted=True
        ).values
    return found


def weights_and_halves(rows: Sequence[Measurement]) -> tuple[Array, NDArray[np.bool_]]:
    """An experiment's rows are dealt into the halves in order of their values, so each half spans its range."""
    weights, in_first_half, dealt = np.zeros(len(rows)), np.zeros(len(rows), dtype=bool), 0
    for places in group_rows(rows, EXPERIMENT).values():
        weights[places] = 1 / max(len(places), FEWEST_ROWS_FOR_FULL_WEIGHT)
        in_first_half[sorted(places, key=lambda place: rows[place].measured)] = (
            dealt + np.arange(len(places))
        ) % 2 == 0
        dealt += len(places)
    return weights, in_first_half


def free_coefficients(batch: Batch, wanted: Sequence[str]) -> dict[Coefficient, float]:
    """Those that a fit may move, with their present values."""
    kinds, names = set(wanted) & {*KINDS} or {"chip", "software"}, set(wanted) - {*KINDS}
    preset = batch.scenario.preset
    free = coefficients_of(preset, shared="chip" not in kinds) if kinds - {"software"} else []
    free = [c for c in free if c.table != "chips" or "chip" in kinds]
    if "software" in kinds:  # a few rows could not tell all the figures apart, so only those in use are moved
        in_use = {*names, *preset.losses, *filter(batch.software.states, FIGURES)}
        free += [c for c in losses_of(preset, batch.software) if c.knob.name in in_use]
    return {c: batch.figures[c.knob.name] for c in free if c.knob.fitted and (c.knob.name in names or not names)}


def _felt(batches: Sequence[Batch], wanted: Sequence[str]) -> list[tuple[Batch, dict[Coefficient, float]]]:
    return [(batch, _felt_by(batch, free_coefficients(batch, wanted))) for batch in counted(batches, "groups probed")]


def _problems(felt: Sequence[tuple[Batch, dict[Coefficient, float]]]) -> list[_Problem]:
    problems: list[_Problem] = []
    for batch, start in felt:
        if start:
            members = [(batch, list(start))]
            for other in [problem for problem in problems if problem.start.keys() & start.keys()]:
                problems = [problem for problem in problems if problem is not other]
                start, members = other.start | start, other.batches + members
            problems.append(_Problem(start, members))
    return problems


def _felt_by(batch: Batch, present: dict[Coefficient, float]) -> dict[Coefficient, float]:
    """Those coefficients whose range changes a prediction, with their present values."""
    if not present:
        return {}
    trials = {c.knob.name: np.full(3 * len(present), value) for c, value in present.items()}
    for number, c in enumerate(present):
        trials[c.knob.name][3 * number : 3 * number + 2] = c.knob.low, c.knob.high
    at_low, at_high, now = batch.predict(trials).reshape(len(present), 3, -1).swapaxes(0, 1)
    # A bound that only makes the chip infeasible gives NaN, which is no change.
    changes = np.count_nonzero(np.fmax(abs(at_low - now), abs(at_high - now)) > 1e-6 * abs(now), axis=1)
    return {c: value for (c, value), changed in zip(present.items(), changes, strict=True) if changed}
