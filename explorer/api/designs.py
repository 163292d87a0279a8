"""Designs given as keyword arguments, with no sweep file and nothing written."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from archmodels.presets import POOLS
from archmodels.registry import KNOBS
from archmodels.workloads.operators import Workload
from explorer.analysis.break_even import Solution, break_even
from explorer.catalog.calibration import read_calibration
from explorer.catalog.columns import DECLARED
from explorer.catalog.lookup import Scenario, find_workload, resolve_knobs
from explorer.catalog.settings import PresetReader, may_disaggregate, named_settings
from explorer.catalog.values import as_array, check_fits_in_memory, encode_array, encode_fixed
from explorer.engine.design import designs_of
from explorer.engine.evaluator import Engine, cpu_by_default
from explorer.engine.idle_knobs import Given, checked, counting, of_values
from explorer.engine.inspection import spec_sheet
from explorer.inputs.errors import InputError, NoSolution
from explorer.inputs.files import bind_files, find_files, path_knobs
from explorer.inputs.knobs import parse_value
from explorer.inputs.paths import PathLike
from explorer.results.table import to_arrow


@cpu_by_default()
def evaluate(
    preset: str,
    workload: PathLike | Workload,
    /,
    *,
    device: str = "auto",
    compile: str = "auto",
    calibration: PathLike | None = None,
    numerical_error: bool = False,
    **knobs: object,
) -> pd.DataFrame:
    """One row for each design, with the columns of a run.

    A knob takes one value, or a list, range, array, tensor or Series of them. These broadcast as in NumPy: equal
    lengths pair up, and a column against a row makes a grid. Knobs not given keep the preset's or workload's value.
    `calibration` is a TOML file of coefficients and technology figures. `numerical_error` fills that column, by running
    each distinct arithmetic on a probe.
    """
    reader, model = PresetReader(read_calibration(calibration)), find_workload(workload)
    # A result row has nulls for knobs that were not its own, and may be passed back with them.
    knobs = {name: value for name, value in knobs.items() if not (name.startswith(POOLS) and np.all(pd.isna(value)))}
    groups, disaggregates = [], may_disaggregate(knobs.get("serving"))
    for named, others, ids in _by_names([*path_knobs(model), *named_settings(knobs)], knobs):
        files = find_files({name: named.pop(name) for name in path_knobs(model) if name in named})
        found, own_files = reader.read(preset, named, others, disaggregates=disaggregates)
        groups.append((_encoded(Scenario(found, bind_files(model, files), files | own_files), others), ids))
    given, parts = checked(each.given for each, _ in groups), []
    for (scenario, own, count), ids in groups:
        engine = Engine(device, compile, numerical_error=numerical_error, designs=count)
        frame = engine.frame(replace(scenario, given=scenario.given | given), own.codes, count)
        if ids is not None:  # with no other knob, one row stands for all of these files' designs
            frame = frame.iloc[np.arange(len(ids)) % len(frame)].assign(design_id=ids)
        parts.append(frame)
    return parts[0] if len(parts) == 1 else pd.concat(parts).sort_values("design_id", ignore_index=True)


def _by_names(
    names: Sequence[str], knobs: Mapping[str, object]
) -> Iterator[tuple[dict[str, object], Mapping[str, object], NDArray[np.intp] | None]]:
    """Each combination of these knobs, the other knobs of its designs, and their ids if it does not have them all."""
    paths = {name: as_array(name, knobs[name]) for name in names if name in knobs}
    others = {name: value for name, value in knobs.items() if name not in paths}
    if all(array.size == 1 for array in paths.values()):
        yield {name: array.item() for name, array in paths.items()}, others, None
        return
    flat, count = _broadcast(paths | {name: as_array(name, value) for name, value in others.items()})
    flat = {name: np.broadcast_to(array, count) for name, array in flat.items()}
    groups = pd.DataFrame({name: flat[name] for name in paths}).groupby(list(paths), dropna=False, sort=False).ngroup()
    for group in groups.unique():
        ids = np.flatnonzero(groups == group)
        some = {name: flat[name][ids] for name in others}
        yield {name: flat[name][ids[0]] for name in paths}, some, ids


class _Encoded(NamedTuple):
    scenario: Scenario
    given: Given
    designs: int


def _encoded(scenario: Scenario, knobs: Mapping[str, object]) -> _Encoded:
    """A row has a null for a knob that does not count in it, and may be passed back with that."""
    arrays = {
        name: as_array(name, value) for name, value in knobs.items() if not _is_empty_column(scenario, name, value)
    }
    flat, count = _broadcast({name: encode_array(scenario.knob(name), array) for name, array in arrays.items()})
    codes = encode_fixed(scenario.knobs, scenario.values, torch.device("cpu"))
    typed = {name: torch.from_numpy(array) for name, array in flat.items()}
    nulls = {name: own.isnan() for name, own in typed.items() if scenario.knobs[name].counts and own.isnan().any()}
    for name, is_null in nulls.items():
        other = scenario.knobs[name].follows or name.removeprefix(scenario.preset.pool_of(name))
        usual = codes[name] if name in codes else (codes | typed).get(other, is_null.new_zeros(1)).nan_to_num()
        typed[name] = torch.where(is_null, usual, typed[name])
    given = Given(scenario.preset, scenario.workload, codes | typed, typed.keys())
    for name, is_null in nulls.items():
        if not scenario.knobs[name].choices and (is_null & counting(given, name)).any():
            parse_value(scenario.knobs[name], math.nan)  # raises
    return _Encoded(replace(scenario, given=frozenset(nulls)), given, count)


@cpu_by_default()
def describe(preset: str, /, *, calibration: PathLike | None = None, **knobs: object) -> dict[str, Any]:
    """One chip's knobs and spec sheet, and whether it can be built. None stands where a figure does not apply."""
    named = {name: knobs.pop(name) for name in named_settings(knobs)}
    found, _ = PresetReader(read_calibration(calibration)).read(preset, named, knobs, disaggregates=False)
    values = resolve_knobs(found, knobs := _without_nulls(knobs))
    checked([of_values(found, None, {name: values[name] for name in knobs})])
    values["software"] = found.profile(values["software"]).name
    sheet = spec_sheet(found, values)
    figures = to_arrow(sheet, 1, {name: column for name, column in DECLARED.items() if name in sheet}).to_pylist()[0]
    return {"preset": found.name, "family": found.family.name, **values, **figures}


@cpu_by_default()
def solve(
    preset: str,
    workload: PathLike | Workload,
    /,
    vary: str,
    until: str,
    *,
    largest: bool = False,
    calibration: PathLike | None = None,
    **knobs: object,
) -> dict[str, Any]:
    """The row of the design with the least legal value of the knob `vary` that is feasible and meets `until`.

    `until` is a condition, written as a sweep's constraints are. `largest` seeks the largest such value. Each other
    knob takes one value. If no value will do, this raises NoSolution, which holds the `nearest` row.
    """
    return solution(preset, workload, _without_nulls(knobs), vary, until, largest, calibration).row


def solution(
    preset: str,
    workload: PathLike | Workload,
    knobs: Mapping[str, object],
    vary: str,
    until: str,
    largest: bool,
    calibration: PathLike | None,
) -> Solution:
    if vary in knobs:
        raise InputError(f"{vary} is both set and varied. To limit its range, add that to the condition.")
    [design] = designs_of([preset], find_workload(workload), knobs, read_calibration(calibration), [vary])
    found = break_even(design, vary, until, largest=largest)
    if found.causes:
        values = f"the {found.tried:,} " + ("legal values" if found.is_exact else "values tried across the range")
        nearest = f"The nearest is {vary}={found.row[vary]}"
        error = NoSolution(f"None of {values} of {vary} meets the condition. {nearest}: {'; '.join(found.causes)}.")
        error.nearest = found.row
        raise error
    return found


def _without_nulls(knobs: Mapping[str, object]) -> dict[str, object]:
    """Of a row that is passed back."""
    may_be_null = {name for name, knob in KNOBS.items() if knob.counts}
    return {name: value for name, value in knobs.items() if not (name in may_be_null and pd.isna([value]).all())}


def _is_empty_column(scenario: Scenario, name: str, value: Any) -> bool:
    """A result row has nulls for other families' knobs, and may be passed back with them."""
    return name in KNOBS and name not in scenario.knobs and bool(np.all(pd.isna(value)))


def _broadcast(arrays: Mapping[str, NDArray[Any]]) -> tuple[dict[str, NDArray[Any]], int]:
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
