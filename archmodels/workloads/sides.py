"""A model whose decode runs on two pools: its feed-forward layers and experts on one, and all else on the other."""

from collections import Counter
from dataclasses import replace
from functools import lru_cache, partial

import torch

from archmodels.knobs import Designs
from archmodels.native.fingerprint import Identity
from archmodels.workloads.assignment import Assignment
from archmodels.workloads.groups import LayerGroup
from archmodels.workloads.layers.feed_forward import Mlp
from archmodels.workloads.layers.kind import repeated
from archmodels.workloads.layers.residual import AllReduce
from archmodels.workloads.model import with_operators
from archmodels.workloads.operators import Op, Side, Work, Workload

FFN_SHARE = 0.5  # of a layer's fixed costs, which a profile gives for both of its halves together


def attention_side(workload: Workload, *, runs_prompts: bool) -> Workload:
    """Chips that run prompts run them whole, and so keep every weight. A draft stays on this side."""
    return replace(workload, build=partial(_attention, workload, runs_prompts))


def ffn_side(workload: Workload) -> Workload:
    return replace(workload, build=partial(_ffn, workload))


def has_ffn_layers(workload: Workload) -> bool:
    return workload.is_language_model and _has_ffn_layers(Identity(workload))


@lru_cache(maxsize=64)
def _has_ffn_layers(held: Identity) -> bool:
    workload = held.held
    values = {name: workload.knobs[name].encode(x) for name, x in (workload.values | {"phase": "decode"}).items()}
    values = {knob.name: values["dtype"] for knob in workload.declared if knob.follows} | values
    designs = {name: torch.tensor([code], dtype=torch.float64) for name, code in values.items()}
    return bool(ffn_groups(workload.build(designs, Assignment.whole(designs))))


def ffn_groups(work: Work) -> tuple[LayerGroup, ...]:
    """Those that decode runs."""
    run = {operator.layer_group for operator in work.operators if operator.stage == "decode"}
    return tuple(group for group in work.groups if group in run and isinstance(group.kind, Mlp) and not group.end)


def _side(work: Work, designs: Designs, groups: tuple[LayerGroup, ...], *, is_ffn: bool) -> Side:
    layers = tuple(sorted({layer for group in groups for layer in group.layers}))
    tokens = designs["draft_tokens"] + 1 if work.draft_groups else 1.0
    return Side(is_ffn, layers, max(group.weights[0].inputs for group in groups), tokens)


def _is_sum(work: Work, op: Op) -> bool:
    group = op.layer_group
    return op.stage == "decode" and group is not None and group in work.groups and isinstance(group.kind, AllReduce)


def _attention(workload: Workload, runs_prompts: bool, designs: Designs, own: Assignment) -> Work:
    work = workload.build(designs, own)
    if not (away := ffn_groups(work)):  # a step with prompts
        return work
    side, ops = _side(work, designs, away, is_ffn=False), list[Op]()
    mixed = {layer for group in work.groups if group.kv_cache or group.state for layer in group.layers}
    for op in work.ops:
        if op.layer_group and _is_sum(work, op):  # branches that ran in parallel and shared one now have one each
            sums = Counter(op.layer_group.layers)
            moved = sum(sums[layer] > (layer in mixed) for layer in side.layers)
            ops += repeated([op], 1 - moved / sums.total())
        elif op.stage != "decode" or op.layer_group not in away:
            ops.append(op)
    return with_operators(
        work,
        ops,
        side=side,
        groups=tuple(group for group in work.groups if runs_prompts or group not in away),
        step_layers=work.step_layers - FFN_SHARE * len(side.layers) / work.tokens_per_step,
    )


def _ffn(workload: Workload, designs: Designs, own: Assignment) -> Work:
    work = workload.build(designs, own)
    side, ops = _side(work, designs, here := ffn_groups(work), is_ffn=True), list[Op]()
    for op in work.ops:
        if op.layer_group and _is_sum(work, op):
            ops += repeated([op], len({*side.layers} & {*op.layer_group.layers}) / len(op.layer_group.layers))
        elif op.stage == "decode" and op.layer_group in here:
            ops.append(op)
    return with_operators(
        work,
        ops,
        side=side,
        groups=here,
        draft_groups=(),
        held=(),
        kv_bytes_per_token=None,
        step_layers=FFN_SHARE * len(side.layers) / work.tokens_per_step,
    )
