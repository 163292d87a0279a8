"""A knob's one declaration, which feeds the keyword, the sweep axis, the range check, the tensor and the column."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from torch import Tensor

Value: TypeAlias = int | float | str
Kind: TypeAlias = Literal["int", "float", "word", "path"]
Designs: TypeAlias = Mapping[str, "Tensor"]  # float64 [1 or D] by knob name, as `Knob.encode` gives them

AUTO = "auto"
AUTO_CODE = -1.0
UNSET = 0.0  # of a knob that declares `zero_is_unset`


class Condition(NamedTuple):
    text: str  # which follows "It counts only where"
    holds: Callable[[Any], Tensor]  # of `conditions.Settings`
    of: Literal["design", "work"] = "work"  # a command with only a preset, or only a workload, tests only those


@dataclass(frozen=True)
class Knob:
    name: str
    unit: str
    meaning: str
    low: float = 0
    high: float = 0
    step: int | None = None  # whole numbers `low + i * step`; None takes any real number in the range
    choices: tuple[str, ...] = ()  # of a categorical knob; the code of each is its position
    default: Value | None = None  # a preset or workload overrides it
    allows_auto: bool = False
    follows: str | None = None  # when unset, it takes this other knob's value
    fitted: bool = False  # a coefficient that `calibrate` may move within its range
    shared_by: Literal["family", "memory", "chip"] = "family"  # of a fitted coefficient of a chip: who has one value
    spread: float = 0.0  # of an estimated coefficient: one standard deviation is a factor of 1 + spread, either way
    named: tuple[tuple[str, float], ...] = ()  # legal numbers below the range, each with a name that also gives it
    path: bool = False  # names a file, which the explorer reads; it is a column of text, and never a tensor
    zero_is_unset: bool = False  # 0 is then no small amount: it stands for no limit, or for a usual value
    counts: tuple[Condition, ...] = field(default=(), compare=False)  # where all of these hold, and nowhere else
    neutral: tuple[Value, ...] = ()  # values that may be given elsewhere too, since they say what happens there
    neutral_as: str | None = None  # a knob whose value is such a one, as is that of a knob that it follows
    barred: tuple[
        tuple[str, str], ...
    ] = ()  # words, or numbers from one up, that its workload cannot take, with causes

    @property
    def kind(self) -> Kind:
        if self.path:
            return "path"
        return "word" if self.choices else "float" if self.step is None or self.named else "int"

    @property
    def named_numbers(self) -> list[float]:
        return [number for _, number in self.named]

    @property
    def legal(self) -> str:
        """The legal values, in words."""
        if self.path:
            return "the path of a file"
        if self.choices:
            return "one of " + ", ".join(self.choices)
        if self.step is None:
            return f"a number from {self.low:g} to {self.high:g}"
        steps = f" in steps of {self.step}" if self.step > 1 else ""
        named = "".join(f", or {number:g} ({name})" for name, number in self.named)
        return f"a whole number from {self.low:.0f} to {self.high:.0f}{steps}{named}" + (", or auto" * self.allows_auto)

    @property
    def explained(self) -> str:
        where = " and ".join(condition.text for condition in self.counts)
        return self.meaning + f" It counts only where {where}." * bool(where)

    def parse(self, given: object) -> Value:
        """The value that a user meant by a number or a text. Raises ValueError, with the range, if it is not legal."""
        text = str(given).strip().lower()
        if text in self.choices or (self.allows_auto and text == AUTO):
            return text
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        for name, named_number in self.named:
            if text == name or number == named_number:
                return named_number
        if f"{number:g}" in self.choices:
            return f"{number:g}"
        if not self.choices and self.low <= number <= self.high:
            if self.step is None:
                return number
            if (number - self.low) % self.step == 0:
                return int(number)
        shown = repr(str(given)) if isinstance(given, str) and math.isnan(number) else given
        raise ValueError(f"{self.name} = {shown} is out of range: it must be {self.legal}")

    def choice(self, designs: Designs) -> str:
        """Of a knob that changes the graph, and that these designs therefore share."""
        return self.choices[int(designs[self.name].item())]

    def encode(self, value: Value) -> float:
        """A parsed value as the number that the models compute with."""
        if self.choices:
            return float(self.choices.index(str(value)))
        return AUTO_CODE if value == AUTO else float(value)

    def decode(self, code: float) -> Value:
        if self.choices:
            return self.choices[int(code)]
        if code in self.named_numbers:
            return code
        return AUTO if self.allows_auto and code == AUTO_CODE else code if self.step is None else round(code)
