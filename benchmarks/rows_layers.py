"""Layers of other well-known models: eager, on the PyTorch device, in PyTorch's default layouts."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import pyopencl as cl

from benchmarks.harness import Contest, Row
from clkern.selftest.case import mismatch

Make = Callable[[Any], Any]  # takes torch.nn


def _attention(nn: Any) -> Any:
    return lambda x: nn.functional.scaled_dot_product_attention(x, x, x)


_LAYERS: dict[str, tuple[str, Make, tuple[int, ...]]] = {
    "vgg": ("VGG-16, conv 3 x 3", lambda nn: nn.Conv2d(256, 256, 3, padding=1), (1, 256, 56, 56)),
    "unet": ("Stable Diffusion, conv 3 x 3", lambda nn: nn.Conv2d(640, 640, 3, padding=1), (1, 640, 32, 32)),
    "yolo": ("YOLOv8, conv 3 x 3, stride 2", lambda nn: nn.Conv2d(32, 64, 3, 2, 1), (1, 32, 160, 160)),
    "deeplab": ("DeepLabV3, dilated conv", lambda nn: nn.Conv2d(512, 256, 3, 1, 6, 6), (1, 512, 33, 33)),
    "inception": ("Inception v3, conv 1 x 7", lambda nn: nn.Conv2d(160, 160, (1, 7), 1, (0, 3)), (8, 160, 17, 17)),
    "expand": ("MobileNetV2, conv 1 x 1", lambda nn: nn.Conv2d(24, 144, 1), (8, 24, 56, 56)),
    "depthwise": ("EfficientNet, depthwise 5 x 5", lambda nn: nn.Conv2d(240, 240, 5, 1, 2, 1, 240), (8, 240, 28, 28)),
    "patches": ("ConvNeXt, patches of 4 x 4", lambda nn: nn.Conv2d(3, 96, 4, 4), (8, 3, 224, 224)),
    "speech": ("Whisper, conv1d, stride 2", lambda nn: nn.Conv1d(384, 384, 3, 2, 1), (1, 384, 3000)),
    "video": ("R3D-18, conv3d", lambda nn: nn.Conv3d(64, 64, 3, padding=1), (1, 64, 8, 28, 28)),
    "up": ("U-Net, transposed conv 2 x 2", lambda nn: nn.ConvTranspose2d(256, 128, 2, 2), (1, 256, 64, 64)),
    "mlp": ("GPT-2, linear to 3072", lambda nn: nn.Linear(768, 3072), (256, 768)),
    "head": ("GPT-2, logits of 4 tokens", lambda nn: nn.Linear(768, 50257, bias=False), (4, 768)),
    "encoder": ("Whisper, attention", _attention, (1, 6, 1500, 64)),
    "windows": ("Swin, attention in windows", _attention, (64, 3, 49, 32)),
    "group-norm": ("Stable Diffusion's VAE, GroupNorm", lambda nn: nn.GroupNorm(32, 512), (1, 512, 64, 64)),
    "layer-norm": ("ConvNeXt, LayerNorm", lambda nn: nn.LayerNorm(96), (8, 56, 56, 96)),
    "rms-norm": ("Llama 3, RMSNorm", lambda nn: nn.RMSNorm(4096), (512, 4096)),
    "upsample": ("SegFormer, bilinear x 4", lambda nn: nn.Upsample(None, 4, "bilinear"), (1, 256, 32, 32)),
    "pool": ("DenseNet, average pool", lambda nn: nn.AvgPool2d(2), (8, 128, 56, 56)),
}


def layer(queue: cl.CommandQueue, make: Make, shape: tuple[int, ...]) -> Contest:
    import torch

    import clkern.torch  # noqa: F401

    torch.manual_seed(0)
    module, x = make(torch.nn), torch.randn(shape)
    moved = copy.deepcopy(module).to("opencl") if isinstance(module, torch.nn.Module) else module
    ours, peer = (torch.no_grad()(lambda f=f, x=x: f(x)) for f, x in ((moved, x.to("opencl")), (module, x)))

    def check() -> None:
        problem = mismatch(ours().cpu().numpy(), peer().numpy(), 1e-4)
        assert problem is None, problem

    return Contest(ours, {"PyTorch": peer}, check=check)


ROWS = [
    Row(f"layer-{name}", f"{title}, {list(shape)}", 1.0, partial(layer, make=make, shape=shape))
    for name, (title, make, shape) in _LAYERS.items()
]
