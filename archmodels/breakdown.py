"""Where each design's time, energy, area and money go, read off the one evaluation path so that the parts add up."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.deployment.outcome import Outcome
from archmodels.deployment.rates import peak_ops_per_s
from archmodels.deployment.spec_sheet import system_costs_usd
from archmodels.evaluation import graphs, looking_inside
from archmodels.kernels.vector import WHOLE_ROW
from archmodels.knobs import Designs
from archmodels.physical.cache_tiers import tiers_idle_w
from archmodels.physical.components import Components
from archmodels.physical.energy import OWN_SUPPLY_ACTIONS
from archmodels.pools.specs import with_followers
from archmodels.presets import Preset
from archmodels.step.on_chip import Costed
from archmodels.step.timeline import Line
from archmodels.tensors import take
from archmodels.workloads.operators import DIMENSIONS, Workload, useful_macs

Parts = dict[str, Tensor]  # [1 or D] by name


class Kernels(NamedTuple):
    """One instance of each operator of one kind, alone on one chip: [O, 1 or D]."""

    operators: int
    shape: Parts
    tile: Parts  # infinite where it takes a whole dimension
    macs: Tensor
    memory_bytes: Tensor  # to and from the roofline's memory
    seconds: Tensor


class Breakdown(NamedTuple):
    """Of designs that share one graph. Time and energy mean nothing where a design is infeasible."""

    feasible: Tensor
    lines: tuple[Line, ...]
    by_line: Parts  # [lines, 1 or D]: latency_s, busy_s, energy_j, and the code of the unit
    kernels: list[Kernels]  # of the first lines, in order; the rest are collectives and waits
    order: list[int]  # of each of those first lines, in its model's list of operators
    parts: dict[str, Parts]  # under the name of the column that they add up to
    memory: str  # that the roofline is drawn for
    roof: Parts  # one chip's ops_per_s and bytes_per_s


def breakdowns(preset: Preset, workload: Workload, designs: Designs) -> Iterator[tuple[list[int], Breakdown]]:
    """For each graph, the places of its designs and their breakdown."""
    count = max(map(len, designs.values()))
    for some, own in graphs(workload, with_followers(workload, designs)):
        chosen = torch.arange(count) if some is None else some.nonzero()[:, 0]
        yield chosen.tolist(), _one_graph(preset, workload, take(own, chosen))


@torch.no_grad()
def _one_graph(preset: Preset, workload: Workload, designs: Designs) -> Breakdown:
    system, (hardware, *others), _ = looking_inside(preset, workload, designs)
    first, (silicon, network, *_) = system.first, hardware
    family, machine, designs, outcome = preset.family, first.machine, first.pool.design.chip, first.outcome()
    timeline, chips, units = outcome.run.timeline(), machine.chips, family.bottlenecks
    memory, bytes_per_s = _main_memory(silicon.parts)
    sheet, arithmetic = hardware.sheet(designs), family.arithmetic(designs, first.pool.design.traffic["dtype"])
    tiers_w, moved_j = chips * tiers_idle_w(designs), outcome.run.waits.energy_j.sum(0)
    idle_j = {
        "idle": (outcome.idle_w - machine.network_w) * outcome.run.latency_s,
        "switches_and_optics": (machine.network_w - tiers_w) * outcome.run.latency_s,
        "kv_tiers": tiers_w * outcome.run.latency_s + moved_j,
    }
    idle_w, of_others_usd, switching_j = outcome.idle_w, {}, _switching_j(outcome)
    switching_j["link"] = switching_j["link"] - moved_j
    for pool, own, energy_j in zip(system.pools[1:], others, system.energies_j(outcome.columns)[1:], strict=True):
        name, in_step_j = f"{pool.kind.prefix}pool", outcome.columns.get(f"{pool.kind.prefix}working_j", 0.0)
        idle_j[name], of_others_usd[name] = energy_j, own.sheet(pool.design.chip)["cost_usd"]
        idle_w = idle_w + (energy_j - in_step_j) / outcome.run.latency_s
        switching_j["link"] = switching_j["link"] - in_step_j
    modules_usd = {name: chips * usd for name, usd in silicon.bill.parts_usd.items()}
    return Breakdown(
        feasible=hardware.verdict["feasible"] * system.judged(system.with_verdicts(outcome.columns))["feasible"],
        lines=timeline.lines,
        by_line={
            "latency_s": timeline.seconds,
            "busy_s": timeline.busy_s,
            "energy_j": timeline.energy_j + idle_w * timeline.seconds,
            "unit": timeline.unit,
        },
        kernels=[_kernels(row, memory) for row in outcome.step.tables],
        order=[place for row in outcome.step.tables for place in row.table.places],
        parts={
            "latency_s": dict(zip(units, outcome.run.seconds_by_unit(len(units)), strict=True)),
            "energy_j": switching_j | idle_j,
            "area_mm2": silicon.plan.parts_mm2,
            "cost_usd": modules_usd | of_others_usd | system_costs_usd(designs, silicon, chips, network),
        },
        memory=memory,
        roof={"ops_per_s": peak_ops_per_s(sheet, arithmetic) / chips, "bytes_per_s": bytes_per_s},
    )


def _main_memory(parts: Components) -> tuple[str, Tensor]:
    """DRAM; on a chip with none, its first SRAM."""
    if parts.dram and parts.dram.units.all():
        return "hbm", parts.dram.bytes_per_s
    return next(iter(parts.srams)), parts.main_sram_bytes_per_cycle * parts.clock_ghz * 1e9


def _kernels(row: Costed, memory: str) -> Kernels:
    shape, nothing = row.shard.shape, torch.zeros_like(row.totals.real.seconds)
    tile = {name: nothing + size for name, size in zip(getattr(row.tile, "_fields", ()), row.tile, strict=True)}
    return Kernels(
        operators=len(row.table.operators),
        shape={name: getattr(shape, name) for name in DIMENSIONS if name in shape._fields},
        tile={name: torch.where(size == WHOLE_ROW, math.inf, size) for name, size in tile.items()},
        macs=nothing + useful_macs(shape),
        memory_bytes=nothing + row.detail().actions.get(memory, 0.0),
        seconds=row.totals.real.seconds / row.table.repeats,
    )


def _switching_j(outcome: Outcome) -> Parts:
    """A step's energy by component, scaled line by line to the whole run's."""
    step_j, run_j = outcome.step.timeline.energy_j, outcome.run.timeline().energy_j
    steps = torch.where(step_j > 0, run_j[: len(step_j)] / step_j, 0.0)
    parts: Parts = defaultdict(lambda: run_j.new_zeros(1))
    first = 0
    for row in outcome.step.tables:
        last = first + len(row.table.operators)
        at_sustained_voltage = (step_j[first:last] - row.totals.fixed_j) / row.totals.switched_j
        for name, joules in row.detail().energy_j.items():
            scaled_j = joules if name in OWN_SUPPLY_ACTIONS else joules * at_sustained_voltage.nan_to_num(nan=1.0)
            parts[name] = parts[name] + (scaled_j * steps[first:last]).sum(0)
        first = last
    parts["link"] = parts["link"] + run_j[first:].sum(0)
    return dict(parts)
