"""Small questions, large sweeps and whole commands on one core, as ratios to the last release in the same run."""

import json
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks.families import SERVE
from benchmarks.figures import Bench, bench, cpu_s
from benchmarks.outsiders import OUTSIDE
from explorer.catalog.shipped import shipped_sweeps

RELEASE = "84beb5c"
ROOT = Path(__file__).parents[1]
LIMITED = {"dtype": "fp8", "serving": "continuous", "batch": "auto", "max_tpot_s": 0.033}
TWO_POOLS = LIMITED | {"serving": "disaggregated", "prefill_chips": "auto"}
# Each with its goal. A list is the least, the most and the number of random values.
QUESTIONS = {
    "one design": ("h100", "llama-3-8b", {"batch": 8}, 6),
    "one design with an auto batch": ("h100-node", "llama-3-70b", LIMITED, 10),
    "two pools with auto": ("h100-node", "llama-3-70b", TWO_POOLS, 15),
    "16,384 designs with an auto plan and batch": (
        "h100-node",
        "llama-3-70b",
        LIMITED | {"input_tokens": [512, 4096, 16384]},
        3,
    ),
}
GRID = f"""workload = {SERVE}
[[space]]
preset = "h100"
sms = {{ min = 48, max = 132 }}
macs_per_sm = {{ min = 1024, max = 2048, step = 64 }}
l2_mib = {{ min = 16, max = 50 }}
hbm_channels = {{ min = 32, max = 80 }}
"""  # 2.5 million designs


class Tree:
    """One version's source, with a cache of its own."""

    def __init__(self, source: Path, work: Path) -> None:
        self.work, self.cache = work, work / "cache"
        work.mkdir(exist_ok=True)
        self.environment = os.environ | {
            "PYTHONPATH": str(source),
            "XDG_CACHE_HOME": str(self.cache),
            "OMP_NUM_THREADS": "1",
        }

    def python(self, *arguments: object) -> str:
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(
            command, cwd=self.work, env=self.environment, capture_output=True, text=True, check=True
        ).stdout

    def question_s(self, *question: object) -> float:
        return float(self.python(OUTSIDE / "time_questions.py", json.dumps(question)))

    def command_s(self, *arguments: object) -> float:
        shutil.rmtree(self.work / "results", ignore_errors=True)
        return cpu_s(partial(self.python, "-m", "explorer", *arguments))

    def cold_and_warm_s(self, *arguments: object) -> tuple[float, float]:
        shutil.rmtree(self.cache, ignore_errors=True)
        return self.command_s(*arguments), min(self.command_s(*arguments) for _ in range(2))

    def cold_s(self, *arguments: object) -> float:
        shutil.rmtree(self.cache, ignore_errors=True)
        return self.command_s(*arguments)


def trees(b: Bench) -> tuple[Tree, Tree]:
    if not (source := b.work / RELEASE).exists():
        archive = b.work / "release.tar"
        subprocess.run(["git", "archive", "--output", archive, RELEASE], cwd=ROOT, check=True)
        shutil.unpack_archive(archive, source)
    return Tree(source, b.work / "then"), Tree(ROOT, b.work / "now")


def main() -> None:
    with bench(__doc__) as b:
        both = trees(b)

        def show(what: str, then_s: float, now_s: float, goal: float) -> None:
            b.show(f"{what}, {now_s:.3g} s: times as fast as the release", then_s / now_s, least=goal)

        for what, (*question, goal) in list(QUESTIONS.items())[: b.sized(len(QUESTIONS))]:
            show(what, *(tree.question_s(*question) for tree in both), goal)
        show("list presets", *(tree.cold_and_warm_s("list", "presets")[1] for tree in both), 4)
        if b.scale < 1:
            return
        (grid := b.work / "grid.toml").write_text(GRID)
        show("a large grid, as a whole run", *(tree.cold_and_warm_s("run", grid)[1] for tree in both), 2)
        (then_cold_s, then_s), (cold_s, warm_s) = (tree.cold_and_warm_s("run", "serving-frontier") for tree in both)
        show("run serving-frontier", then_s, warm_s, 5)
        show("run serving-frontier with a cold cache", then_cold_s, cold_s, 1)
        for name in sorted(
            shipped_sweeps().keys() & {x.stem for x in (b.work / RELEASE).glob("sweeps/*")} - {"serving-frontier"}
        ):
            show(f"run {name} with a cold cache", *(tree.cold_s("run", name) for tree in both), 1)


if __name__ == "__main__":
    main()
