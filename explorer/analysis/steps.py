"""What one step down or up in each of a design's levers does to its objectives."""

from collections.abc import Iterator, Mapping
from typing import Any

from archmodels.formats import FORMATS
from archmodels.knobs import AUTO, UNSET, Knob, Value
from archmodels.pools.specs import OF_A_POOL
from explorer.analysis.best_rate import best_rates
from explorer.engine.chosen import LIMITS, as_chosen
from explorer.engine.design import Design, evaluate_designs
from explorer.engine.evaluator import Engine
from explorer.engine.idle_knobs import of_values, why_idle
from explorer.engine.mix import Mix
from explorer.progress import step as doing
from explorer.sweep.axes import Axis, Listed, Stepped
from explorer.sweep.goals import Goals

STEP_SHARE = 1 / 8  # of a knob's value, where no sweep gives it steps
USUAL_FORMATS = ("fp4", "fp8", "bf16", "fp32")  # one of each width
VERDICT = ("feasible", "reason", "needed", "available", "meets_constraints")

Row = Mapping[str, Any]
Step = dict[str, Any]


def keeps_choices(design: Design) -> bool:
    """An auto batch moves in jumps that would drown a step, and pools are balanced by a search that is as rough."""
    batches = (value for name, value in design.values.items() if name.endswith("batch"))
    return bool(design.scenario.preset.partners) or AUTO in batches


def knob_steps(design: Design, row: Row, goals: Goals, axes: Mapping[str, Axis], engine: Engine) -> list[Step]:
    """A step for each lever and direction that its range allows. `row` is the design's own, with `auto` resolved."""
    keeps = keeps_choices(design)
    steps = list(_levers(design, row, axes, keeps))
    limits = {name: value for name, value in design.values.items() if name.endswith(LIMITS)}
    kept = as_chosen(design, row).values if keeps else design.values
    if has_rate := bool(row.get("requests_per_s")):  # an auto batch then only caps the load, and is quickly found
        kept = {**kept, **limits, **{name: x for name, x in design.values.items() if name.endswith("batch")}}
    # A batch that was made to fill the limits would break them at any step that is slower.
    lifted = {name: UNSET for name in limits if row["feasible"] and kept[name] != limits[name]}
    start = design._replace(values={**kept, **limits})
    neighbours = [_moved(start, design, step) for step in steps]
    with doing("steps"):
        own, *results = evaluate_designs([_with(each, lifted) for each in (_moved(start), *neighbours)], engine)
    ranked = [objective.column for objective in goals.objectives]
    for step, result in zip(steps, results, strict=True):
        step |= {name: result[name] for name in VERDICT}
        step["objectives"] = {name: result[name] for name in ranked}
        step["changes"] = {name: _change(own[name], result[name]) for name in ranked}
    is_one_load = not (has_rate or isinstance(design.scenario.workload, Mix))
    if design.values.get("batch") == AUTO and row["feasible"] and is_one_load:
        rate = "tokens_per_s" if row["tokens_per_s"] else "samples_per_s"
        with doing("their batches"):
            before, *bests = best_rates([_moved(start), *map(as_chosen, neighbours, results)], rate, engine)
        for step, best in zip(steps, bests, strict=True):
            if not (step["feasible"] and best.row["feasible"]):
                step |= {name: best.row[name] for name in VERDICT}
            step["best_rate"] = {"column": rate, "batch": best.batch, "change": _change(before.per_s, best.per_s)}
    return steps


def _with(design: Design, values: Mapping[str, Value]) -> Design:
    return design._replace(values={**design.values, **values})


def _moved(start: Design, asked: Design | None = None, step: Step | None = None) -> Design:
    """All name the same knobs where they can, and so are evaluated together."""
    scenario, values = start.scenario, dict(start.values)
    if asked and step:
        freed = _making_way(start, step["knob"])
        values = {name: value for name, value in values.items() if name not in freed}
        values |= {name: value for name, value in asked.values.items() if name in freed}
        values[step["knob"]] = step["to"]
    followers = {name: values[knob.follows] for name, knob in scenario.knobs.items() if knob.follows}
    return Design(scenario, followers | values)


def _making_way(design: Design, moved: str) -> set[str]:
    """For a step in a pool's count or plan, the rest of that plan is chosen again. Other pools stay as they are."""
    pool = design.scenario.preset.pool_of(moved)
    return {pool + name for name in OF_A_POOL if moved.removeprefix(pool) in OF_A_POOL}


def _levers(design: Design, row: Row, axes: Mapping[str, Axis], keeps: bool) -> Iterator[Step]:
    scenario = design.scenario
    preset, settings = scenario.preset, of_values(scenario.preset, scenario.workload, design.values)
    chips = {"": preset, **{prefix: preset.of_pool(prefix) for prefix in preset.partners}}
    of_chip = {prefix + knob.name for prefix, each in chips.items() for knob in each.family.knobs}
    of_chip |= {knob.name for knob in preset.as_knobs if knob.name in preset.coefficients}
    for name, knob in scenario.knobs.items():
        given = design.values.get(name, AUTO)
        is_chosen = given == AUTO or (knob.allows_auto and given == UNSET)
        value = row.get(name) if is_chosen else given
        asks_another_question = bool(knob.choices) and name.endswith("phase")
        if value is None or knob.path or asks_another_question or why_idle(settings, name):
            continue
        if keeps and is_chosen and knob.allows_auto:
            continue
        owner = "workload" if name in scenario.workload.knobs else "chip" if name in of_chip else "system"
        for direction, sign in (("down", -1), ("up", 1)):
            if (moved := _along(axes.get(name), value, sign)) is None:
                moved = _stepped(knob, value, sign, owner)
            if moved is not None:
                yield {"knob": name, "owner": owner, "direction": direction, "from": value, "to": moved}


def _change(before: float | None, after: float | None) -> float | None:
    if before is None or after is None:
        return None
    return 0.0 if after == before else (after - before) / abs(before) if before else None


def _along(axis: Axis | None, value: Any, sign: int) -> Value | None:
    """The sweep's own next value, if it has one."""
    if isinstance(axis, Stepped):
        position = round((value - float(axis.low)) / float(axis.step)) + sign
        return axis.value(position) if 0 <= position < axis.count else None
    if not isinstance(axis, Listed):
        return None
    if axis.knob.choices:
        return _beside([word for word in axis.values if word != AUTO], value, sign)
    beyond = [other for other in axis.values if other != AUTO and sign * (other - value) > 0]
    return min(beyond, key=lambda other: abs(other - value), default=None)


def _beside(words: list[Value], word: Value, sign: int) -> Value | None:
    """A user's own file, such as a software profile, has no neighbours."""
    return words[place] if word in words and 0 <= (place := words.index(word) + sign) < len(words) else None


def _stepped(knob: Knob, value: Any, sign: int, owner: str) -> Value | None:
    """None from a 0 that turns something off, and among words that are alternatives rather than amounts."""
    if knob.choices and value in FORMATS:
        beyond = [x for x in USUAL_FORMATS[::sign] if sign * (FORMATS[x].bits - FORMATS[value].bits) > 0]
        return next((word for word in beyond if word in knob.choices), None)
    if knob.choices:
        words: list[Value] = [x for x in knob.choices if x != AUTO and (x == value or x not in dict(knob.barred))]
        return _beside(words, value, sign) if owner == "chip" else None
    if not value and (knob.zero_is_unset or not knob.step or owner == "workload"):
        return None
    if (knob.named and value + sign < knob.low) or value in knob.named_numbers:
        return _along(Listed(knob, (*knob.named_numbers, int(knob.low))), value, sign)
    if knob.allows_auto and value & (value - 1) == 0:
        moved = value * 2.0**sign  # chips and plans mostly work in powers of two
    elif knob.name.endswith("year"):
        moved = value + sign
    elif knob.step:
        moved = value + sign * knob.step * max(1, round(value * STEP_SHARE / knob.step))
    else:
        moved = float(f"{value * (1 + sign * STEP_SHARE):.4g}")
    moved = knob.decode(min(max(moved, knob.low), knob.high))
    return None if moved == value or (knob.zero_is_unset and not moved) else moved
