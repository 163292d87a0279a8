"""Runs a function through a kernel where that repays its building, and keeps the kernel for later processes.

A large job gets a kernel of its own, with all that its designs share as constants. Any other takes the general one,
in which every tensor is an input, so that no change of a number traces anything.
"""

import dataclasses
import pickle
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from archmodels.native import operations as operations  # which fills the list of rules
from archmodels.native.errors import CompileUnavailable, MixesDesigns
from archmodels.native.fingerprint import digest_of, key_of, source_digest
from archmodels.native.library import cache_path, cached
from archmodels.native.program import Kernel, Program, trace
from archmodels.native.traced import TRACING
from archmodels.pytree import TreeSpec, flatten_tree, unflatten_tree
from archmodels.scopes import holding

Result = TypeVar("Result")

# The work of a job is counted in designs costed eagerly. `benchmarks/evaluator.py` measures where a build breaks even.
CALL_WORK = 1000  # what torch's own overhead adds to each call
OWN_KERNEL_WORK = {"cpu": 100_000, "cuda": 0}
INSISTING_SHARE = 0.2  # of that, for a job that will wait for a build in any case
GENERAL_KERNEL_WORK = 40_000  # of all the jobs that went without it
SAMPLE_DESIGNS, SAMPLE_WORK = 128, 4000  # the most on which a new kernel is compared with torch
# Sums are added in another order, so the last digits differ, and a difference of two equal sums is not quite zero.
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 1e-9, 1e-14
KEPT_KERNELS = 128


class Job(NamedTuple):
    designs: int  # that are expected, in this call and in others like it
    insists: bool  # on a kernel, however small it is
    while_building: Callable[[], AbstractContextManager[object]] = nullcontext


class Effort(NamedTuple):
    """What a function does, roughly."""

    costings: float = 1  # for each design
    calls: float = 1  # that torch makes one after another, for all designs together


_JOB: ContextVar[Job | None] = ContextVar("job", default=None)


def compiling(job: Job | None) -> AbstractContextManager[None]:
    """Outside this, or with no job, every function runs as written."""
    return holding(_JOB, job)


def is_large(effort: Effort, device: torch.device) -> bool:
    """Whether the job gets a kernel of its own."""
    job, least = _JOB.get(), OWN_KERNEL_WORK[device.type]
    return job is not None and job.designs * effort.costings >= least * (INSISTING_SHARE if job.insists else 1)


def elementwise(
    function: Callable[..., Result],
    arguments: tuple[Any, ...],
    effort: Effort,
    reference: Callable[..., Result] | None = None,
) -> Result:
    """Of a pure function of trees of [..., 1 or D] tensors, whose result for a design depends on that design alone.

    A new kernel must agree with `reference(result, *arguments)`, which may spare torch the searches that led there.
    """
    if (job := _JOB.get()) and not TRACING.get():
        with suppress(MixesDesigns):
            if (found := _through_kernel(function, arguments, job, effort, reference)) is not None:
                return found  # type: ignore[no-any-return]
    return function(*arguments)


@dataclasses.dataclass
class Entry:
    digest: str | None
    kernel: Kernel | None = None
    mixes_designs: bool = False
    work: float = 0.0  # that was done without it

    def is_due(self, work: float) -> bool:
        """Counts a job's work, beside that of earlier processes: a file grows by a byte for each call's worth."""
        self.work += work
        if self.digest:
            with suppress(OSError), cache_path(self.digest, ".work").open("ab") as file:
                file.write(bytes(min(round(work / CALL_WORK), 1000)))
                self.work = max(self.work, file.tell() * CALL_WORK)
        return self.work >= GENERAL_KERNEL_WORK


@lru_cache(maxsize=KEPT_KERNELS)
def entry_of(key: Hashable, device: torch.device) -> Entry:
    with suppress(OSError):  # where it cannot be, a build says so
        cache_path("", "").parent.mkdir(parents=True, exist_ok=True)
    return Entry(digest_of((source_digest("archmodels"), source_digest("torch"), key)))


def _through_kernel(
    function: Callable[..., Any], arguments: Any, job: Job, effort: Effort, reference: Callable[..., Any] | None
) -> Any:
    """None if no kernel is worth building yet."""
    leaves: list[Tensor] = []
    spec = flatten_tree(arguments, Tensor, leaves)
    shapes = [leaf.shape for leaf in leaves]
    count, device = max(shape[-1] for shape in shapes), leaves[0].device
    is_own = count > 1 and is_large(effort, device)
    if not is_own and device.type != "cpu":  # NVRTC takes minutes over a general kernel
        return None
    places = [place for place, shape in enumerate(shapes) if shape[-1] == count or not is_own]
    leaves = _shared_on_host(leaves, count) if is_own else leaves
    outline = [
        key_of(leaf) if is_own and shape[-1] == 1 else (tuple(shape)[:-1], leaf.dtype)
        for leaf, shape in zip(leaves, shapes, strict=True)
    ]
    entry, inputs = entry_of((function, key_of(spec), tuple(outline), is_own), device), [leaves[at] for at in places]
    if entry.kernel:
        return entry.kernel(inputs, count)
    is_stored = entry.digest and cache_path(entry.digest, ".program").exists()
    if entry.mixes_designs or not (
        is_own or is_stored or job.insists or entry.is_due(CALL_WORK * effort.calls + count * effort.costings)
    ):
        return None

    def checked() -> Program:
        program = trace(function, spec, leaves, places, compact=not is_own)
        size = max(2, min(SAMPLE_DESIGNS, int(SAMPLE_WORK / (1 if reference else effort.costings))))
        chosen = torch.randperm(count, generator=torch.Generator().manual_seed(0))[:size]
        some = [_sample(leaf, chosen, count) for leaf in leaves]
        result = Kernel(program, device)([some[at].to(device) for at in places], len(chosen))
        _compare(function, reference, spec, some, result)
        return program

    try:
        with torch.inference_mode(), compiling(None), job.while_building():
            entry.kernel = Kernel(_stored(entry.digest, checked) if entry.digest else checked(), device)
    except MixesDesigns:
        entry.mixes_designs = True
        raise
    except (CompileUnavailable, torch.OutOfMemoryError, MemoryError):
        raise
    except Exception as error:  # if it is the function's own, torch will raise it again
        raise CompileUnavailable(f"tracing failed with {type(error).__name__}: {error}") from error
    return entry.kernel(inputs, count)


def _stored(digest: str, make: Callable[[], Program]) -> Program:
    def write(path: Path) -> None:
        path.write_bytes(pickle.dumps(make()))

    with cached(digest, ".program", write) as path:
        return pickle.loads(path.read_bytes())  # type: ignore[no-any-return]


def _shared_on_host(leaves: Sequence[Tensor], count: int) -> list[Tensor]:
    """In one transfer."""
    away = {id(leaf): leaf for leaf in leaves if not leaf.is_cpu and leaf.shape[-1] != count}
    if not away:
        return list(leaves)
    parts = torch.cat([leaf.flatten() for leaf in away.values()]).cpu().split([x.numel() for x in away.values()])
    here = {id(leaf): part.view(leaf.shape).to(leaf.dtype) for leaf, part in zip(away.values(), parts, strict=True)}
    return [here.get(id(leaf), leaf) for leaf in leaves]


def _sample(tensor: Tensor, chosen: Tensor, count: int) -> Tensor:
    return (tensor[..., chosen.to(tensor.device)] if tensor.shape[-1] == count else tensor).cpu()


def _compare(
    function: Callable[..., Any],
    reference: Callable[..., Any] | None,
    spec: TreeSpec,
    leaves: list[Tensor],
    result: Any,
) -> None:
    """With torch on the CPU, which is the reference for every device."""
    arguments, wanted, found = unflatten_tree(spec, iter(leaves)), list[Tensor](), list[Tensor]()
    form = flatten_tree(result, Tensor, found)
    result = unflatten_tree(form, iter(found := [each.cpu() for each in found]))
    expected = reference(result, *arguments) if reference else function(*arguments)
    expected = {name: expected.get(name) for name in result} if isinstance(result, dict) else expected
    same_form = flatten_tree(expected, Tensor, wanted) == form
    for place, (one, other) in enumerate(zip(wanted, found, strict=False)):
        close = torch.isclose(other.double(), one.double(), RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE, equal_nan=True)
        if not (same_form and close.all()):
            name = list(result)[place] if isinstance(result, dict) and len(result) == len(found) else f"result {place}"
            raise CompileUnavailable(f"the kernel of {function.__name__} differs from torch in {name}")
