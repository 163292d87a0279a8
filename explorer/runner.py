"""Runs a sweep into a folder, part by part, picking up where an earlier run of it stopped."""

import logging
import os
from collections.abc import Callable, Iterator
from importlib.metadata import version
from itertools import accumulate
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch

from archmodels.knobs import AUTO_CODE, Designs
from archmodels.registry import models_hash
from explorer.engine import Engine
from explorer.errors import refusal
from explorer.real_chips import real_chip_rows
from explorer.record import Record
from explorer.results import Run
from explorer.search import learns, start_search
from explorer.space import Space
from explorer.store import DESIGNS_PER_PART, FORMAT_VERSION, WAY_OUT, Store, write_parquet
from explorer.sweep import Sweep, read_sweep
from explorer.table import to_arrow, to_tensors

log = logging.getLogger(__name__)


def run(
    sweep: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    device: str = "auto",
    compile: str = "auto",
    calibration: str | os.PathLike[str] | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Run:
    """Evaluates a shipped sweep or a sweep file into `out`, by default results/NAME.

    A folder that holds the same sweep is resumed; any other that is not empty is refused.
    `calibration` is a TOML file of coefficients and technology figures, which the manifest keeps.
    `progress` is called with the designs done and their total.
    """
    resolved = read_sweep(sweep, calibration)
    engine = Engine(
        device, compile, resolved.designs_by_family, numerical_error=resolved.goals.reads("numerical_error")
    )
    store = Store(resolved.default_folder if out is None else Path(out).expanduser())
    manifest = store.claim(_new_manifest(resolved, engine))
    for caution in resolved.cautions:
        log.warning("%s", caution)

    step = manifest["designs_per_part"]
    parts = [range(start, min(start + step, resolved.size)) for start in range(0, resolved.size, step)]
    missing = {number for number in range(len(parts)) if not store.part_path(number).exists()}
    if missing or not (store.front_path.exists() and store.picture_path.exists()):
        manifest["complete"] = False
        store.write_manifest(manifest)
        store.front_path.unlink(missing_ok=True)  # whenever it exists, it is the front of all the parts
    report = progress or (lambda done, total: None)
    done = resolved.size - sum(len(parts[number]) for number in missing)
    report(done, resolved.size)

    producer = _Producer(resolved, engine)
    for number, ids in enumerate(parts):
        path = store.part_path(number)
        if number in missing:
            chunks = []
            for chunk in producer.evaluate(ids):
                chunks.append(chunk)
                done += len(chunk)
                report(done, resolved.size)
            write_parquet(pa.concat_tables(chunks), path)
            missing.remove(number)
        elif missing and learns(resolved):
            producer.replay(ids, store.read_part(path), path)

    if not manifest["complete"]:
        record = Record(store.path)
        write_parquet(record.front(record.objectives), store.front_path)
        Run(store.path).plot()
        store.write_manifest(manifest | {"complete": True})
    return Run(store.path)


def _new_manifest(sweep: Sweep, engine: Engine) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "archsweep_version": version("archsweep"),
        "complete": False,
        "designs": sweep.size,
        "designs_per_part": DESIGNS_PER_PART,
        "seed": sweep.seed,
        "device": engine.device.type,
        "models_hash": models_hash(),
        "sweep": sweep.to_json(),
        "source": sweep.source,
        "workload_knobs": list(sweep.spaces[0].subject.workload.knobs),
        "real_chips": real_chip_rows(sweep),
    }


class _Producer:
    """Turns ranges of design ids into rows, asking each space's search for its own ids."""

    def __init__(self, sweep: Sweep, engine: Engine) -> None:
        self._sweep, self._engine = sweep, engine
        self._designs_per_chunk = engine.designs_per_chunk(sweep.spaces[0].subject)
        self._searches = [start_search(sweep, number, engine.device) for number in range(len(sweep.spaces))]

    def evaluate(self, ids: range) -> Iterator[pa.Table]:
        goals = self._sweep.goals

        def evaluated(space: Space, designs: Designs, first_id: int, count: int) -> pa.Table:
            columns = goals.judge(self._engine.evaluate(space.subject, designs, first_id, count))
            return to_arrow(columns, count, goals.layout, space.subject.texts)

        return self._chunks(ids, evaluated)

    def replay(self, ids: range, stored: pa.Table, path: Path) -> None:
        """Shows the searches a finished part, which puts them in the state they had after it."""

        def recalled(space: Space, designs: Designs, first_id: int, count: int) -> pa.Table:
            rows = stored.slice(first_id - ids.start, count)
            for name, held in to_tensors(rows, [axis.knob.name for axis in space.axes if not axis.knob.words]).items():
                proposed = designs[name].cpu()
                if not (torch.isclose(held, proposed, atol=0) | (proposed == AUTO_CODE)).all():
                    raise refusal(str(path), f"was chosen by another version of the search. {WAY_OUT}")
            return rows

        for _ in self._chunks(ids, recalled):
            pass

    def _chunks(self, ids: range, rows_of: Callable[[Space, Designs, int, int], pa.Table]) -> Iterator[pa.Table]:
        sweep = self._sweep
        firsts = accumulate(sweep.shares[:-1], initial=0)
        for space, search, first, share in zip(sweep.spaces, self._searches, firsts, sweep.shares, strict=True):
            start, stop = max(ids.start, first), min(ids.stop, first + share)
            while start < stop:
                positions = search.propose(start - first, min(stop - start, self._designs_per_chunk))
                rows = rows_of(space, space.designs(positions), start, positions.shape[1])
                search.observe(rows)
                start += len(rows)
                yield rows
