"""An Ascend chip's knobs, and the components that they build."""

import torch
from torch import Tensor

from archmodels.families.kit import (
    ACCUMULATOR_BYTES,
    HALF_BYTES,
    KIB,
    MIB,
    PORT_DUTY,
    UNCORE_MM2,
    Components,
    Designs,
    Knob,
    Sram,
    dram_of,
    package_of,
    speedups_of,
)

KNOBS = (
    Knob("ai_cores", "", "DaVinci cores of one die.", 1, 512, 1),
    Knob("cube_m", "rows", "Input rows that the cube takes each cycle.", 1, 256, 1),
    Knob(
        "cube_k", "elements", "Length of the cube's dot products in 16 bits. Narrow formats lengthen them.", 1, 256, 1
    ),
    Knob("cube_n", "columns", "Weight columns that the cube takes each cycle.", 1, 256, 1),
    Knob("l0a_kib", "KiB", "The cube's input buffer.", 1, 4096, 1),
    Knob("l0b_kib", "KiB", "The cube's weight buffer.", 1, 4096, 1),
    Knob("l0c_kib", "KiB", "The cube's accumulators.", 1, 8192, 1),
    Knob("l1_kib", "KiB", "The buffer that stages both operands.", 4, 32768, 1),
    Knob("unified_buffer_kib", "KiB", "The buffer of one vector unit.", 4, 8192, 1),
    Knob("vector_units_per_core", "", "2,048-bit vector units.", 1, 32, 1),
    Knob("mte_l0a_bytes_per_cycle", "B/cycle", "The MTE's path from L1 to L0A.", 16, 16384, 1),
    Knob("mte_l0b_bytes_per_cycle", "B/cycle", "The MTE's path from L1 to L0B.", 16, 16384, 1),
    Knob("mte_llc_bytes_per_cycle", "B/cycle", "One core's port on the network to the shared buffer.", 8, 4096, 1),
    Knob("llc_mib", "MiB", "The shared last-level buffer of one die.", 1, 2048, 1),
    Knob("hccs_links", "", "Links from one die to other chips.", 0, 256, 1),
)


# From Liao et al. (Hot Chips 2019) and CANN's platform files.
VECTOR_ALUS = 64  # of one unit, in fp32
VECTOR_BUFFER_BYTES_PER_CYCLE = 768  # two operands and a result
VECTOR_BUFFER_BANKS = 3.0  # one for each
BISECTION_SHARE = 0.25  # of even traffic, what crosses the middle of a mesh each way
FP32_PASSES = 4  # two fp16 pieces of each operand

# Estimates. The areas are for 7 nm, and were chosen to meet the published dies.
CELL_FEED_PJ = 0.05  # beyond the reads of L0A and L0B, which are counted
MESH_LINK_PORTS = 2.0  # a link of the on-chip mesh is as wide as this many cores' ports
BANK_PORT_BYTES = 256  # the widest port of one SRAM bank
CORE_CONTROL_MM2 = 3.0  # the scalar unit, queues and MTE
FULL_OPERANDS = 512  # that such a core hands its cube in a cycle
ROUTER_BYTES_PER_PORT_BYTE = 400  # a mesh router's queues and crossbar, as registers


def mesh_bytes_per_cycle(designs: Designs) -> Tensor:
    """The cores' ports bound a small square mesh, and the links across its middle a large one."""
    cores = designs["ai_cores"]
    ports = torch.minimum(cores, MESH_LINK_PORTS * cores.sqrt() / BISECTION_SHARE)
    return designs["dies"] * ports * designs["mte_llc_bytes_per_cycle"]


def components(designs: Designs) -> Components:
    dies, m, k, n = designs["dies"], designs["cube_m"], designs["cube_k"], designs["cube_n"]
    cores, port_bytes = dies * designs["ai_cores"], designs["mte_llc_bytes_per_cycle"]
    cells, units = cores * m * k * n, cores * designs["vector_units_per_core"]
    to_l0a, to_l0b = designs["mte_l0a_bytes_per_cycle"], designs["mte_l0b_bytes_per_cycle"]
    # The cube takes two fresh operand blocks every cycle, and hands L0C a block of sums at once.
    ports = {
        "l0a": HALF_BYTES * m * k + to_l0a,
        "l0b": HALF_BYTES * k * n + to_l0b,
        "l0c": ACCUMULATOR_BYTES * m * n,
        "l1": to_l0a + to_l0b + port_bytes,
    }
    noc_bytes = mesh_bytes_per_cycle(designs)
    streaming = {"vector_op": units * VECTOR_ALUS, "llc": 2 * noc_bytes, "across_die": noc_bytes}
    multiplying = {"matrix_cell": cells, **{name: cores * width * PORT_DUTY for name, width in ports.items()}}
    return Components(
        package=package_of(designs),
        process_nm=designs["process_nm"],
        clock_ghz=designs["clock_ghz"],
        nominal_clock_ghz=designs["nominal_clock_ghz"],
        float_type="fp16",
        matrix_cells=cells,
        speedups=speedups_of(designs),
        cell_feed_pj=CELL_FEED_PJ,
        fp16_macs_per_cycle=cells,
        vector_alus=units * VECTOR_ALUS,
        register_bytes=cores * port_bytes * ROUTER_BYTES_PER_PORT_BYTE,
        uncore_mm2=UNCORE_MM2,
        control_mm2=cores * CORE_CONTROL_MM2 * ((m * k + k * n) / FULL_OPERANDS).clamp(max=1),
        srams={
            **{
                name: Sram(designs[f"{name}_kib"] * KIB, cores, width / BANK_PORT_BYTES)
                for name, width in ports.items()
            },
            "unified_buffer": Sram(designs["unified_buffer_kib"] * KIB, units, VECTOR_BUFFER_BANKS),
            "llc": Sram(designs["llc_mib"] * MIB / designs["ai_cores"], cores),  # a slice beside each core
        },
        main_sram_bytes_per_cycle=cores * ports["l1"],
        dram=dram_of(designs),
        links=dies * designs["hccs_links"],
        link_gbps=designs["link_gbps"],
        peak_loads=(streaming | multiplying, streaming | {"unified_buffer": units * VECTOR_BUFFER_BYTES_PER_CYCLE}),
    )
