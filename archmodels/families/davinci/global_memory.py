"""The way from HBM to a DaVinci core: the shared buffer, the link between dies, the mesh and the core's port."""

from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.families.davinci.chip import DaVinci
from archmodels.kernels.cost import Usage
from archmodels.kernels.residency import Footprint, Shares, kept_on_chip
from archmodels.tensors import Size, largest
from archmodels.workloads.operators import Operands


def place(chip: DaVinci, operands: Operands, footprint: Footprint) -> Shares:
    """The share of each operand that is in HBM. The buffer is a cache: a sweep larger than it leaves nothing there."""
    weight_room = (chip.resident_bytes - 2 * footprint.activation_bytes).clamp(min=0)
    return Shares(*(1 - share.floor() for share in kept_on_chip(operands, footprint, chip.resident_bytes, weight_room)))


def from_hbm(in_hbm: Shares, input_bytes: Tensor, second_bytes: Size, output_bytes: Size) -> Tensor:
    return input_bytes * in_hbm.input + second_bytes * in_hbm.second + output_bytes * in_hbm.output


class Traffic(NamedTuple):
    """Bytes on each stretch of the way."""

    core: Tensor  # through the busiest core's port
    noc: Tensor
    hbm: Tensor
    die_link: Tensor

    def busy_cycles(self, chip: DaVinci) -> dict[str, Tensor]:
        return {
            "noc": torch.maximum(self.core / chip.port_bytes_per_cycle, self.noc / chip.noc_bytes_per_cycle),
            "hbm": self.hbm / chip.hbm_bytes_per_cycle,
            "die_link": self.die_link / chip.die_link_bytes_per_cycle,
        }

    def cycles(self, chip: DaVinci) -> Tensor:
        return largest(*self.busy_cycles(chip).values())

    def usage(self, chip: DaVinci, busy_cycles: dict[str, Tensor], actions: dict[str, Tensor]) -> Usage:
        moved = {"llc": self.noc + self.hbm, "across_die": self.noc, "hbm": self.hbm, "die_link": self.die_link}
        return Usage(busy_cycles | self.busy_cycles(chip), actions | moved)


def burst_cycles(chip: DaVinci, core_bytes: Tensor, cores: Tensor, hbm_bytes: Tensor) -> Tensor:
    """These cores each move `core_bytes` at once, and `hbm_bytes` in all go to or from HBM."""
    port = core_bytes * torch.maximum(1 / chip.port_bytes_per_cycle, cores / chip.noc_bytes_per_cycle)
    return torch.maximum(port, hbm_bytes / chip.hbm_bytes_per_cycle)
