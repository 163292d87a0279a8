"""An Ascend chip's knobs, the components that they build, and the resources that its kernels see."""

from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.dtypes import ACCUMULATOR_BYTES, is_type
from archmodels.families.common import channel_bytes_per_cycle, hbm_of
from archmodels.families.family import Arithmetic
from archmodels.kernels.attention import tile_unit
from archmodels.knobs import Designs, Knob
from archmodels.physical.components import PORT_DUTY, Components, Sram
from archmodels.tensors import KIB, MIB, Size

KNOBS = (
    Knob("ai_cores", "", "DaVinci cores of one die.", 1, 512, 1),
    Knob("dies", "", "Compute dies, joined by thin links. Small dies yield better.", 1, 8, 1),
    Knob("cube_m", "rows", "Input rows that the cube takes each cycle.", 1, 256, 1),
    Knob("cube_k", "elements", "Length of the cube's dot products in 16 bits; int8 doubles it.", 1, 256, 1),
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
    Knob("hccs_links", "", "Links from one die to other chips.", 0, 32, 1),
)

COEFFICIENTS = (
    Knob("barrier_cycles", "cycles", "One handshake between two queues.", 0, 64, default=4.0, spread=0.5),
    Knob(
        "exchange_cycles_per_byte",
        "cycles/B",
        "Where cube and vector units are separate cores, their trips through the shared buffer; else 0.",
        0,
        0.125,
        default=0.0,
        fitted=True,
    ),
    Knob("cube_duty", "", "Share of cycles in which a busy cube issues.", 0.5, 1, default=1.0, fitted=True),
    Knob("attention_call_s", "s", "Preparing the KV cache for one attention call.", 0, 1e-4, default=0.0, fitted=True),
    Knob(
        "stall_share", "", "Of the shorter of HBM's and the cubes' time, the part lost.", 0, 1, default=0.0, fitted=True
    ),
    Knob("attention_row_s", "s", "A core's start and end of one query row.", 0, 2e-7, default=0.0, fitted=True),
    Knob("page_read_share", "", "Of HBM's sustained rate, on a paged KV cache.", 0.3, 1, default=1.0, fitted=True),
    Knob("quantize_call_s", "s", "Scaling a lone 8-bit product's input.", 0, 5e-5, default=0.0, fitted=True),
)

VECTOR_ALUS = 64  # of one unit, in fp32
VECTOR_BUFFER_BYTES_PER_CYCLE = 768  # two operands and a result
FP32_PASSES = 4
MESH_LINK_PORTS = 2.0  # a link of the on-chip mesh is as wide as this many cores' ports
DIE_LINK_BYTES_PER_S = 270e9  # into one die
RESIDENT_SHARE = 0.5  # of the shared buffer, kept from staging for a model's activations and weights
DISPATCH_EXPOSED_SHARE = 0.3  # of an operator's dispatch, where it takes as long as the work
QUANTIZE_BYTES = 5.0  # a 16-bit input is read for its largest value, read again, and written in 8 bits
BANK_PORT_BYTES = 256

DIE_CONTROL_MM2 = 92.0  # CPU cores, video decoders and host interface
CORE_CONTROL_MM2 = 3.0  # the scalar unit, queues and MTE
ROUTER_BYTES_PER_PORT_BYTE = 400  # a mesh router's queues and crossbar, as registers


class DaVinci(NamedTuple):
    cores: Tensor  # of all dies
    dies: Tensor
    cube_m: Tensor
    cube_k: Tensor  # in the design's type
    cube_n: Tensor
    operand_bytes: Tensor  # in L0A and L0B
    passes: Tensor
    l0a_bytes: Tensor
    l0b_bytes: Tensor
    l0c_bytes: Tensor
    l1_bytes: Tensor
    unified_bytes: Tensor  # of all of a core's vector units, as are the next two
    vector_alus: Tensor
    unified_bytes_per_cycle: Tensor
    l0a_bytes_per_cycle: Tensor
    l0b_bytes_per_cycle: Tensor
    port_bytes_per_cycle: Tensor
    noc_bytes_per_cycle: Tensor  # of the whole chip, as are the next four
    hbm_bytes_per_cycle: Tensor
    die_link_bytes_per_cycle: Tensor
    staging_bytes: Tensor
    resident_bytes: Tensor
    warm_bytes: Tensor  # a lone operator is called again and again, so this many of its pages are already mapped
    barrier_cycles: Tensor
    exchange_cycles_per_byte: Tensor
    cube_duty: Tensor
    attention_call_cycles: Tensor
    stall_share: Tensor
    attention_row_cycles: Tensor
    page_read_share: Tensor
    quantize_call_cycles: Tensor  # 0 in a model, whose operators hand each other 8-bit values
    quantize_cycles_per_element: Tensor  # 0 wherever the call is
    latency_cycles: Tensor
    launch_cycles: Tensor
    runs_ahead: Tensor  # 1 or 0
    attention_unit: Tensor

    def dispatched(self, cycles: Tensor, call_cycles: Size = 0.0) -> Tensor:
        """Lone calls are dispatched ahead, so a long one hides its launch. A model's wait for the one before."""
        launch = self.launch_cycles + call_cycles
        shorter = torch.minimum(launch, cycles)
        hidden = shorter * (1 - DISPATCH_EXPOSED_SHARE * shorter / torch.maximum(launch, cycles))
        return launch + cycles - self.runs_ahead * hidden


def arithmetic(designs: Designs) -> Arithmetic:
    return Arithmetic(is_type(designs["dtype"], "int8"), 1 + (FP32_PASSES - 1) * is_type(designs["dtype"], "fp32"))


def _noc_bytes_per_cycle(designs: Designs) -> Tensor:
    """Even traffic over a square mesh sends a quarter of itself each way across the middle."""
    cores = designs["ai_cores"]
    ports = torch.minimum(cores, 4 * MESH_LINK_PORTS * cores.sqrt())
    return designs["dies"] * ports * designs["mte_llc_bytes_per_cycle"]


def resources(designs: Designs, arithmetic: Arithmetic, is_model: bool) -> DaVinci:
    clock_hz, dies, units = designs["clock_ghz"] * 1e9, designs["dies"], designs["vector_units_per_core"]
    llc_bytes = dies * designs["llc_mib"] * MIB
    hbm_bytes_per_cycle = designs["hbm_channels"] * channel_bytes_per_cycle(designs)
    quantize_call_cycles = designs["quantize_call_s"] * clock_hz * arithmetic.is_int8 * (not is_model)
    return DaVinci(
        cores=dies * designs["ai_cores"],
        dies=dies,
        cube_m=designs["cube_m"],
        cube_k=designs["cube_k"] * (1 + arithmetic.is_int8),
        cube_n=designs["cube_n"],
        operand_bytes=torch.where(arithmetic.passes > 1, 4.0, 2 - arithmetic.is_int8),
        passes=arithmetic.passes,
        l0a_bytes=designs["l0a_kib"] * KIB,
        l0b_bytes=designs["l0b_kib"] * KIB,
        l0c_bytes=designs["l0c_kib"] * KIB,
        l1_bytes=designs["l1_kib"] * KIB,
        unified_bytes=units * designs["unified_buffer_kib"] * KIB,
        vector_alus=units * VECTOR_ALUS,
        unified_bytes_per_cycle=units * VECTOR_BUFFER_BYTES_PER_CYCLE,
        l0a_bytes_per_cycle=designs["mte_l0a_bytes_per_cycle"],
        l0b_bytes_per_cycle=designs["mte_l0b_bytes_per_cycle"],
        port_bytes_per_cycle=designs["mte_llc_bytes_per_cycle"],
        noc_bytes_per_cycle=_noc_bytes_per_cycle(designs),
        hbm_bytes_per_cycle=hbm_bytes_per_cycle,
        die_link_bytes_per_cycle=dies * DIE_LINK_BYTES_PER_S / clock_hz,
        staging_bytes=llc_bytes * (1 - RESIDENT_SHARE * is_model),
        resident_bytes=llc_bytes * (RESIDENT_SHARE * is_model),
        warm_bytes=llc_bytes * (not is_model) + 1,
        barrier_cycles=designs["barrier_cycles"],
        exchange_cycles_per_byte=designs["exchange_cycles_per_byte"],
        cube_duty=designs["cube_duty"],
        attention_call_cycles=designs["attention_call_s"] * clock_hz,
        stall_share=designs["stall_share"],
        attention_row_cycles=designs["attention_row_s"] * clock_hz,
        page_read_share=designs["page_read_share"],
        quantize_call_cycles=quantize_call_cycles,
        quantize_cycles_per_element=quantize_call_cycles.sign() * QUANTIZE_BYTES / hbm_bytes_per_cycle,
        latency_cycles=designs["memory_latency_s"] * clock_hz,
        launch_cycles=designs["launch_s"] * clock_hz,
        runs_ahead=torch.full_like(designs["launch_s"], not is_model),
        attention_unit=tile_unit(designs["cube_n"]),
    )


def components(designs: Designs) -> Components:
    dies, m, k, n = designs["dies"], designs["cube_m"], designs["cube_k"], designs["cube_n"]
    cores, port_bytes = dies * designs["ai_cores"], designs["mte_llc_bytes_per_cycle"]
    cells, units = cores * m * k * n, cores * designs["vector_units_per_core"]
    to_l0a, to_l0b = designs["mte_l0a_bytes_per_cycle"], designs["mte_l0b_bytes_per_cycle"]
    # The cube takes two fresh operand blocks every cycle, and hands L0C a block of sums at once.
    ports = {
        "l0a": 2 * m * k + to_l0a,
        "l0b": 2 * k * n + to_l0b,
        "l0c": ACCUMULATOR_BYTES * m * n,
        "l1": to_l0a + to_l0b + port_bytes,
    }
    noc_bytes = _noc_bytes_per_cycle(designs)
    streaming = {"vector_op": units * VECTOR_ALUS, "llc": 2 * noc_bytes, "across_die": noc_bytes}
    multiplying = {"float_mac": cells, **{name: cores * width * PORT_DUTY for name, width in ports.items()}}
    return Components(
        dies=dies,
        process_nm=designs["process_nm"],
        clock_ghz=designs["clock_ghz"],
        nominal_clock_ghz=designs["nominal_clock_ghz"],
        float_type="fp16",
        matrix_cells=cells,
        int8_macs_per_cycle=2 * cells,
        fp16_macs_per_cycle=cells,
        vector_alus=units * VECTOR_ALUS,
        register_bytes=cores * port_bytes * ROUTER_BYTES_PER_PORT_BYTE,
        control_mm2=dies * DIE_CONTROL_MM2 + cores * CORE_CONTROL_MM2,
        srams={
            **{
                name: Sram(designs[f"{name}_kib"] * KIB, cores, width / BANK_PORT_BYTES)
                for name, width in ports.items()
            },
            "unified_buffer": Sram(designs["unified_buffer_kib"] * KIB, units, banks=3.0),
            "llc": Sram(designs["llc_mib"] * MIB / designs["ai_cores"], cores),  # a slice beside each core
        },
        main_sram_bytes_per_cycle=cores * ports["l1"],
        hbm=hbm_of(designs),
        links=dies * designs["hccs_links"],
        link_gbps=designs["link_gbps"],
        die_link_bytes_per_s=dies * DIE_LINK_BYTES_PER_S * (dies > 1),
        peak_loads=(streaming | multiplying, streaming | {"unified_buffer": units * VECTOR_BUFFER_BYTES_PER_CYCLE}),
    )
