"""Records what a function does to its tensors, as one C++ expression for each operation."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from archmodels.native.library import CompileUnavailable

# By torch's name. A truth is 1 or 0, and `F` picks a function's float or double form.
EXPRESSIONS = {
    **{name: f"{{0}} {sign} {{1}}" for name, sign in {"add": "+", "sub": "-", "mul": "*", "div": "/"}.items()},
    **{
        name: f"{{0}} {sign} {{1}} ? real(1) : real(0)"
        for name, sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items()
    },
    **{name: f"F({name})({{0}})" for name in ("ceil", "floor", "sqrt", "log2", "exp2")},
    "round": "F(nearbyint)({0})",
    "abs": "F(fabs)({0})",
    "neg": "-{0}",
    "rsub": "{1} - {0}",
    "rdiv": "1 / {0} * {1}",
    "floordiv": "F(floor)({0} / {1})",  # this and the next are exact for whole numbers
    "remainder": "{0} - F(floor)({0} / {1}) * {1}",
    "reciprocal": "1 / {0}",
    "maximum": "{0} > {1} ? {0} : {1}",
    "minimum": "{0} < {1} ? {0} : {1}",
    "and": "{0} * {1}",
    "or": "{0} > {1} ? {0} : {1}",
    "invert": "1 - {0}",
    "where": "{0} != 0 ? {1} : {2}",
    "lerp": "F(fabs)({2}) < real(0.5) ? {0} + {2} * ({1} - {0}) : {1} - ({1} - {0}) * (1 - {2})",
    "sign": "{0} > 0 ? real(1) : {0} < 0 ? real(-1) : real(0)",
    "nan_to_num": "{0} != {0} ? {1} : {0} > LARGEST ? LARGEST : {0} < -LARGEST ? -LARGEST : {0}",
}
SCALAR_ONLY = ("log2", "exp2")  # a loop that calls one of these is not vectorized
FILLS = ("zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full")
CONVERSIONS = ("to", "as_tensor", "double", "float")

Operand = int | str  # a step's number, or a literal


class Step(NamedTuple):
    operation: str  # a key of EXPRESSIONS, or "input"
    operands: tuple[Operand, ...]


class Recorder(TorchFunctionMode):
    """The first steps are the inputs. A step that repeats an earlier one is that one."""

    def __init__(self, count: int, dtype: torch.dtype) -> None:
        super().__init__()
        # Two elements, so that a function takes none of its shortcuts for a value that all designs share.
        self.inputs = [torch.ones(2, dtype=dtype, device="cpu") for _ in range(count)]
        self.numbers = {Step("input", (str(place),)): place for place in range(count)}
        self._known: dict[Tensor, Operand] = {tensor: place for place, tensor in enumerate(self.inputs)}

    def operand(self, value: Tensor | float) -> Operand:
        if isinstance(value, Tensor):
            if value not in self._known:
                raise CompileUnavailable("a kernel reads a tensor that is not among its arguments")
            return self._known[value]
        if math.isfinite(value):
            return f"real({float(value)!r})"
        return 'real(__builtin_nan(""))' if math.isnan(value) else f"real({math.copysign(1, value)} * __builtin_inf())"

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = func.__name__.strip("_")
        if isinstance(result, Tensor):
            self._known[result] = self._record(name, args, kwargs or {}, result)
        elif name in ("item", "bool", "int", "float", "tolist"):
            raise CompileUnavailable(f"a kernel reads a tensor's value with {func.__name__}")
        return result

    def _record(self, name: str, args: Sequence[Any], kwargs: dict[str, Any], result: Tensor) -> Operand:
        if name in FILLS or (name in CONVERSIONS and not isinstance(args[0], Tensor)):
            return self.operand(float(result.flatten()[0]))
        if name in CONVERSIONS and result.is_floating_point():
            return self.operand(args[0])
        if name == "clamp":
            bounds, value = dict(zip(("min", "max"), args[1:], strict=False)) | kwargs, self.operand(args[0])
            for side, operation in (("min", "maximum"), ("max", "minimum")):
                if bounds.get(side) is not None:
                    value = self._step(operation, self.operand(bounds[side]), value)  # in this order NaN stays
            return value
        if name == "pow" and isinstance(args[1], int | float) and args[1] in (0.5, 2):
            name, args = ("mul", (args[0], args[0])) if args[1] == 2 else ("sqrt", args[:1])
        if name == "nan_to_num":
            args = (args[0], kwargs.pop("nan", 0.0))
        if name not in EXPRESSIONS or kwargs:
            raise CompileUnavailable(f"a kernel calls torch.{name}, which archmodels/native/trace.py lacks")
        return self._step(name, *map(self.operand, args))

    def _step(self, operation: str, *operands: Operand) -> int:
        return self.numbers.setdefault(Step(operation, operands), len(self.numbers))
