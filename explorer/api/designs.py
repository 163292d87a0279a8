"""Designs given as keyword arguments, with no sweep file and nothing written."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from archmodels.presets import POOLS
from archmodels.workloads.operators import Workload
from explorer.analysis.break_even import break_even
from explorer.analysis.inquiry import Inquiry
from explorer.api.answers import Facts
from explorer.api.inquiries import Presets, preset_names
from explorer.catalog.calibration import read_calibration
from explorer.catalog.columns import DECLARED
from explorer.catalog.lookup import Scenario, find_workload, resolve_knobs
from explorer.catalog.settings import PresetReader, may_disaggregate, named_settings
from explorer.catalog.values import as_array, broadcast, check_fits_in_memory, encode_array, encode_fixed
from explorer.engine.design import designs_of, is_foreign_null, is_left_null
from explorer.engine.evaluator import Engine, cpu_by_default
from explorer.engine.idle_knobs import Given, checked, counting, of_values
from explorer.engine.inspection import spec_sheet, workload_summary
from explorer.inputs.errors import InputError, NoSolution
from explorer.inputs.files import bind_files, find_files, path_knobs
from explorer.inputs.knobs import parse_value
from explorer.inputs.paths import PathLike
from explorer.progress import working
from explorer.results.table import to_arrow
from explorer.sweep.goals import usual_goals
from explorer.views.designs import chip_page, solution_page, workload_page

PRESET = "the preset"  # no knob has this name


@working("evaluate")
@cpu_by_default()
def evaluate(
    preset: Presets,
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
    Each of several presets gets all these designs, with those of the knobs that it has.
    `calibration` is a TOML file of coefficients and technology figures. `numerical_error` fills that column, by running
    each distinct arithmetic on a probe.
    """
    reader, model = PresetReader(read_calibration(calibration)), find_workload(workload)
    # A result row has nulls for knobs that were not its own, and may be passed back with them.
    knobs = {name: value for name, value in knobs.items() if not (name.startswith(POOLS) and np.all(pd.isna(value)))}
    presets, groups, disaggregates = preset_names(preset), [], may_disaggregate(knobs.get("serving"))
    for named, others, ids in _by_names(presets, [*path_knobs(model), *named_settings(knobs)], knobs):
        files = find_files({name: named.pop(name) for name in path_knobs(model) if name in named})
        found, own_files = reader.read(str(named.pop(PRESET)), named, others, disaggregates=disaggregates)
        groups.append((Scenario(found, bind_files(model, files), files | own_files), others, ids))
    of_any = {name for scenario, _, _ in groups for name in scenario.preset.knobs} if len(presets) > 1 else set()
    encoded = [
        (_encoded(each, {name: x for name, x in others.items() if name not in of_any or name in each.knobs}), ids)
        for each, others, ids in groups
    ]
    given, parts = checked(each.given for each, _ in encoded), []
    for (scenario, own, count), ids in encoded:
        engine = Engine(device, compile, numerical_error=numerical_error, designs=count)
        frame = engine.frame(replace(scenario, given=scenario.given | given), own.codes, count)
        if ids is not None:  # with no other knob, one row stands for all of these designs
            frame = frame.iloc[np.arange(len(ids)) % len(frame)].assign(design_id=ids)
        parts.append(frame)
    return parts[0] if len(parts) == 1 else pd.concat(parts).sort_values("design_id", ignore_index=True)


def _by_names(
    presets: Sequence[str], names: Sequence[str], knobs: Mapping[str, object]
) -> Iterator[tuple[dict[str, object], Mapping[str, object], NDArray[np.intp] | None]]:
    """Each combination of a preset and these knobs, its designs' other knobs, and their ids if it lacks any."""
    paths = {name: as_array(name, knobs[name]) for name in names if name in knobs}
    others = {name: value for name, value in knobs.items() if name not in paths}
    if len(presets) == 1 and all(array.size == 1 for array in paths.values()):
        yield {PRESET: presets[0]} | {name: array.item() for name, array in paths.items()}, others, None
        return
    flat, each = broadcast(paths | {name: as_array(name, value) for name, value in others.items()})
    check_fits_in_memory(count := each * len(presets))
    flat = {name: array if array.size == 1 else np.tile(array, len(presets)) for name, array in flat.items()}
    paths[PRESET] = flat[PRESET] = np.repeat(np.array(presets, dtype=object), each)
    whole = {name: np.broadcast_to(flat[name], count) for name in paths}
    groups = pd.DataFrame(whole).groupby(list(paths), dropna=False, sort=False).ngroup()
    for group in groups.unique():
        ids = np.flatnonzero(groups == group)
        some = {name: flat[name] if flat[name].size == 1 else flat[name][ids] for name in others}
        yield {name: whole[name][ids[0]] for name in paths}, some, ids


class _Encoded(NamedTuple):
    scenario: Scenario
    given: Given
    designs: int


def _encoded(scenario: Scenario, knobs: Mapping[str, object]) -> _Encoded:
    """A row has a null for a knob that does not count in it, and may be passed back with that."""
    own = scenario.knobs
    arrays = {
        name: as_array(name, value) for name, value in knobs.items() if name in own or not is_foreign_null(name, value)
    }
    flat, count = broadcast({name: encode_array(scenario.knob(name), array) for name, array in arrays.items()})
    codes = encode_fixed(scenario.knobs, scenario.values, torch.device("cpu"))
    typed = {name: torch.from_numpy(array) for name, array in flat.items()}
    nulls = {name: x.isnan() for name, x in typed.items() if own[name].counts and x.isnan().any()}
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
def describe(preset: str, /, *, calibration: PathLike | None = None, **knobs: object) -> Facts:
    """One chip's knobs and spec sheet, and whether it can be built. None stands where a figure does not apply."""
    named = {name: knobs.pop(name) for name in named_settings(knobs)}
    found, _ = PresetReader(read_calibration(calibration)).read(preset, named, knobs, disaggregates=False)
    knobs = {name: value for name, value in knobs.items() if not is_left_null(name, value)}
    values = resolve_knobs(found, knobs)
    checked([of_values(found, None, {name: values[name] for name in knobs})])
    values["software"] = found.profile(values["software"]).name
    sheet = spec_sheet(found, values)
    figures = to_arrow(sheet, 1, {name: column for name, column in DECLARED.items() if name in sheet}).to_pylist()[0]
    facts = {"preset": found.name, "family": found.family.name, **values, **figures}
    return Facts(facts, chip_page(facts, found.knobs, {*named, *knobs}))


@working("workload")
@cpu_by_default()
def describe_workload(workload: PathLike | Workload, /, **knobs: object) -> Facts:
    """A workload's parameters, MACs and operators. Each knob takes one value."""
    summary = workload_summary(workload, knobs)
    return Facts(summary, workload_page(summary))


@working("solve")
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
) -> Facts:
    """The row of the design with the least legal value of the knob `vary` that is feasible and meets `until`.

    `until` is a condition, written as a sweep's constraints are. `largest` seeks the largest such value. Each other
    knob takes one value. If no value will do, this raises NoSolution, which holds the `nearest` row.
    """
    if vary in knobs and not is_left_null(vary, knobs[vary]):
        raise InputError(f"{vary} is both set and varied. To limit its range, add that to the condition.")
    [design] = designs_of([preset], workload, knobs, read_calibration(calibration), [vary])
    found = break_even(design, vary, until, largest=largest)
    if found.causes:
        values = f"the {found.tried:,} " + ("legal values" if found.is_exact else "values tried across the range")
        nearest = f"The nearest is {vary}={found.row[vary]}"
        error = NoSolution(f"None of {values} of {vary} meets the condition. {nearest}: {'; '.join(found.causes)}.")
        error.nearest = found.row
        raise error
    solved = design._replace(values={**design.values, vary: found.row[vary]})
    [case] = Inquiry([solved], usual_goals(design.scenario), Engine(), {0: found.row}).cases
    return Facts(found.row, solution_page(found, case, vary, until, knobs, largest))
