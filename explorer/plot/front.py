"""The Pareto picture: the feasible designs, a front for each group, and the real chips."""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, LogNorm, Normalize, to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from explorer.plot.files import save_figure
from explorer.plot.framing import Points, Span, frame_of
from explorer.plot.labels import Label, place_labels
from explorer.plot.marks import (
    COLOURS,
    NEUTRAL_COLOUR,
    draw_bounds,
    draw_cloud,
    draw_fronts,
    draw_presets,
    family_styles,
    is_real_chip,
    legend_key,
)
from explorer.plot.scales import Scale


def draw_front(*, out: Path, **picture: Any) -> None:
    """Writes the `front_figure` of these arguments."""
    save_figure(lambda: front_figure(**picture), out)


def front_figure(
    *,
    cloud: pd.DataFrame,
    front: pd.DataFrame,
    real_chips: pd.DataFrame,
    x: str,
    y: str,
    group_by: Sequence[str],
    title: str,
    units: Mapping[str, str],
    note: str = "",
    shade: str | None = None,
    shades_cloud: bool = False,
    settings: Sequence[str] = (),
    bounds: Mapping[str, Sequence[float]] | None = None,
    limits: Sequence[Span | None] = (None, None),
    frames_front: bool = True,
    named: pd.DataFrame | None = None,
) -> Figure:
    """Each frame holds x, y, `family` and `preset`; `cloud` also `meets_constraints`, and the others `group_by`.

    `shade` is a column that colours the front, and with `shades_cloud` the other designs too. `settings` are columns
    of `real_chips` that tell one chip's marks apart. `bounds` are the constraints' limits by column, `limits` the ends
    of each axis where the user gave them, and `named` the designs to label with their `design_id`.
    """
    frames = [frame for frame in (cloud, front, real_chips) if not frame.empty]
    across, up = (Scale.fit(name, units.get(name, ""), frames) for name in (x, y))
    split_by = [name for name in group_by if name != "family"]
    designs = _points(cloud, across, up, lambda rows: rows["meets_constraints"].fillna(False).astype(bool))
    best = _points(front, across, up, lambda rows: _group_names(rows, split_by))
    real_chips = real_chips.drop_duplicates(["preset", x, y], ignore_index=True)
    chips = _points(real_chips, across, up, lambda rows: _chip_names(rows, [*split_by, *settings]))
    chips["is_real"] = [is_real_chip(real_chips["preset"][place]) for place in chips.index]
    ids = _points(
        front.head(0) if named is None else named, across, up, lambda rows: "#" + rows["design_id"].astype(str)
    )
    cuts = [(bounds or {}).get(name, ()) for name in (x, y)]
    if frames_front and not best.empty:
        framed = frame_of(_xy(best, ids), _xy(designs[designs["tag"].astype(bool)]), _xy(chips), cuts)
        limits = [given or span for given, span in zip(limits, framed, strict=True)]
    across, up = (scale.between(*span) if span else scale for scale, span in zip((across, up), limits, strict=True))
    if outside := list(dict.fromkeys(chips.drop(_inside(chips, limits).index)["tag"].str.replace("\n", " "))):
        note = f"{note}\nPresets outside the frame: {'; '.join(outside)}.".strip()
    if far := [
        f"{name} {value:g}"
        for name, values, span in zip((x, y), cuts, limits, strict=True)
        for value in values
        if span and not span[0] <= value <= span[1]
    ]:
        note = f"{note}\nLimits outside the frame: {'; '.join(far)}.".strip()
    chips, ids = _inside(chips, limits), _inside(ids, limits)
    styles = family_styles({*designs["family"], *best["family"], *chips["family"]})

    figure = Figure(figsize=(9, 6), dpi=150, layout="constrained")
    axes = figure.add_subplot(xscale=across.name, yscale=up.name)
    across.format_axis(axes.xaxis)
    up.format_axis(axes.yaxis)
    axes.set_title(textwrap.fill(title, 80, max_lines=3), loc="left", fontweight="bold")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="0.92", linewidth=0.7)
    axes.set_axisbelow(True)
    if note:
        lines = [textwrap.fill(line, 115, max_lines=4) for line in note.splitlines()[:16]]
        figure.supxlabel("\n".join(lines), x=0.01, ha="left", fontsize=9, color="0.25")

    # With one family, colour is free to tell its groups apart.
    colour_groups = best["family"].nunique() == 1 and best["tag"].nunique() > 1
    by_system = "preset" in split_by and best["tag"].nunique() > 1  # one colour to a system, whatever its family
    shaded = [(best, front), *[(designs, cloud)] * shades_cloud]
    shade_key: list[Line2D] = []
    if shade and any(len(points) for points, _ in shaded):
        # Colour now has another job, and shape alone tells families apart.
        colour_groups = by_system = False
        styles = {name: style._replace(colour=NEUTRAL_COLOUR) for name, style in styles.items()}
        # The scale spans the designs that matter: those in the frame that meet the constraints.
        telling = [
            front.iloc[best.index],
            *[cloud.iloc[_inside(designs, limits).query("tag == True").index]] * shades_cloud,
        ]
        paint, shade_key = _shades(figure, Scale.fit(shade, units.get(shade, ""), telling), telling)
        for points, rows in shaded:
            points["colour"] = paint(rows.iloc[points.index])
    if by_system and front["preset"].nunique() == 1:  # the next column then says which system it is
        split_by = [each for each in split_by if each != "preset"]
    in_colour = (
        (["preset"] if "preset" in split_by else split_by[:1]) if by_system else split_by if colour_groups else []
    )
    for name, columns in (("hue", in_colour), ("tag", [each for each in split_by if each not in in_colour])):
        best[name] = _group_names(front.iloc[best.index], columns) if len(best) else []
    grey = bool(in_colour) or "colour" in best
    key = [legend_key(name, style.marker, NEUTRAL_COLOUR if grey else style.colour) for name, style in styles.items()]
    key += shade_key
    key += draw_fronts(axes, best, styles, (x, y), by_family="family" in group_by, curves=by_system)
    key += draw_cloud(axes, designs, styles, grey=grey)
    axes.set(**{name: span for name, span in zip(("xlim", "ylim"), limits, strict=True) if span})
    key += draw_bounds(axes, cuts)
    if not chips.empty:
        colours = chips["family"].map(lambda family: "white" if grey else styles[family].colour)
        key += draw_presets(axes, chips, colours)
    if key:
        axes.legend(handles=key, loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, fontsize=9)
    else:
        axes.set(xticks=[], yticks=[])
        axes.text(0.5, 0.5, "No design to draw", transform=axes.transAxes, ha="center", color=NEUTRAL_COLOUR)

    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    names = [Label(*chip) for chip in zip(chips["tag"], chips["x"], chips["y"], strict=True)]
    names += [
        Label(text, across_at, up_at, in_crowd=True)
        for text, across_at, up_at in zip(ids["tag"], ids["x"], ids["y"], strict=True)
    ]
    place_labels(axes, names, avoid=best[["x", "y"]].to_numpy(float))
    return figure


def _shades(
    figure: Figure, scale: Scale, telling: Sequence[pd.DataFrame]
) -> tuple[Callable[[pd.DataFrame], list[str]], list[Line2D]]:
    """What gives rows their colours, and the legend's keys for words. For numbers, this adds a bar to the figure."""
    values, key = np.concatenate([scale.positions(rows) for rows in telling]), []
    if scale.words or np.isnan(values).all():
        count = max(len(scale.words), 1)
        palette = ListedColormap(COLOURS[:count]) if count <= len(COLOURS) else colormaps["turbo"]
        shades = ScalarMappable(Normalize(-0.5, count - 0.5), palette)
        colours = shades.to_rgba(np.arange(count))
        key = [legend_key(f"{scale.column} = {word}", "o", to_hex(colours[n])) for n, word in enumerate(scale.words)]
    else:
        norm = (LogNorm if scale.name == "log" else Normalize)(np.nanmin(values), np.nanmax(values))
        shades = ScalarMappable(norm, "viridis")  # even in lightness, so it survives colour blindness and grey print
        bar = figure.colorbar(shades, ax=figure.axes[0], location="bottom", shrink=0.6, aspect=30)
        scale.format_axis(bar.ax.xaxis)
    shades.set_cmap(shades.get_cmap().with_extremes(bad="0.6"))  # a design that lacks the column
    return lambda rows: [to_hex(colour) for colour in shades.to_rgba(scale.positions(rows))], key


def _xy(*frames: pd.DataFrame) -> Points:
    return np.concatenate([points[["x", "y"]].to_numpy(float) for points in frames])


def _inside(points: pd.DataFrame, limits: Sequence[Span | None]) -> pd.DataFrame:
    for name, span in zip("xy", limits, strict=True):
        points = points[points[name].between(*span)] if span else points
    return points


def _points(frame: pd.DataFrame, across: Scale, up: Scale, tag: Callable[[pd.DataFrame], ArrayLike]) -> pd.DataFrame:
    """The rows that can be drawn, under fixed names that no user's column can collide with."""
    if frame.empty:
        return pd.DataFrame(columns=["x", "y", "family", "tag"])
    points = pd.DataFrame({"x": across.positions(frame), "y": up.positions(frame), "tag": np.asarray(tag(frame))})
    points["family"] = frame["family"].astype(str).to_numpy()
    return points[points["x"].abs().lt(np.inf) & points["y"].abs().lt(np.inf)]


def _pair(name: str, value: object) -> str:
    if value is None or value != value:  # the column does not apply to these designs
        return f"no {name}"
    return f"{name} = {value:.10g}" if isinstance(value, float) else f"{name} = {value}"


def _group_names(rows: pd.DataFrame, columns: list[str]) -> list[str]:
    return [", ".join(map(_pair, columns, values)) for values in rows[columns].to_numpy(object)]


def _chip_names(rows: pd.DataFrame, columns: list[str]) -> list[str]:
    """A chip may be marked several times. Each mark then gives values that most others lack, until it stands alone."""
    names = []
    for mark in rows.to_dict("records"):
        same_chip = rows[rows["preset"] == mark["preset"]]
        own, alike = [], same_chip
        for name in dict.fromkeys(columns):
            agrees = same_chip[name].eq(mark[name]) | (same_chip[name].isna() & pd.isna(mark[name]))
            if agrees.mean() <= 0.5 and not agrees[alike.index].all():
                own.append(name)
                alike = alike[agrees[alike.index]]
        names.append("\n".join([mark["preset"], *(_pair(name, mark[name]) for name in own)]))
    return names
