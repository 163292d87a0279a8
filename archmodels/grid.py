"""Figures that were worked out beforehand on a regular grid, and are read between its points."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Grid:
    values: NDArray[np.float64]  # [figures, *points of each axis]

    def at(self, *places: Tensor | int) -> Tensor:
        """[figures, 1 or D]. A place counts an axis's points from 0, and beyond an end it is that end."""
        like, (figures, *points) = next(place for place in places if isinstance(place, Tensor)), self.values.shape
        strides = [math.prod(points[axis + 1 :]) for axis in range(len(points))]
        first = sum(place * stride for place, stride in zip(places, strides, strict=True) if isinstance(place, int))
        every = zip(places, points, strides, strict=True)
        axes = [(place, count, stride) for place, count, stride in every if isinstance(place, Tensor) and count > 1]
        corners = np.array(list(product((0, 1), repeat=len(axes))))
        index, weights = like.new_zeros(1), like.new_ones(1)
        for (place, count, stride), is_above in zip(axes, corners.T, strict=True):
            within = place.nan_to_num(0.0).clamp(0, count - 1)
            below, above = within.floor().clamp(max=count - 2), like.new_tensor(is_above).unsqueeze(1)
            index, weights = index + below * stride, weights * (1 - above + (2 * above - 1) * (within - below))
        offsets = np.arange(figures)[:, None] * math.prod(points) + corners @ [stride for *_, stride in axes] + first
        index = index + like.new_tensor(offsets).unsqueeze(2)
        return (like.new_tensor(self.values.ravel())[index.long()] * weights).sum(1)
