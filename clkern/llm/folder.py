"""A checkpoint in Hugging Face's format, with float, GPTQ or AWQ weights."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import pyopencl as cl
from safetensors import SafetensorError, safe_open

import clkern as ck
from clkern.llm.architecture import ATTENTION, MLP, QKV, Architecture
from clkern.llm.checkpoint import Checkpoint, Stored
from clkern.llm.folder_text import FolderText
from clkern.llm.rope import rope_of
from clkern.llm.settings import BadInput, Settings, existing

_MODULES = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "output": "lm_head",
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}


class Folder(Checkpoint):
    default_format = "int8"

    def __init__(self, path: Path, queue: cl.CommandQueue) -> None:
        self._path, self._queue = path, queue
        config = Settings.read(path / "config.json")
        self.architecture = _architecture(config)
        self.text = FolderText(path)
        self._quantization = _quantization(config, path)
        self._files, self._modules = _open_tensors(path), dict(_MODULES)
        if self.architecture.is_tied:
            self._check_tie()

    def take(self, layer: int | None) -> dict[str, Stored]:
        prefix, tensors = "" if layer is None else f"model.layers.{layer}.", {}
        for name, shape in self.architecture.shapes(layer).items():
            module, kind = name.split(".")
            module = prefix + self._modules[module]
            if self._quantization and kind == "weight" and f"{module}.qweight" in self._files:
                tensors[name] = self._quantized(module, shape)
            else:
                tensors[name] = self._floats(f"{module}.{kind}", shape)
        return tensors

    def _floats(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        tensor = self._read(name)
        if tensor.shape != shape:
            raise BadInput(f"{name} has shape {tensor.shape}; config.json implies {shape}")
        if tensor.dtype not in (np.float32, np.float16, ml_dtypes.bfloat16, np.float64):
            raise BadInput(f"{name} has the type {tensor.dtype}; expected floats")
        return tensor

    def _quantized(self, module: str, shape: tuple[int, ...]) -> ck.PackedWeight:
        layout, group_size = self._quantization
        parts = [self._read(f"{module}.{name}") for name in ("qweight", "scales", "qzeros")]
        order = self._activation_order(f"{module}.g_idx", np.arange(shape[1]) // group_size * (group_size > 0))
        try:
            data, scales, zeros = (ck.to_device(part, self._queue) for part in parts)
            return ck.import_weight(layout, data, scales, shape, group_size, zeros=zeros, g_idx=order)
        except ck.InvalidProblemError as error:
            raise BadInput(f"{module} is not the {layout} matrix that config.json implies: {error}") from None

    def _activation_order(self, name: str, in_order: np.ndarray) -> Any:
        """None for groups that are in order, as any other costs a launch in each product."""
        if name not in self._files or np.array_equal(groups := self._read(name), in_order):
            return None
        if groups.ndim != 1 or not np.array_equal(np.sort(groups), in_order):
            raise BadInput(f"{name} does not have the groups that config.json's group_size implies")
        return ck.to_device(groups.astype(np.int32), self._queue)

    def _check_tie(self) -> None:
        """A tied matrix may be stored under either name, or both. If the two differ, they were untied for training."""
        table, head = "model.embed_tokens.weight", "lm_head.weight"
        if head in self._files and table not in self._files:
            self._modules["token_embd"] = "lm_head"
        elif "lm_head.qweight" in self._files or (
            head in self._files and not np.array_equal(self._read(table), self._read(head))
        ):
            self.architecture = replace(self.architecture, is_tied=False)

    def _read(self, name: str) -> np.ndarray:
        if name not in self._files:
            raise BadInput(f"{self._path} has no tensor {name}")
        try:
            return self._files[name].get_tensor(name)
        except (SafetensorError, TypeError, ValueError, AttributeError) as error:  # or a type or shape that NumPy lacks
            raise BadInput(f"cannot read the tensor {name}: {error}") from None


def _architecture(config: Settings) -> Architecture:
    family = config.one_of("model_type", "llama", "qwen2", "qwen3", required=True)
    config.one_of("hidden_act", "silu", "swish")
    config.one_of("rope_interleaved", False)
    layers, width, heads = map(config.count, ["num_hidden_layers", "hidden_size", "num_attention_heads"])
    head_size = config.count("head_dim", 128 if family == "qwen3" else width // heads)
    context = config.count("max_position_embeddings", 2048 if family == "llama" else 32768)

    biased = [*QKV] if family == "qwen2" else [*ATTENTION] if config.one_of("attention_bias", False, True) else []
    if family == "llama" and config.one_of("mlp_bias", False, True):
        biased += MLP
    return Architecture(
        vocabulary=config.count("vocab_size"),
        layers=layers,
        width=width,
        mlp_width=config.count("intermediate_size"),
        heads=heads,
        kv_heads=config.count("num_key_value_heads", heads),
        head_size=head_size,
        context=context,
        eps=config.positive("rms_norm_eps", 1e-6),
        rope=rope_of(_rope_settings(config), head_size, context),
        is_tied=config.one_of("tie_word_embeddings", False, True),
        biased=biased,
        has_head_norms=family == "qwen3",
        windows=None if family == "llama" else _windows(config, layers),
    )


def _rope_settings(config: Settings) -> Settings:
    """Older files have some of them at the top, and other names for the rest."""
    rope = config.section("rope_scaling" if config.get("rope_scaling") else "rope_parameters")
    older = {key: config.get(key) for key in ("rope_theta", "partial_rotary_factor")} | {"rope_type": rope.get("type")}
    return Settings(config.source, older | {key: value for key, value in rope.values.items() if value is not None})


def _windows(config: Settings, layers: int) -> list[int | None] | None:
    if not config.one_of("use_sliding_window", False, True) or config.values.get("sliding_window", 4096) is None:
        return None
    window, first = config.count("sliding_window", 4096), config.count("max_window_layers", 28, least=0)
    kinds = config.list_of("layer_types", str, ["sliding_attention" if n >= first else "" for n in range(layers)])
    if len(kinds) != layers:
        raise config.refusal("layer_types", f"one for each of {layers} layers")
    return [window if kind == "sliding_attention" else None for kind in kinds]


def _quantization(config: Settings, folder: Path) -> tuple[str, int] | None:
    """The layout and the group size."""
    settings = config.section("quantization_config")
    if not settings.values:
        settings = Settings.read(folder / "quantize_config.json", optional=True)
    if not settings.values:
        return None
    is_named = settings.source != "quantize_config.json"
    layout = settings.one_of("quant_method", "gptq", "awq", required=is_named)
    settings.one_of("bits", 4)
    if layout == "gptq":
        settings.one_of("is_marlin_format", False)
        key = "checkpoint_format" if settings.get("checkpoint_format") else "format"
        layout = settings.one_of(key, "gptq", "gptq_v2")
    else:
        settings.one_of("version" if settings.get("version") else "format", "gemm", "GEMM")
        settings.one_of("zero_point", True)
    return layout, -1 if settings.get("group_size") == -1 else settings.count("group_size", 128)


def _open_tensors(folder: Path) -> dict[str, Any]:
    """The open file of each tensor. Only model.safetensors counts, or without it the files that the index names."""
    whole, index = folder / "model.safetensors", folder / "model.safetensors.index.json"
    if whole.exists() or not index.exists():
        file = _open(whole)
        return dict.fromkeys(file.keys(), file)
    homes = {tensor: str(name) for tensor, name in Settings.read(index).section("weight_map").values.items()}
    files = {name: _open(folder / name) for name in sorted(set(homes.values()))}
    return {tensor: files[name] for tensor, name in homes.items()}


def _open(path: Path) -> Any:
    try:
        return safe_open(existing(path), "numpy")
    except (SafetensorError, OSError) as error:
        raise BadInput(f"cannot read {path}: {error}") from None
