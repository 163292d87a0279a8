"""Decoder-only language models, dense or mixture-of-experts."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from archmodels.dtypes import DTYPE, KV_DTYPE, WEIGHT_DTYPE
from archmodels.knobs import Designs
from archmodels.tensors import Size
from archmodels.workloads.knobs import BATCH, INPUT_TOKENS, OUTPUT_TOKENS, phase_knob, phase_of
from archmodels.workloads.layers import RESIDUAL, RMS_NORM, ROTARY, SOFTMAX, SWIGLU, Layers, expected_distinct
from archmodels.workloads.operators import Operator, Stage, Work, Workload

PHASE = phase_knob("serve", "prefill", "decode")


@dataclass(frozen=True)
class Decoder:
    layers: int
    width: int
    heads: int
    kv_heads: int
    head_dim: int
    feed_forward: int
    vocabulary: int
    experts: int = 1
    experts_per_token: int = 1

    @property
    def qkv_width(self) -> int:
        return (self.heads + 2 * self.kv_heads) * self.head_dim

    def parameters(self, experts: int) -> int:
        attention = self.width * (self.qkv_width + self.heads * self.head_dim)
        router = self.width * self.experts if self.experts > 1 else 0
        layer = attention + router + experts * 3 * self.width * self.feed_forward + 2 * self.width
        return self.layers * layer + 2 * self.vocabulary * self.width + self.width


def decoder_workload(name: str, summary: str, model: Decoder) -> Workload:
    knobs = (PHASE, BATCH, INPUT_TOKENS, OUTPUT_TOKENS, DTYPE, WEIGHT_DTYPE, KV_DTYPE)
    defaults = {"input_tokens": 2048, "output_tokens": 128}
    return Workload(name, summary, knobs, defaults, partial(_build, model), is_language_model=True)


def _build(model: Decoder, designs: Designs) -> Work:
    layers, phase = Layers(designs), phase_of(designs, PHASE)
    batch, prompt = designs["batch"], designs["input_tokens"]
    steps = designs["output_tokens"] if phase == "serve" else float(phase == "decode")
    operators = []
    if phase != "decode":
        operators += _forward(model, layers, "pass", batch, queries=prompt, keys=prompt)
    if phase != "prefill":
        # Attention is linear in the cache, so the mean step is the one at the mean length.
        operators += _forward(model, layers, "decode", batch, queries=1.0, keys=torch.floor(prompt + (steps + 1) / 2))
    return Work(
        operators,
        parameters=model.parameters(model.experts),
        active_parameters=model.parameters(model.experts_per_token),
        table_parameters=model.vocabulary * model.width,
        layers=model.layers,
        kv_bytes_per_token=2 * model.layers * model.kv_heads * model.head_dim * layers.kv_bytes,
        cached_tokens=batch * (prompt + steps),
        decode_steps=steps,
        tokens=batch * (prompt if phase == "prefill" else steps),
    )


def _forward(model: Decoder, layers: Layers, stage: Stage, batch: Tensor, queries: Size, keys: Size) -> list[Operator]:
    tokens, width = batch * queries, model.width
    attention = layers.attention(
        batch, model.heads, model.kv_heads, model.head_dim, queries, keys, causal=stage == "pass", cached=True
    )
    residual = layers.vector(RESIDUAL, tokens, width)
    block = [
        Operator("norm", layers.vector(RMS_NORM, tokens, width), repeats=2),
        Operator("qkv", layers.linear(tokens, width, model.qkv_width)),
        Operator("rotary", layers.vector(ROTARY, tokens, model.qkv_width), follows_producer=True),
        Operator("attention", attention),
        Operator("attention_out", layers.linear(tokens, model.heads * model.head_dim, width)),
        Operator("residual", residual, follows_producer=True),
        *_feed_forward(model, layers, tokens),
    ]
    operators = [
        Operator("embed", layers.embedding(tokens, expected_distinct(tokens, model.vocabulary), tokens, width)),
        *(operator._replace(repeats=operator.repeats * model.layers) for operator in block),
        # Only each sequence's last token needs logits.
        Operator("final_norm", layers.vector(RMS_NORM, batch, width)),
        Operator("logits", layers.linear(batch, width, model.vocabulary)),
    ]
    prefix = "prefill" if stage == "pass" else stage
    return [operator._replace(name=f"{prefix}.{operator.name}", stage=stage) for operator in operators]


def _feed_forward(model: Decoder, layers: Layers, tokens: Tensor) -> list[Operator]:
    width, hidden = model.width, model.feed_forward
    groups: Size = 1.0
    rows, repeats, useful_share = tokens, groups, groups
    routing = []
    if model.experts > 1:
        # Under even routing, the experts that the batch touches share its tokens equally.
        touched = model.experts * (1 - (1 - model.experts_per_token / model.experts) ** tokens)
        mean_rows = tokens * model.experts_per_token / touched
        groups, rows = torch.round(touched), torch.ceil(mean_rows - 1e-9)
        repeats, useful_share = touched / groups, mean_rows / rows
        routing = [
            Operator("router", layers.linear(tokens, width, model.experts)),
            Operator("route", layers.vector(SOFTMAX, tokens, model.experts)),
        ]
    return [
        *routing,
        Operator("gate_up", layers.linear(rows, width, 2 * hidden, groups), repeats, useful_share=useful_share),
        Operator("swiglu", layers.vector(SWIGLU, groups * rows, 2 * hidden), repeats, follows_producer=True),
        Operator("down", layers.linear(rows, hidden, width, groups), repeats, useful_share=useful_share),
        Operator("residual", layers.vector(RESIDUAL, groups * rows, width), repeats, follows_producer=True),
    ]
