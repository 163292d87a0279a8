"""Host memory and flash that keep KV caches beside each chip: their knobs, their price and their power."""

import torch
from torch import Tensor

from archmodels.conditions import where_any
from archmodels.knobs import Designs, Knob
from archmodels.physical.memories import INTERFACES, MEMORIES
from archmodels.tensors import GBPS

_DDR5 = MEMORIES["ddr5"]
CHANNEL_GBPS = _DDR5.unit_bits * 6.4 * INTERFACES["ddr"].efficiency  # at the pin rate of servers' modules
PCIE_EFFICIENCY = 0.8  # of large copies, after packet headers and flow control
# All of these are estimates. A channel's price is its share of a socket, or of a memory expander.
CHANNEL_USD, HOST_W_PER_GIB = 150.0, 0.05
DRIVE_GBPS, DRIVE_GIB = 112.0, 30_000.0  # of one drive on four lanes of PCIe 5
DRIVE_USD, DRIVE_IDLE_W, DRIVE_BUSY_W = 200.0, 5.0, 20.0  # its price is without its flash
HOST_J_PER_BYTE = _DDR5.pj_per_bit * 8e-12
FLASH_J_PER_BYTE = (DRIVE_BUSY_W - DRIVE_IDLE_W) / (DRIVE_GBPS * GBPS)

_HOST, _FLASH = (where_any("kv_host_gib"),), (where_any("kv_flash_gib"),)
SIZES = (
    Knob(
        "kv_host_gib", "GiB", "Host memory that keeps prefixes, for each chip that runs prompts.", 0, 2**16, default=0.0
    ),
    Knob("kv_flash_gib", "GiB", "Flash that keeps prefixes, for each chip that runs prompts.", 0, 2**22, default=0.0),
)
KNOBS = (
    *SIZES,
    Knob("kv_host_gbps", "Gb/s", "That memory's rate; pcie_gbps caps it.", 1, 2**14, default=200.0, counts=_HOST),
    Knob("kv_flash_gbps", "Gb/s", "That flash's rate; pcie_gbps caps it.", 1, 2**14, default=56.0, counts=_FLASH),
    Knob("kv_host_usd_per_gib", "USD/GiB", "Price of that memory.", 0, 1000, default=_DDR5.usd_per_gib, counts=_HOST),
    Knob("kv_flash_usd_per_gib", "USD/GiB", "Price of that flash.", 0, 1000, default=0.1, counts=_FLASH),
)


def _channels(designs: Designs) -> Tensor:
    """Chips share a host's channels and drives, so each pays for a part of one."""
    gib = designs["kv_host_gib"]
    return torch.maximum(designs["kv_host_gbps"] / CHANNEL_GBPS, gib / _DDR5.top_stack_gib) * (gib > 0)


def _drives(designs: Designs) -> Tensor:
    gib = designs["kv_flash_gib"]
    return torch.maximum(designs["kv_flash_gbps"] / DRIVE_GBPS, gib / DRIVE_GIB) * (gib > 0)


def tiers_usd(designs: Designs) -> dict[str, Tensor]:
    """Of one chip, as are the next two."""
    return {
        "kv_host": designs["kv_host_gib"] * designs["kv_host_usd_per_gib"] + _channels(designs) * CHANNEL_USD,
        "kv_flash": designs["kv_flash_gib"] * designs["kv_flash_usd_per_gib"] + _drives(designs) * DRIVE_USD,
    }


def tiers_idle_w(designs: Designs) -> Tensor:
    return designs["kv_host_gib"] * HOST_W_PER_GIB + _channels(designs) * _DDR5.idle_w + _drives(designs) * DRIVE_IDLE_W


def tiers_busy_w(designs: Designs) -> Tensor:
    """What they add at their full rates."""
    host_w = designs["kv_host_gbps"] * GBPS * HOST_J_PER_BYTE * (designs["kv_host_gib"] > 0)
    return host_w + designs["kv_flash_gbps"] * GBPS * FLASH_J_PER_BYTE * (designs["kv_flash_gib"] > 0)


def tier_bytes_per_s(designs: Designs, tier: str) -> Tensor:
    return torch.minimum(designs[f"kv_{tier}_gbps"], designs["pcie_gbps"] * PCIE_EFFICIENCY) * GBPS
