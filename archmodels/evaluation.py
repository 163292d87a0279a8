"""The one evaluation path: designs in, result columns out. NaN is null, and a word is its code."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from archmodels import native
from archmodels.combinators import call
from archmodels.deployment.outcome import planned_work
from archmodels.deployment.rates import unit_costs
from archmodels.deployment.serving_queue import Queue, queue_of
from archmodels.knobs import AUTO_CODE, UNSET, Designs
from archmodels.metrics import METRICS, SPEC_SHEET
from archmodels.native.errors import MixesDesigns
from archmodels.physical.ownership import ONLY_MONEY
from archmodels.pools.effort import effort_of
from archmodels.pools.hardware import hardware
from archmodels.pools.pool import Columns
from archmodels.pools.priced import LINKED_CHIPS, Settled, priced, settled
from archmodels.pools.specs import (
    OF_A_POOL,
    PoolKind,
    PoolSpec,
    as_tensors,
    profile_of,
    serving_codes,
    specs_of,
    with_followers,
)
from archmodels.pools.specs import with_coefficients as with_coefficients
from archmodels.presets import FFN, POOLS, Preset
from archmodels.step.knobs import may_plan_for_money
from archmodels.step.memory import all_weight_bytes
from archmodels.step.tensor_parallel import shards_of
from archmodels.tensors import distinct_settings, fixed_value, take
from archmodels.workloads.assignment import Assignment
from archmodels.workloads.fusion import fuse
from archmodels.workloads.operators import Workload
from archmodels.workloads.summary import summary_of
from archmodels.workloads.training import build

CHUNK_PAIRS = {"cpu": 1 << 19, "cuda": 1 << 23}  # of operator and design
# Designs that differ in these are evaluated apart, as are those that differ in whether a knob has such a code.
GRAPH_KNOBS = (
    *("phase", "software", "topology", "draft", "attention_scores", "pipeline_interleave", "serving"),
    *("lora_rank", "lora_targets"),
    *(prefix + name for prefix in POOLS for name in ("software", "topology")),
)
GRAPH_CODES = (
    ("batch", AUTO_CODE),
    *(("requests_per_s", UNSET), ("think_s", UNSET), ("length_tail", 1), ("burstiness", 1), ("images", UNSET)),
    *((prefix + "microbatches", AUTO_CODE) for prefix in ("", FFN)),
    *((prefix + name, AUTO_CODE) for prefix in ("", *POOLS) for name in OF_A_POOL),
    *((prefix + "expert_tensor_parallel", UNSET) for prefix in ("", *POOLS)),
)
# A general kernel leaves out all that these values switch off, and so serves only designs that have them too.
SWITCHES = {
    *GRAPH_CODES,
    ("chips", 1),
    ("context_parallel", 1),
    ("kv_parallel", 1),
    ("prefix_tokens", 0),
    ("sliding_window", 0),
    ("accepted_length", UNSET),
}


def evaluate(preset: Preset, workload: Workload, designs: Designs) -> Columns:
    """Every metric, all that was left to auto, and the knobs that follow another, as float64 [1 or D]."""
    with torch.inference_mode():  # which makes small tensors a fifth quicker
        return _by_graph(partial(_sharing_work, preset, workload), workload, with_followers(workload, designs))


def describe(preset: Preset, designs: Designs) -> Columns:
    """The spec sheet, and whether the system can be built. `chips = auto` counts as 1."""

    def one_topology(designs: Designs) -> Columns:
        found = hardware(preset.family, preset.technology, designs, designs["chips"].clamp(min=1))
        nulls = dict.fromkeys((metric.name for metric in SPEC_SHEET), designs["chips"].new_full((1,), math.nan))
        return nulls | found.sheet(designs) | found.verdict

    return _by_graph(one_topology, None, with_coefficients(preset, designs))


def summarize(workload: Workload, designs: Designs) -> dict[str, Any]:
    designs = {
        **with_followers(workload, designs),
        **({"batch": designs["batch"].clamp(min=1)} if "batch" in designs else {}),
    }
    work = build(workload, workload.with_image_tokens(designs))
    return summary_of(workload.name, work, all_weight_bytes(designs, work))


def graphs(workload: Workload | None, designs: Designs) -> list[tuple[Tensor | None, Designs]]:
    """For each graph: which designs have it, or None for all, and the knobs, with one value of each that shapes it."""
    found: list[tuple[Tensor | None, Designs]] = [(None, designs)]
    shaping = [*GRAPH_CODES, *((name, None) for name in (*GRAPH_KNOBS, *(workload.graph_knobs if workload else ())))]
    for name, code in (each for each in shaping if each[0] in designs):
        if name == "serving" and workload:
            found = [(chosen, {**own, name: serving_codes(workload, own)}) for chosen, own in found]
        found = [part for chosen, own in found for part in _apart(chosen, own, name, code)]
    return found


def _apart(
    chosen: Tensor | None, designs: Designs, name: str, code: float | None
) -> Iterator[tuple[Tensor | None, Designs]]:
    """By a knob's every value, or by whether it has one code."""
    codes = designs[name]
    if codes.numel() == 1:
        yield chosen, designs
        return
    keys = codes if code is None else torch.where(codes == code, code, codes.new_full((1,), math.inf))
    if (values := native.possible_values(keys, chosen)) is None:
        raise MixesDesigns(name)
    for value in values:
        some = None if len(values) == 1 else keys == value
        own = designs if value == math.inf else {**designs, name: codes.new_full((1,), value)}
        yield chosen if some is None else some if chosen is None else some & chosen, own


def _by_graph(function: Callable[[Designs], Columns], workload: Workload | None, designs: Designs) -> Columns:
    columns, null = Columns(), designs["chips"].new_full((1,), math.nan)
    for chosen, own in graphs(workload, designs):
        if chosen is None:
            return function(own)
        part = call(function, own, only=chosen)
        columns = {name: torch.where(chosen, part.get(name, null), columns.get(name, null)) for name in columns | part}
    return columns


def _sharing_work(preset: Preset, workload: Workload, designs: Designs) -> Columns:
    """Designs that differ only in money run alike, so one is evaluated and each is priced. A GPU would wait to see."""
    varied = {name for name, codes in designs.items() if codes.numel() > 1}
    specs = specs_of(preset, workload, designs)
    runs_alike = (
        varied & ONLY_MONEY
        and varied - ONLY_MONEY
        and len(specs) == 1
        and not may_plan_for_money(designs["plan_objective"])
    )
    if runs_alike and native.runs_on_host(designs["chips"]):
        which, distinct = distinct_settings([designs[name] for name in sorted(varied - ONLY_MONEY)])
        columns, [spec] = take(_columns(workload, take(specs, distinct)), which), specs
        found = hardware(preset.family, preset.technology, spec.designs, columns["chips"], False, columns[LINKED_CHIPS])
        sheet = found.sheet(spec.designs, columns["power_w"])
        columns |= sheet | unit_costs(sheet, columns)
    else:
        columns = _columns(workload, specs)
    del columns[LINKED_CHIPS]
    given = [name for name in ("batch", "serving") if "serving" in designs]
    return {
        **{name: designs[name] for name in (*given, *(knob.name for knob in workload.declared if knob.follows))},
        "software": designs["chips"].new_full((1,), profile_of(preset, workload, designs).code),
        **columns,
    }


def _columns(workload: Workload, specs: Sequence[PoolSpec]) -> Columns:
    """A kernel takes the numbers as its arguments, and is traced for the rest."""
    words = (name for name, knob in workload.knobs.items() if knob.choices)
    shaping, outlines, numbers = {*GRAPH_KNOBS, *workload.graph_knobs, *words, "plan_objective"}, [], []
    for spec in specs:
        values = {name: fixed_value(spec.designs[name]) for name in (*shaping, *dict(SWITCHES)) if name in spec.designs}
        fixed = {name: x for name, x in values.items() if x is not None and (name in shaping or (name, x) in SWITCHES)}
        outlines.append((spec.kind, frozenset(fixed.items())))
        numbers.append({name: spec.designs[name] for name in sorted(spec.designs) if name not in fixed})
    chosen = ("batch", "serving", "microbatches", *OF_A_POOL)
    of_pools = ((spec.kind.prefix, spec.designs) for spec in specs if spec.kind.prefix in ("", FFN))
    codes = {prefix + name: fixed_value(own[name]) for prefix, own in of_pools for name in chosen if name in own}
    effort = effort_of(codes)
    columns = native.elementwise(_priced, (workload, outlines, numbers), effort, _priced_as_given)
    return dict.fromkeys(METRICS, specs[0].designs["chips"].new_full((1,), math.nan)) | columns


_Outline = tuple[PoolKind, frozenset[tuple[str, float]]]


def _joined(outlines: Sequence[_Outline], numbers: Sequence[Designs]) -> list[PoolSpec]:
    like = next(iter(numbers[0].values()))
    return [
        PoolSpec(kind, as_tensors(dict(sorted(fixed)), like) | dict(own))
        for (kind, fixed), own in zip(outlines, numbers, strict=True)
    ]


def _priced(workload: Workload, outlines: Sequence[_Outline], numbers: Sequence[Designs]) -> Columns:
    return priced(workload, _joined(outlines, numbers))


def _priced_as_given(
    found: Columns, workload: Workload, outlines: Sequence[_Outline], numbers: Sequence[Designs]
) -> Columns:
    return found | priced(workload, _as_given(_joined(outlines, numbers), found))


def _as_given(specs: Sequence[PoolSpec], columns: Mapping[str, Tensor]) -> list[PoolSpec]:
    """With all that was left to auto as these results have it."""
    batch = {name: columns[name] for name in ("batch",) if name in columns}
    found = []
    for kind, designs in specs:
        own = {name: columns[kind.prefix + name] for name in OF_A_POOL}
        own |= {name: columns[FFN + name] for name in ("microbatches",) if name in designs}
        found.append(PoolSpec(kind, {**designs, **batch, **own}))
    return found


def looking_inside(preset: Preset, workload: Workload, designs: Designs) -> Settled:
    """Of designs that share one graph: their pools, as the evaluation settles them."""
    [(_, designs)] = graphs(workload, with_followers(workload, designs))
    return settled(workload, _as_given(specs_of(preset, workload, designs), evaluate(preset, workload, designs)))


def chip_operators(preset: Preset, workload: Workload, designs: Designs) -> list[tuple[tuple[str, ...], Any]]:
    """For each kind, the names and [O, 1 or D] shapes of what one chip runs. The designs share one graph."""
    first = looking_inside(preset, workload, designs).system.first
    work, _, _ = planned_work(workload, first.pool.problem, first.plan)
    return [(table.names, shard.shape) for table, shard in shards_of(work, first.plan)]


def serving_queue(preset: Preset, workload: Workload, designs: Designs) -> Queue:
    """Of designs that share one graph, and whose users wait."""
    return queue_of(looking_inside(preset, workload, designs).system.first.replica())


def designs_per_chunk(workload: Workload, device: torch.device | str) -> int:
    """Enough to hide the fixed cost of a call, and few enough to bound memory."""
    operators = workload.max_operators
    if not workload.graph_knobs:
        defaults = {name: workload.knobs[name].encode(value) for name, value in workload.values.items()}
        designs = with_followers(workload, as_tensors(defaults, torch.ones(1, dtype=torch.float64)))
        operators = len(fuse(workload.build(designs, Assignment.whole(designs)).operators))
    return max(1, CHUNK_PAIRS[torch.device(device).type] >> max(4, (operators - 1).bit_length()))
