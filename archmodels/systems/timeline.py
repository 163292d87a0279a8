"""One microbatch's trip through the model: every operator costed on its chip, and every transfer on the network."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from archmodels import native
from archmodels.families.family import Family
from archmodels.kernels.residency import Footprint
from archmodels.knobs import Designs
from archmodels.networks.cluster import Network
from archmodels.networks.collectives import collective_s, sent_share
from archmodels.systems.ledger import Ledger, Line, joined, on_unit, one_line
from archmodels.systems.on_chip import Chip, Costed, cost_table
from archmodels.systems.plan import Plan
from archmodels.systems.split import Exchange, Share, split
from archmodels.tensors import Size, fixed_value, total
from archmodels.workloads.operators import Embedding, Work, operands
from archmodels.workloads.tables import Table, fuse, tabulate


class System(NamedTuple):
    family: Family
    designs: Designs
    plan: Plan
    by_heads: bool
    network: Network
    joules: Mapping[str, Size]  # for each action
    footprint: Footprint


class Trip(NamedTuple):
    ledger: Ledger  # energy is that of a whole tensor group
    tables: list[Costed]


def shares_of(work: Work, plan: Plan, *, by_heads: bool, compiled: bool = False) -> list[tuple[Table, Share]]:
    tables, shards = tabulate(fuse(work.operators), plan.tensor_parallel), plan.tensor_parallel

    def whole(table: Table) -> Share:
        """Its builder has already split it."""
        return Share(table.shape, shards, ())

    if by_heads or fixed_value(shards) == 1:
        return [(table, whole(table)) for table in tables]
    cut = native.elementwise(split, compiled)
    return [
        (table, whole(table) if work.shards_tables and isinstance(table.shape, Embedding) else cut(table.shape, shards))
        for table in tables
    ]


def cost_trip(system: System, work: Work, *, compiled: bool) -> Trip:
    family, designs, plan = system.family, system.designs, system.plan
    arithmetic = family.arithmetic(designs)
    resources = family.resources(designs, arithmetic, work.is_model)
    chip = Chip(family, resources, arithmetic, designs["clock_ghz"], dict(system.joules), system.footprint)
    shares = shares_of(work, plan, by_heads=system.by_heads, compiled=compiled)
    costed = [cost_table(chip, table, share, compiled=compiled) for table, share in shares]
    exposed = family.schedule(resources, [row.timed for row in costed], work.lookups_overlap) if costed else []
    ledgers = [
        Ledger(_lines(row.table), seconds, row.totals.busiest_s, row.totals.unit, row.totals.energy_j)
        for row, seconds in zip(costed, exposed, strict=True)
    ]
    if fixed_value(plan.chips) != 1 or not costed:
        ledgers += _transfers(system, work, costed, exposed, compiled)
    return Trip(joined(ledgers), costed)


def _lines(table: Table, kind: str = "", suffix: str = "") -> tuple[Line, ...]:
    kind = kind or type(table.shape).__name__.lower()
    return tuple(Line(row.name + suffix, kind, row.stage, row.in_layers) for row in table.operators)


def _seconds_and_joules(
    network: Network, link_j: Size, exchanges: tuple[Exchange, ...], repeats: Size, senders: Tensor
) -> tuple[Tensor, Tensor]:
    seconds = total([collective_s(network, *each) for each in exchanges])
    sent_bytes = total([each.size_bytes * sent_share(each.collective, each.members) for each in exchanges])
    return repeats * seconds, repeats * senders * sent_bytes * link_j


def _transfers(system: System, work: Work, costed: list[Costed], exposed: list[Tensor], compiled: bool) -> list[Ledger]:
    plan, shards = system.plan, system.plan.tensor_parallel
    cost = partial(native.elementwise(_seconds_and_joules, compiled), system.network, system.joules["link"])
    ledgers = []
    for row in costed:
        exchanges = row.share.exchanges
        if row.timed.kind is Embedding and (work.shards_tables or not system.by_heads):
            # A row is summed where it lives, and its bag sent to the chip that has the sample.
            group = plan.group("stage" if work.shards_tables else "tensor", trains=work.trains)
            exchanges = (Exchange("all-to-all", torch.as_tensor(operands(row.share.shape).output_bytes), *group),)
        if exchanges:
            busy_s, energy_j = cost(exchanges, row.table.repeats, row.share.chips_used)
            seconds = busy_s
            if row.timed.kind is Embedding and work.lookups_overlap:
                chip_s, all_s = total([part.sum(0) for part in exposed]), busy_s.sum(0)
                seconds = busy_s * torch.where(all_s > chip_s, 1 - chip_s / all_s, 0.0)
            ledgers.append(on_unit(_lines(row.table, "collective", ".exchange"), "links", seconds, busy_s, energy_j))

    for sent in work.transfers:
        members, stride = plan.group(sent.group, trains=work.trains)
        if fixed_value(members) == 1 or (sent.group == "tensor" and work.sharding and not system.by_heads):
            continue
        # Under a split by heads, every chip of a tensor group has the same tokens to send; otherwise each has a slice.
        size_bytes = sent.size_bytes / (
            shards if sent.group == "expert" and not system.by_heads else torch.ones_like(shards)
        )
        seconds, energy_j = cost((Exchange(sent.collective, size_bytes, members, stride),), sent.repeats, shards)
        ledgers.append(one_line(Line(sent.name, "collective", sent.stage, sent.in_layers), "links", seconds, energy_j))

    sync_s = system.designs["layer_sync_s"] * (shards * plan.pipeline_parallel * plan.expert_parallel > 1)
    for stage in work.stages if costed else ():
        layers = work.step_layers if stage == "decode" else work.layers * (3 if work.trains else 1)
        ledgers.append(one_line(Line(f"{stage}.layer_sync", "collective", stage), "layer_sync", sync_s * layers))
    return ledgers
