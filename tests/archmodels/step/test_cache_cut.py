"""A sequence's KV cache, cut among the chips of a tensor group that would each hold a copy."""

import pytest

import explorer
from tests.archmodels.step.support import ALONE, seconds_by_line

GROUP = {"chips": 8, "tensor_parallel": 8, "dtype": "fp8", "batch": 4}
LATENT_BYTES = 61 * (512 + 64)  # of one token of deepseek-v3


def rows_of(workload="deepseek-v3", **knobs):
    return explorer.evaluate("b200-node", workload, compile="off", **ALONE | GROUP | {"phase": "decode"} | knobs)


def test_each_chip_keeps_and_reads_its_part():
    whole, quarter = rows_of(input_tokens=2**17, kv_parallel=[1, 4]).memory_bytes_per_chip
    assert whole - quarter == pytest.approx(4 * 2**17 * LATENT_BYTES * 3 / 4, rel=1e-3)
    knobs = GROUP | {"phase": "decode", "input_tokens": 2**17, "software": "ideal"}
    lines = seconds_by_line("b200-node", "deepseek-v3", **knobs, kv_parallel=[1, 2])
    assert lines[0]["decode.attention"] == pytest.approx(2 * lines[1]["decode.attention"], rel=0.1)
    assert lines[0]["decode.swap_outputs"] == 0 < lines[1]["decode.swap_outputs"]


def test_it_pays_for_a_long_cache_alone_and_auto_knows():
    for tokens, pays in ((256, False), (2**18, True)):
        *given, chosen = rows_of(input_tokens=tokens, kv_parallel=[1, 2, 4, 8, "auto"]).itertuples()
        assert chosen.tpot_s == pytest.approx(min(row.tpot_s for row in given))
        assert (chosen.kv_parallel > 1) == pays == (given[-1].tpot_s < given[0].tpot_s)


def test_a_prompt_gathers_what_is_cached_before_it():
    knobs = {"phase": "serve", "input_tokens": 2**16, "kv_parallel": [1, 8]}
    fresh, cached = (rows_of(**knobs, prefix_tokens=tokens).ttft_s for tokens in (0, 2**16 - 64))
    assert fresh[1] == pytest.approx(fresh[0]) and cached[1] > cached[0] + 4 * 2**16 * LATENT_BYTES * 7 / 8 / 9e11 / 2


@pytest.mark.parametrize("workload", ["llama-3-8b", "deepseek-v3"])
def test_a_design_with_no_cut_is_the_same_beside_one_that_has(workload):
    knobs = {"phase": "serve", "serving": "continuous", "batch": 32}
    alone, beside = (rows_of(workload, **knobs, kv_parallel=each).iloc[0] for each in (1, [1, 2]))
    assert (beside.energy_j, beside.latency_s) == pytest.approx((alone.energy_j, alone.latency_s), rel=1e-12)


def test_it_needs_chips_that_hold_copies():
    assert rows_of("llama-3-8b", kv_parallel=2).reason[0] == "kv_copies"
    with pytest.raises(explorer.InputError, match="only where a language model decodes"):
        rows_of(phase="prefill", kv_parallel=2)
