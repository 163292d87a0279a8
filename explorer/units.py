"""The unit of a column, for whatever shows it to people."""

from archmodels.metrics import METRICS
from archmodels.registry import KNOBS

PREFIXED_UNITS = ("s", "J", "W", "B", "B/s", "op/s")  # base units, which read best as ms, kW, GB/s


def unit_of(column: str) -> str:
    """Empty for a count, a word, or a column that a sweep derives."""
    declared = METRICS.get(column) or KNOBS.get(column)
    return declared.unit if declared else ""
