"""A station: replicas that run prompts in steps, or the link behind them. And how long a prompt takes to cross one.

A step takes the prompts that have come, as far as it has room. Its time is a fixed part, and a part for each prompt.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.combinators import scan
from archmodels.tensors import Size, total
from archmodels.workloads.requests.lengths import TAIL_DEVIATIONS

TAIL_SHARE = 0.01
TINY = 1e-9
GATHERING_ROUNDS = 2


class Tails(NamedTuple):
    """Of lengths that are not uniform. A variation is a variance over the square of the mean."""

    prompt_variation: Tensor
    output_variation: Tensor
    prompt_excess: Tensor  # its 99th percentile over its mean, less 1


class Requests(NamedTuple):
    prompt_tokens: Tensor  # that are run; the mean, as is the next
    steps: Tensor  # of decode
    spread: Tensor
    uneven: Tails | None = None
    position: Size = 0.0  # the keys that the mean token of those prompts attends to

    @property
    def tails(self) -> Tails:
        return self.uneven or Tails(self.spread**2 / 3, self.spread**2 / 3, self.spread)


class Station(NamedTuple):
    """Its replicas get prompts in turn. A replica's expert groups step together, and so do its microbatches."""

    replicas: Tensor
    fixed_s: Tensor  # of a step
    token_s: Tensor  # what each prompt token adds
    launch_s: Tensor  # no step is shorter than the host takes to launch it
    piece_tokens: Tensor  # the most of one prompt in a step
    chunk_tokens: Tensor  # the most of all its prompts
    most_prompts: Tensor
    delay_s: Tensor  # outside its steps: a server's front end, a pipeline's later stages, or a link's latency
    pair_s: Size = 0.0  # of `token_s`, what each key that the token attends to adds; 0 where all prompts are alike
    image_s: Size = 0.0  # of `token_s`, its share of a request's images

    def step_s(self, tokens: Tensor) -> Tensor:
        return torch.maximum(self.fixed_s + self.token_s * tokens, self.launch_s)

    def cut(self, requests: Requests) -> tuple[Tensor, Tensor, Tensor]:
        """The steps that a prompt takes by itself, the tokens of each such piece, and the pieces that fill a step."""
        # With spread lengths, only some of the prompts near a whole number of pieces need one more.
        mean = requests.prompt_tokens / self.piece_tokens
        low, high = mean * (1 - requests.spread - 1e-6), mean * (1 + requests.spread)
        pieces = (_ceiling_integral(high) - _ceiling_integral(low)) / (high - low)
        tokens = requests.prompt_tokens / pieces
        return pieces, tokens, torch.minimum(self.chunk_tokens / tokens, self.most_prompts).clamp(min=1)

    def lone_s(self, requests: Requests) -> Tensor:
        pieces, tokens, _ = self.cut(requests)
        return pieces * self.step_s(tokens)

    def side_by_side(self, requests: Requests) -> Tensor:
        """From 0 where prompts run one after another, to 1 where each takes many steps that it shares with others."""
        return (1 - 1 / self.cut(requests)[0]) * (1 - self.piece_tokens / self.chunk_tokens)

    def most_per_s(self, requests: Requests) -> Tensor:
        pieces, tokens, room = self.cut(requests)
        return self.replicas * room / (pieces * self.step_s(room * tokens))

    def burst(self, requests: Requests, prompts: Tensor) -> tuple[Tensor, Tensor]:
        """Of prompts that come at once: when the first is done, and when the last is."""
        (pieces, tokens, room), each = self.cut(requests), (prompts / self.replicas).clamp(min=1)
        first_s = pieces * self.step_s(torch.minimum(each, room) * tokens)
        return first_s, first_s * (each / room).clamp(min=1)


def _ceiling_integral(x: Tensor) -> Tensor:
    whole = torch.floor(x)
    return (whole + 1) * (x - whole / 2)


def slack(load: Tensor, others: Size) -> Tensor:
    """The 1 - load that divides a queue's length. Among few users, it is the N*D/D/1 queue's and never reaches 0."""
    load = load * (1 - 1 / others)
    return ((1 - load + torch.sqrt((1 - load) ** 2 + 8 / math.pi * load**2 / others)) / 2).clamp(min=TINY)


def spill_chance(load: Tensor, room: Tensor) -> Tensor:
    """That random arrivals leave a backlog after a step with this much room (Sakasegawa, 1977)."""
    return load.clamp(TINY, 1) ** torch.sqrt(2 * (room + 1))


def poisson_excess(mean: Tensor) -> Tensor:
    """A Poisson count's 99th percentile less its mean, by Cornish and Fisher's expansion."""
    return TAIL_DEVIATIONS * mean.sqrt() + (TAIL_DEVIATIONS**2 - 1) / 6 * (mean / TAIL_SHARE).clamp(max=1) ** 2


def soft_min(first: Tensor, second: Tensor) -> Tensor:
    """The mean of a random amount that cannot pass a bound: near the smaller, and under both."""
    return first * second / hypot(first, second).clamp(min=TINY)


def hypot(*parts: Tensor) -> Tensor:
    return total([part**2 for part in parts]).sqrt()


def exponential_p99(mean: Tensor, chance: Tensor) -> Tensor:
    """Of a wait that happens with this chance."""
    return mean / chance.clamp(min=TAIL_SHARE) * torch.log((chance / TAIL_SHARE).clamp(min=1))


class Arrivals(NamedTuple):
    per_s: Tensor
    others: Size = math.inf  # users that may be in a prompt's way
    plain_s: Size = 0.0  # the decode step that a replica runs when it has no prompt


class Gathering(NamedTuple):
    """Random arrivals at one replica, whose every step takes in all that came during the one before."""

    mates: Tensor  # in a prompt's own step
    prompts: Tensor  # in the mean step
    added_s: Tensor  # by each prompt of a step
    met_s: Tensor  # the step that an arrival finds under way, but for what its mates add
    idle_share: Tensor


def gathering(station: Station, requests: Requests, arrivals: Arrivals) -> Gathering:
    """By mean values, as Inoue (2021) has it. A step's time is taken as straight, up to the prompts that it gathers."""
    pieces, tokens, room = station.cut(requests)
    rate, lone_s = arrivals.per_s / station.replicas, station.lone_s(requests)

    def again(last: Gathering) -> Gathering:
        count = torch.minimum(2 + last.mates, room.clamp(min=1.01))
        added_s = (pieces * station.step_s(count * tokens) - lone_s) / (count - 1)
        fixed_s = lone_s - added_s
        added, fixed = (rate * added_s).clamp(max=1), rate * fixed_s
        spare = slack(added, arrivals.others) * (1 + added)
        prompts = (added * fixed + torch.sqrt(fixed**2 + spare * (1 + rate * arrivals.plain_s))) / spare
        prompts = torch.minimum(prompts, room)
        idle = (1 - added - fixed / prompts).clamp(min=0)
        met_s = fixed * (fixed_s / prompts + 2 * added_s) + added * added_s * (1 + requests.tails.prompt_variation)
        met_s = met_s + idle * arrivals.plain_s
        return Gathering(rate * met_s / spare, prompts, added_s, met_s, idle)

    return scan(again, Gathering(*[rate * lone_s] * 5), GATHERING_ROUNDS)


class Passage(NamedTuple):
    """What other prompts add to the time that one takes through a station."""

    mean_s: Tensor
    p99_s: Tensor
    prompts: Tensor  # in the mean step


def passage(station: Station, requests: Requests, arrivals: Arrivals) -> Passage:
    mates, prompts, added_s, met_s, idle = gathering(station, requests, arrivals)
    room, lone_s, others = station.cut(requests)[2], station.lone_s(requests), arrivals.others
    rate, share_s = arrivals.per_s / station.replicas, station.replicas / station.most_per_s(requests)
    load, fixed_s, free = (rate * share_s).clamp(max=1), lone_s - added_s, slack((rate * added_s).clamp(max=1), others)
    # It waits for the work that it finds, which is more where steps are full, and for those that join its step.
    spilt_s = spill_chance(load, room) * (share_s / slack(load, others) - added_s / free).clamp(min=0)
    most_behind = room - 1 + load * (station.most_prompts > 1)  # a backlog cuts prompts, and so fills steps
    behind = soft_min(mates, most_behind)
    random_s = (met_s / free + spilt_s + added_s * behind) / 2
    backlog_share = (rate * added_s**2 / free + spilt_s) / (2 * random_s).clamp(min=TINY**2)

    # Prompts that are dealt out in turn come more evenly. They wait only if the one before has not left.
    variation = requests.tails.prompt_variation * (added_s / lone_s) ** 2
    randomness = (1 / station.replicas + variation) / (1 + variation)
    even = torch.minimum((rate * fixed_s / free).clamp(min=1), room)
    even_s = (fixed_s + added_s * even) / 2 * (room - 1).clamp(max=1) + added_s * (even - 1)
    chance = spill_chance(rate * lone_s, 1 / randomness) / (rate * lone_s).clamp(TINY, 1) ** 2
    singly_s = randomness * chance * rate * lone_s**2 * (1 + variation) / (2 * slack(rate * lone_s, others))
    plain_s = idle * arrivals.plain_s / 2
    mean_s = torch.lerp(even_s, random_s - plain_s, randomness)
    mean_s = torch.where(station.replicas > 1, mean_s.minimum(singly_s), mean_s)
    # In several expert groups, long prompts run side by side, and so one waits for a step and not for a prompt.
    chance = (chance * (1 - idle)).clamp(min=TINY)
    mean_s = mean_s - station.side_by_side(requests) * torch.minimum(mean_s, chance * fixed_s / 2)

    # A backlog has an exponential tail. The step under way is met at any point, and has a Poisson count of prompts.
    backlog_s, some = torch.minimum(backlog_share * (mean_s + plain_s), mean_s), (1 - TAIL_SHARE / chance).clamp(min=0)
    crowd_s = added_s * torch.minimum(poisson_excess(mates * randomness) / 2, most_behind - behind)
    long_s = (exponential_p99(backlog_s, chance) - backlog_s).clamp(min=0)
    late_s = (mean_s - backlog_s) * (2 * some / chance - 1).clamp(min=0)
    p99_s = mean_s * some + hypot(long_s + crowd_s / 2, late_s + crowd_s / 2)
    return Passage(mean_s + plain_s, p99_s.maximum(2 * plain_s), prompts)
