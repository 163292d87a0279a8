"""A product on the array, fold by fold. A fold is one block of the stationary operand."""

from functools import reduce

import torch
from torch import Tensor

from archmodels.families import kit
from archmodels.families.kit import ACCUMULATOR_BYTES, Core, GemmTile, ceil_div
from archmodels.families.systolic.chip import DATAFLOWS

# Each side is rounded up to whole folds.
GEMM_TILES = (
    *((1, 1, 1), (16, 2048, 256), (64, 1, 256), (64, 32, 128), (64, 256, 4096), (64, 2048, 128), (128, 32, 1024)),
    *((128, 64, 256), (128, 128, 256), (128, 2048, 1024), (256, 1, 256), (256, 128, 1024), (256, 2048, 4096)),
    *((512, 1, 32), (512, 32, 128), (512, 128, 1024), (512, 512, 512), (1024, 1, 256), (1024, 256, 4096)),
    *((32, 64, 1024), (512, 1024, 1), (512, 1024, 2048), (512, 1024, 4096), (1024, 512, 1), (1024, 512, 4096)),
    *((2048, 1, 4096), (2048, 512, 512), (2048, 2048, 1024), (4096, 1, 4096), (4096, 4096, 1024), (kit.WHOLE,) * 3),
)


def cycles_by_dataflow(chip: Core, m: Tensor, n: Tensor, k: Tensor) -> list[Tensor]:
    """Infinite for one that the cells lack. Results leave a column while the next fold enters it."""
    rows, columns, own = chip.matrix_depth, chip.matrix_width, chip.own
    skew, depth_folds, column_folds = rows + columns - 2, ceil_div(k, rows), ceil_div(n, columns)
    folds = (ceil_div(m, rows) * column_folds, depth_folds * column_folds, depth_folds * ceil_div(m, columns))
    found = []
    for code, (count, length, fill) in enumerate(zip(folds, (k, m, n), (skew, skew + rows, skew + rows), strict=True)):
        stream = length / own.macs_per_cell
        pitch = torch.maximum(stream + fill * (1 - own.overlaps), rows * own.overlaps)
        lacks = torch.where((own.dataflow == code) | (own.dataflow == len(DATAFLOWS)), 0.0, torch.inf)
        found.append((count - 1) * pitch + stream + (fill + lacks))
    return found


def _matrix_cycles(chip: Core, m: Tensor, matrices: kit.Matrices) -> Tensor:
    return kit.total([reduce(torch.minimum, cycles_by_dataflow(chip, m, n, k)) * n.sign() for n, k in matrices])


CORE = kit.Buffered(_matrix_cycles, "array", "vector_lanes", "input_buffer")


def _gemm(chip: Core, layout: kit.GemmLayout, routes: kit.Routes, tile: GemmTile) -> kit.Cost:
    op, cut, rows, columns = layout.op, kit.block_gemm(layout, *tile), chip.matrix_depth, chip.matrix_width
    m, n, unpacking = cut.m, cut.n, op.weight_share * kit.unpack_ops(op)
    # Stationary weights are read once, so their buffer need only be a queue of folds.
    streams = (chip.own.dataflow == DATAFLOWS.index("weight")) | (chip.own.dataflow == len(DATAFLOWS))
    held_weights = torch.where(streams, cut.k.minimum(rows) * n.minimum(columns), cut.k * n)

    def step(k: Tensor) -> kit.GemmStep:
        """Each buffer's ports are as wide as its edge of the array, and so hold nothing back."""
        by_output, by_weight, by_input = cycles_by_dataflow(chip, m, n, k)
        must_stream = streams & (2 * k * n * op.weight_bytes > chip.own.weight_room_bytes)
        by_output, by_input = (torch.where(must_stream, torch.inf, each) for each in (by_output, by_input))
        cycles = torch.minimum(by_output, torch.minimum(by_weight, by_input))
        keeps_output = by_output == cycles
        keeps_input = ~keeps_output & (by_weight > cycles)
        weight_reads = torch.where(keeps_output, ceil_div(m, rows), torch.where(keeps_input, ceil_div(m, columns), 1.0))
        touched = {
            "input_buffer": m * k * op.input_bytes * torch.where(keeps_input, 1.0, ceil_div(n, columns)),
            "weight_buffer": k * n * op.weight_bytes * weight_reads,
            "output_buffer": m * n * (2 * ACCUMULATOR_BYTES) * torch.where(keeps_output, 1.0, ceil_div(k, rows)),
        }
        return kit.GemmStep(cycles, k * (n * unpacking), torch.zeros_like(chip.cores), touched)

    # Each buffer holds the tile in use, and the next one or the one before.
    needs = [
        kit.Limit("input_buffer_capacity", 2 * cut.step_input_bytes, chip.tile_room_bytes),
        kit.Limit("weight_buffer_capacity", 2 * held_weights * op.weight_bytes, chip.own.weight_room_bytes),
        kit.Limit("output_buffer_capacity", 2 * ACCUMULATOR_BYTES * m * n, chip.own.output_room_bytes),
    ]
    return CORE.stepped_gemm(chip, op, cut, routes, step)._replace(buffers=needs)


def _sized(chip: Core, layout: kit.GemmLayout, tile: GemmTile) -> GemmTile:
    """Alike under every dataflow, so that `auto` chooses among just what each of them would get."""
    rows, columns = chip.matrix_depth, chip.matrix_width
    return kit.sized_tile(layout, tile, (torch.minimum(rows, columns), columns, rows))


GEMM = kit.Kernel(
    _gemm,
    tuple(map(GemmTile._make, GEMM_TILES)),
    prepare=lambda chip, op: kit.lay_out(op, chip.matrix_depth, chip.matrix_width),
    all_tiles=kit.all_gemm_tiles,
    sized=_sized,
)
