"""Transfers that run beside compute through a pair of buffers."""

from torch import Tensor

from archmodels.tensors import largest


def double_buffered_cycles(
    *,
    steps: Tensor,
    compute: Tensor,  # all steps of the busiest core
    step_compute: Tensor,
    transfer: Tensor,  # all loads and stores
    first_load: Tensor,
    last_store: Tensor,
    latency: Tensor,  # from a request to its first byte
) -> Tensor:
    """The longest of three chains through the steps."""
    exposed = first_load + last_store
    compute_chain = compute + exposed
    transfer_chain = transfer + step_compute
    # A buffer is refilled only after it is used, so every second step is on one chain of load, wait and compute.
    buffer_chain = 0.5 * (compute_chain + transfer_chain + (steps - 1) * latency)
    return largest(compute_chain, transfer_chain, buffer_chain) + latency
