"""The published shapes of the shipped language models."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from archmodels.knobs import Value
from archmodels.workloads.transformer import LAYER_BIASES, Experts, Latent, Transformer


class LanguageModel(NamedTuple):
    summary: str
    shape: Transformer
    defaults: Mapping[str, Value] = {}


def _llama(layers: int, width: int, kv_heads: int, feed_forward: int, vocabulary: int) -> Transformer:
    return Transformer(layers, width, width // 128, kv_heads, 128, feed_forward, vocabulary)


def _gpt(layers: int, width: int, heads: int, vocabulary: int = 51_200) -> Transformer:
    shape = Transformer(layers, width, heads, heads, width // heads, 4 * width, vocabulary)
    return replace(shape, gated=False, layer_norm=True, biases=LAYER_BIASES, tied=True, positions=2048)


_MISTRAL = _llama(32, 4096, 8, 14336, 32_000)
# As Korthikanti et al. (2022) trained them, before fused attention.
_STORED: dict[str, Value] = {"attention_scores": "stored"}
_INTERLEAVED = _STORED | {"pipeline_interleave": 3}

LANGUAGE_MODELS = {
    "llama-2-7b": LanguageModel("Meta's Llama 2 with 6.7 billion parameters.", _llama(32, 4096, 32, 11008, 32_000)),
    "llama-2-70b": LanguageModel("Meta's Llama 2 with 69 billion parameters.", _llama(80, 8192, 8, 28672, 32_000)),
    "llama-3-8b": LanguageModel("Meta's Llama 3 with 8 billion parameters.", _llama(32, 4096, 8, 14336, 128_256)),
    "llama-3-70b": LanguageModel("Meta's Llama 3 with 71 billion parameters.", _llama(80, 8192, 8, 28672, 128_256)),
    "llama-3-405b": LanguageModel(
        "Meta's Llama 3.1 with 406 billion parameters.", _llama(126, 16384, 8, 53248, 128_256)
    ),
    "llama-3.2-1b": LanguageModel(
        "Meta's Llama 3.2 with 1.2 billion parameters.", Transformer(16, 2048, 32, 8, 64, 8192, 128_256, tied=True)
    ),
    "mistral-7b": LanguageModel(
        "Mistral 7B v0.1, with a sliding window of 4,096 tokens.", replace(_MISTRAL, window=4096)
    ),
    "mixtral-8x7b": LanguageModel(
        "Mistral's mixture of 8 experts, 2 of them for each token.", replace(_MISTRAL, experts=Experts(8, 2, 14336))
    ),
    "deepseek-v3": LanguageModel(
        "DeepSeek-V3: latent attention, and 8 of 256 experts for each token.",
        replace(
            Transformer(61, 7168, 128, 128, 128, 18432, 129_280),
            experts=Experts(256, 8, 2048, shared_feed_forward=2048, dense_layers=3),
            latent=Latent(query_rank=1536, kv_rank=512, rotary_dim=64, value_dim=128),
        ),
    ),
    "gpt-3-175b": LanguageModel(
        "OpenAI's GPT-3 with 175 billion parameters.", _gpt(96, 12288, 96, 50_257), _INTERLEAVED
    ),
    "megatron-22b": LanguageModel("NVIDIA's GPT with 22 billion parameters.", _gpt(48, 6144, 64), _STORED),
    "megatron-530b": LanguageModel(
        "Megatron-Turing NLG with 530 billion parameters.", _gpt(105, 20480, 128), _INTERLEAVED
    ),
    "megatron-1t": LanguageModel("NVIDIA's GPT with a trillion parameters.", _gpt(128, 25600, 160), _STORED),
    "palm-540b": LanguageModel(
        "Google's PaLM: one KV head, and attention beside the feed-forward.",
        # Pope et al. (2022) pad its 48 heads to 64, and share out its cache by sequence.
        Transformer(118, 18432, 48, 1, 256, 73728, 256_000, tied=True, parallel_block=True, padded_heads=64),
        {"kv_sharding": "batch", "recompute": "full", "optimizer_sharding": "data"},
    ),
}
