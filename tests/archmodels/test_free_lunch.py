"""What a free search over every knob gains, and the reason for each large gain and each knob on its limit."""

import pytest

import explorer
from archmodels.physical import cache_tiers
from archmodels.presets import PRESETS
from benchmarks.free_lunch import CASES, PRICES, Search, free_knobs

QUICK = {"generations": 12, "population": 192}
# The limits that a winner may press on. Each is a real chip's own value, and the named test shows what it gives up.
REASONS = {
    # test_tradeoffs.py: raising each of these speeds up other work, or lowers its energy or cost.
    "low": {
        *("int8_speedup", "fp8_speedup", "fp4_speedup", "mxu_macs_per_cell", "mxm_planes", "mem_banks", "dies"),
        *("io_dies", "vector_units_per_core", "cmem_mib", "sparse_cores", "tensor_cores", "mxus_per_core"),
        *("sparse_tiles", "sparse_simd_width", "sparse_requests_in_flight", "spmem_mib"),
        *("c2c_links", "ici_links", "hccs_links", "nvlinks", "link_gbps"),  # test_links_and_sparse_cores_that_...
        "sparse_speedup",
        "l2_mib",  # test_the_l2_...
        *("process_nm", "io_process_nm"),  # test_the_finest_node_...
        *("tensor_parallel", "pipeline_parallel", "expert_parallel"),  # test_each_degree_...
        *("context_parallel", "expert_tensor_parallel"),  # test_cutting_...
        "kv_parallel",  # step/test_cache_cut.py
        *("scale_out_gbps", "scale_up_chips", "chips_per_host"),  # test_scale_..., test_a_host_...
        # At 0 these take a usual value from the middle of the range, or none, so 0 is no limit.
        *("dram_bus_bits", "dram_pin_gbps", "dram_gib", "torus_x", "torus_y", "microbatch", "power_cap_w"),
    },
    "high": {"mxu_weight_buffers"},  # test_tradeoffs.py: the second buffer costs area
}
TECHNOLOGY = ("process_nm", "memory_kind", "hbm_generation", "cooling", "power_cap_w", "chips_per_host")


@pytest.mark.parametrize(
    ("preset", "chips", "price"),
    # The search of two pools is slow, and is left to the benchmark.
    [(preset, chips, "power" if chips == 1 else "cost") for preset, chips in CASES if preset != "b200"],
)
def test_no_knob_ends_on_its_limit_without_a_reason(preset, chips, price):
    winner = Search(preset, chips, PRICES[price]).run(**QUICK)
    assert winner.gain > 1.1
    assert not {name: side for name, side in winner.pressed.items() if name not in REASONS[side]}


@pytest.mark.parametrize("preset", ["groq-tsp", "tpu-v4", "ascend-910b", "h100"])
def test_the_audit_frees_every_knob_that_is_not_given_to_an_architect(preset):
    given = PRESETS[preset].knobs.keys() - {knob.name for knob in free_knobs(preset)}
    money = {name for name in given if {"usd", "w"} & {*name.split("_")}}
    money |= {"price_markup", "life_years", "cost_of_capital", "power_utilization", "pue", "volume_chips"}
    given -= {
        knob.name for knob in cache_tiers.KNOBS
    }  # they serve only prefixes, on which `archsweep audit` scans them
    assert given - money <= {"chips", "year", "software", "data_parallel", "plan_objective", "host_overhead_s"}


@pytest.mark.parametrize(
    ("preset", "price"), [("tpu-v4", "area_mm2"), ("ascend-910b", "module_cost_usd"), ("h100", "area_mm2")]
)
def test_with_the_real_chips_technology_no_winner_is_three_times_as_good(preset, price):
    assert 1.1 < Search(preset, 1, price, held=TECHNOLOGY).run(**QUICK).gain < 3


def test_a_tsp_gains_more_only_by_dropping_the_sram_that_resnet_leaves_empty():
    free, full = (
        Search("groq-tsp", 1, "area_mm2", held=TECHNOLOGY).run(least_sram_bytes=least, **QUICK)
        for least in (0, 220 * 2**20)
    )
    assert free.row.sram_bytes < 110 * 2**20 and free.gain > full.gain
    assert 1.1 < full.gain < 3


def test_the_finest_node_wins_on_power_and_loses_on_cost_at_a_small_volume():
    fine, older = explorer.evaluate("tpu-v4", "gemm", process_nm=[2, 7], volume_chips=20_000).itertuples()
    assert fine.energy_j < older.energy_j and fine.cost_usd > 1.5 * older.cost_usd
    fine, older = explorer.evaluate("tpu-v4", "gemm", io_dies=2, io_process_nm=[2, 7], volume_chips=20_000).itertuples()
    assert fine.cost_usd > 1.1 * older.cost_usd


def test_cutting_a_sequence_or_an_expert_speeds_up_work_that_is_too_small_to_share_out():
    plan = {"chips": 8, "pipeline_parallel": 1, "expert_parallel": 1, "batch": 1, "software": "ideal"}
    prompt = {"phase": "prefill", "input_tokens": 32768, "tensor_parallel": 2, "context_parallel": [1, 4]}
    whole, cut = explorer.evaluate("h100", "llama-3-8b", **plan | {"chips": [2, 8]}, **prompt).latency_s
    assert whole > 2 * cut
    experts = {"phase": "decode", "tensor_parallel": 8, "expert_tensor_parallel": [1, 8]}
    whole, cut = explorer.evaluate("h100", "mixtral-8x7b", **plan, **experts).latency_s
    assert whole > 1.5 * cut


@pytest.mark.parametrize("degree", ["tensor_parallel", "pipeline_parallel", "expert_parallel"])
def test_each_degree_that_a_search_leaves_at_one_makes_room_for_a_larger_model(degree):
    plan = dict.fromkeys(("tensor_parallel", "pipeline_parallel", "expert_parallel", "data_parallel"), 1)
    rows = explorer.evaluate("h100-node", "mixtral-8x7b", batch=8, **plan | {degree: [1, 4]})
    assert rows.reason[0] == "memory_capacity" and rows.feasible[1]


def test_more_guesses_or_more_prefill_chips_stop_paying_well_inside_their_ranges():
    serve = {"dtype": "fp8", "batch": 64, "tensor_parallel": 4, "chips": 4}
    guesses = {"serving": "continuous", "draft": "llama-3.2-1b", "draft_tokens": [0, 2, 16]}
    pools = {"serving": "disaggregated", "prefill_tensor_parallel": 1, "prefill_chips": [1, 4, 32]}
    for knobs in (guesses, pools):
        few, some, many = explorer.evaluate("h200", "llama-3-70b", **serve, **knobs).usd_per_million_tokens
        assert some < 0.95 * min(few, many)


def test_scale_out_that_one_domain_drops_is_needed_to_join_two():
    rows = explorer.evaluate("h100", "all-reduce", chips=16, message_bytes=2**30, scale_out_gbps=[0, 100, 400])
    assert rows.reason[0] == "network_size" and rows.latency_s[1] > 1.5 * rows.latency_s[2]


def test_scale_out_that_a_search_for_area_takes_to_the_top_costs_money_and_power():
    usual, most = (explorer.describe("h100", chips=64, scale_out_gbps=rate) for rate in (400, 3200))
    assert most["silicon_mm2"] == usual["silicon_mm2"]
    assert most["cost_usd"] > 1.5 * usual["cost_usd"] and most["peak_power_w"] > 1.1 * usual["peak_power_w"]


def test_scale_up_that_a_search_drops_between_experts_pays_for_a_tensor_group():
    knobs = {"phase": "prefill", "chips": 8, "tensor_parallel": 8, "software": "ideal"}
    apart, joined = explorer.evaluate("h100", "llama-3-70b", scale_up_chips=[1, 8], **knobs).latency_s
    assert apart > 1.5 * joined


def test_a_host_for_each_chip_costs_more_and_too_many_chips_outrun_its_lanes():
    alone, shared, crowded = (explorer.describe("h100", chips_per_host=count) for count in (1, 36, 37))
    assert alone["cost_usd"] > 5 * shared["cost_usd"] and (shared["reason"], crowded["reason"]) == (None, "host_lanes")


def test_a_second_bank_pays_only_where_slices_rather_than_streams_bind():
    def speedup(slices):
        rows = explorer.evaluate(
            "groq-tsp", "gelu", m=512, vxm_alus_per_lane=128, superlanes=8, mem_slices=slices, mem_banks=[1, 2]
        )
        return rows.latency_s[0] / rows.latency_s[1]

    assert speedup(44) == pytest.approx(1) and speedup(12) > 1.1


def test_a_second_vector_unit_that_llama_leaves_idle_pays_for_vector_work():
    def speedup(workload, **knobs):
        one, two = explorer.evaluate("ascend-910b", workload, vector_units_per_core=[1, 2], **knobs).latency_s
        return one / two

    assert speedup("llama-3-8b", batch=16) < 1.05 and speedup("gelu", m=8192, n=8192, ai_cores=4) > 1.5


def test_links_and_sparse_cores_that_a_search_drops_are_needed_elsewhere():
    assert explorer.evaluate("tpu-v4", "llama-2-70b", chips=8, ici_links=0).reason[0] == "links"
    without, with_them = explorer.evaluate("tpu-v4", "dlrm", sparse_cores=[0, 4]).samples_per_s
    assert with_them > 1.2 * without


def test_the_pin_rate_that_a_search_takes_to_the_top_is_capped_by_its_generation():
    rows = explorer.evaluate("h100", "llama-3-8b", hbm_pin_gbps=[5.2, 6.4, 6.5])
    assert rows.feasible.tolist() == [True, True, False] and rows.power_w[1] > rows.power_w[0]


def test_the_l2_that_a_search_shrinks_for_streamed_weights_pays_for_activations():
    small, large = explorer.evaluate("h100", "resnet-50", batch=8, l2_mib=[4, 50]).latency_s
    assert small > 1.1 * large
