"""PyTorch's side of `versus_torch`. It runs in a process of its own, so its context and pool stay apart from ours."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

_CALLS = 20
_EVICTING_BYTES = 256 << 20  # more than any GPU's last cache


def describe(device: str) -> str:
    import torch

    if device == "cuda" and not torch.cuda.is_available():
        raise RuntimeError(f"PyTorch {torch.__version__} finds no CUDA device; install its CUDA build")
    return f"PyTorch {torch.__version__} on {torch.cuda.get_device_name() if device == 'cuda' else 'the CPU'}"


def measure(device: str, op: str, arrays: Sequence[np.ndarray], is_cold: bool) -> tuple[np.ndarray, float]:
    """The result, and the median seconds of a call. If `is_cold`, the inputs leave the cache before each call."""
    import torch
    from torch.nn import functional

    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.benchmark = True

    def conv(x: Any, w: Any) -> Any:  # NHWC in and out, as cuDNN is fastest so
        return functional.conv2d(x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2), padding="same").permute(0, 2, 3, 1)

    function = {
        "matmul": torch.matmul,
        "conv": conv,
        "linear": functional.linear,
        "attention": lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, enable_gqa=True),
        "reduce": lambda x: x.sum(-1),
        "softmax": lambda x: x.softmax(-1),
        "layer_norm": lambda x: functional.layer_norm(x, x.shape[-1:], eps=1e-5),
        "rms_norm": lambda x: functional.rms_norm(x, x.shape[-1:], eps=1e-6),
    }[op]
    tensors = [torch.from_numpy(array).to(device) for array in arrays]
    result = function(*tensors).cpu().numpy()
    evicting = torch.zeros(_EVICTING_BYTES // 4 if is_cold else 1, device=device)
    timer = _by_events if device == "cuda" else _by_host
    seconds = statistics.median(timer(lambda: function(*tensors), evicting.sum))
    tensors.clear()
    del evicting
    torch.cuda.empty_cache()
    return result, seconds


def _by_events(call: Callable[[], object], before: Callable[[], object]) -> list[float]:
    """Nothing waits between the calls, so the host runs ahead and its cost is not counted."""
    import torch

    pairs = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(_CALLS)]
    for start, end in pairs:
        before()
        start.record()
        call()
        end.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) / 1e3 for start, end in pairs]


def _by_host(call: Callable[[], object], before: Callable[[], object]) -> list[float]:
    times = []
    for _ in range(3):
        before()
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times
