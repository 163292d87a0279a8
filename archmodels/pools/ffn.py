"""An FFN pool beside the others: its plan and count, and the microbatches that pass between it and attention."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.combinators import argmin, scan, where
from archmodels.knobs import AUTO_CODE
from archmodels.pools.best_plan import best_or_closest, choose, plans_of
from archmodels.pools.pool import AUTO_CHIPS_SEQUENCES
from archmodels.pools.system import LAST, System
from archmodels.step.ffn_pool import ffn_work
from archmodels.step.knobs import MICROBATCHES
from archmodels.step.plan import Plan
from archmodels.step.planner import has_choice
from archmodels.tensors import fixed_value, total

ROUNDS, LEAST_GAIN = 4, 0.005  # of choosing this pool and the others in turn; they end once a plan for it gains less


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


def with_ffn_pool(system: System, of_others: Callable[[System], System]) -> System:
    """`of_others` makes every other choice. Each count of microbatches gets the whole search, as a given one would."""
    given, plans = system.pools[0].design.plan.microbatches, plans_of(system.pools[LAST])
    assert given is not None
    is_auto = fixed_value(given) == AUTO_CODE
    if not (is_auto or has_choice(plans)):
        return of_others(system.under(LAST, plans.least))

    def tried(number: Tensor, system: System, first: Plan) -> tuple[Tensor, _Found]:
        found = _in_turn(system.at_microbatches(number + 1), first, of_others)
        return found.score, found

    first = best_or_closest(_slowness, plans, system)
    if not is_auto:
        return _in_turn(system, first, of_others).applied(system)
    return argmin(tried, given.new_full((1,), MICROBATCHES.high), system, first)[1].applied(system)


def _slowness(plan: Plan, system: System) -> tuple[Tensor, Plan]:
    """By itself, which is only where the search starts."""
    placed, batch = system.pools[LAST].placed(plan), system.pools[0].design.traffic["batch"]
    work = ffn_work(placed.as_ffn_pool(), torch.where(batch > 0, batch, AUTO_CHIPS_SEQUENCES))
    excess = torch.where(work.verdict["feasible"] > 0, 0.0, work.verdict["needed"] / work.verdict["available"])
    return system.under(LAST, plan).ranked(LAST, total([*work.real_s.values()]), excess), plan


def _in_turn(system: System, first: Plan, of_others: Callable[[System], System]) -> _Found:
    def judged(system: System) -> _Found:
        score = system.score(LAST if system.pools[0].machine else 0, system.columns())
        microbatches = system.pools[0].design.plan.microbatches
        assert microbatches is not None
        return _Found(score, tuple(system.at(n).plan for n in range(len(system.pools))), system.batch, microbatches)

    def turn(last: tuple[_Found, Tensor]) -> tuple[_Found, Tensor]:
        before = judged(chosen := of_others(system.under(LAST, last[0].plans[LAST])))
        plans = plans_of(system.pools[LAST])._replace(useful_stages=chosen.at(0).plan.pipeline_parallel)
        plan, batch, _ = choose(chosen, plans, LAST)
        after = judged(chosen.under(LAST, plan)._replace(batch=batch))
        best = where(after.score < before.score * (1 - 1e-6), after, before)
        return where(best.score <= last[0].score, best, last[0]), after.score >= before.score * (1 - LEAST_GAIN)

    if not has_choice(plans_of(system.pools[LAST])):
        return judged(of_others(system.under(LAST, first)))
    one = first.chips.new_ones(1)
    plans = (*(pool.plans.least for pool in system.pools[:LAST]), first)
    start = _Found(one * torch.inf, plans, one if system.pools[0].chooses_batch else None, one)
    return scan(turn, (start, one < 0), ROUNDS, lambda last: last[1])[0]
