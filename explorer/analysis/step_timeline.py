"""One whole step of a design as slices of time: its critical path, layer by layer, on the units that limit it."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from archmodels.step.timeline import Line
from explorer.analysis.timeline import Slice
from explorer.catalog.units import with_dram
from explorer.engine.breakdown import lines_in_order
from explorer.engine.design import Design

BEFORE_THE_FIRST_TOKEN = ("prefill_pool", "kv_link")
DETAILS = ("kind", "part", "unit", "shape", "tile")
STAGES = ("decode", "pass", "burst", "update", "wait")  # in the order in which a step shows them


class _Piece(NamedTuple):
    line: Line
    operator: Mapping[str, Any]
    seconds: float
    layer: str = ""  # the title of the one that it lies in


def step_slices(design: Design, row: Mapping[str, Any]) -> Iterator[Slice]:
    """Of a feasible design on one workload, and its `latency_s`, `ttft_s`, `tpot_s`, `serving` and `memory_kind`."""
    pieces = [
        _Piece(line, operator | {"unit": with_dram(row, operator["unit"])}, operator["latency_s"])
        for line, operator in lines_in_order(design)
    ]
    now_ns = 0.0
    for title, own, step_s in _steps([piece for piece in pieces if piece.seconds > 0], row):
        ns_per_s = 1e9 * step_s / sum(piece.seconds for piece in own)  # a line holds the time of all such steps
        yield Slice("step", title, now_ns, now_ns + 1e9 * step_s, {"seconds": step_s})
        for layer, group in groupby(_by_layer(own), key=lambda piece: piece.layer):
            layer_start_ns = now_ns
            for line, operator, seconds, _ in group:
                start_ns, now_ns = now_ns, now_ns + seconds * ns_per_s
                busy_share = min(1.0, operator["busy_s"] / operator["latency_s"])
                details = {name: operator[name] for name in DETAILS if operator[name]}
                yield Slice("operator", line.name, start_ns, now_ns, details)
                yield Slice(operator["unit"], line.name, now_ns - busy_share * (now_ns - start_ns), now_ns, {})
            if layer:
                yield Slice("layer", layer, layer_start_ns, now_ns, {})


def _steps(pieces: Sequence[_Piece], row: Mapping[str, Any]) -> list[tuple[str, Sequence[_Piece], float]]:
    """The title, the lines and the time of each: a prefill and a decode step for a static batch, and else one."""
    decodes = [piece for piece in pieces if piece.line.stage == "decode" or piece.line.name == "decode.bubble"]
    if not (decodes and row["tpot_s"]) or math.isclose(row["latency_s"], row["ttft_s"] or 0):
        return [("step", pieces, row["latency_s"])]
    if row["serving"] in ("continuous", "disaggregated"):
        return [("mean step", [x for x in pieces if x.line.kind not in BEFORE_THE_FIRST_TOKEN], row["tpot_s"])]
    if not (prompt := [piece for piece in pieces if piece.line.stage == "pass"]):
        return [("decode step", pieces, row["tpot_s"])]
    # One line holds the host's time in both.
    for host in (piece for piece in pieces if piece.line.name == "host"):
        before_s = row["ttft_s"] - sum(piece.seconds for piece in prompt)
        prompt.append(host._replace(seconds=before_s))
        decodes.append(host._replace(seconds=host.seconds - before_s))
    return [("prefill", prompt, row["ttft_s"]), ("decode step", decodes, row["tpot_s"])]


def _by_layer(pieces: Sequence[_Piece]) -> Iterator[_Piece]:
    """Each layer runs its operators and then its collectives. A backward pass goes through the layers in reverse."""
    for _, of_stage in groupby(sorted(pieces, key=lambda x: STAGES.index(x.line.stage)), key=lambda x: x.line.stage):
        own = _with_exchanges_in_place(list(of_stage))
        sent = [piece for piece in own if piece.operator["shape"] is None and _in_layers(piece)]
        sent = [piece for piece in sent if not piece.line.name.endswith(".exchange")]
        runs = [(key, list(run)) for key, run in groupby((x for x in own if x not in sent), key=_way_through_layers)]
        passes = sum(bool(way) for way, _ in runs)
        for way, run in runs:
            if not way:
                yield from run
                continue
            run += [piece._replace(seconds=piece.seconds / passes) for piece in sent]
            counts = [Counter(piece.line.place.layers) for piece in run]
            for layer in sorted({layer for each in counts for layer in each})[::way]:
                title = f"layer {layer}" + " backward" * (way < 0)
                for piece, count in zip(run, counts, strict=True):
                    if layer in count:
                        yield piece._replace(seconds=piece.seconds * count[layer] / count.total(), layer=title)
        yield from () if passes else sent


def _with_exchanges_in_place(pieces: Sequence[_Piece]) -> list[_Piece]:
    """The collective of a product that is cut among chips follows that product."""
    places = {piece.line.name: place for place, piece in reversed(list(enumerate(pieces)))}

    def place_of(pair: tuple[int, _Piece]) -> int:
        name = pair[1].line.name
        return places.get(name.removesuffix(".exchange"), pair[0]) if name.endswith(".exchange") else pair[0]

    return [piece for _, piece in sorted(enumerate(pieces), key=place_of)]


def _in_layers(piece: _Piece) -> bool:
    return bool(piece.line.place.layers and not piece.line.place.end)


def _way_through_layers(piece: _Piece) -> int:
    """1 forward, -1 backward, and 0 for what lies in no layer."""
    is_backward = piece.line.name.removesuffix(".exchange").endswith(("backward", "_gradient"))
    return (-1 if is_backward else 1) * _in_layers(piece)
