"""The text of docs/reference.md, from the declarations. `python -m explorer.reference` writes it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields, replace

from archmodels.families.catalog import BOTTLENECKS, FAMILIES, REASONS
from archmodels.knobs import Knob
from archmodels.metrics import EVERY_WORKLOAD, LANGUAGE_MODELS, SPEC_SHEET
from archmodels.networks.knobs import COEFFICIENTS
from archmodels.physical.technology import Technology
from archmodels.presets import FFN, SYSTEM_KNOBS
from archmodels.registry import KNOBS
from archmodels.software.figures import FIGURES
from archmodels.step.knobs import MICROBATCHES
from archmodels.workloads.catalog import WORKLOADS

INTRODUCTION = """# Knobs and columns

Generated from the declarations by `python -m explorer.reference`.

A knob is a `KNOB=VALUE` on the command line, a keyword in Python, an axis in a sweep and a column of the results.
`archsweep knobs NAME` gives a preset's or a workload's own values and ranges.
"""
SPREADS = """A spread is one standard deviation of an estimate, as a factor either way: 30% means from 1/1.3 to 1.3
times the value. [`pareto --confidence`](decisions.md#confidence) draws from these.
"""
PROFILES = "A [software profile](software.md) may state any of these.\n"


def reference() -> str:
    return "\n".join(_sections())


def _sections() -> Iterator[str]:
    yield INTRODUCTION
    for family in FAMILIES.values():
        yield _knobs(f"Knobs of a {family.name} chip", family.knobs)
    yield _knobs("Knobs of a system", SYSTEM_KNOBS)
    yield _knobs("Knobs of an FFN pool alone", [replace(MICROBATCHES, name=FFN + MICROBATCHES.name)])
    of_workloads = dict.fromkeys(name for workload in WORKLOADS.values() for name in workload.knobs)
    yield _knobs("Knobs of workloads", (KNOBS[name] for name in of_workloads))
    for title, metrics in (
        ("Columns of the spec sheet", SPEC_SHEET),
        ("Columns of every result", EVERY_WORKLOAD),
        ("Columns of language models", LANGUAGE_MODELS),
    ):
        rows = [(metric.name, metric.unit, metric.better or "", metric.meaning) for metric in metrics]
        yield _table(title, ("column", "unit", "better", "meaning"), rows)
    reasons = [(word, reason.unit, reason.meaning) for word, reason in REASONS.items()]
    yield _table("Reasons", ("reason", "unit of needed and available", "meaning"), reasons)
    yield _table("Bottlenecks", ("bottleneck", "meaning"), BOTTLENECKS.items())

    owners: dict[Knob, list[str]] = {knob: ["network"] for knob in COEFFICIENTS}
    for family in FAMILIES.values():
        for knob in family.coefficients:
            owners.setdefault(knob, []).append(family.name)
    coefficients = [(k.name, ", ".join(of), k.unit, _percent(k.spread), k.meaning) for k, of in owners.items()]
    yield _table("Coefficients", ("coefficient", "of", "unit", "spread", "meaning"), coefficients, SPREADS)
    losses = [(k.name, k.unit, f"{k.default:g}", k.meaning) for k in FIGURES.values()]
    yield _table("Software figures", ("figure", "unit", "with no loss", "meaning"), losses, PROFILES)
    scalars = [figure for figure in fields(Technology) if isinstance(figure.default, float)]
    figures = [(f.name, f"{f.default:g}", _percent(f.metadata.get("spread", 0))) for f in scalars]
    yield _table("Technology figures", ("figure", "value", "spread"), figures)


def _knobs(title: str, knobs: Iterable[Knob]) -> str:
    rows = [(knob.name, knob.unit, knob.legal, knob.explained) for knob in knobs]
    return _table(title, ("knob", "unit", "takes", "meaning"), rows)


def _table(title: str, headers: Sequence[str], rows: Iterable[Sequence[str]], preface: str = "") -> str:
    lines = [headers, ["---"] * len(headers), *([f"`{name}`", *cells] for name, *cells in rows)]
    table = "".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |\n" for line in lines)
    return "\n".join(filter(None, [f"## {title}\n", preface, table]))


def _percent(spread: float) -> str:
    return f"{spread:.0%}" if spread else ""
