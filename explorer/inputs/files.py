"""Knobs that name a file: each is read, checked and bound into the workload before any design is evaluated."""

import os
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from archmodels.workloads.operators import Workload
from archmodels.workloads.requests.binding import with_requests
from archmodels.workloads.sparse.features import TABLES, TRACE, with_features
from archmodels.workloads.traffic import REQUESTS
from explorer.inputs.errors import refusal
from explorer.inputs.paths import is_file, similar_files, user_path
from explorer.inputs.requests import read_requests
from explorer.inputs.tables import read_tables
from explorer.inputs.traces import read_trace


def path_knobs(workload: Workload) -> list[str]:
    return [knob.name for knob in workload.declared if knob.path]


def find_files(given: Mapping[str, object], folder: Path = Path(), place: str = "") -> dict[str, str]:
    """The path of each knob that is not null, from `folder` where it is relative."""
    files = {}
    for name, value in given.items():
        if not isinstance(value, str | os.PathLike):
            if pd.api.types.is_scalar(value) and pd.isna(value):
                continue
            raise refusal(place, f"{name} must be the path of a file, but it is {str(value)[:40]}.")
        if not is_file(path := folder / user_path(value)):
            raise refusal(place, f"{name}: there is no file {str(path)!r}. {similar_files(path)}")
        files[name] = str(path)
    return files


def bind_files(workload: Workload, files: Mapping[str, str]) -> Workload:
    if REQUESTS.name in files:
        return with_requests(workload, read_requests(Path(files[REQUESTS.name])))
    trace, tables = (Path(files[knob.name]) if knob.name in files else None for knob in (TRACE, TABLES))
    listed = read_tables(tables, has_trace=trace is not None) if tables else None
    if trace:
        return with_features(workload, read_trace(trace, listed))
    return with_features(workload, listed.features) if listed else workload
