"""Attention on one pool, and the feed-forward layers on another."""

import pytest

import explorer
from archmodels.presets import PRESETS
from tests.archmodels.step.support import ALONE, seconds_by_line

LAYERS, WIDTH, HIDDEN = 32, 4096, 14336  # of llama-3-8b
FFN_BYTES = LAYERS * 3 * WIDTH * HIDDEN * 2
ONE_CHIP = {"ffn_chips": 1} | {f"ffn_{name}": 1 for name in ALONE}
DECODE = {"phase": "decode", "software": "ideal", "clock_ghz": 1.0}  # so slow that no power limit counts


def rows_of(workload="llama-3-8b", preset="h100", **knobs):
    return explorer.evaluate(preset, workload, compile="off", **knobs)


@pytest.mark.parametrize(
    ("microbatches", "tokens", "gbps", "limit"),
    [(1, 2048, 400, "trip"), (4, 256, 400, "ffn"), (3, 6144, 400, "attention"), (4, 256, 4, "link")],
)
def test_a_step_by_hand(microbatches, tokens, gbps, limit):
    """Two attention replicas feed one FFN chip over a fat tree. Each part's time is that of one pool."""
    each, figures = 48 // microbatches, PRESETS["h100"].coefficients
    lines = seconds_by_line("h100", "llama-3-8b", **DECODE, input_tokens=tokens, batch=[each, 2 * each])
    is_ffn, is_end = lines.index.str.contains("gate_up|down"), lines.index.str.contains("embed|final|logits|sample")
    attention_s, ffn_s = lines[0][~is_ffn & ~is_end].sum() / LAYERS, lines[1][is_ffn].sum() / LAYERS
    wire_s = 2 * each * WIDTH * 2 / (gbps * 1e9 / 8 * figures["link_efficiency"])
    trip_s = attention_s + ffn_s + 2 * (wire_s + figures["scale_out_hop_s"] + figures["collective_launch_s"])
    busy_s = {"attention": attention_s, "ffn": ffn_s, "link": wire_s}
    paces_s = {"trip": trip_s} | {name: microbatches * seconds for name, seconds in busy_s.items()}
    assert max(paces_s, key=paces_s.get) == limit

    plan = ALONE | ONE_CHIP | {"chips": 2, "data_parallel": 2, "scale_up_chips": 2, "ffn_microbatches": microbatches}
    row = rows_of(**DECODE, **plan, batch=96, input_tokens=tokens, ffn_scale_out_gbps=gbps).iloc[0]
    first_s = trip_s + (microbatches - 1) * max(busy_s.values())
    # The last microbatch's logits may wait for those of the others.
    ends_s = lines[0][is_end].sum() + (microbatches - 1) * max(lines[0][is_end].sum() - max(busy_s.values()), 0)
    step_s = max(first_s + (LAYERS - 1) * paces_s[limit] + ends_s, microbatches * lines[0][~is_ffn].sum())
    assert row.tpot_s == pytest.approx(step_s, rel=0.001)
    assert row.bottleneck == {"ffn": "ffn_pool", "link": "ffn_link"}.get(limit, row.bottleneck)


def test_too_few_microbatches_wait_and_too_many_read_the_weights_again():
    one, two, _, four = rows_of(**DECODE, **ONE_CHIP, batch=64, ffn_microbatches=[1, 2, 3, 4]).itertuples()
    assert two.tpot_s < 0.85 * one.tpot_s
    assert four.tpot_s > 4 * FFN_BYTES / four.dram_bytes_per_s > two.tpot_s and four.energy_j > 1.3 * two.energy_j


@pytest.mark.parametrize(
    ("load", "freed"), [({"phase": "decode"}, 1), ({"serving": "disaggregated"}, 1), ({"serving": "continuous"}, 0)]
)
def test_the_plain_pool_keeps_the_weights_only_to_run_prompts(load, freed):
    alone, beside = (rows_of(**load, **pool, batch=4).iloc[0] for pool in ({}, ONE_CHIP | {"ffn_microbatches": 1}))
    assert alone.memory_bytes_per_chip - beside.memory_bytes_per_chip == pytest.approx(freed * FFN_BYTES, abs=2e8)
    assert beside.utilization * beside.total_chips / beside.tokens_per_s == pytest.approx(
        alone.utilization * alone.total_chips / alone.tokens_per_s
    )


def test_a_static_prefill_is_as_it_was():
    alone, beside = (rows_of(batch=8, clock_ghz=1.0, **pool).iloc[0] for pool in ({}, ONE_CHIP))
    assert beside.ttft_s == pytest.approx(alone.ttft_s) and beside.tpot_s != alone.tpot_s


def test_the_ffn_pool_holds_its_weights_and_no_cache():
    knobs = {"phase": "decode", "dtype": "fp8", "ffn_preset": "groq-3-lpx", "ffn_microbatches": 1}
    few, enough = rows_of(**knobs, ffn_chips=[8, 13], batch=8, input_tokens=65536).itertuples()
    assert few.reason == "memory_capacity" and few.needed == pytest.approx(FFN_BYTES / 2 / 8, rel=0.01)
    assert enough.feasible and enough.total_chips == 14


def test_three_chips_are_all_paid_for():
    three = {"serving": "disaggregated", "prefill_preset": "b200", "prefill_chips": 1, "batch": 32, "dtype": "fp8"}
    ffn = {"ffn_preset": "groq-3-lpx", "ffn_chips": 16, "ffn_microbatches": 1}
    usual, faster = rows_of(**three, **ffn, ffn_scale_out_gbps=[10, 50]).itertuples()
    each_mm2 = [explorer.describe(name)["area_mm2"] for name in ("h100", "b200", "groq-3-lpx")]
    assert usual.total_chips == 18 and usual.silicon_mm2 == pytest.approx(sum(each_mm2) + 15 * each_mm2[2])
    two, tsps = rows_of(**three).iloc[0], explorer.describe("groq-3-lpx", chips=16)
    assert usual.cost_usd > two.cost_usd + tsps["cost_usd"] and usual.power_w > two.power_w
    assert faster.tpot_s < usual.tpot_s and faster.cost_usd > usual.cost_usd and faster.power_w > usual.power_w


def test_pools_in_one_domain_pay_for_its_links():
    pair, two = rows_of(**DECODE, **ONE_CHIP).iloc[0], rows_of(**DECODE, chips=2, tensor_parallel=2).iloc[0]
    assert pair.cost_usd == pytest.approx(two.cost_usd)


@pytest.mark.parametrize("load", [{"batch": 256}, {"batch": "auto", "max_tpot_s": 0.02}])
def test_auto_does_not_lose_to_a_given_count(load):
    knobs = {"phase": "decode", "tensor_parallel": 1, "pipeline_parallel": 1} | load
    given = {"ffn_chips": [[2], [3], [4], [8], [16]], "ffn_microbatches": [1, 2, 3, 4]}
    chosen, rows = (rows_of("mixtral-8x7b", "h100-node", **knobs, **x) for x in ({"ffn_preset": "h100-node"}, given))
    assert chosen.usd_per_million_tokens[0] == pytest.approx(rows.usd_per_million_tokens.min(), rel=0.02)


def test_an_auto_count_of_attention_chips_fills_a_large_ffn_pool():
    knobs = {"phase": "decode", "dtype": "fp8", "batch": "auto", "ffn_preset": "groq-3-lpx", "ffn_microbatches": 2}
    knobs |= {"ffn_chips": 16, "tensor_parallel": 1, "pipeline_parallel": 1}
    chosen, one = rows_of(**knobs, chips=["auto", 1]).itertuples()
    assert chosen.chips > 4 and chosen.usd_per_million_tokens < one.usd_per_million_tokens / 2


def test_only_the_designs_that_decode_have_the_pool():
    prefill, decode = rows_of(phase=["prefill", "decode"], ffn_preset="b200").itertuples()
    assert (prefill.total_chips, decode.total_chips, decode.ffn_preset) == (1, 2, "b200")
    assert rows_of(phase=["prefill"], ffn_preset=None, ffn_chips=None).total_chips[0] == 1


@pytest.mark.parametrize(
    ("workload", "knobs", "told"),
    [
        ("gemm", {"ffn_preset": "b200"}, "only where the workload is a language model with feed-forward layers"),
        ("llama-3-8b", {"phase": "train", "ffn_chips": 2}, "only where phase is serve or decode"),
        ("llama-3-8b", {"ffn_mxm_planes": 2}, "the FFN pool of h100 has no knob 'ffn_mxm_planes'"),
        ("llama-3-8b", {"ffn_context_parallel": 2}, "the FFN pool of h100 has no knob 'ffn_context_parallel'"),
        ("llama-3-8b", {"ffn_dram_gib": 8}, "ffn_dram_gib changes nothing here"),
    ],
)
def test_refusals(workload, knobs, told):
    with pytest.raises(explorer.InputError, match=told):
        rows_of(workload, **knobs)


def test_a_graphs_own_dimension_may_begin_with_the_prefix(tmp_path):
    onnx = pytest.importorskip("onnx")
    helper = onnx.helper
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, "ffn_width"]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Softmax", ["x"], ["y"])], "row", [x], [y])
    onnx.save(helper.make_model(graph), path := tmp_path / "row.onnx")
    narrow, wide = rows_of(path, ffn_width=[2**12, 2**22]).itertuples()
    assert wide.latency_s > 2 * narrow.latency_s and wide.total_chips == 1
