"""The marks of a Pareto picture. Points come as frames of x, y, family and tag; each call returns its legend keys."""

import itertools
import math
import re
import textwrap
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.lines import Line2D
from matplotlib.typing import LineStyleType

from archmodels.metrics import METRICS
from explorer.catalog.shipped import shipped

COLOURS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")  # Okabe and Ito's
MARKERS = ("o", "s", "^", "D", "v", "P", "X")
DASHES: tuple[LineStyleType, ...] = ("-", "--", ":", "-.", (0, (8, 2)), (0, (6, 1.5, 1, 1.5, 1, 1.5)))
FAMILY_ORDER = ("tsp", "tpu", "davinci", "gpu", "systolic", "mesh")  # so that a family looks the same in every picture
REJECTED_COLOUR = "0.82"
NEUTRAL_COLOUR = "0.35"
BOUND_COLOUR = "#A50F15"
MAX_NAMED_GROUPS = 12
MAX_OUTLINED_POINTS = 1500  # the outlines of more would merge into black
MAX_CLOUD_POINTS = 60_000  # more add nothing that the eye can see


class MarkStyle(NamedTuple):
    colour: str
    marker: str


def family_styles(families: set[str]) -> dict[str, MarkStyle]:
    order = [*FAMILY_ORDER, *sorted(families.difference(FAMILY_ORDER))]
    every = zip(order, itertools.cycle(COLOURS), itertools.cycle(MARKERS))
    return {family: MarkStyle(colour, marker) for family, colour, marker in every if family in families}


def is_real_chip(preset: str) -> bool:
    """Any other preset is a user's file, which nobody need have built."""
    return any(entry["name"] == preset for entry in shipped("presets"))


def draw_presets(axes: Axes, chips: pd.DataFrame, colours: pd.Series) -> list[Line2D]:
    """Real chips as stars, and a user's own presets as hexagons."""
    key = []
    for is_real, label, marker, size_pt in ((True, "real chip", "*", 13.8), (False, "preset file", "h", 11)):
        if len(own := chips[chips["is_real"] == is_real]):
            shape: dict[str, Any] = {"s": size_pt**2, "marker": marker, "ec": "black"}
            axes.scatter(own["x"], own["y"], c=colours[own.index].tolist(), lw=0.8, zorder=3.5, **shape)
            # The outline again, on top: the mark is then seen in a dense front, and hides none of it.
            axes.scatter(own["x"], own["y"], fc="none", lw=1.1, zorder=5, **shape)
            key.append(legend_key(label, marker, "white", edge="black", size_pt=size_pt - 2))
    return key


def legend_key(label: str, marker: str, colour: str, *, edge: str = "white", size_pt: float = 8) -> Line2D:
    return Line2D([], [], label=label, linestyle="", marker=marker, ms=size_pt, color=colour, markeredgecolor=edge)


def draw_cloud(axes: Axes, designs: pd.DataFrame, styles: dict[str, MarkStyle], *, grey: bool) -> list[Line2D]:
    # Shuffled, or the last family would bury the others.
    designs = designs.sample(min(len(designs), MAX_CLOUD_POINTS), random_state=0)
    kept = designs[designs["tag"].astype(bool)]
    rejected = designs.drop(kept.index)
    crowding = max(len(designs), 1) ** 0.5
    size_pt2, alpha = np.clip(500 / crowding, 3, 16), np.clip(16 / crowding, 0.12, 0.4)
    dots: dict[str, Any] = {"s": size_pt2, "lw": 0, "rasterized": True}
    key = []
    if not kept.empty:
        colours = kept.get("colour", ["0.7" if grey else styles[family].colour for family in kept["family"]])
        axes.scatter(kept["x"], kept["y"], c=colours, alpha=alpha, zorder=2, **dots)
        key.append(legend_key("other design", ".", "0.55"))
    if not rejected.empty:
        axes.scatter(rejected["x"], rejected["y"], c=REJECTED_COLOUR, alpha=2.5 * alpha, zorder=1, **dots)
        key.append(legend_key("breaks a constraint", ".", REJECTED_COLOUR))
    return key


def draw_bounds(axes: Axes, bounds: Sequence[Sequence[float]]) -> list[Line2D]:
    """The constraints on each axis, where they fall inside the picture."""
    style: dict[str, Any] = {"color": BOUND_COLOUR, "linestyle": (0, (5, 3)), "linewidth": 1.1, "zorder": 2.5}
    ends = (axes.get_xlim(), axes.get_ylim())
    lines = [
        draw(value, **style)
        for draw, values, (low, high) in zip((axes.axvline, axes.axhline), bounds, ends, strict=True)
        for value in values
        if low <= value <= high
    ]
    return [Line2D([], [], label="constraint", **style)] if lines else []


def draw_fronts(
    axes: Axes,
    best: pd.DataFrame,
    styles: dict[str, MarkStyle],
    columns: tuple[str, str],
    *,
    by_family: bool,
    curves: bool,
) -> list[Line2D]:
    """A front's `hue` chooses its colour, where it has one, and its `tag` its dashes.

    `curves` joins the points directly: a system's operating points sample a smooth trade, and its steps would overlap.
    """
    hues, tags = (sorted(best[name].unique(), key=_natural_order) for name in ("hue", "tag"))
    if len(hues) <= len(COLOURS):
        palette = list(COLOURS)
    else:
        palette = [to_hex(colour) for colour in matplotlib.colormaps["viridis"](np.linspace(0, 0.9, len(hues)))]
    colour_of, dashes_of = dict(zip(hues, palette, strict=False)), dict(zip(tags, itertools.cycle(DASHES)))
    for hue, tag in itertools.product(hues, tags):
        rows = best[(best["hue"] == hue) & (best["tag"] == tag)]
        colours = {family: colour_of[hue] if hue else style.colour for family, style in styles.items()}
        for family, points in rows.groupby("family"):
            colour, marker = colours[str(family)], styles[str(family)].marker
            shades, dense = points.get("colour", colour), len(best) > MAX_OUTLINED_POINTS
            style: dict[str, Any] = {"s": 9, "lw": 0, "rasterized": True} if dense else {"s": 22, "lw": 0.3}
            axes.scatter(points["x"], points["y"], c=shades, marker=marker, ec="0.15", zorder=4, **style)
        for points in [part for _, part in rows.groupby("family")] if by_family else [rows]:
            steps = points.drop_duplicates(["x", "y"]).sort_values("x")
            if corner := _step_corner(steps, *columns):
                shared = hue or steps["family"].nunique() == 1
                colour = colours[steps["family"].iloc[0]] if shared else NEUTRAL_COLOUR
                joins = "default" if curves else f"steps-{corner}"
                axes.plot(steps["x"], steps["y"], drawstyle=joins, color=colour, ls=dashes_of[tag], lw=1.4, zorder=3)

    def keys(names: list[str], style_of: Callable[[str], dict[str, Any]]) -> list[Line2D]:
        # Too many to name: an even sample shows how the colours run.
        shown = names[:: max(math.ceil(len(names) / MAX_NAMED_GROUPS), 1)]
        return [Line2D([], [], label=_folded(name) or "Pareto front", **style_of(name)) for name in shown]

    key = keys([hue for hue in hues if hue], lambda hue: {"color": colour_of[hue]})
    if axes.lines and (any(tags) or not key):
        key += keys(tags, lambda tag: {"color": NEUTRAL_COLOUR, "linestyle": dashes_of[tag]})
    return key


def _folded(name: str) -> str:
    """Between its pairs where it can be, and not within one."""
    return "\n".join(textwrap.fill(pair, 30) for pair in name.split(", ")) if len(name) > 30 else name


def _natural_order(name: str) -> list[float | str]:
    """Puts "batch = 8" before "batch = 16"."""
    return [float(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+\.?\d*)", name))]


def _without_label(column: str) -> str:
    """`chat_latency_s` is one workload's `latency_s`."""
    return max((name for name in METRICS if column.endswith(f"_{name}")), key=len, default=column)


def _step_corner(steps: pd.DataFrame, x: str, y: str) -> Literal["pre", "post"] | None:
    """Which way the staircase turns, or None if the points, sorted by x, are no front in these two columns alone."""
    run, rise = np.diff(steps["x"]), np.diff(steps["y"])
    if len(steps) < 2 or not (run > 0).all() or not ((rise > 0).all() or (rise < 0).all()):
        return None
    names = (x, y) if x in METRICS or y in METRICS else (_without_label(x), _without_label(y))
    x_better, y_better = (METRICS[name].better if name in METRICS else None for name in names)
    # On a front, what one column gains the other loses. So either one's direction tells the other's.
    wants_low_x = set()
    if x_better:
        wants_low_x.add(x_better == "min")
    if y_better:
        wants_low_x.add((y_better == "min") == bool(rise[0] < 0))
    if len(wants_low_x) != 1:
        return None
    return "post" if wants_low_x.pop() else "pre"
