"""The queues' closed forms against a simulation of the same steps, request by request."""

from collections.abc import Mapping
from typing import Any

from archmodels.presets import FFN
from explorer.engine.design import Design, evaluate_designs
from explorer.engine.evaluator import Engine
from explorer.engine.inspection import simulated_serving
from explorer.inputs.errors import InputError

TOLERANCES = {"ttft_s": 0.1, "tpot_s": 0.1, "ttft_p99_s": 0.25, "tpot_p99_s": 0.25}
# For a trace, long tails, bursts, prefixes that may be missed, and an FFN pool. A hit rate's is a difference.
WIDE_TOLERANCES = {"ttft_s": 0.2, "tpot_s": 0.1, "ttft_p99_s": 0.35, "tpot_p99_s": 0.35}
WIDE_TOLERANCES |= {"tokens_per_s": 0.1, "prefix_hit_rate": 0.02}
MAX_REQUESTS = 2_000_000


def with_a_queue(design: Design, given: Mapping[str, object]) -> Design | None:
    """The design if its users wait. A static batch is checked as continuous serving where `phase=serve` was typed."""
    values = design.values
    if values.get("phase") != "serve" or "serving" not in values:
        return None
    (row,) = evaluate_designs([design], Engine())
    if row["serving"] != "static":
        return design
    return design._replace(values={**values, "serving": "continuous"}) if "phase" in given else None


def verify_serving(design: Design) -> dict[str, Any]:
    """Ready for JSON. An infeasible design has no figures."""
    (row,) = evaluate_designs([design], Engine())
    if not row["feasible"]:
        return {"ok": True, "serving": row["serving"], "reason": row["reason"], "figures": []}
    has_trace = bool(design.scenario.workload.settled)
    if (
        not (row["requests_per_s"] or has_trace)
        and (requests := row["batch"] * row["requests_per_user"]) > MAX_REQUESTS
    ):
        raise InputError(
            f"batch x requests_per_user is {requests:,} requests, past the {MAX_REQUESTS:,} that verify simulates. "
            "Lower requests_per_user."
        )
    is_even = all(
        design.values[name] == usual for name, usual in (("length_tail", 1), ("burstiness", 1), ("think_s", 0))
    )
    allowed = TOLERANCES if is_even and not (has_trace or FFN in design.scenario.preset.partners) else WIDE_TOLERANCES
    figures = []
    for name, seen in simulated_serving(design).items():
        error = row[name] - seen if name == "prefix_hit_rate" else row[name] / seen - 1
        figure = {"name": name, "predicted": row[name], "simulated": seen, "error": error, "tolerance": allowed[name]}
        figures.append(figure | {"ok": abs(error) <= allowed[name]})
    return {
        "ok": all(figure["ok"] for figure in figures),
        "serving": row["serving"],
        "reason": None,
        "figures": figures,
    }
