"""Puts a checkpoint's tensors on the device, with its float matrices packed."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyopencl as cl

import clkern as ck
from clkern.llm.architecture import QKV
from clkern.llm.checkpoint import Checkpoint, Stored
from clkern.llm.model import Model, Weights
from clkern.llm.progress import progress


def load(checkpoint: Checkpoint, queue: cl.CommandQueue, format: str, activations: str | None) -> Model:
    """Matrices that the checkpoint has quantized stay as they are."""
    parts, layers = [], [None, *range(checkpoint.architecture.layers)]
    with progress("Loading") as report:
        for layer in layers:
            weights = uploaded(checkpoint.take(layer), queue)
            queue.finish()  # so that the floats of only two layers are held at a time
            parts.append({name: packed(weight, format) for name, weight in weights.items()})
            report(len(parts), len(layers))
    return Model(queue, checkpoint.architecture, parts[0], parts[1:], activations)


def uploaded(tensors: dict[str, Stored], queue: cl.CommandQueue) -> Weights:
    """Floats of Q, K and V become one matrix, so that one launch serves all three."""
    if all(isinstance(tensors.get(f"{name}.weight"), np.ndarray) for name in QKV):
        tensors = dict(tensors)
        for kind in "weight", "bias":
            if all(f"{name}.{kind}" in tensors for name in QKV):
                tensors[f"attn_qkv.{kind}"] = np.concatenate([tensors.pop(f"{name}.{kind}") for name in QKV])
    return {name: _on_device(tensor, queue) for name, tensor in tensors.items()}


def packed(weight: Any, format: str, **options: Any) -> Any:
    if isinstance(weight, ck.PackedWeight) or weight.ndim == 1:
        return weight
    if format != "float16":
        options |= {"group_size": 32, "scale_dtype": np.float16}
    return ck.pack_weight(weight, format, **options)


def _on_device(tensor: Stored, queue: cl.CommandQueue) -> Any:
    if isinstance(tensor, ck.PackedWeight):
        return tensor
    return ck.to_device(tensor.astype(np.float32) if tensor.ndim == 1 or tensor.itemsize > 4 else tensor, queue)
