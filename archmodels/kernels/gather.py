"""Embedding lookups by a core's ordinary DMA and vector unit."""

from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.tensors import Size, ceil_div, round_up
from archmodels.workloads.operators import ID_BYTES, Embedding

UPDATE_OPS = 2.0  # scale a gradient and subtract it


class Gather(NamedTuple):
    core_requests: Tensor  # of the busiest core
    core_ops: Tensor
    ops: Tensor
    id_bytes: Tensor
    row_bytes: Tensor  # read, and written back in an update
    bag_bytes: Tensor


def gather_rows(op: Embedding[Tensor], cores: Size, granule_bytes: Size) -> Gather:
    """Nothing sorts the ids here, so a repeated id is fetched again."""
    core_lookups, trips = ceil_div(op.lookups, cores), 1 + op.updates
    row_ops = op.width * (1 + op.updates * UPDATE_OPS)
    return Gather(
        core_requests=core_lookups * trips,
        core_ops=core_lookups * row_ops,
        ops=op.lookups * row_ops,
        id_bytes=op.lookups * ID_BYTES,
        row_bytes=op.lookups * trips * round_up((op.width * op.weight_bytes).ceil(), granule_bytes),
        bag_bytes=op.bags * op.width * op.output_bytes,
    )


def gather_cycles(gather: Gather, window: float, wait: Tensor, transfer: Tensor, adding: Tensor) -> Tensor:
    """From the first id's arrival. A core asks for `window` rows at a time, and adds them during the next `wait`."""
    ids = transfer * gather.id_bytes / (gather.id_bytes + gather.row_bytes + gather.bag_bytes)
    work, full_rounds = torch.maximum(transfer - ids, adding), ceil_div(gather.core_requests, window) - 1
    early_work = work * full_rounds * window / gather.core_requests
    return ids + wait + torch.maximum(full_rounds * wait, early_work) + work - early_work
