"""What a packed layer gives as its `weight`, to the models and libraries that read or write one themselves."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from clkern.torch.aten.schemas import mapped, named, tensors_in, written
from clkern.torch.compat.private_api import Op, aten, composite_kernel, is_composite, tensor_without_memory


class WeightView(Tensor):
    """A float tensor that holds no elements. Each operator on it unpacks the layer's weight, and a write is stored.

    Its shape, type and device, which are all that most readers want, cost nothing.
    """

    layer: Any

    @classmethod
    def of(cls, layer: Any, like: Tensor | None = None) -> WeightView:
        """The whole weight, or the part of it that the meta tensor `like` views."""
        like = torch.empty(layer.shape, dtype=layer.sample.dtype, device="meta") if like is None else like
        view = tensor_without_memory(cls, like, layer.data.device)
        view.layer = layer
        return view

    @classmethod
    def __torch_dispatch__(cls, op: Op, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if is_composite(op):  # Inference mode leaves these whole, and `reshape` or `to` may or may not give a view.
            return composite_kernel(op)(*args, **kwargs)
        if op.is_view and op is not aten.view.dtype and isinstance(view := args[0], cls):
            whole = torch.empty(view.layer.shape, dtype=view.dtype, device="meta")
            with torch.inference_mode(view.is_inference()):
                return mapped(lambda like: cls.of(view.layer, like), op(view._part_of(whole), *args[1:], **kwargs))

        views = [tensor for tensor in tensors_in((args, kwargs)) if isinstance(tensor, cls)]
        floats = {view.layer: view.layer.unpacked(view.dtype) for view in views}
        parts = {id(view): view._part_of(floats[view.layer]) for view in views}
        plain_args, plain_kwargs = mapped(lambda tensor: parts.get(id(tensor), tensor), (args, kwargs))
        result = op(*plain_args, **plain_kwargs)
        targets = tensors_in([named(op, args, kwargs)[name] for name in written(op)])
        for layer in {target.layer for target in targets if isinstance(target, cls)}:
            layer.write(floats[layer])
        originals = {id(parts[id(view)]): view for view in views}
        return mapped(lambda tensor: originals.get(id(tensor), tensor), result)

    def _part_of(self, whole: Tensor) -> Tensor:
        return whole.as_strided(self.shape, self.stride(), self.storage_offset())

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, value: Tensor) -> None:
        if not (isinstance(value, WeightView) and value.layer is self.layer and value.stride() == self.stride()):
            self.layer.weight = value

    def tolist(self) -> Any:
        return self.cpu().tolist()

    def __repr__(self, **options: Any) -> str:
        return repr(self.detach().clone())

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.detach().clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().clone().__reduce_ex__(protocol)


class StraightThrough(torch.autograd.Function):
    """A trainable layer's `WeightView`, whose gradient goes to the layer's latent."""

    @staticmethod
    def forward(ctx: Any, latent: Tensor, layer: Any) -> Tensor:
        return WeightView.of(layer)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient, None
