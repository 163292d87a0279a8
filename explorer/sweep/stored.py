"""The sweep that a run's folder holds, which needs neither the sweep's file nor the project that it came from."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from archmodels.presets.calibration import Calibration
from explorer.catalog.calibration import read_calibration
from explorer.catalog.family_file import running_no_code_of
from explorer.catalog.shipped import shipped_sweeps
from explorer.inputs.errors import refusal
from explorer.inputs.paths import PathLike, is_file, user_path
from explorer.inputs.toml import validate
from explorer.migrations.runs import sweep_of
from explorer.results.carried import find_files
from explorer.results.record import Record
from explorer.results.store import MANIFEST
from explorer.sweep.file import UNNAMED, SweepFile, sweep_file_of
from explorer.sweep.file_names import names_from, whole, with_paths
from explorer.sweep.sweep import Stored, Sweep, read_sweep, resolve_sweep

FILE_KEYS = ("name", "objectives", "constraints", "group_by", "keep", "columns", "mix")


def open_sweep(
    given: PathLike | Mapping[str, Any], out: PathLike | None, calibration: PathLike | None, trust_code: bool = False
) -> tuple[Sweep, Path]:
    """From a shipped name, a file, a dictionary or a run's folder. Also gives the folder to run it into."""
    if isinstance(given, Mapping):
        sweep = resolve_sweep(sweep_file_of(given), UNNAMED, read_calibration(calibration))
    elif is_file(user_path(given) / MANIFEST) and str(given).lower() not in shipped_sweeps():
        sweep = stored_sweep(
            Record(user_path(given), trust_code), read_calibration(calibration) if calibration else None
        )
        return sweep, user_path(given if out is None else out)
    else:
        sweep = read_sweep(given, calibration)
    return sweep, sweep.default_folder if out is None else user_path(out)


def stored_sweep(record: Record, calibration: Calibration | None = None) -> Sweep:
    """On the installed presets, and on the run's files wherever they are now."""
    place, recorded = str(record.store.path), record.sweep.get("files", {})
    if "source" not in record.manifest:
        raise refusal(place, "its manifest does not say how its designs were made. Run the sweep into another folder.")
    present = find_files(record.store, recorded)
    stored, source = sweep_of(record.manifest, present, place)
    document = {key: stored[key] for key in FILE_KEYS if key in stored}
    document |= {key: with_paths(source[key], present) for key in ("workload", "space")}
    file = validate(SweepFile, document | {"search": stored["search"] | {"budget": record.manifest["designs"]}}, place)
    if calibration is None:
        tables = stored.get("calibration", {})
        of_profiles = tables.get("software", {}).items()
        software = {os.path.realpath(present[name]) if name in present else name: own for name, own in of_profiles}
        calibration = Calibration(**tables | {"software": software})
    links = {os.path.realpath(present[name]): with_paths(own, present) for name, own in source.get("links", {}).items()}
    path = Path(source["path"])
    shortened = names_from(path.parent, filter(os.path.isabs, present))
    names = {
        spell(now): shortened.get(os.path.normpath(name), name)
        for name, now in present.items()
        for spell in (whole, os.path.realpath)
    }
    with running_no_code_of("" if record.trusts_code else place):
        sweep = resolve_sweep(file, Path(path.name), calibration, Stored(names, links))
    if differing := set(sweep.file_hashes.values()) ^ set(recorded.values()):
        name = next(name for name, digest in (*sweep.file_hashes.items(), *recorded.items()) if digest in differing)
        raise refusal(place, f"its files no longer go together as they did when it was run. See {name}.")
    return named_as(sweep, record)


def named_as(sweep: Sweep, record: Record) -> Sweep:
    """With the run's own spelling of each preset and file, so that a column has but one."""
    spaces = []
    for space, stored in zip(sweep.spaces, record.sweep["spaces"], strict=True):
        texts = {name: stored["fixed"].get(name, stored.get(name, own)) for name, own in space.scenario.texts.items()}
        spaces.append(space.spelled({name: text for name, text in texts.items() if not Path(text).is_absolute()}))
    return replace(sweep, spaces=spaces)
