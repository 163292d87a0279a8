"""Vision towers, against transformers' own modules and by hand."""

import json

import numpy as np
import pytest
import torch

import explorer
from tests.archmodels.step.support import ALONE
from tests.explorer.importers.support import INPUTS, needs_inputs, summary

QWEN = INPUTS / "newest" / "qwen3-vl-8b"
SMALL = {"num_hidden_layers": 2}


@pytest.mark.parametrize(
    ("model_type", "vision", "image_size", "tokens"),
    [
        ("qwen2_vl", {"depth": 2, "hidden_size": 8192}, 1000, 36**2),
        ("qwen2_5_vl", {"depth": 9, "hidden_size": 1280, "out_hidden_size": 8192}, 990, 35**2),
        ("qwen3_5", {"depth": 2, "out_hidden_size": 4096}, 512, 16**2),
        ("glm4v", {"depth": 2}, 336, 12**2),
        ("gemma3", SMALL | {"image_size": 896, "patch_size": 14, "vision_use_head": False}, 896, 256),
        ("gemma4", SMALL, 768, 256),
        ("llava", SMALL | {"model_type": "clip_vision_model", "image_size": 336, "patch_size": 14}, 336, 576),
        ("mistral3", SMALL | {"image_size": 1540, "patch_size": 14}, 4000, 55**2),
        ("llama4", SMALL | {"hidden_size": 1408, "vision_output_dim": 4096, "image_size": 336}, 600, 5 * 144),
        ("kimi_k25", SMALL, 450, 17**2),
    ],
)
def test_a_tower_has_its_modules_parameters_and_gives_its_tokens(tmp_path, model_type, vision, image_size, tokens):
    transformers = pytest.importorskip("transformers")
    config = transformers.AutoConfig.for_model(model_type, vision_config=dict(vision))
    (path := tmp_path / "config.json").write_text(config.to_json_string(use_diff=False))
    with torch.device("meta"):
        body = transformers.AutoModel.from_config(config)
    own = sum(each.numel() for name, each in body.named_parameters() if "language_model" not in name)
    seeing = summary(path, phase="decode", input_tokens=10, images=3, image_size=image_size)
    reading = summary(path, phase="decode", input_tokens=10 + 3 * tokens)
    assert (seeing["parameters"] - reading["parameters"], seeing["macs"]) == (own, reading["macs"])


@needs_inputs
def test_a_prefill_runs_the_tower_and_its_four_mergers_on_every_image():
    seeing = summary(QWEN, phase="prefill", input_tokens=100, images=2, image_size=512, batch=3)
    reading = summary(QWEN, phase="prefill", input_tokens=100 + 2 * 256, batch=3)
    layer = 4 * 1152**2 + 2 * 1152 * 4304 + 2 * 1152 * 1024
    image = 1024 * (3 * 2 * 16**2 * 1152 + 27 * layer) + 4 * 256 * 4608 * (4608 + 4096)
    assert seeing["macs"] - reading["macs"] == 3 * 2 * image
    assert (reading["parameters"], seeing["parameters"]) == (8_190_735_360, 8_767_123_696)


@needs_inputs
def test_the_tower_stays_in_16_bits_beside_the_cache_of_its_tokens():
    knobs = {"phase": "decode", "dtype": "fp8", "batch": 4, "images": [0, 1], "input_tokens": [2048, 1024]}
    held = explorer.evaluate("h100", QWEN, **knobs).memory_bytes_per_chip
    assert held[1] - held[0] == pytest.approx(2 * 576_388_336, rel=1e-3)


@needs_inputs
@pytest.mark.parametrize("serving", ["continuous", "disaggregated"])
def test_a_lone_user_waits_for_the_tower_as_long_as_a_static_batch_does(serving):
    def tower_s(serving):
        knobs = {"images": [0, 2], "input_tokens": [2560, 512], "software": "ideal", "serving": serving}
        return np.diff(explorer.evaluate("h100", QWEN, **knobs, **ALONE).ttft_s)[0]

    assert tower_s(serving) == pytest.approx(tower_s("static"), rel=0.05)


@needs_inputs
def test_a_prefix_that_is_run_again_brings_no_more_images():
    knobs = {"images": [0, 1], "input_tokens": [9216, 8192], "prefix_tokens": 8000, "requests_per_s": 0.02, "batch": 8}
    found, missed = (explorer.evaluate("h100", QWEN, **knobs, software="ideal", think_s=s) for s in (1e-3, 1e5))
    assert missed.prefix_hit_rate[1] < 0.05 < 0.8 < found.prefix_hit_rate[1]
    assert np.diff(missed.ttft_s) == pytest.approx(np.diff(found.ttft_s), rel=0.25)


@needs_inputs
def test_images_add_to_every_prompt_of_a_trace(tmp_path):
    def served(added, images):
        lines = [f"{n},{(1200, 1350, 1500)[n % 3] + added},{20 + n % 7}" for n in range(60)]
        (path := tmp_path / f"{added}.csv").write_text("\n".join(["time_s,input_tokens,output_tokens", *lines]))
        knobs = {"requests": path, "requests_per_s": 0.01, "batch": 8, "software": "ideal"}
        return explorer.evaluate("h100", QWEN, images=images, **knobs).iloc[0]

    seeing, reading = served(0, 1), served(1024, 0)
    static = explorer.evaluate("h100", QWEN, images=[0, 1], input_tokens=[2048, 1024], software="ideal")
    assert seeing.ttft_s - reading.ttft_s == pytest.approx(np.diff(static.ttft_s)[0], rel=0.05)
    assert seeing.tpot_s == pytest.approx(reading.tpot_s, rel=1e-3)


@pytest.mark.parametrize(
    ("keys", "knobs", "cause"),
    [
        ({"model_type": "llava_next", "vision_config": SMALL}, {}, "vision tower of llava_next is not modelled"),
        ({"model_type": "llama4"}, {}, "has no vision_config"),
        ({"model_type": "gemma3", "vision_config": {"hidden_size": -1}}, {}, "vision_config: hidden_size must be"),
        ({"model_type": "llava", "vision_config": SMALL}, {"image_size": 512}, "this one scales all to 224"),
    ],
)
def test_what_cannot_be_costed_is_refused_and_text_is_still_served(tmp_path, keys, knobs, cause):
    (path := tmp_path / "config.json").write_text(json.dumps({"text_config": {"model_type": "llama"}, **keys}))
    assert summary(path, images=0)["parameters"] == 6_738_415_616
    with pytest.raises(explorer.InputError, match=cause):
        summary(path, images=1, **knobs)
