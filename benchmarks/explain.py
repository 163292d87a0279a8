"""The whole command `explain` on designs with two pools and `auto` choices, and its longest silence."""

import subprocess
import sys
import time
from itertools import pairwise

from benchmarks.figures import bench
from benchmarks.questions import ROOT, Tree

LOAD = "serving=disaggregated batch=auto max_tpot_s=0.05"
DESIGNS = {
    "H100s": f"h100-node llama-3-70b {LOAD} dtype=fp8 prefill_chips=auto",
    "H100s with a prefill on TPUs": f"h100-node llama-3-70b {LOAD} prefill_preset=tpu-v5p prefill_chips=auto",
    "TSPs with a prefill on H100s": f"groq-tsp llama-3-8b {LOAD} dtype=int8 prefill_preset=h100",
    "DeepSeek on two NVL72s": f"gb200-nvl72 deepseek-v3 {LOAD} dtype=fp8",
    "H100s with an FFN pool of H200s": "h100-node mixtral-8x7b batch=auto max_tpot_s=0.05 ffn_preset=h200",
}


def longest_silence_s(tree: Tree, arguments: list[str]) -> float:
    command, times_s = [sys.executable, "-m", "explorer", *arguments], [time.monotonic()]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=tree.work, env=tree.environment, **pipes) as process:
        times_s += [time.monotonic() for _ in process.stdout]
    return max(later - earlier for earlier, later in pairwise(times_s))


def main() -> None:
    with bench(__doc__) as b:
        tree = Tree(ROOT, b.work / "explain")
        for what, design in list(DESIGNS.items())[: b.sized(len(DESIGNS))]:
            for cache, seconds in zip(("cold", "warm"), tree.cold_and_warm_s("explain", *design.split()), strict=True):
                b.show(f"{what}, with a {cache} cache, s", seconds, most=10)
        b.show("the longest silence of the last, s", longest_silence_s(tree, ["explain", *design.split()]), most=3)


if __name__ == "__main__":
    main()
