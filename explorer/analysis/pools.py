"""Which chip runs which phase of a design."""

from dataclasses import replace

from archmodels.knobs import Value
from archmodels.metrics import LIMITED_TIMES
from archmodels.pools.specs import partner_designs, with_followers
from archmodels.presets import FFN, PREFILL
from archmodels.workloads.sides import ffn_side
from explorer.catalog.lookup import Scenario
from explorer.catalog.settings import ALWAYS_OF_POOL
from explorer.engine.design import Design, evaluate_designs
from explorer.engine.evaluator import Engine
from explorer.engine.idle_knobs import has_pool
from explorer.engine.inspection import encode_design, ffn_sequences

NO_LOAD: dict[str, Value] = {"serving": "static", "requests_per_s": 0.0, **{f"max_{t}_s": 0.0 for t in LIMITED_TIMES}}


def pools_of(design: Design) -> list[str]:
    """The prefixes of those that it has beside the plain one, on a lone workload."""
    return [each for each in design.scenario.preset.partners if has_pool(design.scenario, encode_design(design), each)]


def prefill_pool_of(design: Design) -> Design:
    """With one prompt for each replica."""
    scenario, values = _by_itself(design, PREFILL)
    chips, tensor, stages = (values[name] for name in ("chips", "tensor_parallel", "pipeline_parallel"))
    return Design(scenario, {**values, "phase": "prefill", "batch": max(int(chips) // (int(tensor) * int(stages)), 1)})


def ffn_pool_of(design: Design) -> Design:
    """With its own layers alone, and one microbatch from all the attention replicas."""
    scenario, values = _by_itself(design, FFN)
    own = replace(scenario, workload=ffn_side(scenario.workload))
    return Design(own, {**values, "phase": "decode", "batch": ffn_sequences(design)})


def _by_itself(design: Design, prefix: str) -> Design:
    """A pool as a system of its own, with the count and plan that it came to."""
    preset, workload = design.scenario.preset, design.scenario.workload
    own = replace(preset.of_pool(prefix), partners={})
    codes = partner_designs(prefix, preset, workload, with_followers(workload, encode_design(design)))
    values = {name: knob.decode(float(codes[name])) for name, knob in own.knobs.items()}
    values |= {name: value for name, value in design.values.items() if name in workload.knobs}
    (row,) = evaluate_designs([design], Engine())
    settled = {name: row[prefix + name] for name in ALWAYS_OF_POOL[prefix] if name in own.knobs}
    return Design(Scenario(own, workload), values | settled | {x: NO_LOAD[x] for x in NO_LOAD if x in workload.knobs})
