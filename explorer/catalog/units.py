"""Values as people read them: rounded to four digits, with their unit. This needs none of the models."""

import math
import re
from collections.abc import Mapping
from typing import Any

PREFIXED_UNITS = ("s", "J", "W", "B", "B/s", "op/s")  # base units, which read best as ms, kW, GB/s
MISSING = "-"
PREFIXES = dict(enumerate(["p", "n", "u", "m", "", "k", "M", "G", "T", "P", "E"], start=-4))  # by power of 1000


def cell(value: object) -> str:
    if value is None:
        return MISSING
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.4g}"
    return str(value)


def with_dram(row: Mapping[str, Any], word: str) -> str:
    """A unit or a component of this design. The models call any DRAM hbm."""
    return re.sub(r"^hbm(?=$|_phy|_interface)", row.get("memory_kind") or "hbm", word)


def with_named_dram(row: Mapping[str, Any]) -> dict[str, Any]:
    """A row to show. A mix has a bottleneck for each of its workloads too."""
    return {name: with_dram(row, x) if x and name.endswith("bottleneck") else x for name, x in row.items()}


def quantity(value: object, unit: str) -> str:
    """A value with its unit, scaled where a prefix helps: 12.5 ms, 1.229 TB/s."""
    if not isinstance(value, int | float) or isinstance(value, bool):
        return cell(value)
    if unit == "1/s":
        return f"{cell(value)}/s"
    if unit in PREFIXED_UNITS and value:
        rounded = float(f"{value:.4g}")
        thousands = min(max(math.floor(math.log10(abs(rounded)) / 3), -4), 0 if unit == "s" else 6)
        return f"{cell(rounded / 1000**thousands)} {PREFIXES[thousands]}{unit}"
    return f"{cell(value)} {unit}".strip()
