"""Serving with waiting: a replica's steps are costed, and its queues then say how often each one runs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.combinators import solve
from archmodels.deployment import surging
from archmodels.deployment.closed_loop import closed_loop, decoding_at_most
from archmodels.deployment.open_loop import capacity_per_s, open_loop, usual_load
from archmodels.deployment.outcome import Outcome, outcome_of
from archmodels.deployment.pipeline import Schedule
from archmodels.deployment.prefix_cache import Demand, Reuse, Tiers, after_reuse, always_found, requests_of, reuse_of
from archmodels.deployment.queueing import Crowding, Curve, Deployment, Served, Sharing
from archmodels.deployment.run import Run
from archmodels.deployment.serving_steps import PROMPT_STAGES, SHORT_SHARE, Replica, Steps, between
from archmodels.deployment.stations import TINY, Requests, Station
from archmodels.deployment.surge_tables import SurgeTables
from archmodels.limits import Limit
from archmodels.step.cache_slots import cache_slots
from archmodels.step.timeline import Line, joined, one_line
from archmodels.tensors import Size, ceil_div, total
from archmodels.workloads.operators import Stage
from archmodels.workloads.traffic import shared_tokens

OVERSHOOT = 4  # times the sequences that would decode if steps took no longer than one sequence's
SLOWEST_SHARE, RATE_TOLERANCE = 1e-4, 0.003  # of the rate at which every prefix is found; of the rate that lasts


class Queue(NamedTuple):
    """One replica with its share of the load; or, behind a prefill pool, all the replicas."""

    replica: Replica
    users: Tensor
    rate: Tensor  # of random arrivals
    slots: Tensor  # of one replica
    points: Sequence[Steps] = ()  # the last is the nearest to how full they usually run
    sequences: Size = 1.0  # that usually decode together
    front_s: Size = 0.0  # a request's way through the front end and the scheduler of the pool that decodes
    reuse: Reuse | None = None  # where a prefix may be missed

    @property
    def requests(self) -> Requests:
        return requests_of(self.replica.problem, self.reuse.spared if self.reuse else None)

    @property
    def surges(self) -> bool:
        return self.replica.problem.arrives_at_random and self.replica.is_uneven

    @property
    def tiers(self) -> Tiers:
        """Of a replica that runs prompts."""
        upstream = self.replica.machine.upstream
        return upstream.tiers if upstream else self.replica.tiers(self.points[-1])

    def stations(self, *, ideal: bool = False) -> tuple[Station, ...]:
        """For prompts whose prefixes are all found."""
        replica = self.replica
        if upstream := replica.machine.upstream:
            return upstream.stations(ideal=ideal)
        if any("burst" in each.prompt_tokens for each in self.points):
            return (replica.station(self.points, self.sequences, self.slots, ideal=ideal),)
        return (replica.untimed(self.slots),)

    def deployment(self, *, ideal: bool = False) -> Deployment:
        replica, design, upstream = self.replica, self.replica.problem.design, self.replica.machine.upstream
        decode_s = replica.decode_curve(self.points, ideal=ideal) if self.points else Curve((), ())
        stations = list(self.stations(ideal=ideal))
        if self.reuse:
            stations = after_reuse(stations, replica.requests, self.requests, self.reuse.load_s)
        if not ideal:
            stations[-1] = stations[-1]._replace(delay_s=stations[-1].delay_s + self.front_s)
        sharing: Sharing = "apart" if upstream else "mixed" if replica.problem.software.mixes_prefill else "paused"
        replicas = replica.plan.data_parallel if upstream else torch.ones_like(design.stack["request_s"])
        deployment = Deployment(tuple(stations), sharing, decode_s, self.slots, replicas)
        return self._crowded(deployment) if replica.is_uneven and self.points else deployment

    def _crowded(self, deployment: Deployment) -> Deployment:
        replica, steps, (x, y) = self.replica, self.points[-1], deployment.decode_s
        attend_s = steps.attention_s("decode") * steps.work.tokens_per_step / steps.sequences
        tiers, plan, design = replica.tiers(steps), replica.plan, replica.problem.design
        most = torch.minimum(
            ceil_div(design.traffic["batch"], plan.data_parallel), design.stack["max_sequences"] * plan.expert_parallel
        )
        attend_s = attend_s.minimum((y[-1] - y[0]) / x[-1])
        return deployment._replace(crowding=Crowding(attend_s, tiers.sequences, tiers.growing_share, most))

    def capacity_per_s(self) -> Tensor:
        if self.surges:
            return surging.capacity_per_s(self.deployment(), self.requests)
        return capacity_per_s(self.deployment(), self.requests)

    def served(self, *, ideal: bool = False) -> Served:
        deployment, problem = self.deployment(ideal=ideal), self.replica.problem
        if self.surges:
            tables = SurgeTables(problem.design.traffic, problem.work.lengths, self.requests, self.shares)
            return surging.surging_loop(deployment, self.requests, self.rate, tables)
        if problem.arrives_at_random:
            return open_loop(deployment, self.requests, self.rate)
        return closed_loop(deployment, self.requests, self.users, problem.design.traffic["requests_per_user"])

    @property
    def shares(self) -> Tensor:
        """The replicas that it stands for."""
        return torch.ones_like(self.slots) if self.replica.machine.upstream else self.replica.plan.data_parallel

    def usual_sequences(self) -> Tensor:
        """In a replica's decode step, as far as the steps that are costed so far tell."""
        deployment, requests = self.deployment(), self.requests
        count = decoding_at_most(deployment, requests, self.users)
        if self.replica.problem.arrives_at_random:
            return (usual_load(deployment, requests, self.rate)[0] + 1).minimum(self.slots)
        if deployment.sharing == "apart" and self.points:
            fed = deployment.prompts_per_s(requests) * requests.steps / deployment.replicas
            decoding = 1 / (1 + deployment.lone_s(requests) / (requests.steps * deployment.decode_s(count)))
            count = count.minimum(self.users / deployment.replicas * decoding).minimum(
                deployment.decode_s.fixed_point(fed)
            )
        return count.clamp(min=1)

    def with_reuse(self) -> "Queue":
        """Once its prompts are costed."""
        replica, problem, own = self.replica, self.replica.problem, self.stations()[0]
        if not replica.may_miss:
            return self
        tiers, apart, inside = self.tiers, replica.machine.upstream is not None, self.sequences + 0 * self.slots
        in_flight = (
            self.users if not problem.arrives_at_random else inside * (replica.plan.data_parallel if apart else 1)
        )
        running = 0.0 if apart else inside if problem.arrives_at_random else self.slots
        running_tokens = running * (problem.work.held_tokens - shared_tokens(problem.design.traffic))
        replicas = own.replicas if apart else replica.plan.data_parallel

        def at(per_s: Tensor) -> Queue:
            demand = Demand(per_s / own.replicas, replicas, (in_flight - running) / own.replicas, running_tokens)
            return self._replace(reuse=reuse_of(problem, tiers, demand, own))

        if problem.arrives_at_random:
            return at(self.rate)
        return at(lasting_rate(lambda per_s: at(per_s).served().per_s, self.served().per_s))

    def costed(self, sequences: Tensor, stages: Sequence[Stage], in_slots: Tensor | None = None) -> "Queue":
        steps = self.replica.steps(
            sequences, self.slots, stages, self.slots.minimum(sequences) if in_slots is None else in_slots
        )
        return self._replace(points=[*self.points, steps])


def lasting_rate(served_per_s: Callable[[Tensor], Tensor], if_all_found: Tensor) -> Tensor:
    """The more requests end, the more users pause, and the fewer of their prefixes are kept."""
    ends = if_all_found * SLOWEST_SHARE, if_all_found
    return solve(lambda per_s: per_s / served_per_s(per_s) - 1, *ends, tolerance=RATE_TOLERANCE).root


def queue_of(replica: Replica) -> Queue:
    """Steps are costed only as full as they run. Users who wait, for a slot or for their prompt, are not in them.

    A server's batch changes from step to step, so its time is read off a line between the two nearest round counts.
    """
    design, requests, apart = replica.problem.design, replica.requests, replica.machine.upstream is not None
    shares, each = (
        1.0 if apart else replica.plan.data_parallel,
        ceil_div(design.traffic["batch"], replica.plan.data_parallel),
    )
    slots, stages = _slots(replica, each), ("decode",) if apart else ("decode", *PROMPT_STAGES)
    queue = Queue(replica, design.traffic["batch"] if apart else each, design.traffic["requests_per_s"] / shares, slots)
    # Counting steps tells how full they are in one pool's closed loop. Otherwise it depends on how long they take.
    if queue.surges:  # they run at every size, from one sequence to all the slots
        queue = queue.costed(torch.ones_like(slots), stages[::2])
        queue = queue.costed(slots, stages[:1]).with_reuse()
    elif replica.problem.arrives_at_random:
        queue = queue.costed(torch.ones_like(slots), stages[::2])
        queue = queue.costed(replica.round_counts(slots.minimum(OVERSHOOT * queue.usual_sequences()))[0], stages[:1])
    elif apart:
        queue = queue.costed(torch.maximum(*replica.round_counts(slots)), stages)
    beside = stages[: 1 + replica.problem.software.mixes_prefill]  # what a prompt adds to a step depends on its decodes
    queue = queue.costed(replica.round_counts(queue.usual_sequences())[1], beside)
    sequences, pieces = queue.usual_sequences(), replica.untimed(slots).cut(requests)[0]
    in_slots = (sequences * (1 + pieces / requests.steps * (not apart))).round().minimum(slots)
    near, far = replica.round_counts(sequences)
    queue = queue.costed(torch.where(near == queue.points[-1].sequences, far, near), stages, in_slots)
    # A scheduler looks for requests between decode steps, and an idle one sees them at once.
    late_steps = design.stack["admission_steps"].minimum(requests.steps) * (1 - 1 / sequences)
    front_s = design.stack["request_s"] + late_steps * replica.decode_curve(queue.points)(sequences)
    return queue._replace(sequences=sequences, front_s=front_s).with_reuse()


def _slots(replica: Replica, users: Tensor) -> Tensor:
    problem, groups = replica.problem, replica.plan.expert_parallel
    return users.minimum(groups * cache_slots(problem, replica.plan, ceil_div(users, groups), problem.usable_bytes))


def cost_serving(replica: Replica) -> Outcome:
    queue, problem = queue_of(replica), replica.problem
    steps, deployment, design, requests = queue.points[-1], queue.deployment(), problem.design, queue.requests
    served, ideal, decodes = queue.served(), queue.served(ideal=True), design.traffic["output_tokens"] > 1
    latency_s, ideal_s = (each.ttft_s + requests.steps * each.step_s * decodes for each in (served, ideal))
    copies = (
        design.traffic["requests_per_s"] / queue.rate
        if problem.arrives_at_random
        else design.traffic["batch"] / queue.users
    )
    limits = _room_for_longest(replica, steps)
    if problem.arrives_at_random:
        limits.append(Limit("overload", design.traffic["requests_per_s"], queue.capacity_per_s() * copies))

    outside_s = {"host": torch.as_tensor(queue.front_s)}
    if replica.machine.upstream:  # the waiting belongs to the slower of the two
        before_s, (prefill, link) = served.ttft_s - queue.front_s, queue._replace(front_s=0.0).deployment().stations
        is_slower = link.most_per_s(requests) < prefill.most_per_s(requests)
        prefill_s, link_s = (each.lone_s(requests) + each.delay_s for each in (prefill, link))
        link_s = torch.where(is_slower, before_s - prefill_s, link_s).minimum(before_s).clamp(min=0)
        outside_s |= {"prefill_pool": before_s - link_s, "kv_link": link_s}
    elif queue.reuse:
        outside_s["kv_load"] = queue.reuse.load_s
    own = deployment.beside(deployment.decode_s(served.sequences)).stations[0]
    run = _run(replica, requests, queue.points, own, served, latency_s, outside_s)._replace(ideal_s=ideal_s)
    # With no token after the first, tpot_s is what the second would take.
    tpot_s, tpot_p99_s = (
        torch.where(decodes, step_s, deployment.decode_s(1.0)) / steps.work.tokens_per_step
        for step_s in (served.step_s, served.step_p99_s)
    )
    figures = {"ttft_s": served.ttft_s, "ttft_p99_s": served.ttft_p99_s, "tpot_s": tpot_s, "tpot_p99_s": tpot_p99_s}
    figures["requests"] = served.per_s * latency_s * copies
    figures["prefix_cache_tokens"] = queue.tiers.tokens
    figures["prefix_hit_rate"] = (queue.reuse or always_found(design.traffic)).hit_tokens / design.traffic[
        "input_tokens"
    ]
    if queue.reuse and not replica.machine.upstream:
        run = _with_moves(run, queue.reuse.moved_j * figures["requests"])
    return outcome_of(
        replica.family, problem, replica.machine, replica.plan, steps.cost, run, steps.held, figures, limits
    )


def _with_moves(run: Run, moved_j: Tensor) -> Run:
    """Of prefixes between the tiers."""
    is_load = moved_j.new_tensor([line.name == "kv_load" for line in run.waits.lines]).unsqueeze(1)
    return run._replace(energy_j=run.energy_j + moved_j, waits=run.waits._replace(energy_j=is_load * moved_j))


def _room_for_longest(replica: Replica, steps: Steps) -> list[Limit]:
    """An expert group must hold it by itself."""
    work, shared = replica.problem.work, shared_tokens(replica.problem.design.traffic)
    if work.lengths.longest_tokens is None:
        return []
    tiers = replica.tiers(steps)
    growth = tiers.growing_share / (work.held_tokens - shared)
    spare = (tiers.sequences / tiers.groups - 1) / growth.clamp(min=TINY**2)
    return [Limit("longest_request", work.lengths.longest_tokens + 0 * spare, (work.held_tokens + spare).floor())]


def cost_prefill_pool(replica: Replica) -> Outcome:
    """Its `Station` and its `Tiers`, field by field. `latency_s` is its least time for a request of each user."""
    problem, plan, requests = replica.problem, replica.plan, replica.requests
    shortest = SHORT_SHARE if replica.is_uneven else 1 - problem.design.traffic["length_spread"]
    wanted = torch.ceil(replica.piece_tokens / requests.prompt_tokens / shortest) + 1
    slots, batch = _slots(replica, wanted * plan.expert_parallel), problem.design.traffic["batch"]
    steps = replica.steps(slots, slots, PROMPT_STAGES, slots)
    own, ideal = (
        replica.station([steps], 0.0, slots, ideal=each)._replace(replicas=plan.data_parallel) for each in (False, True)
    )
    tiers, moved_j = replica.tiers(steps), torch.zeros_like(batch)
    figures = own._asdict() | tiers._asdict()

    def at(per_s: Tensor) -> tuple[Reuse, Requests, Station]:
        reuse = reuse_of(problem, tiers, Demand(per_s / own.replicas, own.replicas, 0.0, 0.0), own)
        found = requests_of(problem, reuse.spared)
        return reuse, found, after_reuse([own], replica.requests, found, reuse.load_s)[0]

    def most_per_s(per_s: Tensor) -> Tensor:
        _, found, station = at(per_s)
        return station.most_per_s(found)

    software_share = 1 - own.most_per_s(requests) / ideal.most_per_s(requests)
    if replica.may_miss:
        given = problem.design.traffic["requests_per_s"]
        reuse, requests, own = at(
            given if problem.arrives_at_random else lasting_rate(most_per_s, own.most_per_s(requests))
        )
        moved_j = reuse.moved_j * batch
    latency_s, (pieces, _, room) = batch / own.most_per_s(requests), own.cut(requests)
    nothing = torch.zeros_like(latency_s)
    served = Served._make([nothing] * 9)._replace(prompt_steps=pieces / room, busy_share=nothing + 1)
    run = _run(replica, requests, [steps], own, served, latency_s, {"host": nothing})
    run = run._replace(ideal_s=latency_s * (1 - software_share), energy_j=run.energy_j + moved_j)
    figures |= {"ttft_s": own.lone_s(requests) + own.delay_s, "requests": batch, "working_j": run.energy_j}
    limits = _room_for_longest(replica, steps)
    return outcome_of(replica.family, problem, replica.machine, plan, steps.cost, run, steps.held, figures, limits)


def _run(
    replica: Replica,
    requests: Requests,
    points: Sequence[Steps],
    own: Station,
    served: Served,
    latency_s: Tensor,
    outside_s: dict[str, Tensor],
) -> Run:
    """A request's latency, shared out among the steps that the replica runs meanwhile and what lies outside them."""
    plan, steps, classes, launching_s = replica.plan, points[-1], points[-1].classes, torch.zeros_like(latency_s)
    counts = {"decode": served.plain_steps} if "decode" in steps.microbatches else {}
    if steps.prompt_tokens:  # a step with so many prompt tokens is a blend of the two that were costed
        tokens, (lone, full) = requests.prompt_tokens / served.prompt_steps, steps.prompt_tokens.values()
        fullness = ((tokens - lone) / (full - lone).clamp(min=1)).clamp(0, 1)
        counts |= {"pass": served.prompt_steps * (1 - fullness), "burst": served.prompt_steps * fullness}
        launching_s = served.prompt_steps * (own.launch_s - own.fixed_s - own.token_s * tokens).clamp(min=0)

    def worth(stage: str, figure: Callable[[Steps, str], Tensor]) -> Tensor:
        """The steps of the timeline that take as long, or as much energy, as those that really run."""
        timed = [each for each in points if stage in each.microbatches and stage != "burst"] or [steps]
        return counts[stage] * between(timed, served.sequences, lambda each: figure(each, stage)) / figure(steps, stage)

    per_token = {stage: steps.work.tokens_per_step if stage == "decode" else 1.0 for stage in counts}
    runs = total([classes.mask(x) * worth(x, Steps.energy_j) * per_token[x] * steps.microbatches[x] for x in counts])
    counts = {stage: worth(stage, replica.step_s) for stage in counts}
    visits = total([classes.mask(stage) * count * per_token[stage] for stage, count in counts.items()])
    host_s = launching_s + replica.problem.design.stack["host_overhead_s"] * total(list(counts.values()))
    each_s = launching_s + total([count * replica.step_s(steps, stage) for stage, count in counts.items()])

    scale = (latency_s - total(list(outside_s.values()))).maximum(TINY * latency_s) / each_s
    bubble_s = (each_s - host_s - (classes.seconds * visits).sum(0)).clamp(min=0)
    waits_s = {"pipeline": bubble_s * scale, **outside_s, "host": host_s * scale + outside_s["host"]}
    lines = [
        one_line(Line(unit, "bubble" if unit == "pipeline" else unit, "wait"), unit, s) for unit, s in waits_s.items()
    ]
    runs = runs * (served.busy_share * latency_s / each_s * plan.expert_parallel * plan.data_parallel)
    schedule, energy_j = Schedule(visits * scale, runs, {}), (classes.energy_j * runs).sum(0)
    return Run(latency_s, latency_s, energy_j, steps.cost.timeline, classes, schedule, joined(lines))
