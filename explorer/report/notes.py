"""What a reader who did not run the sweep must be told: its workload's settings, and every warning in one list."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from archmodels.knobs import AUTO
from archmodels.registry import models_hash
from explorer.analysis.diagnosis import why_empty
from explorer.analysis.extrapolation import far_from_measured, ruled_by_software
from explorer.catalog.columns import declared_as
from explorer.catalog.units import cell
from explorer.report.held import Held
from explorer.results.record import Record

# These are stated even where the sweep left them at their defaults.
MAIN_SETTINGS = ("phase", "batch", "input_tokens", "output_tokens", "m", "n", "k", "dtype", "software")
MAX_LISTED_VALUES = 5


class Note(NamedTuple):
    text: str
    more: Sequence[str] = ()  # which the reader can unfold


def settings_of(record: Record) -> dict[str, str]:
    """The values that each knob of the workload takes in any space."""
    source, given = record.manifest.get("source", {}), set(record.varied_settings)
    for table in (*source.get("workload", ()), *source.get("space", ())):
        given |= {*table, *(f"{table.get('label')}_{name}" for name in table)}
    settings = {}
    for name in (*record.manifest["workload_knobs"], "software"):
        own = [space["axes"].get(name, space["fixed"].get(name)) for space in record.sweep["spaces"]]
        values = list(dict.fromkeys(value for each in own for value in _listed(each)))
        if values and (name in given or declared_as(name) in MAIN_SETTINGS):
            numbers = sorted(value for value in values if not isinstance(value, str))
            words = [value for value in values if isinstance(value, str)]
            if name == "software" and AUTO in words:
                words[words.index(AUTO)] = "each chip's own"
            is_range = len(numbers) > MAX_LISTED_VALUES or any(isinstance(each, dict) for each in own)
            spans = [f"{cell(numbers[0])} to {cell(numbers[-1])}"] if is_range else map(cell, numbers)
            settings[name] = ", ".join([*spans, *words])
    return settings


def _listed(given: Any) -> list[Any]:
    if isinstance(given, Mapping):
        return [given["min"], given["max"]]
    return given if isinstance(given, list) else [] if given is None else [given]


def notes_of(record: Record, held: Held, of_sweep: Sequence[str]) -> Iterator[Note]:
    """The gravest first."""
    if not held.front:
        first, *others = why_empty(record).splitlines()
        yield Note(first, [line.strip() for line in others])
    yield from map(Note, record.folder_warnings())
    yield from _together(of_sweep, "The sweep may not ask what was meant, for {} reasons.")
    front = record.front.to_pandas()
    yield from _together(far_from_measured(front), "Designs of {} families are extrapolated from the measured chips.")
    yield from _together(ruled_by_software(front), "Under {} stacks, software takes over half of some designs' time.")
    if weights := record.sweep.get("weights"):
        listed = ", ".join(f"{weight:g} x {label}" for label, weight in weights.items())
        meaning = f"Times, rates and energies are geometric means, with the weights {listed}."
        if record.sweep.get("mix") == "sum":
            meaning = f"latency_s and energy_j are sums over these runs: {listed}."
        yield Note(
            f"{meaning} cost_usd, area and the rest of the spec sheet are those of the largest system that any "
            f"workload needs. Each workload also has its own columns, such as {next(iter(weights))}_latency_s."
        )
    if record.sweep.get("keep") == "front":
        yield Note(
            'The run has keep = "front", so the faint dots and the fronts of other axes are only of its kept rows.'
        )
    if len(held.front) < len(record.front):
        yield Note(
            f"This holds {len(held.front):,} evenly spaced designs of the front, and so no chances of staying on it. "
            "`archsweep pareto` prints all."
        )
    if record.manifest["models_hash"] != models_hash():
        yield Note(
            "The run was made with other models than its breakdowns and intervals, which may not match its rows."
        )


def _together(warnings: Sequence[str], heading: str) -> list[Note]:
    return [Note(heading.format(len(warnings)), warnings)] if len(warnings) > 1 else list(map(Note, warnings))
