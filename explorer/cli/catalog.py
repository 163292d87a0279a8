"""Commands that say what there is to choose from."""

from typing import Annotated

import typer

import explorer
from explorer.api.catalog import LISTS
from explorer.cli.options import (
    Json,
)
from explorer.cli.tables import print_answer


def list_names(kind: Annotated[str, typer.Argument(metavar="|".join(LISTS))], as_json: Json = False) -> None:
    """List the presets, workloads, software profiles, sweeps or metrics."""
    entries = explorer.names(kind)
    print_answer(entries.page, entries, as_json)


def knobs(
    name: Annotated[str, typer.Argument(metavar="PRESET_OR_WORKLOAD")],
    every: Annotated[bool, typer.Option("--all", help="Every knob, with its range and its whole meaning.")] = False,
    as_json: Json = False,
) -> None:
    """List the knobs of a preset or workload."""
    entries = explorer.knobs(name, every=every)
    print_answer(entries.page, entries, as_json)
