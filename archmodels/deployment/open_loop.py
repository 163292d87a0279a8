"""Requests that arrive at random. The number that hold a slot is a birth-death chain."""

from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.combinators import scan
from archmodels.deployment.closed_loop import sharing_steps
from archmodels.deployment.queueing import Curve, Deployment, Served
from archmodels.deployment.stations import TINY, Arrivals, Requests, exponential_p99, gathering, poisson_excess
from archmodels.tensors import largest

FULLEST_LOAD = 0.999  # keeps an overloaded design's figures finite
STATES = 24  # of the chain, evenly spaced about its likeliest one
REACH_DEVIATIONS = 5
CROWDING_ROUNDS = 2


def capacity_per_s(deployment: Deployment, requests: Requests) -> Tensor:
    return torch.minimum(deployment.prompts_per_s(requests), _slots_per_s(deployment, requests))


def _slots_per_s(deployment: Deployment, requests: Requests) -> Tensor:
    slots = deployment.slots
    if deployment.sharing == "apart":
        return deployment.replicas * slots / (requests.steps * deployment.decode_s(slots))
    return sharing_steps(deployment, requests, slots / TINY, 1 / TINY).per_s


def usual_load(deployment: Deployment, requests: Requests, rate: Tensor) -> tuple[Tensor, Tensor]:
    """The sequences that one replica usually decodes, and the time that each prompt takes from them."""
    own, nothing = deployment.stations[0], torch.zeros_like(rate)

    def decoding(stolen_s: Tensor) -> Tensor:
        steps_per_s = rate * requests.steps / deployment.replicas / (1 - rate * stolen_s).clamp(min=TINY)
        return deployment.decode_s.fixed_point(steps_per_s).minimum(deployment.slots).clamp(min=0)

    def stolen(stolen_s: Tensor) -> Tensor:
        plain_s = deployment.decode_s((count := decoding(stolen_s)).clamp(min=1))
        arrivals = Arrivals(rate, plain_s=plain_s * count.clamp(max=1))
        prompts = gathering(deployment.beside(plain_s).stations[0], requests, arrivals).prompts
        return deployment.stolen_s(requests, prompts, plain_s).minimum(FULLEST_LOAD / rate)

    apart = deployment.sharing == "apart"
    stolen_s = nothing if apart else scan(stolen, nothing + own.token_s * requests.prompt_tokens, CROWDING_ROUNDS)
    return decoding(stolen_s), stolen_s


def open_loop(deployment: Deployment, requests: Requests, arrivals_per_s: Tensor) -> Served:
    rate = torch.minimum(arrivals_per_s, FULLEST_LOAD * capacity_per_s(deployment, requests))
    decode_s, replicas, steps, own = deployment.decode_s, deployment.replicas, requests.steps, deployment.stations[0]
    apart, slots, (pieces, tokens, room) = deployment.sharing == "apart", deployment.slots * replicas, own.cut(requests)
    _, stolen_s = usual_load(deployment, requests, rate)
    stolen, held_steps = rate * stolen_s, steps + pieces * deployment.mixes
    each = steps / held_steps / replicas  # of the requests that hold a slot, those that one replica decodes
    counts = (0 * each, *(x.clamp(min=1) / each for x in (*decode_s.x, 2 * decode_s.x[-1])))
    held_s = Curve(counts, tuple(held_steps * decode_s((x * each).clamp(min=1)) + x * stolen_s for x in counts))
    most_per_s = _slots_per_s(deployment, requests)
    held = _occupancy(held_s, slots, rate, most_per_s)
    seen = (held.mean + held.variance / held.mean).clamp(min=1).minimum(slots)  # by a request, itself among them

    # Services of one length halve a long queue for slots, and shorten a short one less (Cosmetatos, 1975).
    short = (most_per_s / rate - 1) * (slots - 1) * (torch.sqrt(4 + 5 * slots) - 2) / (16 * slots)
    variation = requests.tails.output_variation
    shortened = (1 + (short * (1 + held.feedback)).clamp(max=2)) / 2 * (1 - variation) + variation
    # A run of prompts delays every request at once, so the count strays further than the chain says.
    full_chance = held.full_chance ** (1 / (1 + stolen * (1 - 1 / slots)))
    slot_s = full_chance * shortened / (most_per_s - rate)

    plain_s = decode_s((held.mean * each).clamp(min=0 if deployment.mixes else 1))
    under_way_s = plain_s * (1 - held.empty_chance / (1 - stolen)).clamp(min=0).minimum(held.mean / replicas)
    busy = deployment.beside(plain_s)
    company = 1 - 1 / slots**2  # a request that holds the only slot meets no other
    arrivals = Arrivals(rate) if apart else Arrivals(rate * company, plain_s=under_way_s * company)
    own_s, own_p99_s, prompts = busy.crossing(requests, arrivals)
    own_s, own_p99_s, others = own_s + under_way_s / 2 * apart, own_p99_s + under_way_s / 2 * apart, seen - 1
    if not apart:  # those that came while it waited for its prompt run during its decode
        behind_s = (busy.lone_s(requests) if deployment.mixes else own_s) - own.delay_s - stolen_s
        behind = (rate * behind_s - (prompts - 1) / 2) * (1 - own.side_by_side(requests)) / (1 - stolen)
        others = (others + behind).clamp(min=0).minimum(slots - 1)
    step_s = ((held.mean / rate - seen * stolen_s) / held_steps + others * stolen_s / steps).maximum(decode_s(1.0))
    crowd = 1 + others + poisson_excess(others) * torch.sqrt(held.variance / held.mean / (1 - stolen))
    crowd = crowd.minimum(slots * (1 + requests.spread))
    slowest_s = decode_s((crowd.minimum(slots) * each).clamp(min=1)) + (crowd - 1) * stolen_s / steps
    if deployment.mixes:
        step_s, slowest_s = (time_s.minimum(busy.stations[0].step_s(room * tokens)) for time_s in (step_s, slowest_s))
    p99_s = largest(own_p99_s, exponential_p99(slot_s, full_chance) + (own_s + own_p99_s) / 2, own_s + slot_s)
    sequences, prompt_steps = (seen * each).clamp(min=1), pieces / prompts * (not apart)
    plain_steps = (held_steps / (seen / replicas).clamp(min=1) - prompt_steps * deployment.mixes).clamp(min=0)
    work = sequences, plain_steps, prompt_steps, (1 - held.empty_chance).minimum(held.mean / replicas)
    return Served(own_s + slot_s, p99_s, step_s, slowest_s.maximum(step_s), rate, *work)


class Occupancy(NamedTuple):
    mean: Tensor
    variance: Tensor
    empty_chance: Tensor
    full_chance: Tensor
    feedback: Tensor  # the slots that one more filled slot keeps filled, by slowing the others


def _occupancy(held_s: Curve, slots: Tensor, rate: Tensor, most_per_s: Tensor) -> Occupancy:
    """`held_s` is how long a request holds its slot, by the slots that are filled."""
    likeliest = torch.minimum(held_s.fixed_point(rate), slots)
    deviation = torch.sqrt(likeliest + 1)
    feedback = (rate * (held_s(likeliest + deviation) - held_s(likeliest)) / deviation).clamp(0, 0.99)
    reach = REACH_DEVIATIONS * (deviation + 1 / (1 - feedback).sqrt()) / (1 - feedback).sqrt()
    first, last = (likeliest - reach).floor().clamp(min=0), torch.minimum((likeliest + reach).ceil(), slots)
    spacing = ((last - first) / (STATES - 1)).clamp(min=1)

    def next_state(state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        count, weight, *sums = state
        count, between = count + spacing, count + (spacing + 1) / 2
        births = rate * held_s(between)
        # The ratio of births to deaths, to the power of the spacing, by Padé's approximation.
        part = (spacing / 4 * (births - between) / (births + between)).clamp(-0.99, 0.99)
        weight = weight * torch.where(spacing == 1, births / between, (((1 + part) / (1 - part)) ** 2) ** 2)
        return count, weight, sums[0] + weight, sums[1] + weight * count, sums[2] + weight * count**2

    one = torch.ones_like(first)
    foot: tuple[Tensor, ...] = first, one, one, first, first**2
    _, top, *sums = scan(next_state, foot, STATES - 1, lambda at: at[0] > last - 1e-6)
    # A point stands for the states about it, and the two outermost for half as many. Those who wait fill every slot.
    waiting = top * (last >= slots) * rate / (most_per_s - rate)
    ends = ((waiting - top * (spacing - 1) / 2, last), ((1 - spacing) / 2, first))
    whole, mean, square = (spacing * each + sum(w * x**k for w, x in ends) for k, each in enumerate(sums))
    variance = (square / whole - (mean / whole) ** 2).clamp(min=0)
    return Occupancy(mean / whole, variance, (first == 0) / whole, waiting * most_per_s / rate / whole, feedback)
