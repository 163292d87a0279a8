"""The first pool's plan and count, and with them the batch, while the other pools stay as they are."""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor

from archmodels.combinators import otherwise, where
from archmodels.pools.best_batch import Point, best_cap, fastest, may_beat, promised_per_s, smallest
from archmodels.pools.pool import Columns, Pool
from archmodels.pools.shortlists import for_attention_pool
from archmodels.pools.system import System
from archmodels.step.knobs import MAX_CHIPS
from archmodels.step.plan import Plan
from archmodels.step.planner import Plans, Scored, best_plan, closest_plan, fewest_chips, has_choice

SPARE_CHIPS = 0.25  # of the fewest, that `chips = auto` may add
# Attention is copied to keep an FFN pool busy: up to so many times the fewest chips, or to so many if that is more.
ATTENTION_COPIES, ATTENTION_CHIPS = 8, 256
PLATEAU = 0.9  # where a batch under this share of the best one is nearly as fast, another plan may need fewer still


class Choice(NamedTuple):
    plan: Plan
    batch: Tensor | None = None  # where it was left to auto
    columns: Columns | None = None  # where the search has them anyway


def plans_of(pool: Pool) -> Plans:
    """Those that compete."""
    if pool.machine:
        return pool.plans
    fewest, narrowest = fewest_chips(pool.plans), not (pool.problem.work.keeps_heads_whole or pool.chooses_batch)
    if pool.problem.work.side:
        reach = (fewest.chips * ATTENTION_COPIES).clamp(ATTENTION_CHIPS, MAX_CHIPS)
        return pool.plans_on(reach)._replace(fewest=fewest, grows=True, shortlist=for_attention_pool)
    return pool.plans._replace(chips=torch.floor(fewest.chips * (1 + SPARE_CHIPS)), narrowest=narrowest, fewest=fewest)


def best_or_closest(cost: Callable[..., Scored], plans: Plans, *context: Any, **tests: Any) -> Any:
    """What comes with the best plan, or with the one that comes closest where none fits."""
    if not has_choice(plans):
        return cost(plans.least, *context)[1]
    score, found = best_plan(cost, plans, *context, **tests)
    return otherwise(score.isfinite(), found, lambda: cost(plans.fewest or closest_plan(plans), *context)[1])


def is_round(plan: Plan, *_: object) -> Tensor:
    degrees = plan.tensor_parallel * plan.pipeline_parallel * plan.expert_parallel
    return (torch.log2(degrees) % 1 == 0) & (plan.expert_cut == plan.tensor_parallel)


def choose(system: System, plans: Plans) -> Choice:
    pool = system.pools[0]
    if not has_choice(plans):
        return with_best_batch(system.under(0, plans.least))
    if pool.chooses_batch and not pool.problem.arrives_at_random:
        return _with_batch(system, plans)

    def cost(plan: Plan, system: System) -> tuple[Tensor, Choice]:
        system = system.under(0, plan)
        batch = best_cap(system) if pool.chooses_batch else None
        columns = system.columns(batch)
        return system.score(0, columns), Choice(plan, batch, columns)

    return best_or_closest(cost, plans, system)  # type: ignore[no-any-return]


def with_best_batch(system: System) -> Choice:
    """For the plans that it has."""
    pool, plan = system.pools[0], system.at(0).plan
    if not pool.chooses_batch:
        return Choice(plan)
    if pool.problem.arrives_at_random:
        return Choice(plan, best_cap(system))
    return Choice(plan, smallest(system, fastest(system, plan.chips.new_zeros(1))))


class _Leader(NamedTuple):
    plan: Plan
    point: Point
    paid_chips: Tensor

    def to_beat(self, system: System) -> Tensor:
        return torch.where(self.point.excess <= 1, self.point.per_s * system.paid_chips(0) / self.paid_chips, 0.0)


def _searched(plan: Plan, system: System, rival: _Leader | None = None) -> tuple[Tensor, _Leader]:
    system = system.under(0, plan)
    chips, nothing = system.paid_chips(0), plan.chips.new_zeros(1)
    point = fastest(system, rival.to_beat(system) if rival else nothing)
    return system.ranked(0, chips / point.per_s, point.excess), _Leader(plan, point, chips)


def _promise(plan: Plan, system: System) -> tuple[Tensor, Plan]:
    per_s = promised_per_s(system := system.under(0, plan))
    return system.ranked(0, system.paid_chips(0) / per_s, 0 * per_s), plan


def _is_rival(plan: Plan, system: System, leader: _Leader) -> Tensor:
    system = system.under(0, plan)
    batch = torch.ceil(leader.point.batch * system.paid_chips(0) / leader.paid_chips)
    return may_beat(system, batch, leader.to_beat(system))


def _is_another(plan: Plan, system: System, leader: _Leader) -> Tensor:
    return reduce(torch.logical_or, map(torch.ne, plan, leader.plan))


def at_its_batch(place: int, plan: Plan, system: System) -> tuple[Tensor, Plan]:
    system = system.under(place, plan)
    return system.score(place, system.columns()), plan


def _with_batch(system: System, plans: Plans) -> Choice:
    """The round plans are tried at two batches, and the most promising sets the rate that any other must come near."""
    first = best_or_closest(_promise, plans, system, allowed=is_round)
    score, leader = _searched(first, system)
    other_score, other = best_plan(_searched, plans, system, leader, allowed=_is_another, screen=_is_rival)
    plan, point, _ = where(other_score < score * (1 - 1e-6), other, leader)
    choice = Choice(plan, batch := smallest(system.under(0, plan), point))
    if system.pools[0].machine is None:
        return choice

    def on_the_plateau() -> Choice:
        score, other = best_plan(lambda *given: at_its_batch(0, *given), plans, system._replace(batch=batch))
        other, reached = where(score.isfinite(), other, plan), point._replace(batch=batch, least_latency_s=0 * batch)
        return Choice(other, smallest(system.under(0, other), reached))

    return otherwise(batch >= PLATEAU * point.batch, choice, on_the_plateau)
