"""Wan 2.1's video diffusion transformer (Wan Team, 2025), without its text encoder and its autoencoder."""

from dataclasses import dataclass

from archmodels.dtypes import DTYPE
from archmodels.knobs import Designs, Knob
from archmodels.workloads.assignment import Assignment
from archmodels.workloads.context import forward_in_context
from archmodels.workloads.groups import Weight, vectors
from archmodels.workloads.knobs import BATCH
from archmodels.workloads.layers.attention import CrossAttention, OutputProjection, gqa
from archmodels.workloads.layers.ends import EndNorm, Projection
from archmodels.workloads.layers.feed_forward import Mlp
from archmodels.workloads.layers.kind import LayerKind, Sequences, Shard
from archmodels.workloads.layers.plain import Elementwise
from archmodels.workloads.layers.residual import residual_layer
from archmodels.workloads.model import Model, with_operators
from archmodels.workloads.operators import Op, Operator, Work, Workload
from archmodels.workloads.shapes import BIAS, RMS_NORM

# From the published config of Wan2.1-T2V-14B, and the defaults of its sampler.
WIDTH, HIDDEN, HEADS, HEAD_DIM, DEPTH = 5120, 13824, 40, 128, 40
TEXT_TOKENS, TEXT_WIDTH, TIME_WIDTH = 512, 4096, 256
# The autoencoder keeps the first frame, then makes 16 channels of each 4 x 8 x 8 pixels. A token is 2 x 2 of those.
TOKEN_FRAMES, TOKEN_PIXELS, TOKEN_ELEMENTS = 4, 16, 64
STEPS, GUIDED_PASSES = 50, 2  # guidance runs each step with the prompt and without it

KNOBS = (
    BATCH,
    Knob("frames", "", "Frames of a video.", 1, 4097, TOKEN_FRAMES, default=81),
    Knob("frame_height", "pixels", "Height of a frame.", TOKEN_PIXELS, 4096, TOKEN_PIXELS, default=720),
    Knob("frame_width", "pixels", "Width of a frame.", TOKEN_PIXELS, 4096, TOKEN_PIXELS, default=1280),
    DTYPE,
)


@dataclass(frozen=True)
class Modulation(LayerKind):
    """Learned offsets to the vectors that each sample's timestep gives. Norms and residuals apply them as their own."""

    count: int  # beside the norms' scales

    def weights(self, model: Model) -> list[Weight]:
        return [vectors(self.count * model.width)]

    def operators(self, shard: Shard) -> list[Op]:
        return [Operator("modulation", shard.vector(BIAS, shard.output_rows, self.count * shard.width), reads=())]


def _model() -> Model:
    attention = gqa(HEADS, HEADS, HEAD_DIM, qkv_bias=True, out_bias=True, qk_norm="all")
    to_text = (
        CrossAttention(HEADS, HEAD_DIM),
        # With two scales, the three biases of the projections, and the bias of the branch's own norm.
        Elementwise("cross_qk_norm", RMS_NORM, HEAD_DIM, parameters=6 * WIDTH, heads=HEADS),
        OutputProjection(HEADS, HEAD_DIM, True, "cross_out", "cross_attn.o_proj"),
    )
    layer = (Modulation(4), *residual_layer(attention, to_text, (Mlp(HIDDEN, "gelu", bias=True),)))
    first = (
        Projection("text_in", TEXT_WIDTH, WIDTH, of_source=True, activates=True),
        Projection("text_out", WIDTH, WIDTH, of_source=True),
        Projection("time_in", TIME_WIDTH, WIDTH, activates=True),
        Projection("time_out", WIDTH, WIDTH, activates=True),
        Projection("time_modulation", WIDTH, 6 * WIDTH),
        Projection("patches", TOKEN_ELEMENTS, WIDTH, every_token=True),
    )
    last = (Modulation(1), EndNorm("final_norm"), Projection("head", WIDTH, TOKEN_ELEMENTS, every_token=True))
    return Model(WIDTH, (layer,) * DEPTH, first, last, layer_norm=True, norm_bias=False)


_MODEL = _model()


def _build(designs: Designs, own: Assignment) -> Work:
    batch, text = designs["batch"], designs["batch"].new_full((1,), TEXT_TOKENS)
    latent_frames = (designs["frames"] - 1) / TOKEN_FRAMES + 1
    tokens = latent_frames * designs["frame_height"] * designs["frame_width"] / TOKEN_PIXELS**2
    ops = _MODEL.forward(designs, own, [Sequences("encode", batch, text)], only=CrossAttention)
    ops += forward_in_context(_MODEL, designs, own, [Sequences("encode", batch, tokens, source=text)])
    return with_operators(_MODEL.outline, ops, pass_tokens=tokens, context_tokens=tokens)


WAN = Workload(
    "wan-2.1-14b",
    f"Wan 2.1's text-to-video transformer. A sample is one video: {STEPS} denoising steps with guidance.",
    KNOBS,
    {"passes": STEPS * GUIDED_PASSES},
    _build,
)
