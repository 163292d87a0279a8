"""One microbatch through the model: every operator costed on its chip, and every transfer on the network."""

import math
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.dtypes import DTYPE, Arithmetic, element_bytes, widened
from archmodels.families.family import ALONE, IN_MODEL
from archmodels.formats import FORMATS, HALF
from archmodels.knobs import Designs
from archmodels.software.kernels import OperatorTime, Stack, kernel_losses
from archmodels.step.clocked import at_full_clock, under_cap
from archmodels.step.lookup_overlap import overlapped
from archmodels.step.on_chip import Chip, Costed, cost_table
from archmodels.step.ping_pong import Relay
from archmodels.step.plan import Batching
from archmodels.step.pool import Pool
from archmodels.step.sparsity import pruned
from archmodels.step.tensor_parallel import shards_of
from archmodels.step.throttle import Clock
from archmodels.step.timeline import Line, Timeline, joined, one_line
from archmodels.step.transfers import transfers
from archmodels.tensors import fixed_value
from archmodels.workloads.fusion import kept_apart
from archmodels.workloads.groups import Place
from archmodels.workloads.mixed_precision import may_be_narrow
from archmodels.workloads.operators import Attention, Embedding, Gemm, Scan, Vector, Work, operands
from archmodels.workloads.scans import SCANS
from archmodels.workloads.tables import Table, with_liveness

LEAST_ATTENTION_BYTES = 1.0  # a softmax's scores do not survive four bits


class StepCost(NamedTuple):
    timeline: Timeline  # energy is that of a whole tensor group
    tables: list[Costed]
    clocks: dict[str, Clock]  # by stage; empty where no design has a cap
    relay: Relay | None = None  # beside an FFN pool, as is the next
    of_ffn: dict[str, Tensor] | None = None  # that pool's verdict and load


def step_cost(pool: Pool, work: Work, batches: Batching) -> StepCost:
    chip = _chip(pool, work, pool.family.arithmetic(pool.design.chip, pool.design.traffic["dtype"]))
    if Scan not in pool.family.kernels:
        work = work._replace(operators=kept_apart(work.operators, frozenset(SCANS)))
    shards = [(table, pruned(pool.design, table, shard)) for table, shard in shards_of(work, pool.plan)]
    sizes = [operands(shard.shape) for _, shard in shards]
    sizes = with_liveness([table for table, _ in shards], sizes) if work.is_model else sizes
    costed = [
        cost_table(_running(chip, pool, work, table), table, shard, each)
        for (table, shard), each in zip(shards, sizes, strict=True)
    ]
    real, ideal = [row.totals.real for row in costed], [_without_unfused(row) for row in costed]
    others = _host(pool, work, batches)
    if fixed_value(pool.plan.chips) != 1 or not costed:
        others = transfers(pool, work, costed, real, ideal, batches.in_pass.number) + others
    if work.lookups_ahead is not None:
        schedule = partial(chip.family.schedule, chip.resources)
        real, ideal, others = overlapped(costed, real, ideal, others, work.lookups_ahead, schedule)
    if not costed or fixed_value(pool.governor.cap_w) == math.inf:
        timelines = [at_full_clock(*each) for each in zip(costed, real, ideal, strict=True)]
        return StepCost(_as_launched(pool, work, timelines + others), costed, {})
    timelines, clocks = under_cap(pool, costed, real, ideal, others)
    return StepCost(_as_launched(pool, work, timelines + others), costed, clocks)


def _chip(pool: Pool, work: Work, arithmetic: Arithmetic) -> Chip:
    family, design, call = pool.family, pool.design, IN_MODEL if work.is_model else ALONE
    stack = Stack(
        loss=kernel_losses(design.stack),
        cores=family.cores(design.chip),
        clock_hz=design.chip["clock_ghz"] * 1e9,
        round_trip_factor=family.round_trip_factor(design.chip),
        has_4_bit_macs=design.chip["fp4_speedup"] > 0,
        dram_s_per_byte=torch.ones_like(design.stack["launch_s"]) / pool.dram_bytes_per_s,
        waits=call.waits,
        quantizes=call.quantizes * arithmetic.is_narrow,
        timed_on_host_s=design.stack["host_overhead_s"],
    )
    resources = family.resources(design.chip, arithmetic, call)
    return Chip(family, resources, arithmetic, stack, dict(pool.joules), pool.footprint)


def _running(chip: Chip, pool: Pool, work: Work, table: Table) -> Chip:
    dtype = multiplying_dtype(pool.design.traffic, work, table)
    if dtype is pool.design.traffic["dtype"]:
        return chip
    return _chip(pool, work, pool.family.arithmetic(pool.design.chip, dtype))


def multiplying_dtype(designs: Designs, work: Work, table: Table) -> Tensor:
    """In a model, some operators multiply in a format other than `dtype`: [O, 1 or D]."""
    shape, in_8_bits = table.shape, [operator.in_8_bits for operator in table.operators]
    is_plain = not (may_be_narrow(designs) or any(in_8_bits))
    if is_plain or not work.sharding or isinstance(shape, Vector | Embedding):
        return designs["dtype"]
    least_bytes = shape.input_bytes
    if isinstance(shape, Attention):
        least_bytes = least_bytes.clamp(min=LEAST_ATTENTION_BYTES)
    elif isinstance(shape, Gemm) and work.precisions:  # a module that its checkpoint leaves in 16 bits
        least_bytes = torch.where(shape.weight_bytes >= FORMATS[HALF].bytes, shape.weight_bytes, least_bytes)
    dtype = widened(designs["dtype"], least_bytes)
    if not any(in_8_bits):
        return dtype
    of_cache = torch.where(element_bytes(designs["kv_dtype"]).floor() == 1, designs["kv_dtype"], DTYPE.encode("fp8"))
    has_8_bits = least_bytes.new_tensor(in_8_bits).unsqueeze(1) * least_bytes.floor() == 1
    return torch.where(has_8_bits & (element_bytes(dtype) >= FORMATS[HALF].bytes), of_cache, dtype)


def _without_unfused(row: Costed) -> OperatorTime:
    """With no stack's losses, what only the profile kept apart would hide in the GEMM before it."""
    needed = [not operator.unfused for operator in row.table.operators]
    if all(needed):
        return row.totals.ideal
    share = row.table.repeats.new_tensor(needed).unsqueeze(1)
    return OperatorTime._make(seconds * share for seconds in row.totals.ideal)


def _as_launched(pool: Pool, work: Work, timelines: list[Timeline]) -> Timeline:
    """Where no graph replays a decode step, its chips run no faster than the host launches its layers."""
    step, stack = joined(timelines), pool.design.stack
    is_step = "decode" in work.stages and work.is_model and not work.is_part
    if not is_step or 0 in (fixed_value(stack["decode_launch_factor"]), fixed_value(stack["prompt_layer_s"])):
        return step
    on_chips = step.seconds.new_tensor([line.stage == "decode" and line.kind != "host" for line in step.lines])
    launches_s = stack["decode_launch_factor"] * stack["prompt_layer_s"] * work.step_layers
    waits_s = (launches_s - (step.seconds * on_chips.unsqueeze(1)).sum(0)).clamp(min=0)
    return joined([step, one_line(Line("decode.launches", "host", "decode"), "host", waits_s)])


def _host(pool: Pool, work: Work, batches: Batching) -> list[Timeline]:
    """The serving stack's own work between two steps of a model: scheduling, sampling and copying tokens."""
    if not work.is_model or work.trains or work.is_part:
        return []
    design, lines = pool.design, []
    for stage in work.stages:
        sequences = batches.in_decode.samples if stage == "decode" else work.mixed_decodes
        host_s = design.stack["host_step_s"] + design.stack["host_sequence_s"] * sequences
        host_s = host_s / work.tokens_per_step if stage == "decode" else host_s
        lines.append(one_line(Line(f"{stage}.host", "host", stage, Place(end="last")), "host", host_s))
    return lines
