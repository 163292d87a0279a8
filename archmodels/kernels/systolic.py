"""A weight-stationary systolic array."""

import torch
from torch import Tensor


def weight_stationary_cycles(
    rows: Tensor,  # cells along k
    columns: Tensor,  # cells along n
    blocks: Tensor,  # of weights, one after another
    m: Tensor,  # input rows streamed past each block
    double_buffered: Tensor,  # 1 where the next block loads while this one computes, else 0
) -> Tensor:
    # Weights enter one row a cycle, and the last input row needs the array's skew to leave it.
    lone_block = m + (2 * rows + columns - 2)
    next_block = torch.maximum(m + (2 * rows + columns - 2) * (1 - double_buffered), rows)
    return lone_block + (blocks - 1) * next_block
