"""The architecture that a GGUF file's header describes, as llama.cpp reads it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

import clkern as ck
from clkern.llm.architecture import (
    ATTENTION,
    MIXTURE,
    MLP,
    MOST_EXPERTS,
    MOST_LAYERS,
    MOST_TAPS,
    WIDEST_HEAD,
    Architecture,
    DeltaNet,
    Mixture,
)
from clkern.llm.families import FAMILIES, Family
from clkern.llm.rope import Rope, rope_of
from clkern.llm.settings import BadInput, Settings

# These divide rope's frequencies: Llama 3's scaling, and LongRoPE's two sets.
ROPE_TENSORS = _SLOWDOWNS, _SHORT, _LONG = "rope_freqs.weight", "rope_factors_short.weight", "rope_factors_long.weight"

_FAMILIES = {family.gguf_name: family for family in FAMILIES.values()} | {"llama": FAMILIES["llama"]}
_FAMILIES["mistral3"] = FAMILIES["llama"]
_GEMMA_27B = 62  # layers. No key holds this model's scale of scores, so llama.cpp too knows it by them


def described_by(source: str, file: ck.GgufReader) -> Architecture:
    name = Settings(source, file.metadata).one_of("general.architecture", *_FAMILIES, required=True)
    family, settings = _FAMILIES[name], Settings(source, file.metadata, f"{name}.")
    if len(file.shapes.get("token_embd.weight", ())) != 2:
        raise BadInput(f"{source} has no matrix token_embd.weight")
    for key in (
        "attention.temperature_scale",
        "attention.clamp_kqv",
        "attention.max_alibi_bias",
        "attn_logit_softcapping",
    ):
        settings.one_of(key, 0)
    settings.one_of("attention.causal", True)
    # The last blocks may only serve to guess further tokens ahead.
    blocks = settings.count("block_count", most=MOST_LAYERS)
    layers = blocks - settings.count("nextn_predict_layers", 0, least=0, most=blocks - 1)
    width, heads, context = map(settings.count, ["embedding_length", "attention.head_count", "context_length"])
    head_size = settings.count("attention.key_length", width // heads, most=WIDEST_HEAD)
    columns, mixture = settings.count("rope.dimension_count", head_size, most=head_size), _mixture(settings)

    window_rope = None
    if theta := family.settings.get("rope_local_base_freq"):
        window_rope = rope_of(
            Settings(source, {"rope_theta": settings.get("rope.freq_base_swa", theta)}), columns, context
        )
    attention_scale = (width / heads) ** -0.5 if (name, layers) == ("gemma3", _GEMMA_27B) else None
    is_granite = "logits_scaling" in family.settings
    scales = settings if is_granite else Settings(source, {})
    if is_granite:
        settings.one_of("rope.scaling.finetuned", True)  # llama.cpp takes False to mean no rope at all

    biases = {tensor.split(".")[-2] for tensor in file.shapes if tensor.endswith(".bias")}
    biases |= {"attn_q", "attn_k", "attn_v"} if "attn_qkv" in biases else set()
    return Architecture(
        vocabulary=file.shapes["token_embd.weight"][0],
        layers=layers,
        width=width,
        mlp_width=mixture.width if mixture else settings.count("feed_forward_length"),
        heads=heads,
        kv_heads=settings.count("attention.head_count_kv", heads),
        head_size=head_size,
        context=context,
        eps=settings.positive("attention.layer_norm_rms_epsilon"),
        rope=_rope(family, settings, file, columns, context),
        is_tied="output.weight" not in file.shapes,
        biased=[matrix for matrix in (*ATTENTION, *MLP, *MIXTURE) if matrix in biases],
        windows=_windows(family, settings, layers),
        window_rope=window_rope,
        glu_constants={key: family.settings[f"swiglu_{key}"] for key in ("alpha", "limit") if name == "gpt-oss"},
        embedding_scale=_unless_zero(scales, "embedding_scale") or (width**0.5 if family.scales_embeddings else 1),
        attention_scale=_unless_zero(scales, "attention.scale") or attention_scale,
        residual_scale=_unless_zero(scales, "residual_scale") or 1,
        logit_scale=1 / (_unless_zero(scales, "logit_scale") or 1),
        logit_cap=_unless_zero(settings, "final_logit_softcapping"),
        mixture=mixture,
        delta_net=_delta_net(family, settings, layers),
        **family.traits,
    )


def _unless_zero(settings: Settings, key: str) -> float | None:
    return settings.positive(key) if settings.get(key) else None


def _rope(family: Family, settings: Settings, file: ck.GgufReader, columns: int, context: int) -> Rope:
    kind = settings.one_of("rope.scaling.type", "linear", "yarn", "none", "longrope")
    settings.one_of("rope.scaling.yarn_log_multiplier", 0)
    settings.one_of("rope.scaling.yarn_ext_factor", 1)
    # A file may also hold yarn_attn_factor. llama.cpp reads it for none of these architectures.
    parameters = {
        "rope_type": kind if kind in ("linear", "yarn") else "default",
        "rope_theta": settings.positive("rope.freq_base", 10000.0),
        "factor": settings.get("rope.scaling.factor", settings.get("rope.scale_linear")) or 1,
        "original_max_position_embeddings": settings.get("rope.scaling.original_context_length") or None,
        **{key: settings.get(f"rope.scaling.yarn_{key}") for key in ("beta_fast", "beta_slow", "truncate")},
    }
    rope = rope_of(Settings(f"{settings.source}'s rope", parameters), columns, context)
    gain = rope.gain * settings.positive("rope.scaling.attn_factor", 1)
    rope = replace(rope, gain=gain, interleaved=family.is_interleaved_in_gguf)

    def slowed(name: str) -> Rope:
        if file.shapes.get(name) != (columns // 2,):
            raise BadInput(f"{settings.source} has no tensor {name} of {columns // 2} numbers")
        return rope.slowed(np.asarray(file.read(name), np.float64), name)

    if _SLOWDOWNS in file.shapes:
        return slowed(_SLOWDOWNS)
    if _SHORT in file.shapes or _LONG in file.shapes:
        reach = settings.count("rope.scaling.original_context_length", context)
        return replace(slowed(_SHORT), longer=slowed(_LONG), reach=reach)
    return rope


def _local_layers(family: Family, settings: Settings, layers: int, list_key: str, period_key: str) -> list[int]:
    """The layers that do not attend to everything. A file may list them, or give their period."""
    if isinstance(flags := settings.get(list_key), list):
        if len(flags) < layers:
            raise settings.refusal(list_key, f"one for each of {layers} layers")
        return [n for n in range(layers) if flags[n]]
    return [n for n in range(layers) if family.is_local(n, settings.count(period_key, family.period))]


def _windows(family: Family, settings: Settings, layers: int) -> list[int | None] | None:
    """llama.cpp gives a window only to the families whose layers alternate."""
    if not (family.period and "sliding_window" in family.settings and settings.get("attention.sliding_window")):
        return None
    local = _local_layers(family, settings, layers, *["attention.sliding_window_pattern"] * 2)
    return [settings.count("attention.sliding_window") if n in local else None for n in range(layers)]


def _mixture(settings: Settings) -> Mixture | None:
    if not settings.get("expert_count"):
        return None
    is_qwen3_5 = settings.prefix == "qwen35moe."
    return Mixture(
        experts=settings.count("expert_count", most=MOST_EXPERTS),
        chosen=settings.count("expert_used_count"),
        width=settings.count("expert_feed_forward_length", settings.get("feed_forward_length")),
        shared_width=settings.count("expert_shared_feed_forward_length") if is_qwen3_5 else 0,
    )


def _delta_net(family: Family, settings: Settings, layers: int) -> DeltaNet | None:
    if "linear_conv_kernel_dim" not in family.settings:
        return None
    value_heads = settings.count("ssm.time_step_rank")  # the keys are Mamba's
    return DeltaNet(
        layers=_local_layers(family, settings, layers, "attention.recurrent_layers", "full_attention_interval"),
        key_heads=settings.count("ssm.group_count"),
        value_heads=value_heads,
        key_size=settings.count("ssm.state_size", most=WIDEST_HEAD),
        value_size=settings.count("ssm.inner_size", least=value_heads, most=value_heads * WIDEST_HEAD) // value_heads,
        taps=settings.count("ssm.conv_kernel", most=MOST_TAPS),
        is_tiled=True,
    )
