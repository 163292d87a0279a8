"""Passes, a sample's cost, the video transformer, and sequences that are cut among chips."""

import json

import numpy as np
import pytest

import explorer
from archmodels.workloads.graph import Convolution, FusedAttention, Graph, MatMul, Node, graph_work
from archmodels.workloads.operators import useful_macs
from explorer.catalog.values import encode_listed
from explorer.importers.imported import fixed_graph_workload
from tests.archmodels.step.support import ALONE
from tests.explorer.importers.support import summary

WAN = "wan-2.1-14b"


def on_one_of(chips, computation, batch=3):
    """Its MACs, and the bytes of each collective."""
    graph = Graph((Node("node", computation, repeats=2),), 0)
    designs = encode_listed(fixed_graph_workload("", "", graph).knobs, [{"batch": batch, "dtype": "fp16"}])
    work = graph_work(graph, designs, designs["batch"].new_full((1,), chips))
    sent = {each.collective: float(each.size_bytes * each.repeats) / (2 * batch) for each in work.transfers}
    return sum(float(useful_macs(op.shape) * op.repeats) for op in work.operators) / (2 * batch), sent


@pytest.mark.parametrize(
    ("computation", "macs", "sent"),
    [
        (MatMul(1001, 64, 32), 251 * 64 * 32, {}),
        (MatMul(1000, 1000, 32, 8, weights=False), 8 * 250 * 1000 * 32, {"all-gather": 8 * 1000 * 32 * 2}),
        (FusedAttention(8, 2, 1000, 77, 64, 32), 8 * 250 * 77 * 96, {"all-gather": 2 * 77 * 96 * 2}),
        (FusedAttention(1, 1, 1000, 1000, 8, 8, causal=True), 1000 * 1001 / 2 / 4 * 16, {"all-gather": 1000 * 16 * 2}),
        # It is cut across its 64 columns, and needs one more of 32 pixels from each side.
        (
            Convolution(5, 7, (32, 64), (32, 64), (3, 3), (1, 1)),
            32 * 16 * 9 * 5 * 7,
            {"point-to-point": 2 * 32 * 5 * 2},
        ),
    ],
)
def test_each_of_four_chips_takes_a_quarter_of_the_rows_and_fetches_what_they_meet(computation, macs, sent):
    assert on_one_of(4, computation) == (macs, sent)


@pytest.fixture
def block(tmp_path):
    operators = [
        {"kind": "gemm", "m": 32768, "n": 3072, "k": 1024},
        {"kind": "attention", "heads": 8, "queries": 32768, "keys": 32768, "head_dim": 128},
        {"kind": "vector", "function": "gelu", "rows": 32768, "columns": 1024},
    ]
    (path := tmp_path / "block.json").write_text(json.dumps({"operators": operators}))
    return path


def test_a_long_sequence_of_an_imported_graph_runs_nearly_as_much_faster_as_it_has_chips(block):
    rows = explorer.evaluate("h100-node", block, **ALONE, context_parallel=[1, 8], software="ideal")
    assert 6 < rows.latency_s[0] / rows.latency_s[1] < 8
    weight_bytes = 3072 * 1024 * 2
    whole, part = rows.memory_bytes_per_chip - weight_bytes
    assert part == whole / 8


def test_an_auto_cut_of_the_sequence_is_the_best_that_could_be_given():
    given = explorer.evaluate("h100-node", WAN, chips=4, context_parallel=[1, 2, 3, 4], pipeline_parallel=1)
    auto = explorer.evaluate("h100-node", WAN, chips=4, context_parallel="auto", pipeline_parallel=1)
    assert auto.latency_s[0] == pytest.approx(given.latency_s.min()) and auto.context_parallel[0] > 1


def test_passes_multiply_time_energy_and_cost_but_not_memory(block):
    rows = explorer.evaluate("h100-node", block, passes=[1, 30], batch=4, pipeline_parallel=1, host_overhead_s=1e-3)
    times = dict.fromkeys(("latency_s", "energy_j", "usd_per_million_samples"), 30) | {"samples_per_s": 1 / 30}
    times |= dict.fromkeys(("memory_bytes_per_chip", "power_w", "utilization", "software_share"), 1)
    assert {name: rows[name][1] / rows[name][0] for name in times} == pytest.approx(times)
    with pytest.raises(explorer.InputError, match="passes changes nothing here"):
        explorer.evaluate("h100", block, passes=2, phase="train")


def test_a_sample_costs_the_systems_hour_over_its_samples_also_where_only_money_differs():
    rows = explorer.evaluate("h100", "resnet-50", batch=[8, 8, 64, 64], life_years=[3, 6, 3, 6], chips=2)
    assert np.allclose(rows.usd_per_million_samples, 2 * rows.usd_per_chip_hour / (3600 * rows.samples_per_s) * 1e6)
    assert rows.usd_per_million_samples.nunique() == 4


def test_wan_has_its_checkpoints_parameters_and_the_arithmetic_of_its_layers():
    found, width = summary(WAN, frames=81, frame_height=480, frame_width=832), 5120
    tokens = 21 * 30 * 52
    layer = tokens * (6 * width**2 + 2 * width * 13824 + 2 * width * (tokens + 512)) + 512 * 2 * width**2
    ends = 2 * tokens * 64 * width + 512 * (4096 + width) * width + (256 + 7 * width) * width
    assert found["parameters"] == 14_288_491_584
    assert found["macs"] == 50 * 2 * (40 * layer + ends)
