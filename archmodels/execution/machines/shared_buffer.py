"""DaVinci's way to HBM: each core's port, the mesh, and the shared buffer that fetches ahead of the waves."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from archmodels.execution.formats import Formats
from archmodels.execution.jobs import Jobs, take
from archmodels.execution.machine import Machine
from archmodels.execution.machines.core import PipelinedCore


class MeshCore(PipelinedCore):
    def __init__(self, machine: Machine, chip: Any, jobs: Jobs, formats: Formats, sweep: Tensor | int = 0) -> None:
        super().__init__(machine, chip, jobs, formats, sweep)
        self.staged_loads: list[tuple[Tensor, Tensor]] = []  # round and bytes, timed once all fetches are known
        self.mesh_cycles_per_byte = torch.maximum(
            1 / self.chip.port_bytes_per_cycle, jobs.wave_cores / self.chip.noc_bytes_per_cycle
        )

    def pass_through(self, size_bytes: Tensor, round: Tensor, task: str) -> None:
        """To or from HBM at once. All cores of the wave move as much."""
        self.moved(size_bytes, "llc", "llc", "hbm")
        rate = torch.maximum(self.mesh_cycles_per_byte, self.jobs.wave_cores / self.chip.hbm_bytes_per_cycle)
        self.work("mte_global", round, size_bytes * rate, task=task)

    def load_staged(self, size_bytes: Tensor) -> None:
        self.request()
        self.moved(size_bytes, "llc", "l1")
        self.staged_loads.append((self.load_round, size_bytes * self.is_on))


class Panels(NamedTuple):
    """Where each job of a product lies, and the bytes that it loaded: [J] each."""

    pack: Tensor
    row: Tensor
    column: Tensor
    row_tiles: Tensor
    column_tiles: Tensor
    input_bytes: Tensor
    weight_bytes: Tensor


def all_jobs(cores: Sequence[MeshCore]) -> Jobs:
    return Jobs(*map(torch.cat, zip(*(core.jobs for core in cores), strict=True)))


def stage_product(machine: Machine, chip: Any, cores: Sequence[MeshCore], panels: Panels) -> None:
    """Orders the jobs so that they fetch the least: by slabs of the weights, by slabs of the input, or as they are."""
    jobs, (pack, row, column, rows, columns, input_bytes, weight_bytes) = all_jobs(cores), panels
    own = take(chip, jobs.design)

    def by_slabs(
        kept: Tensor, kept_tiles: Tensor, kept_bytes: Tensor, other: Tensor, other_bytes: Tensor
    ) -> list[Tensor]:
        slab = (own.staging_bytes / 2 // kept_bytes).minimum(kept_tiles)
        first = kept - kept % slab.clamp(min=1)
        place = first * rows * columns / kept_tiles + other * torch.minimum(slab, kept_tiles - first) + kept - first
        fetched = kept_bytes * (other == 0) + other_bytes * (kept == first)
        return [pack * rows * columns + place, fetched.where(slab > 0, torch.inf), slab * kept_bytes]

    keeping_weights = by_slabs(column, columns, weight_bytes, row, input_bytes)
    keeping_input = by_slabs(row, rows, input_bytes, column, weight_bytes)
    input_is_smaller = input_bytes * rows < weight_bytes * columns
    pairs = list(zip(keeping_input, keeping_weights, strict=True))
    orders = [
        [torch.where(input_is_smaller, a, b) for a, b in pairs],
        [torch.where(input_is_smaller, b, a) for a, b in pairs],
        [jobs.number, input_bytes + weight_bytes, torch.zeros_like(row)],
    ]
    places, fetches, slabs = (torch.stack(field) for field in zip(*orders, strict=True))
    totals = fetches.new_zeros(len(orders), machine.designs).index_add_(1, jobs.design, fetches)
    chosen = (totals.argmin(0)[jobs.design], torch.arange(len(row)))  # the first among equals
    machine.hold("llc", jobs.design, slabs[chosen], own.staging_bytes / 2)
    broadcast = torch.where(input_is_smaller, input_bytes * (column == 0), weight_bytes * (row == 0))
    stage(machine, chip, cores, places[chosen], fetches[chosen], broadcast * (own.dies - 1))


def stage(
    machine: Machine, chip: Any, cores: Sequence[MeshCore], place: Tensor, fetched_bytes: Tensor, link_bytes: Tensor
) -> None:
    """Times the staged loads. The job at each `place` in the order is the first to need `fetched_bytes` from HBM.

    The buffer spreads its fetches evenly over the waves, but no wave ends before what it needs has come.
    """
    jobs = all_jobs(cores)
    design, hbm_rate = jobs.design, chip.hbm_bytes_per_cycle
    machine.moved(design, fetched_bytes, "hbm", "llc")
    machine.moved(design, link_bytes, "die_link")
    waves = torch.zeros_like(hbm_rate).scatter_(0, design, jobs.waves)[:, None]
    wave = (place * jobs.waves // torch.bincount(design)[design]).long()
    needed = hbm_rate.new_zeros(machine.designs, int(waves.max())).index_put_((design, wave), fetched_bytes, True)
    needed = needed.cumsum(1) / hbm_rate[:, None]  # cycles by the end of each wave
    link = torch.zeros_like(hbm_rate).index_add_(0, design, link_bytes) / chip.die_link_bytes_per_cycle
    total = torch.maximum(needed[:, -1], link)[:, None]
    first = torch.maximum(needed[:, :1], total / waves)
    paced = first + (total - first) * torch.arange(needed.shape[1]) / (waves - 1).clamp(min=1)
    wave_cycles = torch.maximum(needed, paced).diff(prepend=torch.zeros_like(first))

    for core in cores:
        loaded = sum((size for _, size in core.staged_loads), core.zero)
        rate = torch.maximum(core.mesh_cycles_per_byte, wave_cycles[core.jobs.design, core.jobs.wave.long()] / loaded)
        for round, size_bytes in core.staged_loads:
            core.work("mte_global", round, size_bytes * rate, task="load")
