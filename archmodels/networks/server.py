"""Full meshes joined by PCIe, as in an Ascend server, and switched domains, as NVSwitch and CloudMatrix."""

from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.knobs import Designs
from archmodels.limits import Limit
from archmodels.networks.network import Inventory, Ports, Stage, full_mesh, switched, within
from archmodels.tensors import ceil_div

PCIE_BYTES_PER_S = 32e9
LOCAL_COPY_SPEEDUP = 3.0  # over the links: the cores that feed them also copy a member's own slice


class Meshes(NamedTuple):
    """Each chip is linked to all of its mesh, and reaches its counterparts in the other meshes over PCIe."""

    chips: Tensor
    mesh_chips: Tensor
    link_bytes_per_s: Tensor
    hop_s: Tensor

    def stages(self, members: Tensor, stride: Tensor) -> list[Stage]:
        in_mesh = within(self.mesh_chips, members, stride)
        pcie = switched(ceil_div(members, in_mesh), torch.full_like(self.hop_s, PCIE_BYTES_PER_S), self.hop_s)
        return [full_mesh(in_mesh, self.link_bytes_per_s, self.hop_s), pcie]

    def inventory(self) -> Inventory:
        chips, size = self.chips, self.mesh_chips
        meshes = ceil_div(chips, size)
        through_meshes = meshes * torch.floor(size**2 / 4) * self.link_bytes_per_s
        between_meshes = torch.floor(chips / 2) * PCIE_BYTES_PER_S
        narrowest = torch.where(size > 1, torch.minimum(through_meshes, between_meshes), between_meshes)
        return Inventory(
            diameter_hops=(size > 1).to(chips.dtype) + (meshes > 1),
            bisection_bytes_per_s=torch.where(meshes > 1, narrowest, through_meshes),
            cables=torch.floor(chips * (size - 1) / 2),
            limits=[],
        )


def meshes(designs: Designs, chips: Tensor, ports: Ports) -> Meshes:
    mesh_chips = torch.minimum(ports.links + 1, chips)
    # Links beyond one to each chip of a full server are bundled with those.
    bundle = (ports.links / (designs["scale_up_chips"] - 1).clamp(min=1)).clamp(min=1)
    return Meshes(chips, mesh_chips, ports.bytes_per_s * bundle, designs["hop_s"])


class Switches(NamedTuple):
    """Every link of every chip goes to a switch, so any pair has the full rate."""

    chips: Tensor
    ports: Ports
    switch_ports: Tensor
    reduces: Tensor
    optical: Tensor
    hop_s: Tensor

    def stages(self, members: Tensor, stride: Tensor) -> list[Stage]:
        rate = self.ports.links.clamp(min=1) * self.ports.bytes_per_s
        stage = switched(members, rate, self.hop_s, self.reduces)
        return [stage._replace(copy_s_per_byte=1 / (LOCAL_COPY_SPEEDUP * rate))]

    def inventory(self) -> Inventory:
        joined = (self.chips > 1).to(self.chips.dtype)
        links = joined * self.chips * self.ports.links
        return Inventory(
            diameter_hops=2 * joined,
            bisection_bytes_per_s=torch.floor(self.chips / 2) * self.ports.links * self.ports.bytes_per_s,
            cables=links * (1 - self.optical),
            limits=[Limit("links", joined, self.ports.links)],
            optical_modules=2 * links * self.optical,
            scale_up_switches=torch.ceil(links / self.switch_ports),
            switch_ports=links,
        )


def switches(designs: Designs, chips: Tensor, ports: Ports) -> Switches:
    figures = (designs[name] for name in ("switch_ports", "switch_reduces", "optical_scale_up", "hop_s"))
    return Switches(chips, ports, *figures)
