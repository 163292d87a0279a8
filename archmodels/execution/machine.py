"""What every executor writes to as it runs: counters, buffers and a clock for each unit, for D designs at once.

Work is reported for many jobs at a time. `design` is int64 [J], the design that each job belongs to.
"""

from collections import defaultdict
from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.tensors import Size


class BufferOverflow(RuntimeError):
    """A tile needs more of a buffer than the design has."""


class Timeline(NamedTuple):
    """In cycles. Every unit starts a round at its barrier, and the slowest one releases the next barrier."""

    barriers: Tensor  # [D, rounds + 1]
    busy: dict[str, Tensor]  # [D, rounds] by unit


class Machine:
    def __init__(self, designs: int) -> None:
        self.designs = designs
        self.everyone = torch.arange(designs)
        self.macs = self._zeros()
        self.bytes_by_level: dict[str, Tensor] = defaultdict(self._zeros)
        self._work: dict[tuple[str, bool, str], list[tuple[Tensor, Tensor, Tensor]]] = defaultdict(list)

    def multiplied(self, design: Tensor, macs: Tensor) -> None:
        """Products of real elements: neither padding nor masked ones."""
        self.macs.index_add_(0, design, macs)

    def moved(self, design: Tensor, size_bytes: Tensor, *levels: str) -> None:
        """Each job read or wrote this much at each of these levels."""
        for level in levels:
            self.bytes_by_level[level].index_add_(0, design, size_bytes)

    def hold(self, buffer: str, design: Tensor, size_bytes: Tensor, capacity_bytes: Tensor) -> None:
        """All that each job keeps in the buffer at this moment."""
        over = size_bytes > capacity_bytes
        if over.any():
            job = int(over.nonzero()[0])
            needed, available = (float(size.expand_as(over)[job]) for size in (size_bytes, capacity_bytes))
            raise BufferOverflow(
                f"{buffer} overflows in design {int(design[job])}: it must hold {needed:,.0f} B of {available:,.0f}"
            )

    def work(
        self, unit: str, design: Tensor, round: Tensor | int, cycles: Size, *, shared: bool = False, task: str = ""
    ) -> None:
        """Keeps a unit busy in a round. Jobs queue at a shared unit; otherwise each has its own copy of it.

        A unit does its different tasks one after another.
        """
        rounds = torch.full_like(design, round) if isinstance(round, int) else round.long()
        each = cycles.expand(design.shape) if isinstance(cycles, Tensor) else self._zeros(len(design)) + cycles
        self._work[unit, shared, task].append((design, rounds, each))

    def timeline(self) -> Timeline:
        reports = {key: [torch.cat(part) for part in zip(*parts, strict=True)] for key, parts in self._work.items()}
        rounds = 1 + max(int(round.max()) for _, round, _ in reports.values() if len(round))
        busy: dict[str, Tensor] = {}
        for (unit, shared, _), (design, round, cycles) in reports.items():
            table = self._zeros(self.designs * rounds)
            table.scatter_reduce_(0, design * rounds + round, cycles, "sum" if shared else "amax")
            busy[unit] = table.view(self.designs, rounds) + busy.get(unit, 0.0)
        ends = torch.stack(list(busy.values())).amax(0).cumsum(1)
        return Timeline(torch.nn.functional.pad(ends, (1, 0)), busy)

    def _zeros(self, count: int | None = None) -> Tensor:
        return torch.zeros(self.designs if count is None else count, dtype=torch.float64)
