"""From the names that users type to presets, workloads, knobs and sweep files."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import torch

from archmodels.knobs import Knob, Value
from archmodels.presets import PRESETS, Preset
from archmodels.software.profile import Profile, kind_of_work
from archmodels.workloads.catalog import WORKLOADS
from archmodels.workloads.operators import Workload
from explorer.catalog.family_file import installed_presets
from explorer.catalog.preset_file import find_preset as find_preset
from explorer.catalog.shipped import shipped_sweeps
from explorer.importers import KINDS, SUFFIXES, import_workload
from explorer.importers.documents import read_document
from explorer.inputs.errors import InputError, advice, one_of, refusal
from explorer.inputs.files import bind_files, find_files, path_knobs
from explorer.inputs.knobs import parse_value
from explorer.inputs.paths import PathLike, is_file, similar_files, user_path


def find_workload(given: PathLike | Workload, place: str = "", folder: Path = Path()) -> Workload:
    """A shipped workload, or a file or model folder from `folder`. A shipped name wins; `./name` is the path."""
    if isinstance(given, Workload):
        return given
    if isinstance(given, torch.nn.Module):
        raise refusal(place, "a module needs inputs to be a workload. Use explorer.workload(module, example_inputs).")
    if not isinstance(given, str | os.PathLike):
        raise refusal(place, f"a workload is a name or a path, not a {type(given).__name__}. Save a config as JSON.")
    name = str(given).strip()
    if name.lower() in WORKLOADS and not isinstance(given, os.PathLike):
        return WORKLOADS[name.lower()]
    path = folder / user_path(name)
    if name and os.path.exists(path):  # noqa: PTH110 (Path's own raises on a long name)
        return import_workload(path)
    if path.suffix.lower() in SUFFIXES or "/" in name or isinstance(given, os.PathLike):
        hint = similar_files(path) or f"A workload's path names {KINDS}; nothing is downloaded."
        raise refusal(place, f"there is no workload file {str(path)!r}. {hint}")
    return WORKLOADS[one_of(name, WORKLOADS, what="workload", place=place)]


def find_owner(name: str) -> Preset | Workload:
    """A preset or a workload, by name or by path. Both may be TOML, but only a workload lists operators."""
    path = user_path(name)
    if not (os.path.exists(path) or path.suffix.lower() in SUFFIXES):  # noqa: PTH110
        others = () if name.strip().lower() in (*PRESETS, *WORKLOADS) else installed_presets()
        name = one_of(name, [*PRESETS, *WORKLOADS, *others], what="preset or workload")
        return find_workload(name) if name in WORKLOADS else find_preset(name)
    if path.suffix.lower() == ".cfg":
        return find_preset(name)
    if name.lower() in PRESETS or (path.suffix.lower() == ".toml" and "operators" not in read_document(path)):
        return find_preset(name)
    return find_workload(name)


def find_knob(name: str, *owners: Preset | Workload, place: str = "") -> Knob:
    knobs = {knob.name: knob for owner in owners for knob in owner.knobs.values()}
    if name in knobs:
        return knobs[name]
    for owner in owners:
        if owner.name in WORKLOADS and name in WORKLOADS[owner.name].knobs:
            raise refusal(place, f"{name} has no part beside this trace or tables file, which sets it. Leave it out.")
        if name in ("images", "image_size") and isinstance(owner, Workload) and owner.is_language_model:
            cause = f"{owner.name} has no vision tower. Give a Hugging Face config.json that has a vision_config."
            raise refusal(place, f"{name} cannot be: {cause}")
    names = " with ".join(owner.name for owner in owners)
    listings = ", or ".join(f"archsweep knobs {owner.name}" for owner in owners)
    figures = (figure for owner in owners if isinstance(owner, Preset) for figure in owner.figures)
    hint = advice(name, [*knobs, *figures], see=listings)
    raise refusal(place, f"{names} has no knob {name!r}. {hint}")


def resolve_knobs(owner: Preset | Workload, given: Mapping[str, object]) -> dict[str, Value]:
    """One design: the owner's own values, and over them the ones given."""
    return {**owner.values, **{name: parse_value(find_knob(name, owner), value) for name, value in given.items()}}


@dataclass(frozen=True)
class Scenario:
    """A preset running a workload: what knobs are turned on."""

    preset: Preset
    workload: Workload
    files: Mapping[str, str] = field(default_factory=dict)  # by knob: paths already bound into the workload or preset
    spellings: Mapping[str, str] = field(default_factory=dict, compare=False)  # by column: a run's names for those
    given: frozenset[str] = field(default=frozenset(), compare=False)  # knobs that are null where they do not count

    @property
    def knobs(self) -> dict[str, Knob]:
        return {**self.preset.knobs, **self.workload.knobs}

    @property
    def values(self) -> dict[str, Value]:
        return {**self.preset.values, **self.workload.values}

    @property
    def texts(self) -> dict[str, str]:
        """Its columns that hold a user's own text, which has no code."""
        return {"preset": self.preset.name, **self.files, **self.pool_presets, **self.spellings}

    @property
    def pool_presets(self) -> dict[str, str]:
        """By their columns, of the pools that a design may have beside the plain one."""
        return {prefix + "preset": self.preset.of_pool(prefix).name for prefix in self.preset.partners}

    @property
    def paths(self) -> tuple[str, ...]:
        others = (each.preset.files for each in self.preset.partners.values() if each.preset)
        return (*self.files.values(), *self.preset.files, *(path for files in others for path in files))

    def software(self, values: Mapping[str, Value]) -> Profile:
        """The profile that a design with these values runs under."""
        return self.preset.profile(values["software"], kind_of_work(self.workload, values.get("phase")))

    def knob(self, name: str, place: str = "") -> Knob:
        return find_knob(name, self.preset, self.workload, place=place)


def open_workload(
    name: PathLike | Workload, given: Mapping[str, object]
) -> tuple[Workload, dict[str, str], dict[str, object]]:
    """The workload with the files that `given` names bound in, their paths, and the other knobs."""
    workload = find_workload(name)
    paths = path_knobs(workload)
    files = find_files({knob: value for knob, value in given.items() if knob in paths})
    return bind_files(workload, files), files, {knob: value for knob, value in given.items() if knob not in paths}


def find_sweep(name_or_path: PathLike) -> Path:
    """A file of that name wins over a shipped sweep."""
    path, shipped = user_path(name_or_path), shipped_sweeps()
    if is_file(path):
        return path
    if str(path).lower() in shipped:
        return shipped[str(path).lower()]
    candidates = [*shipped, *map(str, path.parent.glob("*.toml"))]
    hint = advice(path, candidates, see="archsweep list sweeps")
    raise InputError(f"{str(path)!r} is neither a sweep file nor a shipped sweep. {hint}")
