"""A handful of chosen designs, of any presets, evaluated together."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from archmodels.knobs import Value
from archmodels.presets import POOLS, Preset
from archmodels.presets.calibration import Calibration
from archmodels.registry import KNOBS
from archmodels.workloads.operators import Workload
from explorer.catalog.lookup import Scenario, find_knob, find_workload
from explorer.catalog.settings import PresetReader, may_disaggregate, named_settings
from explorer.catalog.values import encode_listed
from explorer.engine.evaluator import Engine
from explorer.engine.idle_knobs import checked, of_values
from explorer.engine.mix import Member, Mix, member_scenarios
from explorer.inputs.files import bind_files, find_files, path_knobs
from explorer.inputs.knobs import parse_value
from explorer.inputs.paths import PathLike
from explorer.progress import step


class Design(NamedTuple):
    scenario: Scenario
    values: Mapping[str, Value]  # as they were asked for: `auto` is unresolved, and a knob that follows is absent


class Batch(NamedTuple):
    places: list[int]  # among the designs given
    scenario: Scenario
    codes: dict[str, Tensor]


def designs_of(
    presets: Sequence[str],
    workload: PathLike | Workload,
    given: Mapping[str, object],
    calibration: Calibration,
    varied: Sequence[str] = (),
) -> list[Design]:
    """Each preset on the workload, with those of the given knobs that it has. The `varied` ones get values later."""
    return listed_designs(presets, workload, [given], calibration, varied)


def listed_designs(
    presets: Sequence[str],
    workload: PathLike | Workload,
    settings: Sequence[Mapping[str, object]],
    calibration: Calibration,
    varied: Sequence[str] = (),
) -> list[Design]:
    """The same, with each of the settings for the first preset, then for the next. They all name the same knobs."""
    found, read = find_workload(workload), dict[object, list[Scenario]]()
    disaggregates = may_disaggregate(*(each.get("serving") for each in settings))
    pairs: list[list[tuple[Scenario, dict[str, Value]]]] = [[] for _ in presets]
    for given in settings:
        knobs = dict(given)
        files = find_files({name: knobs.pop(name) for name in path_knobs(found) if name in knobs})
        named = {name: knobs.pop(name) for name in named_settings(knobs)}
        knobs = {name: value for name, value in knobs.items() if not is_left_null(name, value)}
        if (key := (*files.items(), *named.items(), *knobs)) not in read:
            model, reader = bind_files(found, files), PresetReader(calibration)
            both = (reader.read(name, named, [*knobs, *varied], disaggregates=disaggregates) for name in presets)
            read[key] = [Scenario(preset, model, files | own_files) for preset, own_files in both]
        owners: list[Preset | Workload] = [*(each.preset for each in read[key]), read[key][0].workload]
        known = {name for owner in owners for name in owner.knobs}
        knobs = {name: value for name, value in knobs.items() if name in known or not is_foreign_null(name, value)}
        values = {name: parse_value(find_knob(name, *owners), value) for name, value in knobs.items()}
        for own, each in zip(pairs, read[key], strict=True):
            own.append((each, {name: value for name, value in values.items() if name in each.knobs}))
    groups = (of_values(each.preset, each.workload, values) for each, values in chain(*pairs))
    idle = frozenset() if varied else checked(groups)  # else whoever gives those values checks them
    return [Design(replace(each, given=idle), each.values | values) for each, values in chain(*pairs)]


def is_left_null(name: str, value: Any) -> bool:
    """A row has a null for a knob that does not count in it, and may be passed back with that."""
    return (name.startswith(POOLS) or (name in KNOBS and bool(KNOBS[name].counts))) and bool(np.all(pd.isna(value)))


def is_foreign_null(name: str, value: Any) -> bool:
    """Likewise for a knob that is not its own, but another family's or workload's."""
    return name in KNOBS and bool(np.all(pd.isna(value)))


def title_of(workload_name: str) -> str:
    """Without its files' folders, which mean nothing to whoever is shown a picture or a report."""
    return " + ".join(Path(name).name or name for name in workload_name.split(" + "))


def batches(
    designs: Sequence[Design], engine: Engine, *, copies: int = 1, key: Callable[[Design], object] = lambda _: None
) -> Iterator[Batch]:
    """Designs of one scenario and one `key`, few enough to evaluate at once with each repeated `copies` times."""
    groups: dict[object, list[int]] = defaultdict(list)
    for place, design in enumerate(designs):
        groups[id(design.scenario.preset), id(design.scenario.workload), frozenset(design.values), key(design)].append(
            place
        )
    for group in groups.values():
        scenario = designs[group[0]].scenario
        size = max(1, engine.designs_per_chunk(scenario) // copies)
        for start in range(0, len(group), size):
            places = group[start : start + size]
            yield Batch(places, scenario, encode_listed(scenario.knobs, [designs[at].values for at in places], copies))


def evaluate_designs(designs: Sequence[Design], engine: Engine) -> list[dict[str, Any]]:
    """A row for each, in order. None has a `design_id`, since no run holds it."""
    rows: dict[int, dict[str, Any]] = {}
    with step("", "designs") as progress:
        for places, scenario, codes in batches(designs, engine):
            progress(len(rows), len(designs) * (len(designs) > 1))
            rows |= dict(zip(places, engine.table(scenario, codes, len(places)).to_pylist(), strict=True))
    return [rows[place] | {"design_id": None} for place in range(len(designs))]


def each_workload(design: Design) -> dict[str, Design]:
    """By label: the design with each of its workloads alone. A lone workload's label is empty."""
    mix = design.scenario.workload
    if not isinstance(mix, Mix):
        return {"": design}
    of_chip = {name: design.values[name] for name in design.scenario.preset.knobs if name in design.values}
    return {
        member.label: Design(
            replace(alone, files=_own(member, design.scenario.files)), of_chip | _own(member, design.values)
        )
        for member, alone in zip(mix.members, member_scenarios(design.scenario), strict=True)
    }


def _own(member: Member, by_name_in_mix: Mapping[str, Any]) -> dict[str, Any]:
    return {own: by_name_in_mix[name] for own, name in member.names.items() if name in by_name_in_mix}
