"""`quantize`: finds a model's linear layers, calibrates them, and replaces them with packed ones."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import torch
from rich.console import Console
from rich.progress import Progress
from torch import Tensor, nn

import clkern as ck
from clkern.torch.aten.lowerings.table import call
from clkern.torch.aten.schemas import mapped
from clkern.torch.compat.private_api import NAME, inherit_module_state
from clkern.torch.core import one_of
from clkern.torch.quantization import packed
from clkern.torch.quantization.layers import QuantizedEmbedding, QuantizedLinear, TrainableQuantizedLinear

Model = TypeVar("Model", bound=nn.Module)

_FORMATS = ("int4", "int8", "float8_e4m3fn", "float8_e5m2")
_MOMENTS_BYTES = 1 << 30  # held at a time; a larger model takes several passes over the calibration


@dataclass
class _Weight:
    """A float weight, and the modules that share it by all their names."""

    modules: dict[str, nn.Module] = field(default_factory=dict)

    @property
    def layers(self) -> list[nn.Module]:
        return [*{id(module): module for module in self.modules.values() if _is_layer(module)}.values()]

    @property
    def matrix(self) -> Tensor:
        """[N, K]"""
        layer = self.layers[0]
        return layer.weight.detach() if isinstance(layer, nn.Linear) else layer.weight.detach().t()

    @property
    def is_table(self) -> bool:
        return any(map(_is_table, self.modules.values()))


def quantize(
    model: Model,
    format: str = "int4",
    group_size: int | None = 32,
    calibration: Iterable[Any] | None = None,
    skip: Iterable[str] = (),
    *,
    activations: str | None = None,
    trainable: bool = False,
) -> Model:
    """Packs the weight of each linear layer in `model`, which is on the device, and frees the floats. Returns `model`.

    `skip` names modules to leave, with all that is in them. A table that is tied to a layer is packed once, as int8.
    Each entry of `calibration` is an input of `model`: a tensor, a tuple of arguments or a dict of keywords.
    `activations="int8"` rounds the layers' inputs too. `trainable` keeps float copies for an optimizer to move.
    """
    one_of(format, "format", _FORMATS)
    if activations is not None:
        one_of(activations, "activations", ["int8"])
    weights = _weights(model, [skip] if isinstance(skip, str) else list(skip))
    batches = None if calibration is None else _batches(calibration)
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        packing = progress.add_task("Packing weights", total=len(weights))
        while weights:
            moments = (
                _moments(model, weights, progress.track(batches, description="Calibrating")) if batches else [None]
            )
            while moments:
                weight = weights.pop(0)
                options = {"group_size": group_size, "calibration": moments.pop(0)}
                result = call(ck.pack_weight, weight.matrix, "int8" if weight.is_table else format, **options)
                _replace(model, weight, result, activations, trainable, options["calibration"] is not None)
                torch.opencl.synchronize()  # so the bar follows the device, and each float weight is freed at once
                progress.advance(packing)
    torch.opencl.empty_cache()
    return model


def _is_layer(module: nn.Module) -> bool:
    """Whether it can be replaced. One with its own `forward`, or whose parent reads its weight, cannot."""
    kind = type(module)
    is_gpt2s = kind.__name__ == "Conv1D" and kind.__module__.startswith("transformers.")
    is_plain = kind.forward is nn.Linear.forward and kind is not nn.modules.linear.NonDynamicallyQuantizableLinear
    is_linear = (is_gpt2s or is_plain) and "forward" not in vars(module)
    return is_linear and isinstance(module.weight, nn.Parameter) and module.weight.numel() > 0


def _is_table(module: nn.Module) -> bool:
    return type(module).forward is nn.Embedding.forward and "forward" not in vars(module) and module.max_norm is None


def _weights(model: nn.Module, skip: Sequence[str]) -> list[_Weight]:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is of type {type(model).__name__}; expected a torch.nn.Module")
    if _is_layer(model):
        raise ck.InvalidProblemError(
            "model is a lone layer, which cannot be replaced in place; wrap it in nn.Sequential"
        )
    modules = dict(model.named_modules(remove_duplicate=False))
    for word in skip:
        if not any(_is_named(name, word) for name in modules):
            raise ck.InvalidProblemError(f"skip has {word!r}; expected the name of a module, or its last parts")
    shared: dict[int, _Weight] = {}
    for name, module in modules.items():
        for parameter in module.parameters(recurse=False):
            shared.setdefault(id(parameter), _Weight()).modules[name] = module
    weights = [
        weight
        for key, weight in shared.items()
        if weight.layers
        and all((_is_layer(m) or _is_table(m)) and id(m.weight) == key for m in weight.modules.values())
        and not any(_is_named(name, word) for name in weight.modules for word in skip)
    ]
    for weight in weights:
        if weight.matrix.device.type != NAME:
            name = next(iter(weight.modules))
            raise ck.InvalidProblemError(f"{name} is on {weight.matrix.device}; call model.to({NAME!r}) first")
    return weights


def _is_named(name: str, word: str) -> bool:
    return f".{word}." in f".{name}."


def _batches(calibration: Iterable[Any]) -> list[Any]:
    if isinstance(calibration, (Tensor, Mapping, str)):
        raise TypeError(f"calibration is one {type(calibration).__name__}; expected a list of the model's inputs")
    if not (batches := list(calibration)):
        raise ck.InvalidProblemError("calibration is empty; expected at least one input of the model, or None")
    return batches


def _leading(weights: Sequence[_Weight]) -> Iterator[_Weight]:
    """The first of `weights`, as many as have room for their Hessians."""
    room = _MOMENTS_BYTES
    for weight in weights:
        yield weight
        if (room := room - 4 * weight.matrix.shape[1] ** 2) <= 0:
            return


def _moments(model: nn.Module, weights: Sequence[_Weight], batches: Iterable[Any]) -> list[Tensor | None]:
    """The Hessians `X.T @ X` of the leading `weights`. One that no batch reaches has None."""
    leading = list(_leading(weights))
    moments: list[Tensor | None] = [None] * len(leading)

    def add(n: int, layer: nn.Module, args: tuple[Tensor, ...], kwargs: dict[str, Tensor]) -> None:
        (x,) = (*args, *kwargs.values())
        x, total = x.reshape(-1, x.shape[-1]).float(), moments[n]
        moments[n] = x.t() @ x if total is None else torch.addmm(total, x.t(), x)

    modes = {module: module.training for module in model.modules()}
    hooks = [
        layer.register_forward_pre_hook(partial(add, n), with_kwargs=True)
        for n, weight in enumerate(leading)
        for layer in weight.layers
    ]
    try:
        model.eval()
        with torch.no_grad():
            for batch in batches:
                given = mapped(lambda tensor: tensor.to(NAME), dict(batch) if isinstance(batch, Mapping) else batch)
                model(**given) if isinstance(given, dict) else model(*[given] if isinstance(given, Tensor) else given)
    finally:
        for hook in hooks:
            hook.remove()
        for module, is_training in modes.items():
            module.training = is_training
    return moments


def _replace(
    model: nn.Module, weight: _Weight, result: ck.PackedWeight, activations: Any, trainable: bool, is_calibrated: bool
) -> None:
    (data, layout), matrix = packed.taken_apart(result), weight.matrix
    latent = None
    if trainable and not weight.is_table:
        latent = nn.Parameter(matrix.to(torch.float32, memory_format=torch.contiguous_format, copy=True))
        if is_calibrated:  # rounding the first floats again would lose the codes that were chosen
            call(result.dequantize, out=latent.detach())
    made: dict[int, nn.Module] = {}
    for name, module in weight.modules.items():
        if id(module) in made:
            new = made[id(module)]
        elif _is_table(module):
            new = QuantizedEmbedding(data, layout, matrix.dtype, module.padding_idx)
        elif latent is None:
            new = QuantizedLinear(data, layout, module.bias, activations)
        else:
            new = TrainableQuantizedLinear(data, layout, module.bias, activations, latent)
        inherit_module_state(new, module)
        model.set_submodule(name, made.setdefault(id(module), new))
