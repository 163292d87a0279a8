"""From one microbatch's trip to the whole run: microbatches follow one another through the stages."""

from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.knobs import Designs
from archmodels.systems.ledger import Ledger, Line, joined, one_line
from archmodels.systems.plan import Batching, Plan, batch_of, interleave, is_continuous, stage_shares
from archmodels.tensors import fixed_value, total
from archmodels.workloads.operators import Work

BACKWARD_SHARE = 2 / 3  # of a training trip


class Run(NamedTuple):
    ledger: Ledger  # its seconds add up to the latency, and its energy is the whole system's
    latency_s: Tensor
    ttft_s: Tensor | None
    tpot_s: Tensor | None


class _Stages(NamedTuple):
    trip_s: Tensor  # through all of them
    slowest_s: Tensor
    slowest_share: Tensor  # [lines, 1 or D]: of each line, what runs on the slowest stage


def _stages(trip: Ledger, stage: str, work: Work, plan: Plan) -> _Stages:
    layers_s, ends_s = trip.total_s(stage, in_layers=True), trip.total_s(stage, in_layers=False)
    fullest, at_an_end = stage_shares(work.layers, plan.pipeline_parallel)
    end_is_slowest = at_an_end * layers_s + ends_s >= fullest * layers_s
    layer_share = torch.where(end_is_slowest, at_an_end, fullest)
    share = trip.mask(stage, in_layers=True) * layer_share + trip.mask(stage, in_layers=False) * end_is_slowest
    return _Stages(layers_s + ends_s, layer_share * layers_s + end_is_slowest * ends_s, share)


def run_pipeline(designs: Designs, work: Work, plan: Plan, batches: Batching, trip: Ledger) -> Run:
    host_s, groups = (
        designs["host_overhead_s"],
        plan.expert_parallel * torch.minimum(plan.data_parallel, batch_of(designs)),
    )
    visits, runs, waits = [], [], {}  # for each line: times on the critical path, and times run by a tensor group
    ttft_s = tpot_s = None

    if "decode" in work.stages:
        decode, count = _stages(trip, "decode", work, plan), batches.in_decode.number
        # A token needs the whole trip, and the slowest stage must serve every microbatch in that time.
        step_s = torch.maximum(decode.trip_s, count * decode.slowest_s)
        tpot_s, in_step = step_s + host_s, trip.mask("decode") * work.decode_steps
        visits.append(in_step)
        runs.append(in_step * count)
        waits["decode.bubble"] = (step_s - decode.trip_s) * work.decode_steps

    if "pass" in work.stages:
        passing, count = _stages(trip, "pass", work, plan), batches.in_pass.number
        runs.append(trip.mask("pass") * count)
        if work.trains:
            # Each stage is idle while the first microbatch reaches it and the last one comes back.
            visits.append(passing.slowest_share * count)
            waits["bubble"] = (passing.trip_s - passing.slowest_s) / interleave(designs, work, plan)
            visits.append(_update_visits(trip, BACKWARD_SHARE * passing.slowest_s))
            runs.append(trip.mask("update") * plan.pipeline_parallel)
        else:
            visits.append(trip.mask("pass") + passing.slowest_share * (count - 1))
            others_s = (count - 1) * passing.slowest_s
            # Served continuously, a user waits for its own prefill only, and meets the others' while it decodes.
            deferred_s = others_s * is_continuous(designs, work)
            ttft_s = passing.trip_s + others_s - deferred_s + host_s
            if tpot_s is not None:
                tpot_s = tpot_s + deferred_s / work.decode_steps

    times = total(visits)
    lines = [
        trip._replace(
            seconds=trip.seconds * times, busy_s=trip.busy_s * times, energy_j=trip.energy_j * total(runs) * groups
        )
    ]
    if fixed_value(plan.pipeline_parallel) != 1:
        lines += [one_line(Line(name, "bubble", "wait"), "pipeline", seconds) for name, seconds in waits.items()]
    lines.append(one_line(Line("host", "host", "wait"), "host", host_s * (work.decode_steps + ("pass" in work.stages))))
    ledger = joined(lines)
    return Run(ledger, ledger.seconds.sum(0), ttft_s, tpot_s)


def _update_visits(trip: Ledger, backward_s: Tensor) -> Tensor:
    """Gradients are summed layer by layer beside the last microbatch's backward pass; the optimizer comes after."""
    in_update = trip.mask("update")
    sums = in_update * trip.seconds.new_tensor([line.kind == "collective" for line in trip.lines]).unsqueeze(1)
    sums_s = (sums * trip.seconds).sum(0)
    return in_update - sums * torch.where(sums_s > backward_s, backward_s / sums_s, 1.0)
