"""How evenly rows and bags fall on a chip's SparseCores, their tiles and its HBM channels.

Slot j lives on tile j mod (all tiles), which is in core j mod (cores). Bags are dealt to tiles in the same way.
"""

from typing import NamedTuple

import torch
from torch import Tensor


class Layout(NamedTuple):
    cores: int  # 0 on a chip with no SparseCore
    tiles: int  # of one core
    tiles_per_channel: int  # the fewest that may share one; 1 where channels are at least as many as tiles


class Skew(NamedTuple):
    """The fields of an `Embedding` that say how its ids fall. 0 stands for ids that were not counted."""

    tile_skew: float = 0.0
    core_skew: float = 0.0
    channel_skew: float = 0.0
    bag_tile_skew: float = 0.0
    bag_core_skew: float = 0.0


class Spread(NamedTuple):
    alone: Skew  # with a channel for each tile
    tile_rows: Tensor  # float64 [all tiles], over their mean

    @classmethod
    def of(cls, slots: Tensor, bags: Tensor, cores: int, tiles: int) -> "Spread":
        """From the slot of each distinct row, and the bag of each lookup that is distinct in its bag."""
        rows, sums = (_shares(keys, cores * tiles) for keys in (slots, bags))
        row_core, sum_core = (float(shares.view(tiles, cores).mean(0).max()) for shares in (rows, sums))
        busiest = float(rows.max())
        return cls(Skew(busiest, row_core, busiest, float(sums.max()), sum_core), rows)

    def skew(self, tiles_per_channel: int) -> Skew:
        if tiles_per_channel == 1:
            return self.alone
        return self.alone._replace(channel_skew=self.best_sharing(tiles_per_channel)[1])

    def best_sharing(self, fewest: int) -> tuple[int, float]:
        """How many neighbouring tiles share a channel, and the rows of the busiest channel over a mean tile's.

        Smaller groups can pair two hot tiles that larger ones keep apart. Taking the best size from `fewest` up
        leaves a channel unused where that helps, so more channels are never slower.
        """
        count = len(self.tile_rows)
        running = torch.cat([self.tile_rows.new_zeros(1), self.tile_rows.cumsum(0)])
        # A group of n tiles holds n mean loads or more somewhere, give or take a ragged end, so large ones cannot win.
        first = float(running[torch.arange(0, count + fewest, fewest).clamp(max=count)].diff().max())
        sizes = torch.arange(fewest, min(count, int(2 * first) + 1) + 1) if fewest < count else torch.tensor([count])
        edges = (sizes[:, None] * torch.arange(-(-count // fewest) + 1)).clamp(max=count)
        load, best = running[edges].diff().amax(1).min(0)
        return int(sizes[best]), float(load)


def _shares(keys: Tensor, bins: int) -> Tensor:
    return (keys % bins).bincount(minlength=bins).double() * (bins / len(keys))
