"""Users in a closed loop. All start together, and each sends its next request when the last one ends.

The first requests arrive as one burst. Later ones come back as a convoy, which the spread of their lengths disperses
round by round. Every user needs the same number of decode steps however long they take, so its width is in steps.
"""

import math

import torch
from torch import Tensor

from archmodels.combinators import solve
from archmodels.deployment.queueing import Deployment, Served
from archmodels.deployment.stations import (
    TAIL_SHARE,
    TINY,
    Arrivals,
    Requests,
    exponential_p99,
    hypot,
    poisson_excess,
    slack,
    soft_min,
    spill_chance,
)
from archmodels.tensors import Size, ceil_div, floor_div, largest
from archmodels.workloads.requests.lengths import TAIL_DEVIATIONS

LONG_RUN_REQUESTS = 10  # of each user


def closed_loop(deployment: Deployment, requests: Requests, users: Tensor, requests_per_user: Tensor) -> Served:
    apart, inside = deployment.sharing == "apart", torch.minimum(users, deployment.slots * deployment.replicas)
    rounds, turns = requests_per_user * users / inside, users / inside
    # A wait falls as the root of the rounds that have passed, so one a third of the way through stands for all.
    usual_round = 1 + (rounds - 2).clamp(min=0) / 3
    later = (_apart if apart else sharing_steps)(deployment, requests, users, usual_round)
    decode_s, cycle_s = requests.steps * later.step_s, users / later.per_s
    steady_s, turn_s = cycle_s - decode_s, decode_s if apart else cycle_s / turns  # of a slot
    busy = deployment.beside(deployment.decode_s(later.sequences.minimum(inside / 2 - 0.5)))

    def first_s(in_turn_s: Tensor, waited_turns: Tensor, place: Size) -> Tensor:
        """Users beyond the slots wait for whole turns of one. A prefill pool runs their prompts meanwhile."""
        own_s = waited_turns * turn_s + in_turn_s
        return own_s.maximum(_burst_s(busy, requests, users, place)) if apart else own_s

    whole, burst_s = floor_div(users, inside), _burst_s(busy, requests, inside, 0.5)
    in_turn_s = burst_s if apart else torch.lerp(later.ttft_s, burst_s, 1 / turns)
    start_s = first_s(in_turn_s, whole * (1 - (whole + 1) / (2 * turns)), 0.5)
    # A long run leaves out that its first requests find a shorter queue, so that users over latency is a lasting rate.
    head_start = ((LONG_RUN_REQUESTS / requests_per_user - 1) / (LONG_RUN_REQUESTS - 1)).clamp(min=0)
    ttft_s = torch.lerp(steady_s, start_s, torch.where(start_s > steady_s, 1 / requests_per_user, head_start))
    if not apart:  # the prompts that users wait for in the burst do not slow their last decodes
        plain_s = requests.steps * deployment.decode_s(later.sequences)
        decode_s = torch.maximum(decode_s - (ttft_s - steady_s).clamp(min=0), plain_s)

    place = (1 - TAIL_SHARE * requests_per_user).clamp(min=0)  # in the burst, of the one request in a hundred
    before = floor_div((place * users - 1).clamp(min=0), inside)
    first_p99_s = first_s(_burst_s(busy, requests, inside, place * turns - before), before, place) * (place > 0)
    # Users in step wait whole turns. Once they have drifted apart, slots come free at random within a turn.
    short, dispersed = ceil_div(users, inside) - turns, (_drift(requests, usual_round) / requests.steps).clamp(max=1)
    strays = TAIL_DEVIATIONS * torch.sqrt(
        (short * (1 - short) + requests.tails.output_variation * (turns - 1)) / inside * dispersed
    )
    later_p99_s = steady_s + hypot(later.ttft_p99_s - later.ttft_s, turn_s * strays.maximum(short * (1 - dispersed)))
    return later._replace(
        ttft_s=ttft_s,
        ttft_p99_s=largest(first_p99_s, later_p99_s, ttft_s),
        step_s=decode_s / requests.steps,
        per_s=users / torch.maximum(ttft_s + decode_s, cycle_s),
    )


def _drift(requests: Requests, rounds: Size) -> Tensor:
    """The steps over which users who were in step are spread after so many rounds, as the chance of meeting has it."""
    rounding = (requests.spread * requests.steps / 3).clamp(max=1 / 6)
    return torch.sqrt(4 * math.pi * (requests.tails.output_variation * requests.steps**2 + rounding) * rounds)


def _burst_s(deployment: Deployment, requests: Requests, prompts: Tensor, place: Size) -> Tensor:
    """Of prompts that come at once: when the one is through that is this share of the way down the line."""
    (first_s, last_s), *later = (station.burst(requests, prompts) for station in deployment.stations)
    done_s, (own, *others) = first_s + (last_s - first_s) * place, deployment.stations
    together = torch.minimum(own.cut(requests)[2] * own.replicas, prompts)
    for station, (lone_s, all_s) in zip(others, later, strict=True):  # each takes a step's prompts in turn
        done_s = torch.maximum(done_s + lone_s * (together + 1) / 2, first_s + lone_s + (all_s - lone_s) * place)
        done_s, first_s = done_s + station.delay_s, first_s + lone_s + station.delay_s
    return done_s + own.delay_s


def decoding_at_most(deployment: Deployment, requests: Requests, users: Tensor) -> Tensor:
    """In one replica. Where a step both admits prompts and ends requests, the users beyond its pace only wait."""
    inside = torch.minimum(users / deployment.replicas, deployment.slots)
    if deployment.mixes:
        pieces, _, room = deployment.stations[0].cut(requests)
        inside = requests.steps * torch.minimum(inside / (requests.steps + pieces), room / pieces)
    return inside.clamp(min=1)


def sharing_steps(deployment: Deployment, requests: Requests, users: Tensor, rounds: Size) -> Served:
    """A later round of the users that have a slot, where prompts run on the chips that decode."""
    sequences, inside = decoding_at_most(deployment, requests, users), torch.minimum(users, deployment.slots)
    plain_s, mixes = deployment.decode_s(sequences), deployment.mixes
    (own,) = deployment.beside(plain_s).stations
    (pieces, tokens, room), lone_s = own.cut(requests), own.lone_s(requests)
    full_s, least_s = own.step_s(room * tokens), deployment.stolen_s(requests, room.minimum(inside), plain_s)
    # A user that waits for a slot has been through the front end meanwhile.
    front_s = (own.delay_s - (users / inside - 1) * (requests.steps * plain_s + inside * least_s)).clamp(min=0)
    cycle, admitting = requests.steps + pieces * mixes, (inside * pieces / room * mixes).clamp(min=1)  # in steps
    away = front_s / (plain_s + (inside - 1) * least_s / cycle)
    window = hypot(admitting, _drift(requests, rounds)).minimum(admitting.maximum(cycle + away))
    others, staggered = (inside - 1) / window, 1 - 1 / window  # those that end in a user's own step
    load = (others * pieces / room).clamp(max=1) * mixes
    # A convoy that keeps its order does not queue. Only those that one round can shuffle get in each other's way.
    shuffle = _drift(requests, 1 / (4 * math.pi))
    disorder = shuffle**2 / (shuffle**2 + (pieces / room).clamp(min=1) ** 2)
    # Those that are in the front end when a step with prompts starts wait for its end, and share the next.
    met_s = own.step_s(tokens * (1 + others).minimum(room))
    catching_s = torch.minimum(front_s, met_s - plain_s * mixes)
    caught = soft_min(others * catching_s / plain_s, inside - 1) * staggered * (disorder if mixes else 1.0)
    under_way_s = plain_s / 2 * (front_s > 0) * (1 - 1 / inside) * staggered
    under_way_s = torch.lerp(under_way_s, met_s - catching_s / 2, caught / (1 + caught))
    mates = others * (pieces if mixes else 1.0) + caught**2 / (1 + caught) * (1 - load)
    if mixes:
        spill = spill_chance(load, room)
        rivals, unfinished = hypot(soft_min(inside - 1, others * shuffle), torch.ones_like(load)), load - load / pieces
        queued = disorder * (spill / slack(load, rivals) + unfinished / room) / 2 * pieces / room  # steps
        behind = soft_min(mates, room - 1 + load * (inside > room))
        count = 1 + torch.lerp(mates.minimum(room - 1), (mates + behind) / 2, disorder)
        crowd = (1 + (mates + poisson_excess(mates)) * disorder).minimum(inside.minimum(room + 1)).maximum(count)
        own_s, crowded_s = (own.step_s(each * tokens) for each in (count, crowd + requests.tails.prompt_excess))
        tail_s = (full_s - own_s).clamp(min=0) * load + exponential_p99(queued * full_s, spill.maximum(unfinished))
        ttft_s, p99_s = pieces * own_s + queued * full_s, torch.maximum(pieces * own_s + tail_s, pieces * crowded_s)
        prompts, cycle, longest_s = torch.lerp(1 + mates, given_some(mates), disorder), cycle + queued, full_s
    else:  # all that come back in one step run before the next
        # A front end that takes longer than a round's drift gathers the convoy again in every round.
        regathered = ((front_s / plain_s / (_drift(requests, 1.0) + TINY)) ** 2) ** 2 * caught.clamp(max=1)
        mates = torch.lerp(mates, inside - 1, regathered / (1 + regathered))
        first_s, last_s = own.burst(requests, inside.minimum(1 + mates))
        _, p99_s = own.burst(requests, inside.minimum(1 + mates + poisson_excess(mates)) + requests.tails.prompt_excess)
        ttft_s, longest_s = (first_s + last_s) / 2, plain_s + inside * lone_s
        prompts = torch.lerp(1 + mates, given_some(mates), staggered)
    prompts, ttft_s = prompts.minimum(room.minimum(inside)), ttft_s + under_way_s
    # Other users' prompts fill a part of a user's time in the front end.
    idle_s = front_s * (1 - staggered * others * least_s / (others * least_s + plain_s))
    cycle_s = cycle * plain_s + inside * deployment.stolen_s(requests, prompts, plain_s) + idle_s
    cycle_s = cycle_s.maximum(inside / own.most_per_s(requests))
    step_s = torch.minimum((cycle_s - ttft_s - front_s) / requests.steps, longest_s).maximum(plain_s)
    cycle_s = cycle_s.maximum(front_s + ttft_s + requests.steps * step_s)
    # The unluckiest request is short, and meets every other user's prompt.
    slowest_s = plain_s + (step_s - plain_s + (ttft_s - lone_s) * (not mixes) / requests.steps) * (1 + requests.spread)
    ttft_s, plain_steps = cycle_s - requests.steps * step_s, (cycle / inside - mixes * pieces / prompts).clamp(min=0)
    times_s = ttft_s, ttft_s.maximum(p99_s + 2 * under_way_s + front_s), step_s, slowest_s.minimum(longest_s)
    return Served(*times_s, inside / cycle_s, sequences, plain_steps, pieces / prompts, torch.ones_like(cycle_s))


def given_some(mean: Tensor) -> Tensor:
    """The mean of a Poisson count, given that it is not 0."""
    return torch.where(mean > 1e-6, mean / (1 - torch.exp(-mean)), 1.0)


def _apart(deployment: Deployment, requests: Requests, users: Tensor, rounds: Size) -> Served:
    """A later round, in which the users divide among the pools so that all serve at one rate."""
    (own, *others), replicas, slots = deployment.stations, deployment.replicas, deployment.slots
    inside = torch.minimum(users, slots * replicas)
    own = own._replace(most_prompts=own.most_prompts.minimum((inside / own.replicas).clamp(min=1)))
    deployment, (_, tokens, room) = deployment._replace(stations=(own, *others)), own.cut(requests)
    most_per_s = deployment.prompts_per_s(requests)
    # Where prompts share steps, catching one or missing it also moves a user, by about a step in each round.
    missed_s = own.step_s(room * tokens) * (room - 1).clamp(max=1) * rounds**0.5

    def given(decoding: Tensor) -> Served:
        sequences = ((decoding + 1 - decoding / users) / replicas).clamp(min=1).minimum(slots)  # as one of them sees it
        step_s = deployment.decode_s(sequences)
        decode_s, drift_s = requests.steps * step_s, hypot(_drift(requests, rounds) * step_s, missed_s)
        per_s = (inside - 1) / hypot(inside / most_per_s, drift_s).minimum(decode_s * inside / decoding)
        rivals = soft_min(inside - 1, per_s * drift_s).clamp(min=1)
        ttft_s, p99_s, _ = deployment.crossing(requests, Arrivals(per_s, rivals))
        under_way_s = step_s / 2 * soft_min(per_s * decode_s / replicas, torch.ones_like(step_s))
        cycle_s = largest(ttft_s + under_way_s + decode_s, users / most_per_s, users / inside * decode_s)
        crowd = sequences + (users / replicas - sequences).clamp(min=0).minimum(sequences.sqrt())
        times_s = ttft_s + under_way_s, p99_s + under_way_s, step_s, deployment.decode_s(crowd.minimum(slots))
        work = sequences, requests.steps / sequences, 0 * step_s, (decoding / replicas).clamp(max=1)
        return Served(*times_s, users / cycle_s, *work)

    def surplus(decoding: Tensor) -> Tensor:
        served = given(decoding)
        return decoding / (served.per_s * requests.steps * served.step_s) - 1

    return given(solve(surplus, inside * TINY**2, inside, tolerance=1e-3).root)
