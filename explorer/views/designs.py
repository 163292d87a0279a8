"""One chip, one workload, or one running the other."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from explorer.analysis.break_even import Solution
from explorer.analysis.inquiry import Case, Inquiry
from explorer.analysis.intervals import operators_note
from explorer.analysis.steps import keeps_choices
from explorer.analysis.trust import bottleneck_note
from explorer.engine.design import title_of
from explorer.views.breakdowns import show_breakdowns, show_steps
from explorer.views.page import Page
from explorer.views.rows import RESULT_NAMES, SPEC_NAMES, show_knobs, show_section, show_verdict

Row = Mapping[str, Any]
POOL_TITLES = {"prefill_preset": "prefill", "ffn_preset": "feed-forward layers"}


def chip_page(sheet: Row, knobs: Collection[str], given: Collection[str]) -> Page:
    page = Page()
    page.heading(f"{sheet['preset']} ({sheet['family']})")
    show_verdict(page, sheet)
    show_section(page, "Spec sheet", sheet, SPEC_NAMES)
    show_knobs(page, sheet, knobs, given)
    return page


def workload_page(summary: Row) -> Page:
    page, totals = Page(), {name: value for name, value in summary.items() if isinstance(value, str | int)}
    page.pairs({name: f"{value:,.0f}" if isinstance(value, int) else value for name, value in totals.items()})
    page.say()
    if summary["operators"]:
        page.table(summary["operators"])
    else:
        page.say("It only sends data between chips, so it has no operators.")
    return page


def title(case: Case) -> str:
    row = case.row
    design = "" if row["design_id"] is None else f", design {row['design_id']}"
    return f"{title_of(case.asked.scenario.workload.name)} on {row['preset']}{_other_pools(case)}{design}"


def _other_pools(case: Case) -> str:
    chips = {name: case.row[name] for name in case.asked.scenario.pool_presets if case.row.get(name)}
    return "".join(f", with its {POOL_TITLES[name]} on {chip}" for name, chip in chips.items())


def _show_knobs(page: Page, case: Case, first: Collection[str]) -> None:
    scenario = case.asked.scenario
    show_knobs(page, case.row, [*scenario.pool_presets, *scenario.knobs], first)


def show_result(page: Page, case: Case, given: Collection[str]) -> None:
    row = case.row
    page.heading(f"{case.asked.scenario.workload.name} on {row['preset']} ({row['family']}){_other_pools(case)}")
    show_verdict(page, row)
    show_section(page, "Result", row, RESULT_NAMES, case.intervals)
    if case.bases:
        page.wrap(operators_note(case.bases), indent="  ")
    show_section(page, "Spec sheet", row, SPEC_NAMES)
    _show_knobs(page, case, given)
    page.parts_start = len(page.blocks)
    show_breakdowns(page, case.shown_breakdowns)


def solution_page(found: Solution, case: Case, vary: str, until: str, given: Collection[str], largest: bool) -> Page:
    page, row = Page(), case.row
    page.heading(f"{vary}={row[vary]} is the {'largest' if largest else 'least'} value at which {until}")
    if not found.is_exact:
        beyond = "larger" if largest else "smaller"
        page.wrap(f"There are too many {beyond} values to try all. It is the best of {found.tried:,} across the range.")
    page.wrap(f"{bottleneck_note([row])} {operators_note(case.bases)}")
    show_section(page, "Result", row, RESULT_NAMES, case.intervals)
    show_section(page, "Spec sheet", row, SPEC_NAMES)
    _show_knobs(page, case, {vary, *given})
    return page


def show_explanation(
    page: Page, inquiry: Inquiry, case: Case, steps: Sequence[Row], notes: Sequence[str], files: Mapping[str, Path]
) -> None:
    page.heading(title(case))
    show_verdict(page, case.row)
    results = dict.fromkeys([*(objective.column for objective in inquiry.goals.objectives), *RESULT_NAMES])
    show_section(page, "Result", case.row, results, case.intervals)
    _show_knobs(page, case, inquiry.axes)
    show_breakdowns(page, case.shown_breakdowns)
    if keeps_choices(case.asked):
        page.say()
        note = "Each step keeps what auto chose, so that no jump of the batch or the plan hides its own effect."
        best = " The column of the best rate lets the batch follow, as far as the limits allow."
        page.wrap(note + best * any("best_rate" in step for step in steps))
    for owner in ("chip", "system", "workload"):
        show_steps(page, f"One step in each knob of the {owner}", [s for s in steps if s["owner"] == owner], case.row)
    if notes:
        page.heading("How far to trust it")
        for note in notes:
            page.wrap(note, indent="  ")
    if files:
        page.say("".join(f"\n{role}: {path}" for role, path in files.items()))
