"""Classifies an image with ResNet-18. Every layer is one clkern call.

    python examples/resnet18.py photo.jpg
    python examples/resnet18.py photo.jpg --model path/to/folder --labels imagenet_classes.txt

Each batch norm is folded into the convolution before it, and the residual add and the ReLU run in that
convolution's epilogue, so the whole network is 23 calls. A graph replays them in memory that the layers share.
"""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyopencl as cl
from pyopencl.array import Array
from safetensors import SafetensorError
from safetensors.numpy import load_file

import clkern as ck

MODEL = "timm/resnet18.a1_in1k"
BLOCKS = [(f"layer{stage}.{block}", 2 if stage > 1 and block == 0 else 1) for stage in (1, 2, 3, 4) for block in (0, 1)]
BATCH_NORM_EPS = 1e-5
# How the model saw its training images.
SIDE, CROP_SHARE = 224, 0.95
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

Weights = Mapping[str, np.ndarray]


def load_weights(model: str = MODEL) -> Weights:
    """`model` is a folder that holds model.safetensors, or a name on the Hugging Face hub."""
    if Path(model).is_dir():
        return load_file(Path(model) / "model.safetensors")
    from huggingface_hub import hf_hub_download

    return load_file(hf_hub_download(model, "model.safetensors"))


def load_image(path: Path) -> np.ndarray:
    """The middle of the picture as normalised float32 [1, 224, 224, 3]."""
    from PIL import Image, ImageOps

    with Image.open(path) as opened:
        image = ImageOps.exif_transpose(opened).convert("RGB")
    half = min(image.size) * CROP_SHARE / 2
    box = (image.width / 2 - half, image.height / 2 - half, image.width / 2 + half, image.height / 2 + half)
    pixels = np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BICUBIC, box)) / 255
    return ((pixels - MEAN) / STD).astype(np.float32)[None]


def fold_batch_norm(weights: Weights, conv: str, norm: str) -> tuple[np.ndarray, np.ndarray]:
    """The filter [O, C, kh, kw] and bias that do the work of `conv` followed by `norm`."""
    scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"].astype(np.float64) + BATCH_NORM_EPS)
    taps = weights[f"{conv}.weight"] * scale[:, None, None, None]
    bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
    return taps.astype(np.float32), bias.astype(np.float32)


class Conv:
    def __init__(self, queue: cl.CommandQueue, weights: Weights, conv: str, norm: str, stride: int = 1) -> None:
        taps, bias = fold_batch_norm(weights, conv, norm)
        self.arguments = (
            ck.pack_filter(ck.to_device(taps, queue)),
            ck.to_device(bias, queue),
            stride,
            taps.shape[-1] // 2,
        )

    def __call__(self, x: Array, epilogue: str | None = None, **operands: Array) -> Array:
        return ck.conv(x, *self.arguments, channels_last=True, epilogue=epilogue, operands=operands)


class Block:
    def __init__(self, queue: cl.CommandQueue, weights: Weights, name: str, stride: int) -> None:
        self.first = Conv(queue, weights, f"{name}.conv1", f"{name}.bn1", stride)
        self.second = Conv(queue, weights, f"{name}.conv2", f"{name}.bn2")
        self.shortcut = None
        if stride > 1:
            self.shortcut = Conv(queue, weights, f"{name}.downsample.0", f"{name}.downsample.1", stride)

    def __call__(self, x: Array) -> Array:
        residual = self.shortcut(x) if self.shortcut else x
        return self.second(self.first(x, "relu(y)"), "relu(y + residual)", residual=residual)


class ResNet18:
    def __init__(self, queue: cl.CommandQueue, weights: Weights) -> None:
        self.queue = queue
        self.stem = Conv(queue, weights, "conv1", "bn1", stride=2)
        self.blocks = [Block(queue, weights, name, stride) for name, stride in BLOCKS]
        self.classifier = (
            ck.pack_weight(ck.to_device(weights["fc.weight"], queue)),
            ck.to_device(weights["fc.bias"], queue),
        )

    def upload(self, images: np.ndarray) -> Array:
        return ck.to_device(images, self.queue)

    def captured(self, images: Array) -> tuple[ck.Graph, Array]:
        """A graph that classifies whatever `images` holds when it is called, and the logits that it writes."""
        with ck.capture(self.queue) as graph:
            logits = self(images)
        return graph, logits

    def __call__(self, images: Array) -> Array:
        """The logits [N, 1000] of `images[N, H, W, 3]`."""
        x = ck.max_pool(self.stem(images, "relu(y)"), 3, 2, 1, channels_last=True)
        for block in self.blocks:
            x = block(x)
        features = ck.avg_pool(x, x.shape[1:3], channels_last=True)
        return ck.linear(features, *self.classifier).reshape(len(images), -1)


def main() -> None:
    parser = argparse.ArgumentParser(description="Classifies an image with ResNet-18.")
    parser.add_argument("image", type=Path)
    parser.add_argument("--model", default=MODEL, help="a name on the Hugging Face hub, or a folder (%(default)s)")
    parser.add_argument("--labels", type=Path, help="a text file with the name of one ImageNet class on each line")
    parser.add_argument("--top", type=int, default=5, help="how many classes to list (%(default)s)")
    options = parser.parse_args()
    if options.top < 1:
        parser.error(f"--top is {options.top}; expected at least 1")
    try:
        image = load_image(options.image)
        labels = dict(enumerate(options.labels.read_text("utf-8").splitlines())) if options.labels else {}
        model = ResNet18(ck.default_queue(), load_weights(options.model))
    except ImportError as error:
        sys.exit(f"{error}; install clkern's 'examples' extra")
    except KeyError as error:
        sys.exit(f"{options.model} has no tensor {error}; expected a ResNet-18 with timm's names")
    except (OSError, ValueError, SafetensorError, ck.ClkernError) as error:
        sys.exit(str(error))

    classify, logits = model.captured(model.upload(image))
    classify().wait()  # a driver may build kernels on their first launch
    start = time.perf_counter()
    classify().wait()
    milliseconds = 1000 * (time.perf_counter() - start)
    chances = ck.to_host(ck.softmax(logits))[0]
    for index in np.argsort(-chances)[: options.top]:
        print(f"{chances[index]:6.1%}  class {index}  {labels.get(index, '')}".rstrip())
    print(f"{milliseconds:.1f} ms on {model.queue.device.name}")


if __name__ == "__main__":
    main()
