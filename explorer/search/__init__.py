"""Ways to choose which designs of a space are evaluated."""

from typing import Protocol

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from explorer.search.grid import GridSearch
from explorer.search.random import RandomSearch
from explorer.sweep import Sweep


class Search(Protocol):
    def propose(self, start: int, most: int) -> Tensor:
        """Positions [axes, 1 to `most`] of the designs that come `start`-th and after in this space's share."""

    def observe(self, rows: pa.Table) -> None:
        """The results of the last proposal."""


def learns(sweep: Sweep) -> bool:
    """Whether proposals depend on earlier results, and so must be asked for in order."""
    return sweep.method == "optuna"


def start_search(sweep: Sweep, space_number: int, device: torch.device) -> Search:
    space, share = sweep.spaces[space_number], sweep.shares[space_number]
    if share == space.size:
        return GridSearch(space, device)
    rng = np.random.default_rng([sweep.seed, space_number])
    if sweep.method == "random":
        return RandomSearch(space, rng, device)
    from explorer.search.optuna import OptunaSearch  # importing Optuna takes longer than a small grid

    return OptunaSearch(space, sweep.goals, share, rng, device)
