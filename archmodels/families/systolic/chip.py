"""A systolic chip's knobs, the components that they build, and the rates that its kernels see."""

from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.families import kit
from archmodels.families.kit import ACCUMULATOR_BYTES, KIB, Designs, Knob

DATAFLOWS = ("output", "weight", "input")  # by what stays in the cells
BUFFERS = ("input", "weight", "output")

KNOBS = (
    Knob("array_rows", "cells", "Rows of the array. A cell makes one int8 MAC a cycle.", 1, 1024, 1),
    Knob("array_columns", "cells", "Its columns. A large array fills slowly, and pads small operators.", 1, 1024, 1),
    Knob(
        "dataflow",
        "",
        "What stays in the cells. With auto, each operator takes its best, and the cells are larger.",
        choices=(*DATAFLOWS, "auto"),
        default="weight",
    ),
    Knob("cell_buffers", "", "Stationary values in each cell; with 2, one fold follows another at once.", 1, 2, 1),
    Knob("input_buffer_kib", "KiB", "For inputs, and for all that the vector unit works on.", 1, 2**20, 1),
    Knob("weight_buffer_kib", "KiB", "For weights.", 1, 2**20, 1),
    Knob("output_buffer_kib", "KiB", "For sums, of 32 bits each.", 1, 2**20, 1),
    Knob("vector_lanes", "", "ALUs that convert sums, and run all that is no product.", 1, 8192, 1),
    kit.sparse_speedup(default=1),
)
COEFFICIENTS = (
    Knob("is_block", "", "1 if it lies in a larger chip, whose DRAM interface and host it uses.", 0, 1, 1, default=0),
    Knob("is_always_fed", "", "1 if the array never waits for a buffer, DRAM or the vector unit.", 0, 1, 1, default=0),
)

LANE_PORT_BYTES = 8  # a lane reads and writes 32 bits a cycle
STEERING_BYTES = 2.0  # the area of a cell's multiplexers for all three dataflows, as registers; an estimate


class Array(NamedTuple):
    macs_per_cell: Tensor  # in a cycle, in the design's type
    dataflow: Tensor
    overlaps: Tensor
    weight_room_bytes: Tensor
    output_room_bytes: Tensor


def _port_bytes(chip: Designs) -> Tensor:
    return 2 * (chip["array_rows"] + chip["array_columns"]) + LANE_PORT_BYTES * chip["vector_lanes"]


def components(chip: Designs) -> kit.Components:
    cells, is_steered = chip["array_rows"] * chip["array_columns"], chip["dataflow"] == len(DATAFLOWS)
    wide_cells = cells / chip["int8_speedup"].clamp(min=1)
    # The first stationary value is part of any cell. A sum is wider than a weight.
    second_bytes = torch.where((chip["dataflow"] == 0) | is_steered, ACCUMULATOR_BYTES, torch.ones_like(cells))
    parts = kit.components(
        chip,
        matrix_cells=wide_cells,
        vector_alus=chip["vector_lanes"],
        srams={f"{name}_buffer": kit.Sram(chip[f"{name}_buffer_kib"] * KIB, 1.0, is_plain=True) for name in BUFFERS},
        buffer_bytes_per_cycle=_port_bytes(chip),
        register_bytes=cells * ((chip["cell_buffers"] - 1) * second_bytes + is_steered * STEERING_BYTES),
        control_mm2=kit.selection_mm2(wide_cells, chip["sparse_speedup"]),
    )
    edges = {"weight_buffer": chip["array_columns"], "output_buffer": 2 * ACCUMULATOR_BYTES * chip["array_columns"]}
    return parts._replace(
        peak_loads=({**parts.peak_loads[0], **edges},), is_block=chip["is_block"], composes_floats=True
    )


def resources(chip: Designs, arithmetic: kit.Arithmetic, call: kit.Call) -> kit.Core:
    endless, waits = chip["is_always_fed"] * kit.ENDLESS, 1 - chip["is_always_fed"]
    rooms = (chip[f"{name}_buffer_kib"] * KIB + endless for name in BUFFERS[1:])
    rate = arithmetic.speedup / (arithmetic.passes * chip["int8_speedup"].clamp(min=1))
    core = kit.core(
        chip,
        call,
        block=(chip["array_rows"], chip["array_columns"]),
        vector_alus=chip["vector_lanes"] + endless,
        buffer_bytes=chip["input_buffer_kib"] * KIB,
        buffer_bytes_per_cycle=_port_bytes(chip) + endless,
        own=Array(rate, chip["dataflow"], chip["cell_buffers"] - 1, *rooms),
    )
    return core._replace(
        tile_room_bytes=core.tile_room_bytes + endless,
        hbm_bytes_per_cycle=core.hbm_bytes_per_cycle + endless,
        latency_cycles=core.latency_cycles * waits,
        gather_cycles_per_row=core.gather_cycles_per_row * waits,
    )
