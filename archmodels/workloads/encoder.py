"""Encoders, which read all their tokens at once: BERT (Devlin et al., 2018), the Vision Transformer and T5's."""

from functools import partial

from archmodels.dtypes import DTYPE
from archmodels.knobs import Designs, Value
from archmodels.workloads.assignment import Assignment
from archmodels.workloads.context import forward_in_context
from archmodels.workloads.knobs import BATCH, INPUT_TOKENS
from archmodels.workloads.layers.attention import gqa
from archmodels.workloads.layers.ends import EndNorm, Projection, TokenEmbedding
from archmodels.workloads.layers.feed_forward import Mlp
from archmodels.workloads.layers.kind import Layer, Sequences
from archmodels.workloads.layers.residual import residual_layer
from archmodels.workloads.model import Model, with_operators
from archmodels.workloads.operators import Work, Workload

# From Devlin et al. (2018) and their published configs.
BERT_HEAD_DIM, BERT_VOCABULARY, BERT_POSITIONS, BERT_SEGMENTS = 64, 30_522, 512, 2
USUAL_EXPANSION = 4  # of an MLP's width over the model's (Vaswani et al., 2017)
BERT_TOKENS = 384  # as MLPerf runs it


def encoder_layer(width: int, heads: int, hidden: int, qkv_bias: bool = True) -> Layer:
    attention = gqa(heads, heads, width // heads, qkv_bias=qkv_bias, out_bias=True, rotary=False)
    return residual_layer(attention, (Mlp(hidden, "gelu", bias=True),))


def bert_stem(width: int, vocabulary: int, positions: int, lookups: int = 3) -> Layer:
    return TokenEmbedding(vocabulary, width, positions, lookups), EndNorm("embed_norm")


def bert_workload(name: str, summary: str, depth: int, width: int) -> Workload:
    layers = (encoder_layer(width, width // BERT_HEAD_DIM, USUAL_EXPANSION * width),) * depth
    stem = bert_stem(width, BERT_VOCABULARY, BERT_POSITIONS + BERT_SEGMENTS)
    model = Model(width, layers, stem, (Projection("pooler", width, width),), layer_norm=True)
    return encoder_workload(name, summary, model, input_tokens=BERT_TOKENS)


def encoder_workload(name: str, summary: str, model: Model, tokens: int = 0, /, **defaults: Value) -> Workload:
    """With a fixed number of `tokens`, such as an image's patches, it has no `input_tokens`."""
    knobs = (BATCH, DTYPE) if tokens else (BATCH, INPUT_TOKENS, DTYPE)
    return Workload(name, summary, knobs, defaults, partial(_build, model, tokens))


def _build(model: Model, tokens: int, designs: Designs, own: Assignment) -> Work:
    length = designs["batch"].new_full((1,), tokens) if tokens else designs["input_tokens"]
    ops = forward_in_context(model, designs, own, [Sequences("encode", designs["batch"], length)])
    return with_operators(model.outline, ops, pass_tokens=length, context_tokens=length)
