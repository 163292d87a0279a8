"""An FFN pool beside the others: its plan and count, and the microbatches that pass between it and attention.

It is chosen in turn with the other pools. Its plan changes nothing but a decode step's waits, so its plans are compared
by those alone, and only the best of each size is costed under the real load.
"""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.combinators import argmin, otherwise, scan, where
from archmodels.knobs import AUTO_CODE
from archmodels.pools.best_batch import best_cap, fastest
from archmodels.pools.best_plan import best_or_closest
from archmodels.pools.link import ffn_link
from archmodels.pools.pool import AUTO_CHIPS_SEQUENCES
from archmodels.pools.system import LAST, System
from archmodels.presets import FFN, PREFILL
from archmodels.step.ffn_pool import Load, ffn_work, rough_step
from archmodels.step.knobs import MAX_CHIPS, MEASURE_OF_OBJECTIVE, MICROBATCHES
from archmodels.step.plan import Plan
from archmodels.step.planner import Plans, Scored, best_plan, fewest_chips, has_choice
from archmodels.tensors import fixed_value, pick, total

ROUNDS, LEAST_GAIN = 4, 0.005  # of choosing each pool in turn; they end sooner once one gains less
# A count that is left to auto is at most so many times the fewest that hold the weights, or the attention pool's.
MOST_OF_FEWEST, MOST_OF_ATTENTION = 8, 4
FIRST_OF_FEWEST = 2  # likewise, where the search starts
SIZES = 16  # ranges of that count, in even ratios


class _Found(NamedTuple):
    score: Tensor
    plans: tuple[Plan, ...]  # of each pool
    batch: Tensor | None
    microbatches: Tensor

    def applied(self, system: System) -> System:
        system = system.at_microbatches(self.microbatches)._replace(batch=self.batch)
        for place, plan in enumerate(self.plans):
            system = system.under(place, plan)
        return system


class _Round(NamedTuple):
    best: _Found
    plan: Plan  # to be tried next
    is_last: Tensor


def with_ffn_pool(system: System, of_others: Callable[[System], System]) -> System:
    """`of_others` makes every other choice. Each count of microbatches gets the whole search, as a given one would."""
    pool, given = system.pools[LAST], system.microbatches
    plans = pool.plans
    if not pool.machine:
        fewest = fewest_chips(plans)
        plans = plans._replace(chips=(fewest.chips * FIRST_OF_FEWEST).clamp(max=MAX_CHIPS), fewest=fewest)
    first = best_or_closest(_alone, plans, system)

    def tried(number: Tensor, system: System, plans: Plans, first: Plan) -> tuple[Tensor, _Found]:
        found = _in_turn(system.at_microbatches(number + 1), plans, first, of_others)
        return found.score, found

    if fixed_value(given) == AUTO_CODE:
        return argmin(tried, given.new_full((1,), MICROBATCHES.high), system, plans, first)[1].applied(system)
    if not has_choice(plans):
        return of_others(system.under(LAST, first))
    return _in_turn(system, plans, first, of_others).applied(system)


def _alone(plan: Plan, system: System) -> tuple[Tensor, Plan]:
    """Its own time for the whole batch, which only says where the search starts."""
    system, batch = system.under(LAST, plan), system.pools[0].design.traffic["batch"]
    work = ffn_work(system.at(LAST).as_ffn_pool(), torch.where(batch > 0, batch, AUTO_CHIPS_SEQUENCES))
    return system.ranked(LAST, total([*work.real_s.values()]), _excess(work.verdict)), plan


def _excess(verdict: dict[str, Tensor]) -> Tensor:
    return torch.where(verdict["feasible"] > 0, 0.0, verdict["needed"] / verdict["available"])


def _in_turn(system: System, plans: Plans, first: Plan, of_others: Callable[[System], System]) -> _Found:
    def turn(last: _Round) -> _Round:
        columns = (chosen := of_others(system.under(LAST, last.plan))).columns()
        score = chosen.score(LAST if system.pools[0].machine else 0, columns)
        own = tuple(chosen.at(place).plan for place in range(len(system.pools)))
        best = where(score < last.best.score, _Found(score, own, chosen.batch, system.microbatches), last.best)
        if not has_choice(plans):
            return _Round(best, last.plan, one > 0)
        load, rest_w = Load._make(columns[FFN + name] for name in Load._fields), _rest_w(chosen, columns)
        is_stuck = score > last.best.score * (1 - LEAST_GAIN)
        plan = otherwise(is_stuck, own[LAST], lambda: _for_load(chosen, plans, load, rest_w))
        return _Round(best, plan, reduce(torch.logical_and, map(torch.eq, plan, own[LAST])))

    one = first.chips.new_ones(1)
    unknown = _Found(
        one * torch.inf, tuple(x.plans.least for x in system.pools), one if system.pools[0].chooses_batch else None, one
    )
    return scan(turn, _Round(unknown, first, one < 0), ROUNDS, lambda last: last.is_last).best


def _rest_w(system: System, columns: dict[str, Tensor]) -> Tensor:
    """All that is drawn but for the FFN pool's work."""
    return (system.energy_j(columns) - columns[FFN + "working_j"]) / columns["latency_s"]


def _for_load(system: System, plans: Plans, load: Load, rest_w: Tensor) -> Plan:
    plans, own = plans._replace(useful_stages=load.rounds), system.at(LAST).plan
    if not plans.fewest:
        score, plan = best_plan(_by_step, plans, system, load, rest_w)
        return where(score.isfinite(), plan, own)
    least = plans.fewest.chips
    most = torch.maximum(least * MOST_OF_FEWEST, system.at(0).machine.chips * MOST_OF_ATTENTION).clamp(max=MAX_CHIPS)
    # A prefill pool that is sized to the others will follow them.
    system = system._replace(is_ample=any(x.kind.prefix == PREFILL and not x.machine for x in system.pools))

    def ends(number: Tensor, least: Tensor, most: Tensor) -> list[Tensor]:
        return [torch.floor(least * (most / least) ** ((number + end) / (SIZES - 1)) + 1e-6) for end in (-1, 0)]

    def of_size(number: Tensor, least: Tensor, most: Tensor, plans: Plans, system: System, *given: object) -> Scored:
        above, chips = ends(number, least, most)
        step, plan = best_plan(
            lambda plan, _, *given: _by_step(plan, *given),
            plans._replace(chips=chips),
            *(above, system, *given),
            allowed=lambda plan, above, *_: plan.chips > above,
        )
        plan = where(step.isfinite(), plan, system.at(LAST).plan)
        return otherwise(~step.isfinite(), step, lambda: _under_load(system.under(LAST, plan))), plan

    def has_counts(number: Tensor, least: Tensor, most: Tensor, *_: object) -> Tensor:
        return torch.lt(*ends(number, least, most))

    score, plan = argmin(
        of_size, least.new_full((1,), SIZES), least, most, plans, system, load, rest_w, allowed=has_counts
    )
    return where(score.isfinite(), plan, own)


def _by_step(plan: Plan, system: System, load: Load, rest_w: Tensor) -> tuple[Tensor, Plan]:
    system = system.under(LAST, plan)
    ffn = system.at(LAST).as_ffn_pool(ffn_link(system.at(LAST), system.at(0)))
    step_s, working_j, verdict = rough_step(ffn, load)
    objective = system.pools[0].design.plan.plan_objective
    is_for_energy = pick([each == "energy_j" for each in MEASURE_OF_OBJECTIVE.values()], objective) > 0
    measure = torch.where(is_for_energy, working_j + rest_w * step_s, step_s)
    return system.ranked(LAST, measure, _excess(verdict)), plan


def _under_load(system: System) -> Tensor:
    pool = system.pools[0]
    if not pool.chooses_batch or pool.problem.arrives_at_random:
        return system.score(LAST, system.columns(best_cap(system) if pool.chooses_batch else None))
    point = fastest(system, system.microbatches.new_zeros(1))
    return system.ranked(LAST, system.paid_chips(LAST) / point.per_s, point.excess)
