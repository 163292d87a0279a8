"""Microbatches between two pools, event by event. Only the time of each visit is shared with the closed form."""

import itertools
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from archmodels.deployment.serving_queue import Queue
from archmodels.deployment.serving_steps import Replica, Steps
from archmodels.step.layout import Layout
from archmodels.step.ping_pong import Relay
from archmodels.step.stage_cuts import stage_bounds
from archmodels.workloads.groups import Place

WARM_STEPS, TIMED_STEPS = 3, 6  # of a pipeline, whose rounds must first find their places


class Visit(NamedTuple):
    resource: tuple[str, int]  # and its stage
    seconds: float
    then_s: float = 0.0  # on the way to the next, in which it holds nothing


@dataclass
class _Stint:
    """One round's microbatches on one stage of the attention pool, which runs its kernels in the program's order."""

    visits: list[Visit]
    left: int  # microbatches
    done: Callable[[], None]
    order: Iterator[tuple[int, int]]
    turn: tuple[int, int] | None = None
    early: set[tuple[int, int]] = field(default_factory=set)


class PingPong:
    """Of one design. A link or a stage of the FFN pool serves whatever comes first.

    `bounds` cut the attention pool into stages, as `stage_bounds` gives them.
    """

    def __init__(self, relay: Relay, bounds: Sequence[int]) -> None:
        self._microbatches, self._rounds = int(relay.microbatches), int(relay.rounds)
        self._stages = _visits_by_stage(relay, bounds)
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._now_s, self._numbers = 0.0, itertools.count()
        self._free_s: dict[tuple[str, int], float] = defaultdict(float)
        self._queues: list[list[Callable[[], None]]] = [[] for _ in self._stages]
        self._ends_s: list[float] = []

    def step_s(self) -> float:
        warm, timed = (WARM_STEPS, TIMED_STEPS) if self._rounds > 1 else (1, 1)
        for _ in range(self._rounds):
            self._enter(0)
        while len(self._ends_s) < (warm + timed) * self._rounds:
            self._now_s, _, action = heappop(self._events)
            action()
        return (self._ends_s[-1] - self._ends_s[warm * self._rounds - 1]) / timed

    def _at(self, time_s: float, action: Callable[[], None]) -> None:
        heappush(self._events, (time_s, next(self._numbers), action))

    def _enter(self, stage: int) -> None:
        """A stage takes one round at a time."""
        self._queues[stage].append(partial(self._begin, stage))
        if len(self._queues[stage]) == 1:
            self._begin(stage)

    def _begin(self, stage: int) -> None:
        visits, microbatches = self._stages[stage], range(self._microbatches)
        own = (place for place, visit in enumerate(visits) if visit.resource[0] == "attention")
        stint = _Stint(visits, len(microbatches), partial(self._leave, stage), itertools.product(own, microbatches))
        stint.turn = next(stint.order, None)
        for microbatch in microbatches:
            self._at(self._now_s, partial(self._arrive, stint, 0, microbatch))

    def _leave(self, stage: int) -> None:
        del self._queues[stage][0]
        if self._queues[stage]:
            self._queues[stage][0]()
        if stage + 1 == len(self._stages):
            self._ends_s.append(self._now_s)
        self._enter((stage + 1) % len(self._stages))

    def _arrive(self, stint: _Stint, place: int, microbatch: int) -> None:
        if place == len(stint.visits):
            stint.left -= 1
            if not stint.left:
                stint.done()
        elif stint.visits[place].resource[0] != "attention":
            self._serve(stint, place, microbatch)
        else:
            stint.early.add((place, microbatch))
            while stint.turn and stint.turn in stint.early:
                self._serve(stint, *stint.turn)
                stint.turn = next(stint.order, None)

    def _serve(self, stint: _Stint, place: int, microbatch: int) -> None:
        resource, seconds, then_s = stint.visits[place]
        self._free_s[resource] = max(self._free_s[resource], self._now_s) + seconds
        self._at(self._free_s[resource] + then_s, partial(self._arrive, stint, place + 1, microbatch))


def _by_layer(seconds: Mapping[Place, Tensor], layers: int, among: tuple[int, ...]) -> NDArray[np.float64]:
    """What follows the last layer comes after them all."""
    found = np.zeros(layers + 1)
    for place, each in seconds.items():
        own = [layer for layer in place.layers if layer in among] or among
        own = own if place.end is None else [layers * (place.end == "last")]
        np.add.at(found, list(own), float(each[0]) / len(own))
    return found


def _visits_by_stage(relay: Relay, bounds: Sequence[int]) -> list[list[Visit]]:
    attention_s = _by_layer(relay.attention_s, relay.layers, tuple(range(relay.layers)))
    ffn_s = _by_layer(relay.ffn_s, relay.layers, relay.ffn_layers)
    out_s, back_s, latency_s = (float(each[0]) for each in (relay.out_s, relay.back_s, relay.latency_s))

    stages: list[list[Visit]] = [[] for _ in bounds[1:]]
    for layer in range(relay.layers + 1):
        here = sum(bound <= layer + 1 for bound in bounds[1:-1])
        there = int(bisect_left(relay.ffn_layers, layer) * int(relay.ffn_stages) / len(relay.ffn_layers))
        visits, seconds = stages[here], attention_s[layer]
        if visits and visits[-1].resource[0] == "attention":  # the layer before sent nothing away
            seconds += visits.pop().seconds
        visits.append(Visit(("attention", here), seconds))
        if layer in relay.ffn_layers:
            visits += [Visit(("out", there), out_s, latency_s), Visit(("ffn", there), ffn_s[layer])]
            visits.append(Visit(("back", there), back_s, latency_s))
    return stages


def simulated_step_s(relay: Relay, layout: Layout) -> float:
    """Under the best of the cuts that a plan may take."""
    return min(PingPong(relay, bounds).step_s() for bounds in set(stage_bounds(layout, int(relay.stages), 1)))


def played_out(queue: Queue) -> Queue:
    """With the simulated time of each decode step, where there is an FFN pool."""
    return queue._replace(points=[_played_out(queue.replica, steps) for steps in queue.points])


def _played_out(replica: Replica, steps: Steps) -> Steps:
    if (relay := steps.cost.relay) is None:
        return steps
    closed_s = replica.step_s(steps, "decode") - replica.problem.design.stack["host_overhead_s"]
    factor, classes = simulated_step_s(relay, steps.held.layout) * steps.work.tokens_per_step / closed_s, steps.classes
    return steps._replace(
        classes=classes._replace(seconds=classes.seconds * (1 + (factor - 1) * classes.mask("decode")))
    )
