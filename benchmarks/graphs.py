"""How the cost of importing and evaluating an ONNX graph grows with its nodes. Run: python -m benchmarks.graphs"""

import tempfile
import time
from pathlib import Path

import onnx
from onnx import TensorProto, helper

import explorer

SIZES = (1_000, 10_000)
MOST_RATIO = 12.0
TRIALS = 3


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


def least_seconds(path: Path) -> float:
    times = []
    for _ in range(TRIALS):
        start = time.process_time()
        explorer.evaluate("tpu-v4", path, device="cpu")
        times.append(time.process_time() - start)
    return min(times)


def main() -> None:
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "chain.onnx"
        for distinct in (False, True):
            seconds = []
            for nodes in SIZES:
                write_chain(path, nodes, distinct=distinct)
                seconds.append(least_seconds(path))
            ratios.append(seconds[1] / seconds[0])
            timings = ", ".join(f"{nodes:,} nodes {time_s:.2f} s" for nodes, time_s in zip(SIZES, seconds, strict=True))
            print(f"{'distinct' if distinct else 'repeated'} layers: {timings}; ratio {ratios[-1]:.1f}")
    if max(ratios) > MOST_RATIO:
        raise SystemExit(f"Ten times the nodes must cost at most {MOST_RATIO:g} times as much.")


if __name__ == "__main__":
    main()
