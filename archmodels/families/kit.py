"""The public names with which a family is written, beside the building blocks of `archmodels.kernels`."""

from archmodels.conditions import where_any
from archmodels.dtypes import ACCUMULATOR_BYTES, HALF_BYTES, Arithmetic
from archmodels.families import common, dram
from archmodels.families.common import (
    ACTIVATION_SHARE,
    CELL_FEED_PJ,
    DIE_CROSSING_S,
    UNCORE_MM2,
    die_link_bytes_per_cycle,
    mean_crossings,
    package_of,
    selection_mm2,
    sparse_speedup,
    speedups_of,
)
from archmodels.families.core import COEFFICIENTS, ENDLESS, Core, components, core, knobs, place
from archmodels.families.dram import capacity_bytes as dram_bytes
from archmodels.families.dram import dram_of, dram_timing
from archmodels.families.family import Call, Family, Timed
from archmodels.kernels.buffered import WHOLE, Buffered, GemmStep, GemmTile, Matrices, all_gemm_tiles, sized_tile
from archmodels.kernels.cost import Cost, Kernel, Usage
from archmodels.kernels.gemm import GemmLayout, block_gemm, gemm_bytes, lay_out, unpack_ops
from archmodels.kernels.routes import Routes
from archmodels.kernels.tiling import evened, sizes
from archmodels.knobs import Designs, Knob
from archmodels.limits import Limit
from archmodels.physical.components import PORT_DUTY, Components, Spares, Sram
from archmodels.tensors import GIGA, KIB, MIB, Size, ceil_div, floor_div, largest, round_down, round_up, total
from archmodels.workloads.operators import (
    FUNCTIONS,
    ID_BYTES,
    Attention,
    Embedding,
    Gemm,
    Operands,
    Scan,
    Vector,
    operands,
    useful_macs,
)
from archmodels.workloads.shapes import BYTE_UNPACK_OPS

__all__ = [
    "ACCUMULATOR_BYTES",
    "ACTIVATION_SHARE",
    "BYTE_UNPACK_OPS",
    "CELL_FEED_PJ",
    "COEFFICIENTS",
    "DIE_CROSSING_S",
    "ENDLESS",
    "FUNCTIONS",
    "GIGA",
    "HALF_BYTES",
    "ID_BYTES",
    "KIB",
    "MIB",
    "PORT_DUTY",
    "UNCORE_MM2",
    "WHOLE",
    "Arithmetic",
    "Attention",
    "Buffered",
    "Call",
    "Components",
    "Core",
    "Cost",
    "Designs",
    "Embedding",
    "Family",
    "Gemm",
    "GemmLayout",
    "GemmStep",
    "GemmTile",
    "Kernel",
    "Knob",
    "Limit",
    "Matrices",
    "Operands",
    "Routes",
    "Scan",
    "Size",
    "Spares",
    "Sram",
    "Timed",
    "Usage",
    "Vector",
    "all_gemm_tiles",
    "block_gemm",
    "ceil_div",
    "common",
    "components",
    "core",
    "die_link_bytes_per_cycle",
    "dram",
    "dram_bytes",
    "dram_of",
    "dram_timing",
    "evened",
    "floor_div",
    "gemm_bytes",
    "knobs",
    "largest",
    "lay_out",
    "mean_crossings",
    "operands",
    "package_of",
    "place",
    "round_down",
    "round_up",
    "selection_mm2",
    "sized_tile",
    "sizes",
    "sparse_speedup",
    "speedups_of",
    "total",
    "unpack_ops",
    "useful_macs",
    "where_any",
]
