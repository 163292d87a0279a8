"""What comes before a model's first layer and after its last."""

from dataclasses import dataclass

from archmodels.dtypes import ACCUMULATOR_BYTES
from archmodels.workloads.groups import EVEN, Weight, vectors
from archmodels.workloads.layers.kind import Layer, LayerKind, Shard
from archmodels.workloads.model import Model
from archmodels.workloads.operators import NORMED, STREAM, Op, Operator, Transfer
from archmodels.workloads.shapes import BIAS_RESIDUAL, GELU, SOFTMAX, expected_distinct

GATHERED_LOGITS = 256  # estimate: the chips pool only their likeliest tokens, each with its index, and one is drawn


@dataclass(frozen=True)
class TokenEmbedding(LayerKind):
    vocabulary: int
    width: int
    positions: int = 0  # learned rows, as wide as the layers
    lookups: int = 1  # for each token: BERT adds a position's row and a segment's to the token's
    is_tied: bool = False  # an encoder has the same table

    def weights(self, model: Model) -> list[Weight]:
        table = Weight("embed_tokens", "embed", self.vocabulary, self.width, is_table=True, is_tied=self.is_tied)
        return [table, Weight("embed_positions", "embed", self.positions, model.width, is_table=True)]

    def operators(self, shard: Shard) -> list[Op]:
        lookups, rows = self.lookups * shard.rows, self.vocabulary + self.positions * (self.lookups > 1)
        shape = shard.embedding(lookups, expected_distinct(lookups, rows), shard.rows, self.width)
        return [
            Operator("embed", shape._replace(weight_bytes=self.weight_bytes(shard, "embed")), reads=(), writes=STREAM)
        ]


@dataclass(frozen=True)
class Patches(LayerKind):
    """A Vision Transformer's stem (Dosovitskiy et al., 2020): an image's patches, and one class token."""

    patches: int
    patch_elements: int

    def weights(self, model: Model) -> list[Weight]:
        return [
            Weight("patch_embeddings", "patches", self.patch_elements, model.width, bias=True),
            Weight("position_embeddings", "", self.patches + 1, model.width, is_table=True),
            vectors(model.width, EVEN),
        ]

    def operators(self, shard: Shard) -> list[Op]:
        rows = shard.batch[0].number * self.patches
        projection = self.linear(shard, "patches", rows, self.patch_elements, shard.width)
        return [projection, shard.then("positions", BIAS_RESIDUAL, rows, shard.width).writing(STREAM)]


@dataclass(frozen=True)
class Vectors(LayerKind):
    """Parameters that another kind's operators apply, such as learned positions or T5's bias on the scores."""

    elements: int

    def weights(self, model: Model) -> list[Weight]:
        return [vectors(self.elements, EVEN)]

    def operators(self, shard: Shard) -> list[Op]:
        return []


@dataclass(frozen=True)
class EndNorm(LayerKind):
    name: str
    every_token: bool = True  # otherwise only those whose output is wanted

    def weights(self, model: Model) -> list[Weight]:
        return [model.norm_weight(model.width)._replace(split=EVEN)]

    def operators(self, shard: Shard) -> list[Op]:
        return [shard.stream_norm(self.name, shard.rows if self.every_token else shard.output_rows)]


@dataclass(frozen=True)
class Projection(LayerKind):
    name: str
    inputs: int
    outputs: int
    every_token: bool = False
    bias: bool = True
    is_tied: bool = False
    of_source: bool = False  # its rows are each sequence's `source` tokens
    activates: bool = False

    def weights(self, model: Model) -> list[Weight]:
        return [Weight(self.name, self.name, self.inputs, self.outputs, self.bias, is_tied=self.is_tied)]

    def operators(self, shard: Shard) -> list[Op]:
        rows = shard.rows if self.every_token else shard.output_rows
        if self.of_source and (source := shard.batch[0].source) is not None:
            rows = shard.batch[0].number * source
        product = self.linear(shard, self.name, rows, self.inputs, self.outputs)
        return [product, shard.then("gelu", GELU, rows, self.outputs)] if self.activates else [product]


@dataclass(frozen=True)
class Logits(LayerKind):
    """With the loss in training, and otherwise with the choice of the next token."""

    inputs: int
    outputs: int
    bias: bool = False
    is_tied: bool = False
    samples: bool = True  # false for a classifier

    def weights(self, model: Model) -> list[Weight]:
        return [Weight("lm_head", "logits", self.inputs, self.outputs, self.bias, is_tied=self.is_tied)]

    def operators(self, shard: Shard) -> list[Op]:
        rows, columns = shard.output_rows, shard.share(self.outputs)
        logits = self.linear(shard, "logits", rows, self.inputs, columns).reading(NORMED)
        if shard.trains:
            return [logits, Operator("loss", shard.vector(SOFTMAX, rows, columns))]
        if not self.samples:
            return [logits]
        sample = shard.vector(SOFTMAX, rows, columns)
        return [
            logits,
            Operator("sample", sample._replace(input_bytes=ACCUMULATOR_BYTES, output_bytes=ACCUMULATOR_BYTES)),
            Transfer("gather_logits", "all-gather", "tensor", rows * GATHERED_LOGITS * 2 * ACCUMULATOR_BYTES),
        ]


def decoder_ends(
    width: int, vocabulary: int, *, tied: bool = False, positions: int = 0, token_dim: int = 0,
    embed_norm: bool = False, final_norm: bool = True, logit_bias: bool = False, classes: int | None = None,
) -> tuple[Layer, Layer]:  # fmt: skip
    """`token_dim` is for a table narrower than the layers. A head of `classes` replaces the logits; 0 is no head."""
    first: list[LayerKind] = [TokenEmbedding(vocabulary, token_dim or width, positions)]
    first += [EndNorm("embed_norm")] * embed_norm
    last: list[LayerKind] = [EndNorm("final_norm", every_token=False)] * final_norm
    if token_dim:
        first.append(Projection("project_in", token_dim, width, every_token=True, bias=False))
        last.append(Projection("project_out", width, token_dim, bias=False))
    if classes is None:
        last.append(Logits(token_dim or width, vocabulary, logit_bias, tied))
    elif classes:
        last.append(Logits(token_dim or width, classes, samples=False))
    return tuple(first), tuple(last)
