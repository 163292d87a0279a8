"""Whether the work fits in the chips, and how many it takes."""

from typing import NamedTuple

import torch
from torch import Tensor

from archmodels.dtypes import element_bytes
from archmodels.families.family import Family
from archmodels.kernels.residency import Footprint
from archmodels.knobs import AUTO_CODE, Designs
from archmodels.limits import Limit
from archmodels.tensors import fixed_value, largest
from archmodels.workloads.operators import Work, operands
from archmodels.workloads.tables import Table

MOST_CHIPS = 2.0**20


class Fit(NamedTuple):
    chips: Tensor
    min_chips: Tensor
    footprint: Footprint
    limit: Limit


def fit_in_memory(family: Family, designs: Designs, work: Work, tables: list[Table]) -> Fit:
    """Weights, every user's final KV cache, and the input and output of the largest operator."""
    parameter_bytes = element_bytes(designs.get("weight_dtype", designs["dtype"]))
    all_weights, table_bytes = work.parameters * parameter_bytes, work.table_parameters * parameter_bytes
    sizes = [operands(table.shape) for table in tables]
    activations = largest(*(torch.as_tensor(size.input_bytes + size.output_bytes).amax(0) for size in sizes))
    needed = all_weights + activations
    if work.kv_bytes_per_token is not None:
        needed = needed + work.cached_tokens * work.kv_bytes_per_token

    capacity = family.capacity_bytes(designs)
    usable, chips = capacity * (1 - family.code_share), designs["chips"]
    if fixed_value(chips) in (None, AUTO_CODE):
        chips = torch.where(chips == AUTO_CODE, torch.ceil(needed / usable).clamp(max=MOST_CHIPS), chips)
    return Fit(
        chips=chips,
        min_chips=torch.ceil(all_weights / capacity).clamp(min=1),
        footprint=Footprint((all_weights - table_bytes) / chips, table_bytes / chips, activations / chips),
        limit=Limit("memory_capacity", needed, usable * chips),
    )
