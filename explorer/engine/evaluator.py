"""The one driver of the models: picks the device, compiles where that pays, and evaluates designs in chunks."""

import logging
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import lru_cache, partial
from typing import Protocol, TypeVar

import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from archmodels import evaluation, native
from archmodels.families.catalog import bottlenecks_with, reasons_with
from archmodels.knobs import AUTO_CODE, Designs
from archmodels.native import CompileUnavailable
from archmodels.native.fingerprint import Identity
from archmodels.native.traced import TRACING
from archmodels.tensors import take
from archmodels.verification.numerical_error import numerical_error
from explorer.catalog.columns import DECLARED, Column, added_columns, layout_of, preset_columns
from explorer.catalog.family_file import blaming
from explorer.catalog.lookup import Scenario
from explorer.catalog.settings import ALWAYS_OF_POOL
from explorer.engine.idle_knobs import has_pool, with_nulls
from explorer.engine.mix import Mix, evaluate_mix, member_scenarios
from explorer.inputs.errors import InputError, one_of
from explorer.progress import step
from explorer.results.frame import to_frame
from explorer.results.table import Columns, to_arrow

GPU_FROM_DESIGNS = 1_000_000  # an estimate: a CPU is done with fewer before a GPU has started and built its kernel
OUT_OF_MEMORY = (torch.OutOfMemoryError, MemoryError)
MIN_CHUNK_DESIGNS = 4  # so few fit whatever the workload, which then need not be built to size a chunk
DEVICES, COMPILE_MODES = ("auto", "cpu", "cuda"), ("auto", "on", "off")
BYTES_PER_PAIR = 2048  # at the peak of a chunk, for each operator of each design
SHARE_OF_FREE_MEMORY = 0.7

Result = TypeVar("Result")

log = logging.getLogger(__name__)


class Judge(Protocol):
    """A sweep's goals, as far as the engine needs them."""

    @property
    def layout(self) -> Mapping[str, Column]: ...

    def reads(self, column: str) -> bool: ...

    def judge(self, evaluated: Columns) -> dict[str, Tensor]: ...


def check_options(device: str, compile: str) -> None:
    one_of(device, DEVICES, what="device")
    one_of(compile, COMPILE_MODES, what="compile mode")


def pick_device(choice: str, designs: int) -> torch.device:
    name = one_of(choice, DEVICES, what="device")
    if name == "auto":
        name = "cuda" if designs >= GPU_FROM_DESIGNS and torch.cuda.is_available() else "cpu"
    elif name == "cuda" and not torch.cuda.is_available():
        raise InputError(f"device is cuda, but torch {torch.__version__} finds no CUDA GPU. Use cpu or auto.")
    return torch.device(name)


@contextmanager
def cpu_by_default() -> Iterator[None]:
    """Around a public call: the caller's default device must not move the tensors that belong on the host."""
    with nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu"):
        yield


class Engine:
    """Serves one job. The defaults suit a job that is too small for a GPU to repay its start."""

    def __init__(
        self,
        device: str = "cpu",
        compile: str = "auto",
        goals: Judge | None = None,
        *,
        numerical_error: bool = False,
        designs: int = 0,
    ) -> None:
        self.device, self._mode = pick_device(device, designs), one_of(compile, COMPILE_MODES, what="compile mode")
        self._goals, self._measures_error = goals, numerical_error or bool(goals and goals.reads("numerical_error"))
        self._expected = designs
        self.max_designs = sys.maxsize  # in one call of the models; it halves when memory runs out
        self._is_working = False
        self.warning = ""  # once given, for a process whose log the user does not see

    def expect(self, designs: int) -> None:
        """Says how many designs like the next ones are coming, which decides whether they are worth compiling."""
        self._expected = designs

    def compiling(self, action: Callable[[], Result], designs: int = 0) -> Result:
        """Lets the action compile what is worth it. If that fails, this and all later actions run eagerly."""
        expected, building = max(self._expected, designs), partial(step, "compiling a kernel")
        job = None if self._mode == "off" else native.Job(expected, self._mode == "on", building)
        try:
            with native.compiling(job):
                return action()
        except CompileUnavailable as error:
            if TRACING.get():
                raise
            self._mode, cause = "off", str(error)
        with native.compiling(None):
            result = action()
        if not self.warning:
            self.warning = f"Cannot compile, so running eagerly: the same results, more slowly. {cause}"
            log.warning("%s", self.warning)
        return result

    def shrink(self, designs: int) -> None:
        """After so many designs at once ran out of memory."""
        if designs <= 1:
            raise OSError(f"{self.device} has too little free memory for even one design.") from None
        self.max_designs = designs // 2
        log.warning("%s ran out of memory. Going on with %d designs at a time.", self.device, self.max_designs)

    def designs_per_chunk(self, scenario: Scenario) -> int:
        sizes = (_usual_chunk(Identity(alone.workload), self.device) for alone in member_scenarios(scenario))
        return self._fitting(min(sizes))

    def _fitting(self, usual: int) -> int:
        if self.device.type != "cuda":
            return usual
        cached_bytes = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        free_bytes = torch.cuda.mem_get_info(self.device)[0] + cached_bytes
        pairs = SHARE_OF_FREE_MEMORY * free_bytes / BYTES_PER_PAIR
        # A power of two, which divides a part evenly.
        return 1 << max(0, int(usual * pairs / evaluation.CHUNK_PAIRS["cuda"]).bit_length() - 1)

    @contextmanager
    def working(self) -> Iterator[None]:
        """Around a chunk's tensor work: one thread on a CPU (see workers/local.py)."""
        if self._is_working:
            yield
            return
        threads, self._is_working = torch.get_num_threads(), True
        try:
            if threads > 1:
                torch.set_num_threads(1)
            yield
        finally:
            self._is_working = False
            if threads > 1:
                torch.set_num_threads(threads)

    def evaluate(
        self, scenario: Scenario, designs: Designs, count: int, device: torch.device | None = None
    ) -> dict[str, Tensor]:
        """The columns of `count` designs. They are numbered from 0, unless `designs` holds a `design_id`."""
        chunks = list(self._chunks(scenario, designs, count, device or self.device))
        if len(chunks) == 1:
            return chunks[0][1]
        return {name: torch.cat([columns[name].expand(size) for size, columns in chunks]) for name in chunks[0][1]}

    def table(self, scenario: Scenario, designs: Designs, count: int) -> pa.Table:
        """The same as rows. Each chunk leaves the device before the next is evaluated."""
        layout, chunks = self._layout(scenario), self._chunks(scenario, designs, count, self.device)
        return pa.concat_tables(to_arrow(columns, size, layout, scenario.texts) for size, columns in chunks)

    def frame(self, scenario: Scenario, designs: Designs, count: int) -> pd.DataFrame:
        return to_frame(self._chunks(scenario, designs, count, self.device), self._layout(scenario), scenario.texts)

    def _layout(self, scenario: Scenario) -> Mapping[str, Column]:
        if self._goals:
            return self._goals.layout
        added = added_columns(scenario.workload) | preset_columns(scenario.preset)
        return layout_of(added, outside=scenario.preset.outside_families)

    def _chunks(
        self, scenario: Scenario, designs: Designs, count: int, device: torch.device
    ) -> Iterator[tuple[int, dict[str, Tensor]]]:
        if "design_id" not in designs:
            designs = {"design_id": torch.arange(count, dtype=torch.float64), **designs}

        def on_device(designs: Designs) -> Designs:
            return {name: codes.to(device) for name, codes in designs.items()}

        start, usual = 0, count if count <= MIN_CHUNK_DESIGNS else self.designs_per_chunk(scenario)
        while size := min(usual, self.max_designs, count - start):
            some = designs if size == count else take(designs, slice(start, start + size))
            try:
                with self.working():
                    columns = self._judged(scenario, some if device.type == "cpu" else on_device(some))
            except OUT_OF_MEMORY:
                self.shrink(size)
            else:
                yield size, columns
                start += size

    def _judged(self, scenario: Scenario, designs: Designs) -> dict[str, Tensor]:
        here = dict(designs)
        columns = {"design_id": here.pop("design_id")} | with_nulls(scenario, here, self._columns(scenario, here))
        return self._goals.judge(columns) if self._goals else columns

    def _columns(self, scenario: Scenario, designs: Designs) -> dict[str, Tensor]:
        if isinstance(scenario.workload, Mix):
            return evaluate_mix(scenario, designs, self._columns)
        count = max(codes.numel() for codes in designs.values())
        with blaming(scenario.preset.outside_families):
            metrics = self.compiling(lambda: evaluation.evaluate(scenario.preset, scenario.workload, designs), count)
        columns = {**designs, **metrics}
        if self._measures_error:
            error = numerical_error(scenario.preset, scenario.workload, designs)
            columns["numerical_error"] = torch.where(columns["feasible"] > 0, error, torch.nan)
        layout: Mapping[str, Column] = DECLARED
        words = {name: knob.choices for name, knob in scenario.knobs.items() if knob.choices}
        if outside := scenario.preset.outside_families:
            layout = self._layout(scenario)
            words |= {"reason": tuple(reasons_with(*outside)), "bottleneck": tuple(bottlenecks_with(*outside))}
        for name, own in words.items():
            # A column may hold more words than these designs know, and so number them differently.
            if name in layout and own != layout[name].choices:
                codes = designs["chips"].new_tensor([*map(layout[name].choices.index, own), torch.nan])
                columns[name] = codes[columns[name].nan_to_num(len(own)).long()]
        return {
            **columns,
            "preset": _codes(designs, "preset", scenario.preset.name),
            **_other_pools(scenario, columns),
            "family": designs["chips"].new_tensor([layout["family"].choices.index(scenario.preset.family.name)]),
            "meets_constraints": columns["feasible"],
        }


@lru_cache(maxsize=64)
def _usual_chunk(workload: Identity, device: torch.device) -> int:
    return evaluation.designs_per_chunk(workload.held, device)


def _other_pools(scenario: Scenario, columns: Designs) -> dict[str, Tensor]:
    """Null for a design without such a pool: its preset, and its count and degrees where they were left to `auto`."""
    found = {}
    for prefix in scenario.preset.partners:
        lacks_it = ~has_pool(scenario, columns, prefix).to(columns["chips"].device)
        for name in {prefix + own for own in ALWAYS_OF_POOL[prefix]} & columns.keys():
            found[name] = torch.where(lacks_it & (columns[name] == AUTO_CODE), torch.nan, columns[name])
        preset = _codes(columns, "preset", scenario.preset.of_pool(prefix).name)
        found[prefix + "preset"] = torch.where(lacks_it, torch.nan, preset)
    return found


def _codes(designs: Designs, column: str, *words: str) -> Tensor:
    known = DECLARED[column].choices  # a preset file's name is none of them
    return designs["chips"].new_tensor([known.index(word) if word in known else len(known) for word in words])
