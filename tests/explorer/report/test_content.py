import itertools

import numpy as np
import pandas as pd
import pytest

from explorer.report import held
from explorer.report.content import content_of
from explorer.report.importance import main_effects
from explorer.results import pair_fronts
from explorer.results.front import front_ids
from explorer.results.objectives import Objective
from explorer.results.record import Record

SWEEP = """
objectives = ["min latency_s", "min area_mm2"]
workload = "gemm"
[[space]]
preset = "tpu-v4"
chips = [1, 2]
mxu_size = [32, 48, 64, 96, 128]
hbm_channels = [16, 32, 64]
"""
SERVING = """
objectives = ["max tokens_per_s_per_user", "min usd_per_million_tokens"]
workload = { name = "llama-3.2-1b", batch = "auto", max_tpot_s = [0.003, 0.01] }
[[space]]
preset = "h100-node"
software = "tuned"
chips = 2
"""


@pytest.fixture(scope="module")
def record(run_of):
    return Record(run_of(SWEEP).path)


def notes_in(content):
    return " ".join(" ".join([text, *more]) for text, more in content["notes"])


def column(content, name):
    return next(each["values"] for each in content["columns"] if each["name"] == name)


def test_a_report_holds_a_bounded_number_of_designs_whose_parts_add_up(record, monkeypatch):
    for name, most in (("FRONT", 5), ("SAMPLED", 3), ("PAIRED", 6)):
        monkeypatch.setattr(held, f"MAX_{name}_DESIGNS", most)
    content = content_of(record, 600)
    assert len(content["roles"]) <= 5 + 2 * 3 + 6 + 1 and "5 evenly spaced" in notes_in(content)
    for breakdown, cost_usd in zip(content["breakdown"], column(content, "cost_usd"), strict=True):
        assert sum(breakdown[""]["cost_by_component_usd"].values()) == pytest.approx(cost_usd, rel=1e-4)


def test_designs_with_an_auto_batch_and_a_real_chip_are_broken_down_as_they_were_run(run_of):
    content = content_of(Record(run_of(SERVING).path), 600)
    assert content["roles"] == ["front", "front", "real", "real"]
    for breakdown, latency_s in zip(content["breakdown"], column(content, "latency_s"), strict=True):
        assert sum(breakdown[""]["latency_by_unit_s"].values()) == pytest.approx(latency_s, rel=1e-4)
    assert column(content, "feasible_chance")[:2] == [1, 1]  # though each only just keeps its max_tpot_s


def test_the_warnings_hold_those_about_the_sweep_and_what_the_budget_left_out(record, cli, caplog):
    content = content_of(record, 0)
    assert "extra chips look free" in notes_in(content) and not any(content["breakdown"])
    assert f"The budget of 0 s left out the breakdowns and intervals of {len(record.front) + 1} " in notes_in(content)
    assert "budget" not in notes_in(content_of(record, 600))
    caplog.clear()
    assert cli("report", record.store.path, "--budget", 0).status == 0 and "left out" in caplog.text
    assert cli("report", record.store.path, "--budget", -1).status == 2


def test_every_pairs_front_is_the_front_of_that_pair(monkeypatch):
    monkeypatch.setattr(pair_fronts, "ROWS_AT_ONCE", 70)
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.integers(0, 9, (300, 4)), columns=list("abcg")).astype(float)  # with many ties
    rows = rows.mask(random.random(rows.shape) < 0.1).assign(design_id=random.permutation(300))
    objectives = [Objective("min", "a"), Objective("max", "b"), Objective("min", "c"), Objective("max", "c")]
    found = pair_fronts.pair_fronts([rows[:100], rows[100:]], objectives, ["g"], 300)
    assert found.objectives == objectives
    for j, i in itertools.combinations_with_replacement(range(4), 2):
        assert sorted(found.ids[i][j]) == sorted(front_ids([rows], [objectives[i], objectives[j]], ["g"]))
    # Every value of c is on the front of its least against its most, which then has no room.
    assert pair_fronts.pair_fronts([rows], objectives[2:], ["g"], 40).objectives == objectives[2:3]


def shares_of(**columns):
    knobs = [name for name in columns if name != "y"]
    (effects,) = main_effects(pd.DataFrame({"preset": "p", **columns}), {"p": knobs}, ["y"])
    return effects["shares"]["y"]


def test_importance_is_the_share_of_variance_in_the_logarithm():
    a, b, c = np.random.default_rng(0).integers(0, 2, (3, 20_000))
    assert shares_of(a=a, b=b, c=c, y=np.exp(2.0 * a + b)) == pytest.approx({"a": 0.8, "b": 0.2, "c": 0}, abs=0.02)
    a, b = np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1])  # a whole grid is exact, however small
    assert shares_of(a=a, b=b, y=np.exp(2.0 * a + b)) == pytest.approx({"a": 0.8, "b": 0.2})


def test_a_knob_that_only_goes_along_with_another_gets_no_share():
    a, b = np.random.default_rng(0).integers(0, 8, (2, 5000))
    a, b = a[a + b < 8], b[a + b < 8]  # as a limit on area would leave them
    shares = shares_of(a=a, b=b, y=np.exp(a))
    assert shares["b"] == pytest.approx(0, abs=1e-6) and shares["a"] > 0.7
    shares = shares_of(a=a, follower=a // 4, counts_if_a=np.where(a > 2, b, np.nan), y=np.exp(a))
    assert shares == pytest.approx({"a": 1, "counts_if_a": 0}, abs=0.06)
