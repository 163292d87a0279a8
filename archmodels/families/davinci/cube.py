"""DaVinci's matrix kernels. The MTE, cube and vector queues run apart, and meet at barriers."""

from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.dtypes import ACCUMULATOR_BYTES
from archmodels.families.davinci.chip import DaVinci
from archmodels.families.davinci.global_memory import Traffic, burst_cycles, from_hbm
from archmodels.kernels.attention import ATTENTION_TILES, AttentionTile, sweep_keys
from archmodels.kernels.cost import Cost, Kernel, Usage
from archmodels.kernels.gemm import block_gemm, gemm_bytes, pack_groups
from archmodels.kernels.pipeline import double_buffered_cycles
from archmodels.kernels.residency import Shares
from archmodels.limits import Limit
from archmodels.tensors import ceil_div, floor_div, largest, round_up
from archmodels.workloads.operators import Attention, Gemm

ATTENTION_L0_DEPTH = 64.0


class GemmTile(NamedTuple):
    """Elements, rounded up to whole fractals; depths are for 16 bits, and double in int8."""

    m: Tensor  # m x n accumulate in L0C
    n: Tensor
    l0_depth: Tensor  # of k, in L0A and L0B
    l1_depth: Tensor


GEMM_TILES = (
    *((16, 16, 16, 32), (32, 32, 16, 64), (32, 32, 64, 256), (16, 64, 32, 256), (16, 64, 128, 1024)),
    *((16, 128, 32, 128), (16, 128, 64, 512), (16, 256, 64, 256), (16, 32, 256, 2048), (32, 128, 128, 512)),
    *((64, 64, 16, 128), (64, 64, 64, 256), (64, 64, 256, 512), (64, 128, 32, 128), (64, 128, 128, 512)),
    *((64, 256, 64, 256), (64, 256, 128, 1024), (128, 64, 32, 128), (128, 64, 128, 512), (128, 128, 16, 256)),
    *((128, 128, 64, 128), (128, 128, 64, 256), (128, 128, 128, 448), (128, 256, 32, 128), (128, 256, 64, 256)),
    *((128, 256, 128, 512), (256, 64, 64, 256), (256, 128, 32, 128), (256, 128, 64, 256), (256, 128, 128, 512)),
    *((192, 160, 32, 320), (256, 256, 32, 128), (256, 256, 64, 256), (256, 256, 128, 1024), (512, 128, 32, 128)),
    *((512, 256, 32, 128), (512, 256, 64, 512), (512, 512, 32, 128), (512, 512, 128, 512), (1024, 1024, 64, 256)),
)


class CubeWork(NamedTuple):
    """One core's product of m x k by k x n out of L1, padded to fractals."""

    cube: Tensor  # cycles of each queue
    mte: Tensor
    l0a_bytes: Tensor  # written by the MTE
    l0b_bytes: Tensor
    l0c_bytes: Tensor  # the cube keeps a block's sums through one L0 step, and then adds them to L0C
    fractals: Tensor  # cube operations


def _cube_work(chip: DaVinci, m: Tensor, n: Tensor, k: Tensor, l0_depth: Tensor) -> CubeWork:
    """m and n are whole fractals."""
    depth_blocks, l0_steps = ceil_div(k, chip.cube_k), ceil_div(k, l0_depth)
    barriers = l0_steps * chip.barrier_cycles
    fractals = m * n * depth_blocks * (chip.passes / (chip.cube_m * chip.cube_n))
    column_bytes = depth_blocks * (chip.cube_k * chip.operand_bytes)
    l0a_bytes, l0b_bytes = m * column_bytes, n * column_bytes
    mte = torch.maximum(l0a_bytes / chip.l0a_bytes_per_cycle, l0b_bytes / chip.l0b_bytes_per_cycle)
    return CubeWork(
        fractals + barriers, mte + barriers, l0a_bytes, l0b_bytes, 2 * ACCUMULATOR_BYTES * m * n * l0_steps, fractals
    )


def _cube_actions(chip: DaVinci, work: CubeWork, count: Tensor) -> dict[str, Tensor]:
    fractals = count * work.fractals
    edge_bytes = fractals * chip.cube_k * chip.operand_bytes.clamp(max=2)
    return {
        "l0a": count * work.l0a_bytes + edge_bytes * chip.cube_m,
        "l0b": count * work.l0b_bytes + edge_bytes * chip.cube_n,
        "l0c": count * work.l0c_bytes,
        "l1": count * (work.l0a_bytes + work.l0b_bytes),
    }


def _buffers(chip: DaVinci, m: Tensor, n: Tensor, l0_depth: Tensor, l1_bytes: Tensor, unified: Tensor) -> list[Limit]:
    column_bytes = 2 * l0_depth * chip.operand_bytes
    return [
        Limit("l0a_capacity", m * column_bytes, chip.l0a_bytes),
        Limit("l0b_capacity", n * column_bytes, chip.l0b_bytes),
        Limit("l0c_capacity", m * n * ACCUMULATOR_BYTES, chip.l0c_bytes),
        Limit("l1_capacity", l1_bytes, chip.l1_bytes),
        Limit("unified_buffer_capacity", unified, chip.unified_bytes),
    ]


def _gemm(chip: DaVinci, op: Gemm[Tensor], in_hbm: Shares, tile: GemmTile) -> Cost:
    per_16_bits = 2 / chip.operand_bytes
    l0_depth = round_up(torch.minimum(tile.l0_depth * per_16_bits, op.k), chip.cube_k)
    l1_depth = round_up(tile.l1_depth * per_16_bits, l0_depth)
    cut = block_gemm(op, round_up(tile.m, chip.cube_m), round_up(tile.n, chip.cube_n), l1_depth, chip.cores)
    m, n, results = round_up(cut.m, chip.cube_m), round_up(cut.n, chip.cube_n), cut.m * cut.n

    work = _cube_work(chip, m, n, op.k, l0_depth)
    matrix = torch.maximum(work.cube, work.mte)
    vector = results * (1 + op.epilogue_ops) / chip.vector_alus  # converts each sum, and runs the epilogue
    # With room for a second tile in L0C, the vector queue drains one while the cube fills the other.
    overlapped = 2 * ACCUMULATOR_BYTES * m * n <= chip.l0c_bytes
    compute = matrix + vector + (cut.waves - 1) * torch.where(overlapped, matrix.maximum(vector), matrix + vector)
    step = _cube_work(chip, m, n, cut.k, l0_depth)

    # The shared buffer holds a slab of weight columns while the input passes, so each comes from HBM once a slab.
    once = gemm_bytes(op)
    row_bytes, column_bytes = op.window_share * op.input_bytes, op.weight_share * op.weight_bytes
    slab_tiles = floor_div(chip.staging_bytes / 2, op.k * cut.n * column_bytes)
    hbm_input = once.input * ceil_div(cut.column_tiles, slab_tiles.clamp(min=1)) + once.side
    hbm_weights = once.weights * torch.where(slab_tiles > 0, 1.0, cut.row_tiles)
    depth_bytes = cut.m * row_bytes + cut.n * column_bytes  # loaded for each element of k
    traffic = Traffic(
        core=cut.waves * (op.k * depth_bytes + results * (op.side_bytes + op.output_bytes)),
        noc=once.input * cut.column_tiles + once.weights * cut.row_tiles + once.side + once.output,
        hbm=from_hbm(in_hbm, hbm_input, hbm_weights, once.output),
        die_link=(chip.dies - 1) * torch.minimum(once.input, once.weights),  # every die needs the smaller operand
    )
    first_weights = torch.minimum(cut.active_cores, op.groups * cut.column_tiles) * cut.n * column_bytes
    store_bytes = results * op.output_bytes
    cycles = double_buffered_cycles(
        steps=cut.waves * cut.k_steps,
        compute=compute,
        step_compute=torch.maximum(step.cube, step.mte) + vector,
        transfer=traffic.cycles(chip),
        first_load=burst_cycles(chip, cut.k * depth_bytes, cut.active_cores, cut.k * first_weights * in_hbm.second),
        last_store=burst_cycles(chip, store_bytes, cut.active_cores, store_bytes * cut.active_cores * in_hbm.output),
        latency=chip.latency_cycles,
    )

    def account() -> Usage:
        all_results = op.groups * op.m * op.n
        actions = _cube_actions(chip, work, op.groups * cut.row_tiles * cut.column_tiles)
        actions["l1"] = actions["l1"] + traffic.noc - once.side - once.output
        actions["unified_buffer"] = 2 * (all_results * ACCUMULATOR_BYTES + once.side + once.output)
        actions["vector_op"] = all_results * (1 + op.epilogue_ops)
        busy = {"cube": cut.waves * work.cube, "mte": cut.waves * work.mte, "vector": cut.waves * vector}
        return traffic.usage(chip, busy, actions)

    l1_bytes = 2 * cut.k * (cut.m * op.input_bytes + cut.n * op.weight_bytes)
    strip_bytes = 2 * chip.cube_m * n * (ACCUMULATOR_BYTES + op.side_bytes + op.output_bytes)
    return Cost(chip.launch_cycles + cycles, _buffers(chip, m, n, l0_depth, l1_bytes, strip_bytes), account)


def _attention(chip: DaVinci, op: Attention[Tensor], in_hbm: Shares, tile: AttentionTile) -> Cost:
    sweep = sweep_keys(op, tile, chip.attention_unit, chip.cores)
    rows, keys = sweep.rows, sweep.keys
    m, score_columns = round_up(rows, chip.cube_m), round_up(keys, chip.cube_n)
    # Both products leave L0C in pieces no wider than a head, nor deeper than a key block.
    value_columns = round_up(op.value_dim, chip.cube_n)
    l0_depth = round_up((tile.keys * chip.attention_unit).clamp(max=ATTENTION_L0_DEPTH), chip.cube_k)
    scores = _cube_work(chip, m, score_columns, op.key_dim, l0_depth)
    work = CubeWork(*map(torch.add, scores, _cube_work(chip, m, value_columns, keys, l0_depth)))
    vector = sweep.step_vector_ops / chip.vector_alus
    step = largest(work.cube, work.mte, vector) + 3 * chip.barrier_cycles  # scores out, weights back, sums out

    step_kv, query_bytes = keys * (op.key_dim + op.value_dim) * op.kv_bytes, rows * op.key_dim * op.input_bytes
    staged = 2 * sweep.distinct_kv_bytes <= op.groups * chip.staging_bytes
    hbm_kv = torch.where(staged, sweep.distinct_kv_bytes, sweep.kv_bytes) + sweep.appended_bytes
    others = sweep.query_bytes + sweep.appended_bytes + sweep.output_bytes
    traffic = Traffic(
        core=sweep.busiest_steps * step_kv,
        noc=sweep.kv_bytes + others,
        hbm=from_hbm(in_hbm, sweep.query_bytes, hbm_kv, sweep.output_bytes),
        die_link=torch.zeros_like(chip.dies),  # each die keeps its own heads
    )
    store_bytes = rows * op.value_dim * op.input_bytes
    first_kv = torch.minimum(sweep.active_cores, op.groups) * step_kv * in_hbm.second
    cycles = double_buffered_cycles(
        steps=sweep.busiest_steps,
        compute=sweep.busiest_steps * step,
        step_compute=step,
        transfer=traffic.cycles(chip),
        first_load=burst_cycles(chip, query_bytes + step_kv, sweep.active_cores, first_kv),
        last_store=burst_cycles(
            chip, store_bytes, sweep.active_cores, store_bytes * sweep.active_cores * in_hbm.output
        ),
        latency=chip.latency_cycles,
    )
    weight_bytes, sum_bytes = rows * keys * op.input_bytes, rows * (keys + op.value_dim) * ACCUMULATOR_BYTES

    def account() -> Usage:
        actions = _cube_actions(chip, work, sweep.steps)
        actions["l1"] = actions["l1"] + sweep.kv_bytes + sweep.query_bytes + sweep.steps * weight_bytes
        actions["unified_buffer"] = 2 * (sweep.steps * (sum_bytes + weight_bytes) + sweep.output_bytes)
        actions["vector_op"] = sweep.steps * sweep.step_vector_ops
        queues = {"cube": work.cube, "mte": work.mte, "vector": vector}
        return traffic.usage(chip, {name: sweep.busiest_steps * each for name, each in queues.items()}, actions)

    l0_columns, l1_bytes = torch.minimum(value_columns, score_columns), query_bytes + 2 * step_kv + weight_bytes
    return Cost(chip.launch_cycles + cycles, _buffers(chip, m, l0_columns, l0_depth, l1_bytes, sum_bytes), account)


GEMM = Kernel(
    _gemm,
    tuple(map(GemmTile._make, GEMM_TILES)),
    prepare=lambda chip, op: pack_groups(op, chip.cube_k, chip.cube_n),
)
ATTENTION = Kernel(_attention, ATTENTION_TILES)
