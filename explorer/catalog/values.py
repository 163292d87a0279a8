"""Checks the values that users give to knobs, and encodes them as the models' numbers."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from archmodels.knobs import Knob, Value
from explorer.inputs.errors import InputError
from explorer.inputs.knobs import parse_value

MAX_DESIGNS_IN_MEMORY = 10_000_000


def encode_fixed(knobs: Mapping[str, Knob], values: Mapping[str, Value], device: torch.device) -> dict[str, Tensor]:
    """A [1] tensor for each parsed value, moved to the device in one transfer."""
    codes = [knobs[name].encode(value) for name, value in values.items()]
    return dict(zip(values, torch.tensor(codes, dtype=torch.float64, device=device)[:, None], strict=True))


def encode_listed(
    knobs: Mapping[str, Knob], designs: Sequence[Mapping[str, Value]], copies: int = 1
) -> dict[str, Tensor]:
    """[1] for a knob on which the designs agree, and else [designs x copies]."""
    codes = {name: [knobs[name].encode(design[name]) for design in designs] for name in designs[0]}
    columns = {name: np.repeat(own, copies) if len(set(own)) > 1 else own[:1] for name, own in codes.items()}
    return {name: torch.tensor(column, dtype=torch.float64) for name, column in columns.items()}


def check_fits_in_memory(count: int) -> None:
    if count > MAX_DESIGNS_IN_MEMORY:
        raise InputError(
            f"{count:,} designs are more than the {MAX_DESIGNS_IN_MEMORY:,} that evaluate holds in memory. "
            "Write a sweep file and use run, which streams to disk."
        )


def as_array(name: str, given: object) -> NDArray[Any]:
    """A scalar, list, range, array, tensor or Series, in its own shape."""
    if isinstance(given, range):
        check_fits_in_memory(len(given))
        given = np.arange(given.start, given.stop, given.step)
    elif isinstance(given, Tensor):
        given = (given.double() if given.is_floating_point() else given).numpy(force=True)
    try:
        array = np.asarray(given)
    except ValueError:
        raise InputError(f"{name} is a ragged list: give one value, or a list or array of them.") from None
    if array.size == 0:
        raise InputError(f"{name} is empty: give at least one value.")
    return array


def encode_array(knob: Knob, given: object) -> NDArray[np.float64]:
    """The codes of whatever `as_array` takes. A null stays one, for a knob that does not always count."""
    array = as_array(knob.name, given)
    if knob.counts and (nulls := pd.isna(array)).any():
        codes = np.full(array.shape, np.nan)
        codes[~nulls] = [] if nulls.all() else encode_array(knob, array[~nulls])
        return codes
    if array.dtype.kind in "iuf" and not knob.choices:
        return _encode_numbers(knob, array)
    # Words are few however many designs there are, so each distinct one is parsed once.
    flat = array.ravel()
    which, distinct = pd.factorize(flat.astype(str) if flat.dtype == object else flat, use_na_sentinel=False)
    codes = np.array([knob.encode(parse_value(knob, value)) for value in distinct.tolist()])
    return codes[which].reshape(array.shape)


def _encode_numbers(knob: Knob, array: NDArray[np.generic]) -> NDArray[np.float64]:
    numbers = array.astype(np.float64)
    legal = (knob.low <= numbers) & (numbers <= knob.high)
    if knob.step is not None:
        legal &= np.where(legal, numbers - knob.low, 0) % knob.step == 0
    if knob.named:
        legal |= np.isin(numbers, knob.named_numbers)
    if not legal.all():
        first = int(np.argmin(legal))
        parse_value(knob, array.flat[first].item(), f"element {first}" if array.size > 1 else "")  # raises
    return numbers


def broadcast(arrays: Mapping[str, NDArray[Any]]) -> tuple[dict[str, NDArray[Any]], int]:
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
