"""Requests that come in surges, or whose lengths have long tails. Their tables say what that does at each load.

Each figure is worked out for several bands of requests, from those that meet the least to those that meet the most.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.combinators import scan
from archmodels.deployment.closed_loop import given_some
from archmodels.deployment.queueing import Crowding, Deployment, Served
from archmodels.deployment.stations import TINY, Requests, Station, hypot, soft_min
from archmodels.deployment.surge_tables import BANDS, Shape, SurgeTables, mean_of
from archmodels.tensors import Size, total
from archmodels.workloads.requests.lengths import TAIL_DEVIATIONS
from archmodels.workloads.requests.surges import FULLEST_LOAD

ROUNDS = 3
# Shares that no formula gives, which were read off the replay. They are the same for all traffic and all chips.
JOINING_SHARE = 0.25  # of a prompt's wait: the work behind it that joins its last step
UNDER_WAY_SHARE = 0.75  # of a step, that an arrival waits for. A long one is met more often than a short one
FILLING_SHARE, STANDING_FACTOR = 0.7, 1.5  # of the free slots' work, and of the usual backlog, that the slots take in
CONTEXT_SHARE = 0.7  # of the longest that a step's sequences are together, over a request's whole time
# Bands of requests: one that meets the usual backlog, a burst of prompts, the start of an overload, and a crowd.
USUAL, IN_BURST, BEFORE_OVERLOAD, CROWDED = 2, 3, 4, 6


def _crowding(deployment: Deployment) -> Crowding:
    assert deployment.crowding
    return deployment.crowding


def _slots(deployment: Deployment, requests: Requests) -> Tensor:
    """The mean that a full replica holds. The next request is often long, and the room that it lacks lies idle."""
    _, room, growing, most = _crowding(deployment)
    variation = growing**2 * requests.tails.prompt_variation
    room, deviation = (room - (1 + variation) / 4).clamp(min=1), (variation * room).sqrt()
    return ((room + most - hypot(room - most, deviation * (2 / torch.pi) ** 0.5)) / 2).clamp(min=1)


def _prompt_steps(
    own: Station, requests: Requests, prompts: Tensor, plain_s: Size, most: Size
) -> tuple[Tensor, Tensor]:
    """The steps that each prompt takes where so many come together, and their time but for the decodes in them."""
    prompts, full = prompts.minimum(own.most_prompts), requests.prompt_tokens / own.chunk_tokens
    # A prompt lies in one expert group, so those that come together take as many steps as the longest.
    longest = 1 + (requests.tails.prompt_variation * torch.log(prompts) / 2).sqrt()
    pieces = full.maximum(requests.prompt_tokens / own.piece_tokens / (prompts / longest).clamp(min=1))
    steps = (pieces + (1 + torch.exp(-2 * pieces * prompts)) / 2 / prompts).clamp(max=most).maximum(full)
    added_s = own.token_s * requests.prompt_tokens / steps
    # The host may be slower than a short step. What the steps that are not full add is exponential.
    spread_s = (added_s * (1 - full / steps)).clamp(min=TINY)
    short_s = (own.launch_s - own.fixed_s - plain_s - added_s + spread_s).clamp(min=0)
    return steps, steps * (own.fixed_s + added_s + short_s + spread_s * torch.expm1(-short_s / spread_s))


def _full_s(own: Station, requests: Requests, plain_s: Size = 0.0) -> tuple[Tensor, Tensor]:
    """A step that is full of prompts, and each one's share of it."""
    tokens = own.chunk_tokens.minimum(own.most_prompts * requests.prompt_tokens.minimum(own.piece_tokens))
    step_s = torch.maximum(own.fixed_s + own.token_s * tokens + plain_s, own.launch_s)
    return step_s, step_s * requests.prompt_tokens / tokens


class _Saturated(NamedTuple):
    """A replica that decodes, while requests wait for it."""

    sequences: Tensor
    request_s: Tensor  # of its time
    stolen_s: Size = 0.0  # of that, what its prompt takes


def _saturated(deployment: Deployment, requests: Requests) -> _Saturated:
    slots, steps, own, mixes = _slots(deployment, requests), requests.steps, deployment.stations[0], deployment.mixes
    if deployment.sharing == "apart":
        return _Saturated(slots, steps * deployment.decode_s(slots) / slots)
    full = requests.prompt_tokens / own.chunk_tokens
    ending = slots / (steps + full.clamp(min=1) * mixes)  # in each step
    sequences = steps * (ending.minimum(1 / full) if mixes else ending)
    plain_s = deployment.decode_s(sequences.clamp(min=1))
    _, stolen_s = _prompt_steps(own, requests, given_some(ending), plain_s * mixes, 1 / ending if mixes else torch.inf)
    least_s = _full_s(own, requests, plain_s * mixes)[1]
    return _Saturated(sequences, torch.maximum(steps * plain_s / sequences + stolen_s, least_s), stolen_s)


def capacity_per_s(deployment: Deployment, requests: Requests) -> Tensor:
    most_per_s = deployment.replicas / _saturated(deployment, requests).request_s
    for station in deployment.stations if deployment.sharing == "apart" else ():
        most_per_s = most_per_s.minimum(station.replicas / _full_s(station, requests)[1])
    return most_per_s


class _Decoding(NamedTuple):
    step_s: Tensor  # as the mean one's request has it
    by_band_s: Tensor
    prompt_steps: Tensor  # for each request, as are the next two
    stolen_s: Tensor  # from the decodes
    overhead_s: Tensor  # of that, what more prompts in a step would spare


class _Load(NamedTuple):
    deployment: Deployment
    requests: Requests
    tables: SurgeTables
    per_s: Tensor
    full: _Saturated
    most: Tensor  # sequences that one replica decodes
    slowest_s: Tensor  # their step, with the prompts that replace them

    def sequences(self, step_s: Tensor) -> Tensor:
        """As a request has them, itself too, if its steps take this long."""
        return (self.per_s / self.deployment.replicas * self.requests.steps * step_s + 1).minimum(self.most)

    def decoding(self) -> _Decoding:
        """A step has a fixed time, and its sequences and prompts add work that surges as the requests do."""
        (own, *_), sharing, decode_s, _, replicas, _ = self.deployment
        requests, steps, mixes, nothing = self.requests, self.requests.steps, sharing == "mixed", 0 * self.per_s
        longest_s = _full_s(own, requests, decode_s(self.most))[0] if mixes else nothing + torch.inf
        pieces = requests.prompt_tokens / own.piece_tokens

        def prompts(last: _Decoding, count: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            plain_s = decode_s(count)
            lasts_s = torch.maximum(last.stolen_s / last.prompt_steps + plain_s * mixes, plain_s) * pieces.clamp(min=1)
            together = given_some(self.tables.others_within(self.per_s * lasts_s))
            most = steps / (count - 1).clamp(min=TINY) if mixes else torch.inf
            own_steps, stolen_s = _prompt_steps(own, requests, together, plain_s * mixes, most)
            least_s = requests.prompt_tokens * own.token_s + own.fixed_s * pieces.minimum(own_steps)
            return own_steps, stolen_s, (stolen_s - least_s).clamp(min=0)

        def again(last: _Decoding) -> _Decoding:
            count = self.sequences(last.step_s)
            more = 1 + (self.most - count) / 4
            slope_s = ((decode_s(count + more) - decode_s(count)) / more).clamp(min=0)
            found = (nothing, nothing, nothing) if sharing == "apart" else prompts(last, count)
            # A surge fills the steps, and so brings only the overhead that a full replica has.
            steady_s = (found[1] - self.full.stolen_s).clamp(min=0).minimum(found[2])
            fixed_s = (decode_s(count) - slope_s * count).clamp(min=TINY) + steady_s * (count - 1) / steps
            work_s = (found[1] - steady_s + slope_s * steps).clamp(min=TINY)
            load = self.per_s * work_s / replicas
            stretch = self.tables.stretch(slope_s * steps / work_s, load, self.per_s * fixed_s * steps)
            of_steps_s, by_band_s = ((fixed_s * each).maximum(decode_s(1.0)) for each in stretch)
            # No step is longer than a full one, and no request meets more others than there are slots.
            by_band_s = by_band_s.minimum(self.slowest_s)
            step_s = mean_of(of_steps_s.minimum(self.slowest_s if sharing == "apart" else longest_s))
            return _Decoding(step_s.minimum(mean_of(by_band_s)), by_band_s, *found)

        lone = _prompt_steps(own, requests, nothing + 1, 0.0, torch.inf)
        return scan(again, _Decoding(decode_s(1.0) + nothing, torch.stack([nothing] * BANDS), *lone, nothing), ROUNDS)

    def step_p99_s(self, decoding: _Decoding) -> Tensor:
        """The unlucky request is short, and meets long prompts or long sequences."""
        deployment, steps, tails = self.deployment, self.requests.steps, self.requests.tails
        crowd = self.sequences(decoding.by_band_s[CROWDED])
        crowded_s = deployment.decode_s(crowd)
        if deployment.sharing == "apart":
            longer_s = _crowding(deployment).attend_s * TAIL_DEVIATIONS * (tails.prompt_variation * crowd).sqrt()
            return deployment.decode_s(self.sequences(decoding.by_band_s[-1])) + CONTEXT_SHARE * longer_s
        base_s = crowded_s + decoding.overhead_s * (crowd - 1) / steps
        load = self.per_s * (decoding.stolen_s - decoding.overhead_s)
        step_s = base_s * self.tables.stretch_p99(load, self.per_s * base_s * steps)
        # In a full replica it meets the prompts that replace others, and those of a burst that fills the slots.
        few, full_s = (steps * self.tables.lengths.short_share).clamp(min=1), deployment.decode_s(self.most)
        met, filling = self.most * few / steps, self.per_s * decoding.stolen_s * self.most
        burst = soft_min((self.tables.others_within(filling) - filling).clamp(min=0), self.most)
        met = met + burst + TAIL_DEVIATIONS * ((met + burst) * (1 + tails.prompt_variation)).sqrt()
        step_s = step_s.minimum(full_s + (self.slowest_s - full_s) * steps / self.most * met / few)
        if deployment.mixes:
            step_s = step_s.minimum(_full_s(deployment.stations[0], self.requests, crowded_s)[0])
        return step_s.maximum(decoding.by_band_s[-1])

    @property
    def attention(self) -> Tensor:
        own = self.deployment.stations[0]
        return (own.pair_s * self.requests.position / own.token_s).clamp(0, 1)

    def through_stations_s(self, decoding: _Decoding) -> Tensor:
        """By band, if a slot is always free. The last row is the 99th percentile."""
        (own, *links), sharing, decode_s, *_ = self.deployment
        requests, mixes = self.requests, sharing == "mixed"
        count = self.sequences(decoding.step_s)
        plain_s = decode_s(count)

        def through_s(station: Station, shape: Shape, beside_s: Size) -> Tensor:
            work_s = _full_s(station, requests, beside_s)[1]
            return self.tables.sojourn_s(work_s, self.per_s, shape, station.replicas)

        own_s, (chunk_s, work_s) = (
            through_s(own, Shape(self.attention), plain_s * mixes),
            _full_s(own, requests, plain_s * mixes),
        )
        if mixes:  # a backlog fills the decodes, whose steps then slow it
            busy = torch.maximum(count - 1 + mean_of(own_s) / work_s, self.sequences(decoding.by_band_s[IN_BURST]))
            own_s = through_s(own, Shape(self.attention), decode_s(busy.minimum(self.most)))
        # Its last step has a whole fixed time, and takes in some of the prompts behind it.
        fixed_s = (own.fixed_s + plain_s * mixes) * (1 - work_s / chunk_s).clamp(min=0.5)
        own_s = own_s + fixed_s + soft_min(JOINING_SHARE * (own_s - work_s).clamp(min=0), chunk_s / 2)
        overhead_s = decoding.overhead_s / decoding.prompt_steps.clamp(min=TINY)
        under_way_s = plain_s * (count - 1).clamp(max=1) + (self.per_s * decoding.overhead_s).clamp(max=1) * overhead_s
        own_s = own_s.maximum(own.launch_s) + UNDER_WAY_SHARE * under_way_s
        for link in links:  # in a row of queues the longest rules the wait
            sent_s = _full_s(link, requests)[1] * (own_s / mean_of(own_s)).clamp(max=1)
            own_s = torch.maximum(own_s + sent_s, through_s(link, Shape(), 0.0) + work_s)
        return own_s

    def into_slot_s(self, decoding: _Decoding) -> Tensor:
        """Likewise, if only slots are short: the backlog of all the work, less what the slots take in."""
        deployment, requests, (attend_s, room, growing, cap) = (
            self.deployment,
            self.requests,
            _crowding(self.deployment),
        )
        request_s, prompt_s = self.full.request_s, _full_s(deployment.stations[0], requests)[1]
        apart = deployment.sharing == "apart"
        decode_s = request_s if apart else (request_s - prompt_s).clamp(min=TINY)
        # Where memory limits the slots, a long sequence also takes more of each step's fixed time.
        attending = (attend_s * requests.steps / decode_s).clamp(max=1)
        fixed = (deployment.decode_s(0.0) / deployment.decode_s(self.most)).clamp(max=1 - attending)
        by_room = growing / (1 + torch.exp(((room - cap) / room.sqrt()).clamp(max=50)))
        shape = Shape(self.attention, attending + fixed * by_room, decode_s / request_s)
        backlog_s = self.tables.sojourn_s(request_s / deployment.replicas, self.per_s, shape)
        left_s, before = (
            decode_s * (1 + requests.tails.output_variation) / 2,
            self.sequences(decoding.by_band_s[BEFORE_OVERLOAD]) - 1,
        )
        standing_s = torch.minimum(backlog_s[USUAL] * shape.decode, before * left_s)
        taken_s = FILLING_SHARE * (_slots(deployment, requests) - before) * left_s + STANDING_FACTOR * standing_s
        return backlog_s - taken_s + prompt_s * apart


def surging_loop(deployment: Deployment, requests: Requests, arrivals_per_s: Tensor, tables: SurgeTables) -> Served:
    per_s = torch.minimum(arrivals_per_s, FULLEST_LOAD * capacity_per_s(deployment, requests))
    full, steps, own = _saturated(deployment, requests), requests.steps, deployment.stations[0]
    most = full.sequences.clamp(min=1)
    slowest_s = (full.request_s * full.sequences / steps).maximum(deployment.decode_s(most))
    if deployment.sharing == "apart":  # no more come than the prefill pool lets through
        fed = own.replicas / _full_s(own, requests)[1] * steps / deployment.replicas
        most = (deployment.decode_s.fixed_point(fed) + 1).minimum(most)
        slowest_s = deployment.decode_s(most)
    load = _Load(deployment, requests, tables, per_s, full, most, slowest_s)
    decoding = load.decoding()
    ttft_s = torch.maximum(load.through_stations_s(decoding), load.into_slot_s(decoding))
    ttft_s, sequences = ttft_s + total([each.delay_s for each in deployment.stations]), load.sequences(decoding.step_s)
    plain_steps = (steps / sequences - decoding.prompt_steps * deployment.mixes).clamp(min=0)
    busy_share = -torch.expm1(-per_s / deployment.replicas * (steps * decoding.step_s + decoding.stolen_s))
    times_s = mean_of(ttft_s), ttft_s[-1].maximum(mean_of(ttft_s))
    steps_s = decoding.step_s, load.step_p99_s(decoding).maximum(decoding.step_s)
    return Served(*times_s, *steps_s, per_s, sequences, plain_steps, decoding.prompt_steps, busy_share)
