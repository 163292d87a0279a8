"""Each result's 90% interval, from the evidence behind the operators that take the design's time."""

import math
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from explorer.analysis.evidence import ENERGY, FEWEST_ROWS, WAITING, Error, error_of, rows_behind
from explorer.analysis.extrapolation import FAR_RATIO, doublings_between, doublings_from_measured
from explorer.engine.design import Design, batches, each_workload
from explorer.engine.evaluator import Engine
from explorer.engine.time_shares import Shares, time_shares

Row = Mapping[str, Any]

# For each result that rests on a time or an energy: that span of the run, and whether it is the inverse.
RESULTS = {
    **dict.fromkeys(("latency_s", "usd_per_million_tokens", "usd_per_million_samples"), ("whole", False)),
    **dict.fromkeys(("samples_per_s", "tokens_per_s", "utilization"), ("whole", True)),
    **dict.fromkeys(("ttft_s", "ttft_p99_s"), ("first_token", False)),
    **dict.fromkeys(("tpot_s", "tpot_p99_s"), ("later_tokens", False)),
    "tokens_per_s_per_user": ("later_tokens", True),
    **dict.fromkeys(("energy_j", "energy_per_token_j", "power_w"), (ENERGY, False)),
}
SET_BY_A_RATE = ("samples_per_s", "tokens_per_s", "utilization", "usd_per_million_tokens", "usd_per_million_samples")
NOTED_SHARE = 0.1  # of the time


class Basis(NamedTuple):
    """What one design's errors on one workload depend on."""

    family: str
    spans: dict[str, Shares]
    doublings: float  # from the nearest measured chip
    has_queue: bool
    has_rate: bool  # requests arrive at a given rate
    pools: Mapping[str, str] = MappingProxyType({})  # the family of each other pool, by its word in `bottleneck`

    def shares(self, metric: str) -> Shares:
        """Empty for a result that no measurement of a time or an energy bears on."""
        if metric not in RESULTS or (self.has_rate and metric in SET_BY_A_RATE):
            return {}
        span = RESULTS[metric][0]
        if span == "first_token" and self.has_queue:
            return {WAITING: 1.0}
        return {ENERGY: 1.0} if span == ENERGY else self.spans.get(span, {})

    def error(self, metric: str) -> Error | None:
        """Of the result itself, so a rate's is its time's the other way round."""
        if not (shares := self.shares(metric)):
            return None
        family = self.pools.get("prefill_pool", self.family) if WAITING in shares else self.family
        error = error_of(family, shares, self.doublings)
        return Error(error.above, error.below) if RESULTS[metric][1] else error


def basis_of(family: str, row: Row, spans: dict[str, Shares]) -> Basis:
    has_queue = row.get("serving") in ("continuous", "disaggregated")
    has_rate = (row.get("requests_per_s") or 0) > 0
    return Basis(family, spans, doublings_from_measured(family, row), has_queue, has_rate)


def bases_of(designs: Sequence[Design], rows: Sequence[Row], breakdowns: Sequence[Row] = ()) -> list[dict[str, Basis]]:
    """For each design, under the label of each of its workloads. An infeasible design has none.

    `breakdowns` are those of `break_down(designs, with_shares=True)`, where the caller has them anyway.
    """
    alone = [
        (place, *pair)
        for place, design in enumerate(designs)
        if rows[place]["feasible"]
        for pair in each_workload(design).items()
    ]
    spans = {n: breakdowns[place][label]["time_shares"] for n, (place, label, _) in enumerate(alone) if breakdowns}
    for members, scenario, codes in () if breakdowns else batches([design for _, _, design in alone], Engine()):
        spans |= dict(zip(members, time_shares(scenario, codes, len(members)), strict=True))
    found: list[dict[str, Basis]] = [{} for _ in designs]
    for member, (place, label, design) in enumerate(alone):
        chosen = {"serving": rows[place].get(f"{label}_serving") or rows[place].get("serving")}
        preset = design.scenario.preset
        pools = {f"{x}pool": preset.of_pool(x).family.name for x in preset.partners if rows[place].get(f"{x}preset")}
        basis = basis_of(preset.family.name, {**design.values, **chosen}, spans[member])
        found[place][label] = basis._replace(pools=pools)
    return found


def errors_of(bases: Mapping[str, Basis]) -> dict[str, Error]:
    """By column. A result that combines several workloads takes the widest of their errors."""
    errors: dict[str, Error] = {}
    for metric in RESULTS:
        own = {label: error for label, basis in bases.items() if (error := basis.error(metric))}
        errors |= {f"{label}_{metric}": error for label, error in own.items() if label}
        if own:
            errors[metric] = Error(*map(max, zip(*own.values(), strict=True)))
    return errors


def bounds(metric: str, value: float, error: Error) -> tuple[float, float]:
    most = max(1.0, value) if metric.endswith("utilization") else math.inf
    return value * math.exp(-error.below), min(value * math.exp(error.above), most)


def intervals_of(row: Row, bases: Mapping[str, Basis]) -> dict[str, tuple[float, float]]:
    return {name: bounds(name, row[name], error) for name, error in errors_of(bases).items() if row.get(name)}


def unmeasured_shares(bases: Mapping[str, Basis]) -> Shares:
    """The kinds with few or no measurements on the design's family that take a notable share of its time."""
    shares: Shares = {}
    for basis in bases.values():
        for kind, share in basis.shares("latency_s").items():
            if rows_behind(basis.pools.get(kind, basis.family), kind) < FEWEST_ROWS:
                shares[kind] = shares.get(kind, 0.0) + share / len(bases)
    return {kind: share for kind, share in shares.items() if share >= NOTED_SHARE}


def operators_note(bases: Mapping[str, Basis]) -> str:
    """Of a feasible design."""
    basis = next(iter(bases.values()))
    if shares := unmeasured_shares(bases):
        kinds = " and ".join(f"{share:.0%} of its time to {kind}" for kind, share in shares.items())
        families = " or ".join(dict.fromkeys(basis.pools.get(kind, basis.family) for kind in shares))
        note = f"It owes {kinds} work, which few or no measurements of {families} chips test."
    else:
        note = f"Each kind of operator that takes much of its time has measurements of real {basis.family} chips."
    if math.log2(FAR_RATIO) < basis.doublings < math.inf:
        note += f" It differs {2**basis.doublings:.2g} times in some knob from the nearest measured chip."
    if (prefill := basis.pools.get("prefill_pool", basis.family)) != basis.family:
        note += f" That leaves out its prefill pool, which is of {prefill} chips."
    return note


class Difference(NamedTuple):
    """Of a result, as a ratio to the first design's."""

    ratio: float
    low: float
    high: float
    beyond_error: bool


def differences(
    designs: Sequence[Design], rows: Sequence[Row], bases: Sequence[Mapping[str, Basis]]
) -> list[dict[str, Difference]]:
    """For each design, by column, its Difference from the first. The first has none."""
    found: list[dict[str, Difference]] = [{}]
    first = errors_of(bases[0])
    for design, row, own in zip(designs[1:], rows[1:], bases[1:], strict=True):
        found.append({})
        for name, error in errors_of(own).items():
            if name in first and row.get(name) and rows[0].get(name):
                apart = _unshared((designs[0], design), (rows[0], row), (bases[0], own))
                ratio = row[name] / rows[0][name]
                low = ratio * math.exp(-apart * math.hypot(error.below, first[name].above))
                high = ratio * math.exp(apart * math.hypot(error.above, first[name].below))
                found[-1][name] = Difference(ratio, low, high, not low <= 1 <= high)
    return found


def _unshared(designs: Sequence[Design], rows: Sequence[Row], bases: Sequence[Mapping[str, Basis]]) -> float:
    """The share of their errors that two designs do not have in common, and that so stays in their ratio.

    Only redesigns of one chip under one stack share any: the less, the more their knobs or their use of time differ.
    """
    one, other = (design.scenario.preset for design in designs)
    if one.die != other.die or one.family.name != other.family.name or rows[0]["software"] != rows[1]["software"]:
        return 1.0
    names = [knob.name for knob in one.family.knobs if knob.kind != "word"]
    knobs = [np.array([design.values.get(name, 0) for name in names], dtype=float) for design in designs]
    apart = [float(doublings_between(*knobs).max()) / math.log2(FAR_RATIO)]
    for label, basis in bases[0].items():
        mine, theirs = basis.shares("latency_s"), bases[1][label].shares("latency_s")
        apart.append(sum(abs(mine.get(kind, 0) - theirs.get(kind, 0)) for kind in {*mine, *theirs}) / 2)
    return min(1.0, max(apart))
