"""Small tensor helpers that every model shares."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

Size: TypeAlias = float | Tensor  # a number, or one for each design
Tree = TypeVar("Tree")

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


def ceil_share(whole: Size, parts: Size) -> Size:
    """The largest of `parts` near-equal shares, for numbers and tensors alike."""
    share = (whole - 0.5) / parts
    return share.ceil() if isinstance(share, Tensor) else float(math.ceil(share))


def take(tree: Tree, index: Tensor | slice) -> Tree:
    """Those designs of every [1 or D] tensor in a nest of tuples, lists and dicts."""
    return tree_map_only(Tensor, lambda field: field if field.numel() == 1 else field[index], tree)  # type: ignore[no-any-return]


def per_distinct(function: Callable[..., Sequence[float]], *arguments: Tensor) -> tuple[Tensor, ...]:
    """A Python function of whole numbers, called once for each combination that the designs hold."""
    if all(argument.numel() == 1 for argument in arguments):
        return arguments[0].new_tensor(function(*map(int, arguments))).split(1)
    key = torch.zeros(1, dtype=torch.int64, device=arguments[0].device)
    for argument in arguments:
        if argument.numel() > 1:
            key = torch.unique(key * 2**31 + argument.long(), return_inverse=True)[1]
    first = key.new_empty(int(key.max()) + 1).scatter_(0, key, torch.arange(len(key), device=key.device))
    combinations = torch.stack([argument.expand(len(key))[first] for argument in arguments], dim=1).long()
    return arguments[0].new_tensor([function(*row) for row in combinations.tolist()]).T[:, key].unbind()


def stack_rows(rows: Sequence[Size], like: Tensor) -> Tensor:
    """[len(rows), 1 or D] from numbers and per-design tensors."""
    varying = {index: row for index, row in enumerate(rows) if isinstance(row, Tensor)}
    table = like.new_tensor([0.0 if isinstance(row, Tensor) else row for row in rows]).unsqueeze(1)
    if varying:
        table = table.repeat(1, max(row.numel() for row in varying.values()))
        for index, row in varying.items():
            table[index] = row
    return table
