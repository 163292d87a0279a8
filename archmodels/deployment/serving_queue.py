"""A replica with its load. Its steps are costed as full as they run, and its queues are then put together."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.combinators import solve
from archmodels.deployment import surging
from archmodels.deployment.closed_loop import closed_loop, decoding_at_most
from archmodels.deployment.open_loop import capacity_per_s, open_loop, usual_load
from archmodels.deployment.prefix_cache import Demand, Reuse, Tiers, after_reuse, requests_of, reuse_of
from archmodels.deployment.queueing import Crowding, Curve, Deployment, Served, Sharing
from archmodels.deployment.serving_steps import PROMPT_STAGES, Replica, Steps
from archmodels.deployment.stations import Requests, Station
from archmodels.deployment.surge_tables import SurgeTables
from archmodels.step.cache_slots import cache_slots
from archmodels.tensors import Size, ceil_div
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
    slots, stages = slots_of(replica, each), ("decode",) if apart else ("decode", *PROMPT_STAGES)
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


def slots_of(replica: Replica, users: Tensor) -> Tensor:
    problem, groups = replica.problem, replica.plan.expert_parallel
    return users.minimum(groups * cache_slots(problem, replica.plan, ceil_div(users, groups), problem.usable_bytes))
