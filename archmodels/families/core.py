"""A chip of plain cores with DRAM: what the kernels of `Buffered` need of it, and where it keeps its operands."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from archmodels.families import common, dram
from archmodels.families.family import Call
from archmodels.kernels.attention import tile_unit
from archmodels.kernels.buffered import REQUESTS_IN_FLIGHT
from archmodels.kernels.residency import Footprint, kept_on_chip
from archmodels.kernels.routes import Route, Routes
from archmodels.knobs import Designs, Knob
from archmodels.physical.components import PORT_DUTY, Components, Sram
from archmodels.tensors import Size
from archmodels.workloads.operators import Operands

CORE_CONTROL_MM2 = 0.01  # a sequencer, and the DMA's queues; an estimate for 7 nm, as is the next
PORT_CONTROL_MM2_PER_BYTE = 1e-4
ENDLESS = 1e18  # a size or a rate that limits nothing, and that float32 can still multiply

LINKS = Knob("links", "", "Links to other chips.", 0, 256, 1, default=0)
COEFFICIENTS = (common.DISPATCH, *dram.COEFFICIENTS, *common.COEFFICIENTS)


class Core(NamedTuple):
    """The sizes and rates down to `tile_room_bytes` are of one core."""

    cores: Tensor
    matrix_depth: Tensor  # the block of k by n that its matrix unit takes at once
    matrix_width: Tensor
    attention_unit: Tensor
    vector_alus: Tensor
    buffer_bytes_per_cycle: Tensor
    tile_room_bytes: Tensor
    latency_cycles: Tensor
    launch_cycles: Tensor
    gather_cycles_per_row: Tensor
    hbm_bytes_per_cycle: Tensor
    shared_bytes_per_cycle: Tensor  # between the cores' buffers
    activation_room_bytes: Tensor
    weight_room_bytes: Tensor
    cache_on_chip: Tensor  # 1 where there is no DRAM to hold it
    own: Any  # a record of whatever else the family's kernels need


def core(
    chip: Designs,
    call: Call,
    *,
    block: tuple[Tensor, Tensor],
    vector_alus: Tensor,
    buffer_bytes: Tensor,
    buffer_bytes_per_cycle: Tensor,
    cores: Size = 1.0,
    own: Any = (),
) -> Core:
    """`block` is the matrix unit's depth and width."""
    timing, one, kept = dram.dram_timing(chip), chip["dies"].sign(), common.ACTIVATION_SHARE * call.keeps_on_chip
    return Core(
        cores * one,
        *block,
        attention_unit=tile_unit(block[1]).clamp(min=1),
        vector_alus=vector_alus,
        buffer_bytes_per_cycle=buffer_bytes_per_cycle,
        tile_room_bytes=buffer_bytes * (1 - kept),
        latency_cycles=timing.latency_cycles,
        launch_cycles=chip["dispatch_cycles"],
        gather_cycles_per_row=timing.latency_cycles / REQUESTS_IN_FLIGHT,
        hbm_bytes_per_cycle=timing.bytes_per_cycle,
        shared_bytes_per_cycle=ENDLESS * one,
        activation_room_bytes=cores * buffer_bytes * kept,
        weight_room_bytes=0 * one,
        cache_on_chip=0 * one,
        own=own,
    )


def place(chip: Core, operands: Operands, footprint: Footprint) -> Routes:
    """What has room stays in the cores' buffers, and the rest lies in DRAM."""
    shares = kept_on_chip(operands, footprint, chip.activation_room_bytes, chip.weight_room_bytes)
    moved = (chip.shared_bytes_per_cycle < ENDLESS).to(chip.cores.dtype)
    return Routes._make(
        Route(1 - kept, kept * moved, (1 - kept) / chip.hbm_bytes_per_cycle + kept / chip.shared_bytes_per_cycle)
        for kept in (share.maximum(chip.cache_on_chip) for share in shares)
    )


def components(
    chip: Designs,
    *,
    matrix_cells: Tensor,
    vector_alus: Tensor,
    srams: dict[str, Sram],
    buffer_bytes_per_cycle: Tensor,
    cores: Size = 1.0,
    register_bytes: Size = 0.0,
    control_mm2: Size = 0.0,
) -> Components:
    """Each figure is of the whole chip. The cells are 16-bit MACs, and the first SRAM is the main buffer."""
    own_mm2 = cores * CORE_CONTROL_MM2 + buffer_bytes_per_cycle * PORT_CONTROL_MM2_PER_BYTE
    flat_out = {"matrix_cell": matrix_cells, "vector_op": vector_alus}
    return Components(
        package=common.package_of(chip),
        process_nm=chip["process_nm"],
        clock_ghz=chip["clock_ghz"],
        nominal_clock_ghz=chip["nominal_clock_ghz"],
        float_type="bf16",
        matrix_cells=matrix_cells,
        speedups=common.speedups_of(chip),
        cell_feed_pj=common.CELL_FEED_PJ,
        fp16_macs_per_cycle=matrix_cells,
        vector_alus=vector_alus,
        register_bytes=register_bytes + torch.zeros_like(matrix_cells),
        control_mm2=control_mm2 + own_mm2,
        uncore_mm2=common.UNCORE_MM2,
        srams=srams,
        main_sram_bytes_per_cycle=buffer_bytes_per_cycle,
        dram=dram.dram_of(chip),
        links=chip["links"],
        link_gbps=chip["link_gbps"],
        peak_loads=(flat_out | {next(iter(srams)): buffer_bytes_per_cycle * PORT_DUTY},),
        die_crossings={"hbm": common.mean_crossings(chip["dies"])},
    )


def knobs(*own: Knob, int8_speedup: float = 1.0, fp8_speedup: float = 0.0) -> tuple[Knob, ...]:
    """With those that any chip has: its clock, node, formats, dies, DRAM, links and cooling."""
    speedups = {"int8": int8_speedup, "fp8": fp8_speedup}
    return (*own, LINKS, *dram.KNOBS, *common.chip_knobs(speedups=speedups, die_link_gbps=20_000.0))
