"""Chips of one design with their network and software, and a share of the work."""

from collections.abc import Collection
from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.combinators import call
from archmodels.deployment.outcome import Machine, Outcome, cost_batch
from archmodels.deployment.serving import cost_prefill_pool, cost_serving
from archmodels.deployment.serving_steps import Replica
from archmodels.knobs import AUTO_CODE, UNSET, Designs
from archmodels.limits import first_verdict, verdict
from archmodels.physical.hosts import shared_host_times
from archmodels.pools.hardware import Hardware, hardware
from archmodels.pools.shortlists import for_ffn_pool
from archmodels.pools.specs import PoolKind, PoolSpec, phase_of
from archmodels.presets import FFN, PREFILL
from archmodels.step.design import Design
from archmodels.step.ffn_pool import POOL_LINE, FfnPool, Link
from archmodels.step.plan import Plan, without_idle_replicas
from archmodels.step.planner import Plans
from archmodels.step.problem import Problem, plan_limits, problem_of
from archmodels.tensors import fixed_value
from archmodels.workloads.operators import Workload
from archmodels.workloads.sides import attention_side, ffn_side

Columns = dict[str, Tensor]

MAX_BATCH = 2.0**24
AUTO_CHIPS_SEQUENCES = 64.0  # that `chips = auto` makes room for, where the batch is auto too
HOST_NIC_GBPS = 50.0  # a chip's share of one 400 Gb/s NIC for eight, which a pool with no fat tree is given


class Pool(NamedTuple):
    kind: PoolKind
    design: Design
    workload: Workload
    problem: Problem  # for the batch that it must hold at once
    machine: Machine | None  # with none, each plan gets just the chips that it uses
    has_partner: bool = False

    @property
    def chooses_batch(self) -> bool:
        return "batch" in self.design.traffic and fixed_value(self.design.traffic["batch"]) == AUTO_CODE

    @property
    def plans(self) -> Plans:
        """On the given count. Where that is auto, those that hold the whole batch, up to a count yet to be set."""
        problem, chips = self.problem, self.design.plan.chips
        if self.machine is None and self.kind.prefix != FFN:
            held = problem.holding(chips.new_ones(1)) if problem.queue == "prefill_pool" else problem
            if problem.queue and (longest := problem.work.lengths.longest_tokens) is not None:
                alike = torch.ceil(longest / problem.work.held_tokens / self.design.stack["cache_share"])
                held = held.holding(held.design.traffic["batch"].maximum(alike))
            return Plans(held, chips, fewest_replicas=True)
        return self.plans_on(self.machine.chips if self.machine else chips)

    def plans_on(self, chips: Tensor) -> Plans:
        problem, one, is_ffn = self.problem, chips.new_ones(1), self.kind.prefix == FFN
        held = problem.holding(one * MAX_BATCH) if self.chooses_batch or is_ffn else problem
        if is_ffn:  # it holds no cache, and each step checks its own activations
            return Plans(held, chips, one_each=True, shortlist=for_ffn_pool, useful_stages=one)
        return Plans(held, chips, one_each=self.chooses_batch or bool(problem.queue))

    def at_microbatches(self, count: Tensor) -> "Pool":
        design, held = (
            each._replace(plan=each.plan._replace(microbatches=count)) for each in (self.design, self.problem.design)
        )
        return self._replace(design=design, problem=self.problem._replace(design=held))

    def hardware(self, chips: Tensor, joins_pools: Tensor | bool = False, plan: Plan | None = None) -> Hardware:
        linked = None if plan is None else self.linked_chips(chips, plan)
        return hardware(self.kind.family, self.kind.technology, self.design.chip, chips, joins_pools, linked)

    def linked_chips(self, chips: Tensor, plan: Plan) -> Tensor | None:
        """Those of one replica, where replicas send one another nothing: no gradient, table row or cache."""
        work = self.problem.work
        if self.has_partner or work.trains or work.shards_tables or fixed_value(plan.data_parallel) == 1:
            return None
        return torch.where(plan.data_parallel > 1, plan.chips / plan.data_parallel, chips)

    def placed(self, plan: Plan) -> "Placed":
        plan = (self.plans_on(plan.chips) if self.problem.work.side else self.plans).with_given(plan)
        chips = self.machine.chips if self.machine else plan.chips
        linked = self.linked_chips(chips, plan)
        if self.machine and linked is None:
            return Placed(self, plan, self.machine)
        machine, is_joined = call(_machine, self.kind, self.design.chip, chips, linked)
        return Placed(self, plan, machine, None if self.machine else is_joined)


def pool_of(spec: PoolSpec, workload: Workload, prefixes: Collection[str]) -> tuple[Pool, Hardware | None]:
    """Among pools with these prefixes. Also its hardware, where its count is given."""
    has_partner = len(prefixes) > 1
    if spec.kind.prefix == FFN:
        workload = ffn_side(workload)
    elif FFN in prefixes and not spec.kind.prefix:
        runs_prompts = phase_of(workload, spec.designs) == "serve" and PREFILL not in prefixes
        workload = attention_side(workload, runs_prompts=runs_prompts)
    designs, chips = {**spec.designs, **shared_host_times(spec.designs)}, spec.designs["chips"]
    if has_partner:  # it only counts where the pools, or this one's domains, lie apart
        designs["scale_out_gbps"] = torch.where(
            designs["scale_out_gbps"] == UNSET, HOST_NIC_GBPS, designs["scale_out_gbps"]
        )
    if spec.kind.queue == "prefill_pool":
        designs |= {"batch": chips.new_full((1,), MAX_BATCH), "output_tokens": chips.new_ones(1)}
    kind, design = spec.kind, Design.of(workload, designs)
    is_auto = "batch" in designs and fixed_value(designs["batch"]) == AUTO_CODE
    held = design.at_batch(chips.new_full((1,), AUTO_CHIPS_SEQUENCES)) if is_auto else design
    problem = problem_of(kind.family, workload, kind.software, held, kind.queue)
    pool = Pool(kind, design, workload, problem, None, has_partner)
    if fixed_value(chips) == AUTO_CODE and not problem.work.is_collective:
        return pool, None
    found = pool.hardware(chips.new_full((1,), 2) if fixed_value(chips) == AUTO_CODE else chips)
    return pool._replace(machine=found.machine), found


def _machine(kind: PoolKind, chip: Designs, chips: Tensor, linked_chips: Tensor | None) -> tuple[Machine, Tensor]:
    found = hardware(kind.family, kind.technology, chip, chips, False, linked_chips)
    return found.machine, verdict([*found.network.limits, found.rack], chips)["feasible"]


def _usd_per_hour(kind: PoolKind, chip: Designs, chips: Tensor) -> Tensor:
    return chips * hardware(kind.family, kind.technology, chip, chips, True).sheet(chip)["usd_per_chip_hour"]


class Placed(NamedTuple):
    """A pool under a plan."""

    pool: Pool
    plan: Plan
    machine: Machine
    is_joined: Tensor | None = None  # 0 where a count that was left to auto is more than the network can join

    def hardware(self, joins_pools: Tensor | bool = False) -> Hardware:
        return self.pool.hardware(self.machine.chips, joins_pools, self.plan)

    @property
    def usd_per_hour(self) -> Tensor:
        """At its usual power, with a fat tree."""
        return call(_usd_per_hour, self.pool.kind, self.pool.design.chip, self.machine.chips)

    def as_ffn_pool(self, link: Link | None = None) -> FfnPool:
        kind, _, workload, problem, *_ = self.pool
        problem = problem.holding(self.plan.chips.new_ones(1))
        hardware = self.machine.network, self.machine.joules, self.machine.dram_bytes_per_s, self.machine.governor
        return FfnPool(kind.family, workload, problem, self.plan, self.machine.chips, *hardware, link)

    def problem(self, batch: Tensor | None = None) -> Problem:
        """An auto batch is given here."""
        kind, design, workload, problem, *_ = self.pool
        if batch is None:
            return problem
        return problem_of(kind.family, workload, kind.software, design.at_batch(batch), kind.queue)

    def replica(self, batch: Tensor | None = None) -> Replica:
        problem = self.problem(batch)
        working = without_idle_replicas(problem.design.traffic, problem.work, self.plan)
        return Replica(self.pool.kind.family, self.pool.workload, problem, self.machine, working)

    def outcome(self, batch: Tensor | None = None) -> Outcome:
        replica, chips = self.replica(batch), self.machine.chips
        if queue := replica.problem.queue:
            outcome = (cost_serving if queue == "serving" else cost_prefill_pool)(replica)
        else:
            outcome = cost_batch(*replica)
        asked = verdict(plan_limits(replica.problem, self.plan, chips), chips)  # idle replicas need their chips too
        columns, run = first_verdict(asked, outcome.columns), outcome.run
        if of_ffn := outcome.step.of_ffn:
            line = run.step.lines.index(POOL_LINE)
            working_j = run.step.energy_j[line] * run.schedule.runs[int(run.classes.of_line[line])]
            columns |= {FFN + name: each for name, each in (of_ffn | {"working_j": working_j}).items()}
        return outcome._replace(columns=columns)

    def columns(self, batch: Tensor | None = None) -> Columns:
        """No limit on time enters, so designs that differ only in those share the work."""
        return call(_columns, self._replace(pool=self.pool._replace(machine=None), is_joined=None), batch)


def _columns(placed: Placed, batch: Tensor | None) -> Columns:
    return placed.outcome(batch).columns
