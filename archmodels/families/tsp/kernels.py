"""The TSP's kernels. The schedule is static: no launch and no miss, only pipeline fill and chained units."""

from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.dtypes import ACCUMULATOR_BYTES
from archmodels.families.tsp.chip import Tsp
from archmodels.kernels.attention import ATTENTION_TILES, AttentionTile, sweep_keys
from archmodels.kernels.cost import Cost, Kernel, Usage
from archmodels.kernels.gather import gather_rows
from archmodels.kernels.gemm import gemm_bytes, pack_groups
from archmodels.tensors import Size, ceil_div, largest, round_up
from archmodels.workloads.operators import Attention, Embedding, Gemm, Vector

ACCUMULATORS_PER_CELL = 2


class GemmTile(NamedTuple):
    """A job is one block of columns for one engine. Cutting it further fills more engines, at a price."""

    row_splits: Tensor  # each installs the weights again
    k_splits: Tensor  # each leaves partial sums for the VXM to add


GEMM_TILES = (
    *((1, 1), (2, 1), (3, 1), (4, 1), (6, 1), (8, 1), (12, 1), (16, 1), (32, 1), (64, 1)),
    *((1, 2), (1, 3), (1, 4), (1, 6), (1, 8), (1, 16), (2, 2), (2, 4), (4, 2), (4, 4)),
)


def _install_cycles(chip: Tsp, stored_bytes: Tensor) -> Tensor:
    """One engine's whole block of weights, through its share of the streams."""
    block_bytes = chip.depth * chip.width * torch.minimum(stored_bytes, chip.operand_bytes)
    return block_bytes * chip.engines / chip.feed_bytes_per_cycle


def _row_cycles(chip: Tsp, columns: Tensor) -> Tensor:
    """A row needs one vector in, and its results must fit through the lanes on the way out."""
    feeding = chip.engines * chip.lanes / chip.feed_bytes_per_cycle
    return torch.maximum(torch.minimum(columns, chip.width) / chip.lanes, feeding).clamp(min=1)


def _chained(
    chip: Tsp,
    *,
    vector_ops: Tensor,
    read_bytes: Tensor,
    written_bytes: Tensor,
    switched_bytes: Size = 0.0,
    install: Size = 0.0,
    multiply: Size = 0.0,
    trips: Size = 1.0,  # across the chip, one after another
) -> Cost:
    moved = read_bytes + written_bytes
    mem = torch.maximum(read_bytes.maximum(written_bytes) / chip.feed_bytes_per_cycle, moved / chip.mem_bytes_per_cycle)
    vxm, sxm = vector_ops / chip.vector_alus, switched_bytes / chip.sxm_bytes_per_cycle
    cycles = trips * chip.fill_cycles + largest(mem, vxm, sxm).clamp(min=install + multiply)

    def account() -> Usage:
        busy = {"mem": mem, "vxm": vxm, "sxm": sxm}
        if isinstance(install, Tensor):
            # Installing and multiplying take turns on a plane; the longer one names the limit.
            planes, installing = install + multiply, install > multiply
            busy = {"weight_install": planes * installing, "mxm": planes * ~installing} | busy
        return Usage(busy, {"vector_op": vector_ops, "mem": moved, "across_die": moved})

    return Cost(cycles, [], account)


def _gemm(chip: Tsp, op: Gemm[Tensor], homes: object, tile: GemmTile) -> Cost:
    depth_blocks, column_blocks = ceil_div(op.k, chip.depth), ceil_div(op.n, chip.width)
    row_splits, k_splits = torch.minimum(tile.row_splits, op.m), torch.minimum(tile.k_splits, depth_blocks)
    rows, blocks = ceil_div(op.m, row_splits), ceil_div(depth_blocks, k_splits) * chip.passes
    # Sums over several blocks wait in the plane's accumulators, so longer inputs install each block again.
    rounds = torch.where(blocks > 1, ceil_div(rows, ACCUMULATORS_PER_CELL * chip.lanes), 1.0)
    engine_blocks = ceil_div(op.groups * column_blocks * row_splits * k_splits, chip.engines) * blocks

    once, results = gemm_bytes(op), op.groups * op.m * op.n
    input_bytes = op.groups * op.m * op.k * op.input_bytes * column_blocks
    partial_bytes = results * ACCUMULATOR_BYTES * (k_splits - 1)
    return _chained(
        chip,
        install=engine_blocks * rounds * _install_cycles(chip, op.weight_bytes),
        multiply=engine_blocks * rows * _row_cycles(chip, op.n),
        vector_ops=results * (k_splits + op.epilogue_ops),
        read_bytes=input_bytes + once.weights * row_splits * rounds + once.side + partial_bytes,
        written_bytes=once.output + partial_bytes,
        switched_bytes=input_bytes * (op.window_share < 1),  # the SXM rotates a convolution's windows
    )


def _attention(chip: Tsp, op: Attention[Tensor], homes: object, tile: AttentionTile) -> Cost:
    sweep = sweep_keys(op, tile, chip.attention_unit, chip.engines)
    rows, keys = sweep.rows, sweep.keys
    # K, transposed by the SXM, and then V are installed as weights.
    key_columns, value_columns = ceil_div(keys, chip.width), ceil_div(op.value_dim, chip.width)
    key_blocks, value_blocks = (
        key_columns * ceil_div(op.key_dim, chip.depth),
        value_columns * ceil_div(keys, chip.depth),
    )
    turns = sweep.busiest_steps * chip.passes
    row_cycles = key_blocks * _row_cycles(chip, keys) + value_blocks * _row_cycles(chip, op.value_dim)
    between_bytes = sweep.steps * rows * (keys + op.value_dim) * ACCUMULATOR_BYTES  # scores and running sums
    operand_bytes = sweep.steps * rows * (op.key_dim * key_columns + keys * value_columns) * op.input_bytes
    return _chained(
        chip,
        install=turns * (key_blocks + value_blocks) * _install_cycles(chip, op.kv_bytes),
        multiply=turns * rows * row_cycles,
        vector_ops=sweep.steps * sweep.step_vector_ops,
        read_bytes=sweep.kv_bytes + operand_bytes + between_bytes,
        written_bytes=sweep.output_bytes + sweep.appended_bytes + between_bytes,
        switched_bytes=sweep.kv_bytes * (op.key_dim / (op.key_dim + op.value_dim)),
        trips=2.0,
    )


def _vector(chip: Tsp, op: Vector[Tensor], homes: object, tile: object) -> Cost:
    elements = round_up(op.rows * op.columns, chip.lanes)
    return _chained(
        chip,
        vector_ops=elements * op.ops,
        read_bytes=elements * (op.input_bytes + op.side_bytes) * op.passes,
        written_bytes=elements * op.output_bytes,
        switched_bytes=op.rows * (op.passes - 1) * chip.lanes * ACCUMULATOR_BYTES,  # each row's sum across the lanes
        trips=op.passes,
    )


def _embedding(chip: Tsp, op: Embedding[Tensor], homes: object, tile: object) -> Cost:
    gather = gather_rows(op, cores=1.0, granule_bytes=chip.lanes)
    written_rows = gather.row_bytes * op.updates / 2
    return _chained(
        chip,
        vector_ops=gather.ops,
        read_bytes=gather.id_bytes + gather.row_bytes - written_rows,
        written_bytes=gather.bag_bytes + written_rows,
    )


KERNELS: dict[type, Kernel] = {
    Gemm: Kernel(
        _gemm, tuple(map(GemmTile._make, GEMM_TILES)), prepare=lambda chip, op: pack_groups(op, chip.depth, chip.width)
    ),
    Attention: Kernel(_attention, ATTENTION_TILES),
    Vector: Kernel(_vector),
    Embedding: Kernel(_embedding),
}
