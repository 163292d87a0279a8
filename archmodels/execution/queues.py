"""Many first-come, first-served units at once: when does each job leave the one that it was sent to?"""

import torch
from torch import Tensor


def serve(unit: Tensor, ready: Tensor, cycles: Tensor) -> Tensor:
    """The finishing time of each job. All are [J]; a unit takes its jobs as they become ready."""
    order = ready.argsort(stable=True)
    order = order[unit[order].argsort(stable=True)]
    return torch.empty_like(ready).scatter_(0, order, serve_in_turn(unit[order], ready[order], cycles[order]))


def serve_in_turn(unit: Tensor, ready: Tensor, cycles: Tensor) -> Tensor:
    """As `serve`, for jobs that are listed unit by unit and are taken in that order."""
    worked = cycles.cumsum(0)
    idle = ready - (worked - cycles)
    # A job ends after all work so far plus the longest wait so far. The lift keeps each unit's waits to itself.
    lift = (unit.diff(prepend=unit[:1]) != 0).cumsum(0) * (idle.max() - idle.min() + 1)
    return worked + (idle + lift).cummax(0).values - lift


def places_in(group: Tensor) -> Tensor:
    """How many earlier jobs are in the same group."""
    ordered, order = group.sort(stable=True)
    return torch.empty_like(group).scatter_(0, order, torch.arange(len(group)) - torch.searchsorted(ordered, ordered))


def latest(group: Tensor, times: Tensor, groups: int) -> Tensor:
    return times.new_zeros(groups).scatter_reduce_(0, group, times, "amax")
