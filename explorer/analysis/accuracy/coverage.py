"""Measurements against intervals: each row's own, and the table of errors that all intervals come from."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from archmodels.families.catalog import bottlenecks_with
from archmodels.presets.calibration import Calibration
from explorer.analysis.accuracy.descent import Array
from explorer.analysis.accuracy.measurements import Measurement
from explorer.analysis.accuracy.prediction import Batch, Predictions, batches_of
from explorer.analysis.accuracy.scores import measured_values
from explorer.analysis.evidence import FEWEST_ROWS, Table
from explorer.analysis.intervals import RESULTS, Basis, basis_of, bounds
from explorer.engine.time_shares import time_shares
from explorer.progress import counted

TAIL = 0.05  # on each side
LEAST_ERROR = 0.05  # on each side: about what two runs of one measurement differ by
HEADER = """\
# Written by `archsweep evidence`. For each family and kind of operator: the rows behind it, and the natural logarithms
# by which 5% of them lay below and 5% above a prediction that had not seen them. `bottlenecks` limit ten rows or more.
"""


def row_bases(found: Predictions) -> dict[int, Basis]:
    """By place, for the rows that have a prediction of a time, a rate or an energy."""
    bases = {}
    for batch in counted(found.batches, "groups given intervals"):
        if batch.metric in RESULTS and np.isfinite(found.values[batch.rows]).any():
            spans = time_shares(batch.scenario, batch.designs, len(batch.rows))
            for place, values, own in zip(batch.rows.tolist(), _values(batch), spans, strict=True):
                if np.isfinite(found.values[place]):
                    bases[place] = basis_of(batch.scenario.preset.family.name, values, own)
    return bases


def _values(batch: Batch) -> Iterator[dict[str, object]]:
    """Each row's knobs that its interval depends on. As in the models, `serving=auto` waits where it has a cause to."""
    knobs, count = batch.scenario.knobs, len(batch.rows)
    names = [knob.name for knob in batch.scenario.preset.family.knobs] + ["requests_per_s"]
    codes = {name: batch.designs[name].expand(count).tolist() for name in names if name in batch.designs}
    if "serving" in knobs:
        given = batch.designs["serving"].expand(count).tolist()
        is_auto = batch.metric.startswith("ttft") and "auto" in map(knobs["serving"].decode, given)
        codes["serving"] = np.nan_to_num(batch.columns(["serving"], {})[0, 0]).tolist() if is_auto else given
    return ({name: knobs[name].decode(own[at]) for name, own in codes.items()} for at in range(count))


def row_intervals(found: Predictions) -> Array:
    """[rows, 2]; NaN where a row has none."""
    metrics = {place: batch.metric for batch in found.batches for place in batch.rows.tolist()}
    intervals = np.full((len(found.values), 2), np.nan)
    for place, basis in row_bases(found).items():
        if error := basis.error(metrics[place]):
            intervals[place] = bounds(metrics[place], found.values[place], error)
    return intervals


def coverage(rows: Sequence[Measurement], predicted: Array, intervals: Array) -> float | None:
    """The share of rows that lie in their intervals. One with no prediction lies outside; an area is not counted."""
    (low, high), measured = intervals.T, measured_values(rows)
    judged = np.isfinite(low) | ~np.isfinite(predicted)
    return float(((low <= measured) & (measured <= high))[judged].mean()) if judged.any() else None


def evidence_table(rows: Sequence[Measurement], unseen: Array) -> Table:
    """From predictions by fits that had not seen their rows. A row counts for each kind by its share of the time."""
    found = Predictions(batches_of(rows, Calibration(), False)[0], unseen, {})
    bases, units = row_bases(found), Counter[tuple[str, str]]()
    errors = np.log(measured_values(rows) / unseen)
    samples = defaultdict(list)
    for batch in found.batches:
        preset = batch.scenario.preset
        family, words = preset.family, list(bottlenecks_with(*preset.outside_families))
        codes = batch.columns(["bottleneck"], {}).ravel()
        units.update((family.name, words[int(code)]) for code in codes[np.isfinite(codes)])
        for place in batch.rows.tolist():
            if place in bases and np.isfinite(errors[place]):
                error = -errors[place] if RESULTS[batch.metric][1] else errors[place]
                for kind, share in bases[place].shares(batch.metric).items():
                    samples[family.name, kind].append((error, share))
    table: dict[str, dict[str, object]] = {}
    for (name, kind), sample in sorted(samples.items()):
        own, shares = np.array(sample).T
        if count := round(shares.sum()):
            low, high = np.quantile(own, [TAIL, 1 - TAIL], weights=shares, method="inverted_cdf")
            below, above = (round(max(float(side), LEAST_ERROR), 2) for side in (-low, high))
            tested = sorted(unit for (of, unit), times in units.items() if of == name and times >= FEWEST_ROWS)
            table.setdefault(name, {"bottlenecks": tested})[kind] = {"rows": count, "below": below, "above": above}
    return table


def as_toml(table: Table) -> str:
    def text(value: object) -> str:
        if isinstance(value, dict):
            return "{ " + ", ".join(f"{name} = {number}" for name, number in value.items()) + " }"
        return json.dumps(value)

    return HEADER + "".join(
        f"\n[{family}]\n" + "".join(f"{name} = {text(value)}\n" for name, value in own.items())
        for family, own in table.items()
    )
