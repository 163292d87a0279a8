"""The tables of `workloads/requests/surges.py`, as one design reads them. Results are [bands, 1 or D]."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.deployment.stations import TINY, Requests
from archmodels.grid import Grid
from archmodels.knobs import Designs
from archmodels.tensors import Size, fixed_value, total
from archmodels.workloads.requests import surges
from archmodels.workloads.requests.lengths import Lengths

BANDS = len(surges.BAND_EDGES) - 1


class Shape(NamedTuple):
    """Of a request's work."""

    attention: Tensor | int = 0  # the share of its prompt's work that grows with the square of its length
    length: Tensor | int = 0  # the share of its decodes' work that grows with its length
    decode: Tensor | int = 0  # the share of its decodes in all of it


class SurgeTables(NamedTuple):
    traffic: Designs
    lengths: Lengths
    requests: Requests
    shares: Tensor  # replicas that are costed as one, with its share of the load

    @property
    def _tables(self) -> surges.Surges:
        return surges.of_trace(trace) if (trace := self.lengths.trace) else surges.of_knobs()

    def _stream(self, replicas: Size) -> tuple[Tensor | int, Tensor]:
        traffic, shares = self.traffic, self.shares * replicas
        if self.lengths.trace:
            found = (traffic["input_tokens"] - self.requests.prompt_tokens) / traffic["prefix_tokens"].clamp(min=1)
            return 0 if fixed_value(shares) == 1 else _place(shares, surges.REPLICAS), found
        by_variance = _place(1 + self.requests.tails.prompt_variation, [math.exp(each) for each in surges.VARIANCES])
        return _place(burst_requests(traffic, shares), surges.BURSTS), by_variance

    def sojourn_s(self, work_s: Tensor, per_s: Tensor, shape: Shape, replicas: Size = 1.0) -> Tensor:
        """In a queue of each replica. The last row is the 99th percentile."""
        load = per_s * work_s / replicas
        places = shape.attention, shape.length, shape.decode * (surges.DECODE_SHARES - 1), load * (surges.LOADS - 1)
        return self._tables.sojourn.at(*self._stream(replicas), *places).exp() * work_s

    def stretch(self, decode: Tensor, load: Tensor, gaps: Tensor) -> tuple[Tensor, Tensor]:
        """A request's time in decode over its steps' fixed time, which is so many mean `gaps` between requests.

        The first bands are of decode steps. The second are of requests, if each had the mean one's steps.
        """
        rows = self._stretch(self._tables.stretch, load, gaps, decode * (surges.STRETCH_DECODE_SHARES - 1))
        return rows[:BANDS], rows[BANDS:]

    def stretch_p99(self, load: Tensor, gaps: Tensor) -> Tensor:
        """[1 or D]: the same by prompts alone, at the 99th percentile of requests."""
        return self._stretch(self._tables.stretch_p99, load, gaps)[0]

    def _stretch(self, table: Grid, load: Tensor, gaps: Tensor, *decode: Tensor) -> Tensor:
        span, load = _span(gaps / load.clamp(min=TINY**2)), load.clamp(max=surges.FULLEST_LOAD)
        places = *self._stream(1.0), *decode, load * (surges.STRETCH_LOADS - 1), span
        return table.at(*places).exp() / (1 - load)

    def others_within(self, gaps: Tensor) -> Tensor:
        """[1 or D]: the requests that come in a time of so many mean gaps, about one of them."""
        gaps = gaps.clamp(min=surges.SHORTEST_SPAN)
        return self._tables.crowd.at(*self._stream(1.0), _span(gaps))[0].exp() * gaps


def burst_requests(traffic: Designs, shares: Tensor) -> Tensor:
    """In the mean burst, which is geometric, at a replica that gets each request by chance."""
    return 1 + (traffic["burstiness"] - 1) / 2 / shares


def mean_of(bands: Tensor) -> Tensor:
    weights = bands.new_tensor([high - low for low, high in pairwise(surges.BAND_EDGES)]).unsqueeze(1)
    return (bands[:BANDS] * weights).sum(0)


def _place(value: Tensor, points: Sequence[float]) -> Tensor:
    """On an axis that is logarithmic between its points."""
    return total([(torch.log(value / low) / math.log(high / low)).clamp(0, 1) for low, high in pairwise(points)])


def _span(length: Tensor) -> Tensor:
    return torch.log(length / surges.SHORTEST_SPAN) / math.log(surges.SPAN_FACTOR)
