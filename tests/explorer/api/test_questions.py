"""Lists of presets, coefficients as knobs, a dictionary as a sweep, and the calls that take what `evaluate` takes."""

import shlex

import numpy as np
import pandas as pd
import pytest

import explorer

PRESETS, KNOBS = ["tpu-v4", "h100"], {"m": [1, 64, 512], "mxu_size": 64}


def test_each_preset_gets_every_design_with_the_knobs_that_it_has():
    rows = explorer.evaluate(PRESETS, "gemm", **KNOBS)
    alone = [explorer.evaluate("tpu-v4", "gemm", **KNOBS), explorer.evaluate("h100", "gemm", m=KNOBS["m"])]
    pd.testing.assert_frame_equal(rows, pd.concat(alone, ignore_index=True).assign(design_id=range(6)))
    assert explorer.evaluate(np.array(["h100", "h100"]), "gemm")["design_id"].tolist() == [0, 1]
    for call in (explorer.evaluate, explorer.compare):
        with pytest.raises(explorer.InputError, match="no knob 'cube_m'"):
            call(PRESETS, "gemm", cube_m=16)
        with pytest.raises(explorer.InputError, match="preset is empty"):
            call([], "gemm")


def test_breakdown_compare_and_explain_have_the_designs_of_evaluate():
    rows = explorer.evaluate(PRESETS, "gemm", **KNOBS)
    operators, compared = (call(PRESETS, "gemm", **KNOBS) for call in (explorer.breakdown, explorer.compare))
    assert operators.groupby("design_id")["energy_j"].sum().tolist() == pytest.approx(rows["energy_j"].tolist())
    for column, parts in operators.parts.groupby("column"):
        assert parts.groupby("design_id")["value"].sum().tolist() == pytest.approx(rows[column].tolist())
    assert compared["latency_s_ratio"].tolist() == pytest.approx((rows["latency_s"] / rows["latency_s"][0]).tolist())
    assert (compared["latency_s_low"] < rows["latency_s"]).all() and "h100 #5" in compared._repr_html_()

    steps = explorer.explain("tpu-v4", "gemm", m=[1, 512], objectives="max samples_per_s")
    moved = steps.query("knob == 'hbm_channels' and direction == 'down'")
    fewer = explorer.evaluate("tpu-v4", "gemm", m=[1, 512], hbm_channels=moved["to"].tolist())
    assert moved["samples_per_s"].tolist() == pytest.approx(fewer["samples_per_s"].tolist())
    with pytest.raises(explorer.InputError, match="past the limit of 1,000"):
        explorer.breakdown(PRESETS, "gemm", m=range(1, 502))


def test_rows_of_two_families_can_be_passed_back_with_their_nulls():
    row = explorer.evaluate(PRESETS, "gemm").iloc[1]
    [again] = explorer.breakdown("h100", "gemm", **row[["sms", "mxu_size", "m", "dram_gib"]]).details
    assert again["latency_s"] == pytest.approx(row["latency_s"])


def test_a_coefficient_given_as_a_knob_is_that_of_a_calibration(tmp_path):
    figures = {"hbm_efficiency": 0.4, "prefill_call_cycles": 5000}
    (file := tmp_path / "fit.toml").write_text(
        "format = 2\n[chips.tpu-v4]\n" + "".join(f"{k} = {v}\n" for k, v in figures.items())
    )
    usual, calibrated = (explorer.evaluate("tpu-v4", "attention", calibration=x)["latency_s"][0] for x in (None, file))
    rows = explorer.evaluate("tpu-v4", "attention", hbm_efficiency=[0.4, 0.8], prefill_call_cycles=5000)
    assert rows["hbm_efficiency"].tolist() == [0.4, 0.8] and rows["latency_s"][0] == pytest.approx(calibrated)
    assert calibrated > usual * 1.01
    with pytest.raises(explorer.InputError, match="Did you mean 'hbm_efficiency'"):
        explorer.evaluate("tpu-v4", "gemm", hbm_eficiency=0.5)
    with pytest.raises(explorer.InputError, match="out of range"):
        explorer.describe("tpu-v4", hbm_efficiency=7)


def test_a_dictionary_is_the_sweep_that_a_file_is_and_its_coefficients_are_kept(cli, tmp_path):
    (tmp_path / "sweep.toml").write_text(
        'workload = { name = "gemm", m = [1, 2] }\n'
        'space = { preset = "tpu-v4", hbm_efficiency = [0.4, 0.8], launch_s = 4e-5 }'
    )
    space = {"preset": "tpu-v4", "hbm_efficiency": np.array([0.4, 0.8]), "launch_s": np.float64(4e-5)}
    run = explorer.run({"workload": {"name": "gemm", "m": range(1, 3)}, "space": (space,)})
    assert explorer.run("sweep.toml").manifest["sweep"] == run.manifest["sweep"]  # or it would not have resumed
    stored = run.designs().iloc[0]
    again = cli(*shlex.split(run.save(stored["design_id"])["commands"][0])[1:], "--json").json()
    assert again["latency_s"] == pytest.approx(stored["latency_s"])
    step = run.explain(stored["design_id"]).query("knob == 'hbm_efficiency' and direction == 'up'").iloc[0]
    assert (step["to"], step["latency_s"]) == (0.8, pytest.approx(run.designs()["latency_s"][2]))


@pytest.mark.parametrize(
    ("space", "cause"),
    [({"preset": "tpu-v4", "chips": None}, "space, chips: .* not a NoneType"), ({"chips": 2}, "'preset' is missing")],
)
def test_a_bad_dictionary_is_refused_with_its_place(tmp_path, space, cause):
    with pytest.raises(explorer.InputError, match=cause):
        explorer.run({"workload": "gemm", "space": space}, tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_evaluate_names_the_chip_of_every_pool(cli):
    plans = [f"{pool}{name}_parallel=1" for pool in ("", "prefill_", "ffn_") for name in ("tensor", "pipeline")]
    pools = ["prefill_preset=a100", "ffn_preset=h200", "ffn_chips=1", "serving=disaggregated"]
    text = " ".join(cli("evaluate", "h100", "llama-3.2-1b", *pools, *plans).out.split())
    assert "on h100 (gpu), with its prefill on a100, with its feed-forward layers on h200" in text
    assert "prefill_preset=a100" in text and "ffn_preset=h200" in text
