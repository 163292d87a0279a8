"""Every knob under its one name, and a fingerprint of the models."""

from archmodels.families.catalog import FAMILIES
from archmodels.knobs import Knob
from archmodels.native.fingerprint import source_digest
from archmodels.presets import POOLS, SYSTEM_KNOBS, pool_knobs
from archmodels.workloads.catalog import WORKLOADS
from archmodels.workloads.graph import UNKNOWN_OPERATORS
from archmodels.workloads.knobs import phase_knob

OF_FAMILIES = {knob.name: knob for family in FAMILIES.values() for knob in family.knobs}
KNOBS: dict[str, Knob] = {
    **OF_FAMILIES,
    **{knob.name: knob for knob in SYSTEM_KNOBS},
    **{knob.name: knob for workload in WORKLOADS.values() for knob in workload.declared},
    UNKNOWN_OPERATORS.name: UNKNOWN_OPERATORS,
    "phase": phase_knob("serve", "prefill", "decode", "inference", "train"),  # each workload takes some of these
}
# Any knob of a chip or a system may be given again, for a pool beside the plain one.
OF_POOLS = {each + name: knob for each in POOLS for name, knob in pool_knobs(each, OF_FAMILIES.values()).items()}


def models_hash() -> str:
    """Changes with any model, preset or technology figure."""
    return source_digest("archmodels")
