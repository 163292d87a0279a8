"""What surges of arrivals and long prompts do to any server, tabulated once for all designs.

A stream of requests is run through one first-come, first-served queue at every load (Lindley, 1952). That takes in its
bursts at all time scales, the spread of its lengths and how the two go together. A design then only looks up its load.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from archmodels.grid import Grid
from archmodels.workloads.requests.reuse import Whole
from archmodels.workloads.requests.trace import RequestTrace

Numbers = NDArray[np.float64]

BAND_EDGES = (0, 0.2, 0.4, 0.6, 0.75, 0.85, 0.92, 0.97, 1)  # a table has the mean of each band, and the 99th percentile
LOADS, STRETCH_LOADS, FULLEST_LOAD = 26, 13, 0.995  # evenly from 0
DECODE_SHARES, STRETCH_DECODE_SHARES = 5, 6  # of all the work, evenly from 0 to 1
# The table of stretches has no axes for the shape of the work. Half of a decode's grows with its length, and a token's
# attention takes as long as all else at so many keys, as in a dense model of 8 billion parameters.
USUAL_LENGTH, EVEN_KEYS, USUAL_KEYS = 0.5, 27_000, 2000
SHORTEST_SPAN, SPAN_FACTOR, SPANS = 1 / 64, 4.0, 10  # of time: in mean gaps for a crowd, and in mean work for a stretch
REPLICAS = (1, 2, 4, 16, 256)
BURSTS, VARIANCES = (1, 3, 12, 64), (0.0, 0.6, 1.2, 2.4)  # the mean size of one; of a length's logarithm
MOST_REQUESTS, EXCERPTS = 1 << 15, 16  # a longer trace is tabulated from so many of its requests, in so many parts
MOST_RANKED, SAMPLES = 1 << 14, 1024  # requests whose waits are sorted into bands, and whose decodes are followed
DRAWN = 1 << 14  # requests, where there is no trace
NEAR = 1e-3  # of a request's mean work: no time is told from 0 below it


class Stream(NamedTuple):
    """As one replica meets it, lap after lap. Each column has a mean of 1."""

    gaps: Numbers  # before each request
    tokens: Numbers  # of its prompt, that are run
    pairs: Numbers
    steps: Numbers  # of decode
    attended: Numbers  # keys, in all those steps

    @classmethod
    def of(cls, *columns: Numbers) -> "Stream":
        return cls._make(each / each.mean() for each in columns)

    def work(self, attention: float, length: float, decode: float) -> Numbers:
        prompt = self.tokens + attention * (self.pairs - self.tokens)
        return prompt + decode * (self.steps + length * (self.attended - self.steps) - prompt)


class Surges(NamedTuple):
    """Logarithms. The first two axes pick a stream: replicas and the share of prefixes found, or bursts and tails."""

    sojourn: Grid  # by the work's shape and the load: the time until a request's work is done, in the mean one's
    stretch: Grid  # by decode, load and span: its decodes' time over that span, times the share of time that is free
    stretch_p99: Grid  # by load and span, where all the work is prompts
    crowd: Grid  # by span: the others that come within half of it of a request, over those of Poisson arrivals


def _free_time(times: Numbers, work: Numbers, loads: Numbers, kept: slice | Whole) -> tuple[Numbers, Numbers]:
    """[loads, requests]: the idle time before each arrival, and how long those that are `kept` stay, after a lap."""
    spare = -loads[:, None] * (np.cumsum(work) - work)
    spare += times
    own = spare[:, kept].copy()
    np.maximum(spare[:, 0], spare.max(axis=1) - len(times) * (1 - loads), out=spare[:, 0])
    idle = np.maximum.accumulate(spare, axis=1, out=spare)
    return idle, idle[:, kept] - own + np.multiply.outer(loads, work[kept])


def _bands(values: Numbers) -> Numbers:
    """[bands + 1, ...] from [..., requests]."""
    ranked = np.sort(values.astype(np.float32), axis=-1)
    edges = np.round(np.array(BAND_EDGES) * ranked.shape[-1]).astype(int).clip(max=ranked.shape[-1] - 1)
    means = np.add.reduceat(ranked, edges[:-1], axis=-1) / np.diff([*edges[:-1], ranked.shape[-1]]).clip(min=1)
    return np.moveaxis(np.concatenate([means, ranked[..., None, int(0.99 * ranked.shape[-1])]], axis=-1), -1, 0)


def _places(count: int) -> Numbers:
    """One in each equal part of 0 to 1. Even steps could meet the same request of a pattern every time."""
    return (np.arange(count) + np.random.default_rng(0).random(count)) / count


def _loads(count: int) -> Numbers:
    return np.linspace(0, 1, count).clip(1e-4, FULLEST_LOAD)


def _sojourns(stream: Stream) -> Numbers:
    """[bands + 1, attention, length, decode, loads]"""
    times, loads = np.cumsum(stream.gaps), _loads(LOADS)
    kept = slice(None) if len(times) <= MOST_RANKED else (_places(MOST_RANKED) * len(times)).astype(np.int64)

    @cache
    def of(*shares: float) -> Numbers:
        return _bands(_free_time(times, stream.work(*shares), loads, kept)[1]) / loads

    decodes = np.linspace(0, 1, DECODE_SHARES).tolist()
    found = [of(x * (z < 1), y * (z > 0), z) for x, y, z in product((0.0, 1.0), (0.0, 1.0), decodes)]
    return np.moveaxis(np.array(found).reshape(2, 2, DECODE_SHARES, -1, LOADS), 3, 0)


def _spans() -> Numbers:
    return SHORTEST_SPAN * SPAN_FACTOR ** np.arange(SPANS)


def _stretches(stream: Stream, keys: float = USUAL_KEYS) -> Numbers:
    """[2 x bands + 1, decode, loads, spans]. A request ends once the queue has been idle for its steps' fixed time.

    The first bands are of decode steps. The second are of requests, if each had the mean one's steps. The last row is
    the 99th percentile of requests. The mean prompt token attends to so many `keys`.
    """
    times, count, loads = np.cumsum(stream.gaps), len(stream.gaps), _loads(STRETCH_LOADS)
    places = _places(SAMPLES)
    weights = np.cumsum(stream.steps), np.arange(1, count + 1), np.cumsum(stream.steps > 1e-6)
    chosen = np.array([np.searchsorted(each, places * each[-1]) for each in weights])
    spans = _spans()[:, None, None] * np.array([stream.steps[chosen[0]], places * 0 + 1, stream.steps[chosen[2]]])
    attention = keys / (keys + EVEN_KEYS)
    prompt, found = stream.work(attention, USUAL_LENGTH, 0), []
    for decode in np.linspace(0, 1, STRETCH_DECODE_SHARES):
        work = stream.work(attention, USUAL_LENGTH, decode)
        idle, stays = _free_time(times, work, loads, chosen)
        done, own_decode = np.concatenate([[0], np.cumsum(work)]), (work - prompt * (1 - decode))[chosen]
        for load, before, stay in zip(loads, idle, stays, strict=True):
            # It meets all the decode work that comes after it, and so none of what came before.
            first = times[chosen] + stay - load * own_decode
            wanted = before[chosen] + (needed := spans * load)
            laps = np.floor((wanted - before[0]) / (count * (1 - load)))
            last = np.searchsorted(before, wanted - laps * count * (1 - load), side="right")
            bands = _bands(((wanted + load * (done[last] + laps * count) - first) / needed).clip(min=1) * (1 - load))
            found.append(np.concatenate([bands[:-1, :, 0], bands[:-1, :, 1], bands[-1:, :, 2]]))
    return np.moveaxis(np.array(found).reshape(STRETCH_DECODE_SHARES, len(loads), -1, SPANS), 2, 0)


def _crowds(stream: Stream) -> Numbers:
    times, spans = np.cumsum(stream.gaps), _spans()
    later = [
        (np.searchsorted(times, times + span / 2, side="right") - np.arange(len(times)) - 1).mean() for span in spans
    ]
    return np.array([(2 * np.array(later) / spans).clip(min=0.25)])


def _surges(*by_stream: list[list[Numbers]]) -> Surges:
    """From the sojourns, the stretches and the crowds."""
    sojourn, stretch, crowd = (np.log(np.moveaxis(np.array(x, np.float64), 2, 0).clip(min=NEAR)) for x in by_stream)
    return Surges._make(Grid(np.ascontiguousarray(x)) for x in (sojourn, stretch[:-1], stretch[-1:, :, :, 0], crowd))


def _stream_of(trace: RequestTrace, replicas: int, found_share: float) -> Stream:
    """A replica takes the conversations of each in turn, a lap for each."""
    times_s = trace.times_s + trace.conversation % replicas * trace.lap_s
    order = np.argsort(times_s, kind="stable")
    gaps = np.diff(times_s[order], prepend=times_s.max() - replicas * trace.lap_s)
    prompts, cached = trace.input_tokens[order] * 1.0, trace.reusable_tokens[order] * found_share
    steps = trace.output_tokens[order].astype(np.float64) - 1 + 1e-9
    return Stream.of(gaps, prompts - cached, prompts**2 - cached**2, steps, steps * (prompts + steps / 2))


def _excerpts(stream: Stream) -> Stream:
    count, each = len(stream.gaps), MOST_REQUESTS // EXCERPTS
    if count <= MOST_REQUESTS:
        return stream
    kept = (np.linspace(0, count - each, EXCERPTS).astype(int)[:, None] + np.arange(each)).ravel()
    return Stream.of(stream.gaps[kept] + 1e-12, *(column[kept] for column in stream[1:]))


def _slow_backlogs(stream: Stream) -> Numbers:
    """Those that outlast an excerpt, from the whole stream in groups of requests."""
    size = -(-len(stream.gaps) // (MOST_REQUESTS // 4))
    groups = Stream.of(*(np.add.reduceat(each, np.arange(0, len(each), size)) for each in stream))
    return (_sojourns(groups._replace(gaps=np.roll(groups.gaps, 1))) - 1) * size


@lru_cache(maxsize=2)
def of_trace(trace: RequestTrace) -> Surges:
    def sojourns(replicas: int, found_share: float) -> Numbers:
        whole = _stream_of(trace, replicas, found_share)
        fine = _sojourns(_excerpts(whole))
        return fine if len(whole.gaps) <= MOST_REQUESTS else np.maximum(fine, _slow_backlogs(whole))

    shares = (0.0, 1.0) if trace.prefixes else (0.0,)
    usual = [_excerpts(_stream_of(trace, replicas, 0.5)) for replicas in REPLICAS]
    keys = float(np.average(trace.input_tokens, weights=trace.input_tokens)) / 2
    return _surges(
        [[sojourns(replicas, share) for share in shares] for replicas in REPLICAS],
        [[_stretches(each, keys)] for each in usual],
        [[_crowds(each)] for each in usual],
    )


@cache
def of_knobs() -> Surges:
    """Lognormal lengths in geometric bursts. Each column holds evenly spaced quantiles in a seeded order."""
    random = np.random.default_rng(0)

    def chances(count: int) -> Numbers:
        return (random.permutation(count) + 0.5) / count

    def gaps(burst: float) -> Numbers:
        count = round(DRAWN / burst)
        sizes = np.ceil(np.log(chances(count)) / np.log(max(1 - 1 / burst, 1e-300))).astype(int)
        return np.bincount(np.cumsum(sizes) % DRAWN, -np.log(chances(count)), DRAWN).astype(np.float64)

    normals = [torch.special.ndtri(torch.tensor(chances(DRAWN))).numpy() for _ in range(2)]
    lengths = [[np.exp(variance**0.5 * each) for each in normals] for variance in VARIANCES]
    streams = [[Stream.of(own, x, x**2, steps, steps * x) for x, steps in lengths] for own in map(gaps, BURSTS)]
    figures: tuple[Callable[[Stream], Numbers], ...] = _sojourns, _stretches, _crowds
    return _surges(*([[figure(each) for each in row] for row in streams] for figure in figures))
