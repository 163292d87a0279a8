"""What one plan gives on each design."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.deployment.prefix_cache import always_found
from archmodels.deployment.queueing import Upstream
from archmodels.deployment.run import Run, deploy
from archmodels.families.family import Family
from archmodels.limits import Limit, verdict
from archmodels.networks.cluster import Network
from archmodels.step.chip_work import chip_work, with_handoffs, with_update
from archmodels.step.cost import StepCost, step_cost
from archmodels.step.ffn_pool import FfnPool, with_ffn_pool
from archmodels.step.memory import ChipMemory
from archmodels.step.on_chip import Costed
from archmodels.step.plan import Batching, Plan, batch_of, batching
from archmodels.step.pool import Pool
from archmodels.step.problem import Problem, plan_limits
from archmodels.step.throttle import Governor
from archmodels.tensors import Size, total
from archmodels.workloads.fusion import kept_apart
from archmodels.workloads.operators import Work, Workload
from archmodels.workloads.training import RECOMPUTED_SHARE


class Machine(NamedTuple):
    """What no plan changes: [1 or D]."""

    chips: Tensor
    network: Network
    joules: Mapping[str, Size]
    dram_bytes_per_s: Size
    link_bytes_per_s: Tensor  # of one chip
    governor: Governor
    network_w: Tensor  # switches, optics and the KV cache's tiers
    upstream: Upstream | None = None  # where another pool runs the prompts
    ffn: FfnPool | None = None  # where another pool runs decode's feed-forward layers


class Outcome(NamedTuple):
    columns: dict[str, Tensor]
    step: StepCost
    run: Run
    idle_w: Tensor  # of the whole system


def planned_work(workload: Workload, problem: Problem, plan: Plan) -> tuple[Work, Batching, ChipMemory]:
    design, whole = problem.design, problem.work
    batches, held = batching(design, whole, plan), problem.memory(design, plan)
    redone = (held.savings.recomputed_share, held.savings.rescored_share) if whole.is_model else None
    work = chip_work(workload, design, whole, plan, batches, recomputed_shares=redone)
    work = work._replace(operators=kept_apart(work.operators, problem.software.unfused, by_software=True))
    work = with_handoffs(design.traffic, work, problem.activations, plan, batches)
    return with_update(design.traffic, work, held, plan, batches), batches, held


def pool_of(family: Family, problem: Problem, machine: Machine, plan: Plan, held: ChipMemory) -> Pool:
    hardware = machine.network, machine.joules, machine.dram_bytes_per_s, machine.governor
    return Pool(family, problem.design, problem.software, plan, *hardware, held.footprint)


def costed_step(pool: Pool, machine: Machine, work: Work, batches: Batching) -> StepCost:
    step = step_cost(pool, work, batches)
    return with_ffn_pool(step, pool, work, batches, machine.ffn) if machine.ffn else step


def cost_batch(family: Family, workload: Workload, problem: Problem, machine: Machine, plan: Plan) -> Outcome:
    """One batch from start to end, with nobody waiting."""
    work, batches, held = planned_work(workload, problem, plan)
    step = costed_step(pool_of(family, problem, machine, plan, held), machine, work, batches)
    run = deploy(problem.design, work, plan, batches, step.timeline, held)
    figures = {"requests": batch_of(problem.design.traffic)}
    if "prefix_tokens" in workload.knobs and "pass" in work.stages and not work.trains:
        traffic = problem.design.traffic
        figures["prefix_hit_rate"] = always_found(traffic).hit_tokens / traffic["input_tokens"]
    if work.trains:
        figures[RECOMPUTED_SHARE] = held.savings.recomputed_share
    for name, seconds in (("ttft", run.schedule.ttft_s), ("tpot", run.schedule.tpot_s)):
        if workload.is_language_model and seconds is not None:
            figures |= {f"{name}_s": seconds, f"{name}_p99_s": seconds}
    return outcome_of(family, problem, machine, plan, step, run, run.classes.held, figures, [])


def outcome_of(
    family: Family, problem: Problem, machine: Machine, plan: Plan, step: StepCost, run: Run, held: ChipMemory,
    figures: Mapping[str, Tensor], limits: list[Limit],
) -> Outcome:  # fmt: skip
    """`figures` hold the times that users see, and `requests`: those that end within one latency."""
    design = problem.design
    limits = [
        *problem.work.limits,
        *plan_limits(problem, plan, machine.chips),
        Limit("memory_capacity", held.total_bytes, problem.usable_bytes),
        *(limit for row in step.tables for limit in row.limits),
        *limits,
    ]
    clock_share, voltage_squared = _mean_clock(step, run)
    chip_idle_w = machine.governor.idle_fixed_w + machine.governor.idle_scaled_w * voltage_squared
    idle_w = machine.chips * chip_idle_w + machine.network_w
    columns = {
        **verdict(limits, machine.chips, family.reasons),
        **figures,
        "latency_s": run.latency_s,
        "energy_j": run.energy_j + idle_w * run.latency_s,
        "sustained_clock_ghz": design.chip["clock_ghz"] * clock_share,
        "software_share": (1 - run.ideal_s / run.latency_s).clamp(min=0),
        "bottleneck": run.seconds_by_unit(len(family.bottlenecks)).max(0).indices.to(run.latency_s.dtype),
        "memory_bytes_per_chip": held.total_bytes,
        **_mean_over_time(step.tables),
    }
    return Outcome(columns, step, run, idle_w)


def _mean_clock(step: StepCost, run: Run) -> tuple[Tensor, Tensor]:
    """Of the design's clock, and of its voltage squared, over the time that the chip works."""
    if not step.clocks:
        return run.latency_s.new_ones(1), run.latency_s.new_ones(1)
    clocks, weights = step.clocks.values(), [run.seconds_in(stage) for stage in step.clocks]
    shares = total([weight * clock.share / clock.pause_factor for weight, clock in zip(weights, clocks, strict=True)])
    squares = total([weight * clock.voltage_squared for weight, clock in zip(weights, clocks, strict=True)])
    return shares / total(weights), squares / total(weights)


def _mean_over_time(tables: list[Costed]) -> dict[str, Tensor]:
    """Of each figure that a kernel reports beside its cost."""
    means = {}
    for name in {name for row in tables for name in row.totals.columns}:
        rows = [row for row in tables if name in row.totals.columns]
        seconds = total([row.totals.real.seconds.sum(0) for row in rows])
        weighted = total([(row.totals.columns[name] * row.totals.real.seconds).sum(0) for row in rows])
        means[name] = torch.where(seconds > 0, weighted / seconds, math.nan)
    return means
