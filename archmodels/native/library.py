"""From C++ source to a loaded function, through a cache on disk."""

import ctypes
import hashlib
import os
import platform
import shlex
import subprocess
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

# No flag may change a result: a near-tie between tiles must fall as it does eagerly.
FLAGS = ("-O2", "-march=native", "-fopenmp-simd", "-fno-trapping-math", "-fno-math-errno", "-ffp-contract=off")
WIDE_VECTORS = ("-mprefer-vector-width=512",) if platform.machine() == "x86_64" else ()


class CompileUnavailable(RuntimeError):
    """This machine cannot compile, usually for want of a C++ compiler."""


def load(source: str) -> Callable[..., None]:
    """The source's function `run`."""
    command = (*_compiler(), *FLAGS, *WIDE_VECTORS, "-x", "c++", "-")
    name = hashlib.sha256(repr((command, _target(command), source)).encode()).hexdigest()
    path = user_cache_path("archsweep") / f"{name}.so"
    try:
        if not _is_whole(path):
            _build(command, source, path)
        return ctypes.CDLL(str(path)).run
    except OSError as error:
        raise CompileUnavailable(f"The cache {path.parent} is unusable ({error}). XDG_CACHE_HOME moves it.") from error


def _compiler() -> list[str]:
    try:
        return shlex.split(os.environ.get("CXX", "")) or ["c++"]
    except ValueError as error:
        raise CompileUnavailable(f"CXX is not a command: {error}.") from error


def _build(command: tuple[str, ...], source: str, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        built = Path(scratch, path.name)
        _compile((*command, "-shared", "-fPIC", "-o", str(built)), source)
        path.with_suffix(".sha256").write_bytes(_digest(built))
        built.replace(path)


def _is_whole(path: Path) -> bool:
    """Loading a library that was cut short, as by a power failure, would kill the process."""
    try:
        return _digest(path) == path.with_suffix(".sha256").read_bytes()
    except FileNotFoundError:
        return False


def _digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).hexdigest().encode()


@cache
def _target(command: tuple[str, ...]) -> str:
    """The compiler's version and this processor's instructions, since unlike machines may share a home folder."""
    return _compile((*command, "-E", "-dM"), "")


def _compile(command: tuple[str, ...], source: str) -> str:
    try:
        done = subprocess.run(command, input=source, capture_output=True, text=True, errors="replace")
    except OSError as error:
        cause = f"{command[0]}: {error.strerror}. Install a C++ compiler, or name one in CXX."
        raise CompileUnavailable(cause) from error
    if done.returncode:
        raise CompileUnavailable(f"{command[0]} failed: {done.stderr.strip()[:300]}")
    return done.stdout
