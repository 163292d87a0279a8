"""A language model under a trace of requests."""

from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from archmodels.conditions import trait
from archmodels.knobs import AUTO, Condition, Knob
from archmodels.native.fingerprint import Identity
from archmodels.workloads.operators import Workload
from archmodels.workloads.requests.trace import RequestTrace

WITHOUT_TRACE = Condition("no trace of requests takes its place", ~trait("trace"))


def with_requests(workload: Workload, trace: RequestTrace) -> Workload:
    """The knobs that it replaces hold its means, whatever they are given."""
    return _bound(Identity(workload), trace)


@lru_cache(maxsize=8)
def _bound(held: Identity, trace: RequestTrace) -> Workload:
    """One object for one pair, so that its kernel is found again at once."""
    workload: Workload = held.held
    settled = {
        "input_tokens": float(trace.input_tokens.mean()),
        "output_tokens": float(trace.output_tokens.mean()),
        "prefix_tokens": float(trace.reusable_tokens.mean()),
        "shared_prefix_tokens": float(trace.shared_tokens.mean()),
        **{"length_spread": 0.0, "length_tail": 1.0, "burstiness": 1.0, "think_s": 0.0},
    }

    def under_it(knob: Knob) -> Knob:
        if knob.name == "phase":
            cause = "a trace of requests is served, with phase = serve."
            return replace(knob, barred=tuple((word, cause) for word in knob.choices if word != "serve"))
        return replace(knob, counts=(WITHOUT_TRACE,), neutral=()) if knob.name in settled else knob

    shown = {name: round(value) if workload.knobs[name].step else value for name, value in settled.items()}
    build: Any = workload.build
    return replace(
        workload,
        declared=tuple(map(under_it, workload.declared)),
        defaults={**workload.defaults, **shown, "batch": AUTO, "requests_per_s": trace.requests_per_s},
        build=partial(build, trace=trace),
        settled=settled,
    )
