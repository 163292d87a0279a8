"""Each pool's own knobs and figures, from a preset and its designs. No model has run yet."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.families.family import Family
from archmodels.knobs import AUTO, UNSET, Designs
from archmodels.metrics import LIMITED_TIMES
from archmodels.networks import knobs as network_knobs
from archmodels.physical.cache_tiers import SIZES
from archmodels.physical.technology import Technology
from archmodels.presets import FFN, POOLS, PREFILL, Partner, Preset
from archmodels.software.figures import FIGURES
from archmodels.software.profile import SOFTWARE, Profile, kind_of_work
from archmodels.step import knobs as plan_knobs
from archmodels.step.knobs import CACHE_CUT, MICROBATCHES, OF_A_PLAN
from archmodels.step.problem import Queue
from archmodels.tensors import fixed_value
from archmodels.workloads.operators import Workload
from archmodels.workloads.sides import has_ffn_layers
from archmodels.workloads.traffic import SERVING

OF_A_POOL = ("chips", *(knob.name for knob in OF_A_PLAN))


class PoolKind(NamedTuple):
    """All that no tensor holds."""

    family: Family
    technology: Technology
    software: Profile  # its choices of algorithm alone
    queue: Queue
    prefix: str = ""  # of its knobs and columns
    is_other_chip: bool = False  # than the first pool's


class PoolSpec(NamedTuple):
    kind: PoolKind
    designs: Designs  # every knob and figure, by its name


def specs_of(preset: Preset, workload: Workload, designs: Designs) -> list[PoolSpec]:
    """For designs that share one graph. Plain knobs describe the first pool, and an FFN pool is the last."""
    serving = (
        SERVING.choice(designs) if SERVING.name in designs and phase_of(workload, designs) == "serve" else "static"
    )
    first = _spec(preset, workload, _plain(designs, workload), "" if serving == "static" else "serving")
    queues: dict[str, Queue] = {PREFILL: "prefill_pool"} if serving == "disaggregated" else {}
    if FFN in preset.partners and phase_of(workload, designs) in ("serve", "decode") and has_ffn_layers(workload):
        queues[FFN] = ""
    others = []
    for prefix, queue in queues.items():
        partner, own = preset.partners.get(prefix, Partner()), partner_designs(prefix, preset, workload, designs)
        if prefix == FFN:  # it is the attention pool that cuts its batch
            first = first._replace(designs={**first.designs, MICROBATCHES.name: own.pop(MICROBATCHES.name)})
        kind, own_designs = _spec(partner.preset or preset, workload, own, queue, partner.profile)
        others.append(PoolSpec(kind._replace(prefix=prefix, is_other_chip=partner.preset is not None), own_designs))
    specs, runs_prompts = [first, *others], PREFILL if PREFILL in queues else ""
    no_tiers = dict.fromkeys((knob.name for knob in SIZES), designs["chips"].new_zeros(1))
    return [x if x.kind.prefix == runs_prompts else x._replace(designs={**x.designs, **no_tiers}) for x in specs]


def profile_of(preset: Preset, workload: Workload, designs: Designs) -> Profile:
    return preset.profile(SOFTWARE.choice(designs), kind_of_work(workload, phase_of(workload, designs)))


def _spec(
    preset: Preset, workload: Workload, designs: Designs, queue: Queue, software: Profile | None = None
) -> PoolSpec:
    software = software or profile_of(preset, workload, designs)
    figures = as_tensors({**preset.losses_under(software), **preset.coefficients}, designs["chips"])
    own = {name: codes for name, codes in designs.items() if name != SOFTWARE.name}
    algorithms = replace(software, name="", summary="", parent=None, estimated={}, fitted={})
    return PoolSpec(PoolKind(preset.family, preset.technology, algorithms, queue), figures | own)


def with_coefficients(preset: Preset, designs: Designs) -> Designs:
    """Coefficients are tensors like any knob, so a compiled kernel never holds a stale one."""
    return as_tensors(preset.coefficients, designs["chips"]) | dict(designs)


def as_tensors(figures: Mapping[str, float], like: Tensor) -> dict[str, Tensor]:
    return dict(zip(figures, like.new_tensor(list(figures.values())).unsqueeze(1).unbind(), strict=True))


def with_followers(workload: Workload, designs: Designs) -> Designs:
    """A prefill pool follows the decode pool's degrees only where it has the count that they were meant for."""
    followers = {knob.name: designs[knob.follows] for knob in workload.declared if knob.follows}
    for knob in (x for x in OF_A_PLAN if x is not CACHE_CUT and PREFILL + "chips" in designs):
        own, usual = designs[knob.name], knob.encode(knob.default or UNSET)
        is_alike = designs[PREFILL + "chips"] == designs["chips"]
        followers[PREFILL + knob.name] = own if fixed_value(own) == usual else torch.where(is_alike, own, usual)
    if not workload.settled:
        return followers | dict(designs)
    rate = designs["requests_per_s"]
    rate = torch.where(rate == UNSET, float(workload.values["requests_per_s"]), rate)
    return followers | dict(designs) | as_tensors(workload.settled, rate) | {"requests_per_s": rate}


def phase_of(workload: Workload, designs: Designs) -> str:
    return workload.knobs["phase"].choice(designs) if "phase" in workload.knobs else ""


def serving_codes(workload: Workload, designs: Designs) -> Tensor:
    """With auto resolved, for designs of one phase. Random arrivals are never served as a static batch."""
    given, static, continuous = designs[SERVING.name], SERVING.encode("static"), SERVING.encode("continuous")
    is_auto = given == SERVING.encode(AUTO)
    if phase_of(workload, designs) != "serve":
        return torch.where(is_auto, static, given)
    unlimited = reduce(torch.logical_and, (designs[f"max_{time}_s"] == UNSET for time in LIMITED_TIMES))
    is_one_batch = (
        unlimited & (designs["think_s"] == UNSET) & ~(designs["batch"] == workload.knobs["batch"].encode(AUTO))
    )
    given = torch.where(is_auto, torch.where(is_one_batch, static, given.new_full((1,), continuous)), given)
    return torch.where((given == static) & ~(designs["requests_per_s"] == UNSET), continuous, given)


def _plain(designs: Designs, workload: Workload) -> dict[str, Tensor]:
    return {name: codes for name, codes in designs.items() if not _is_of_pool(name, POOLS, workload)}


def _is_of_pool(name: str, prefixes: str | tuple[str, ...], workload: Workload) -> bool:
    """A workload's knob or a software figure may merely begin like a pool's."""
    return name.startswith(prefixes) and name not in workload.knobs and name not in FIGURES


def partner_designs(prefix: str, preset: Preset, workload: Workload, designs: Designs) -> dict[str, Tensor]:
    """Another preset brings its own chip, network and prices.

    The software still follows the plain pool's, and so do the count and the plan of a prefill pool.
    """
    own = _plain(designs, workload)
    if other := preset.partners.get(prefix, Partner()).preset:
        follows = {SOFTWARE.name, *(knob.name for knob in plan_knobs.KNOBS)}
        of_hardware = {knob.name for knob in (*other.family.knobs, *network_knobs.KNOBS)} | {"chip_price_usd"}
        follows |= {name for name, value in other.values.items() if value == preset.values.get(name)} - of_hardware
        brought = {name: other.knobs[name].encode(value) for name, value in other.values.items() if name not in follows}
        of_first = {*preset.coefficients, *(knob.name for knob in preset.family.knobs)}
        own = {name: codes for name, codes in own.items() if name not in of_first}
        own |= as_tensors(brought, designs["chips"])
    afresh = OF_A_PLAN if prefix == FFN else (CACHE_CUT,)
    own |= as_tensors({knob.name: knob.encode(knob.default or UNSET) for knob in afresh}, designs["chips"])
    given = (name for name in designs if _is_of_pool(name, prefix, workload))
    return own | {name.removeprefix(prefix): designs[name] for name in given}
