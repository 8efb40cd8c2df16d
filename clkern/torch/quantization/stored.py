"""How a packed weight is stored. Neither form depends on the device.

A state dict has its parts: `format`, and `codes` and `scales` or else `values`. A folder of Transformers has one
bundle under the float weight's own name, so that tying, sharding and renaming need no help, and so that a reader
which does not know the format fails on the shape. A bundle is a safetensors file of the parts, as a tensor of bytes.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor

import clkern as ck
from clkern.torch.quantization import packed

VERSION = 1


class Bundle(NamedTuple):
    parts: dict[str, Tensor]  # with `latent`, if the layer is trainable
    layout: str
    activations: str | None

    def as_tensor(self) -> Tensor:
        header = {"version": VERSION, "layout": packed.description(self.layout), "activations": self.activations}
        parts = {name: part.detach().cpu() for name, part in self.parts.items()}
        return _as_tensor(safetensors.torch.save({**parts, "header": from_text(json.dumps(header))}))

    @classmethod
    def of(cls, tensor: Tensor, name: str) -> Bundle:
        try:
            parts = safetensors.torch.load(_as_bytes(tensor))
            header = json.loads(to_text(parts.pop("header")))
            require_version(header["version"], name)
            return cls(parts, json.dumps(header["layout"]), header["activations"])
        except (safetensors.SafetensorError, json.JSONDecodeError, KeyError, TypeError) as error:
            raise ck.InvalidProblemError(f"{name} is damaged; expected a weight that clkern has packed") from error


def is_bundle(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype is torch.uint8 and value.ndim == 1


def require_version(version: Any, name: str) -> None:
    if version != VERSION:
        raise ck.UnsupportedError(f"{name} has version {version!r}, and this clkern reads {VERSION}; upgrade clkern")


def describe(parts: Mapping[str, Tensor]) -> dict[str, str]:
    return {
        name: repr(to_text(part)) if name == "format" else f"{part.dtype} {tuple(part.shape)}"
        for name, part in parts.items()
    }


def from_text(text: str) -> Tensor:
    return _as_tensor(text.encode())


def to_text(tensor: Tensor) -> str:
    return _as_bytes(tensor).decode(errors="replace")


def _as_tensor(data: bytes) -> Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


def _as_bytes(tensor: Tensor) -> bytes:
    return tensor.detach().cpu().numpy().tobytes()
