"""Puts a checkpoint's tensors on the device, with its float matrices packed."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

import clkern as ck
from clkern.llm.architecture import QKV
from clkern.llm.checkpoint import Checkpoint, Stored
from clkern.llm.model import Model, Weights
from clkern.llm.progress import progress

# These stay float32 arrays. They are small, and an error in a router or a gate of DeltaNet is not a small one.
_KEPT = "ffn_gate_inp", "ffn_gate_inp_shexp", "ssm_alpha", "ssm_beta", "ssm_conv1d"
_FLOAT_FORMATS = "float16", "bfloat16", "float32"


def load(checkpoint: Checkpoint, queue: cl.CommandQueue, format: str | None, activations: str | None) -> Model:
    """Packs float matrices in `format`, or for None in the checkpoint's default. Quantized ones stay as they are."""
    loaded, parts, format = [], checkpoint.architecture.parts(), format or checkpoint.default_format
    with progress("Loading") as report:
        for layer in parts:
            tensors, weights = _joined(checkpoint.take(layer)), {}
            for name in [*tensors]:
                weights[name] = packed(name, _on_device(name, tensors.pop(name), queue), format)
                queue.finish()  # so that the device holds the floats of only one matrix at a time
            loaded.append(weights)
            report(len(loaded), len(parts))
    return Model(queue, checkpoint.architecture, loaded[0], loaded[1:], activations)


def uploaded(tensors: dict[str, Stored], queue: cl.CommandQueue) -> Weights:
    """On the device, and not packed yet."""
    return {name: _on_device(name, tensor, queue) for name, tensor in _joined(tensors).items()}


def packed(name: str, weight: Any, format: str | None, **options: Any) -> Any:
    """A `format` of None keeps the type of the floats."""
    if isinstance(weight, ck.PackedWeight) or not is_packable(name, weight.ndim):
        return weight
    if (format := format or weight.dtype.name) not in _FLOAT_FORMATS:
        options |= {"group_size": 32, "scale_dtype": np.float16}
    return ck.pack_weight(weight, format, **options)


def is_packable(name: str, axes: int) -> bool:
    module, _, kind = name.partition(".")
    return axes > 1 and kind == "weight" and module not in _KEPT


def _joined(tensors: dict[str, Stored]) -> dict[str, Stored]:
    """Floats of Q, K and V become one matrix, so that one launch serves all three."""
    weights, biases = ([tensors.get(f"{name}.{kind}") for name in QKV] for kind in ("weight", "bias"))
    if _are_alike(weights) and (_are_alike(biases) or all(bias is None for bias in biases)):
        for kind in "weight", "bias":
            if f"attn_q.{kind}" in tensors:
                parts: list[Any] = [tensors.pop(f"{name}.{kind}") for name in QKV]
                tensors[f"attn_qkv.{kind}"] = np.concatenate(parts)
    return tensors


def _are_alike(tensors: list[Any]) -> bool:
    return all(isinstance(tensor, np.ndarray) and tensor.dtype == tensors[0].dtype for tensor in tensors)


def _on_device(name: str, tensor: NDArray[Any] | Any, queue: cl.CommandQueue) -> Any:
    if not isinstance(tensor, np.ndarray):
        return tensor
    keeps_type = is_packable(name, tensor.ndim) and tensor.itemsize <= 4
    return ck.to_device(tensor if keeps_type else tensor.astype(np.float32), queue)
