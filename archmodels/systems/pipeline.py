"""From one microbatch's trip to the whole run: microbatches follow one another through the stages."""

from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.knobs import Designs
from archmodels.systems.ledger import UNIT_CODES, Ledger, Line, joined, one_line
from archmodels.systems.plan import Batching, Plan, batch_of, interleave, is_continuous, stage_shares
from archmodels.tensors import fixed_value, total
from archmodels.workloads.operators import Work

BACKWARD_SHARE = 2 / 3  # of a training trip


class Run(NamedTuple):
    latency_s: Tensor
    ttft_s: Tensor | None
    tpot_s: Tensor | None
    energy_j: Tensor  # the whole system's, but for idle power
    trip: Ledger
    class_of_line: Tensor  # the lines of a class are repeated alike
    visits: Tensor  # [classes, 1 or D]: times on the critical path
    runs: Tensor  # times run by any tensor group
    waits: Ledger

    def ledger(self) -> Ledger:
        """Its seconds add up to the latency."""
        trip, visits, runs = self.trip, self.visits[self.class_of_line], self.runs[self.class_of_line]
        seconds, busy_s = trip.seconds * visits, trip.busy_s * visits
        return joined([trip._replace(seconds=seconds, busy_s=busy_s, energy_j=trip.energy_j * runs), self.waits])

    def seconds_by_unit(self) -> Tensor:
        """[units, 1 or D]: the time that each unit limits. What none claims is latency."""
        trip, waits = self.trip, self.waits
        claimed_s = torch.minimum(trip.busy_s, trip.seconds) * self.visits.index_select(0, self.class_of_line)
        by_unit = claimed_s.new_zeros(len(UNIT_CODES), len(self.latency_s))
        for units, seconds in ((trip.unit, claimed_s), (waits.unit, waits.seconds)):
            by_unit.scatter_add_(0, units.long().expand(-1, by_unit.shape[1]), seconds.expand(-1, by_unit.shape[1]))
        by_unit[int(UNIT_CODES["latency"])] += (self.latency_s - by_unit.sum(0)).clamp(min=0)
        return by_unit


class _Classes(NamedTuple):
    """A trip's lines, added up where they are repeated alike: [classes, 1 or D]."""

    lines: list[Line]
    of_line: Tensor
    seconds: Tensor
    energy_j: Tensor

    @classmethod
    def of(cls, trip: Ledger) -> "_Classes":
        keys = [line._replace(name="", kind=line.kind if line.stage == "update" else "") for line in trip.lines]
        lines = list(dict.fromkeys(keys))
        of_line = [lines.index(key) for key in keys]

        def by_class(values: Tensor) -> Tensor:
            """Row by row: a matrix product is slower, and `index_add_` has no fixed order on a GPU."""
            sums = values.new_zeros(len(lines), values.shape[1])
            each = sums.unbind()
            for place, row in zip(of_line, values.unbind(), strict=True):
                each[place].add_(row)
            return sums

        places = torch.tensor(of_line, device=trip.seconds.device)
        return cls(lines, places, by_class(trip.seconds), by_class(trip.energy_j))

    def mask(self, stage: str, in_layers: bool | None = None) -> Tensor:
        """[classes, 1]"""
        chosen = [line.stage == stage and in_layers in (None, line.in_layers) for line in self.lines]
        return self.seconds.new_tensor(chosen).unsqueeze(1)

    def total_s(self, stage: str, in_layers: bool) -> Tensor:
        return (self.mask(stage, in_layers).T @ self.seconds)[0]


class _Stages(NamedTuple):
    trip_s: Tensor  # through all of them
    slowest_s: Tensor
    slowest_share: Tensor  # [classes, 1 or D]: of each, what runs on the slowest stage


def _stages(trip: _Classes, stage: str, work: Work, plan: Plan) -> _Stages:
    layers_s, ends_s = trip.total_s(stage, in_layers=True), trip.total_s(stage, in_layers=False)
    fullest, at_an_end = stage_shares(work.layers, plan.pipeline_parallel)
    end_is_slowest = at_an_end * layers_s + ends_s >= fullest * layers_s
    layer_share = torch.where(end_is_slowest, at_an_end, fullest)
    share = trip.mask(stage, in_layers=True) * layer_share + trip.mask(stage, in_layers=False) * end_is_slowest
    return _Stages(layers_s + ends_s, layer_share * layers_s + end_is_slowest * ends_s, share)


def run_pipeline(designs: Designs, work: Work, plan: Plan, batches: Batching, ledger: Ledger) -> Run:
    trip = _Classes.of(ledger)
    host_s, groups = (
        designs["host_overhead_s"],
        plan.expert_parallel * torch.minimum(plan.data_parallel, batch_of(designs)),
    )
    visits, runs, waits = [], [], {}  # for each class: times on the critical path, and times run by a tensor group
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

    lines = []
    if fixed_value(plan.pipeline_parallel) != 1:
        lines += [one_line(Line(name, "bubble", "wait"), "pipeline", seconds) for name, seconds in waits.items()]
    lines.append(one_line(Line("host", "host", "wait"), "host", host_s * (work.decode_steps + ("pass" in work.stages))))
    all_visits, all_runs, waiting = total(visits), total(runs) * groups, joined(lines)
    latency_s = (trip.seconds * all_visits).sum(0) + waiting.seconds.sum(0)
    energy_j = (trip.energy_j * all_runs).sum(0)
    return Run(latency_s, ttft_s, tpot_s, energy_j, ledger, trip.of_line, all_visits, all_runs, waiting)


def _update_visits(trip: _Classes, backward_s: Tensor) -> Tensor:
    """Gradients are summed layer by layer beside the last microbatch's backward pass; the optimizer comes after."""
    in_update = trip.mask("update")
    sums = in_update * trip.seconds.new_tensor([line.kind == "collective" for line in trip.lines]).unsqueeze(1)
    sums_s = (sums * trip.seconds).sum(0)
    return in_update - sums * torch.where(sums_s > backward_s, backward_s / sums_s, 1.0)
