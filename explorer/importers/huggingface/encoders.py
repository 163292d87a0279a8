"""The shapes of BERT, ViT and T5, with the heads that their classes add."""

from dataclasses import replace

from archmodels.workloads.encoder import bert_stem, encoder_layer
from archmodels.workloads.layers.attention import CrossAttention, OutputProjection, gqa
from archmodels.workloads.layers.ends import EndNorm, Patches, Projection, TokenEmbedding, Vectors, decoder_ends
from archmodels.workloads.layers.kind import Layer
from archmodels.workloads.layers.residual import residual_layer
from archmodels.workloads.model import Model
from explorer.importers.huggingface.config import MAX_SIZE, Config
from explorer.importers.huggingface.parts import mlp
from explorer.inputs.errors import refusal


def _encoder(config: Config, first: Layer, last: Layer = (), qkv_bias: bool = True) -> Model:
    config.forbid("is_decoder", "add_cross_attention")
    config.divided("hidden_size", "num_attention_heads")
    width, heads, hidden = map(config.size, ("hidden_size", "num_attention_heads", "intermediate_size"))
    layers = (encoder_layer(width, heads, hidden, qkv_bias),) * config.size("num_hidden_layers")
    return Model(width, layers, first, last, layer_norm=True)


def bert(config: Config) -> tuple[Model, dict[str, Layer]]:
    """With its heads, by the ending of their class's name."""
    if config.get("position_embedding_type") not in (None, "absolute"):
        raise config.unsupported(f"position_embedding_type {config.get('position_embedding_type')}")
    width, vocabulary, labels = config.size("hidden_size"), config.size("vocab_size"), max(config.labels(), 1)
    positions = config.size("max_position_embeddings") + config.size("type_vocab_size", least=0)
    pooler, next_sentence = Projection("pooler", width, width), Projection("next_sentence", width, 2)
    masked = (
        Projection("transform", width, width, every_token=True),
        EndNorm("transform_norm"),
        Projection("logits", width, vocabulary, every_token=True, is_tied=config.flag("tie_word_embeddings")),
    )
    return _encoder(config, bert_stem(width, vocabulary, positions)), {
        "Model": (pooler,),
        "ForMaskedLM": masked,
        "ForPreTraining": (*masked, pooler, next_sentence),
        "ForNextSentencePrediction": (pooler, next_sentence),
        "ForSequenceClassification": (pooler, Projection("classifier", width, labels)),
        "ForMultipleChoice": (pooler, Projection("classifier", width, 1)),
        "ForTokenClassification": (Projection("classifier", width, labels, every_token=True),),
        "ForQuestionAnswering": (Projection("span", width, labels, every_token=True),),
    }


def distilbert(config: Config) -> tuple[Model, dict[str, Layer]]:
    """BERT with no segments and no pooler, but for the one in its classifiers."""
    model, heads = bert(config.with_keys(type_vocab_size=0))
    stem = (replace(kind, lookups=2) if isinstance(kind, TokenEmbedding) else kind for kind in model.first)
    return replace(model, first=tuple(stem)), heads | {"Model": ()}


def vit(config: Config) -> tuple[Model, dict[str, Layer], int]:
    """With its heads, and its tokens."""
    (rows, columns), (tall, wide) = _pair(config, "image_size"), _pair(config, "patch_size")
    patches, width = (rows // tall) * (columns // wide), config.size("hidden_size")
    if not 0 < patches <= MAX_SIZE:
        raise refusal(config.place, f"image_size and patch_size give {patches:,} patches, not 1 to {MAX_SIZE:,}.")
    stem = Patches(patches, tall * wide * config.size("num_channels"))
    heads: dict[str, Layer] = {
        "Model": (Projection("pooler", width, config.size("pooler_output_size", width)),),
        "ForImageClassification": (Projection("classifier", width, config.labels()),) if config.labels() else (),
    }
    return _encoder(config, (stem,), (EndNorm("final_norm"),), config.flag("qkv_bias", True)), heads, patches + 1


def _pair(config: Config, key: str) -> tuple[int, int]:
    given = config.get(key)
    sides = given if isinstance(given, list) and len(given) == 2 else (given, given)
    first, second = (Config({key: side}, config.model_type, config.place).size(key) for side in sides)
    return first, second


def t5(config: Config) -> tuple[Model, Model]:
    """Its encoder and decoder, which have one embedding table."""
    heads, head_dim, width, vocabulary = map(
        config.size, ("num_attention_heads", "head_dim", "hidden_size", "vocab_size")
    )
    depth, named = config.size("num_hidden_layers"), str(config.get("feed_forward_proj"))
    feed_forward = mlp(
        config, activation="swiglu" if named.startswith("gated-") else "relu" if named == "relu" else "gelu"
    )
    attention, bias = (
        gqa(heads, heads, head_dim, rotary=False),
        Vectors(config.size("relative_attention_num_buckets") * heads),
    )
    first = (TokenEmbedding(vocabulary, width), bias)
    encoder = Model(width, (residual_layer(attention, feed_forward),) * depth, first, (EndNorm("final_norm"),))
    cross = CrossAttention(heads, head_dim), OutputProjection(heads, head_dim, False, "cross_out", "cross_attn.o_proj")
    layers = (residual_layer(attention, cross, feed_forward),) * config.size("num_decoder_layers", depth)
    _, last = decoder_ends(width, vocabulary, tied=config.flag("tie_word_embeddings"), classes=config.classes)
    return encoder, Model(width, layers, (TokenEmbedding(vocabulary, width, is_tied=True), bias), last)
