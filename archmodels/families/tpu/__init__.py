"""Google's TPU: weight-stationary MXUs behind software-managed memories, and SparseCores beside them."""

from archmodels.families import common
from archmodels.families.family import Family
from archmodels.families.tpu import chip, dma, sparse_core, tensor_core
from archmodels.networks.fabric import torus
from archmodels.workloads.operators import Attention, Embedding, Gemm, Vector

TPU = Family(
    name="tpu",
    knobs=(*chip.KNOBS, *common.HBM_KNOBS, *common.CHIP_KNOBS, *common.SYSTEM_KNOBS),
    coefficients=(*chip.COEFFICIENTS, *common.HBM_COEFFICIENTS, *common.COEFFICIENTS),
    components=chip.components,
    capacity_bytes=lambda designs: common.hbm_of(designs).capacity_bytes,
    arithmetic=chip.arithmetic,
    resources=chip.resources,
    place=dma.place,
    kernels={
        Gemm: tensor_core.GEMM,
        Attention: tensor_core.ATTENTION,
        Vector: tensor_core.VECTOR,
        Embedding: sparse_core.EMBEDDING,
    },
    fabric=lambda designs, chips: torus(
        chips, designs["ici_links"], common.link_payload_bytes_per_s(designs), designs["hop_s"]
    ),
    schedule=sparse_core.schedule,
)
