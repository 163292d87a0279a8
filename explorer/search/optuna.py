"""Optuna's NSGA-II steers, and each of its trials is widened into many designs that are evaluated together.

A trial takes as long as dozens of evaluations. So a generation asks for a few trials, evaluates a batch of new
designs around them and around the best designs so far, and gives the study the best design found near each trial.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import moocore
import numpy as np
import optuna
import pyarrow as pa
import torch
from numpy.typing import NDArray
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from torch import Tensor

from explorer.front import undominated
from explorer.goals import Goals
from explorer.search.neighbours import Neighbourhood, Points, Tried
from explorer.search.random import RandomSearch
from explorer.space import Space
from explorer.table import to_tensors

TRIALS_PER_GENERATION = 16
GENERATIONS = 40
FEWEST_DESIGNS_PER_GENERATION = 64  # below this, the fixed cost of a call to the models is nearly all of the time
MOST_DESIGNS_PER_GENERATION = 32_768
SHARE_AROUND_TRIALS = 0.3  # the rest goes around the best designs so far
REACHES = (0.0, 0.7, 1.5, 3.0)  # ever wider neighbourhoods, for when the close ones are spent


class Scored(NamedTuple):
    points: Points
    costs: NDArray[np.float64]  # [designs, objectives], less is better
    violation: NDArray[np.float64]  # [designs]
    groups: NDArray[np.float64]  # [designs, group_by columns]

    def take(self, rows: NDArray[np.intp]) -> "Scored":
        return Scored(self.points[rows], self.costs[rows], self.violation[rows], self.groups[rows])


def _joined(batches: list[Scored]) -> Scored:
    return Scored(*(np.concatenate(field) for field in zip(*batches, strict=True)))


@contextmanager
def _quiet() -> Iterator[None]:
    """Optuna logs every study and trial. Its level is global, so the caller's is put back."""
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)


class OptunaSearch:
    def __init__(self, space: Space, goals: Goals, share: int, rng: np.random.Generator, device: torch.device) -> None:
        self._goals, self._share, self._rng, self._device = goals, share, rng, device
        self._generation_size = min(
            max(share // GENERATIONS, FEWEST_DESIGNS_PER_GENERATION), MOST_DESIGNS_PER_GENERATION
        )
        self._neighbourhood, self._tried = Neighbourhood(space, rng), Tried(space)
        self._draws, self._drawn = RandomSearch(space, rng, torch.device("cpu")), 0
        self._distributions: dict[str, BaseDistribution] = {
            axis.knob.name: CategoricalDistribution(range(axis.count))
            if axis.knob.words
            else IntDistribution(0, axis.count - 1)
            for axis in space.axes
        }
        sampler = optuna.samplers.NSGAIISampler(population_size=TRIALS_PER_GENERATION, seed=int(rng.integers(2**32)))
        with _quiet():
            self._study = optuna.create_study(directions=["minimize"] * len(goals.objectives), sampler=sampler)
        self._best: Scored | None = None
        self._trials: list[optuna.Trial] = []
        self._waiting: Points = np.empty((0, len(space.axes)), dtype=np.int64)
        self._observed: list[Scored] = []

    def propose(self, start: int, most: int) -> Tensor:
        if not len(self._waiting):
            self._trials = [self._study.ask(self._distributions) for _ in range(TRIALS_PER_GENERATION)]
            self._waiting = self._widen(min(self._generation_size, self._share - start))
        return torch.tensor(self._waiting[:most].T.copy(), device=self._device)

    def observe(self, rows: pa.Table) -> None:
        points, self._waiting = self._waiting[: len(rows)], self._waiting[len(rows) :]
        self._observed.append(self._score(points, rows))
        if not len(self._waiting):
            generation, self._observed = _joined(self._observed), []
            self._tell(generation)
            self._best = _best_of(generation if self._best is None else _joined([self._best, generation]))

    def _trial_points(self) -> Points:
        params = [trial.params for trial in self._trials]
        return np.array([[chosen[name] for name in self._distributions] for chosen in params], dtype=np.int64)

    def _widen(self, size: int) -> Points:
        """`size` designs not tried before: the trials' own, their neighbours, and random ones if those run out."""
        trials = self._trial_points()
        batch = self._tried.claim(trials, size)
        if self._best is not None:
            for centres, until in ((trials, round(size * SHARE_AROUND_TRIALS)), (self._best.points, size)):
                for reach in REACHES:
                    if len(batch) < until:
                        near = self._neighbourhood.around(self._rng.choice(centres, size=2 * until), reach)
                        batch = np.concatenate([batch, self._tried.claim(near, until - len(batch))])
        while (wanted := size - len(batch)) > 0:
            drawn = self._draws.propose(self._drawn, size).numpy().T
            fresh = self._tried.claim(drawn, wanted)
            if len(fresh) < wanted:  # otherwise some of these draws may still be unused
                self._drawn += size
            batch = np.concatenate([batch, fresh])
        return batch

    def _score(self, points: Points, rows: pa.Table) -> Scored:
        goals = self._goals
        columns = to_tensors(rows, [*goals.violation_inputs, *goals.group_by])
        costs = np.stack([objective.sign * columns[objective.column].numpy() for objective in goals.objectives], axis=1)
        groups = np.stack([np.zeros(len(rows)), *(columns[name].numpy() for name in goals.group_by)], axis=1)
        return Scored(
            points,
            np.nan_to_num(costs, nan=np.inf),
            goals.violation(columns).numpy(),
            np.nan_to_num(groups, nan=np.inf),
        )

    def _tell(self, generation: Scored) -> None:
        """A trial's parameters cannot change, so it is pruned, and the best design near it takes its place."""
        allowed = generation.violation == 0
        rank = np.zeros(len(allowed))
        if allowed.any():
            rank[allowed] = moocore.pareto_rank(generation.costs[allowed])
        best_first = np.lexsort((self._rng.random(len(rank)), rank, generation.violation))
        owners = self._neighbourhood.nearest(generation.points, self._trial_points())[best_first]
        for number, trial in enumerate(self._trials):
            best = best_first[np.argmax(owners == number)]  # the best of all, for a trial with no design of its own
            with _quiet():
                pruned = self._study.tell(trial, state=optuna.trial.TrialState.PRUNED)
            self._study.add_trial(
                optuna.trial.create_trial(
                    params=dict(zip(self._distributions, generation.points[best].tolist(), strict=True)),
                    distributions=self._distributions,
                    values=generation.costs[best].tolist(),
                    constraints={"violation": float(generation.violation[best])},
                    system_attrs=dict(pruned.system_attrs),  # holds the generation that the sampler gave the trial
                )
            )


def _best_of(scored: Scored) -> Scored:
    """The front of each group, or the nearest misses while no design is allowed."""
    allowed = scored.take(np.flatnonzero(scored.violation == 0))
    if not len(allowed.points):
        return scored.take(np.argsort(scored.violation, kind="stable")[:TRIALS_PER_GENERATION])
    return allowed.take(undominated(allowed.costs, np.unique(allowed.groups, axis=0, return_inverse=True)[1].ravel()))
