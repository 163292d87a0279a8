"""Figures that were worked out beforehand on a regular grid, and are read between its points."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Grid:
    values: NDArray[np.float64]  # [figures, *points of each axis]

    def at(self, *places: Tensor) -> Tensor:
        """[figures, 1 or D]. A place counts an axis's points from 0, and beyond an end it is that end."""
        corners, weights, stride = [places[0].new_zeros(1)], [places[0].new_ones(1)], 1
        for place, points in reversed(list(zip(places, self.values.shape[1:], strict=True))):
            if points > 1:
                within = place.nan_to_num(0.0).clamp(0, points - 1)
                below = within.floor().clamp(max=points - 2)
                corners = [corner + (below + up) * stride for corner in corners for up in (0, 1)]
                weights = [weight * share for weight in weights for share in (1 - (within - below), within - below)]
            stride *= points
        index, shares = (torch.stack(torch.broadcast_tensors(*each)) for each in (corners, weights))
        table = index.new_tensor(self.values.reshape(len(self.values), -1))
        return (table[:, index.long()] * shares).sum(1)
