"""Finds goals that cannot mean what their author wanted, given the spaces that they are set for."""

from collections.abc import Iterator, Sequence

import torch

from archmodels.knobs import AUTO, Value
from archmodels.metrics import LANGUAGE_MODELS, METRICS
from archmodels.registry import KNOBS
from explorer.engine.idle_knobs import why_idle
from explorer.engine.mix import INPUT_PHASES, OVER_TOKENS, Mix
from explorer.inputs.errors import refusal
from explorer.results.objectives import FREE_CHIPS
from explorer.sweep.axes import Continuous, Listed
from explorer.sweep.goals import Goals
from explorer.sweep.idle_knobs import given_in
from explorer.sweep.space import Space

OF_DECODE = ("tpot_s", "tpot_p99_s", "tokens_per_s_per_user")
OF_PREFILL = ("ttft_s", "ttft_p99_s", "prefix_hit_rate")
NULL_IN_PHASE = {"prefill": OF_DECODE, "decode": OF_PREFILL, "train": (*OF_PREFILL, *OF_DECODE)}
OF_SPARSE_CORES = ("tile_utilization", "channel_utilization")


def review(goals: Goals, spaces: Sequence[Space], file: str) -> list[str]:
    """Refuses what can never give a front, and returns warnings about the rest."""
    warnings = []
    nulls = [null_columns(space, goals) for space in spaces]
    uses = [("objectives", objective.column) for objective in goals.objectives]
    # With `or`, a constraint can hold although one of its columns is null.
    uses += [("constraints", name) for c in goals.constraints if " or " not in c.text for name in c.names]
    for key, name in dict.fromkeys(uses):
        causes = list(dict.fromkeys(null[name] for null in nulls if name in null))
        if all(name in null for null in nulls):
            raise refusal(f"{file}, {key}", f"{name} is null for every design: {'; '.join(causes)}.")
        warnings += [f"{file}, {key}: {name} is null, which keeps designs off the front: {cause}." for cause in causes]

    continuous = {axis.knob.name for space in spaces for axis in space.axes if isinstance(axis, Continuous)}
    for name in goals.group_by:
        if name in continuous or name == "design_id" or (name in METRICS and METRICS[name].kind == "float"):
            raise refusal(
                f"{file}, group_by",
                f"{name} would give nearly every design its own front. Group by a word, a stepped knob, "
                f"or bands defined in [columns], such as ceil(log2({name})).",
            )

    chips = {space.fixed.get("chips", AUTO) for space in spaces}
    if (AUTO in chips or len(chips) > 1) and any(objective.column == "area_mm2" for objective in goals.objectives):
        warnings.append(f"{file}, objectives: {FREE_CHIPS}")
    idle = (
        f"for {space.scenario.texts['preset']}, {cause} Designs that differ only in it are the same."
        for space in spaces
        for axis in space.axes
        if (cause := why_idle(given_in(space), axis.knob.name))
    )
    others = dict.fromkeys([*idle, *_technology_warnings(goals, spaces)])
    return warnings + [f"{file}: {warning}" for warning in others]


def _values(space: Space, name: str) -> set[object]:
    """The knob's first and last codes, or all of them where they are listed."""
    for axis in space.axes:
        if axis.knob.name == name:
            ends = torch.arange(axis.count) if isinstance(axis, Listed) else torch.tensor([0, axis.count - 1])
            return set(map(axis.knob.decode, axis.codes(ends).tolist()))
    return {space.fixed[name]} if name in space.fixed else set()


def _technology_warnings(goals: Goals, spaces: Sequence[Space]) -> Iterator[str]:
    used = {objective.column for objective in goals.objectives}
    used = used.union(*(each.names for each in (*goals.constraints, *goals.derived.values())))
    # Real chips on their own nodes are compared as they were made.
    nodes = [_values(space, "process_nm") for space in spaces]
    is_redrawn = any(
        own != {space.scenario.preset.values["process_nm"]} for own, space in zip(nodes, spaces, strict=True)
    )
    has_no_volume = any(0 in _values(space, "volume_chips") for space in spaces)
    if is_redrawn and len(set().union(*nodes)) > 1 and has_no_volume and "design_cost_usd" not in used:
        yield (
            "process_nm varies and volume_chips is not set, so the finer node's design cost is left out of cost_usd. "
            "Set volume_chips to the number of chips that will be made."
        )


def null_columns(space: Space, goals: Goals) -> dict[str, str]:
    """The columns that are null in every feasible design of the space, each with its cause."""
    preset, workload = space.scenario.preset, space.scenario.workload
    lacking = KNOBS.keys() - space.scenario.knobs.keys()
    nulls = {name: f"{preset.name} with {workload.name} has no knob {name}" for name in lacking}
    causes = ((name, why_idle(given_in(space), name)) for name in space.scenario.given)
    nulls |= {name: cause.removesuffix(".") for name, cause in causes if cause}
    nulls |= dict.fromkeys(("reason", "needed", "available"), "only an infeasible design has it")
    if "sparse_cores" in lacking:
        nulls |= dict.fromkeys(OF_SPARSE_CORES, f"{preset.name} has no SparseCore")
    for phase, names in NULL_IN_PHASE.items():
        if _listed(space, "phase") == {phase}:
            nulls |= dict.fromkeys(names, f"phase is {phase}")
    if not isinstance(workload, Mix) and "train" not in _listed(space, "phase"):
        nulls["recomputed_share"] = "only training has it"
    if not isinstance(workload, Mix) and "serve" not in _listed(space, "phase"):
        nulls["prefix_cache_tokens"] = "only a server has it"
    if not workload.is_language_model:
        nulls |= {metric.name: f"{workload.name} is not a language model" for metric in LANGUAGE_MODELS}
    for member in workload.members if isinstance(workload, Mix) else ():
        if not member.workload.is_language_model:
            cause = f"{member.workload.name} is not a language model"
            nulls |= {f"{member.label}_{metric.name}": cause for metric in LANGUAGE_MODELS}
    if isinstance(workload, Mix):
        models = [member for member in workload.members if member.workload.is_language_model]
        kinds = [{phase in INPUT_PHASES for phase in _listed(space, member.names["phase"])} for member in models]
        if {True} in kinds and {False} in kinds:
            cause = "some workloads count input tokens and others output tokens, which make no one rate"
            nulls |= {name: f"{cause}. Use latency_s, energy_j or {models[0].label}_{name}" for name in OVER_TOKENS}
    for name, expression in goals.derived.items():
        for used in nulls.keys() & expression.names:
            nulls[name] = f"it uses {used}, and {nulls[used]}"
    return nulls


def _listed(space: Space, knob: str) -> set[Value]:
    values = {space.fixed[knob]} if knob in space.fixed else set()
    return values.union(*(axis.values for axis in space.axes if isinstance(axis, Listed) and axis.knob.name == knob))
