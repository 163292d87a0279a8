"""From a sweep file's [[workload]] and [[space]] tables to spaces."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from archmodels.presets import Preset
from archmodels.presets.calibration import Calibration
from archmodels.workloads.operators import Workload
from explorer.catalog.columns import DECLARED, added_columns, preset_columns
from explorer.catalog.lookup import Scenario, find_knob, find_workload
from explorer.catalog.settings import PresetReader, may_disaggregate, named_settings
from explorer.engine.mix import Member, mix_of, names_in_mix
from explorer.importers.imported import GraphBuild
from explorer.inputs.errors import advice, nearest, refusal
from explorer.inputs.files import bind_files, find_files, path_knobs
from explorer.inputs.links import Links
from explorer.inputs.toml import validate
from explorer.sweep.axes import parse_axis
from explorer.sweep.file import MemberTable
from explorer.sweep.space import Space

MAX_FILE_COMBINATIONS = 256  # of one space; all are held in memory
MAX_WORKLOADS = 32


class Entry(NamedTuple):
    """One [[workload]] table."""

    workload: Workload
    label: str  # empty where it is the only one, and has none
    weight: float
    knobs: Mapping[str, Any]
    place: str


class Setting(NamedTuple):
    name: str
    given: object
    place: str


def read_workloads(tables: Sequence[Mapping[str, Any]], path: Path) -> list[Entry]:
    if len(tables) > MAX_WORKLOADS:
        raise refusal(str(path), f"has {len(tables)} workloads, past the limit of {MAX_WORKLOADS}.")
    entries = []
    for number, table in enumerate(tables, start=1):
        place = f"{path}, [[workload]] {number}" if len(tables) > 1 else f"{path}, [workload]"
        name, knobs = _take("name", table, place)
        workload = find_workload(name, place, path.parent.resolve())
        keys = validate(MemberTable, {key: knobs.pop(key) for key in MemberTable.model_fields if key in knobs}, place)
        if keys.label is None and len(tables) > 1:
            raise refusal(place, "'label' is missing. Each of several workloads needs one, to name its columns.")
        if keys.label is not None and not re.fullmatch(r"[A-Za-z]\w{0,63}", keys.label, re.ASCII):
            cause = "it starts the names of columns, so it is a letter, then at most 63 letters, digits or _"
            raise refusal(place, f"label = {keys.label!r} is not legal: {cause}.")
        entries.append(Entry(workload, keys.label or "", keys.weight, knobs, place))
    workload_columns(entries)  # labels that clash would make any later refusal misleading
    return entries


def workload_columns(entries: Sequence[Entry], spaces: Sequence[Space] = ()) -> dict[str, str]:
    """The columns that these workloads, and these spaces' presets, add to the declared ones."""
    columns = {name: model for space in spaces for name, model in preset_columns(space.scenario.preset).items()}
    taken = {*DECLARED, *columns}  # in lower case, since SQL tells no difference
    for entry in entries:
        for name, model in added_columns(entry.workload, entry.label).items():
            if name.lower() in taken:
                raise refusal(entry.place, f"label = {entry.label!r} makes a second column {name}. Choose another.")
            taken.add(name.lower())
            columns[name] = model
    return columns


@dataclass(frozen=True)
class SpaceReader:
    entries: Sequence[Entry]
    folder: Path  # that paths start from
    calibration: Calibration
    links: Links
    summed: bool  # whether weights are numbers of runs
    bound: dict[object, Workload] = field(default_factory=dict)  # so that files are read once

    def read(self, table: Mapping[str, Any], place: str) -> Iterator[Space]:
        """One space for each combination of the files and pools' presets that the table's knobs list."""
        preset_name, own = _take("preset", table, place)
        given = {
            **{name: value for entry in self.entries if not entry.label for name, value in entry.knobs.items()},
            **own,
        }
        servings = [
            value
            for knobs in (own, *(e.knobs for e in self.entries))
            for name, value in knobs.items()
            if name.endswith("serving")
        ]
        listed = {name: _as_list(name, given[name], place) for name in named_settings(given, self.folder)}
        reader = PresetReader(self.calibration, self.folder, self.links)
        for chosen in product(*listed.values()):
            named = dict(zip(listed, chosen, strict=True))
            preset, files = reader.read(
                preset_name, named, given, disaggregates=may_disaggregate(*servings), place=place
            )
            yield from self._spaces(preset, files, own, listed.keys(), place)

    def _spaces(
        self,
        preset: Preset,
        preset_files: Mapping[str, str],
        own: Mapping[str, Any],
        bound: Collection[str],
        place: str,
    ) -> Iterator[Space]:
        """`bound` are the settings that the preset already holds."""
        names = [names_in_mix(entry.label, entry.workload, own) for entry in self.entries]
        settings, paths = [], set()
        for entry, renamed in zip(self.entries, names, strict=True):
            paths |= {renamed[name] for name in path_knobs(entry.workload)}
            for name, given in entry.knobs.items():
                if entry.label and name not in renamed:
                    if name in preset.knobs:
                        raise refusal(entry.place, f"{name} is the design's, which all workloads share: use [[space]].")
                    find_knob(name, entry.workload, place=entry.place)  # raises
                settings.append(Setting(renamed.get(name, name), given, entry.place))
        settings += [Setting(name, given, place) for name, given in own.items()]
        given_names = {setting.name for setting in settings}
        for entry, renamed in zip(self.entries, names, strict=True):
            if isinstance(entry.workload.build, GraphBuild):
                entry.workload.build.check_set([own for own, name in renamed.items() if name in given_names], place)
        choices = {setting.name: self._files(*setting) for setting in settings if setting.name in paths}
        if math.prod(map(len, choices.values())) > MAX_FILE_COMBINATIONS:
            raise refusal(place, f"its files make more than the {MAX_FILE_COMBINATIONS} combinations allowed.")
        for chosen in product(*(choices[name] for name in sorted(choices))):
            scenario = Scenario(preset, self._workload(names, dict(chosen)), {**preset_files, **dict(chosen)})
            others = (setting for setting in settings if setting.name not in (*paths, *bound))
            yield Space.around(
                scenario, {name: parse_axis(scenario.knob(name, at), given, at) for name, given, at in others}
            )

    def _workload(self, names: Sequence[Mapping[str, str]], files: Mapping[str, str]) -> Workload:
        members = []
        for entry, renamed in zip(self.entries, names, strict=True):
            own_files = {own: files[name] for own, name in renamed.items() if name in files}
            key = (entry.label, *own_files.items())
            if key not in self.bound:
                self.bound[key] = bind_files(entry.workload, own_files)
            workload = self.bound[key]
            members.append(Member(entry.label, entry.weight, workload, {own: renamed[own] for own in workload.knobs}))
        return mix_of(members, summed=self.summed) if members[0].label else members[0].workload

    def _files(self, name: str, given: object, place: str) -> list[tuple[str, str]]:
        listed = given if isinstance(given, list) else [given]
        found = [item for value in listed for item in find_files({name: value}, self.folder, place).items()]
        if not found or len(set(found)) < len(listed):
            raise refusal(place, f"{name} must be a path in quotes, or a list of different paths.")
        return found


def _as_list(name: str, given: object, place: str) -> list[str]:
    listed = given if isinstance(given, list) else [given]
    if not (
        all(isinstance(each, str) for each in listed) and 0 < len(set(listed)) == len(listed) <= MAX_FILE_COMBINATIONS
    ):
        raise refusal(place, f"{name} must be a name or a path in quotes, or a list of different ones.")
    return list(map(str, listed))


def _take(key: str, table: Mapping[str, Any], place: str) -> tuple[str, dict[str, Any]]:
    """The key that names a table's preset or workload, and the knobs beside it."""
    if key not in table:
        mistyped = nearest(key, table)
        hint = f" There is no key {mistyped!r}. {advice(mistyped, [key])}" if mistyped else ""
        raise refusal(place, f"{key!r} is missing.{hint}")
    if not isinstance(table[key], str):
        raise refusal(place, f"{key} must be one name in quotes, but it is {table[key]!r}.")
    return table[key], {name: value for name, value in table.items() if name != key}
