"""Prefixes in tiers, against hand calculations. Llama 3 8B keeps 131,072 bytes for each token."""

import pytest

import explorer
from archmodels.physical import cache_tiers
from explorer.analysis import audit

TOKEN_BYTES, GIB = 131_072, 2**30
AGENTS = {"batch": 16, "input_tokens": 20_000, "prefix_tokens": 18_000, "output_tokens": 128}


def served(preset="h100", model="llama-3-8b", **knobs):
    return explorer.evaluate(preset, model, **AGENTS | knobs)


def test_a_tier_keeps_its_size_over_the_bytes_of_a_token():
    none, host, both = served(think_s=1, kv_host_gib=[0, 100, 100], kv_flash_gib=[0, 0, 1000]).prefix_cache_tokens
    assert (host - none, both - host) == (100 * GIB // TOKEN_BYTES, 1000 * GIB // TOKEN_BYTES)
    assert none == pytest.approx(0.9 * (80 * GIB - 16.06e9) / TOKEN_BYTES, rel=0.05)


def test_the_hit_rate_is_the_room_over_the_prefixes_of_those_who_pause():
    row = served(think_s=100, kv_host_gib=200, requests_per_user=1000).iloc[0]
    kept = (row.prefix_cache_tokens - 16 * 20_127) / (row.samples_per_s * 100 * 18_000)
    assert 0.2 < kept < 0.8
    assert row.prefix_hit_rate == pytest.approx(0.9 * kept, rel=0.01)


def test_with_no_pause_every_prefix_is_on_the_chips():
    assert served(serving="continuous").prefix_hit_rate.item() == served(serving="static").prefix_hit_rate.item() == 0.9


def test_a_load_adds_its_bytes_over_the_tiers_rate():
    quiet = {"requests_per_s": 0.001, "kv_host_gib": 65_536, "kv_host_gbps": 100}
    on_chips, loaded = served(think_s=[1, 1e6], **quiet).itertuples()
    from_host = 1 - (served(think_s=1, requests_per_s=0.001).prefix_cache_tokens.item() - 20_127) / (1000 * 18_000)
    assert loaded.prefix_hit_rate == pytest.approx(0.9)
    assert loaded.ttft_s - on_chips.ttft_s == pytest.approx(from_host * 18_000 * TOKEN_BYTES / 12.5e9, rel=0.01)


def test_the_port_caps_a_tier_and_a_slow_tier_is_passed_over():
    none, slow, capped, beyond = served(
        think_s=3000, kv_flash_gib=[0, 1e5, 1e5, 1e5], kv_flash_gbps=[56, 1, 204.8, 1000]
    ).itertuples()
    assert slow.prefix_hit_rate == pytest.approx(0.9) and none.prefix_hit_rate < 0.01
    assert slow.tokens_per_s == pytest.approx(none.tokens_per_s, rel=0.01)
    assert beyond.tokens_per_s == pytest.approx(capped.tokens_per_s) and capped.tokens_per_s > 2 * none.tokens_per_s
    assert beyond.cost_usd > capped.cost_usd and beyond.peak_power_w > capped.peak_power_w


def test_a_tier_has_a_price_and_a_power():
    none, host, flash = served(serving="continuous", kv_host_gib=[0, 512, 0], kv_flash_gib=[0, 0, 4000]).itertuples()
    assert host.cost_usd - none.cost_usd == pytest.approx(512 * 3.5 + 2 * 150)
    assert flash.cost_usd - none.cost_usd == pytest.approx(4000 * 0.1 + 200 / 2)
    assert (host.power_w - none.power_w, flash.power_w - none.power_w) == pytest.approx((512 * 0.05 + 2 * 3, 5 / 2))


def test_each_tier_wins_one_sweep_and_loses_another():
    """More HBM, host memory, flash or none, for the cheapest tokens."""
    tiers = {"hbm_stack_gib": [16, 24, 16, 16], "kv_host_gib": [0, 0, 100, 0], "kv_flash_gib": [0, 0, 0, 8000]}
    cheapest = [served(think_s=think_s, **tiers).usd_per_million_tokens.argmin() for think_s in (0.1, 4, 12, 600)]
    assert cheapest == [0, 1, 2, 3]


def test_only_the_pool_that_runs_prompts_has_tiers():
    none, host = served(serving="disaggregated", think_s=30, kv_host_gib=[0, 512]).itertuples()
    assert host.cost_usd - none.cost_usd == pytest.approx(512 * 3.5 + 2 * 150)
    assert none.prefix_hit_rate < 0.4 and host.prefix_hit_rate == pytest.approx(0.9)


def test_a_shared_prefix_is_stored_once_and_always_found():
    own, shared = served(serving="static", shared_prefix_tokens=[0, 10_000]).memory_bytes_per_chip
    assert own - shared == pytest.approx(15 * 10_000 * TOKEN_BYTES)
    assert served(think_s=1e6, shared_prefix_tokens=10_000).prefix_hit_rate.item() == pytest.approx(0.5, abs=0.001)


def test_a_paused_user_of_a_hybrid_model_also_keeps_its_state():
    """Qwen3.5 has 15 layers of 2 KV heads of 256, and 45 whose state is 64 heads of 128 x 128 in fp32."""
    given = {"think_s": 1, "dtype": "fp8", "kv_dtype": "bf16", "tensor_parallel": 8, "kv_host_gib": [0, 100]}
    none, host = served("b200-node", "qwen3.5-397b", **given).prefix_cache_tokens
    each_bytes = 15 * 2 * 2 * 256 * 2 + 45 * 64 * 128 * 128 * 4 / 18_000
    assert host - none == pytest.approx(8 * 100 * GIB / each_bytes, rel=0.01)


def test_the_breakdown_has_the_tiers_and_adds_up():
    knobs = AGENTS | {"think_s": 30, "kv_host_gib": 500}
    row, lines = served(**knobs).iloc[0], explorer.breakdown("h100", "llama-3-8b", **knobs)
    parts = lines.parts.set_index(["column", "component"]).value
    assert (lines.latency_s.sum(), lines.energy_j.sum()) == pytest.approx((row.latency_s, row.energy_j))
    assert (parts["energy_j"].sum(), parts["cost_usd"].sum()) == pytest.approx((row.energy_j, row.cost_usd))
    assert parts["energy_j", "kv_tiers"] > 500 * 0.05 * row.latency_s and "link" not in parts["energy_j"]
    assert 0.1 < lines.set_index("name").latency_s["kv_load"] < row.ttft_s


def test_the_two_lower_tiers_are_alike_but_for_their_rates_and_prices():
    sizes = {"kv_host_gib": [500, 0], "kv_flash_gib": [0, 500], "kv_host_gbps": 56, "kv_flash_gbps": 56}
    host, flash = served(think_s=30, **sizes).tokens_per_s
    assert host == pytest.approx(flash) and host > 1.2 * served(think_s=30).tokens_per_s.item()


@pytest.mark.parametrize("host_gbps", [20, 100, 200])
def test_a_slow_host_beside_quick_flash_does_no_harm(host_gbps):
    rates = {"kv_flash_gib": 4096, "kv_flash_gbps": 200, "kv_host_gbps": host_gbps}
    alone, *others = served(think_s=30, kv_host_gib=[0, 100, 500], **rates).tokens_per_s
    assert others == pytest.approx([alone] * 2, rel=0.005)


def test_no_more_is_shared_than_is_cached():
    assert served(shared_prefix_tokens=19_000).reason.item() == "prefix"


def test_the_audit_finds_a_tier_whose_rate_is_free(monkeypatch):
    for name in ("DRIVE_USD", "DRIVE_IDLE_W", "FLASH_J_PER_BYTE"):
        monkeypatch.setattr(cache_tiers, name, 0.0)
    monkeypatch.setattr(audit, "PROBES", dict([next(iter(audit.PROBES.items()))]))
    assert "kv_flash_gbps" in {fault["knob"] for fault in explorer.audit("h100")["faults"]}
