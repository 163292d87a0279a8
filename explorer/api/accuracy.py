"""The models held against files of measurements."""

import os
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from explorer.analysis.accuracy import fit as fitting
from explorer.analysis.accuracy.coverage import as_toml, coverage, evidence_table, row_intervals
from explorer.analysis.accuracy.held_out import held_out
from explorer.analysis.accuracy.measurements import Measurement, find_column, read_measurements
from explorer.analysis.accuracy.prediction import Predictions, predict
from explorer.analysis.accuracy.scores import measured_values, relative_errors, summary
from explorer.api.answers import Facts, listed
from explorer.catalog.calibration import read_calibration, write_calibration
from explorer.engine.evaluator import cpu_by_default
from explorer.inputs.errors import InputError, one_of
from explorer.inputs.paths import PathLike, user_path, write_output
from explorer.progress import working
from explorer.views.accuracy import BEFORE, ERROR, HELD_OUT, calibration_page, evidence_page, validation_page

Files = PathLike | Sequence[PathLike]


@working("validate")
@cpu_by_default()
def validate(
    files: Files,
    out: PathLike | None = None,
    *,
    calibration: PathLike | None = None,
    by: Sequence[str] = (),
    only: Sequence[str] = (),
    skip: Sequence[str] = (),
    leave_out: str | None = None,
) -> Facts:
    """The error of each row's prediction, and of groups of them. `out` is a picture to draw.

    `by` names more columns to group by, and `only` and `skip` hold "COLUMN=VALUE".
    With `leave_out="preset"`, each chip is predicted by a fit to the others.
    """
    paths = _paths(files)
    rows = read_measurements(paths, listed(only), listed(skip))
    columns = [find_column(name, rows) for name in listed(by)]
    if leave_out is not None and leave_out.strip().lower() != "preset":
        raise InputError(f"--leave-out takes only preset, not {leave_out!r}. To drop some rows, use --skip.")
    found = (predict if leave_out is None else fitting.leave_each_chip_out)(rows, read_calibration(calibration))
    scores = summary(rows, {ERROR: found.values}, columns)
    errors, intervals = 100 * relative_errors(found.values, measured_values(rows)), row_intervals(found)
    results = [
        {"file": row.path, "line": row.line, **{name: row.label(name) for name in ("preset", "workload", "metric")}}
        | {"measured": row.measured, "predicted": value, "pct_error": error, "reason": found.reasons.get(place)}
        | {"low": intervals[place, 0], "high": intervals[place, 1]}
        for place, (row, value, error) in enumerate(zip(rows, found.values.tolist(), errors.tolist(), strict=True))
    ]
    if picture := None if out is None else user_path(out):
        from explorer.plot.accuracy import draw_accuracy  # Matplotlib is slow to import

        title = f"{', '.join(dict.fromkeys(path.name for path in paths))}: {scores[ERROR]:.1f}% mean absolute error"
        draw_accuracy(
            pd.DataFrame(results), title + ", with each chip predicted from the others" * bool(leave_out), picture
        )
    result = scores | {"coverage": coverage(rows, found.values, intervals), "picture": picture, "rows": results}
    return Facts(result, validation_page(result, _unpredicted(rows, found), leaves_out=bool(leave_out)))


@working("evidence")
@cpu_by_default()
def evidence(files: Files, out: PathLike, *, only: Sequence[str] = (), skip: Sequence[str] = ()) -> Facts:
    """The errors on rows that no fit saw, by family and kind of operator. They are written to `out` as TOML."""
    rows, path = read_measurements(_paths(files), listed(only), listed(skip)), _spared(files, out)
    if not (table := evidence_table(rows, held_out(rows))):
        raise InputError("no row has a prediction of a time, a rate or an energy. archsweep validate says why.")
    write_output(path, as_toml(table))
    result = {"path": path, "families": table}
    return Facts(result, evidence_page(result))


@working("calibrate")
@cpu_by_default()
def calibrate(
    files: Files,
    out: PathLike,
    *,
    calibration: PathLike | None = None,
    by: Sequence[str] = (),
    only: Sequence[str] = (),
    skip: Sequence[str] = (),
    fit: Sequence[str] = (),
) -> Facts:
    """Fits coefficients to the measurements, and writes them to `out` as a calibration.

    `fit` holds "software", "chip", "family", or the names of coefficients. It is the first two unless it is given.
    """
    rows = read_measurements(_paths(files), listed(only), listed(skip))
    columns, path = [find_column(name, rows) for name in listed(by)], _spared(files, out)
    wanted = [one_of(name, fitting.FITTABLE, what="thing to fit") for name in listed(fit)]
    found = fitting.fit(rows, read_calibration(calibration), wanted)
    write_calibration(found.calibration, path)
    scores = summary(rows, {BEFORE: found.before.values, HELD_OUT: found.held_out, ERROR: found.after}, columns)
    fitted = [
        {"of": c.owner, "name": c.knob.name, "value": value, "unit": c.knob.unit}
        | {"at_bound": value in (c.knob.low, c.knob.high)}
        for c, value in found.values.items()
    ]
    result = scores | {"path": path, "coefficients": fitted}
    return Facts(result, calibration_page(result, _unpredicted(rows, found.before)))


def _paths(files: Files) -> list[Path]:
    if not (paths := list(map(user_path, [files] if isinstance(files, str | os.PathLike) else files))):
        raise InputError("files is empty: give at least one file of measurements.")
    return paths


def _spared(files: Files, out: PathLike) -> Path:
    if (path := user_path(out)).exists() and any(map(path.samefile, _paths(files))):
        raise InputError(f"{out} holds the measurements. Give another --out.")
    return path


def _unpredicted(rows: Sequence[Measurement], found: Predictions) -> list[tuple[str, str]]:
    return [(f"{rows[at].path}, line {rows[at].line}", reason) for at, reason in sorted(found.reasons.items())]
