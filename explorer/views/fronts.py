"""A front as tables for people: one for each group and family, with only the knobs that tell its designs apart."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from explorer.analysis.trust import bottleneck_note, near_note, trust_in
from explorer.catalog.units import cell, with_named_dram
from explorer.results.front import evenly_spaced
from explorer.results.objectives import Objective
from explorer.results.record import Record
from explorer.views.page import Page

MAX_TABLES = 24


def show_front(
    page: Page,
    record: Record,
    front: pa.Table,
    objectives: Sequence[Objective],
    *,
    max_rows: int,
    added: Sequence[str] = (),
    where: str | None = None,
    within: float | None = None,
) -> None:
    """A table of one design is a winner, whose rivals are those that pass `where`.

    `within` says that each was picked, by the last objective, from those that near the best in the others.
    """
    ranked = [objective.column for objective in objectives]
    # Families share few knobs, so each has its own table even where they share a front.
    split_by = record.group_by
    if "family" not in split_by and (not split_by or len(front["family"].unique()) > 1):
        split_by = [*split_by, "family"]
    telling = [name for name in (*record.sweep["columns"], *record.varied) if name not in (*ranked, *split_by)]
    chosen = {*record.sweep["columns"], *(name for names in record.swept.values() for name in names)}
    tables: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for row in front.to_pylist():
        tables[", ".join(f"no {name}" if row[name] is None else f"{name} = {row[name]}" for name in split_by)].append(
            row
        )

    printed, near_in = dict(list(tables.items())[:MAX_TABLES]), objectives if within is None else objectives[:-1]
    winners = {title: rows[0] for title, rows in printed.items() if len(rows) == 1}
    verdicts = dict(zip(winners, trust_in(record, list(winners.values()), near_in, where, within), strict=True))
    for title, rows in printed.items():
        rows.sort(key=lambda row: objectives[0].sign * row[ranked[0]])
        shown = [rows[place] for place in evenly_spaced(len(rows), max_rows)]
        count = f"{len(shown)} of {len(rows):,}, from end to end" if len(shown) < len(rows) else f"{len(rows):,}"
        page.heading(f"{title} ({count})")
        unused = [name for name in record.varied if all(_is_of_another_memory(name, row) for row in rows)]
        present = [name for name in telling if name not in unused and _tells_something(name, rows, name in chosen)]
        shared = [name for name in present if len(rows) > 1 and len({row[name] for row in rows}) == 1]
        presets = ["preset"] if len({row["preset"] for row in rows}) > 1 else []
        differing = [name for name in present if name not in shared]
        columns = ["design_id", *ranked, *added, "bottleneck", *presets, *differing]
        page.table(list(map(with_named_dram, shown)), list(dict.fromkeys(columns)), unfolded=1 + len(ranked))
        if shared:
            page.wrap("All have " + " ".join(f"{name}={cell(rows[0][name])}" for name in shared))
        if title in winners:
            page.wrap(near_note(record, rows[0], verdicts[title], near_in))
        page.wrap(bottleneck_note(rows))
    if len(tables) > MAX_TABLES:
        page.say(f"\n{len(tables) - MAX_TABLES:,} more groups are not shown. `pareto` with --csv or --json prints all.")


def _tells_something(name: str, rows: Sequence[dict[str, Any]], is_swept: bool) -> bool:
    """A knob left to `auto` says nothing where it splits nothing, does not apply or follows the tensor group."""
    values = [row[name] for row in rows]
    if is_swept:
        return any(value is not None for value in values)
    if name == "expert_tensor_parallel" and values == [row["tensor_parallel"] for row in rows]:
        return False
    return any(value not in (None, 1, "auto") for value in values)


def _is_of_another_memory(knob: str, row: dict[str, Any]) -> bool:
    """HBM ignores the dram_ knobs, and every other kind of memory ignores the hbm_ ones."""
    return knob.startswith("dram_" if row.get("memory_kind", "hbm") == "hbm" else "hbm_")
