"""The values of each degree that are worth trying, where two pools' plans are sought together."""

import torch
from torch import Tensor

from archmodels.step.plan import Plan
from archmodels.step.planner import Plans
from archmodels.tensors import ceil_div, floor_div

FINE_BITS, COARSE_BITS = 4, 2  # that a round number may have, from its first 1 to its last


def _is_round(number: Tensor, bits: int) -> Tensor:
    return number % torch.exp2((torch.floor(torch.log2(number) + 1e-9) + 1 - bits).clamp(min=0)) == 0


def _is_fewest(parts: Tensor, whole: int) -> Tensor:
    """No fewer parts are as small."""
    return ceil_div(whole, ceil_div(whole, parts)) == parts


def for_ffn_pool(degree: str, plan: Plan, plans: Plans) -> Tensor:
    work, value = plans.problem.work, plan[Plan._fields.index(degree)]
    assert work.sharding
    if degree == "pipeline_parallel":
        return _is_fewest(value, work.layers) | (value <= (1.0 if plans.useful_stages is None else plans.useful_stages))
    if degree == "expert_parallel":
        return torch.logical_or(_is_fewest(value, work.sharding.experts), value <= 2**FINE_BITS)
    if degree == "tensor_parallel" and not work.keeps_heads_whole:
        return _is_round(value, FINE_BITS) | (value == floor_div(plans.chips * value, plan.chips))
    return value > 0


def for_attention_pool(degree: str, plan: Plan, plans: Plans) -> Tensor:
    """Where its count is chosen too, over a wide range."""
    value = plan[Plan._fields.index(degree)]
    if degree == "expert_tensor_parallel":
        return value == plan.tensor_parallel
    if degree == "kv_parallel" or (degree == "tensor_parallel" and plans.problem.work.keeps_heads_whole):
        return value > 0
    return _is_round(value, COARSE_BITS if degree in ("data_parallel", "tensor_parallel") else 1)
