"""The Vision Transformer (Dosovitskiy et al., 2020): an encoder over an image's patches and one class token."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch

from archmodels.dtypes import DTYPE
from archmodels.knobs import Designs, Value
from archmodels.workloads.bert import Projection, encoder_work, head_operators
from archmodels.workloads.blocks import Blocks, Tokens
from archmodels.workloads.knobs import BATCH
from archmodels.workloads.layers import BIAS_RESIDUAL
from archmodels.workloads.operators import Operator, Work, Workload
from archmodels.workloads.transformer import Transformer


def vit_workload(
    name: str, summary: str, model: Transformer, patch_elements: int, head: Sequence[Projection], **defaults: Value
) -> Workload:
    """The model has a position for each patch, and one for the class token."""
    stem = (patch_elements + 2) * model.width  # with its bias, and the class token
    model = replace(model, other_parameters=stem + sum(projection.parameters(model.width) for projection in head))
    return Workload(name, summary, (BATCH, DTYPE), defaults, partial(_build, model, patch_elements, head))


def _build(model: Transformer, patch_elements: int, head: Sequence[Projection], designs: Designs) -> Work:
    length = torch.full_like(designs["batch"][:1], model.positions)
    blocks = Blocks(model, designs, Tokens(length, length, causal=False, cached=False))
    patches = blocks.batch * (model.positions - 1)
    stem = [
        Operator("patches", blocks.linear("embed", patches, patch_elements, model.width)),
        Operator("positions", blocks.layers.vector(BIAS_RESIDUAL, patches, model.width), follows_producer=True),
    ]
    return encoder_work(blocks, stem, [blocks.norm("final_norm", blocks.rows), *head_operators(blocks, head)])
