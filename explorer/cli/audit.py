"""The command that checks a family for what a search would exploit."""

import typer

from explorer.cli.options import CalibrationFile, Json, Preset
from explorer.cli.output import print_json, print_wrapped, say
from explorer.progress import working

HAS_FAULTS = 1


def audit(preset: Preset, calibration: CalibrationFile = None, as_json: Json = False) -> None:
    """Check a chip's family against the laws of any machine, for knobs that are free, and for cliffs."""
    from explorer.analysis.audit import audit_preset
    from explorer.catalog.calibration import read_calibration
    from explorer.catalog.preset_file import find_preset

    with working("audit", "designs") as progress:
        found = audit_preset(read_calibration(calibration).apply(find_preset(preset)), progress)
    if as_json:
        print_json(found._asdict() | {"ok": not found.faults, "faults": [each._asdict() for each in found.faults]})
    else:
        say(
            f"{found.preset} ({found.family}): {found.designs:,} designs, of which {found.feasible:,} ran", style="bold"
        )
        for knob, price in found.unpriced.items():
            print_wrapped(f"{knob} has a price that no column shows: {price}.", indent="")
        for fault in found.faults:
            print_wrapped(f"{fault.check}: {fault.text}", indent="")
        count = len(found.faults)
        say(
            f"{count} fault{'s' * (count > 1)}."
            if count
            else "No law is broken, no knob is free, and none has a cliff."
        )
    if found.faults:
        raise typer.Exit(HAS_FAULTS)
