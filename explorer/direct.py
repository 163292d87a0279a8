"""Designs given as keyword arguments, with no sweep file and nothing written."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from archmodels.registry import KNOBS
from numpy.typing import NDArray

from archmodels import evaluation
from explorer.engine import Engine
from explorer.errors import InputError
from explorer.lookup import Subject, find_preset, find_workload, settle
from explorer.table import DECLARED, to_arrow
from explorer.values import check_fits_in_memory, encode_array, encode_fixed


def evaluate(
    preset: str, workload: str, /, *, device: str = "auto", compile: str = "auto", **knobs: object
) -> pd.DataFrame:
    """One row for each design, with the columns of a run.

    A knob takes one value, or a list, range, array, tensor or Series of them. These broadcast as in NumPy: equal
    lengths pair up, and a column against a row makes a grid. Knobs not given keep the preset's or workload's value.
    """
    subject = Subject(find_preset(preset), find_workload(workload))
    given, count = _broadcast(
        {
            name: encode_array(subject.knob(name), value)
            for name, value in knobs.items()
            if not _is_empty_column(subject, name, value)
        }
    )
    engine = Engine(device, compile, {subject.preset.family.name: count})
    defaults = encode_fixed(subject.knobs, subject.values, engine.device)
    chunk = engine.designs_per_chunk(subject)
    tables = []
    for start in range(0, count, chunk):
        designs = defaults | {
            name: torch.tensor(codes if len(codes) == 1 else codes[start : start + chunk], device=engine.device)
            for name, codes in given.items()
        }
        size = min(chunk, count - start)
        tables.append(to_arrow(engine.evaluate(subject, designs, start, size), size, DECLARED))
    frame: pd.DataFrame = pa.concat_tables(tables).to_pandas()
    return frame


def describe(preset: str, /, **knobs: object) -> dict[str, Any]:
    """One chip's knobs and spec sheet, and whether it can be built. None stands where a figure does not apply."""
    found = find_preset(preset)
    values = settle(found, knobs)
    sheet = evaluation.describe(found, encode_fixed(found.knobs, values, torch.device("cpu")))
    figures = to_arrow(sheet, 1, {name: column for name, column in DECLARED.items() if name in sheet}).to_pylist()[0]
    return {"preset": found.name, "family": found.family.name, **values, **figures}


def _is_empty_column(subject: Subject, name: str, value: Any) -> bool:
    """A result row has nulls for other families' knobs, and may be passed back with them."""
    return name in KNOBS and name not in subject.knobs and bool(np.all(pd.isna(value)))


def _broadcast(arrays: Mapping[str, NDArray[np.float64]]) -> tuple[dict[str, NDArray[np.float64]], int]:
    """Flat arrays of one element or of one for each design, and the number of designs."""
    try:
        shape = np.broadcast_shapes(*(array.shape for array in arrays.values()))
    except ValueError:
        sizes = ", ".join(f"{name} has {' x '.join(map(str, a.shape))}" for name, a in arrays.items() if a.size > 1)
        raise InputError(
            f"the knobs' lengths do not match: {sizes}. Lists pair up element by element; "
            "for every combination, give one as a column (array[:, None]) or write a sweep."
        ) from None
    count = math.prod(shape)
    check_fits_in_memory(count)
    return {name: (a if a.size == 1 else np.broadcast_to(a, shape)).flatten() for name, a in arrays.items()}, count
