"""MLPerf's DLRM on the Criteo Terabyte tables (Naumov et al., 2019)."""

from itertools import pairwise

import torch

from archmodels.dtypes import DTYPE, WEIGHT_DTYPE
from archmodels.knobs import Designs, Knob
from archmodels.tensors import Size
from archmodels.workloads.knobs import BATCH, EMBEDDING_DIM
from archmodels.workloads.layers import BIAS_RELU, Layers, expected_distinct
from archmodels.workloads.operators import Operator, Work, Workload

TABLE_ROWS = (
    *(39_884_406, 39_043, 17_289, 7_420, 20_263, 3, 7_120, 1_543, 63, 38_532_951, 2_953_546, 403_346, 10),
    *(2_208, 11_938, 155, 4, 976, 14, 39_979_771, 25_641_295, 39_664_984, 585_935, 12_972, 108, 36),
)
DENSE_INPUTS = 13
BOTTOM_LAYERS = (512, 256)  # then one as wide as an embedding row
TOP_LAYERS = (1024, 1024, 512, 256, 1)

MAX_TABLE_ROWS = Knob(
    "max_table_rows", "rows", "Ids are hashed into at most this many rows a table; MLPerf uses 40,000,000.", 1, 2**32, 1
)


def _build(designs: Designs) -> Work:
    layers, batch, width = Layers(designs), designs["batch"], designs["embedding_dim"]
    rows = torch.minimum(batch.new_tensor(TABLE_ROWS).unsqueeze(1), designs["max_table_rows"])  # [tables, 1 or D]
    lookups, features = batch * len(TABLE_ROWS), len(TABLE_ROWS) + 1
    bottom, bottom_parameters = _perceptron("bottom", layers, batch, (DENSE_INPUTS, *BOTTOM_LAYERS, width))
    top, top_parameters = _perceptron("top", layers, batch, (width + features * (features - 1) // 2, *TOP_LAYERS))
    operators = [
        Operator("embed", layers.embedding(lookups, expected_distinct(batch, rows).sum(0), lookups, width)),
        *bottom,
        Operator("interact", layers.product(batch, features, features, width)),
        *top,
    ]
    dense, tables = bottom_parameters + top_parameters, rows.sum(0) * width
    return Work(operators, dense + tables, dense + len(TABLE_ROWS) * width, tables, lookups_overlap=True)


def _perceptron(name: str, layers: Layers, batch: Size, widths: tuple[Size, ...]) -> tuple[list[Operator], Size]:
    operators: list[Operator] = []
    parameters: Size = 0.0
    for index, (inputs, outputs) in enumerate(pairwise(widths), start=1):
        operators += [
            Operator(f"{name}{index}", layers.linear(batch, inputs, outputs)),
            Operator("relu", layers.vector(BIAS_RELU, batch, outputs), follows_producer=True),
        ]
        parameters = parameters + (inputs + 1) * outputs
    return operators, parameters


DLRM = Workload(
    "dlrm",
    "MLPerf's recommendation model: 26 Criteo tables and two perceptrons.",
    (BATCH, EMBEDDING_DIM, MAX_TABLE_ROWS, DTYPE, WEIGHT_DTYPE),
    {"batch": 2048, "embedding_dim": 128, "max_table_rows": 10_000_000},
    _build,
)
