"""A deployment simulated request by request. It shares the steps' times with the queueing model, and nothing else."""

import itertools
import math
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from heapq import heappop, heappush
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from archmodels.deployment.queueing import Deployment
from archmodels.deployment.stations import Requests

SIMULATED_REQUESTS = 20_000
MAX_RUNS = 16


class Observed(NamedTuple):
    ttft_s: float
    ttft_p99_s: float
    step_s: float
    step_p99_s: float


class Asked(NamedTuple):
    """One request. Its shares are of the figures that the steps were costed for."""

    prompt_tokens: float  # that are run
    steps: int
    cached_tokens: float = 0.0
    sent_tokens: float | None = None  # whose time it takes on a link, where that is not its prompt's
    context_share: float = 1.0
    room_share: float = 1.0
    lane: int | None = None  # the prefill replica that has its conversation
    load_s: float = 0.0  # before its prompt can start


@dataclass(eq=False)
class _Request:
    arrived_s: float
    asked: Asked
    later_requests: int  # of its user
    is_counted: bool = True
    pool: int = 0
    tokens_left: float = 0.0  # of its prompt, in this pool
    first_token_s: float = 0.0


@dataclass(eq=False)
class _Replica:
    station: Any  # in plain numbers; None where it only decodes
    waiting: deque[_Request] = field(default_factory=deque)
    running: list[_Request] = field(default_factory=list)  # whose prompts end with the step under way
    decoding: list[tuple[int, int, _Request]] = field(default_factory=list)  # by the step at which each ends
    held: int = 0
    filled: float = 0.0  # of its room, in usual sequences
    contexts: float = 0.0  # likewise, of those that decode
    step: int = 0  # of decode, when what is under way ends
    plain_s: float = 0.0  # each of a run of steps without prompts, which an arrival cuts short
    ends_s: float | None = None


class Simulation:
    """Of one design. A station's replicas get prompts in turn, and each runs them first come, first served."""

    def __init__(
        self, deployment: Deployment, requests: Requests, seed: int = 0, draws: Iterator[Asked] | None = None
    ) -> None:
        """With no `draws`, lengths are uniform."""
        stations = [SimpleNamespace(**{k: float(v) for k, v in each._asdict().items()}) for each in deployment.stations]
        self._apart, self._mixes = deployment.sharing == "apart", deployment.mixes
        before, own = (stations, None) if self._apart else ([], stations[0])
        self._pools = [[_Replica(each) for _ in range(round(each.replicas))] for each in before]
        self._turns = [itertools.cycle(each) for each in self._pools]
        self._decoders = [_Replica(own) for _ in range(round(float(deployment.replicas)))]
        self._front_s = float(own.delay_s) if own else 0.0
        crowding = deployment.crowding
        self._attend_s, self._room = (float(crowding.attend_s), float(crowding.room)) if crowding else (0.0, math.inf)
        self._slots = float(crowding.most_sequences if crowding else deployment.slots)
        self._points = list(dict(zip(*(map(float, each) for each in deployment.decode_s), strict=True)).items())
        self._random, self._order, self._now_s = np.random.default_rng(seed), itertools.count(), 0.0
        self._position, self._draws = float(requests.position), draws or self._uniform(*map(float, requests[:3]))
        self._events: list[tuple[float, int, Callable[[Any], None], Any]] = []
        self._unplaced, self._ended = deque[_Request](), list[tuple[float, float, float, int, bool]]()

    def closed_loop(self, users: int, requests_per_user: int) -> Observed:
        for _ in range(users):
            self._send(_Request(0.0, next(self._draws), requests_per_user - 1))
        return self._run()

    def open_loop(self, arrivals_per_s: float, count: int) -> Observed:
        """The first tenth of the requests only warm it up."""
        times_s = np.cumsum(self._random.exponential(1 / arrivals_per_s, count)).tolist()
        return self.play((time_s, next(self._draws), n >= count // 10) for n, time_s in enumerate(times_s))

    def play(self, arrivals: Iterable[tuple[float, Asked, bool]]) -> Observed:
        """Each comes with its time, and with whether it is counted."""
        for time_s, asked, is_counted in arrivals:
            self._send(_Request(time_s, asked, 0, is_counted))
        return self._run()

    def ended_between(self, start_s: float, end_s: float) -> int:
        return sum(start_s <= each[2] < end_s for each in self._ended)

    def _run(self) -> Observed:
        while self._events:
            self._now_s, _, action, subject = heappop(self._events)
            action(subject)
        arrived_s, first_s, end_s, steps, _ = np.array([each for each in self._ended if each[-1]]).T
        ttft_s, decode_s, some = first_s - arrived_s, end_s - first_s, steps > 0
        if not some.any():
            return Observed(ttft_s.mean(), np.quantile(ttft_s, 0.99), math.nan, math.nan)
        tails = np.quantile(ttft_s, 0.99), np.quantile(decode_s[some] / steps[some], 0.99)
        return Observed(ttft_s.mean(), tails[0], decode_s.sum() / steps.sum(), tails[1])

    def _at(self, time_s: float, action: Callable[[Any], None], subject: object) -> None:
        heappush(self._events, (time_s, next(self._order), action, subject))

    def _uniform(self, tokens: float, steps: float, spread: float) -> Iterator[Asked]:
        while True:
            prompt, output, rounding = self._random.random(3).tolist()
            own_steps = int(steps * (1 + spread * (2 * output - 1)) + rounding)
            yield Asked(tokens * (1 + spread * (2 * prompt - 1)), own_steps, self._position - tokens / 2)

    def _send(self, request: _Request) -> None:
        self._at(request.arrived_s + self._front_s + request.asked.load_s, self._enter, request)

    def _enter(self, request: _Request) -> None:
        if request.pool < len(self._pools):
            lane, replicas = request.asked.lane, self._pools[request.pool]
            self._give(next(self._turns[request.pool]) if lane is None else replicas[lane % len(replicas)], request)
        else:
            self._unplaced.append(request)
            self._fill_slots()

    def _fill_slots(self) -> None:
        while self._unplaced:
            free, share = (
                (each for each in self._decoders if each.held < self._slots),
                self._unplaced[0].asked.room_share,
            )
            replica = min(free, key=lambda each: each.filled, default=None)
            if replica is None or (replica.held and replica.filled + share > self._room):
                return
            replica.held, replica.filled = replica.held + 1, replica.filled + share
            self._give(replica, self._unplaced.popleft())

    def _give(self, replica: _Replica, request: _Request) -> None:
        request.tokens_left = (request.pool and request.asked.sent_tokens) or request.asked.prompt_tokens
        replica.waiting.append(request)
        if replica.ends_s is None:  # after all that arrive at this time
            replica.ends_s = self._now_s
            self._at(self._now_s, self._start, replica)
        elif replica.plain_s and (spared := math.floor((replica.ends_s - self._now_s) / replica.plain_s + 1e-9)) > 0:
            replica.step -= spared
            replica.ends_s = max(self._now_s, replica.ends_s - spared * replica.plain_s)
            self._at(replica.ends_s, self._finish, (replica, replica.ends_s))

    def _start(self, replica: _Replica) -> None:
        while replica.waiting and not replica.station:
            self._decode(replica, replica.waiting.popleft())
        self._retire(replica)
        plain_s = self._decode_s(len(replica.decoding)) + self._attend_s * (replica.contexts - len(replica.decoding))
        plain_s = max(plain_s, self._points[0][1])
        if replica.waiting:
            station = replica.station
            length_s = max(station.launch_s, station.fixed_s + self._take_chunk(replica) + plain_s * self._mixes)
            replica.step += self._mixes
        elif replica.decoding:  # nothing changes until a request ends or one arrives
            length_s = (replica.decoding[0][0] - replica.step) * plain_s
            replica.step, replica.plain_s = replica.decoding[0][0], plain_s
        else:
            replica.ends_s = None
            return
        replica.ends_s = self._now_s + length_s
        self._at(replica.ends_s, self._finish, (replica, replica.ends_s))

    def _finish(self, planned: tuple[_Replica, float]) -> None:
        replica, ends_s = planned
        if ends_s != replica.ends_s:  # it was cut short
            return
        ready, replica.running, replica.plain_s, replica.ends_s = replica.running, [], 0.0, math.inf
        for request in ready:
            if self._apart:
                request.pool += 1
                self._at(self._now_s + replica.station.delay_s, self._enter, request)
            else:
                self._decode(replica, request)
        self._retire(replica)
        self._at(self._now_s, self._start, replica)

    def _decode(self, replica: _Replica, request: _Request) -> None:
        request.first_token_s = self._now_s
        replica.contexts += request.asked.context_share
        heappush(replica.decoding, (replica.step + request.asked.steps, next(self._order), request))

    def _retire(self, replica: _Replica) -> None:
        while replica.decoding and replica.decoding[0][0] <= replica.step:
            request = heappop(replica.decoding)[2]
            asked = request.asked
            self._ended.append((request.arrived_s, request.first_token_s, self._now_s, asked.steps, request.is_counted))
            replica.held, replica.filled = replica.held - 1, replica.filled - asked.room_share
            replica.contexts -= asked.context_share
            self._at(self._now_s, lambda _: self._fill_slots(), None)
            if request.later_requests:
                self._send(_Request(self._now_s, next(self._draws), request.later_requests - 1))

    def _take_chunk(self, replica: _Replica) -> float:
        """The time that the prompt tokens of the next step add."""
        station, added_s = replica.station, 0.0
        room = station.chunk_tokens
        for request in itertools.islice(replica.waiting, math.ceil(station.most_prompts)):
            taken = min(request.tokens_left, station.piece_tokens, room)
            position = request.asked.cached_tokens + request.asked.prompt_tokens - request.tokens_left + taken / 2
            added_s += taken * (station.token_s + station.pair_s * (position - self._position))
            request.tokens_left, room = request.tokens_left - taken, room - taken
            replica.running += [request] * (request.tokens_left < 1e-6)
            if room <= 0:
                break
        for request in replica.running:
            replica.waiting.remove(request)
        return added_s

    def _decode_s(self, sequences: int) -> float:
        place = bisect_left(self._points, (sequences,), 1, len(self._points) - 1)
        (x0, y0), (x1, y1) = self._points[place - 1 : place + 1]
        return float(y0 + (y1 - y0) * (sequences - x0) / (x1 - x0))


def simulate(
    deployment: Deployment,
    requests: Requests,
    users: int,
    requests_per_user: int,
    rate: float,
    draws: Iterator[Asked] | None = None,
) -> Observed:
    """Random arrivals at this rate, or else a closed loop. A small one is run several times, for a steadier mean."""
    if rate:
        return Simulation(deployment, requests, 0, draws).open_loop(rate, SIMULATED_REQUESTS)
    count = max(1, min(MAX_RUNS, SIMULATED_REQUESTS // (4 * users * requests_per_user)))
    runs = [Simulation(deployment, requests, n, draws).closed_loop(users, requests_per_user) for n in range(count)]
    return Observed._make(np.mean(runs, axis=0).tolist())
