"""Checks of the models that need no measurement."""

from collections.abc import Callable

from archmodels.workloads.operators import Workload
from explorer.analysis.audit import audit_preset
from explorer.analysis.timeline import executed_slices, timeline_path, write_timeline
from explorer.analysis.verify import Verified, verify_design
from explorer.api.answers import Facts
from explorer.catalog.calibration import read_calibration
from explorer.catalog.preset_file import find_preset
from explorer.engine.evaluator import cpu_by_default
from explorer.inputs.paths import PathLike
from explorer.progress import working
from explorer.views.verification import audit_page, verification_page


def verify(
    preset: str,
    workload: PathLike | Workload,
    /,
    *,
    timeline: PathLike | None = None,
    calibration: PathLike | None = None,
    **knobs: object,
) -> Facts:
    """Runs one design's schedules on real tensors, and simulates its serving. `ok` says whether the models agree.

    `timeline` is a file to write for Perfetto. Each knob takes one value.
    """
    return verified(lambda: verify_design(preset, workload, knobs, read_calibration(calibration)), timeline)


@working("verify")
@cpu_by_default()
def verified(check: Callable[[], Verified], timeline: PathLike | None) -> Facts:
    path = timeline_path(timeline)
    report, tracks = check()
    page = verification_page(report)
    if path:
        write_timeline({"chip": executed_slices(tracks)}, path)
        page.warnings.append(f"Wrote {path}. Open it at ui.perfetto.dev")
    return Facts(report, page)


@cpu_by_default()
def audit(preset: str, /, *, calibration: PathLike | None = None) -> Facts:
    """Checks a preset's family against the laws of any machine, for knobs that are free, and for cliffs."""
    with working("audit", "designs") as progress:
        found = audit_preset(read_calibration(calibration).apply(find_preset(preset)), progress)
    faults = [each._asdict() for each in found.faults]
    return Facts(found._asdict() | {"ok": not faults, "faults": faults}, audit_page(found))
