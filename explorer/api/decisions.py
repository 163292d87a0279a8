"""Questions about a few designs: where their time goes, what would change them, and how they differ."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from archmodels.workloads.operators import Workload
from explorer.analysis.inquiry import Case, Inquiry, column_of
from explorer.analysis.intervals import differences
from explorer.analysis.step_timeline import step_slices
from explorer.analysis.steps import VERDICT, knob_steps
from explorer.analysis.timeline import timeline_path, write_timeline
from explorer.api.inquiries import Presets, of_settings
from explorer.api.runs import Run, is_run, load
from explorer.api.table import Table
from explorer.engine.breakdown import TOTALS
from explorer.engine.design import each_workload
from explorer.engine.evaluator import cpu_by_default
from explorer.inputs.errors import InputError
from explorer.inputs.paths import PathLike, user_path
from explorer.progress import counted, step, working
from explorer.views.comparison import HEADLINES, comparison_page
from explorer.views.designs import show_explanation, show_result, title
from explorer.views.page import Page

MAX_DESIGNS_SHOWN = 8  # more show as the DataFrame that they are
OF_A_DESIGN = ("design_id", "preset")
OF_AN_OPERATOR = (
    *("workload", "name", "kind", "stage", "part", "unit", "latency_s", "busy_s", "energy_j"),
    *("ops_per_s", "ops_per_byte", "shape", "tile"),
)
OF_A_PART = ("workload", "column", "component", "value", "share")
OF_A_STEP = ("knob", "owner", "direction", "from", "to")


@working("breakdown")
@cpu_by_default()
def breakdown(
    preset: Presets,
    workload: PathLike | Workload,
    /,
    *,
    device: str = "auto",
    compile: str = "auto",
    calibration: PathLike | None = None,
    numerical_error: bool = False,
    **knobs: object,
) -> Table:
    """A row for each operator, collective and wait of the designs that `evaluate` would give.

    A design's rows add up to its `latency_s` and its `energy_j`. `.parts` has its time by unit, and its energy, area
    and cost by component.
    """
    cases, page = of_settings(preset, workload, knobs, device, compile, calibration, numerical_error).cases, Page()
    for case in cases:
        show_result(page, case, knobs)
    rows = (
        _identity(case) | {"workload": label or None} | operator
        for case in cases
        for label, own in case.breakdowns.items()
        for operator in own["operators"]
    )
    details = [_details(case) | _identity(case) for case in cases]
    return _table(rows, [*OF_A_DESIGN, *OF_AN_OPERATOR], details, page, cases)


@working("explain")
@cpu_by_default()
def explain(
    preset: Presets,
    workload: PathLike | Workload,
    /,
    *,
    objectives: Sequence[str] | None = None,
    out: PathLike | None = None,
    timeline: PathLike | None = None,
    device: str = "auto",
    compile: str = "auto",
    calibration: PathLike | None = None,
    numerical_error: bool = False,
    **knobs: object,
) -> Table:
    """A row for one step down, and one step up, in each lever of the designs that `evaluate` would give.

    Each of the `objectives`, such as "max tokens_per_s", has a column for its new value and one for its change.
    `out` is a roofline to draw, and `timeline` a file to write one step to, for Perfetto.
    """
    inquiry = of_settings(preset, workload, knobs, device, compile, calibration, numerical_error, objectives)
    return explained(inquiry, out, timeline)


@cpu_by_default()
def explained(inquiry: Inquiry, out: PathLike | None, timeline: PathLike | None) -> Table:
    trace, cases, page = timeline_path(timeline), inquiry.cases, Page()
    files, details, rows = _written(cases, None if out is None else user_path(out), trace), [], []
    if trace and "Timeline" not in files:
        page.warnings.append(f"{trace} was not written: an infeasible design has no step.")
    ranked = [objective.column for objective in inquiry.goals.objectives]
    for case in counted(cases, "designs") if len(cases) > 1 else cases:
        steps = knob_steps(case.asked, case.row, inquiry.goals, inquiry.axes, inquiry.engine)
        trust, notes = inquiry.trust(case)
        show_explanation(page, inquiry, case, steps, notes, files)
        written = {"picture": files.get("Roofline"), "timeline": files.get("Timeline")}
        details.append(_details(case) | {"steps": steps, "trust": trust} | written)
        rows += [
            _identity(case)
            | {name: each[name] for name in (*OF_A_STEP, *VERDICT)}
            | each["objectives"]
            | {f"{name}_change": change for name, change in each["changes"].items()}
            | {"best_rate_change": each.get("best_rate", {}).get("change")}
            for each in steps
        ]
    columns = [*OF_A_DESIGN, *OF_A_STEP, *(f"{name}_change" for name in ranked), *ranked]
    columns += ["best_rate_change"] * any(row["best_rate_change"] is not None for row in rows)
    return _table(rows, [*dict.fromkeys([*columns, *VERDICT])], details, page, cases)


def _written(cases: Sequence[Case], picture: Path | None, trace: Path | None) -> dict[str, Path]:
    """Of the feasible designs, where there are any."""
    titled = {
        f"{label}: " * bool(label) + title(case) + f", design {case.design_id}" * (len(cases) > 1): (case, label)
        for case in cases
        for label in case.breakdowns
        if case.breakdowns[label]["operators"]
    }
    files = {}
    if picture and titled:
        with step("roofline"):
            from explorer.plot.roofline import draw_rooflines  # Matplotlib is slow to import

            draw_rooflines({name: case.shown_breakdowns[label] for name, (case, label) in titled.items()}, picture)
        files["Roofline"] = picture
    if trace and titled:
        needed = ("latency_s", "ttft_s", "tpot_s", "serving", "memory_kind")
        steps = {
            name: step_slices(each_workload(case.chosen)[label], {x: column_of(case.row, label, x) for x in needed})
            for name, (case, label) in titled.items()
        }
        write_timeline(steps, trace)
        files["Timeline"] = trace
    return files


@working("compare")
@cpu_by_default()
def compare(
    preset: Presets | Run,
    workload: PathLike | Workload | Run,
    /,
    *,
    device: str = "auto",
    compile: str = "auto",
    calibration: PathLike | None = None,
    numerical_error: bool = False,
    **knobs: object,
) -> Table:
    """The rows that `evaluate` would give, with each main result's interval and its ratio to the first design's.

    Given two runs, or their folders, it is `Run.compare`.
    """
    if not (isinstance(preset, Run) or isinstance(workload, Run) or (is_run(preset) and is_run(workload))):
        return compared(of_settings(preset, workload, knobs, device, compile, calibration, numerical_error))
    if knobs or calibration:
        raise InputError("two runs are compared as they are stored, so leave out the knobs and the calibration.")
    first, second = (each if isinstance(each, Run) else load(each) for each in (preset, workload))  # type: ignore[arg-type]
    return first.compare(second)


@cpu_by_default()
def compared(inquiry: Inquiry) -> Table:
    cases, ranked = inquiry.cases, [objective.column for objective in inquiry.goals.objectives]
    apart = differences(*zip(*((case.asked, case.row, case.bases) for case in cases), strict=True))
    details = [
        _details(case) | {"differences": {name: each._asdict() for name, each in own.items()}}
        for case, own in zip(cases, apart, strict=True)
    ]
    first, rows = cases[0].row, []
    names = [name for name in dict.fromkeys([*ranked, *HEADLINES]) if any(case.row[name] for case in cases)]
    for case, own in zip(cases, apart, strict=True):
        row, intervals = _identity(case), case.intervals
        for name in names:
            value, (low, high) = case.row[name], intervals.get(name, (None, None))
            row |= {name: value, f"{name}_ratio": value / first[name] if value and first[name] else None}
            if any(name in each.intervals for each in (cases[0], case)):
                row |= {f"{name}_low": low, f"{name}_high": high}
                row[f"{name}_beyond_error"] = own[name].beyond_error if name in own else None
        rows.append(row | {name: value for name, value in case.row.items() if name not in row})
    return _table(rows, None, details, comparison_page(cases, apart, inquiry.goals), cases)


def _identity(case: Case) -> dict[str, Any]:
    return {"design_id": case.design_id, "preset": case.row["preset"]}


def _details(case: Case) -> dict[str, Any]:
    """What `--json` prints of a design: its row, and beside that its breakdown or those of its workloads."""
    return {**case.row, **(case.breakdowns.get("") or {"workloads": case.breakdowns}), "intervals": case.intervals}


def _table(rows: Any, columns: list[str] | None, details: Any, page: Page, cases: Sequence[Case]) -> Table:
    table = Table.of(rows, columns, details, page)
    table.shows_page = len(cases) <= MAX_DESIGNS_SHOWN
    table.parts = pd.DataFrame(list(_parts(cases)), columns=[*OF_A_DESIGN, *OF_A_PART])
    return table


def _parts(cases: Sequence[Case]) -> Iterator[Mapping[str, Any]]:
    for case in cases:
        for label, own in case.breakdowns.items():
            for key, column in TOTALS.items():
                for name, value in own[key].items():
                    part = (label or None, column, name, value, value / sum(own[key].values()))
                    yield _identity(case) | dict(zip(OF_A_PART, part, strict=True))
