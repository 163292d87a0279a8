"""Settings that name something other than a number: a software profile's file, and the pools beside the plain one."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from archmodels.presets import FFN, POOLS, PREFILL, SYSTEM_KNOBS, Partner, Preset, pool_knobs
from archmodels.presets.calibration import Calibration
from archmodels.registry import OF_POOLS
from archmodels.software.profile import SOFTWARE
from archmodels.step.knobs import DEGREES, EXPERT_CUT, OF_AN_FFN_POOL
from explorer.catalog.preset_file import find_preset
from explorer.catalog.profile_file import find_profile, names_a_file, running
from explorer.inputs.errors import advice, refusal
from explorer.inputs.knobs import parse_value
from explorer.inputs.links import Links

POOL_PRESETS = tuple(prefix + "preset" for prefix in POOLS)
POOL_NAMES = {PREFILL: "prefill pool", FFN: "FFN pool"}
# A row holds what these came to.
ALWAYS_OF_POOL = {
    PREFILL: ("chips", *(knob.name for knob in (*DEGREES, EXPERT_CUT))),
    FFN: tuple(knob.name for knob in OF_AN_FFN_POOL),
}


def named_settings(given: Mapping[str, object], folder: Path = Path()) -> list[str]:
    """Those that no tensor can hold, so that each of their values needs a preset of its own."""
    names, stacks = [name for name in POOL_PRESETS if name in given], (x + SOFTWARE.name for x in ("", *POOLS))
    return names + [name for name in stacks if any(names_a_file(each, folder) for each in _distinct(given.get(name)))]


def _distinct(given: object) -> list[object]:
    return [] if given is None else list(pd.unique(np.asarray(given, dtype=object).ravel()))


def may_disaggregate(*servings: object) -> bool:
    """From every value, or list of them, that `serving` was given."""
    return any(str(each).strip().lower() == "disaggregated" for given in servings for each in _distinct(given))


@dataclass(frozen=True)
class PresetReader:
    calibration: Calibration
    folder: Path = Path()  # that paths start from
    links: Links = field(default_factory=dict)
    unfitted: bool = False  # the calibration is laid over estimates alone, and not over the shipped fit

    def read(
        self, name: str, named: Mapping[str, object], others: Collection[str], *, disaggregates: bool, place: str = ""
    ) -> tuple[Preset, dict[str, str]]:
        """The preset with one value of each named setting, and with the coefficients and pools among `others`.

        Also the path of each software profile, by its knob.
        """
        preset, files, profile = self._find(name, place), {}, None
        if given_figures := sorted(preset.figures.keys() & others):
            preset = replace(preset, as_knobs=tuple(preset.figures[name] for name in given_figures))
        if names_a_file(software := named.get(SOFTWARE.name), self.folder):
            profile = find_profile(str(software), place, self.folder, links=self.links)
            preset, files = running(preset, profile), {SOFTWARE.name: profile.name}
        elif software is not None:
            preset = replace(preset, values=preset.values | {SOFTWARE.name: parse_value(SOFTWARE, software, place)})
        for prefix in POOLS:
            chosen, may_be = named.get(prefix + "preset"), disaggregates or prefix != PREFILL
            is_same = not may_be or pd.isna(chosen) or str(chosen).strip().lower() == preset.name.lower()
            other = None if is_same else self._find(str(chosen), place)
            own = other or preset
            known = {*OF_POOLS, *(prefix + knob.name for knob in (*own.family.knobs, *SYSTEM_KNOBS))}
            typed = dict.fromkeys((*others, *(name for name, value in named.items() if not pd.isna(value))))
            again = [name for name in typed if name in known and name.startswith(prefix)]
            given = again + [prefix + "preset"] * (not pd.isna(chosen))
            if given and not may_be:
                raise refusal(place, f"{given[0]} describes a prefill pool, which only serving = disaggregated has.")
            if not (disaggregates if prefix == PREFILL else given):
                continue
            knobs = pool_knobs(prefix, own.family.knobs)
            for name in (name for name in again if name.removeprefix(prefix) not in knobs):
                hint = advice(name, [prefix + each for each in knobs], see=f"archsweep knobs {own.name}")
                raise refusal(place, f"the {POOL_NAMES[prefix]} of {own.name} has no knob {name!r}. {hint}")
            columns = dict.fromkeys((*ALWAYS_OF_POOL[prefix], *sorted(name.removeprefix(prefix) for name in again)))
            other = other and self.calibration.apply(running(other, profile) if profile else other)
            preset = self._with_partner(preset, prefix, Partner(other, tuple(columns)), named, files, place)
        return self.calibration.apply(preset), files

    def _with_partner(
        self, preset: Preset, prefix: str, pool: Partner, named: Mapping[str, object], files: dict[str, str], place: str
    ) -> Preset:
        """A software profile of the pool's own is added to `files`."""
        values = {FFN + x.name: x.parse(x.default) for x in OF_AN_FFN_POOL if prefix == FFN}
        if names_a_file(stack := named.get(name := prefix + SOFTWARE.name), self.folder):
            profile = find_profile(str(stack), place, self.folder, links=self.links)
            pool, files[name] = replace(pool, profile=profile.calibrated(self.calibration.software)), profile.name
            preset = replace(preset, files=running(preset, profile).files)
        elif not pd.isna(stack):
            values[name] = parse_value(SOFTWARE, stack, place)
        return replace(preset, values=preset.values | values, partners={**preset.partners, prefix: pool})

    def _find(self, name: str, place: str) -> Preset:
        preset = find_preset(name, place, self.folder, links=self.links)
        return preset.unfitted() if self.unfitted else preset
