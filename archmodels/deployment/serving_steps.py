"""The few steps that stand for all of a server's: a decode step, one with a prompt, and one full of them."""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.deployment.outcome import Machine, costed_step, pool_of
from archmodels.deployment.pipeline import Classes, stages_of
from archmodels.deployment.prefix_cache import Tiers, may_miss, requests_of, tiers_of
from archmodels.deployment.queueing import Curve
from archmodels.deployment.stations import TINY, Requests, Station
from archmodels.families.family import Family
from archmodels.step.chip_work import chip_work, with_handoffs
from archmodels.step.cost import StepCost
from archmodels.step.memory import ChipMemory
from archmodels.step.plan import Batching, Microbatches, Plan
from archmodels.step.problem import Problem
from archmodels.step.timeline import Line
from archmodels.tensors import Size, ceil_div, fixed_value
from archmodels.workloads import vision
from archmodels.workloads.assignment import StepShape
from archmodels.workloads.fusion import kept_apart
from archmodels.workloads.operators import Stage, Work, Workload
from archmodels.workloads.requests.lengths import has_long_tails

PROMPT_STAGES: tuple[Stage, ...] = ("pass", "burst")
SHORT_SHARE = 0.25  # of a step's room: the short prompt that is costed, where lengths differ


class Steps(NamedTuple):
    """Of one replica. Each stage of the timeline is one microbatch of one such step."""

    cost: StepCost
    classes: Classes
    held: ChipMemory
    work: Work
    sequences: Tensor
    held_sequences: Tensor  # in one expert group
    microbatches: dict[str, Tensor]  # in a step, by stage
    prompt_tokens: dict[str, Tensor]  # likewise

    def energy_j(self, stage: str) -> Tensor:
        return (self.classes.mask(stage) * self.classes.energy_j).sum(0) * self.microbatches[stage]

    def attention_s(self, stage: str) -> Tensor:
        """Of one microbatch through all stages. The decodes in a step of prompts are left out."""
        return self._seconds(stage, lambda x: x.kind == "attention" and not (".decode_" in x.name or _is_vision(x)))

    def vision_s(self, stage: str) -> Tensor:
        return self._seconds(stage, _is_vision)

    def _seconds(self, stage: str, counts: Callable[[Line], bool]) -> Tensor:
        lines, seconds = self.cost.timeline.lines, self.cost.timeline.seconds
        return (seconds * seconds.new_tensor([x.stage == stage and counts(x) for x in lines]).unsqueeze(1)).sum(0)


def _is_vision(line: Line) -> bool:
    return f".{vision.PREFIX}" in line.name


def between(points: Sequence[Steps], sequences: Size, figure: Callable[[Steps], Tensor]) -> Tensor:
    """On a line between the last two of these."""
    other, last = points[-2:][0], points[-1]
    share = ((sequences - other.sequences) / (last.sequences - other.sequences)).nan_to_num(1.0).clamp(0, 1)
    return torch.lerp(figure(other), figure(last), share)


class Replica(NamedTuple):
    """One replica of a model under a plan."""

    family: Family
    workload: Workload
    problem: Problem
    machine: Machine
    plan: Plan

    @property
    def requests(self) -> Requests:
        """If every prefix is found. Its steps are costed for these."""
        return requests_of(self.problem)

    @property
    def is_uneven(self) -> bool:
        """Whether requests differ too much, in length or in when they come, for the mean one to stand for them."""
        traffic = self.problem.design.traffic
        is_bursty = self.problem.arrives_at_random and fixed_value(traffic["burstiness"]) != 1
        return bool(self.problem.work.lengths.trace) or has_long_tails(traffic) or is_bursty

    @property
    def may_miss(self) -> bool:
        return may_miss(self.problem.design.traffic, self.problem.work.lengths)

    @property
    def piece_tokens(self) -> Tensor:
        """The most prompt tokens that one expert group takes in a step, in all its microbatches."""
        given = self.problem.design.traffic["prefill_chunk_tokens"]
        return torch.where(given > 0, given, self.problem.design.stack["chunk_tokens"]) * self.plan.pipeline_parallel

    @property
    def filled_groups(self) -> Tensor:
        """Its expert groups step together, and so wait for the one that has the most prompt tokens."""
        return 1 + (self.plan.expert_parallel - 1) * self.problem.design.stack["group_fill_share"]

    def steps(self, sequences: Tensor, slots: Tensor, stages: Sequence[Stage], in_slots: Tensor) -> Steps:
        """With so many `sequences` in decode, and the caches of those `in_slots` in memory."""
        problem, plan, (prompt, *_, position) = self.problem, self.plan, self.requests
        groups, depth = plan.expert_parallel, plan.pipeline_parallel
        each = ceil_div(sequences, groups).clamp(min=1)
        decodes = Microbatches(ceil_div(each, depth), torch.minimum(each, depth))
        mixed = decodes.samples if problem.software.mixes_prefill and "decode" in stages else None
        one = prompt / ceil_div(prompt, self.piece_tokens)
        full = torch.minimum(self.piece_tokens, ceil_div(slots, groups) * prompt).maximum(one)
        if self.is_uneven or self.may_miss:  # some prompts fill a step by themselves, and some are far from it
            differ = (problem.design.traffic["prefix_tokens"] > 0) | self.is_uneven
            one = torch.where(differ & (groups == 1), one.minimum(SHORT_SHARE * self.piece_tokens), one)
            full = torch.where(differ, self.piece_tokens, full)
        works, counts, tokens = list[Work](), dict[str, Tensor](), dict[str, Tensor]()
        for stage in stages:
            if stage == "decode":
                works.append(self._work(stage, StepShape(decodes.samples), sequences / each, decodes.samples))
                counts[stage] = decodes.number
                continue
            size = torch.ceil((one if stage == "pass" else full) / depth)
            # A step ends where its room does, within a prompt. On average it runs only a share of these.
            queries = size.minimum(prompt.round())
            pieces = ceil_div(size, queries)
            context = torch.floor(position - queries / 2 + TINY).clamp(min=0)  # the mean
            rows = size if mixed is None else size + mixed
            # A lone prompt lies in one group, but the experts that it uses lie in all.
            sharers = groups if stage == "burst" else (size + groups * (rows - size)) / rows
            shape = StepShape(mixed, pieces, queries, context, size / (pieces * queries))
            works.append(self._work(stage, shape, sharers, rows))
            counts[stage], tokens[stage] = depth, one if stage == "pass" else full * self.filled_groups
        work = works[0]._replace(
            operators=[operator for part in works for operator in part.operators],
            transfers=tuple(sent for part in works for sent in part.transfers),
            stages=tuple(stages),
            mixed_decodes=0.0 if mixed is None else mixed,
        )
        design = problem.design.at_batch(ceil_div(in_slots, groups) * groups * plan.data_parallel)
        held = problem.memory(design, plan)
        pool = pool_of(self.family, problem, self.machine, plan, held)
        cost = costed_step(pool, self.machine, work, Batching(decodes, decodes))
        # For each request in a slot: its share of its decode steps, and of the steps that are full of prompts.
        repeats = {
            "decode": decodes.number * self.requests.steps / sequences,
            "burst": depth * prompt / (full * groups),
        }
        classes = Classes.of(cost.timeline, held).cut_by_time({x: repeats[x] for x in stages if x in repeats})
        return Steps(cost, classes, classes.held, work, sequences, ceil_div(in_slots, groups), counts, tokens)

    def _work(self, stage: Stage, shape: StepShape, sharers: Tensor, rows: Tensor) -> Work:
        """`sharers` is the tokens that the experts get from all groups, over this group's own."""
        problem, plan, one = self.problem, self.plan, rows.new_ones(1)
        design = problem.design.at_batch(sharers.round() * plan.data_parallel)
        single = Batching(*[Microbatches(one, one)] * 2)
        work = chip_work(self.workload, design, problem.work, plan, single, step=shape)
        work = work._replace(operators=kept_apart(work.operators, problem.software.unfused, by_software=True))
        sent = Batching(Microbatches(rows / design.traffic["input_tokens"], one), Microbatches(rows, one))
        work = with_handoffs(design.traffic, work, problem.activations, plan, sent)
        if stage != "burst":
            return work
        operators = [op._replace(stage=stage, name=op.name.replace("prefill.", "burst.", 1)) for op in work.operators]
        transfers = tuple(op._replace(stage=stage, name=f"burst.{op.name.partition('.')[2]}") for op in work.transfers)
        return work._replace(operators=operators, transfers=transfers)

    def step_s(self, steps: Steps, stage: str, *, ideal: bool = False) -> Tensor:
        """A token must cross every stage, and the slowest stage must serve every microbatch in that time."""
        classes = steps.classes._replace(seconds=steps.classes.ideal_s) if ideal else steps.classes
        stages = stages_of(classes, stage)
        round_s = torch.maximum(stages.through_s, steps.microbatches[stage] * stages.slowest_s)
        each_s = round_s * steps.work.tokens_per_step if stage == "decode" else round_s
        return each_s + self.problem.design.stack["host_overhead_s"]

    def round_counts(self, sequences: Tensor) -> tuple[Tensor, Tensor]:
        """Those on either side of it at which a microbatch is a power of two, the nearer one first."""
        unit = self.plan.expert_parallel * self.plan.pipeline_parallel
        high = unit * torch.exp2(torch.ceil(torch.log2(sequences / unit) - TINY))
        near = torch.where(sequences > high * 0.5**0.5, high, high / 2)
        return near.round().clamp(min=1), (1.5 * high - near).round().clamp(min=1)

    def decode_curve(self, points: Sequence[Steps], *, ideal: bool = False) -> Curve:
        """No step is taken to be quicker than one with fewer sequences."""
        x, y = [each.sequences for each in points], [self.step_s(each, "decode", ideal=ideal) for each in points]
        for low, high in combinations(range(len(x)), 2):
            x[low], x[high] = torch.minimum(x[low], x[high]), torch.maximum(x[low], x[high])
            y[low], y[high] = torch.minimum(y[low], y[high]), torch.maximum(y[low], y[high])
        slope = (y[-1] - y[0]) / (x[-1] - x[0]).clamp(min=1)  # of the whole curve, which goes on beyond its ends
        return Curve((0 * x[0], *x, 2 * x[-1]), ((y[0] - slope * x[0]).clamp(min=0), *y, y[-1] + slope * x[-1]))

    def tiers(self, steps: Steps) -> Tiers:
        return tiers_of(self.problem, self.plan, steps.held, steps.held_sequences)

    def untimed(self, slots: Tensor) -> Station:
        """What its steps have room for."""
        nothing, piece = torch.zeros_like(slots), self.piece_tokens
        return Station(nothing + 1, nothing, nothing, nothing, piece, piece * self.filled_groups, slots, nothing)

    def station(self, points: Sequence[Steps], sequences: Size, slots: Tensor, *, ideal: bool = False) -> Station:
        """Its steps with prompts, less the decodes that they carry. They lie on a line from one prompt to a chunk."""
        design, steps = self.problem.design, [each for each in points if "burst" in each.prompt_tokens][-1]
        mixes = self.problem.software.mixes_prefill and "decode" in steps.microbatches

        def added_s(stage: str) -> Tensor:
            timed = [each for each in points if stage in each.prompt_tokens]
            return between(timed, sequences, lambda each: self.step_s(each, stage, ideal=ideal) - plain_s(each)).clamp(
                min=0
            )

        def plain_s(each: Steps) -> Size:
            return self.step_s(each, "decode", ideal=ideal) if mixes else 0.0

        first, last = min(steps.prompt_tokens, key=PROMPT_STAGES.index), "burst"
        lone, lone_s, full, full_s = (
            steps.prompt_tokens[first],
            added_s(first),
            steps.prompt_tokens[last],
            added_s(last),
        )
        full_s = full_s.maximum(lone_s)
        token_s = torch.where(full > lone, (full_s - lone_s) / (full - lone), torch.inf).minimum(full_s / full)
        attention_s = (steps.attention_s(last) / full).minimum(token_s) if self.is_uneven or self.may_miss else 0 * full
        return self.untimed(slots)._replace(
            pair_s=attention_s / self.requests.position,
            image_s=(steps.vision_s(last) / full).minimum(token_s - attention_s) if self.may_miss else 0.0,
            fixed_s=full_s - token_s * full,
            token_s=token_s,
            launch_s=design.stack["prompt_layer_s"] * steps.work.layers * (not ideal),
            delay_s=(lone_s + plain_s(steps)) * (1 - 1 / self.plan.pipeline_parallel),
        )
