"""Designs side by side: a column for each, and a line for whatever tells them apart."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from explorer.analysis.inquiry import Case
from explorer.analysis.intervals import Difference, operators_note, unmeasured_shares
from explorer.catalog.units import quantity, with_named_dram
from explorer.sweep.goals import Goals
from explorer.views.breakdowns import PART_TITLES
from explorer.views.page import Figure, Page
from explorer.views.rows import RESULT_NAMES, SPEC_NAMES, span_of

Row = Mapping[str, Any]
HEADLINES = ("latency_s", "ttft_s", "tpot_s", "tokens_per_s", "energy_j", "usd_per_million_tokens")


def comparison_page(cases: Sequence[Case], apart: Sequence[Mapping[str, Difference]], goals: Goals) -> Page:
    rows, scenarios = [with_named_dram(case.row) for case in cases], [case.asked.scenario for case in cases]
    page = Page()
    page.heading(scenarios[0].workload.name)
    headers = [row["preset"] if row["design_id"] is None else f"design {row['design_id']}" for row in rows]
    counts = Counter(headers)
    headers = [header + f" #{place}" * (counts[header] > 1) for place, header in enumerate(headers)]

    def table(title: str, among: Sequence[Row], names: Iterable[str], unit: str = "", *, ratios: bool = False) -> None:
        lines = [
            {title: name, **dict(zip(headers, _cells(values, unit or goals.layout[name].unit, ratios), strict=True))}
            for name, values in {name: [row.get(name) for row in among] for name in names}.items()
            if any(value is not None for value in values)
        ]
        if lines:
            page.say()
            page.table(lines)

    def differing(names: Iterable[str]) -> list[str]:
        return [name for name in names if len({row.get(name) for row in rows}) > 1]

    ranked = [objective.column for objective in goals.objectives]
    labelled = [name for name, model in goals.added.items() if model == "latency_s"]
    verdicts = ["reason", *(["meets_constraints"] if goals.constraints else [])]
    table("result", rows, [*ranked, *verdicts, *goals.derived, *RESULT_NAMES, *labelled], ratios=True)
    intervals = [case.intervals for case in cases]
    if names := [name for name in dict.fromkeys([*ranked, *HEADLINES]) if any(name in own for own in intervals)]:
        spans = [
            {"90% interval": name}
            | {
                header: Figure(span_of(own[name], goals.layout[name].unit)) if name in own else None
                for header, own in zip(headers, intervals, strict=True)
            }
            for name in names
        ]
        page.say()
        page.table(spans)
        page.say()
    for header, own in zip(headers, apart, strict=True):
        larger, smaller = (
            ", ".join(name for name in names if name in own and own[name].beyond_error == beyond)
            for beyond in (True, False)
        )
        clauses = [f"larger than the error in {larger}"] * bool(larger)
        clauses += [f"within the error in {smaller}"] * bool(smaller)
        if clauses:
            page.wrap(f"The difference of {header} from {headers[0]} is {', and '.join(clauses)}.")
    for header, case in zip(headers, cases, strict=True):
        if unmeasured_shares(case.bases):
            page.wrap(f"{header}: {operators_note(case.bases)}")
    table("spec sheet", rows, differing(SPEC_NAMES), ratios=True)
    presets = ["preset", *(name for scenario in scenarios for name in scenario.pool_presets)]
    table("knob", rows, differing([*presets, *(name for scenario in scenarios for name in scenario.knobs)]))
    for label in cases[0].breakdowns:
        for key, (title, unit) in PART_TITLES.items():
            each = [case.shown_breakdowns[label][key] for case in cases]
            names = [name for own in each for name in sorted(own, key=own.get, reverse=True)]
            table(f"{label}: {title.lower()}" if label else title.lower(), each, names, unit)
    return page


def _cells(values: Sequence[Any], unit: str, ratios: bool) -> list[Figure]:
    """With `ratios`, each after the first also says how many times the first it is."""
    first = values[0] if ratios and type(values[0]) in (int, float) else None
    return [
        Figure(quantity(value, unit) + (f" ({value / first:.3g}x)" if place and first and value is not None else ""))
        for place, value in enumerate(values)
    ]
