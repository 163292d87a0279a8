"""Every row predicted by a fit that did not see its chip, quickly enough to do for all the measurements at once."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from archmodels.presets.calibration import Calibration, Coefficient
from explorer.analysis.accuracy.descent import Array, descend
from explorer.analysis.accuracy.fit import EXPERIMENT, free_coefficients, weights_and_halves
from explorer.analysis.accuracy.measurements import Measurement
from explorer.analysis.accuracy.prediction import Batch, batches_of
from explorer.analysis.accuracy.scores import group_rows, measured_values
from explorer.analysis.evidence import FEWEST_ROWS
from explorer.progress import counted

MAX_FITTED_ROWS = 5  # of each half of an experiment


def held_out(rows: Sequence[Measurement]) -> Array:
    """Each fit starts from the estimates, and works on slopes that are found once. The predictions are the models' own.

    A family with one well measured die has no other chip to fit, so each half of its rows is hidden in turn.
    """
    in_first_half, stands_for = weights_and_halves(rows)[1], dict[int, float]()
    for places in group_rows(rows, EXPERIMENT).values():
        for half in (True, False):
            some = _spread(rows, among := [place for place in places if in_first_half[place] == half])
            stands_for |= {place: len(among) / len(some) for place in some}
    chosen = list(stands_for)
    sample = [rows[place] for place in chosen]
    estimates, sampled, errors, slopes = _slopes(sample)
    batches, _ = batches_of(rows, Calibration(), True)
    counts = Counter((b.scenario.preset.family.name, b.scenario.preset.die) for b in batches for _ in b.rows)
    dies = Counter(family for (family, _), count in counts.items() if count >= FEWEST_ROWS)

    def fold(batch: Batch, place: int) -> tuple[str, str | bool]:
        preset = batch.scenario.preset
        return preset.family.name, preset.die if dies[preset.family.name] > 1 else bool(in_first_half[place])

    folds = {place: fold(batch, chosen[place]) for batch in sampled for place in batch.rows.tolist()}
    weights = np.array(list(stands_for.values())) * np.isfinite(errors)
    fits = {}
    for hidden in dict.fromkeys(folds.values()):
        seen = np.array([folds.get(place) != hidden for place in range(len(sample))]) & (weights > 0)
        fits[hidden] = _fit(estimates, errors[seen], {c: own[seen] for c, own in slopes.items()}, weights[seen])

    predicted = np.full(len(rows), np.nan)
    for batch, shipped in zip(
        counted(batches, "groups of rows"), batches_of(rows, Calibration(), False)[0], strict=True
    ):
        own = [fold(batch, place) for place in batch.rows]
        distinct = list(dict.fromkeys(own))
        values = {
            c.knob.name: np.array([fits.get(each, {}).get(c, estimate) for each in distinct])
            for c, (estimate, _) in _fitted(batch, shipped).items()
        }
        found = np.broadcast_to(batch.predict(values), (len(distinct), len(own)))
        predicted[batch.rows] = found[[distinct.index(each) for each in own], np.arange(len(own))]
    return predicted


def _spread(rows: Sequence[Measurement], places: Sequence[int]) -> list[int]:
    """Evenly over the measured values."""
    ordered, count = sorted(places, key=lambda place: rows[place].measured), min(len(places), MAX_FITTED_ROWS)
    return [ordered[int((step + 0.5) * len(places) / count)] for step in range(count)]


def _fitted(unfitted: Batch, shipped: Batch) -> dict[Coefficient, tuple[float, float]]:
    """The estimate and the shipped value of each coefficient that the shipped fit has moved."""
    free = free_coefficients(shipped, ("family", "software"))
    return {c: (estimate, value) for c, value in free.items() if (estimate := unfitted.figures[c.knob.name]) != value}


def _slopes(
    rows: Sequence[Measurement],
) -> tuple[dict[Coefficient, float], list[Batch], Array, dict[Coefficient, Array]]:
    """The estimates, the batches, each row's error under the estimates, and its slope in each coefficient."""
    batches, shipped = (batches_of(rows, Calibration(), unfitted)[0] for unfitted in (True, False))
    estimates, errors, measured = {}, np.full(len(rows), np.nan), measured_values(rows)
    slopes: dict[Coefficient, Array] = defaultdict(lambda: np.zeros(len(rows)))
    for batch, moved in zip(counted(batches, "groups probed"), map(_fitted, batches, shipped), strict=True):
        sets = np.arange(len(moved) + 1)
        trials = {c.knob.name: np.where(sets == at + 1, far, near) for at, (c, (near, far)) in enumerate(moved.items())}
        start, *ends = batch.predict(trials) / measured[batch.rows] - 1
        errors[batch.rows] = start
        for (c, (near, far)), end in zip(moved.items(), ends, strict=True):
            estimates[c], slopes[c][batch.rows] = near, np.nan_to_num(end - start) / (far - near)
    return estimates, batches, errors, slopes


def _fit(
    estimates: dict[Coefficient, float], errors: Array, slopes: dict[Coefficient, Array], weights: Array
) -> dict[Coefficient, float]:
    felt = [c for c, own in slopes.items() if own.any()]
    if not felt:
        return {}
    low, high, start = np.array([(c.knob.low, c.knob.high, estimates[c]) for c in felt]).T
    matrix, span = np.array([slopes[c] for c in felt]), high - low
    best = descend(lambda points: errors + (low + span * points - start) @ matrix, weights, (start - low) / span)
    return dict(zip(felt, (low + span * best).tolist(), strict=True))
