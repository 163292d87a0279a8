"""Training in 8 or 4 bits. Only the layers' GEMMs with weights are narrow; all else stays in 16 bits."""

import torch

from archmodels.dtypes import COMPUTE_TYPES, DTYPE, HALF_BYTES, element_bytes
from archmodels.formats import FORMATS, HALF
from archmodels.knobs import Designs
from archmodels.tensors import Size, fixed_value
from archmodels.workloads.operators import WEIGHT_GRADIENT, Gemm, Operator, Vector

QUANTIZE_OPS = 4.0  # for each element: its size, the largest of those, and two scaled roundings
WIDE_GEMMS = ("router", "_lora_")  # a rounding would change which experts a token meets, and adapters are small


def may_be_narrow(designs: Designs) -> bool:
    code = fixed_value(designs["dtype"])
    return code is None or FORMATS[COMPUTE_TYPES[int(code)]].bytes < HALF_BYTES


def in_half_precision(designs: Designs) -> Designs:
    is_narrow, half = element_bytes(designs["dtype"]) < HALF_BYTES, DTYPE.encode(HALF)
    wide = {name: torch.where(is_narrow, half, designs[name]) for name in ("dtype", "weight_dtype", "kv_dtype")}
    return {**designs, **wide}


def narrowed(operator: Operator, designs: Designs) -> Operator:
    """Its results stay wide."""
    shape = operator.shape
    if not (isinstance(shape, Gemm) and _runs_narrow(operator, shape)):
        return operator
    first = element_bytes(designs["dtype"])
    second = first if shape.role == WEIGHT_GRADIENT else element_bytes(designs["weight_dtype"])
    second = torch.where(first < HALF_BYTES, second, shape.weight_bytes)
    return operator._replace(shape=shape._replace(input_bytes=first, weight_bytes=second))


def with_narrow_gemms(operators: list[Operator], designs: Designs) -> list[Operator]:
    """An input or an output's gradient is quantized once, along both axes: the weight's gradient needs the second."""
    size_bytes, found = element_bytes(designs["dtype"]), []
    # One scale for a whole tensor takes a pass of its own to find. Scales for small blocks do not.
    scan_bytes = HALF_BYTES * (size_bytes == size_bytes.floor()).to(size_bytes.dtype)
    for operator in operators:
        shape = operator.shape
        if isinstance(shape, Gemm) and _runs_narrow(operator, shape) and shape.role != WEIGHT_GRADIENT:
            cast = Vector(shape.groups * shape.m, shape.k, QUANTIZE_OPS, 1.0, HALF_BYTES, scan_bytes, 2 * size_bytes)
            name = f"{operator.name}.quantize"
            found.append(
                operator._replace(
                    name=name,
                    shape=cast,
                    writes="",
                    casts=True,
                    apart=True,
                    repeats=operator.repeats * (size_bytes < HALF_BYTES).to(size_bytes.dtype),
                )
            )
        found.append(narrowed(operator, designs))
    return found


def _runs_narrow(operator: Operator, shape: Gemm[Size]) -> bool:
    has_weights = shape.has_parameters == 1 or (shape.role == WEIGHT_GRADIENT and not operator.holds_scores)
    return bool(has_weights) and operator.in_layers and not any(name in operator.name for name in WIDE_GEMMS)
