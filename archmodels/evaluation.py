"""The one evaluation path: designs in, result columns out. NaN is null, and a word is its code."""

import math
from typing import Any

import torch
from torch import Tensor

from archmodels.knobs import AUTO_CODE, Designs
from archmodels.limits import Limit, verdict
from archmodels.metrics import METRICS, SPEC_SHEET
from archmodels.networks.fabric import Fabric
from archmodels.physical.silicon import price
from archmodels.presets import Preset
from archmodels.systems.memory import fit_in_memory
from archmodels.systems.spec_sheet import spec_sheet
from archmodels.systems.split import split
from archmodels.systems.timeline import System, cost_operators
from archmodels.systems.totals import totals
from archmodels.workloads.operators import Workload, operands, useful_macs
from archmodels.workloads.tables import fuse, tabulate

CHUNK_PAIRS = {"cpu": 1 << 18, "cuda": 1 << 23}  # of operator and design


@torch.no_grad()
def evaluate(preset: Preset, workload: Workload, designs: Designs, *, compiled: bool = False) -> dict[str, Tensor]:
    """Every metric, and the knobs that follow another, as float64 [1 or D]."""
    designs = _with_followers(workload, designs)
    phase = designs.get("phase")
    if phase is None or phase.numel() == 1:
        return _evaluate_one_graph(preset, workload, designs, compiled)
    columns: dict[str, Tensor] = {}
    for code in phase.unique():
        (chosen,) = torch.where(phase == code)
        some = {name: knob if knob.numel() == 1 else knob[chosen] for name, knob in designs.items()}
        for name, values in _evaluate_one_graph(preset, workload, some | {"phase": code.view(1)}, compiled).items():
            columns.setdefault(name, torch.empty_like(phase))[chosen] = values
    return columns


def describe(preset: Preset, designs: Designs) -> dict[str, Tensor]:
    """The spec sheet, and whether the chip can be built. `chips = auto` counts as 1."""
    designs = with_coefficients(preset, designs)
    chips = torch.where(designs["chips"] == AUTO_CODE, 1.0, designs["chips"])
    silicon, fabric = price(preset.family.components(designs), preset.technology), preset.family.fabric(designs, chips)
    nulls = {metric.name: chips.new_full((1,), math.nan) for metric in SPEC_SHEET}
    limits = [*silicon.limits, _links_limit(fabric, silicon.parts.links)]
    return nulls | spec_sheet(silicon, chips, fabric, preset.technology) | verdict(limits, chips)


def summarize(workload: Workload, designs: Designs) -> dict[str, Any]:
    """One design's operators before fusion, with their repeats. Bytes count each tensor once."""
    work = workload.build(_with_followers(workload, designs))
    operators = []
    for operator in work.operators:
        repeats = float(operator.repeats * (work.decode_steps if operator.stage == "decode" else 1))
        sizes = operands(operator.shape)
        macs = repeats * float(useful_macs(operator.shape) * operator.useful_share)
        moved = repeats * float(sizes.input_bytes + sizes.output_bytes + sizes.stored_bytes)
        kind = type(operator.shape).__name__.lower()
        operators.append(
            {"name": operator.name, "kind": kind, "repeats": repeats, "macs": round(macs), "bytes": round(moved)}
        )
    return {
        "name": workload.name,
        "parameters": int(work.parameters),
        "active_parameters": int(work.active_parameters),
        "macs": sum(operator["macs"] for operator in operators),
        "kv_bytes_per_token": None if work.kv_bytes_per_token is None else int(work.kv_bytes_per_token),
        "operators": operators,
    }


def chip_operators(preset: Preset, workload: Workload, designs: Designs) -> list[tuple[tuple[str, ...], Any]]:
    """For each kind, the names and [O, 1 or D] shapes of what one chip runs. The designs share one graph."""
    family, designs = preset.family, with_coefficients(preset, _with_followers(workload, designs))
    work = workload.build(designs)
    tables = tabulate(fuse(work.operators), like=designs["chips"])
    chips = fit_in_memory(family, designs, work, tables).chips
    return [(table.names, split(table.shape, chips).shape) for table in tables]


def designs_per_chunk(workload: Workload, device: torch.device | str) -> int:
    """Enough to hide the fixed cost of a call, and few enough to bound memory."""
    defaults = {name: workload.knobs[name].encode(value) for name, value in workload.values.items()}
    designs = {name: torch.tensor([code], dtype=torch.float64) for name, code in defaults.items()}
    operators = len(fuse(workload.build(designs).operators))
    return max(1, CHUNK_PAIRS[torch.device(device).type] >> max(2, (operators - 1).bit_length()))


def _evaluate_one_graph(preset: Preset, workload: Workload, designs: Designs, compiled: bool) -> dict[str, Tensor]:
    family, designs = preset.family, with_coefficients(preset, designs)
    work = workload.build(designs)
    tables = tabulate(fuse(work.operators), like=designs["chips"])
    silicon = price(family.components(designs), preset.technology)
    fit = fit_in_memory(family, designs, work, tables)
    fabric = family.fabric(designs, fit.chips)
    system = System(family, designs, family.arithmetic(designs), fit.chips, fabric, fit.footprint)
    rows = cost_operators(system, work, tables, compiled=compiled)

    limits = [*silicon.limits, fit.limit, _links_limit(fabric, silicon.parts.links)]
    outcome = verdict([*limits, *(limit for row in rows for limit in row.limits)], fit.chips)
    feasible = outcome["feasible"] > 0
    return {
        **dict.fromkeys(METRICS, fit.chips.new_full((1,), math.nan)),
        **{knob.name: designs[knob.name] for knob in workload.declared if knob.follows},
        **spec_sheet(silicon, fit.chips, fabric, preset.technology),
        **outcome,
        "min_chips": fit.min_chips,
        **{name: torch.where(feasible, value, math.nan) for name, value in totals(system, silicon, work, rows).items()},
    }


def _links_limit(fabric: Fabric, links: Tensor) -> Limit:
    return Limit("links", fabric.links_needed, links)


def _with_followers(workload: Workload, designs: Designs) -> Designs:
    return {knob.name: designs[knob.follows] for knob in workload.declared if knob.follows} | dict(designs)


def with_coefficients(preset: Preset, designs: Designs) -> Designs:
    """Coefficients are tensors like any knob, so a compiled kernel never holds a stale one."""
    values = designs["chips"].new_tensor(list(preset.coefficients.values())).split(1)
    return dict(zip(preset.coefficients, values, strict=True)) | dict(designs)
