"""BERT (Devlin et al., 2018), and what any encoder shares with it: layers between a stem and a head."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from archmodels.dtypes import DTYPE
from archmodels.knobs import Designs, Value
from archmodels.workloads.blocks import Blocks, Tokens, at_the_ends, separate
from archmodels.workloads.knobs import BATCH, INPUT_TOKENS
from archmodels.workloads.operators import Operator, Work, Workload
from archmodels.workloads.transformer import LAYER_BIASES, Transformer

HEAD_DIM = 64
WORDS, POSITIONS, SEGMENTS = 30_522, 512, 2


class Projection(NamedTuple):
    """One matrix of an encoder's head, with its bias. It reads the layers' width."""

    name: str
    outputs: int
    every_token: bool = False  # otherwise only a sample's first
    normed: bool = False
    tied: bool = False  # the matrix is the embedding table

    def parameters(self, width: int) -> int:
        return self.outputs * (width * (not self.tied) + 1 + 2 * self.normed)


def encoder_shape(layers: int, width: int, heads: int, feed_forward: int, words: int, positions: int) -> Transformer:
    shape = Transformer(layers, width, heads, heads, width // heads, feed_forward, words, positions=positions)
    return replace(shape, gated=False, layer_norm=True, biases=LAYER_BIASES, classes=0)


def bert_workload(name: str, summary: str, depth: int, width: int) -> Workload:
    model = encoder_shape(depth, width, width // HEAD_DIM, 4 * width, WORDS, POSITIONS + SEGMENTS)
    return text_encoder_workload(name, summary, model, (Projection("pooler", width),))


def text_encoder_workload(
    name: str, summary: str, model: Transformer, head: Sequence[Projection], **defaults: Value
) -> Workload:
    model = replace(model, other_parameters=sum(projection.parameters(model.width) for projection in head))
    values = {"input_tokens": 384, **defaults}
    return Workload(name, summary, (BATCH, INPUT_TOKENS, DTYPE), values, partial(_build, model, head))


def _build(model: Transformer, head: Sequence[Projection], designs: Designs) -> Work:
    length = designs["input_tokens"]
    blocks = Blocks(model, designs, Tokens(length, length, causal=False, cached=False))
    embed = blocks.embed(3 * blocks.rows, model.vocabulary + model.positions)  # a word, a position and a segment
    work = encoder_work(blocks, [embed, blocks.norm("embed_norm", blocks.rows)], head_operators(blocks, head))
    return work._replace(table_parameters=0) if any(projection.tied for projection in head) else work


def head_operators(blocks: Blocks, head: Sequence[Projection]) -> list[Operator]:
    operators = []
    for projection in head:
        rows = blocks.rows if projection.every_token else blocks.batch
        operators.append(
            Operator(projection.name, blocks.linear("logits", rows, blocks.model.width, projection.outputs))
        )
        if projection.normed:
            operators.append(blocks.norm(f"{projection.name}_norm", rows))
    return operators


def encoder_work(blocks: Blocks, first: Sequence[Operator], last: Sequence[Operator]) -> Work:
    model = blocks.model
    operators, transfers = separate([*at_the_ends(*first), *blocks.all_layers(), *at_the_ends(*last)])
    return Work(
        operators,
        model.parameters,
        model.active_parameters,
        model.table_parameters,
        model.layers,
        transfers=transfers,
        sharding=model.sharding(),
        pass_tokens=blocks.tokens.queries,
        unquantized=model.unquantized_shares,
    )
