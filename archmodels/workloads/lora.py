"""Low-rank adapters (Hu et al., 2021): beside a frozen matrix, two thin ones whose product is added to its result."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from archmodels.conditions import where_any
from archmodels.dtypes import HALF_BYTES
from archmodels.knobs import Designs, Knob
from archmodels.workloads.groups import Weight
from archmodels.workloads.layers.kind import LayerKind, Shard
from archmodels.workloads.operators import PREVIOUS, Embedding, Gemm, Op, Operator
from archmodels.workloads.precision import UNQUANTIZED

RANK = Knob(
    "lora_rank",
    "",
    "Rank of one set of LoRA adapters, which stay unmerged in serving. Training changes them alone. 0 is none.",
    *(0, 1024, 1),
    default=0,
    zero_is_unset=True,
)
TARGETS = Knob(
    "lora_targets",
    "",
    "The layers' matrices that have adapters: all but a router's, or those of attention or a recurrence.",
    choices=("all", "attention"),
    default="all",
    counts=(where_any(RANK.name)._replace(of="work"),),
)
KNOBS = (RANK, TARGETS)


class Adapters(NamedTuple):
    rank: int
    targets: str

    @classmethod
    def of(cls, designs: Designs) -> "Adapters | None":
        rank = int(designs[RANK.name].item())
        return cls(rank, TARGETS.choice(designs)) if rank else None

    def adapted(self, kind: LayerKind, weights: Sequence[Weight]) -> list[Weight]:
        is_target = self.targets == "all" or kind.part == "mixer"
        return [each for each in weights if is_target and each.inputs and each.operator not in ("", "router")]

    def weights(self, adapted: Sequence[Weight]) -> Iterator[Weight]:
        for base in adapted:
            own = base._replace(bias=False, precision=UNQUANTIZED)
            yield from (own._replace(outputs=self.rank), own._replace(inputs=self.rank))

    def beside(self, shard: Shard, ops: Sequence[Op], adapted: Sequence[Weight]) -> Iterator[Op]:
        """They take their sizes from the base's GEMM, and so divide among chips as it does."""
        modules, wide = Counter(each.operator for each in adapted), shard.activation_bytes.clamp(min=HALF_BYTES)
        for op in ops:
            count = modules[op.name.removeprefix("prefill_")]  # as a mixed step names its prompts' own work
            if not (isinstance(op, Operator) and isinstance(base := op.shape, Gemm) and count):
                yield op
                continue
            thin = base._replace(input_bytes=shard.activation_bytes, weight_bytes=wide, epilogue_ops=0.0)
            own = op._replace(writes="", weight_gradient=1.0, in_8_bits=False)
            yield own._replace(name=f"{op.name}_lora_a", shape=thin._replace(n=self.rank * count))
            yield own._replace(name=f"{op.name}_lora_b", shape=thin._replace(k=self.rank), reads=(PREVIOUS,))
            added = {"epilogue_ops": base.epilogue_ops + 1, "side_bytes": base.side_bytes + base.output_bytes}
            yield op._replace(shape=base._replace(**added))


def frozen(op: Op) -> Op:
    """Its weights take no gradient."""
    if isinstance(op, Operator) and (
        isinstance(op.shape, Embedding) or (isinstance(op.shape, Gemm) and op.shape.has_parameters == 1)
    ):
        return op._replace(weight_gradient=0.0)
    return op
