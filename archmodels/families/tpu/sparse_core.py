"""Embedding lookups on a TPU: on its SparseCores, or on the TensorCores when it has none."""

import torch
from torch import Tensor

from archmodels.dtypes import ACCUMULATOR_BYTES
from archmodels.families.family import Timed
from archmodels.families.tpu.chip import Tpu
from archmodels.families.tpu.dma import Routes
from archmodels.families.tpu.tensor_core import usage
from archmodels.kernels.cost import Cost, Kernel, Usage
from archmodels.kernels.gather import UPDATE_OPS, gather_rows
from archmodels.tensors import ceil_div, floor_div, largest, round_up, total
from archmodels.workloads.operators import ID_BYTES, Embedding

BURST_BYTES = 32.0
DMA_GRANULE_BYTES = 512.0
DMA_REQUESTS_IN_FLIGHT = 32.0  # of one TensorCore
SORT_PASSES = 4.0  # a radix sort of 32-bit ids, one id for each Spmem bank a cycle


def _busiest(items: Tensor, bins: Tensor) -> Tensor:
    """The expected load of the fullest bin when items are hashed evenly."""
    mean = items / bins
    return torch.minimum(mean + torch.sqrt(2 * mean * torch.log(bins)), items).clamp(min=1)


def _on_sparse_cores(chip: Tpu, op: Embedding[Tensor]) -> tuple[Tensor, Usage]:
    cores = chip.sparse_cores.clamp(min=1)
    tiles = cores * chip.sparse_tiles
    # A tile owns whole channels. Where tiles outnumber channels, the most crowded channel sets the pace.
    channels = torch.where(
        tiles <= chip.hbm_channels, floor_div(chip.hbm_channels, tiles), 1 / ceil_div(tiles, chip.hbm_channels)
    )
    tile_bytes_per_cycle = channels * chip.hbm_bytes_per_cycle / chip.hbm_channels

    row_bytes, trips = round_up((op.width * op.weight_bytes).ceil(), BURST_BYTES), 1 + op.updates  # Fetch, then Flush
    rows, landing_bytes = _busiest(op.distinct, tiles), chip.tile_spmem_bytes / 2
    other_bytes = op.lookups * ID_BYTES + op.bags * op.width * op.output_bytes
    channel = (rows * trips * row_bytes + other_bytes / tiles) / tile_bytes_per_cycle
    fetch = rows * trips * chip.latency_cycles / torch.minimum(chip.sparse_requests, landing_bytes / row_bytes)
    row_operations = _busiest(op.lookups, tiles) + op.updates * UPDATE_OPS * rows
    simd = row_operations * ceil_div(op.width, chip.sparse_simd_width)
    sort = op.lookups / tiles * SORT_PASSES
    # Rows that outgrow Spmem are fetched in passes, and each pass waits for its first row.
    waits = torch.ceil(rows * row_bytes / landing_bytes) * chip.latency_cycles
    busy = {"sparse_core": largest(fetch, simd, sort), "hbm": channel}

    hbm_bytes = op.distinct * trips * row_bytes + other_bytes
    ops = (op.lookups + op.updates * UPDATE_OPS * op.distinct) * op.width
    actions = {"vector_op": ops, "hbm": hbm_bytes, "spmem": hbm_bytes + ops * ACCUMULATOR_BYTES}
    return torch.maximum(busy["sparse_core"], channel) + waits, Usage(busy, actions)


def _on_tensor_cores(chip: Tpu, op: Embedding[Tensor], routes: Routes) -> tuple[Tensor, Usage]:
    gather = gather_rows(op, chip.cores, DMA_GRANULE_BYTES)
    moved = (gather.id_bytes, gather.row_bytes, gather.bag_bytes)
    # The scalar core issues at most one request a cycle, and a row in CMEM comes without HBM's latency.
    waits = gather.core_requests * (routes.second.hbm * chip.latency_cycles / DMA_REQUESTS_IN_FLIGHT).clamp(min=1)
    vpu = gather.core_ops / chip.vector_alus
    used = usage(chip, routes, moved, {"vpu": vpu, "latency": waits}, gather.ops, gather.row_bytes + gather.bag_bytes)
    return largest(routes.cycles(*moved), waits, vpu) + chip.latency_cycles, used


def _embedding(chip: Tpu, op: Embedding[Tensor], routes: Routes, tile: object) -> Cost:
    sparse_cycles, sparse = _on_sparse_cores(chip, op)
    dense_cycles, dense = _on_tensor_cores(chip, op, routes)
    offloaded = chip.sparse_cores > 0

    def either(first: dict[str, Tensor], second: dict[str, Tensor]) -> dict[str, Tensor]:
        return {name: torch.where(offloaded, first.get(name, 0.0), second.get(name, 0.0)) for name in first | second}

    cycles = chip.launch_cycles + torch.where(offloaded, sparse_cycles, dense_cycles)
    return Cost(cycles, [], lambda: Usage(*map(either, sparse, dense)))


EMBEDDING = Kernel(_embedding)


def schedule(chip: Tpu, tables: list[Timed], lookups_overlap: bool) -> list[Tensor]:
    """SparseCores look up the next batch beside this batch's dense work, as far as the HBM that they share allows."""
    if not lookups_overlap:
        return [table.seconds for table in tables]
    sparse_s = total([table.seconds.sum(0) for table in tables if table.kind is Embedding])
    dense_s = total([table.seconds.sum(0) for table in tables if table.kind is not Embedding])
    hbm_s = total([table.busy_s["hbm"].sum(0) for table in tables])
    exposed_share = torch.where(chip.sparse_cores > 0, (largest(sparse_s, dense_s, hbm_s) - dense_s) / sparse_s, 1.0)
    return [table.seconds * exposed_share if table.kind is Embedding else table.seconds for table in tables]
