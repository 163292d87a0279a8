"""When a knob counts. Each condition is on the kind of a design or of its work, and never on a size.

So a knob of the network counts on one chip too, and a script that tries several counts of chips needs no special case.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, Literal

import torch
from torch import Tensor

from archmodels.knobs import AUTO, Condition, Knob, Value
from archmodels.metrics import LIMITED_TIMES

# What a family or a workload is like, whatever its knobs are.
Trait = Literal[
    "weights", "matrices", "attention", "cache", "layers", "ffn", "optimizer", "language", "split_by_heads", "trace"
]
LINKS = "links"  # stands for the knob that counts a chip's links, which each family names in its own way


@dataclass(frozen=True)
class Settings:
    """Designs of one preset on one workload, as a condition sees them. Their codes need only broadcast."""

    knobs: Mapping[str, Knob]
    codes: Callable[[str], Tensor]
    traits: Callable[[Trait], bool]
    links_knob: str = ""

    def has(self, name: str) -> Tensor:
        return torch.tensor(name == LINKS or name in self.knobs)

    def trait(self, trait: Trait) -> Tensor:
        return torch.tensor(self.traits(trait))

    def is_(self, name: str, *values: Value) -> Tensor:
        """False where there is no such knob."""
        knob = self.knobs.get(name := self.links_knob if name == LINKS else name)
        legal = [knob.encode(value) for value in values if not knob.choices or value in knob.choices] if knob else []
        return reduce(torch.logical_or, (self.codes(name) == code for code in legal), torch.tensor(False))


@dataclass(frozen=True)
class Test:
    """Of settings. It is data and no closure, so that a knob can be sent to another process."""

    function: Callable[..., Tensor]
    arguments: tuple[Any, ...]  # that follow the settings; or else tests, whose results it joins

    def __call__(self, settings: Settings) -> Tensor:
        if isinstance(self.arguments[0], Test):
            return self.function(*(test(settings) for test in self.arguments))
        return self.function(settings, *self.arguments)

    def __and__(self, other: Test) -> Test:
        return Test(operator.and_, (self, other))

    def __or__(self, other: Test) -> Test:
        return Test(operator.or_, (self, other))

    def __invert__(self) -> Test:
        return Test(operator.invert, (self,))


def has(name: str) -> Test:
    return Test(Settings.has, (name,))


def trait(name: Trait) -> Test:
    return Test(Settings.trait, (name,))


def is_(name: str, *values: Value) -> Test:
    return Test(Settings.is_, (name, *values))


def is_not(name: str, *values: Value) -> Test:
    """Also false where there is no such knob."""
    return has(name) & ~is_(name, *values)


def where(name: str, *words: str, of: Literal["design", "work"] = "work") -> Condition:
    listed = f"{', '.join(words[:-1])} or {words[-1]}" if len(words) > 1 else words[0]
    return Condition(f"{name} is {listed}", is_(name, *words), of)


def where_any(name: str) -> Condition:
    """Of a part that a chip may lack."""
    return Condition(f"{name} is above 0", is_not(name, 0), "design")


PROMPTS, DECODES, TRAINS = is_("phase", "serve", "prefill"), is_("phase", "serve", "decode"), is_("phase", "train")
_ASKS_FOR_A_SERVER = reduce(operator.or_, (is_not(f"max_{time}_s", 0) for time in LIMITED_TIMES), is_("batch", AUTO))
_ASKS_FOR_A_SERVER |= is_not("think_s", 0)
_IS_A_SERVER = is_("serving", "continuous", "disaggregated") | is_not("requests_per_s", 0)

IN_SERVE, IN_TRAINING = where("phase", "serve"), where("phase", "train")
WITH_PROMPTS, WITH_DECODES = where("phase", "serve", "prefill"), where("phase", "serve", "decode")
OUTSIDE_TRAINING = Condition("phase is not train", ~(TRAINS & trait("language")))
USERS_WAIT = Condition(
    "serving is continuous or disaggregated", _IS_A_SERVER | is_("serving", AUTO) & _ASKS_FOR_A_SERVER
)
WITH_BATCH = Condition("the workload is more than a collective", has("batch"))
WITH_WEIGHTS = Condition("the workload has weights", trait("weights"))
WITH_CACHE = (Condition("the workload has a KV cache", trait("cache")), OUTSIDE_TRAINING)
WITH_HBM = where("memory_kind", "hbm", of="design")
WITH_OTHER_DRAM = Condition("memory_kind is other than hbm", is_not("memory_kind", "hbm"), "design")
