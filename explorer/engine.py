"""The one evaluation path: picks the device and whether to compile, and turns designs into result columns."""

import logging
from collections.abc import Mapping

import torch
from torch import Tensor

from archmodels import evaluation
from archmodels.kernels.tiling import CompileUnavailable
from archmodels.knobs import Designs
from archmodels.verification.numerical_error import numerical_error
from explorer.errors import InputError, one_of
from explorer.lookup import Subject
from explorer.mix import Mix, evaluate_mix, subjects_of
from explorer.table import DECLARED

# Designs of one family from which a cold compile earns back its time.
COMPILE_FROM_DESIGNS = 2_000_000

log = logging.getLogger(__name__)


def pick_device(choice: str) -> torch.device:
    name = one_of(choice, ("auto", "cpu", "cuda"), what="device")
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    elif name == "cuda" and not torch.cuda.is_available():
        raise InputError(f"device is cuda, but torch {torch.__version__} finds no CUDA GPU. Use cpu or auto.")
    return torch.device(name)


class Engine:
    """Serves one job, whose size by family decides what is worth compiling."""

    def __init__(
        self, device: str, compile: str, designs_by_family: Mapping[str, int], *, numerical_error: bool = False
    ) -> None:
        self.device, self._measures_error = pick_device(device), numerical_error
        mode = one_of(compile, ("auto", "on", "off"), what="compile mode")
        self._compiled_families = {
            family
            for family, count in designs_by_family.items()
            if mode == "on" or (mode == "auto" and count >= COMPILE_FROM_DESIGNS)
        }

    def designs_per_chunk(self, subject: Subject) -> int:
        return min(evaluation.designs_per_chunk(alone.workload, self.device) for alone in subjects_of(subject))

    def evaluate(self, subject: Subject, designs: Designs, first_id: int, count: int) -> dict[str, Tensor]:
        """The declared columns that apply to the subject, for one chunk of `count` designs."""
        if isinstance(subject.workload, Mix):
            return evaluate_mix(subject, designs, lambda alone, own: self.evaluate(alone, own, first_id, count))
        columns = {**designs, **self._metrics(subject, designs)}
        if self._measures_error:
            error = numerical_error(subject.preset, subject.workload, designs)
            columns["numerical_error"] = torch.where(columns["feasible"] > 0, error, torch.nan)
        for name, knob in subject.knobs.items():
            # A workload may allow fewer words than the column holds, and so number them differently.
            if knob.words and knob.words != DECLARED[name].words:
                columns[name] = self._codes(name, *knob.words)[columns[name].long()]
        return {
            **columns,
            "design_id": torch.arange(first_id, first_id + count, dtype=torch.float64, device=self.device),
            "preset": self._codes("preset", subject.preset.name),
            "family": self._codes("family", subject.preset.family.name),
            "meets_constraints": columns["feasible"],
        }

    def _metrics(self, subject: Subject, designs: Designs) -> dict[str, Tensor]:
        if subject.preset.family.name in self._compiled_families:
            try:
                return evaluation.evaluate(subject.preset, subject.workload, designs, compiled=True)
            except CompileUnavailable as error:
                log.warning("Cannot compile, so running eagerly: the same results, more slowly. %s", error)
                self._compiled_families.clear()
        return evaluation.evaluate(subject.preset, subject.workload, designs, compiled=False)

    def _codes(self, column: str, *words: str) -> Tensor:
        known = DECLARED[column].words  # a preset file's name is none of them
        codes = [known.index(word) if word in known else len(known) for word in words]
        return torch.tensor(codes, dtype=torch.float64, device=self.device)
