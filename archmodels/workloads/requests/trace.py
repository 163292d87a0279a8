"""Real requests, and the few figures of them that a kernel needs."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from archmodels.grid import Grid
from archmodels.workloads.requests.reuse import Prefixes, Whole, found_by_size, reusable_tokens


@dataclass(frozen=True, eq=False)
class RequestTrace:
    """In the order of time. It is taken to repeat, so that a server is never cold, but no prefix outlasts a lap."""

    digest: str  # of its file, which names it in a compiled kernel's key
    times_s: NDArray[np.float64] = field(compare=False)  # from 0
    input_tokens: Whole = field(compare=False)
    output_tokens: Whole = field(compare=False)
    prefixes: Prefixes | None = field(compare=False)

    @property
    def lap_s(self) -> float:
        """With a mean gap after the last request."""
        return float(self.times_s[-1]) * len(self.times_s) / (len(self.times_s) - 1)

    @property
    def requests_per_s(self) -> float:
        return len(self.times_s) / self.lap_s

    @cached_property
    def reusable_tokens(self) -> Whole:
        """A prompt's last token is always run."""
        found = reusable_tokens(self.prefixes, self.input_tokens) if self.prefixes else 0 * self.input_tokens
        return np.minimum(found, self.input_tokens - 1)

    @cached_property
    def reusable_pairs(self) -> float:
        """Of a query and a key, in the mean request."""
        return float((self.reusable_tokens.astype(np.float64) ** 2).mean() / 2)

    @cached_property
    def prompt_tail(self) -> tuple[float, float]:
        """A prompt's variance over the square of its mean, and its 99th percentile over its mean, less 1."""
        shares = self.input_tokens / self.input_tokens.mean()
        return float(shares.var()), float(np.quantile(shares, 0.99)) - 1

    @cached_property
    def shared_tokens(self) -> Whole:
        blocks = self.prefixes.shared_blocks * self.prefixes.block_tokens if self.prefixes else 0
        return np.minimum(blocks, self.reusable_tokens)

    @property
    def conversation(self) -> Whole:
        return self.prefixes.conversation if self.prefixes else np.arange(len(self.times_s))

    @cached_property
    def found(self) -> Grid | None:
        return Grid(found_by_size(self.prefixes, self.input_tokens)) if self.prefixes else None
