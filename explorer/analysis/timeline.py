"""Slices of time in the Trace Event format, which Perfetto opens: a process for each title, with its tracks."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from archmodels.execution.machine import Timeline
from explorer.inputs.errors import InputError
from explorer.inputs.paths import PathLike, user_path, write_output


class Slice(NamedTuple):
    """The slices of one track must not overlap."""

    track: str
    name: str
    start_ns: float
    end_ns: float
    details: Mapping[str, Any]


class Track(NamedTuple):
    name: str
    timeline: Timeline  # of one design
    clock_ghz: float


def timeline_path(given: PathLike | None) -> Path | None:
    """Checked before the work that fills it."""
    path = None if given is None else user_path(given)
    if path and (path.is_dir() or not path.parent.is_dir()):
        raise InputError(f"--timeline {path}: give a file in a folder that exists.")
    return path


def write_timeline(titled: Mapping[str, Iterable[Slice]], path: Path) -> None:
    events = [event for number, own in enumerate(titled.items(), start=1) for event in _events(number, *own)]
    write_output(path, json.dumps({"displayTimeUnit": "ns", "traceEvents": events}))


def _events(process: int, title: str, slices: Iterable[Slice]) -> Iterator[dict[str, Any]]:
    threads: dict[str, int] = {}
    yield {"ph": "M", "name": "process_name", "pid": process, "args": {"name": title}}
    for track, name, start_ns, end_ns, details in slices:
        if track not in threads:  # Perfetto takes a thread's number to be its own across all processes
            threads[track] = 1000 * process + len(threads)
            yield {"ph": "M", "name": "thread_name", "pid": process, "tid": threads[track], "args": {"name": track}}
        # Whole nanoseconds, as Perfetto keeps them, so that neighbours never seem to overlap.
        start_ns, end_ns = round(start_ns + 1e-6), round(end_ns + 1e-6)
        times = {"ts": start_ns / 1000, "dur": (end_ns - start_ns) / 1000}
        yield {"ph": "X", "name": name, "pid": process, "tid": threads[track], **times, "args": details}


def executed_slices(tracks: Sequence[Track]) -> Iterator[Slice]:
    """The operators end to end."""
    origin_ns = 0
    for name, (barriers, busy), clock_ghz in tracks:
        starts = barriers[0].tolist()
        spans = [("operator", 0.0, starts[-1])]
        for unit, cycles in busy.items():
            spans += [
                (unit, start, length) for start, length in zip(starts, cycles[0].tolist(), strict=False) if length
            ]
        for unit, start, length in spans:
            start_ns, end_ns = (origin_ns + cycle / clock_ghz for cycle in (start, start + length))
            yield Slice(unit, name, start_ns, end_ns, {"cycles": length})
        origin_ns += round(starts[-1] / clock_ghz + 1e-6)
