"""Running a sweep, and the questions that a run on disk answers, finished or not."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from explorer.analysis.diagnosis import why_empty
from explorer.analysis.front_moves import front_moves
from explorer.analysis.trust import trust_in
from explorer.api.answers import Facts, listed
from explorer.api.fronts import Front, front_of
from explorer.api.table import Table
from explorer.inputs.errors import InputError
from explorer.inputs.paths import PathLike, is_file, user_path
from explorer.progress import working
from explorer.results.objectives import find_column
from explorer.results.record import Record
from explorer.results.sql import Answer, fetched, select
from explorer.results.store import MANIFEST
from explorer.views.runs import moves_page, summary_page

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

    def _repr_html_(self) -> str | None:
        return self.summary().page.html() if self._record.store.parts() else None

    def summary(self) -> Facts:
        """Its counts of designs, its files and its front, as the command `run` ends with them."""
        record, store = self._record, self._record.store
        files = {"designs": store.parts_path, "front": store.front_path, "picture": store.picture_path}
        files |= {"studies": store.studies_path} if store.studies_path.exists() else {}
        rows = record.front.to_pylist()
        facts = {"name": record.sweep["name"], "path": store.path, **record.counts()._asdict(), "files": files}
        facts |= {"front": rows, "why_empty": None if rows else why_empty(record)}
        facts["trust"] = trust_in(record, rows if len(record.objectives) == 1 else [], record.objectives)
        return Facts(facts, summary_page(record, facts))

    def designs(self, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """Every design in order of `design_id`, with all columns or only those named."""
        store = self._record.store
        known = store.schema().names
        names = known if columns is None else list(dict.fromkeys(find_column(c, known) for c in listed(columns)))
        frame: pd.DataFrame = pa.concat_tables(store.read_part(part, names) for part in store.parts()).to_pandas()
        return frame

    def pareto(self, objectives: Sequence[str] | None = None, where: str | None = None, **options: Any) -> pd.DataFrame:
        """The rows of `front`, which takes the same arguments."""
        frame: pd.DataFrame = self.front(objectives, where, **options).rows.to_pandas()
        return frame

    @working("pareto")
    def front(
        self,
        objectives: Sequence[str] | None = None,
        where: str | None = None,
        *,
        within: str | float | None = None,
        smallest: str | None = None,
        confidence: bool = False,
    ) -> Front:
        """The front of each group, among the designs that meet the constraints and the SQL condition `where`.

        `objectives`, such as ["min latency_s", "max tokens_per_s"], replace the sweep's own. `within="5%"` and
        `smallest` pick the design with the least of that column among those that near the best. `confidence` adds
        each design's intervals, and its chance of staying on the front.
        """
        given = None if objectives is None else listed(objectives)
        return front_of(self._record, given, where, within, smallest, with_confidence=confidence)

    @working("query")
    def query(self, sql: str) -> pd.DataFrame:
        """The result of one DuckDB SELECT or PIVOT on the table `designs`."""
        with select(self._record.store, sql) as result:
            frame: pd.DataFrame = fetched(result.df)
        return frame

    @contextmanager
    def stream(self, sql: str) -> Iterator[Answer]:
        """The same result a piece at a time, with its `head`, its `count()` and its `frames()`."""
        with select(self._record.store, sql) as result:
            with working("query"):
                answer = Answer(result)
            yield answer

    @working("plot")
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

    # What follows evaluates designs again, and so imports torch, which the other questions do not need.

    @working("report")
    def report(self, out: PathLike | None = None, *, budget_s: float | None = None) -> Path:
        """Writes one interactive HTML file, and returns its path. `budget_s` bounds the time of its analyses."""
        from explorer.engine.evaluator import cpu_by_default
        from explorer.report.page import write_report

        with cpu_by_default():
            return write_report(self._record, None if out is None else user_path(out), budget_s)

    @working("explain")
    def explain(
        self,
        design_id: int | str,
        *,
        objectives: Sequence[str] | None = None,
        out: PathLike | None = None,
        timeline: PathLike | None = None,
    ) -> Table:
        """As `explorer.explain`, with the sweep's objectives and with steps along its axes."""
        from explorer.api.decisions import explained
        from explorer.api.inquiries import of_run

        return explained(of_run(self._record, [design_id], objectives), out, timeline)

    @working("compare")
    def compare(self, *others: "Run | int | str") -> Table:
        """Given another run, a row for each design on either front, with how it moved and why.

        Given ids of designs, and presets to run their workload, it is as `explorer.compare`.
        """
        if len(others) == 1 and isinstance(other := others[0], Run):
            moves = front_moves(self._record, other._record)
            details = moves._asdict() | {"objectives": list(map(str, moves.objectives))}
            return Table.of(moves.designs, None, details, moves_page(self._record, other._record, moves))
        if len(others) < 2 or any(isinstance(each, Run) for each in others):
            raise InputError("compare takes one other run, or two or more designs, as in compare(12, 57, 'tpu-v4').")
        from explorer.api.decisions import compared
        from explorer.api.inquiries import of_run

        return compared(of_run(self._record, others))

    @working("save")
    def save(self, design_id: int | str, out: PathLike | None = None) -> Facts:
        """Writes a design as a preset file. It gives the `path`, and `commands` that evaluate it as the run did."""
        from explorer.api.inquiries import saved

        return saved(self._record, design_id, out)

    @working("verify")
    def verify(self, limit: int = 16, *, timeline: PathLike | None = None) -> Facts:
        """As `explorer.verify`, for up to `limit` designs along the front. 0 takes them all."""
        from explorer.analysis.verify import verify_run
        from explorer.api.checks import verified

        if limit < 0:
            raise InputError(f"limit is {limit}. Give a number of designs, or 0 for all.")
        return verified(lambda: verify_run(self._record, limit), timeline)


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
    """Evaluates a shipped sweep, a sweep file or a dictionary of the same shape into `out`, by default results/NAME.

    A folder that holds the same sweep is resumed; any other that is not empty is refused.
    `sweep` may also be a run's folder, which is then the default for `out`.
    `cluster` is the address of a Dask scheduler, or "local" for every GPU of this machine.
    `calibration` is a TOML file of coefficients and technology figures, which the manifest keeps.
    `progress` is called with the designs done and their total, in place of showing them.
    `trust_code` lets a run's folder bring a family's file, which is a program.
    """
    with nullcontext(progress) if progress else working("run", "designs") as report:
        from explorer.api.sweeps import run_sweep  # it imports torch

        return Run(run_sweep(sweep, out, device, compile, cluster, calibration, report, trust_code))


def load(path: PathLike, *, trust_code: bool = False) -> Run:
    """Opens a run's folder. `trust_code` lets it bring a family's file, which is a program."""
    record = Record(user_path(path), trust_code)
    for warning in record.folder_warnings():
        log.warning("%s", warning)
    return Run(record)


def is_run(given: object) -> bool:
    return isinstance(given, str | os.PathLike) and is_file(user_path(given) / MANIFEST)
