"""A GPU's knobs, the components that they build, and the resources that its kernels see."""

from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.dtypes import is_type
from archmodels.families.common import channel_bytes_per_cycle, hbm_of
from archmodels.families.family import Arithmetic
from archmodels.knobs import Designs, Knob
from archmodels.physical.components import PORT_DUTY, Components, Spares, Sram
from archmodels.tensors import KIB, MIB

KNOBS = (
    Knob("sms", "", "Streaming multiprocessors that work, on all dies together.", 1, 2048, 1),
    Knob("macs_per_sm", "MAC/cycle", "16-bit rate of one SM's tensor cores; 8-bit types double it.", 16, 65536, 1),
    Knob("alus_per_sm", "", "fp32 lanes of one SM. Its exponential units do not grow with them.", 8, 1024, 1),
    Knob("smem_kib", "KiB", "Shared memory and L1 of one SM, which bound its tiles and loads in flight.", 4, 4096, 1),
    Knob("l2_mib", "MiB", "The L2 cache of all dies together.", 1, 2048, 1),
    Knob("l2_bytes_per_cycle", "B/cycle", "Peak rate of the L2 cache and its crossbar.", 64, 131072, 1),
    Knob("dies", "", "Compute dies, joined by thin links. Small dies yield better.", 1, 8, 1),
    Knob("nvlinks", "", "Links to the switches.", 0, 72, 1),
)

COEFFICIENTS = (
    Knob("has_fp8", "", "1 where the tensor cores multiply fp8; otherwise it runs in 16 bits.", 0, 1, 1),
    Knob("multicast_sms", "", "SMs along each side of a cluster, which share their loads from L2.", 1, 4, 1),
    Knob("spare_sm_share", "", "Disabled SMs for each one that works. They take area and raise yield.", 0, 0.5),
)
FITTED_COEFFICIENTS = tuple(
    Knob(name, unit, meaning, low, high, default=default, fitted=True, spread=0.1)
    for name, unit, meaning, low, high, default in (
        ("sustained_clock_share", "", "Of clock_ghz, left by the power cap to busy tensor cores.", 0.5, 1, 0.8),
        ("stall_share", "", "Time lost where HBM and the SMs are equally busy.", 0, 1, 0.2),
        ("hbm_ramp_s", "s", "Lost while a kernel's loads rise to HBM's full rate and die down.", 0, 1e-5, 5e-7),
        ("softmax_exposed_share", "", "Of attention's softmax and products, the part not overlapped.", 0, 1, 0.5),
        ("attention_job_s", "s", "An SM's start and end of one block of queries.", 0, 1e-5, 2e-6),
        ("attention_call_s", "s", "Preparing the KV cache for one attention call.", 0, 3e-5, 5e-6),
        ("quantize_call_s", "s", "Scaling a lone 8-bit product's input. A model does not pay it.", 0, 3e-5, 1e-5),
    )
)

FP32_PASSES = 6  # three TF32 products, each at half the 16-bit rate
REGISTER_BYTES = 256 * KIB
REGISTER_BYTES_PER_MAC = 0.5  # each dot product of 16 reads its fp32 sum and writes it back
SHARED_SHARE = 0.875  # of smem_kib; the rest stays L1
SMEM_BYTES_PER_CYCLE = 128.0
SM_PORT_BYTES_PER_CYCLE = 64.0
EXPONENTIALS_PER_CYCLE = 16.0
L2_EFFICIENCY = 0.6  # an H100 sustains 5.5 TB/s of 5,120 B a cycle
L2_BANK_PORT_BYTES = 64
DIE_LINK_BYTES_PER_S = 2.5e12  # into one die
RESIDENT_SHARE = 0.5  # of L2, where a model's activations wait for the next operator

DIE_CONTROL_MM2 = 92.0  # front end, video engines and host interface
LANE_CONTROL_MM2 = 0.01  # schedulers, and the integer, fp64 and load units that come with each fp32 lane
MAC_CONTROL_MM2 = 5e-4  # operand collectors, sparsity and the other number formats
CROSSBAR_BYTES_PER_PORT_BYTE = 400  # as registers
VECTOR_DUTY = 0.25  # of the ALUs, beside tensor cores that run flat out


class Gpu(NamedTuple):
    sms: Tensor
    wave_rows: Tensor  # tiles down one side of a square wave
    multicast: Tensor
    cycles_per_mac: Tensor  # of one SM in the design's type, at the sustained clock
    register_bytes_per_mac: Tensor
    alus: Tensor
    shared_bytes: Tensor
    l2_bytes_per_cycle: Tensor  # of the whole chip, sustained, as are the next two
    hbm_bytes_per_cycle: Tensor
    die_link_bytes_per_cycle: Tensor
    remote_share: Tensor  # of HBM's bytes, which belong to another die
    staging_bytes: Tensor
    resident_bytes: Tensor
    latency_cycles: Tensor
    launch_cycles: Tensor
    drain_cycles: Tensor  # of the kernel before, in a model
    stall_share: Tensor
    softmax_exposed_share: Tensor
    attention_call_cycles: Tensor
    attention_job_cycles: Tensor
    ramp_cycles: Tensor
    host_cycles: Tensor  # around a lone operator
    warm_bytes: Tensor  # a lone operator is called again and again, so this many of its pages are already mapped
    quantizes: Tensor  # 1 where a product must first make its own input 8-bit
    quantize_call_cycles: Tensor


def arithmetic(designs: Designs) -> Arithmetic:
    dtype = designs["dtype"]
    is_8_bit = is_type(dtype, "int8") + is_type(dtype, "fp8") * designs["has_fp8"]
    return Arithmetic(is_8_bit, 1 + (FP32_PASSES - 1) * is_type(dtype, "fp32"))


def resources(designs: Designs, arithmetic: Arithmetic, is_model: bool) -> Gpu:
    clock_hz, dies, l2_bytes = designs["clock_ghz"] * 1e9, designs["dies"], designs["l2_mib"] * MIB
    alone = float(not is_model)
    macs_per_cycle = designs["macs_per_sm"] * (1 + arithmetic.is_int8) / arithmetic.passes
    return Gpu(
        sms=designs["sms"],
        wave_rows=designs["sms"].sqrt().floor(),
        multicast=designs["multicast_sms"],
        cycles_per_mac=1 / (macs_per_cycle * designs["sustained_clock_share"]),
        register_bytes_per_mac=REGISTER_BYTES_PER_MAC * designs["macs_per_sm"] / macs_per_cycle,
        alus=designs["alus_per_sm"],
        shared_bytes=designs["smem_kib"] * (KIB * SHARED_SHARE),
        l2_bytes_per_cycle=designs["l2_bytes_per_cycle"] * L2_EFFICIENCY,
        hbm_bytes_per_cycle=designs["hbm_channels"] * channel_bytes_per_cycle(designs),
        die_link_bytes_per_cycle=dies * DIE_LINK_BYTES_PER_S / clock_hz,
        remote_share=1 - 1 / dies,
        staging_bytes=l2_bytes * (1 - RESIDENT_SHARE),
        resident_bytes=l2_bytes * (RESIDENT_SHARE * is_model),
        latency_cycles=designs["memory_latency_s"] * clock_hz,
        launch_cycles=designs["launch_s"] * clock_hz,
        # Lone calls are independent, and overlap. A model's kernel starts once the one before has retired and its
        # writes have landed: its start again, in reverse.
        drain_cycles=(designs["launch_s"] + designs["memory_latency_s"]) * (clock_hz * is_model),
        stall_share=designs["stall_share"],
        softmax_exposed_share=designs["softmax_exposed_share"],
        attention_call_cycles=designs["attention_call_s"] * clock_hz,
        attention_job_cycles=designs["attention_job_s"] * clock_hz,
        ramp_cycles=designs["hbm_ramp_s"] * clock_hz,
        host_cycles=alone * designs["host_overhead_s"] * clock_hz,
        warm_bytes=alone * l2_bytes + 1,
        quantizes=alone * arithmetic.is_int8,
        quantize_call_cycles=designs["quantize_call_s"] * clock_hz,
    )


def components(designs: Designs) -> Components:
    sms, dies, l2_port_bytes = designs["sms"], designs["dies"], designs["l2_bytes_per_cycle"]
    cells, alus = sms * designs["macs_per_sm"], sms * designs["alus_per_sm"]
    l2_bytes = torch.minimum(l2_port_bytes * L2_EFFICIENCY, sms * SM_PORT_BYTES_PER_CYCLE)
    l2_slices = (l2_port_bytes / L2_BANK_PORT_BYTES).ceil()
    sm_control_mm2 = designs["alus_per_sm"] * LANE_CONTROL_MM2 + designs["macs_per_sm"] * MAC_CONTROL_MM2
    smem_bytes = sms * SMEM_BYTES_PER_CYCLE
    # A GPU's rated power is a cap, and the clock falls until the tensor cores stay under it.
    multiplying = {"float_mac": cells, "register": cells * REGISTER_BYTES_PER_MAC, "vector_op": alus * VECTOR_DUTY}
    multiplying |= {"smem": smem_bytes, "l2": l2_bytes * PORT_DUTY, "across_die": l2_bytes * PORT_DUTY}
    streaming = {"vector_op": alus, "smem": smem_bytes, "l2": 2 * l2_bytes, "across_die": l2_bytes}
    return Components(
        dies=dies,
        process_nm=designs["process_nm"],
        clock_ghz=designs["clock_ghz"],
        nominal_clock_ghz=designs["nominal_clock_ghz"],
        float_type="fp16",
        matrix_cells=cells,
        int8_macs_per_cycle=2 * cells,
        fp16_macs_per_cycle=cells,
        vector_alus=alus,
        register_bytes=sms * REGISTER_BYTES + l2_port_bytes * CROSSBAR_BYTES_PER_PORT_BYTE,
        control_mm2=dies * DIE_CONTROL_MM2 + sms * sm_control_mm2,
        srams={
            "smem": Sram(designs["smem_kib"] * KIB, sms),
            "l2": Sram(designs["l2_mib"] * MIB / l2_slices, l2_slices),
        },
        main_sram_bytes_per_cycle=smem_bytes,
        hbm=hbm_of(designs),
        links=designs["nvlinks"],
        link_gbps=designs["link_gbps"],
        die_link_bytes_per_s=dies * DIE_LINK_BYTES_PER_S * (dies > 1),
        peak_loads=({name: count * designs["sustained_clock_share"] for name, count in multiplying.items()}, streaming),
        spares=Spares(sms, sms * designs["spare_sm_share"], REGISTER_BYTES, sm_control_mm2, "smem"),
    )
