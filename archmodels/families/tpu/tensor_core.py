"""A TensorCore's kernels: DMA fills VMEM while the MXUs and the vector unit work on the tile before."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.dtypes import ACCUMULATOR_BYTES
from archmodels.families.tpu.chip import Tpu
from archmodels.families.tpu.dma import Routes
from archmodels.kernels.attention import ATTENTION_TILES, AttentionTile, sweep_keys
from archmodels.kernels.cost import Cost, Kernel, Usage
from archmodels.kernels.gemm import block_gemm, gemm_bytes, pack_groups
from archmodels.kernels.pipeline import double_buffered_cycles
from archmodels.kernels.systolic import weight_stationary_cycles
from archmodels.kernels.vector import VectorTile, stream_rows, vector_tiles
from archmodels.limits import Limit
from archmodels.tensors import Size, ceil_div, largest, round_up
from archmodels.workloads.operators import Attention, Gemm, Vector


class GemmTile(NamedTuple):
    """Elements; n and k are rounded up to whole MXU blocks."""

    m: Tensor
    n: Tensor
    k: Tensor


GEMM_TILES = (
    *((32, 128, 128), (128, 128, 128), (128, 128, 512), (128, 256, 256), (256, 128, 256), (256, 256, 256)),
    *((128, 128, 2048), (128, 512, 512), (128, 512, 2048), (128, 1024, 1024), (128, 2048, 1024), (256, 256, 1024)),
    *((256, 512, 512), (256, 1024, 512), (256, 2048, 2048), (512, 128, 512), (512, 256, 512), (512, 512, 128)),
    *((512, 512, 512), (512, 512, 2048), (512, 1024, 512), (512, 2048, 512), (768, 768, 512), (1024, 256, 1024)),
    *((1024, 512, 512), (1024, 1024, 256), (1024, 1024, 1024), (1024, 2048, 512), (2048, 128, 1024), (2048, 512, 1024)),
    *((2048, 1024, 512), (2048, 2048, 1024), (4096, 256, 512), (4096, 2048, 1024), (4096, 4096, 2048)),
)


def mxu_cycles(chip: Tpu, m: Tensor, blocks: Tensor) -> Tensor:
    """m rows past these weight blocks. The MXUs share out the blocks, or the rows if that is sooner."""
    side, blocks = chip.mxu_size, blocks * chip.passes
    by_blocks = weight_stationary_cycles(side, side, ceil_div(blocks, chip.mxus), m, chip.double_buffered)
    by_rows = weight_stationary_cycles(side, side, blocks, ceil_div(m, chip.mxus), chip.double_buffered)
    return torch.minimum(by_blocks, by_rows)


def usage(
    chip: Tpu,
    routes: Routes,
    moved: tuple[Tensor, Size, Size],  # bytes of the input, the second operand and the output
    busy_cycles: dict[str, Tensor],
    vector_ops: Tensor,
    operand_bytes: Tensor,  # that the units read from and write to VMEM
) -> Usage:
    hbm_bytes, cmem_bytes = routes.hbm_bytes(*moved), routes.cmem_bytes(*moved)
    hbm_cycles = hbm_bytes / chip.hbm_bytes_per_cycle
    busy_cycles = busy_cycles | {"hbm": hbm_cycles, "cmem": routes.cycles(*moved) - hbm_cycles}
    vmem_bytes = operand_bytes + hbm_bytes + cmem_bytes
    return Usage(busy_cycles, {"vector_op": vector_ops, "vmem": vmem_bytes, "cmem": cmem_bytes, "hbm": hbm_bytes})


def _cost(chip: Tpu, pipeline_cycles: Tensor, tile_bytes: Tensor, account: Callable[[], Usage]) -> Cost:
    return Cost(
        chip.launch_cycles + pipeline_cycles, [Limit("vmem_capacity", tile_bytes, chip.tile_room_bytes)], account
    )


def _gemm(chip: Tpu, op: Gemm[Tensor], routes: Routes, tile: GemmTile) -> Cost:
    side = chip.mxu_size
    cut = block_gemm(op, tile.m, round_up(tile.n, side), round_up(tile.k, side), chip.cores)
    column_blocks, results = ceil_div(cut.n, side), cut.m * cut.n

    step_mxu = mxu_cycles(chip, cut.m, column_blocks * ceil_div(cut.k, side))
    mxu = (cut.k_steps - 1) * step_mxu + mxu_cycles(chip, cut.m, column_blocks * ceil_div(cut.last_k, side))
    # The vector unit adds up the partial sums that leave the MXUs, and then runs the epilogue.
    result_ops = ceil_div(op.k, side) * chip.passes + op.epilogue_ops
    vpu = results * result_ops / chip.vector_alus
    result_bytes = 2 * ACCUMULATOR_BYTES * (cut.k_steps - 1) + op.side_bytes + op.output_bytes
    operand_bytes = op.k * (cut.m * column_blocks * op.input_bytes + cut.n * op.weight_bytes)
    vmem = (operand_bytes + results * result_bytes) / chip.vmem_bytes_per_cycle

    once = gemm_bytes(op)
    moved = (once.input * cut.column_tiles + once.side, once.weights * cut.row_tiles, once.output)
    step_input, step_weights = cut.m * cut.k * op.input_bytes, cut.k * cut.n * op.weight_bytes
    first_load = routes.cycles(step_input * op.window_share, step_weights * op.weight_share, 0.0)
    cycles = double_buffered_cycles(
        steps=cut.waves * cut.k_steps,
        compute=cut.waves * largest(mxu, vpu, vmem),
        step_compute=step_mxu,
        transfer=routes.cycles(*moved),
        first_load=cut.active_cores * first_load,
        last_store=cut.active_cores * results * op.output_bytes * routes.output.cycles_per_byte,
        latency=chip.latency_cycles,
    )

    def account() -> Usage:
        all_results = op.groups * op.m * op.n
        input_reads = op.groups * op.m * op.k * op.input_bytes * ceil_div(op.n, side)
        weight_reads = op.groups * op.k * op.n * op.weight_bytes * cut.row_tiles
        busy = {"mxu": cut.waves * mxu, "vpu": cut.waves * vpu, "vmem": cut.waves * vmem}
        touched = input_reads + weight_reads + all_results * result_bytes
        return usage(chip, routes, moved, busy, all_results * result_ops, touched)

    tile_bytes = 2 * (step_input + step_weights) + results * (ACCUMULATOR_BYTES + op.side_bytes + op.output_bytes)
    return _cost(chip, cycles, tile_bytes, account)


def _attention(chip: Tpu, op: Attention[Tensor], routes: Routes, tile: AttentionTile) -> Cost:
    sweep, side = sweep_keys(op, tile, chip.attention_unit, chip.cores), chip.mxu_size
    rows, keys = sweep.rows, sweep.keys
    key_blocks, value_blocks = ceil_div(keys, side), ceil_div(op.value_dim, side)

    # K, and then V, are the stationary operand.
    mxu = mxu_cycles(chip, rows, key_blocks * (ceil_div(op.key_dim, side) + value_blocks))
    vpu = sweep.step_vector_ops / chip.vector_alus
    step_kv, score_bytes = keys * (op.key_dim + op.value_dim) * op.kv_bytes, rows * keys * ACCUMULATOR_BYTES
    query_bytes, sum_bytes = rows * op.key_dim * op.input_bytes, rows * op.value_dim * ACCUMULATOR_BYTES
    probability_bytes = rows * keys * op.input_bytes * (1 + value_blocks)
    touched = step_kv + query_bytes * key_blocks + 2 * (score_bytes + sum_bytes) + probability_bytes
    vmem = touched / chip.vmem_bytes_per_cycle
    step = largest(mxu, vpu, vmem)

    moved = (sweep.query_bytes, sweep.kv_bytes + sweep.appended_bytes, sweep.output_bytes)
    output_bytes = rows * op.value_dim * op.input_bytes
    cycles = double_buffered_cycles(
        steps=sweep.busiest_steps,
        compute=sweep.busiest_steps * step,
        step_compute=step,
        transfer=routes.cycles(*moved),
        first_load=sweep.active_cores * routes.cycles(query_bytes, step_kv, 0.0),
        last_store=sweep.active_cores * output_bytes * routes.output.cycles_per_byte,
        latency=chip.latency_cycles,
    )

    def account() -> Usage:
        busy = {unit: sweep.busiest_steps * each for unit, each in (("mxu", mxu), ("vpu", vpu), ("vmem", vmem))}
        return usage(chip, routes, moved, busy, sweep.steps * sweep.step_vector_ops, sweep.steps * touched)

    return _cost(chip, cycles, 2 * (query_bytes + step_kv) + score_bytes + sum_bytes + output_bytes, account)


def _vector(chip: Tpu, op: Vector[Tensor], routes: Routes, tile: VectorTile) -> Cost:
    stream = stream_rows(op, tile, chip.cores)
    touched = (op.input_bytes + op.side_bytes) * op.passes + op.output_bytes
    vpu, vmem = op.ops / chip.vector_alus, touched / chip.vmem_bytes_per_cycle  # for each element
    element_cycles = torch.maximum(vpu, vmem)
    moved = (stream.input_bytes, 0.0, stream.output_bytes)
    cycles = double_buffered_cycles(
        steps=stream.steps,
        compute=stream.core_elements * element_cycles,
        step_compute=stream.block * element_cycles,
        transfer=routes.cycles(*moved),
        first_load=stream.active_cores * stream.block_input_bytes * routes.input.cycles_per_byte,
        last_store=stream.active_cores * stream.block * op.output_bytes * routes.output.cycles_per_byte,
        latency=chip.latency_cycles,
    )

    def account() -> Usage:
        elements, busy = op.rows * op.columns, {"vpu": stream.core_elements * vpu, "vmem": stream.core_elements * vmem}
        return usage(chip, routes, moved, busy, elements * op.ops, elements * touched)

    return _cost(chip, cycles, stream.buffer_bytes, account)


GEMM = Kernel(
    _gemm,
    tuple(map(GemmTile._make, GEMM_TILES)),
    prepare=lambda chip, op: pack_groups(op, chip.mxu_size, chip.mxu_size),
)
ATTENTION = Kernel(_attention, ATTENTION_TILES)
VECTOR = Kernel(_vector, vector_tiles(2**13, 2**15, 2**17, 2**19, 2**21))
