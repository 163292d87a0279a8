"""A workload's size, operator by operator, for one setting of its knobs."""

from typing import Any

from archmodels.workloads.operators import Work, operands, useful_macs


def summary_of(name: str, work: Work) -> dict[str, Any]:
    """Operators before fusion, with their repeats. Bytes count each tensor once."""
    operators: list[dict[str, Any]] = []
    for operator in work.operators:
        repeats = float(operator.repeats * (work.decode_steps if operator.stage == "decode" else 1))
        sizes = operands(operator.shape)
        macs = repeats * float(useful_macs(operator.shape) * operator.useful_share)
        moved = repeats * float(sizes.input_bytes + sizes.output_bytes + sizes.stored_bytes)
        kind = type(operator.shape).__name__.lower()
        operators.append(
            {"name": operator.name, "kind": kind, "repeats": repeats, "macs": round(macs), "bytes": round(moved)}
        )
    return {
        "name": name,
        "parameters": int(work.parameters),
        "active_parameters": int(work.active_parameters),
        "macs": sum(operator["macs"] for operator in operators),
        "kv_bytes_per_token": None if work.kv_bytes_per_token is None else round(float(work.kv_bytes_per_token)),
        "operators": operators,
    }
