import pytest

import explorer

SWEEP = """
mix = "sum"
[[workload]]
label = "a"
name = "llama-3-8b"
phase = "decode"
batch = 4
weight = 500
[[workload]]
label = "b"
name = "llama-3-8b"
phase = ["serve", "prefill"]
weight = 3
[[workload]]
label = "c"
name = "resnet-50"
weight = 20
[[space]]
preset = "tpu-v4"
"""


def rows_of(text, tmp_path):
    (tmp_path / "s.toml").write_text(text)
    return explorer.run(tmp_path / "s.toml", tmp_path / "out").designs()


def test_a_sum_counts_each_weight_as_runs(tmp_path):
    row = rows_of(SWEEP, tmp_path).iloc[0]
    a = explorer.evaluate("tpu-v4", "llama-3-8b", phase="decode", batch=4).iloc[0]
    b, c = (explorer.evaluate("tpu-v4", name).iloc[0] for name in ("llama-3-8b", "resnet-50"))
    seconds, joules = (500 * a[name] + 3 * b[name] + 20 * c[name] for name in ("latency_s", "energy_j"))
    tokens = 500 * 4 + 3 * b.output_tokens
    expected = {
        "latency_s": seconds,
        "energy_j": joules,
        "power_w": joules / seconds,
        "samples_per_s": (500 * 4 + 3 + 20 * c.batch) / seconds,
        "tokens_per_s": tokens / (seconds - 20 * c.latency_s),
        "energy_per_token_j": (joules - 20 * c.energy_j) / tokens,
        "usd_per_million_samples": sum(
            runs * each.batch * each.usd_per_million_samples for runs, each in ((500, a), (3, b), (20, c))
        )
        / (500 * 4 + 3 + 20 * c.batch),
        "ttft_s": b.ttft_s,
        "a_latency_s": a.latency_s,
    }
    assert row[list(expected)].to_dict() == pytest.approx(expected, rel=1e-5)


def test_the_bottleneck_of_a_sum_follows_time_and_not_the_number_of_runs(tmp_path):
    workloads = '[{label="a", name="gemm", m=8192, n=8192, k=8192}, {label="b", name="gemm", m=1, weight=2}]'
    row = rows_of(f'mix = "sum"\nworkload = {workloads}\n[[space]]\npreset = "tpu-v4"', tmp_path).iloc[0]
    assert row.bottleneck == row.a_bottleneck != row.b_bottleneck


@pytest.mark.parametrize("mix", ["sum", "geometric"])
def test_input_and_output_tokens_make_no_one_rate(tmp_path, mix):
    text = SWEEP.replace('"sum"', f'"{mix}"')
    rows = rows_of(text, tmp_path)
    for name in ("tokens_per_s", "energy_per_token_j", "usd_per_million_tokens"):
        assert rows[name].isna().tolist() == [False, True] and rows[f"b_{name}"].notna().all()
    with pytest.raises(explorer.InputError, match=r"input tokens and others output tokens.*a_tokens_per_s"):
        rows_of('objectives = "max tokens_per_s"' + text.replace('"serve", ', ""), tmp_path)


def test_another_mix_is_another_sweep(tmp_path):
    rows_of(SWEEP, tmp_path)
    with pytest.raises(explorer.InputError, match="differs in mix"):
        rows_of(SWEEP.replace('mix = "sum"', ""), tmp_path)
    with pytest.raises(explorer.InputError, match="Did you mean 'sum'"):
        rows_of(SWEEP.replace('"sum"', '"sums"'), tmp_path)
