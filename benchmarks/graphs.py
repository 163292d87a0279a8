"""How the cost of importing and evaluating an ONNX graph grows with its nodes."""

from pathlib import Path

import onnx
from onnx import TensorProto, helper

import explorer
from benchmarks.figures import bench, best_cpu_s

SIZES = (1_000, 10_000)


def write_chain(path: Path, nodes: int, *, distinct: bool) -> None:
    """Products and activations in turn. With `distinct` widths, no two layers fold into a count."""
    widths = [64 + layer * distinct for layer in range(nodes // 2 + 1)]
    steps, weights = [], []
    for layer in range(nodes // 2):
        weights.append(TensorProto(name=f"w{layer}", dims=widths[layer : layer + 2], data_type=TensorProto.FLOAT))
        steps.append(helper.make_node("MatMul", [f"x{layer}", f"w{layer}"], [f"y{layer}"]))
        steps.append(helper.make_node("Relu", [f"y{layer}"], [f"x{layer + 1}"]))
    first = helper.make_tensor_value_info("x0", TensorProto.FLOAT, [16, widths[0]])
    last = helper.make_empty_tensor_value_info(f"x{nodes // 2}")
    onnx.save(helper.make_model(helper.make_graph(steps, "chain", [first], [last], weights)), path)


def main() -> None:
    with bench(__doc__) as b:
        path = b.work / "chain.onnx"
        for distinct in (False, True):
            seconds = []
            for nodes in SIZES:
                write_chain(path, nodes, distinct=distinct)
                seconds.append(best_cpu_s(lambda: explorer.evaluate("tpu-v4", path, device="cpu")))
            b.show(f"{SIZES[0]:,} nodes, {'distinct' if distinct else 'repeated'} layers, s", seconds[0])
            b.show(f"  {SIZES[1]:,} nodes, over that time", seconds[1] / seconds[0], most=12)


if __name__ == "__main__":
    main()
