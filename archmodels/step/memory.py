"""What the fullest chip holds under a plan, and the cut into stages that the plan takes."""

from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.combinators import where
from archmodels.kernels.residency import Footprint
from archmodels.knobs import Designs
from archmodels.step.activations import Activations
from archmodels.step.design import Design
from archmodels.step.layout import Layout, Weights, layout_of, weights_of
from archmodels.step.plan import Plan, batching
from archmodels.step.stage_cuts import Cut, best_cut
from archmodels.step.training_memory import Savings, Training, fullest_in_training, training_bytes
from archmodels.tensors import ceil_div, fixed_value, total
from archmodels.workloads.caches import Held, cached_elements
from archmodels.workloads.layers.attention import batch_sharers, cache_pieces
from archmodels.workloads.operators import Work
from archmodels.workloads.precision import FOLLOWS_KNOB

ROUNDING_BYTES = 1e-3  # more than a sum of shares can err by, so that an exact fit is always a fit
FORWARD_SHARE = 1 / 3  # of a training step's arithmetic: two GEMMs go back for each one forward
NEAR_TIE = 1e-4  # cuts this close in pace go to the one that needs less memory
OVERFLOWS = 1e3  # times the score of any cut that fits


class _Contents(NamedTuple):
    """One chip's share, before the layers are shared among stages. Lists are by part."""

    layout: Layout
    stages: Tensor
    interleave: int
    weights: list[Weights]
    cache_bytes: list[Tensor]
    state_bytes: list[Tensor]
    live_bytes: Tensor
    training: Training | None

    def fullest(self, cut: Cut, usable_bytes: Tensor) -> tuple[Tensor, Savings]:
        if self.training:
            size_bytes, savings = fullest_in_training(self.training, cut, usable_bytes - self.live_bytes)
        else:
            pairs = zip(self.weights, self.cache_bytes, strict=True)
            size_bytes = cut.sums([part.streamed_bytes + part.gathered_bytes + cache for part, cache in pairs]).amax(0)
            savings = Savings(*[usable_bytes.new_zeros(1)] * len(Savings._fields))
        return torch.ceil(size_bytes + self.live_bytes - ROUNDING_BYTES), savings

    def quickest(
        self, loads: list[list[Tensor]], usable_bytes: Tensor, taken: Savings | None = None
    ) -> tuple[Cut, Tensor, Savings]:
        """Of the cuts that fit, the one whose slowest stages have the least of these loads; with none, the smallest."""
        return best_cut(_pace, self.layout, self.stages, self.interleave, self, loads, usable_bytes, taken)


def _pace(
    cut: Cut, contents: _Contents, loads: list[list[Tensor]], usable_bytes: Tensor, taken: Savings | None
) -> tuple[Tensor, tuple[Cut, Tensor, Savings]]:
    size_bytes, savings = contents.fullest(cut, usable_bytes)
    share = total([cut.sums(each).amax(0) for each in loads]) / total([total(each) for each in loads]).clamp(min=1e-300)
    fullness, fits = size_bytes / usable_bytes, size_bytes <= usable_bytes
    if taken is None:
        share = share * (1 + FORWARD_SHARE * savings.recomputed_share)
    else:
        fits = (
            fits
            & (savings.recomputed_share <= taken.recomputed_share)
            & (savings.rescored_share <= taken.rescored_share)
        )
    score = torch.where(fits, share * (1 + NEAR_TIE * fullness) + 1e-9 * fullness, OVERFLOWS * (1 + fullness))
    return score, (cut, size_bytes, savings)


class ChipMemory(NamedTuple):
    """Of the fullest chip."""

    total_bytes: Tensor  # whole
    dense_parameters: Tensor  # that every replica also holds, and trains
    expert_parameters: Tensor  # that it trains
    footprint: Footprint
    cut: Cut
    savings: Savings
    contents: _Contents
    usable_bytes: Tensor

    @property
    def layout(self) -> Layout:
        return self.contents.layout

    @property
    def weights(self) -> list[Weights]:
        """By part, of all stages together."""
        return self.contents.weights

    def cut_by_time(self, seconds: list[list[Tensor]]) -> "ChipMemory":
        """Once the steps are costed: for each kind of step, the time that each part takes in all its repeats."""
        if fixed_value(self.contents.stages) == 1:
            return self
        cut, size_bytes, _ = self.contents.quickest(seconds, self.usable_bytes, self.savings)
        return self._replace(
            cut=cut, total_bytes=torch.where(size_bytes <= self.usable_bytes, size_bytes, self.total_bytes)
        )


def least_bytes(design: Design, work: Work, each: Activations, plan: Plan) -> Tensor:
    """Under the cut and the savings that need the least. A plan fits if this does."""
    contents = _contents(design, work, each, plan)
    return best_cut(_size, contents.layout, contents.stages, contents.interleave, contents)


def _size(cut: Cut, contents: _Contents) -> tuple[Tensor, Tensor]:
    size_bytes, _ = contents.fullest(cut, contents.stages.new_zeros(1))
    return size_bytes, size_bytes


def chip_memory(design: Design, work: Work, each: Activations, plan: Plan, usable_bytes: Tensor) -> ChipMemory:
    """Under the cut that balances the stages' bytes or arithmetic, which stands until their times are known."""
    contents = _contents(design, work, each, plan)
    cut, size_bytes, savings = contents.quickest([_loads(work, each, contents)], usable_bytes)
    # Savings that cannot make it fit are not taken.
    size_bytes = size_bytes + (size_bytes > usable_bytes) * savings.spared_bytes.round()
    _, _, *fields = zip(*contents.weights, strict=True)
    streamed, gathered, dense, experts = (cut.sums(field).amax(0) for field in fields)
    footprint = Footprint(streamed, gathered, contents.live_bytes, cut.sums(contents.state_bytes).amax(0))
    return ChipMemory(size_bytes, dense, experts, footprint, cut, savings, contents, usable_bytes)


def all_weight_bytes(traffic: Designs, work: Work) -> Tensor:
    """Of one copy of the model."""
    return work.parameters * (work.precisions.whole if work.precisions else FOLLOWS_KNOB).bytes(traffic)


def _loads(work: Work, each: Activations, contents: _Contents) -> list[Tensor]:
    """By part. Decode goes at the pace of the bytes that it reads, and a pass at that of its arithmetic."""
    if "decode" not in work.stages:
        return list(each.macs) or contents.cache_bytes
    read = [w.streamed_bytes + cache for w, cache in zip(contents.weights, contents.cache_bytes, strict=True)]
    if "pass" not in work.stages:
        return read
    return where(torch.as_tensor(work.decode_steps) > 1, read, list(each.macs))


def _contents(design: Design, work: Work, each: Activations, plan: Plan) -> _Contents:
    weights, layout = weights_of(design.traffic, work, plan), layout_of(work)
    cache_bytes, state_bytes = ([torch.zeros_like(design.plan.microbatch)] * len(weights) for _ in range(2))
    cuts = (
        layout,
        plan.pipeline_parallel,
        int(fixed_value(design.traffic["pipeline_interleave"]) or 1) if work.trains else 1,
    )
    if work.is_collective:
        return _Contents(*cuts, weights, cache_bytes, state_bytes, each.in_pass, None)
    in_pass, in_decode = batching(design, work, plan)
    samples, shards = ceil_div(design.traffic["batch"], plan.expert_parallel * plan.data_parallel), plan.tensor_parallel
    cut = plan.tensor_cut(work)
    for held in work.held:
        by_batch = torch.zeros_like(shards) if held.is_state else design.traffic.get("kv_sharding", 0 * shards)
        pieces = 1.0 if held.is_state else cache_pieces(cut.cache_cut, cut.head_shards, held.heads)
        sharers = batch_sharers(by_batch, cut.head_shards, held.heads * pieces, in_decode.samples)
        part = layout.part_of(held.group.place)
        own = ceil_div(samples, sharers) * ceil_div(held.heads, cut.head_shards) / (held.heads * cut.slices)
        each_bytes = held.size_bytes - held.shared_bytes * (1 - 1 / ceil_div(samples, sharers))
        size_bytes = each_bytes * (own if held.is_state else own / (plan.context_parallel * pieces))
        cache_bytes[part] = cache_bytes[part] + size_bytes
        if held.is_state:
            state_bytes[part] = state_bytes[part] + size_bytes

    in_one_pass = in_pass.samples / plan.context_parallel
    live_bytes = torch.maximum(each.in_pass * in_one_pass, each.in_decode * in_decode.samples) / shards
    if "pass" in work.stages:  # each set of heads holds the whole input and output of a layer
        live_bytes = torch.maximum(live_bytes, 2 * each.between_layers * in_one_pass / cut.slices)
    training = (
        training_bytes(design, work, each, plan, weights, in_pass, live_bytes)
        if work.trains and work.is_model
        else None
    )
    return _Contents(*cuts, weights, cache_bytes, state_bytes, live_bytes, training)


def held_alike(traffic: Designs, work: Work) -> tuple[Held, ...]:
    """Where the workload states only its whole cache."""
    if work.kv_bytes_per_token is None or work.trains:
        return ()
    each_bytes = (
        work.cached_tokens * work.kv_bytes_per_token / (traffic["batch"] * max(cached_elements(work.groups), 1))
    )
    return tuple(
        Held(each_bytes * len(group.layers) * cache.elements, cache.heads, group)
        for group in work.groups
        for cache in group.kv_cache
    )
