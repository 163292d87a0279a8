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
    command = (*shlex.split(os.environ.get("CXX") or "c++"), *FLAGS, *WIDE_VECTORS, "-x", "c++", "-")
    try:
        name = hashlib.sha256(repr((command, _target(command), source)).encode()).hexdigest()
        path = user_cache_path("archsweep", ensure_exists=True) / f"{name}.so"
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                built = Path(scratch, path.name)
                _compile((*command, "-shared", "-fPIC", "-o", str(built)), source)
                built.replace(path)
        return ctypes.CDLL(str(path)).run
    except OSError as error:
        raise CompileUnavailable(str(error)) from error


@cache
def _target(command: tuple[str, ...]) -> str:
    """The compiler's version and this processor's instructions, since unlike machines may share a home folder."""
    return _compile((*command, "-E", "-dM"), "")


def _compile(command: tuple[str, ...], source: str) -> str:
    done = subprocess.run(command, input=source, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise CompileUnavailable(f"{command[0]} failed: {done.stderr.strip()[:300]}")
    return done.stdout
