"""Adapters on a frozen model, and a measured accepted length."""

import numpy as np
import pytest

import explorer
from archmodels.deployment.outcome import planned_work
from archmodels.evaluation import looking_inside
from explorer.catalog.lookup import Scenario, find_preset, find_workload
from explorer.catalog.values import encode_listed
from tests.archmodels.step.support import ALONE
from tests.explorer.importers.support import summary

MODEL, BASE, NORMS = "llama-3-8b", 8_030_261_248, 65 * 4096
ATTENTION = 32 * 16 * (2 * (4096 + 4096) + 2 * (4096 + 1024))
ADAPTERS = ATTENTION + 32 * 16 * 3 * (4096 + 14336)


@pytest.mark.parametrize(("targets", "added"), [("all", ADAPTERS), ("attention", ATTENTION)])
def test_served_adapters_add_their_parameters_in_16_bits_and_a_mac_for_each(targets, added):
    plain = {"phase": "decode", "weight_dtype": "int8"}
    before, after = summary(MODEL, **plain), summary(MODEL, **plain, lora_rank=16, lora_targets=targets)
    assert (after["parameters"] - BASE, after["macs"] - before["macs"]) == (added, added)
    assert after["weight_bytes"] - before["weight_bytes"] == 2 * added + NORMS  # which then keep 16 bits too


def test_each_expert_has_adapters_and_the_router_has_none():
    added = summary("mixtral-8x7b", lora_rank=16)["parameters"] - summary("mixtral-8x7b")["parameters"]
    assert added == ATTENTION + 8 * (ADAPTERS - ATTENTION)


def test_only_the_adapters_have_gradients_and_optimizer_state():
    knobs = {"phase": "train", "input_tokens": 8}
    full, adapted = summary(MODEL, **knobs), summary(MODEL, **knobs, lora_rank=16)
    matrices = BASE - 128_256 * 4096 - NORMS
    assert adapted["macs"] - full["macs"] == 8 * (3 * ADAPTERS - matrices)
    rows = explorer.evaluate("h100", MODEL, **knobs, lora_rank=16)
    assert rows.memory_bytes_per_chip[0] == pytest.approx(2 * BASE + 16 * ADAPTERS, rel=0.003)


def test_replicas_add_up_only_the_adapters_gradients():
    scenario = Scenario(find_preset("h100-node"), find_workload(MODEL))
    knobs = scenario.values | ALONE | {"phase": "train", "batch": 8, "data_parallel": 8, "lora_rank": 16}
    first = looking_inside(scenario.preset, scenario.workload, encode_listed(scenario.knobs, [knobs])).system.first
    work, _, _ = planned_work(scenario.workload, first.pool.problem, first.plan)
    assert {each.name: each.size_bytes for each in work.transfers}["gradients"].item() == 2 * ADAPTERS


def test_an_accepted_length_stands_for_the_chances_that_give_it():
    knobs = {"phase": "decode", "draft": "added-head", "draft_tokens": 2, **ALONE}
    by_chance = explorer.evaluate("h100", MODEL, acceptance=0.5, acceptance_decay=1, **knobs)
    rows = explorer.evaluate("h100", MODEL, accepted_length=[1 + 0.5 + 0.25, 3, 3.01, 0.5], **knobs)
    assert np.allclose(rows.tpot_s[:2], by_chance.tpot_s[0] * np.array([1, 1.75 / 3]))
    assert rows.reason[2:].tolist() == ["accepted_length"] * 2
    with pytest.raises(explorer.InputError, match="acceptance changes nothing here"):
        explorer.evaluate("h100", MODEL, accepted_length=2, acceptance=0.5, **knobs)
