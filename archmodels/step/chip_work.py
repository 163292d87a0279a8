"""One chip's work under a plan: its operators, and its transfers with the other chips."""

from collections.abc import Iterator

import torch
from torch import Tensor

from archmodels.dtypes import ACCUMULATOR_BYTES, element_bytes
from archmodels.knobs import AUTO_CODE, Designs
from archmodels.step.activations import Activations
from archmodels.step.design import Design
from archmodels.step.memory import ChipMemory
from archmodels.step.plan import Batching, Microbatches, Plan, for_ping_pong, interleave
from archmodels.step.training_memory import OPTIMIZER_BYTES, gradient_bytes
from archmodels.tensors import ceil_div, fixed_value
from archmodels.workloads.assignment import Assignment, StepShape
from archmodels.workloads.model import with_operators
from archmodels.workloads.operators import Operator, Transfer, Vector, Work, Workload
from archmodels.workloads.training import build

ADAM_OPS = 14.0  # ALU operations a parameter, counted from the update's formula


def chip_work(
    workload: Workload, design: Design, whole: Work, plan: Plan, batches: Batching, *,
    step: StepShape | None = None, recomputed_shares: tuple[Tensor, Tensor] | None = None,
) -> Work:  # fmt: skip
    """For one microbatch through all the layers. It is that of one set of heads, and is sliced later."""
    if whole.is_collective:
        return build(workload, design.traffic)
    if design.plan.microbatches is not None and not (step and step.prompts is not None):
        return _in_turns(workload, design, whole, plan, batches, step)
    cut, given = plan.tensor_cut(whole), design.plan.context_parallel  # which a trace may know to be 1

    def for_batch(microbatches: Microbatches) -> Work:
        routed = ceil_div(design.traffic["batch"], plan.data_parallel)
        own = Assignment(
            head_shards=cut.head_shards,
            expert_shards=cut.expert_shards,
            expert_cut=cut.expert_cut,
            context_shards=plan.context_parallel if fixed_value(given) == AUTO_CODE else given,
            table_shards=plan.chips,
            expert_samples=torch.minimum(routed, microbatches.samples * plan.expert_parallel),
            table_samples=torch.minimum(design.traffic["batch"], microbatches.samples * plan.data_parallel),
            step=step,
            recomputed_shares=recomputed_shares,
            platform=design.platform,
            cache_cut=None if fixed_value(cut.cache_cut) == 1 else cut.cache_cut,
        )
        return build(workload, design.at_batch(microbatches.samples).traffic, own)._replace(sharding=whole.sharding)

    samples = fixed_value(batches.in_pass.samples)
    if len(whole.stages) < 2 or (samples is not None and samples == fixed_value(batches.in_decode.samples)):
        return for_batch(batches.in_decode if "decode" in whole.stages else batches.in_pass)
    in_pass, in_decode = for_batch(batches.in_pass), for_batch(batches.in_decode)
    # Both builds list the same steps.
    return in_pass._replace(
        operators=[
            b if b.stage == "decode" else a for a, b in zip(in_pass.operators, in_decode.operators, strict=True)
        ],
        transfers=tuple(
            b if b.stage == "decode" else a for a, b in zip(in_pass.transfers, in_decode.transfers, strict=True)
        ),
    )


def _in_turns(
    workload: Workload, design: Design, whole: Work, plan: Plan, batches: Batching, step: StepShape | None
) -> Work:
    """Beside an FFN pool, decode runs once for each microbatch that takes a turn there."""
    samples, count = for_ping_pong(design, step.decodes if step and step.decodes is not None else batches.in_decode[0])
    design = design._replace(plan=design.plan._replace(microbatches=None))
    batches = batches if step else batches._replace(in_decode=batches.in_decode._replace(samples=samples))
    work = chip_work(workload, design, whole, plan, batches, step=step and StepShape(samples))
    ops = [op._replace(repeats=op.repeats * count) if op.stage == "decode" else op for op in work.ops]
    return with_operators(work, ops, step_layers=work.step_layers * count)


def with_handoffs(traffic: Designs, work: Work, each: Activations, plan: Plan, batches: Batching) -> Work:
    """Each chip of a stage sends its slice of the activations to the next stage; gradients come back the same way."""
    if fixed_value(plan.pipeline_parallel) == 1:
        return work
    slice_bytes, boundaries = each.between_layers / plan.tensor_parallel, plan.pipeline_parallel - 1
    sizes = {"pass": slice_bytes * batches.in_pass.samples / plan.context_parallel}
    if work.pass_tokens is not None:
        sizes["decode"] = slice_bytes / work.pass_tokens * batches.in_decode.samples
    if work.trains:
        boundaries = 2 * (plan.pipeline_parallel * interleave(traffic, work, plan) - 1)
    handoffs = (
        Transfer(f"{stage}.handoff", "point-to-point", "pipeline", sizes[stage], boundaries, stage)
        for stage in work.stages
    )
    return work._replace(transfers=(*work.transfers, *handoffs))


def with_update(traffic: Designs, work: Work, held: ChipMemory, plan: Plan, batches: Batching) -> Work:
    """Once a training step, replicas add up their gradients and the optimizer visits every parameter."""
    gradient = gradient_bytes(traffic)
    if work.trains and work.shards_tables:  # every copy of a table takes the same update
        copied = torch.as_tensor(work.copied_parameters) * gradient
        copies = Transfer("table_gradients", "all-reduce", "stage", copied, copied.clamp(max=1), stage="update")
        work = work._replace(transfers=(*work.transfers, copies))
    if not (work.trains and work.is_model):
        return work
    dense, experts, is_sharded = held.dense_parameters, held.expert_parameters, traffic["weight_sharding"]
    whole = (dense + experts).ceil().clamp(min=1)
    shared_out = ((dense + experts * plan.expert_parallel) / plan.replicas).ceil().clamp(min=1)
    written_bytes = OPTIMIZER_BYTES + element_bytes(traffic["weight_dtype"])
    rows = plan.tensor_cut(work).slices  # so that each gets one
    updated = torch.where(held.savings.shards_optimizer > 0, shared_out, whole)
    adam = Vector(rows, updated, ADAM_OPS, 1.0, gradient, OPTIMIZER_BYTES, written_bytes)
    sums = [Transfer("gradients", "all-reduce", "replicas", dense * gradient, 1 - is_sharded, "update")]
    if work.sharding and work.sharding.experts > 1:
        sums.append(sums[0]._replace(name="expert_gradients", group="expert_replicas", size_bytes=experts * gradient))
    if fixed_value(is_sharded) != 0:
        sums += _sharded_weights(traffic, work, held)
    optimizer = Operator("optimizer", adam, stage="update", reads=())
    # Every microbatch after the first adds its gradients to the running sums, in fp32.
    summed = torch.where(is_sharded > 0, shared_out, whole)
    running = Vector(rows, summed, 1.0, 1.0, gradient, ACCUMULATOR_BYTES, ACCUMULATOR_BYTES)
    accumulate = Operator("accumulate", running, batches.in_pass.number - 1, stage="update", reads=())
    return work._replace(operators=[*work.operators, accumulate, optimizer], transfers=(*work.transfers, *sums))


def _sharded_weights(traffic: Designs, work: Work, held: ChipMemory) -> Iterator[Transfer]:
    """For every microbatch, a layer's weights are gathered on the way forward and back, and its gradients scattered."""
    for part, own in zip(held.layout.parts, held.weights, strict=True):
        if work.groups and not part.tensors:
            continue
        layers, at = len(part.place.layers) or work.layers, part.groups[0] if part.groups else None
        stored_bytes = own.streamed_bytes + own.gathered_bytes * (not work.shards_tables)
        each_bytes = stored_bytes / (own.dense + own.experts).clamp(min=1)
        kinds = [("", own.dense, own.trained_dense)]
        kinds += [("expert_", own.experts, own.trained_experts)] * any(each.split.experts for each in part.tensors)
        for prefix, parameters, trained in kinds:
            group, times = f"{prefix}replicas", layers * traffic["weight_sharding"]
            weights = parameters * each_bytes / layers
            gradients = trained * gradient_bytes(traffic) / layers
            yield Transfer(f"gather_{prefix}weights", "all-gather", group, weights, 2 * times, layer_group=at)
            yield Transfer(f"scatter_{prefix}gradients", "reduce-scatter", group, gradients, times, layer_group=at)
