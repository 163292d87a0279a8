"""Families from outside: a Python file that a preset names, or a package that installs one."""

import hashlib
import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import cloudpickle

from archmodels.families.catalog import FAMILIES
from archmodels.families.family import Family
from archmodels.metrics import METRICS, SHARED_REASONS, SHARED_UNITS
from archmodels.native.fingerprint import BY_CONTENT, source_digest
from archmodels.registry import KNOBS, OF_FAMILIES
from archmodels.scopes import holding
from archmodels.workloads.operators import Attention, Embedding, Gemm, Vector
from explorer.inputs.errors import InputError, advice, one_of, refusal
from explorer.inputs.paths import is_file, similar_files

GROUP = "archsweep.families"
WORD = re.compile(r"[a-z][a-z0-9_]*", re.ASCII)

_UNTRUSTED_RUN: ContextVar[str] = ContextVar("untrusted_run", default="")


def running_no_code_of(run: str) -> AbstractContextManager[None]:
    """Within this, a family's file is refused unless this process has already run the same code."""
    return holding(_UNTRUSTED_RUN, run)


def family_in(path: Path, name: str, place: str) -> Family:
    if not is_file(path):
        raise refusal(place, f"there is no file {str(path)!r}. {similar_files(path)}")
    code = path.read_bytes()
    module = BY_CONTENT + hashlib.sha256(code).hexdigest()
    if module not in sys.modules:
        if run := _UNTRUSTED_RUN.get():
            raise refusal(
                run,
                f"this needs the family in {path.name}, a program in its inputs/. Read it, and if you "
                "trust it add --trust-code, or trust_code=True in Python. query, pareto and plot need no code.",
            )
        _execute(code, path, module)
    found = vars(sys.modules[module])
    if not isinstance(found.get(name), Family):
        known = [key for key, value in found.items() if isinstance(value, Family)]
        raise refusal(place, f"{path} has no Family called {name!r}. {advice(name, known) if known else ''}")
    return _checked(found[name], str(path))


def _execute(code: bytes, path: Path, name: str) -> None:
    sys.modules[name] = module = ModuleType(name)
    module.__file__ = str(path)
    try:
        exec(compile(code, path, "exec"), vars(module))
    except Exception as error:
        del sys.modules[name]
        raise _blamed(error, name) or refusal(str(path), f"{type(error).__name__}: {error}") from None
    cloudpickle.register_pickle_by_value(module)  # a worker may not have the file


def _blamed(error: Exception, module: str) -> InputError | None:
    """On the last line that it passed through in a module whose name begins so."""
    frames = traceback.walk_tb(error.__traceback__)
    own = [(frame.f_code.co_filename, line) for frame, line in frames if frame.f_globals["__name__"].startswith(module)]
    return refusal("{}, line {}".format(*own[-1]), f"{type(error).__name__}: {error}") if own else None


@contextmanager
def blaming(outside: Sequence[Family]) -> Iterator[None]:
    """Around a call of the models, where a mistake in a user's family is bad input."""
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, NameError, TypeError, ValueError) as error:
        if not outside or isinstance(error, InputError):
            raise
        names = " or ".join(family.name for family in outside)
        cause = f"{type(error).__name__}: {error}. Each unit, limit and action that its kernels name must be declared."
        raise _blamed(error, BY_CONTENT) or refusal(f"the family {names}", cause) from error


def named_family(name: str, place: str) -> Family:
    """A shipped or an installed one."""
    others = {} if name.strip().lower() in FAMILIES else installed()
    known = FAMILIES | {own: each.family for own, each in others.items()}
    return known[one_of(name, known, what="family", place=place)]


class Installed(NamedTuple):
    family: Family
    package: str


@cache
def installed() -> dict[str, Installed]:
    found = {}
    for entry in entry_points(group=GROUP):
        place = f"the entry point {entry.name} = {entry.value}"
        try:
            family = entry.load()
        except Exception as error:
            raise refusal(place, f"{type(error).__name__}: {error}") from None
        if not isinstance(family, Family):
            raise refusal(place, "is not a Family.")
        found[family.name] = Installed(_checked(family, place), entry.module.partition(".")[0])
    return found


def installed_presets() -> dict[str, Path]:
    folders = (family.presets for family, _ in installed().values() if family.presets)
    return {file.stem.lower(): file for folder in folders for file in sorted(folder.glob("*.toml"))}


def code_hash(family: Family) -> str:
    """Of an installed family's whole package. Empty for any other."""
    own = installed().get(family.name)
    return source_digest(own.package) if own and own.family is family else ""


def _checked(family: Family, place: str) -> Family:
    names = [knob.name for knob in (*family.knobs, *family.coefficients)]
    if family.name in FAMILIES:
        raise refusal(place, f"a shipped family is called {family.name!r}. Choose another name.")
    for word in (family.name, *names, *family.units, *family.limits):
        if not WORD.fullmatch(word):
            raise refusal(place, f"{word!r} must be a small letter and then small letters, digits or _.")
    taken = {*METRICS, *KNOBS.keys() - OF_FAMILIES.keys(), "preset", "family", "design_id", "meets_constraints"}
    for name in names:
        if name in taken or names.count(name) > 1:
            raise refusal(place, f"there is already a knob or a column called {name!r}. Choose another name.")
    for knob in family.knobs:
        if knob.name in OF_FAMILIES and knob.kind != (kind := OF_FAMILIES[knob.name].kind):
            raise refusal(place, f"{knob.name} is of the kind {kind} in a shipped family. Choose another name.")
    for word in (*family.units.keys() & SHARED_UNITS, *family.limits.keys() & SHARED_REASONS):
        raise refusal(place, f"every family has {word!r} already. Leave it out.")
    for word in {*family.matrix_units, *family.vector_units} - family.units.keys():
        raise refusal(place, f"{word!r} is not among the family's units.")
    for shape in {Gemm, Attention, Vector, Embedding} - family.kernels.keys():
        raise refusal(place, f"{family.name} has no kernel for {shape.__name__}.")
    if family.links_knob not in names:
        raise refusal(place, f"its links_knob, {family.links_knob!r}, is not among its knobs.")
    return family
