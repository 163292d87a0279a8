"""A `requests` file: when each request came, how long it was, and perhaps the ids of its prompt's blocks."""

import re
from bisect import bisect_left
from codecs import BOM_UTF8
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json as pa_json
from numpy.typing import NDArray

from archmodels.workloads.knobs import INPUT_TOKENS, OUTPUT_TOKENS
from archmodels.workloads.requests.reuse import MAX_BLOCKS, numbered, prefixes_of
from archmodels.workloads.requests.trace import RequestTrace
from explorer.inputs import parquet
from explorer.inputs.delimited import MAX_ROWS_ABOVE_HEADER, check_columns, column_names, read_rows, read_table
from explorer.inputs.errors import refusal
from explorer.inputs.paths import file_hash
from explorer.inputs.sheet import GROUPED, MAX_CHARACTERS_SHOWN, Sheet

MAX_REQUESTS = 4_000_000
MAX_TABLE_BYTES, MAX_JSON_BYTES, JSON_BYTES_AT_ONCE = 200_000_000, 1_000_000_000, 4_000_000
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
BLOCK_TOKENS = (512, *(2**power for power in range(14)))  # Mooncake's first
HASHES, BARE = "hash_ids", "timestamp"  # the second names no unit
SECONDS = {"s": 1.0, "sec": 1.0, "seconds": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_TIMES = ("time", BARE, "arrival", "arrival_time", "arrived_at", "start_time")
NAMES = {
    "time_s": (*(f"{name}_{unit}" for name in _TIMES for unit in SECONDS), *_TIMES, "datetime"),
    "input_tokens": (
        *("input_tokens", "input_length", "input_len", "contexttokens", "context_tokens", "prompt_tokens"),
        *("prompt_length", "prompt_len", "request_tokens", "num_prefill_tokens", "isl", "input"),
    ),
    "output_tokens": (
        *("output_tokens", "output_length", "output_len", "generatedtokens", "generated_tokens", "completion_tokens"),
        *("response_tokens", "num_decode_tokens", "osl", "output"),
    ),
}
NOT_IDS = f"{HASHES} is not a list of whole numbers, such as [0, 1, 2]."
FLOATS = pa.list_(pa.float64())
YEAR_2001_S = 1e9  # after 1970: a timestamp from then on shows its unit by its size


class _Columns(NamedTuple):
    time: str
    input: str
    output: str


class _Hashes:
    """All requests' ids in one array. Pages that it does not fill take no memory."""

    def __init__(self) -> None:
        self._ids, self.filled = np.empty(MAX_BLOCKS, dtype=np.int64), 0
        self.counts: list[NDArray[np.int64]] = []

    def add(self, sheet: Sheet, lists: pa.ChunkedArray) -> None:
        if pa.types.is_string(lists.type) or pa.types.is_large_string(lists.type):
            lists = pa.chunked_array([_listed(sheet, lists.to_pylist())])
        is_list = pa.types.is_list(lists.type) or pa.types.is_large_list(lists.type)
        ids = pc.list_flatten(lists).to_numpy() if is_list else lists.drop_null().to_numpy()
        if len(ids) and not (is_list and ids.dtype.kind in "iu"):
            raise sheet.refuse(pc.index(lists.is_valid(), True).as_py(), NOT_IDS)
        if self.filled + len(ids) > MAX_BLOCKS:
            raise refusal(str(sheet.path), f"is past the limit of {MAX_BLOCKS:,} {HASHES}. Keep a part of it.")
        self._ids[self.filled : self.filled + len(ids)] = ids
        self.filled += len(ids)
        counts = pc.list_value_length(lists).fill_null(0).to_numpy() if is_list else np.zeros(len(lists))
        self.counts.append(counts.astype(np.int64))

    def taken(self) -> NDArray[np.int64]:
        ids, self._ids = self._ids[: self.filled], np.empty(0, dtype=np.int64)
        return ids


def _listed(sheet: Sheet, cells: list[str | None]) -> pa.Array:
    for position, cell in enumerate(cells):
        if not re.fullmatch(r"\[?[-\d\s,;]*\]?", cell or ""):
            raise sheet.refuse(position, NOT_IDS)
    return pa.array(
        [[int(x) % 2**63 for x in re.findall(r"-?\d+", cell or "")] for cell in cells], pa.list_(pa.int64())
    )


def read_requests(path: Path) -> RequestTrace:
    try:
        if path.stat().st_size > MAX_JSON_BYTES:
            raise refusal(str(path), f"is past the limit of {MAX_JSON_BYTES:,} bytes for a trace. Keep a part of it.")
        return _read(path, file_hash(path))
    except OSError as error:
        raise refusal(str(path), f"cannot be read: {error.strerror}.") from None


@lru_cache(maxsize=2)
def _read(path: Path, digest: str) -> RequestTrace:
    sheet, names, hashes = (_read_lines if path.suffix.lower() in JSON_SUFFIXES else _read_columns)(path)
    # A request that failed is logged with no tokens, but its step was still run.
    inputs = sheet.whole_numbers(names.input, 0, int(INPUT_TOKENS.high)).clip(min=1)
    outputs = sheet.whole_numbers(names.output, 0, int(OUTPUT_TOKENS.high)).clip(min=1)
    counts = np.concatenate(hashes.counts or [0 * inputs])
    block_tokens = _block_tokens(sheet, counts, inputs) if hashes.filled else None
    times_s = _times_s(sheet, names, block_tokens)
    if len(times_s) < 2 or times_s.min() == times_s.max():
        raise refusal(str(path), "needs requests at two different times at least, or it has no rate.")
    del sheet
    order = np.argsort(times_s, kind="stable")
    inputs, outputs, prefixes = inputs[order], outputs[order], None
    if block_tokens:
        prefixes = prefixes_of(*numbered(hashes.taken(), counts, order), inputs, block_tokens)
    return RequestTrace(digest, times_s[order] - times_s.min(), inputs, outputs, prefixes)


def _named(names: Sequence[str]) -> _Columns:
    """With its usual name in the place of a column that is missing."""
    return _Columns(*(next((name for name in known if name in names), usual) for usual, known in NAMES.items()))


def _check_count(path: Path, requests: int) -> None:
    if requests > MAX_REQUESTS:
        raise refusal(str(path), f"has more than {MAX_REQUESTS:,} requests, which is the limit. Keep a part of it.")


def _read_columns(path: Path) -> tuple[Sheet, _Columns, _Hashes]:
    def wanted(fields: dict[str, pa.Field], names: list[str], rows: int) -> list[str]:
        _check_count(path, rows)
        check_columns(names, _named(names), str(path))
        return [*_named(names), *[HASHES] * (HASHES in names)]

    if path.suffix.lower() in parquet.SUFFIXES:
        sheet = parquet.read_parquet(path, {}, wanted)
    else:
        top = [column_names(row.cells, {}) for row in islice(read_rows(path, MAX_TABLE_BYTES), MAX_ROWS_ABOVE_HEADER)]
        header = max(top, key=lambda names: len(set(_named(names)) & set(names)), default=[])
        sheet = read_table(path, _named(header), max_bytes=MAX_TABLE_BYTES)
        _check_count(path, len(sheet.cells))
    hashes = _Hashes()
    if HASHES in sheet.cells:
        hashes.add(sheet, pa.Table.from_pandas(sheet.cells[[HASHES]], preserve_index=False)[HASHES])
    return sheet, _named(list(sheet.cells.columns)), hashes


def _read_lines(path: Path) -> tuple[Sheet, _Columns, _Hashes]:
    hashes, parts, names, before = _Hashes(), list[pd.DataFrame](), None, 0
    with path.open("rb") as file:
        while lines := file.readlines(JSON_BYTES_AT_ONCE):
            filled = {before + n: line for n, line in enumerate(lines, start=1) if line.strip(BOM_UTF8 + b" \t\r\n")}
            before += len(lines)
            if filled:
                table = _parsed(path, filled)
                table = table.rename_columns(column_names(table.column_names, {}))
                names = names or _named(table.column_names)
                check_columns(table.column_names, names, f"{path}, line {next(iter(filled))}")
                parts.append(table.select(names).to_pandas().set_axis(np.array(list(filled))))
                lists = table[HASHES] if HASHES in table.column_names else pa.chunked_array([pa.nulls(len(table))])
                hashes.add(Sheet(path, parts[-1], "line"), lists)
                _check_count(path, sum(map(len, parts)))
    if names is None:
        raise refusal(str(path), f"is empty. Each line needs {BARE}, input_length and output_length.")
    return Sheet(path, pd.concat(parts), "line"), names, hashes


def _parsed(path: Path, lines: dict[int, bytes]) -> pa.Table:
    """`lines` are by their numbers. Arrow names no line, so a fault is found as the first with which they fail."""

    def attempt(count: int) -> pa.Table | str:
        text = b"".join(islice(lines.values(), count))
        read = partial(pa_json.read_json, read_options=pa_json.ReadOptions(use_threads=False, block_size=len(text)))
        try:
            table = read(pa.py_buffer(text))
            # Arrow takes whole numbers from 2**63 up for floats, which would make one of two close ids.
            if wide := [
                each.with_type(pa.list_(pa.uint64()))
                for each in table.schema
                if each.type == FLOATS and each.name.lower() == HASHES
            ]:
                table = read(pa.py_buffer(text), parse_options=pa_json.ParseOptions(pa.schema(wide)))
        except pa.ArrowException as error:
            return re.sub(r"^JSON parse error: |\.? in row \d+$", "", str(error))
        return table if len(table) == count else "it does not hold exactly one"

    if not isinstance(table := attempt(len(lines)), str):
        return table
    good = bisect_left(range(1, len(lines)), True, key=lambda count: isinstance(attempt(count), str))
    cause = f"is not a JSON object like those before it ({attempt(good + 1)})"
    raise refusal(f"{path}, line {list(lines)[good]}", f"{cause}. Give each request one line, in UTF-8.")


def _block_tokens(sheet: Sheet, counts: NDArray[np.int64], inputs: NDArray[np.int64]) -> int:
    """A prompt's last block may be short, and may have no id."""

    def misfits(tokens: int) -> NDArray[np.bool_]:
        return (counts > 0) & ((counts < inputs // tokens) | (counts > inputs // tokens + 1))

    tokens = min(BLOCK_TOKENS, key=lambda each: int(misfits(each).sum()))
    if misfits(tokens).any():
        first = int(misfits(tokens).argmax())
        raise sheet.refuse(
            first, f"has {counts[first]:,} {HASHES} for {inputs[first]:,} tokens, but a block has {tokens} tokens here."
        )
    return tokens


def _times_s(sheet: Sheet, names: _Columns, block_tokens: int | None) -> NDArray[np.float64]:
    column = sheet.cells[names.time]
    if pd.api.types.is_datetime64_any_dtype(column):
        return _checked(sheet, names, (column - column.min()).dt.total_seconds(), "a date")
    if not pd.api.types.is_numeric_dtype(column):
        text = column.astype("string")
        if text.head(MAX_ROWS_ABOVE_HEADER).str.contains(":").any():
            return _dates_s(sheet, names, text)
        # 1.250 is a plain decimal where other times have other lengths; 1,250 beside 250 is not.
        is_grouped = text.str.fullmatch(GROUPED.pattern).fillna(False)
        if is_grouped.any() and not text[~is_grouped].str.contains(r"[.,]\d").any():
            first = int(is_grouped.to_numpy().argmax())
            cause = "may have a thousands separator. Leave it out, or add a 0 to a fraction."
            raise sheet.refuse(first, f"{names.time} = {text.iloc[first]} {cause}")
        column = pd.to_numeric(text.str.replace(",", "."), errors="coerce")
    times = _checked(sheet, names, column, "a number, or a date with a time of day")
    return (times - float(times.min())) * _unit_s(sheet, names, times, block_tokens)


def _dates_s(sheet: Sheet, names: _Columns, text: "pd.Series[str]") -> NDArray[np.float64]:
    """No order of day and month is guessed."""
    dates = pd.to_datetime(text.str.replace(",", "."), format="ISO8601", errors="coerce", utc=True)
    return _checked(sheet, names, (dates - dates.min()).dt.total_seconds(), "written as 2023-11-16 18:17:03.98")


def _checked(sheet: Sheet, names: _Columns, numbers: "pd.Series[Any]", legal: str) -> NDArray[np.float64]:
    times: NDArray[np.float64] = numbers.to_numpy(dtype=np.float64, na_value=np.nan)
    if not np.isfinite(times).all():
        first = int(np.isfinite(times).argmin())
        cell = sheet.cells[names.time].iloc[first]
        fault = "is missing" if str(cell) in ("", "nan", "None", "NaT") else f"= {str(cell)[:MAX_CHARACTERS_SHOWN]!r}"
        raise sheet.refuse(first, f"{names.time} {fault}. It must be {legal}.")
    return times


def _unit_s(sheet: Sheet, names: _Columns, times: NDArray[np.float64], block_tokens: int | None) -> float:
    if (suffix := names.time.rpartition("_")[2]) in SECONDS:
        return SECONDS[suffix]
    for unit_s in SECONDS.values():
        if YEAR_2001_S <= times.min() * unit_s < 10 * YEAR_2001_S:
            return unit_s
    is_whole = bool((times == times.round()).all())
    if names == (BARE, "input_length", "output_length"):  # Mooncake's; others with these names count seconds
        if is_whole or block_tokens == BLOCK_TOKENS[0]:
            return SECONDS["ms"]
    elif not is_whole or names.input == "request_tokens":  # the last is BurstGPT's
        return SECONDS["s"]
    raise sheet.refuse(0, f"{names.time} may count seconds or milliseconds. Name it {BARE}_s or {BARE}_ms.")
