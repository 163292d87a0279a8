"""One pool's knobs and figures, as four records. A function that needs only one of them takes only that."""

from typing import NamedTuple

from torch import Tensor

from archmodels.knobs import Designs
from archmodels.metrics import LIMITED_TIMES
from archmodels.software.figures import FIGURES
from archmodels.workloads.assignment import Platform
from archmodels.workloads.operators import Workload


class PlanKnobs(NamedTuple):
    """As they were given, so the count and the degrees may be auto."""

    chips: Tensor
    tensor_parallel: Tensor
    pipeline_parallel: Tensor
    expert_parallel: Tensor
    data_parallel: Tensor
    context_parallel: Tensor
    expert_tensor_parallel: Tensor
    kv_parallel: Tensor
    plan_objective: Tensor
    microbatch: Tensor
    microbatches: Tensor | None = None  # that pass to an FFN pool and back, where there is one


class Design(NamedTuple):
    chip: Designs  # its family's knobs and coefficients, and those of its network, host, technology and prices
    stack: Designs  # the software's figures, and `host_overhead_s`
    traffic: Designs  # the workload's own knobs. The limits on time judge a result, and so are not among them
    plan: PlanKnobs

    @classmethod
    def of(cls, workload: Workload, knobs: Designs) -> "Design":
        rest = {name: x for name, x in knobs.items() if name not in (f"max_{time}_s" for time in LIMITED_TIMES)}
        plan = PlanKnobs(**{name: rest.pop(name) for name in PlanKnobs._fields if name in rest})
        traffic = {name: rest.pop(name) for name in workload.knobs if name in rest}
        stack = {name: rest.pop(name) for name in (*FIGURES, "host_overhead_s")}
        return cls(rest, stack, workload.with_image_tokens(traffic), plan)

    def at_batch(self, batch: Tensor) -> "Design":
        return self._replace(traffic={**self.traffic, "batch": batch})

    @property
    def platform(self) -> Platform:
        layout = (self.chip.get(name) for name in ("sparse_cores", "sparse_tiles", "hbm_channels"))
        return Platform(self.stack["guess_state_share"], *layout)
