"""Lets a search run free over every chip knob's whole range, and shows what it gains over the real chip, and how.

python -m benchmarks.free_lunch
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import explorer
from archmodels.knobs import Knob
from archmodels.presets import PRESETS

# Each chip on its own kind of work, and one chip of it, so that links and memory are part of the price.
CASES: dict[str, tuple[str, Mapping[str, Any]]] = {
    "groq-tsp": ("resnet-50", {"dtype": "int8", "chips": 1}),
    "tpu-v4": ("bert-large", {"phase": "train", "batch": 16}),
    "ascend-910b": ("llama-3-8b", {"batch": 16}),
    "h100": ("llama-3-8b", {"batch": 16}),
}
PRICES = {"area": "area_mm2", "power": "chip_peak_power_w", "cost": "module_cost_usd"}
HELD = ("process_nm", "hbm_generation")
PARENTS = 32


class Winner(NamedTuple):
    gain: float  # in speed for the price, over the real chip
    row: "pd.Series[Any]"
    at_limit: set[str]


def search(
    preset: str, price: str, *, generations: int = 40, population: int = 1024, least_sram_bytes: int = 0
) -> Winner:
    """Evolution from the real chip: children cross two of the best, and move a few knobs by a random factor."""
    (workload, fixed), rng = CASES[preset], np.random.default_rng(0)
    knobs = [knob for knob in PRESETS[preset].family.knobs if knob.name not in HELD]
    names = [knob.name for knob in knobs]

    def scored(values: Mapping[str, Any]) -> pd.DataFrame:
        rows = explorer.evaluate(preset, workload, **fixed, **values)
        return rows.assign(score=(rows.samples_per_s / rows[price]).where(rows.sram_bytes >= least_sram_bytes))

    best = scored({})
    real_score = best.score.item()
    for _ in range(generations):
        parents = best[names].to_numpy(dtype=float)
        first, second = parents[rng.integers(len(parents), size=(2, population))]
        children = np.where(rng.random(first.shape) < 0.5, first, second)
        factors = np.exp(rng.standard_cauchy(first.shape).clip(-20, 20) * 0.3 * (rng.random(first.shape) < 0.15))
        children = (children + 0.5) * factors - 0.5
        values = {knob.name: _legal(knob, column) for knob, column in zip(knobs, children.T, strict=True)}
        best = (
            pd.concat([best, scored(values)]).drop_duplicates(names).nlargest(PARENTS, "score").dropna(subset="score")
        )
    row = best.iloc[0]
    at_limit = {knob.name for knob in knobs if row[knob.name] in (knob.low, knob.high)}
    return Winner(row.score / real_score, row, at_limit)


def _legal(knob: Knob, values: np.ndarray) -> np.ndarray:
    return (values if knob.step is None else np.round(values / knob.step) * knob.step).clip(knob.low, knob.high)


def main() -> None:
    for preset, (workload, _) in CASES.items():
        for name, price in PRICES.items():
            gain, row, at_limit = search(preset, price)
            changed = (
                f"{k.name}={row[k.name]:.4g}{'!' * (k.name in at_limit)}"
                for k in PRESETS[preset].family.knobs
                if k.name not in HELD
            )
            print(f"{preset}, {workload}, speed for {name}: {gain:.2f} times the real chip, {row.area_mm2:.0f} mm2")
            print("   ", *changed, flush=True)
    print("! marks a knob on the limit of its range.")


if __name__ == "__main__":
    main()
