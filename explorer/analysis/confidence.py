"""How far a front can be trusted: its designs evaluated again under draws of every estimate and of the error."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from archmodels.presets import PRESETS
from archmodels.software.profile import Profile
from archmodels.uncertainty import deviates, draw
from explorer.analysis.evidence import ENERGY, Error
from explorer.analysis.intervals import RESULTS, Basis, bases_of, errors_of
from explorer.engine.chosen import as_chosen
from explorer.engine.design import Design, batches, each_workload
from explorer.engine.evaluator import Engine
from explorer.engine.inspection import spec_sheet
from explorer.results.front import nondominated
from explorer.sweep.goals import Goals

DRAWS = 128
MAX_CANDIDATES = 64 * DRAWS
PIECES = 4  # of a chunk: in a draw every coefficient varies, so a design takes more memory than in a sweep
INTERVAL = {"low": 0.05, "high": 0.95}  # quantiles
DEVIATE_AT_AN_END = 1.645  # of a normal distribution


def confidence(
    front: pd.DataFrame,
    designs: Sequence[Design],
    goals: Goals,
    *,
    bases: Sequence[Mapping[str, Basis]] = (),
    compile: str = "auto",
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> pd.DataFrame:
    """For each row: COLUMN_low and COLUMN_high of each objective, `feasible_chance` and `front_chance`.

    `bases` are the designs' own, where the caller has them. `progress` is given the designs done and their total.
    """
    ranked = [objective.column for objective in goals.objectives]
    rows = [{str(name): value for name, value in row.items() if pd.notna(value)} for row in front.to_dict("records")]
    # A design keeps the plan and the batch that it was chosen with, which also spares a search in every draw.
    designs = [as_chosen(design, row) for design, row in zip(designs, rows, strict=True)]
    errors = [errors_of(own) for own in bases or bases_of(designs, rows)]
    engine = Engine(compile=compile, numerical_error=goals.reads("numerical_error"))
    drawn = _evaluate_draws(designs, errors, goals, [*ranked, "feasible", "meets_constraints"], engine, progress)
    values, feasible, allowed = drawn[..., :-2], drawn[..., -2] > 0, drawn[..., -1] > 0
    allowed &= np.isfinite(values).all(axis=-1)
    costs = values * [objective.sign for objective in goals.objectives]
    by = list(goals.group_by)
    groups = np.asarray(front.groupby(by, dropna=False).ngroup() if by else np.zeros(len(front)), dtype=np.intp)
    stays = np.zeros_like(allowed)
    for world in np.flatnonzero(allowed.any(axis=0)):
        rivals = np.flatnonzero(allowed[:, world])
        stays[rivals[nondominated(costs[rivals, world], groups[rivals])], world] = True

    columns: dict[str, pd.Series[float]] = {}
    for place, name in enumerate(ranked):
        built = pd.DataFrame(values[..., place], index=front.index).where(feasible)
        columns |= {f"{name}_{end}": built.quantile(share, axis="columns") for end, share in INTERVAL.items()}
    # Only a front's own designs compete, so one that is alone there has won nothing.
    front_chance = np.where(np.bincount(groups)[groups] > 1, stays.mean(axis=1), np.nan)
    return pd.DataFrame(columns).assign(feasible_chance=feasible.mean(axis=1), front_chance=front_chance)


def _possible_worlds(designs: Sequence[Design]) -> tuple[int, torch.Tensor]:
    """How many candidates to draw, and which to keep: those in which the real chips behind these designs can exist."""
    presets = (design.scenario.preset for design in designs)
    real = {preset.name if preset.name in PRESETS else preset.chip for preset in presets} & PRESETS.keys()
    candidates = DRAWS
    while True:
        possible = torch.ones(candidates, dtype=torch.bool)
        for preset in map(PRESETS.__getitem__, real):
            possible &= spec_sheet(preset, preset.values, draw(preset, candidates))["feasible"] > 0
        if possible.sum() >= DRAWS or candidates >= MAX_CANDIDATES:
            return candidates, possible.argsort(descending=True, stable=True)[:DRAWS]
        candidates += candidates // 2


def _one_profile(design: Design) -> Profile | None:
    """None where its workloads run under several, whose figures cannot be drawn under one set of names."""
    first, *others = (alone.scenario.software(alone.values) for alone in each_workload(design).values())
    return first if all(other.name == first.name for other in others) else None


def _one_profile_name(design: Design) -> str | None:
    return profile.name if (profile := _one_profile(design)) else None


def _with_errors(
    columns: Mapping[str, Tensor], errors: Sequence[Mapping[str, Error]], family: str
) -> dict[str, Tensor]:
    """Widens each design's draws until they span its interval, which already holds the error of the estimates."""
    widened = dict(columns)
    for name in columns.keys() & {name for own in errors for name in own}:
        span, is_inverse = RESULTS[max(filter(name.endswith, RESULTS), key=len)]
        deviate = deviates(f"{family}.{ENERGY if span == ENERGY else 'time'}", DRAWS) * (-1 if is_inverse else 1)
        values = columns[name].expand(len(errors) * DRAWS).view(-1, DRAWS)
        logs = values.log()
        spread = DEVIATE_AT_AN_END**2 * (logs - logs.nanmean(1, keepdim=True)).square().nanmean(1, keepdim=True)
        sides = torch.tensor([own.get(name, (0.0, 0.0)) for own in errors], dtype=torch.float64)
        below, above = (sides.square() - spread.nan_to_num()).clamp(min=0).sqrt().split(1, dim=1)
        widened[name] = (
            values * (torch.where(deviate < 0, below, above) * deviate / DEVIATE_AT_AN_END).exp()
        ).flatten()
    return widened


def _evaluate_draws(
    designs: Sequence[Design],
    errors: Sequence[Mapping[str, Error]],
    goals: Goals,
    names: Sequence[str],
    engine: Engine,
    progress: Callable[[int, int], None],
) -> np.ndarray:
    """[designs, draws, names]"""
    drawn, done = np.empty((len(designs), DRAWS, len(names))), 0
    candidates, kept = _possible_worlds(designs)
    for places, scenario, codes in batches(designs, engine, copies=DRAWS, key=_one_profile_name):
        progress(done, len(designs))
        count, done = len(places) * DRAWS, done + len(places)
        engine.max_designs = max(1, engine.designs_per_chunk(scenario) // PIECES)
        worlds = draw(scenario.preset, candidates, _one_profile(designs[places[0]]))
        estimates = {name: each[kept].repeat(len(places)) for name, each in worlds.items()}
        columns = engine.evaluate(scenario, estimates | codes, count)  # a coefficient that was given is not drawn
        columns = goals.judge(_with_errors(columns, [errors[at] for at in places], scenario.preset.family.name))
        chosen = torch.stack([columns[name].expand(count) for name in names], dim=-1)
        drawn[places] = chosen.view(len(places), DRAWS, -1).numpy()
    return drawn
