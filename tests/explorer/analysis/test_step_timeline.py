import json
from itertools import pairwise
from pathlib import Path

import pytest

import explorer
from archmodels.families.catalog import FAMILIES
from archmodels.presets import PRESETS
from explorer.analysis.step_timeline import step_slices
from explorer.analysis.timeline import write_timeline
from explorer.api.inquiries import of_settings

PLUG_IN = str(Path(__file__).parents[3] / "examples/families/preset.toml")
CHIPS = ["groq-tsp", "tpu-v4", "ascend-910b", "h100", "gemmini", "wormhole-n150", PLUG_IN]


def tracks_of(path):
    """By name, each track's slices as (name, start, end) in seconds. It checks what the format asks of a file."""
    events = json.loads(path.read_text())["traceEvents"]
    names = {(x["pid"], x["tid"]): x["args"]["name"] for x in events if x["name"] == "thread_name"}
    tracks = {name: [] for name in names.values()}
    for event in (event for event in events if event["ph"] != "M"):
        assert event["ph"] == "X" and event["dur"] >= 0
        ends_ns = (round(1000 * event["ts"]), round(1000 * (event["ts"] + event["dur"])))
        tracks[names[event["pid"], event["tid"]]].append((event["name"], *(end / 1e9 for end in ends_ns)))
    assert all(one[2] <= other[1] for track in tracks.values() for one, other in pairwise(track))
    assert all(one[2] == other[1] for one, other in pairwise(tracks["operator"])) and tracks["operator"][0][1] == 0
    assert max(end for track in tracks.values() for *_, end in track) == pytest.approx(tracks["step"][-1][2], abs=2e-9)
    return tracks


def timeline(tmp_path, preset, workload, **knobs):
    """Without the steps that `explain` also takes."""
    [case] = of_settings(preset, workload, knobs, "cpu", "off", None, False).cases
    write_timeline({"": step_slices(case.chosen, case.row)}, tmp_path / "step.json")
    return tracks_of(tmp_path / "step.json"), case.row, case.breakdowns[""]


def seconds(track, name=None):
    return sum(end - start for own, start, end in track if name in (None, own))


def test_these_chips_are_of_every_family():
    assert {PRESETS[name].family.name for name in CHIPS[:-1]} == set(FAMILIES)


@pytest.mark.parametrize("preset", CHIPS, ids=lambda name: Path(name).stem)
def test_a_pass_spans_its_latency_on_every_family(tmp_path, preset):
    tracks, row, parts = timeline(tmp_path, preset, "resnet-50", dtype="int8")
    assert seconds(tracks["operator"]) == pytest.approx(row["latency_s"], abs=1e-9)
    for unit, time_s in parts["latency_by_unit_s"].items():
        track = row["memory_kind"] if unit == "hbm" else unit
        assert unit == "latency" or seconds(tracks[track]) == pytest.approx(time_s, abs=1e-7)


def test_a_static_batch_is_a_prefill_and_one_decode_step_through_every_layer(tmp_path):
    knobs = {"tensor_parallel": 8, "host_overhead_s": 1e-3, "output_tokens": 11}
    tracks, row, parts = timeline(tmp_path, "h100-node", "llama-3-8b", **knobs)
    assert [end - start for _, start, end in tracks["step"]] == pytest.approx([row["ttft_s"], row["tpot_s"]], abs=1e-9)
    assert [name for name, *_ in tracks["layer"]] == 2 * [f"layer {layer}" for layer in range(32)]
    assert seconds(tracks["operator"], "host") == pytest.approx(2e-3, abs=1e-8)
    whole_s = {operator["name"]: operator["latency_s"] for operator in parts["operators"]}
    for name, steps in (("prefill.attention", 1), ("decode.attention", 10), ("decode.all_reduce", 10)):
        assert seconds(tracks["operator"], name) == pytest.approx(whole_s[name] / steps, abs=1e-7)
    names = [name for name, *_ in tracks["operator"] if name.startswith("decode.")]
    assert names.index("decode.attention") < names.index("decode.gate_up") < names.index("decode.logits")


def test_training_goes_back_through_the_layers(tmp_path):
    knobs = {"phase": "train", "batch": 8, "tensor_parallel": 2, "pipeline_parallel": 2}
    tracks, row, _ = timeline(tmp_path, "h100-node", "llama-3-8b", **knobs)
    assert [int(name.split()[1]) for name, *_ in tracks["layer"]] == [*range(32), *reversed(range(32))]
    assert seconds(tracks["operator"]) == pytest.approx(row["latency_s"]) and seconds(tracks["operator"], "bubble")


@pytest.mark.parametrize("serving", ["continuous", "disaggregated"])
def test_a_servers_mean_step_spans_the_time_of_a_token(tmp_path, serving):
    tracks, row, _ = timeline(tmp_path, "h100", "llama-3-8b", serving=serving, batch=16)
    assert seconds(tracks["operator"]) == pytest.approx(row["tpot_s"], abs=1e-9)
    runs_prompts = any(name.startswith("prefill") for name, *_ in tracks["operator"])
    assert runs_prompts == (serving == "continuous")


def test_the_command_writes_a_step_unless_there_is_none(cli, tmp_path):
    row = cli("explain", "tpu-v4", "llama-3-8b", "phase=decode", "--timeline", "step.json", "--json").json()
    assert seconds(tracks_of(tmp_path / row["timeline"])["operator"]) == pytest.approx(row["tpot_s"], abs=1e-9)
    assert (
        "an infeasible design has no step"
        in cli("explain", "tpu-v4", "gemm", "mxu_size=512", "--timeline", "no.json").err
    )
    assert not (tmp_path / "no.json").exists()
    with pytest.raises(explorer.InputError, match="a folder that exists"):
        explorer.explain("tpu-v4", "gemm", timeline="nowhere/step.json")
