"""The rates, sizes and delays that a TPU's kernels see."""

from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.families.kit import (
    ACTIVATION_SHARE,
    MIB,
    Arithmetic,
    Call,
    Designs,
    ceil_div,
    die_link_bytes_per_cycle,
    dram_timing,
    mean_crossings,
)
from archmodels.families.tpu.chip import (
    ALUS_PER_LANE,
    CMEM_READ_BYTES_PER_CYCLE,
    VMEM_BYTES_PER_LANE,
    core_crossings,
)
from archmodels.kernels.attention import tile_unit
from archmodels.kernels.buffered import REQUESTS_IN_FLIGHT


class Tpu(NamedTuple):
    cores: Tensor
    mxus: Tensor  # of one core, as are the sizes and rates down to `tile_room_bytes`
    mxu_size: Tensor
    rows_per_cycle: Tensor  # of inputs or of weights, that an MXU takes in the design's type
    double_buffered: Tensor
    passes: Tensor
    vector_alus: Tensor
    buffer_bytes_per_cycle: Tensor
    tile_room_bytes: Tensor
    latency_cycles: Tensor
    launch_cycles: Tensor
    gather_cycles_per_row: Tensor  # of one core, by its own DMA or by its share of the SparseCores
    attention_unit: Tensor
    vmem_room_bytes: Tensor  # of the whole chip, for tensors between operators
    cmem_room_bytes: Tensor
    cmem_bytes_per_cycle: Tensor
    hbm_bytes_per_cycle: Tensor
    hbm_channels: Tensor
    sparse_cores: Tensor
    sparse_tiles: Tensor
    sparse_simd_width: Tensor
    sparse_requests: Tensor
    tile_spmem_bytes: Tensor
    tile_deviations: Tensor  # by which the busiest of them is expected to be above the mean, as are the next two
    core_deviations: Tensor
    channel_deviations: Tensor

    @property
    def matrix_width(self) -> Tensor:
        return self.mxu_size


def resources(designs: Designs, arithmetic: Arithmetic, call: Call) -> Tpu:
    sparse_cores = designs["sparse_cores"].clamp(min=1)
    tiles = sparse_cores * designs["sparse_tiles"]
    dram, die_links = dram_timing(designs), die_link_bytes_per_cycle(designs)
    across_core = die_links / (designs["tensor_cores"] * core_crossings(designs))
    requests = designs["sparse_cores"].sign() * tiles * designs["sparse_requests_in_flight"] / designs["tensor_cores"]
    return Tpu(
        cores=designs["tensor_cores"],
        mxus=designs["mxus_per_core"],
        mxu_size=designs["mxu_size"],
        rows_per_cycle=designs["mxu_macs_per_cell"] * arithmetic.speedup,
        double_buffered=designs["mxu_weight_buffers"] - 1,
        passes=arithmetic.passes,
        vector_alus=designs["vpu_lanes"] * ALUS_PER_LANE,
        buffer_bytes_per_cycle=torch.minimum(designs["vpu_lanes"] * VMEM_BYTES_PER_LANE, across_core),
        tile_room_bytes=designs["vmem_mib"] * (MIB * (1 - ACTIVATION_SHARE * call.keeps_on_chip)),
        latency_cycles=dram.latency_cycles,
        launch_cycles=designs["dispatch_cycles"],
        gather_cycles_per_row=dram.latency_cycles / requests.clamp(min=REQUESTS_IN_FLIGHT),
        attention_unit=tile_unit(designs["mxu_size"]),
        vmem_room_bytes=designs["tensor_cores"] * designs["vmem_mib"] * (MIB * ACTIVATION_SHARE * call.keeps_on_chip),
        cmem_room_bytes=designs["cmem_mib"] * (MIB * call.keeps_on_chip),
        cmem_bytes_per_cycle=designs["tensor_cores"] * CMEM_READ_BYTES_PER_CYCLE,
        hbm_bytes_per_cycle=torch.minimum(dram.bytes_per_cycle, die_links / mean_crossings(designs["dies"])),
        hbm_channels=dram.channels,
        sparse_cores=designs["sparse_cores"],
        sparse_tiles=designs["sparse_tiles"],
        sparse_simd_width=designs["sparse_simd_width"],
        sparse_requests=designs["sparse_requests_in_flight"],
        tile_spmem_bytes=designs["spmem_mib"] * MIB / designs["sparse_tiles"],
        tile_deviations=_expected_largest(tiles),
        core_deviations=_expected_largest(sparse_cores),
        channel_deviations=_expected_largest(tiles / ceil_div(tiles, dram.channels)),
    )


def _expected_largest(draws: Tensor) -> Tensor:
    """Of this many from the standard normal, by Blom's estimate."""
    return torch.special.ndtri((draws - 0.375) / (draws + 0.25))  # type: ignore[no-any-return]
