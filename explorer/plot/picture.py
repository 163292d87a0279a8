"""Gathers what a run's Pareto picture shows, in bounded memory."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from explorer.analysis.diagnosis import why_empty
from explorer.inputs.errors import one_of, refusal
from explorer.plot.files import FORMATS
from explorer.plot.framing import Span
from explorer.plot.front import draw_front
from explorer.results.bounds import bounds_of
from explorer.results.front import evenly_spaced
from explorer.results.objectives import find_column, find_number_column
from explorer.results.pair_fronts import objective_of
from explorer.results.record import Record
from explorer.results.sql import quoted, select

MAX_CLOUD_DESIGNS = 50_000
MAX_LABELS, MAX_LABELS_PER_GROUP, MAX_ASKED_LABELS = 12, 6, 100


class View(NamedTuple):
    """As `Run.plot` takes it."""

    x: str | None = None
    y: str | None = None
    color: str | None = None
    xlim: Span | None = None
    ylim: Span | None = None
    frame: str = "front"
    labels: Sequence[int] | None = None


def draw_run(record: Record, view: View, out: Path | None) -> Path:
    x, y = _choose_axes(record, view.x, view.y)
    color = view.color and find_column(view.color, record.is_number, "color")
    frame = one_of(view.frame, ("front", "all"), what="frame")
    limits = (_checked(view.xlim, "xlim"), _checked(view.ylim, "ylim"))
    if out is None:
        # Another view must not replace the run's own picture.
        is_custom = any(limits) or frame == "all" or view.labels is not None
        extras = [color] * bool(color) + ["view"] * is_custom
        is_usual = (x, y) == _choose_axes(record, None, None) and not extras
        name = "-".join(map(str, ["pareto", x, y, *extras]))
        out = record.store.picture_path if is_usual else record.store.path / f"{name}.png"
    one_of(out.suffix.removeprefix("."), FORMATS, what="picture format", place=str(out))

    ranked = [objective.column for objective in record.objectives]
    shade = color or next((name for name in ranked if name not in (x, y) and {x, y} < set(ranked)), None)
    shown = list(dict.fromkeys([x, y, shade or x, "design_id", "family", "preset", *record.group_by]))
    drawable = f"feasible AND {quoted(x)} IS NOT NULL AND {quoted(y)} IS NOT NULL"
    for column, span in zip((x, y), limits, strict=True):
        drawable += f" AND {quoted(column)} BETWEEN {span[0]!r} AND {span[1]!r}" if span else ""
    cloud = _sample(record, list(dict.fromkeys([*shown, "meets_constraints"])), drawable)
    front, note = _front_of(record, x, y)
    if cloud.empty and not front.empty:
        cause = "inside those limits. They are in the columns' own units" if any(limits) else "Choose other columns"
        raise refusal(
            str(record.store.path), f"no feasible design has both {x} and {y}{'.' * (not any(limits))} {cause}."
        )
    real_chips = record.real_chips()
    if lacking := len(front) - len(front.dropna(subset=[x, y])):
        note += f"\n{lacking:,} of the front's {len(front):,} designs lack {x} or {y}, and are not drawn."
    draw_front(
        cloud=cloud,
        front=front[shown].dropna(subset=[x, y]),
        real_chips=real_chips[real_chips["feasible"]].dropna(subset=[x, y]),
        x=x,
        y=y,
        group_by=record.group_by,
        title=record.sweep["name"],
        units=record.units,
        out=out,
        shade=shade,
        shades_cloud=bool(color),
        settings=record.varied_settings,
        note=note.strip(),
        bounds=bounds_of(record.sweep["constraints"]),
        limits=limits,
        frames_front=frame == "front",
        named=_named(record, front, view.labels, x, y),
    )
    return out


def _front_of(record: Record, x: str, y: str) -> tuple[pd.DataFrame, str]:
    """That of the axes, unless they are the sweep's own or one is better neither way. Also a note that says which."""
    if not len(record.front):
        return record.front.to_pandas(), why_empty(record)
    if {x, y} <= {*_choose_axes(record, None, None), *(objective.column for objective in record.objectives)}:
        return record.front.to_pandas(), ""
    own, objectives = ", ".join(map(str, record.objectives)), [objective_of(record, name) for name in (x, y)]
    ranked = list(dict.fromkeys(filter(None, objectives)))
    if not all(objectives) or record.sweep.get("keep") == "front" or not len(front := record.rank(ranked)):
        return record.front.to_pandas(), f"The marked front is the sweep's own ({own}), not that of these axes."
    return (
        front.to_pandas(),
        f"The marked front is that of these axes ({', '.join(map(str, ranked))}), not the sweep's.",
    )


def _checked(span: Span | None, name: str) -> Span | None:
    if span is None:
        return None
    try:
        low, high = map(float, span)
    except (TypeError, ValueError):
        low = high = math.nan
    if not -math.inf < low < high < math.inf:
        raise refusal(name, f"give two numbers, the lower first, not {span}.")
    return low, high


def _named(record: Record, front: pd.DataFrame, ids: Sequence[int] | None, x: str, y: str) -> pd.DataFrame:
    """The designs to label: those asked for, or else a few of each group's front, from end to end."""
    if ids is None:
        drawn = front.dropna(subset=[x, y])
        groups = [rows for _, rows in drawn.groupby(record.group_by, dropna=False)] if record.group_by else [drawn]
        each = min(MAX_LABELS // max(len(groups), 1), MAX_LABELS_PER_GROUP)
        return pd.concat([drawn.head(0), *(rows.iloc[evenly_spaced(len(rows), each)] for rows in groups)])
    if len(ids) > MAX_ASKED_LABELS:
        raise refusal("labels", f"a picture names at most {MAX_ASKED_LABELS} designs.")
    rows: pd.DataFrame = record.rows([i for i in ids if 0 <= i < record.manifest["designs"]]).to_pandas()
    rows = rows.dropna(subset=[x, y])
    if missing := sorted(set(ids) - set(rows["design_id"])):
        raise refusal(str(record.store.path), f"it holds no design {missing[0]} with both {x} and {y}.")
    return rows


def _sample(record: Record, columns: list[str], condition: str) -> pd.DataFrame:
    """The designs of least hash. A loose bound on the hash spares sorting all of them."""
    with select(record.store, f"SELECT count(*) FROM designs WHERE {condition}") as result:
        share = 2 * MAX_CLOUD_DESIGNS / max(1, result.fetchall()[0][0])
    sql = (
        f"SELECT {', '.join(map(quoted, columns))} FROM designs WHERE {condition} "
        f"AND hash(design_id) <= {share} * 2 ** 64 ORDER BY hash(design_id) LIMIT {MAX_CLOUD_DESIGNS}"
    )
    with select(record.store, sql) as result:
        sample: pd.DataFrame = result.to_arrow_table().to_pandas()
    return sample


def _choose_axes(record: Record, x: str | None, y: str | None) -> tuple[str, str]:
    """The columns asked for, then the objectives, then what a lone objective is usually traded against."""
    x, y = (name and find_number_column(name, record.is_number) for name in (x, y))
    spare = [objective.column for objective in record.objectives]
    spare += ["latency_s", "cost_usd"] if "cost_usd" in spare else ["cost_usd", "latency_s"]
    x = x or next(name for name in spare if name != y)
    return x, y or next(name for name in spare if name != x)
