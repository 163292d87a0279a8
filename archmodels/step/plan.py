"""A parallel plan, and how it cuts the batch."""

from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.knobs import UNSET, Designs
from archmodels.step.design import Design
from archmodels.tensors import ceil_div, fixed_value, floor_div
from archmodels.workloads.operators import Work

# A pass is cut into microbatches of at most this many tokens: few, where small ones keep a pipeline full or let a new
# user in sooner, and otherwise enough to use the weights well.
SMALL_MICROBATCH_TOKENS = 2048.0  # estimates, from the usual settings of serving stacks
LARGE_MICROBATCH_TOKENS = 8192.0


class TensorCut(NamedTuple):
    """A tensor group's chips are `head_shards` sets of `slices` each. See `tensor_parallel.py`."""

    head_shards: Tensor  # each has whole heads, a share of the columns, and a copy of what neither divides
    slices: Tensor  # chips among which each operator of such a set is cut further
    expert_cut: Tensor  # sets among which one expert is cut
    expert_shards: Tensor  # groups of those, that share out the experts
    cache_cut: Tensor  # sets with the same KV head, among which a sequence's cache is cut


class Plan(NamedTuple):
    """It uses the product of its first five degrees. Tensor groups are neighbours, and then expert groups."""

    tensor_parallel: Tensor
    pipeline_parallel: Tensor
    expert_parallel: Tensor
    data_parallel: Tensor
    context_parallel: Tensor
    expert_tensor_parallel: Tensor  # it may be unset: read `expert_cut`
    kv_parallel: Tensor  # within a tensor group

    @property
    def chips(self) -> Tensor:
        return self.tensor_parallel * self.pipeline_parallel * self.replicas

    @property
    def replicas(self) -> Tensor:
        """Copies of every weight that is not an expert's."""
        return self.expert_parallel * self.context_parallel * self.data_parallel

    @property
    def batch_groups(self) -> Tensor:
        """That each take their own part of the batch."""
        return self.expert_parallel * self.data_parallel

    @property
    def expert_cut(self) -> Tensor:
        """The chips among which one expert is cut."""
        if fixed_value(self.expert_tensor_parallel) == UNSET:
            return self.tensor_parallel
        return torch.where(self.expert_tensor_parallel == UNSET, self.tensor_parallel, self.expert_tensor_parallel)

    def tensor_cut(self, work: Work) -> "TensorCut":
        chips, one = self.tensor_parallel, self.tensor_parallel.new_ones(1)
        if not work.keeps_heads_whole:
            return TensorCut(one, chips, one, self.expert_parallel, one)
        is_usual = fixed_value(self.expert_tensor_parallel) == UNSET
        holders = self.expert_parallel if is_usual else ceil_div(chips * self.expert_parallel, self.expert_cut)
        return TensorCut(chips, one, self.expert_cut, holders, self.kv_parallel if work.may_cut_cache else one)

    def resolved(self) -> dict[str, Tensor]:
        return self._replace(expert_tensor_parallel=self.expert_cut)._asdict()

    def group(self, name: str, *, trains: bool) -> tuple[Tensor, Tensor]:
        """The members of such a group, and the distance in chips from one to the next."""
        tensor, pipeline, expert, data, context, *_ = self
        return {
            "tensor": (tensor, torch.ones_like(tensor)),
            "cache": (self.kv_parallel, torch.ones_like(tensor)),
            "expert": (expert, tensor),
            "context": (context, tensor * expert),
            "expert_replicas": (context * data, tensor * expert),
            "replicas": (self.replicas, tensor),
            # Replicas that add up gradients lie closer together than stages; others have nothing to say to each other.
            "pipeline": (pipeline, tensor * (self.replicas if trains else expert * context)),
            "stage": (tensor * self.replicas, torch.ones_like(tensor)),
        }[name]


class Microbatches(NamedTuple):
    samples: Tensor  # in each, on one chip
    number: Tensor  # a last one that is not full counts for its share


class Batching(NamedTuple):
    in_pass: Microbatches
    in_decode: Microbatches


def batching(design: Design, work: Work, plan: Plan) -> Batching:
    """Decode keeps one microbatch in each stage. A pass may need more, to bound its activations."""
    if fixed_value(batch := batch_of(design.traffic)) == 1:  # no plan can cut it, so every shape stays shared
        return Batching(Microbatches(batch, batch), Microbatches(batch, batch))
    stages, samples = plan.pipeline_parallel, ceil_div(batch, plan.expert_parallel * plan.data_parallel)
    if work.side and work.side.is_ffn:  # the attention pool has cut it already
        return Batching(*[Microbatches(samples, samples.new_ones(1))] * 2)
    one_a_stage = Microbatches(ceil_div(samples, stages), torch.minimum(samples, stages))
    most = torch.full_like(design.plan.microbatch, torch.inf)
    if work.pass_tokens is not None:
        small = (stages > 1) | is_continuous(design.traffic, work)
        budget = torch.where(small, SMALL_MICROBATCH_TOKENS, torch.full_like(stages, LARGE_MICROBATCH_TOKENS))
        most = floor_div(budget, work.pass_tokens).clamp(min=1)
    size = torch.minimum(one_a_stage.samples, torch.where(design.plan.microbatch > 0, design.plan.microbatch, most))
    return Batching(Microbatches(size, torch.maximum(one_a_stage.number, samples / size)), one_a_stage)


def for_ping_pong(design: Design, samples: Tensor) -> Microbatches:
    """What one stage makes of its decodes, beside an FFN pool. Each microbatch takes as long as the fullest."""
    assert design.plan.microbatches is not None
    each = ceil_div(samples, design.plan.microbatches)
    return Microbatches(each, ceil_div(samples, each))


def without_idle_replicas(traffic: Designs, work: Work, plan: Plan) -> Plan:
    """Replicas that the batch does not reach take no part, unless they hold tables."""
    if work.shards_tables or work.is_collective:
        return plan
    batch = traffic["batch"]
    return (
        plan
        if fixed_value(plan.data_parallel) == 1
        else plan._replace(data_parallel=ceil_div(batch, ceil_div(batch, plan.data_parallel)))
    )


def batch_of(traffic: Designs) -> Tensor:
    """A collective has none."""
    return traffic["batch"] if "batch" in traffic else traffic["dtype"].new_ones(1)


def is_continuous(traffic: Designs, work: Work) -> Tensor:
    """Only serving has prefills for decodes to wait on."""
    return traffic.get("serving", torch.zeros_like(traffic["dtype"])) * (len(work.stages) > 1) > 0


def interleave(traffic: Designs, work: Work, plan: Plan) -> Tensor:
    """Runs of layers on a stage, in training. A run is at least one layer."""
    if not work.trains or fixed_value(traffic["pipeline_interleave"]) == 1:
        return plan.pipeline_parallel.new_ones(1)
    most = torch.where(plan.pipeline_parallel > 1, ceil_div(work.layers, plan.pipeline_parallel), 1.0)
    return torch.minimum(traffic["pipeline_interleave"], most)
