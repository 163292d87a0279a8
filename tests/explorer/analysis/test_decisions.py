import json
import math
from dataclasses import replace

import pandas as pd
import pytest
import torch

import explorer
from archmodels import evaluation
from archmodels.presets import PRESETS
from archmodels.uncertainty import draw
from archmodels.workloads.catalog import WORKLOADS
from explorer.catalog.values import encode_fixed
from explorer.cli import main
from explorer.engine.breakdown import TOTALS

SWEEP = """
objectives = ["min latency_s", "min cost_usd"]
group_by = ["family"]
[workload]
name = "llama-3-8b"
phase = "decode"
dtype = "int8"
[[space]]
preset = "tpu-v4"
chips = [1, 2]
mxu_size = [64, 96, 128]
hbm_channels = [16, 32, 64]
[[space]]
preset = "groq-tsp"
mem_slices = [32, 44]
"""
MIX = """
[[workload]]
name = "gemm"
label = "big"
m = [2048, 4096]
[[workload]]
name = "softmax"
label = "soft"
weight = 3
[[space]]
preset = "chips/mine.toml"
hbm_channels = [32, 64]
"""
MINE = 'inherits = "tpu-v4"\n[estimated]\nmxu_size = 64\nhbm_efficiency = 0.5\n'


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def call(*arguments, status=0):
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert ended.value.code == status, err
        return err if status else json.loads(out) if "--json" in arguments else out

    return call


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("decisions")
    (folder / "sweep.toml").write_text(SWEEP)
    return explorer.run(folder / "sweep.toml", folder / "run")


def design(run, condition):
    return run.query(f"SELECT * FROM designs WHERE {condition} ORDER BY design_id").iloc[0]


@pytest.mark.parametrize(
    "arguments",
    [
        "groq-tsp llama-3-8b dtype=int8 batch=4 host_overhead_s=1e-4",
        "tpu-v4 dlrm chips=8 phase=train",
        "ascend-910 resnet-50",
        "h100-node llama-3-8b phase=train chips=32 batch=64 tensor_parallel=4 pipeline_parallel=4",
        "h100-node all-reduce",
    ],
)
def test_the_parts_add_up_to_the_row(cli, arguments):
    row = cli("evaluate", *arguments.split(), "--breakdown", "--json")
    assert row["feasible"]
    for key, column in TOTALS.items():
        assert sum(row[key].values()) == pytest.approx(row[column], rel=1e-9)
        assert min(row[key].values()) > -1e-12
    for column in ("latency_s", "energy_j"):
        assert sum(operator[column] for operator in row["operators"]) == pytest.approx(row[column], rel=1e-9)
    assert max(row["latency_by_unit_s"], key=row["latency_by_unit_s"].get) == row["bottleneck"]


def test_a_matrix_times_a_vector_lies_under_the_slope_at_one_op_a_byte(cli):
    row = cli("evaluate", "tpu-v4", "gemm", "m=1", "n=8192", "k=8192", "--breakdown", "--json")
    (operator,), roof = row["operators"], row["roofline"]
    assert (operator["unit"], set(operator["tile"])) == ("hbm", {"m", "n", "k"})
    assert operator["ops_per_byte"] == pytest.approx(1, rel=0.02)  # two operations for each two-byte weight
    assert operator["ops_per_s"] == pytest.approx(2 * 8192**2 / row["latency_s"])
    assert (roof["ops_per_s"], roof["bytes_per_s"]) == (row["peak_fp16_ops_per_s"], row["dram_bytes_per_s"])


def test_an_infeasible_design_has_area_but_no_time_and_steps_show_the_way_out(cli):
    row = cli("explain", "tpu-v4", "llama-2-70b", "chips=4", "phase=decode", "--json")
    assert (row["operators"], row["latency_by_unit_s"], row["picture"]) == ([], {}, None)
    assert sum(row["area_by_component_mm2"].values()) == pytest.approx(row["area_mm2"])
    assert ("chips", 8) in {(step["knob"], step["to"]) for step in row["steps"] if step["feasible"]}
    fewer = next(step for step in row["steps"] if (step["knob"], step["to"]) == ("chips", 2))
    assert (fewer["needed"], fewer["available"]) == (pytest.approx(69.4e9, rel=0.01), 32 * 2**30)


def test_explain_gives_the_stored_row_and_steps_to_its_neighbours_in_the_sweep(cli, run):
    stored = design(run, "chips = 2 AND mxu_size = 96 AND hbm_channels = 32")
    row = cli("explain", run.path, stored["design_id"], "--out", "roof.svg", "--json")
    assert (row["latency_s"], row["picture"]) == (pytest.approx(stored["latency_s"]), "roof.svg")
    steps = {(step["knob"], step["direction"]): step for step in row["steps"]}
    of_chip = {knob.name for knob in PRESETS["tpu-v4"].family.knobs} - {"io_process_nm", "die_link_gbps"}  # one die
    assert {knob for knob, _ in steps} >= {name for name in of_chip if row[name]} | {"chips", "tensor_parallel", "pue"}
    neighbour = design(run, "chips = 2 AND mxu_size = 96 AND hbm_channels = 16")
    for column, change in steps["hbm_channels", "down"]["changes"].items():
        assert change == pytest.approx(neighbour[column] / stored[column] - 1)


def test_a_step_leaves_auto_free_to_follow(cli):
    row = cli("explain", "groq-tsp", "llama-3-8b", "phase=decode", "--objective", "min chips", "--json")
    (smaller,) = (step for step in row["steps"] if (step["knob"], step["direction"]) == ("mem_slices", "down"))
    alone = explorer.evaluate("groq-tsp", "llama-3-8b", phase="decode", mem_slices=smaller["to"])
    assert smaller["objectives"]["chips"] == alone["chips"][0] > row["chips"]


def test_compare_puts_a_preset_on_the_runs_workload(cli, run):
    own, rival = cli("compare", run.path, 3, "h100", "--json")
    assert (own["design_id"], rival["design_id"]) == (3, None)
    alone = explorer.evaluate("h100", "llama-3-8b", phase="decode", dtype="int8")
    assert rival["latency_s"] == pytest.approx(alone["latency_s"][0])
    table = cli("compare", "tpu-v4", "h100", "gemm", "mxu_size=64")
    assert all(word in table for word in ("tpu-v4", "h100", "mxu_size", "x)", "area of one chip"))


@pytest.mark.parametrize(("within", "margin"), [("0%", 0), ("5%", 0.05), ("0.9", 0.9)])
def test_the_least_design_that_is_nearly_the_best(cli, run, within, margin):
    rows = run.designs().query("meets_constraints")
    near = rows[rows["latency_s"] <= rows.groupby("family")["latency_s"].transform("min") * (1 + margin)]
    found = cli("pareto", run.path, "--within", within, "--smallest", "cost_usd", "--json")
    assert {row["family"]: row["cost_usd"] for row in found} == near.groupby("family")["cost_usd"].min().to_dict()


@pytest.mark.parametrize("condition", ["chips = 2 AND mxu_size = 64", "mem_slices = 32"])
def test_a_saved_design_gives_its_row_again(cli, run, condition):
    stored = design(run, condition)
    command = cli("save", run.path, stored["design_id"], "--out", "best.toml").splitlines()[-1]
    row = cli(*command.split()[1:], "--json")
    assert row["preset"] == "best.toml"
    assert (row["latency_s"], row["cost_usd"]) == pytest.approx((stored["latency_s"], stored["cost_usd"]))
    assert {knob["name"] for knob in cli("knobs", "best.toml", "--json")} == set(PRESETS[stored["preset"]].knobs)


def test_a_sweep_of_several_workloads_on_a_preset_file(cli, tmp_path):
    (tmp_path / "study/chips").mkdir(parents=True)
    (tmp_path / "study/chips/mine.toml").write_text(MINE)
    (tmp_path / "study/mix.toml").write_text(MIX)
    stored = design(explorer.run("study/mix.toml", "mixed"), "big_m = 4096")
    assert (stored["preset"], stored["mxu_size"]) == ("chips/mine.toml", 64)
    row = cli("explain", "mixed", stored["design_id"], "--json")
    for label in ("big", "soft"):
        assert sum(row["workloads"][label]["latency_by_unit_s"].values()) == pytest.approx(stored[f"{label}_latency_s"])
    assert all(0 < each["front_chance"] <= 1 for each in cli("pareto", "mixed", "--confidence", "--json"))
    assert "design 1" in cli("compare", "mixed", 1, "a100")

    (tmp_path / "study/chips/mine.toml").write_text(MINE.replace("0.5", "0.6"))
    assert cli("explain", "mixed", stored["design_id"], "--json") == row  # from the run's own copy
    assert "different sweep" in cli("run", "study/mix.toml", "--out", "mixed", status=2)


def test_a_copy_of_a_shipped_preset_is_a_preset_file(cli, tmp_path):
    from importlib.resources import files

    (tmp_path / "copy.toml").write_text((files("archmodels.presets") / "tpu-v4.toml").read_text())
    assert explorer.describe("copy.toml") == explorer.describe("tpu-v4") | {"preset": "copy.toml"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('inherits = "tpu-v5"', "Did you mean"),
        ('inherits = "bad.toml"', "inherits from itself"),
        ('inherits = "tpu-v4"\nmxu_size = 64', "belongs under [estimated]"),
        ('inherits = "tpu-v4"\n[estimated]\nmxu_sise = 64', "Did you mean 'mxu_size'"),
        ('inherits = "tpu-v4"\n[estimated]\nmxu_size = 7', "out of range"),
        ('inherits = "tpu-v4"\n[estimated]\nbatch = 8', "a workload's"),
        ('family = "tpu"\nnetwork = "ici-3d"', "also needs"),
        ("inherits = ", "not valid TOML"),
        ("", "either inherits"),
    ],
)
def test_a_bad_preset_file_is_refused_with_its_cause(cli, tmp_path, text, cause):
    (tmp_path / "bad.toml").write_text(text)
    message = cli("describe", "bad.toml", status=2)
    assert "bad.toml" in message and cause in message


def test_bad_arguments_are_refused(cli, run, tmp_path):
    (tmp_path / "sweep.toml").write_text(SWEEP)
    assert "no design 999" in cli("explain", run.path, 999, status=2)
    assert "not a run's folder" in cli("explain", "nowhere", 1, status=2)
    assert "two or more" in cli("compare", "tpu-v4", "gemm", status=2)
    assert "go together" in cli("pareto", run.path, "--within", "5%", status=2)
    assert "such as 5%" in cli("pareto", run.path, "--within", "5", "--smallest", "cost_usd", status=2)
    assert "not a saved preset" in cli("save", run.path, 0, "--out", "sweep.toml", status=2)


def test_a_draw_gives_what_a_preset_with_those_figures_would():
    preset, workload = PRESETS["tpu-v4"], WORKLOADS["gemm"]
    design = encode_fixed(
        preset.knobs | workload.knobs, preset.values | workload.values | {"m": 16}, torch.device("cpu")
    )
    draws = draw(preset, 16)
    together = evaluation.evaluate(preset, workload, design | draws)
    figures = {name: values[5].item() for name, values in draws.items()}
    own = {name: figures.pop(name, value) for name, value in preset.coefficients.items()}
    alone = evaluation.evaluate(
        replace(preset, coefficients=own, technology=replace(preset.technology, **figures)), workload, design
    )
    for name in ("latency_s", "energy_j", "area_mm2", "cost_usd"):
        assert together[name][5].item() == pytest.approx(alone[name].item())
        assert together[name].std() > 0.001 * together[name].mean()


def test_draws_have_the_declared_spread_and_chips_share_the_technology():
    tpu, gpu = draw(PRESETS["tpu-v4"], 512), draw(PRESETS["h100"], 512)
    assert tpu["hbm_price_factor"].log().std().item() == pytest.approx(math.log(1.3), rel=0.01)
    assert torch.equal(tpu["mac_mm2"], gpu["mac_mm2"])
    assert not torch.equal(tpu["memory_latency_s"].argsort(), gpu["memory_latency_s"].argsort())


def test_a_design_at_the_edge_of_a_constraint_stays_on_the_front_half_the_time(cli, tmp_path):
    area_mm2 = explorer.describe("tpu-v4", hbm_channels=48)["area_mm2"]
    limit = f'constraints = ["area_mm2 <= {area_mm2 + 0.01}"]\nworkload = {{ name = "gemm", m = 1 }}\n'
    (tmp_path / "edge.toml").write_text(limit + '[[space]]\npreset = "tpu-v4"\nhbm_channels = [16, 48]')
    explorer.run("edge.toml", "edge")
    front = pd.DataFrame(cli("pareto", "edge", "--confidence", "--json")).set_index("hbm_channels")
    assert front["front_chance"][16] > 0.9 and 0.3 < front["front_chance"][48] < 0.6
    for name in ("latency_s", "cost_usd"):
        assert (front[f"{name}_low"] < front[name]).all() and (front[name] < front[f"{name}_high"]).all()


def test_a_report_marks_a_real_system_whose_workloads_choose_different_plans(cli, tmp_path):
    workloads = "".join(f'[[workload]]\nname = "gemm"\nlabel = "m{m}"\nm = {m}\n' for m in (1, 16384))
    space = '[[space]]\npreset = "h100-node"\nm1_n = 8\nm1_k = 8\ntensor_parallel = [1, 2]\n'
    (tmp_path / "mix.toml").write_text(workloads + space)
    explorer.run("mix.toml", "mixed")
    assert "tensor_parallel" not in json.loads((tmp_path / "mixed/manifest.json").read_text())["real_chips"][0]
    assert "report.html" in cli("report", "mixed")


def test_a_real_chip_can_be_built_in_every_draw_and_a_larger_one_cannot(cli, tmp_path):
    (tmp_path / "real.toml").write_text(
        'workload = "gemm"\ngroup_by = ["sms"]\n[[space]]\npreset = "h100"\nsms = [132, 136]'
    )
    explorer.run("real.toml", "real")
    chance = {row["sms"]: row["feasible_chance"] for row in cli("pareto", "real", "--confidence", "--json")}
    assert chance[132] == 1 and 0.5 < chance[136] < 1
