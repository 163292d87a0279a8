"""How much work a design's choices take, roughly, which decides whether a kernel is worth building."""

from collections.abc import Mapping

from archmodels import native
from archmodels.knobs import AUTO_CODE
from archmodels.pools.specs import OF_A_POOL
from archmodels.presets import FFN
from archmodels.step.knobs import MICROBATCHES
from archmodels.workloads.traffic import SERVING

FFN_PLANS = 100  # costings that choosing an FFN pool is worth
TYPICAL_CHIPS = 4  # where the count is not one number


def effort_of(codes: Mapping[str, float | None]) -> native.Effort:
    """From the knobs that designs share, under any label. Plans are taken to be twice as many as chips."""
    costings, calls, chips = 1.0, 1.0, codes.get("chips")
    if chips != 1 and AUTO_CODE in map(codes.get, OF_A_POOL):
        costings, calls = 2 * (chips if chips and chips > 0 else TYPICAL_CHIPS), 2
    if any(name.endswith("batch") and code == AUTO_CODE for name, code in codes.items()):
        costings, calls = 3 * costings + 30, 20 * calls
    if FFN + "chips" in codes:  # a step costs both sides, and that pool is chosen in turn with the others
        costings, calls = 2 * costings, 2 * calls
        if AUTO_CODE in (codes.get(FFN + name) for name in OF_A_POOL):
            costings, calls = 2 * (costings + FFN_PLANS), 6 * calls
        costings *= MICROBATCHES.high if AUTO_CODE in map(codes.get, ("microbatches", FFN + "microbatches")) else 1
    pools = 1 + (codes.get("serving") == SERVING.encode("disaggregated"))
    return native.Effort(costings * pools, calls * pools**2)
