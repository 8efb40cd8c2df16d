"""Packed stacks in the modules that hold a mixture's experts in Transformers."""

from __future__ import annotations

import copy
from typing import Any

from torch import Tensor, nn

from clkern.torch.quantization import stored
from clkern.torch.quantization.layers import QuantizedExperts

IMPLEMENTATION = "clkern"  # the name that `forward` has among Transformers' implementations of experts


def stack_names(module: nn.Module) -> tuple[str, ...]:
    """The attributes that hold its stacks. Transformers' `use_experts_implementation` leaves these flags on it."""
    if not {"config", "has_gate", "is_transposed"} <= vars(module).keys() or vars(module).get("_is_expert_parallel"):
        return ()
    names = "gate_up_proj" if module.has_gate else "up_proj", "down_proj"
    return (
        names
        if all(isinstance(getattr(module, name, None), nn.Parameter) for name in names) or _is_packed(module)
        else ()
    )


def _is_packed(module: nn.Module) -> bool:
    return any(isinstance(child, QuantizedExperts) for child in module.children())


def put_stack(module: nn.Module, name: str, stack: QuantizedExperts) -> None:
    """The module keeps its biases and its gate, and gets a config of its own, since other layers may stay floats."""
    if not _is_packed(module):
        module.config = copy.deepcopy(module.config)
        module.config._experts_implementation = IMPLEMENTATION
        module.register_load_state_dict_pre_hook(_accept_whole_stacks)
    delattr(module, name)
    module.add_module(name, stack.train(module.training))


def _accept_whole_stacks(module: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """Under a stack's own name lies a bundle, or floats: version 0.1 did not pack experts."""
    for key in (prefix + name for name in stack_names(module) if prefix + name in state):
        if stored.is_bundle(value := state.pop(key)):
            state[f"{key}.weight"] = value
        else:
            state[f"{key}.values"] = value.mT if module.is_transposed else value


def forward(module: nn.Module, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
    """Takes tokens [T, H], with the experts [T, k] that they chose and the weights of those."""

    def project(name: str, x: Tensor) -> Tensor:
        y = getattr(module, name)(x, top_k_index)
        return (y + getattr(module, f"{name}_bias")[top_k_index] if module.has_bias else y).flatten(0, 1)

    if module.has_gate:
        inner = module._apply_gate(project("gate_up_proj", hidden_states[:, None]))
    else:
        inner = module.act_fn(project("up_proj", hidden_states[:, None]))
    y = project("down_proj", inner.unflatten(0, top_k_index.shape))
    if getattr(module, "has_post_expert_norm", False):
        y = module._apply_post_expert_norm(y, top_k_index.flatten())
    return (y.unflatten(0, top_k_index.shape) * top_k_weights[..., None]).sum(1).to(hidden_states.dtype)
