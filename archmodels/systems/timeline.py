"""One microbatch's trip through the model: every operator costed on its chip, and every transfer on the network."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from archmodels.families.family import Arithmetic, Family, Timed
from archmodels.kernels.residency import Footprint
from archmodels.kernels.tiling import best_cost
from archmodels.knobs import Designs
from archmodels.limits import Limit
from archmodels.networks.cluster import Network
from archmodels.networks.collectives import collective_s, sent_share
from archmodels.systems.ledger import Ledger, Line, joined, on_units, one_line
from archmodels.systems.plan import Plan
from archmodels.systems.split import Exchange, Share, split
from archmodels.tensors import Size, fixed_value, total
from archmodels.workloads.operators import Embedding, Work, operands, useful_macs
from archmodels.workloads.tables import Table, fuse, tabulate


class System(NamedTuple):
    family: Family
    designs: Designs
    plan: Plan
    by_heads: bool
    network: Network
    joules: Mapping[str, Size]  # for each action
    footprint: Footprint


class Costed(NamedTuple):
    """One table's operators with their repeats: [O, 1 or D]."""

    table: Table
    share: Share
    tile: Any
    timed: Timed
    energy_j: dict[str, Tensor]  # by component, of a whole tensor group
    limits: list[Limit]  # [1 or D]: of the operator that needs the most
    columns: Mapping[str, Tensor]
    actions: dict[str, Tensor]  # of one instance on one chip


class Trip(NamedTuple):
    ledger: Ledger  # energy is that of a whole tensor group
    tables: list[Costed]


def shares_of(work: Work, plan: Plan, *, by_heads: bool) -> list[tuple[Table, Share]]:
    tables, shards = tabulate(fuse(work.operators), plan.tensor_parallel), plan.tensor_parallel

    def whole(table: Table) -> Share:
        """Its builder has already split it."""
        return Share(table.shape, shards, ())

    if by_heads or fixed_value(shards) == 1:
        return [(table, whole(table)) for table in tables]
    return [
        (
            table,
            whole(table) if work.shards_tables and isinstance(table.shape, Embedding) else split(table.shape, shards),
        )
        for table in tables
    ]


def cost_trip(system: System, work: Work, *, compiled: bool) -> Trip:
    family, designs, plan = system.family, system.designs, system.plan
    arithmetic = family.arithmetic(designs)
    chip = family.resources(designs, arithmetic, work.is_model)
    shares = shares_of(work, plan, by_heads=system.by_heads)
    costed = [_cost_table(system, chip, arithmetic, table, share, compiled) for table, share in shares]
    exposed = family.schedule(chip, [row.timed for row in costed], work.lookups_overlap) if costed else []
    ledgers = [
        on_units(_lines(row.table), seconds, row.timed.busy_s, total(list(row.energy_j.values())))
        for row, seconds in zip(costed, exposed, strict=True)
    ]
    if fixed_value(plan.chips) != 1 or not costed:
        ledgers += _transfers(system, work, costed, exposed)
    return Trip(joined(ledgers), costed)


def _lines(table: Table, kind: str = "", suffix: str = "") -> tuple[Line, ...]:
    kind = kind or type(table.shape).__name__.lower()
    return tuple(Line(row.name + suffix, kind, row.stage, row.in_layers) for row in table.operators)


def _cost_table(
    system: System, chip: Any, arithmetic: Arithmetic, table: Table, share: Share, compiled: bool
) -> Costed:
    family, joules = system.family, system.joules
    homes = family.place(chip, operands(share.shape), system.footprint)
    cost, tile = best_cost(family.kernels[type(table.shape)], chip, share.shape, homes, compiled=compiled)
    usage = cost.account()

    seconds_per_cycle, instances = table.repeats / (system.designs["clock_ghz"] * 1e9), table.repeats * share.chips_used
    mac_j = torch.where(arithmetic.is_int8 > 0, joules["int8_mac"], joules["float_mac"] * arithmetic.passes)
    energy_j = {name: count * (instances * joules[name]) for name, count in usage.actions.items()}
    energy_j["matrix"] = useful_macs(share.shape) * (instances * mac_j)
    busy_s = {unit: cycles * seconds_per_cycle for unit, cycles in usage.busy_cycles.items()}
    timed = Timed(type(table.shape), cost.cycles * seconds_per_cycle, busy_s)
    limits = [buffer._replace(needed=buffer.needed.amax(0)) for buffer in cost.buffers]
    return Costed(table, share, tile, timed, energy_j, limits, usage.columns, usage.actions)


def _transfers(system: System, work: Work, costed: list[Costed], exposed: list[Tensor]) -> list[Ledger]:
    plan, shards = system.plan, system.plan.tensor_parallel

    def cost(exchange: Exchange, repeats: Size, senders: Tensor) -> tuple[Tensor, Tensor]:
        sent_bytes = exchange.size_bytes * sent_share(exchange.collective, exchange.members)
        return repeats * collective_s(system.network, *exchange), repeats * senders * sent_bytes * system.joules["link"]

    ledgers = []
    for row in costed:
        exchanges = row.share.exchanges
        if row.timed.kind is Embedding and (work.shards_tables or not system.by_heads):
            # A row is summed where it lives, and its bag sent to the chip that has the sample.
            group = plan.group("stage" if work.shards_tables else "tensor", trains=work.trains)
            exchanges = (Exchange("all-to-all", torch.as_tensor(operands(row.share.shape).output_bytes), *group),)
        if exchanges:
            times, energies = zip(
                *(cost(each, row.table.repeats, row.share.chips_used) for each in exchanges), strict=True
            )
            busy_s = seconds = total(times)
            if row.timed.kind is Embedding and work.lookups_overlap:
                chip_s, all_s = total([part.sum(0) for part in exposed]), busy_s.sum(0)
                seconds = busy_s * torch.where(all_s > chip_s, 1 - chip_s / all_s, 0.0)
            ledgers.append(
                on_units(_lines(row.table, "collective", ".exchange"), seconds, {"links": busy_s}, total(energies))
            )

    for sent in work.transfers:
        members, stride = plan.group(sent.group, trains=work.trains)
        if fixed_value(members) == 1 or (sent.group == "tensor" and work.sharding and not system.by_heads):
            continue
        # Under a split by heads, every chip of a tensor group has the same tokens to send; otherwise each has a slice.
        size_bytes = sent.size_bytes / (
            shards if sent.group == "expert" and not system.by_heads else torch.ones_like(shards)
        )
        seconds, energy_j = cost(Exchange(sent.collective, size_bytes, members, stride), sent.repeats, shards)
        ledgers.append(one_line(Line(sent.name, "collective", sent.stage, sent.in_layers), "links", seconds, energy_j))

    sync_s = system.designs["layer_sync_s"] * (shards * plan.pipeline_parallel * plan.expert_parallel > 1)
    for stage in work.stages if costed else ():
        layers = work.step_layers if stage == "decode" else work.layers * (3 if work.trains else 1)
        ledgers.append(one_line(Line(f"{stage}.layer_sync", "collective", stage), "layer_sync", sync_s * layers))
    return ledgers
