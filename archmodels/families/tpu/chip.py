"""A TPU's knobs, the components that they build, and the resources that its kernels see."""

from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.dtypes import is_type
from archmodels.families.common import channel_bytes_per_cycle, hbm_of
from archmodels.families.family import Arithmetic
from archmodels.kernels.attention import tile_unit
from archmodels.knobs import Designs, Knob
from archmodels.physical.components import PORT_DUTY, Components, Sram
from archmodels.tensors import MIB, ceil_div

KNOBS = (
    Knob("tensor_cores", "", "TensorCores, each with its own MXUs, vector unit and VMEM.", 1, 64, 1),
    Knob("mxus_per_core", "", "Matrix units that share one core's vector unit and VMEM.", 1, 64, 1),
    Knob("mxu_size", "cells", "Side of one square MXU. A large one fills slowly and pads small operators.", 8, 1024, 8),
    Knob("mxu_weight_buffers", "", "Weights in each cell; with 2, loads hide behind compute.", 1, 2, 1, default=2),
    Knob(
        "vpu_lanes", "", "Vector lanes of a core, 16 ALUs each. VMEM's ports grow with them.", 8, 2048, 1, default=128
    ),
    Knob("vmem_mib", "MiB", "Vector memory of one core, which bounds its tiles.", 1, 1024, 1),
    Knob("cmem_mib", "MiB", "Common memory, which keeps activations, weights and tables on chip.", 0, 2048, 1),
    Knob("sparse_cores", "", "SparseCores; with none, the TensorCores do the lookups.", 0, 64, 1),
    Knob("sparse_tiles", "", "Tiles of one SparseCore, each tied to its HBM channels.", 1, 256, 1),
    Knob("sparse_simd_width", "lanes", "Width of a tile's scVPU.", 1, 128, 1),
    Knob("sparse_requests_in_flight", "", "HBM requests that a tile's Fetch unit keeps open.", 1, 1024, 1),
    Knob("spmem_mib", "MiB", "Sparse memory of one SparseCore, shared equally among its tiles.", 1 / 64, 128),
    Knob("ici_links", "", "Links to other chips, two for each axis of the torus.", 0, 24, 1),
)

COEFFICIENTS = (
    Knob("has_int8", "", "1 where the MXUs multiply int8; otherwise it runs as bf16.", 0, 1, 1),
    *(
        Knob(name, unit, meaning, low, high, default=default, fitted=True)
        for name, unit, meaning, low, high, default in (
            ("mxu_duty", "", "Share of cycles in which a busy MXU advances.", 0.4, 1, 1.0),
            ("reduction_ops", "", "ALU slots that an element takes in a sum along its row.", 0, 128, 0.0),
            ("reduction_row_ops", "", "ALU slots that a row takes to finish a sum across the lanes.", 0, 16384, 0.0),
            ("reduction_s", "s", "Fixed cost of each pass that gathers the rows' statistics.", 0, 2e-5, 0.0),
            ("division_ops", "", "ALU slots for a softmax's exact exponential and division.", 0, 256, 0.0),
        )
    ),
)

ALUS_PER_LANE = 16  # 8 sublanes of 2
VMEM_BYTES_PER_LANE = 128  # three reads and a write of 8 sublanes x 4 B, each cycle
CMEM_READ_BYTES_PER_CYCLE = 1905  # for each core: v4i's 2,000 GB/s; writes get half
FP32_PASSES = 6  # three bf16 pieces of each operand, less the three smallest products
ACTIVATION_SHARE = 0.25  # of VMEM, kept from a model's tiles for the tensors between its operators
BANK_PORT_BYTES = 512

CHIP_CONTROL_MM2 = 92.0  # interconnect, routers and host interface
CORE_CONTROL_MM2 = 15.0
MXU_CONTROL_MM2_PER_EDGE_CELL = 6e-3  # operand and result queues
SPARSE_CORE_CONTROL_MM2 = 2.0  # the sequencer and the five cross-channel units
SPARSE_TILE_CONTROL_MM2 = 0.15  # Fetch and Flush
REQUEST_ENTRY_BYTES = 64


class Tpu(NamedTuple):
    cores: Tensor
    mxus: Tensor  # of one core, as are the sizes and rates down to `tile_room_bytes`
    mxu_size: Tensor
    double_buffered: Tensor
    passes: Tensor
    vector_alus: Tensor
    vmem_bytes_per_cycle: Tensor
    tile_room_bytes: Tensor
    mxu_duty: Tensor
    reduction_ops: Tensor
    reduction_row_ops: Tensor
    reduction_cycles: Tensor
    division_ops: Tensor  # attention divides once a row, and so does not pay them
    latency_cycles: Tensor
    launch_cycles: Tensor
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


def arithmetic(designs: Designs) -> Arithmetic:
    dtype = designs["dtype"]
    return Arithmetic(is_type(dtype, "int8") * designs["has_int8"], 1 + (FP32_PASSES - 1) * is_type(dtype, "fp32"))


def resources(designs: Designs, arithmetic: Arithmetic, is_model: bool) -> Tpu:
    clock_hz, sparse_cores = designs["clock_ghz"] * 1e9, designs["sparse_cores"].clamp(min=1)
    tiles = sparse_cores * designs["sparse_tiles"]
    return Tpu(
        cores=designs["tensor_cores"],
        mxus=designs["mxus_per_core"],
        mxu_size=designs["mxu_size"],
        double_buffered=designs["mxu_weight_buffers"] - 1,
        passes=arithmetic.passes,
        vector_alus=designs["vpu_lanes"] * ALUS_PER_LANE,
        vmem_bytes_per_cycle=designs["vpu_lanes"] * VMEM_BYTES_PER_LANE,
        tile_room_bytes=designs["vmem_mib"] * (MIB * (1 - ACTIVATION_SHARE * is_model)),
        mxu_duty=designs["mxu_duty"],
        reduction_row_ops=designs["reduction_row_ops"],
        reduction_cycles=designs["reduction_s"] * clock_hz,
        reduction_ops=designs["reduction_ops"],
        division_ops=designs["division_ops"],
        latency_cycles=designs["memory_latency_s"] * clock_hz,
        launch_cycles=designs["launch_s"] * clock_hz,
        attention_unit=tile_unit(designs["mxu_size"]),
        vmem_room_bytes=designs["tensor_cores"] * designs["vmem_mib"] * (MIB * ACTIVATION_SHARE * is_model),
        cmem_room_bytes=designs["cmem_mib"] * (MIB * is_model),
        cmem_bytes_per_cycle=designs["tensor_cores"] * CMEM_READ_BYTES_PER_CYCLE,
        hbm_bytes_per_cycle=designs["hbm_channels"] * channel_bytes_per_cycle(designs),
        hbm_channels=designs["hbm_channels"],
        sparse_cores=designs["sparse_cores"],
        sparse_tiles=designs["sparse_tiles"],
        sparse_simd_width=designs["sparse_simd_width"],
        sparse_requests=designs["sparse_requests_in_flight"],
        tile_spmem_bytes=designs["spmem_mib"] * MIB / designs["sparse_tiles"],
        tile_deviations=_expected_largest(tiles),
        core_deviations=_expected_largest(sparse_cores),
        channel_deviations=_expected_largest(tiles / ceil_div(tiles, designs["hbm_channels"])),
    )


def _expected_largest(draws: Tensor) -> Tensor:
    """Of this many from the standard normal, by Blom's estimate."""
    return torch.special.ndtri((draws - 0.375) / (draws + 0.25))  # type: ignore[no-any-return]


def components(designs: Designs) -> Components:
    cores, side, sparse_cores = designs["tensor_cores"], designs["mxu_size"], designs["sparse_cores"]
    mxus, tiles = cores * designs["mxus_per_core"], sparse_cores * designs["sparse_tiles"]
    cells, port_bytes = mxus * side**2, designs["vpu_lanes"] * VMEM_BYTES_PER_LANE
    alus = cores * designs["vpu_lanes"] * ALUS_PER_LANE + tiles * designs["sparse_simd_width"]
    control_mm2 = CHIP_CONTROL_MM2 + cores * CORE_CONTROL_MM2 + mxus * side * MXU_CONTROL_MM2_PER_EDGE_CELL
    control_mm2 = control_mm2 + sparse_cores * SPARSE_CORE_CONTROL_MM2 + tiles * SPARSE_TILE_CONTROL_MM2
    request_bytes = tiles * designs["sparse_requests_in_flight"] * REQUEST_ENTRY_BYTES
    flat_out = {
        "float_mac": cells,
        "vector_op": alus,
        "vmem": cores * port_bytes * PORT_DUTY,
        "cmem": cores * CMEM_READ_BYTES_PER_CYCLE * (designs["cmem_mib"] > 0),
        "spmem": tiles * designs["sparse_simd_width"] * 8,
    }
    return Components(
        dies=torch.ones_like(designs["has_int8"]),
        process_nm=designs["process_nm"],
        clock_ghz=designs["clock_ghz"],
        nominal_clock_ghz=designs["nominal_clock_ghz"],
        float_type="bf16",
        matrix_cells=cells,
        int8_macs_per_cycle=cells,
        fp16_macs_per_cycle=cells,
        vector_alus=alus,
        register_bytes=cells * 2 * designs["mxu_weight_buffers"] + request_bytes,
        control_mm2=control_mm2,
        srams={
            "vmem": Sram(designs["vmem_mib"] * MIB, cores, banks=port_bytes / BANK_PORT_BYTES),
            "cmem": Sram(designs["cmem_mib"] * MIB, 1.0),
            "spmem": Sram(designs["spmem_mib"] * MIB, sparse_cores, banks=designs["sparse_tiles"]),
        },
        main_sram_bytes_per_cycle=cores * port_bytes,
        hbm=hbm_of(designs),
        links=designs["ici_links"],
        link_gbps=designs["link_gbps"],
        die_link_bytes_per_s=0.0,
        peak_loads=(flat_out,),
    )
