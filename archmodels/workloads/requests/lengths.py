"""How requests differ from the mean one, from a trace or from the knobs."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from archmodels.knobs import Designs
from archmodels.tensors import Size, fixed_value
from archmodels.workloads.requests.trace import RequestTrace
from archmodels.workloads.traffic import new_prompt_tokens

TAIL_DEVIATIONS = 2.326  # of a normal distribution, at its 99th percentile
SHORTEST, SHORTEST_DEVIATIONS = 0.02, 2.054  # a share of the requests, and the same of a normal distribution


class Lengths(NamedTuple):
    pairs: Size  # of a query and a key, in the mean prompt if none of it is cached
    # A long answer is in more decode steps than a short one. The next two are of the request in the mean step.
    decoded_prompt_tokens: Size
    output_variation: Size = 0.0  # its variance over the square of its mean, where it has a long tail
    longest_tokens: Size | None = None  # that must fit, where that is more than the mean request has
    short_share: Size = 1.0  # the decode steps of one of the shortest requests, over the mean one's
    trace: RequestTrace | None = None

    def decoded_steps(self, steps: Tensor) -> Tensor:
        return steps * (1 + self.output_variation)


def has_long_tails(designs: Designs) -> bool:
    return fixed_value(designs["length_tail"]) != 1


def tail_deviation(designs: Designs) -> Tensor:
    """Of a length's logarithm."""
    return TAIL_DEVIATIONS - torch.sqrt(TAIL_DEVIATIONS**2 - 2 * torch.log(designs["length_tail"]))


def variation_of(designs: Designs) -> Tensor:
    """Of either length, as the knobs have it."""
    return torch.expm1(tail_deviation(designs) ** 2) if has_long_tails(designs) else designs["length_spread"] ** 2 / 3


def lengths_of(designs: Designs, trace: RequestTrace | None, image_tokens: Size, *, users_wait: bool) -> Lengths:
    """In a static batch all requests are alike."""
    prompt = designs["input_tokens"]
    if trace:
        text = _of_trace(trace)
        assert text.longest_tokens is not None
        return text._replace(
            pairs=text.pairs + image_tokens * (prompt - image_tokens / 2),
            decoded_prompt_tokens=text.decoded_prompt_tokens + image_tokens,
            longest_tokens=text.longest_tokens + image_tokens,
        )
    if not users_wait:
        return Lengths(prompt**2 / 2, prompt)
    fresh, variation = new_prompt_tokens(designs), variation_of(designs)
    lengths = Lengths((prompt**2 + fresh**2 * variation) / 2, prompt)
    if not has_long_tails(designs):
        return lengths
    longest = prompt - fresh + (fresh + designs["output_tokens"]) * designs["length_tail"]
    short = torch.exp(-(deviation := tail_deviation(designs)) * (SHORTEST_DEVIATIONS + deviation / 2))
    return lengths._replace(output_variation=variation, longest_tokens=longest, short_share=short)


@lru_cache(maxsize=2)
def _of_trace(trace: RequestTrace) -> Lengths:
    prompts, steps = trace.input_tokens.astype(np.float64), trace.output_tokens - 1 + 1e-9
    return Lengths(
        pairs=float((prompts**2).mean() / 2),
        decoded_prompt_tokens=float(np.average(prompts, weights=steps)),
        output_variation=float(steps.var() / steps.mean() ** 2),
        longest_tokens=float((prompts + steps).max().round()),
        short_share=float(np.quantile(steps[steps >= min(1, steps.max())], SHORTEST) / steps.mean()),
        trace=trace,
    )
