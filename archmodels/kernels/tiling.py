"""The best tile for each design and operator, by timing every candidate in float32."""

from functools import cache, reduce
from operator import and_
from typing import Any

import torch
from torch import Tensor

from archmodels import native
from archmodels.kernels import compiling
from archmodels.kernels.cost import Kernel
from archmodels.native import INDEX_MASK
from archmodels.nests import Outline, put_together, take_apart

EAGER_BLOCK_CELLS = {"cpu": 1 << 17, "cuda": 1 << 24}  # on a CPU, temporaries of this size stay in cache
COMPILED_BLOCK_PAIRS = 1 << 20


def best_tile(kernel: Kernel, chip: Any, shape: Any, homes: Any, *, compiled: bool) -> Any:
    """For a prepared shape. Where none fits it is the smallest one."""
    first, device = kernel.candidates[0], chip[0].device
    if len(kernel.candidates) == 1:
        return first
    candidates = _candidate_table(kernel, device, torch.float64)
    if compiled and device.type == "cpu":
        return type(first)(*native.first_least(_fit_and_cycles, (kernel, chip, shape, homes), candidates))
    index = _choose(kernel, (chip, shape, homes), compiled)
    return type(first)(*(field[index] for field in candidates))


def _fit_and_cycles(kernel: Kernel, chip: Any, shape: Any, homes: Any, *tile: Tensor) -> tuple[Tensor, Tensor]:
    cost = kernel.cost(chip, shape, homes, type(kernel.candidates[0])(*tile))
    each = [buffer.needed <= buffer.available for buffer in cost.buffers]
    return reduce(and_, each) if each else cost.cycles.new_ones(1, dtype=torch.bool), cost.cycles


def _choose(kernel: Kernel, arguments: Any, compiled: bool) -> Tensor:
    """Every (operator, design) pair becomes a column, and blocks of columns meet all candidates at once.

    A compiled chooser therefore has one static shape, whatever the workload and the batch.
    """
    fields: list[Tensor] = []
    structure = take_apart(arguments, Tensor, fields)
    fields = torch.broadcast_tensors(*fields)
    device, size, pairs = fields[0].device, fields[0].shape, fields[0].numel()
    if compiled:
        block, first_best = COMPILED_BLOCK_PAIRS, _compiled_chooser(kernel, structure)
        padded = -(-pairs // block) * block
    else:
        block, first_best = EAGER_BLOCK_CELLS[device.type] // len(kernel.candidates), _chooser(kernel, structure)
        padded = pairs
    columns = torch.empty(len(fields), padded, dtype=torch.float32, device=device)
    columns[:, pairs:] = 1.0
    torch.stack(fields, out=columns[:, :pairs].unflatten(1, size))
    candidates = _candidate_table(kernel, device, torch.float32).unsqueeze(2)
    return torch.cat([first_best(part, candidates) for part in columns.split(block, dim=1)])[:pairs].view(size).long()


@cache
def _candidate_table(kernel: Kernel, device: torch.device, dtype: torch.dtype) -> Tensor:
    """[tile fields, T]"""
    if len(kernel.candidates) > INDEX_MASK + 1:
        raise ValueError(f"a kernel has at most {INDEX_MASK + 1} candidates")
    return torch.tensor(kernel.candidates, dtype=dtype, device=device).T.contiguous()


def _chooser(kernel: Kernel, structure: Outline) -> compiling.Chooser:
    def first_best(columns: Tensor, candidates: Tensor) -> Tensor:
        """[fields, pairs] and [tile fields, T, 1] to [pairs]."""
        chip, shape, homes = put_together(structure, iter(columns.unsqueeze(1).unbind()))
        cycles = torch.where(*_fit_and_cycles(kernel, chip, shape, homes, *candidates.unbind()), torch.inf)
        # Positive floats order as their bits do, so one minimum finds the time and, among near-ties, the first tile.
        number = torch.arange(candidates.shape[1], dtype=torch.int32, device=columns.device).unsqueeze(1)
        bits = cycles.float().view(torch.int32)  # a kernel's constants take torch's default type, which may be wider
        return ((bits & ~INDEX_MASK) | number).amin(0) & INDEX_MASK

    return first_best


@cache
def _compiled_chooser(kernel: Kernel, structure: Outline) -> compiling.Chooser:
    return compiling.compiled(_chooser(kernel, structure))
