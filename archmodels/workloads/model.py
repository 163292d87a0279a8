"""A model is a list of layers between two ends. This groups the equal ones, and lists a step's operators."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from archmodels.dtypes import HALF_BYTES
from archmodels.knobs import Designs
from archmodels.tensors import Size, fixed_value
from archmodels.workloads.assignment import Assignment
from archmodels.workloads.groups import End, LayerGroup, Weight, vectors
from archmodels.workloads.layers.kind import Layer, LayerKind, Sequences, Shard, repeated
from archmodels.workloads.lora import Adapters, frozen
from archmodels.workloads.operators import (
    NORMED,
    PREVIOUS,
    Attention,
    Gemm,
    Op,
    Operator,
    Precisions,
    Sharding,
    Stage,
    Transfer,
    Work,
)
from archmodels.workloads.precision import UNQUANTIZED, Precision, mean_precision
from archmodels.workloads.shapes import QUANTIZE


@dataclass(frozen=True, eq=False)
class Model:
    width: int  # of the residual stream
    layers: tuple[Layer, ...]
    first: Layer
    last: Layer
    layer_norm: bool = False  # otherwise RMS
    plain_norms: bool = False  # they have no parameters
    window: int = 0  # the default of `sliding_window`; layers with this window follow that knob
    padded_heads: int = 0  # it may also be split as if it had this many heads
    places: tuple[int, ...] = ()  # of its layers among a workload's, where it is not the only model in it
    norm_bias: bool = True  # of a layer norm
    streams: int = 1  # residual streams that pass from layer to layer
    prediction_head: Layer = ()  # the layer that guesses a further token, where it is not like the model's own
    prediction_heads: int = 0  # of multi-token prediction, which `draft=self` runs
    is_frozen: bool = False  # but for its adapters
    adapters: Adapters | None = None

    def norm_weight(self, elements: int) -> Weight:
        return vectors(elements * (0 if self.plain_norms else 2 if self.layer_norm and self.norm_bias else 1))

    @cached_property
    def groups(self) -> dict[LayerGroup, LayerKind]:
        """In the order of their first occurrences."""
        places = self.places or range(len(self.layers))
        found: dict[tuple[LayerKind, End | None], list[int]] = {}
        in_order: list[tuple[Layer, End | None, int]] = [(self.first, "first", places[0])]
        in_order += [(layer, None, place) for layer, place in zip(self.layers, places, strict=True)]
        for layer, end, place in [*in_order, (self.last, "last", places[-1])]:
            for kind in layer:
                found.setdefault((kind, end), []).append(place)
        return {
            LayerGroup(
                type(kind).__name__,
                tuple(layers),
                end,
                self._weights_of(kind, end),
                tuple(kind.kv_cache(self)),
                tuple(kind.state(self)),
                kind,
            ): kind
            for (kind, end), layers in found.items()
        }

    def _adapted(self, kind: LayerKind, end: End | None) -> list[Weight]:
        return self.adapters.adapted(kind, kind.weights(self)) if self.adapters and not end else []

    def _weights_of(self, kind: LayerKind, end: End | None) -> tuple[Weight, ...]:
        own = [weight._replace(is_frozen=self.is_frozen) for weight in kind.stored_weights(self)]
        return *own, *(self.adapters.weights(self._adapted(kind, end)) if self.adapters else ())

    def _operators_of(self, shard: Shard, kind: LayerKind, end: End | None) -> list[Op]:
        ops = list(map(frozen, kind.operators(shard))) if self.is_frozen else kind.operators(shard)
        return list(self.adapters.beside(shard, ops, self._adapted(kind, end))) if self.adapters else ops

    @property
    def is_recurrent(self) -> bool:
        return any(state.is_recurrent for group in self.groups for state in group.state)

    @cached_property
    def outline(self) -> Work:
        return outline_of(self)

    def quantized(self, precision_of: Callable[[Weight, int | None], Precision]) -> "Model":
        """`precision_of` is given each weight with the number of its layer, or None at an end."""

        def marked(layer: Layer, number: int | None) -> Layer:
            return tuple(
                replace(kind, precisions=tuple(precision_of(weight, number) for weight in kind.weights(self)))
                for kind in layer
            )

        layers = tuple(marked(layer, number) for number, layer in enumerate(self.layers))
        first, last, head = marked(self.first, None), marked(self.last, None), marked(self.prediction_head, len(layers))
        return replace(self, layers=layers, first=first, last=last, prediction_head=head)

    def forward(
        self, designs: Designs, own: Assignment, batch: Sequence[Sequences], only: type = LayerKind
    ) -> list[Op]:
        """One chip's operators and collectives for one step of this batch shape."""
        shard = Shard(self, designs, own, batch)
        return [
            op._replace(layer_group=group, part=_part_of(op, kind))
            for group, kind in self.groups.items()
            if isinstance(kind, only)
            for op in repeated(_with_quantizing(shard, self._operators_of(shard, kind, group.end)), len(group.layers))
        ]


def _with_quantizing(shard: Shard, ops: list[Op]) -> Iterator[Op]:
    """Where activations are wider than a GEMM takes them, each of its inputs that no norm has just made is rounded."""
    if not shard.batch[0].caches or (fixed_value(shard.operand_bytes) or 0) >= HALF_BYTES:
        yield from ops
        return
    for op in ops:
        if isinstance(op, Operator) and isinstance(gemm := op.shape, Gemm) and _needs_rounding(shard, op, gemm):
            rounds = (shard.activation_bytes - gemm.input_bytes).sign()
            cast = shard.vector(QUANTIZE, gemm.groups * gemm.m, gemm.k)
            cast = cast._replace(ops=cast.ops * rounds, output_bytes=gemm.input_bytes)
            yield Operator(f"{op.name}_quantize", cast, op.repeats * rounds, reads=op.reads, part=op.part, casts=True)
            yield op.reading(PREVIOUS)
        else:
            yield op


def _needs_rounding(shard: Shard, op: Operator, gemm: Gemm[Size]) -> bool:
    return op.reads != (NORMED,) and not op.in_8_bits and gemm.input_bytes is not shard.activation_bytes


def _part_of(op: Op, kind: LayerKind) -> str:
    if op.part is not None:
        return op.part
    return "mixer_core" if isinstance(op, Operator) and isinstance(op.shape, Attention) else kind.part


def outline_of(*models: Model) -> Work:
    """The sizes of models whose layers follow one another, with no operators yet."""
    kinds = {group: kind for model in models for group, kind in model.groups.items()}
    in_layers, ends = _weights(g for g in kinds if not g.end), _weights(g for g in kinds if g.end)
    experts, tables = [w for w in in_layers if w.split.experts], [w for w in ends if w.is_table]
    heads = math.gcd(*(kind.split_heads for kind in kinds.values())) or 1
    parameters = _parameters(in_layers + ends)
    sharding = Sharding(
        heads=heads,
        padded_heads=models[0].padded_heads or heads,
        kv_heads=min((cache.heads for group in kinds for cache in group.kv_cache), default=heads),
        experts=max((weight.split.experts for weight in experts), default=1),
        width=models[0].width * models[0].streams,
    )
    parts = ([w for w in in_layers + ends if not w.is_table], tables, in_layers + ends)
    has_precisions = any(kind.precisions for kind in kinds.values()) or any(model.adapters for model in models)
    return Work(
        operators=[],
        parameters=parameters,
        active_parameters=parameters - sum(w.parameters // w.copies * w.idle_copies for w in experts),
        table_parameters=0 if any(w.is_tied and not w.is_table for w in ends) else _parameters(tables),
        layers=sum(len(model.layers) for model in models),
        groups=tuple(kinds),
        sharding=sharding,
        precisions=Precisions(*map(mean_precision_of, parts)) if has_precisions else None,
    )


def _weights(groups: Iterable[LayerGroup]) -> list[Weight]:
    return [weight for group in groups for weight in group.weights * len(group.layers)]


def _parameters(weights: Iterable[Weight]) -> int:
    return sum(weight.parameters for weight in weights)


def mean_precision_of(weights: list[Weight]) -> Precision:
    """Biases and norms are never quantized."""
    matrices = [(weight.precision, weight.matrix_parameters) for weight in weights]
    return mean_precision([*matrices, (UNQUANTIZED, _parameters(weights) - sum(count for _, count in matrices))])


def with_operators(outline: Work, ops: Sequence[Op], **fields: Any) -> Work:
    operators, transfers = (
        [op for op in ops if isinstance(op, Operator)],
        [op for op in ops if isinstance(op, Transfer)],
    )
    return outline._replace(operators=operators, transfers=tuple(transfers), **fields)


def in_phase(ops: list[Op], phase: str, prefix: str = "") -> list[Op]:
    stage: Stage = "decode" if phase == "decode" else "pass"
    return [op._replace(name=f"{phase}.{prefix}{op.name}", stage=stage) for op in ops]
