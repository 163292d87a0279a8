"""Embedding lookups alone, which start and end in HBM."""

from archmodels.dtypes import DTYPE, WEIGHT_DTYPE
from archmodels.knobs import Designs
from archmodels.workloads.knobs import BATCH, EMBEDDING_DIM
from archmodels.workloads.operators import Work, Workload
from archmodels.workloads.sparse.features import IDS_PER_SAMPLE, TABLE_ROWS, TABLES, TRACE, ZIPF_EXPONENT, Features
from archmodels.workloads.sparse.lookups import Stack, look_up, stacks_of, table_parameters


def _build(designs: Designs, features: Features | None = None) -> Work:
    if features:
        stacks = stacks_of(features, designs)
    else:
        stacks = [Stack([0], designs["table_rows"][None], designs["ids_per_sample"][None], designs["embedding_dim"])]
    operators = look_up(stacks, designs)
    parameters, active_parameters = table_parameters(stacks)
    return Work(operators, parameters, active_parameters, parameters, is_model=False)


EMBEDDING = Workload(
    "embedding",
    "Lookups in embedding tables, summed for each sample; train also updates the rows.",
    (
        *(BATCH, TRACE, TABLES, TABLE_ROWS, IDS_PER_SAMPLE, EMBEDDING_DIM, ZIPF_EXPONENT),
        *(DTYPE, WEIGHT_DTYPE),
    ),
    {"batch": 2048, "embedding_dim": 128},
    _build,
)
