"""A workload on chips of one design, before a plan is chosen."""

from typing import Literal, NamedTuple, TypeAlias

import torch
from torch import Tensor

from archmodels.families.family import Family
from archmodels.limits import Limit
from archmodels.software.profile import Profile
from archmodels.step.activations import Activations, activations_of
from archmodels.step.design import Design
from archmodels.step.memory import ChipMemory, chip_memory, held_alike, least_bytes
from archmodels.step.plan import Plan
from archmodels.tensors import Size, ceil_div, fixed_value, floor_div, round_up
from archmodels.workloads.assignment import Assignment
from archmodels.workloads.fusion import fuse
from archmodels.workloads.operators import Work, Workload, useful_macs
from archmodels.workloads.tables import tabulate
from archmodels.workloads.training import build

Queue: TypeAlias = Literal["", "serving", "prefill_pool"]  # where users who do not fit in memory wait


class Problem(NamedTuple):
    design: Design
    work: Work  # in outline
    activations: Activations
    usable_bytes: Tensor  # of one chip
    software: Profile
    queue: Queue
    macs: Size  # the useful ones, of the whole run

    @property
    def arrives_at_random(self) -> bool:
        return bool(self.queue) and fixed_value(self.design.traffic["requests_per_s"]) != 0

    def holding(self, batch: Tensor) -> "Problem":
        """For its memory alone."""
        return self._replace(design=self.design.at_batch(batch))

    def needed_bytes(self, plan: Plan) -> Tensor:
        return least_bytes(self.design, self.work, self.activations, plan)

    def memory(self, design: Design, plan: Plan) -> ChipMemory:
        """`design` is its own, or one with the batch that is held at once."""
        return chip_memory(design, self.work, self.activations, plan, self.usable_bytes)


def problem_of(family: Family, workload: Workload, software: Profile, design: Design, queue: Queue) -> Problem:
    work = build(workload, design.traffic, Assignment.whole(design.traffic)._replace(platform=design.platform))
    usable_bytes = family.capacity_bytes(design.chip) * (1 - family.code_share)
    if queue:
        usable_bytes = usable_bytes - (usable_bytes * (1 - design.stack["memory_share"])).minimum(
            design.stack["max_kept_bytes"]
        )
    tables = tabulate(fuse(work.operators), like=usable_bytes)
    outline = work.outline()._replace(held=work.held or held_alike(design.traffic, work))
    if work.sharding and family.splits_anywhere:
        outline = outline._replace(sharding=work.sharding._replace(keeps_heads_whole=False))
    activations = activations_of(design.traffic, work, tables, design.stack["remade_inputs"])
    macs: Size = 0.0
    for table in tables:
        steps = 1 + table.in_stage("decode") * (work.decode_steps - 1)
        macs = macs + (useful_macs(table.shape) * table.useful_share * table.repeats * steps).sum(0)
    return Problem(design, outline, activations, usable_bytes.floor(), software, queue, macs * work.passes)


def kv_copies(work: Work, plan: Plan) -> Tensor:
    """The chips of a tensor group that have the same KV head, in the layers that have the fewest heads."""
    assert work.sharding
    return floor_div(plan.tensor_parallel, work.sharding.kv_heads).clamp(min=1)


def plan_limits(problem: Problem, plan: Plan, chips: Tensor) -> list[Limit]:
    """But for memory."""
    split, shards = problem.work.sharding, plan.tensor_parallel
    limits = [
        Limit("plan_chips", plan.chips, chips),
        Limit("pipeline_layers", plan.pipeline_parallel, problem.work.layers),
        Limit("context_tokens", plan.context_parallel, problem.work.context_tokens),
    ]
    if split and split.experts > 1:
        cut = plan.tensor_cut(problem.work)
        limits += [
            Limit("expert_chips", cut.expert_shards * cut.expert_cut, cut.head_shards * plan.expert_parallel),
            Limit("experts", cut.expert_shards, split.experts),
        ]
    else:
        limits.append(Limit("experts", plan.expert_parallel, 1))
    if problem.work.may_cut_cache and fixed_value(plan.kv_parallel) != 1:
        copies = kv_copies(problem.work, plan)
        limits.append(Limit("kv_copies", round_up(copies, plan.kv_parallel), copies))
    if split and split.keeps_heads_whole:
        padded = ceil_div(split.heads, shards) * shards
        limits.insert(
            1, Limit("heads", torch.where(split.padded_heads % shards == 0, split.heads, padded), split.heads)
        )
    return limits
