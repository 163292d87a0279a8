"""A preset's or a workload's knobs in groups, and which of them an architect usually sweeps."""

from archmodels.families.catalog import FAMILIES
from archmodels.knobs import Knob
from archmodels.networks import knobs as network_knobs
from archmodels.physical import cache_tiers, ownership
from archmodels.presets import Preset
from archmodels.workloads.operators import Workload
from explorer.catalog.shipped import Listing

GROUPS = (
    "Compute",
    "On-chip memory",
    "DRAM",
    "Links",
    "Technology",
    "System",
    "KV cache",
    "Network",
    "Money",
    "Workload",
)

# A chip's and a workload's knobs are shown unless they are named here, and a system's only if they are named below.
DETAILS = {
    *("bottom_width_3", "bottom_width_4", "top_width_5", "top_width_6", "top_width_7", "top_width_8"),
    *("mxu_weight_buffers", "sparse_simd_width", "sparse_requests_in_flight", "mem_banks", "unified_buffer_kib"),
    *("accepted_length", "lora_targets"),
    *("acceptance", "kv_sharding", "attention_scores", "optimizer_sharding", "pipeline_interleave"),
    *("mxu_macs_per_cell", "int8_speedup", "fp8_speedup", "fp4_speedup", "io_dies", "io_process_nm", "die_link_gbps"),
}
OF_SYSTEMS = {
    *("chips", "tensor_parallel", "pipeline_parallel", "expert_parallel", "topology", "software"),
    *(knob.name for knob in cache_tiers.SIZES),
}


def group_of(knob: Knob, owner: Preset | Workload) -> str:
    if not isinstance(owner, Preset):
        return "Workload"
    if knob not in owner.family.knobs:
        if knob.name in OF_SYSTEMS:
            return "System"
        if knob in cache_tiers.KNOBS:
            return "KV cache"
        return "Network" if knob in network_knobs.KNOBS else "Money" if knob in ownership.KNOBS else "System"
    if knob.name.startswith(("hbm_", "dram_", "memory_kind")):
        return "DRAM"
    if knob.name.endswith("_speedup"):
        return "Compute"
    if knob.name in (owner.family.links_knob, "link_gbps"):
        return "Links"
    if knob.unit in ("KiB", "MiB", "B/cycle") or knob.name.startswith("mem_"):
        return "On-chip memory"
    owners = sum(knob.name in {own.name for own in family.knobs} for family in FAMILIES.values())
    return "Technology" if owners > 1 else "Compute"


def is_usually_swept(knob: Knob, owner: Preset | Workload) -> bool:
    if isinstance(owner, Preset) and knob not in owner.family.knobs:
        return knob.name in OF_SYSTEMS
    of_other_memory = "dram_" if owner.values.get("memory_kind", "hbm") == "hbm" else "hbm_"
    return not (knob.name in DETAILS or knob.unit == "B/cycle" or knob.name.startswith(of_other_memory))


def listing_of(owner: Preset | Workload) -> Listing:
    knobs = []
    for knob in owner.knobs.values():
        number, has_range = int if knob.kind == "int" else float, not (knob.choices or knob.path)
        knobs.append(
            {
                "name": knob.name,
                "unit": knob.unit,
                "value": owner.values.get(knob.name, owner.values.get(knob.follows or "")),
                "min": number(knob.low) if has_range else None,
                "max": number(knob.high) if has_range else None,
                "step": knob.step,
                "choices": list(knob.choices) or None,
                "follows": knob.follows,
                "legal": knob.legal,
                "meaning": knob.explained,
                "group": group_of(knob, owner),
            }
        )
    usual = [name for name, knob in owner.knobs.items() if is_usually_swept(knob, owner)]
    return Listing(owner.name, owner.summary, knobs, usual, list(GROUPS))
