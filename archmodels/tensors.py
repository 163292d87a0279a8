"""Small tensor helpers that every model shares."""

from collections.abc import Sequence
from typing import TypeAlias

import torch
from torch import Tensor

Size: TypeAlias = float | Tensor  # a number, or one for each design

KIB = 2.0**10
MIB = 2.0**20
GIB = 2.0**30


def ceil_div(a: Tensor, b: Size) -> Tensor:
    """Exact for whole float32 numbers below 2**23; the half absorbs an inexact division."""
    return torch.ceil((a - 0.5) / b)


def floor_div(a: Tensor, b: Size) -> Tensor:
    """As `ceil_div`, rounding down."""
    return torch.floor((a + 0.5) / b)


def round_up(a: Tensor, multiple: Size) -> Tensor:
    return ceil_div(a, multiple) * multiple


def largest(first: Tensor, *others: Tensor) -> Tensor:
    for other in others:
        first = torch.maximum(first, other)
    return first


def total(parts: Sequence[Tensor]) -> Tensor:
    return sum(parts[1:], start=parts[0])


def pick(table: Sequence[float], code: Tensor) -> Tensor:
    """The table's entry for each design's code."""
    return code.new_tensor(table)[code.long()]


def fixed_value(knob: Tensor) -> float | None:
    """The value that all designs share by construction, or None for an axis."""
    return knob.item() if knob.numel() == 1 else None


def stack_rows(rows: Sequence[Size], like: Tensor) -> Tensor:
    """[len(rows), 1 or D] from numbers and per-design tensors."""
    varying = {index: row for index, row in enumerate(rows) if isinstance(row, Tensor)}
    table = like.new_tensor([0.0 if isinstance(row, Tensor) else row for row in rows]).unsqueeze(1)
    if varying:
        table = table.repeat(1, max(row.numel() for row in varying.values()))
        for index, row in varying.items():
            table[index] = row
    return table
