"""The best rate that a design's limits allow, as a smooth figure, which is read between two whole batches."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from archmodels.metrics import LIMITED_TIMES
from explorer.engine.design import Design, evaluate_designs
from explorer.engine.evaluator import Engine

FACTORS = (0.25, 0.5, 0.7, 0.85, 0.93, 1.08, 1.18, 1.4, 2, 3, 4)  # of a design's batch
BOUNDED = {time: f"{time}_s" for time in LIMITED_TIMES} | {"memory_capacity": "memory_bytes_per_chip"}  # by reason

Row = Mapping[str, Any]


class Best(NamedTuple):
    row: Row  # of the best batch that was tried; with none that is feasible, of the smallest
    batch: float | None
    per_s: float | None


def best_rates(designs: Sequence[Design], rate: str, engine: Engine) -> list[Best]:
    """Of designs on one workload, each with a given batch and plan. Two evaluations serve them all."""
    tried: list[dict[int, Row]] = [{} for _ in designs]

    def with_batches(wanted: Sequence[set[int]]) -> list[Best]:
        pairs = [(place, batch) for place, own in enumerate(wanted) for batch in own - tried[place].keys()]
        some = [designs[place]._replace(values={**designs[place].values, "batch": batch}) for place, batch in pairs]
        for (place, batch), row in zip(pairs, evaluate_designs(some, engine), strict=True):
            tried[place][batch] = row
        return [_best([own[batch] for batch in sorted(own)], rate) for own in tried]

    # A batch of 1 shows whether any will do.
    owns = [int(design.values["batch"]) for design in designs]
    rough = with_batches([{1, x, *(_even(d, x * f) for f in FACTORS)} for d, x in zip(designs, owns, strict=True)])
    # A new tile may begin on the way to the limit, so the last batch before it is tried too.
    return with_batches([{_even(d, best.batch or 1)} for d, best in zip(designs, rough, strict=True)])


def _even(design: Design, batch: float) -> int:
    """Rounded down, so that every replica and every group of experts gets as many."""
    unit = int(design.values["data_parallel"]) * int(design.values["expert_parallel"])
    return int(min(max(batch // unit, 1) * unit, design.scenario.knobs["batch"].high))


def _best(rows: Sequence[Row], rate: str) -> Best:
    if not (feasible := [place for place, row in enumerate(rows) if row["feasible"]]):
        return Best(rows[0], None, None)
    top = max((rows[place] for place in feasible), key=lambda row: row[rate])
    best, last = Best(top, top["batch"], top[rate]), feasible[-1]
    if last + 1 == len(rows) or len(feasible) < 2 or rows[last + 1]["reason"] not in BOUNDED:
        return best
    before, within, beyond = rows[feasible[-2]], rows[last], rows[last + 1]
    used = within[BOUNDED[beyond["reason"]]]
    gained = (beyond["batch"] - within["batch"]) * (beyond["available"] - used) / (beyond["needed"] - used)
    # A batch's time is nearly straight in its size, where the rate is not.
    before_s, within_s = (row["batch"] / row[rate] for row in (before, within))
    edge_s = within_s + gained * max(within_s - before_s, 0) / (within["batch"] - before["batch"])
    edge = Best(within, within["batch"] + gained, (within["batch"] + gained) / edge_s)
    return max(best, edge, key=lambda each: each.per_s or 0)
