"""Lines of time and energy, one for each operator, collective and wait."""

from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.metrics import BOTTLENECKS
from archmodels.tensors import largest

UNIT_CODES = {unit: float(code) for code, unit in enumerate(BOTTLENECKS)}


class Line(NamedTuple):
    name: str
    kind: str
    stage: str
    in_layers: bool = True


class Ledger(NamedTuple):
    """[lines, 1 or D]"""

    lines: tuple[Line, ...]
    seconds: Tensor
    busy_s: Tensor  # of the unit that is busiest; what is left of `seconds` is fixed cost
    unit: Tensor
    energy_j: Tensor  # but for idle power

    def mask(self, stage: str, in_layers: bool | None = None) -> Tensor:
        """[lines, 1]"""
        chosen = [line.stage == stage and in_layers in (None, line.in_layers) for line in self.lines]
        return self.seconds.new_tensor(chosen).unsqueeze(1)

    def total_s(self, stage: str, in_layers: bool | None = None) -> Tensor:
        return (self.mask(stage, in_layers).T @ self.seconds)[0]


def on_units(lines: tuple[Line, ...], seconds: Tensor, busy_s: dict[str, Tensor], energy_j: Tensor) -> Ledger:
    busiest_s = largest(*busy_s.values())
    unit = torch.zeros_like(busiest_s)
    for name, unit_s in reversed(busy_s.items()):
        unit = torch.where(unit_s == busiest_s, UNIT_CODES[name], unit)
    return Ledger(lines, seconds, busiest_s, unit, energy_j)


def one_line(line: Line, unit: str, seconds: Tensor, energy_j: Tensor | None = None) -> Ledger:
    seconds, nothing = seconds.view(1, -1), seconds.new_zeros(1, 1)
    return Ledger(
        (line,), seconds, seconds, nothing + UNIT_CODES[unit], nothing if energy_j is None else energy_j.view(1, -1)
    )


def joined(ledgers: list[Ledger]) -> Ledger:
    designs = max(field.shape[1] for ledger in ledgers for field in ledger[1:])
    fields = (
        torch.cat([getattr(ledger, name).expand(len(ledger.lines), designs) for ledger in ledgers])
        for name in Ledger._fields[1:]
    )
    return Ledger(tuple(line for ledger in ledgers for line in ledger.lines), *fields)


def seconds_by_unit(ledger: Ledger) -> Tensor:
    """[units, 1 or D]: the time that each unit limits."""
    claimed_s = torch.minimum(ledger.busy_s, ledger.seconds)
    by_unit = claimed_s.new_zeros(len(UNIT_CODES), claimed_s.shape[1]).scatter_add_(0, ledger.unit.long(), claimed_s)
    by_unit[int(UNIT_CODES["latency"])] += (ledger.seconds - claimed_s).sum(0)
    return by_unit


def bottleneck(ledger: Ledger) -> Tensor:
    """The code of the unit that limits the most time."""
    return seconds_by_unit(ledger).max(0).indices.to(ledger.seconds.dtype)
