"""A workload from a Hugging Face `config.json`. No weights are read, and none of the model's code runs."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from archmodels.knobs import Value
from archmodels.workloads.caches import STATE_DTYPE
from archmodels.workloads.decoder import decoder_workload
from archmodels.workloads.encoder import BERT_TOKENS, encoder_workload
from archmodels.workloads.operators import Workload
from archmodels.workloads.t5 import T5_TOKENS, t5_workload
from archmodels.workloads.vision import Tower
from explorer.importers.huggingface import encoders
from explorer.importers.huggingface.config import DEFAULTS, Config
from explorer.importers.huggingface.decoders import DECODERS
from explorer.importers.huggingface.quantization import Quantization
from explorer.importers.huggingface.towers import tower_of
from explorer.importers.huggingface.unread_keys import foreign_keys, unread_keys
from explorer.importers.imported import Imported, as_imported
from explorer.inputs.errors import InputError, refusal

Choice = TypeVar("Choice")

MAX_KEYS_SHOWN = 20
NESTED = ("text_config", "llm_config", "language_config")
# Other names of an architecture, in lower case with no marks. A vision model's is that of its language model.
VISION = {"qwen2vl": "qwen2", "qwen25vl": "qwen2", "qwen3vl": "qwen3", "qwen3vlmoe": "qwen3_moe"}
VISION |= {"glm4v": "glm4", "glm4vmoe": "glm4_moe"}
ALIASES = {
    **{re.sub(r"[\W_]", "", name): name for name in DEFAULTS},
    **{name + ending: model_type for name, model_type in VISION.items() for ending in ("", "text")},
    **dict.fromkeys(("rw", "refinedweb", "refinedwebmodel"), "falcon"),
    **{re.sub(r"[\W_]|text$", "", name): name for name in DEFAULTS if name.endswith("_text")},
    "decilm": "nemotron-nas",
    "deepseekref": "deepseek_v4",
    **dict.fromkeys(("minimaxm3", "minimaxm3sparse"), "minimax_m3_vl_text"),
    **dict.fromkeys(("step3p7", "step3p7flash", "step3p7text", "step3p5flash"), "step3p5"),
    "kimik2": "deepseek_v3",
    "phimsft": "phi",
}
CLASS_NAME = re.compile(r"(.+?)(For[A-Z]\w*|(?:LMHead|WithLMHead|Encoder|Text)?Model)")
GENERATING = ("", "ForCausalLM", "LMHeadModel", "ForConditionalGeneration", "WithLMHeadModel")
STATE_TYPES = {"float32": "fp32", "bfloat16": "bf16", "float16": "fp16"}


def config_workload(keys: Mapping[str, Any], place: str, beside: Path | None = None) -> Imported:
    notes = []
    nested = next((key for key in NESTED if isinstance(keys.get(key), dict)), None)
    is_multimodal = bool(nested) or "vision_config" in keys
    if is_multimodal:
        notes.append("only its language model is costed, and no part that reads sound, or images unless that is set.")
    outer = keys
    if nested:
        place_of_keys = f"{place}, {nested} of {keys.get('model_type', 'the model')}"
        inherited = ["tie_word_embeddings", *["model_type"] * (not keys[nested].get("architectures"))]
        keys = {key: keys[key] for key in inherited if key in keys} | keys[nested]
    model_type, ending = _architecture(keys, place_of_keys if nested else place)
    config = Config(keys, model_type, place_of_keys if nested else place)
    config.forbid_foreign("num_experts", "kv_lora_rank")
    if absent := config.defaulted_sizes():
        notes.append(f"it does not give {', '.join(absent)}, so the defaults of {model_type} are used.")
    quantized = Quantization({**keys, **outer}, model_type, place, beside)
    config.read.update(["expert_dtype"] * bool(quantized.method))
    workload = _workload(config, "" if nested else ending, quantized, place, outer if is_multimodal else None)
    if unread_keys(config):
        _read_for_every_kind_of_layer(config)
    if unread := unread_keys(config)[:MAX_KEYS_SHOWN]:
        notes.append(f"these keys are not understood for {model_type}, and change nothing here: {', '.join(unread)}.")
    return as_imported(workload, notes + quantized.notes)


def _read_for_every_kind_of_layer(config: Config) -> None:
    """A key is understood although no layer needs it, as the experts' are where all layers are dense.

    The class's own defaults have a layer of every kind.
    """
    if config.model_type in DECODERS:
        with suppress(InputError):
            DECODERS[config.model_type](replace(config, keys={}))


def _architecture(keys: Mapping[str, Any], place: str) -> tuple[str, str]:
    """Its `model_type`, and the ending of its class's name. Both must be known, since remote code borrows either."""
    classes, declared = keys.get("architectures"), keys.get("model_type")
    named = classes[0] if isinstance(classes, list) and classes else classes
    if not named and not declared:
        raise refusal(place, "has no model_type or architectures, as a Hugging Face config has, and no operators.")
    parts = CLASS_NAME.fullmatch(str(named)[:200]) if named else None
    stem, ending = parts.groups() if parts else (str(named or declared), "")
    model_type, of_declared = (
        ALIASES.get(re.sub(r"[\W_]", "", str(name).lower())) for name in (stem, declared or stem)
    )
    if model_type and of_declared:
        return model_type, ending
    shown = " ".join([f"{named!s:.80}"] * bool(named) + [f"(model_type {declared!s:.80})"] * bool(declared))
    unknown = [key for key, value in (("architectures", model_type), ("model_type", of_declared)) if not value]
    unknown = [key for key in unknown if keys.get(key)] + foreign_keys(keys)[:MAX_KEYS_SHOWN]
    raise refusal(
        place,
        f"the architecture {shown} is not supported. Keys that are not understood: {', '.join(unknown)}. "
        f"The supported architectures are: {', '.join(DEFAULTS)}. "
        "Bring another as ONNX, or through explorer.workload(module, example_inputs).",
    )


def _workload(
    config: Config, ending: str, quantized: Quantization, name: str, multimodal: Mapping[str, Any] | None
) -> Workload:
    summary = f"A Hugging Face {config.model_type} config."
    defaults: dict[str, Value] = {}

    def head(choices: Mapping[str, Choice]) -> Choice:
        if (ending or "Model") not in choices:
            raise config.unsupported(f"the head {ending}")
        return choices[ending or "Model"]

    if config.model_type in DECODERS:
        if ending not in GENERATING and config.model_type != "chatglm":  # whose ChatGLMModel generates
            # It reads a prompt, and generates nothing.
            classes = head({"Model": 0, "TextModel": 0, "ForSequenceClassification": config.labels()})
            config, defaults = replace(config, classes=classes), defaults | {"phase": "prefill"}
        model = quantized.applied(DECODERS[config.model_type](config))
        if (state_type := config.get("mamba_ssm_dtype")) not in (None, "auto") and model.is_recurrent:
            if str(state_type) not in STATE_TYPES:
                raise config.wrong("mamba_ssm_dtype", f"one of {', '.join(STATE_TYPES)}")
            defaults[STATE_DTYPE.name] = STATE_TYPES[state_type]
        tower = _tower_or_cause(multimodal, config, model.width) if multimodal else None
        return decoder_workload(name, summary, model, tower, **defaults | quantized.defaults)
    tokens = 0
    if config.model_type in ("t5", "mt5"):
        model, decoder = encoders.t5(replace(config, classes=0) if ending == "Model" else config)
        if ending in GENERATING or head({"Model": True, "EncoderModel": False}):
            return t5_workload(
                name, summary, quantized.applied(model), quantized.applied(decoder), **quantized.defaults
            )
        defaults = defaults | {"input_tokens": T5_TOKENS}
    elif config.model_type == "vit":
        model, heads, tokens = encoders.vit(config)
        model = replace(model, last=model.last + head(heads))
    else:
        model, heads = (encoders.distilbert if config.model_type == "distilbert" else encoders.bert)(config)
        model, defaults = replace(model, last=head(heads)), defaults | {"input_tokens": BERT_TOKENS}
    model = quantized.applied(model)
    return encoder_workload(name, summary, model, tokens, **_without_cache(defaults | quantized.defaults))


def _tower_or_cause(keys: Mapping[str, Any], language: Config, width: int) -> Tower | str:
    """Text is served whatever is wrong with the tower."""
    try:
        return tower_of(keys, replace(language, read=set()), width)
    except InputError as error:
        return str(error)


def _without_cache(defaults: Mapping[str, Value]) -> dict[str, Value]:
    return {name: value for name, value in defaults.items() if name != "kv_dtype"}
