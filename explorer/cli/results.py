"""Commands that question a run's folder."""

from pathlib import Path
from typing import Annotated, Any

import typer

import explorer
from explorer.cli.options import (
    Csv,
    Json,
    Objectives,
    RunFolder,
    TrustCode,
)
from explorer.cli.output import print_csv, print_json, print_json_rows, result_rows, rows_of, say, tell
from explorer.cli.tables import print_grid, print_page
from explorer.inputs.errors import InputError
from explorer.progress import working
from explorer.views.page import Grid, Page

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
    _check_one_format(as_json, as_csv)
    with explorer.load(folder).stream(FIRST_ROWS if sql is None else sql) as answer:
        frame, rows = answer.head, (row for frame in answer.frames() for row in rows_of(frame))
        if as_json:
            print_json_rows(rows)
            return
        if as_csv:
            print_csv(frame.columns, rows)
            return
        shown = frame.dropna(axis="columns", how="all") if sql is None else frame
        print_grid(Grid(list(rows_of(shown.head(MAX_TABLE_ROWS))), list(shown.columns)))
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
    _check_one_format(as_json, as_csv)
    run = explorer.load(folder, trust_code=trust_code)
    front = run.front(objectives or None, where, within=within, smallest=smallest, confidence=with_confidence)
    page = Page() if as_json or as_csv else front.page
    if as_json:
        print_json_rows(result_rows(front.rows))
    elif as_csv:
        print_csv(front.rows.column_names, result_rows(front.rows))
    print_page(page)
    if (as_json or as_csv) and (cause := front.why_empty):
        tell(cause)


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
    with working("report"):
        path = explorer.load(folder, trust_code=trust_code).report(out, budget_s=budget_s)
    _print_path(path, as_json)


def _print_path(path: Path, as_json: bool) -> None:
    if as_json:
        print_json({"path": path})
    else:
        say(str(path))


def _check_one_format(as_json: bool, as_csv: bool) -> None:
    if as_json and as_csv:
        raise InputError("--json and --csv are two formats for the same rows. Give one.")
