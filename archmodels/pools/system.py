"""All of a deployment's pools, each under a plan, and how well they serve its load."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.limits import REASON_CODES, VERDICT, Limit, first_verdict, verdict
from archmodels.metrics import LIMITED_TIMES
from archmodels.pools.hardware import Hardware, hardware
from archmodels.pools.link import caches_sent_per_s, ffn_link, lie_apart, upstream_of
from archmodels.pools.pool import Columns, Placed, Pool
from archmodels.presets import FFN, PREFILL
from archmodels.step.knobs import MEASURE_OF_OBJECTIVE, may_plan_for_money
from archmodels.step.plan import Plan
from archmodels.tensors import largest, total

# Scores of what is infeasible. Where no plan is feasible, the one that is least late tells a user the most.
LATE, BROKEN = 1e15, 1e30
LAST = -1  # the place of an FFN pool
MENDED_BY_LOAD = ("memory_capacity", "overload")  # reasons that another batch or count may mend


class System(NamedTuple):
    """The first pool makes the tokens. A pool that has no plan yet is not placed."""

    pools: tuple[Pool, ...]
    placed: tuple[Placed | None, ...]
    most_s: dict[str, Tensor]  # the limits on time, which are infinite where there is none
    prompts: Columns | None = None  # of a pool that runs them, which no batch changes
    batch: Tensor | None = None  # where it was left to auto
    is_ample: bool = False  # the prefill pool is taken to have as many copies as any load needs

    def under(self, place: int, plan: Plan) -> "System":
        placed = self.pools[place].placed(plan)
        all_placed = list(self.placed)
        all_placed[place] = placed
        found = self._replace(placed=tuple(all_placed))
        return found._replace(prompts=placed.columns()) if placed.pool.kind.prefix == PREFILL else found

    @property
    def microbatches(self) -> Tensor:
        """Where there is an FFN pool."""
        count = self.pools[0].design.plan.microbatches
        assert count is not None
        return count

    def at_microbatches(self, count: Tensor) -> "System":
        """Before the first pool is placed."""
        return self._replace(pools=(self.pools[0].at_microbatches(count), *self.pools[1:]))

    @property
    def ffn(self) -> Placed | None:
        return self.at(LAST) if self.pools[LAST].kind.prefix == FFN else None

    def is_apart(self, place: int) -> Tensor:
        """Whether the pool needs a fat tree. The first does if any other does."""
        others = [self.at(place)] if place else [self.at(each) for each in range(1, len(self.pools))]
        return reduce(torch.logical_or, (lie_apart(each, self.at(0), self.ffn) for each in others))

    def hardware(self, place: int) -> Hardware:
        """Of one pool among several, with its part of what joins them."""
        own, is_apart = self.at(place), self.is_apart(place)
        if not (ffn := self.ffn) or own.pool.kind.prefix == PREFILL:
            return own.hardware(is_apart)
        chips, both = own.machine.chips, self.at(0).machine.chips + ffn.machine.chips
        linked = torch.where(self.is_apart(LAST), chips, both)
        return hardware(own.pool.kind.family, own.pool.kind.technology, own.pool.design.chip, chips, is_apart, linked)

    def at(self, place: int) -> Placed:
        placed = self.placed[place]
        assert placed
        return placed

    @property
    def first(self) -> Placed:
        """With what it needs to know of the others."""
        first = self.at(0)
        if ffn := self.ffn:
            first = first._replace(machine=first.machine._replace(ffn=ffn.as_ffn_pool(ffn_link(ffn, first))))
        if self.prompts is None:
            return first
        upstream = upstream_of(self.at(1), self.prompts, first, self.is_apart(1), is_ample=self.is_ample)
        return first._replace(machine=first.machine._replace(upstream=upstream))

    @property
    def lone_prompt_s(self) -> Tensor:
        assert self.prompts
        return self.prompts["ttft_s"]

    @property
    def prompts_per_s(self) -> Tensor:
        """The most that the other pools let through."""
        if not self.prompts or self.is_ample:
            return self.at(0).plan.chips.new_full((1,), torch.inf)
        return self.prompts["requests"] / self.prompts["latency_s"]

    @property
    def supply_per_s(self) -> Tensor:
        """The same, as far as the prefill pool can also send their caches."""
        return torch.minimum(self.prompts_per_s, caches_sent_per_s(self.at(1), self.at(0), self.is_apart(1)))

    def columns(self, batch: Tensor | None = None) -> Columns:
        """But for the limits on time."""
        return self.with_verdicts(self.first.columns(self.batch if batch is None else batch))

    def with_verdicts(self, columns: Columns) -> Columns:
        """The first pool's columns, with what the others break."""
        for place in range(1, len(self.pools)):
            own = self.prompts if place == 1 and self.prompts else {x: columns[FFN + x] for x in VERDICT}
            before = sum(len(pool.kind.family.limits) for pool in self.pools[:place])  # its words follow theirs
            reason = own["reason"] + before * (own["reason"] >= len(REASON_CODES))
            columns = first_verdict(own | {"reason": reason}, columns)
        return columns

    def limits(self, columns: Columns, times: Sequence[str] = LIMITED_TIMES) -> list[Limit]:
        return [Limit(x, columns[f"{x}_s"], self.most_s[x]) for x in times if x in self.most_s and f"{x}_s" in columns]

    def judged(self, columns: Columns) -> Columns:
        return first_verdict(columns, columns | verdict(self.limits(columns), columns["latency_s"]))

    def lateness(self, columns: Columns, times: Sequence[str] = LIMITED_TIMES) -> Tensor:
        """The worst of these times over its limit."""
        shares = ((limit.needed / limit.available).nan_to_num(0.0) for limit in self.limits(columns, times))
        return largest(torch.zeros_like(columns["latency_s"]), *shares)

    def excess(self, columns: Columns) -> Tensor:
        """At most 1 where it is feasible, and infinite where no batch could mend what is broken."""
        excess = torch.where(columns["feasible"] > 0, 0.0, torch.full_like(columns["needed"], torch.inf))
        for reason in MENDED_BY_LOAD:
            excess = torch.where(
                columns["reason"] == REASON_CODES[reason], columns["needed"] / columns["available"], excess
            )
        return torch.maximum(excess, self.lateness(columns))

    def paid_chips(self, place: int) -> Tensor:
        """Where a pool's count is left to auto, the rate of each chip counts, with a slight liking for fewer.

        Attention and the FFN are of use only together, and may be on unlike chips, so there the whole price counts.
        """
        chips = self.at(place).machine.chips
        if self.pools[place].problem.work.side and not self.pools[place].machine:
            return total([each.usd_per_hour for each in self.placed if each])
        return chips.new_ones(1) if self.pools[place].machine else chips * chips.sqrt().sqrt()

    def ranked(self, place: int, measure: Tensor, excess: Tensor) -> Tensor:
        score = torch.where(excess <= 1, measure, (LATE * excess).clamp(max=BROKEN).nan_to_num(BROKEN))
        return score if (is_joined := self.at(place).is_joined) is None else torch.where(is_joined > 0, score, BROKEN)

    def prefill_score(self, measure: Tensor, excess: Tensor | float = 0.0) -> Tensor:
        assert self.prompts
        return self.ranked(
            1, measure, torch.where(self.prompts["feasible"] > 0, excess, measure.new_full((1,), torch.inf))
        )

    def score(self, place: int, columns: Columns) -> Tensor:
        """What each design's objective makes least, for one request."""
        problem, chips = self.pools[0].problem, self.paid_chips(place)
        each = {name: columns[name] * chips for name in MEASURE_OF_OBJECTIVE.values() if name in columns}
        each["latency_s"] = each["latency_s"] / (1.0 if problem.arrives_at_random else columns["requests"])
        each["energy_j"] = self.energy_j(columns) / columns["requests"]
        if may_plan_for_money(problem.design.plan.plan_objective):
            sheets = self.sheets(columns, [self.at(number).hardware() for number in range(len(self.pools))])
            hourly_usd = total([sheet["chips"] * sheet["usd_per_chip_hour"] for sheet in sheets])
            each["usd"] = hourly_usd * columns["latency_s"] / columns["requests"]
        measure = each["latency_s"]
        for code, name in enumerate(MEASURE_OF_OBJECTIVE.values()):
            measure = torch.where(
                problem.design.plan.plan_objective == code, each.get(name, each["latency_s"]), measure
            )
        return self.ranked(place, measure, self.excess(columns))

    def sheets(self, served: Columns, priced: Sequence[Hardware]) -> list[Columns]:
        """Of each pool, whose electricity is that of its own share of this run."""
        energies_j = self.energies_j(served)
        powers_w = (torch.where(served["feasible"] > 0, each / served["latency_s"], torch.nan) for each in energies_j)
        return [own.sheet(pool.design.chip, w) for own, pool, w in zip(priced, self.pools, powers_w, strict=True)]

    def energy_j(self, served: Columns) -> Tensor:
        return total(self.energies_j(served))

    def energies_j(self, served: Columns) -> list[Tensor]:
        """Of each pool, over the latency of the requests that the first one serves."""
        found = [served["energy_j"]]
        if prompts := self.prompts:
            idle_w = (prompts["energy_j"] - prompts["working_j"]) / prompts["latency_s"]
            working_j = prompts["working_j"] * served["requests"] / prompts["requests"]
            found.append(working_j + idle_w * served["latency_s"])
        if ffn := self.ffn:  # its work is a line of the first pool's step
            machine, working_j = ffn.machine, served[FFN + "working_j"]
            idle_w = machine.chips * (machine.governor.idle_fixed_w + machine.governor.idle_scaled_w)
            found = [found[0] - working_j, *found[1:], working_j + (idle_w + machine.network_w) * served["latency_s"]]
        return found
