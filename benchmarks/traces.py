"""What a trace costs a sweep, and what its ids cost the chip. Run: python benchmarks/traces.py"""

import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np

import explorer

IDS, IDS_PER_SAMPLE, ROWS = 1_000_000, 32, 10_000_000
LAYOUTS = np.array(list(product((1, 2, 4, 6), (4, 8, 12, 16), (32, 64))))  # cores, tiles of a core, channels
MOST_RATIO = 3.0
REPEATS = 3


def evaluation_s(trace: Path, designs: int) -> float:
    """CPU time of the whole call, which reads, sorts and counts the trace anew."""
    rng = np.random.default_rng(0)
    cores, tiles, channels = LAYOUTS[np.arange(designs) % len(LAYOUTS)].T
    knobs = {
        "sparse_cores": cores,
        "sparse_tiles": tiles,
        "hbm_channels": channels,
        "sparse_simd_width": rng.integers(2, 33, designs),
        "sparse_requests_in_flight": rng.integers(4, 129, designs),
        "spmem_mib": rng.uniform(0.5, 8, designs),
    }
    start = time.process_time()
    explorer.evaluate("tpu-v4", "embedding", trace=trace, device="cpu", **knobs)
    return time.process_time() - start


def main() -> None:
    traces = {
        "zipf": (ROWS ** np.random.default_rng(0).random(IDS)).astype(int),  # with an exponent of 1
        "even": np.arange(IDS),
        "one tile": np.arange(IDS) * 64,
        "one id": np.full(IDS, 7),
    }
    with tempfile.TemporaryDirectory() as folder:
        paths = {name: Path(folder) / f"{name}.npy" for name in traces}
        for name, ids in traces.items():
            np.save(paths[name], ids.reshape(-1, IDS_PER_SAMPLE))
        few, many = (min(evaluation_s(paths["zipf"], count) for _ in range(REPEATS)) for count in (100, 10_000))
        rows = explorer.evaluate("tpu-v4", "embedding", trace=list(paths.values())).set_axis(list(traces))
    print(f"{IDS:,} ids, {len(LAYOUTS)} layouts: 100 designs {few:.2f} s, 10,000 designs {many:.2f} s")
    print(f"ratio {many / few:.2f} (at most {MOST_RATIO:g})\n")
    rows["over_even"] = rows.latency_s / rows.latency_s["even"]
    print(rows[["latency_s", "over_even", "tile_utilization", "channel_utilization"]].to_string())
    if many / few > MOST_RATIO:
        raise SystemExit("The cost of a trace grows with the number of designs.")


if __name__ == "__main__":
    main()
