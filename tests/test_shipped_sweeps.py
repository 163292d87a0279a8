import base64
import gzip
import json
import re

import pytest
import torch

import explorer
from archmodels.physical.memories import MEMORIES
from explorer.catalog.shipped import shipped_sweeps
from explorer.engine.evaluator import Engine
from explorer.report import analyses, held, page
from explorer.results.record import Record
from explorer.runner.real_chips import real_chip_rows
from explorer.sweep.sweep import read_sweep

SHIPPED = shipped_sweeps()
STARTS = 32


@pytest.fixture(scope="module")
def sweeps():
    return {name: read_sweep(name) for name in SHIPPED}


def test_quickstart_spans_every_family(sweeps):
    quickstart = sweeps["quickstart"]
    assert quickstart.size >= 100_000
    assert set(quickstart.designs_by_family) == {"tsp", "tpu", "davinci"}
    assert quickstart.goals.group_by == ("family",)


def test_each_family_has_a_sweep_of_its_own_knobs(sweeps):
    varied = {"tsp": set(), "tpu": set(), "davinci": set()}
    for name, sweep in sweeps.items():
        if (family := name.partition("-")[0]) in varied:
            assert set(sweep.designs_by_family) == {family}
            varied[family] |= {axis.knob.name for space in sweep.spaces for axis in space.axes}
    assert varied["tsp"] >= {"mxm_size", "slice_sram_kib", "superlanes"}
    assert varied["tpu"] >= {"hbm_channels", "sparse_tiles"}
    assert varied["davinci"] >= {"cube_m", "cube_k", "cube_n"}


def test_between_them_they_show_the_main_parts_of_a_sweep_file(sweeps):
    assert {sweep.method for sweep in sweeps.values()} >= {"grid", "optuna"}
    assert any(sweep.goals.derived for sweep in sweeps.values())
    assert any(sweep.goals.constraints for sweep in sweeps.values())


@pytest.mark.parametrize("name", SHIPPED)
def test_a_sweep_asks_a_question_and_earns_no_warning(sweeps, name):
    assert sweeps[name].name == name
    assert not sweeps[name].warnings
    assert re.match(r"# .+\?\n", SHIPPED[name].read_text())


@pytest.mark.parametrize("name", SHIPPED)
def test_a_sample_is_mostly_feasible_and_has_a_front_in_every_group_and_a_report(sweeps, name, tmp_path, monkeypatch):
    method = "optuna" if sweeps[name].method == "optuna" else "random"
    search = f'[search]\nmethod = "{method}"\nbudget = {min(sweeps[name].size // 4, 600)}\n\n'
    text, replaced = re.subn(r"\[search\]\n(.+\n)+", search, SHIPPED[name].read_text())
    assert replaced == 1
    (tmp_path / "sample.toml").write_text(text)

    run = explorer.run(tmp_path / "sample.toml", tmp_path / "run")

    designs, front, groups = run.designs(), run.pareto(), ["family", *sweeps[name].goals.group_by]
    assert designs["feasible"].mean() > 0.5
    assert set(map(tuple, front[groups].values)) == set(map(tuple, designs[groups].values))

    # Only the real chips and the two ends of the front are looked into. `benchmarks/reports.py` leaves nothing out.
    monkeypatch.setattr(held, "MAX_FRONT_DESIGNS", 2)
    wanted = 2 + sum(chip["feasible"] for chip in run.manifest["real_chips"])
    monkeypatch.setattr(analyses, "MAX_BREAKDOWNS", wanted * len(sweeps[name].source["workload"]))
    html = page.write_report(Record(run.path), None, budget_s=600).read_text()
    content = json.loads(gzip.decompress(base64.b64decode(re.search(r'octet-stream">([^<]+)<', html)[1])))
    columns = {column["name"]: column["values"] for column in content["columns"]}
    assert content["paired"][:2] == content["objectives"]
    assert {columns["design_id"][place] for place in content["fronts"][1][0]} == set(front.design_id)
    looked_into = [(place, *each) for place in range(wanted) for each in content["breakdown"][place].items()]
    for place, label, parts in looked_into:
        latency_s = columns[f"{label}_latency_s".lstrip("_")][place]
        assert sum(parts["latency_by_unit_s"].values()) == pytest.approx(latency_s, rel=1e-4)


def test_a_real_chip_is_marked_along_the_longest_workload_axis_under_the_sweeps_software(tmp_path):
    space = '[[space]]\npreset = "tpu-v4"\nsoftware = "ideal"\nk = [64, 128]\nm = [1, 2, 3, 4, 5, 6, 7]'
    (tmp_path / "axes.toml").write_text(f'workload = "gemm"\n{space}')
    marks = real_chip_rows(read_sweep(tmp_path / "axes.toml"))
    assert [(mark["m"], mark["k"]) for mark in marks] == [(1, 64), (3, 64), (5, 64), (7, 64)]
    assert {mark["software"] for mark in marks} == {"ideal"}


@pytest.mark.parametrize("name", SHIPPED)
def test_a_sweep_takes_whole_hbm_stacks_of_sizes_that_are_sold(sweeps, name):
    def values(space, knob):
        listed = [axis.codes(torch.arange(axis.count)).tolist() for axis in space.axes if axis.knob.name == knob]
        return [space.scenario.knobs[knob].decode(code) for code in listed[0]] if listed else [space.fixed[knob]]

    for space in (space for space in sweeps[name].spaces if "hbm_channels" in space.scenario.knobs):
        for row in (MEMORIES[f"hbm{generation}"] for generation in values(space, "hbm_generation")):
            assert set(values(space, "hbm_stack_gib")) <= {*row.smaller_gib, row.top_stack_gib}
            assert not any(64 * channels % row.unit_bits for channels in values(space, "hbm_channels"))


@pytest.mark.parametrize(
    ("name", "preset", "knob"),
    [
        ("tsp-resnet", "groq-tsp", "mxm_size"),
        ("tsp-resnet", "groq-tsp", "superlanes"),
        ("quickstart", "groq-tsp", "slice_sram_kib"),
        *(("davinci-cube", "ascend-910b", f"cube_{side}") for side in "mkn"),
        ("quickstart", "tpu-v4", "hbm_channels"),
        ("sparsecore-pod", "tpu-v4", "sparse_tiles"),
    ],
)
def test_a_headline_knob_moves_a_real_models_time_or_bill_by_a_fifth(sweeps, name, preset, knob):
    """Along that axis alone, from at least half of the sweep's designs."""
    space = [space for space in sweeps[name].spaces if space.scenario.preset.name == preset][-1]
    axis = [axis.knob.name for axis in space.axes].index(knob)
    starts = space.positions(torch.randint(space.size, (STARTS,), generator=torch.Generator().manual_seed(0)))
    positions = starts.repeat_interleave(space.counts[axis], dim=1)
    positions[axis] = torch.arange(space.counts[axis]).repeat(STARTS)
    rows = Engine().table(space.scenario, space.designs(positions), positions.shape[1]).to_pandas()
    # With chips = auto, a TSP's SRAM decides how many chips are bought.
    moved = rows["cost_usd" if knob == "slice_sram_kib" else "latency_s"].groupby(rows.index // space.counts[axis])
    assert (moved.max() / moved.min()).median() >= 1.2


def test_the_hardware_decides_the_quickstarts_fronts(tmp_path, caplog):
    (tmp_path / "front.toml").write_text(
        SHIPPED["quickstart"].read_text().replace("[workload]", 'keep = "front"\n[workload]')
    )
    front = explorer.run(tmp_path / "front.toml", tmp_path / "run").pareto()
    assert set(front.family) == {"tsp", "tpu", "davinci"} and set(front.software) == {"tuned"}
    assert front.software_share.max() <= 0.5 and "half of their time" not in caplog.text
    assert not {"latency", "layer_sync", "host"} & set(front.bottleneck)
