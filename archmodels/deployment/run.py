"""A deployment's whole time and energy, from one step's timeline and the schedule that repeats it."""

from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.deployment import inference
from archmodels.deployment.pipeline import Classes, Schedule
from archmodels.deployment.training import training
from archmodels.step.design import Design
from archmodels.step.memory import ChipMemory
from archmodels.step.plan import Batching, Plan, batch_of
from archmodels.step.timeline import UNIT_CODES, Line, Timeline, joined, one_line
from archmodels.tensors import fixed_value, total
from archmodels.workloads.operators import Work


class Run(NamedTuple):
    latency_s: Tensor
    ideal_s: Tensor  # with no software's losses
    energy_j: Tensor  # the whole system's, but for idle power
    step: Timeline
    classes: Classes
    schedule: Schedule  # its `runs` are of all tensor groups
    waits: Timeline

    def timeline(self) -> Timeline:
        """Its seconds add up to the latency."""
        step, visits, runs = (
            self.step,
            self.schedule.visits[self.classes.of_line],
            self.schedule.runs[self.classes.of_line],
        )
        seconds, busy_s = step.seconds * visits, step.busy_s * visits
        return joined([step._replace(seconds=seconds, busy_s=busy_s, energy_j=step.energy_j * runs), self.waits])

    def seconds_in(self, stage: str) -> Tensor:
        return (self.classes.mask(stage) * self.classes.seconds * self.schedule.visits).sum(0)

    def seconds_by_unit(self, units: int) -> Tensor:
        """[units, 1 or D]: the time that each unit limits. What none claims is latency."""
        step, waits = self.step, self.waits
        claimed_s = torch.minimum(step.busy_s, step.seconds) * self.schedule.visits.index_select(
            0, self.classes.of_line
        )
        by_unit = claimed_s.new_zeros(units, len(self.latency_s))
        for codes, seconds in ((step.unit, claimed_s), (waits.unit, waits.seconds)):
            by_unit.scatter_add_(0, codes.long().expand(-1, by_unit.shape[1]), seconds.expand(-1, by_unit.shape[1]))
        by_unit[int(UNIT_CODES["latency"])] += (self.latency_s - by_unit.sum(0)).clamp(min=0)
        return by_unit


def deploy(design: Design, work: Work, plan: Plan, batches: Batching, timeline: Timeline, held: ChipMemory) -> Run:
    # A lone microbatch crosses all stages, however they are cut.
    decodes = batches.in_decode.number * (batches.in_decode.number > 1)
    repeats = {"pass": batches.in_pass.number - 1, "decode": decodes * work.decode_steps}
    step, passes = Classes.of(timeline, held).cut_by_time(repeats), "pass" in work.stages
    if "decode" in work.stages:
        deployment = inference.serve if passes else inference.decode
    else:
        deployment = training if work.trains else inference.one_pass
    schedule = deployment(design, work, plan, batches, step)
    groups = plan.expert_parallel * plan.context_parallel * torch.minimum(plan.data_parallel, batch_of(design.traffic))
    schedule = schedule._replace(runs=schedule.runs * groups)

    bubbles_s = schedule.bubbles_s if fixed_value(plan.pipeline_parallel) != 1 else {}
    lines = [one_line(Line(name, "bubble", "wait"), "pipeline", seconds) for name, seconds in bubbles_s.items()]
    host_s = design.stack["host_overhead_s"] * (work.decode_steps + passes * work.passes)
    waits = joined([*lines, one_line(Line("host", "host", "wait"), "host", host_s + schedule.offload_s)])
    latency_s = (step.seconds * schedule.visits).sum(0) + waits.seconds.sum(0)
    lossless = step._replace(seconds=step.ideal_s)
    overlapping = design._replace(stack={**design.stack, "gradient_overlap_share": host_s.new_ones(1)})
    ideal = deployment(overlapping, work, plan, batches, lossless)
    ideal_s = total([(step.ideal_s * ideal.visits).sum(0), *ideal.bubbles_s.values(), host_s + ideal.offload_s])
    return Run(latency_s, ideal_s, (step.energy_j * schedule.runs).sum(0), timeline, step, schedule, waits)
