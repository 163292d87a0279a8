"""From a run's rows back to designs that can be evaluated again."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate
from typing import Any

import torch

from archmodels.knobs import AUTO, Value
from archmodels.registry import models_hash
from explorer.catalog.lookup import Scenario, find_preset
from explorer.engine.design import Design
from explorer.inputs.errors import InputError, refusal
from explorer.migrations.runs import knobs_of
from explorer.results.record import Record
from explorer.results.sql import fetch_rows
from explorer.sweep.axes import Listed
from explorer.sweep.file_names import with_paths
from explorer.sweep.space import Space
from explorer.sweep.stored import stored_sweep

Row = Mapping[str, Any]

log = logging.getLogger(__name__)


class StoredDesigns:
    """A design keeps every value that it was run with. A knob that is newer than the run takes its preset's value."""

    def __init__(self, record: Record) -> None:
        self.record, self._place = record, str(record.store.path)
        sweep = stored_sweep(record)
        self.goals, self._calibration = sweep.goals, sweep.calibration
        self.warnings = sweep.warnings
        self._shares_are_steered = sweep.steers_shares
        present = {name: path for path, name in sweep.file_names.items()}
        self.workloads: list[str] = [with_paths(table["name"], present) for table in sweep.source["workload"]]
        self._spaces = [
            _as_run(space, knobs_of(record.manifest, stored["fixed"]))
            for space, stored in zip(sweep.spaces, record.sweep["spaces"], strict=True)
        ]
        if record.manifest["models_hash"] != models_hash():
            log.warning("%s was run with other models than those installed, so its rows may differ.", self._place)

    def row(self, design_id: str) -> dict[str, Any]:
        """Of an id as a user types it."""
        if not (design_id.isascii() and design_id.isdigit() and len(design_id) < 19):
            raise InputError(f"{design_id!r} is not a design_id. To list some, see: archsweep pareto {self._place}")
        rows = fetch_rows(self.record.store, f"SELECT * FROM designs WHERE design_id = {design_id}")
        if not rows:
            raise refusal(self._place, f"it holds no design {design_id}. See: archsweep pareto {self._place}")
        return rows[0]

    def space(self, row: Row) -> Space:
        if self._shares_are_steered:
            store, part = self.record.store, row["design_id"] // self.record.manifest["designs_per_part"]
            stretches = store.read_tally(store.part_path(part)).spaces
            return self._spaces[max(each for each in stretches if each[0] <= row["design_id"])[1]]
        ends = accumulate(space["designs"] for space in self.record.sweep["spaces"])
        return next(space for space, end in zip(self._spaces, ends, strict=True) if row["design_id"] < end)

    def design(self, row: Row) -> Design:
        space = self.space(row)
        return Design(space.scenario, _values(space, knobs_of(self.record.manifest, row)))

    def real_chip(self, row: Row) -> Design:
        """Of a row of `Record.real_chips`."""
        pairs = zip(self._spaces, self.record.sweep["spaces"], strict=True)
        space = next(space for space, stored in pairs if self._marks(stored, row))
        values = _values(space, knobs_of(self.record.manifest, row))
        software = {name: value for name, value in space.fixed.items() if name == "software"}
        return Design(space.scenario, space.scenario.preset.values | software | _of_workload(space.scenario, values))

    def _marks(self, stored: Mapping[str, Any], row: Row) -> bool:
        """Whether a real chip's row is of this space of the manifest."""
        of_workload = self.record.manifest["workload_knobs"]
        settings = (
            value in (AUTO, row.get(name, value))
            for name, value in stored["fixed"].items()
            if name in of_workload or name.endswith(("software", "_preset"))
        )
        return stored["preset"] == row["preset"] and all(settings)

    def rival(self, preset: str, beside: Design | None) -> Design:
        """Any preset on the workload of `beside`, or else on the sweep's first setting of it."""
        if beside is None:
            space = self._spaces[0]
            firsts = {axis.knob.name: axis.knob.decode(float(axis.codes(torch.tensor([0])))) for axis in space.axes}
            beside = Design(space.scenario, space.fixed | firsts)
        found = self._calibration.apply(find_preset(preset))
        scenario = Scenario(
            found,
            beside.scenario.workload,
            {k: v for k, v in beside.scenario.files.items() if k in beside.scenario.workload.knobs},
            given=beside.scenario.given,
        )
        return Design(scenario, found.values | _of_workload(scenario, beside.values))


def _as_run(space: Space, fixed: Row) -> Space:
    """A knob that followed another still does, although it may now have a default of its own."""
    knobs, kept = space.scenario.knobs, space.fixed.keys() - space.scenario.files.keys()
    newer = {name: value for name, value in space.fixed.items() if not knobs[name].follows}
    return replace(space, fixed=newer | {name: value for name, value in fixed.items() if name in kept})


def _values(space: Space, row: Row) -> dict[str, Value]:
    values = dict(space.fixed)
    for axis in space.axes:
        value: Any = row.get(axis.knob.name)  # a degree is null where several workloads chose differently
        # A row holds what `auto` came to.
        was_auto = isinstance(axis, Listed) and AUTO in axis.values and value not in axis.values
        if was_auto or value is not None:
            values[axis.knob.name] = AUTO if was_auto else value
        elif axis.knob.name in space.scenario.values:  # it does not count in this design
            values[axis.knob.name] = space.scenario.values[axis.knob.name]
    return values


def _of_workload(scenario: Scenario, values: Mapping[str, Value]) -> dict[str, Value]:
    return {name: value for name, value in values.items() if name in scenario.workload.knobs}
