"""Every column of a result, from the declarations of knobs and metrics."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from archmodels.families.catalog import BOTTLENECKS, FAMILIES, REASONS, bottlenecks_with, reasons_with
from archmodels.families.family import Family
from archmodels.metrics import EVERY_WORKLOAD, LANGUAGE_MODELS, METRICS
from archmodels.presets import PRESETS, Preset
from archmodels.registry import KNOBS
from archmodels.step.knobs import MICROBATCHES, OF_A_PLAN
from archmodels.workloads.operators import Workload
from explorer.inputs.errors import InputError


class Column(NamedTuple):
    kind: str  # int, float, bool, word or path
    choices: tuple[str, ...] = ()
    unit: str = ""


DECLARED = {
    "design_id": Column("int"),
    "preset": Column("word", tuple(PRESETS)),
    "family": Column("word", tuple(FAMILIES)),
    **{name: Column(knob.kind, knob.choices, knob.unit) for name, knob in KNOBS.items()},
    **{name: Column(metric.kind, (), metric.unit) for name, metric in METRICS.items()},
    "reason": Column("word", tuple(REASONS)),
    "bottleneck": Column("word", tuple(BOTTLENECKS)),
    "meets_constraints": Column("bool"),
}
FIGURE_KNOBS = {name: knob for preset in PRESETS.values() for name, knob in preset.figures.items()}


# What each of several workloads has a LABEL_ column for, beside its knobs.
FOR_EACH_WORKLOAD = (
    *(metric.name for metric in (*EVERY_WORKLOAD, *LANGUAGE_MODELS)),
    *("chips", "cost_usd"),
    *(knob.name for knob in OF_A_PLAN),
)


def declared_as(name: str) -> str:
    """The declared column that this one is, or is one workload's copy of: `chat_latency_s` is a `latency_s`."""
    parts = name.split("_")
    return next((rest for start in range(len(parts)) if (rest := "_".join(parts[start:])) in DECLARED), name)


def unit_of(name: str) -> str:
    """Empty for a count, a word, or a column that is not declared."""
    return DECLARED.get(declared_as(name), Column("float")).unit


def layout_of(
    added: Mapping[str, str], derived: Iterable[str] = (), outside: Sequence[Family] = ()
) -> dict[str, Column]:
    """Every column of a run. `added` are its workloads' own, each with the declared column whose type it has."""
    declared = declared_with(outside) if outside else DECLARED
    figures = FIGURE_KNOBS | {knob.name: knob for family in outside for knob in family.coefficients} if added else {}
    own = {
        name: Column(figures[model].kind, (), figures[model].unit)
        if model in figures
        else declared[model]._replace(unit=unit_of(name) or declared[model].unit)
        for name, model in added.items()
    }
    return {**declared, **own, **dict.fromkeys(derived, Column("float"))}


def declared_with(outside: Sequence[Family]) -> dict[str, Column]:
    """With these families' knobs and words, which follow the shipped ones."""
    columns = DECLARED | {
        "family": Column("word", tuple(dict.fromkeys([*FAMILIES, *(family.name for family in outside)]))),
        "reason": Column("word", tuple(reasons_with(*outside))),
        "bottleneck": Column("word", tuple(bottlenecks_with(*outside))),
    }
    for knob in (knob for family in outside for knob in family.knobs):
        known = columns.setdefault(knob.name, Column(knob.kind, (), knob.unit))
        if known.kind != knob.kind:
            raise InputError(f"{knob.name} is of the kind {known.kind} in one family, and {knob.kind} in another.")
        columns[knob.name] = known._replace(choices=tuple(dict.fromkeys([*known.choices, *knob.choices])))
    return columns


def added_columns(workload: Workload, label: str = "") -> dict[str, str]:
    """For `layout_of`. A graph's symbolic dimensions are whole numbers, as `batch` is."""
    models = {name: name if name in DECLARED else "batch" for name in workload.knobs}
    if not label:
        return {name: model for name, model in models.items() if name not in DECLARED}
    return {f"{label}_{name}": models.get(name, name) for name in (*models, *FOR_EACH_WORKLOAD)}


def pool_columns(preset: Preset) -> dict[str, str]:
    """Likewise. A run has them only where it has such a pool, and only for the knobs that it gives again."""
    return {
        prefix + name: "data_parallel" if name == MICROBATCHES.name else name
        for prefix, partner in preset.partners.items()
        for name in ("preset", *partner.knobs)
    }


def preset_columns(preset: Preset) -> dict[str, str]:
    """Those, and one for each coefficient that is given like a knob."""
    return pool_columns(preset) | {knob.name: knob.name for knob in preset.as_knobs}
