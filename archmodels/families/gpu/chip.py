"""A GPU's knobs, and the components that they build."""

import torch

from archmodels.families.kit import (
    KIB,
    MIB,
    PORT_DUTY,
    UNCORE_MM2,
    Components,
    Designs,
    Knob,
    Spares,
    Sram,
    dram_of,
    package_of,
    selection_mm2,
    speedups_of,
)

KNOBS = (
    Knob("sms", "", "Streaming multiprocessors that work, on all dies together.", 1, 2048, 1),
    Knob("macs_per_sm", "MAC/cycle", "16-bit rate of one SM's tensor cores.", 16, 65536, 1),
    Knob("alus_per_sm", "", "fp32 lanes of one SM. Its exponential units do not grow with them.", 8, 1024, 1),
    Knob("smem_kib", "KiB", "Shared memory and L1 of one SM, which bound its tiles and loads in flight.", 4, 4096, 1),
    Knob("l2_mib", "MiB", "The L2 cache of all dies together.", 1, 2048, 1),
    Knob("l2_bytes_per_cycle", "B/cycle", "Peak rate of the L2 cache and its crossbar.", 64, 131072, 1),
    Knob("nvlinks", "", "Links to the switches, or to other chips.", 0, 256, 1),
)

COEFFICIENTS = (
    Knob("async_tensor_cores", "", "1 where tensor cores work on while the lanes do other work.", 0, 1, 1, default=1),
    Knob("tensor_memory", "", "1 where each SM has 256 KiB more for its tensor cores' sums.", 0, 1, 1, default=0),
    Knob("multicast_sms", "", "SMs along each side of a cluster, which share their loads from L2.", 1, 4, 1),
    Knob("spare_sm_share", "", "Disabled SMs for each one that works. They take area and raise yield.", 0, 0.5),
)

# From NVIDIA's architecture white papers and tuning guides.
FP32_PASSES = 6  # three TF32 products, each at half the 16-bit rate
REGISTER_BYTES = 256 * KIB  # of one SM
TENSOR_MEMORY_BYTES = 256 * KIB
REGISTER_BYTES_PER_MAC = 0.5  # each dot product of 16 reads its fp32 sum and writes it back
SMEM_BYTES_PER_CYCLE = 128.0
SM_PORT_BYTES_PER_CYCLE = 64.0
L2_EFFICIENCY = 0.6  # an H100 sustains 5.5 TB/s of 5,120 B a cycle

# Estimates. The areas are for 7 nm, and were chosen to meet the published dies.
TENSOR_MEMORY_BANKS = 4.0  # one beside each tensor core
L2_BANK_PORT_BYTES = 64
LANE_CONTROL_MM2 = 0.01  # schedulers, and the integer, fp64 and load units that come with each fp32 lane
MAC_CONTROL_MM2 = 3e-4  # operand collectors and sparsity
CROSSBAR_BYTES_PER_PORT_BYTE = 400  # as registers
VECTOR_DUTY = 0.25  # of the ALUs, beside tensor cores that run flat out
# Collecting one operand along a tensor core's edge. The cells that share it grow as the root of macs_per_sm. An
# estimate, set so that A100, H100, B200 and L40S fall to about the rates that they hold in large GEMMs.
OPERAND_PJ = 42.0


def components(designs: Designs) -> Components:
    sms, l2_port_bytes = designs["sms"], designs["l2_bytes_per_cycle"]
    cells, alus = sms * designs["macs_per_sm"], sms * designs["alus_per_sm"]
    l2_bytes = torch.minimum(l2_port_bytes * L2_EFFICIENCY, sms * SM_PORT_BYTES_PER_CYCLE)
    l2_slices = (l2_port_bytes / L2_BANK_PORT_BYTES).ceil()
    sm_control_mm2 = designs["alus_per_sm"] * LANE_CONTROL_MM2 + designs["macs_per_sm"] * MAC_CONTROL_MM2
    # The figures for control were set on chips that run 2:4.
    sm_control_mm2 = sm_control_mm2 + selection_mm2(designs["macs_per_sm"], designs["sparse_speedup"] - 1)
    smem_bytes = sms * SMEM_BYTES_PER_CYCLE
    # A GPU's rated power is a cap, and the clock falls until the tensor cores stay under it.
    multiplying = {"matrix_cell": cells, "register": cells * REGISTER_BYTES_PER_MAC, "vector_op": alus * VECTOR_DUTY}
    multiplying |= {"smem": smem_bytes, "l2": l2_bytes * PORT_DUTY, "across_die": l2_bytes * PORT_DUTY}
    streaming = {"vector_op": alus, "smem": smem_bytes, "l2": 2 * l2_bytes, "across_die": l2_bytes}
    return Components(
        package=package_of(designs),
        process_nm=designs["process_nm"],
        clock_ghz=designs["clock_ghz"],
        nominal_clock_ghz=designs["nominal_clock_ghz"],
        float_type="fp16",
        matrix_cells=cells,
        speedups=speedups_of(designs),
        cell_feed_pj=OPERAND_PJ / designs["macs_per_sm"].sqrt(),
        fp16_macs_per_cycle=cells,
        vector_alus=alus,
        register_bytes=sms * REGISTER_BYTES + l2_port_bytes * CROSSBAR_BYTES_PER_PORT_BYTE,
        uncore_mm2=UNCORE_MM2,
        control_mm2=sms * sm_control_mm2,
        srams={
            "smem": Sram(designs["smem_kib"] * KIB, sms),
            "tensor_memory": Sram(designs["tensor_memory"] * TENSOR_MEMORY_BYTES, sms, TENSOR_MEMORY_BANKS),
            "l2": Sram(designs["l2_mib"] * MIB / l2_slices, l2_slices),
        },
        main_sram_bytes_per_cycle=smem_bytes,
        dram=dram_of(designs),
        links=designs["nvlinks"],
        link_gbps=designs["link_gbps"],
        peak_loads=(multiplying, streaming),
        ungated_share=1.0,  # an SM keeps scheduling its warps while they wait for memory
        always_throttles=True,
        spares=Spares(sms, sms * designs["spare_sm_share"], REGISTER_BYTES, sm_control_mm2, "smem"),
    )
