"""A prefill pool beside a decode pool: each is chosen in turn, by what the two serve together under the real load."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.combinators import otherwise, scan, solve, where
from archmodels.pools.best_batch import NEAR_BEST, crowd
from archmodels.pools.best_plan import (
    Choice,
    at_its_batch,
    best_or_closest,
    choose,
    is_round,
    plans_of,
    with_best_batch,
)
from archmodels.pools.system import System
from archmodels.step.knobs import MAX_CHIPS
from archmodels.step.plan import Plan
from archmodels.step.planner import Plans, best_plan, has_choice
from archmodels.tensors import floor_div

BALANCED_LOAD = 0.9  # of a prefill pool that is sized to its decode pool: fuller, and its queue grows fast
ROUNDS, LEAST_GAIN = 3, 0.01  # of choosing each pool in turn; they end once a prefill plan gains less
# Of the fewest chips that hold the model: the largest replica that a prefill pool may be made of. Where matrices are
# cut anywhere, those chips are already many.
WIDEST_BY_HEADS, WIDEST = 8, 2
MOST_FOR_LIMITS = 16  # times the copies that balance the pools
FIRST_TOKEN = ("ttft", "ttft_p99")


class _Round(NamedTuple):
    prefill: Plan
    decode: Choice
    gain: Tensor


def balanced(system: System) -> System:
    decode, prefill = system.pools[:2]
    if prefill.machine is None:
        return _with_prefill_copies(system)
    decodes, prefills = plans_of(decode), plans_of(prefill)

    def decode_for(plan: Plan) -> System:
        found = _chosen(fed := system.under(1, plan), choose(fed, decodes))
        return (
            _with_decode_copies(found) if decode.machine is None and decodes.leaves_to_auto("data_parallel") else found
        )

    def turn(last: _Round) -> _Round:
        found = decode_for(last.prefill)
        before = found.score(1, found.columns())
        score, plan = best_plan(partial(at_its_batch, 1), prefills, found)
        is_better = score < before * (1 - 1e-6)
        gain = torch.where(is_better, 1 - score / before, 0.0)
        return _Round(where(is_better, plan, last.prefill), Choice(found.at(0).plan, found.batch), gain)

    def slowness(plan: Plan, system: System) -> tuple[Tensor, Plan]:
        return (system := system.under(1, plan)).prefill_score(1 / system.prompts_per_s), plan

    if not has_choice(prefills):
        return decode_for(prefills.least)
    one = prefills.chips.new_ones(1)
    start = _Round(
        best_or_closest(slowness, prefills, system), Choice(decodes.least, one if decode.chooses_batch else None), one
    )
    last = scan(turn, start, ROUNDS, lambda last: last.gain < LEAST_GAIN)
    system = _chosen(system.under(1, last.prefill), last.decode)

    def with_batch_for_it() -> Choice:
        """The last prefill plan may leave room for more users."""
        other = _chosen(system, choice := with_best_batch(system))
        return where(other.score(0, other.columns()) < system.score(0, system.columns()), choice, last.decode)

    if not decode.chooses_batch:
        return system
    system = _chosen(system, otherwise(last.gain == 0, last.decode, with_batch_for_it))
    return system if decode.problem.arrives_at_random else _or_crowded(system, prefills)


def _or_crowded(system: System, prefills: Plans) -> System:
    """A slower prefill pool that a crowd keeps busy feeds the other evenly, and so may keep `tpot_s` lower."""
    score, plan = best_plan(partial(at_its_batch, 1), prefills, system._replace(batch=crowd(system)))
    stays, own = score >= system.score(1, system.columns()) * NEAR_BEST, system.at(1).plan
    system = system.under(1, where(stays, own, plan))
    return _chosen(system, otherwise(stays, Choice(system.at(0).plan, system.batch), lambda: with_best_batch(system)))


def _chosen(system: System, choice: Choice) -> System:
    return system.under(0, choice.plan)._replace(batch=choice.batch)


def _copied(plan: Plan, copies: Tensor) -> Plan:
    return plan._replace(data_parallel=plan.data_parallel * copies)


def _with_decode_copies(system: System) -> System:
    """As many as the prefill pool can feed; or with random arrivals, as few as keep up with them."""
    unit, problem, one = system.at(0).plan, system.pools[0].problem, system.at(0).plan.chips.new_ones(1)
    most = floor_div(one * MAX_CHIPS, unit.chips).clamp(min=1)

    def grown(copies: Tensor) -> System:
        batch = None if system.batch is None else system.batch * copies
        return system.under(0, _copied(unit, copies))._replace(batch=batch)

    def surplus(copies: Tensor) -> Tensor:
        columns = (found := grown(copies)).columns()
        if problem.arrives_at_random:
            return 1 + 1e-9 - found.excess(columns)
        return columns["requests"] / columns["latency_s"] / found.prompts_per_s - BALANCED_LOAD

    if system.batch is None:  # no more than it has users for
        most = torch.minimum(most, torch.ceil(problem.design.traffic["batch"] / unit.data_parallel))
    if not problem.arrives_at_random and system.batch is not None:  # no copy keeps a limit that one cannot
        most = torch.where(system.excess(system.columns()) <= 1, most, 1.0)
    found = solve(surplus, one, most, tolerance=0, whole=True)
    system = grown(torch.where(found.at_high > 0, found.high, 1.0) if problem.arrives_at_random else found.low)
    return _chosen(system, with_best_batch(system))


def _with_prefill_copies(system: System) -> System:
    """The fewest chips that the decode pool, at its best, keeps no more than nearly busy, and that keep the limits."""
    decode, prefill = system.pools[:2]
    units = plans_of(prefill)
    assert units.fewest
    reach = units.fewest.chips * (WIDEST_BY_HEADS if prefill.problem.work.keeps_heads_whole else WIDEST)
    units = units._replace(chips=reach.clamp(max=MAX_CHIPS), narrowest=False)

    def lone_s(plan: Plan, system: System) -> tuple[Tensor, Plan]:
        return (system := system.under(1, plan)).prefill_score(system.lone_prompt_s), plan

    def sized(unit: Plan, system: System, wanted_per_s: Tensor) -> tuple[Tensor, Plan]:
        def judged(copies: Tensor) -> tuple[System, Tensor, Tensor]:
            columns = (found := system.under(1, _copied(unit, copies))).columns()
            load = wanted_per_s / (BALANCED_LOAD * found.supply_per_s) * may_grow
            return found, columns["ttft_s"], torch.maximum(load, found.lateness(columns, FIRST_TOKEN))

        most = floor_div(torch.full_like(unit.chips, MAX_CHIPS), unit.chips).clamp(min=1) if may_grow else 1.0
        copies = torch.ceil(wanted_per_s / (BALANCED_LOAD * system.under(1, unit).prompts_per_s) - 1e-9)
        least = copies.nan_to_num(1.0).clamp(min=1).clamp(max=most)

        def for_limits() -> Tensor:
            high = (least * MOST_FOR_LIMITS).clamp(max=most)
            found = solve(lambda copies: 1 + 1e-9 - judged(copies)[2], least, high, 1 - excess, tolerance=0, whole=True)
            return torch.where(found.at_high > 0, found.high, least)

        _, _, excess = judged(least)
        found, ttft_s, excess = judged(otherwise(excess <= 1, least, for_limits))
        chips = found.at(1).plan.chips
        return found.prefill_score(chips + ttft_s / (1 + ttft_s) / 2, excess), found.at(1).plan

    may_grow = units.leaves_to_auto("data_parallel")
    ample = system.under(1, best_or_closest(lone_s, units, system, allowed=is_round))._replace(is_ample=True)
    system = _chosen(ample, choose(ample, plans_of(decode)))
    served = system.columns()
    plan = best_or_closest(
        sized, units, system._replace(is_ample=False), served["requests"] / served["latency_s"], allowed=is_round
    )
    system = system._replace(is_ample=False).under(1, plan)
    return _chosen(system, with_best_batch(system))
