"""Serving with waiting: a replica's steps are costed, and its queues then say how often each one runs."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from archmodels.deployment.outcome import Outcome, outcome_of
from archmodels.deployment.pipeline import Schedule
from archmodels.deployment.prefix_cache import Demand, Reuse, after_reuse, always_found, requests_of, reuse_of
from archmodels.deployment.queueing import Served
from archmodels.deployment.run import Run
from archmodels.deployment.serving_queue import lasting_rate, queue_of, slots_of
from archmodels.deployment.serving_steps import PROMPT_STAGES, SHORT_SHARE, Replica, Steps, between
from archmodels.deployment.stations import TINY, Requests, Station
from archmodels.limits import Limit
from archmodels.step.timeline import Line, joined, one_line
from archmodels.tensors import total
from archmodels.workloads.traffic import shared_tokens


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
    reuse = queue.reuse or always_found(design.traffic)
    figures["prefix_hit_rate"] = reuse.hit_tokens / design.traffic["input_tokens"]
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
    slots, batch = slots_of(replica, wanted * plan.expert_parallel), problem.design.traffic["batch"]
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
