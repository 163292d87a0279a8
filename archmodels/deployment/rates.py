"""The metrics that follow from a design's time and energy."""

from collections.abc import Mapping

import torch
from torch import Tensor

from archmodels.dtypes import MAC_TYPES, STORAGE_TYPES, Arithmetic
from archmodels.knobs import Designs
from archmodels.step.plan import batch_of
from archmodels.tensors import Size
from archmodels.workloads.operators import Work


def peak_ops_per_s(sheet: Mapping[str, Tensor], arithmetic: Arithmetic) -> Tensor:
    """In the design's own type."""
    peak = sheet["peak_fp16_ops_per_s"] / arithmetic.passes
    for name in MAC_TYPES:
        peak = torch.where(arithmetic.mac_type == STORAGE_TYPES.index(name), sheet[f"peak_{name}_ops_per_s"], peak)
    return peak


def unit_costs(sheet: Mapping[str, Tensor], columns: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Of a million of all that `columns` have a rate for."""
    usd = 1e6 * (sheet["total_chips"] * sheet["usd_per_chip_hour"] / 3600)
    return {
        f"usd_per_million_{x}": usd / columns[f"{x}_per_s"] for x in ("samples", "tokens") if f"{x}_per_s" in columns
    }


def rates(
    traffic: Designs, work: Work, macs: Size, run: Mapping[str, Tensor], sheet: Mapping[str, Tensor], peak_ops: Tensor
) -> dict[str, Tensor]:
    """`work` and `macs` are those of one batch."""
    latency_s, energy_j, batches = run["latency_s"], run["energy_j"], run["requests"] / batch_of(traffic)
    columns = {"power_w": energy_j / latency_s, "utilization": 2 * macs * batches / (peak_ops * latency_s)}
    if not work.is_collective:
        columns["samples_per_s"] = run["requests"] / latency_s
    if work.tokens is not None:
        columns["tokens_per_s"] = work.tokens * batches / latency_s
        columns["energy_per_token_j"] = energy_j / (work.tokens * batches)
    if "tpot_s" in run:
        columns["tokens_per_s_per_user"] = 1 / run["tpot_s"]
    return columns | unit_costs(sheet, columns)
