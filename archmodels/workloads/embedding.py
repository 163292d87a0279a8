"""Embedding lookups alone, which start and end in HBM."""

from archmodels.dtypes import DTYPE, WEIGHT_DTYPE
from archmodels.knobs import Designs, Knob
from archmodels.workloads.knobs import BATCH, EMBEDDING_DIM, phase_knob, phase_of
from archmodels.workloads.layers import Layers, expected_distinct
from archmodels.workloads.operators import Operator, Work, Workload

TABLE_ROWS = Knob("table_rows", "rows", "Rows of the embedding table.", 1, 2**36, 1, default=10_000_000)
IDS_PER_SAMPLE = Knob("ids_per_sample", "", "Rows that each sample looks up and sums.", 1, 2**16, 1, default=32)
EMBEDDING_PHASE = phase_knob("inference", "train")


def _build(designs: Designs) -> Work:
    batch, rows, width = designs["batch"], designs["table_rows"], designs["embedding_dim"]
    lookups = batch * designs["ids_per_sample"]
    shape = Layers(designs).embedding(lookups, expected_distinct(lookups, rows), batch, width)
    operators = [Operator("embed", shape)]
    if phase_of(designs, EMBEDDING_PHASE) == "train":
        operators.append(Operator("embed_update", shape._replace(updates=1.0)))
    return Work(operators, rows * width, designs["ids_per_sample"] * width, rows * width, is_model=False)


EMBEDDING = Workload(
    "embedding",
    "Lookups in one table, summed for each sample; train also updates the rows.",
    (EMBEDDING_PHASE, BATCH, TABLE_ROWS, IDS_PER_SAMPLE, EMBEDDING_DIM, DTYPE, WEIGHT_DTYPE),
    {"batch": 2048, "embedding_dim": 128},
    _build,
)
