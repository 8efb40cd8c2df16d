"""`quantize`: calibrates a model's layers, and packs their weights."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import torch
from rich.console import Console
from rich.progress import Progress
from torch import Tensor, nn

import clkern as ck
from clkern.torch.aten.schemas import mapped
from clkern.torch.compat.private_api import NAME
from clkern.torch.core import integer, one_of
from clkern.torch.quantization import packed
from clkern.torch.quantization.weights import Weight, weights_of

Model = TypeVar("Model", bound=nn.Module)

_FORMATS = ("int4", "nf4", "mxfp4", "int8", "float8_e4m3fn", "float8_e5m2")
_MOMENTS_BYTES = 1 << 30  # held at a time; a larger model takes several passes over the calibration


@dataclass
class Settings:
    """The arguments of `quantize`, checked."""

    format: str = "int4"
    group_size: int | None = 32
    calibration: Any = None
    skip: Any = ()
    activations: str | None = None
    trainable: bool = False

    def __post_init__(self) -> None:
        one_of(self.format, "format", _FORMATS)
        if self.group_size is not None:
            self.group_size = integer(self.group_size, "group_size", 1)
            if self.format in _FORMATS[:3] and self.group_size % 4:
                raise ck.InvalidProblemError(
                    f"group_size is {self.group_size}; expected a multiple of 4 for {self.format}"
                )
        if self.activations is not None:
            one_of(self.activations, "activations", ["int8"])
        self.skip = [self.skip] if isinstance(self.skip, str) else list(self.skip)
        self.calibration = None if self.calibration is None else _batches(self.calibration)

    def chosen(self, model: nn.Module, ties: Mapping[str, str] | None = None) -> list[Weight]:
        """A stack has no latent form, so training leaves it in floats, which an optimizer can move."""
        weights = weights_of(model, self.skip, ties)
        return [weight for weight in weights if weight.layers or (weight.is_stack and not self.trainable)]

    def format_of(self, weight: Weight) -> str:
        return "int8" if weight.is_table else self.format

    def pack(self, weight: Weight, floats: Tensor, hessian: Tensor | None = None) -> tuple[Tensor, str, Tensor | None]:
        """The bytes, the layout and any latent, for the `floats` that the module of `weight` holds."""
        matrix = weight.upright(floats.detach())
        matrix = matrix if type(matrix) is Tensor else matrix.clone()  # a packed layer's weight has no memory
        data, layout = packed.pack(matrix, self.format_of(weight), group_size=self.group_size, calibration=hessian)
        if not self.trainable or weight.is_table:
            return data, layout, None
        if hessian is not None:  # rounding the first floats again would lose the codes that were chosen
            return data, layout, packed.values(data, layout, torch.float32)
        return data, layout, matrix.to(torch.float32, memory_format=torch.contiguous_format, copy=True)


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
    """Packs the linear layers and experts of `model`, which is on the device, and frees the floats. Returns `model`.

    - `format` is "int4", "nf4", "mxfp4", "int8", "float8_e4m3fn" or "float8_e5m2". A table of embeddings that is tied
      to a layer is packed once, as int8.
    - `group_size` weights share a scale. None is the format's own default, such as 64 for nf4.
    - Each entry of `calibration` is an input of `model`: a tensor, a tuple of arguments or a dict of keywords. They
      choose better codes. Past 1 GiB of second moments, the model takes several passes over them.
    - `skip` names modules to leave, with all that is in them. Whole parts of a name will do, such as "lm_head" or
      "mlp.down_proj".
    - `activations="int8"` rounds the layers' inputs too, which is faster.
    - `trainable` keeps float copies for an optimizer to move.
    """
    settings = Settings(format, group_size, calibration, skip, activations, trainable)
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is of type {type(model).__name__}; expected a torch.nn.Module")
    weights = settings.chosen(model)
    if stray := next((weight for weight in weights if weight.tensor.device.type != NAME), None):
        path = stray.name.removesuffix(".weight")
        raise ck.InvalidProblemError(f"{path} is on {stray.tensor.device}; call model.to({NAME!r}) first")
    pack_all(model, weights, settings)
    return model


def pack_all(model: nn.Module, weights: list[Weight], settings: Settings) -> None:
    """Empties `weights` as it goes, so that each float weight is freed at once."""
    batches, console = settings.calibration, Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        packing = progress.add_task("Packing weights", total=len(weights))
        while weights:
            moments = (
                _moments(model, weights, progress.track(batches, description="Calibrating")) if batches else [None]
            )
            while moments:
                weight = weights.pop(0)
                data, layout, latent = settings.pack(weight, weight.tensor, moments.pop(0))
                weight.replace(model, data, layout, weight.tensor.dtype, settings.activations, latent)
                del weight
                torch.opencl.synchronize(data.device)  # so that the bar follows the device
                progress.advance(packing)
    torch.opencl.empty_cache()


def _batches(calibration: Iterable[Any]) -> list[Any]:
    if isinstance(calibration, (Tensor, Mapping, str)):
        raise TypeError(f"calibration is one {type(calibration).__name__}; expected a list of the model's inputs")
    if not (batches := list(calibration)):
        raise ck.InvalidProblemError("calibration is empty; expected at least one input of the model, or None")
    return batches


def _leading(weights: Sequence[Weight]) -> Iterator[Weight]:
    """The first of `weights`, as many as have room for their Hessians."""
    room = _MOMENTS_BYTES
    for weight in weights:
        yield weight
        if (room := room - 4 * weight.upright(weight.tensor).shape[-1] ** 2) <= 0:
            return


def _moments(model: nn.Module, weights: Sequence[Weight], batches: Iterable[Any]) -> list[Tensor | None]:
    """The Hessians `X.T @ X` of the leading `weights`. One that no batch reaches has None."""
    leading = list(_leading(weights))
    moments: list[Tensor | None] = [None] * len(leading)

    def add(n: int, layer: nn.Module, args: tuple[Tensor, ...], kwargs: dict[str, Tensor]) -> None:
        (x,) = (*args, *kwargs.values())
        x, total = x.reshape(-1, x.shape[-1]).float(), moments[n]
        moments[n] = x.t() @ x if total is None else torch.addmm(total, x.t(), x)

    device = next(tensor.device for tensor in (*model.parameters(), *model.buffers()) if tensor.device.type == NAME)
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
                given = mapped(lambda tensor: tensor.to(device), dict(batch) if isinstance(batch, Mapping) else batch)
                model(**given) if isinstance(given, dict) else model(*[given] if isinstance(given, Tensor) else given)
    finally:
        for hook in hooks:
            hook.remove()
        for module, is_training in modes.items():
            module.training = is_training
    return moments
