"""A model as the parts that lie on the same layers, and one chip's share of each part's parameters."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.dtypes import element_bytes
from archmodels.knobs import Designs
from archmodels.step.plan import Plan
from archmodels.tensors import Size, ceil_div, total
from archmodels.workloads.groups import End, LayerGroup, Place, Split, Weight
from archmodels.workloads.model import mean_precision_of
from archmodels.workloads.operators import Work
from archmodels.workloads.precision import FOLLOWS_KNOB, Precision


class Tensors(NamedTuple):
    """Those of one part that divide alike among chips."""

    split: Split
    is_gathered: bool  # only some of their rows are read
    is_copy: bool  # of a tied table, which only a pipeline needs
    is_frozen: bool
    parameters: int
    precision: Precision


class Part(NamedTuple):
    place: Place
    groups: tuple[LayerGroup, ...]
    tensors: tuple[Tensors, ...]


Shares = tuple[float, ...]  # of each part


@dataclass(frozen=True, eq=False)
class Layout:
    """Its first part is what all layers have alike, and its second the last end."""

    layers: int
    parts: tuple[Part, ...]
    numbers: dict[Place, int]

    def part_of(self, place: Place) -> int:
        return self.numbers.get(place, int(place.end == "last"))

    @cached_property
    def neighbours(self) -> set[tuple[Shares, Shares]]:
        """Each kind of layer or end, with each kind that runs before or after it."""

        def shares(layer: int, end: End | None = None) -> Shares:
            places = (part.place for part in self.parts)
            within = ((place.end, place.layers or range(self.layers)) for place in places)
            return tuple(
                0.0 if own != end else 1.0 if end else layers.count(layer) / len(layers) for own, layers in within
            )

        order = [shares(0, "first"), *map(shares, range(self.layers)), shares(0, "last")]
        return {*pairwise(order), *pairwise(reversed(order))}


def layout_of(work: Work) -> Layout:
    return _layout(work.groups + work.draft_groups, work.layers, bool(work.groups and work.table_parameters))


@lru_cache(maxsize=256)
def _layout(groups: tuple[LayerGroup, ...], layers: int, gathers: bool) -> Layout:
    members: dict[Place, list[LayerGroup]] = {Place(): [], Place((layers - 1,), "last"): []}
    everywhere = Place(tuple(range(layers)))
    for group in groups:
        members.setdefault(Place() if group.place == everywhere else group.place, []).append(group)
    parts = tuple(Part(place, tuple(own), _tensors(own, gathers)) for place, own in members.items())
    return Layout(layers, parts, {place: number for number, place in enumerate(members)})


def _tensors(groups: Sequence[LayerGroup], gathers: bool) -> tuple[Tensors, ...]:
    alike: dict[tuple[Split, bool, bool, bool], list[Weight]] = defaultdict(list)
    for weight in (weight for group in groups for weight in group.weights * len(group.layers)):
        alike[weight.split, weight.is_table and gathers, False, weight.is_frozen].append(weight)
        if weight.is_tied:
            alike[weight.split, weight.is_table and gathers, True, weight.is_frozen].append(
                weight._replace(is_tied=False, bias=False)
            )
    found = (Tensors(*key, sum(w.parameters for w in own), mean_precision_of(own)) for key, own in alike.items())
    return tuple(each for each in found if each.parameters)


class Weights(NamedTuple):
    """One chip's share of a part, before the layers are shared among stages."""

    dense: Tensor  # parameters that every replica also holds
    experts: Tensor
    streamed_bytes: Tensor  # that a step may read whole
    gathered_bytes: Tensor
    trained_dense: Tensor  # of those parameters, the ones that are not frozen
    trained_experts: Tensor


def weights_of(traffic: Designs, work: Work, plan: Plan) -> list[Weights]:
    """By part."""
    cut, nothing = plan.tensor_cut(work), torch.zeros_like(traffic["dtype"])
    if not work.groups:
        return [_undivided(traffic, work, plan), Weights._make([nothing] * len(Weights._fields))]
    plain_bytes = element_bytes(traffic.get("weight_dtype", traffic["dtype"]))

    @cache
    def share(split: Split) -> Tensor:
        if split.experts:
            return ceil_div(split.experts, cut.expert_shards) / (split.experts * cut.expert_cut * cut.slices)
        if split.heads:
            return ceil_div(split.heads, cut.head_shards) / (split.heads * cut.slices)
        return 1 / plan.tensor_parallel

    def of_part(part: Part) -> Weights:
        sums: dict[str, list[Tensor]] = defaultdict(list)
        for each in part.tensors:
            own = each.parameters * share(each.split)
            own = own * (plan.pipeline_parallel > 1) if each.is_copy else own
            size_bytes = own * (each.precision.bytes(traffic) if work.precisions else plain_bytes)
            kind = "experts" if each.split.experts else "dense"
            sums[kind].append(own)
            sums[f"trained_{kind}"] += [own] * (work.trains and not each.is_frozen)
            sums["gathered_bytes" if each.is_gathered else "streamed_bytes"].append(size_bytes)
        return Weights._make(total(sums[name] or [nothing]) for name in Weights._fields)

    return [of_part(part) for part in layout_of(work).parts]


def _undivided(traffic: Designs, work: Work, plan: Plan) -> Weights:
    """Of a workload that does not say which layer a weight is in."""
    matrices: Size = work.parameters - work.table_parameters
    if work.weights_follow_batch:
        matrices = matrices * ceil_div(traffic["batch"], plan.data_parallel) / traffic["batch"]
    dense = matrices / plan.tensor_parallel
    # Tables lie across all the chips, so every stage has this share of them.
    tables = (work.table_parameters - work.copied_parameters) / plan.chips + work.copied_parameters
    matrix_type, table_type, _ = work.precisions or (FOLLOWS_KNOB,) * 3
    table_bytes = tables * plan.pipeline_parallel * table_type.bytes(traffic)
    nothing = torch.zeros_like(traffic["dtype"])
    trained = dense - work.frozen_parameters / plan.tensor_parallel if work.frozen_parameters else dense
    return Weights(dense, nothing, dense * matrix_type.bytes(traffic), table_bytes, trained, nothing)
