"""The command that runs a sweep."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

import explorer
from explorer.cli.options import (
    CalibrationFile,
    Json,
    TrustCode,
)
from explorer.cli.output import tell
from explorer.cli.tables import print_answer
from explorer.progress import working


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
    given: dict[str, Any] = {"device": device, "compile": compile_mode, "calibration": calibration}
    try:
        with working("run", "designs") as progress:
            if dry_run:
                found = explorer.forecast(sweep, out, trust_code=trust_code, **given)
            else:
                found = explorer.run(
                    sweep, out, cluster=cluster, progress=progress, trust_code=trust_code, **given
                ).summary()
    except KeyboardInterrupt:
        again = ["archsweep", "run", sweep] + ["--out", str(out)] * (out is not None)
        again += ["--device", device] * (device != "auto") + ["--compile", compile_mode] * (compile_mode != "auto")
        again += ["--cluster", str(cluster)] * (cluster is not None)
        again += ["--calibration", str(calibration)] * (calibration is not None) + ["--trust-code"] * trust_code
        tell(f"Interrupted. Finished parts are kept. To resume: {shlex.join(again)}")
        raise
    if not dry_run:
        tell(str(progress))
    print_answer(found.page, found, as_json)
