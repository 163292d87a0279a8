"""A design's traffic played request by request: a trace through real caches, or requests drawn as the knobs say."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import count

import numpy as np

from archmodels.deployment.prefix_cache import MOST_WRITING, always_found, rerunning
from archmodels.deployment.queueing import Deployment
from archmodels.deployment.serving_queue import Queue
from archmodels.deployment.surge_tables import burst_requests
from archmodels.verification.lru import found_tokens
from archmodels.verification.serving import SIMULATED_REQUESTS, Asked, Observed, Simulation, simulate
from archmodels.workloads.requests.lengths import has_long_tails, tail_deviation
from archmodels.workloads.requests.trace import RequestTrace
from archmodels.workloads.traffic import new_prompt_tokens, shared_tokens

UNEVEN_REQUESTS = 3 * SIMULATED_REQUESTS  # long tails and bursts take more for a steady mean
LEAD_OUT = 0.2  # of a lap, which keeps the server busy while the last counted requests are served


def played(queue: Queue) -> dict[str, float]:
    """Of one design, under the names of result columns."""
    replica, problem = queue.replica, queue.replica.problem
    traffic, figures = problem.design.traffic, dict[str, float]()
    if trace := problem.work.lengths.trace:
        seen, figures = _replayed(queue, trace)
    elif queue.surges:
        seen = _in_bursts(queue)
    else:
        draws = _drawn(queue) if replica.is_uneven or replica.may_miss else None
        load = int(queue.users), int(traffic["requests_per_user"]), float(queue.rate)
        seen = simulate(queue.deployment(), queue.requests, *load, draws)
    tokens, first = float(problem.work.tokens_per_step), {"ttft_s": seen.ttft_s, "ttft_p99_s": seen.ttft_p99_s}
    later = {"tpot_s": seen.step_s / tokens, "tpot_p99_s": seen.step_p99_s / tokens}
    found = first | (later if traffic["output_tokens"] > 1 else {}) | figures
    return {name: float(value) for name, value in found.items()}


class _Sizes:
    """Turns a request's own lengths into the shares that the simulation works with."""

    def __init__(self, queue: Queue) -> None:
        problem, crowding = queue.replica.problem, queue.deployment().crowding
        traffic, held_tokens = problem.design.traffic, float(problem.work.held_tokens)
        self._context = (held_tokens + float(problem.work.lengths.decoded_prompt_tokens)) / 2
        self._growing = float(crowding.growing_share) if crowding else 0.0
        self._own_tokens = held_tokens - float(shared_tokens(traffic))
        self._sent = float(queue.requests.prompt_tokens / traffic["input_tokens"])
        self._tokens_per_step, self._random = float(problem.work.tokens_per_step), np.random.default_rng(1)

    def asked(self, prompt: float, later_tokens: float, cached: float, shared: float) -> Asked:
        steps = int(later_tokens / self._tokens_per_step + self._random.random())
        room = 1 + self._growing * ((prompt + later_tokens - shared) / self._own_tokens - 1)
        return Asked(
            prompt - cached, steps, cached, prompt * self._sent, (prompt + later_tokens / 2) / self._context, room
        )


def _drawn(queue: Queue) -> Iterator[Asked]:
    """The share of the users whose prefix is spared is the model's own."""
    traffic, random, sizes = queue.replica.problem.design.traffic, np.random.default_rng(2), _Sizes(queue)
    prefix, shared = float(always_found(traffic).hit_tokens), float(shared_tokens(traffic))
    means = np.array([float(new_prompt_tokens(traffic)), float(traffic["output_tokens"]) - 1])
    spared = float(queue.reuse.spared.tokens) if queue.reuse else prefix
    deviation, spread = float(tail_deviation(traffic)), float(traffic["length_spread"])
    for _ in count():
        if has_long_tails(traffic):
            fresh, later = means * random.lognormal(-(deviation**2) / 2, deviation, 2)
        else:
            fresh, later = means * random.uniform(1 - spread, 1 + spread, 2)
        fresh, later = float(fresh), float(later)
        is_spared = random.random() * (prefix - shared) <= spared - shared
        yield sizes.asked(prefix + fresh, later, prefix if is_spared else shared, shared)


def _in_bursts(queue: Queue) -> Observed:
    random, size = np.random.default_rng(3), float(burst_requests(queue.replica.problem.design.traffic, queue.shares))
    begins = random.random(UNEVEN_REQUESTS) < 1 / size
    times_s = np.cumsum(random.exponential(1, UNEVEN_REQUESTS) * begins)
    times_s *= UNEVEN_REQUESTS / float(queue.rate) / times_s[-1]
    is_counted = np.arange(UNEVEN_REQUESTS) >= UNEVEN_REQUESTS // 10
    arrivals = zip(times_s.tolist(), _drawn(queue), is_counted.tolist(), strict=False)
    return Simulation(queue.deployment(), queue.requests).play(arrivals)


def _replayed(queue: Queue, trace: RequestTrace) -> tuple[Observed, dict[str, float]]:
    """Replicas that share nothing are played as one, which takes the conversations of each in turn, a lap for each."""
    traffic, deployment = queue.replica.problem.design.traffic, queue.deployment()
    shares, speed = int(queue.shares), float(traffic["requests_per_s"]) / trace.requests_per_s
    replicas, lap_s = shares * int(deployment.stations[0].replicas), trace.lap_s / speed
    cached, load_s, hit_tokens = _through_the_caches(queue, trace, trace.times_s / speed, replicas)
    sizes, lanes = _Sizes(queue), trace.conversation
    image_tokens = round(float(traffic["input_tokens"]) - trace.input_tokens.mean())
    columns = (trace.input_tokens + image_tokens, trace.output_tokens - 1, cached, trace.shared_tokens)
    asked = [
        sizes.asked(*lengths)._replace(lane=lane, load_s=own_s)
        for *lengths, lane, own_s in zip(*(each.tolist() for each in (*columns, lanes, load_s)), strict=True)
    ]
    times_s, whole_s = trace.times_s / speed + lanes % shares * lap_s, shares * lap_s
    order = np.argsort(times_s, kind="stable").tolist()
    arrivals = (
        (float(times_s[n]) + lap * whole_s, asked[n], lap == 1)
        for lap, some in enumerate((order, order, order[: math.ceil(LEAD_OUT * len(order))]))
        for n in some
    )
    simulation = Simulation(_without_loading(queue, deployment), queue.requests)
    seen = simulation.play(arrivals)
    tokens_per_s = simulation.ended_between(whole_s, 2 * whole_s) * float(traffic["output_tokens"]) / lap_s
    hit_rate = {"prefix_hit_rate": hit_tokens / int(columns[0].sum())} if trace.prefixes else {}
    return seen, {"tokens_per_s": tokens_per_s, **hit_rate}


def _without_loading(queue: Queue, deployment: Deployment) -> Deployment:
    own, *others = deployment.stations
    load_s = queue.reuse.load_s if queue.reuse else 0.0
    return deployment._replace(stations=(own._replace(delay_s=own.delay_s - load_s), *others))


def _through_the_caches(
    queue: Queue, trace: RequestTrace, times_s: np.ndarray, replicas: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """The tokens that each request is spared, how long it waits for them, and all the tokens that were found."""
    spared, waits_s = np.zeros(len(times_s)), np.zeros(len(times_s))
    if not trace.prefixes:
        return spared, waits_s, 0
    tiers, inputs, lanes = queue.tiers, trace.input_tokens, trace.conversation.tolist()
    sizes = [float(each) for each in tiers[:3]]
    found = np.array(found_tokens(trace.prefixes, inputs.tolist(), sizes, replicas, float(tiers.save_tokens)))
    token_s, pair_s = map(float, rerunning(queue.replica.problem, queue.stations()[0]))
    loaders, rates = replicas * int(tiers.groups), []
    for size, free_token_s in ((sizes[1], tiers.near_s), (sizes[2], tiers.far_s)):
        busy = (size > 0) * (inputs - found[:, -1]).sum() * float(tiers.writing * free_token_s) / loaders / times_s[-1]
        rates.append((float(free_token_s) / (1 - min(busy, MOST_WRITING)), MOST_WRITING / max(busy, MOST_WRITING)))

    def run_s(low: float, high: float) -> float:
        return (high - low) * (token_s + pair_s * (high + low) / 2)

    # When each one's ports, and its chips, will be through with what they have been given.
    ports_s, chips_s = defaultdict[int, float](float), defaultdict[int, float](float)
    luck = np.random.default_rng(4).random(len(times_s))
    for n, (time_s, tokens, (own, *lower)) in enumerate(
        zip(times_s.tolist(), inputs.tolist(), found.tolist(), strict=True)
    ):
        loader, low, ready_s = lanes[n] % loaders, own, time_s
        for high, (each_s, kept) in zip(lower, rates, strict=True):
            loaded_s = max(ports_s[loader], time_s) + (high - low) * each_s
            is_quicker = loaded_s < max(chips_s[loader], ready_s) + run_s(low, high)
            if luck[lanes[n]] < kept and is_quicker and (high - low) * each_s < run_s(low, high):
                own, ports_s[loader] = own + high - low, (ready_s := loaded_s)
            low = high
        spared[n], waits_s[n] = own, ready_s - time_s
        chips_s[loader] = max(chips_s[loader], time_s) + run_s(own, tokens)
    return spared, waits_s, int(found[:, -1].sum())
