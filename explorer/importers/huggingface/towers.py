"""The vision tower and projector of a multimodal config. Defaults are those of the transformers classes."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from archmodels.workloads.layers.attention import OutputProjection, QkNorm, QkvProjection, SelfAttention
from archmodels.workloads.layers.ends import EndNorm, Projection, Vectors
from archmodels.workloads.layers.feed_forward import Mlp
from archmodels.workloads.layers.kind import Layer
from archmodels.workloads.layers.residual import residual_layer
from archmodels.workloads.vision import IMAGE_SIZE, Tower
from explorer.importers.huggingface.config import Config
from explorer.inputs.errors import refusal

COLOURS = 3
ANY_SIZE = int(IMAGE_SIZE.default or 0)
NORM = EndNorm("end_norm")
GEMMA_4_SIDE = 16  # tokens: the largest square within its usual budget of 280


def tower_of(keys: Mapping[str, Any], language: Config, text_width: int) -> Tower:
    """Raises InputError, with the cause, where it cannot be modelled."""
    outer = replace(language, keys=keys, place="the config")
    if (model_type := str(keys.get("model_type"))) not in TOWERS:
        raise refusal("", f"the vision tower of {model_type[:80]} is not modelled. Those of {', '.join(TOWERS)} are.")
    if not outer.within("vision_config").keys:
        raise refusal("", f"this {model_type} config has no vision_config, which gives the sizes of its vision tower.")
    return TOWERS[model_type](outer, text_width)


def _vision(outer: Config, **defaults: Any) -> Config:
    config = outer.within("vision_config")
    given = {key: value for key, value in config.keys.items() if value is not None}
    return replace(config, keys=defaults | given, place="vision_config")


def _sizes(width: int, hidden: int, depth: int, heads: int, patch: int) -> dict[str, int]:
    names = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "patch_size")
    return dict(zip(names, (width, hidden, depth, heads, patch), strict=True))


def _layers(
    config: Config, activation: Literal["gelu", "swiglu"], *, bias: bool, rotary: bool = True, head_dim: int = 0,
    qk_norm: QkNorm = "", norms: int = 0, windows: Sequence[int] = (),
) -> Layer:  # fmt: skip
    """`windows` has the patches that each layer attends to, with 0 for all."""
    heads, head_dim = (
        config.size("num_attention_heads"),
        head_dim or config.divided("hidden_size", "num_attention_heads"),
    )
    mlp = (Mlp(config.size("intermediate_size"), activation, bias),)

    def layer(window: int) -> Layer:
        attention = (
            QkvProjection(heads, heads, head_dim, bias, rotary, qk_norm, head_dim),
            SelfAttention(heads, heads, head_dim, chunk=window, owns_cache=False),
            OutputProjection(heads, head_dim, bias),
        )
        return residual_layer(attention, mlp, norms=norms)

    return tuple(kind for window in windows or [0] * config.size("num_hidden_layers") for kind in layer(window))


def _stem(config: Config, *, bias: bool, positions: int = 0, frames: int = 1) -> Layer:
    width, elements = config.size("hidden_size"), COLOURS * frames * config.size("patch_size") ** 2
    return Projection("patches", elements, width, every_token=True, bias=bias), Vectors(positions * width)


def _projector(*widths: int, bias: bool, name: str = "projector") -> Layer:
    """With an activation between each two matrices."""
    last = len(widths) - 1
    return tuple(
        Projection(f"{name}_{n}", widths[n - 1], widths[n], bias=bias, of_source=True, activates=n < last)
        for n in range(1, last + 1)
    )


def _tower(config: Config, kinds: Layer, merged: int, pixels: int, sizing: Any, **fields: Any) -> Tower:
    patch = config.size("patch_size")
    if pixels < patch * merged:
        raise config.wrong("image_size", f"at least one token of {patch * merged} pixels")
    return Tower(config.size("hidden_size"), kinds, patch, merged, pixels, sizing, **fields)


def _patches(config: Config) -> int:
    return (config.size("image_size") // config.size("patch_size")) ** 2


def _in_qwens_words(outer: Config, depth: int, num_heads: int = 16, **defaults: Any) -> tuple[Config, int, int]:
    """With the patches along a token's side, and the frames in a patch, which a still image fills with copies."""
    config = _vision(outer, depth=depth, num_heads=num_heads, spatial_merge_size=2, temporal_patch_size=2, **defaults)
    config = config.with_keys(num_hidden_layers=config.size("depth"))
    return config, config.size("spatial_merge_size"), config.size("temporal_patch_size")


def _merger(config: Config, merged: int, text_width: int, bias: bool = True) -> Layer:
    joined = config.size("hidden_size") * merged**2
    return _projector(joined, joined, text_width, bias=bias)


def _qwen2(outer: Config, text_width: int) -> Tower:
    config, merged, frames = _in_qwens_words(outer, 32, embed_dim=1280, mlp_ratio=4, patch_size=14)
    width = config.size("embed_dim")
    config = config.with_keys(hidden_size=width, intermediate_size=width * config.size("mlp_ratio"))
    body = (*_stem(config, bias=False, frames=frames), *_layers(config, "gelu", bias=True), NORM)
    return _tower(config, body + _merger(config, merged, text_width), merged, ANY_SIZE, "nearest")


def _qwen2_5(outer: Config, text_width: int) -> Tower:
    sizes = {"hidden_size": 3584, "intermediate_size": 3420, "patch_size": 14, "window_size": 112}
    config, merged, frames = _in_qwens_words(outer, 32, fullatt_block_indexes=[7, 15, 23, 31], **sizes)
    window, full = (
        (config.size("window_size") // config.size("patch_size")) ** 2,
        config.listed("fullatt_block_indexes"),
    )
    layers = _layers(
        config, "swiglu", bias=True, windows=[window * (n not in full) for n in range(config.size("depth"))]
    )
    kinds = (*_stem(config, bias=False, frames=frames), *layers, NORM, *_merger(config, merged, text_width))
    return _tower(config, kinds, merged, ANY_SIZE, "nearest", layer_norm=False)


def _qwen3(deepstack: list[int], outer: Config, text_width: int) -> Tower:
    """DeepStack gives some inner layers a merger too, whose result is added to the same tokens."""
    sizes = {"hidden_size": 1152, "intermediate_size": 4304, "patch_size": 16, "num_position_embeddings": 2304}
    config, merged, frames = _in_qwens_words(outer, 27, deepstack_visual_indexes=deepstack, **sizes)
    inner = len(config.listed("deepstack_visual_indexes")[: config.size("depth")])
    kinds = (
        *_stem(config, bias=True, positions=config.size("num_position_embeddings"), frames=frames),
        *_layers(config, "gelu", bias=True),
        *(NORM, *_merger(config, merged, text_width)) * (1 + inner),
        Vectors(inner * 2 * config.size("hidden_size") * (merged**2 - 1)),  # their norms span the joined patches
    )
    return _tower(config, kinds, merged, ANY_SIZE, "nearest")


def _glm4v(outer: Config, text_width: int) -> Tower:
    sizes = {"hidden_size": 1536, "intermediate_size": 13696, "patch_size": 14, "image_size": 336}
    config, merged, frames = _in_qwens_words(outer, 24, 12, attention_bias=False, **sizes)
    config.forbid("attention_bias")
    hidden = config.size("intermediate_size")
    kinds = (
        *(*_stem(config, bias=True, positions=_patches(config), frames=frames), NORM),
        *(*_layers(config.with_keys(intermediate_size=text_width), "swiglu", bias=False), NORM),
        *_projector(config.size("hidden_size") * merged**2, text_width, bias=True, name="downsample"),
        *(*_projector(text_width, text_width, hidden, text_width, bias=False), Vectors(2 * text_width)),
        *_projector(text_width, hidden, bias=False, name="projector_gate"),
    )
    return _tower(config, kinds, merged, ANY_SIZE, "nearest", layer_norm=False)


def _siglip(outer: Config) -> Tower:
    config = _vision(outer, **_sizes(768, 3072, 12, 12, 16), image_size=224)
    stem, layers = (
        _stem(config, bias=True, positions=_patches(config)),
        _layers(config, "gelu", bias=True, rotary=False),
    )
    return _tower(config, (*stem, *layers, NORM), 1, config.size("image_size"), "fixed")


def _with_class_token(config: Config, *, rotary: bool) -> Layer:
    stem = _stem(config, bias=False, positions=_patches(config) + 2)  # the token itself, and its position
    return *stem, NORM, *_layers(config, "gelu", bias=True, rotary=rotary), NORM


def _clip(outer: Config) -> Tower:
    if outer.get("vision_feature_select_strategy") not in (None, "default"):
        raise outer.wrong("vision_feature_select_strategy", "default")
    config = _vision(outer, **_sizes(768, 3072, 12, 12, 32), image_size=224)
    return _tower(
        config, _with_class_token(config, rotary=False), 1, config.size("image_size"), "fixed", class_tokens=1
    )


def _pixtral(outer: Config, merged: int = 1) -> Tower:
    config = _vision(outer, **_sizes(1024, 4096, 24, 16, 16), image_size=1024)
    kinds = (*_stem(config, bias=False), NORM, *_layers(config, "swiglu", bias=False))
    return _tower(config, kinds, merged, config.size("image_size"), "bounded", layer_norm=False)


def _features(outer: Config, tower: Tower) -> int:
    """The outputs of several layers may be joined."""
    layers = outer.get("vision_feature_layer")
    return tower.width * (len(layers) if isinstance(layers, list) and layers else 1)


def _llava(outer: Config, text_width: int) -> Tower:
    encoders: dict[str, Callable[[Config], Tower]]
    encoders = {"clip_vision_model": _clip, "siglip_vision_model": _siglip, "pixtral": _pixtral}
    config = _vision(outer, model_type="clip_vision_model")
    if str(config.get("model_type")) not in encoders:
        raise config.wrong("model_type", f"one of {', '.join(encoders)}")
    tower, bias = encoders[config.get("model_type")](outer), outer.flag("multimodal_projector_bias", True)
    return replace(tower, kinds=tower.kinds + _projector(_features(outer, tower), text_width, text_width, bias=bias))


def _mistral3(outer: Config, text_width: int) -> Tower:
    tower = _pixtral(outer, outer.size("spatial_merge_size", 2))
    merge = _projector(tower.width * tower.merged_patches**2, tower.width, bias=False, name="merge")
    projector = _projector(
        _features(outer, tower), text_width, text_width, bias=outer.flag("multimodal_projector_bias")
    )
    return replace(tower, kinds=(*tower.kinds, NORM, *merge, *projector))


def _gemma3(outer: Config, text_width: int) -> Tower:
    tower, side = _siglip(outer), math.isqrt(outer.size("mm_tokens_per_image", 256))
    merged, left = divmod(tower.image_pixels // tower.patch_pixels, side)
    if left or not merged:
        raise outer.wrong("mm_tokens_per_image", "a square whose side divides that of the patches")
    kinds = (*tower.kinds, Vectors(tower.width), *_projector(tower.width, text_width, bias=False))
    return replace(tower, kinds=kinds, merged_patches=merged)


def _gemma4(outer: Config, text_width: int) -> Tower:
    config = _vision(outer, **_sizes(768, 3072, 16, 12, 16), head_dim=64, num_key_value_heads=12)
    if config.size("num_key_value_heads") != config.size("num_attention_heads"):
        raise config.wrong("num_key_value_heads", "as many as num_attention_heads")
    kinds = (
        *_stem(config, bias=False, positions=2 * config.size("position_embedding_size", 10240)),
        *_layers(config, "swiglu", bias=False, head_dim=config.size("head_dim"), qk_norm="head", norms=4),
        *_projector(config.size("hidden_size"), text_width, bias=False),
    )
    merged = config.size("pooling_kernel_size", 3)
    return _tower(config, kinds, merged, GEMMA_4_SIDE * merged * config.size("patch_size"), "nearest", layer_norm=False)


def _llama4(outer: Config, text_width: int) -> Tower:
    config = _vision(outer, **_sizes(768, 5632, 34, 16, 14), image_size=448, pixel_shuffle_ratio=0.5)
    if config.get("pixel_shuffle_ratio") != 0.5:
        raise config.wrong("pixel_shuffle_ratio", "0.5")
    inner = (config.size(f"projector_{end}_dim", 4096) for end in ("input", "output"))
    projector = _projector(config.size("intermediate_size"), *inner, text_width, bias=False)
    kinds = _with_class_token(config, rotary=True) + projector
    return _tower(config, kinds, 2, config.size("image_size"), "tiled", class_tokens=1)


def _moonvit(outer: Config, text_width: int) -> Tower:
    """Kimi's. Its own code spells the sizes with vt_, and transformers does not."""
    sizes = _sizes(1152, 4304, 27, 16, 14)
    config = _vision(outer, **sizes, merge_kernel_size=[2, 2], norm_type="layernorm", mm_projector_type="patchmerger")
    config = config.with_keys(**{name: config.get(f"vt_{name}") for name in sizes})
    for key, known in (
        ("merge_kernel_size", ([2, 2],)),
        ("norm_type", ("layernorm", "rmsnorm")),
        ("mm_projector_type", ("patchmerger", "patchmergerv2")),
        ("mlp_type", (None, "mlp2")),
        ("attn_bias", (None, config.flag("linear_bias", True))),
    ):
        if config.get(key) not in known:
            raise config.wrong(key, " or ".join(str(each) for each in known if each is not None))
    grid = (config.size(f"init_pos_emb_{x}", config.size(f"pos_emb_{x}", 64)) for x in ("height", "width"))
    head_dim = config.divided("qkv_hidden_size", "num_attention_heads") if config.get("qkv_hidden_size") else 0
    is_first = config.get("mm_projector_type") == "patchmerger"
    kinds = (
        *_stem(config, bias=config.flag("patch_embed_proj_bias", True), positions=math.prod(grid)),
        *(*_layers(config, "gelu", bias=config.flag("linear_bias", True), head_dim=head_dim), NORM),
        *_merger(config, 2, text_width, bias=is_first),
        Vectors(2 * config.size("hidden_size") if is_first else text_width),  # a norm before it, or after
    )
    return _tower(config, kinds, 2, ANY_SIZE, "padded", layer_norm=config.get("norm_type") == "layernorm")


TOWERS: dict[str, Callable[[Config, int], Tower]] = {
    "qwen2_vl": _qwen2,
    "qwen2_5_vl": _qwen2_5,
    **dict.fromkeys(("qwen3_vl", "qwen3_vl_moe"), partial(_qwen3, [8, 16, 24])),
    **dict.fromkeys(("qwen3_5", "qwen3_5_moe"), partial(_qwen3, [])),
    **dict.fromkeys(("glm4v", "glm4v_moe"), _glm4v),
    "gemma3": _gemma3,
    "gemma4": _gemma4,
    "llava": _llava,
    "mistral3": _mistral3,
    "llama4": _llama4,
    **dict.fromkeys(("kimi_vl", "kimi_k25", "kimi_k3"), _moonvit),
}
