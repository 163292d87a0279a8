"""What a trace of requests costs to read and to sweep, and how near the closed form comes to its replay."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import explorer
from archmodels.presets.calibration import Calibration
from benchmarks.figures import Bench, bench, best_cpu_s
from explorer.analysis.verify_serving import verify_serving
from explorer.engine.design import designs_of
from explorer.inputs.requests import read_requests

REQUESTS, BLOCK_TOKENS, DESIGNS = 1_000_000, 512, 20_000
TRAFFIC = Path(__file__).parents[2] / "shared" / "inputs" / "traffic"
LOADS = (0.3, 0.6, 0.85)  # of what a system can serve
_GIVEN = {"pipeline_parallel": 1, "expert_parallel": 1}
# None of these was in view when the closed form's constants were chosen.
SYSTEMS: list[tuple[str, str, dict[str, object]]] = [
    ("h100", "qwen3-32b", {"chips": 2, "tensor_parallel": 2, "dtype": "fp8", "kv_host_gib": 256, **_GIVEN}),
    ("h200", "llama-2-70b", {"chips": 8, "tensor_parallel": 4, "kv_flash_gib": 4000, "software": "vllm", **_GIVEN}),
    ("b200-node", "gpt-oss-120b", {"tensor_parallel": 2, "software": "sglang", **_GIVEN}),
    ("ascend-910b", "llama-3-8b", {"chips": 4, "tensor_parallel": 4, **_GIVEN}),
    ("h200", "llama-3-8b", {"serving": "disaggregated", "prefill_preset": "b200", "prefill_chips": 2, **_GIVEN}),
]
READ = """
import resource, sys, time, explorer
explorer.evaluate("b200", "llama-3-8b")
started_s = time.process_time()
explorer.evaluate("b200", "llama-3-8b", requests=sys.argv[1], batch=64, compile="off")
print(time.process_time() - started_s, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)
"""


def write_conversations(path: Path, count: int) -> None:
    """In Mooncake's format: a shared first block, and each turn but a conversation's first extends an earlier one."""
    rng, recent, fresh = np.random.default_rng(0), list[list[int]](), 1
    times_ms = np.cumsum(rng.exponential(1000 / (1 + np.sin(np.arange(count) / count * 20) / 3))).astype(int)
    added, outputs = np.ceil(rng.lognormal(2.2, 0.9, count)).clip(max=100), np.ceil(rng.lognormal(5.5, 0.7, count))
    with path.open("w") as file:
        for time_ms, blocks, output, luck in zip(times_ms, added.astype(int), outputs, rng.random(count), strict=True):
            goes_on = luck < 0.45 and len(recent) > 500
            before = recent.pop(-1 - int(luck * 1000))[:100] if goes_on else [0]
            recent = [*recent[-2000:], ids := [*before, *range(fresh, fresh := fresh + int(blocks))]]
            lengths = {"input_length": len(ids) * BLOCK_TOKENS, "output_length": int(output)}
            file.write(json.dumps({"timestamp": int(time_ms), **lengths, "hash_ids": ids}) + "\n")


def reading(b: Bench, path: Path) -> None:
    printed = subprocess.run([sys.executable, "-c", READ, path], capture_output=True, text=True, check=True).stdout
    seconds, gib = map(float, printed.split())
    b.show(f"{path.name}, {path.stat().st_size / 1e6:.0f} MB: read, reduced and evaluated, s", seconds, most=20)
    b.show("  the whole process at its peak, GiB", gib, most=1)


def sweeping(b: Bench, path: Path) -> None:
    rng = np.random.default_rng(0)
    knobs = {"sms": rng.integers(64, 149, DESIGNS), "requests_per_s": rng.uniform(0.1, 1, DESIGNS), "batch": 64}
    knobs |= {"kv_host_gib": rng.uniform(0, 512, DESIGNS), "device": "cpu", "compile": "on"}

    def sweep_s(**load: object) -> float:
        return best_cpu_s(lambda: explorer.evaluate("b200", "llama-3-8b", **knobs, **load))  # type: ignore[arg-type]

    plain_s = sweep_s(input_tokens=12_000, output_tokens=340)
    b.show(f"{DESIGNS:,} designs with a trace, over their time without", sweep_s(requests=path) / plain_s, most=2)


def replaying(b: Bench) -> None:
    rows = []
    for trace in sorted(path for path in TRAFFIC.iterdir() if path.suffix != ".md"):
        for preset, model, knobs in SYSTEMS:
            given = {**knobs, "requests": trace, "batch": 512}
            most_per_s = float(explorer.evaluate(preset, model, requests_per_s=1e4, **given).available.iloc[0])  # type: ignore[arg-type]
            for load in LOADS:
                [design] = designs_of([preset], model, given | {"requests_per_s": load * most_per_s}, Calibration())
                rows += [
                    figure | {"case": f"{trace.stem} {preset} {model} {load}"}
                    for figure in verify_serving(design)["figures"]
                ]
    b.show("loads with every figure within its limit", pd.DataFrame(rows).groupby("case")["ok"].all().mean(), least=1)
    pd.DataFrame(rows).to_csv(b.work / "replays.csv")
    for name, own in pd.DataFrame(rows).groupby("name"):
        b.show(f"{name}: mean error against the replay", own["error"].abs().mean(), most=own["tolerance"].iloc[0])
        b.show(f"  share of {len(own)} loads within that limit", own["ok"].mean(), least=1)


def main() -> None:
    with bench(__doc__) as b:
        count = b.sized(REQUESTS, 1000)
        write_conversations(lines := b.work / "conversations.jsonl", count)
        write_conversations(short := b.work / "short.jsonl", 12_000)
        trace = read_requests(lines)
        table = {"ContextTokens": trace.input_tokens, "GeneratedTokens": trace.output_tokens}
        pd.DataFrame({"TIMESTAMP": pd.to_datetime(trace.times_s, unit="s"), **table}).to_csv(
            b.work / "lengths.csv", index=False
        )
        for path in (lines, b.work / "lengths.csv"):
            reading(b, path)
        sweeping(b, short)
        if TRAFFIC.is_dir():
            replaying(b)


if __name__ == "__main__":
    main()
