"""The closed form of two pools' turns, against their simulation."""

import numpy as np
import pytest
import torch

from archmodels.presets.calibration import Calibration
from archmodels.step import ffn_pool
from archmodels.step.ping_pong import Relay, through_s
from archmodels.verification.ping_pong import PingPong
from archmodels.workloads.groups import Place
from explorer.analysis.verify_serving import verify_serving
from explorer.engine.design import designs_of

LAYERS = 48
POOLS = {"chips": 4, "tensor_parallel": 1, "pipeline_parallel": 1, "batch": 192, "dtype": "fp8"}
POOLS |= {"ffn_chips": 2, "ffn_tensor_parallel": 2, "ffn_microbatches": 2}


def relay_of(attention_s, ffn_s, wire_s, latency_s, microbatches, ffn_stages=1):
    """Of times for each layer."""

    def by_place(seconds):
        return {Place((layer,)): torch.tensor([float(each)]) for layer, each in enumerate(seconds) if each}

    numbers = (wire_s / 2, wire_s, latency_s, microbatches, 1, 1, ffn_stages)
    *link, stages, rounds, there = (torch.tensor([float(each)]) for each in numbers)
    crossed = tuple(np.flatnonzero(ffn_s).tolist())
    return Relay(by_place(attention_s), by_place(ffn_s), *link, len(ffn_s), crossed, stages, rounds, there)


def test_two_microbatches_through_two_layers():
    # The first goes round twice, in 2 x (3 + 2 + 1 + 1), and the second follows it by one visit to attention.
    relay = relay_of([3, 3], [2, 2], 0, 1, 2)
    assert PingPong(relay, (0, 4)).step_s() == float(through_s(relay)) == 17


@pytest.mark.parametrize("seed", range(24))
def test_unlike_layers(seed):
    rng = np.random.default_rng(seed)
    attention_s, ffn_s = (np.resize(rng.uniform(0.2, 3, rng.choice([1, 2, 4, 6])), LAYERS) for _ in range(2))
    ffn_s[1 :: rng.choice([3, LAYERS])] = 0
    relay = relay_of(attention_s, ffn_s, *rng.uniform(0, 1, 2), rng.integers(1, 5), rng.choice([1, 1, 4, 16]))
    assert float(through_s(relay)) == pytest.approx(PingPong(relay, (0, LAYERS + 2)).step_s(), rel=0.1)


def verified(**knobs):
    (design,) = designs_of(["h100-node"], "llama-3-8b", POOLS | knobs, Calibration())
    return verify_serving(design)


@pytest.mark.parametrize(
    "load",
    [{"serving": "disaggregated", "prefill_chips": 4}, {"requests_per_s": 40, "pipeline_parallel": 2}],
)
def test_a_load_is_served_as_the_closed_form_says(load):
    report = verified(**load)
    assert report["ok"] and len(report["figures"]) >= 4


def test_a_wrong_closed_form_fails(monkeypatch):
    monkeypatch.setattr(ffn_pool, "through_s", lambda relay: through_s(relay) * 1.3)
    assert not verified(serving="disaggregated", prefill_chips=4)["ok"]
