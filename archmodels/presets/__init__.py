"""Real chips. Each TOML file lists its figures under the source that published them, or as estimated."""

import tomllib
from dataclasses import dataclass, field
from functools import cached_property
from importlib.resources import files
from typing import Any

from archmodels.families.catalog import FAMILIES
from archmodels.families.family import Family
from archmodels.knobs import Knob, Value
from archmodels.physical.technology import Technology
from archmodels.presets.calibration import SHIPPED


@dataclass(frozen=True)
class Preset:
    name: str
    summary: str
    family: Family
    values: dict[str, Value]  # of every knob
    coefficients: dict[str, float]
    technology: Technology = field(default_factory=Technology)

    @cached_property
    def knobs(self) -> dict[str, Knob]:
        return {knob.name: knob for knob in self.family.knobs}


def _preset(name: str, document: dict[str, Any]) -> Preset:
    family = FAMILIES[document["family"]]
    figures = dict(document["estimated"])
    for published in document["published"].values():
        figures |= published
    values, coefficients = (
        {knob.name: knob.parse(figures.pop(knob.name, knob.default)) for knob in declared}
        for declared in (family.knobs, family.coefficients)
    )
    if figures:
        raise ValueError(f"preset {name}: {family.name} has no {', '.join(figures)}")
    preset = Preset(name, document["summary"], family, values, {name: float(v) for name, v in coefficients.items()})
    return SHIPPED.apply(preset)


_FILES = {file.name.removesuffix(".toml"): file for file in files(__name__).iterdir() if file.name.endswith(".toml")}
PRESETS = {name: _preset(name, tomllib.loads(_FILES[name].read_text(encoding="utf-8"))) for name in sorted(_FILES)}
