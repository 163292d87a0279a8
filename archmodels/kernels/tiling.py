"""The best tile for each design and operator: the one loop that is worth compiling.

Every (operator, design) pair becomes one column of a float32 matrix, and blocks of columns meet all candidates at
once. A compiled kernel therefore has one static shape, whatever the workload and the batch.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import TreeSpec, tree_flatten, tree_unflatten

from archmodels.kernels import compiling
from archmodels.kernels.cost import Cost, Kernel

INDEX_MASK = 63  # the low bits of a time that carry its candidate's number
EAGER_BLOCK_CELLS = {"cpu": 1 << 17, "cuda": 1 << 24}  # on a CPU, temporaries of this size stay in cache
COMPILED_BLOCK_PAIRS = {"cpu": 1 << 13, "cuda": 1 << 20}
COMPILED_RUN_PAIRS = {"cpu": 16, "cuda": 128}  # one vector of pairs meets every candidate while its fields are in cache


def best_cost(kernel: Kernel, chip: Any, shape: Any, homes: Any, *, compiled: bool) -> tuple[Cost, Any]:
    """The cost of each pair's best tile, in float64, and that tile. Where none fits it is the smallest one."""
    shape = kernel.prepare(chip, shape)
    tile = kernel.candidates[0]
    if len(kernel.candidates) > 1:
        index = _choose(kernel, (chip, shape, homes), compiled)
        tile = type(tile)(*(field[index] for field in _candidate_table(kernel, index.device, torch.float64)))
    return kernel.cost(chip, shape, homes, tile), tile


def _choose(kernel: Kernel, arguments: Any, compiled: bool) -> Tensor:
    fields, structure = tree_flatten(arguments)
    size = torch.Size((max(f.shape[0] for f in fields if f.dim() == 2), max(f.shape[-1] for f in fields)))
    device, pairs = fields[0].device, size.numel()
    if compiled:
        block, first_best = COMPILED_BLOCK_PAIRS[device.type], _compiled_chooser(kernel, structure)
        padded = -(-pairs // block) * block
    else:
        block, first_best = EAGER_BLOCK_CELLS[device.type] // len(kernel.candidates), _chooser(kernel, structure)
        padded = pairs
    columns = torch.empty(len(fields), padded, dtype=torch.float32, device=device)
    columns[:, pairs:] = 1.0
    for row, field in zip(columns[:, :pairs].unflatten(1, size), fields, strict=True):
        row.copy_(field)
    candidates = _candidate_table(kernel, device, torch.float32).unsqueeze(2)
    run = COMPILED_RUN_PAIRS[device.type]
    parts = (part.unflatten(1, (-1, run if compiled else part.shape[1])) for part in columns.split(block, dim=1))
    return (
        torch.cat([first_best(part.transpose(0, 1), candidates).flatten() for part in parts])[:pairs].view(size).long()
    )


@cache
def _candidate_table(kernel: Kernel, device: torch.device, dtype: torch.dtype) -> Tensor:
    """[tile fields, T]"""
    if len(kernel.candidates) > INDEX_MASK + 1:
        raise ValueError(f"a kernel has at most {INDEX_MASK + 1} candidates")
    return torch.tensor(kernel.candidates, dtype=dtype, device=device).T.contiguous()


def _chooser(kernel: Kernel, structure: TreeSpec) -> compiling.Chooser:
    cost_of, tile_type = kernel.cost, type(kernel.candidates[0])

    def first_best(columns: Tensor, candidates: Tensor) -> Tensor:
        """[runs, fields, pairs] and [tile fields, T, 1] to [runs, pairs]."""
        chip, shape, homes = tree_unflatten(columns.unsqueeze(2).unbind(1), structure)
        cost = cost_of(chip, shape, homes, tile_type(*candidates.unbind()))
        cycles = cost.cycles
        for buffer in cost.buffers:
            cycles = torch.where(buffer.needed <= buffer.available, cycles, torch.inf)
        # Positive floats order as their bits do, so one minimum finds the time and, among near-ties, the first tile.
        number = torch.arange(candidates.shape[1], dtype=torch.int32, device=columns.device).unsqueeze(1)
        return ((cycles.view(torch.int32) & ~INDEX_MASK) | number).amin(1) & INDEX_MASK

    return first_best


@cache
def _compiled_chooser(kernel: Kernel, structure: TreeSpec) -> compiling.Chooser:
    return compiling.compiled(_chooser(kernel, structure))
