"""What stays on chip between operators."""

from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.tensors import Size
from archmodels.workloads.operators import Operands


class Footprint(NamedTuple):
    """One chip's share of the workload."""

    weight_bytes: Tensor
    table_bytes: Tensor
    activation_bytes: Tensor  # the most that one operator reads and writes


class Shares(NamedTuple):
    """Of each operand, [O, 1 or D]."""

    input: Tensor
    second: Tensor
    output: Tensor


def kept_on_chip(operands: Operands, footprint: Footprint, activation_room: Tensor, weight_room: Tensor) -> Shares:
    """An operator's input and output may each take half the room. Weights come before tables."""
    input_share = _share(activation_room / 2, operands.input_bytes)
    weight_share = _share(weight_room, footprint.weight_bytes)
    table_share = _share((weight_room - footprint.weight_bytes).clamp(min=0), footprint.table_bytes)
    second = operands.is_weight * weight_share + operands.is_table * table_share + operands.is_activation * input_share
    return Shares(input_share, second, _share(activation_room / 2, operands.output_bytes))


def _share(room: Tensor, wanted: Size) -> Tensor:
    return torch.nan_to_num(room / wanted, nan=0.0).clamp(max=1.0)
