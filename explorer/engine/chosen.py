"""A design with the choices that `auto` made for it, which can be looked into without making them again."""

from collections.abc import Mapping
from typing import Any

from archmodels.knobs import AUTO, UNSET, Value
from archmodels.metrics import LIMITED_TIMES
from archmodels.pools.specs import OF_A_POOL
from archmodels.step.knobs import MICROBATCHES
from explorer.engine.design import Design
from explorer.engine.mix import Mix

LIMITS = tuple(f"max_{time}_s" for time in LIMITED_TIMES)


def as_chosen(design: Design, row: Mapping[str, Any]) -> Design:
    """Of a feasible design and its row. A choice that several workloads made differently is left open."""
    scenario, values = design
    endings = (*OF_A_POOL, MICROBATCHES.name)
    counts = [name for name, knob in scenario.knobs.items() if name.endswith(endings) and knob.allows_auto]
    chosen: dict[str, Value] = {name: int(row[name]) for name in counts if row.get(name) is not None}
    of_workloads: list[Mapping[str, str]] = [{name: name for name in scenario.knobs}]
    if isinstance(scenario.workload, Mix):
        of_workloads = [member.names for member in scenario.workload.members]
        # The row holds the largest system, and the first workload's other pools.
        alike = {row.get(f"{member.label}_chips") for member in scenario.workload.members} == {row["chips"]}
        chosen = {name: chosen[name] for name in OF_A_POOL if name in chosen and (alike or name != "chips")}
    batches = [names.get("batch", "") for names in of_workloads]
    for batch, names in zip(batches, of_workloads, strict=True):
        if values.get(batch) == AUTO and batches.count(batch) == 1 and row.get(batch) is not None:
            chosen[batch] = int(row[batch])
            # A batch that is given would be served statically, and be judged by the limits that it was made to fill.
            chosen |= {names[own]: row[names[own]] for own in ("serving",) if row.get(names.get(own, ""))}
            chosen |= {names[own]: UNSET for own in LIMITS if own in names}
    return Design(scenario, {**values, **chosen})
