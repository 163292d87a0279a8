"""The shipped workloads, from their published shapes."""

from archmodels.workloads.bert import bert_workload
from archmodels.workloads.decoder import Decoder, decoder_workload
from archmodels.workloads.dlrm import DLRM
from archmodels.workloads.embedding import EMBEDDING
from archmodels.workloads.one_operator import ONE_OPERATOR
from archmodels.workloads.resnet import RESNET_50

_LANGUAGE_MODELS = (
    decoder_workload(
        "llama-3-8b",
        "Meta's Llama 3 with 8 billion parameters.",
        Decoder(layers=32, width=4096, heads=32, kv_heads=8, head_dim=128, feed_forward=14336, vocabulary=128_256),
    ),
    decoder_workload(
        "llama-2-70b",
        "Meta's Llama 2 with 69 billion parameters.",
        Decoder(layers=80, width=8192, heads=64, kv_heads=8, head_dim=128, feed_forward=28672, vocabulary=32_000),
    ),
    decoder_workload(
        "mixtral-8x7b",
        "Mistral's mixture of 8 experts, 2 of them for each token.",
        Decoder(32, 4096, 32, 8, 128, feed_forward=14336, vocabulary=32_000, experts=8, experts_per_token=2),
    ),
)

WORKLOADS = {
    workload.name: workload
    for workload in (
        *ONE_OPERATOR,
        EMBEDDING,
        RESNET_50,
        bert_workload("bert-base", "BERT with 12 layers of width 768.", depth=12, width=768),
        bert_workload("bert-large", "BERT with 24 layers of width 1,024.", depth=24, width=1024),
        *_LANGUAGE_MODELS,
        DLRM,
    )
}
