"""The modules that `quantize` puts in a model."""

from __future__ import annotations

import json
import weakref
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook

import clkern as ck
from clkern.torch.compat.private_api import NAME, untraced
from clkern.torch.core import current_recorder
from clkern.torch.quantization import packed
from clkern.torch.runtime.memory import array_of, locate

_PARTS = ("codes", "scales")
_ROUNDED = "rounded into a layer"
_SMALL = 0.01  # of the bound that nn.Linear draws its weights within


class _Packed(nn.Module):
    """`weight` is a buffer of packed bytes. Their order depends on the device, so a state dict has plain codes."""

    _version = 1  # of its entries in a state dict

    def _hold(self, data: Tensor, layout: str) -> None:
        nn.Module.__init__(self)
        self.register_buffer("weight", data, persistent=False)
        self.layout = layout

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "byte_order": packed.byte_order(self.layout)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        own = packed.byte_order(state["layout"])
        if state.pop("byte_order", own) != own:
            raise ck.UnsupportedError(
                "this quantized layer was pickled on a device that packs weights in another order; "
                "save its state_dict() there, which opens on any device"
            )
        super().__setstate__(state)

    @property
    def packed(self) -> ck.PackedWeight:
        """The weight as clkern's ops take it, on the same memory."""
        return packed.put_together(self.weight, self.layout)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in json.loads(self.layout).items())

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        parts = packed.to_codes(self.weight, self.layout)
        destination.update({prefix + name: part.cpu() for name, part in parts.items()})

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *reports: Any) -> None:
        *_, missing, _, errors = reports
        given = {name: state.pop(prefix + name, None) for name in _PARTS}
        super()._load_from_state_dict(state, prefix, *reports)
        if absent := [prefix + name for name, part in given.items() if part is None]:
            missing += absent
            return
        faults = [
            f"{prefix}{name} is {given[name].dtype} {tuple(given[name].shape)}; "
            f"a layer of {self.extra_repr()} expects {own.dtype} {tuple(own.shape)}"
            for name, own in packed.to_codes(self.weight, self.layout).items()
            if (given[name].dtype, given[name].shape) != (own.dtype, own.shape)
        ]
        errors += faults
        if not faults:
            self.weight.copy_(packed.from_codes(given["codes"], given["scales"], self.layout))


class QuantizedLinear(_Packed, nn.Linear):
    """A linear layer whose weight is packed and frozen. Gradients reach its input and its bias."""

    def __init__(self, data: Tensor, layout: str, bias: nn.Parameter | None, activations: str | None = None) -> None:
        self._hold(data, layout)
        self.out_features, self.in_features = json.loads(layout)["shape"]
        self.register_parameter("bias", bias)
        self.register_parameter("latent", None)
        self.activations = activations

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.clkern.packed_linear(x, self.weight, self.layout, self.bias, self.latent, self.activations)


class TrainableQuantizedLinear(QuantizedLinear):
    """The optimizer moves the floats `latent`. After each of its steps they are rounded again, by the same scales.

    A group that starts at or near zero has no usable scale, so its scale follows its values instead.
    """

    _rescaled: Tensor | None = None  # [N, groups], true for those groups; None if there are none

    def __init__(self, data: Tensor, layout: str, bias: Any, activations: str | None, latent: Any) -> None:
        super().__init__(data, layout, bias, activations)
        self.latent = latent
        self._find_small_groups()
        _trainable.add(self)

    def _find_small_groups(self) -> None:
        size, magnitudes = json.loads(self.layout)["group_size"], self.latent.detach().abs().to(NAME)
        largest = nn.functional.pad(magnitudes, (0, -self.in_features % size)).unflatten(1, (-1, size)).amax(-1)
        if (is_small := largest < _SMALL * self.in_features**-0.5).any():
            self._rescaled = is_small if self._rescaled is None else is_small | self._rescaled.to(NAME)

    def _load_from_state_dict(self, *args: Any) -> None:
        super()._load_from_state_dict(*args)
        self._find_small_groups()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        _trainable.add(self)

    def _save_to_state_dict(self, *args: Any) -> None:
        self._follow_latent()
        super()._save_to_state_dict(*args)

    def forward(self, x: Tensor) -> Tensor:
        if not torch.compiler.is_compiling():
            self._follow_latent()
        return super().forward(x)

    def _follow_latent(self) -> None:
        """Any write to a tensor, through `.data` too, drops the mark that `requantize` leaves on its memory."""
        if recorder := current_recorder():
            recorder.recording.actions[self] = self._follow_latent
        if self.latent.device.type == NAME and _ROUNDED not in locate(self.latent)[0].packed:
            self.requantize()

    def requantize(self) -> None:
        """Rounds `latent` into the packed weight, as an optimizer's step does, and a pass after any other change."""
        latent = array_of(self.latent.detach())
        if self._rescaled is not None:
            kept = packed.to_codes(self.weight, self.layout)["scales"]
            ck.requantize(latent, self.packed, refresh_scales=True)
            codes, fresh = packed.to_codes(self.weight, self.layout).values()
            self.weight.copy_(packed.from_codes(codes, fresh.where(self._rescaled.to(NAME), kept), self.layout))
        ck.requantize(latent, self.packed)
        torch.autograd.graph.increment_version(self.weight)
        locate(self.latent)[0].packed[_ROUNDED] = None


class QuantizedEmbedding(_Packed):
    """A frozen table, whose rows come in `dtype`."""

    def __init__(self, data: Tensor, layout: str, dtype: torch.dtype, padding_idx: int | None) -> None:
        self._hold(data, layout)
        self.num_embeddings, self.embedding_dim = json.loads(layout)["shape"]
        self.padding_idx = padding_idx
        self.register_buffer("sample", data.new_empty(0, dtype=dtype), persistent=False)  # follows `model.half()`

    def forward(self, ids: Tensor) -> Tensor:
        return torch.ops.clkern.packed_embedding(ids, self.weight, self.layout, self.sample.dtype)


_trainable: weakref.WeakSet[TrainableQuantizedLinear] = weakref.WeakSet()


def follow_latents() -> None:
    """A compiled model calls this first, as its layers' own `forward` does not run."""
    for layer in [*_trainable]:
        layer._follow_latent()


@untraced
def _requantize_stepped(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    stepped = {id(tensor) for group in optimizer.param_groups for tensor in group["params"]}
    for layer in _trainable:
        if id(layer.latent) in stepped:
            layer.requantize()


def install() -> None:
    register_optimizer_step_post_hook(lambda *step: _requantize_stepped(*step) if _trainable else None)
