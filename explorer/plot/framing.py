"""The part of the plane that a picture shows: the front, and as much around it as leaves the front legible."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Span = tuple[float, float]
Points = NDArray[np.float64]  # [N, 2]

NEIGHBOURS = 40  # that frame a front with no extent of its own
MIN_FRONT_SHARE = 1 / 3  # of each axis, which a real chip or a far limit must leave to the front
LIMIT_IN_VIEW_RATIO = 10  # a limit within this factor of the front is in view, however tight the front is
MARGIN_SHARE = 0.07


def frame_of(front: Points, others: Points, chips: Points, bounds: Sequence[Sequence[float]]) -> list[Span]:
    """The ends of each axis. `others` are designs that meet the constraints, and `bounds` are each axis's lines."""
    everything = np.concatenate([front, others, chips])
    is_log = (everything > 0).all(axis=0)

    def scaled(points: Points) -> Points:
        return np.where(is_log, np.log(np.where(points > 0, points, np.nan)), points)

    core = scaled(front)
    if len(others) and not np.ptp(core, axis=0).all():
        rivals = scaled(others)
        distances = np.linalg.norm((rivals - core.mean(axis=0)) / np.ptp(rivals, axis=0).clip(min=1e-12), axis=1)
        core = np.concatenate([core, rivals[distances.argsort()[:NEIGHBOURS]]])
    low, high = core.min(axis=0), core.max(axis=0)
    for axis, values in enumerate(bounds):
        least, most = front[:, axis].min() / LIMIT_IN_VIEW_RATIO, front[:, axis].max() * LIMIT_IN_VIEW_RATIO
        near = scaled(np.reshape([(value, value) for value in values if least <= value <= most], (-1, 2)))[:, axis]
        low[axis], high[axis] = near.min(initial=low[axis]), near.max(initial=high[axis])
    # A lone value gets a tenth either way.
    extent = np.where(high > low, high - low, np.where(is_log | (low == 0), 0.2, 0.2 * np.abs(low)))
    room = extent / MIN_FRONT_SHARE
    lines = [(value, np.nan) for value in bounds[0]] + [(np.nan, value) for value in bounds[1]]
    wanted = scaled(np.concatenate([np.reshape(lines, (-1, 2)), chips]))
    for point in wanted[np.nan_to_num(np.abs(wanted - (low + high) / 2) / extent).max(axis=1).argsort()]:
        if (np.fmax(high, point) - np.fmin(low, point) <= room).all():
            low, high = np.fmin(low, point), np.fmax(high, point)
    margin = np.where(high > low, MARGIN_SHARE * (high - low), extent / 2)
    ends = zip(low - margin, high + margin, np.ravel(is_log), strict=True)
    return [(float(np.exp(a)), float(np.exp(b))) if log else (float(a), float(b)) for a, b, log in ends]
