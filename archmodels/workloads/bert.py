"""BERT: an encoder with its pooler (Devlin et al., 2018)."""

from functools import partial

from archmodels.dtypes import DTYPE, WEIGHT_DTYPE
from archmodels.knobs import Designs
from archmodels.workloads.knobs import BATCH, INPUT_TOKENS
from archmodels.workloads.layers import BIAS, BIAS_RESIDUAL, GELU, LAYER_NORM, Layers, expected_distinct
from archmodels.workloads.operators import Operator, Work, Workload

HEAD_DIM = 64
TABLE_ROWS = 30_522 + 512 + 2  # words, positions and segments


def bert_workload(name: str, summary: str, depth: int, width: int) -> Workload:
    knobs = (BATCH, INPUT_TOKENS, DTYPE, WEIGHT_DTYPE)
    return Workload(name, summary, knobs, {"input_tokens": 384}, partial(_build, depth, width))


def _build(depth: int, width: int, designs: Designs) -> Work:
    layers, batch, length = Layers(designs), designs["batch"], designs["input_tokens"]
    tokens, heads = batch * length, width // HEAD_DIM
    residual = Operator("residual", layers.vector(BIAS_RESIDUAL, tokens, width), follows_producer=True)
    block = [
        Operator("qkv", layers.linear(tokens, width, 3 * width)),
        Operator("bias", layers.vector(BIAS, tokens, 3 * width), follows_producer=True),
        Operator(
            "attention", layers.attention(batch, heads, heads, HEAD_DIM, length, length, causal=False, cached=False)
        ),
        Operator("attention_out", layers.linear(tokens, width, width)),
        residual,
        Operator("up", layers.linear(tokens, width, 4 * width)),
        Operator("gelu", layers.vector(GELU, tokens, 4 * width), follows_producer=True),
        Operator("down", layers.linear(tokens, 4 * width, width)),
        residual,
    ]
    operators = [
        Operator("embed", layers.embedding(3 * tokens, expected_distinct(3 * tokens, TABLE_ROWS), tokens, width)),
        *(operator._replace(repeats=depth) for operator in block),
        Operator("norm", layers.vector(LAYER_NORM, tokens, width), repeats=2 * depth + 1),
        Operator("pooler", layers.linear(batch, width, width)),
    ]
    table, pooler, norm = TABLE_ROWS * width, (width + 1) * width, 2 * width
    parameters = table + norm + depth * (12 * width**2 + 9 * width + 2 * norm) + pooler
    return Work(operators, parameters, parameters, table_parameters=table, layers=depth)
