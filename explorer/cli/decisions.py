"""Commands about chosen designs: why one is as it is, how several differ, and keeping one."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

import explorer
from explorer.catalog.shipped import is_shipped_preset
from explorer.cli.options import (
    CalibrationFile,
    Json,
    Objectives,
    RunFolder,
    Settings,
    Timeline,
    TrustCode,
    read_settings,
)
from explorer.cli.tables import print_answer
from explorer.inputs.errors import InputError
from explorer.inputs.paths import user_path
from explorer.progress import working


def explain(
    first: Annotated[str, typer.Argument(metavar="DIR|PRESET", help="A run's folder, or a chip.")],
    second: Annotated[str, typer.Argument(metavar="DESIGN_ID|WORKLOAD", help="One of its designs, or a model.")],
    settings: Settings = None,
    objectives: Objectives = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The roofline: a png, svg or pdf.  [default: in DIR or results]")
    ] = None,
    timeline: Timeline = None,
    calibration: CalibrationFile = None,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Show where a design's time, energy and money go, and what a step in each knob would change."""
    in_run = _is_run(first, second)
    stem = re.sub(r"[^\w.]+", "-", second if in_run else f"{Path(first).name}-{Path(second).name}")
    picture = out or Path(first if in_run else "results") / f"roofline-{stem[:200]}.png"
    with working("explain"):
        if in_run:
            run = _open(first, settings, calibration, trust_code)
            found = run.explain(second, objectives=objectives, out=picture, timeline=timeline)
        else:
            given = read_settings(settings, explorer.explain)
            given.update(objectives=objectives, out=picture, timeline=timeline, calibration=calibration)
            found = explorer.explain(first, second, **given)
    print_answer(found.page, found.details[0], as_json)


def compare(
    arguments: Annotated[
        list[str], typer.Argument(metavar="DIR DIR | DIR DESIGN_ID|PRESET ... | PRESET ... WORKLOAD [KNOB=VALUE ...]")
    ],
    calibration: CalibrationFile = None,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Set designs of a run, or presets on a workload, side by side. Of two runs, show what moved on the front."""
    settings = [text for text in arguments if re.match(r"\w+=", text) and not user_path(text).is_dir()]
    names = [text for text in arguments if text not in settings]
    is_folder = [user_path(name).is_dir() for name in names]
    # Where just one is there, opening the other says what is wrong with it.
    are_runs = len(names) == 2 and (all(is_folder) or (any(is_folder) and "/" in names[is_folder.index(False)]))
    if len(names) < 3 and not are_runs:
        raise InputError(
            "compare takes two runs, as in `DIR DIR`, a run and two or more designs, as in `DIR 12 57 tpu-v4`, "
            "or two or more presets and a workload, as in `tpu-v4 h100 llama-3-8b`."
        )
    with working("compare"):
        if are_runs:
            before, after = (_open(name, settings, calibration, trust_code) for name in names)
            found = before.compare(after)
        elif _is_run(names[0], names[1]):
            found = _open(names[0], settings, calibration, trust_code).compare(*names[1:])
        else:
            given = read_settings(settings, explorer.compare)
            found = explorer.compare(names[:-1], names[-1], calibration=calibration, **given)
    print_answer(found.page, found.details, as_json)


def save(
    folder: RunFolder,
    design_id: Annotated[str, typer.Argument(metavar="DESIGN_ID")],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="[default: DIR/design-ID.toml]")] = None,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Save a run's design as a preset file, which goes wherever a preset's name does."""
    saved = explorer.load(folder, trust_code=trust_code).save(design_id, out)
    print_answer(saved.page, saved, as_json)


def _is_run(first: str, second: str) -> bool:
    """A folder may have a preset's name, and then a design's id tells which is meant."""
    return second.isdigit() or (not is_shipped_preset(first) and user_path(first).is_dir())


def _open(folder: str, settings: Sequence[str] | None, calibration: Path | None, trust_code: bool) -> "explorer.Run":
    if settings or calibration:
        raise InputError(f"a run's designs keep its knobs and calibration. To change one: archsweep save {folder} ID")
    return explorer.load(folder, trust_code=trust_code)
