"""The links between chips, as one chip sees them."""

from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.tensors import Size


class Fabric(NamedTuple):
    bytes_per_s: Tensor  # that one chip can receive while all do
    diameter_hops: Tensor
    hop_s: Size
    links_needed: Tensor  # by each chip
    cables: Tensor

    def exchange_s(self, received_bytes: Tensor) -> Tensor:
        """One all-gather or reduce-scatter, in which every chip receives this much."""
        return torch.where(received_bytes > 0, self.diameter_hops * self.hop_s + received_bytes / self.bytes_per_s, 0.0)


def _fewest_links(chips: Tensor) -> Tensor:
    return (chips - 1).clamp(max=2)  # a ring


def torus(chips: Tensor, links: Tensor, link_bytes_per_s: Tensor, hop_s: Size) -> Fabric:
    """Two links for each axis, and axes as even as can be."""
    used = torch.minimum(links, chips - 1).clamp(min=1)
    axes = torch.ceil(used / 2)
    hops = axes * torch.floor(torch.ceil(chips ** (1 / axes) - 1e-9) / 2)
    return Fabric(used * link_bytes_per_s, hops, hop_s, _fewest_links(chips), _cables(chips, links))


def mesh_of_meshes(chips: Tensor, links: Tensor, link_bytes_per_s: Tensor, hop_s: Size) -> Fabric:
    """A full mesh while the links reach every chip; past that, each further hop takes its share of them."""
    used = torch.minimum(links, chips - 1).clamp(min=1)
    hops = torch.ceil(torch.log(chips) / torch.log(used + 1) - 1e-9).clamp(min=1)
    return Fabric(used * link_bytes_per_s / hops, hops, hop_s, _fewest_links(chips), _cables(chips, links))


def dragonfly(chips: Tensor, links: Tensor, link_bytes_per_s: Tensor, hop_s: Size) -> Fabric:
    """Groq's: of every 16 links, 7 mesh a node of 8 chips and 4 leave it; past 33 nodes, racks share those 4."""
    tier = (chips > 8).long() + (chips > 16).long() + (chips > 264).long()
    hops = chips.new_tensor((1, 2, 3, 5))[tier]
    share = torch.where(tier == 0, (chips - 1).clamp(min=1), chips.new_tensor((7, 4, 4, 1.12))[tier]) / 16
    wired = torch.ceil(links * torch.where(tier == 0, 7, 11) / 16)
    return Fabric(
        links.clamp(min=1) * share * link_bytes_per_s, hops, hop_s, _fewest_links(chips), _cables(chips, wired)
    )


def _cables(chips: Tensor, links: Tensor) -> Tensor:
    return torch.floor(chips * torch.minimum(links, chips - 1) / 2)
