"""How designs' time divides among the kinds of operator, which is what their evidence goes by."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from archmodels.breakdown import Breakdown, breakdowns
from archmodels.step.timeline import Line
from explorer.catalog.lookup import Scenario
from explorer.engine.evaluator import Engine

Shares = dict[str, float]  # by kind; they add up to 1
# What a time covers, and the stage that is no part of it.
SPANS = {"whole": None, "first_token": "decode", "later_tokens": "prefill"}
MAX_DECODE_QUERIES = 16  # a token and a draft's guesses: such attention reads a cache, where a prompt's multiplies


def time_shares(scenario: Scenario, codes: Mapping[str, Tensor], count: int) -> list[dict[str, Shares]]:
    """For each design, the shares of each of the SPANS. They mean nothing for an infeasible design."""
    found: list[dict[str, Shares]] = [{} for _ in range(count)]
    for chunk in torch.arange(count).split(Engine().designs_per_chunk(scenario)):
        own = {name: values if len(values) == 1 else values[chunk] for name, values in codes.items()}
        for chosen, breakdown in breakdowns(scenario.preset, scenario.workload, own):
            places = chunk[chosen] if max(map(len, own.values())) > 1 else chunk  # alike designs come back as one
            for place, spans in zip(places.tolist(), shares_in(breakdown, len(places)), strict=True):
                found[place] = spans
    return found


def shares_in(breakdown: Breakdown, count: int) -> list[dict[str, Shares]]:
    """The same, of the designs of one breakdown."""
    found: list[dict[str, Shares]] = [{} for _ in range(count)]
    seconds = breakdown.by_line["latency_s"].expand(len(breakdown.lines), count).numpy().clip(min=0)
    kinds = _kinds(breakdown, count)
    for span, skipped in SPANS.items():
        counted = np.array([[line.stage != skipped] for line in breakdown.lines])
        by_kind = {str(k): seconds.sum(0, where=counted & (kinds == k)) for k in np.unique(kinds) if k}
        total = sum(by_kind.values(), np.zeros(count))
        for at, spans in enumerate(found):
            spans[span] = {k: float(s[at] / total[at]) for k, s in by_kind.items() if s[at] > 0}
    return found


def _kinds(breakdown: Breakdown, count: int) -> NDArray[np.str_]:
    """[lines, designs]"""
    decodes, first = np.zeros((len(breakdown.lines), count), dtype=bool), 0
    for kernels in breakdown.kernels:
        if "queries" in kernels.shape:
            decodes[first : first + kernels.operators] = (kernels.shape["queries"] <= MAX_DECODE_QUERIES).numpy()
        first += kernels.operators
    return np.where(decodes, "decode_attention", [[_kind_of(line)] for line in breakdown.lines])


def _kind_of(line: Line) -> str:
    """Empty for a bubble or a queue, which grows with the work that it waits for."""
    if line.stage == "wait" and line.kind != "host":
        return ""
    return "experts" if line.kind == "gemm" and line.part == "experts" else line.kind
