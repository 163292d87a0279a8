"""DaVinci's vector kernels, which work in the unified buffer."""

import torch
from torch import Tensor

from archmodels.families.davinci.chip import DaVinci
from archmodels.families.davinci.global_memory import Traffic, burst_cycles, from_hbm
from archmodels.kernels.cost import Cost, Kernel, Usage
from archmodels.kernels.gather import gather_cycles, gather_rows
from archmodels.kernels.pipeline import double_buffered_cycles
from archmodels.kernels.residency import Shares
from archmodels.kernels.vector import VectorTile, stream_rows, vector_tiles
from archmodels.limits import Limit
from archmodels.workloads.operators import Embedding, Vector

GRANULE_BYTES = 32.0
MTE_REQUESTS_IN_FLIGHT = 8.0


def _vector(chip: DaVinci, op: Vector[Tensor], in_hbm: Shares, tile: VectorTile) -> Cost:
    stream, elements = stream_rows(op, tile, chip.cores), op.rows * op.columns
    touched = (op.input_bytes + op.side_bytes) * op.passes + op.output_bytes
    element_cycles = torch.maximum(op.ops / chip.vector_alus, touched / chip.unified_bytes_per_cycle)
    compute = stream.core_elements * element_cycles + stream.steps * chip.barrier_cycles
    moved = stream.input_bytes + stream.output_bytes
    traffic = Traffic(
        core=moved * (stream.core_elements / elements),
        noc=moved,
        hbm=from_hbm(in_hbm, stream.input_bytes, 0.0, stream.output_bytes),
        die_link=torch.zeros_like(chip.dies),
    )
    load_bytes, store_bytes, cores = stream.block_input_bytes, stream.block * op.output_bytes, stream.active_cores
    cycles = double_buffered_cycles(
        steps=stream.steps,
        compute=compute,
        step_compute=stream.block * element_cycles + chip.barrier_cycles,
        transfer=traffic.cycles(chip),
        first_load=burst_cycles(chip, load_bytes, cores, load_bytes * cores * in_hbm.input),
        last_store=burst_cycles(chip, store_bytes, cores, store_bytes * cores * in_hbm.output),
        latency=chip.latency_cycles,
    )

    def account() -> Usage:
        actions = {"vector_op": elements * op.ops, "unified_buffer": moved + elements * touched}
        return traffic.usage(chip, {"vector": compute}, actions)

    buffers = [Limit("unified_buffer_capacity", stream.buffer_bytes, chip.unified_bytes)]
    return Cost(chip.launch_cycles + cycles, buffers, account)


def _embedding(chip: DaVinci, op: Embedding[Tensor], in_hbm: Shares, tile: object) -> Cost:
    gather = gather_rows(op, chip.cores, GRANULE_BYTES)
    moved = gather.id_bytes + gather.row_bytes + gather.bag_bytes
    traffic = Traffic(
        core=moved * (gather.core_ops / gather.ops),
        noc=moved,
        hbm=from_hbm(in_hbm, gather.id_bytes, gather.row_bytes, gather.bag_bytes),
        die_link=gather.bag_bytes * (1 - 1 / chip.dies),  # a die gathers from its own HBM, for any die's samples
    )
    busy = {
        "vector": gather.core_ops / chip.vector_alus,
        "latency": gather.core_requests * chip.latency_cycles / MTE_REQUESTS_IN_FLIGHT,
    }
    gathering = gather_cycles(gather, MTE_REQUESTS_IN_FLIGHT, chip.latency_cycles, traffic.cycles(chip), busy["vector"])
    cycles = chip.launch_cycles + chip.latency_cycles + gathering
    return Cost(cycles, [], lambda: traffic.usage(chip, busy, {"vector_op": gather.ops, "unified_buffer": 2 * moved}))


VECTOR = Kernel(_vector, vector_tiles(2**7, 2**10, 2**12, 2**13, 2**14, 2**15, 2**17))
EMBEDDING = Kernel(_embedding)
