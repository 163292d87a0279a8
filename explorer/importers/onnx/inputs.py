"""A graph's inputs: which are weights, which dimension is the batch, and which dimensions become knobs."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from onnx import GraphProto, ValueInfoProto

from archmodels.metrics import METRICS
from archmodels.registry import KNOBS
from explorer.inputs.errors import refusal

BATCH_NAMES = re.compile(r".*batch.*|n|b|bs", re.IGNORECASE)
LENGTH_NAMES = re.compile(r".*(seq|len|token|time|frame|height|width).*|[mtslhw]", re.IGNORECASE)
# Keys of a sweep's tables and keywords of `evaluate`, which no knob may be.
RESERVED = {"name", "label", "weight", "device", "compile", "calibration", "breakdown", "workload"}
RESERVED |= {"design_id", "preset", "family", "meets_constraints"}
SHARED_KNOBS = {"m", "n", "k", "heads", "kv_heads", "head_dim", "input_tokens", "output_tokens", "image_size"}
SHARED_KNOBS |= {"frames", "frame_height", "frame_width", "images"}
MAX_KNOBS = 64
# The places where an operator takes weights.
WEIGHT_PLACES = {
    **dict.fromkeys(("Conv", "ConvTranspose", "Gemm", "LayerNormalization", "InstanceNormalization"), (1, 2)),
    **dict.fromkeys(("MatMul", "MatMulInteger", "ConvInteger", "PRelu", "RMSNormalization"), (1,)),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), (1, 2, 3)),
    **dict.fromkeys(("QLinearConv", "QLinearMatMul"), (1, 2, 3, 4, 5, 6, 7, 8)),
    "BatchNormalization": (1, 2, 3, 4),
    "Gather": (0,),
}


class Inputs(NamedTuple):
    shapes: dict[str, tuple[int | str, ...]]  # with a symbol for each open dimension
    weights: set[str]
    knob_of: dict[str, str]  # by symbol: its knob, or "batch"
    guessed_batch: str  # the symbol, where its name does not say so

    @property
    def knobs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(knob for knob in self.knob_of.values() if knob != "batch"))

    def size(self, symbol: int | str, values: Mapping[str, int]) -> int | None:
        """A symbol may be a sum of others, as `past + 1` is. None where it is not one of the inputs'."""
        if isinstance(symbol, int):
            return symbol
        if symbol in self.knob_of:
            return values[self.knob_of[symbol]]
        terms = _terms(symbol)
        if not all(term.isdecimal() or term in self.knob_of for term in terms):
            return None
        return sum(int(term) if term.isdecimal() else values[self.knob_of[term]] for term in terms)


def read_inputs(graph: GraphProto, place: str, *, guesses: bool = True) -> Inputs:
    initialized = {tensor.name for tensor in graph.initializer}
    shapes = {each.name: _symbolic_shape(each, place) for each in graph.input if each.name not in initialized}
    symbols = list(dict.fromkeys(size for shape in shapes.values() for size in shape if isinstance(size, str)))
    leading = [shape[0] for shape in shapes.values() if shape and isinstance(shape[0], str)]
    batches = {s for s in symbols if BATCH_NAMES.fullmatch(s) and (s in leading or "batch" in s.lower())}
    guess = ""
    if guesses and leading and not batches and not LENGTH_NAMES.fullmatch(leading[0]):
        guess = leading[0]
        batches = {guess, *(symbol for symbol in leading if symbol.endswith("_dim0"))}
    knob_of: dict[str, str] = {}
    for symbol in symbols:
        terms = _terms(symbol)
        if len(terms) == 1 or not all(term.isdecimal() or term in symbols for term in terms):
            knob_of[symbol] = "batch" if symbol in batches else _knob_name(symbol, knob_of)
    if len(knob_of) > MAX_KNOBS:
        raise refusal(
            place, f"has {len(knob_of):,} symbolic dimensions, past the limit of {MAX_KNOBS}. Name them alike."
        )
    return Inputs(shapes, _weights(graph, shapes), knob_of, guess)


def _terms(symbol: str) -> list[str]:
    return [term.strip() for term in symbol.split("+")]


def _symbolic_shape(value: ValueInfoProto, place: str) -> tuple[int | str, ...]:
    if not value.type.tensor_type.HasField("shape"):
        raise refusal(place, f"its input {value.name!r} is not a tensor of known rank. Export it with input shapes.")
    shape: list[int | str] = []
    for axis, dimension in enumerate(value.type.tensor_type.shape.dim):
        if dimension.HasField("dim_value") and dimension.dim_value >= 0:
            shape.append(dimension.dim_value)
        elif re.fullmatch(r"unk__\d+|\?|None|-1|", dimension.dim_param):  # what converters write for no name
            shape.append(f"{value.name}_dim{axis}")
        else:
            shape.append(dimension.dim_param)
    return tuple(shape)


def _knob_name(symbol: str, named: Mapping[str, str]) -> str:
    """A knob is a column too, so its name is one that no other column has in any letter case."""
    name = "_".join(re.findall(r"[A-Za-z0-9]+", symbol))
    taken = {*KNOBS, *METRICS, *RESERVED, *map(str.lower, named.values())}
    taken -= {name} & SHARED_KNOBS - set(named.values())
    while not name[:1].isalpha() or name.lower() in taken:
        name = f"dim_{name}"
    return name


def _weights(graph: GraphProto, shapes: Mapping[str, tuple[int | str, ...]]) -> set[str]:
    """Some exporters declare weights as inputs. Those are the ones of fixed size that are only ever used as weights."""
    weights = {name for name, shape in shapes.items() if all(isinstance(size, int) for size in shape)}
    for node in graph.node:
        for place, name in enumerate(node.input):
            if name in weights:
                rank = len(shapes[name])
                is_bias = node.op_type == "Add" and rank == 1
                is_batched = rank > 2 and ("MatMul" in node.op_type or node.op_type == "Gather")
                if is_batched or not (is_bias or place in WEIGHT_PLACES.get(node.op_type, ())):
                    weights.remove(name)
    return weights if weights != set(shapes) else set()
