"""A sweep with every name resolved and every value checked."""

import math
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from archmodels.presets.calibration import Calibration
from archmodels.workloads.operators import Workload
from explorer.axes import Continuous, parse_axis
from explorer.calibration import read_calibration
from explorer.errors import advice, nearest, one_of, refusal
from explorer.goals import Goals, parse_goals
from explorer.inputs.files import bind_files, file_hash, find_files, path_knobs
from explorer.lookup import Subject, find_preset, find_sweep, find_workload
from explorer.review import review
from explorer.space import Space
from explorer.sweep_file import SearchTable, read_sweep_file, validate

# A grid or a draw streams to disk, while optuna also remembers every design that it has tried.
MOST_DESIGNS = {"grid": 10**9, "random": 10**9, "optuna": 10**7}
MOST_FILE_COMBINATIONS = 256  # of one space; all are held in memory


@dataclass(frozen=True)
class Sweep:
    name: str
    goals: Goals
    method: str
    seed: int
    spaces: tuple[Space, ...]
    shares: tuple[int, ...]  # designs evaluated in each space; their ids follow on in this order
    cautions: tuple[str, ...]  # legal, but probably not what was meant
    file_hashes: Mapping[str, str]  # SHA-256 by path, of the files that knobs name
    calibration: Calibration  # already in the spaces' presets

    @property
    def size(self) -> int:
        """The number of designs that a run evaluates."""
        return sum(self.shares)

    @property
    def designs_by_family(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for space, share in zip(self.spaces, self.shares, strict=True):
            counts[space.subject.preset.family.name] += share
        return counts

    @property
    def default_folder(self) -> Path:
        if re.search(r"^\.|[/\\:\x00-\x1f]", self.name):
            raise refusal(
                f"name = {self.name!r}",
                "this cannot name a folder in results/. "
                "Leave out slashes, colons, control characters and a leading dot, or give --out.",
            )
        return Path("results") / self.name

    def to_json(self) -> dict[str, Any]:
        """All that decides a run's rows, in one spelling."""
        return {
            "name": self.name,
            **self.goals.to_json(),
            "workload": self.spaces[0].subject.workload.name,
            **({"files": dict(self.file_hashes)} if self.file_hashes else {}),
            "calibration": asdict(self.calibration),
            "search": {"method": self.method, "seed": self.seed},
            "spaces": [
                {**space.to_json(), "designs": share} for space, share in zip(self.spaces, self.shares, strict=True)
            ],
        }


def read_sweep(name_or_path: str | os.PathLike[str], calibration_file: str | os.PathLike[str] | None = None) -> Sweep:
    """A shipped sweep or a file. Whatever is wrong with it raises InputError here, before anything runs."""
    path = find_sweep(name_or_path)
    file = read_sweep_file(path)
    if len(file.workload) > 1:
        raise refusal(str(path), f"has {len(file.workload)} workloads, but a sweep takes one. Write a sweep for each.")
    workload_place, search_place = f"{path}, [workload]", f"{path}, [search]"
    workload_name, shared = _take("name", file.workload[0], workload_place)
    workload = find_workload(workload_name, workload_place)
    search = validate(SearchTable, file.search, search_place)
    method = one_of(search.method, MOST_DESIGNS, what="method", place=search_place)
    spaces: list[Space] = []
    numbers: list[int] = []  # of each space's table
    calibration = read_calibration(calibration_file)
    reader = _SpaceReader(workload, shared, workload_place, path.parent.resolve(), calibration)
    for number, table in enumerate(file.space, start=1):
        place = f"{path}, [[space]] {number}"
        for space in reader.read(table, place):
            if method == "grid":
                _check_has_steps(space, place)
            if space in spaces:
                raise refusal(place, f"repeats [[space]] {numbers[spaces.index(space)]}. Keep one.")
            spaces.append(space)
            numbers.append(number)
    shares = _shares([space.size for space in spaces], method, search.budget, search_place)
    goals = parse_goals(file.model_dump(), str(path))
    cautions = review(goals, spaces, str(path))
    if method == "grid" and search.budget is not None and search.budget < sum(shares):
        cautions.append(f"{search_place}: a grid ignores budget, and evaluates all {sum(shares):,} designs.")
    paths = sorted({named for space in spaces for named in space.subject.files.values()})
    hashes = {named: file_hash(named) for named in paths}
    name = file.name or path.stem
    return Sweep(name, goals, method, search.seed, tuple(spaces), shares, tuple(cautions), hashes, calibration)


def _take(key: str, table: Mapping[str, Any], place: str) -> tuple[str, dict[str, Any]]:
    """The key that names a table's subject, and the knobs beside it."""
    if key not in table:
        mistyped = nearest(key, table)
        hint = f" There is no key {mistyped!r}. {advice(mistyped, [key])}" if mistyped else ""
        raise refusal(place, f"{key!r} is missing.{hint}")
    if not isinstance(table[key], str):
        raise refusal(place, f"{key} must be one name in quotes, but it is {table[key]!r}.")
    return table[key], {name: value for name, value in table.items() if name != key}


@dataclass(frozen=True)
class _SpaceReader:
    workload: Workload
    shared: Mapping[str, Any]  # the knobs of [workload]
    shared_place: str
    folder: Path  # that paths start from
    calibration: Calibration
    bound: dict[tuple[tuple[str, str], ...], Workload] = field(default_factory=dict)  # so that files are read once

    def read(self, table: Mapping[str, Any], place: str) -> Iterator[Space]:
        """One space for each combination of the files that the table's knobs list."""
        preset_name, own = _take("preset", table, place)
        preset = self.calibration.apply(find_preset(preset_name, place))
        tables = ((self.shared, self.shared_place), (own, place))
        settings = [(name, given, where) for knobs, where in tables for name, given in knobs.items()]
        paths = path_knobs(self.workload)
        choices = {name: self._files(name, given, where) for name, given, where in settings if name in paths}
        if math.prod(map(len, choices.values())) > MOST_FILE_COMBINATIONS:
            raise refusal(place, f"its files make more than the {MOST_FILE_COMBINATIONS} combinations allowed.")
        for chosen in product(*(choices[name] for name in sorted(choices))):
            if chosen not in self.bound:
                self.bound[chosen] = bind_files(self.workload, dict(chosen))
            subject = Subject(preset, self.bound[chosen], dict(chosen))
            others = (setting for setting in settings if setting[0] not in paths)
            yield Space.around(
                subject, {name: parse_axis(subject.knob(name, at), given, at) for name, given, at in others}
            )

    def _files(self, name: str, given: object, place: str) -> list[tuple[str, str]]:
        listed = given if isinstance(given, list) else [given]
        found = [item for value in listed for item in find_files({name: value}, self.folder, place).items()]
        if not found or len(set(found)) < len(listed):
            raise refusal(place, f"{name} must be a path in quotes, or a list of different paths.")
        return found


def _check_has_steps(space: Space, place: str) -> None:
    for axis in space.axes:
        if isinstance(axis, Continuous):
            raise refusal(
                place,
                f"{axis.knob.name} is continuous, so a grid cannot list it. "
                'Give its range a step, or set method = "random" or "optuna" in [search].',
            )


def _shares(sizes: list[int], method: str, budget: int | None, place: str) -> tuple[int, ...]:
    """Equal shares of the budget. What a small space cannot use goes to the others."""
    if method == "grid":
        budget = sum(sizes)
    elif budget is None:
        raise refusal(place, f"method {method!r} needs a budget: the number of designs to evaluate.")
    elif budget < len(sizes):
        raise refusal(place, f"budget = {budget} is less than one design for each of the {len(sizes)} spaces.")
    left = min(budget, sum(sizes))
    if left > MOST_DESIGNS[method]:
        way_out = 'Sample it with method = "random" or "optuna" and a budget.' if method == "grid" else "Lower budget."
        raise refusal(place, f"{left:,} designs are past the limit of {MOST_DESIGNS[method]:,} for {method}. {way_out}")
    shares = [0] * len(sizes)
    for served, index in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        shares[index] = min(sizes[index], left // (len(sizes) - served))
        left -= shares[index]
    return tuple(shares)
