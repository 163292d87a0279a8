import re

import pytest

import explorer
from explorer.analysis.trust import bottleneck_note

SWEEP = """
objectives = ["max tokens_per_s"]
workload = { name = "llama-3-8b", phase = "decode" }
[[space]]
preset = "tpu-v4"
hbm_channels = [32, 64]
sparse_tiles = [4, 8, 16]
mxu_size = [8, 128, 144]
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trust")
    (folder / "s.toml").write_text(SWEEP)
    return explorer.run(folder / "s.toml", folder / "out")


def test_a_winner_says_which_knobs_its_rivals_share(run, cli):
    rows = run.designs()
    near = rows[rows.tokens_per_s >= 0.95 * rows.tokens_per_s.max()]
    (trust,) = cli("run", run.path, "--json").json()["trust"]
    assert trust["near"] == {"tpu-v4": len(near)} and len(near) == 6
    assert (trust["agreed"], trust["free"]) == ({"hbm_channels": 64}, {"sparse_tiles": [4, 16]})
    assert trust["narrowed"] == {"mxu_size": [128, 144]} and trust["bottleneck_measured"]
    for command in (["run"], ["pareto"], ["explain"]):
        text = " ".join(cli(*command, run.path, *[trust["design_id"]] * (command == ["explain"])).out.split())
        assert "agree on hbm_channels=64" in text and "free sparse_tiles (4 to 16)" in text and "measurements" in text


def test_a_pick_is_judged_among_the_designs_that_it_was_picked_from(run, cli):
    rows = run.designs().query("sparse_tiles > 4")
    count = (rows.tokens_per_s >= 0.4 * rows.tokens_per_s.max()).sum()
    out = cli("pareto", run.path, "--within", "60%", "--smallest", "cost_usd", "--where", "sparse_tiles > 4").out
    assert f"{count} tpu-v4 designs lie within 60% of the best" in out


def test_a_bottleneck_with_no_measurements_is_named():
    rows = [{"family": "tpu", "bottleneck": unit} for unit in ("cmem", "hbm", "cmem")]
    assert "2 of them is cmem, which few or no measurements" in bottleneck_note(rows)


@pytest.mark.parametrize(
    ("preset", "family", "unit", "pool", "words"),
    [
        ("h100", "gpu", "prefill", "h200", "has measurements of real gpu chips"),
        ("h100", "gpu", "prefill", "tpu-v5p", "few or no measurements of tpu chips"),
        ("h100", "gpu", "prefill", "mine.toml", "few or no measurements of mine.toml chips"),
        ("mine.toml", "gpu", "prefill", "mine.toml", "has measurements of real gpu chips"),
        ("groq-tsp", "tsp", "prefill", "h100", "has measurements of real gpu chips"),
        ("h100", "gpu", "ffn", "tpu-v5p", "few or no measurements of tpu chips"),
    ],
)
def test_a_pool_is_judged_by_its_own_chips(preset, family, unit, pool, words):
    row = {"preset": preset, "family": family, "bottleneck": f"{unit}_pool", f"{unit}_preset": pool}
    assert words in bottleneck_note([row])


def test_the_operators_note_names_the_chips_of_another_pool(cli):
    pools = ("prefill_preset=tpu-v5p", "serving=disaggregated"), ("ffn_preset=tpu-v5p", "ffn_chips=1", "phase=decode")
    prefill, ffn = (" ".join(cli("evaluate", "h100", "llama-3-8b", *each).out.split()) for each in pools)
    assert "leaves out its prefill pool, which is of tpu chips" in prefill
    assert "to ffn_pool work, which few or no measurements of gpu or tpu chips test" in ffn


def test_people_read_the_kind_of_dram_and_data_keeps_the_one_word(cli, tmp_path):
    design = ("tpu-v4", "llama-3-8b", "phase=decode", "memory_kind=lpddr5x", "dram_bus_bits=512", "dram_gib=64")
    assert cli("evaluate", *design, "--json").json()["bottleneck"] == "hbm"
    explained = cli("explain", *design, "--timeline", tmp_path / "t.json").out
    assert "Its bottleneck (lpddr5x)" in explained and re.search(r"bottleneck +lpddr5x", explained)
    for text in (explained, (tmp_path / "t.json").read_text(), cli("compare", "tpu-v5p", "tpu-v4", *design[1:]).out):
        assert "lpddr5x" in text and not re.search(r"\bhbm\b", re.sub("memory_kind.*", "", text))
