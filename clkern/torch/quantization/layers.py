"""The modules that `quantize` puts in a model."""

from __future__ import annotations

import json
import weakref
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook

import clkern as ck
from clkern.torch.aten.lowerings.table import call
from clkern.torch.compat.private_api import NAME, untraced
from clkern.torch.core import current_recorder
from clkern.torch.quantization import packed, stored
from clkern.torch.quantization.view import StraightThrough, WeightView
from clkern.torch.runtime.memory import as_tensor, locate

_PARTS = ("format", "codes", "scales", "values")
_FIRST_FORMATS = ("int4", "int8", "float8_e4m3fn", "float8_e5m2")  # version 1 of a state dict did not name them
_ROUNDED = "rounded into a layer"
_SMALL = 0.01  # of the bound that nn.Linear draws its weights within


class PackedLayer(nn.Module):
    """`data` is a buffer of packed bytes. Their order depends on the device, so a state dict has plain codes."""

    _version = 2  # of its entries in a state dict

    def _hold(self, data: Tensor, layout: str, dtype: torch.dtype) -> None:
        nn.Module.__init__(self)
        self.register_buffer("data", data, persistent=False)
        self.register_buffer("sample", data.new_empty(0, dtype=dtype), persistent=False)  # follows `model.half()`
        self.layout, self.shape = layout, tuple(json.loads(layout)["shape"])
        _layers.add(self)

    @property
    def packed(self) -> ck.PackedWeight:
        """The weight as clkern's ops take it, on the same memory."""
        return packed.put_together(self.data, self.layout)

    @property
    def weight(self) -> Tensor:
        """The weight as floats. Tied layers give the same object, which is how libraries tell that they are tied."""
        if torch.compiler.is_compiling():
            return self.unpacked(self.sample.dtype)
        view = _views.get(id(self.data))
        if view is None or view.layer.data is not self.data or view.dtype is not self.sample.dtype:
            view = _views[id(self.data)] = nn.Parameter(WeightView.of(self), requires_grad=False)
        return view

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "weight":
            super().__setattr__(name, value)
        elif value.shape != self.shape:
            raise ck.InvalidProblemError(f"weight has shape {tuple(value.shape)}; a packed layer keeps {self.shape}")
        elif isinstance(value, WeightView) and value is value.layer.weight:
            self.data, self.layout = value.layer.data, value.layer.layout
        else:
            self.write(value.detach().clone())

    def unpacked(self, dtype: torch.dtype) -> Tensor:
        return torch.ops.clkern.packed_values(self.data, self.layout, dtype)

    def write(self, floats: Tensor) -> None:
        """Holds `floats` as they are. Rounding them again would erase a small change, such as a merged adapter."""
        self.replace_data(*packed.pack(floats.to(packed.on_device(self.sample).device)))

    def replace_data(self, data: Tensor, layout: str) -> None:
        """For the layers that are tied to this one too. It is in place where it can be, so that graphs follow."""
        if layout == self.layout:
            self.data.copy_(data)
        else:
            _repoint(self.data, data.to(self.data.device), layout)

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        """A move keeps tied layers tied, and puts the bytes in the order of their new device."""
        old = self.data
        super()._apply(*args, **kwargs)
        new, layout = self.data, self.layout
        if new.device.type == NAME and not packed.suits(layout, new.device):
            new, layout = packed.from_parts(packed.to_parts(new, layout), layout, new.device)
        if new is not old:
            self.data = old
            _repoint(old, new, layout)
        return self

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in packed.description(self.layout).items())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "weight" in self._buffers:  # Version 0.1 pickled it so, in the order of the device that it had.
            data = self._buffers.pop("weight")
            self.register_buffer("data", data, persistent=False)
            self.register_buffer("sample", getattr(self, "sample", data[:0].float()), persistent=False)
            self.shape = tuple(json.loads(self.layout)["shape"])
            self.layout = json.dumps({**json.loads(self.layout), "order": packed.byte_order(self.layout)})
        _layers.add(self)
        if self.data.device.type == NAME and not packed.suits(self.layout, self.data.device):
            self.to(self.data.device)

    def _parts(self) -> dict[str, Tensor]:
        return {
            "format": stored.from_text(json.loads(self.layout)["format"]),
            **packed.to_parts(self.data, self.layout),
        }

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination.update({prefix + name: part.cpu() for name, part in self._parts().items()})

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *reports: Any) -> None:
        *_, missing, _, errors = reports
        if stored.is_bundle(state.get(key := f"{prefix}weight")):  # A Trainer resumes from what save_pretrained wrote.
            bundle = stored.Bundle.of(state.pop(key), key)
            state[f"{prefix}format"] = stored.from_text(json.loads(bundle.layout)["format"])
            state.update({prefix + name: part for name, part in bundle.parts.items()})
        given = {name: state.pop(prefix + name) for name in _PARTS if prefix + name in state}
        super()._load_from_state_dict(state, prefix, *reports)
        if "values" in given and given["values"].shape == self.shape:
            self.write(given["values"])
            return
        own, found = stored.describe(self._parts()), stored.describe(given)
        if json.loads(self.layout)["format"] in _FIRST_FORMATS or "codes" not in found:
            found.setdefault("format", own["format"])
        faults = [
            f"{prefix}{name} is {found.get(name, 'absent')}; a layer of {self.extra_repr()} expects {own.get(name)}"
            for name in own | found
            if found.get(name) != own.get(name) and (name in found or name == "format")
        ]
        errors += faults
        missing += [prefix + name for name in own if name not in found]
        if found == own:
            self.replace_data(*packed.from_parts(given, self.layout, packed.on_device(self.sample).device))


class QuantizedLinear(PackedLayer, nn.Linear):
    """A linear layer whose weight is packed and frozen. Gradients reach its input and its bias."""

    def __init__(self, data: Tensor, layout: str, dtype: torch.dtype, bias: Any, activations: str | None) -> None:
        self._hold(data, layout, dtype)
        self.out_features, self.in_features = self.shape
        self.register_parameter("bias", bias)
        self.register_parameter("latent", None)
        self.activations = activations

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.clkern.packed_linear(x, self.data, self.layout, self.bias, self.latent, self.activations)


class TrainableQuantizedLinear(QuantizedLinear):
    """The optimizer moves the floats `latent`. After each of its steps they are rounded again, by the same scales.

    A group that starts at or near zero has no usable scale, so its scale follows its values instead.
    """

    _rescaled: Tensor | None = None  # [N, groups], true for those groups; None if there are none

    def __init__(self, *arguments: Any, latent: nn.Parameter) -> None:
        super().__init__(*arguments)
        self.latent = latent
        self._find_small_groups()
        _trainable.add(self)

    def _find_small_groups(self) -> None:
        size, magnitudes = json.loads(self.layout)["group_size"], packed.on_device(self.latent.detach().abs())
        largest = nn.functional.pad(magnitudes, (0, -self.in_features % size)).unflatten(1, (-1, size)).amax(-1)
        if (is_small := largest < _SMALL * self.in_features**-0.5).any():
            self._rescaled = is_small if self._rescaled is None else is_small | self._rescaled.to(is_small.device)

    def _load_from_state_dict(self, *args: Any) -> None:
        super()._load_from_state_dict(*args)
        self._find_small_groups()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        _trainable.add(self)

    def _save_to_state_dict(self, *args: Any) -> None:
        self._follow_latent()
        super()._save_to_state_dict(*args)

    @property
    def weight(self) -> Tensor:
        if torch.compiler.is_compiling():
            return self.unpacked(self.sample.dtype) + (self.latent - self.latent.detach()).to(self.sample.dtype)
        self._follow_latent()
        return StraightThrough.apply(self.latent, self)

    def write(self, floats: Tensor) -> None:
        self.latent.detach().copy_(floats)
        self._follow_latent()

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
        latent, weight = self.latent.detach(), self.packed
        if self._rescaled is None:
            call(ck.requantize, latent, weight)
        else:
            kept = _scales(weight)
            call(ck.requantize, latent, weight, refresh_scales=True)
            scales = _scales(weight).where(self._rescaled.to(latent.device), kept)
            self.data.copy_(packed.pack(latent, weight.format, group_size=weight.group_size, scales=scales)[0])
        torch.autograd.graph.increment_version(self.data)
        locate(self.latent)[0].packed[_ROUNDED] = None


class QuantizedEmbedding(PackedLayer):
    """A frozen table, whose rows come in `dtype`."""

    def __init__(self, data: Tensor, layout: str, dtype: torch.dtype, padding_idx: int | None) -> None:
        self._hold(data, layout, dtype)
        self.num_embeddings, self.embedding_dim = self.shape
        self.padding_idx = padding_idx

    def forward(self, ids: Tensor) -> Tensor:
        return torch.ops.clkern.packed_embedding(ids, self.data, self.layout, self.sample.dtype)


class QuantizedExperts(PackedLayer):
    """A frozen stack [E, N, K], which is called as `ck.expert_linear` is. Gradients reach its input."""

    def __init__(self, data: Tensor, layout: str, dtype: torch.dtype, activations: str | None) -> None:
        self._hold(data, layout, dtype)
        self.activations = activations

    def forward(self, x: Tensor, experts: Tensor) -> Tensor:
        return torch.ops.clkern.packed_expert_linear(x, self.data, self.layout, experts, self.activations)


_layers: weakref.WeakSet[PackedLayer] = weakref.WeakSet()
_trainable: weakref.WeakSet[TrainableQuantizedLinear] = weakref.WeakSet()
_views: weakref.WeakValueDictionary[int, WeightView] = weakref.WeakValueDictionary()  # by the id of a layer's `data`


def _scales(weight: ck.PackedWeight) -> Tensor:
    scales = weight.scales
    assert scales is not None
    return as_tensor(scales)


def _repoint(old: Tensor, new: Tensor, layout: str) -> None:
    for layer in [layer for layer in _layers if layer.data is old]:
        layer.data, layer.layout = new, layout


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
