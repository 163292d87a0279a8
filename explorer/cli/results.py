"""Commands that question a run's folder."""

from pathlib import Path
from typing import Annotated

import typer

import explorer
from explorer.cli.fronts import print_front
from explorer.cli.options import Csv, Json, RunFolder
from explorer.cli.output import print_csv, print_json, print_json_rows, result_rows, rows_of, say, tell
from explorer.cli.tables import print_rows
from explorer.errors import InputError

FIRST_ROWS = "SELECT * FROM designs ORDER BY design_id LIMIT 10"
MOST_TABLE_ROWS = 200


def query(
    folder: RunFolder,
    sql: Annotated[
        str | None, typer.Argument(metavar="[SQL]", help="A SELECT on the table `designs`.  [default: its first rows]")
    ] = None,
    as_json: Json = False,
    as_csv: Csv = False,
) -> None:
    """Ask a run a question in SQL."""
    _check_one_format(as_json, as_csv)
    frame = explorer.load(folder).query(FIRST_ROWS if sql is None else sql)
    if as_json:
        print_json_rows(rows_of(frame))
    elif as_csv:
        print_csv(frame.columns, rows_of(frame))
    else:
        shown = frame.dropna(axis="columns", how="all") if sql is None else frame
        print_rows(list(rows_of(shown.head(MOST_TABLE_ROWS))), list(shown.columns))
        if len(frame) > MOST_TABLE_ROWS:
            say(f"\nThe first {MOST_TABLE_ROWS} of {len(frame):,} rows. --csv and --json print them all.")
        elif frame.empty:
            say("No rows.")


def pareto(
    folder: RunFolder,
    objectives: Annotated[
        list[str] | None,
        typer.Option("--objective", metavar='"min|max COLUMN"', help="Replaces the sweep's objectives; repeat it."),
    ] = None,
    where: Annotated[
        str | None, typer.Option(metavar="SQL", help="Rank only designs that pass this condition.")
    ] = None,
    as_json: Json = False,
    as_csv: Csv = False,
) -> None:
    """Print a run's Pareto front, or find another in the same designs."""
    from explorer.diagnosis import why_empty
    from explorer.goals import parse_objectives
    from explorer.record import Record

    _check_one_format(as_json, as_csv)
    run = explorer.load(folder)
    front = run.pareto(objectives or None, where)
    if as_json:
        print_json_rows(result_rows(front))
    elif as_csv:
        print_csv(front.columns, result_rows(front))
    elif not front.empty:
        record = Record(run.path)
        ranked = parse_objectives(objectives, record.is_number) if objectives else record.objectives
        say(f"{len(front):,} on the front of {', '.join(map(str, ranked))}", style="bold")
        print_front(record, front, ranked, most_rows=MOST_TABLE_ROWS)
    if front.empty:
        (tell if as_json or as_csv else say)(why_empty(run))


def plot(
    folder: RunFolder,
    x: Annotated[str | None, typer.Option("-x", metavar="COLUMN", help="[default: the first objective]")] = None,
    y: Annotated[str | None, typer.Option("-y", metavar="COLUMN", help="[default: the next objective]")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="A png, svg or pdf.  [default: in DIR]")] = None,
    as_json: Json = False,
) -> None:
    """Draw a run's designs, its front and the real chips."""
    path = explorer.load(folder).plot(x, y, out)
    if as_json:
        print_json({"path": path})
    else:
        say(str(path))


def _check_one_format(as_json: bool, as_csv: bool) -> None:
    if as_json and as_csv:
        raise InputError("--json and --csv are two formats for the same rows. Give one.")
