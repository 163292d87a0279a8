"""Decoder-only language models: prefill, decode, serving with or without a draft model, and training's forward pass."""

from dataclasses import replace
from functools import lru_cache, partial
from itertools import pairwise

import torch
from torch import Tensor

from archmodels.conditions import DECODES, IN_SERVE, TRAINS, WITH_DECODES, is_, is_not
from archmodels.dtypes import DTYPE, KV_DTYPE, WEIGHT_DTYPE
from archmodels.knobs import Condition, Designs, Knob, Value
from archmodels.limits import Limit
from archmodels.tensors import ceil_div, fixed_value, total
from archmodels.workloads import lora, traffic, vision
from archmodels.workloads.assignment import Assignment
from archmodels.workloads.caches import STATE_DTYPE, cached_bytes, held_by_sequence, state_bytes
from archmodels.workloads.context import forward_in_context
from archmodels.workloads.groups import LayerGroup
from archmodels.workloads.knobs import INPUT_TOKENS, OUTPUT_TOKENS, phase_knob
from archmodels.workloads.language_models import LANGUAGE_MODELS
from archmodels.workloads.layers.ends import TokenEmbedding
from archmodels.workloads.layers.feed_forward import EXPERT_SKEW, Moe
from archmodels.workloads.layers.kind import Layer, Sequences, repeated
from archmodels.workloads.layers.plain import Linear
from archmodels.workloads.layers.residual import Norm
from archmodels.workloads.model import Model, in_phase, outline_of, with_operators
from archmodels.workloads.operators import Op, Work, Workload
from archmodels.workloads.requests.lengths import lengths_of
from archmodels.workloads.requests.trace import RequestTrace

MAX_GUESSES = 64
PHASE = phase_knob("serve", "prefill", "decode", "train")
OWN_HEAD, ADDED_HEAD = "self", "added-head"
DRAFT_MODELS = ("llama-3.2-1b", "llama-2-7b", "llama-3-8b", "mistral-7b")
DRAFT = Knob(
    "draft",
    "",
    "The model that guesses tokens for this one to check. self is its own multi-token prediction head, and added-head "
    "gives it one, with its weights.",
    choices=("none", OWN_HEAD, *DRAFT_MODELS, ADDED_HEAD),
    default="none",
    counts=(
        Condition(
            "phase is serve or decode, or a prediction head is trained",
            DECODES | TRAINS & is_("draft", OWN_HEAD, ADDED_HEAD),
        ),
    ),
)
_GUESSES = (WITH_DECODES, Condition("there is a draft", is_not("draft", "none")))
_BY_CHANCES = (*_GUESSES, Condition("accepted_length is 0", is_("accepted_length", 0)))
KNOBS: tuple[Knob, ...] = (
    PHASE,
    traffic.AUTO_BATCH,
    INPUT_TOKENS,
    replace(OUTPUT_TOKENS, counts=(IN_SERVE,), neutral=(1,)),
    DTYPE,
    WEIGHT_DTYPE,
    KV_DTYPE,
    *traffic.KNOBS,
    DRAFT,
    Knob(
        "draft_tokens", "tokens", "Guesses for each check.", 0, MAX_GUESSES, 1, default=4, counts=_GUESSES, neutral=(0,)
    ),
    Knob(
        "accepted_length",
        "tokens",
        "The measured mean that a check gives, with its own token: from 1 to draft_tokens + 1. 0 follows acceptance.",
        *(0, MAX_GUESSES + 1),
        default=0.0,
        zero_is_unset=True,
        counts=_GUESSES,
    ),
    Knob("acceptance", "", "Chance that the first guess is kept.", 0, 1, default=0.7, counts=_BY_CHANCES),
    # An estimate: draft heads that feed on their own guesses lose about a tenth at each further one.
    Knob(
        "acceptance_decay",
        "",
        "Each further guess's chance over that of the one before.",
        0,
        1,
        default=0.9,
        counts=_BY_CHANCES,
    ),
    Knob(
        "sliding_window",
        "tokens",
        "Tokens that a sliding layer attends to; 0 is all of them.",
        0,
        2**22,
        1,
        zero_is_unset=True,
    ),
    Knob(
        "kv_sharding",
        "",
        "With more chips in a stage than KV heads: copy the heads, or share out the batch.",
        choices=("copy", "batch"),
        default="copy",
    ),
    *lora.KNOBS,
)


def decoder_workload(
    name: str, summary: str, model: Model, tower: vision.Tower | str | None = None, /, **defaults: Value
) -> Workload:
    """`tower` may be the cause for which the model's own cannot be costed."""
    values = {"input_tokens": 2048, "output_tokens": 128, "sliding_window": model.window, **defaults}
    knobs = tuple(replace(knob, barred=_barred_drafts(model)) if knob == DRAFT else knob for knob in KNOBS)
    knobs += (STATE_DTYPE,) * model.is_recurrent
    has_windows = model.window or any(cache.most_tokens for group in model.groups for cache in group.kv_cache)
    knobs += (traffic.STATE_SAVE_TOKENS,) * bool(model.is_recurrent or has_windows)
    if any(isinstance(kind, Moe) for kind in model.groups.values()):
        knobs = (*knobs, EXPERT_SKEW)
    if not any(cache.slides for group in model.groups for cache in group.kv_cache):  # no layer would follow it
        knobs = tuple(knob for knob in knobs if knob.name != "sliding_window")
        del values["sliding_window"]
    if isinstance(tower, str):
        knobs, tower = knobs + vision.refusing_images(tower), None
    knobs += tower.knobs if tower else ()
    build, image_tokens = partial(_build, model, tower), tower.tokens if tower else None
    return Workload(name, summary, knobs, values, build, is_language_model=True, image_tokens=image_tokens)


def _barred_drafts(model: Model) -> tuple[tuple[str, str], ...]:
    instead = f"Use draft={ADDED_HEAD}, which gives it a prediction head and counts that head's weights."
    causes = {} if model.prediction_heads else {OWN_HEAD: f"this model has no prediction head. {instead}"}
    for name in DRAFT_MODELS:
        if (words := _vocabulary(LANGUAGE_MODELS[name].model)) != _vocabulary(model):
            causes[name] = (
                f"its vocabulary has {words:,} tokens, and this model's has {_vocabulary(model):,}. {instead}"
            )
    return tuple(causes.items())


def _vocabulary(model: Model) -> int:
    return next(kind.vocabulary for kind in model.first if isinstance(kind, TokenEmbedding))


def _build(
    base: Model, tower: vision.Tower | None, designs: Designs, own: Assignment, trace: RequestTrace | None = None
) -> Work:
    phase, batch, prompt = PHASE.choice(designs), designs["batch"], designs["input_tokens"]
    tower = tower if tower and fixed_value(designs[vision.IMAGES.name]) != 0 else None
    model, outline = _as_deployed(base, lora.Adapters.of(designs), tower)
    image_tokens = tower.tokens(designs) if tower else 0.0
    made = designs["output_tokens"] if phase == "serve" else torch.full_like(designs["phase"], phase == "decode")
    steps = made - float(phase == "serve")  # the prefill makes the first token
    is_own = DRAFT.choice(designs) in (OWN_HEAD, ADDED_HEAD)
    drafts = phase in ("serve", "decode") or (phase == "train" and is_own)
    draft = _draft_of(model if phase == "train" else base, DRAFT.choice(designs)) if drafts else None
    heads = max(1, model.prediction_heads * is_own)
    cached = None if phase == "train" or fixed_value(designs["prefix_tokens"]) == 0 else designs["prefix_tokens"]
    fresh = prompt if cached is None else traffic.new_prompt_tokens(designs)
    prefill = Sequences(
        "train" if phase == "train" else "prefill", batch, fresh, None if cached is None else prompt - fresh
    )
    users_wait = phase == "serve" and traffic.SERVING.choice(designs) in ("continuous", "disaggregated")
    lengths = lengths_of(designs, trace, image_tokens, users_wait=users_wait)
    context, grown = (lengths.decoded_prompt_tokens + 0 * prompt).round(), lengths.decoded_steps(steps).round()
    decode = Sequences("decode", batch, torch.ones_like(designs["phase"]), context, grown)
    prefills, decodes = [prefill] * (phase != "decode"), [decode] * (phase in ("serve", "decode"))
    if step := own.step:
        decodes = [] if step.decodes is None else [decode._replace(number=step.decodes)]
        prefills = []
        if step.prompts is not None and step.queries is not None:
            prefills = [Sequences("prefill", step.prompts, step.queries, step.context, fill=step.fill)]
    is_one_step = bool(step and prefills)

    def forward(which: Model, batch: list[Sequences]) -> list[Op]:
        mode = "prefill" if is_one_step else batch[0].mode
        return in_phase(forward_in_context(which, designs, own, batch), mode, "" if which is model else "draft.")

    guesses, kept = designs["draft_tokens"], torch.ones_like(designs["phase"])
    checks, step_layers = decodes, len(model.layers) * kept
    limits = [] if cached is None else [Limit("prefix", cached, prompt - image_tokens)]
    limits += (
        []
        if cached is None or phase == "decode"
        else [Limit("prefix", designs["shared_prefix_tokens"] * (cached > 0), cached)]
    )
    if draft and phase != "train":
        kept = _tokens_for_each_check(designs, steps.clamp(min=1) if phase == "serve" else None)
        if fixed_value(measured := designs["accepted_length"]) != 0:
            given = measured.clamp(min=1).minimum(steps.clamp(min=1)) if phase == "serve" else measured.clamp(min=1)
            kept = torch.where(measured > 0, given, kept)
            limits += [
                Limit("accepted_length", *pair) for pair in ((measured, guesses + 1), (measured.sign(), measured))
            ]
        checks = [each._replace(queries=guesses + 1) for each in decodes]
        step_layers = (step_layers + guesses * len(draft.layers)) / kept
    ops = forward(model, prefills + checks * is_one_step) if prefills else []
    if tower and prefills:
        requests = prefills[0].rows / fresh if step else batch
        ops = in_phase(tower.forward(designs, own, requests), prefill.mode, vision.PREFIX) + ops
    if draft and prefills:
        ops += repeated(forward(draft, prefills), heads, useful_share=float(phase == "train"))
    if decodes and not is_one_step:  # a decode stage is the work for one token of each sequence
        ops += repeated(forward(model, checks), 1 / kept, kept / (guesses + 1)) if draft else forward(model, checks)
    if draft and decodes:
        ops += repeated(forward(draft, decodes), guesses if is_one_step else guesses / kept, useful_share=0.0)

    snapshots = own.platform.guess_state_share * guesses * steps.sign() if draft else 0.0
    shared = None if cached is None or phase == "decode" else traffic.shared_tokens(designs)
    held = own_held = held_by_sequence(model.groups, designs, context + grown, snapshots, shared)
    draft_groups: tuple[LayerGroup, ...] = ()
    if draft:
        held = own_held + heads * held_by_sequence(draft.groups, designs, context + grown, 0.0, shared)
        draft_groups = heads * tuple(group for group in draft.groups if not (is_own and group.end))
    cache_bytes = sum(each.size_bytes for each in held if not each.is_state)
    token_bytes = cached_bytes(model.groups, designs)
    return with_operators(
        outline,
        ops,
        kv_bytes_per_token=token_bytes,
        cached_tokens=batch * cache_bytes / token_bytes.clamp(min=1) * (phase != "train"),
        held=() if phase == "train" else tuple(held),
        held_tokens=context + grown,
        lengths=lengths,
        state_bytes_per_sequence=state_bytes(own_held),
        decode_steps=steps,
        tokens=batch * (prompt if phase in ("prefill", "train") else made),
        pass_tokens=prompt,
        context_tokens=prompt,
        step_layers=step_layers,
        limits=tuple(limits),
        tokens_per_step=kept,
        draft_groups=draft_groups,
    )


@lru_cache(maxsize=64)
def _as_deployed(base: Model, adapters: lora.Adapters | None, tower: vision.Tower | None) -> tuple[Model, Work]:
    """With its outline, which has the tower's weights too."""
    model = replace(base, adapters=adapters, is_frozen=True) if adapters else base
    own = model.outline
    return model, outline_of(tower.model, model)._replace(layers=own.layers, sharding=own.sharding) if tower else own


@lru_cache(maxsize=64)
def _draft_of(model: Model, name: str) -> Model | None:
    """Its layers are spread evenly among the model's own."""
    if name == "none":
        return None
    if name in (OWN_HEAD, ADDED_HEAD):
        layer = model.prediction_head or max(reversed(model.layers), key=partial(_likeness_to_a_head, model))
        # It joins the last hidden state to the next token's embedding (DeepSeek-AI, 2024).
        join = (Norm(), Norm(), Linear("join", "eh_proj", 2 * model.width, model.width))
        draft = replace(model, layers=(join + layer,), window=max(getattr(kind, "window", 0) for kind in layer))
    else:
        draft = LANGUAGE_MODELS[name].model
    depth, own_depth = len(model.layers), len(draft.layers)
    return replace(draft, places=tuple(((n + 1) * depth - 1) // own_depth for n in range(own_depth)))


def _likeness_to_a_head(model: Model, layer: Layer) -> tuple[bool, bool]:
    """Published heads have attention, even in a hybrid model, and experts where the model has them."""
    return any(kind.kv_cache(model) for kind in layer), any(isinstance(kind, Moe) for kind in layer)


def _tokens_for_each_check(designs: Designs, wanted: Tensor | None) -> Tensor:
    """The guesses up to the first wrong one, and the check's own token. What passes the `wanted` tokens is lost."""
    guesses, acceptance = designs["draft_tokens"], designs["acceptance"]
    reached = [torch.ones_like(acceptance)]  # the chance that a check gives more than 0, 1, 2... tokens
    for depth in range(int(fixed_value(guesses) or MAX_GUESSES)):
        reached.append(reached[-1] * acceptance * (guesses > depth))
        acceptance = acceptance * designs["acceptance_decay"]
    mean = total(reached)
    if wanted is None:
        return mean
    lost = total([depth * chance for depth, chance in enumerate(reached)]) / mean  # by the last of many checks
    in_step = total([chance * (guesses == depth) for depth, chance in enumerate(reached)]) ** (wanted / (guesses + 1))
    checks = reached[0]
    for given, (chance, more) in enumerate(pairwise([*reached, 0 * mean]), start=1):  # by what the first check gives
        left = wanted - given
        later = torch.lerp((left + lost) / mean, ceil_div(left, guesses + 1), in_step)
        checks = checks + (chance - more) * (left > 0) * later.clamp(min=1)
    return wanted / checks
