"""Puts a report's content, its scripts and plotly.js into one file."""

import base64
import gzip
import html
import json
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from plotly.offline import get_plotlyjs

from explorer.inputs.errors import refusal
from explorer.inputs.paths import write_output
from explorer.report.content import content_of
from explorer.results.record import Record

BUDGET_S = 18.0
SCRIPTS = ("common", "details", "axes", "marks", "groups", "traces", "pareto", "table", "knobs", "outcome", "main")


def write_report(record: Record, out: Path | None, budget_s: float | None = None) -> Path:
    """No analysis is begun after `budget_s`, and the page says what that left out."""
    out = record.store.path / "report.html" if out is None else out
    if out.suffix.lower() not in (".html", ".htm"):
        raise refusal(str(out), "a report's name must end in .html")
    budget_s = BUDGET_S if budget_s is None else budget_s
    if not budget_s >= 0:
        raise refusal("budget", f"give 0 or more seconds, not {budget_s:g}.")
    write_output(out, _page(content_of(record, budget_s)))
    return out


def _page(content: Mapping[str, Any]) -> str:
    def asset(name: str) -> str:
        return (files(__package__) / name).read_text(encoding="utf-8")

    # In base64, nothing that a user wrote can end its element.
    packed = gzip.compress(json.dumps(content, allow_nan=False, separators=(",", ":")).encode(), 6, mtime=0)
    return Template(asset("page.html")).substitute(
        title=html.escape(content["name"]),
        style=asset("page.css"),
        content=base64.b64encode(packed).decode(),
        plotly=get_plotlyjs(),
        script="\n".join(asset(f"{name}.js") for name in SCRIPTS),
    )
