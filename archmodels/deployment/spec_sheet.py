"""A system's figures, and its bill."""

import torch
from torch import Tensor

from archmodels.dtypes import MAC_TYPES, STORAGE_TYPES, arithmetic
from archmodels.formats import HALF
from archmodels.knobs import Designs
from archmodels.networks.network import Inventory
from archmodels.physical.cache_tiers import tiers_busy_w, tiers_idle_w, tiers_usd
from archmodels.physical.components import Components
from archmodels.physical.hosts import hosts_w
from archmodels.physical.ownership import ownership
from archmodels.physical.silicon import Silicon
from archmodels.tensors import GBPS, GIGA, total


def standing_power_w(designs: Designs, chips: Tensor, network: Inventory) -> Tensor:
    """Switches, optics, NICs and the KV cache's tiers draw this whether or not they carry data."""
    parts = network.billed
    links_w = parts.switch_ports * designs["switch_port_w"] + parts.optical_modules * designs["optical_module_w"]
    return links_w + parts.nics * designs["nic_w"] + chips * tiers_idle_w(designs)


def system_costs_usd(designs: Designs, silicon: Silicon, chips: Tensor, network: Inventory) -> dict[str, Tensor]:
    """Everything but the chip modules."""
    volume = designs["volume_chips"]
    return {
        "design": torch.where(volume > 0, chips * silicon.bill.design_usd / volume, 0.0),
        "hosts": chips / designs["chips_per_host"] * designs["host_usd"],
        **{name: chips * usd for name, usd in tiers_usd(designs).items()},
        "cables": network.billed.cables * designs["cable_usd"],
        "optics": network.billed.optical_modules * designs["optical_module_usd"],
        "switches": network.billed.switch_ports * designs["switch_port_usd"],
        "nics": network.billed.nics * designs["nic_usd"],
    }


def spec_sheet(
    designs: Designs, silicon: Silicon, chips: Tensor, network: Inventory, power_w: Tensor | None = None
) -> dict[str, Tensor]:
    """`power_w` is the mean draw of its chips and network in a run, and NaN where that is infeasible."""
    parts = silicon.parts
    cycles_per_s, module_cost_usd = chips * parts.clock_ghz * GIGA, chips * silicon.bill.module_usd
    cost_usd = module_cost_usd + total(list(system_costs_usd(designs, silicon, chips, network).values()))
    own_w = chips * (silicon.power.peak_w + tiers_busy_w(designs)) + standing_power_w(designs, chips, network)
    of_hosts_w = hosts_w(designs, chips)
    usual_w = own_w * designs["power_utilization"]
    mean_w = usual_w if power_w is None else torch.where(power_w.isnan(), usual_w, power_w)
    mean_w = mean_w + of_hosts_w * designs["power_utilization"]
    counted = ("diameter_hops", "cables", "optical_modules", "scale_up_switches", "leaf_switches", "spine_switches")
    figures = {
        "chips": chips,
        "total_chips": chips,
        **{f"peak_{name}_ops_per_s": 2 * _macs_per_cycle(parts, name) * cycles_per_s for name in MAC_TYPES},
        "peak_fp16_ops_per_s": 2 * _macs_per_cycle(parts, HALF) * cycles_per_s,
        "sram_bytes": chips * total([sram.bytes_each * sram.copies for sram in parts.srams.values()]).round(),
        "sram_bytes_per_s": parts.main_sram_bytes_per_cycle * cycles_per_s,
        "link_bytes_per_s": parts.links * parts.link_gbps * GBPS,
        "bisection_bytes_per_s": network.bisection_bytes_per_s,
        **{name: getattr(network, name) for name in counted},
        "area_mm2": silicon.plan.area_mm2,
        "die_mm2": silicon.plan.die_mm2,
        "silicon_mm2": chips * silicon.plan.area_mm2,
        "die_yield": silicon.bill.die_yield,
        "chip_peak_power_w": silicon.power.peak_w,
        "peak_power_w": own_w + of_hosts_w * (chips > 1),  # a lone chip is rated by itself, as its maker rates it
        "module_cost_usd": module_cost_usd,
        "cost_usd": cost_usd,
        "design_cost_usd": silicon.bill.design_usd,
        **ownership(designs, chips, cost_usd, own_w + of_hosts_w, mean_w),
    }
    if not (dram := parts.dram):
        return figures | dict.fromkeys(("dram_bytes", "dram_bytes_per_s"), chips.new_zeros(1))
    return figures | {"dram_bytes": chips * dram.capacity_bytes, "dram_bytes_per_s": chips * dram.bytes_per_s}


def _macs_per_cycle(parts: Components, name: str) -> Tensor:
    code = parts.clock_ghz.new_full((1,), STORAGE_TYPES.index(name))
    return parts.macs_per_cycle(arithmetic(code, parts.speedups, fp32_passes=1))
