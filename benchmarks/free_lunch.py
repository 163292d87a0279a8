"""Lets a search run free over every knob's whole range, and shows what it gains over the real chip, and how.

python -m benchmarks.free_lunch
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

import explorer
from archmodels.knobs import Knob
from archmodels.networks import knobs as network_knobs
from archmodels.presets import PRESETS
from archmodels.presets.calibration import Calibration
from archmodels.step.knobs import OF_A_PLAN
from explorer.catalog.lookup import find_workload
from explorer.catalog.values import encode_fixed
from explorer.engine.design import designs_of
from explorer.engine.evaluator import Engine
from explorer.engine.idle_knobs import of_values, why_idle
from explorer.engine.inspection import CPU

DECODE = {"phase": "decode", "input_tokens": 2048}
SERVE = {"dtype": "fp8", "batch": 16, "input_tokens": 2048, "prefill_chunk_tokens": 8192}
SERVE_LIMITS = {"max_tpot_s": 0.03, "max_ttft_s": 1.0}
# Each chip on its own kind of work, by the number of chips.
CASES: dict[tuple[str, int], tuple[str, Mapping[str, Any]]] = {
    ("groq-tsp", 1): ("resnet-50", {"dtype": "int8"}),
    ("tpu-v4", 1): ("bert-large", {"phase": "train", "batch": 16}),
    ("ascend-910b", 1): ("llama-3-8b", {"batch": 16}),
    ("h100", 1): ("llama-3-8b", {"batch": 16}),
    ("groq-tsp", 64): ("llama-3-8b", DECODE | {"dtype": "int8", "batch": 16}),
    ("tpu-v4", 64): ("llama-3-8b", {"phase": "train", "batch": 64}),
    ("ascend-910b", 64): ("mixtral-8x7b", DECODE | {"dtype": "int8", "batch": 1024}),
    ("h100", 64): ("deepseek-v3", DECODE | {"dtype": "fp8", "batch": 4096}),
    ("h100", 8): ("llama-3-70b", SERVE | SERVE_LIMITS | {"serving": "continuous", "draft": "llama-3.2-1b"}),
    ("b200", 8): ("llama-3-70b", SERVE | SERVE_LIMITS | {"serving": "disaggregated", "prefill_chips": 2}),
}
# What is chosen in running a system. The traffic is given, and so is the batch where no limit holds it back.
DEPLOYMENT_KNOBS = {
    ("tpu-v4", 64): ("pipeline_interleave", "weight_sharding"),
    ("h100", 64): ("kv_sharding",),
    ("h100", 8): ("batch", "prefill_chunk_tokens", "draft_tokens"),
    ("b200", 8): ("batch", "prefill_chunk_tokens", "prefill_chips"),
}
PRICES = {"area": "silicon_mm2", "power": "peak_power_w", "cost": "cost_usd"}
# What an architect is given, and does not choose: the year, the volume, prices and software.
GIVEN = {"year": 2026, "volume_chips": 200_000}
PARENTS = 32
MUTATED_SHARE = 0.1  # of a child's knobs
MUTATION_SCALE = 0.3  # of the Cauchy law from which a factor's logarithm is drawn
TOPOLOGY_EVERY = 4  # generations; each topology in a batch costs a call


class Winner(NamedTuple):
    gain: float  # in speed for the price, over the real chip
    row: "pd.Series[Any]"
    pressed: dict[str, str]  # knobs on a limit of their range, "low" or "high", where a step inward loses


def free_knobs(preset: str) -> list[Knob]:
    """The chip's, the network's and the plan's. Replicas take the chips that the other degrees leave."""
    degrees = [knob.name for knob in OF_A_PLAN if knob.name != "data_parallel"]
    system = [PRESETS[preset].knobs[name] for name in (*degrees, "microbatch", "chips_per_host")]
    return [*PRESETS[preset].family.knobs, *network_knobs.KNOBS, *system]


class Search:
    """Evolution from the real chip: children cross two of the best, and move a few knobs by a random factor."""

    def __init__(self, preset: str, chips: int, price: str, held: Sequence[str] = ()) -> None:
        self.preset, self.price, self.rng = preset, price, np.random.default_rng(0)
        self.workload, fixed = CASES[preset, chips]
        self.fixed = {**GIVEN, **fixed, "chips": chips}
        [self.real] = designs_of([preset], self.workload, self.fixed, Calibration())
        if why_idle(of_values(self.real.scenario.preset, self.real.scenario.workload, self.real.values), "kv_parallel"):
            held = (*held, "kv_parallel")  # which no other knob of the search can make count
        self.knobs = [knob for knob in free_knobs(preset) if knob.name not in held]
        for name in DEPLOYMENT_KNOBS.get((preset, chips), ()):
            own = find_workload(self.workload).knobs.get(name)
            self.knobs.append(own or replace(PRESETS[preset].knobs[name.removeprefix("prefill_")], name=name))

    def run(self, generations: int = 40, population: int = 256, least_sram_bytes: int = 0) -> Winner:
        real = explorer.evaluate(self.preset, self.workload, **self.fixed).iloc[0]
        best = np.array([[knob.encode(real[knob.name]) for knob in self.knobs]])
        scores = np.array([real_score := real.samples_per_s / real[self.price]])
        for generation in range(generations):
            children = self._children(best, population, generation % TOPOLOGY_EVERY == 0)
            rows = self._rows(children)
            best, first = np.unique(np.concatenate([best, children]), axis=0, return_index=True)
            scores = np.concatenate([scores, rows.score.where(rows.sram_bytes >= least_sram_bytes, 0)])[first]
            kept = np.argsort(-scores, kind="stable")[: min(PARENTS, (scores > 0).sum())]
            best, scores = best[kept], scores[kept]
        return Winner(scores[0] / real_score, self._rows(best[:1]).iloc[0], self._pressed(best[0], scores[0]))

    def _rows(self, codes: np.ndarray) -> pd.DataFrame:
        """Through the engine, since a search moves knobs that do not count, which `evaluate` would refuse."""
        varied = {knob.name: torch.tensor(column) for knob, column in zip(self.knobs, codes.T, strict=True)}
        scenario, values = self.real
        engine, designs = Engine("auto", "auto", designs=len(codes)), encode_fixed(scenario.knobs, values, CPU)
        rows = engine.table(scenario, designs | varied, len(codes)).to_pandas()
        return rows.assign(score=(rows.samples_per_s / rows[self.price]).fillna(0))

    def _children(self, parents: np.ndarray, population: int, moves_topology: bool) -> np.ndarray:
        first, second = parents[self.rng.integers(len(parents), size=(2, population))]
        children: np.ndarray = first.copy()
        np.copyto(children, second, where=self.rng.random(children.shape) >= 0.5)
        for knob, column in zip(self.knobs, children.T, strict=True):
            if knob.name != "topology" or moves_topology:
                column[:] = np.where(self.rng.random(population) < MUTATED_SHARE, self._moved(knob, column), column)
        return children

    def _moved(self, knob: Knob, values: np.ndarray) -> np.ndarray:
        if knob.choices:
            return self.rng.integers(len(knob.choices), size=len(values))
        factors = np.exp(self.rng.standard_cauchy(len(values)).clip(-20, 20) * MUTATION_SCALE)
        # A knob at 0 is off or takes a usual value, so it may start anywhere in its range.
        anywhere = np.exp(self.rng.uniform(0, np.log(max(knob.high, 1)), len(values)))
        moved = np.where(values == 0, anywhere, (values + 0.5) * factors - 0.5)
        return (moved if knob.step is None else np.round(moved / knob.step) * knob.step).clip(knob.low, knob.high)

    def _pressed(self, design: np.ndarray, score: float) -> dict[str, str]:
        """A knob that the design does not use may drift to a limit, and gains nothing there."""
        sides, trials = {}, []
        for place, knob in enumerate(self.knobs):
            if not knob.choices and design[place] in (knob.low, knob.high):
                sides[knob.name] = "low" if design[place] == knob.low else "high"
                inward = knob.step or max(0.1 * design[place], 1.0 * (knob.low == 0))
                trials.append(design.copy())
                trials[-1][place] += inward if design[place] == knob.low else -inward
        if not trials:
            return {}
        loses = self._rows(np.array(trials)).score < score * (1 - 1e-6)
        return {name: side for (name, side), lost in zip(sides.items(), loses, strict=True) if lost}


def main() -> None:
    for (preset, chips), (workload, fixed) in CASES.items():
        for name in ("cost",) if "serving" in fixed else PRICES:  # queues are slow to search
            search = Search(preset, chips, PRICES[name])
            gain, row, pressed = search.run()
            print(f"{chips} x {preset}, {workload}, speed for {name}: {gain:.2f} times the real chip")
            shown = {knob.name: row[knob.name] for knob in search.knobs}
            print(
                "   ", *(f"{key}={value if isinstance(value, str) else f'{value:.4g}'}" for key, value in shown.items())
            )
            print("    on a limit:", *(f"{key} ({side})" for key, side in pressed.items()), flush=True)


if __name__ == "__main__":
    main()
