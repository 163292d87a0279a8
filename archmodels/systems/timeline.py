"""Every operator of a workload costed on its chips, and put on the critical path."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from archmodels.families.family import Arithmetic, Family, Timed
from archmodels.kernels.residency import Footprint
from archmodels.kernels.tiling import best_cost
from archmodels.knobs import Designs
from archmodels.limits import Limit
from archmodels.networks.fabric import Fabric
from archmodels.systems.split import Share, split
from archmodels.tensors import fixed_value, total
from archmodels.workloads.operators import Work, operands, useful_macs
from archmodels.workloads.tables import Table


class Costed(NamedTuple):
    """One table's operators over the whole run, repeats and decode steps included: [O, 1 or D]."""

    table: Table
    shape: Any  # one chip's share
    tile: Any
    chip_s: Tensor  # what each adds to the critical path on its chips
    link_s: Tensor  # and between them
    alone_s: Tensor  # `chip_s` if nothing ran beside it
    busy_s: dict[str, Tensor]
    macs: Tensor
    actions: dict[str, Tensor]  # of all chips
    limits: list[Limit]  # [1 or D]: of the operator that needs the most


class System(NamedTuple):
    family: Family
    designs: Designs
    arithmetic: Arithmetic
    chips: Tensor
    fabric: Fabric
    footprint: Footprint


def cost_operators(system: System, work: Work, tables: list[Table], *, compiled: bool) -> list[Costed]:
    chip = system.family.resources(system.designs, system.arithmetic, work.is_model)
    rows = [_cost_table(system, chip, work, table, compiled) for table in tables]
    timed = [Timed(type(row.table.shape), row.alone_s, row.busy_s) for row in rows]
    exposed = system.family.schedule(chip, timed, work.lookups_overlap)
    return [row._replace(chip_s=seconds) for row, seconds in zip(rows, exposed, strict=True)]


def _cost_table(system: System, chip: Any, work: Work, table: Table, compiled: bool) -> Costed:
    family, chips = system.family, system.chips
    share = Share(table.shape, chips, ()) if fixed_value(chips) == 1 else split(table.shape, chips)
    homes = family.place(chip, operands(share.shape), system.footprint)
    cost, tile = best_cost(family.kernels[type(table.shape)], chip, share.shape, homes, compiled=compiled)
    usage = cost.account()

    repeats = table.repeats * (1 + table.in_decode * (work.decode_steps - 1))
    seconds_per_cycle, instances = repeats / (system.designs["clock_ghz"] * 1e9), repeats * share.chips_used
    actions = {name: count * instances for name, count in usage.actions.items()}
    link_s = torch.zeros_like(table.in_decode)
    if share.received_bytes:
        link_s = repeats * total([system.fabric.exchange_s(size) for size in share.received_bytes])
        actions["link"] = instances * total(share.received_bytes)
    seconds = cost.cycles * seconds_per_cycle
    return Costed(
        table=table,
        shape=share.shape,
        tile=tile,
        chip_s=seconds,
        link_s=link_s,
        alone_s=seconds,
        busy_s={unit: cycles * seconds_per_cycle for unit, cycles in usage.busy_cycles.items()},
        macs=useful_macs(table.shape) * table.useful_share * repeats,
        actions=actions,
        limits=[buffer._replace(needed=buffer.needed.amax(0)) for buffer in cost.buffers],
    )
