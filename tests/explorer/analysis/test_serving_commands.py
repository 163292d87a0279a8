"""Disaggregated sweeps and profile files from the command line, and the simulation of serving."""

import shlex
import shutil

import pytest

import explorer
from archmodels.deployment import serving_queue

SWEEP = """
objectives = ["max tokens_per_s_per_user", "min usd_per_million_tokens"]
group_by = ["prefill_preset"]
[workload]
name = "llama-3-8b"
serving = "disaggregated"
batch = [4, 64]
[search]
method = "grid"
[[space]]
preset = "h100"
software = ["slow.toml", "ideal"]
prefill_preset = ["h100", "b200"]
prefill_chips = [1, 2]
prefill_sms = 120
"""


def test_a_sweep_varies_the_prefill_pool_and_warns_of_its_software(cli, tmp_path, caplog):
    (tmp_path / "slow.toml").write_text('inherits = "vllm"\n[estimated]\nhost_step_s = 0.005\nlaunch_s = 5e-5')
    (tmp_path / "pair.toml").write_text(SWEEP.replace('["slow.toml", "ideal"]', '"slow.toml"'))
    done = cli("run", "pair.toml", "--out", "out")
    assert done.status == 0 and "owe over half of their time" in " ".join((done.err + caplog.text).split())
    rows = explorer.load(tmp_path / "out").pareto()
    assert set(rows.prefill_preset) == {"h100", "b200"} and set(rows.software) == {"slow.toml"}
    assert (rows.total_chips == 1 + rows.prefill_chips).all() and (rows.prefill_sms == 120).all()

    (tmp_path / "slow.toml").unlink()  # the run carries its own copy
    explained = cli("explain", "out", rows.design_id.iloc[0], "--json").json()
    assert "prefill_pool" in str(explained) and "software_share" in str(explained)
    assert cli("report", "out").status == 0


def test_profiles_and_paths_are_one_axis(cli, tmp_path):
    (tmp_path / "slow.toml").write_text('inherits = "vllm"')
    (tmp_path / "pair.toml").write_text(SWEEP)
    assert cli("run", "pair.toml", "--out", "out").status == 0
    counts = cli("query", "out", "SELECT count(*) AS n FROM designs GROUP BY software, prefill_preset", "--json").json()
    assert [row["n"] for row in counts] == [4] * 4


POOLS = """
objectives = ["min usd_per_million_tokens"]
[workload]
name = "llama-3-8b"
batch = 16
[[space]]
preset = "tpu-v5p"
serving = ["continuous", "disaggregated"]
prefill_preset = "h100"
prefill_sms = 64
prefill_software = "sglang"
prefill_chips = 2
hbm_usd_per_gib = 100
[[space]]
preset = "h100"
serving = "disaggregated"
software = "slow.toml"
prefill_preset = "small.toml"
"""


@pytest.fixture(scope="module")
def pools(tmp_path_factory):
    """One pool of TPUs; TPUs behind H100s; and H100s behind a preset file, under a profile file."""
    folder = tmp_path_factory.mktemp("pools")
    (folder / "base.toml").write_text('inherits = "vllm"\nunfused = []\n[estimated]\nlaunch_s = 5e-5')
    (folder / "slow.toml").write_text('inherits = "base.toml"\n[estimated]\nhost_step_s = 0.005')
    (folder / "small.toml").write_text('inherits = "b200"\n[estimated]\nsms = 64')
    (folder / "pools.toml").write_text(POOLS)
    return explorer.run(folder / "pools.toml", folder / "out")


@pytest.mark.parametrize("design_id", [0, 1, 2])
def test_a_saved_design_keeps_its_prefill_pool_and_can_be_moved(cli, pools, design_id, tmp_path, monkeypatch):
    stored = pools.designs().set_index("design_id").loc[design_id]
    [command] = cli("save", pools.path, design_id, "--out", "kept/best.toml", "--json").json()["commands"]
    assert str(pools.path.parent) not in command + "".join(file.read_text() for file in tmp_path.glob("kept/*"))
    (tmp_path / "elsewhere").mkdir()
    shutil.move(tmp_path / "kept", tmp_path / "elsewhere")
    monkeypatch.chdir(tmp_path / "elsewhere")
    row = cli(*shlex.split(command)[1:], "--json").json()
    for name in ("total_chips", "ttft_s", "tpot_s", "cost_usd", "energy_j", "usd_per_million_tokens"):
        assert row[name] == pytest.approx(stored[name], rel=1e-9)


def test_compare_names_the_prefill_presets_and_shows_no_rounding_dust(cli, pools):
    lines = [line.split() for line in cli("compare", pools.path, 1, 2).out.splitlines()]
    shown = [cell for line in lines if line[:1] == ["prefill_preset"] for cell in line[1:]]  # a wide table folds
    assert shown == ["h100", "small.toml"]
    knobs = ("serving=disaggregated", "prefill_preset=h100", "prefill_software=trtllm", "batch=63")
    row = cli("evaluate", "tpu-v5p", "llama-3-8b", *knobs, "--breakdown", "--json").json()
    assert "pipeline" not in (*row["latency_by_unit_s"], *(line["name"] for line in row["operators"]))


def test_a_row_with_one_pool_holds_no_prefill_preset(pools):
    assert pools.designs().sort_values("design_id").prefill_preset.fillna("").tolist() == ["", "h100", "small.toml"]
    knobs = {"serving": ["continuous", "disaggregated"], "prefill_preset": "b200", "prefill_chips": "auto"}
    rows = explorer.evaluate("h100", "llama-3-8b", **knobs)
    assert rows.prefill_preset.isna().tolist() == rows.prefill_chips.isna().tolist() == [True, False]


def test_a_breakdown_of_two_pools_adds_up(cli):
    knobs = ("serving=disaggregated", "prefill_preset=b200", "batch=32", "--breakdown", "--json")
    row = cli("evaluate", "h100", "llama-3-8b", *knobs).json()
    for key, column in (("latency_by_unit_s", "latency_s"), ("energy_by_component_j", "energy_j")):
        assert sum(row[key].values()) == pytest.approx(row[column]) and row[key]["prefill_pool"] > 0
    assert sum(row["cost_by_component_usd"].values()) == pytest.approx(row["cost_usd"])


@pytest.mark.parametrize(
    "load",
    [
        "phase=serve batch=64",
        "batch=128 requests_per_s=4",
        "serving=disaggregated batch=64 prefill_chips=2",
        "serving=disaggregated batch=64 requests_per_s=6",
    ],
)
def test_verify_simulates_serving(cli, load):
    report = cli("verify", "h100", "llama-3-8b", *load.split(), "--json").json()
    assert report["ok"] and len(report["serving"]["figures"]) == 4


def test_verify_runs_each_phase_on_its_own_pool(cli):
    def operators(*arguments):
        report = cli("verify", *arguments, "input_tokens=64", "--json").json()
        return {row["name"]: row["predicted_cycles"] for row in report["operators"]}

    two = ("llama-3-8b", "serving=disaggregated", "batch=4")
    decodes = operators("tpu-v5p", *two, "prefill_preset=h100")
    assert decodes and all(name.startswith("decode.") for name in decodes)
    prefills = operators("h100", *two, "prefill_preset=tpu-v5p", "prefill_mxu_size=64")
    assert prefills and prefills == operators("tpu-v5p", "llama-3-8b", "phase=prefill", "mxu_size=64")


def test_verify_runs_the_feed_forward_layers_on_their_own_pool(cli):
    knobs = ("phase=decode", "input_tokens=64", "batch=8", "ffn_preset=tpu-v5p", "ffn_chips=1", "ffn_microbatches=2")
    report = cli("verify", "h100", "llama-3-8b", *knobs, "--json").json()
    rows = {row["name"]: row["shape"].get("m") for row in report["operators"]}
    assert report["ok"] and rows["FFN pool: decode.gate_up+swiglu"] == 4 and not any("qkv" in name for name in rows)


def test_verify_simulates_the_loads_of_a_run(cli, tmp_path, monkeypatch):
    sweep = '[workload]\nname = "llama-3-8b"\nserving = "continuous"\nbatch = 64\n[[space]]\npreset = "h100"'
    (tmp_path / "one.toml").write_text('objectives = ["max tokens_per_s"]\n' + sweep)
    [row] = explorer.run(tmp_path / "one.toml", tmp_path / "out").pareto().itertuples()
    report = cli("verify", "out", "--json").json()
    [load] = report["loads"]
    assert report["ok"] and load["figures"][0]["predicted"] == pytest.approx(row.ttft_s)

    right = serving_queue.closed_loop
    monkeypatch.setattr(serving_queue, "closed_loop", lambda *load: (s := right(*load))._replace(ttft_s=s.ttft_s / 2))
    done = cli("verify", "out")
    assert done.status == 1 and "Designs that FAILED: 0." in done.out


def test_verify_fails_a_closed_form_that_is_wrong(cli, monkeypatch):
    right = serving_queue.closed_loop
    monkeypatch.setattr(serving_queue, "closed_loop", lambda *load: (s := right(*load))._replace(ttft_s=s.ttft_s / 2))
    done = cli("verify", "h100", "llama-3-8b", "phase=serve", "batch=64")
    assert done.status == 1 and "FAILED" in done.out


@pytest.mark.parametrize("knob", ["prefill_chips", "prefill_sms"])
def test_solve_varies_a_knob_of_the_prefill_pool(cli, knob):
    load = {"serving": "disaggregated", "batch": 32, "requests_per_user": 1}
    limit_s = explorer.evaluate("h100", "llama-3-8b", **load, **{knob: 3 if knob == "prefill_chips" else 60}).ttft_s[0]
    settings = [f"{name}={value}" for name, value in load.items()]
    done = cli("solve", "h100", "llama-3-8b", *settings, "--vary", knob, "--until", f"ttft_s <= {limit_s}", "--json")
    every = explorer.evaluate("h100", "llama-3-8b", **load, **{knob: range(2, 61)})
    assert done.json()[knob] == every[knob][every.ttft_s <= limit_s].min()


@pytest.mark.parametrize(
    ("settings", "told"),
    [
        ("llama-3-70b batch=8 serving=disaggregated chips=4 prefill_chips=1", "the prefill pool that overflows"),
        ("llama-3-8b phase=decode ffn_preset=groq-tsp ffn_chips=2", "the FFN pool that overflows: raise ffn_chips"),
        ("llama-3-8b requests_per_s=4", "batch=1 caps the requests in flight"),
        ("llama-3-8b max_tpot_s=0.001", "and the limit is 1 ms"),
        ("llama-3-8b requests_per_s=4 phase=prefill", "requests_per_s changes nothing here"),
    ],
)
def test_a_load_that_cannot_be_served_as_asked_says_why(cli, caplog, settings, told):
    done = cli("evaluate", "h100", *settings.split())
    assert told in " ".join((done.out + done.err + caplog.text).split())


def test_compare_takes_presets_with_prefill_pools(cli):
    knobs = ("serving=disaggregated", "batch=32", "prefill_preset=b200", "prefill_chips=2")
    done = cli("compare", "h100", "tpu-v5p", "llama-3-8b", *knobs)
    assert done.status == 0 and "prefill_pool" in done.out


def test_a_prefill_pool_takes_a_profile_file_of_its_own(cli, tmp_path):
    (tmp_path / "half.toml").write_text('inherits = "trtllm"\n[fitted]\ngemm_duty = 0.4')
    (tmp_path / "same.toml").write_text('inherits = "vllm"')
    (tmp_path / "s.toml").write_text(
        'workload = { name = "llama-3.2-1b", serving = "disaggregated", input_tokens = 8192 }\n'
        '[[space]]\npreset = "h100"\nprefill_software = ["trtllm", "half.toml", "vllm", "same.toml"]'
    )
    rows = explorer.run("s.toml", "out").designs().set_index("prefill_software")
    assert rows.ttft_s["half.toml"] > 1.2 * rows.ttft_s["trtllm"] and rows.ttft_s["same.toml"] == rows.ttft_s["vllm"]
    assert rows.tpot_s["half.toml"] == pytest.approx(rows.tpot_s["trtllm"]) and set(rows.software) == {"trtllm"}
    for design_id in (1, 2):
        [command] = cli("save", "out", design_id, "--json").json()["commands"]
        assert cli(*command.split()[1:], "--json").json()["ttft_s"] == pytest.approx(rows.ttft_s.iloc[design_id])


def test_a_breakdown_of_three_pools_adds_up(cli):
    knobs = ("serving=disaggregated", "ffn_preset=b200", "ffn_chips=1", "ffn_microbatches=1", "batch=32")
    row = cli("evaluate", "h100", "llama-3-8b", *knobs, "--breakdown", "--json").json()
    parts = {"latency_by_unit_s": "latency_s", "energy_by_component_j": "energy_j", "cost_by_component_usd": "cost_usd"}
    for key, column in parts.items():
        assert sum(row[key].values()) == pytest.approx(row[column]) and min(row[key].values()) >= 0
        assert row[key]["ffn_pool"] > 0 and row[key]["prefill_pool"] > 0
