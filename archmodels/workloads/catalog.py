"""The shipped workloads, by name."""

from archmodels.workloads.collectives import COLLECTIVES
from archmodels.workloads.decoder import decoder_workload
from archmodels.workloads.dlrm import DLRM
from archmodels.workloads.embedding import EMBEDDING
from archmodels.workloads.encoder import bert_workload
from archmodels.workloads.language_models import LANGUAGE_MODELS
from archmodels.workloads.one_operator import ONE_OPERATOR
from archmodels.workloads.resnet import RESNET_50
from archmodels.workloads.training import trainable
from archmodels.workloads.video import WAN

_COMPUTING = (
    *(decoder_workload(name, model.summary, model.model, **model.defaults) for name, model in LANGUAGE_MODELS.items()),
    bert_workload("bert-base", "BERT with 12 layers of width 768.", depth=12, width=768),
    bert_workload("bert-large", "BERT with 24 layers of width 1,024.", depth=24, width=1024),
    RESNET_50,
    WAN,
    DLRM,
    EMBEDDING,
    *ONE_OPERATOR,
)

WORKLOADS = {workload.name: workload for workload in (*map(trainable, _COMPUTING), *COLLECTIVES)}
