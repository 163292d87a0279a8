"""Names points so that no name covers another, a named point or the edge of the axes."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import Bbox
from numpy.typing import NDArray

MARKER_RADIUS_PT = 7
MAX_LETTERS = 32  # on a line, so that a name fits on one side of its point or the other
GAPS_PT = (8, 20, 34, 50, 70, 95, 125, 160)
ANGLES = np.radians([30, 0, -30, 150, 180, 210, 90, -90, 60, 120, -60, 240])  # in order of preference
DIRECTIONS = np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])
COVERED_POINT_PT = 6  # a name moves this much further off to uncover one point of a front


class Label(NamedTuple):
    text: str
    x: float
    y: float
    in_crowd: bool = False  # of like marks, so it gets a leader and small type


def place_labels(axes: Axes, labels: Sequence[Label], *, avoid: NDArray[np.float64]) -> None:
    """Call once the layout is final. `avoid` holds [N, 2] data points that are better left in sight."""
    if not labels:
        return
    pixels_per_pt = axes.figure.dpi / 72
    anchors = axes.transData.transform([(label.x, label.y) for label in labels])
    points = axes.transData.transform(avoid)
    taken = [Bbox([anchor, anchor]).padded(MARKER_RADIUS_PT * pixels_per_pt * 0.7) for anchor in anchors]

    for label, anchor in zip(labels, anchors, strict=True):
        point = (label.x, label.y)
        name = axes.annotate(
            "\n".join(textwrap.fill(line, MAX_LETTERS) for line in label.text.splitlines()),
            point,
            xytext=(0, 0),
            textcoords="offset points",
            ha="center",
            va="center",
            fontsize=7.5 if label.in_crowd or "\n" in label.text else 9,
            zorder=6,
            bbox={"boxstyle": "round,pad=0.1", "facecolor": "white", "alpha": 0.75, "linewidth": 0},
        )
        half = np.array(name.get_window_extent().size) / 2 + pixels_per_pt
        spots = []
        for gap_pt in GAPS_PT[label.in_crowd :]:
            for direction in DIRECTIONS:
                # The box touches the end of the ray with its nearest side or corner.
                centre = anchor + direction * gap_pt * pixels_per_pt + np.sign(np.round(direction, 3)) * half
                box = Bbox([centre - half, centre + half])
                # The legend lies just past the right edge.
                clashes = box.count_overlaps(taken) + (axes.bbox.count_contains(box.corners()) < 4)
                clashes += len(taken) * (box.x1 > axes.bbox.x1)
                if gap_pt == GAPS_PT[0]:  # with no leader, it would be read as the name of any other point this near
                    clashes += box.padded(1.5 * gap_pt * pixels_per_pt).count_contains(anchors) > 1
                foot = anchor + direction * MARKER_RADIUS_PT * pixels_per_pt  # a leader must not start on another star
                misleads = np.linalg.norm(anchors - foot, axis=1).min() < np.linalg.norm(anchor - foot) - 0.5
                covered = box.padded(3 * pixels_per_pt).count_contains(points)
                spots.append(((clashes, misleads, gap_pt + COVERED_POINT_PT * min(covered, 5)), gap_pt, centre, box))
        _, gap_pt, centre, box = min(spots, key=lambda spot: spot[0])
        name.xyann = tuple((centre - anchor) / pixels_per_pt)
        taken.append(box)
        if gap_pt > GAPS_PT[0]:
            clear_pt = 2 if label.in_crowd else MARKER_RADIUS_PT
            leader = {"arrowstyle": "-", "color": "black", "linewidth": 0.7, "shrinkA": 0, "shrinkB": clear_pt}
            nearest = (np.clip(anchor, box.min, box.max) - anchor) / pixels_per_pt
            axes.annotate("", point, tuple(nearest), textcoords="offset points", arrowprops=leader, zorder=5)
