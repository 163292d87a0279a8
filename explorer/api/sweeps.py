"""One sweep's way through the rooms: it is forecast, or run, analysed and drawn."""

import logging
from collections.abc import Mapping
from typing import Any

from explorer.analysis.convergence import convergence
from explorer.analysis.extrapolation import far_from_measured, ruled_by_software
from explorer.api.answers import Facts
from explorer.engine.evaluator import cpu_by_default
from explorer.inputs.paths import PathLike
from explorer.plot.picture import View, draw_run
from explorer.progress import working
from explorer.results.record import Record
from explorer.results.store import Store, write_parquet
from explorer.runner.chunks import Job
from explorer.runner.forecast import forecast as needs_of
from explorer.runner.runner import Progress, evaluated
from explorer.sweep.stored import open_sweep
from explorer.views.runs import forecast_page

log = logging.getLogger(__name__)


@cpu_by_default()
def run_sweep(
    sweep: PathLike | Mapping[str, Any],
    out: PathLike | None,
    device: str,
    compile: str,
    cluster: str | None,
    calibration: PathLike | None,
    progress: Progress,
    trust_code: bool,
) -> Record:
    resolved, folder = open_sweep(sweep, out, calibration, trust_code)
    job, store = Job(resolved, device, compile), Store(folder)
    with evaluated(job, store, cluster, progress) as record:
        if not record.manifest["complete"]:
            if job.sweep.method != "grid":
                write_parquet(convergence(record), store.search_path)
            draw_run(record, View(), None)
            record.mark(complete=True)
    front = record.front.to_pandas()
    for warning in (*record.folder_warnings(), *far_from_measured(front), *ruled_by_software(front)):
        log.warning("%s", warning)
    return record


@working("forecast")
@cpu_by_default()
def forecast(
    sweep: PathLike | Mapping[str, Any],
    out: PathLike | None = None,
    *,
    device: str = "auto",
    compile: str = "auto",
    calibration: PathLike | None = None,
    trust_code: bool = False,
) -> Facts:
    """Checks what `run` takes, and estimates its time and disk from a sample. Nothing is written."""
    resolved, folder = open_sweep(sweep, out, calibration, trust_code)
    spaces = [
        {"preset": space.scenario.preset.name, "designs": share, "axes": [axis.knob.name for axis in space.axes]}
        for space, share in zip(resolved.spaces, resolved.shares, strict=True)
    ]
    plan = {"name": resolved.name, "path": folder, "method": resolved.method, "designs": resolved.size}
    plan |= {"spaces": spaces, "keep": resolved.keep} | needs_of(Job(resolved, device, compile), folder)._asdict()
    return Facts(plan, forecast_page(plan, list(resolved.warnings)))
