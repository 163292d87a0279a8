"""The names that come with archsweep, as far as they can be told without loading the models."""

import json
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

INDEX = Path(__file__).with_name("shipped.json")  # which `python -m explorer.reference` writes

Entries = list[dict[str, Any]]


class Listing(NamedTuple):
    """Of a preset or a workload."""

    name: str
    summary: str
    knobs: Entries
    usual: list[str]  # the knobs that an architect usually sweeps
    groups: list[str]  # in the order of a page


@cache
def shipped(table: str) -> Any:
    return json.loads(INDEX.read_text(encoding="utf-8"))[table]


def is_shipped_preset(name: str) -> bool:
    return any(preset["name"] == name.lower() for preset in shipped("presets"))


def shipped_listing(name: str) -> Listing | None:
    for own, summary, places, values in shipped("owners"):
        if own == name:
            declared = [shipped("knobs")[place] for place in places]
            knobs = [knob | {"value": value} for (knob, _), value in zip(declared, values, strict=True)]
            return Listing(name, summary, knobs, [knob["name"] for knob, usual in declared if usual], shipped("groups"))
    return None


def shipped_sweeps() -> dict[str, Path]:
    package = Path(__file__).resolve().parents[1]
    in_wheel, in_checkout = package / "shipped_sweeps", package.parent / "sweeps"
    folder = in_wheel if in_wheel.is_dir() else in_checkout
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}
