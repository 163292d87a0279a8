"""Measurements as batches of designs, predicted through the one evaluation path."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from archmodels.families.catalog import reasons_with
from archmodels.knobs import AUTO, Value
from archmodels.metrics import METRICS
from archmodels.presets.calibration import Calibration
from archmodels.registry import OF_POOLS
from archmodels.software.profile import Profile
from archmodels.workloads.parts import PARTS, only_part
from explorer.analysis.accuracy.descent import Array
from explorer.analysis.accuracy.measurements import PART, Measurement
from explorer.catalog.lookup import Scenario, find_workload
from explorer.catalog.settings import PresetReader, may_disaggregate, named_settings
from explorer.catalog.values import encode_listed
from explorer.engine.evaluator import Engine
from explorer.inputs.errors import InputError, one_of
from explorer.inputs.files import bind_files, find_files, path_knobs
from explorer.inputs.knobs import parse_value
from explorer.progress import counted

NUMERIC_METRICS = [name for name, metric in METRICS.items() if metric.kind in ("int", "float")]
METRICS_OF_A_PART = ("latency_s", "energy_j")


@dataclass(frozen=True)
class Batch:
    """Rows with one preset, workload, software profile and metric."""

    scenario: Scenario
    software: Profile
    metric: str
    designs: Mapping[str, Tensor]
    rows: NDArray[np.intp]  # places among the measurements
    engine: Engine

    @cached_property
    def figures(self) -> dict[str, float]:
        """The chip's coefficients and the profile's losses."""
        return {**self.scenario.preset.coefficients, **self.scenario.preset.losses_under(self.software)}

    def columns(self, names: Sequence[str], coefficients: Mapping[str, Array]) -> Array:
        """[names, sets, rows], for each of the [sets] values that the coefficients take together."""
        engine, sets = self.engine, max(map(len, coefficients.values()), default=1)
        found = []
        for pairs in torch.arange(sets * len(self.rows)).split(engine.designs_per_chunk(self.scenario)):
            row, chosen = pairs % len(self.rows), pairs // len(self.rows)
            designs = {name: codes if len(codes) == 1 else codes[row] for name, codes in self.designs.items()}
            designs |= {name: torch.tensor(values)[chosen] for name, values in coefficients.items()}
            columns = engine.evaluate(self.scenario, designs, len(pairs))
            found.append(torch.stack([columns[name].expand(len(pairs)) for name in names]))
        return torch.cat(found, dim=1).view(len(names), sets, -1).numpy()

    def predict(self, coefficients: Mapping[str, Array]) -> Array:
        """[sets, rows]; NaN where there is no prediction."""
        return np.asarray(self.columns([self.metric], coefficients)[0])


class Predictions(NamedTuple):
    batches: list[Batch]
    values: Array  # NaN where there is none
    reasons: dict[int, str]  # why not, by place


def predict(rows: Sequence[Measurement], calibration: Calibration, *, unfitted: bool = False) -> Predictions:
    """With `unfitted`, the calibration is laid over estimates alone, and not over the shipped fit."""
    batches, reasons = batches_of(rows, calibration, unfitted)
    values = np.full(len(rows), np.nan)
    for batch in counted(batches, "groups of rows"):
        columns = batch.columns([batch.metric, "reason", "needed", "available"], {})[:, 0]
        values[batch.rows] = columns[0]
        for place, (value, code, needed, available) in zip(batch.rows.tolist(), columns.T, strict=True):
            if PART in rows[place].cells and not value > 0 and np.isnan(code):
                values[place], reasons[place] = np.nan, f"nothing in this design is a {rows[place].label(PART)}."
            elif np.isnan(value) and np.isnan(code):
                reasons[place] = f"{batch.metric} does not apply to this design and workload."
            elif np.isnan(value):
                word, known = list(reasons_with(*batch.scenario.preset.outside_families).items())[int(code)]
                reasons[place] = f"infeasible ({word}): needs {needed:.4g} {known.unit}, has {available:.4g}."
    return Predictions(batches, values, reasons)


def _part_of(row: Measurement, metric: str) -> str:
    if PART not in row.cells:
        return ""
    part = one_of(row.cells[PART], list(PARTS), what="part")
    if metric not in METRICS_OF_A_PART:
        raise InputError(f"a part has no {metric}. Give its {' or '.join(METRICS_OF_A_PART)}, or leave part blank.")
    if row.label("phase") == "train" or row.label("serving") not in ("", "static"):
        raise InputError("a part is timed in a plain prefill or decode, and not in training or under a server.")
    return part


def batches_of(
    rows: Sequence[Measurement], calibration: Calibration, unfitted: bool
) -> tuple[list[Batch], dict[int, str]]:
    scenarios: dict[object, Scenario] = {}
    members: dict[tuple[object, str, str, frozenset[str]], dict[int, dict[str, Value]]] = {}
    reasons, engine = {}, Engine()
    workload_of = cache(find_workload)  # so that a file is read once
    for place, row in enumerate(rows):
        try:
            folder, knobs = row.path.parent, row.knobs
            workload = workload_of(row.cells["workload"], "", folder)
            metric = one_of(row.cells["metric"], NUMERIC_METRICS, what="numeric metric")
            files = find_files({name: knobs.pop(name) for name in path_knobs(workload) if name in knobs}, folder)
            named = {name: knobs.pop(name) for name in named_settings(knobs, folder)}
            again, disaggregates = frozenset(knobs.keys() & OF_POOLS), may_disaggregate(knobs.get("serving"))
            part = _part_of(row, metric)
            if part and "batch" in knobs and knobs["batch"].strip().lower() != AUTO:  # it was timed in one call
                knobs.setdefault("microbatch", knobs["batch"])
            key = (
                folder,
                row.cells["preset"],
                workload.name,
                part,
                *files.items(),
                *named.items(),
                again,
                disaggregates,
            )
            if key not in scenarios:
                reader = PresetReader(calibration, folder, unfitted=unfitted)
                preset, _ = reader.read(row.cells["preset"], named, again, disaggregates=disaggregates)
                bound = bind_files(workload, files)
                scenarios[key] = Scenario(preset, only_part(bound, part) if part else bound, files)
            scenario = scenarios[key]
            given = {name: parse_value(scenario.knob(name), text) for name, text in knobs.items()}
        except InputError as error:
            reasons[place] = str(error)
        else:
            values = scenario.values | given  # a knob that follows another has a value only where it is given
            members.setdefault((key, scenario.software(values).name, metric, frozenset(values)), {})[place] = values
    batches = []
    for (own, software, metric, _), designs in members.items():
        scenario, codes = scenarios[own], encode_listed(scenarios[own].knobs, [*designs.values()])
        batches.append(
            Batch(scenario, scenario.preset.profile(software), metric, codes, np.array(list(designs)), engine)
        )
    return batches, reasons
