"""The knobs that say what requests arrive."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from archmodels.conditions import IN_SERVE, USERS_WAIT, WITH_DECODES, WITH_PROMPTS, is_, is_not, trait
from archmodels.knobs import AUTO, Condition, Designs, Knob
from archmodels.metrics import LIMITED_TIMES
from archmodels.workloads.knobs import BATCH

_UNSET: dict[str, Any] = {"default": 0.0, "zero_is_unset": True}
_QUEUED = (IN_SERVE, USERS_WAIT)
_CLOSED_LOOP = Condition("requests_per_s is 0", is_("requests_per_s", 0))
SERVING = Knob(
    "serving",
    "",
    "static runs one batch from start to end. In continuous, each user sends a new request when its last one ends. "
    "disaggregated does that with a second pool of chips for prefill. "
    "auto is continuous where the batch is auto, or a limit on time, a rate or a pause is given, and else static.",
    choices=("static", "continuous", "disaggregated", AUTO),
    default=AUTO,
    counts=(IN_SERVE,),
    neutral=("static",),
)
AUTO_BATCH = replace(
    BATCH,
    meaning=f"{BATCH.meaning} For a language model, auto gives the most tokens a second within its limits.",
    allows_auto=True,
)
_HAS_PREFIX = Condition("prefix_tokens is above 0", is_not("prefix_tokens", 0))
REQUESTS = Knob(
    "requests",
    "",
    "A trace of requests to serve: Mooncake's JSON Lines, or CSV or Parquet with a time and two lengths.",
    path=True,
)
STATE_SAVE_TOKENS = Knob(
    "state_save_tokens",
    "tokens",
    "A recurrent state or a window is saved for reuse where a prompt ends, and also at this interval; 0 is never.",
    0,
    2**16,
    1,
    default=0,
    zero_is_unset=True,
    counts=(Condition("there is a trace of requests", trait("trace")),),
)
KNOBS = (
    SERVING,
    REQUESTS,
    Knob(
        "length_spread",
        "",
        "Lengths are uniform within this share of their means, either way.",
        0,
        0.9,
        default=0.1,
        counts=(*_QUEUED, Condition("length_tail is 1", is_("length_tail", 1))),
        neutral=(0,),
    ),
    Knob(
        "length_tail",
        "",
        "Above 1, lengths are lognormal, and their 99th percentiles are this many times their means.",
        1,
        12,
        default=1.0,
        counts=_QUEUED,
    ),
    Knob(
        "requests_per_s",
        "1/s",
        "Requests arrive at random at this rate; 0 is a closed loop, or a trace's own rate.",
        0,
        1e9,
        counts=(IN_SERVE,),
        **_UNSET,
    ),
    Knob(
        "burstiness",
        "",
        "The variance of the arrivals in any time over their mean. At 1 they come singly, and above it in bursts.",
        1,
        128,
        default=1.0,
        counts=(IN_SERVE, Condition("requests_per_s is above 0", is_not("requests_per_s", 0))),
    ),
    # The usual length of a serving benchmark. The first of them arrive all at once, which weighs on ttft_s.
    Knob(
        "requests_per_user",
        "",
        "How many each user of a closed loop sends.",
        1,
        10**6,
        1,
        default=10,
        counts=(*_QUEUED, _CLOSED_LOOP),
    ),
    Knob(
        "prefix_tokens",
        "tokens",
        "Of each prompt, those that are already cached.",
        0,
        2**22,
        1,
        default=0,
        counts=(WITH_PROMPTS,),
    ),
    Knob(
        "shared_prefix_tokens",
        "tokens",
        "Of prefix_tokens, those that are the same for all users, and are stored once.",
        0,
        2**22,
        1,
        default=0,
        counts=(WITH_PROMPTS, _HAS_PREFIX),
    ),
    Knob(
        "think_s",
        "s",
        "The mean pause before a user's next request, during which its prefix must be kept somewhere or be run again. "
        "At 0 every prefix is on the chips, at no cost.",
        0,
        1e6,
        counts=(*_QUEUED, _HAS_PREFIX),
        **_UNSET,
    ),
    Knob(
        "prefill_chunk_tokens",
        "tokens",
        "Most prompt tokens in a step; 0 is the software's.",
        0,
        2**22,
        1,
        default=0,
        zero_is_unset=True,
        counts=_QUEUED,
    ),
    *(
        Knob(
            f"max_{time}_s",
            "s",
            f"A limit on {time}_s, which auto choices keep; 0 is none.",
            0,
            1e6,
            counts=(WITH_PROMPTS if time.startswith("ttft") else WITH_DECODES,),
            **_UNSET,
        )
        for time in LIMITED_TIMES
    ),
)


def new_prompt_tokens(designs: Designs) -> Tensor:
    """The last token is always run, to give the first output."""
    return (designs["input_tokens"] - designs["prefix_tokens"]).clamp(min=1)


def shared_tokens(designs: Designs) -> Tensor:
    return designs["shared_prefix_tokens"].minimum(designs["input_tokens"] - new_prompt_tokens(designs))
