"""What the models say short of a whole evaluation: of a chip alone, of a workload alone, and of one chip's share."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from archmodels import evaluation
from archmodels.knobs import Designs, Value
from archmodels.metrics import SHARED_REASONS
from archmodels.presets import FFN, Preset
from archmodels.verification.ping_pong import played_out
from archmodels.verification.replay import played
from archmodels.workloads.groups import LayerGroup
from archmodels.workloads.operators import Workload
from explorer.catalog.family_file import blaming
from explorer.catalog.lookup import open_workload, resolve_knobs
from explorer.catalog.values import encode_fixed
from explorer.engine.design import Design
from explorer.engine.idle_knobs import checked, of_values
from explorer.importers.imported import GraphBuild, Imported
from explorer.inputs.errors import InputError
from explorer.inputs.paths import PathLike

CPU = torch.device("cpu")


def spec_sheet(preset: Preset, values: Mapping[str, Value], estimates: Designs | None = None) -> dict[str, Tensor]:
    """`estimates` replace the preset's coefficients and technology figures."""
    with blaming(preset.outside_families):
        return evaluation.describe(preset, {**encode_fixed(preset.knobs, values, CPU), **(estimates or {})})


def workload_summary(name: PathLike | Workload, knobs: Mapping[str, object]) -> dict[str, Any]:
    """Parameters, MACs and operators of one setting of a workload, ready for JSON."""
    workload, _, knobs = open_workload(name, knobs)
    values = resolve_knobs(workload, knobs)
    checked([of_values(None, workload, {name: values[name] for name in knobs})])
    summary = evaluation.summarize(workload, encode_fixed(workload.knobs, values, CPU))
    for reason in summary.pop("contradictions"):
        raise InputError(f"{workload.name}: {SHARED_REASONS[reason][0]}.")
    skipped = workload.build.graph_at(values).unknown if isinstance(workload.build, GraphBuild) else {}
    notes = workload.notes if isinstance(workload, Imported) else ()
    return summary | {"skipped_operators": dict(skipped), "notes": list(notes)}


def encode_design(design: Design) -> Designs:
    """Its knobs and its preset's coefficients, as a family's kernels take them."""
    scenario, values = design
    return evaluation.with_coefficients(scenario.preset, encode_fixed(scenario.knobs, values, CPU))


def chip_operators(design: Design) -> Iterator[tuple[str, Any]]:
    """The name and shape of each operator that one chip runs."""
    scenario = design.scenario
    for names, shapes in evaluation.chip_operators(scenario.preset, scenario.workload, encode_design(design)):
        for place, name in enumerate(names):
            yield name, type(shapes)(*(float(field.expand(len(names), 1)[place]) for field in shapes))


def tensor_split(design: Design) -> tuple[int, int]:
    """The chips of a tensor group and the batch, as the evaluation settles them."""
    scenario = design.scenario
    first = evaluation.looking_inside(scenario.preset, scenario.workload, encode_design(design)).system.at(0)
    return int(first.plan.tensor_parallel), int(first.pool.problem.design.traffic["batch"])


def ffn_sequences(design: Design) -> int:
    """That its FFN pool gets at once."""
    scenario = design.scenario
    system = evaluation.looking_inside(scenario.preset, scenario.workload, encode_design(design)).system
    return int(system.columns()[FFN + "sequences"])


def layer_groups(design: Design) -> tuple[LayerGroup, ...]:
    """Of a model that is a list of layers; otherwise none."""
    scenario = design.scenario
    return (
        evaluation.looking_inside(scenario.preset, scenario.workload, encode_design(design))
        .system.pools[0]
        .problem.work.groups
    )


def simulated_serving(design: Design) -> dict[str, float]:
    """What its users see when they are simulated request by request, under the names of result columns."""
    scenario = design.scenario
    return played(played_out(evaluation.serving_queue(scenario.preset, scenario.workload, encode_design(design))))
