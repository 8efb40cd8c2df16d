"""ResNet-18 in eager PyTorch, on the weights that examples/resnet18.py loads."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache

import numpy as np
import torch
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_weights

_EPS = 1e-5
_NORM_PARTS = ("running_mean", "running_var", "weight", "bias")


def resnet18(weights: Mapping[str, np.ndarray], *, folded: bool) -> Callable[[torch.Tensor], torch.Tensor]:
    """Maps [N, 3, H, W] to logits. `folded` takes the batch norms into the filters, and puts channels last."""
    tensors = {name: torch.from_numpy(np.array(array)) for name, array in weights.items()}

    @cache
    def fused(conv: str, norm: str) -> tuple[torch.Tensor, torch.Tensor]:
        mean, variance, scale, shift = (tensors[f"{norm}.{part}"] for part in _NORM_PARTS)
        taps, bias = fuse_conv_bn_weights(tensors[f"{conv}.weight"], None, mean, variance, _EPS, scale, shift)
        return taps.contiguous(memory_format=torch.channels_last), bias

    def layer(x: torch.Tensor, conv: str, norm: str, stride: int = 1) -> torch.Tensor:
        taps, bias = fused(conv, norm) if folded else (tensors[f"{conv}.weight"], None)
        x = functional.conv2d(x, taps, bias, stride, taps.shape[-1] // 2)
        return x if folded else functional.batch_norm(x, *(tensors[f"{norm}.{part}"] for part in _NORM_PARTS), eps=_EPS)

    @torch.inference_mode()
    def forward(x: torch.Tensor) -> torch.Tensor:
        x = x.contiguous(memory_format=torch.channels_last if folded else torch.contiguous_format)
        x = functional.max_pool2d(layer(x, "conv1", "bn1", 2).relu_(), 3, 2, 1)
        for name in (f"layer{stage}.{block}" for stage in (1, 2, 3, 4) for block in (0, 1)):
            stride = 2 if f"{name}.downsample.0.weight" in tensors else 1
            residual = layer(x, f"{name}.downsample.0", f"{name}.downsample.1", 2) if stride == 2 else x
            x = layer(x, f"{name}.conv1", f"{name}.bn1", stride).relu_()
            x = layer(x, f"{name}.conv2", f"{name}.bn2").add_(residual).relu_()
        return functional.linear(x.mean((2, 3)), tensors["fc.weight"], tensors["fc.bias"])

    return forward
