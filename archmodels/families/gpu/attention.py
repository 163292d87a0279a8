"""Fused attention on a GPU. Each SM keeps a block of query rows, and key blocks pass through shared memory."""

import torch
from torch import Tensor

from archmodels.families.gpu.chip import EXPONENTIALS_PER_CYCLE, SMEM_BYTES_PER_CYCLE, Gpu
from archmodels.families.gpu.gemm import MMA_SIDE
from archmodels.families.gpu.memory import Traffic, from_hbm, overlapped_cycles
from archmodels.kernels.attention import AttentionTile, sweep_keys
from archmodels.kernels.cost import Cost, Kernel, Usage
from archmodels.kernels.residency import Shares
from archmodels.limits import Limit
from archmodels.tensors import round_up
from archmodels.workloads.operators import Attention, useful_macs

BACKWARD_PRODUCTS = 2.5  # five for the forward pass's two: the scores are made again

ATTENTION_TILES = (  # in 16s
    *((1, 1, 1), (1, 2, 1), (1, 4, 1), (1, 8, 1), (2, 2, 1), (2, 4, 1), (4, 4, 1), (4, 8, 1), (8, 8, 1)),
    *((1, 8, splits) for splits in (2, 4, 8, 16, 64)),
    *((4, 4, splits) for splits in (4, 32)),
)


def _attention(chip: Gpu, op: Attention[Tensor], in_hbm: Shares, tile: AttentionTile) -> Cost:
    sweep = sweep_keys(op, tile, torch.full_like(chip.multicast, MMA_SIDE), chip.sms)
    rows, keys, width = tile.rows * MMA_SIDE, tile.keys * MMA_SIDE, op.key_dim + op.value_dim
    products, steps = 1 + (BACKWARD_PRODUCTS - 1) * op.backward, sweep.busiest_steps
    step_kv = keys * width * op.kv_bytes
    tensor = steps * products * rows * keys * round_up(width, MMA_SIDE) * chip.cycles_per_mac
    smem = steps * products * step_kv * (1 / SMEM_BYTES_PER_CYCLE)
    exponentials = steps * rows * keys * (1 / EXPONENTIALS_PER_CYCLE)
    vector = steps * sweep.step_vector_ops / chip.alus
    matrix, softmax = torch.maximum(tensor, smem), torch.maximum(exponentials, vector)
    compute = torch.maximum(matrix, softmax) + chip.softmax_exposed_share * torch.minimum(matrix, softmax)

    staged = sweep.distinct_kv_bytes <= op.groups * chip.staging_bytes
    hbm_kv = torch.where(staged, sweep.distinct_kv_bytes, sweep.kv_bytes) + sweep.appended_bytes
    trips = 1 + op.backward  # each tensor's gradient moves too
    traffic = Traffic(
        sm=steps * step_kv,
        l2=trips * (sweep.kv_bytes + sweep.query_bytes + sweep.appended_bytes + sweep.output_bytes),
        hbm=trips * from_hbm(in_hbm, sweep.query_bytes, hbm_kv, sweep.output_bytes),
    )
    fixed = chip.launch_cycles + chip.latency_cycles + chip.attention_call_cycles
    fixed = fixed + torch.where(tile.splits > 1, chip.next_launch_cycles, 0.0)
    cycles = fixed + overlapped_cycles(chip, torch.maximum(compute, steps * chip.latency_cycles), traffic.cycles(chip))

    def account() -> Usage:
        actions = {"smem": (1 + products) * sweep.kv_bytes, "vector_op": sweep.steps * sweep.step_vector_ops}
        actions["register"] = useful_macs(op) * chip.register_bytes_per_mac
        busy = {"tensor_core": tensor, "smem": smem, "sm_alu": vector, "exponential": exponentials}
        return traffic.usage(chip, busy, actions)

    shared_bytes = rows * op.key_dim * op.input_bytes + 2 * step_kv
    return Cost(cycles, [Limit("smem_capacity", shared_bytes, chip.shared_bytes)], account)


ATTENTION = Kernel(_attention, tuple(map(AttentionTile._make, ATTENTION_TILES)))
