"""How fused attention visits its keys: a block of query rows stays, and key blocks pass under an online softmax."""

from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.dtypes import ACCUMULATOR_BYTES
from archmodels.tensors import ceil_div, floor_div
from archmodels.workloads.layers import SOFTMAX
from archmodels.workloads.operators import Attention


class AttentionTile(NamedTuple):
    """In units that suit the family's array. Both sizes are powers of two, and `rows` is at most `keys`."""

    rows: Tensor
    keys: Tensor
    splits: Tensor  # cores that share one row block's keys, for decode


def _attention_tiles() -> tuple[AttentionTile, ...]:
    whole = [(1, keys) for keys in (1, 2, 4, 8, 32, 128)]
    whole += [(2, 2), (2, 8), (2, 32), (4, 4), (4, 8), (4, 16), (4, 32), (8, 8), (8, 16), (8, 32), (8, 64)]
    whole += [(16, 16), (16, 32), (16, 64), (32, 32), (32, 64), (32, 128), (64, 64), (64, 128), (128, 128)]
    split = [(4, keys, splits) for keys in (8, 32) for splits in (2, 3, 6, 12, 32)]
    return tuple(AttentionTile(*tile) for tile in [*((rows, keys, 1) for rows, keys in whole), *split])  # type: ignore[arg-type]


ATTENTION_TILES = _attention_tiles()


def tile_unit(array_side: Tensor) -> Tensor:
    """A size near 16, or an eighth of a large array, whose powers of two fill the array's blocks evenly."""
    doublings = torch.round(torch.log2(16 / array_side)).clamp(min=-3)
    return torch.floor(array_side * torch.exp2(doublings))


class Sweep(NamedTuple):
    rows: Tensor  # of a tile; the heads of a group are packed into rows, token by token
    keys: Tensor
    steps: Tensor  # of the whole operator
    busiest_steps: Tensor  # of one core
    active_cores: Tensor
    step_vector_ops: Tensor
    query_bytes: Tensor  # these four are moved by the whole operator
    kv_bytes: Tensor
    appended_bytes: Tensor  # to the KV cache
    output_bytes: Tensor
    distinct_kv_bytes: Tensor


def sweep_keys(op: Attention[Tensor], tile: AttentionTile, unit: Tensor, cores: Tensor) -> Sweep:
    all_rows = op.queries * op.heads_per_group
    rows, keys = torch.minimum(tile.rows * unit, all_rows), torch.minimum(tile.keys * unit, op.keys)
    row_blocks, key_blocks = ceil_div(all_rows, rows), ceil_div(op.keys, keys)
    causal = op.causal > 0
    splits = torch.where(causal, 1.0, torch.minimum(tile.splits, key_blocks))

    # Under a causal mask each run of this many row blocks sees one key block more than the run before.
    run = op.heads_per_group * (tile.keys / tile.rows)
    whole_runs = floor_div(row_blocks, run)
    causal_steps = (whole_runs + 1) * (row_blocks - 0.5 * run * whole_runs)
    group_steps = torch.where(causal, causal_steps, row_blocks * key_blocks)
    reach_last_block = row_blocks - op.causal * run * (key_blocks - 1)
    keys_loaded = group_steps * keys - reach_last_block * (key_blocks * keys - op.keys)

    jobs = op.groups * row_blocks * splits
    longest_job = ceil_div(key_blocks, splits)
    mean_job = torch.where(causal, causal_steps / row_blocks, longest_job)
    key_bytes = op.groups * (op.key_dim + op.value_dim) * op.kv_bytes
    partial_bytes = torch.where(splits > 1, 2 * ACCUMULATOR_BYTES * splits, 0.0)  # written, then read to merge
    return Sweep(
        rows=rows,
        keys=keys,
        steps=op.groups * group_steps,
        busiest_steps=longest_job + (ceil_div(jobs, cores) - 1) * mean_job,  # the longest jobs are dealt first
        active_cores=torch.minimum(jobs, cores),
        step_vector_ops=rows * (keys * SOFTMAX.ops + 2 * op.value_dim),  # the softmax, and rescaling the output
        query_bytes=op.groups * all_rows * op.key_dim * op.input_bytes * splits,
        kv_bytes=keys_loaded * key_bytes,
        appended_bytes=op.queries * op.cached * key_bytes,
        output_bytes=op.groups * all_rows * op.value_dim * (op.input_bytes + partial_bytes),
        distinct_kv_bytes=op.keys * key_bytes,
    )
