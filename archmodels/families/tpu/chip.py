"""A TPU's knobs, and the components that they build."""

from torch import Tensor

from archmodels.families.kit import (
    ACCUMULATOR_BYTES,
    CELL_FEED_PJ,
    HALF_BYTES,
    MIB,
    PORT_DUTY,
    UNCORE_MM2,
    Components,
    Designs,
    Knob,
    Sram,
    dram_of,
    mean_crossings,
    package_of,
    speedups_of,
    where_any,
)

KNOBS = (
    Knob("tensor_cores", "", "TensorCores of all dies, each with its own MXUs, vector unit and VMEM.", 1, 64, 1),
    Knob("mxus_per_core", "", "Matrix units that share one core's vector unit and VMEM.", 1, 64, 1),
    Knob("mxu_size", "cells", "Side of one square MXU. A large one fills slowly and pads small operators.", 8, 1024, 8),
    Knob(
        "mxu_macs_per_cell", "MAC/cycle", "16-bit rate of a cell: rows that an MXU takes at once.", 1, 8, 1, default=1
    ),
    Knob("mxu_weight_buffers", "", "Weights in each cell; with 2, loads hide behind compute.", 1, 2, 1, default=2),
    Knob(
        "vpu_lanes", "", "Vector lanes of a core, 16 ALUs each. VMEM's ports grow with them.", 8, 2048, 1, default=128
    ),
    Knob("vmem_mib", "MiB", "Vector memory of one core, which bounds its tiles.", 1, 1024, 1),
    Knob("cmem_mib", "MiB", "Common memory, which keeps activations, weights and tables on chip.", 0, 2048, 1),
    Knob("sparse_cores", "", "SparseCores; with none, the TensorCores do the lookups.", 0, 64, 1),
    Knob(
        "sparse_tiles",
        "",
        "Tiles of one SparseCore, each tied to its HBM channels.",
        1,
        256,
        1,
        counts=(where_any("sparse_cores"),),
    ),
    Knob("sparse_simd_width", "lanes", "Width of a tile's scVPU.", 1, 128, 1, counts=(where_any("sparse_cores"),)),
    Knob(
        "sparse_requests_in_flight",
        "",
        "HBM requests that a tile's Fetch unit keeps open.",
        1,
        1024,
        1,
        counts=(where_any("sparse_cores"),),
    ),
    Knob(
        "spmem_mib",
        "MiB",
        "Sparse memory of one SparseCore, shared equally among its tiles.",
        1 / 64,
        128,
        counts=(where_any("sparse_cores"),),
    ),
    Knob("ici_links", "", "Links to other chips, two for each axis of the torus.", 0, 256, 1),
)

# From Jouppi et al. (CACM 2020 and ISCA 2021).
ALUS_PER_LANE = 16  # 8 sublanes of 2
VMEM_BYTES_PER_LANE = 128  # three reads and a write of 8 sublanes x 4 B, each cycle
CMEM_READ_BYTES_PER_CYCLE = 1905  # for each core: v4i's 2,000 GB/s; writes get half
FP32_PASSES = 6  # three bf16 pieces of each operand, less the three smallest products

# Estimates. The areas are for 7 nm, and were chosen to meet the published dies.
BANK_PORT_BYTES = 512  # the widest port of one SRAM bank
CORE_CONTROL_MM2 = 15.0  # the scalar unit, transposes and DMA
FULL_WIDTH = 128
MXU_CONTROL_MM2_PER_EDGE_CELL = 6e-3  # operand and result queues
SPARSE_CORE_CONTROL_MM2 = 2.0  # the sequencer and the five cross-channel units
SPARSE_TILE_CONTROL_MM2 = 0.15  # Fetch and Flush
SPMEM_BYTES_PER_LANE = 8  # a 32-bit read and a write, each cycle
REQUEST_ENTRY_BYTES = 64  # the state of one open request


def core_crossings(designs: Designs) -> Tensor:
    """With more dies than cores, a core's units and its VMEM lie on several."""
    return mean_crossings((designs["dies"] / designs["tensor_cores"]).clamp(min=1))


def components(designs: Designs) -> Components:
    cores, side, sparse_cores = designs["tensor_cores"], designs["mxu_size"], designs["sparse_cores"]
    mxus, tiles = cores * designs["mxus_per_core"], sparse_cores * designs["sparse_tiles"]
    cells, port_bytes = mxus * side**2 * designs["mxu_macs_per_cell"], designs["vpu_lanes"] * VMEM_BYTES_PER_LANE
    alus = cores * designs["vpu_lanes"] * ALUS_PER_LANE + tiles * designs["sparse_simd_width"]
    # A core's transposes and DMA are as wide as its vectors and its MXUs.
    width_share = (designs["vpu_lanes"].minimum(side * designs["mxus_per_core"]) / FULL_WIDTH).clamp(max=1)
    control_mm2 = (
        cores * CORE_CONTROL_MM2 * width_share
        + mxus * side * designs["mxu_macs_per_cell"] * MXU_CONTROL_MM2_PER_EDGE_CELL
    )
    control_mm2 = control_mm2 + sparse_cores * SPARSE_CORE_CONTROL_MM2 + tiles * SPARSE_TILE_CONTROL_MM2
    request_bytes = tiles * designs["sparse_requests_in_flight"] * REQUEST_ENTRY_BYTES
    # A cell of several MACs is wider by the root of their number, so each operand needs more stages to cross it.
    pitch = designs["mxu_macs_per_cell"].sqrt()
    staging_bytes = cells * (pitch - 1) * (HALF_BYTES + ACCUMULATOR_BYTES)
    flat_out = {
        "matrix_cell": cells,
        "vector_op": alus,
        "vmem": cores * port_bytes * PORT_DUTY,
        "cmem": cores * CMEM_READ_BYTES_PER_CYCLE * (designs["cmem_mib"] > 0),
        "spmem": tiles * designs["sparse_simd_width"] * SPMEM_BYTES_PER_LANE,
    }
    return Components(
        package=package_of(designs),
        process_nm=designs["process_nm"],
        clock_ghz=designs["clock_ghz"],
        nominal_clock_ghz=designs["nominal_clock_ghz"],
        float_type="bf16",
        matrix_cells=cells,
        speedups=speedups_of(designs),
        cell_feed_pj=CELL_FEED_PJ * pitch,
        fp16_macs_per_cycle=cells,
        vector_alus=alus,
        register_bytes=cells * HALF_BYTES * designs["mxu_weight_buffers"] + staging_bytes + request_bytes,
        control_mm2=control_mm2,
        uncore_mm2=UNCORE_MM2,
        srams={
            "vmem": Sram(designs["vmem_mib"] * MIB, cores, banks=port_bytes / BANK_PORT_BYTES),
            "cmem": Sram(designs["cmem_mib"] * MIB, 1.0),
            "spmem": Sram(designs["spmem_mib"] * MIB, sparse_cores, banks=designs["sparse_tiles"]),
        },
        main_sram_bytes_per_cycle=cores * port_bytes,
        dram=dram_of(designs),
        links=designs["ici_links"],
        link_gbps=designs["link_gbps"],
        peak_loads=(flat_out,),
        die_crossings={"hbm": mean_crossings(designs["dies"]), "vmem": core_crossings(designs)},
    )
