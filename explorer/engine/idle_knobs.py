"""Knobs that were given and do not count: refused where that is so in every design, and otherwise null there."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial, reduce
from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.conditions import WITH_DECODES, Settings, Trait, trait, where
from archmodels.knobs import Condition, Designs, Knob, Value
from archmodels.pools.specs import with_followers
from archmodels.presets import FFN, PREFILL, Preset, pool_knobs
from archmodels.workloads.operators import Attention, Gemm, Work, Workload
from archmodels.workloads.sides import has_ffn_layers
from archmodels.workloads.training import build
from explorer.catalog.lookup import Scenario
from explorer.catalog.values import encode_fixed
from explorer.engine.mix import Member, Mix
from explorer.importers.imported import GraphBuild
from explorer.inputs.errors import refusal

CPU = torch.device("cpu")
WITH_POOL = {
    PREFILL: (where("phase", "serve"), where("serving", "disaggregated")),
    FFN: (Condition("the workload is a language model with feed-forward layers", trait("ffn")), WITH_DECODES),
}
MAX_WORKLOADS_KEPT = 64

_traits: dict[int, tuple[Workload, dict[Trait, bool]]] = {}  # by id; holding the workload keeps its id its own


class Given(NamedTuple):
    """Designs whose codes need only broadcast. A command may have a preset alone, or a workload alone."""

    preset: Preset | None
    workload: Workload | None
    codes: Designs
    names: Collection[str]  # of the knobs that a user gave
    place: str = ""


class Use(NamedTuple):
    """A knob, as one pool on one workload takes it."""

    name: str
    settings: Settings
    conditions: tuple[Condition, ...]
    own: Value | None  # what it would be if nobody gave it
    label: str

    @property
    def counts(self) -> Tensor:
        return reduce(torch.logical_and, (each.holds(self.settings) for each in self.conditions), torch.tensor(True))

    @property
    def asks(self) -> Tensor:
        """Whether its value is other than those which say what happens anyway."""
        settings, knob = self.settings, self.settings.knobs[self.name]
        idle = settings.is_(self.name, *knob.neutral, *(() if self.own is None else (self.own,)))
        if (other := knob.neutral_as or knob.follows) in settings.knobs and other:
            idle = idle | (settings.codes(self.name) == settings.codes(other))
        return ~idle


def of_values(preset: Preset | None, workload: Workload | None, values: Mapping[str, Value]) -> Given:
    """One design, from the values that were given."""
    knobs = {name: knob for owner in (preset, workload) if owner for name, knob in owner.knobs.items()}
    own = {name: value for owner in (preset, workload) if owner for name, value in owner.values.items()}
    return Given(preset, workload, encode_fixed(knobs, own | dict(values), CPU), values.keys())


def checked(groups: Iterable[Given], *, refuse: bool = True) -> frozenset[str]:
    """The given knobs that ask for something, and may not count. One that counts in none of the designs is refused."""
    causes: dict[str, Exception | None] = {}
    for given in groups:
        if given.preset and FFN in given.preset.partners and (workload := given.workload):
            _note_ffn_pool(given, workload, causes)
        for name, use in ((each, use) for each in given.names for use in _uses(given, each)):
            if refuse:
                _check_may_be(use, given.place)
            if (use.asks & use.counts).any():
                causes[name] = None
            elif use.asks.any() and name not in causes:
                causes[name] = refusal(given.place, f"{_cause(name, use)} Leave it out, or change that.")
    if refuse and (error := next(filter(None, causes.values()), None)):
        raise error
    return frozenset(causes) - {FFN}


def _note_ffn_pool(given: Given, workload: Workload, causes: dict[str, Exception | None]) -> None:
    uses = [Use("", _settings(given, member), WITH_POOL[FFN], None, "") for member in _members(workload)]
    if any(use.counts.any() for use in uses):
        causes[FFN] = None
    unmet = next((each.text for each in WITH_POOL[FFN] if not each.holds(uses[0].settings).any()), "")
    cause = f"an FFN pool runs a part of decode, so ffn_preset and the other ffn_ knobs count only where {unmet}."
    causes.setdefault(FFN, refusal(given.place, f"{cause} Leave them out, or change that."))


def has_pool(scenario: Scenario, designs: Designs, prefix: str) -> Tensor:
    """On a lone workload."""
    (member,) = _members(scenario.workload)
    settings = _settings(Given(scenario.preset, scenario.workload, designs, ()), member)
    return Use("", settings, WITH_POOL[prefix], None, "").counts


def why_idle(given: Given, name: str) -> str:
    """Empty, unless the knob counts in none of these designs."""
    uses = list(_uses(given, name))
    return "" if not uses or any(use.counts.any() for use in uses) else _cause(name, uses[0])


def counting(given: Given, name: str) -> Tensor:
    return reduce(torch.logical_or, [use.counts for use in _uses(given, name)] or [torch.tensor(True)])


def with_nulls(scenario: Scenario, designs: Designs, columns: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """In the columns of the scenario's `given` knobs, and in each workload's copy of one."""
    given, masks = Given(scenario.preset, scenario.workload, designs, ()), dict[str, Tensor]()
    for name in scenario.given & scenario.knobs.keys():
        for use in _uses(given, name):
            for column in {name, f"{use.label}_{use.name}"} & columns.keys():
                masks[column] = masks.get(column, False) | use.counts
    nulled = {
        name: torch.where(mask.to(columns[name].device), columns[name], torch.nan) for name, mask in masks.items()
    }
    return {**columns, **nulled}


def _cause(name: str, use: Use) -> str:
    unmet = [each for each in use.conditions if not (each.holds(use.settings) & use.asks).any()]
    unmet = [each for each in unmet if not each.holds(use.settings).any()] or unmet or list(use.conditions)
    return f"{name} changes nothing here. It counts only where {' and '.join(each.text for each in unmet)}."


def _check_may_be(use: Use, place: str) -> None:
    for word, cause in (knob := use.settings.knobs[use.name]).barred:
        if not knob.choices and (use.settings.codes(use.name) >= knob.encode(word)).any():
            raise refusal(place, f"{use.name} cannot be set: {cause}")
        if use.settings.is_(use.name, word).any():
            raise refusal(place, f"{use.name} = {word} cannot be: {cause}")


def _members(workload: Workload) -> Sequence[Member]:
    return workload.members if isinstance(workload, Mix) else [Member("", 1, workload, {x: x for x in workload.knobs})]


def _uses(given: Given, name: str) -> Iterator[Use]:
    """None for a knob that always counts."""
    preset, workload = given.preset, given.workload
    of_preset = preset.knobs if preset else {}
    declared = of_preset.get(name) or (workload.knobs.get(name) if workload else None)
    if not declared or not (declared.counts or declared.barred or isinstance(workload, Mix)):
        return
    for member in _members(workload) if workload else [None]:
        settings, label = _settings(given, member), member.label if member else ""

        def testable(knob: Knob, member: Member | None = member) -> tuple[Condition, ...]:
            return tuple(each for each in knob.counts if (preset if each.of == "design" else member))

        if preset and name in of_preset:
            own = name.removeprefix(given_for := preset.pool_of(name))
            if not given_for:
                yield Use(name, settings, testable(declared), preset.values.get(name), label)
            for prefix, partner in preset.partners.items():
                # A plain knob also describes another pool of the same preset, unless it is given again.
                is_open = own in pool_knobs(prefix, preset.family.knobs) and own not in partner.knobs
                follows = not given_for and not partner.preset and is_open
                if given_for == prefix or follows:
                    pool = _pool_settings(prefix, preset, settings, given.codes)
                    usual = preset.values[own] if follows else preset.values.get(name)
                    yield Use(own, pool, (*WITH_POOL[prefix], *testable(declared)), usual, "")
        elif member:
            for own in (own for own, in_mix in member.names.items() if in_mix == name):
                yield Use(own, settings, testable(member.workload.knobs[own]), member.workload.values.get(own), label)


def _settings(given: Given, member: Member | None) -> Settings:
    knobs, names = dict(given.preset.knobs if given.preset else {}), member.names if member else {}
    if member and given.workload:
        # A mix numbers a knob's words in its own way.
        for own, name in names.items():
            knob, in_mix = member.workload.knobs[own], given.workload.knobs[name]
            knobs[own] = knob if knob.choices == in_mix.choices else replace(knob, choices=in_mix.choices)

    @cache
    def codes(own: str) -> Tensor:
        follows = knobs[own].follows
        return given.codes[name] if (name := names.get(own, own)) in given.codes or not follows else codes(follows)

    traits = partial(_has_trait, given.preset, member.workload if member else None)
    return Settings(knobs, codes, traits, given.preset.family.links_knob if given.preset else "")


def _pool_settings(prefix: str, preset: Preset, decode: Settings, given: Designs) -> Settings:
    partner, other = preset.partners[prefix], preset.of_pool(prefix)

    def codes(name: str) -> Tensor:
        if name in partner.knobs and prefix + name in given:
            return given[prefix + name]
        if partner.preset and name in other.values:
            return torch.tensor(other.knobs[name].encode(other.values[name]))
        return decode.codes(name)

    def traits(trait: Trait) -> bool:
        return _has_trait(other, None, trait) if trait == "split_by_heads" else decode.traits(trait)

    of_work = {name: knob for name, knob in decode.knobs.items() if name not in preset.knobs}
    return Settings({**pool_knobs(prefix, other.family.knobs), **of_work}, codes, traits, other.family.links_knob)


def _has_trait(preset: Preset | None, workload: Workload | None, trait: Trait) -> bool:
    if trait == "split_by_heads":
        return not (preset and preset.family.splits_anywhere)
    if trait == "trace":
        return bool(workload and workload.settled)
    if trait == "ffn":
        return workload is not None and has_ffn_layers(workload)
    if workload is None or trait == "language":
        return bool(workload and workload.is_language_model)
    if isinstance(workload.build, GraphBuild) and (workload.build.dimensions or workload.build.graphs[()].unknown):
        return True  # it cannot be built from its defaults
    if id(workload) not in _traits:
        if len(_traits) >= MAX_WORKLOADS_KEPT:
            _traits.clear()
        designs = with_followers(workload, encode_fixed(workload.knobs, workload.values, CPU))
        _traits[id(workload)] = workload, _traits_of(build(workload, designs))
    return _traits[id(workload)][1][trait]


def _traits_of(work: Work) -> dict[Trait, bool]:
    return {
        "weights": bool(work.parameters),
        "matrices": any(isinstance(each.shape, Gemm) for each in work.operators) and bool(work.parameters),
        "attention": any(isinstance(operator.shape, Attention) for operator in work.operators),
        "cache": bool(work.kv_bytes_per_token),
        "optimizer": work.is_model and bool(work.parameters),
        "layers": work.layers > 1,
    }
