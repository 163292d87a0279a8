"""Which chip runs which phase of a design."""

from dataclasses import replace

from archmodels.knobs import Value
from archmodels.metrics import LIMITED_TIMES
from archmodels.pools.specs import partner_designs, with_followers
from archmodels.presets import PREFILL
from explorer.catalog.lookup import Scenario
from explorer.catalog.settings import ALWAYS_OF_POOL
from explorer.engine.design import Design, evaluate_designs
from explorer.engine.evaluator import Engine
from explorer.engine.idle_knobs import has_pool
from explorer.engine.inspection import encode_design

NO_LOAD: dict[str, Value] = {"serving": "static", "requests_per_s": 0.0, **{f"max_{t}_s": 0.0 for t in LIMITED_TIMES}}


def pools_of(design: Design) -> list[str]:
    """The prefixes of those that it has beside the plain one, on a lone workload."""
    return [each for each in design.scenario.preset.partners if has_pool(design.scenario, encode_design(design), each)]


def prefill_pool_of(design: Design) -> Design:
    """As a system of its own, with the count and plan that it came to, and one prompt for each replica."""
    preset, workload = design.scenario.preset, design.scenario.workload
    own = replace(preset.of_pool(PREFILL), partners={})
    codes = partner_designs(PREFILL, preset, workload, with_followers(workload, encode_design(design)))
    values = {name: knob.decode(float(codes[name])) for name, knob in own.knobs.items()}
    values |= {name: value for name, value in design.values.items() if name in workload.knobs}
    (row,) = evaluate_designs([design], Engine())
    settled = {name: row[PREFILL + name] for name in ALWAYS_OF_POOL[PREFILL] if row[PREFILL + name]}
    replicas = settled.get("chips", 1) // (settled.get("tensor_parallel", 1) * settled.get("pipeline_parallel", 1))
    prompts: dict[str, Value] = {"phase": "prefill", "batch": max(replicas, 1)}
    return Design(Scenario(own, workload), values | settled | NO_LOAD | prompts)
