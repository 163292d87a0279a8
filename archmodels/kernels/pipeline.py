"""A static software pipeline: cores take jobs in waves, and all meet at a barrier after each step of a job.

In one round the cores compute a step while the next step is loaded, so the round lasts as long as the slower of the
two. Loads are requested ahead, but one at a time: a round that loads lasts at least one memory latency. A finished
job is written back beside the last step of the next job.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.tensors import ceil_div


class Waves(NamedTuple):
    """Jobs dealt to all cores, and what is left to a last wave."""

    total: Tensor
    first_cores: Tensor
    last_cores: Tensor


def fill_waves(jobs: Tensor, cores: Tensor) -> Waves:
    count, first_cores = ceil_div(jobs, cores), torch.minimum(jobs, cores)
    # Past float32's whole numbers the subtraction rounds, and must not leave the wave.
    return Waves(count, first_cores, torch.minimum((jobs - (count - 1) * cores).clamp(min=1), cores))


class Job(NamedTuple):
    """One core's cycles, and its loads in a unit that a wave's `rate` turns into cycles."""

    steps: Tensor
    step: Tensor
    last_step: Tensor
    last_step_and_write_back: Tensor  # the same, beside the write-back of the job before
    write_back: Tensor  # alone, and without its transfers
    first_load: Tensor
    step_load: Tensor
    last_load: Tensor


class Wave(NamedTuple):
    """What its transfers cost when all its cores make them at once."""

    rate: Tensor
    store: Tensor  # cycles of the write-back
    spill: Tensor | None = None  # cycles of what leaves the cores during every step


def _with_spill(cycles: Tensor, wave: Wave) -> Tensor:
    return cycles if wave.spill is None else cycles + wave.spill


def _before_last_step(job: Job, latency: Tensor, *waves: Wave) -> list[Tensor]:
    floor, later_steps = torch.maximum(job.step, latency), job.steps - 1
    has_last = later_steps.clamp(max=1)
    whole_loads = later_steps - has_last
    return [
        whole_loads * torch.maximum(floor, _with_spill(job.step_load * wave.rate, wave))
        + has_last * torch.maximum(floor, _with_spill(job.last_load * wave.rate, wave))
        for wave in waves
    ]


def filled_waves_cycles(job: Job, count: Tensor, full: Wave, last: Wave, latency: Tensor) -> Tensor:
    """All waves but the last are full. A lone wave is both."""
    earlier = count - 1
    has_second = earlier.clamp(max=1)
    middle = earlier - has_second
    has_third = middle.clamp(max=1)
    full_steps, last_steps = _before_last_step(job, latency, full, last)

    # A job's last step runs beside the first load of the next wave, and the write-back of the wave before.
    opening, beside = job.first_load * full.rate, _with_spill(full.store, full)
    into_last = job.first_load * last.rate
    second = torch.maximum(_with_spill(torch.lerp(into_last, opening, has_third), full), job.last_step)
    floor = torch.maximum(job.last_step_and_write_back, latency)
    handovers = has_second * torch.maximum(second, latency) + has_third * torch.maximum(floor, into_last + beside)
    handovers = handovers + (middle - has_third) * torch.maximum(floor, opening + beside)
    closing = torch.maximum(job.last_step, has_second * job.last_step_and_write_back)
    closing = torch.maximum(closing, _with_spill(has_second * full.store, last))
    return (
        latency + opening + earlier * full_steps + last_steps + handovers + closing + job.write_back.maximum(last.store)
    )


def even_waves_cycles(
    job: Job, count: Tensor, first: Wave, later: Wave, latency: Tensor, overlaps: Tensor | None
) -> Tensor:
    """All waves have as many cores, but the first may load more slowly.

    Where `overlaps` is 0 a core cannot keep two jobs' results, so each write-back takes a round of its own.
    """
    later_waves = count - 1
    has_second = later_waves.clamp(max=1)
    if first is later:
        steps = count * _before_last_step(job, latency, first)[0]
    else:
        first_steps, later_steps = _before_last_step(job, latency, first, later)
        steps = first_steps + later_waves * later_steps

    alone, next_load = torch.maximum(job.write_back, later.store), _with_spill(job.first_load * later.rate, later)
    handover = torch.maximum(torch.maximum(job.last_step, latency), next_load)
    closing = job.last_step if later.spill is None else torch.maximum(job.last_step, later.spill)
    # What a write-back adds to the round that it runs beside.
    busy = job.last_step_and_write_back
    added = torch.maximum(torch.maximum(busy, latency), next_load + later.store) - handover
    added_last = torch.maximum(busy, _with_spill(later.store, later)) - closing
    beside = (later_waves - has_second) * added + has_second * added_last
    write_backs = alone + (beside if overlaps is None else torch.lerp(later_waves * alone, beside, overlaps))
    return latency + job.first_load * first.rate + steps + later_waves * handover + closing + write_backs


def streamed_cycles(
    count: Tensor, compute: Tensor, loads: tuple[Tensor, Tensor], stores: tuple[Tensor, Tensor] | None, latency: Tensor
) -> Tensor:
    """Filled waves of one-step jobs, with nothing to do in a write-back. Pairs are a full wave's and the last one's."""
    earlier, floor, (full_load, last_load) = count - 1, torch.maximum(compute, latency), loads
    has_second = earlier.clamp(max=1)
    middle = earlier - has_second
    into_full, into_last = torch.maximum(floor, full_load), torch.maximum(floor, last_load)
    if stores is None:
        return latency + full_load + middle * into_full + has_second * into_last + compute
    has_third, (full_store, last_store) = middle.clamp(max=1), stores
    rounds = (has_second - has_third) * into_last + has_third * (into_full + floor.maximum(last_load + full_store))
    rounds = rounds + (middle - has_third) * torch.maximum(floor, full_load + full_store)
    return latency + full_load + rounds + torch.maximum(compute, has_second * full_store) + last_store
