"""Serving with waiting, auto batches, and two pools."""

import numpy as np
import pytest

import explorer

CHAT = {"input_tokens": 1024, "output_tokens": 256}
ON_FOUR = {"chips": 4, "tensor_parallel": 4, "dtype": "fp8", **CHAT}


def rows_of(preset, workload, **knobs):
    rows = explorer.evaluate(preset, workload, **knobs)
    assert rows.feasible.all(), rows[["reason", "needed", "available"]]
    return rows


def test_more_users_wait_longer_and_littles_law_holds():
    rows = rows_of("h100", "llama-3-8b", serving="continuous", batch=[1, 8, 64, 512, 2048], **CHAT)
    assert rows.ttft_s.is_monotonic_increasing and rows.ttft_s.iloc[-1] > 100 * rows.ttft_s[0]
    assert rows.latency_s.tolist() == pytest.approx((rows.ttft_s + 255 * rows.tpot_s).tolist())
    assert rows.samples_per_s.tolist() == pytest.approx((rows.batch / rows.latency_s).tolist())
    assert (rows.ttft_p99_s >= rows.ttft_s).all() and (rows.tpot_p99_s >= rows.tpot_s * (1 - 1e-9)).all()
    # Past the cache's size, more users only wait.
    assert rows.tokens_per_s[4] == pytest.approx(rows.tokens_per_s[3], rel=0.05)
    assert 0.9 * rows.dram_bytes[4] < rows.memory_bytes_per_chip[4] < 0.93 * rows.dram_bytes[4]


def test_random_arrivals_are_all_served_up_to_the_capacity():
    rows = explorer.evaluate("h100", "llama-3-8b", batch=128, requests_per_s=[1, 5, 10, 100], **CHAT)
    served = rows[:3]
    assert served.tokens_per_s.tolist() == pytest.approx((256 * served.requests_per_s).tolist())
    assert served.ttft_s.is_monotonic_increasing and served.power_w.is_monotonic_increasing
    assert (rows.serving == "continuous").all() and rows.reason[3] == "overload" and 10 < rows.available[3] < 100


def test_a_cached_prefix_spares_prefill_and_a_small_chunk_delays_the_first_token():
    knobs = {"serving": "continuous", "batch": 4, "input_tokens": 8192, "software": "ideal"}
    rows = rows_of("h100", "llama-3-8b", prefix_tokens=[0, 6144, 0], prefill_chunk_tokens=[0, 0, 128], **knobs)
    assert rows.ttft_s[1] < 0.4 * rows.ttft_s[0] and rows.ttft_s[2] > 1.2 * rows.ttft_s[0]
    assert explorer.evaluate("h100", "llama-3-8b", prefix_tokens=9000, **knobs).reason[0] == "prefix"


def test_a_full_step_holds_its_chunk_whether_or_not_the_prompts_divide_it():
    # Four prompts of 2,048 tokens fill a chunk of 8,192. With one token fewer in each, a fifth begins.
    knobs = {"serving": "disaggregated", "prefill_preset": "tpu-v5p", "batch": 64}
    rows = rows_of("h100", "llama-3-8b", input_tokens=[2048, 2047, 2048], prefix_tokens=[0, 0, 1], **knobs)
    for name in ("energy_j", "latency_s"):
        assert rows[name][1:].tolist() == pytest.approx([rows[name][0]] * 2, rel=0.002)


def test_users_in_step_wait_for_each_other_where_decodes_pause():
    knobs = {"serving": "continuous", "software": "sglang", "batch": 128, "requests_per_user": 100, **CHAT}
    in_step, spread = rows_of("h100", "llama-3-8b", length_spread=[0, 0.3], **knobs).ttft_s
    assert in_step > 3 * spread


@pytest.mark.parametrize("serving", ["static", "continuous"])
@pytest.mark.parametrize("limits", [{}, {"max_tpot_s": 0.012}, {"max_tpot_s": 0.05, "max_ttft_s": 0.4}])
def test_an_auto_batch_is_the_best_of_all(serving, limits):
    knobs = {"serving": serving, "pipeline_parallel": 1, "data_parallel": 1, "tensor_parallel": 1, **CHAT}
    (chosen,) = rows_of("h100", "llama-3-8b", batch="auto", **knobs, **limits).itertuples()
    every = explorer.evaluate("h100", "llama-3-8b", batch=range(1, 1500), **knobs)
    allowed = (every.tpot_s <= limits.get("max_tpot_s", 1e9)) & (every.ttft_s <= limits.get("max_ttft_s", 1e9))
    assert allowed[chosen.batch - 1] and chosen.tokens_per_s == pytest.approx(every.tokens_per_s[chosen.batch - 1])
    assert chosen.tokens_per_s >= 0.98 * every.tokens_per_s[allowed].max()


@pytest.mark.parametrize(("model", "software"), [("qwen3-235b", "ideal"), ("llama-3-70b", "trtllm")])
def test_an_auto_batch_is_the_best_at_every_limit_where_time_bends_up_or_down(model, software):
    plan = {"tensor_parallel": 8, "pipeline_parallel": 1, "expert_parallel": 1, "data_parallel": 1}
    knobs = {"serving": "continuous", "software": software, "dtype": "fp8", "requests_per_user": 1000, **plan, **CHAT}
    every = rows_of("h200-node", model, batch=range(1, 600), **knobs)
    limits_s = np.geomspace(1.02 * every.tpot_s.min(), 0.9 * every.tpot_s.max(), 40)
    chosen = rows_of("h200-node", model, batch="auto", max_tpot_s=limits_s, max_ttft_s=3, **knobs)
    best = [every.tokens_per_s[every.tpot_s <= limit_s].max() for limit_s in limits_s]
    assert (chosen.tpot_s <= limits_s).all() and (chosen.tokens_per_s / best).min() >= 0.98


def test_an_auto_batch_chooses_its_plan_and_says_when_no_batch_will_do():
    knobs = {"serving": "continuous", "batch": "auto", "dtype": "fp8", **CHAT}
    rows = explorer.evaluate("h100-node", "llama-3-70b", max_tpot_s=[0.03, 1e-4], **knobs)
    given = explorer.evaluate("h100-node", "llama-3-70b", max_tpot_s=0.03, tensor_parallel=[2, 4, 8], **knobs)
    assert rows.tokens_per_s[0] >= 0.995 * given.tokens_per_s.max() and rows.reason[1] == "tpot"


def test_a_prefill_pool_frees_decodes_of_prompts_and_is_paid_for():
    together = rows_of("h100-node", "llama-3-70b", serving="continuous", batch=128, **ON_FOUR).iloc[0]
    apart = rows_of("h100-node", "llama-3-70b", serving="disaggregated", batch=128, prefill_chips=[2, 4, 16], **ON_FOUR)
    assert (apart.tpot_s < 0.7 * together.tpot_s).all() and apart.ttft_s.is_monotonic_decreasing
    assert apart.total_chips.tolist() == [6, 8, 20] and (apart.chips == 4).all()
    assert apart.module_cost_usd.tolist() == pytest.approx((together.module_cost_usd * apart.total_chips / 4).tolist())
    hourly_usd = apart.total_chips * apart.usd_per_chip_hour
    assert apart.usd_per_million_tokens.tolist() == pytest.approx(
        (1e6 * hourly_usd / 3600 / apart.tokens_per_s).tolist()
    )


def test_the_caches_link_takes_time_and_money_by_its_rate():
    knobs = ON_FOUR | {"serving": "disaggregated", "prefill_preset": "b200", "prefill_chips": 1, "batch": 1}
    slow, fast = rows_of("h100-node", "llama-3-70b", prefill_scale_out_gbps=[25, 400], **knobs).itertuples()
    cache_bits = 8 * 1025 * 80 * 2 * 8 * 128
    assert slow.ttft_s - fast.ttft_s == pytest.approx(cache_bits * (1 / 25e9 - 1 / 400e9) / 0.71, rel=0.1)
    assert fast.cost_usd > slow.cost_usd


@pytest.mark.parametrize("auto", ["chips", "prefill_chips"])
def test_an_auto_count_balances_the_pools(auto):
    knobs = {"serving": "disaggregated", "batch": "auto", "max_tpot_s": 0.02, "chips": 16, "prefill_chips": 16}
    knobs |= {"tensor_parallel": 1, "prefill_tensor_parallel": 1, "pipeline_parallel": 1, "max_ttft_s": 5, **CHAT}
    (balanced,) = rows_of("h100", "llama-3-8b", **knobs | {auto: "auto"}).itertuples()
    count = getattr(balanced, auto)
    fewer, more = rows_of("h100", "llama-3-8b", **knobs | {auto: [count // 2, 2 * count]}).tokens_per_s
    assert fewer < 0.75 * balanced.tokens_per_s and more < 1.25 * balanced.tokens_per_s


def test_one_call_designs_both_chips_from_different_families():
    knobs = {"serving": "disaggregated", "prefill_preset": "h100", "prefill_chips": 1, "batch": 16, "dtype": "int8"}
    knobs |= {"chips": 48, "tensor_parallel": 16, "pipeline_parallel": 3, "software": "ideal"}
    rows = rows_of("groq-tsp", "llama-3-8b", prefill_sms=[66, 132], clock_ghz=[[0.7], [0.9]], **knobs)
    assert rows.ttft_s[0] > rows.ttft_s[1] and rows.tpot_s[1] > rows.tpot_s[3]
    again = explorer.evaluate("groq-tsp", "llama-3-8b", **rows.loc[3, [*knobs, "prefill_sms", "clock_ghz"]].to_dict())
    assert again.latency_s[0] == pytest.approx(rows.latency_s[3])


@pytest.mark.parametrize(
    ("knobs", "cause"),
    [
        ({"prefill_chips": 4}, "only serving = disaggregated"),
        ({"serving": "disaggregated", "prefill_mxu_size": 128}, "prefill pool of h100 has no knob"),
        ({"serving": "disaggregated", "prefill_preset": "h10"}, "no preset 'h10'"),
    ],
)
def test_a_prefill_knob_that_cannot_apply_is_refused(knobs, cause):
    with pytest.raises(explorer.InputError, match=cause):
        explorer.evaluate("h100", "llama-3-8b", **knobs)


def test_with_random_arrivals_an_auto_batch_is_the_largest_cap_that_keeps_the_limit():
    every = explorer.evaluate("h100", "llama-3-8b", requests_per_s=4, batch=range(1, 40))
    limit_s = every.tpot_s[every.feasible].iloc[:2].mean()
    (chosen,) = rows_of("h100", "llama-3-8b", requests_per_s=4, batch="auto", max_tpot_s=limit_s).itertuples()
    assert chosen.batch == every.batch[every.tpot_s <= limit_s].max()


@pytest.mark.parametrize("batch", [256, "auto"])
def test_where_no_plan_keeps_a_limit_the_row_is_the_least_late_plans(batch):
    knobs = {"serving": "disaggregated", "requests_per_s": 20, "prefill_chips": 10, "batch": batch}
    free, held = explorer.evaluate("h100-node", "llama-3-70b", max_ttft_s=[0, 0.1], **knobs).itertuples()
    assert free.feasible and held.reason == "ttft" and held.needed <= 1.001 * free.ttft_s


def test_a_decode_pool_that_breaks_its_limit_is_not_copied():
    knobs = {"serving": "disaggregated", "batch": "auto", "chips": "auto", "prefill_chips": 8, "max_tpot_s": 0.02}
    (row,) = explorer.evaluate("h100-node", "llama-3-70b", **knobs).itertuples()
    assert row.reason == "tpot" and row.chips <= 4


def test_a_slow_link_for_the_cache_is_named_as_the_bottleneck():
    knobs = {"serving": "disaggregated", "prefill_preset": "b200", "prefill_chips": 8, "batch": 64, "output_tokens": 32}
    slow, fast = rows_of("h100", "llama-3-8b", scale_out_gbps=[25, 800], **knobs).bottleneck
    assert slow == "kv_link" != fast
