"""How much faster the executor runs 256 designs as one batch than one by one: python benchmarks/executor.py"""

import math
import time
from collections.abc import Callable
from typing import Any

import torch

from archmodels.evaluation import with_coefficients
from archmodels.execution.dispatch import execute
from archmodels.execution.jobs import take
from archmodels.presets import PRESETS
from archmodels.verification.check import check, draw_problem, predict
from archmodels.workloads.layers import LAYER_NORM, Layers

DESIGNS = 256
LARGEST = 128
SHAPES = 6
AXES = {
    "groq-tsp": {"superlanes": range(4, 25), "mxm_size": range(64, 513, 16), "mxm_planes": range(1, 9)},
    "tpu-v4": {"mxu_size": range(32, 257, 8), "tensor_cores": range(1, 5), "hbm_channels": range(16, 97)},
    "ascend-910b": {"ai_cores": range(4, 33), **dict.fromkeys(("cube_m", "cube_k", "cube_n"), range(8, 33, 4))},
}
OPERATORS: dict[str, Callable[[Layers, int, int, int], Any]] = {
    "gemm": lambda layers, m, n, k: layers.linear(m, k, n),
    "conv": lambda layers, m, n, k: layers.convolution(1, *[math.isqrt(m) ** 2] * 2, 9, max(1, k // 9), n),
    "attention": lambda layers, m, n, k: layers.attention(1, 1, 1, k, m, m, causal=True, cached=True),
    "layer norm": lambda layers, m, n, k: layers.vector(LAYER_NORM, m, n),
}


def cpu_seconds(run: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        run()
        times.append(time.process_time() - start)
    return min(times)


def measure(name: str, operator: Callable[[Layers, int, int, int], Any], sizes: list[int]) -> tuple[float, float]:
    """Seconds for the batch, and for its designs one by one. Choosing tiles and torch's own result are left out."""
    preset, generator = PRESETS[name], torch.Generator().manual_seed(0)
    codes = {knob: [preset.knobs[knob].encode(value)] for knob, value in preset.values.items()} | {"dtype": [2.0]}
    designs = {knob: torch.tensor(code, dtype=torch.float64) for knob, code in codes.items()}
    for knob, values in AXES[name].items():
        designs[knob] = torch.tensor(values).double()[torch.randint(len(values), (DESIGNS,), generator=generator)]
    family, all_knobs = preset.family, with_coefficients(preset, designs)
    shape = operator(Layers(all_knobs), *sizes)
    problem = draw_problem(family, all_knobs, type(shape)(*map(float, shape)))
    predicted = predict(family, all_knobs, problem)
    if check(family, problem, predicted).failures()["output"].any():
        raise SystemExit(f"{name}: the batch gives a wrong output")
    chip, tile = predicted.chip, predicted.tile
    alone = [(take(chip, index), take(tile, index)) for index in torch.arange(DESIGNS).split(1)]
    together_s = cpu_seconds(lambda: execute(family.name, chip, tile, problem), 2)
    return together_s, cpu_seconds(lambda: [execute(family.name, *design, problem) for design in alone], 1)


def main() -> None:
    torch.set_num_threads(1)
    drawn = torch.randint(1, LARGEST + 1, (SHAPES, 3), generator=torch.Generator().manual_seed(0)).tolist()
    print(f"fp16 on {DESIGNS} designs. m, n and k: {drawn}. The last column has all three at {LARGEST}.")
    print(f"{'':26}{'batch, ms':>10}{'one by one':>12}{'ratio':>8}{'largest':>9}")
    for preset in AXES:
        for label, operator in OPERATORS.items():
            together_s, alone_s = map(sum, zip(*(measure(preset, operator, sizes) for sizes in drawn), strict=True))
            largest = measure(preset, operator, [LARGEST] * 3)
            times = f"{together_s * 1e3:10.0f}{alone_s * 1e3:12.0f}"
            print(f"{preset:14}{label:12}{times}{alone_s / together_s:8.1f}{largest[1] / largest[0]:9.1f}", flush=True)


if __name__ == "__main__":
    main()
