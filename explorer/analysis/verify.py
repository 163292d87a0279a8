"""Executes the operators of one design, or of a run's front, and reports them against the cost models."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from archmodels.execution.machine import BufferOverflow
from archmodels.execution.records import Problem
from archmodels.families.catalog import FAMILIES
from archmodels.families.family import Family
from archmodels.knobs import Designs
from archmodels.presets import FFN, PREFILL
from archmodels.presets.calibration import Calibration
from archmodels.verification.chain import Chain, Outcome
from archmodels.verification.check import CYCLE_TOLERANCE, Check, can_execute, check, draw_problem, predict
from archmodels.verification.mechanisms import mechanisms_of
from archmodels.verification.sharded_layer import SENT_TOLERANCE, scaled_down, sharded_layer
from archmodels.workloads.operators import DIMENSIONS, FUNCTIONS, Vector, Workload
from explorer.analysis.pools import ffn_pool_of, pools_of, prefill_pool_of
from explorer.analysis.stored_designs import StoredDesigns
from explorer.analysis.timeline import Track
from explorer.analysis.verify_serving import verify_serving, with_a_queue
from explorer.engine.design import Design, designs_of, each_workload, evaluate_designs
from explorer.engine.evaluator import Engine
from explorer.engine.inspection import chip_operators, encode_design, layer_groups, tensor_split
from explorer.inputs.errors import InputError, refusal
from explorer.inputs.paths import PathLike
from explorer.progress import counted
from explorer.results.front import evenly_spaced
from explorer.results.record import Record

log = logging.getLogger(__name__)

FFN_POOL = "FFN pool"  # ends the label of its rows
SIDES = ("predicted", "executed")


class Verified(NamedTuple):
    report: dict[str, Any]  # ready for JSON
    tracks: list[Track]


def verify_design(
    preset: str, workload: PathLike | Workload, given: Mapping[str, object], calibration: Calibration
) -> Verified:
    """Each operator of one chip's share runs alone, from and to main memory."""
    (design,) = designs_of([preset], workload, given, calibration)
    found, model = design.scenario.preset, design.scenario.workload
    queued = with_a_queue(design, given)
    if not (any(_systems(design)) or queued):
        raise InputError(
            f"{found.name} is of the {found.family.name} family, which has no executor. "
            "To compare it with measurements, use: archsweep validate"
        )
    serving = {"serving": verify_serving(queued)} if queued else {}
    rows, tracks = _execute(design)
    (result,) = evaluate_designs([design], Engine())
    if not result["feasible"]:
        log.warning("This design is infeasible (%s), so this checks only its operators, each alone.", result["reason"])
    summary = {"ok": all(row["ok"] for row in (*rows, *serving.values())), "preset": found.name, "workload": model.name}
    return Verified(summary | {"operators": rows} | serving, tracks)


def verify_run(record: Record, limit: int) -> Verified:
    """Up to `limit` designs, evenly spaced along the front; all of them if it is 0."""
    revisit, front = StoredDesigns(record), record.front.to_pylist()
    families = {family.name for family in (*FAMILIES.values(), *revisit.goals.outside) if can_execute(family)}
    runnable = [row for row in front if row["family"] in families or _queued(revisit.design(row))]
    if not runnable:
        cause = "no design on its front has a queue, or a family with an executor" if front else "its front is empty"
        raise refusal(str(record.store.path), f"there is nothing to verify: {cause}.")
    places = evenly_spaced(len(runnable), limit or len(runnable))

    designs, operators, loads, tracks = [], [], [], []
    for row in counted([runnable[place] for place in places], "designs"):
        design = revisit.design(row)
        rows, own_tracks = _execute(design)
        own_loads = [{"workload": label, **_simulated(alone)} for label, alone in _queued(design).items()]
        ok = all(one["ok"] for one in (*rows, *own_loads))
        designs.append({"design_id": row["design_id"], "preset": row["preset"], "ok": ok})
        loads += [{"design_id": row["design_id"], **load} for load in own_loads]
        operators += [{"design_id": row["design_id"], **operator} for operator in rows]
        tracks += [track._replace(name=f"design {row['design_id']}: {track.name}") for track in own_tracks]
    without_executor = sum(row["family"] not in families for row in front)
    counts = {"front_designs": len(front), "designs_without_executor": without_executor}
    summary = {"ok": all(design["ok"] for design in designs), **counts}
    return Verified(summary | {"designs": designs, "operators": operators, "loads": loads}, tracks)


def _queued(design: Design) -> dict[str, Design]:
    """By label, those of its workloads whose users wait."""
    return {label: alone for label, alone in each_workload(design).items() if with_a_queue(alone, {})}


def _simulated(design: Design) -> dict[str, Any]:
    """A load that is too long to simulate does not end the check of a run's other designs."""
    try:
        return verify_serving(design)
    except InputError as error:
        return {"ok": True, "serving": design.values["serving"], "reason": None, "figures": [], "skipped": str(error)}


def _systems(design: Design) -> Iterator[tuple[str, Design, str]]:
    """Those that have an executor, each with its workload's label and the start of its own operators' names."""
    for label, alone in each_workload(design).items():
        preset, two = alone.scenario.preset, PREFILL in pools_of(alone)
        if two and can_execute(preset.of_pool(PREFILL).family):
            yield label, prefill_pool_of(alone), "prefill."
        if can_execute(preset.family):
            yield label, alone, "decode." if two else ""
        if FFN in pools_of(alone) and can_execute(preset.of_pool(FFN).family):
            yield f"{label} {FFN_POOL}".strip(), ffn_pool_of(alone), "decode."


def _execute(design: Design) -> tuple[list[dict[str, Any]], list[Track]]:
    rows, tracks, systems = [], [], list(_systems(design))
    for label, alone, phase in systems:
        family, designs = alone.scenario.preset.family, encode_design(alone)
        operators = [(name, shape) for name, shape in chip_operators(alone) if name.startswith(phase)]
        for own_name, shape in counted(operators, "operators"):
            name, problem = f"{label}: {own_name}" if label else own_name, draw_problem(family, designs, shape)
            row, checked = _run(family, designs, problem)
            rows.append({"name": name, **_description(shape, problem.shape), **row})
            if checked:
                tracks.append(Track(name, checked.executed.timeline, float(designs["clock_ghz"])))
        # A mechanism's check has no phase, so of two pools the decode pool runs it.
        mechanisms = {} if phase == "prefill." else mechanisms_of(layer_groups(alone))
        layers = {} if label.endswith(FFN_POOL) else _sharded_layers(alone, operators)
        for name, mechanism in (mechanisms | layers).items():
            rows.append(
                {"name": f"{label}: {name}" if label else name, **_run_chain(mechanism, Chain(family, designs))}
            )
    if systems and not rows:
        raise InputError(f"{design.scenario.workload.name} only sends data between chips: it has no kernel to execute.")
    return rows, tracks


def _sharded_layers(design: Design, operators: list[tuple[str, Any]]) -> dict[str, Callable[[Chain], Outcome]]:
    """One for each phase of a language model that is split among chips."""
    chips, batch = tensor_split(design) if design.scenario.workload.is_language_model else (1, 1)
    phases = dict.fromkeys(name.partition(".")[0] for name, _ in operators if chips > 1)
    sizes = {phase: scaled_down(layer_groups(design), chips, batch, decodes=phase == "decode") for phase in phases}
    return {f"{phase}.layer on {of.chips} chips": partial(sharded_layer, of=of) for phase, of in sizes.items()}


def _description(shape: Any, executed: Any) -> dict[str, Any]:
    def sizes(of: Any) -> dict[str, int]:
        return {name: math.ceil(size) for name, size in of._asdict().items() if name in DIMENSIONS}

    unnamed = isinstance(shape, Vector) and FUNCTIONS[int(shape.function)] == "other"
    return {
        "kind": type(shape).__name__.lower(),
        "shape": sizes(shape),
        "executed_shape": sizes(executed),
        "scaled": sizes(shape) != sizes(executed),
        "stand_in": unnamed,
    }


def _run(family: Family, designs: Designs, problem: Problem) -> tuple[dict[str, Any], Check | None]:
    predicted = predict(family, designs, problem)
    row: dict[str, Any] = {
        "tile": {name: int(size) for name, size in predicted.tile._asdict().items()} if predicted.tile else {},
        "ok": False,
        "failures": [],
        "output_error": None,
        "output_tolerance": problem.tolerance,
        "predicted_cycles": float(predicted.cycles),
        "executed_cycles": None,
        "predicted_macs": _count(predicted.macs),
        "executed_macs": None,
        "predicted_bytes": _count(sum(predicted.bytes_by_level.values())),
        "executed_bytes": None,
        "bytes_by_level": {},
    }
    try:
        checked = check(family, problem, predicted)
    except BufferOverflow as overflow:
        return row | {"failures": [str(overflow).replace(" in design 0", "")]}, None
    failures, executed = [name for name, failed in checked.failures().items() if failed], checked.executed
    levels = {level: tuple(map(_count, pair)) for level, pair in checked.levels().items()}
    return row | {
        "ok": not failures,
        "failures": failures,
        "output_error": float(checked.output_error),
        "executed_cycles": float(executed.cycles),
        "executed_macs": _count(executed.macs),
        "executed_bytes": _count(sum(executed.bytes_by_level.values())),
        "bytes_by_level": {level: {"predicted": a, "executed": b} for level, (a, b) in levels.items() if a or b},
    }, checked


def _run_chain(mechanism: Callable[[Chain], Outcome], chain: Chain) -> dict[str, Any]:
    """Its counts are the sums of its operators', and its predicted MACs those that a sweep lists for it."""
    row = {"kind": "chain", "shape": {}, "executed_shape": {}, "scaled": False, "stand_in": False, "tile": {}}
    figures = ("cycles", "macs", "bytes")
    try:
        checks, error, tolerance, listed_macs, sharded = mechanism(chain)
    except BufferOverflow as overflow:
        unknown = ["output_error", "output_tolerance", *(f"{side}_{name}" for side in SIDES for name in figures)]
        failure = str(overflow).replace(" in design 0", "")
        return row | dict.fromkeys(unknown) | {"ok": False, "failures": [failure], "bytes_by_level": {}}
    levels: dict[str, dict[str, float]] = {}
    for level, pair in (item for each in checks for item in each.levels().items()):
        sums = levels.setdefault(level, dict.fromkeys(SIDES, 0.0))
        sums.update({side: sums[side] + _count(size) for side, size in zip(SIDES, pair, strict=True)})
    totals = {f"{side}_cycles": sum(float(getattr(each, side).cycles) for each in checks) for side in SIDES}
    totals |= {f"{side}_bytes": sum(sums[side] for sums in levels.values()) for side in SIDES}
    totals |= {"predicted_macs": listed_macs, "executed_macs": sum(_count(each.executed.macs) for each in checks)}
    if sharded:
        totals |= {f"{side}_cycles": cycles for side, cycles in zip(SIDES, sharded.cycles, strict=True)}
        levels["links"] = dict(zip(SIDES, sharded.sent_bytes, strict=True))
        row["kind"] = "sharded_layer"
    of_parts = {name for each in checks for name, fails in each.failures().items() if fails} - {"cycles"}
    of_whole = {
        "output": not error <= tolerance,
        "macs": totals["executed_macs"] != listed_macs,
        "cycles": abs(totals["predicted_cycles"] / totals["executed_cycles"] - 1) > CYCLE_TOLERANCE,
        "links bytes": bool(sharded and not math.isclose(*sharded.sent_bytes, rel_tol=SENT_TOLERANCE)),
    }
    failed = sorted(of_parts | {name for name, fails in of_whole.items() if fails})
    outputs = {"output_error": error, "output_tolerance": tolerance, "bytes_by_level": levels}
    return row | {"ok": not failed, "failures": failed} | totals | outputs


def _count(total: Any) -> float:
    """Without float64's last digits. Scales make 4-bit elements fractions of a byte, so it need not be whole."""
    return round(float(total) * 1024) / 1024
