"""What a kind of layer declares, and the batch shape and plan that it lists its operators for."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

import torch
from torch import Tensor

from archmodels.dtypes import HALF_BYTES
from archmodels.knobs import Designs
from archmodels.tensors import Size, ceil_share, fixed_value, total
from archmodels.workloads.assignment import Assignment
from archmodels.workloads.groups import KvCache, State, Weight
from archmodels.workloads.operators import NORMED, PREVIOUS, STREAM, Op, Operator
from archmodels.workloads.precision import Precision, mean_precision
from archmodels.workloads.shapes import BIAS_RESIDUAL, LAYER_NORM, RESIDUAL, RMS_NORM, Shapes, VectorRecipe

if TYPE_CHECKING:
    from archmodels.workloads.model import Model


class Sequences(NamedTuple):
    """Sequences that do the same in one step. A batch shape is a list of these."""

    mode: Literal["prefill", "decode", "train", "encode"]  # an encoder has no causal mask and no KV cache
    number: Tensor
    queries: Tensor  # new tokens of each
    context: Tensor | None = None  # tokens cached before them, or in an encoder those on other chips; else None
    steps: Tensor | None = None  # a decode step is the mean of this many, as the context grows
    source: Tensor | None = None  # tokens of each on another model's side: an encoder's, or a projector's results
    fill: Tensor | None = None  # the share of them that a server's step has room for, on average

    @property
    def rows(self) -> Tensor:
        return self.number * self.queries if self.fill is None else (self.number * self.queries * self.fill).round()

    @property
    def share(self) -> Size:
        return 1.0 if self.fill is None else self.fill

    @property
    def caches(self) -> bool:
        return self.mode in ("prefill", "decode")


class Shard(Shapes):
    """One chip's part in one step of a model, split by heads and columns as Megatron splits it."""

    def __init__(self, model: Model, designs: Designs, own: Assignment, batch: Sequence[Sequences]) -> None:
        super().__init__(designs)
        self.model, self.designs, self.batch, self.width = model, designs, batch, model.width
        self.own = own
        self.rows = total([each.rows for each in batch])
        # A prefill or a classifier needs the output of only one token of each sequence.
        self.output_rows = total([each.number if each.mode in ("prefill", "encode") else each.rows for each in batch])
        self.trains = batch[0].mode == "train"
        if batch[0].caches:  # a decoder rounds to a narrow `dtype` only what its matrix units are about to take
            self.activation_bytes = self.operand_bytes.clamp(min=HALF_BYTES)

    def share(self, whole: Size) -> Size:
        """This chip's heads or columns. Where there are too few, each chip has a copy of one."""
        return ceil_share(whole, self.own.head_shards)

    def for_each(self, operators: Callable[[Sequences], list[Op]]) -> list[Op]:
        """For work that depends on a sequence's own length, and so cannot be done for a mixed batch at once."""

        def of(each: Sequences) -> list[Op]:
            return operators(each) if each.fill is None else repeated(operators(each._replace(fill=None)), each.fill)

        if len(self.batch) == 1:
            return of(self.batch[0])
        return [op._replace(name=f"{each.mode}_{op.name}") for each in self.batch for op in of(each)]

    def window(self, own: int) -> Tensor | None:
        """The most tokens that a layer with this window sees, or None where it sees all."""
        if own != self.model.window:
            return self.rows.new_full((1,), own) if own else None
        knob = self.designs.get("sliding_window")
        return None if knob is None or fixed_value(knob) == 0 else torch.where(knob > 0, knob, torch.inf)

    def norm(self, name: str, rows: Size, columns: Size) -> Operator:
        return Operator(name, self.vector(LAYER_NORM if self.model.layer_norm else RMS_NORM, rows, columns))

    def stream_norm(self, name: str, rows: Size) -> Operator:
        """It leaves its result in the type that the GEMMs after it take."""
        shape = self.vector(LAYER_NORM if self.model.layer_norm else RMS_NORM, rows, self.width)
        return Operator(name, shape._replace(output_bytes=self.operand_bytes), reads=(STREAM,), writes=NORMED)

    def then(self, name: str, recipe: VectorRecipe, rows: Size, columns: Size) -> Operator:
        """Vector work on the result of the operator before."""
        return Operator(name, self.vector(recipe, rows, columns))

    def residual(self, rows: Size, bias: bool = False, width: int = 0) -> Operator:
        added = self.then("residual", BIAS_RESIDUAL if bias else RESIDUAL, rows, width or self.width)
        return added._replace(reads=(PREVIOUS, STREAM), writes=STREAM, part="")


@dataclass(frozen=True)
class LayerKind:
    """A part of a layer, with its sizes. Equal parts of different layers form one group, which is costed once."""

    precisions: tuple[Precision, ...] = field(default=(), kw_only=True)  # of each weight, where a checkpoint says
    part: str = field(default="", kw_only=True)  # of its operators, but for those that name their own

    def weights(self, model: Model) -> list[Weight]:
        return []

    def kv_cache(self, model: Model) -> list[KvCache]:
        return []

    def state(self, model: Model) -> list[State]:
        return []

    def operators(self, shard: Shard) -> list[Op]:
        """Of one occurrence, on one chip, with its collectives."""
        raise NotImplementedError

    @property
    def split_heads(self) -> int:
        """The heads that a tensor split must divide; 0 where it has none."""
        return 0

    def stored_weights(self, model: Model) -> list[Weight]:
        weights = self.weights(model)
        if not self.precisions:
            return weights
        return [weight._replace(precision=each) for weight, each in zip(weights, self.precisions, strict=True)]

    def precision(self, shard: Shard, operator: str) -> Precision:
        """The mean over the matrices that this operator reads."""
        read = [weight for weight in self.stored_weights(shard.model) if weight.operator == operator]
        return mean_precision((weight.precision, weight.inputs * weight.outputs) for weight in read)

    def weight_bytes(self, shard: Shard, operator: str) -> Tensor:
        """Of one element."""
        return self.precision(shard, operator).bytes(shard.designs) if self.precisions else shard.weight_bytes

    def linear(
        self, shard: Shard, name: str, rows: Size, inputs: Size, outputs: Size, groups: Size = 1.0, *, of: str = ""
    ) -> Operator:
        """A GEMM with the weights that name it as their operator, or that name `of`."""
        shape = shard.linear(rows, inputs, outputs, groups)._replace(weight_bytes=self.weight_bytes(shard, of or name))
        if self.precisions:  # a module that its checkpoint leaves in 16 bits takes its input as it is
            is_wide = torch.as_tensor(shape.weight_bytes) >= HALF_BYTES
            own_bytes = shard.operand_bytes.clamp(
                min=self.precision(shard, of or name).least_input_bytes(shard.designs)
            )
            shape = shape._replace(input_bytes=torch.where(is_wide, shard.activation_bytes, own_bytes))
        return Operator(name, shape)


@dataclass(frozen=True)
class Mixer(LayerKind):
    """A kind that belongs to the module which mixes tokens: attention, or a recurrence."""

    part: str = field(default="mixer", kw_only=True)


Layer: TypeAlias = tuple[LayerKind, ...]


def connected(ops: Sequence[Op], reads: tuple[str, ...], writes: str) -> list[Op]:
    """Operators that each work on a piece of the same tensors."""
    return [op._replace(reads=reads, writes=writes) if isinstance(op, Operator) else op for op in ops]


def repeated(ops: Iterable[Op], times: Size, useful_share: Size = 1.0) -> list[Op]:
    return [
        op._replace(repeats=op.repeats * times, useful_share=op.useful_share * useful_share)
        if isinstance(op, Operator)
        else op._replace(repeats=op.repeats * times)
        for op in ops
    ]
