"""A Hugging Face config's keys under one spelling, with its class's defaults and a check of each value."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.resources import files
from typing import Any

from explorer.inputs.errors import InputError, refusal

DEFAULTS: dict[str, dict[str, Any]] = tomllib.loads(
    files("explorer.importers.huggingface").joinpath("defaults.toml").read_text(encoding="utf-8")
)
SPELLINGS = {
    "hidden_size": ("n_embd", "n_embed", "d_model", "dim"),
    "num_hidden_layers": ("n_layer", "num_layers", "n_layers"),
    "num_attention_heads": ("n_head", "num_heads", "n_heads"),
    "intermediate_size": ("n_inner", "ffn_dim", "ffn_hidden_size", "d_ff", "hidden_dim"),
    "max_position_embeddings": ("n_positions",),
    "num_experts": ("num_local_experts", "n_routed_experts", "moe_num_experts"),
    "num_experts_per_tok": ("experts_per_token", "num_experts_per_token", "top_k_experts", "moe_top_k"),
    "num_key_value_heads": ("num_attention_groups",),
    "share_expert_dim": ("share_expert_dims",),
    "num_kv_heads": ("n_head_kv",),
    "head_dim": ("d_kv", "attention_head_dim"),
    "n_shared_experts": ("num_shared_experts",),
    "layer_types": ("layers_block_type",),
    "state_size": ("ssm_state_size",),
    "n_groups": ("mamba_n_groups",),
    "conv_kernel": ("mamba_d_conv",),
    "use_conv_bias": ("mamba_conv_bias",),
    "chunk_size": ("mamba_chunk_size",),
    "mamba_ssm_dtype": ("mamba_ssm_cache_dtype",),
    "num_nextn_predict_layers": ("mtp_num_hidden_layers", "num_mtp_modules", "num_mtp_layers"),
}
# Every plan is a choice of head split, stages and expert groups, so those three are bounded more tightly.
LIMITS = {"num_hidden_layers": 512, "num_decoder_layers": 512, "num_attention_heads": 1024, "num_experts": 2048}
LIMITS["depth"] = LIMITS["num_hidden_layers"]  # of a vision tower
MAX_SIZE = 2**22
OPTIONAL_PARTS = {"gemma4_text": ("num_experts",)}  # that a class knows and has no default for
CORE_SIZES = ("hidden_size", "num_hidden_layers", "num_attention_heads")


@dataclass(frozen=True)
class Config:
    keys: Mapping[str, Any]
    model_type: str
    place: str
    classes: int | None = None  # outputs of a head that replaces the logits; 0 where there is no head
    layer: int = 0
    read: set[str] = field(default_factory=set)  # the keys that have been asked for, in any layer

    def of_layer(self, number: int) -> "Config":
        return replace(self, layer=number, keys={**self.keys, **self.overrides.get(number, {})})

    def with_keys(self, **keys: Any) -> "Config":
        """As a layer sees it whose sizes have names of their own. None changes nothing."""
        return replace(self, keys={**self.keys, **{key: value for key, value in keys.items() if value is not None}})

    def within(self, key: str) -> "Config":
        """The keys of a nested object."""
        keys = self.get(key) or {}
        if not isinstance(keys, dict):
            raise self.wrong(key, "an object")
        return replace(self, keys=keys, place=f"{self.place}, {key}")

    @cached_property
    def overrides(self) -> dict[int, dict[str, Any]]:
        """`per_layer_config`: the keys that differ in each layer."""
        given = self.within("per_layer_config").keys
        if not all(number.isdecimal() and isinstance(keys, dict) for number, keys in given.items()):
            raise self.wrong("per_layer_config", "an object of keys for each layer's number")
        for number, keys in given.items():
            if int(number) >= self.size("num_hidden_layers"):
                raise refusal(self.place, f"per_layer_config names layer {number}, and the model has no such layer.")
            for key in ("skip", "hidden_size", "vocab_size", "num_hidden_layers"):
                if keys.get(key) and keys[key] != self.get(key):
                    raise self.unsupported(f"{key} in per_layer_config")
        return {int(number): keys for number, keys in given.items()}

    def entry(self, key: str, legal: Sequence[Any], otherwise: Any) -> Any:
        """This layer's, in a list or a pattern that has one for each layer."""
        entries = self.get(key) if isinstance(self.get(key), str) else self.listed(key)
        if not entries:
            return otherwise
        if self.layer >= len(entries):
            raise refusal(self.place, f"{self.spelling(key)} lists {len(entries)} layers, and the model has more.")
        if entries[self.layer] not in legal:
            raise self.unsupported(f"{self.spelling(key)} of {entries[self.layer]!s:.60}")
        return entries[self.layer]

    def spelling(self, key: str) -> str:
        return next((name for name in (key, *SPELLINGS.get(key, ())) if name in self.keys), key)

    def get(self, key: str) -> Any:
        """None where neither the file nor the class sets it."""
        self.read.update((key, *SPELLINGS.get(key, ())))
        return self.keys.get(self.spelling(key), DEFAULTS[self.model_type].get(key))

    def size(self, key: str, otherwise: int | None = None, *, least: int = 1) -> int:
        value, most = self.get(key), LIMITS.get(key, MAX_SIZE)
        if value is None and otherwise is not None:
            return otherwise
        if type(value) not in (int, float) or not least <= value <= most or value % 1:
            raise self.wrong(key, f"a whole number from {least} to the limit of {most:,}")
        return int(value)

    def flag(self, key: str, otherwise: bool = False) -> bool:
        value = self.get(key)
        if value not in (None, True, False):
            raise self.wrong(key, "true or false")
        return otherwise if value is None else bool(value)

    def listed(self, key: str) -> list[Any]:
        value = self.get(key) or []
        if not isinstance(value, list):
            raise self.wrong(key, "a list")
        return value

    def divided(self, key: str, by: str) -> int:
        whole, parts = self.size(key), self.size(by)
        if whole % parts:
            raise refusal(self.place, f"{self.spelling(by)} = {parts} does not divide {self.spelling(key)} = {whole}.")
        return whole // parts

    def labels(self) -> int:
        names = self.keys.get("id2label")
        return len(names) if isinstance(names, dict) and names else self.size("num_labels", 2, least=0)

    def forbid(self, *keys: str) -> None:
        for key in keys:
            if self.flag(key):
                raise self.unsupported(key)

    def forbid_foreign(self, *keys: str) -> None:
        """Sizes of parts that this architecture lacks. Passed over, they would leave another model to be costed."""
        for key in keys:
            if (
                key not in DEFAULTS[self.model_type]
                and self.get(key) not in (None, 0, 1)
                and key not in OPTIONAL_PARTS.get(self.model_type, ())
            ):
                owners = ", ".join(name for name, defaults in DEFAULTS.items() if key in defaults)
                raise self.unsupported(f"{self.spelling(key)}, which belongs to {owners},")

    def unsupported(self, feature: str) -> InputError:
        return refusal(self.place, f"the architecture {self.model_type} with {feature} is not supported.")

    def wrong(self, key: str, legal: str) -> InputError:
        return refusal(self.place, f"{self.spelling(key)} must be {legal}, but it is {self.get(key)!r:.60}.")

    def defaulted_sizes(self) -> list[str]:
        defaults = DEFAULTS[self.model_type]
        return [key for key in CORE_SIZES if key in defaults and self.spelling(key) not in self.keys]
