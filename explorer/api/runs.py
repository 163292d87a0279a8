"""Running a sweep, and the questions that a run on disk answers, finished or not."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from explorer.inputs.paths import PathLike, user_path
from explorer.results.objectives import FREE_CHIPS, find_column, parse_objectives
from explorer.results.record import Record
from explorer.results.sql import fetched, select

log = logging.getLogger(__name__)


class Run:
    """The results of a sweep. Only `designs` loads them all into memory."""

    def __init__(self, path: PathLike | Record) -> None:
        self._record = path if isinstance(path, Record) else Record(user_path(path))

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def path(self) -> Path:
        return self._record.store.path

    @property
    def manifest(self) -> dict[str, Any]:
        return self._record.manifest

    def designs(self, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """Every design in order of `design_id`, with all columns or only those named."""
        store = self._record.store
        known = store.schema().names
        names = known if columns is None else list(dict.fromkeys(find_column(c, known) for c in _listed(columns)))
        frame: pd.DataFrame = pa.concat_tables(store.read_part(part, names) for part in store.parts()).to_pandas()
        return frame

    def pareto(self, objectives: Sequence[str] | None = None, where: str | None = None) -> pd.DataFrame:
        """The front of each group, among the designs that meet the constraints and the SQL condition `where`.

        `objectives`, such as ["min latency_s", "max tokens_per_s"], replace the sweep's own.
        """
        frame: pd.DataFrame = front_by(
            self._record, None if objectives is None else _listed(objectives), where
        ).to_pandas()
        return frame

    def query(self, sql: str) -> pd.DataFrame:
        """The result of one DuckDB SELECT or PIVOT on the table `designs`."""
        with select(self._record.store, sql) as result:
            frame: pd.DataFrame = fetched(result.df)
        return frame

    def plot(
        self,
        x: str | None = None,
        y: str | None = None,
        out: PathLike | None = None,
        *,
        color: str | None = None,
        xlim: tuple[float, float] | None = None,
        ylim: tuple[float, float] | None = None,
        frame: str = "front",
        labels: Sequence[int] | None = None,
    ) -> Path:
        """Draws the designs, the front and the real chips as a png, svg or pdf, and returns the file's path.

        `color` is a column. An axis with no limits frames the front, or with `frame="all"` every design.
        `labels` are the ids of the designs to name, by default a few along the front.
        """
        # Matplotlib is slow to import, and most questions do not need it.
        from explorer.plot.picture import View, draw_run

        view = View(x, y, color, xlim, ylim, frame, labels)
        return draw_run(self._record, view, None if out is None else user_path(out))


def run(
    sweep: PathLike | Mapping[str, Any],
    out: PathLike | None = None,
    *,
    device: str = "auto",
    compile: str = "auto",
    cluster: str | None = None,
    calibration: PathLike | None = None,
    progress: Callable[[int, int], None] | None = None,
    trust_code: bool = False,
) -> Run:
    """Evaluates a shipped sweep or a sweep file into `out`, by default results/NAME.

    A folder that holds the same sweep is resumed; any other that is not empty is refused.
    `sweep` may also be a run's folder, which is then the default for `out`.
    `cluster` is the address of a Dask scheduler, or "local" for every GPU of this machine.
    `calibration` is a TOML file of coefficients and technology figures, which the manifest keeps.
    `progress` is called with the designs done and their total.
    `trust_code` lets a run's folder bring a family's file, which is a program.
    """
    from explorer.api.sweeps import run_sweep  # these import torch, which a stored run does not need
    from explorer.engine.evaluator import cpu_by_default
    from explorer.runner.chunks import Job
    from explorer.sweep.stored import open_sweep

    with cpu_by_default():
        resolved, folder = open_sweep(sweep, out, calibration, trust_code)
        return Run(run_sweep(Job(resolved, device, compile), folder, cluster, progress or (lambda done, total: None)))


def load(path: PathLike) -> Run:
    """Opens a run's folder."""
    return Run(open_run(path))


def open_run(path: PathLike, trust_code: bool = False) -> Record:
    record = Record(user_path(path), trust_code)
    for warning in record.folder_warnings():
        log.warning("%s", warning)
    return record


def front_by(record: Record, objectives: Sequence[str] | None, where: str | None) -> pa.Table:
    chosen = record.objectives if objectives is None else parse_objectives(objectives, record.is_number)
    if objectives is not None and any(objective.column == "area_mm2" for objective in chosen):
        with select(record.store, "SELECT min(chips) < max(chips) FROM designs") as result:
            if result.fetchall()[0][0]:
                log.warning(FREE_CHIPS)
    if chosen == record.objectives and not where:
        return record.front
    if record.sweep.get("keep") == "front":
        log.warning('%s was run with keep = "front", so this ranks only the few rows that it kept.', record.store.path)
    return record.rank(chosen, where)


def _listed(given: Sequence[str]) -> Sequence[str]:
    return [given] if isinstance(given, str) else given
