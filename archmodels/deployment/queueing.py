"""A deployment as its queues see it: the pools that a request crosses, how long their steps take, and what it asks."""

from functools import reduce
from itertools import pairwise
from typing import Literal, NamedTuple, TypeAlias

import torch
from torch import Tensor

from archmodels.deployment.prefix_cache import Tiers
from archmodels.deployment.stations import Arrivals, Passage, Requests, Station, hypot, passage, soft_min
from archmodels.tensors import Size, total

# Prompts run on other chips, in the same steps as decodes, or in steps for which decodes pause.
Sharing: TypeAlias = Literal["apart", "mixed", "paused"]


class Curve(NamedTuple):
    """Straight between its points, which ascend, and beyond its ends."""

    x: tuple[Tensor, ...]
    y: tuple[Tensor, ...]

    def lines(self) -> list[tuple[Tensor, Tensor, Tensor]]:
        """For each piece: where it starts, its value at 0, and its slope. A piece of no length goes on as before."""
        lines, slope = [], torch.zeros_like(self.y[0])
        for (x0, y0), (x1, y1) in pairwise(zip(self.x, self.y, strict=True)):
            slope = torch.where(x1 > x0, (y1 - y0) / (x1 - x0), slope)
            lines.append((x0, y0 - slope * x0, slope))
        return lines

    def __call__(self, at: Size) -> Tensor:
        (_, base, slope), *others = self.lines()
        value = base + slope * at
        for start, base, slope in others:
            value = torch.where(at > start, base + slope * at, value)
        return value

    def fixed_point(self, factor: Tensor) -> Tensor:
        """The least x that equals `factor` times the value there; infinite if there is none."""
        found = torch.full_like(factor, torch.inf)
        for place, (_, base, slope) in reversed(list(enumerate(self.lines(), start=1))):
            within = factor * slope < 1 if place == len(self.x) - 1 else factor * self.y[place] <= self.x[place]
            found = torch.where(within, factor * base / (1 - factor * slope), found)
        return found


class Crowding(NamedTuple):
    """How sequences of different lengths share a replica. Its mean decode step works on the usual one."""

    attend_s: Tensor  # of a step, what the usual sequence's length adds
    room: Tensor  # in usual sequences
    growing_share: Tensor  # of the room that such a one takes, what grows with its length
    most_sequences: Tensor  # however short they are


class Deployment(NamedTuple):
    """A request crosses the stations in turn, and then decodes. One pool is one station, on the chips that decode."""

    stations: tuple[Station, ...]
    sharing: Sharing
    decode_s: Curve  # a step with no prompts, by its sequences
    slots: Tensor  # the most requests that a replica holds
    replicas: Tensor  # that decode; a request goes to the emptiest
    crowding: Crowding | None = None  # where lengths have long tails

    @property
    def mixes(self) -> bool:
        return self.sharing == "mixed"

    def beside(self, plain_s: Tensor) -> "Deployment":
        """Its stations' steps with the decodes that they carry, which take this long by themselves."""
        own = self.stations[0]
        return self._replace(stations=(own._replace(fixed_s=own.fixed_s + plain_s),)) if self.mixes else self

    def prompts_per_s(self, requests: Requests) -> Tensor:
        return reduce(torch.minimum, (station.most_per_s(requests) for station in self.stations))

    def lone_s(self, requests: Requests) -> Tensor:
        return total([station.lone_s(requests) + station.delay_s for station in self.stations])

    def crossing(self, requests: Requests, arrivals: Arrivals) -> Passage:
        """The whole time through the stations. In a row of queues with even services, the longest rules the wait."""
        first, *later = (passage(station, requests, arrivals) for station in self.stations)
        # What one step makes, the next station takes in turn.
        lone_s = self.lone_s(requests) + (first.prompts - 1) * sum(each.lone_s(requests) for each in self.stations[1:])
        token_s = total([each.token_s for each in self.stations])
        longest_s = token_s * requests.prompt_tokens * requests.tails.prompt_excess
        mean_s, p99_s = hypot(first.mean_s, *(each.mean_s for each in later)), (each.p99_s for each in (first, *later))
        return Passage(lone_s + mean_s, lone_s + hypot(longest_s, *p99_s).maximum(mean_s), first.prompts)

    def stolen_s(self, requests: Requests, prompts: Tensor, plain_s: Tensor) -> Tensor:
        """What one prompt takes from the decodes of its own chips, where the mean step has this many pieces."""
        own = self.beside(plain_s).stations[0]
        pieces, tokens, room = own.cut(requests)
        deviation = soft_min((prompts - 1).sqrt(), torch.minimum(prompts - 1, room - prompts)).clamp(min=0)
        step_s = (own.step_s((prompts + deviation) * tokens) + own.step_s((prompts - deviation) * tokens)) / 2
        return pieces * (step_s - plain_s * self.mixes) / prompts


class Upstream(NamedTuple):
    """What lies before a pool that only decodes."""

    prefill: Station
    link: Station
    software_share: Tensor  # of the prefill pool's time
    tiers: Tiers  # of one of its replicas

    def stations(self, *, ideal: bool) -> tuple[Station, Station]:
        own, kept = self.prefill, 1 - self.software_share
        nothing = torch.zeros_like(kept)
        lossless = own._replace(
            **{name: getattr(own, name) * kept for name in ("fixed_s", "token_s", "pair_s", "image_s")},
            launch_s=nothing,
            delay_s=nothing,
        )
        return lossless if ideal else own, self.link


class Served(NamedTuple):
    """Over a deployment's requests."""

    ttft_s: Tensor
    ttft_p99_s: Tensor
    step_s: Tensor  # a request's mean time for a decode step, as is the next
    step_p99_s: Tensor
    per_s: Tensor  # requests that end
    sequences: Tensor  # in a decode step
    # What a replica that decodes runs for each request, and the share of its time that it runs anything.
    plain_steps: Tensor
    prompt_steps: Tensor
    busy_share: Tensor
