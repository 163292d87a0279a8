"""What one chip is asked to do in one step. A workload's builder gets this beside the workload's own knobs."""

from typing import NamedTuple

from torch import Tensor

from archmodels.knobs import Designs


class StepShape(NamedTuple):
    """What a server puts in one step."""

    decodes: Tensor | None  # sequences that each make their next token
    prompts: Tensor | None = None  # pieces of prompts
    queries: Tensor | None = None  # tokens of each piece
    context: Tensor | None = None  # tokens cached before it
    fill: Tensor | None = None  # the share of those pieces that it has room for


class Platform(NamedTuple):
    """The little that a builder must know of the software and the chip. None where a chip has no such part."""

    guess_state_share: Tensor | float = 0.0
    sparse_cores: Tensor | None = None  # among which a trace's ids are counted, as they are among the next two
    sparse_tiles: Tensor | None = None
    hbm_channels: Tensor | None = None


class Assignment(NamedTuple):
    head_shards: Tensor  # chips that share out each layer's heads and columns
    expert_shards: Tensor  # sets of chips that share out the experts
    expert_cut: Tensor  # chips among which one expert is cut
    context_shards: Tensor
    table_shards: Tensor
    expert_samples: Tensor  # of all the groups that share the experts
    table_samples: Tensor  # of all the chips that share the tables
    step: StepShape | None = None  # with none, the phase says what runs
    recomputed_shares: tuple[Tensor, Tensor] | None = None  # of the layers and of their attention; else by `recompute`
    dispatch_dtype: Tensor | None = None  # where tokens travel to their experts in a type other than `dtype`
    platform: Platform = Platform()
    cache_cut: Tensor | None = None  # chips with the same KV head that each keep a part of a sequence's cache

    @classmethod
    def whole(cls, designs: Designs) -> "Assignment":
        """All the work, on one chip."""
        one = designs["dtype"].new_ones(1)
        batch = designs.get("batch", one)
        return cls(one, one, one, one, one, batch, batch)
