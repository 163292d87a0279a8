"""The time of a collective, by the best algorithm and protocol for its size. Elementwise over groups and designs.

`size` is one member's whole buffer: the input of all-reduce and reduce-scatter, the output of all-gather, and all
that it holds to send in all-to-all, its own slice included.
"""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.networks.cluster import Network
from archmodels.networks.network import Stage
from archmodels.tensors import Size, fixed_value, largest, total

# The protocols that need no handshake send a flag with every word, or with every cache line.
WORD_FLAG_RATE_SHARE, LINE_FLAG_RATE_SHARE = 1 / 3, 0.7
EXCHANGE_WORD_FLAG_RATE_SHARE = 0.15  # an all-to-all has only a small buffer of flagged words for each peer
SWITCH_REDUCE_RATE_SHARE = 0.9

Algorithm = Callable[[list[Stage], Tensor, Tensor], Tensor]  # (stages, size, members) -> seconds


class Library(NamedTuple):
    """How a software stack runs collectives. The figures are those of its profile."""

    rendezvous: Size = 0.0
    bulk_latency_factor: Tensor | None = None  # None where it has only one protocol
    has_direct_all_reduce: bool = True
    direct_rendezvous: Size = 0.0
    one_shot_rate_share: Size = 1.0
    two_shot_rate_share: Size = 1.0
    engine_start_s: Tensor | None = None  # None where cores do all the copying
    core_copy_share: Size = 1.0


class Elapsed(NamedTuple):
    seconds: Tensor
    wire_s: Tensor  # the part that grows with the size, and may run beside other work


def collective_s(
    network: Network,
    library: Library,
    name: str,
    size: Tensor,
    members: Tensor,
    stride: Tensor,
    far_share: Tensor | None = None,
) -> Elapsed:
    """Among `members` chips, every `stride`-th one. Nothing to send, or nobody to send it to, takes no time.

    `far_share` of an all-to-all's slices cross the fat tree, where one copy serves several chips of a domain.
    """
    stages, algorithm, bulk = network.stages(members, stride), ALGORITHMS[name], library.bulk_latency_factor
    if far_share is not None:
        stages[-1] = stages[-1]._replace(exchange_bytes_per_s=stages[-1].exchange_bytes_per_s / far_share)
    used = [stage for stage in stages if fixed_value(stage.members) != 1] or stages[:1]
    # A protocol trades latency for rate. Scaling its latency is the same as scaling the size the other way.
    protocols: list[tuple[Size, float]] = [(1.0, 1.0)]
    if bulk is not None:
        word_share = EXCHANGE_WORD_FLAG_RATE_SHARE if name == "all-to-all" else WORD_FLAG_RATE_SHARE
        protocols = [(bulk, 1.0), (bulk.sqrt(), LINE_FLAG_RATE_SHARE), (1.0, word_share)]
    copy_s = size * (stages[0].copy_s_per_byte * (name != "point-to-point") / (members * network.efficiency))
    launch_s = library.rendezvous * network.launch_s
    times = [
        factor * (launch_s + algorithm(used, size / (network.efficiency * share * factor), members)) + copy_s / share
        for factor, share in protocols
    ]
    floor_s = launch_s + algorithm(used, 0 * size, members)
    if library.engine_start_s is not None:
        # Copy engines reach the full rate, but are slow to start. Cores start at once, if they reach their peers.
        slowed = size / (network.efficiency * library.core_copy_share)
        waits = (network.peer_stores == 0) | (stages[-1].members > 1)
        by_cores_s = torch.where(waits, torch.inf, launch_s + algorithm(used, slowed, members) + copy_s)
        times = [*(seconds + library.engine_start_s for seconds in times), by_cores_s]
        floor_s = floor_s + waits * library.engine_start_s
    if name == "all-reduce" and library.has_direct_all_reduce:
        direct_s, direct_floor_s = _direct_all_reduce_s(network, library, stages[0], size, members)
        times, floor_s = [*times, direct_s], floor_s.minimum(direct_floor_s)
    seconds = torch.where((members > 1) & (size > 0), reduce(torch.minimum, times), 0.0)
    return Elapsed(seconds, (seconds - floor_s).clamp(min=0))


def _direct_all_reduce_s(
    network: Network, library: Library, stage: Stage, size: Tensor, members: Tensor
) -> tuple[Tensor, Tensor]:
    """One kernel that reads its peers' memory, as serving stacks have for small sums; and its time with no data.

    In one round each member takes every buffer whole. In two it sums its own slice, and then gathers the others'.
    """
    meeting_s = library.direct_rendezvous * network.launch_s
    floor_s = torch.where(stage.members < members, torch.inf, meeting_s + stage.exchange_latency_s)
    every_buffer_s = size * (members - 1) / (stage.bytes_per_s * network.efficiency)
    one_shot_s = every_buffer_s / library.one_shot_rate_share
    two_shot_s = meeting_s + stage.exchange_latency_s + 2 * every_buffer_s / (members * library.two_shot_rate_share)
    return floor_s + torch.minimum(one_shot_s, two_shot_s), floor_s


def sent_share(name: str, members: Tensor) -> Tensor:
    """Of its buffer, what each member puts on its links."""
    if name == "point-to-point":
        return (members > 1).to(members.dtype)
    return (1 - 1 / members) * (2 if name == "all-reduce" else 1)


def _if_used(stage: Stage, seconds: Tensor) -> Tensor:
    return torch.where(stage.members > 1, seconds, 0.0)


def _stage_gather_s(stage: Stage, size: Tensor) -> Tensor:
    return stage.gather_latency_s + size * (1 - 1 / stage.members) / stage.bytes_per_s


def _gather_s(stages: list[Stage], size: Tensor, members: Tensor) -> Tensor:
    """All-gather, or its mirror reduce-scatter. Each tier passes on only a member's slice of what it handled."""
    seconds = []
    for stage in stages:
        seconds.append(_if_used(stage, _stage_gather_s(stage, size)))
        size = size / stage.members
    return total(seconds)


def _all_reduce_s(stages: list[Stage], size: Tensor, members: Tensor) -> Tensor:
    """On each tier: scatter and later gather around the tiers above, or send everything to everyone at once."""
    stage, above = stages[0], stages[1:]
    scattered = 2 * _stage_gather_s(stage, size)
    # A switch that adds takes the buffer in once, and hands each slice back to all.
    in_switch_s = size * (1 + 1 / stage.members) / (stage.bytes_per_s * SWITCH_REDUCE_RATE_SHARE)
    in_switch_s = in_switch_s + 2 * stage.gather_latency_s
    scattered = torch.where(stage.reduces * in_switch_s > 0, torch.minimum(scattered, in_switch_s), scattered)
    broadcast = stage.broadcast_latency_s + size * (stage.members - 1) / stage.bytes_per_s
    scattered, broadcast = _if_used(stage, scattered), _if_used(stage, broadcast)
    if above:
        scattered = scattered + _all_reduce_s(above, size / stage.members, members)
        broadcast = broadcast + _all_reduce_s(above, size, members)
    return torch.minimum(scattered, broadcast)


def _all_to_all_s(stages: list[Stage], size: Tensor, members: Tensor) -> Tensor:
    """Each slice goes straight to its owner, so the tiers work side by side."""
    latencies, transfers, nearer = [], [], torch.ones_like(members)
    for stage in stages:
        reached = torch.minimum(nearer * stage.members, members)
        latencies.append(_if_used(stage, stage.exchange_latency_s))
        transfers.append(size * (reached - nearer) / (members * stage.exchange_bytes_per_s))
        nearer = reached
    return largest(*latencies) + largest(*transfers)


def _point_to_point_s(stages: list[Stage], size: Tensor, members: Tensor) -> Tensor:
    """Every member sends to the next. The pair that crosses the slowest tier sets the time."""
    return largest(*(_if_used(stage, stage.pair_latency_s + size / stage.pair_bytes_per_s) for stage in stages))


ALGORITHMS: dict[str, Algorithm] = {
    "all-reduce": _all_reduce_s,
    "reduce-scatter": _gather_s,
    "all-gather": _gather_s,
    "all-to-all": _all_to_all_s,
    "point-to-point": _point_to_point_s,
}
