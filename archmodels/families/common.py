"""Knobs and coefficients that mean the same in every family, and the package that they describe."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from archmodels.conditions import LINKS, is_not, where_any
from archmodels.dtypes import MAC_TYPES
from archmodels.knobs import Condition, Designs, Knob
from archmodels.physical.components import Package
from archmodels.physical.technology import NODES
from archmodels.roadmap import COOLINGS
from archmodels.tensors import GBPS, GIGA

DIE_CROSSING_S = 2e-8  # a link between dies, with its queues and clock crossing; an estimate
SELECTION_MM2 = 30e-6  # in 7 nm, about 6% of a cell; an estimate
CELL_FEED_PJ = 0.05  # of a cell that passes its operands only to the next; an estimate for 7 nm, as is the next
UNCORE_MM2 = 92.0  # a large die's host interface, and its front end, routers or video engines
ACTIVATION_SHARE = 0.25  # of a buffer, kept from a model's tiles for the tensors between its operators
SEVERAL_DIES = Condition("a chip has several dies", is_not("dies", 1) | is_not("io_dies", 0), "design")
WITH_LINKS = Condition("a chip has links", is_not(LINKS, 0), "design")


def _node(name: str, meaning: str, default: int | None = None) -> Knob:
    return Knob(name, "nm", meaning, 2, max(NODES), 1, default=default, named=(("a16", 1.6), ("a14", 1.4)))


def chip_knobs(*, speedups: Mapping[str, float], die_link_gbps: float) -> tuple[Knob, ...]:
    """With the defaults of one family: its first chip's formats, and its usual link between dies."""
    rate = "MACs in {} for each 16-bit one. With 0 it runs as the next wider format does."
    return (
        Knob("clock_ghz", "GHz", "Core clock. A faster one needs a higher voltage.", 0.05, 5),
        _node("process_nm", "Process node. A finer one is denser and thriftier, and dearer to design for."),
        *(Knob(f"{name}_speedup", "", rate.format(name), 0, 32, default=speedups.get(name, 0.0)) for name in MAC_TYPES),
        Knob("dies", "", "Compute dies. Small dies yield better, and data crosses between them.", 1, 16, 1, default=1),
        Knob("io_dies", "", "Dies that hold the interfaces to DRAM, links and the host.", 0, 8, 1, default=0),
        replace(_node("io_process_nm", "Process node of the I/O dies.", default=7), counts=(where_any("io_dies"),)),
        Knob(
            "die_link_gbps",
            "Gb/s",
            "Into one compute die from the other dies.",
            100,
            1e6,
            default=die_link_gbps,
            counts=(SEVERAL_DIES,),
        ),
        Knob("link_gbps", "Gb/s", "One link between chips, in one direction.", 1, 3200, counts=(WITH_LINKS,)),
        Knob("cooling", "", "Sets the limits on a package's power, and a price.", choices=(*COOLINGS,), default="air"),
        Knob(
            "power_cap_w",
            "W",
            "One chip's limit, under which its clock falls; 0 is none.",
            0,
            10_000,
            default=0.0,
            zero_is_unset=True,
        ),
    )


def sparse_speedup(default: int) -> Knob:
    meaning = "The most weights of a pruned matrix that one MAC stands for: 2 runs 2:4, and 1 gains nothing."
    return Knob("sparse_speedup", "", meaning, 1, 8, 1, default=default)


def selection_mm2(cells: Tensor, speedup: Tensor) -> Tensor:
    """The wider operand paths of so many 16-bit cells, and the multiplexers that an index steers."""
    return cells * (speedup - 1) * SELECTION_MM2


DISPATCH = Knob(
    "dispatch_cycles", "cycles", "For the hardware to start an operator.", 0, 1e4, default=200.0, spread=0.5
)
NOMINAL_CLOCK = Knob(
    "nominal_clock_ghz", "GHz", "Clock of this pipeline in 7 nm at the nominal voltage.", 0.5, 3, spread=0.05
)
COEFFICIENTS = (NOMINAL_CLOCK,)


def speedups_of(designs: Designs) -> dict[str, Tensor]:
    return {name: designs[f"{name}_speedup"] for name in MAC_TYPES}


def package_of(designs: Designs) -> Package:
    is_hbm = designs.get("memory_kind", designs["dies"]) == 0
    return Package(
        dies=designs["dies"],
        io_dies=designs["io_dies"],
        io_process_nm=designs["io_process_nm"],
        die_link_bytes_per_s=designs["die_link_gbps"] * GBPS,
        cooling=designs["cooling"],
        power_cap_w=designs["power_cap_w"],
        year=designs["year"],
        dram_usd_per_gib=torch.where(is_hbm, designs["hbm_usd_per_gib"], designs["dram_usd_per_gib"]),
    )


def mean_crossings(dies: Tensor) -> Tensor:
    """Borders that a byte crosses between two random dies: of a pair, or of a square grid."""
    side = dies.sqrt()
    return torch.maximum(1 - 1 / dies, 2 * (side - 1 / side) / 3)


def die_link_bytes_per_cycle(designs: Designs) -> Tensor:
    """Into all compute dies together."""
    return designs["dies"] * designs["die_link_gbps"] * (GBPS / GIGA) / designs["clock_ghz"]
