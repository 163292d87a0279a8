"""A workload's size, operator by operator, for one setting of its knobs."""

from typing import Any

from archmodels.tensors import Size
from archmodels.workloads.operators import Attention, Embedding, Gemm, Scan, Shape, Work, operands, useful_macs

SIZES: dict[type, tuple[str, ...]] = {
    Gemm: ("groups", "m", "n", "k"),
    Attention: ("groups", "heads_per_group", "queries", "keys", "key_dim"),
    Scan: ("groups", "tokens", "key_dim", "value_dim"),
    Embedding: ("lookups", "width"),
}


def summary_of(name: str, work: Work, weight_bytes: Size) -> dict[str, Any]:
    """Operators before fusion, with their repeats. Bytes count each tensor once."""
    operators: list[dict[str, Any]] = []
    for operator in work.operators:
        repeats = float(operator.repeats * (work.decode_steps if operator.stage == "decode" else work.passes))
        sizes = operands(operator.shape)
        macs = repeats * float(useful_macs(operator.shape) * operator.useful_share)
        moved = repeats * float(sizes.input_bytes + sizes.output_bytes + sizes.stored_bytes)
        operators.append(
            {
                "name": operator.name,
                "kind": type(operator.shape).__name__.lower(),
                "shape": _sizes(operator.shape),
                "repeats": repeats,
                "macs": round(macs),
                "bytes": round(moved),
                "ops_per_byte": 2 * macs / moved if moved else 0.0,
            }
        )
    return {
        "name": name,
        "parameters": int(work.parameters),
        "active_parameters": int(work.active_parameters),
        "weight_bytes": round(float(weight_bytes)),
        "macs": sum(operator["macs"] for operator in operators),
        "kv_bytes_per_token": _whole(work.kv_bytes_per_token),
        "state_bytes_per_sequence": _whole(work.state_bytes_per_sequence),
        "contradictions": [limit.reason for limit in work.limits if limit.needed > limit.available],
        "operators": operators,
    }


def _whole(size: Size | None) -> int | None:
    return None if size is None else round(float(size))


def _sizes(shape: Shape) -> str:
    names = SIZES.get(type(shape), ("rows", "columns"))
    return "x".join(f"{float(getattr(shape, name)):.0f}" for name in names)
