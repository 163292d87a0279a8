"""Blocks of a matrix, one for each job: cutting them out, multiplying them in passes, and putting them back."""

from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.execution.formats import Formats, multiply, multiply_integers
from archmodels.execution.jobs import pieces


class Block(NamedTuple):
    """Each job's own rows x columns lie in the corner of `values`, and the rest is zero."""

    values: Tensor  # float32 [J, most rows, most columns]
    rows: Tensor  # [J], padding included
    columns: Tensor
    element_bytes: float

    @property
    def size_bytes(self) -> Tensor:
        return self.rows * self.columns * self.element_bytes

    def transposed(self) -> "Block":
        return Block(self.values.mT, self.columns, self.rows, self.element_bytes)


def most(sizes: Tensor) -> int:
    return max(1, int(sizes.max()))


def within(counts: Tensor, length: int) -> Tensor:
    """bool [J, length]"""
    return torch.arange(length) < counts[:, None]


def mask(counts: Tensor, length: int) -> Tensor:
    """float32 [..., length]: `counts` ones, and then zeros. Multiplying by it is far faster than selecting."""
    return (counts.float()[..., None] - torch.arange(length)).clamp_(0, 1)


def _runs(flat: Tensor, starts: Tensor, length: int) -> Tensor:
    """[..., length] from each start."""
    return flat.unfold(0, length, 1).index_select(0, starts.flatten()).view(*starts.shape, length)


class Matrix:
    """A tensor in main memory, which hands out blocks."""

    def __init__(self, values: Tensor, element_bytes: float) -> None:
        self.height, self.width = values.shape
        self.element_bytes = element_bytes
        self._flat = values.float().flatten()

    def block(
        self, top: Tensor, left: Tensor, rows: Tensor, columns: Tensor, bottom: Tensor | float, right: Tensor | float
    ) -> Block:
        """What lies past `bottom` or `right` is padding."""
        row = top[:, None] + torch.arange(most(rows))
        values = self.rows_at(row, within(rows.clamp(max=bottom - top), row.shape[1]), left, most(columns))
        real_columns = columns.clamp(max=right - left)
        if real_columns.min() < values.shape[2]:
            values *= mask(real_columns, values.shape[2])[:, None]
        return Block(values, rows, columns, self.element_bytes)

    def rows_at(self, row: Tensor, is_real: Tensor, left: Tensor, length: int) -> Tensor:
        """[J, R, length] from the rows numbered [J, R], which are zeros where they are not real."""
        end = self.height * self.width
        if len(self._flat) < end + length:
            self._flat = torch.nn.functional.pad(self._flat, (0, length))
        starts = torch.where(is_real, (row * self.width + left[:, None]).clamp(max=end), end)
        return _runs(self._flat, starts.long(), length)


class Results:
    """A matrix for each design. Blocks are added to it, so one that is stored twice, or never, shows."""

    def __init__(self, designs: int, height: int, width: int, dtype: torch.dtype = torch.float32) -> None:
        self._shape = (designs, height, width)
        self._flat = torch.zeros(designs * height * width + 1, dtype=dtype)  # padding falls on the last element

    def add(self, values: Tensor, design: Tensor, top: Tensor, left: Tensor, rows: Tensor, columns: Tensor) -> None:
        """The first `rows` x `columns` of each block."""
        (_, height, width), spare = self._shape, len(self._flat) - 1
        row, column = torch.arange(values.shape[1]), torch.arange(values.shape[2])
        starts = torch.where(row < rows[:, None], ((design * height + top.long())[:, None] + row) * width, spare)
        offsets = torch.where(column < columns[:, None], left.long()[:, None] + column, spare)
        places = (starts[:, :, None] + offsets[:, None]).clamp_(max=spare)
        self._flat.scatter_add_(0, places.view(-1), values.flatten())

    @property
    def values(self) -> Tensor:
        return self._flat[:-1].view(self._shape)


def product_in_passes(a: Block, b: Block, depth: Tensor, formats: Formats) -> Tensor:
    """Each job's unit takes `depth` of k at a time, and its sums are added in int32 or fp32."""

    def one_pass(left: Tensor, right: Tensor) -> Tensor:
        return multiply_integers(left, right) if formats.is_int8 else multiply(left, right, formats)

    depth, length = torch.minimum(depth, a.columns).clamp(min=1), a.values.shape[2]
    passes, longest = most(pieces(a.columns, depth)), most(depth)
    if passes == 1:
        return one_pass(a.values, b.values)
    if (depth == longest).all():
        parts = (one_pass(*pair) for pair in zip(a.values.split(longest, 2), b.values.split(longest, 1), strict=True))
    else:
        # Every job's pass lies in the same window of k, and a mask leaves it its own part.
        spans = [(number * depth, (number + 1) * depth) for number in range(passes)]
        windows = [
            slice(int(start[start < a.columns].min()), int(end.minimum(a.columns).max())) for start, end in spans
        ]
        parts = (
            one_pass(a.values[..., k] * (mask(end, length) - mask(start, length))[:, None, k], b.values[:, k])
            for (start, end), k in zip(spans, windows, strict=True)
        )
    sums = next(parts)
    for part in parts:
        sums += part
    return sums
