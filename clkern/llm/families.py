"""The architectures, each as its differences from Llama."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from clkern.llm.architecture import MIXTURE, QKV


@dataclass(frozen=True)
class Family:
    gguf_name: str
    # The optional keys of config.json that it reads, and any other that has a default of its own, with their defaults.
    settings: dict[str, Any]
    traits: dict[str, Any] = field(default_factory=dict)  # fields of Architecture
    biased: tuple[str, ...] = ()  # whatever the settings say
    period: int = 0  # one layer in so many attends to everything, and those before it have a window or a DeltaNet
    scales_embeddings: bool = False  # by the square root of their width
    has_centered_norms: bool = False  # a folder stores each norm's weight less 1
    has_mingled_experts: bool = False  # a folder's stacks are [E, K, N], and their gate and up columns alternate
    is_interleaved_in_gguf: bool = False  # the rows of Q and K are reordered there, so that rope pairs neighbours

    def but(self, gguf_name: str, **settings: Any) -> Family:
        return replace(self, gguf_name=gguf_name, settings=self.settings | settings)

    def is_local(self, layer: int, period: int) -> bool:
        """Whether a layer is of the kind that does not attend to everything, by this family's pattern."""
        return not self.period or (layer + 1) % period != 0


_LLAMA = Family("llama", {"attention_bias": False, "mlp_bias": False}, is_interleaved_in_gguf=True)
_MISTRAL = Family(
    "llama",
    {"sliding_window": 4096, "num_key_value_heads": 8, "max_position_embeddings": 131072},
    is_interleaved_in_gguf=True,
)
_GRANITE = _LLAMA.but(
    "granite", embedding_multiplier=1, attention_multiplier=1, residual_multiplier=1, logits_scaling=1
)
_EIGHT_EXPERTS = {"num_local_experts": 8, "num_experts_per_tok": 2}

_QWEN = {"use_sliding_window": False, "sliding_window": 4096, "max_position_embeddings": 32768}
_QWEN3 = Family("qwen3", _QWEN | {"attention_bias": False}, {"has_head_norms": True})
_QWEN_EXPERTS = {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768}
_QWEN3_5 = Family(
    "qwen35",
    {"head_dim": 256, "partial_rotary_factor": 0.25, "max_position_embeddings": 32768, "linear_conv_kernel_dim": 4}
    | {"attention_bias": False},
    {"has_head_norms": True, "has_output_gate": True},
    period=4,
    has_centered_norms=True,
)

_PHI3 = {"sliding_window": None, "original_max_position_embeddings": None, "rms_norm_eps": 1e-5}
_GEMMA3 = {
    **{"vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26},
    **{"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256},
    **{"max_position_embeddings": 131072, "sliding_window": 4096, "rope_theta": 1e6, "rope_local_base_freq": 1e4},
    **{"tie_word_embeddings": True, "attention_bias": False, "final_logit_softcapping": None},
}
_GPT_OSS = {
    **{"head_dim": 64, "sliding_window": 128, "attention_bias": True, "rms_norm_eps": 1e-5, "rope_theta": 150000.0},
    **{"num_local_experts": 128, "num_experts_per_tok": 4, "swiglu_alpha": 1.702, "swiglu_limit": 7.0},
    "max_position_embeddings": 131072,
    "rope_parameters": {"rope_type": "yarn", "factor": 32, "truncate": False, "original_max_position_embeddings": 4096},
}

# By the model_type in config.json.
FAMILIES = {
    "llama": _LLAMA,
    "mistral": _MISTRAL,
    "mixtral": _MISTRAL.but("llama", **_EIGHT_EXPERTS, sliding_window=None, rope_theta=1e6, rms_norm_eps=1e-5),
    "qwen2": Family("qwen2", _QWEN | {"max_window_layers": 28}, biased=QKV),
    "qwen3": _QWEN3.but("qwen3", head_dim=128, max_window_layers=28),
    "qwen3_moe": _QWEN3.but(
        "qwen3moe", **_QWEN_EXPERTS, norm_topk_prob=False, decoder_sparse_step=1, mlp_only_layers=[]
    ),
    "qwen3_5_text": _QWEN3_5,
    "qwen3_5_moe_text": _QWEN3_5.but("qwen35moe", **_QWEN_EXPERTS, shared_expert_intermediate_size=512),
    "phi3": Family("phi3", _PHI3 | {"max_position_embeddings": 4096}),
    "gemma3_text": Family(
        "gemma3",
        _GEMMA3,
        {"has_head_norms": True, "has_post_norms": True, "glu": "gelu"},
        period=6,
        scales_embeddings=True,
        has_centered_norms=True,
    ),
    "granite": _GRANITE,
    "granitemoe": _GRANITE.but("granitemoe", **_EIGHT_EXPERTS),
    "gpt_oss": Family(
        "gpt-oss", _GPT_OSS, {"has_sinks": True, "glu": "clamped"}, biased=MIXTURE, period=2, has_mingled_experts=True
    ),
}

# These hold a vision part too. Their text_config describes a model of the type on the right.
WITH_VISION = {
    "mistral3": "mistral",
    "gemma3": "gemma3_text",
    "qwen3_5": "qwen3_5_text",
    "qwen3_5_moe": "qwen3_5_moe_text",
}
