"""Commands that question a run's folder."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import explorer
from explorer.cli.fronts import print_front
from explorer.cli.options import Csv, Json, Objectives, RunFolder, TrustCode
from explorer.cli.output import print_csv, print_json, print_json_rows, result_rows, rows_of, say, tell
from explorer.cli.tables import print_rows
from explorer.inputs.errors import InputError
from explorer.inputs.paths import user_path

if TYPE_CHECKING:
    import pyarrow as pa

    from explorer.results.objectives import Objective
    from explorer.results.record import Record

FIRST_ROWS = "SELECT * FROM designs ORDER BY design_id LIMIT 10"
MAX_TABLE_ROWS = 200

Limits = Annotated[tuple[float, float] | None, typer.Option(metavar="LOW HIGH", help="The axis's ends, in its unit.")]


def query(
    folder: RunFolder,
    sql: Annotated[
        str | None,
        typer.Argument(metavar="[SQL]", help="A SELECT or PIVOT on the table `designs`.  [default: its first rows]"),
    ] = None,
    as_json: Json = False,
    as_csv: Csv = False,
) -> None:
    """Ask a run a question in SQL."""
    from explorer.api.runs import open_run
    from explorer.results.sql import Answer, select

    _check_one_format(as_json, as_csv)
    with select(open_run(folder).store, FIRST_ROWS if sql is None else sql) as result:
        answer = Answer(result)
        frame, rows = answer.head, (row for frame in answer.frames() for row in rows_of(frame))
        if as_json:
            print_json_rows(rows)
            return
        if as_csv:
            print_csv(frame.columns, rows)
            return
        shown = frame.dropna(axis="columns", how="all") if sql is None else frame
        print_rows(list(rows_of(shown.head(MAX_TABLE_ROWS))), list(shown.columns))
        if len(frame) > MAX_TABLE_ROWS:
            say(f"\nThe first {MAX_TABLE_ROWS} of {answer.count():,} rows. --csv and --json print them all.")
        elif frame.empty:
            say("No rows.")


def pareto(
    folder: RunFolder,
    objectives: Objectives = None,
    where: Annotated[
        str | None, typer.Option(metavar="SQL", help="Rank only designs that pass this condition.")
    ] = None,
    within: Annotated[
        str | None, typer.Option(metavar="5%", help="With --smallest: how near the best a design must be.")
    ] = None,
    smallest: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Of the designs that near, print the one with the least.")
    ] = None,
    with_confidence: Annotated[
        bool, typer.Option("--confidence", help="Add intervals, and each design's chance of staying on the front.")
    ] = False,
    trust_code: TrustCode = False,
    as_json: Json = False,
    as_csv: Csv = False,
) -> None:
    """Print a run's Pareto front, or find another in the same designs."""
    from explorer.analysis.diagnosis import why_empty
    from explorer.analysis.near_best import near_best, parse_margin
    from explorer.api.runs import front_by, open_run
    from explorer.results.objectives import Objective, find_number_column, parse_objectives

    _check_one_format(as_json, as_csv)
    if (within is None) != (smallest is None):
        raise InputError("--within and --smallest go together, as in: --within 5% --smallest cost_usd")
    record, margin = open_run(folder, trust_code), None
    ranked = parse_objectives(objectives, record.is_number) if objectives else record.objectives
    if within is None or smallest is None:
        front = front_by(record, objectives or None, where)
        heading = f"{len(front):,} on the front of {', '.join(map(str, ranked))}"
    else:
        margin, column = parse_margin(within), find_number_column(smallest, record.is_number, "--smallest")
        near = [objective for objective in ranked if objective.column != column][: None if objectives else 1]
        if not near:
            raise InputError(f"{column} is the only objective. Name what must be nearly the best with --objective.")
        front = near_best(record, near, margin, column, where)
        heading = f"least {column} within {100 * margin:g}% of the best {', '.join(o.column for o in near)}"
        ranked = (*near, Objective("min", column))
        if not len(front) and record.counts().meeting_constraints:
            (tell if as_json or as_csv else say)(f"No design has the {heading}. Widen --within or --where.")
        heading = f"The {heading}" + (" in each group" if record.group_by else "")
    added: list[str] = []
    if with_confidence and len(front):
        if smallest:
            raise InputError("--confidence judges a front, and --smallest picks single designs. Give one.")
        front, added = _with_confidence(record, front, ranked)

    if as_json:
        print_json_rows(result_rows(front))
    elif as_csv:
        print_csv(front.column_names, result_rows(front))
    elif len(front):
        say(heading, style="bold")
        print_front(
            record,
            front,
            ranked,
            max_rows=MAX_TABLE_ROWS,
            added=added,
            where=where,
            within=margin,
        )
    if not len(front) and not (smallest and record.counts().meeting_constraints):
        (tell if as_json or as_csv else say)(why_empty(record))


def _with_confidence(record: Record, front: pa.Table, objectives: tuple[Objective, ...]) -> tuple[pa.Table, list[str]]:
    import pyarrow as pa

    from explorer.analysis.confidence import confidence
    from explorer.analysis.stored_designs import StoredDesigns

    run = StoredDesigns(record)
    designs = [run.design(row) for row in result_rows(front)]
    columns = confidence(front.to_pandas(), designs, replace(run.goals, objectives=objectives))
    for name in columns.columns:
        front = front.append_column(name, pa.array(columns[name], from_pandas=True))
    return front, columns.columns.tolist()


def plot(
    folder: RunFolder,
    x: Annotated[str | None, typer.Option("-x", metavar="COLUMN", help="[default: the first objective]")] = None,
    y: Annotated[str | None, typer.Option("-y", metavar="COLUMN", help="[default: the next objective]")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="A png, svg or pdf.  [default: in DIR]")] = None,
    color: Annotated[str | None, typer.Option(metavar="COLUMN", help="Colour the designs by this column.")] = None,
    xlim: Limits = None,
    ylim: Limits = None,
    every: Annotated[bool, typer.Option("--all", help="Frame every design, and not only the front.")] = False,
    labels: Annotated[
        list[int] | None,
        typer.Option(
            "--label", metavar="DESIGN_ID", help="Name this design; repeat it.  [default: a few of the front]"
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Draw a run's designs, its front and the real chips."""
    view: dict[str, Any] = {"color": color, "xlim": xlim, "ylim": ylim, "frame": "all" if every else "front"}
    _print_path(explorer.load(folder).plot(x, y, out, labels=labels, **view), as_json)


def report(
    folder: RunFolder,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="[default: DIR/report.html]")] = None,
    budget_s: Annotated[
        float | None,
        typer.Option("--budget", metavar="SECONDS", help="The time for breakdowns and confidence.  [default: 18]"),
    ] = None,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Write a run as one interactive HTML file, which works offline."""
    from explorer.report.page import write_report
    from explorer.results.record import Record

    _print_path(write_report(Record(user_path(folder), trust_code), out and user_path(out), budget_s), as_json)


def _print_path(path: Path, as_json: bool) -> None:
    if as_json:
        print_json({"path": path})
    else:
        say(str(path))


def _check_one_format(as_json: bool, as_csv: bool) -> None:
    if as_json and as_csv:
        raise InputError("--json and --csv are two formats for the same rows. Give one.")
