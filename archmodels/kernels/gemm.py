"""How a product is cut into output tiles, and what that makes its operands travel."""

from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.tensors import ceil_div, floor_div
from archmodels.workloads.operators import Gemm


class Blocking(NamedTuple):
    """Each core keeps one output tile and sweeps k. Tiles are dealt to the cores in waves.

    The code is static, so an edge tile takes a whole tile's time; only real elements move.
    """

    m: Tensor  # the tile, no larger than the operator
    n: Tensor
    k: Tensor
    row_tiles: Tensor
    column_tiles: Tensor
    k_steps: Tensor
    last_k: Tensor
    waves: Tensor
    active_cores: Tensor


def block_gemm(op: Gemm[Tensor], m: Tensor, n: Tensor, k: Tensor, cores: Tensor) -> Blocking:
    m, n, k = torch.minimum(m, op.m), torch.minimum(n, op.n), torch.minimum(k, op.k)
    row_tiles, column_tiles, k_steps = ceil_div(op.m, m), ceil_div(op.n, n), ceil_div(op.k, k)
    tiles = op.groups * row_tiles * column_tiles
    last_k = op.k - (k_steps - 1) * k
    # Past float32's whole numbers the subtraction rounds, and must not leave the tile.
    last_k = torch.minimum(last_k.clamp(min=1), k)
    return Blocking(m, n, k, row_tiles, column_tiles, k_steps, last_k, ceil_div(tiles, cores), tiles.minimum(cores))


class GemmBytes(NamedTuple):
    """Each tensor, moved once."""

    input: Tensor
    weights: Tensor
    side: Tensor
    output: Tensor


def gemm_bytes(op: Gemm[Tensor]) -> GemmBytes:
    results = op.groups * op.m * op.n
    return GemmBytes(
        input=op.groups * op.m * op.k * op.window_share * op.input_bytes,
        weights=op.groups * op.k * op.n * op.weight_share * op.weight_bytes,
        side=results * op.side_bytes,
        output=results * op.output_bytes,
    )


def pack_groups(op: Gemm[Tensor], depth: Tensor, width: Tensor) -> Gemm[Tensor]:
    """A convolution's small groups, as in a depthwise one, share one block of weights along its diagonal."""
    most = torch.minimum(floor_div(depth, op.k), floor_div(width, op.n)).clamp(min=1)
    packed = torch.where(op.window_share < 1, torch.minimum(most, op.groups), 1.0)
    groups = ceil_div(op.groups, packed)
    return op._replace(groups=groups, n=op.n * packed, k=op.k * packed, weight_share=op.weight_share / packed)
