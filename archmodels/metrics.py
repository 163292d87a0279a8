"""The result columns, and the words of `reason` and `bottleneck` that all families share."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from archmodels.formats import FORMATS


class Reason(NamedTuple):
    meaning: str
    unit: str  # of `needed` and `available`


LIMITED_TIMES = ("tpot", "ttft", "tpot_p99", "ttft_p99")  # each has a column, a knob that limits it, and a reason
SHARED_REASONS = {
    "reticle": Reason("a die is larger than the lithography reticle", "mm2"),
    "die_edge": Reason("memories and links need more edge than the die has", "mm"),
    "interposer": Reason("dies and HBM stacks outgrow the largest package", "mm2"),
    "dies": Reason("there are more compute dies than SMs", "dies"),
    "stacked_area": Reason("stacked DRAM needs more area than the compute dies have", "mm2"),
    "year": Reason("a node, memory, interposer or lane rate cannot be bought until a later year", "year"),
    "clock": Reason("the clock is out of reach at the highest voltage", "GHz"),
    "power_density": Reason("peak power is too dense to cool", "W/mm2"),
    "package_power": Reason("peak power is more than the cooling carries from one package", "W"),
    "rack_power": Reason("the chips that must share a rack draw more than its cooling carries", "W"),
    "power_cap": Reason("the chip draws more than its cap when it does nothing", "W"),
    "hbm_pin_rate": Reason("hbm_pin_gbps is above the top rate of hbm_generation", "Gb/s"),
    "hbm_stack_size": Reason("hbm_stack_gib is above the largest stack of hbm_generation", "GiB"),
    "dram_pin_rate": Reason("dram_pin_gbps is above the top rate of memory_kind", "Gb/s"),
    "dram_size": Reason("dram_gib is more than the largest devices hold on dram_bus_bits", "GiB"),
    "memory_capacity": Reason("weights, KV cache, activations and optimizer do not fit in the fullest chip", "B"),
    "longest_request": Reason("the longest request's cache does not fit beside the model", "tokens"),
    "overload": Reason("requests_per_s is more than the system can serve", "1/s"),
    **{time: Reason(f"{time}_s is above max_{time}_s", "s") for time in LIMITED_TIMES},
    "prefix": Reason("prefix_tokens is more than input_tokens, or less than shared_prefix_tokens", "tokens"),
    "accepted_length": Reason("accepted_length is not between 1 and draft_tokens + 1", "tokens"),
    "plan_chips": Reason("the plan's degrees multiply to more chips than there are", "chips"),
    "heads": Reason("tensor_parallel does not divide the query heads", "heads"),
    "kv_heads": Reason("kv_heads does not divide heads", "heads"),
    "kv_copies": Reason("kv_parallel does not divide tensor_parallel over the KV heads", "chips"),
    "conv_groups": Reason("conv_groups does not divide in_channels and out_channels", "channels"),
    "pipeline_layers": Reason("there are more stages than layers", "layers"),
    "context_tokens": Reason("context_parallel is above the tokens of a sample's sequence, or of 1", "tokens"),
    "expert_chips": Reason("expert_tensor_parallel does not divide tensor_parallel x expert_parallel", "chips"),
    "experts": Reason("the experts are shared out among more groups than there are experts", "experts"),
    "network_size": Reason("the network cannot join this many chips", "chips"),
    "torus_shape": Reason("torus_x and torus_y make no torus of the domain's chips", "chips"),
    "host_lanes": Reason("a host has too few PCIe lanes for its chips and their NICs", "lanes"),
    "links": Reason("a chip has too few links to join the others", "links"),
}


def reason_of(word: str) -> Reason:
    """For a reader who has no family at hand."""
    buffer = word.removesuffix("_capacity").replace("_", " ")
    return SHARED_REASONS.get(word) or Reason(f"an operator's smallest tile does not fit in the chip's {buffer}", "B")


SHARED_UNITS = {
    "die_link": "the link between a chip's dies",
    "hbm": "DRAM bandwidth, of HBM or any other kind",
    "links": "transfers between chips",
    "layer_sync": "the fixed cost of a layer that spans chips",
    "pipeline": "waiting for other pipeline stages",
    "prefill_pool": "the prefill pool of a disaggregated system, with its queue",
    "kv_link": "the KV cache's transfer from the prefill pool, with its queue",
    "kv_load": "loading a prefix from the host's memory or from flash, with its queue",
    "ffn_pool": "waiting for the pool that runs the feed-forward layers",
    "ffn_link": "waiting for tokens on their way to that pool and back",
    "latency": "fixed costs: launches, pipeline fill, memory latency",
    "host": "the host: the serving stack between steps, and host_overhead_s",
}


@dataclass(frozen=True)
class Metric:
    name: str
    unit: str
    meaning: str
    kind: Literal["float", "int", "bool", "word"] = "float"
    better: Literal["min", "max"] | None = None


SPEC_SHEET = (
    Metric("chips", "", "Chips in the system, idle ones too.", "int", "min"),
    Metric("total_chips", "", "chips, with those of a prefill pool and an FFN pool.", "int", "min"),
    *(
        Metric(f"peak_{name}_ops_per_s", "op/s", f"Peak rate in {name}, on its own MACs or wider ones.", better="max")
        for name, entry in FORMATS.items()
        if entry.mac_area
    ),
    Metric("peak_fp16_ops_per_s", "op/s", "Peak 16-bit rate of the matrix units; a MAC is 2 ops.", better="max"),
    Metric("sram_bytes", "B", "All data SRAM that the knobs name.", "int", "max"),
    Metric("sram_bytes_per_s", "B/s", "Reads plus writes of the main SRAM: MEM, VMEM, L1 or SMEM.", better="max"),
    Metric("dram_bytes", "B", "Usable DRAM, of any kind.", "int", "max"),
    Metric("dram_bytes_per_s", "B/s", "Peak DRAM bandwidth.", better="max"),
    Metric("link_bytes_per_s", "B/s", "All scale-up links of one chip, at line rate, one direction.", better="max"),
    Metric("bisection_bytes_per_s", "B/s", "One direction, across the worst even cut, at line rate.", better="max"),
    Metric("diameter_hops", "", "Links on the longest route that the network uses.", "int", "min"),
    Metric("cables", "", "Electrical links between chips, or to switches.", "int", "min"),
    Metric("optical_modules", "", "Two for each optical link, on every tier.", "int", "min"),
    Metric("scale_up_switches", "", "Switches inside the domains: chips, chassis or circuit switches.", "int", "min"),
    Metric("leaf_switches", "", "The fat tree's first tier.", "int", "min"),
    Metric("spine_switches", "", "The fat tree's tiers above the leaves.", "int", "min"),
    Metric("area_mm2", "mm2", "One chip's compute and I/O dies.", better="min"),
    Metric("die_mm2", "mm2", "One compute die.", better="min"),
    Metric("silicon_mm2", "mm2", "area_mm2 times chips.", better="min"),
    Metric("die_yield", "", "Share of dies that work: no defect, or a spare core for each.", better="max"),
    Metric("chip_peak_power_w", "W", "One chip's highest draw, with its DRAM; at most power_cap_w.", better="min"),
    Metric("peak_power_w", "W", "The highest draw; with several chips, hosts, switches and optics too.", better="min"),
    Metric(
        "module_cost_usd", "USD", "Bill of materials of the chip modules: dies, DRAM, package, board.", better="min"
    ),
    Metric("cost_usd", "USD", "The system's bill of materials: modules, hosts and network.", better="min"),
    Metric("design_cost_usd", "USD", "One-off cost of a design in this process; see volume_chips.", better="min"),
    Metric("price_usd", "USD", "price_markup x cost_usd, or chips x chip_price_usd.", better="min"),
    Metric("capital_usd_per_month", "USD", "The payment that clears price_usd over life_years.", better="min"),
    Metric(
        "hosting_usd_per_month",
        "USD",
        "Electricity for the energy used, and colocation for the peak; hosts too.",
        better="min",
    ),
    Metric("usd_per_chip_hour", "USD", "Capital and hosting, for one chip and hour.", better="min"),
)

EVERY_WORKLOAD = (
    Metric("feasible", "", "Whether the design can be built and can run the workload.", "bool"),
    Metric("reason", "", "The first limit that an infeasible design breaks.", "word"),
    Metric("needed", "", "What the design needs of that limit, in the reason's unit."),
    Metric("available", "", "What that limit allows, in the reason's unit."),
    Metric("min_chips", "", "The fewest chips whose memory holds the weights alone.", "int", "min"),
    Metric("memory_bytes_per_chip", "B", "What the fullest chip holds under the plan.", better="min"),
    Metric("latency_s", "s", "Time to finish the whole batch; where users wait, a request's mean time.", better="min"),
    Metric("energy_j", "J", "Energy over latency_s, idle chips, switches and optics too; not hosts.", better="min"),
    Metric("power_w", "W", "energy_j over latency_s.", better="min"),
    Metric("samples_per_s", "1/s", "batch over latency_s, or requests_per_s where that is set.", better="max"),
    Metric("usd_per_million_samples", "USD", "The system's hourly cost over samples_per_s.", better="min"),
    Metric("utilization", "", "A model's MACs over the type's dense peak; sparsity may lift it above 1.", better="max"),
    Metric("bottleneck", "", "The unit that limits the largest share of latency_s.", "word"),
    Metric("sustained_clock_ghz", "GHz", "The mean clock that power_cap_w leaves to this work.", better="max"),
    Metric("software_share", "", "The share of latency_s that would go under software = ideal.", better="min"),
    Metric("recomputed_share", "", "In training, the share of the layers that are run again.", better="min"),
    Metric("numerical_error", "", "Error of the arithmetic, relative to float64; only if asked for.", better="min"),
    Metric("tile_utilization", "", "Share of the lookups' time that the mean SparseCore tile works.", better="max"),
    Metric("channel_utilization", "", "Share of that time that the mean HBM channel transfers.", better="max"),
)

LANGUAGE_MODELS = (
    Metric("ttft_s", "s", "Time to the first token: the mean, waiting included.", better="min"),
    Metric("ttft_p99_s", "s", "Its 99th percentile over requests.", better="min"),
    Metric("tpot_s", "s", "Time for each token after the first: the mean, as the cache grows.", better="min"),
    Metric("tpot_p99_s", "s", "Its 99th percentile over requests.", better="min"),
    Metric(
        "tokens_per_s",
        "1/s",
        "Output tokens (input ones in prefill and train) of all users over latency_s.",
        better="max",
    ),
    Metric("tokens_per_s_per_user", "1/s", "1 over tpot_s.", better="max"),
    Metric(
        "prefix_cache_tokens", "tokens", "What one replica's tiers can keep for reuse, where users wait.", "int", "max"
    ),
    Metric("prefix_hit_rate", "", "The share of the prompts' tokens that is found there.", better="max"),
    Metric("energy_per_token_j", "J", "energy_j over the tokens that tokens_per_s counts.", better="min"),
    Metric("usd_per_million_tokens", "USD", "The system's hourly cost over tokens_per_s.", better="min"),
)

METRICS = {metric.name: metric for metric in (*SPEC_SHEET, *EVERY_WORKLOAD, *LANGUAGE_MODELS)}
