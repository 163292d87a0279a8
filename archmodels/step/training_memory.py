"""What the stages of a pipeline hold in training, and what they give up to fit."""

from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.dtypes import HALF_BYTES, element_bytes
from archmodels.knobs import Designs
from archmodels.step.activations import Activations
from archmodels.step.design import Design
from archmodels.step.layout import Shares, Weights, layout_of
from archmodels.step.plan import Microbatches, Plan, interleave
from archmodels.step.stage_cuts import Cut
from archmodels.tensors import fixed_value, largest, total
from archmodels.workloads.operators import Work
from archmodels.workloads.training import OPTIMIZER_SHARDING, RECOMPUTE, is_set_to

OPTIMIZER_BYTES = 12.0  # a parameter: Adam's two moments and a master copy in fp32, which ZeRO-1 shares out


class Savings(NamedTuple):
    shards_optimizer: Tensor  # 1 or 0
    recomputed_share: Tensor  # of the layers
    rescored_share: Tensor  # of the layers, in which at least the attention is redone
    offloaded_bytes: Tensor  # in the host's memory, of one chip
    spared_bytes: Tensor  # by all that was left to auto


class Training(NamedTuple):
    """One chip's bytes, before the layers are shared among stages. Lists are by part."""

    design: Design
    plan: Plan
    runs: Tensor  # of layers, on a stage
    microbatches: Tensor
    weights: list[Tensor]  # with their gradients
    optimizer: list[Tensor]
    sharded_optimizer: list[Tensor]
    saved: list[Tensor]  # by one microbatch, as are the next two
    scores: list[Tensor]
    layer_inputs: Tensor
    one_layer: Tensor  # what a layer saves while it is recomputed, beyond the room of the largest operator
    gathered: Tensor


def gradient_bytes(traffic: Designs) -> Tensor:
    return element_bytes(traffic["dtype"]).clamp(min=HALF_BYTES)


def training_bytes(
    design: Design,
    work: Work,
    each: Activations,
    plan: Plan,
    parts: list[Weights],
    in_pass: Microbatches,
    live_bytes: Tensor,
) -> Training:
    gradient, shards = gradient_bytes(design.traffic), design.traffic["weight_sharding"]
    optimizer = [OPTIMIZER_BYTES * (part.trained_dense + part.trained_experts) for part in parts]
    sharded = [
        OPTIMIZER_BYTES * (p.trained_dense + p.trained_experts * plan.expert_parallel) / plan.replicas for p in parts
    ]
    weights = [p.streamed_bytes + p.gathered_bytes + (p.trained_dense + p.trained_experts) * gradient for p in parts]
    gathered = torch.zeros_like(shards)
    if fixed_value(shards) != 0:
        gathered = shards * (plan.replicas > 1) * _most_gathered(work, parts, weights)
        for n, part in enumerate(parts):
            kept = (part.dense + part.experts * plan.expert_parallel) / (plan.replicas * (part.dense + part.experts))
            own = part.gathered_bytes * work.shards_tables  # which no replica has a copy of
            weights[n] = torch.where(shards > 0, own + (weights[n] - own) * kept.nan_to_num(nan=1.0), weights[n])
    samples = in_pass.samples / (plan.tensor_parallel * plan.context_parallel)
    saved, scores = ([size * samples for size in sizes] for sizes in (each.saved, each.scores))
    layer_inputs = each.between_layers * work.layers * samples
    one_layer = (total(saved) / work.layers - live_bytes).clamp(min=0)
    runs = interleave(design.traffic, work, plan)
    return Training(
        design,
        plan,
        runs,
        in_pass.number,
        weights,
        optimizer,
        sharded,
        saved,
        scores,
        layer_inputs,
        one_layer,
        gathered,
    )


def _most_gathered(work: Work, parts: list[Weights], with_gradients: list[Tensor]) -> Tensor:
    """Sharded weights are gathered a whole layer at a time: the one in use, with its gradients, and the next."""
    ahead = [part.streamed_bytes + part.gathered_bytes * (not work.shards_tables) for part in parts]
    if not work.groups:  # it does not say which layer a weight is in
        tables = total([part.gathered_bytes for part in parts]) * work.shards_tables
        return (total(with_gradients) - tables + total(ahead)) / work.layers

    def held(shares: Shares, sizes: list[Tensor]) -> list[Tensor]:
        return [share * size for share, size in zip(shares, sizes, strict=True) if share]

    pairs = sorted(layout_of(work).neighbours)
    return largest(*(total(held(own, with_gradients) + held(following, ahead)) for own, following in pairs))


def fullest_in_training(held: Training, cut: Cut, room_bytes: Tensor) -> tuple[Tensor, Savings]:
    """A sharded optimizer is both smaller and quicker.

    Where it is auto, no more is redone than must be: first attention, whose scores free the most for the least work,
    and then whole layers.
    """
    design, in_flight = held.design, _in_flight(held, cut.number)
    weights, saved = cut.sums(held.weights) + held.gathered, in_flight * cut.sums(held.saved)
    inputs = in_flight * cut.shares[0] * held.layer_inputs

    def activations(recomputed: Tensor) -> Tensor:
        return saved + recomputed * (inputs - saved) + recomputed.sign() * held.one_layer

    recomputed = is_set_to(RECOMPUTE, "full", design.traffic)
    rest, whole, sharded = weights + activations(recomputed), cut.sums(held.optimizer), cut.sums(held.sharded_optimizer)
    shards = torch.maximum(1 - is_set_to(OPTIMIZER_SHARDING, "none", design.traffic), design.traffic["weight_sharding"])
    optimizer = torch.where(shards > 0, sharded, whole)
    fullest = asked = (rest + optimizer).amax(0)

    is_auto, scores = is_set_to(RECOMPUTE, "auto", design.traffic), in_flight * cut.sums(held.scores)
    rescored = (
        is_auto * ((rest + optimizer - room_bytes) / scores.clamp(min=1)).amax(0).clamp(0, 1) * scores.amax(0).sign()
    )
    saved, rest = saved - rescored * scores, rest - rescored * scores
    fullest = (rest + optimizer).amax(0)
    fullest = torch.where((rescored > 0) & (rescored < 1), fullest.minimum(room_bytes), fullest)  # but for rounding

    excess = rest + optimizer + held.one_layer - room_bytes
    enough = (excess / (saved - inputs).clamp(min=1)).amax(0).clamp(0, 1)
    leaner = (weights + optimizer + activations(enough)).amax(0)
    redoes = (is_auto > 0) & (fullest > room_bytes) & (leaner < fullest)
    recomputed, fullest = torch.where(redoes, enough, recomputed), torch.where(redoes, leaner, fullest)

    # A stack that shards the weights may also keep the layers' inputs and the optimizer's state on the host.
    movable = torch.minimum(
        recomputed * inputs + optimizer, design.stack["offload_bytes"] * design.traffic["weight_sharding"]
    )
    least = (weights + optimizer + activations(recomputed) - movable).amax(0)
    left = torch.minimum(fullest, torch.maximum(least, room_bytes))
    return left, Savings(shards, recomputed, rescored.maximum(recomputed), fullest - left, asked - left)


def _in_flight(held: Training, stage: Tensor) -> Tensor:
    """The microbatches whose forward pass a stage has run before its first backward one (Narayanan et al., 2021)."""
    stages, later = held.plan.pipeline_parallel, held.plan.pipeline_parallel - 1 - stage
    interleaved = (2 * later + (held.runs - 1) * stages + 1) / held.runs
    return torch.minimum(torch.where(held.runs > 1, interleaved, later + 1), held.microbatches)
