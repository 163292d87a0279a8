import pytest

import explorer


def sweep(m=1, channels=(32, 64), **keys):
    return {
        "workload": {"name": "gemm", "m": m},
        "space": {"preset": "tpu-v4", "hbm_channels": channels, "mxu_size": [32, 128]},
    } | keys


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, runs = tmp_path_factory.mktemp("moves"), {}

    def once(name, **changes):
        return runs.get(name) or runs.setdefault(name, explorer.run(sweep(**changes), folder / name))

    return once


def test_a_run_has_not_moved_from_itself(cli, run):
    moves = explorer.compare(run("first"), run("first").path)
    assert moves["move"].tolist() == ["stayed"] * len(run("first").pareto()) and not moves.details["causes"]
    assert "Nothing that decides their rows" in cli("compare", run("first").path, run("first").path).out


def test_designs_are_matched_by_their_knobs_and_not_their_ids(run):
    first, second = run("first"), run("second", m=4096, channels=[16, 32, 64])
    moves = first.compare(second)
    assert {"m: 1 -> 4096", "hbm_channels: [32, 64] -> [16, 32, 64]"} <= set(moves.details["causes"])
    rows = [each.designs().set_index("design_id") for each in (first, second)]
    for move in moves.dropna(subset=["design_id_before", "design_id_after"]).itertuples():
        old, new = rows[0].loc[move.design_id_before], rows[1].loc[move.design_id_after]
        assert (old.hbm_channels, old.mxu_size) == (new.hbm_channels, new.mxu_size) and old.name != new.name
        assert move.latency_s_change == pytest.approx(new.latency_s / old.latency_s - 1)
        assert f"bottleneck {old.bottleneck} -> {new.bottleneck}" in move.why or old.bottleneck == new.bottleneck
    assert set(moves.query("move != 'entered'")["design_id_before"]) == set(first.pareto()["design_id"])
    assert set(moves.query("move != 'left'")["design_id_after"]) == set(second.pareto()["design_id"])
    assert (moves[moves["knobs"].str.contains("hbm_channels=16")]["why"] == "was not in the sweep").all()
    [left] = moves.query("move == 'left'").itertuples()
    winner, loser = rows[1].loc[int(left.why.split()[4])], rows[1].loc[left.design_id_after]
    assert winner.latency_s <= loser.latency_s and winner.cost_usd <= loser.cost_usd
    best = next(each for each in moves.details["best"] if each["objective"] == "latency_s")
    assert [best["before"], best["after"]] == [each["latency_s"].min() for each in rows]


def test_a_new_constraint_is_named_and_other_objectives_are_set_aside(cli, run):
    limited = run("limited", constraints="hbm_channels <= 32", objectives="min energy_j")
    text = cli("compare", run("first").path, limited.path).out
    assert "constraints: [] -> [hbm_channels <= 32]" in text and "now outside the constraints" in text
    assert "by min latency_s, min cost_usd" in text
    [tally], wide = run("first").compare(limited).details["groups"], sum(run("first").pareto()["hbm_channels"] > 32)
    assert tally["left"] == tally["why"]["now outside the constraints"] == wide > 0


def test_runs_that_cannot_be_compared_are_refused(cli, run):
    own = run("own", columns={"product": "latency_s * cost_usd"}, objectives="min product")
    assert "has no column product" in cli("compare", own.path, run("first").path).err
    assert "not a run's folder" in cli("compare", own.path, "results/missing").err
    assert cli("compare", own.path, own.path, "m=2").status == 2
