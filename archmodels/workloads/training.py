"""A training step, from any workload's forward pass."""

from dataclasses import replace

import torch
from torch import Tensor

from archmodels.conditions import IN_TRAINING, trait, where
from archmodels.dtypes import WEIGHT_DTYPE
from archmodels.knobs import AUTO, Condition, Designs, Knob
from archmodels.workloads.assignment import Assignment
from archmodels.workloads.backward import backward, saving
from archmodels.workloads.fusion import kept_apart
from archmodels.workloads.knobs import WEIGHT_SPARSITY, phase_knob
from archmodels.workloads.mixed_precision import in_half_precision, may_be_narrow, narrowed, with_narrow_gemms
from archmodels.workloads.operators import PREVIOUS, Attention, Op, Operator, Shape, Work, Workload, useful_macs
from archmodels.workloads.scans import SCANS
from archmodels.workloads.shapes import SOFTMAX, Shapes, VectorRecipe

DROPOUT = VectorRecipe(ops=6, side_inputs=0.5)  # an estimate: it draws a random number, and keeps a mask of one byte
WHOLE_MODEL = Condition("the workload is a whole model, with an optimizer", trait("optimizer"))
PASS_PHASE = phase_knob("inference", "train")
PASSES = Knob(
    "passes",
    "",
    "How often the graph runs for one sample, as in denoising.",
    *(1, 2**20, 1),
    default=1,
    counts=(where("phase", "inference"),),
    neutral=(1,),
)
RECOMPUTE = Knob(
    "recompute",
    "",
    "What the backward pass redoes instead of keeping: nothing, the attention, or every layer. "
    "auto redoes as little as will fit.",
    choices=("none", "selective", "full", AUTO),
    default=AUTO,
    counts=(IN_TRAINING,),
    neutral=("none",),
)
RECOMPUTED_SHARE = "recomputed_share"  # the column
OPTIMIZER_SHARDING = Knob(
    "optimizer_sharding",
    "",
    "Whether replicas each keep all of the optimizer's state, or share it out. auto shares it, which is never slower.",
    choices=("none", "data", AUTO),
    default=AUTO,
    counts=(IN_TRAINING, WHOLE_MODEL),
    neutral=("none",),
)
ATTENTION_SCORES = Knob(
    "attention_scores",
    "",
    "In training, whether attention is one fused kernel or stores its scores between separate ones.",
    choices=("fused", "stored"),
    default="fused",
    counts=(IN_TRAINING, Condition("the workload has attention", trait("attention"))),
    neutral=("fused",),
)
KNOBS = (
    RECOMPUTE,
    ATTENTION_SCORES,
    OPTIMIZER_SHARDING,
    Knob(
        "weight_sharding",
        "",
        "In training, data shares out the weights, gradients and optimizer state among replicas (FSDP, ZeRO-3).",
        choices=("none", "data"),
        default="none",
        counts=(IN_TRAINING, WHOLE_MODEL),
        neutral=("none",),
    ),
    Knob(
        "pipeline_interleave",
        "",
        "Runs of layers on each stage in training; more shrink the bubble.",
        1,
        64,
        1,
        default=1,
        counts=(IN_TRAINING, Condition("the workload has several layers", trait("layers"))),
        neutral=(1,),
    ),
)


def trainable(workload: Workload) -> Workload:
    """With the knobs that any workload takes."""
    phases = () if PASS_PHASE.name in workload.knobs else (PASS_PHASE, PASSES)
    missing = [knob for knob in (*phases, WEIGHT_DTYPE, WEIGHT_SPARSITY, *KNOBS) if knob.name not in workload.knobs]
    return replace(workload, declared=(*workload.declared, *missing))


def build(workload: Workload, designs: Designs, own: Assignment | None = None) -> Work:
    """The workload's work, with the backward pass where the phase is train."""
    trains = "phase" in workload.knobs and workload.knobs["phase"].choice(designs) == "train"
    # A language model trains in mixed precision: it is built in 16 bits, and its layers' GEMMs are then narrowed.
    narrow, mixes = designs, trains and workload.is_language_model and may_be_narrow(designs)
    own = own or Assignment.whole(designs)
    if mixes:  # tokens still go to their experts in the narrow type
        designs, own = in_half_precision(designs), own._replace(dispatch_dtype=designs["dtype"])
    work = workload.build(designs, own)
    work = work._replace(stages=tuple(dict.fromkeys(op.stage for op in work.ops)))
    if not trains:
        return work._replace(passes=designs.get(PASSES.name, 1.0))
    redone = own.recomputed_shares or (is_set_to(RECOMPUTE, "full", designs),) * 2
    if ATTENTION_SCORES.choice(designs) == "stored":
        work = work._replace(operators=[part for operator in work.operators for part in _unfused(operator, designs)])
    # The gradients of an activation and of a scan need what lies inside a fused kernel, which therefore visits memory.
    work = work._replace(operators=kept_apart(work.operators, frozenset({"gelu", "swiglu", *SCANS})))
    forward = [_redone(operator, _forward_runs(operator, designs, redone)) for operator in work.operators]
    gradients = [gradient for operator in reversed(work.operators) for gradient in backward(operator)]
    # Each transfer has a mirror in the backward pass.
    transfers = tuple(
        sent._replace(repeats=sent.repeats * (sent.input_gradient + _forward_runs(sent, designs, redone)))
        for sent in work.transfers
    )
    operators, kept = forward + gradients, tuple(map(saving, work.operators))
    if mixes:
        operators, kept = with_narrow_gemms(operators, narrow), tuple(narrowed(each, narrow) for each in kept)
    return work._replace(operators=operators, transfers=transfers, trains=True, forward=kept)


def is_set_to(knob: Knob, choice: str, designs: Designs) -> Tensor:
    """1 or 0"""
    return (designs[knob.name] == knob.encode(choice)).to(designs[knob.name].dtype)


def redoes_attention(designs: Designs) -> Tensor:
    """In every layer."""
    return is_set_to(RECOMPUTE, "selective", designs) + is_set_to(RECOMPUTE, "full", designs)


def _unfused(operator: Operator, designs: Designs) -> list[Operator]:
    """Attention as two whole products, masked half and all, with a softmax and a dropout between them."""
    shape, shapes = operator.shape, Shapes(designs)
    if not isinstance(shape, Attention):
        return [operator]
    heads = shape.groups * shape.heads_per_group
    products: dict[str, Shape] = {
        "scores": shapes.matmul(heads, shape.queries, shape.keys, shape.key_dim),
        "softmax": shapes.vector(SOFTMAX, heads * shape.queries, shape.keys),
        "dropout": shapes.vector(DROPOUT, heads * shape.queries, shape.keys),
        "values": shapes.matmul(heads, shape.queries, shape.value_dim, shape.keys),
    }
    unmasked_share = useful_macs(shape) / (useful_macs(products["scores"]) + useful_macs(products["values"]))
    part = operator._replace(useful_share=operator.useful_share * unmasked_share, holds_scores=True, apart=True)
    first, *rest = (part._replace(name=f"{operator.name}.{name}", shape=each) for name, each in products.items())
    return [first.writing(""), *(each.reading(PREVIOUS).writing("") for each in rest[:-1]), rest[-1].reading(PREVIOUS)]


def _forward_runs(step: Op, designs: Designs, redone: tuple[Tensor, Tensor]) -> Tensor:
    is_attention = isinstance(step, Operator) and (isinstance(step.shape, Attention) or step.holds_scores)
    return 1 + (torch.maximum(redone[1], redoes_attention(designs)) if is_attention else redone[0]) * step.in_layers


def _redone(operator: Operator, runs: Tensor) -> Operator:
    return operator._replace(repeats=operator.repeats * runs, useful_share=operator.useful_share / runs)
