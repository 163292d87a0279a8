"""Pictures of a run. Nothing here reads a run or evaluates a design."""

from explorer.plot.front import draw_front

__all__ = ["draw_front"]
