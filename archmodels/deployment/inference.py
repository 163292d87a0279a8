"""Inference: one forward pass such as a prefill, decode steps, or a static batch: the one and then the others."""

import torch

from archmodels.deployment.pipeline import Classes, Schedule, stages_of
from archmodels.step.design import Design
from archmodels.step.plan import Batching, Plan
from archmodels.workloads.operators import Work


def one_pass(design: Design, work: Work, plan: Plan, batches: Batching, step: Classes) -> Schedule:
    stages, count, in_pass = stages_of(step, "pass"), batches.in_pass.number, step.mask("pass")
    ttft_s = stages.through_s + (count - 1) * stages.slowest_s + design.stack["host_overhead_s"]
    visits = in_pass + stages.slowest_share * (count - 1)
    return Schedule(visits * work.passes, in_pass * (count * work.passes), {}, ttft_s)


def decode(design: Design, work: Work, plan: Plan, batches: Batching, step: Classes) -> Schedule:
    stages, count = stages_of(step, "decode"), batches.in_decode.number
    # A token must cross every stage, and the slowest stage must serve every microbatch in that time.
    step_s, steps = torch.maximum(stages.through_s, count * stages.slowest_s), step.mask("decode") * work.decode_steps
    bubbles_s = {"decode.bubble": (step_s - stages.through_s) * work.decode_steps}
    return Schedule(steps, steps * count, bubbles_s, tpot_s=step_s + design.stack["host_overhead_s"])


def serve(design: Design, work: Work, plan: Plan, batches: Batching, step: Classes) -> Schedule:
    first, then = (phase(design, work, plan, batches, step) for phase in (one_pass, decode))
    return Schedule(first.visits + then.visits, first.runs + then.runs, then.bubbles_s, first.ttft_s, then.tpot_s)
