"""A pool's chips and network, at one count."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.deployment.outcome import Machine
from archmodels.deployment.spec_sheet import spec_sheet, standing_power_w
from archmodels.families.family import Family
from archmodels.knobs import Designs
from archmodels.limits import Limit, verdict
from archmodels.networks.cluster import Network, inventory, network_of, of_replicas
from archmodels.networks.network import Inventory, Ports
from archmodels.networks.parts import copper_chips
from archmodels.physical.hosts import hosts_w
from archmodels.physical.silicon import Silicon, price
from archmodels.physical.technology import Technology
from archmodels.roadmap import in_year
from archmodels.step.throttle import Governor
from archmodels.tensors import GBPS, ceil_div, pick


class Hardware(NamedTuple):
    silicon: Silicon
    network: Inventory
    machine: Machine
    rack: Limit

    @property
    def verdict(self) -> dict[str, Tensor]:
        return verdict([*self.silicon.limits, *self.network.limits, self.rack], self.machine.chips)

    def sheet(self, designs: Designs, power_w: Tensor | None = None) -> dict[str, Tensor]:
        return spec_sheet(designs, self.silicon, self.machine.chips, self.network, power_w)


def hardware(
    family: Family,
    technology: Technology,
    designs: Designs,
    chips: Tensor,
    joins_pools: Tensor | bool = False,
    linked_chips: Tensor | None = None,
) -> Hardware:
    """A pool that `joins_pools` over a fat tree pays for one, however small it is.

    Replicas of `linked_chips` each, which send one another nothing, pay only for the network within each. A pool
    that is a part of so many pays its share of theirs.
    """
    technology = technology.under(designs)
    silicon = price(
        family.components(designs), technology, linked=(chips if linked_chips is None else linked_chips) > 1
    )
    # The links of a chip's dies are merged into ports.
    links = designs[family.links_knob]
    ports = Ports(links, (silicon.parts.links / links.clamp(min=1)).clamp(min=1) * silicon.parts.link_gbps * GBPS)
    network = network_of(designs, chips, ports)
    parts, power = inventory(network, designs, chips, joins_pools), silicon.power
    rack = _rack_limit(designs, technology, network, power.peak_w + standing_power_w(designs, chips, parts) / chips)
    if linked_chips is not None:
        one = inventory(network_of(designs, linked_chips, ports), designs, linked_chips, joins_pools)
        parts = of_replicas(parts, one, chips / linked_chips)
    governor = Governor(power.cap_w, power.idle_scaled_w, power.idle_fixed_w, power.supply)
    dram = silicon.parts.dram
    dram_bytes_per_s = torch.where(dram.units > 0, dram.bytes_per_s, math.inf) if dram else math.inf
    network_w = standing_power_w(designs, chips, parts)
    link_bytes_per_s = silicon.parts.links * silicon.parts.link_gbps * GBPS
    machine = Machine(chips, network, power.joules_per_action, dram_bytes_per_s, link_bytes_per_s, governor, network_w)
    return Hardware(silicon, parts, machine, rack)


def _rack_limit(designs: Designs, technology: Technology, network: Network, chip_w: Tensor) -> Limit:
    """A domain's chips spread over as many racks as its copper spans. Optical links leave only a host's together."""
    racks = copper_chips(designs) / designs["rack_chips"]
    chips = torch.minimum(ceil_div(network.domain_chips, racks), designs["rack_chips"])
    chips = torch.where(designs["optical_scale_up"] > 0, chips.minimum(designs["chips_per_host"]), chips)
    most_w = pick([row.rack_w for row in technology.coolings.values()], designs["cooling"])
    most_w = most_w.minimum(in_year("liquid_rack_w", designs["year"], technology.years))
    return Limit("rack_power", chips * chip_w + hosts_w(designs, chips), most_w)
