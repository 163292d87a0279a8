"""Quantized and vendors' operators, as the standard ones that have the same shapes and work."""

from collections.abc import Sequence

import onnx
from onnx import NodeProto, helper

from explorer.importers.recipes import ELEMENTWISE, spelled

STANDARD_DOMAINS = ("", "ai.onnx")
RUNTIME_DOMAIN = "com.microsoft"
# The standard operator, and the places of its inputs among the scales and zero points.
AS_STANDARD: dict[str, tuple[str, Sequence[int]]] = {
    "QLinearConv": ("Conv", (0, 3, 8)),
    "ConvInteger": ("Conv", (0, 1)),
    "FusedConv": ("Conv", (0, 1, 2)),
    "QLinearMatMul": ("MatMul", (0, 3)),
    **dict.fromkeys(("MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul"), ("MatMul", (0, 1))),
    "QGemm": ("Gemm", (0, 3, 6)),
    "FusedGemm": ("Gemm", (0, 1, 2)),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), ("Identity", (0,))),
    **{f"QLinear{name}": (name, (0, 3)) for name in ("Add", "Mul")},
    **{
        f"QLinear{name}": (name, (0,))
        for name in ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool")
    },
    "QLinearConcat": ("Concat", range(2, 1000, 3)),
    "SimplifiedLayerNormalization": ("RMSNormalization", (0, 1)),
}
RUNTIME_OPERATORS = ("MatMulNBits", "FusedMatMul", "SkipLayerNormalization", "SkipSimplifiedLayerNormalization")


def lowered(node: NodeProto) -> NodeProto | None:
    """A node with no domain; None where its meaning is not known."""
    if node.op_type in AS_STANDARD and node.domain in (*STANDARD_DOMAINS, RUNTIME_DOMAIN):
        name, places = AS_STANDARD[node.op_type]
        inputs = [node.input[place] for place in places if place < len(node.input)]
        standard = helper.make_node(name, inputs, node.output[:1])
        standard.attribute.extend(node.attribute)
        return standard
    if node.domain in STANDARD_DOMAINS and onnx.defs.has(node.op_type):
        return node
    # An activation means the same in anyone's domain.
    is_activation = spelled(node.op_type) in ELEMENTWISE and (len(node.input) == 1 or node.domain == RUNTIME_DOMAIN)
    return node if is_activation or (node.domain == RUNTIME_DOMAIN and node.op_type in RUNTIME_OPERATORS) else None


def is_standard(node: NodeProto) -> bool:
    return node.domain in STANDARD_DOMAINS and onnx.defs.has(node.op_type)
