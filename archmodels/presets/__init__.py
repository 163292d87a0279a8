"""Real chips and systems. Each TOML file lists its figures under the source that published them, or as estimated.

A chip's file names its `family`, its `network` (a file of `networks/`) and its usual `software`. It may name the
`server` that runs its language models, and a kernel `library` that is not its family's. A system `inherits` from
another preset, and shares its coefficients. `measured` marks a chip whose run times the models were checked on, and
`same_die_as` one whose measurements say too much of another chip to be a test of it.
"""

import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any

import torch

from archmodels.families.catalog import FAMILIES
from archmodels.families.common import NOMINAL_CLOCK
from archmodels.families.family import Family
from archmodels.knobs import AUTO, Knob, Value
from archmodels.networks import knobs as network_knobs
from archmodels.physical import cache_tiers, ownership
from archmodels.physical.process import at_node
from archmodels.physical.technology import Technology
from archmodels.presets.calibration import SHIPPED
from archmodels.software.figures import FIGURES
from archmodels.software.profile import IDEAL, PROFILES, SERVERS, SOFTWARE, KindOfWork, Profile
from archmodels.step import knobs as plan_knobs

POOLS = PREFILL, FFN = "prefill_", "ffn_"  # the prefixes of the pools that may stand beside the plain one
SYSTEM_KNOBS = (SOFTWARE, *plan_knobs.KNOBS, *network_knobs.KNOBS, *cache_tiers.KNOBS, *ownership.KNOBS)


def pool_knobs(prefix: str, family_knobs: Iterable[Knob]) -> dict[str, Knob]:
    """Those that such a pool may be given, by their names without the prefix."""
    if prefix == PREFILL:
        return {knob.name: knob for knob in (*family_knobs, *SYSTEM_KNOBS) if knob is not plan_knobs.CACHE_CUT}
    of_system = (SOFTWARE, *plan_knobs.OF_AN_FFN_POOL, *network_knobs.KNOBS, *ownership.KNOBS)
    return {knob.name: knob for knob in (*family_knobs, *of_system)}


@dataclass(frozen=True)
class Partner:
    """A pool beside the plain one."""

    preset: "Preset | None" = None  # where that is another chip
    knobs: tuple[str, ...] = ()  # that it has columns for, without their prefix
    profile: Profile | None = None  # a user's own, that only this pool runs under


@dataclass(frozen=True)
class Preset:
    name: str
    summary: str
    family: Family
    chip: str  # the preset that describes its chip
    network: str
    values: dict[str, Value]  # of every knob
    coefficients: dict[str, float]  # of the chip and of the network
    software: str  # its usual profile
    server: str = ""  # its usual one for language models, where that is another
    library: str = ""  # whose kernels a server calls; none where each server brings its own
    profiles: Mapping[str, Profile] = field(default_factory=PROFILES.copy)
    losses: Mapping[str, float] = field(default_factory=dict)  # software figures that a user's file set for this chip
    technology: Technology = field(default_factory=Technology)
    die: str = ""  # the chip that has the same compute die; its own name where there is none
    estimates: Mapping[str, float] = field(default_factory=dict)  # its coefficients before any fit
    partners: Mapping[str, Partner] = field(default_factory=dict)  # by prefix: those that a design may have
    as_knobs: tuple[Knob, ...] = ()  # coefficients and software figures that a user gives for each design
    files: tuple[str, ...] = ()  # a user's own, that it was read from
    family_file: tuple[str, str] | None = None  # the path and the name, where its family is in a user's file

    @cached_property
    def knobs(self) -> dict[str, Knob]:
        found = {knob.name: knob for knob in (*self.family.knobs, *SYSTEM_KNOBS)}
        for prefix, partner in self.partners.items():
            own = pool_knobs(prefix, self.of_pool(prefix).family.knobs)
            found |= {prefix + name: replace(own[name], name=prefix + name, default=None) for name in partner.knobs}
        return found | {knob.name: knob for knob in self.as_knobs}

    @property
    def figures(self) -> dict[str, Knob]:
        """Its coefficients, and the figures of any software profile."""
        return {knob.name: knob for knob in (*self.family.coefficients, *network_knobs.COEFFICIENTS)} | FIGURES

    def of_pool(self, prefix: str) -> "Preset":
        return self.partners[prefix].preset or self

    def pool_of(self, knob: str) -> str:
        """The prefix of the pool that this knob is given for. It is empty for any other, however that is named."""
        return next((x for x, own in self.partners.items() if knob in (x + name for name in own.knobs)), "")

    @property
    def outside_families(self) -> tuple[Family, ...]:
        """Those of its pools that are not shipped."""
        presets = (self, *(partner.preset for partner in self.partners.values()))
        return tuple(each.family for each in presets if each and each.family.name not in FAMILIES)

    def profile(self, choice: object, work: KindOfWork = "inference") -> Profile:
        """For a value of the `software` knob."""
        if choice == AUTO:
            usual = self.profiles[self.software]
            others = {"generation": self.server, "training": usual.for_training, "collectives": usual.for_collectives}
            choice = others.get(work) or self.software
        profile = self.profiles[str(choice)]
        return profile.on(self.profiles[self.library]) if self.library else profile

    def unfitted(self) -> "Preset":
        """As it would be if no chip had been measured."""
        profiles = {name: profile.calibrated({}, afresh=True) for name, profile in self.profiles.items()}
        return replace(self, coefficients=dict(self.estimates), profiles=profiles)

    def losses_under(self, profile: Profile) -> dict[str, float]:
        return profile.figures if profile.name == IDEAL else {**profile.figures, **self.losses}


def _documents(folder: Traversable) -> dict[str, dict[str, Any]]:
    found = {file.name.removesuffix(".toml"): file for file in folder.iterdir() if file.name.endswith(".toml")}
    return {name: tomllib.loads(found[name].read_text(encoding="utf-8")) for name in sorted(found)}


_DOCUMENTS, NETWORKS = _documents(files(__name__)), _documents(files(__name__) / "networks")


def _nominal_clock_ghz(figures: Mapping[str, Any]) -> float:
    """A chip that does not say how fast its pipeline is runs at the nominal voltage."""
    node_speed = at_node("speed", torch.tensor([figures["process_nm"]], dtype=torch.float64), Technology()).item()
    return min(max(round(float(figures["clock_ghz"]) / node_speed, 3), NOMINAL_CLOCK.low), NOMINAL_CLOCK.high)


def build_preset(name: str, documents: dict[str, dict[str, Any]], family: Family | None = None) -> Preset:
    lineage = [name]
    while parent := documents[lineage[0]].get("inherits"):
        lineage.insert(0, parent)
    family = family or FAMILIES[documents[lineage[0]]["family"]]
    network = next(documents[each]["network"] for each in reversed(lineage) if "network" in documents[each])
    figures: dict[str, Any] = {}
    for document in (NETWORKS[network], *(documents[each] for each in lineage)):
        for table in (document.get("estimated", {}), *document.get("published", {}).values()):
            figures |= table
        if "family" in document:  # the die's own file
            figures.setdefault(NOMINAL_CLOCK.name, _nominal_clock_ghz(figures))
    figures.setdefault(network_knobs.HOST_CHIPS.name, figures.get("chips_per_host", ownership.CHIPS_PER_HOST))
    values, coefficients = (
        {knob.name: knob.parse(figures.pop(knob.name, knob.default)) for knob in declared}
        for declared in ((*family.knobs, *SYSTEM_KNOBS), (*family.coefficients, *network_knobs.COEFFICIENTS))
    )
    if figures:
        raise ValueError(f"preset {name}: {family.name} has no {', '.join(figures)}")
    numbers = {key: float(value) for key, value in coefficients.items()}
    named: dict[str, Any] = {"software": family.software, "server": "", "same_die_as": lineage[0]}
    named["library"] = "" if family.software in SERVERS else family.software
    for each in lineage:
        named |= documents[each]
    preset = Preset(name, named["summary"], family, lineage[0], network, values, numbers, named["software"])
    preset = replace(preset, server=named["server"], library=named["library"])
    return SHIPPED.apply(replace(preset, die=named["same_die_as"], estimates=numbers))


PRESETS = {name: build_preset(name, _DOCUMENTS) for name in _DOCUMENTS}
MEASURED_CHIPS = tuple(PRESETS[name] for name, document in _DOCUMENTS.items() if document.get("measured"))
