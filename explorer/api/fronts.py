"""A run's front, by its own objectives or by others."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from explorer.analysis.diagnosis import why_empty
from explorer.analysis.near_best import near_best, parse_margin
from explorer.inputs.errors import InputError
from explorer.progress import step
from explorer.results.objectives import FREE_CHIPS, Objective, find_number_column, parse_objectives
from explorer.results.record import Record
from explorer.results.sql import select
from explorer.views.fronts import show_front
from explorer.views.page import Page

MAX_ROWS_SHOWN = 200

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Front:
    rows: pa.Table
    _record: Record
    _objectives: tuple[Objective, ...]
    _where: str | None
    _margin: float | None = None  # where each row is the least of those that near the best
    _added: Sequence[str] = ()

    @property
    def why_empty(self) -> str | None:
        if len(self.rows):
            return None
        if self._margin is not None and self._record.counts().meeting_constraints:
            return f"No design has the {self._pick}. Widen --within or --where."
        return why_empty(self._record)

    @property
    def _pick(self) -> str:
        *near, least = (objective.column for objective in self._objectives)
        return f"least {least} within {100 * (self._margin or 0):g}% of the best {', '.join(near)}"

    @property
    def page(self) -> Page:
        """Its notes on each winner query the run, so it is made only when it is asked for."""
        page = Page()
        if cause := self.why_empty:
            page.say(cause)
            return page
        if self._margin is None:
            page.heading(f"{len(self.rows):,} on the front of {', '.join(map(str, self._objectives))}")
        else:
            page.heading(f"The {self._pick}" + " in each group" * bool(self._record.group_by))
        shown = (self._record, self.rows, self._objectives)
        show_front(page, *shown, max_rows=MAX_ROWS_SHOWN, added=self._added, where=self._where, within=self._margin)
        return page

    def __repr__(self) -> str:
        return f"<a front of {len(self.rows):,} designs in {self._record.store.path}>"

    def _repr_html_(self) -> str:
        return self.page.html()


def front_of(
    record: Record,
    objectives: Sequence[str] | None,
    where: str | None,
    within: str | float | None,
    smallest: str | None,
    *,
    with_confidence: bool,
) -> Front:
    if (within is None) != (smallest is None):
        raise InputError("--within and --smallest go together, as in: --within 5% --smallest cost_usd")
    ranked = record.objectives if objectives is None else parse_objectives(objectives, record.is_number)
    if smallest is None:
        front = Front(_ranked(record, ranked, where, are_given=objectives is not None), record, ranked, where)
        return _with_confidence(front) if with_confidence and len(front.rows) else front
    if with_confidence:
        raise InputError("--confidence judges a front, and --smallest picks single designs. Give one.")
    margin, column = parse_margin(str(within)), find_number_column(smallest, record.is_number, "--smallest")
    near = [objective for objective in ranked if objective.column != column][: None if objectives else 1]
    if not near:
        raise InputError(f"{column} is the only objective. Name what must be nearly the best with --objective.")
    rows = near_best(record, near, margin, column, where)
    return Front(rows, record, (*near, Objective("min", column)), where, margin)


def _ranked(record: Record, objectives: tuple[Objective, ...], where: str | None, *, are_given: bool) -> pa.Table:
    if are_given and any(objective.column == "area_mm2" for objective in objectives):
        with select(record.store, "SELECT min(chips) < max(chips) FROM designs") as result:
            if result.fetchall()[0][0]:
                log.warning(FREE_CHIPS)
    if objectives == record.objectives and not where:
        return record.front
    if record.sweep.get("keep") == "front":
        log.warning('%s was run with keep = "front", so this ranks only the few rows that it kept.', record.store.path)
    return record.rank(objectives, where)


def _with_confidence(front: Front) -> Front:
    from explorer.analysis.confidence import confidence  # these import torch
    from explorer.analysis.stored_designs import StoredDesigns
    from explorer.engine.evaluator import cpu_by_default

    with cpu_by_default(), step("confidence", "designs") as progress:
        run, rows = StoredDesigns(front._record), front.rows
        designs, goals = list(map(run.design, rows.to_pylist())), replace(run.goals, objectives=front._objectives)
        columns = confidence(rows.to_pandas(), designs, goals, progress=progress)
    for name in columns.columns:
        rows = rows.append_column(name, pa.array(columns[name], from_pandas=True))
    return replace(front, rows=rows, _added=columns.columns.tolist())
