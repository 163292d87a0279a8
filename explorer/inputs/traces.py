"""A `trace` file: the ids that each sample looks up in each table."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from numpy.typing import NDArray

from archmodels.workloads.knobs import BATCH
from archmodels.workloads.sparse.features import Features
from archmodels.workloads.sparse.trace import MAX_ROWS, Trace
from explorer.inputs import parquet
from explorer.inputs.delimited import check_columns, read_table
from explorer.inputs.errors import advice, refusal
from explorer.inputs.sheet import Sheet
from explorer.inputs.tables import MAX_TABLES, Tables

MAX_IDS = int(BATCH.high)  # so that a trace's samples are always a legal batch
MAX_TEXT_BYTES = 100_000_000
COLUMNS = ("sample", "table", "id")
ALIASES = {"sample_id": "sample", "table_id": "table", "table_name": "table"}


class _Lookups(NamedTuple):
    sheet: Sheet  # with a row for each id
    sample: NDArray[np.int64]
    table: NDArray[np.int64]  # places among `names`
    names: list[str] | None  # an array's one table has none


def read_trace(path: Path, tables: Tables | None) -> Features:
    """With no `tables`, each table that the trace names ends at its largest id."""
    sheet, sample, table, names = _read_array(path) if path.suffix.lower() == ".npy" else _read_columns(path)
    ids = sheet.whole_numbers("id", 0, MAX_ROWS - 1)
    if tables is None:
        order = sorted(names or [""], key=lambda name: (len(name) if name.isdecimal() else 0, name))
        table = np.array([order.index(name) for name in names or order])[table]
        largest = np.zeros(len(order), dtype=np.int64)
        np.maximum.at(largest, table, ids)
        features = Features(tuple((largest + 1).tolist()), ())
    else:
        table, features = _match(sheet, table, names, tables), tables.features
        outside = ids >= np.array(features.rows)[table]
        if outside.any():
            first = int(np.argmax(outside))
            name, rows = tables.names[table[first]], features.rows[table[first]]
            raise sheet.refuse(
                first, f"id = {ids[first]} is outside table {name!r}, which has ids 0 to {rows - 1} in {tables.path}."
            )
    numbers, sample = np.unique(sample, return_inverse=True)
    trace = Trace.of(torch.from_numpy(sample), torch.from_numpy(table), torch.from_numpy(ids), len(numbers))
    ids_per_sample = np.bincount(table, minlength=len(features.rows)) / len(numbers)
    return replace(features, ids_per_sample=tuple(ids_per_sample.tolist()), trace=trace)


def _match(sheet: Sheet, table: NDArray[np.int64], names: list[str] | None, tables: Tables) -> NDArray[np.int64]:
    """Each id's table by its place in the tables file."""
    if names is None:
        if len(tables.names) > 1:
            raise refusal(
                str(sheet.path),
                f"an .npy trace is for one table, but {tables.path} has {len(tables.names)}. "
                "Write the trace as Parquet or CSV, with sample, table and id.",
            )
        return table
    known = tables.names
    if all(name.isdecimal() for name in names) and not any(name.isdecimal() for name in known):
        known = [str(number) for number in range(len(known))]
    for code, name in enumerate(names):
        if name not in known:
            cause = f"there is no table {name!r} in {tables.path}. {advice(name, known)}"
            raise sheet.refuse(int(np.argmax(table == code)), cause)
    return np.array([known.index(name) for name in names], dtype=np.int64)[table]


def _read_columns(path: Path) -> _Lookups:
    if path.suffix.lower() in parquet.SUFFIXES:
        sheet = _read_parquet(path)
    else:
        sheet = read_table(path, COLUMNS, aliases=ALIASES, max_bytes=MAX_TEXT_BYTES)
        _check_size(path, len(sheet.cells))
    if (count := sheet.cells["table"].nunique()) > MAX_TABLES:
        raise refusal(str(path), f"names {count:,} tables, past the limit of {MAX_TABLES:,}.")
    return _Lookups(sheet, sheet.whole_numbers("sample"), *sheet.labels("table"))


def _read_parquet(path: Path) -> Sheet:
    def wanted(fields: dict[str, pa.Field], names: list[str], rows: int) -> tuple[str, ...]:
        _check_size(path, rows)
        check_columns(names, COLUMNS, str(path))
        for field in (fields[name] for name in COLUMNS):
            if pa.types.is_nested(field.type):
                raise refusal(str(path), f"{field.name} holds {field.type}. Give each id a row of its own.")
        return COLUMNS

    return parquet.read_parquet(path, ALIASES, wanted)


def _read_array(path: Path) -> _Lookups:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError) as error:
        raise refusal(str(path), f"cannot be read as an array that numpy.save wrote: {error}.") from None
    if array.ndim not in (1, 2) or array.dtype.kind not in "iuf":
        raise refusal(
            str(path),
            f"holds {array.dtype} in {array.ndim} dimensions. "
            "It must hold numbers: 1-D with one id a sample, or 2-D with a row of ids for each sample.",
        )
    _check_size(path, array.size)
    sample = np.arange(array.size) // (array.size // len(array))
    ids = np.array(array, dtype=f"{array.dtype.kind}8").ravel()
    return _Lookups(Sheet(path, pd.DataFrame({"id": ids}, index=sample + 1), "row"), sample, 0 * sample, None)


def _check_size(path: Path, ids: int) -> None:
    if not ids:
        raise refusal(str(path), "holds no ids.")
    if ids > MAX_IDS:
        raise refusal(str(path), f"has {ids:,} ids, past the limit of {MAX_IDS:,}. Keep the samples of one batch.")
