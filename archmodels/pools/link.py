"""How the other pools and their links look from the plain one."""

import torch
from torch import Tensor

from archmodels.deployment.prefix_cache import Tiers
from archmodels.deployment.queueing import Upstream
from archmodels.deployment.stations import Station
from archmodels.pools.pool import Columns, Placed
from archmodels.step.ffn_pool import Link
from archmodels.tensors import GBPS, ceil_div, total
from archmodels.workloads.layers.attention import batch_sharers, cache_pieces
from archmodels.workloads.traffic import new_prompt_tokens

AMPLE_COPIES = 2.0**20
WHOLE_TOKENS = 2.0**30  # more than any prompt has


def lie_apart(other: Placed, decode: Placed, ffn: Placed | None = None) -> Tensor:
    """Pools of one preset share a scale-up domain where it is large enough. Otherwise each pays for a fat tree.

    An `ffn` pool has the first claim on the room.
    """
    chips = other.machine.chips + decode.machine.chips
    chips = chips + ffn.machine.chips * ~lie_apart(ffn, decode) if ffn and ffn is not other else chips
    return (chips > decode.pool.design.chip["scale_up_chips"]) | other.pool.kind.is_other_chip


def ffn_link(ffn: Placed, decode: Placed) -> Link:
    """Each crossing is a meeting of the two sides, and a hop."""
    apart, sides = lie_apart(ffn, decode), (decode, ffn)
    chips = [side.pool.design.chip for side in sides]
    latency_s = (x["collective_launch_s"] + torch.where(apart, x["scale_out_hop_s"], x["hop_s"]) for x in chips)
    attention, there = (_chip_bytes_per_s(side, side, apart) for side in sides)
    return Link(attention, there, torch.maximum(*latency_s))


def _cache_bytes(prefill: Placed, decode: Placed) -> Tensor:
    """That cross the link for one request. Decode chips that hold the same head may each be sent their own copy."""
    problem, shards, sent = decode.pool.problem, decode.plan.tensor_parallel, [prefill.plan.chips.new_ones(1)]
    for held in prefill.pool.problem.work.held:
        by_batch = problem.design.traffic["kv_sharding"] * (not held.is_state)
        pieces = (
            1.0 if held.is_state else cache_pieces(decode.plan.tensor_cut(problem.work).cache_cut, shards, held.heads)
        )
        sharers = pieces * batch_sharers(by_batch, shards, held.heads * pieces, shards)
        copies = shards * ceil_div(held.heads, shards) / held.heads / sharers
        sent.append(
            held.size_bytes
            * (1 + (copies - 1) * problem.design.stack["sent_copies_share"] * problem.work.keeps_heads_whole)
        )
    return total(sent)


def _chip_bytes_per_s(side: Placed, sender: Placed, apart: Tensor) -> Tensor:
    chip = side.pool.design.chip
    inside_per_s = torch.maximum(sender.machine.link_bytes_per_s, sender.pool.design.chip["pcie_gbps"] * GBPS)
    return torch.where(apart, chip["scale_out_gbps"] * GBPS, inside_per_s) * chip["link_efficiency"]


def caches_sent_per_s(prefill: Placed, decode: Placed, apart: Tensor) -> Tensor:
    return _chip_bytes_per_s(prefill, prefill, apart) * prefill.plan.chips / _cache_bytes(prefill, decode)


def upstream_of(prefill: Placed, prompts: Columns, decode: Placed, apart: Tensor, *, is_ample: bool) -> Upstream:
    design, copies = decode.pool.design, AMPLE_COPIES if is_ample else 1.0
    ends = [(_chip_bytes_per_s(side, prefill, apart), side.plan) for side in (prefill, decode)]
    # At each end, one request's cache lies on the chips of one tensor group in each stage.
    one_per_s = torch.minimum(*(each * plan.tensor_parallel * plan.pipeline_parallel for each, plan in ends))
    all_per_s = torch.minimum(*(each * plan.chips for each, plan in ends)) * copies
    cache_bytes, one = _cache_bytes(prefill, decode), torch.ones_like(design.chip["scale_out_hop_s"])
    link = Station(
        *(one, 0 * one, cache_bytes / all_per_s / new_prompt_tokens(design.traffic), 0 * one),
        *(one * WHOLE_TOKENS, one * WHOLE_TOKENS, one),
        delay_s=cache_bytes / one_per_s - cache_bytes / all_per_s + design.chip["scale_out_hop_s"],
    )
    own = Station._make(prompts[name] for name in Station._fields)
    tiers = Tiers._make(prompts[name] for name in Tiers._fields)
    return Upstream(own._replace(replicas=own.replicas * copies), link, prompts["software_share"], tiers)
