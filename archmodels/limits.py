"""Physical limits, and the first one that each design breaks."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.metrics import SHARED_REASONS
from archmodels.tensors import Size

REASON_CODES = {reason: float(code) for code, reason in enumerate(SHARED_REASONS)}
VERDICT = ("feasible", "reason", "needed", "available")


class Limit(NamedTuple):
    reason: str
    needed: Tensor
    available: Size


def first_verdict(earlier: Mapping[str, Tensor], columns: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The columns, but with the earlier verdict where that finds a fault."""
    return {**columns, **{x: torch.where(earlier["feasible"] > 0, columns[x], earlier[x]) for x in VERDICT}}


def verdict(limits: Iterable[Limit], like: Tensor, words: Sequence[str] = (*SHARED_REASONS,)) -> dict[str, Tensor]:
    """The columns feasible, reason, needed and available. A reason is its place among the `words`."""
    reason = needed = available = like.new_full((1,), math.nan)
    for limit in reversed(list(limits)):
        broken = limit.needed > limit.available
        reason = torch.where(broken, float(words.index(limit.reason)), reason)
        needed = torch.where(broken, limit.needed, needed)
        available = torch.where(broken, limit.available, available)
    return {"feasible": reason.isnan().to(like.dtype), "reason": reason, "needed": needed, "available": available}
