"""A vision tower and its projector, which turn a request's images into tokens of its prompt."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor

from archmodels.conditions import has, where_any
from archmodels.knobs import Condition, Designs, Knob
from archmodels.tensors import ceil_div, floor_div
from archmodels.workloads.assignment import Assignment
from archmodels.workloads.layers.kind import Layer, Sequences, repeated
from archmodels.workloads.mixed_precision import in_half_precision
from archmodels.workloads.model import Model
from archmodels.workloads.operators import Op, Operator
from archmodels.workloads.precision import UNQUANTIZED
from archmodels.workloads.shapes import ROUNDING

PREFIX = "vision."  # of its operators' names
MOST_TILES_A_SIDE = 4  # Llama 4's processor cuts an image into at most 16
IMAGES = Knob(
    "images",
    "",
    "Images in each request. Their tokens are added to input_tokens, or to each prompt of a trace.",
    *(0, 4096, 1),
    default=0,
    zero_is_unset=True,
)
IMAGE_SIZE = Knob(
    "image_size",
    "pixels",
    "Side of each square image, which the vision tower rounds to whole tokens or tiles.",
    *(1, 16384, 1),
    default=1024,
    counts=(where_any(IMAGES.name)._replace(of="work"),),
)


@dataclass(frozen=True, eq=False)
class Tower:
    width: int
    kinds: Layer  # from the patches to the projector, whose projections have a row for each of the `source` tokens
    patch_pixels: int  # along a side, as are the next two
    merged_patches: int  # that become one token
    image_pixels: int  # the default of `image_size`
    # An image is resized to `image_pixels`, cut into tiles of that size, or rounded to whole tokens: up to that size,
    # or with no limit either up or to the nearest.
    sizing: Literal["fixed", "tiled", "bounded", "padded", "nearest"]
    layer_norm: bool = True
    class_tokens: int = 0

    @cached_property
    def model(self) -> Model:
        """It lies on a pipeline's first stage, and is neither quantized nor trained."""
        model = Model(self.width, ((),), self.kinds, (), self.layer_norm, is_frozen=True)
        return model.quantized(lambda *_: UNQUANTIZED)

    @property
    def knobs(self) -> tuple[Knob, Knob]:
        size = replace(IMAGE_SIZE, default=self.image_pixels)
        if self.sizing == "fixed":
            cause = f"the vision tower takes several sizes, and this one scales all to {self.image_pixels}"
            size = replace(size, counts=(Condition(cause, ~has(size.name)),))
        return IMAGES, size

    def _views(self, designs: Designs) -> tuple[Tensor, Tensor]:
        """The sequences that one request's images become, and the tokens that each of those gives."""
        images, pixels, token_pixels = (
            designs[IMAGES.name],
            designs[IMAGE_SIZE.name],
            self.patch_pixels * self.merged_patches,
        )
        if self.sizing == "tiled":
            tiles = ceil_div(pixels, self.image_pixels).clamp(max=MOST_TILES_A_SIDE) ** 2
            images = images * (tiles + (tiles > 1))  # with a thumbnail of the whole
        if self.sizing in ("fixed", "tiled"):
            side = pixels.new_full((1,), self.image_pixels // token_pixels)
        elif self.sizing == "nearest":
            side = floor_div(pixels + token_pixels // 2, token_pixels).clamp(min=1)
        else:
            side = ceil_div(pixels.clamp(max=self.image_pixels) if self.sizing == "bounded" else pixels, token_pixels)
        return images, side * side

    def tokens(self, designs: Designs) -> Tensor:
        """Of one request."""
        views, each = self._views(designs)
        return views * each

    def forward(self, designs: Designs, own: Assignment, requests: Tensor) -> list[Op]:
        """A step that runs a part of a prompt takes that part of the work on its images."""
        views, tokens = self._views(designs)
        views = views * requests
        whole = torch.ceil(views - ROUNDING).clamp(min=1)
        patches = tokens * self.merged_patches**2 + self.class_tokens
        batch = [Sequences("encode", ceil_div(whole, own.context_shards), patches, source=tokens)]
        ops = self.model.forward({"dtype": in_half_precision(designs)["dtype"]}, own, batch)
        return [
            op._replace(input_gradient=0.0, weight_gradient=0.0)
            if isinstance(op, Operator)
            else op._replace(input_gradient=0.0)
            for op in repeated(ops, views / whole)
        ]


def refusing_images(cause: str) -> tuple[Knob, Knob]:
    """The knobs of a model whose tower cannot be costed."""
    return replace(IMAGES, barred=(("1", cause),)), IMAGE_SIZE
