"""Embedding lookups by a core's ordinary DMA and vector unit."""

from typing import NamedTuple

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
