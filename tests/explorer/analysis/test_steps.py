import pytest

import explorer
from archmodels.native import calls

LOAD = {"batch": "auto", "max_tpot_s": 0.02}


@pytest.fixture(scope="module")
def steps():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(calls, "_through_kernel", lambda *_: pytest.fail("explain must not wait for a kernel"))
        return explorer.explain("h100", "llama-3-8b", **LOAD)


def test_only_real_levers_are_stepped(steps):
    knobs = set(steps["knob"])
    assert knobs >= {"hbm_channels", "clock_ghz", "hbm_generation", "chips", "max_tpot_s", "kv_dtype"}
    # Other questions, alternatives with no order, what is switched off, what does not count, and what auto chose.
    assert not knobs & {"phase", "serving", "software", "draft", "fp4_speedup", "prefix_tokens", "acceptance", "batch"}
    assert steps.query("knob == 'dtype'")["to"].tolist() == ["fp8", "fp32"]


def test_a_step_is_taken_at_the_batch_that_auto_chose(steps):
    row, moved = steps.details[0], steps.query("knob == 'hbm_pin_gbps'")
    pins = [row["hbm_pin_gbps"], *moved["to"]]
    held = explorer.evaluate("h100", "llama-3-8b", serving="continuous", batch=row["batch"], hbm_pin_gbps=pins)
    assert moved["energy_j_change"].tolist() == pytest.approx((held["energy_j"][1:] / row["energy_j"] - 1).tolist())
    assert held["tpot_s"][1] > LOAD["max_tpot_s"] and moved["feasible"].all()  # since a smaller batch keeps the limit
    assert (steps.query("knob in ('alus_per_sm', 'host_usd')")["latency_s_change"].abs() < 0.01).all()


@pytest.mark.parametrize("knob", ["hbm_pin_gbps", "max_tpot_s"])
def test_the_best_rate_moves_as_that_of_a_batch_chosen_again(steps, knob):
    moved = steps.query("knob == @knob")
    again = explorer.evaluate("h100", "llama-3-8b", **LOAD | {knob: moved["to"].tolist()})
    changes = (again["tokens_per_s"] / steps.details[0]["tokens_per_s"] - 1).tolist()
    assert moved["best_rate_change"].tolist() == pytest.approx(changes, abs=0.02) and changes[0] < -0.03


def test_a_cap_on_random_arrivals_follows_the_limit():
    load = {"batch": "auto", "requests_per_s": 5, "max_tpot_s": 0.012}
    tighter = explorer.explain("h100", "llama-3-8b", **load).query("knob == 'max_tpot_s'").iloc[0]
    again = explorer.evaluate("h100", "llama-3-8b", **load | {"max_tpot_s": tighter["to"]})
    assert tighter["feasible"] and tighter["latency_s"] == pytest.approx(again["latency_s"][0])
