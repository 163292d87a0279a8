"""Traces, long tails and bursts: the tables against known results, and the closed form against the replay."""

import json
from pathlib import Path

import numpy as np
import pytest

import explorer
from archmodels.presets.calibration import Calibration
from archmodels.verification.lru import TieredCache, found_tokens
from archmodels.workloads.requests import surges
from archmodels.workloads.requests.reuse import SAVE_BLOCKS, SIZES_PER_OCTAVE
from benchmarks.requests import write_conversations
from explorer.analysis.verify_serving import verify_serving
from explorer.engine.design import designs_of
from explorer.inputs.requests import read_requests

TRAFFIC = Path(__file__).parents[4] / "shared" / "inputs" / "traffic"
needs_traces = pytest.mark.skipif(not TRAFFIC.is_dir(), reason="the real traces are not in ../shared")


@pytest.fixture(scope="module")
def conversations(tmp_path_factory):
    write_conversations(path := tmp_path_factory.mktemp("trace") / "conversations.jsonl", 2500)
    return path


def replayed(preset, model, load=None, **knobs):
    if load:
        knobs["requests_per_s"] = load * explorer.evaluate(preset, model, requests_per_s=1e4, **knobs).available.item()
    [design] = designs_of([preset], model, knobs, Calibration())
    figures = verify_serving(design)["figures"]
    assert len(figures) >= 4
    return {each["name"]: round(each["error"], 3) for each in figures if not each["ok"]}


def test_a_cache_drops_the_oldest_block_into_the_next_tier_and_last_blocks_first():
    cache = TieredCache([2, 2])
    assert [cache.use(ids) for ids in ([1, 2, 3], [1, 2, 3], [4, 5], [1, 2, 3])] == [[], [0, 0, 1], [], [1, 1]]


@pytest.mark.parametrize("save_blocks", [1, 4, 0])
def test_reuse_distances_give_what_a_real_cache_finds(conversations, save_blocks):
    trace = read_requests(conversations)
    curve = trace.found.values[0, SAVE_BLOCKS.index(save_blocks) if save_blocks else -1]
    for octave in (6, 11, 13, 14):
        sizes, saves = [(2**octave - 1) * 512], save_blocks * 512
        found = np.mean(found_tokens(trace.prefixes, trace.input_tokens.tolist(), sizes, 1, saves))
        # A state's block is taken to be found by itself, where the real cache needs all up to the next save.
        close = pytest.approx(found, abs=1 if save_blocks == 1 else 0.01 * trace.input_tokens.mean())
        assert curve[min(octave * SIZES_PER_OCTAVE, len(curve) - 1)] == close


@pytest.mark.parametrize(("burst", "tail"), [(0, 0), (0, 1), (2, 0)])
def test_the_table_of_sojourns_has_the_known_means(burst, tail):
    """Pollaczek and Khinchine's, with geometric bursts."""
    size, variation, load = surges.BURSTS[burst], np.expm1(surges.VARIANCES[tail]), 0.6
    bands = np.exp(surges.of_knobs().sojourn.values[:-1, burst, tail, 0, 0, 0, round(load * (surges.LOADS - 1))])
    wait = (load * (1 + variation) / 2 + size - 1) / (1 - load)
    assert bands @ np.diff(surges.BAND_EDGES) == pytest.approx(1 + wait, rel=0.07)


def test_long_prompts_cost_what_they_cost(tmp_path):
    """Two traces have one mean, and the second has 1.98 times the pairs of a query and a key."""
    for name, lengths in (("even", [50_000, 50_000]), ("uneven", [500, 99_500])):
        rows = (f"{n},{lengths[n % 2]},1" for n in range(100))
        (tmp_path / f"{name}.csv").write_text("\n".join(["time_s,input_tokens,output_tokens", *rows]))
    paths = [tmp_path / "even.csv", tmp_path / "uneven.csv"]
    most_per_s = explorer.evaluate("h100", "llama-3-8b", requests=paths, requests_per_s=100, batch=8).available
    alone_s = explorer.evaluate("h100", "llama-3-8b", phase="prefill", input_tokens=[50_000, 500, 99_500]).latency_s
    assert most_per_s[0] / most_per_s[1] == pytest.approx(alone_s[1:].mean() / alone_s[0], rel=0.05)
    assert most_per_s[0] / most_per_s[1] > 1.3


def test_the_longest_request_must_fit(tmp_path):
    rows = (f"{n},{1_000_000 if n == 7 else 100},10" for n in range(1000))
    (tmp_path / "one.csv").write_text("\n".join(["time_s,input_tokens,output_tokens", *rows]))
    row = explorer.evaluate("h100", "llama-3-8b", requests=tmp_path / "one.csv", batch=8).iloc[0]
    assert (row.reason, row.needed) == ("longest_request", 1_000_009)
    assert row.available == pytest.approx(478_000, rel=0.02)
    row = explorer.evaluate("h100", "llama-3-8b", requests=tmp_path / "one.csv", batch=8, chips="auto").iloc[0]
    assert row.feasible and row.chips <= 4


def test_a_trace_replaces_the_knobs_of_lengths_and_is_only_served(conversations):
    with pytest.raises(explorer.InputError, match=r"input_tokens changes nothing here.*no trace of requests"):
        explorer.evaluate("h100", "llama-3-8b", requests=conversations, input_tokens=100)
    with pytest.raises(explorer.InputError, match="a trace of requests is served"):
        explorer.evaluate("h100", "llama-3-8b", requests=conversations, phase="train")


def test_more_saved_states_find_more_in_a_large_cache_and_less_in_a_small_one(tmp_path):
    """Pairs of requests share half of a prompt, which ends where neither does."""
    with (path := tmp_path / "branches.jsonl").open("w") as file:
        for n in range(400):
            ids = [n % 200 * 100 + block + 50 * (n >= 200 and block >= 8) for block in range(16)]
            print(
                json.dumps({"timestamp": n * 1000, "input_length": 8192, "output_length": 9, "hash_ids": ids}),
                file=file,
            )
    knobs = {"requests": path, "dtype": "fp8", "tensor_parallel": 8, "batch": 8}
    large, small = (
        explorer.evaluate(
            "b200-node", "qwen3.5-397b", state_save_tokens=saves, kv_flash_gib=gib, **knobs
        ).prefix_hit_rate
        for saves, gib in (([0, 4096], 1e4), ([4096, 64], 0))
    )
    assert [*large, *small] == pytest.approx([0, 0.25, 0.25, 0])


def test_a_kernel_gives_what_torch_gives(conversations):
    knobs = {"requests": conversations, "batch": 64, "kv_host_gib": [0, 300, 900], "requests_per_s": [0.2, 0.5, 0.9]}
    eager, compiled = (explorer.evaluate("h100", "llama-3-8b", compile=mode, **knobs) for mode in ("off", "on"))
    for name in ("ttft_s", "ttft_p99_s", "tpot_s", "tpot_p99_s", "prefix_hit_rate", "energy_j"):
        assert compiled[name].tolist() == pytest.approx(eager[name].tolist(), rel=1e-9)


@pytest.mark.parametrize(
    "knobs",
    [
        {"length_tail": 5, "burstiness": 6, "batch": 128, "load": 0.5},
        {"input_tokens": 9000, "prefix_tokens": 8000, "think_s": 40, "kv_host_gib": 50, "batch": 32, "load": 0.3},
    ],
)
def test_the_knobs_of_uneven_traffic_agree_with_the_replay(knobs):
    assert not replayed("h100", "llama-3-8b", **knobs)


def test_a_trace_is_replayed_through_three_pools(conversations):
    pools = {
        "serving": "disaggregated",
        "prefill_chips": 2,
        "prefill_tensor_parallel": 1,
        "prefill_pipeline_parallel": 1,
    }
    pools |= {"ffn_chips": 1, "ffn_microbatches": 2, "kv_host_gib": 400, "batch": 64}
    assert not replayed("h100", "llama-3-8b", 0.5, requests=conversations, **pools)


@needs_traces
@pytest.mark.parametrize(
    ("name", "per_s", "input_tokens", "output_tokens"),
    [
        ("mooncake-conversation.jsonl", 3.40, 12_035, 343),
        ("azure-code.csv", 2.57, 2048, 28),
        ("azure-conv.csv", 5.53, 1155, 211),
    ],
)
def test_a_real_trace_has_its_published_figures_and_agrees_with_its_replay(name, per_s, input_tokens, output_tokens):
    row = explorer.evaluate("b200-node", "llama-3-8b", requests=TRAFFIC / name, batch=256, tensor_parallel=8).iloc[0]
    assert (round(row.samples_per_s, 2), row.input_tokens, row.output_tokens) == (per_s, input_tokens, output_tokens)
    assert round(row.tokens_per_s / row.samples_per_s) == output_tokens
    assert not replayed("h100", "llama-3-8b", 0.5, requests=TRAFFIC / name, batch=512)


@needs_traces
def test_mooncakes_hit_rates_are_the_published_ones():
    knobs = {"requests": TRAFFIC / "mooncake-conversation.jsonl", "requests_per_s": 0.5, "batch": 32}
    own = explorer.evaluate("h100", "llama-3-8b", **knobs).prefix_cache_tokens.item()
    blocks = np.array([1000, 4000, 10_000, 30_000, 1e6])
    rows = explorer.evaluate("h100", "llama-3-8b", kv_host_gib=(blocks * 512 - own) / 8192, **knobs)
    assert rows.prefix_hit_rate.tolist() == pytest.approx([0.045, 0.088, 0.216, 0.332, 0.374], abs=0.002)


@needs_traces
@pytest.mark.parametrize("knobs", [{"requests_per_s": 0.01}, {"requests_per_s": 1.2, "kv_flash_gib": 4096}])
def test_requests_that_come_together_meet_at_any_load_and_through_a_tier(knobs):
    assert not replayed("h100", "llama-3-8b", requests=TRAFFIC / "mooncake-conversation.jsonl", batch=64, **knobs)


def test_first_tokens_wait_out_a_long_traces_slow_overload(tmp_path):
    """Short and long prompts take turns, and a quarter of the requests come at twice the rate."""
    count, rng = 3 * surges.MOST_REQUESTS // 2, np.random.default_rng(0)
    times_s = np.cumsum(rng.exponential(np.where(np.arange(count) < count // 4, 0.5, 1.0)))
    rows = (f"{time_s:.4f},{(200, 4000)[n % 2]},20" for n, time_s in enumerate(times_s))
    (tmp_path / "long.csv").write_text("\n".join(["time_s,input_tokens,output_tokens", *rows]))
    missed = replayed("h100", "llama-3-8b", 0.7, requests=tmp_path / "long.csv", batch=256)
    assert not missed.keys() & {"ttft_s", "ttft_p99_s"}
