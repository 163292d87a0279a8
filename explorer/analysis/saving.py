"""A design as preset files, and the settings that give its row again."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from operator import or_
from pathlib import Path

from archmodels.knobs import Value
from archmodels.physical import ownership
from archmodels.presets import PRESETS, Preset
from archmodels.workloads.decoder import ADDED_HEAD, DRAFT, OWN_HEAD
from explorer.analysis.pools import pools_of
from explorer.catalog.preset_file import write_preset
from explorer.engine.design import Design, each_workload
from explorer.engine.idle_knobs import of_values, why_idle


def save_design(design: Design, summary: str, path: Path) -> list[dict[str, Value]]:
    """For each workload, the settings that the file does not hold: its own, other pools' and software figures."""
    preset = design.scenario.preset
    given = {knob.name: design.values[knob.name] for knob in preset.as_knobs}
    own = {name: float(given.pop(name, value)) for name, value in preset.coefficients.items()}
    write_preset(replace(preset, coefficients=own), design.values, summary, path)
    each = list(each_workload(design).values())
    pools = {prefix: _of_pool(prefix, design, summary, path) for prefix in {x for one in each for x in pools_of(one)}}
    return [
        _that_count(alone, reduce(or_, map(pools.__getitem__, pools_of(alone)), _of_workload(alone) | given))
        for alone in each
    ]


def _that_count(design: Design, settings: Mapping[str, Value]) -> dict[str, Value]:
    """A sweep may give a knob that counts only in its other designs, and which a command would refuse."""
    given, knobs = of_values(design.scenario.preset, design.scenario.workload, design.values), design.scenario.knobs
    kept = {name: value for name, value in settings.items() if not why_idle(given, name)}
    if kept.get(DRAFT.name) == OWN_HEAD and OWN_HEAD in dict(knobs[DRAFT.name].barred):  # of a run that gave it one
        kept[DRAFT.name] = ADDED_HEAD
    return kept


def _of_workload(design: Design) -> dict[str, Value]:
    workload = design.scenario.workload
    changed = {k: v for k, v in design.values.items() if k in workload.knobs and v != workload.values.get(k)}
    return changed | {name: file for name, file in design.scenario.files.items() if name in workload.knobs}


def _of_pool(prefix: str, design: Design, summary: str, path: Path) -> dict[str, Value]:
    preset, values, stack = design.scenario.preset, design.values, prefix + "software"
    given = {name: values[name] for own in preset.partners[prefix].knobs if (name := prefix + own) in values}
    given |= {name: file for name, file in design.scenario.files.items() if name == stack}
    if not (other := preset.partners[prefix].preset):
        return given
    name, role = other.name, prefix.removesuffix("_")
    if not _is_as_shipped(other):
        name = str(path.with_name(f"{path.stem}-{role}.toml"))
        software = values.get(stack, values["software"])
        write_preset(other, other.values | {"software": software}, f"{summary} Its {role} pool.", Path(name))
    return {prefix + "preset": name} | _followed_prices(prefix, preset, other, values) | given


def _is_as_shipped(preset: Preset) -> bool:
    """Neither a user's file, nor calibrated, nor under a user's profile."""
    shipped = PRESETS.get(preset.name)
    return shipped is not None and (preset.coefficients, preset.profiles) == (shipped.coefficients, shipped.profiles)


def _followed_prices(prefix: str, preset: Preset, other: Preset, values: Mapping[str, Value]) -> dict[str, Value]:
    """A price on which both presets agree is set for both pools. The saved preset no longer agrees on a changed one."""
    names = (knob.name for knob in ownership.KNOBS if knob.name != "chip_price_usd")
    return {prefix + name: values[name] for name in names if values[name] != preset.values[name] == other.values[name]}
