"""A system's figures that no workload changes."""

from torch import Tensor

from archmodels.networks.fabric import Fabric
from archmodels.physical.silicon import Silicon
from archmodels.physical.technology import Technology
from archmodels.tensors import total


def spec_sheet(silicon: Silicon, chips: Tensor, fabric: Fabric, tech: Technology) -> dict[str, Tensor]:
    parts = silicon.parts
    cycles_per_s, module_cost_usd = chips * parts.clock_ghz * 1e9, chips * silicon.bill.module_usd
    figures = {
        "chips": chips,
        "peak_int8_ops_per_s": 2 * parts.int8_macs_per_cycle * cycles_per_s,
        "peak_fp16_ops_per_s": 2 * parts.fp16_macs_per_cycle * cycles_per_s,
        "sram_bytes": chips * total([sram.bytes_each * sram.copies for sram in parts.srams.values()]).round(),
        "sram_bytes_per_s": parts.main_sram_bytes_per_cycle * cycles_per_s,
        "link_bytes_per_s": parts.links * parts.link_gbps * (1e9 / 8),
        "area_mm2": silicon.plan.area_mm2,
        "silicon_mm2": chips * silicon.plan.area_mm2,
        "die_yield": silicon.bill.die_yield,
        "chip_peak_power_w": silicon.power.peak_w,
        "peak_power_w": chips * silicon.power.peak_w,
        "module_cost_usd": module_cost_usd,
        "cost_usd": module_cost_usd + fabric.cables * tech.cable_usd,
        "design_cost_usd": silicon.bill.design_usd,
    }
    if parts.hbm:
        figures |= {"hbm_bytes": chips * parts.hbm.capacity_bytes, "hbm_bytes_per_s": chips * parts.hbm.bytes_per_s}
    return figures
