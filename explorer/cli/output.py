"""Where text goes: data to stdout, as JSON or CSV for programs, and everything else to stderr."""

from __future__ import annotations

import csv
import json
import math
import sys
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from rich.console import Console

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")  # a spreadsheet would run such a cell
ROWS_AT_ONCE = 10_000


def console(*, stderr: bool = False, width: int | None = None) -> Console:
    """Prints text as it is: names and messages come from users, and may hold [brackets] or :colons:."""
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def say(text: str = "", *, style: str | None = None) -> None:
    """Never breaks a line, so that paths and commands can be copied."""
    console().print(text, style=style, soft_wrap=True)


def tell(text: str, *, style: str | None = None) -> None:
    console(stderr=True).print(text, style=style, soft_wrap=True)


def plain(value: object) -> Any:
    """The value in JSON's own types. NaN, infinities and pandas' missing values become None."""
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {str(name): plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if hasattr(value, "tolist"):  # numpy's arrays and scalars
        return plain(value.tolist())
    return None if type(value).__name__ in ("NAType", "NaTType") else str(value)


def rows_of(frame: pd.DataFrame) -> Iterator[dict[str, Any]]:
    for start in range(0, len(frame), ROWS_AT_ONCE):
        yield from map(plain, frame.iloc[start : start + ROWS_AT_ONCE].to_dict("records"))


def result_rows(table: pa.Table) -> Iterator[dict[str, Any]]:
    for batch in table.to_batches(ROWS_AT_ONCE):
        yield from batch.to_pylist()


def print_json(value: object) -> None:
    print(json.dumps(plain(value), indent=2, allow_nan=False), flush=True)


def print_json_rows(rows: Iterable[Mapping[str, Any]]) -> None:
    """One list, a row to a line, written as it goes: a run may hold millions."""
    sys.stdout.write("[")
    for place, row in enumerate(rows):
        sys.stdout.write(("," if place else "") + "\n" + json.dumps(row, allow_nan=False))
    print("\n]", flush=True)


def print_csv(columns: Iterable[str], rows: Iterable[Mapping[str, Any]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(_inert, columns))
    writer.writerows(map(_inert, row.values()) for row in rows)
    sys.stdout.flush()


def _inert(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell
