"""`batch = auto` for a system whose plans are set.

The limits bound the batch from above. Below that bound the rate may rise, fall or go in teeth, where one more sequence
starts a new tile, so a ladder of round batches is costed. Only those are spared that could not reach the rate even if
they took no longer than the smallest batch.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from archmodels.combinators import argmin, otherwise, scan, solve, where
from archmodels.pools.pool import MAX_BATCH
from archmodels.pools.system import System
from archmodels.step.cache_slots import cache_slots
from archmodels.step.planner import Scored
from archmodels.tensors import ceil_div, floor_div, pick

MAX_SEQUENCES = 2.0**14  # in one expert group of one replica
WAITING = 64  # times as many users as slots, at most, that keep a server's slots full
FEW_WAITING = 1.125  # likewise, at least
SHORT_SLOTS = 4  # times the usual slots, that short requests may fill where lengths have long tails
EDGE_TOLERANCE, SMALLEST_TOLERANCE = 0.001, 0.01  # of the batch
NEAR_BEST = 0.984  # of the best rate that was found, which leaves a little of the promised 2% for what was not
# Shares of a ladder's top. Its rungs are the roundest batches between each two, since a tile often ends at one.
COARSE = tuple(0.5 ** (step / 2) for step in range(2 * round(MAX_SEQUENCES * WAITING).bit_length()))
# It starts above the top, since a better tile may bring a larger batch back within the limits.
FINE = (1.14, 1.09, 1.045, 1.0, 0.97, 0.935, 0.89, 0.82, *COARSE[1:])
# The most that a plan is expected to gain at other batches than those at which it is screened.
TILE_GAIN, SERVER_GAIN = 1.2, 1.01
SCREENINGS = 3  # of a plan, at most. The last is at its largest batch
PER_TOKEN = ("tpot", "tpot_p99")  # the limits that a cap on random arrivals can keep


class Point(NamedTuple):
    batch: Tensor
    per_s: Tensor  # requests
    excess: Tensor
    least_latency_s: Tensor  # of any batch, as far as that is known

    def reaching(self, per_s: Tensor) -> Tensor:
        """No smaller batch can have this rate."""
        return per_s * self.least_latency_s


def _point(system: System, batch: Tensor) -> Point:
    columns = system.columns(batch)
    return Point(batch, columns["requests"] / columns["latency_s"], system.excess(columns), columns["latency_s"])


def _slots(system: System) -> Tensor:
    """Of one group."""
    problem, plan = system.pools[0].problem, system.at(0).plan
    most = floor_div(torch.full_like(plan.batch_groups, MAX_BATCH), plan.batch_groups).clamp(1, MAX_SEQUENCES)
    return cache_slots(problem, plan, most, problem.usable_bytes)


def crowd(system: System) -> Tensor:
    """The most users that are tried."""
    return (_slots(system) * system.at(0).plan.batch_groups * WAITING).clamp(max=MAX_BATCH)


def promised_per_s(system: System) -> Tensor:
    """A guess at the best rate, from the smallest and the largest batch, as if all were straight between them."""
    groups = system.at(0).plan.batch_groups
    lone, full = _point(system, groups), _point(system, _slots(system) * groups)
    share = torch.where(
        full.excess <= 1, 1.0, ((1 - lone.excess) / (full.excess - lone.excess)).nan_to_num(0.0).clamp(0, 1)
    )
    latency_s = torch.lerp(lone.least_latency_s, full.least_latency_s, share) * lone.excess.clamp(min=1) ** 3
    return torch.lerp(lone.batch, full.batch, share) / latency_s


def fastest(system: System, to_beat: Tensor) -> Point:
    """The batch with the highest rate within the limits, if that is above `to_beat`. With none, the smallest."""
    groups, slots = system.at(0).plan.batch_groups, _slots(system)
    lone = _point(system, groups)
    # Where one sequence in each group is already too many, some groups may go without.
    each_has_one, one = lone.excess <= 1, groups.new_ones(1)
    unit, room = torch.where(each_has_one, groups, 1.0), torch.where(each_has_one, slots, groups)

    def edge_within(low: Tensor, at_low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        found = solve(
            lambda n: _point(system, n * unit).excess - 1, low, high, at_low, tolerance=EDGE_TOLERANCE, whole=True
        )
        return found.low, found.at_low

    edge, over = edge_within(one, torch.where(each_has_one | (groups == 1), lone.excess - 1, torch.nan), room)
    if system.pools[0].problem.queue:
        most = torch.minimum(room * WAITING, floor_div(torch.full_like(unit, MAX_BATCH), unit))
        edge, over = edge_within(edge, over, torch.where((edge == room) & each_has_one, most, edge))
    best = _point(system, edge * unit)
    if system.pools[0].problem.queue:  # a few who wait hide the front end, and a crowd only lengthens the first burst
        few = torch.ceil(room * FEW_WAITING)
        other = otherwise(few >= edge, best, lambda: _point(system, few * unit))
        best = where((other.excess <= 1) & (other.per_s > best.per_s), other, best)
    best = best._replace(least_latency_s=lone.least_latency_s * each_has_one)

    def slowness(batch: Tensor, system: System) -> tuple[Tensor, Point]:
        point = _point(system, batch)
        return torch.where((point.excess <= 1) & (batch <= MAX_BATCH), 1 / point.per_s, torch.inf), point

    shares = COARSE if system.pools[0].problem.queue else FINE  # a server's steps are of many sizes, and have no teeth
    lowest = torch.where(over <= 0, best.reaching(torch.maximum(best.per_s, to_beat)), torch.inf)
    score, rung = _down_the_ladder(slowness, shares, system, torch.minimum(edge, room + 1) * unit, unit, lowest)
    return where(score.isfinite() & (rung.per_s > best.per_s), rung, best)._replace(
        least_latency_s=best.least_latency_s
    )


def smallest(system: System, best: Point) -> Tensor:
    """The smallest batch with nearly the best one's rate."""
    groups, per_s = system.at(0).plan.batch_groups, NEAR_BEST * best.per_s
    unit, lowest = torch.where(best.batch > groups, groups, 1.0), best.reaching(per_s)

    def size(batch: Tensor, system: System, per_s: Tensor) -> tuple[Tensor, Tensor]:
        point = _point(system, batch)
        return torch.where((point.excess <= 1) & (point.per_s >= per_s), batch, torch.inf), batch

    def surplus(units: Tensor) -> Tensor:
        """In users. It is nearly straight, since the latency is."""
        point = _point(system, units * unit)
        return torch.where(point.excess <= 1, (1 - per_s / point.per_s) * point.batch, -point.batch)

    is_feasible = best.excess <= 1
    lowest = torch.where(is_feasible & (best.batch > groups), lowest, torch.where(is_feasible, 0.0, torch.inf))
    score, rung = _down_the_ladder(size, COARSE, system, best.batch, unit, lowest, per_s)
    high = ceil_div(torch.where(score.isfinite(), rung, best.batch), unit)
    low = torch.minimum(torch.maximum(floor_div(lowest, unit), torch.floor(high * COARSE[2])), high)
    found = solve(surplus, low.clamp(min=1), high, tolerance=SMALLEST_TOLERANCE, whole=True)
    return found.high * unit


class _Screening(NamedTuple):
    batch: Tensor  # to be tried next
    is_near: Tensor
    is_known: Tensor
    turn: Tensor


def may_beat(system: System, batch: Tensor, per_s: Tensor) -> Tensor:
    """Whether its plan is worth a search, beside a rival that has this rate at this batch."""
    groups, waits = system.at(0).plan.batch_groups, bool(system.pools[0].problem.queue)
    most = (_slots(system) * groups * (WAITING if waits else 1)).clamp(max=MAX_BATCH)
    gain = SERVER_GAIN if waits else TILE_GAIN

    def tried(last: _Screening) -> _Screening:
        """No batch below the next one has that rate, since none is quicker than this one."""
        point = _point(system, last.batch)
        is_near, needed = point.per_s * gain > per_s, ceil_div(point.reaching(per_s).ceil() + 1, groups) * groups
        is_known = is_near | (point.excess > 1) | (last.batch >= most)
        return _Screening(
            torch.where(last.turn + 2 < SCREENINGS, needed.minimum(most), most), is_near, is_known, last.turn + 1
        )

    is_fed = system.prompts_per_s * NEAR_BEST**0.25 > per_s
    first = torch.where(batch > groups, ceil_div(batch, groups) * groups, batch).minimum(most)
    start = _Screening(first, is_fed & ~is_fed, ~is_fed, first.new_zeros(1))
    return scan(tried, start, SCREENINGS, lambda last: last.is_known).is_near


def best_cap(system: System) -> Tensor:
    """With random arrivals the batch is only a cap. The largest that keeps `tpot_s` leaves the least wait."""
    groups, slots = system.at(0).plan.batch_groups, _slots(system)
    if system.pools[0].problem.work.lengths.longest_tokens is not None:
        slots = torch.minimum(slots * SHORT_SLOTS, floor_div(torch.full_like(groups, MAX_BATCH), groups))

    def over(units: Tensor) -> Tensor:
        return system.lateness(system.columns(units * groups), PER_TOKEN) - 1

    found = solve(over, slots.new_ones(1), slots, tolerance=SMALLEST_TOLERANCE, whole=True)
    return torch.where(found.at_low <= 0, found.low, slots) * groups


def _down_the_ladder(
    cost: Callable[..., Scored],
    shares: Sequence[float],
    system: System,
    top: Tensor,
    unit: Tensor,
    lowest: Tensor,
    *context: Any,
) -> Scored:
    """The least `cost(batch, system, *context)` over the rungs below `top`, down to `lowest`."""

    def rung(number: Tensor, top: Tensor, unit: Tensor, stages: Tensor) -> Tensor:
        """0 where no whole batch lies between its two shares."""
        low, high = (torch.ceil(top / unit * pick(shares, number + end)) for end in (1, 0))
        grain = torch.where(high - low >= stages, stages, 1.0)  # which adds one to every microbatch
        step = grain * torch.exp2(torch.floor(torch.log2(((high - low) / grain).clamp(min=1)) + 1e-9))
        rounder, found = (floor_div(high - 1, each) * each for each in (2 * step, step))
        return torch.where(rounder >= low, rounder, found) * unit * (high > low)

    return argmin(
        lambda number, ladder, lowest, *rest: cost(rung(number, *ladder), *rest),
        torch.where(lowest < top, len(shares) - 1.0, torch.zeros_like(top)),
        *((top, unit, system.at(0).plan.pipeline_parallel), lowest, system, *context),
        allowed=lambda number, ladder, lowest, *_: rung(number, *ladder) >= lowest.clamp(min=1),
    )
