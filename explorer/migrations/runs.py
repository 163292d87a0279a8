"""A stored run's sweep, for evaluating it again. Its rows are never rewritten, and are read as they were stored."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from archmodels.presets import POOLS, PRESETS
from archmodels.software.profile import NAMES
from archmodels.workloads.catalog import WORKLOADS
from explorer.inputs.links import Links
from explorer.inputs.toml import read_toml
from explorer.migrations import FORMAT
from explorer.migrations.files import calibration_document
from explorer.migrations.names import FORMER_COLUMNS, RENAMED, renamed


def knobs_of(manifest: Mapping[str, Any], table: Mapping[str, Any], place: str = "") -> dict[str, Any]:
    """A row of the run, or a table of its sweep, under today's names."""
    if manifest["format_version"] == FORMAT:
        return dict(table)
    labels = [f"{label}_" for label in manifest["sweep"].get("weights", ())]
    return renamed(table, place, (*POOLS, *labels))


def sweep_of(manifest: Mapping[str, Any], present: Mapping[str, str], place: str) -> tuple[dict[str, Any], ...]:
    """The manifest's `sweep` and `source`. `present` says where each of the run's files is now, by its name there."""
    sweep, source = dict(manifest["sweep"]), dict(manifest["source"])
    if manifest["format_version"] == FORMAT:
        return sweep, source
    goals = json.dumps([sweep[key] for key in ("objectives", "constraints", "group_by", "columns")])
    former = FORMER_COLUMNS | {name: today[0] for name, today in RENAMED.items() if name in manifest["columns"]}
    sweep["columns"] = {name: text for name, text in former.items() if re.search(rf"\b{name}\b", goals)} | sweep[
        "columns"
    ]
    sweep["calibration"] = calibration_document(dict(sweep.get("calibration", {})), place)

    # Format 1 named each file by its whole path. A run that was made from another's folder also knew their first ones.
    names = {os.path.normpath(name): name for name in present}
    names |= {first: names[os.path.normpath(then)] for first, then in source.pop("moved", {}).items()}
    folder = Path(source["path"]).parent
    for key in ("workload", "space"):
        source[key] = [_with_names(knobs_of(manifest, table, place), folder, names) for table in source[key]]
    for table in source["workload"]:  # serving was static unless it was given
        if "_".join(filter(None, [table.get("label"), "serving"])) in manifest["workload_knobs"]:
            table.setdefault("serving", "static")
    source["links"] = _links(present, names)
    return sweep, source


def _with_names(given: Any, folder: Path, names: Mapping[str, str]) -> Any:
    """A table or a value of a sweep file, with each path as the manifest names that file."""
    if isinstance(given, list):
        return [_with_names(value, folder, names) for value in given]
    if isinstance(given, dict):
        return {key: value if key == "label" else _with_names(value, folder, names) for key, value in given.items()}
    return next(_matches(given, folder, names), given) if isinstance(given, str) else given


def _matches(written: str, folder: Path, names: Mapping[str, str]) -> Iterator[str]:
    written = written.strip()
    if written.lower() not in (*PRESETS, *WORKLOADS, *NAMES):  # a shipped name wins over a file
        # ~ was the home folder of whoever made the run.
        ending = written.partition("/")[2] if written.startswith("~") else None
        for inside in ("", "config.json"):  # a model's folder stands for its config
            wanted = os.path.normpath(Path("/", ending, inside) if ending else folder / written / inside)
            yield from (name for then, name in names.items() if (then.endswith(wanted) if ending else then == wanted))


def _links(present: Mapping[str, str], names: Mapping[str, str]) -> Links:
    links: Links = {}
    for name, path in present.items():
        document = read_toml(Path(path)) if name.lower().endswith(".toml") else {}
        for key in ("inherits", "software"):
            if isinstance(written := document.get(key), str):
                for target in _matches(written, Path(name).parent, names):
                    links.setdefault(name, {}).setdefault(key, target)
    return links
