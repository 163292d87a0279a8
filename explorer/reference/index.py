"""What `list` and `knobs` print, from the declarations. That of all shipped names is stored, so they need no torch."""

import json
from typing import Any

from archmodels.presets import PRESETS
from archmodels.software.profile import PROFILES
from archmodels.workloads.catalog import WORKLOADS
from explorer.catalog.knob_groups import GROUPS, listing_of


def index() -> str:
    """JSON, with a line for each entry. Owners that declare a knob alike share its entry."""
    declared: dict[str, int] = {}
    owners: list[Any] = []
    for listing in (*map(listing_of, PRESETS.values()), *map(listing_of, WORKLOADS.values())):
        entries = (json.dumps([knob | {"value": None}, knob["name"] in listing.usual]) for knob in listing.knobs)
        places = [declared.setdefault(entry, len(declared)) for entry in entries]
        owners.append([listing.name, listing.summary, places, [knob["value"] for knob in listing.knobs]])
    tables = {
        "presets": [
            {"name": each.name, "family": each.family.name, "summary": each.summary} for each in PRESETS.values()
        ],
        "workloads": [{"name": each.name, "summary": each.summary} for each in WORKLOADS.values()],
        "software": [{"name": each.name, "summary": each.summary} for each in PROFILES.values()],
        "groups": GROUPS,
        "knobs": map(json.loads, declared),
        "owners": owners,
    }
    lines = {name: ",\n".join(json.dumps(row, separators=(",", ":")) for row in rows) for name, rows in tables.items()}
    return "{" + ",\n".join(f'"{name}":[\n{rows}]' for name, rows in lines.items()) + "}\n"
