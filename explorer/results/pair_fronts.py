"""The fronts of every pair of many objectives, from one pass over a run and one sort for each objective."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from archmodels.metrics import METRICS
from explorer.results.objectives import Objective
from explorer.results.record import Record

ROWS_AT_ONCE = 60_000
MEMBERSHIPS_PER_DESIGN = 60  # of the limit on designs: the mean number of fronts that one may be on
NULL = np.iinfo(np.int64).max

Ids = NDArray[np.int64]


class PairFronts(NamedTuple):
    objectives: list[Objective]
    ids: list[list[Ids]]  # [i][j], for j up to i: the front of those two objectives


def objective_of(record: Record, column: str) -> Objective | None:
    """As the sweep ranks the column, or else as its metric is declared. None for a knob or a column of the user's."""
    if own := next((objective for objective in record.objectives if objective.column == column), None):
        return own
    names = [column, *(column.removeprefix(f"{label}_") for label in record.sweep.get("weights", ()))]
    better = next((METRICS[name].better for name in names if name in METRICS), None)
    return Objective(better, column) if better and column not in record.sweep["columns"] else None


def pair_fronts(
    batches: Iterable[pd.DataFrame], objectives: Sequence[Objective], group_by: Sequence[str], max_designs: int
) -> PairFronts:
    """Each is what `streamed_front` finds. An objective is left out if its fronts with earlier ones do not fit."""
    found, held = PairFronts(list(objectives), []), pd.DataFrame()
    for batch in batches:
        for start in range(0, len(batch), ROWS_AT_ONCE):
            rows = batch.iloc[start : start + ROWS_AT_ONCE]
            rows = (pd.concat([held, rows]) if len(held) else rows).sort_values("design_id")
            found, is_held = _among(rows, found.objectives, group_by, max_designs)
            held = rows[is_held]
    return found if found.ids else PairFronts([], [])


def _among(
    rows: pd.DataFrame, objectives: Sequence[Objective], group_by: Sequence[str], max_designs: int
) -> tuple[PairFronts, NDArray[np.bool_]]:
    """Also says which rows are on any front."""
    groups = rows.groupby(list(group_by), dropna=False).ngroup().to_numpy(np.int64) if group_by else 0
    offsets, ids = groups * len(rows), rows["design_id"].to_numpy(np.int64)
    found, is_held, memberships = PairFronts([], []), np.zeros(len(rows), dtype=bool), 0
    heights = np.empty((len(objectives), len(rows)), dtype=np.int64)
    for objective in objectives:
        costs = rows[objective.column].to_numpy(np.float64, na_value=np.nan) * objective.sign
        known, ranks = np.flatnonzero(np.isfinite(costs)), np.unique(costs, return_inverse=True)[1]
        # Each group lies to the right of the one before and below it, so none beats another's designs.
        across, count = ranks + offsets, len(found.objectives) + 1
        heights[count - 1] = np.where(np.isfinite(costs), ranks - offsets, NULL)
        order = known[np.argsort(across[known], kind="stable")]
        fronts = [_lowest_so_far(order, across, own) for own in heights[:count]]
        with_these, more = is_held.copy(), sum(map(len, fronts))
        with_these[np.concatenate(fronts)] = True
        if with_these.sum() <= max_designs and memberships + more <= MEMBERSHIPS_PER_DESIGN * max_designs:
            is_held, memberships = with_these, memberships + more
            found.objectives.append(objective)
            found.ids.append([ids[front] for front in fronts])
    return found, is_held


def _lowest_so_far(order: Ids, across: Ids, heights: Ids) -> Ids:
    """The rows that are lower than all to their left, and than all as far across. Of exact ties, the first."""
    lowest = np.minimum.accumulate(heights[order])
    records: Ids = order[lowest < np.concatenate([[NULL], lowest[:-1]])]
    return records[np.flatnonzero(np.diff(across[records], append=NULL))]
