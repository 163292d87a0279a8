"""Two checks of a family's kernels that need no measurement, on the operators that matter to a model.

The tile that is chosen among a kernel's few candidates should be nearly as good as the best of all tiles. And an
operator should come within a few times its roofline, or be brought there by removing a cause that can be named.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from archmodels.families.family import IN_MODEL, Family
from archmodels.kernels.residency import Footprint
from archmodels.kernels.tiling import best_tile
from archmodels.knobs import Designs
from archmodels.step.cost import multiplying_dtype
from archmodels.step.plan import Plan
from archmodels.step.tensor_parallel import shards_of
from archmodels.tensors import GIGA, take, total
from archmodels.workloads.assignment import Assignment
from archmodels.workloads.operators import Attention, Embedding, Gemm, Scan, Vector, Workload, operands, useful_macs
from archmodels.workloads.training import build

LEAST_SHARE = 0.02  # of its model's time, for an operator to matter
MOST_OVER_ROOFLINE = 3.0
PAIRS_AT_ONCE = 1 << 17  # of a case and a tile
FULL = 1024.0  # elements along a side that no matrix unit pads by much, and copies of a job that fill any chip


class Cases(NamedTuple):
    """Operators of one kind, each on its own design: [cases]."""

    designs: Designs  # whose `dtype` is the one that the operator multiplies in
    shape: Any

    def problem(self, family: Family) -> tuple[Any, Any, Any]:
        """As a kernel takes it. The model's weights are too many to stay on the chip."""
        resources = family.resources(self.designs, family.arithmetic(self.designs, self.designs["dtype"]), IN_MODEL)
        endless = torch.full_like(self.designs["clock_ghz"][:1], 1e30)
        placement = family.place(resources, operands(self.shape), Footprint(endless, endless, endless, endless))
        return resources, family.kernels[type(self.shape)].prepare(resources, self.shape), placement

    def cycles(self, family: Family) -> Tensor:
        """Under the chosen tile."""
        kernel, problem = family.kernels[type(self.shape)], self.problem(family)
        return kernel.cost(*problem, best_tile(kernel, *problem)).cycles

    def cycles_by_tile(self, family: Family, tiles: list[tuple[float, ...]], *, sized: bool = False) -> Tensor:
        """[tiles, cases]; infinite where a tile does not fit. They may be `sized` as candidates are."""
        kernel, problem, found = family.kernels[type(self.shape)], self.problem(family), []
        count, table = len(self.designs["dtype"]), torch.tensor(tiles, dtype=torch.float64)
        for some in table.split(max(1, PAIRS_AT_ONCE // count)):
            tile = type(kernel.candidates[0])(*some.T.unsqueeze(2))
            cost = kernel.cost(*problem, kernel.sized(*problem[:2], tile) if sized else tile)
            fits = reduce(torch.logical_and, (x.needed <= x.available for x in cost.buffers), cost.cycles > 0)
            fits = fits & kernel.suits(*problem[:2], tile) if sized and kernel.suits else fits
            found.append(torch.where(fits, cost.cycles, torch.inf).expand(len(some), count))
        return torch.cat(found)

    def roofline_cycles(self, family: Family) -> Tensor:
        """Its useful MACs at the peak rate, or each of its tensors once through the main memory."""
        parts, arithmetic = family.components(self.designs), family.arithmetic(self.designs, self.designs["dtype"])
        rate = parts.dram.bytes_per_s / (parts.clock_ghz * GIGA) if parts.dram else parts.main_sram_bytes_per_cycle
        multiplying = useful_macs(self.shape) * arithmetic.passes / (parts.fp16_macs_per_cycle * arithmetic.speedup)
        moved_bytes = total([torch.as_tensor(size) for size in operands(self.shape)[:3]])
        return torch.maximum(multiplying, moved_bytes / rate)


def heavy_operators(family: Family, workload: Workload, designs: Designs, chips: float = 1) -> Iterator[Cases]:
    """One chip's, of a tensor group of so many, on designs that share one graph."""
    one = designs["dtype"].new_ones(1)
    whole, plan = build(workload, designs), Plan(one * chips, one, one, one, one, one * chips, one)
    if whole.sharding and family.splits_anywhere:
        whole = whole._replace(sharding=whole.sharding._replace(keeps_heads_whole=False))
    cut = plan.tensor_cut(whole)
    own = Assignment.whole(designs)._replace(head_shards=cut.head_shards, expert_cut=cut.expert_cut)
    work, count = build(workload, designs, own)._replace(sharding=whole.sharding), max(map(len, designs.values()))
    every, spent = [], []
    for table, shard in shards_of(work, plan):
        rows = len(table.operators)
        dtype, repeats, *fields = (
            each.expand(rows, count).flatten()
            for each in (multiplying_dtype(designs, work, table), table.repeats, *shard.shape)
        )
        every.append(
            Cases({**take(designs, torch.arange(count).repeat(rows)), "dtype": dtype}, table.shape._make(fields))
        )
        spent.append((every[-1].cycles(family) * repeats).view(rows, count))
    model_cycles = total([cycles.sum(0) for cycles in spent])
    for cases, cycles in zip(every, spent, strict=True):
        (heavy,) = torch.where((cycles > LEAST_SHARE * model_cycles).flatten())
        if len(heavy):
            yield take(cases, heavy)


def over_best_tile(family: Family, cases: Cases) -> Tensor:
    """The chosen tile's time over that of the best of all tiles."""
    tiles = list(family.kernels[type(cases.shape)].all_tiles())
    chosen = cases.cycles(family)
    return chosen / cases.cycles_by_tile(family, tiles).amin(0) if tiles else torch.ones_like(chosen)


Change: TypeAlias = Callable[[Cases], Cases]


def _changing(change: Callable[[Tensor, float], Tensor]) -> Callable[..., Change]:
    def with_fields(**values: float) -> Change:
        def changed(cases: Cases) -> Cases:
            fields = {name: change(getattr(cases.shape, name), value) for name, value in values.items()}
            return cases._replace(shape=cases.shape._replace(**fields))

        return changed

    return with_fields


_at_least, _times, _set = _changing(torch.clamp_min), _changing(torch.mul), _changing(torch.full_like)


def _with_knobs(**factors: float) -> Change:
    """It changes nothing on a family that has none of them."""

    def changed(cases: Cases) -> Cases:
        scaled = {name: cases.designs[name] * factor for name, factor in factors.items() if name in cases.designs}
        return cases._replace(designs={**cases.designs, **scaled})

    return changed


SMALL = "it is too small to fill the chip and to repay its start"
VECTOR_WORK = "the vector unit sets its pace, and a roofline has no roof for that"
NARROW_STREAMS = "the streams carry less than the memory could deliver"
ARRAY_BUFFERS = ("input_buffer_kib", "weight_buffer_kib", "output_buffer_kib")
# By kind: each cause, and the operator without it. They are removed in turn.
CAUSES: Mapping[type, Mapping[str, Change]] = {
    Gemm: {
        SMALL: _times(groups=FULL),
        VECTOR_WORK: _set(epilogue_ops=0),
        "its weights are unpacked": _at_least(weight_bytes=2),
        "it has too few rows to repay loading its weights into the matrix unit": _at_least(m=FULL),
        "its sides are shorter than the matrix unit's": _at_least(n=FULL, k=FULL),
        "its buffers hold too few sums to spare the DRAM": _with_knobs(**dict.fromkeys(ARRAY_BUFFERS, 64)),
    },
    Attention: {
        SMALL: _times(groups=FULL),
        "it fetches each query's keys apart": _set(gathered=0, pool_keys=0, fresh_share=1),
        "it has too few keys to repay the start of a job": lambda cases: _at_least(keys=8 * FULL)(
            _set(causal=0)(cases)
        ),
        "too few query rows share each key to fill the matrix unit": _at_least(heads_per_group=FULL / 4),
        "its scores travel between separate matrix and vector cores": _with_knobs(exchange_cycles_per_byte=0),
        "its heads are so narrow that padding and the softmax set its pace": _at_least(key_dim=256, value_dim=256),
        "its shared memory is too small for a tile that spares L2": _with_knobs(smem_kib=4),
        "L2 is slow for the few rows whose sums a core holds": _with_knobs(l2_bytes_per_cycle=4),
        "its cores have few lanes for the softmax": _with_knobs(alus_per_sm=4, vector_lanes=8, core_lanes=8),
        "its unified buffer holds few rows": _with_knobs(unified_buffer_kib=8, l0c_kib=4, l1_kib=4),
        "a core's SRAM holds few rows": _with_knobs(core_sram_kib=8, core_sram_bytes_per_cycle=4),
        "its heads are so wide that the buffers hold few rows": _set(key_dim=128, value_dim=128),
        "its heads are narrower than the matrix unit": _set(key_dim=640, value_dim=640),
    },
    Vector: {
        SMALL: _times(rows=FULL * FULL),
        VECTOR_WORK: _set(ops=0),
        "it passes over each row several times": _set(passes=1),
        "its rows are shorter than a vector": _at_least(columns=FULL),
        "its elements are fractions of a byte, which fill no transfer": _at_least(input_bytes=2),
        NARROW_STREAMS: _with_knobs(streams=8),
    },
    Embedding: {
        SMALL: _times(lookups=FULL, distinct=FULL, bags=FULL),
        "it fetches a repeated row again": lambda cases: cases._replace(
            shape=cases.shape._replace(distinct=cases.shape.lookups)
        ),
        "each row is a request of its own, and is added up by narrow lanes": _at_least(
            weight_bytes=FULL, output_bytes=FULL
        ),
        NARROW_STREAMS: _with_knobs(streams=8),
    },
}
CHAIN = "each of its small products waits for the one before"  # which no scan is without


def causes_over_roofline(family: Family, cases: Cases) -> list[str | None]:
    """For each, the cause whose removal brings it near its roofline: empty if it is there already, and None if none."""
    found: list[str | None] = [None] * len(cases.designs["dtype"])
    for cause, without in {"": _times(), **CAUSES.get(type(cases.shape), {})}.items():
        cases = without(cases)
        is_near = (cases.cycles(family) <= MOST_OVER_ROOFLINE * cases.roofline_cycles(family)).tolist()
        found = [cause if near and known is None else known for known, near in zip(found, is_near, strict=True)]
    return [CHAIN if known is None and isinstance(cases.shape, Scan) else known for known in found]
