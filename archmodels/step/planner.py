"""Every plan worth costing, as one search inside another: a loop for each degree that is left to auto."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from archmodels.combinators import argmin, call, otherwise, scan, solve
from archmodels.knobs import AUTO_CODE, UNSET
from archmodels.step.knobs import EXPERT_CUT, MAX_CHIPS, MEASURE_OF_OBJECTIVE
from archmodels.step.layout import layout_of
from archmodels.step.memory import all_weight_bytes
from archmodels.step.plan import Plan, batch_of
from archmodels.step.problem import Problem, kv_copies, plan_limits
from archmodels.tensors import ceil_div, fixed_value, floor_div, pick

REACH_GROWTH = 4  # of the most chips among which the fewest are sought
ALL_TABLE_PLANS_CHIPS = 16  # with sharded tables, every plan on up to this many chips is costed
ROOMY_SHARE = 0.9  # of a chip's memory: weights that fill no more leave room for any step's activations
ILLEGAL = 1e12  # times as full as any legal plan

Scored: TypeAlias = tuple[Tensor, Any]


class Plans(NamedTuple):
    """Those on up to so many chips that hold the problem's batch."""

    problem: Problem
    chips: Tensor
    one_each: bool = False  # a plan need only hold one sequence in each group, since the rest wait or are not taken
    # Where the count of chips is itself chosen, a plan takes no more replicas, or no wider free split, than it needs.
    fewest_replicas: bool = False
    narrowest: bool = False
    fewest: Plan | None = None  # the plan on the fewest chips, once that is known
    grows: bool = False  # every count of replicas is tried, since the count of chips is chosen by its price
    shortlist: Callable[[str, Plan, "Plans"], Tensor] | None = None  # whether this degree's value is worth trying
    useful_stages: Tensor | None = None  # where more stages than these give nothing but room

    def needed_bytes(self, plan: Plan) -> Tensor:
        problem = self.problem
        if self.one_each:
            problem = problem.holding(torch.minimum(batch_of(problem.design.traffic), plan.batch_groups))
        return call(Problem.needed_bytes, problem, self.with_given(plan))

    def with_given(self, plan: Plan) -> Plan:
        """The same plan, in which a trace sees that what no search changes is a constant."""
        searched = {"data_parallel"} if self.leaves_to_auto("data_parallel") else set()
        searched |= {loop.degree for loop in _loops(self)}
        return self.least._replace(**{name: getattr(plan, name) for name in searched})

    def leaves_to_auto(self, degree: str) -> bool:
        return fixed_value(getattr(self.problem.design.plan, degree)) == AUTO_CODE

    @property
    def least(self) -> Plan:
        """With 1 for each degree that is left to auto."""
        if self.problem.work.is_collective:  # it spans every chip
            one = self.chips.new_ones(1)
            return Plan(self.chips.clamp(min=2), one, one, one, one, UNSET * one, one)
        given = self.problem.design.plan
        return Plan._make(getattr(given, x).clamp(min=UNSET if x == EXPERT_CUT.name else 1) for x in Plan._fields)


class _Loop(NamedTuple):
    """Of one degree, in a plan whose later degrees are still 1."""

    degree: str
    span: Callable[[Plans, Plan], tuple[Tensor, Tensor]]  # the count of its candidates, and a figure for `value`
    value: Callable[[Tensor, Tensor, Plans, Plan], Tensor] = lambda number, first, plans, plan: first + number
    worth: Callable[[Tensor, Plans, Plan], Tensor] | None = None  # of the number, and the plan with its value
    is_single: bool = False  # it has one candidate, and so needs no loop


def best_plan(
    cost: Callable[..., Scored],
    plans: Plans,
    *context: Any,
    allowed: Callable[..., Tensor] | None = None,
    screen: Callable[..., Tensor] | None = None,
) -> Scored:
    """By `cost(plan, *context)`, among those that are legal and fit. A tie goes to the least parallel.

    Two tests with the same arguments may spare a plan its cost: a cheap one, and a `screen` for those that fit.
    """

    def holds(plan: Plan, plans: Plans, *context: Any) -> Tensor:
        worth = _is_legal(plans, plan) & (allowed(plan, *context) if allowed else True)
        worth = otherwise(~worth, worth, lambda: plans.needed_bytes(plan) <= plans.problem.usable_bytes)
        if plans.useful_stages is not None and plans.leaves_to_auto("pipeline_parallel"):
            fewer = plan._replace(pipeline_parallel=(plan.pipeline_parallel - 1).clamp(min=1))
            is_known, room = ~worth | (plan.pipeline_parallel <= plans.useful_stages), plans.problem.usable_bytes
            worth = otherwise(is_known, worth, lambda: plans.needed_bytes(fewer) > ROOMY_SHARE * room)
        return otherwise(~worth, worth, lambda: screen(plan, *context)) if screen else worth

    return _search(_loops(plans), lambda plan, _, *context: cost(plan, *context), holds, plans.least, plans, *context)


def has_choice(plans: Plans) -> bool:
    return bool(_loops(plans))


def closest_plan(plans: Plans) -> Plan:
    """For designs on which none fits."""

    def fullness(plan: Plan, plans: Plans) -> Scored:
        share = plans.needed_bytes(plan) / plans.problem.usable_bytes
        return torch.where(_is_legal(plans, plan), share, ILLEGAL * share), plan

    return _search(_loops(plans), fullness, None, plans.least, plans)[1]  # type: ignore[no-any-return]


def fewest_chips(plans: Plans) -> Plan:
    """The plan that fits on the fewest. With none, the one that comes closest."""
    problem, least = plans.problem, plans.least
    plans = plans._replace(fewest_replicas=True, narrowest=True, shortlist=None, useful_stages=None)
    if not has_choice(plans):
        return least
    copy_chips = torch.ceil(all_weight_bytes(problem.design.traffic, problem.work) / problem.usable_bytes)

    def wider(state: tuple[Tensor, Tensor, Plan]) -> tuple[Tensor, Tensor, Plan]:
        reach = (state[0] * REACH_GROWTH).clamp(max=MAX_CHIPS)
        return reach, *best_plan(lambda plan: (plan.chips, plan), plans._replace(chips=reach))

    start = torch.maximum(copy_chips * least.data_parallel, least.chips) * 2 / REACH_GROWTH
    reach, fewest, plan = scan(
        wider,
        (start.clamp(max=MAX_CHIPS - 1), start.new_full((1,), torch.inf), least),
        math.ceil(math.log(MAX_CHIPS, REACH_GROWTH)) + 1,
        lambda state: state[1].isfinite() | (state[0] >= MAX_CHIPS),
    )
    return plans.with_given(otherwise(fewest.isfinite(), plan, lambda: closest_plan(plans._replace(chips=reach))))


def _search(
    loops: list[_Loop], cost: Callable[..., Scored], allowed: Any, plan: Plan, plans: Plans, *context: Any
) -> Scored:
    """The innermost real loop tests the plans, so that those that pass are costed together."""
    loop, *inner = loops
    is_last = all(each.is_single for each in inner)

    def chosen(number: Tensor, first: Tensor, plan: Plan, plans: Plans) -> Plan:
        return plan._replace(**{loop.degree: loop.value(number, first, plans, plan)})

    def completed(plan: Plan, plans: Plans) -> Plan:
        return reduce(lambda plan, each: plan._replace(**{each.degree: each.span(plans, plan)[1]}), inner, plan)

    def is_worth(number: Tensor, first: Tensor, plan: Plan, plans: Plans, *context: Any) -> Tensor:
        plan = chosen(number, first, plan, plans)
        worth = loop.worth(number, plans, plan) if loop.worth else number.new_ones(1, dtype=torch.bool)
        worth = worth & plans.shortlist(loop.degree, plan, plans) if plans.shortlist else worth
        if not (allowed and is_last):
            return worth
        return otherwise(~worth, worth, lambda: allowed(completed(plan, plans), plans, *context))

    def best(number: Tensor, first: Tensor, plan: Plan, plans: Plans, *context: Any) -> Scored:
        plan = chosen(number, first, plan, plans)
        if is_last:
            return cost(completed(plan, plans), plans, *context)
        return _search(inner, cost, allowed, plan, plans, *context)

    count, first = loop.span(plans, plan)
    return argmin(best, count.clamp(min=1), first, plan, plans, *context, allowed=is_worth)


def _is_legal(plans: Plans, plan: Plan) -> Tensor:
    return reduce(torch.logical_and, (x.needed <= x.available for x in plan_limits(plans.problem, plan, plans.chips)))


def _loops(plans: Plans) -> list[_Loop]:
    problem, split, design = plans.problem, plans.problem.work.sharding, plans.problem.design
    if problem.work.is_collective:
        return []
    experts, heads = split.experts if split else 1, max(split.heads, split.padded_heads) if split else 1
    if problem.work.side and not any(w.split.experts for part in layout_of(problem.work).parts for w in part.tensors):
        experts = 1  # they lie on another pool
    layers, for_energy = problem.work.layers, fixed_value(_is_for_energy(design.plan.plan_objective))
    loops = [
        _Loop("tensor_parallel", partial(_up_to, heads), worth=_divides_heads)
        if problem.work.keeps_heads_whole
        else None,
        _Loop("kv_parallel", _cache_cuts, worth=_divides_copies) if problem.work.may_cut_cache else None,
        _Loop("pipeline_parallel", partial(_up_to, layers)) if layers > 1 else None,
        _Loop("expert_parallel", partial(_up_to, experts)) if experts > 1 else None,
        _Loop("context_parallel", _context_cuts),
        None if problem.work.keeps_heads_whole else _Loop("tensor_parallel", _free_splits),
    ]
    if plans.fewest_replicas:  # a split by heads ends up copying the KV cache, which replicas divide
        loops += [_Loop("data_parallel", _fewest_replicas)] * (
            problem.work.keeps_heads_whole and fixed_value(design.traffic["batch"]) != 1
        )
    elif problem.work.shards_tables or fixed_value(design.traffic["batch"]) != 1:
        only_most = for_energy == 0 and not problem.work.shards_tables and (plans.one_each or not problem.work.trains)
        only_most &= not plans.grows
        loops.append(_Loop("data_parallel", _replica_counts, _replicas_at, _changes_batch, only_most))
    found = [loop for loop in loops if loop and plans.leaves_to_auto(loop.degree) and fixed_value(plans.chips) != 1]
    follows_auto = fixed_value(design.plan.expert_tensor_parallel) == UNSET and plans.leaves_to_auto("tensor_parallel")
    cuts_experts = problem.work.keeps_heads_whole and experts > 1 and fixed_value(plans.chips) != 1
    if cuts_experts and (follows_auto or plans.leaves_to_auto("expert_tensor_parallel")):
        before = len(found) - any(loop.degree == "data_parallel" for loop in found)
        found.insert(before, _Loop("expert_tensor_parallel", _expert_cuts, _expert_cut_at, _divides_stage))
    return found


def _room(plans: Plans, plan: Plan) -> Tensor:
    return floor_div(plans.chips, plan.chips).clamp(min=1)


def _up_to(most: int, plans: Plans, plan: Plan) -> tuple[Tensor, Tensor]:
    return _room(plans, plan).clamp(max=most), plans.chips.new_ones(1)


def _context_cuts(plans: Plans, plan: Plan) -> tuple[Tensor, Tensor]:
    room = _room(plans, plan)
    return torch.minimum(room, 0 * room + plans.problem.work.context_tokens), plans.chips.new_ones(1)


def _is_for_energy(objective: Tensor) -> Tensor:
    return pick([measure in ("energy_j", "usd") for measure in MEASURE_OF_OBJECTIVE.values()], objective)


def _divides_heads(number: Tensor, plans: Plans, plan: Plan) -> Tensor:
    split = plans.problem.work.sharding
    assert split
    return (split.heads % plan.tensor_parallel == 0) | (split.padded_heads % plan.tensor_parallel == 0)


def _cache_cuts(plans: Plans, plan: Plan) -> tuple[Tensor, Tensor]:
    return kv_copies(plans.problem.work, plan), plans.chips.new_ones(1)


def _divides_copies(number: Tensor, plans: Plans, plan: Plan) -> Tensor:
    return kv_copies(plans.problem.work, plan) % plan.kv_parallel == 0


def _expert_cuts(plans: Plans, plan: Plan) -> tuple[Tensor, Tensor]:
    return plan.tensor_parallel * plan.expert_parallel, plan.tensor_parallel


def _expert_cut_at(number: Tensor, usual: Tensor, plans: Plans, plan: Plan) -> Tensor:
    return torch.where(number == 0, usual, number + (number >= usual))


def _divides_stage(number: Tensor, plans: Plans, plan: Plan) -> Tensor:
    return plan.tensor_parallel * plan.expert_parallel % plan.expert_tensor_parallel == 0


def _free_splits(plans: Plans, plan: Plan) -> tuple[Tensor, Tensor]:
    """From the narrowest that could fit. With a replica on every spare chip, the least is left to split."""
    room, spreads = _room(plans, plan), plans.leaves_to_auto("data_parallel") and not plans.fewest_replicas
    lightest = plans.needed_bytes(plan._replace(data_parallel=room) if spreads else plan)
    first = torch.minimum((lightest / plans.problem.usable_bytes - 1e-9).ceil().clamp(min=1), room)
    return room.new_ones(1) if plans.narrowest else room - first + 1, first


def _fewest_replicas(plans: Plans, plan: Plan) -> tuple[Tensor, Tensor]:
    def spare_bytes(replicas: Tensor) -> Tensor:
        return plans.problem.usable_bytes + 0.5 - plans.needed_bytes(plan._replace(data_parallel=replicas))

    one, most = plans.chips.new_ones(1), torch.minimum(_room(plans, plan), plans.problem.design.traffic["batch"])
    found = solve(spare_bytes, one, most, tolerance=0, whole=True)
    return one, torch.where(found.at_high > 0, found.high, 1.0)


def _replica_counts(plans: Plans, plan: Plan) -> tuple[Tensor, Tensor]:
    """Replicas that exchange nothing only shorten the batch, so for time the most are best.

    Otherwise each count is tried that changes a replica's batch: all up to its root, and then those that leave a
    replica 1, 2, 3... samples. Replicas that share out tables differ at every count.
    """
    work, design, most = plans.problem.work, plans.problem.design, _room(plans, plan)
    if work.shards_tables:
        return most, most
    if plans.grows:
        return (torch.minimum(most, design.traffic["batch"]),) * 2
    most, root = torch.minimum(most, design.traffic["batch"]), design.traffic["batch"].sqrt().ceil()
    tries_all = (_is_for_energy(design.plan.plan_objective) > 0) | (work.trains and not plans.one_each)
    return torch.where(tries_all, torch.where(most > root, 2 * root + 1, most), 1.0), most


def _replicas_at(number: Tensor, most: Tensor, plans: Plans, plan: Plan) -> Tensor:
    if plans.problem.work.shards_tables or plans.grows:
        return number + 1
    batch, count = plans.problem.design.traffic["batch"], _replica_counts(plans, plan)[0]
    root = batch.sqrt().ceil()
    rising = torch.where(number < root, number + 1, ceil_div(batch, (2 * root - number).clamp(min=1)))
    return torch.where(number + 1 == count, most, torch.minimum(rising, most))


def _changes_batch(number: Tensor, plans: Plans, plan: Plan) -> Tensor:
    lone = plan._replace(data_parallel=number.new_ones(1))
    if not plans.problem.work.shards_tables:
        return (number == 0) | (
            plan.data_parallel != _replicas_at(number - 1, _replica_counts(plans, lone)[1], plans, lone)
        )
    # Sharded tables make every pair of tensor split and replicas differ, and the pairs grow as chips x log(chips).
    shards, replicas, chips = plan.tensor_parallel, plan.data_parallel, plans.chips
    is_round = (torch.log2(plan.chips) % 1 == 0) | (torch.log2(plan.chips / 3) % 1 == 0)
    fills = (plan.chips == chips) | ((replicas == floor_div(chips, shards)) & (shards <= replicas))
    return (plan.chips <= ALL_TABLE_PLANS_CHIPS) | is_round | fills | (not plans.leaves_to_auto("tensor_parallel"))
