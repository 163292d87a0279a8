"""The shape of a sweep file: its text, tables and keys, before any name is looked up."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from explorer.inputs.errors import refusal
from explorer.inputs.toml import OneOrMore, Table, read_toml, validate

MAX_BYTES = 10_000_000
MAX_LISTED = 1_000_000
UNNAMED = Path("sweep")  # stands for the file of a sweep that is given as a dictionary

WorkloadTable = Annotated[
    dict[str, Any], BeforeValidator(lambda given: {"name": given} if type(given) is str else given)
]


class RangeTable(Table):
    min: int | float | str
    max: int | float | str
    step: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    log: bool = False


class SearchTable(Table):
    method: str = "grid"
    budget: int | None = Field(default=None, ge=1)
    seed: int = Field(default=0, ge=0)
    sampler: str | None = None
    shares: str | None = None


class MemberTable(Table):
    """The keys of a [[workload]] table that are neither its name nor knobs."""

    label: str | None = None
    weight: float = Field(default=1.0, gt=0, allow_inf_nan=False)


class SweepFile(Table):
    name: str | None = Field(default=None, min_length=1)
    objectives: OneOrMore[str] = Field(default=["min latency_s", "min cost_usd"])
    constraints: OneOrMore[str] = Field(default=[])
    group_by: OneOrMore[str] = Field(default=[])
    keep: str = "all"
    mix: str = "geometric"
    columns: dict[str, str] = Field(default={})
    workload: OneOrMore[WorkloadTable] = Field(min_length=1)
    search: dict[str, Any] = Field(default={})
    space: OneOrMore[dict[str, Any]] = Field(min_length=1)


def read_sweep_file(path: Path) -> SweepFile:
    document = read_toml(path, MAX_BYTES)
    _check_keys_stand_above_tables(document, path)
    return validate(SweepFile, document, str(path))


def sweep_file_of(document: Mapping[str, Any]) -> SweepFile:
    return validate(SweepFile, _as_toml(document, str(UNNAMED)), str(UNNAMED))


def _as_toml(given: object, place: str) -> Any:
    """In the types that a file gives, which a manifest can store."""
    if isinstance(given, Mapping):
        return {str(key): _as_toml(value, f"{place}, {key}") for key, value in given.items()}
    if hasattr(given, "tolist"):  # an array, a tensor, a Series, or one of their numbers
        return _as_toml(given.tolist(), place)
    if isinstance(given, list | tuple | range):
        if given[MAX_LISTED:]:
            raise refusal(place, f"lists more than {MAX_LISTED:,} values. Give a range, as in dict(min=1, max=9).")
        return [_as_toml(value, place) for value in given]
    if isinstance(given, os.PathLike):
        return os.fspath(given)
    if not isinstance(given, str | int | float):
        raise refusal(place, f"a sweep holds numbers, texts, paths, lists and dicts, but not a {type(given).__name__}.")
    return given


def _check_keys_stand_above_tables(document: dict[str, Any], path: Path) -> None:
    """TOML gives a key to the table above it, which catches whoever adds a line at the end of the file."""
    for heading, value in document.items():
        for table in value if isinstance(value, list) else [value]:
            for key in ("objectives", "constraints", "group_by", "keep", "mix"):
                if isinstance(table, dict) and key in table:
                    raise refusal(f"{path}, [{heading}]", f"{key!r} belongs above the file's first [table].")
