"""Which of a run's designs a report holds, chosen in memory that does not grow with the run."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from explorer.progress import step
from explorer.results.front import evenly_spaced
from explorer.results.objectives import Objective
from explorer.results.pair_fronts import PairFronts, objective_of, pair_fronts
from explorer.results.record import Record
from explorer.results.sql import fetch_rows, quoted, select
from explorer.results.store import with_ids

MAX_FIGURES = 560_000  # results that are no whole numbers, each of which takes up to 11 bytes of the file
MAX_FRONT_DESIGNS, MAX_SAMPLED_DESIGNS, MAX_PAIRED_DESIGNS = 5000, 3000, 10_000
MAX_PAIRING_WORK = 4e8  # stored designs times objectives squared, which takes some seconds
# The axes that are asked for most, and so have their fronts first where not all can.
USUAL_AXES = (
    *("latency_s", "energy_j", "cost_usd", "power_w", "area_mm2", "tokens_per_s", "usd_per_million_tokens"),
    *("tokens_per_s_per_user", "ttft_s", "tpot_s", "energy_per_token_j", "samples_per_s", "silicon_mm2"),
    *("peak_power_w", "chips", "utilization"),
)

Row = dict[str, Any]


class Held(NamedTuple):
    front: list[Row]  # the sweep's own
    chips: list[Row]  # its presets, unchanged
    paired: list[Row]  # on the fronts of other axes, the most usual first
    sampled: list[Row]
    sampled_ids: set[int]  # some of which are among the others
    fronts: PairFronts


def held_by(record: Record) -> Held:
    sample = sample_of(record, list(record.is_number), MAX_SAMPLED_DESIGNS)
    filled = [name for name in sample.column_names if min(_nulls(sample[name]), _nulls(record.front[name])) < 1]
    figures = sum(sample[name].type == pa.float64() and len(sample[name].unique()) > 100 for name in filled)
    room = MAX_FIGURES // max(figures, 1)
    front = record.front.take(pa.array(evenly_spaced(len(record.front), min(MAX_FRONT_DESIGNS, room // 2)), pa.int64()))
    sample = sample.slice(0, room // 4)
    with step("fronts of other axes"):
        fronts = _fronts(record, filled, min(MAX_PAIRED_DESIGNS, room - len(front)))
    paired = dict.fromkeys(design_id for own in fronts.ids for ids in own for design_id in ids.tolist())
    on_front, sampled = set(front["design_id"].to_pylist()), set(sample["design_id"].to_pylist())
    # A design that the file has no room to mark as the front's must not pass for a beaten one.
    sampled -= set(record.front["design_id"].to_pylist())
    ids = [design_id for design_id in paired if design_id not in on_front]
    sql = f"SELECT * FROM designs WHERE design_id IN ({', '.join(map(str, ids)) or 'NULL'})"
    with select(record.store, sql) as result:
        others = with_ids(result.to_arrow_table(), ids)
    chips = [dict(row) for row in record.manifest["real_chips"] if row["feasible"]]
    return Held(
        _rows(front), chips, _rows(others), _rows(with_ids(sample, sorted(sampled - paired.keys()))), sampled, fronts
    )


def sample_of(record: Record, columns: Sequence[str], most: int) -> pa.Table:
    """Feasible designs in a fixed random order: all of them, or about `most`."""
    [counted] = fetch_rows(record.store, "SELECT count(*) AS designs FROM designs WHERE feasible")
    stride = max(1, math.ceil(counted["designs"] / most))
    sql = f"SELECT {', '.join(map(quoted, columns))} FROM designs WHERE feasible AND hash(design_id) % {stride} = 0"
    with select(record.store, f"{sql} ORDER BY hash(design_id)") as result:
        return result.to_arrow_table()


def _fronts(record: Record, filled: Sequence[str], max_designs: int) -> PairFronts:
    """A column of the user's may be better either way, and has fronts for both."""
    derived, objectives = record.sweep["columns"], list[Objective]()
    names = [*(objective.column for objective in record.objectives), *USUAL_AXES, *derived, *filled]
    for name in (name for name in dict.fromkeys(names) if name in filled and record.is_number[name]):
        if objective := objective_of(record, name):
            objectives.append(objective)
        elif name in derived:
            objectives += [Objective("max", name), Objective("min", name)]
    [counted] = fetch_rows(record.store, "SELECT count(*) AS designs FROM designs WHERE meets_constraints")
    del objectives[math.isqrt(int(MAX_PAIRING_WORK / max(counted["designs"], 1))) :]
    if len(objectives) <= 2:  # the sweep's own front is known
        return PairFronts([], [])
    with record.ranked_batches(objectives) as batches:
        return pair_fronts(batches, objectives, record.group_by, max_designs)


def _nulls(column: pa.ChunkedArray) -> float:
    return float(column.null_count / len(column)) if len(column) else 1.0


def _rows(table: pa.Table) -> list[Row]:
    """Without the columns of other families and workloads, which are half of them all."""
    return list(table.select([name for name in table.column_names if _nulls(table[name]) < 1]).to_pylist())
