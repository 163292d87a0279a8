"""Figures laid over the presets' own. `shipped.toml` holds those that `archsweep calibrate` fitted to real chips."""

from __future__ import annotations

import tomllib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from importlib.resources import files
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from archmodels.knobs import Knob
from archmodels.networks import knobs as network_knobs
from archmodels.physical.technology import Technology

if TYPE_CHECKING:
    from archmodels.presets import Preset


class Coefficient(NamedTuple):
    table: Literal["chips", "networks"]
    owner: str  # every preset with this chip or network shares the value
    knob: Knob


def coefficients_of(preset: Preset) -> list[Coefficient]:
    of_chip = [Coefficient("chips", preset.chip, knob) for knob in preset.family.coefficients]
    return of_chip + [Coefficient("networks", preset.network, knob) for knob in network_knobs.COEFFICIENTS]


@dataclass(frozen=True)
class Calibration:
    """Shaped as its TOML file is."""

    chips: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    networks: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    technology: Mapping[str, Any] = field(default_factory=dict)

    def apply(self, preset: Preset) -> Preset:
        coefficients = dict(preset.coefficients)
        for table, owner, knob in coefficients_of(preset):
            coefficients[knob.name] = getattr(self, table).get(owner, {}).get(knob.name, coefficients[knob.name])
        return replace(preset, coefficients=coefficients, technology=self.over(preset.technology))

    def over(self, technology: Technology) -> Technology:
        figures = dict(self.technology)
        for name, given in self.technology.items():
            if isinstance(rows := getattr(technology, name), dict):
                figures[name] = {key: row._replace(**given.get(str(key), {})) for key, row in rows.items()}
        return replace(technology, **figures)

    def with_values(self, values: Mapping[Coefficient, float]) -> Calibration:
        tables = asdict(self)
        for (table, owner, knob), value in values.items():
            tables[table].setdefault(owner, {})[knob.name] = value
        return Calibration(**tables)


SHIPPED = Calibration(**tomllib.loads((files(__name__) / "shipped.toml").read_text(encoding="utf-8")))
