"""Checks of a family that need no measurement. Each knob is scanned about a preset's value, on a few kinds of work."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from archmodels.families import common, dram
from archmodels.knobs import Knob, Value
from archmodels.metrics import SPEC_SHEET, reason_of
from archmodels.physical import cache_tiers
from archmodels.presets import Preset
from archmodels.workloads.catalog import WORKLOADS
from explorer.catalog.lookup import Scenario
from explorer.catalog.values import encode_fixed
from explorer.engine.evaluator import Engine
from explorer.engine.inspection import CPU
from explorer.inputs.errors import refusal

SIDE = 2048
# By label. All are lone operators but the last, so that a small chip can run them.
PROBES: Mapping[str, tuple[str, Mapping[str, Value]]] = {
    "a large product": ("gemm", {"m": 2 * SIDE, "n": SIDE, "k": SIDE}),
    "a product of one row": ("gemm", {"m": 1, "n": SIDE, "k": SIDE}),
    "a small product": ("gemm", {"m": 100, "n": 30, "k": 70, "dtype": "int8"}),
    "a shallow product": ("gemm", {"m": 32 * SIDE, "n": 8, "k": 8, "dtype": "int8"}),
    "a sparse product": ("gemm", {"m": SIDE, "n": SIDE, "k": SIDE, "dtype": "fp4", "weight_sparsity": "1:8"}),
    "attention": ("attention", {"input_tokens": 1024}),
    "decode attention": ("attention", {"phase": "decode", "batch": 4, "input_tokens": 2048}),
    "a softmax": ("softmax", {"m": 1024, "n": 1024}),
    "lookups": ("embedding", {"batch": 1024, "table_rows": 10_000}),
    "ResNet-50": ("resnet-50", {"dtype": "int8"}),
}
# The KV cache's tiers are scanned on this alone: users whose prefixes outgrow each tier.
PAUSES = "users who pause"
PAUSING: dict[str, Value] = {"dtype": "int8", "batch": 2, "input_tokens": 4096, "prefix_tokens": 4000, "think_s": 1e3}
PAUSING |= {"output_tokens": 4, "kv_host_gib": 256.0, "kv_flash_gib": 2048.0}
ALONE: dict[str, Value] = {"software": "ideal", "chips": 1}
FACTORS = np.geomspace(0.25, 4, 17)
LEAST_GAIN, LEAST_LOSS = 0.01, 0.02  # in time or in energy
WORD_GAIN = 0.1  # of two ways to build one thing, either may be a little better on so few probes
CLIFF = 2.0  # times slower than with less. Padding to a unit's side, or a last wave, never doubles a time
ROUNDING = 1e-9
# More of these need not be quicker: they choose a technology, spread a chip out, or name a rate relative to another.
OF_ANY_CHIP = {knob.name for knob in (*dram.KNOBS, *common.chip_knobs(speedups={}, die_link_gbps=1))}
BUFFER_UNITS = ("KiB", "MiB")


class Fault(NamedTuple):
    check: str  # "law", "free knob" or "cliff"
    knob: str
    text: str


class Audit(NamedTuple):
    preset: str
    family: str
    designs: int
    feasible: int
    unpriced: Mapping[str, str]
    faults: list[Fault]


def audit_preset(preset: Preset, progress: Callable[[int, int], None]) -> Audit:
    knobs = [knob for knob in preset.family.knobs if not knob.path]
    scans = _scans(knobs, preset.values)
    frames, faults = [], list[Fault]()
    for done, label in enumerate(PROBES):
        progress(done * len(scans), len(PROBES) * len(scans))
        frames.append(rows := _evaluated(preset, label, scans))
        faults += _broken_laws(rows, _evaluated(preset, label, scans[:1]).iloc[0])
    rows = pd.concat(frames, ignore_index=True)
    own = rows[rows["scanned"] == ""].set_index("probe")
    if not own["feasible"].any():
        row = own.iloc[0]
        cause = f"{reason_of(row['reason']).meaning}: it needs {row['needed']:.4g} and has {row['available']:.4g}"
        raise refusal(
            preset.name, f"this chip runs nothing, and so cannot be audited. Mend its preset first, as {cause}."
        )
    for knob in (knob for knob in knobs if knob.name not in preset.family.unpriced):
        scanned = rows[rows["scanned"] == knob.name]
        # At the preset's own value a knob may limit nothing, so it is also raised from its least.
        least = scanned[scanned["code"] == scanned["code"][scanned["feasible"]].min()].set_index("probe")
        starts = [own] if knob.choices or knob.zero_is_unset or least.empty else [own, least]
        faults += [*[fault for start in starts for fault in _free(knob, scanned, start)][:1], *_cliffs(knob, scanned)]
    paused = _evaluated(preset, PAUSES, _scans(cache_tiers.KNOBS, {**preset.values, **PAUSING}))
    for knob in cache_tiers.KNOBS:
        if not knob.unit.startswith("USD"):
            faults += _free(knob, paused[paused["scanned"] == knob.name], paused[:1].set_index("probe"))
    first = {(fault.check, fault.knob, fault.text.partition(",")[0]): fault for fault in reversed(faults)}
    counts = len(rows), int(rows["feasible"].sum())
    return Audit(preset.name, preset.family.name, *counts, preset.family.unpriced, [*reversed(first.values())])


def _scans(knobs: Sequence[Knob], values: Mapping[str, Value]) -> list[tuple[str, float]]:
    """The design itself, and then each knob at each of its codes."""
    return [("", 0.0), *((knob.name, code) for knob in knobs for code in _codes(knob, values[knob.name]))]


def _codes(knob: Knob, value: Value) -> list[float]:
    if knob.choices:
        return [float(code) for code in range(len(knob.choices))]
    own = knob.encode(value)
    # From 0, a part is added at any size, and a usual value is replaced by any.
    codes = own * FACTORS if own else np.geomspace(max(knob.low, knob.step or knob.high / 1e4), knob.high, 9)
    if knob.step:
        codes = (
            knob.low
            + np.round((np.append(codes, [own - knob.step, own + knob.step]) - knob.low) / knob.step) * knob.step
        )
    return [float(code) for code in np.unique(np.append(codes.clip(knob.low, knob.high), own))]


def _evaluated(preset: Preset, label: str, scans: list[tuple[str, float]]) -> pd.DataFrame:
    """Through the engine, which takes knobs that do not count."""
    name, settings = PROBES.get(label, ("llama-3.2-1b", PAUSING))
    scenario = Scenario(preset, WORKLOADS[name])
    degrees = {name: 1 for name in scenario.knobs if name.endswith("_parallel")}
    designs = dict(encode_fixed(scenario.knobs, scenario.values | degrees | ALONE | dict(settings), CPU))
    names, codes = zip(*scans, strict=True)
    for knob in filter(None, set(names)):
        is_moved = torch.tensor([each == knob for each in names])
        designs[knob] = torch.where(is_moved, designs[knob].new_tensor(codes), designs[knob])
    rows = Engine(compile="off").frame(scenario, designs, len(scans))
    return rows.copy().assign(probe=label, scanned=names, code=codes)


def _broken_laws(rows: pd.DataFrame, alone: "pd.Series[float]") -> Iterator[Fault]:
    ran, label = rows[rows["feasible"]], rows["probe"].iloc[0]
    figures = ran[["latency_s", "energy_j", "area_mm2", "cost_usd"]]
    laws = {"a time, energy, area or cost is not a positive number": ~(figures > 0).all(axis="columns")}
    if "weight_sparsity" not in PROBES[label][1]:
        laws["the matrix units beat their peak rate"] = ran["utilization"] > 1 + ROUNDING
    if label == "a product of one row":
        laws["weights arrive faster than DRAM can send them"] = (ran["dram_bytes_per_s"] > 0) & (
            ran["latency_s"] * ran["dram_bytes_per_s"] < 2 * SIDE**2
        )
    for law, broken in laws.items():
        if broken.any():
            row = ran[broken].iloc[0]
            design = f"with {row['scanned']}={row[row['scanned']]}" if row["scanned"] else "at the preset's own values"
            yield Fault("law", "", f"{law}, on {label} {design}.")
    if not np.isclose(rows["latency_s"].iloc[0], alone["latency_s"], rtol=ROUNDING, atol=0, equal_nan=True):
        yield Fault("law", "", f"a design's result depends on the others in its batch, on {label}.")


def _free(knob: Knob, scanned: pd.DataFrame, own: pd.DataFrame) -> Iterator[Fault]:
    """Every value to one side of that in `own`, or one other word, gains somewhere and loses nowhere."""
    rows, usual = scanned.reset_index(drop=True), own.loc[scanned["probe"]].reset_index(drop=True)
    time, energy = (rows[name] / usual[name] for name in ("latency_s", "energy_j"))
    loses = (time > 1 + LEAST_LOSS) | (energy > 1 + LEAST_LOSS) | (usual["feasible"] & ~rows["feasible"])
    for metric in SPEC_SHEET:
        sign = {"min": 1, "max": -1, None: 0}[metric.better] * (metric.name != "hosting_usd_per_month")
        if metric.name != "usd_per_chip_hour":  # these two follow the run's power, which rises with its speed
            loses |= sign * (rows[metric.name] - usual[metric.name]) > ROUNDING * usual[metric.name].abs()
    free = ~loses.groupby(rows["code"]).transform("any") & (time < 1 - (WORD_GAIN if knob.choices else LEAST_GAIN))
    if free.any() and not (knob.choices and knob.name in OF_ANY_CHIP):
        sides = rows["code"] if knob.choices else np.sign(rows["code"] - usual[knob.name])
        free &= ~loses.groupby(sides).transform("any")
        if free.any():
            place = int(time.where(free).argmin())
            best = rows.iloc[place]
            step = f"from {knob.name}={usual[knob.name].iloc[place]} to {best[knob.name]}"
            gain = f"{step}, {best['probe']} takes {1 - time[free].min():.0%} less time"
            yield Fault("free knob", knob.name, f"{gain}. That costs no area, power, money, capacity or other time.")


def _cliffs(knob: Knob, scanned: pd.DataFrame) -> Iterator[Fault]:
    """Of a design at its full clock, since more hardware may slow the clock under a cap."""
    if knob.choices or knob.name in OF_ANY_CHIP:
        return
    rows = scanned[np.isclose(scanned["sustained_clock_ghz"], scanned["clock_ghz"], rtol=ROUNDING)]
    rows = rows[rows["code"] > 0].sort_values("code")
    by_probe = rows.groupby("probe")
    slowdown = rows["latency_s"] / by_probe["latency_s"].shift()
    # A larger unit may fill that much more slowly, or pad that much more.
    allowed = CLIFF * (1 if knob.unit in BUFFER_UNITS else rows["code"] / by_probe["code"].shift())
    if (slowdown > allowed).any():
        rows = rows.assign(before=by_probe["code"].shift(), slowdown=slowdown)
        row = rows.iloc[(slowdown / allowed).argmax()]
        step = f"from {knob.name}={row['before']:g} to {row['code']:g}"
        yield Fault("cliff", knob.name, f"{step}, {row['probe']} takes {row['slowdown']:.1f} times as long.")
