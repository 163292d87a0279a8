"""How softmax, norms and elementwise work stream through a core's buffer."""

from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.tensors import ceil_div
from archmodels.workloads.operators import Vector


class VectorTile(NamedTuple):
    elements: Tensor


class Stream(NamedTuple):
    block: Tensor  # elements
    steps: Tensor  # of the busiest core
    core_elements: Tensor  # of the busiest core
    active_cores: Tensor
    block_input_bytes: Tensor
    input_bytes: Tensor  # moved by the whole operator
    output_bytes: Tensor
    buffer_bytes: Tensor


def stream_rows(op: Vector[Tensor], tile: VectorTile, cores: Tensor) -> Stream:
    elements, reduces = op.rows * op.columns, op.passes > 1
    # A reduction keeps each row on one core; elementwise work is cut anywhere.
    core_elements = torch.where(reduces, ceil_div(op.rows, cores) * op.columns, ceil_div(elements, cores))
    block = torch.minimum(tile.elements, core_elements)
    reads = torch.where(op.columns > tile.elements, op.passes, 1.0)  # a row that the block cannot hold comes again
    read_bytes = op.input_bytes + op.side_bytes
    return Stream(
        block=block,
        steps=ceil_div(core_elements, block) * reads,
        core_elements=core_elements,
        active_cores=torch.minimum(torch.where(reduces, op.rows, elements), cores),
        block_input_bytes=block * read_bytes,
        input_bytes=elements * read_bytes * reads,
        output_bytes=elements * op.output_bytes,
        buffer_bytes=2 * block * (read_bytes + op.output_bytes),
    )


def vector_tiles(*elements: int) -> tuple[VectorTile, ...]:
    return tuple(VectorTile(size) for size in elements)  # type: ignore[arg-type]
