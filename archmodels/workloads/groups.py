"""What a group of identical layers keeps in memory, how that divides among chips, and where the layers lie."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

from archmodels.workloads.precision import FOLLOWS_KNOB, Precision

End: TypeAlias = Literal["first", "last"]


class Split(NamedTuple):
    """How a tensor divides among the chips of a pipeline stage."""

    heads: int = 0  # it comes in this many whole pieces, which are copied where chips outnumber them; 0 cuts anywhere
    experts: int = 0  # that expert groups share out


EVEN, REPLICATED = Split(), Split(heads=1)


class Weight(NamedTuple):
    """One module's parameters: a matrix and its bias."""

    module: str  # its usual name in a checkpoint, within its layer
    operator: str  # that reads it
    inputs: int
    outputs: int
    bias: bool = False
    split: Split = EVEN
    copies: int = 1
    idle_copies: int = 0  # experts that one token does not meet
    is_table: bool = False  # rows are gathered from it
    is_tied: bool = False  # the matrix is the embedding table, which is counted there
    precision: Precision = FOLLOWS_KNOB
    is_frozen: bool = False  # it has no gradient and no optimizer state

    @property
    def matrix_parameters(self) -> int:
        return self.copies * self.inputs * self.outputs * (not self.is_tied)

    @property
    def parameters(self) -> int:
        return self.matrix_parameters + self.copies * self.outputs * self.bias


def vectors(elements: int, split: Split = REPLICATED) -> Weight:
    """Parameters that are no matrix, such as a norm's scales."""
    return Weight("", "", 0, elements, bias=True, split=split)


class KvCache(NamedTuple):
    """What one layer keeps of each token of a sequence."""

    elements: float  # a fraction where several tokens are compressed into one entry
    heads: int
    slides: bool = False  # it keeps no more tokens than the `sliding_window` knob says
    most_tokens: int = 0  # a window or chunk of its own; 0 keeps all
    element_bytes: float = 0.0  # where it has a type of its own; 0 follows `kv_dtype`


class State(NamedTuple):
    """What one layer keeps of a sequence, however long that is."""

    elements: int
    heads: int
    is_recurrent: bool = True  # and so kept in `state_dtype`; otherwise it is the last few tokens' activations


class Place(NamedTuple):
    """Where something lies in a model, and so on which stages of a pipeline."""

    layers: tuple[int, ...] = ()  # that share it equally; with none, all do
    end: End | None = None


@dataclass(frozen=True, eq=False)
class LayerGroup:
    """All the places where one kind occurs with the same sizes. Its operators are costed once, with repeats."""

    name: str
    layers: tuple[int, ...]  # the layer of each occurrence, counted from 0
    end: End | None  # for what only a pipeline's first or last stage does
    weights: tuple[Weight, ...]  # of one occurrence, as is the cache
    kv_cache: tuple[KvCache, ...]
    state: tuple[State, ...] = ()
    kind: object = None  # the `LayerKind`
    macs: float | None = None  # of one occurrence for one sample, where they do not follow from its weights

    @cached_property
    def place(self) -> Place:
        counts = Counter(self.layers)
        common = math.gcd(*counts.values())
        return Place(tuple(layer for layer in sorted(counts) for _ in range(counts[layer] // common)), self.end)


def place_of(group: LayerGroup | None) -> Place:
    return group.place if group else Place()
