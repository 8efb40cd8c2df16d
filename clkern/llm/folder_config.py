"""The architecture that a folder's config.json describes."""

from __future__ import annotations

from clkern.llm.architecture import (
    ATTENTION,
    MLP,
    MOST_EXPERTS,
    MOST_LAYERS,
    MOST_TAPS,
    WIDEST_HEAD,
    Architecture,
    DeltaNet,
    Mixture,
)
from clkern.llm.families import FAMILIES, WITH_VISION, Family
from clkern.llm.rope import Rope, rope_of
from clkern.llm.settings import Settings

# Every family reads these. Another key that some family lists means nothing to the rest, as in transformers.
_COMMON = {
    *("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "head_dim"),
    *("num_key_value_heads", "max_position_embeddings", "rms_norm_eps", "tie_word_embeddings"),
    *("rope_theta", "rope_parameters", "partial_rotary_factor", "num_experts", "num_local_experts"),
}
_OPTIONAL = {key for family in FAMILIES.values() for key in family.settings} - _COMMON


def described_by(config: Settings) -> tuple[Family, Architecture]:
    kind = config.one_of("model_type", *FAMILIES, *WITH_VISION, required=True)
    if kind in WITH_VISION:
        text = config.section("text_config")
        if not text.values:
            raise config.refusal("text_config", "the settings of the model's text part")
        kind = text.one_of("model_type", WITH_VISION[kind])
        is_tied = {"tie_word_embeddings": True} if config.get("tie_word_embeddings") else {}
        config = Settings(text.source, {**text.values, **is_tied})
    family = FAMILIES[kind]
    own = {key: value for key, value in config.values.items() if key in family.settings or key not in _OPTIONAL}
    if own.keys() & {"num_experts", "num_local_experts"}:  # transformers takes either name
        own["num_experts"] = own["num_local_experts"] = own.get("num_experts") or own.get("num_local_experts")
    return family, _architecture(family, Settings(config.source, family.settings | own))


def _architecture(family: Family, config: Settings) -> Architecture:
    glu = family.traits.get("glu")
    if glu == "gelu":
        config.one_of("hidden_activation", "gelu_pytorch_tanh")
    else:
        config.one_of("hidden_act", "silu", "swish")
    config.one_of("rope_interleaved", False)
    config.one_of("use_bidirectional_attention", False)
    layers = config.count("num_hidden_layers", most=MOST_LAYERS)
    width, heads = config.count("hidden_size"), config.count("num_attention_heads")
    head_size = config.count("head_dim", width // heads, most=WIDEST_HEAD)
    context, mixture = config.count("max_position_embeddings", 2048), _mixture(config, layers)
    rope, window_rope = _ropes(config, head_size, context)

    biased = [*family.biased]
    for key, names in ("attention_bias", ATTENTION), ("mlp_bias", MLP):
        biased += names if config.one_of(key, False, True) else []
    attention_scale = None
    if "attention_multiplier" in config.values:
        attention_scale = config.positive("attention_multiplier")
    elif "query_pre_attn_scalar" in config.values:
        attention_scale = config.positive("query_pre_attn_scalar") ** -0.5
    return Architecture(
        vocabulary=config.count("vocab_size"),
        layers=layers,
        width=width,
        mlp_width=config.count("intermediate_size", mixture.width if mixture else None),
        heads=heads,
        kv_heads=config.count("num_key_value_heads", heads),
        head_size=head_size,
        context=context,
        eps=config.positive("rms_norm_eps", 1e-6),
        rope=rope,
        is_tied=config.one_of("tie_word_embeddings", False, True),
        biased=biased,
        windows=_windows(family, config, layers),
        window_rope=window_rope,
        glu_constants={key: config.positive(f"swiglu_{key}") for key in ("alpha", "limit") if glu == "clamped"},
        embedding_scale=config.positive("embedding_multiplier", width**0.5 if family.scales_embeddings else 1),
        attention_scale=attention_scale,
        residual_scale=config.positive("residual_multiplier", 1),
        logit_scale=1 / config.positive("logits_scaling", 1),
        logit_cap=config.positive("final_logit_softcapping") if config.get("final_logit_softcapping") else None,
        mixture=mixture,
        delta_net=_delta_net(family, config, layers),
        **family.traits,
    )


def _ropes(config: Settings, head_size: int, context: int) -> tuple[Rope, Rope | None]:
    """The model's rope, and Gemma's other one for the layers with a window."""
    parameters = config.section("rope_scaling" if config.get("rope_scaling") else "rope_parameters")
    if "rope_local_base_freq" not in config.values:
        return _rope(config, parameters, "rope_theta", head_size, context), None
    full = parameters.section("full_attention") if parameters.get("full_attention") else parameters
    windowed = config.section("rope_parameters").section("sliding_attention")
    return (
        _rope(config, full, "rope_theta", head_size, context),
        _rope(config, windowed, "rope_local_base_freq", head_size, context),
    )


def _rope(config: Settings, parameters: Settings, theta_key: str, head_size: int, context: int) -> Rope:
    """Older files have some of the parameters at the top, and other names for the rest."""
    values = {"rope_theta": config.get(theta_key), "partial_rotary_factor": config.get("partial_rotary_factor")}
    values |= {"rope_type": parameters.get("type")}
    values |= {key: value for key, value in parameters.values.items() if value is not None}
    if trained := config.get("original_max_position_embeddings"):
        values["original_max_position_embeddings"] = trained
    if "short_factor" in values and values["rope_type"] in ("su", "yarn"):  # Phi-3's first names for it
        values["rope_type"] = "longrope"
    settings = Settings(config.source, values)
    if (share := settings.positive("partial_rotary_factor", 1)) > 1:
        raise settings.refusal("partial_rotary_factor", "1 at most")
    return rope_of(settings, int(head_size * share), context)


def _local_layers(family: Family, config: Settings, layers: int, kind: str, period_key: str) -> list[int]:
    """The layers of that kind. The others attend to everything."""
    if config.get("layer_types") is None:
        period, first = config.count(period_key, family.period or 1), config.count("max_window_layers", 0, least=0)
        return [n for n in range(first, layers) if family.is_local(n, period)]
    kinds = config.list_of("layer_types", str)
    if len(kinds) != layers or set(kinds) - {kind, "full_attention"}:
        raise config.refusal("layer_types", f"{kind!r} or 'full_attention' for each of {layers} layers")
    return [n for n in range(layers) if kinds[n] == kind]


def _windows(family: Family, config: Settings, layers: int) -> list[int | None] | None:
    if config.get("sliding_window") is None or not config.one_of("use_sliding_window", True, False):
        return None
    local = _local_layers(family, config, layers, "sliding_attention", "sliding_window_pattern")
    return [config.count("sliding_window") if n in local else None for n in range(layers)]


def _mixture(config: Settings, layers: int) -> Mixture | None:
    if "num_experts_per_tok" not in config.values:
        return None
    step, dense = config.count("decoder_sparse_step", 1), config.list_of("mlp_only_layers", int, [])
    return Mixture(
        experts=config.count("num_experts" if config.get("num_experts") else "num_local_experts", most=MOST_EXPERTS),
        chosen=config.count("num_experts_per_tok"),
        width=config.count("moe_intermediate_size" if config.get("moe_intermediate_size") else "intermediate_size"),
        is_normalized=config.one_of("norm_topk_prob", True, False),
        shared_width=config.count("shared_expert_intermediate_size", 0, least=0),
        dense_layers=[n for n in range(layers) if n in dense or (n + 1) % step],
    )


def _delta_net(family: Family, config: Settings, layers: int) -> DeltaNet | None:
    if "linear_conv_kernel_dim" not in config.values:
        return None
    return DeltaNet(
        layers=_local_layers(family, config, layers, "linear_attention", "full_attention_interval"),
        key_heads=config.count("linear_num_key_heads", 16),
        value_heads=config.count("linear_num_value_heads", 32),
        key_size=config.count("linear_key_head_dim", 128, most=WIDEST_HEAD),
        value_size=config.count("linear_value_head_dim", 128, most=WIDEST_HEAD),
        taps=config.count("linear_conv_kernel_dim", most=MOST_TAPS),
    )
