"""Finds the weights of a model that can be packed, and replaces the modules that hold them."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

import clkern as ck
from clkern.torch.compat.private_api import inherit_module_state
from clkern.torch.quantization import experts, packed
from clkern.torch.quantization.layers import (
    PackedLayer,
    QuantizedEmbedding,
    QuantizedExperts,
    QuantizedLinear,
    TrainableQuantizedLinear,
)


@dataclass
class Weight:
    """A weight, and the modules that share it, by the names that it has in them."""

    holders: dict[str, nn.Module]

    @property
    def name(self) -> str:
        return next(iter(self.holders))

    @property
    def layers(self) -> list[nn.Module]:
        return [*{id(module): module for module in self.holders.values() if _is_linear(module)}.values()]

    @property
    def is_table(self) -> bool:
        return any(map(_is_table, self.holders.values()))

    @property
    def is_stack(self) -> bool:
        return not (self.layers or self.is_table)

    @property
    def tensor(self) -> Tensor:
        """As its module holds it."""
        return _held(self.name, self.holders[self.name])

    def upright(self, tensor: Tensor) -> Tensor:
        """A tensor like `self.tensor`, as [N, K] or [E, N, K]."""
        module = self.holders[self.name]
        return tensor.mT if _is_gpt2s(module) or (self.is_stack and module.is_transposed) else tensor

    def replace(
        self, model: nn.Module, data: Tensor, layout: str, dtype: torch.dtype, activations: Any, latent: Tensor | None
    ) -> None:
        trained = None if latent is None else nn.Parameter(latent)
        made: dict[int, nn.Module] = {}
        for name, module in self.holders.items():
            path, _, attribute = name.rpartition(".")
            if self.is_stack:
                experts.put_stack(module, attribute, QuantizedExperts(data, layout, dtype, activations))
                continue
            if id(module) in made:
                new = made[id(module)]
            elif _is_table(module):
                new = QuantizedEmbedding(data, layout, dtype, module.padding_idx)
            elif trained is None:
                new = QuantizedLinear(data, layout, dtype, module.bias, activations)
            else:
                new = TrainableQuantizedLinear(data, layout, dtype, module.bias, activations, latent=trained)
            inherit_module_state(new, module)
            _move_accelerates_hook(new)
            model.set_submodule(path, made.setdefault(id(module), new))


def weights_of(model: nn.Module, skip: Sequence[str], ties: Mapping[str, str] | None = None) -> list[Weight]:
    """Those of linear layers, tables and experts. `ties` maps a name to the one that loading will tie it to."""
    if _is_linear(model):
        raise ck.InvalidProblemError(
            "model is a lone layer, which cannot be replaced in place; wrap it in nn.Sequential"
        )
    modules = dict(model.named_modules(remove_duplicate=False))
    for word in skip:
        if not any(_is_named(path, word) for path in modules):
            raise ck.InvalidProblemError(f"skip has {word!r}; expected the name of a module, or its last parts")
    holders = {
        f"{path}.{attribute}".removeprefix("."): module
        for path, module in modules.items()
        for attribute in _attributes(module)
    }
    tensors = {name: _held(name, module) for name, module in holders.items()}
    shared: dict[int, Weight] = {}
    for name, module in holders.items():
        tensor = tensors.get((ties or {}).get(name, name), tensors[name])
        shared.setdefault(id(tensor), Weight({})).holders[name] = module
    return [
        weight
        for weight in shared.values()
        if all(_can_pack(name, module) for name, module in weight.holders.items())
        and weight.tensor.numel()
        and not any(_is_named(name.rpartition(".")[0], word) for name in weight.holders for word in skip)
    ]


def _attributes(module: nn.Module) -> list[str]:
    """Those that hold floats. A packed layer does after a write to its weight."""
    own = [name for name, _ in module.named_parameters(recurse=False, remove_duplicate=False)]
    if isinstance(module, PackedLayer):
        return own if packed.is_rounded(module.layout) or isinstance(module, QuantizedExperts) else [*own, "weight"]
    stacks = [(name, getattr(module, name)) for name in experts.stack_names(module) if name not in own]
    return own + [name for name, stack in stacks if not packed.is_rounded(stack.layout)]


def _held(name: str, module: nn.Module) -> Tensor:
    held = getattr(module, name.rpartition(".")[2])
    if isinstance(held, QuantizedExperts):
        return held.weight.mT if module.is_transposed else held.weight
    return held


def _can_pack(name: str, module: nn.Module) -> bool:
    attribute = name.rpartition(".")[2]
    return attribute in experts.stack_names(module) or (attribute == "weight" and _has_plain_forward(module))


def _has_plain_forward(module: nn.Module) -> bool:
    forward = module._old_forward if hasattr(module, "_hf_hook") else module.forward
    return (_is_linear(module) or _is_table(module)) and getattr(forward, "__func__", None) is type(module).forward


def _move_accelerates_hook(new: nn.Module) -> None:
    """Under a `device_map` of several devices, each layer's `forward` is a wrapper that is bound to the old layer."""
    if hook := vars(new).pop("_hf_hook", None):
        del new.forward, new._old_forward
        sys.modules["accelerate.hooks"].add_hook_to_module(new, hook)


def _is_gpt2s(module: nn.Module) -> bool:
    return type(module).__name__ == "Conv1D" and type(module).__module__.startswith("transformers.")


def _is_linear(module: nn.Module) -> bool:
    """The output layer of nn.MultiheadAttention does not count, as its `forward` never runs."""
    kind = type(module)
    is_plain = kind.forward is nn.Linear.forward and kind is not nn.modules.linear.NonDynamicallyQuantizableLinear
    return is_plain or kind is QuantizedLinear or _is_gpt2s(module)


def _is_table(module: nn.Module) -> bool:
    is_plain = type(module).forward is nn.Embedding.forward and module.max_norm is None
    return is_plain or isinstance(module, QuantizedEmbedding)


def _is_named(path: str, word: str) -> bool:
    return f".{word}." in f".{path}."
