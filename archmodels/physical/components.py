"""What a family says that its chip is made of. The other modules here put prices on it."""

from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor

from archmodels.tensors import Size

PORT_DUTY = 0.6  # the share of cycles in which a buffer's ports are busy while the matrix units run flat out


class Sram(NamedTuple):
    bytes_each: Tensor
    copies: Size  # on the whole chip
    banks: Size = 1.0  # the fewest that its ports need


class Hbm(NamedTuple):
    generation: Tensor
    stacks: Tensor  # a part of a stack still takes a whole site
    pin_gbps: Tensor
    stack_gib: Tensor
    capacity_bytes: Tensor
    bytes_per_s: Tensor


class Spares(NamedTuple):
    """Cores that are built and switched off, so that a defect in one core does not ruin the die."""

    working: Tensor  # which share all the matrix cells and vector ALUs
    disabled: Tensor
    register_bytes: float  # of one core, as are the next two
    control_mm2: Tensor
    sram: str


class Components(NamedTuple):
    """[1 or D] counts for one whole chip."""

    dies: Tensor
    process_nm: Tensor
    clock_ghz: Tensor
    nominal_clock_ghz: Tensor  # what this pipeline reaches in 7 nm at the nominal voltage
    float_type: str  # the chip's own 16-bit float
    matrix_cells: Tensor  # as 16-bit MACs, for area
    int8_macs_per_cycle: Tensor
    fp16_macs_per_cycle: Tensor
    vector_alus: Tensor
    register_bytes: Tensor  # queues, stream registers and crossbars
    control_mm2: Tensor  # in 7 nm
    srams: Mapping[str, Sram]  # the keys name actions too
    main_sram_bytes_per_cycle: Tensor
    hbm: Hbm | None
    links: Tensor
    link_gbps: Tensor
    die_link_bytes_per_s: Size
    peak_loads: tuple[Mapping[str, Tensor], ...]  # actions a cycle, in each way of running flat out
    spares: Spares | None = None
