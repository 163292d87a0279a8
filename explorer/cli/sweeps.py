"""The command that runs a sweep."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from explorer.cli.fronts import print_front
from explorer.cli.options import CalibrationFile, Json, TrustCode
from explorer.cli.output import print_json, result_rows, say, tell
from explorer.progress import working

if TYPE_CHECKING:
    from explorer.results.record import Record
    from explorer.runner.chunks import Job

ROWS_PER_FRONT = 8


def run(
    sweep: Annotated[
        str, typer.Argument(metavar="SWEEP", help="A TOML file, a run's folder, or one of: archsweep list sweeps")
    ],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The run's folder.  [default: results/NAME]")] = None,
    device: Annotated[str, typer.Option(metavar="auto|cpu|cuda", help="auto takes a GPU for a large run.")] = "auto",
    compile_mode: Annotated[
        str, typer.Option("--compile", metavar="auto|on|off", help="auto compiles where that saves time.")
    ] = "auto",
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler to run on, or local for every GPU here.")
    ] = None,
    calibration: CalibrationFile = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the sweep and print its size, time and disk.")
    ] = False,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Run a sweep, or resume it, and print its Pareto front."""
    try:
        from explorer.api.sweeps import run_sweep
        from explorer.runner.chunks import Job
        from explorer.sweep.stored import open_sweep

        resolved, folder = open_sweep(sweep, out, calibration, trust_code)
        job = Job(resolved, device, compile_mode)
        if dry_run:
            return _print_plan(job, folder, as_json=as_json)
        with working("run", "designs") as progress:
            record = run_sweep(job, folder, cluster, progress)
        tell(str(progress))
    except KeyboardInterrupt:
        again = ["archsweep", "run", sweep] + ["--out", str(out)] * (out is not None)
        again += ["--device", device] * (device != "auto") + ["--compile", compile_mode] * (compile_mode != "auto")
        again += ["--cluster", str(cluster)] * (cluster is not None)
        again += ["--calibration", str(calibration)] * (calibration is not None) + ["--trust-code"] * trust_code
        tell(f"Interrupted. Finished parts are kept. To resume: {shlex.join(again)}")
        raise
    return _print_outcome(record, as_json=as_json)


def _print_plan(job: Job, folder: Path, *, as_json: bool) -> None:
    from rich.filesize import decimal

    from explorer.runner.forecast import forecast

    sweep, needs = job.sweep, forecast(job, folder)
    for warning in sweep.warnings:
        tell(warning)
    spaces = [
        {"preset": space.scenario.preset.name, "designs": share, "axes": [axis.knob.name for axis in space.axes]}
        for space, share in zip(sweep.spaces, sweep.shares, strict=True)
    ]
    if as_json:
        plan = {"name": sweep.name, "path": folder, "method": sweep.method, "designs": sweep.size, "spaces": spaces}
        print_json(plan | {"keep": sweep.keep} | needs._asdict())
        return
    say(f"{sweep.name}: {sweep.size:,} designs by {sweep.method}, into {folder}")
    for space, share in zip(sweep.spaces, sweep.shares, strict=True):
        axes = ", ".join(axis.knob.name for axis in space.axes) or "nothing"
        say(f"  {space.scenario.preset.name}: {share:,} designs, varying {axes}")
    where = "a GPU" if needs.device == "cuda" else f"{needs.processes} core{'s' * (needs.processes > 1)}"
    say(f"time: about {_duration(needs.estimated_s)} here, on {where}")
    disk, free = decimal(needs.estimated_disk_bytes), decimal(needs.free_disk_bytes)
    say(f'disk: about {disk} with keep = "{sweep.keep}", of {free} free')
    if needs.estimated_disk_bytes > needs.free_disk_bytes:
        say('That will not fit. Set keep = "front" or "feasible", or give an --out on another disk.')
    say("These come from a small sample. Nothing was written.")


def _duration(seconds: float) -> str:
    for unit, unit_s in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * unit_s:
            return f"{seconds / unit_s:,.1f} {unit}"
    return f"{max(seconds, 1):.0f} s"


def _print_outcome(record: Record, *, as_json: bool) -> None:
    from explorer.analysis.diagnosis import why_empty
    from explorer.analysis.trust import trust_in

    name, counts, store, front = record.sweep["name"], record.counts(), record.store, record.front
    why = None if len(front) else why_empty(record)
    files = {"designs": store.parts_path, "front": store.front_path, "picture": store.picture_path}
    files |= {"studies": store.studies_path} if store.studies_path.exists() else {}
    if as_json:
        outcome = {"name": name, "path": store.path, **counts._asdict(), "files": files}
        rows = list(result_rows(front))
        trust = trust_in(record, rows if len(record.objectives) == 1 else [], record.objectives)
        print_json(outcome | {"front": rows, "why_empty": why, "trust": trust})
        return
    summary = f"{name}: {counts.designs:,} designs, {counts.feasible:,} feasible"
    if record.sweep["constraints"]:
        summary += f", {counts.meeting_constraints:,} within the constraints"
    say(f"{summary}, {len(front):,} on the front", style="bold")
    if why:
        say(f"\n{why}")
    else:
        print_front(record, front, record.objectives, max_rows=ROWS_PER_FRONT)
    say()
    for role, path in files.items():
        say(f"{role:9}{path}")
    if not why:
        say(f"\nThe whole front: archsweep pareto {shlex.quote(str(store.path))}")
