"""Designs side by side: a column for each, and a line for whatever tells them apart."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from explorer.catalog.units import quantity
from explorer.cli.breakdowns import PART_TITLES, Labelled
from explorer.cli.output import print_wrapped, say
from explorer.cli.rows import RESULT_NAMES, SPEC_NAMES, span_of
from explorer.cli.tables import Figure, print_rows

if TYPE_CHECKING:
    from explorer.analysis.intervals import Basis
    from explorer.engine.design import Design
    from explorer.sweep.goals import Goals

Row = Mapping[str, Any]
HEADLINES = ("latency_s", "ttft_s", "tpot_s", "tokens_per_s", "energy_j", "usd_per_million_tokens")


def print_comparison(
    designs: Sequence[Design],
    rows: Sequence[Row],
    parts: Sequence[Labelled],
    bases: Sequence[Mapping[str, Basis]],
    goals: Goals,
) -> None:
    from explorer.analysis.intervals import differences, intervals_of, operators_note, unmeasured_shares

    headers = [row["preset"] if row["design_id"] is None else f"design {row['design_id']}" for row in rows]

    def table(title: str, among: Sequence[Row], names: Iterable[str], unit: str = "", *, ratios: bool = False) -> None:
        lines = [
            {title: name, **dict(zip(headers, _cells(values, unit or goals.layout[name].unit, ratios), strict=True))}
            for name, values in {name: [row.get(name) for row in among] for name in names}.items()
            if any(value is not None for value in values)
        ]
        if lines:
            say()
            print_rows(lines, list(lines[0]))

    def differing(names: Iterable[str]) -> list[str]:
        return [name for name in names if len({row.get(name) for row in rows}) > 1]

    ranked = [objective.column for objective in goals.objectives]
    labelled = [name for name, model in goals.added.items() if model == "latency_s"]
    verdicts = ["reason", *(["meets_constraints"] if goals.constraints else [])]
    table("result", rows, [*ranked, *verdicts, *goals.derived, *RESULT_NAMES, *labelled], ratios=True)
    intervals, apart = list(map(intervals_of, rows, bases)), differences(designs, rows, bases)
    if names := [name for name in dict.fromkeys([*ranked, *HEADLINES]) if any(name in own for own in intervals)]:
        spans = [
            {"90% interval": name}
            | {
                header: Figure(span_of(own[name], goals.layout[name].unit)) if name in own else None
                for header, own in zip(headers, intervals, strict=True)
            }
            for name in names
        ]
        say()
        print_rows(spans, list(spans[0]))
        say()
    for header, own in zip(headers, apart, strict=True):
        larger, smaller = (
            ", ".join(name for name in names if name in own and own[name].beyond_error == beyond)
            for beyond in (True, False)
        )
        clauses = [f"larger than the error in {larger}"] * bool(larger)
        clauses += [f"within the error in {smaller}"] * bool(smaller)
        if clauses:
            print_wrapped(f"The difference of {header} from {headers[0]} is {', and '.join(clauses)}.", indent="")
    for header, basis in zip(headers, bases, strict=True):
        if unmeasured_shares(basis):
            print_wrapped(f"{header}: {operators_note(basis)}", indent="")
    table("spec sheet", rows, differing(SPEC_NAMES), ratios=True)
    presets = ["preset", *(name for design in designs for name in design.scenario.pool_presets)]
    table("knob", rows, differing([*presets, *(name for design in designs for name in design.scenario.knobs)]))
    for label in parts[0]:
        for key, (title, unit) in PART_TITLES.items():
            each = [own[label][key] for own in parts]
            names = [name for own in each for name in sorted(own, key=own.get, reverse=True)]
            table(f"{label}: {title.lower()}" if label else title.lower(), each, names, unit)


def _cells(values: Sequence[Any], unit: str, ratios: bool) -> list[Figure]:
    """With `ratios`, each after the first also says how many times the first it is."""
    first = values[0] if ratios and type(values[0]) in (int, float) else None
    return [
        Figure(quantity(value, unit) + (f" ({value / first:.3g}x)" if place and first and value is not None else ""))
        for place, value in enumerate(values)
    ]
