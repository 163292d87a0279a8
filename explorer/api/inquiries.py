"""From what `evaluate` takes, or from a run's ids, to a few designs that are to be looked into or saved."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from archmodels.registry import models_hash
from archmodels.workloads.operators import Workload
from explorer.analysis.inquiry import Inquiry
from explorer.analysis.saving import save_design
from explorer.analysis.stored_designs import StoredDesigns
from explorer.api.answers import Facts, listed
from explorer.catalog.calibration import read_calibration
from explorer.catalog.values import as_array, broadcast
from explorer.engine.design import listed_designs
from explorer.engine.evaluator import Engine, cpu_by_default
from explorer.inputs.errors import InputError
from explorer.inputs.paths import PathLike, user_path
from explorer.results.objectives import parse_objectives
from explorer.results.record import Record
from explorer.sweep.goals import Goals, usual_goals
from explorer.views.page import Page

Presets = PathLike | Sequence[PathLike]

MAX_DESIGNS = 1000
COMPILED_FROM_DESIGNS = 64  # a kernel takes longer to build than fewer take without it, whatever they leave to auto


def preset_names(preset: Presets) -> list[str]:
    return [str(name) for name in as_array("preset", preset).ravel()]


def of_settings(
    preset: Presets,
    workload: PathLike | Workload,
    knobs: Mapping[str, object],
    device: str,
    compile: str,
    calibration: PathLike | None,
    numerical_error: bool,
    objectives: Sequence[str] | None = None,
) -> Inquiry:
    """Its designs have the ids that `evaluate` gives them."""
    presets, (flat, count) = preset_names(preset), broadcast({name: as_array(name, x) for name, x in knobs.items()})
    if (total := count * len(presets)) > MAX_DESIGNS:
        raise InputError(
            f"{total:,} designs are past the limit of {MAX_DESIGNS:,} that are looked into at once. "
            "Use evaluate, and then pick some."
        )
    columns = {name: np.broadcast_to(array, count).tolist() for name, array in flat.items()}
    settings = [{name: values[place] for name, values in columns.items()} for place in range(count)]
    designs = listed_designs(presets, workload, settings, read_calibration(calibration))
    goals = _ranked_by(usual_goals(*(each.scenario for each in designs)), objectives)
    return Inquiry(designs, goals, _engine(goals, total, device, compile, numerical_error))


@cpu_by_default()
def of_run(record: Record, given: Sequence[object], objectives: Sequence[str] | None = None) -> Inquiry:
    """Each is the id of a design, or a preset that is to run the workload of the first of those."""
    run, names = StoredDesigns(record), [_as_typed(each) for each in given]
    rows = {place: run.row(name) for place, name in enumerate(names) if re.fullmatch(r"[-+\d.,]+", name)}
    own = {place: run.design(row) for place, row in rows.items()}
    designs = [own.get(place) or run.rival(name, next(iter(own.values()), None)) for place, name in enumerate(names)]
    axes = {axis.knob.name: axis for row in list(rows.values())[:1] for axis in run.space(row).axes}
    families = [*run.goals.outside, *(x for each in designs for x in each.scenario.preset.outside_families)]
    goals = _ranked_by(replace(run.goals, outside=tuple(dict.fromkeys(families))), objectives)
    if record.manifest["models_hash"] != models_hash():
        rows = {place: {"design_id": row["design_id"]} for place, row in rows.items()}
    return Inquiry(designs, goals, _engine(goals, len(designs)), rows, axes, record)


@cpu_by_default()
def saved(record: Record, design_id: object, out: PathLike | None) -> Facts:
    run, page = StoredDesigns(record), Page()
    row = run.row(_as_typed(design_id))
    path = user_path(out or record.store.path / f"design-{row['design_id']}.toml")
    settings = save_design(run.design(row), f"Design {row['design_id']} of the sweep {record.sweep['name']}.", path)
    commands = [
        shlex.join(["archsweep", "evaluate", str(path), entry, *(f"{name}={value}" for name, value in own.items())])
        for entry, own in zip(run.workloads, settings, strict=True)
    ]
    page.say("\n".join([f"Saved {path}. To evaluate it as the run did:", *commands]))
    return Facts({"path": path, "commands": commands}, page)


def _ranked_by(goals: Goals, objectives: Sequence[str] | None) -> Goals:
    is_number = {name: column.kind in ("int", "float") for name, column in goals.layout.items()}
    return replace(goals, objectives=parse_objectives(listed(objectives), is_number)) if objectives else goals


def _as_typed(given: object) -> str:
    """A row of numbers, as pandas gives it, holds its id as a float."""
    return str(int(given)) if isinstance(given, float) and given.is_integer() else str(given)


def _engine(goals: Goals, count: int, device: str = "auto", compile: str = "auto", errors: bool = False) -> Engine:
    mode = "off" if compile == "auto" and count < COMPILED_FROM_DESIGNS else compile
    return Engine(device, mode, goals, numerical_error=errors, designs=count)
