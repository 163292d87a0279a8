"""One pool's plan and count, and with them the batch, while the other pools stay as they are."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor

from archmodels.combinators import otherwise, where
from archmodels.pools.best_batch import Point, best_cap, fastest, may_beat, promised_per_s, smallest
from archmodels.pools.pool import Columns, Pool
from archmodels.pools.shortlists import for_any_count
from archmodels.pools.system import System
from archmodels.step.knobs import MAX_CHIPS
from archmodels.step.plan import Plan
from archmodels.step.planner import Plans, Scored, best_plan, closest_plan, fewest_chips, has_choice

SPARE_CHIPS = 0.25  # of the fewest, that `chips = auto` may add
# Of the fewest, that it may take where attention and the FFN lie apart and their ratio is sought; and of attention's.
WIDEST_SIDE, MANY_ATTENTION_CHIPS = 8, 256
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
    if side := pool.problem.work.side:
        reach = (fewest.chips * WIDEST_SIDE).clamp(1 if side.is_ffn else MANY_ATTENTION_CHIPS, MAX_CHIPS)
        return pool.plans_on(reach)._replace(fewest=fewest, grows=True, shortlist=for_any_count)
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


def choose(system: System, plans: Plans, place: int = 0) -> Choice:
    pool = system.pools[0]
    if not has_choice(plans):
        return with_best_batch(system.under(place, plans.least))._replace(plan=plans.least)
    if pool.chooses_batch and not pool.problem.arrives_at_random:
        return _with_batch(place, system, plans)

    def cost(plan: Plan, system: System) -> tuple[Tensor, Choice]:
        system = system.under(place, plan)
        batch = best_cap(system) if pool.chooses_batch else None
        columns = system.columns(batch)
        return system.score(place, columns), Choice(plan, batch, columns)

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

    def to_beat(self, place: int, system: System) -> Tensor:
        return torch.where(self.point.excess <= 1, self.point.per_s * system.paid_chips(place) / self.paid_chips, 0.0)


def _searched(place: int, plan: Plan, system: System, rival: _Leader | None = None) -> tuple[Tensor, _Leader]:
    system = system.under(place, plan)
    chips, nothing = system.paid_chips(place), plan.chips.new_zeros(1)
    point = fastest(system, rival.to_beat(place, system) if rival else nothing)
    return system.ranked(place, chips / point.per_s, point.excess), _Leader(plan, point, chips)


def _promise(place: int, plan: Plan, system: System) -> tuple[Tensor, Plan]:
    per_s = promised_per_s(system := system.under(place, plan))
    return system.ranked(place, system.paid_chips(place) / per_s, 0 * per_s), plan


def _is_rival(place: int, plan: Plan, system: System, leader: _Leader) -> Tensor:
    system = system.under(place, plan)
    batch = torch.ceil(leader.point.batch * system.paid_chips(place) / leader.paid_chips)
    return may_beat(system, batch, leader.to_beat(place, system))


def _is_another(plan: Plan, system: System, leader: _Leader) -> Tensor:
    return reduce(torch.logical_or, map(torch.ne, plan, leader.plan))


def at_its_batch(place: int, plan: Plan, system: System) -> tuple[Tensor, Plan]:
    system = system.under(place, plan)
    return system.score(place, system.columns()), plan


def _with_batch(place: int, system: System, plans: Plans) -> Choice:
    """The round plans are tried at two batches, and the most promising sets the rate that any other must come near."""
    first = best_or_closest(partial(_promise, place), plans, system, allowed=is_round)
    score, leader = _searched(place, first, system)
    searched, is_rival = partial(_searched, place), partial(_is_rival, place)
    other_score, other = best_plan(searched, plans, system, leader, allowed=_is_another, screen=is_rival)
    plan, point, _ = where(other_score < score * (1 - 1e-6), other, leader)
    choice = Choice(plan, batch := smallest(system.under(place, plan), point))
    if system.pools[place].machine is None:
        return choice

    def on_the_plateau() -> Choice:
        score, other = best_plan(partial(at_its_batch, place), plans, system._replace(batch=batch))
        other, reached = where(score.isfinite(), other, plan), point._replace(batch=batch, least_latency_s=0 * batch)
        return Choice(other, smallest(system.under(place, other), reached))

    return otherwise(batch >= PLATEAU * point.batch, choice, on_the_plateau)
