"""From costed operators to a design's time, energy and bottleneck."""

import torch
from torch import Tensor

from archmodels.metrics import BOTTLENECKS
from archmodels.physical.silicon import Silicon
from archmodels.systems.timeline import Costed, System
from archmodels.tensors import largest, total
from archmodels.workloads.operators import Work


def totals(system: System, silicon: Silicon, work: Work, rows: list[Costed]) -> dict[str, Tensor]:
    designs, chips, parts = system.designs, system.chips, silicon.parts
    has_pass = any(operator.stage == "pass" for operator in work.operators)
    has_decode = any(operator.stage == "decode" for operator in work.operators)
    sync_s = designs["layer_sync_s"] * work.layers * (chips > 1)
    step_overhead_s, steps = sync_s + designs["host_overhead_s"], work.decode_steps + has_pass

    operator_s = [row.chip_s + row.link_s for row in rows]
    latency_s = total([seconds.sum(0) for seconds in operator_s]) + steps * step_overhead_s
    macs = total([row.macs.sum(0) for row in rows])
    is_int8, passes = system.arithmetic
    peak_macs = torch.where(is_int8 > 0, parts.int8_macs_per_cycle, parts.fp16_macs_per_cycle / passes)

    joules = silicon.power.joules_per_action
    energy_j = macs * torch.where(is_int8 > 0, joules["int8_mac"], joules["float_mac"] * passes)
    energy_j = energy_j + total([count.sum(0) * joules[name] for row in rows for name, count in row.actions.items()])
    energy_j = energy_j + chips * silicon.power.idle_w * latency_s

    columns = {
        "latency_s": latency_s,
        "energy_j": energy_j,
        "power_w": energy_j / latency_s,
        "samples_per_s": designs["batch"] / latency_s,
        "utilization": macs / (chips * peak_macs * designs["clock_ghz"] * 1e9 * latency_s),
        "bottleneck": _bottleneck(rows, {"links": steps * sync_s, "host": steps * designs["host_overhead_s"]}),
    }
    if work.tokens is not None:
        columns |= {"tokens_per_s": work.tokens / latency_s, "energy_per_token_j": energy_j / work.tokens}
        stages = [(seconds, row.table.in_decode) for seconds, row in zip(operator_s, rows, strict=True)]
        if has_pass:
            columns["ttft_s"] = total([(seconds * (1 - decode)).sum(0) for seconds, decode in stages]) + step_overhead_s
        if has_decode:
            decode_s = total([(seconds * decode).sum(0) for seconds, decode in stages])
            columns["tpot_s"] = decode_s / work.decode_steps + step_overhead_s
            columns["tokens_per_s_per_user"] = 1 / columns["tpot_s"]
    return columns


def _bottleneck(rows: list[Costed], overhead_s: dict[str, Tensor]) -> Tensor:
    """Each operator's time goes to its busiest unit while that is busy, and otherwise to fixed costs."""
    parts: dict[str, list[Tensor]] = {name: [seconds] for name, seconds in overhead_s.items()}
    for row in rows:
        busiest_s = largest(*row.busy_s.values())
        unclaimed_s = busiest_s * (row.chip_s / row.alone_s)
        parts.setdefault("latency", []).append((row.chip_s - unclaimed_s).sum(0))
        parts["links"].append(row.link_s.sum(0))
        for unit, seconds in row.busy_s.items():
            parts.setdefault(unit, []).append(torch.where(seconds == busiest_s, unclaimed_s, 0.0).sum(0))
    codes = list(BOTTLENECKS)
    longest_s = overhead_s["host"]
    code = torch.full_like(longest_s, codes.index("host"))
    for unit, shares in parts.items():
        unit_s = total(shares)
        code, longest_s = torch.where(unit_s > longest_s, codes.index(unit), code), torch.maximum(unit_s, longest_s)
    return code
