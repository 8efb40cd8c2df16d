"""A checkpoint in llama.cpp's format."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl

import clkern as ck
from clkern.llm.architecture import ATTENTION, MLP, Architecture, prefix_of
from clkern.llm.checkpoint import Checkpoint, Stored, as_stored
from clkern.llm.gguf_text import GgufText
from clkern.llm.progress import progress
from clkern.llm.rope import Rope, rope_of
from clkern.llm.settings import BadInput, Settings

_SLOWDOWNS = "rope_freqs.weight"  # divides the frequencies; this is how Llama 3's scaling is stored


def is_gguf(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"GGUF"


class GgufFile(Checkpoint):
    def __init__(self, path: Path, queue: cl.CommandQueue) -> None:
        with progress("Reading") as report:
            self._tensors, metadata = ck.load_gguf(path, queue, progress=report)
        family = Settings(path.name, metadata).one_of("general.architecture", "llama", "qwen2", "qwen3", required=True)
        self.architecture = _architecture(family, Settings(path.name, metadata, f"{family}."), self._tensors)
        self.text = GgufText(path.name, metadata)
        _check_tensors(path.name, self.architecture, self._tensors)

    def take(self, layer: int | None) -> dict[str, Stored]:
        return {name: as_stored(self._tensors.pop(prefix_of(layer) + name)) for name in self.architecture.shapes(layer)}


def _architecture(family: str, settings: Settings, tensors: dict[str, Any]) -> Architecture:
    if "token_embd.weight" not in tensors:
        raise BadInput(f"{settings.source} has no tensor token_embd.weight")
    settings.one_of("expert_count", 0)
    width, heads, context = map(settings.count, ["embedding_length", "attention.head_count", "context_length"])
    head_size = settings.count("attention.key_length", width // heads)
    settings.one_of("rope.dimension_count", head_size)
    rope = _rope(settings, tensors.pop(_SLOWDOWNS, None), head_size, context)
    return Architecture(
        vocabulary=tensors["token_embd.weight"].shape[0],
        layers=settings.count("block_count"),
        width=width,
        mlp_width=settings.count("feed_forward_length"),
        heads=heads,
        kv_heads=settings.count("attention.head_count_kv", heads),
        head_size=head_size,
        context=context,
        eps=settings.positive("attention.layer_norm_rms_epsilon"),
        rope=replace(rope, interleaved=family == "llama"),  # llama.cpp reorders the rows of Q and K for Llama alone
        is_tied="output.weight" not in tensors,
        biased=[name for name in (*ATTENTION, *MLP) if f"blk.0.{name}.bias" in tensors],
        has_head_norms=family == "qwen3",
    )


def _rope(settings: Settings, slowdowns: Any, head_size: int, context: int) -> Rope:
    kind = settings.one_of("rope.scaling.type", "linear", "yarn", "none")
    settings.one_of("rope.scaling.yarn_log_multiplier", 0)
    settings.one_of("rope.scaling.yarn_ext_factor", 1)
    parameters = {
        "rope_type": "default" if kind == "none" else kind,
        "rope_theta": settings.positive("rope.freq_base", 10000.0),
        "factor": settings.get("rope.scaling.factor", settings.get("rope.scale_linear")) or 1,
        "original_max_position_embeddings": settings.get("rope.scaling.original_context_length") or None,
        "attention_factor": settings.get("rope.scaling.yarn_attn_factor"),
        **{key: settings.get(f"rope.scaling.yarn_{key}") for key in ("beta_fast", "beta_slow", "truncate")},
    }
    rope = rope_of(Settings(f"{settings.source}'s rope", parameters), head_size, context)
    frequencies = np.array(rope.frequencies)
    if slowdowns is not None:
        if slowdowns.shape != frequencies.shape:
            raise BadInput(f"{_SLOWDOWNS} has shape {slowdowns.shape}; {settings.source} implies {frequencies.shape}")
        frequencies /= ck.to_host(slowdowns)
    return Rope(tuple(frequencies.tolist()), rope.gain * settings.positive("rope.scaling.attn_factor", 1))


def _check_tensors(source: str, architecture: Architecture, tensors: dict[str, Any]) -> None:
    unused = set(tensors)
    for layer in None, *range(min(architecture.layers, len(tensors))):
        for name, shape in architecture.shapes(layer).items():
            if (name := prefix_of(layer) + name) not in tensors:
                raise BadInput(f"{source} has no tensor {name}")
            if tensors[name].shape != shape:
                raise BadInput(f"{name} has shape {tensors[name].shape}; {source} implies {shape}")
            unused.remove(name)
    if unused:  # without them it would be another model
        raise BadInput(f"{source} has the tensor {min(unused)}, which this example does not implement")
