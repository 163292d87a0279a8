"""How many chips share the work, and how."""

from dataclasses import replace

from torch import Tensor

from archmodels.conditions import DECODES, PROMPTS, WITH_BATCH, WITH_CACHE, has, is_, is_not, trait
from archmodels.knobs import AUTO, Condition, Knob
from archmodels.tensors import fixed_value

MAX_CHIPS = 2**20
BY_HEADS = Condition("the family splits a layer by its heads", trait("split_by_heads"))
WITH_CUT_EXPERTS = (Condition("the model has experts", has("expert_skew")), BY_HEADS)
WITH_A_PASS = Condition("phase is not decode", ~(trait("language") & is_("phase", "decode")))


def _degree(name: str, meaning: str) -> Knob:
    return Knob(name, "", meaning, 1, MAX_CHIPS, 1, default=AUTO, allows_auto=True, counts=(WITH_BATCH,), neutral=(1,))


DEGREES = (
    replace(_degree("tensor_parallel", "Chips that split each layer's matrices."), neutral_as="chips"),
    _degree("pipeline_parallel", "Stages that each hold a run of layers."),
    _degree("expert_parallel", "Groups that share out the experts, and each take their own sequences elsewhere."),
    _degree("data_parallel", "Replicas that each take their own part of the batch."),
)
EXPERT_CUT = Knob(
    "expert_tensor_parallel",
    "",
    "Chips among which one expert is cut; 0 takes the value of tensor_parallel, even where that is auto.",
    *(0, MAX_CHIPS, 1),
    default=0,
    allows_auto=True,
    zero_is_unset=True,
    counts=WITH_CUT_EXPERTS,
    neutral=(1, AUTO),
    neutral_as="tensor_parallel",
)
CACHE_CUT = Knob(
    "kv_parallel",
    "",
    "Chips of a tensor group that each keep a part of every sequence's KV cache, in place of a copy of a KV head.",
    *(1, MAX_CHIPS, 1),
    default=1,  # as in every server
    allows_auto=True,
    counts=(Condition("a language model decodes", trait("language") & DECODES), WITH_CACHE[0], BY_HEADS),
    neutral=(1, AUTO),
)
# In the order of a `Plan`.
OF_A_PLAN = (
    *DEGREES,
    replace(_degree("context_parallel", "Chips that each take a part of every sequence."), default=1),
    EXPERT_CUT,
    CACHE_CUT,
)
MICROBATCHES = Knob(
    "microbatches",
    "",
    "Parts of a decode step's batch that take turns on the attention pool and the FFN pool.",
    *(1, 4, 1),
    default=AUTO,
    allows_auto=True,
)

MEASURE_OF_OBJECTIVE = {
    "latency_s": "latency_s",
    "ttft_s": "ttft_s",
    "tpot_s": "tpot_s",
    "energy_j": "energy_j",
    "samples_per_s": "latency_s",
    "tokens_per_s": "latency_s",
    "tokens_per_s_per_user": "tpot_s",
    "energy_per_token_j": "energy_j",
    "usd_per_million_tokens": "usd",
    "usd_per_million_samples": "usd",
}


_LACKS_TTFT = is_("plan_objective", "ttft_s") & ~(trait("language") & PROMPTS)
_LACKS_TPOT = is_("plan_objective", "tpot_s", "tokens_per_s_per_user") & ~(trait("language") & DECODES)
PLAN_OBJECTIVE = Knob(
    "plan_objective",
    "",
    "What an auto plan makes best.",
    choices=tuple(MEASURE_OF_OBJECTIVE),
    default="latency_s",
    counts=(
        Condition("batch is a number, since an auto one seeks tokens_per_s", is_not("batch", AUTO)),
        Condition("the workload has that result in this phase", ~(_LACKS_TTFT | _LACKS_TPOT)),
    ),
    neutral=("tokens_per_s",),
)


def may_plan_for_money(objective: Tensor) -> bool:
    code = fixed_value(objective)
    return code is None or MEASURE_OF_OBJECTIVE[PLAN_OBJECTIVE.choices[int(code)]] == "usd"


KNOBS = (
    Knob(
        "chips",
        "",
        "Chips in the system; auto runs the work best among counts up to a quarter above the fewest that hold it.",
        1,
        MAX_CHIPS,
        1,
        default=1,
        allows_auto=True,
    ),
    *OF_A_PLAN,
    PLAN_OBJECTIVE,
    Knob(
        "microbatch",
        "",
        "Most samples in one trip through a pass; 0 sizes it by tokens.",
        0,
        2**24,
        1,
        default=0,
        zero_is_unset=True,
        counts=(WITH_BATCH, WITH_A_PASS),
    ),
    Knob("host_overhead_s", "s", "Host time added to each pass or decode step.", 0, 10, default=0.0),
)
# An FFN pool has no sequences to cut and no host's work, and what it takes here does not follow the plain pool's.
OF_AN_FFN_POOL = (replace(KNOBS[0], default=AUTO), *DEGREES, EXPERT_CUT, MICROBATCHES)
