"""The result columns of designs that share one graph: every choice is made, and the whole system is priced."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.combinators import remembering
from archmodels.deployment.rates import peak_ops_per_s, rates
from archmodels.families.catalog import bottlenecks_with, reasons_with
from archmodels.families.family import Family
from archmodels.knobs import UNSET, Designs
from archmodels.limits import first_verdict
from archmodels.metrics import LIMITED_TIMES, METRICS, SHARED_REASONS
from archmodels.pools.balance import balanced
from archmodels.pools.best_plan import choose, plans_of
from archmodels.pools.ffn import with_ffn_pool
from archmodels.pools.hardware import Hardware
from archmodels.pools.pool import Columns, pool_of
from archmodels.pools.specs import PoolSpec
from archmodels.pools.system import System
from archmodels.presets import FFN, PREFILL
from archmodels.step.memory import all_weight_bytes
from archmodels.step.problem import problem_of
from archmodels.tensors import pick, total
from archmodels.workloads.operators import Workload

KNOWN_WHEN_INFEASIBLE = {"feasible", "reason", "needed", "available", "memory_bytes_per_chip"}
LINKED_CHIPS = "linked_chips"  # no result, but what a system must be known by to be priced again
OF_ALL_POOLS = (
    *("total_chips", "silicon_mm2", "peak_power_w", "module_cost_usd", "cost_usd", "price_usd"),
    *("capital_usd_per_month", "hosting_usd_per_month"),
)


class Settled(NamedTuple):
    system: System
    hardware: list[Hardware]  # of each pool
    columns: Columns | None  # where a search has them anyway


def _limits_s(knobs: Designs) -> dict[str, Tensor]:
    given = {time: knobs[name] for time in LIMITED_TIMES if (name := f"max_{time}_s") in knobs}
    return {time: torch.where(most_s == UNSET, math.inf, most_s) for time, most_s in given.items()}


@remembering()
def settled(workload: Workload, specs: Sequence[PoolSpec]) -> Settled:
    prefixes = [spec.kind.prefix for spec in specs]
    pools, given = zip(*(pool_of(spec, workload, prefixes) for spec in specs), strict=True)
    system = System(pools, (None,) * len(pools), _limits_s(specs[0].designs))
    if len(pools) == 1:
        plan, batch, columns = choose(system, plans_of(pools[0]))
        system = system.under(0, plan)._replace(batch=batch)
        first = system.at(0)
        is_as_given = given[0] and first.machine is given[0].machine
        return Settled(system, [given[0] if is_as_given else first.hardware()], columns)
    of_others = balanced if PREFILL in prefixes else _with_first
    system = with_ffn_pool(system, of_others) if FFN in prefixes else of_others(system)
    hardware = [system.hardware(place) for place in range(len(pools))]
    placed = [system.at(place)._replace(machine=own.machine) for place, own in enumerate(hardware)]
    prompts = placed[1].columns() if PREFILL in prefixes else None
    return Settled(system._replace(placed=tuple(placed), prompts=prompts), hardware, None)


def _with_first(system: System) -> System:
    plan, batch, _ = choose(system, plans_of(system.pools[0]))
    return system.under(0, plan)._replace(batch=batch)


def _in_all_words(served: Columns, families: Sequence[Family]) -> Columns:
    """From the codes of these families to those that a result has."""
    units, reasons = list(bottlenecks_with(*families)), list(reasons_with(*families))
    own = [*SHARED_REASONS, *(word for family in families for word in family.limits)]
    return {
        "bottleneck": pick([units.index(word) for word in families[0].bottlenecks], served["bottleneck"]),
        "reason": pick([*map(reasons.index, own), math.nan], served["reason"].nan_to_num(len(own))),
    }


def priced(workload: Workload, specs: Sequence[PoolSpec]) -> Columns:
    system, hardware, served = settled(workload, specs)
    served = system.judged(served or system.columns())
    for each in hardware:
        served = first_verdict(each.verdict, served)
    served |= _in_all_words(served, [spec.kind.family for spec in specs])
    sheets = system.sheets(served, hardware)
    served["energy_j"] = system.energy_j(served)
    arithmetics = (x.kind.family.arithmetic(x.design.chip, x.design.traffic["dtype"]) for x in system.pools)
    peak_ops = total(list(map(peak_ops_per_s, sheets, arithmetics)))
    sheet = sheets[0] | {name: total([each[name] for each in sheets]) for name in OF_ALL_POOLS}
    if len(sheets) > 1:
        sheet["usd_per_chip_hour"] = total([x["chips"] * x["usd_per_chip_hour"] for x in sheets]) / sheet["total_chips"]
    problem = system.at(0).problem(system.batch)
    if system.ffn:  # with the arithmetic of both sides
        problem = problem_of(specs[0].kind.family, workload, problem.software, problem.design, problem.queue)
    traffic, work, feasible = problem.design.traffic, problem.work, served["feasible"] > 0
    served |= rates(traffic, work, problem.macs, served, sheet, peak_ops)
    capacity_bytes = specs[0].kind.family.capacity_bytes(problem.design.chip)
    linked = system.pools[0].linked_chips(sheets[0]["chips"], system.at(0).plan)
    return {
        **work.resolved,
        **sheet,
        LINKED_CHIPS: sheets[0]["chips"] if linked is None else linked,
        **{name: traffic[name] for name in ("batch",) if system.batch is not None},
        **{
            spec.kind.prefix + name: value
            for place, spec in enumerate(specs)
            for name, value in (system.at(place).plan.resolved() | {"chips": sheets[place]["chips"]}).items()
        },
        **({FFN + "microbatches": system.microbatches} if system.ffn else {}),
        "min_chips": torch.ceil(all_weight_bytes(traffic, work) / capacity_bytes).clamp(min=1),
        **{
            name: column if name in KNOWN_WHEN_INFEASIBLE else torch.where(feasible, column, math.nan)
            for name, column in served.items()
            if name in METRICS
        },
    }
