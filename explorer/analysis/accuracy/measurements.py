"""Files of measurements: each row names a preset, a workload, knobs, a metric and its measured value."""

import difflib
import logging
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from archmodels import registry
from archmodels.registry import OF_POOLS
from explorer.catalog.settings import POOL_PRESETS
from explorer.inputs.delimited import read_table
from explorer.inputs.errors import InputError, advice, refusal
from explorer.inputs.sheet import GROUPED, label

REQUIRED = ("preset", "workload", "metric", "measured")
LABELS = ("source", "note")
PART = "part"
KNOBS = registry.KNOBS | OF_POOLS
DECIMAL_COMMA = re.compile(r"\d*,\d+(e[-+]?\d+)?", re.IGNORECASE)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Measurement:
    path: Path
    line: int
    cells: Mapping[str, str]  # those that are not blank
    measured: float

    @property
    def knobs(self) -> dict[str, str]:
        return {name: text for name, text in self.cells.items() if name in KNOBS or name in POOL_PRESETS}

    def label(self, column: str) -> str:
        """A cell in one spelling; empty where it is blank."""
        return label(self.cells.get(column, ""))


def read_measurements(paths: Sequence[Path], only: Sequence[str] = (), skip: Sequence[str] = ()) -> list[Measurement]:
    """In the files' order. `only` and `skip` hold COLUMN=VALUE; several values for one column are alternatives."""
    rows = [row for path in paths for row in _read_file(path)]
    wanted, unwanted = _conditions(only, rows), _conditions(skip, rows)
    rows = [
        row
        for row in rows
        if all(row.label(column) in values for column, values in wanted.items())
        and not any(row.label(column) in values for column, values in unwanted.items())
    ]
    if not rows:
        raise InputError("--only and --skip leave no rows.")
    return rows


def find_column(name: str, rows: Sequence[Measurement]) -> str:
    columns = dict.fromkeys(column for row in rows for column in row.cells)
    if name.strip().lower() not in columns:
        raise InputError(f"the measurements have no values in a column {name!r}. {advice(name, columns)}")
    return name.strip().lower()


def _conditions(given: Sequence[str], rows: Sequence[Measurement]) -> dict[str, set[str]]:
    conditions: dict[str, set[str]] = {}
    for condition in given:
        name, equals, value = condition.partition("=")
        if not equals:
            raise InputError(f"{condition!r} is not COLUMN=VALUE. Write it as in source=my-lab")
        column = find_column(name, rows)
        held = dict.fromkeys(row.label(column) for row in rows)
        if label(value) not in held:
            raise InputError(f"no row has {column} = {value!r}. {advice(value, held)}")
        conditions.setdefault(column, set()).add(label(value))
    return conditions


def _read_file(path: Path) -> list[Measurement]:
    table = read_table(path, REQUIRED).cells
    for name in table.columns:
        if name not in (*REQUIRED, PART, *LABELS, *KNOBS, *POOL_PRESETS):
            if close := difflib.get_close_matches(name, KNOBS, n=1, cutoff=0.8):
                raise refusal(str(path), f"the column {name!r} is not a knob. Did you mean {close[0]!r}?")
            log.warning("%s: the column %r is not a knob, so it changes no prediction.", path, name)
    rows = []
    for line, record in zip(table.index, table.to_dict("records"), strict=True):
        place = f"{path}, line {line}"
        cells = {str(name): _plain(str(name), text, place) for name, text in record.items() if text}
        for name in REQUIRED:
            if name not in cells:
                raise refusal(place, f"{name} is missing.")
        rows.append(Measurement(path, int(line), cells, _measured(cells["measured"], place)))
    return rows


def _plain(column: str, text: str, place: str) -> str:
    """A number with a decimal point, whichever mark the file uses."""
    kind = "float" if column == "measured" else KNOBS[column].kind if column in KNOBS else "word"
    if kind not in ("int", "float"):
        return text
    if GROUPED.fullmatch(text) and (kind == "int" or "." not in text):
        raise refusal(
            place, f"{column} = {text} may have a thousands separator. Write it with none, as in 12288 or 1.25."
        )
    return text.replace(",", ".") if DECIMAL_COMMA.fullmatch(text) else text


def _measured(text: str, place: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 < number < math.inf:
        raise refusal(place, f"measured = {text[:40]!r} must be a number above 0, in base SI units and with no unit.")
    return number
