"""What there is to choose from. Nothing that is shipped needs the models to be loaded."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from explorer.api.answers import Entries
from explorer.catalog.shipped import shipped, shipped_listing, shipped_sweeps
from explorer.inputs.errors import one_of
from explorer.inputs.paths import PathLike
from explorer.views.catalog import knobs_page, names_page


def _sweeps() -> list[dict[str, Any]]:
    # A shipped sweep opens with a comment: the question that it answers.
    return [
        {"name": name, "summary": path.read_text(encoding="utf-8").splitlines()[0].lstrip("# "), "path": str(path)}
        for name, path in shipped_sweeps().items()
    ]


def _metrics() -> list[dict[str, Any]]:
    from archmodels.metrics import METRICS

    return [{"name": m.name, "unit": m.unit, "better": m.better, "meaning": m.meaning} for m in METRICS.values()]


LISTS: dict[str, Callable[[], list[dict[str, Any]]]] = {
    name: partial(shipped, name) for name in ("presets", "workloads", "software")
}
LISTS |= {"sweeps": _sweeps, "metrics": _metrics}


def names(kind: str) -> Entries:
    """The shipped "presets", "workloads", "software" profiles, "sweeps" or "metrics"."""
    entries = LISTS[one_of(kind, LISTS, what="list")]()
    return Entries(entries, names_page(entries))


def knobs(owner: PathLike, /, *, every: bool = False) -> Entries:
    """All the knobs of a preset or a workload. It shows those that are usually swept, or `every` one."""
    name = os.fspath(owner)
    if not (listing := shipped_listing(name)) or Path(name).exists():
        from explorer.catalog.knob_groups import listing_of
        from explorer.catalog.lookup import find_owner

        listing = listing_of(find_owner(name))
    return Entries(listing.knobs, knobs_page(listing, name, every=every))
