"""A decode step whose feed-forward layers and experts run on another pool: that pool's work, and the waits for it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.combinators import call
from archmodels.dtypes import HALF_BYTES, element_bytes
from archmodels.families.family import Family
from archmodels.limits import Limit, verdict
from archmodels.networks.cluster import Network
from archmodels.step.chip_work import chip_work
from archmodels.step.cost import StepCost, step_cost
from archmodels.step.ping_pong import Relay, through_s
from archmodels.step.plan import Batching, Microbatches, Plan, for_ping_pong, without_idle_replicas
from archmodels.step.pool import Pool
from archmodels.step.problem import Problem, plan_limits
from archmodels.step.throttle import Governor
from archmodels.step.timeline import Line, Timeline, joined, on_unit
from archmodels.tensors import Size, ceil_div, largest, stack_rows, total
from archmodels.workloads.assignment import StepShape
from archmodels.workloads.fusion import kept_apart
from archmodels.workloads.groups import Place
from archmodels.workloads.operators import Work, Workload

POOL_LINE, LINK_LINE = (Line(f"decode.{name}", name, "decode") for name in ("ffn_pool", "ffn_link"))
LAST = Place(end="last")


class Link(NamedTuple):
    attention_bytes_per_s: Tensor  # of one chip in one direction, as is the next
    ffn_bytes_per_s: Tensor
    latency_s: Tensor


class FfnPool(NamedTuple):
    family: Family
    workload: Workload
    problem: Problem
    plan: Plan
    chips: Tensor
    network: Network
    joules: Mapping[str, Size]
    dram_bytes_per_s: Size
    governor: Governor
    link: Link | None = None


class Load(NamedTuple):
    """What attention asks of the FFN pool, for each token that a step makes."""

    sequences: Tensor  # in one microbatch, from all the attention replicas
    turns: Tensor  # the microbatches that there really are
    rounds: Tensor  # of those, in a pipeline
    attention_s: Tensor  # of one microbatch in all layers
    samples_per_chip: Tensor  # whose tokens one attention chip sends


class FfnWork(NamedTuple):
    """One microbatch through all the layers."""

    real_s: dict[Place, Tensor]
    ideal_s: dict[Place, Tensor]
    energy_j: Tensor  # of all its chips
    replicas: Tensor  # that get any token
    verdict: dict[str, Tensor]


def ffn_work(ffn: FfnPool, sequences: Tensor) -> FfnWork:
    """They come from all the attention replicas, and are dealt out evenly."""
    return call(_ffn_work, ffn._replace(link=None), sequences)


def _ffn_work(ffn: FfnPool, sequences: Tensor) -> FfnWork:
    problem, design = ffn.problem, ffn.problem.design.at_batch(sequences)
    plan = without_idle_replicas(design.traffic, problem.work, ffn.plan)
    own = Microbatches(ceil_div(sequences, plan.batch_groups), sequences.new_ones(1))
    held, batches = problem.memory(design, plan), Batching(own, own)
    work = chip_work(ffn.workload, design, problem.work, plan, batches, step=StepShape(own.samples))
    work = work._replace(operators=kept_apart(work.operators, problem.software.unfused, by_software=True))
    hardware = ffn.network, ffn.joules, ffn.dram_bytes_per_s, ffn.governor
    step = step_cost(Pool(ffn.family, design, problem.software, plan, *hardware, held.footprint), work, batches)
    # The server's work between steps is the attention pool's.
    places = [None if line.place.end else line.place for line in step.timeline.lines]
    limits = [
        *plan_limits(problem, ffn.plan, ffn.chips),
        Limit("memory_capacity", held.total_bytes, problem.usable_bytes),
        *(limit for row in step.tables for limit in row.limits),
    ]
    return FfnWork(
        real_s=_by_place(places, step.timeline.seconds),
        ideal_s=_by_place(places, step.timeline.ideal_s),
        energy_j=step.timeline.energy_j.sum(0) * plan.batch_groups,
        replicas=plan.data_parallel,
        verdict=verdict(limits, sequences, ffn.family.reasons),
    )


def _by_place(places: Iterable[Place | None], seconds: Tensor) -> dict[Place, Tensor]:
    rows = defaultdict(list)
    for place, row in zip(places, seconds.unbind(), strict=True):
        if place is not None:
            rows[place].append(row)
    return {place: total(own) for place, own in rows.items()}


def _crossing_bytes(ffn: FfnPool) -> tuple[Tensor, Tensor]:
    """Out and back, for one sequence's token in one layer. Guesses that will not be kept cross too."""
    work, traffic = ffn.problem.work, ffn.problem.design.traffic
    assert work.side
    elements, size_bytes = work.side.width * work.side.tokens / work.tokens_per_step, element_bytes(traffic["dtype"])
    return elements * size_bytes, elements * size_bytes.clamp(min=HALF_BYTES)  # sums are never quantized


def _on_link(ffn: FfnPool, load: Load, there: FfnWork) -> tuple[Tensor, Tensor, Tensor]:
    """A microbatch's time on the wire out and back in one layer, and the latency each way.

    A token crosses once. The chips of a tensor group send a slice each, and their own all-reduce makes it whole.
    """
    assert ffn.link
    received = ceil_div(load.sequences, there.replicas * ffn.plan.expert_parallel) / ffn.plan.tensor_parallel
    s_per_byte = (load.samples_per_chip / ffn.link.attention_bytes_per_s).maximum(received / ffn.link.ffn_bytes_per_s)
    out_bytes, back_bytes = _crossing_bytes(ffn)
    return out_bytes * s_per_byte, back_bytes * s_per_byte, ffn.link.latency_s / ffn.problem.work.tokens_per_step


def rough_step(ffn: FfnPool, load: Load) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
    """As if all layers were alike, which is enough to rank plans. Also this pool's energy in it, and its verdict."""
    assert ffn.problem.work.side
    there, layers = ffn_work(ffn, load.sequences), len(ffn.problem.work.side.layers)
    (out_s, back_s, latency_s), ffn_s = _on_link(ffn, load, there), total([*there.real_s.values()])
    away_s, sharers = (
        ffn_s + layers * (out_s + back_s + 2 * latency_s),
        ceil_div(load.rounds, ffn.plan.pipeline_parallel),
    )
    busy_s = load.turns * largest(load.attention_s, sharers * ffn_s, sharers * layers * back_s)
    step_s = torch.maximum(load.attention_s + away_s, busy_s) + away_s / layers
    return step_s, there.energy_j * load.turns * load.rounds, there.verdict


def with_ffn_pool(step: StepCost, pool: Pool, work: Work, batches: Batching, ffn: FfnPool) -> StepCost:
    """`step` is the attention pool's own part, for all of its microbatches."""
    assert work.side
    plan, (samples, count) = pool.plan, for_ping_pong(pool.design, batches.in_decode.samples)
    real_s, ideal_s = (
        _by_place(_places(step.timeline), each) for each in (step.timeline.seconds, step.timeline.ideal_s)
    )
    sequences = torch.minimum(samples * plan.batch_groups, pool.design.traffic["batch"])
    attention_s = total([*real_s.values()]) / count
    load = Load(sequences, count, batches.in_decode.number, attention_s, samples / plan.tensor_parallel)
    there = ffn_work(ffn, sequences)
    out_s, back_s, latency_s = _on_link(ffn, load, there)

    def rows(real: Tensor, ideal: Tensor, with_no_link: Tensor) -> Tensor:
        return stack_rows([real, ideal, with_no_link], real)

    def on_link(seconds: Tensor) -> Tensor:
        return rows(seconds, seconds, torch.zeros_like(seconds))

    relay = Relay(
        attention_s={place: rows(each, ideal_s[place], each) / count for place, each in real_s.items()},
        ffn_s={place: rows(each, there.ideal_s[place], each) for place, each in there.real_s.items()},
        out_s=on_link(out_s),
        back_s=on_link(back_s),
        latency_s=on_link(latency_s),
        microbatches=count,
        layers=work.layers,
        ffn_layers=work.side.layers,
        stages=plan.pipeline_parallel,
        rounds=batches.in_decode.number,
        ffn_stages=ffn.plan.pipeline_parallel,
    )
    waits_s = (call(through_s, relay) - count * total([*relay.attention_s.values()])).clamp(min=0)
    wait_s, ideal_wait_s, pool_s = waits_s.unbind()
    link_s, ideal_link_s = (wait_s - pool_s).clamp(min=0), (wait_s - pool_s).minimum(ideal_wait_s).clamp(min=0)
    out_bytes, back_bytes = _crossing_bytes(ffn)
    crossings = count * sequences / plan.batch_groups * len(work.side.layers)
    link_j = crossings * (out_bytes * pool.joules["link"] + back_bytes * ffn.joules["link"])
    waits = [
        _wait(POOL_LINE, pool_s, ideal_wait_s - ideal_link_s, count * there.energy_j / plan.batch_groups),
        _wait(LINK_LINE, link_s, ideal_link_s, link_j),
    ]
    return step._replace(timeline=joined([step.timeline, *waits]), relay=relay, of_ffn=there.verdict | load._asdict())


def _places(timeline: Timeline) -> list[Place | None]:
    """Of the lines of decode. A draft guesses once the check is done."""
    return [
        None if line.stage != "decode" else LAST if line.name.startswith("decode.draft.") else line.place
        for line in timeline.lines
    ]


def _wait(line: Line, seconds: Tensor, ideal_s: Tensor, energy_j: Tensor) -> Timeline:
    return on_unit((line,), line.kind, *(each.view(1, -1) for each in (seconds, ideal_s, seconds, energy_j)))
