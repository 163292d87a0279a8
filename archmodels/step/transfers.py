"""A step's transfers between chips, and how much of them hides behind its arithmetic."""

from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.networks.cluster import Network
from archmodels.networks.collectives import Elapsed, Library, collective_s, sent_share
from archmodels.software.kernels import OperatorTime
from archmodels.step.expert_exchange import exchange
from archmodels.step.on_chip import Costed
from archmodels.step.pool import Pool
from archmodels.step.tensor_parallel import Collective
from archmodels.step.timeline import Line, Timeline, lines_of, on_unit, one_line
from archmodels.tensors import Size, fixed_value, total
from archmodels.workloads.groups import place_of
from archmodels.workloads.operators import Embedding, Work, operands

# By the plan's group. The deployment overlaps an update's gradients, since they span its microbatches.
OVERLAP_FIGURES = {
    "tensor": "tensor_overlap_share",
    "expert": "expert_overlap_share",
    "context": "tensor_overlap_share",
    "replicas": "sharding_overlap_share",
    "expert_replicas": "sharding_overlap_share",
    "pipeline": "handoff_overlap_share",
}
LOOKUPS = "lookups"  # their exchange is overlapped in lookup_overlap.py, under any software


class _Sent(NamedTuple):
    """Lines of one stage or several: [lines, 1 or D]."""

    lines: tuple[Line, ...]
    group: str
    real: Elapsed
    ideal: Elapsed
    energy_j: Tensor


def transfers(
    pool: Pool,
    work: Work,
    costed: list[Costed],
    real_work: list[OperatorTime],
    ideal_work: list[OperatorTime],
    microbatches: Tensor,
) -> list[Timeline]:
    sent = _all_sent(pool, work, costed)
    # A handoff has only another microbatch's arithmetic to hide behind.
    most: dict[str, Size] = {group: 1.0 for group in OVERLAP_FIGURES if group != "pipeline"}
    most |= {"pipeline": 1 - 1 / microbatches} if work.trains else {}
    shares: dict[str, Size] = {
        group: share * pool.design.stack[OVERLAP_FIGURES[group]] for group, share in most.items()
    }
    with_losses, without = (
        [(lines_of(row.table), timing.seconds) for row, timing in zip(costed, timings, strict=True)]
        for timings in (real_work, ideal_work)
    )
    real = _exposed(sent, [each.real for each in sent], with_losses, shares)
    ideal = _exposed(sent, [each.ideal for each in sent], without, most)
    timelines = [
        on_unit(each.lines, "links", seconds, ideal_s, each.real.seconds, each.energy_j)
        for each, seconds, ideal_s in zip(sent, real, ideal, strict=True)
    ]
    plan, stack, clock_hz = pool.plan, pool.design.stack, pool.design.chip["clock_ghz"] * 1e9
    layer_s, member_s = (stack[f"{of}_sync_s"] + stack[f"{of}_sync_cycles"] / clock_hz for of in ("layer", "member"))
    spans_chips = plan.tensor_parallel * plan.pipeline_parallel * plan.expert_parallel > 1
    sync_s = layer_s * spans_chips + member_s * (plan.tensor_parallel - 1)
    for stage in work.stages if costed and not work.is_part else ():
        layers = work.step_layers if stage == "decode" else work.layers * (3 if work.trains else 1)
        timelines.append(one_line(Line(f"{stage}.layer_sync", "collective", stage), "layer_sync", sync_s * layers))
    return timelines


def _library(pool: Pool) -> Library:
    design, bulk = pool.design, pool.design.stack["bulk_latency_factor"]
    direct = (design.stack[name] for name in ("direct_rendezvous", "one_shot_rate_share", "two_shot_rate_share"))
    start_s = design.stack["engine_start_s"]
    return Library(
        design.stack["rendezvous"],
        None if fixed_value(bulk) == 1 else bulk,
        pool.software.direct_all_reduce,
        *direct,
    )._replace(
        engine_start_s=None if fixed_value(start_s) == 0 else start_s, core_copy_share=design.stack["core_copy_share"]
    )


def _cost(
    network: Network,
    library: Library,
    link_j: Size,
    collectives: tuple[Collective, ...],
    repeats: Size,
    senders: Tensor,
) -> tuple[Elapsed, Elapsed, Tensor]:
    def elapsed(library: Library) -> Elapsed:
        each = [collective_s(network, library, name, size, *group) for name, size, *group in collectives]
        return Elapsed._make(repeats * total(seconds) for seconds in zip(*each, strict=True))

    sent_bytes = total([each.size_bytes * sent_share(each.collective, each.members) for each in collectives])
    return elapsed(library), elapsed(Library()), repeats * senders * sent_bytes * link_j


def _sent(lines: tuple[Line, ...], group: str, real: Elapsed, ideal: Elapsed, energy_j: Tensor) -> _Sent:
    real, ideal = (Elapsed._make(map(torch.atleast_2d, each)) for each in (real, ideal))
    return _Sent(lines, group, real, ideal, torch.atleast_2d(energy_j))


def _all_sent(pool: Pool, work: Work, costed: list[Costed]) -> list[_Sent]:
    plan, shards, library = pool.plan, pool.plan.tensor_parallel, _library(pool)

    def cost(
        lines: tuple[Line, ...], group: str, collectives: tuple[Collective, ...], repeats: Size, senders: Tensor
    ) -> _Sent:
        return _sent(lines, group, *_cost(pool.network, library, pool.joules["link"], collectives, repeats, senders))

    found, cut = [], plan.tensor_cut(work)
    for row in costed:
        collectives, group = row.shard.collectives, "tensor"
        if isinstance(row.table.shape, Embedding) and (work.shards_tables or fixed_value(cut.slices) != 1):
            # A row is summed where it lives, and its bag sent to the chip that has the sample.
            members = plan.group("stage" if work.shards_tables else "tensor", trains=work.trains)
            sent_bytes = operands(row.shard.shape).output_bytes * row.shard.shape.sent_share
            chips, stride = members
            collectives = (Collective("all-to-all", sent_bytes, torch.where(sent_bytes > 0, chips, 1.0), stride),)
            group = LOOKUPS if work.lookups_ahead is not None else group
        if collectives:
            lines = lines_of(row.table, "collective", ".exchange")
            found.append(cost(lines, group, collectives, row.table.repeats, row.shard.chips_used))
    for sent in work.transfers:
        chips, stride = plan.group(sent.group, trains=work.trains)
        if fixed_value(chips) == 1:
            continue
        line = Line(sent.name, "collective", sent.stage, place_of(sent.layer_group), sent.part)
        if sent.routing:
            *times, sent_bytes = exchange(pool, library, sent, sent.routing, cut)
            real, ideal = (Elapsed._make(sent.repeats * seconds for seconds in each) for each in times)
            found.append(
                _sent((line,), sent.group, real, ideal, sent.repeats * shards * sent_bytes * pool.joules["link"])
            )
        else:
            # Each slice of a set of heads exchanges its own part of a sequence.
            size_bytes = sent.size_bytes / cut.slices if sent.group == "context" else sent.size_bytes
            collective = Collective(sent.collective, torch.zeros_like(chips) + size_bytes, chips, stride)
            group = "update" if sent.stage == "update" else sent.group
            found.append(cost((line,), group, (collective,), sent.repeats, shards))
    return found


def _exposed(
    sent: list[_Sent], times: list[Elapsed], on_chip: list[tuple[tuple[Line, ...], Tensor]], shares: dict[str, Size]
) -> list[Tensor]:
    """A transfer's bytes may travel while the chip computes, though not its latency. Each second hides only one."""
    exposed = [each.seconds for each in times]
    if not on_chip:
        return exposed
    shares = {
        group: share for group, share in shares.items() if not isinstance(share, Tensor) or fixed_value(share) != 0
    }
    for span in dict.fromkeys(_span(line) for each in sent if each.group in shares for line in each.lines):
        free_s = total([_within(span, lines, seconds).sum(0) for lines, seconds in on_chip])
        for group, share in shares.items():
            places = [place for place, each in enumerate(sent) if each.group == group]
            wires = {place: _within(span, sent[place].lines, times[place].wire_s) for place in places}
            if wires:
                wire_s = total([seconds.sum(0) for seconds in wires.values()])
                hidden_s = share * torch.minimum(wire_s, free_s)
                hidden_share, free_s = (hidden_s / wire_s).nan_to_num(nan=0.0), free_s - hidden_s
                for place, seconds in wires.items():
                    exposed[place] = exposed[place] - seconds * hidden_share
    return exposed


def _span(line: Line) -> tuple[str, str | None]:
    """A model's ends lie on single stages of a pipeline, where the other stages' arithmetic hides nothing."""
    return line.stage, line.place.end


def _within(span: tuple[str, str | None], lines: tuple[Line, ...], seconds: Tensor) -> Tensor:
    return seconds * seconds.new_tensor([_span(line) == span for line in lines]).unsqueeze(1)
