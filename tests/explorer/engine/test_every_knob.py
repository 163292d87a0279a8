"""Every knob of every family and workload changes some result, or is refused with its cause."""

import math

import pytest

import explorer
from archmodels.families.catalog import FAMILIES
from archmodels.metrics import METRICS
from archmodels.presets import PRESETS, SYSTEM_KNOBS
from archmodels.workloads.catalog import WORKLOADS
from explorer.catalog.lookup import Scenario
from explorer.engine.design import Design, evaluate_designs
from explorer.engine.evaluator import Engine
from explorer.engine.idle_knobs import checked, of_values

SPLIT = {"chips": 64, "tensor_parallel": 16, "pipeline_parallel": 2, "expert_parallel": 1, "data_parallel": 2}
TRAINED = {"phase": "train", "chips": 2, "data_parallel": 2, "batch": 8}
PIPELINED = TRAINED | {"chips": 4, "pipeline_parallel": 2}
# Values that tell, where twice and half the usual one do not.
VALUES = {"requests_per_s": [0.01], "year": [2016], "draft": ["added-head"], "microbatch": [1], "software": ["ideal"]}
VALUES |= {"power_cap_w": [120, 0.5], "volume_chips": [1000], "prefix_tokens": [8], "prefill_chunk_tokens": [8]}
VALUES |= {"copied_table_mib": [0, 2**20], "sliding_window": [8], "torus_x": [1], "torus_y": [1], "zipf_exponent": [2]}
VALUES |= {"plan_objective": ["energy_j", "tpot_s"], "topology": ["pcie"], "serving": ["continuous", "static"]}
VALUES |= dict.fromkeys(("dtype", "weight_dtype", "kv_dtype"), ("int8",)) | {"pcie_gbps": [32], "batch": [3]}
VALUES |= {"recompute": ["full"]}


def other_values(knob, value):
    if knob.name.startswith("max_t") and knob.unit == "s":
        return [1e-9]
    if knob.name in VALUES or knob.choices:
        words = dict(knob.barred)
        return [each for each in VALUES.get(knob.name, knob.choices) if each not in (value, "auto", *words)][:2]
    numbers = (1, 2) if value in (0, "auto") else (2 * value, value / 2, value + (knob.step or 0), knob.low)
    legal = [n for n in numbers if knob.low <= n <= knob.high and not (knob.step and (n - knob.low) % knob.step)]
    return [knob.parse(each) for each in dict.fromkeys(legal) if each != value][:2]


def same(row, other):
    return all(
        a == b or (type(a) is type(b) is float and math.isclose(a, b))
        for a, b in zip(row.values(), other.values(), strict=True)
    )


def tried(preset, workload, names, base):
    """The knobs that change a result, and those that are refused, which must then change none."""
    scenario = Scenario(PRESETS[preset], WORKLOADS[workload])
    base = {name: value for name, value in base.items() if name in scenario.knobs}
    values = scenario.values | base
    values |= {k.name: values[k.follows] for k in scenario.knobs.values() if k.follows and k.name not in values}
    knobs = [scenario.knobs[name] for name in names if not scenario.knobs[name].path]
    changes = [(knob.name, value) for knob in knobs for value in other_values(knob, values[knob.name])]
    designs = [Design(scenario, values | dict([change])) for change in changes]
    found = evaluate_designs([Design(scenario, values), *designs], Engine())
    first, *rows = ({name: row[name] for name in METRICS} for row in found)
    assert first["feasible"], (preset, workload, base, first["reason"])
    changed, refused = set(), set()
    for (name, value), row in zip(changes, rows, strict=True):
        try:
            checked([of_values(scenario.preset, scenario.workload, values | {name: value})._replace(names=[name])])
        except explorer.InputError as error:
            assert f"{name} changes nothing here. It counts only where" in str(error)
            assert same(row, first), f"{name}={value} is refused, but counts on {preset} {workload} {base}"
            refused.add(name)
        changed |= {name} if not same(row, first) else set()
    return changed, refused


def silent(names, *cases):
    """The knobs that some case takes, and that change no result in any."""
    results = [tried(preset, workload, names, base) for preset, workload, base in cases]
    always_refused = set.intersection(*(refused for _, refused in results))
    return set(names).difference(always_refused, *(changed for changed, _ in results))


@pytest.mark.parametrize("family", FAMILIES)
def test_each_knob_of_a_chip(family):
    """Each is strict by itself: no knob that it takes may be idle."""
    names = [knob.name for knob in FAMILIES[family].knobs]
    preset = next(name for name, each in PRESETS.items() if each.family.name == family and each.chip == name)
    for base in ({}, {"memory_kind": "gddr6", "io_dies": 1, "sparse_cores": 0}):
        assert not silent(names, (preset, "gemm", base))


def test_each_knob_of_a_system():
    experts = {"phase": "prefill", "input_tokens": 64, "batch": 16, **SPLIT}
    cases = [("h100-node", "mixtral-8x7b", experts), ("tpu-v4", "all-reduce", {"chips": 64})]
    cases += [("l40s", "bert-base", {"chips": 4, "tensor_parallel": 4, "batch": 8, "input_tokens": 2048})]
    assert not silent([knob.name for knob in SYSTEM_KNOBS], *cases)
    assert tried("h100-node", "mixtral-8x7b", ["kv_parallel"], experts | {"phase": "decode"}) == (
        {"kv_parallel"},
        set(),
    )


# Workloads with the same knobs are built by the same code.
KINDS = {tuple(workload.knobs): name for name, workload in reversed(WORKLOADS.items()) if name != "llama-2-7b"}


@pytest.mark.parametrize("workload", KINDS.values())
def test_each_knob_of_a_workload(workload):
    knobs, preset = WORKLOADS[workload].knobs, "tpu-7x" if workload in ("dlrm", "embedding") else "b200-node"
    cases = [{"chips": 2, "interaction": "cross"}, TRAINED] if "phase" in knobs else [{"chips": 2}]
    cases += [PIPELINED] * workload.startswith(("bert", "resnet", "wan"))
    if WORKLOADS[workload].is_language_model:
        short = SPLIT | {"input_tokens": 64, "batch": 16}
        spread = {"expert_parallel": 2, "data_parallel": 1} if "expert_skew" in knobs else {}
        served = short | {"serving": "continuous", "draft": "added-head", "output_tokens": 16}
        cases = [short | {"phase": "train"}, short | {"phase": "decode"} | spread, served]
    names = [name for name, knob in knobs.items() if not knob.path]
    sparse = [("b200-node", workload, cases[0])] * (workload == "dlrm")  # a TPU multiplies the zeros
    assert not silent(names, *((preset, workload, base) for base in cases), *sparse)
