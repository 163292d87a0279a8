"""Several weighted workloads on one design: each is evaluated alone, and their rows become one."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.knobs import Designs, Knob
from archmodels.metrics import EVERY_WORKLOAD, LANGUAGE_MODELS, SPEC_SHEET
from archmodels.physical.ownership import HOURS_PER_MONTH
from archmodels.step.knobs import OF_A_PLAN
from archmodels.workloads.operators import Work, Workload
from explorer.catalog.columns import DECLARED, FOR_EACH_WORKLOAD, pool_columns
from explorer.catalog.lookup import Scenario
from explorer.results.table import Columns

VERDICT = ("reason", "needed", "available")
LARGEST = ("min_chips", "memory_bytes_per_chip")  # the design must have room for each workload
OVER_TOKENS = ("tokens_per_s", "energy_per_token_j", "usd_per_million_tokens")
INPUT_PHASES = ("prefill", "train")  # in which those count input tokens, and not output tokens
COMBINED = tuple(
    metric.name
    for metric in (*EVERY_WORKLOAD, *LANGUAGE_MODELS)
    if metric.kind == "float" and metric.name not in (*VERDICT, *LARGEST)
)


class Member(NamedTuple):
    label: str
    weight: float
    workload: Workload
    names: Mapping[str, str]  # of its knobs in the mix: LABEL_batch, or batch where a space sets that for all


@dataclass(frozen=True)
class Mix(Workload):
    """To a space and a search, one workload with all its members' knobs."""

    members: tuple[Member, ...] = ()
    summed: bool = False  # each weight is a number of runs; otherwise results are geometric means


def names_in_mix(label: str, workload: Workload, of_space: Collection[str]) -> dict[str, str]:
    return {
        name: name if not label or (name in of_space and f"{label}_{name}" not in of_space) else f"{label}_{name}"
        for name in workload.knobs
    }


def mix_of(members: Sequence[Member], *, summed: bool) -> Mix:
    knobs: dict[str, Knob] = {}
    for member in members:
        for own, name in member.names.items():
            knob = member.workload.knobs[own]
            words = tuple(word for word in knobs.get(name, knob).choices if word in knob.choices)
            knobs[name] = replace(knob, name=name, choices=words, default=None, follows=None)
    return Mix(
        name=" + ".join(member.workload.name for member in members),
        summary="Several weighted workloads.",
        declared=tuple(knobs.values()),
        defaults={m.names[name]: value for m in members for name, value in m.workload.values.items()},
        build=_no_one_graph,
        is_language_model=any(member.workload.is_language_model for member in members),
        members=tuple(members),
        summed=summed,
    )


def _no_one_graph(*_: object) -> Work:
    raise TypeError("A mix has no operators of its own: build each of its members.")


def member_scenarios(scenario: Scenario) -> list[Scenario]:
    """The preset with each of its workloads."""
    if not isinstance(scenario.workload, Mix):
        return [scenario]
    return [Scenario(scenario.preset, member.workload) for member in scenario.workload.members]


def evaluate_mix(
    scenario: Scenario, designs: Designs, evaluate: Callable[[Scenario, Designs], Columns]
) -> dict[str, Tensor]:
    """`evaluate` gives the columns of one workload."""
    mix = scenario.workload
    assert isinstance(mix, Mix)
    of_chip = {name: codes for name, codes in designs.items() if name not in mix.knobs}
    rows: list[Columns] = []
    columns: dict[str, Tensor] = {}
    for member, alone in zip(mix.members, member_scenarios(scenario), strict=True):
        given = {
            own: _recoded(designs[name], mix.knobs[name].choices, member.workload.knobs[own].choices)
            for own, name in member.names.items()
            if name in designs
        }
        row = evaluate(alone, of_chip | given)
        rows.append(row)
        columns |= {f"{member.label}_{name}": row[name] for name in (*FOR_EACH_WORKLOAD, *given) if name in row}
        columns |= {own: row[own] for own in given if member.names[own] == own}
    shared = {name: rows[0][name] for name in (*of_chip, "preset", "family")}
    for name in pool_columns(scenario.preset):  # of the first workload that has such a pool
        for codes in (row[name] for row in reversed(rows) if name in row):
            shared[name] = torch.where(codes.isnan(), shared.get(name, codes), codes)
    return shared | columns | _combined(rows, mix)


def _recoded(codes: Tensor, words: Sequence[str], own_words: Sequence[str]) -> Tensor:
    return codes if words == own_words else codes.new_tensor([own_words.index(word) for word in words])[codes.long()]


def _combined(rows: Sequence[Columns], mix: Mix) -> dict[str, Tensor]:
    def stacked(name: str) -> Tensor:
        """[workloads, 1 or D]"""
        return torch.stack(torch.broadcast_tensors(*(row[name] for row in rows)))

    def chosen(name: str, index: Tensor) -> Tensor:
        return torch.take_along_dim(stacked(name), index[None], dim=0)[0]

    feasible, first_infeasible = stacked("feasible").min(0)
    is_largest = stacked("chips") == stacked("chips").amax(0)
    largest_system = (stacked("cost_usd") * is_largest).max(0).indices  # which has the network that any of them needs
    columns = {"feasible": feasible, "meets_constraints": feasible}
    columns |= {name: chosen(name, first_infeasible) for name in VERDICT}
    columns |= {metric.name: chosen(metric.name, largest_system) for metric in SPEC_SHEET}
    columns |= {name: stacked(name).amax(0) for name in LARGEST}
    for degree in OF_A_PLAN:
        least, most = stacked(degree.name).aminmax(dim=0)
        columns[degree.name] = torch.where(least == most, most, math.nan)

    weights = feasible.new_tensor([member.weight for member in mix.members])[:, None]
    timed = (_summed if mix.summed else _geometric)(stacked, weights)
    # Electricity follows the energy, and so the share of the time that each workload has.
    shares = weights * (stacked("latency_s").nan_to_num(nan=1.0) if mix.summed else 1.0)
    bills, is_alike = stacked("hosting_usd_per_month"), is_largest & (stacked("cost_usd") == columns["cost_usd"])
    columns["hosting_usd_per_month"] = (bills * shares * is_alike).sum(0) / (shares * is_alike).sum(0)
    monthly_usd = columns["capital_usd_per_month"] + columns["hosting_usd_per_month"]
    columns["usd_per_chip_hour"] = monthly_usd / (columns["total_chips"] * HOURS_PER_MONTH)
    blended = _counts_both_kinds_of_token(rows, mix)
    timed |= {name: torch.where(blended, math.nan, timed[name]) for name in OVER_TOKENS}
    return columns | {name: torch.where(feasible > 0, values, math.nan) for name, values in timed.items()}


def _geometric(stacked: Callable[[str], Tensor], weights: Tensor) -> dict[str, Tensor]:
    means = {name: _mean(stacked(name).log(), weights / weights.max()).exp() for name in COMBINED}
    return means | {"bottleneck": stacked("bottleneck").index_select(0, weights.argmax().view(1))[0]}


def _summed(stacked: Callable[[str], Tensor], runs: Tensor) -> dict[str, Tensor]:
    """The runs follow one another, so a rate or a share is a mean over time, and a cost a mean over what it buys."""
    seconds = runs * stacked("latency_s")
    tokens, requests = (seconds * stacked(name) for name in ("tokens_per_s", "samples_per_s"))
    over = {"ttft_s": requests, "tpot_s": tokens, "energy_per_token_j": tokens, "usd_per_million_tokens": tokens}
    over["usd_per_million_samples"] = requests
    columns = {name: _mean(stacked(name), over.get(name, seconds)) for name in COMBINED}
    # Errors and percentiles have no mean, but the largest bounds them.
    worst = [name for name in COMBINED if name == "numerical_error" or name.endswith("_p99_s")]
    columns |= {name: reduce(torch.fmax, stacked(name)) for name in worst}
    units, seconds = torch.broadcast_tensors(stacked("bottleneck"), seconds)
    limited_s = torch.stack([(seconds * (units == unit)).sum(0) for unit in units])
    return columns | {
        "latency_s": seconds.sum(0),
        "energy_j": (runs * stacked("energy_j")).sum(0),
        "tokens_per_s_per_user": 1 / columns["tpot_s"],
        "bottleneck": torch.take_along_dim(units, limited_s.argmax(0, keepdim=True), dim=0)[0],
    }


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    """Over the workloads that have the figure."""
    weights = torch.where(values.isnan(), 0.0, weights)
    return (values * weights).nansum(0) / weights.sum(0)


def _counts_both_kinds_of_token(rows: Sequence[Columns], mix: Mix) -> Tensor:
    codes = [DECLARED["phase"].choices.index(phase) for phase in INPUT_PHASES]
    inputs = outputs = rows[0]["feasible"].new_zeros(1, dtype=torch.bool)
    for row, member in zip(rows, mix.members, strict=True):
        if member.workload.is_language_model:
            reads = reduce(torch.logical_or, (row["phase"] == code for code in codes))
            inputs, outputs = inputs | reads, outputs | ~reads
    return inputs & outputs
