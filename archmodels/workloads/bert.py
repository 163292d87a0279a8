"""BERT: an encoder with its pooler (Devlin et al., 2018)."""

from dataclasses import replace
from functools import partial

from archmodels.dtypes import DTYPE
from archmodels.knobs import Designs
from archmodels.workloads.blocks import Blocks, Tokens, at_the_ends, separate
from archmodels.workloads.knobs import BATCH, INPUT_TOKENS
from archmodels.workloads.layers import expected_distinct
from archmodels.workloads.operators import Operator, Work, Workload
from archmodels.workloads.transformer import Transformer

HEAD_DIM = 64
WORDS, POSITIONS, SEGMENTS = 30_522, 512, 2


def bert_workload(name: str, summary: str, depth: int, width: int) -> Workload:
    heads, pooler = width // HEAD_DIM, (width + 1) * width
    model = Transformer(depth, width, heads, heads, HEAD_DIM, 4 * width, WORDS, positions=POSITIONS + SEGMENTS)
    model = replace(model, gated=False, layer_norm=True, biases=True, tied=True, other_parameters=pooler)
    return Workload(name, summary, (BATCH, INPUT_TOKENS, DTYPE), {"input_tokens": 384}, partial(_build, model))


def _build(model: Transformer, designs: Designs) -> Work:
    length, width = designs["input_tokens"], model.width
    blocks = Blocks(model, designs, Tokens(length, length, causal=False, cached=False))
    layers, lookups = blocks.layers, 3 * blocks.rows  # a word, a position and a segment
    distinct = expected_distinct(lookups, model.vocabulary + model.positions)
    embed = Operator("embed", layers.embedding(lookups, distinct, blocks.rows, width))
    first = at_the_ends(embed, blocks.norm("embed_norm", blocks.rows))
    last = at_the_ends(Operator("pooler", layers.linear(blocks.batch, width, width)))
    operators, transfers = separate([*first, *blocks.all_layers(), *last])
    return Work(
        operators,
        model.parameters,
        model.active_parameters,
        model.table_parameters,
        model.layers,
        transfers=transfers,
        sharding=model.sharding(),
        pass_tokens=length,
    )
