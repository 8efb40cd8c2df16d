"""Single operators and layers on the PyTorch device, eagerly, against PyTorch's CPU."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import pyopencl as cl

from benchmarks.harness import Contest, Row
from clkern.selftest.case import mismatch


def _contest(function: Callable[..., Any], *inputs: Any, backward: bool = False) -> Contest:
    """The results stay where they are made. With `backward`, they are the gradients of the inputs and parameters."""
    import torch

    import clkern.torch  # noqa: F401

    def side(device: str) -> Callable[[], Any]:
        own = copy.deepcopy(function).to(device) if isinstance(function, torch.nn.Module) else function
        given = [x.to(device, copy=True).requires_grad_(backward and x.is_floating_point()) for x in inputs]
        leaves = [x for x in (*given, *getattr(own, "parameters", list)()) if x.requires_grad]

        @torch.set_grad_enabled(backward)
        def run() -> Any:
            y = y[0] if isinstance(y := own(*given), tuple) else y
            return torch.autograd.grad(y, leaves, y.detach()) if backward else [y]

        return run

    def check() -> None:
        for found, expected in zip(ours(), peer(), strict=True):
            if problem := mismatch(found.cpu().numpy(), expected.numpy(), 1e-4):
                raise AssertionError(f"the result differs from the CPU's: {problem}")

    ours, peer = side("opencl"), side("cpu")
    return Contest(ours, {"PyTorch": peer}, check=check)


def _recurrent(queue: cl.CommandQueue, kind: str, batch: int = 16, backward: bool = True) -> Contest:
    import torch

    torch.manual_seed(0)
    return _contest(getattr(torch.nn, kind)(128, 256, 2), torch.randn(64, batch, 128), backward=backward)


def _grid_sample(queue: cl.CommandQueue, channels: int, side: int, backward: bool = False) -> Contest:
    """A rotation with some noise, as in a flow field."""
    import torch

    torch.manual_seed(0)
    x, turn = torch.randn(4, channels, side, side), torch.tensor([[0.9, 0.3, 0], [-0.3, 0.9, 0]]).expand(4, 2, 3)
    grid = torch.nn.functional.affine_grid(turn, [*x.shape], align_corners=False) + torch.randn(4, side, side, 2) / side
    return _contest(partial(torch.nn.functional.grid_sample, align_corners=False), x, grid, backward=backward)


def _interpolate(queue: cl.CommandQueue, shape: tuple[int, ...], backward: bool = False, **options: Any) -> Contest:
    import torch

    torch.manual_seed(0)
    return _contest(partial(torch.nn.functional.interpolate, **options), torch.randn(shape), backward=backward)


def _scatter_reduce(queue: cl.CommandQueue, how: str, entries: int = 131_072, cols: int = 64) -> Contest:
    """As a graph network joins the messages to each node."""
    import torch

    def join(x: Any, index: Any, values: Any) -> Any:
        return x.scatter_reduce(0, index.expand(values.shape), values, how, include_self=False)

    torch.manual_seed(0)
    return _contest(join, torch.zeros(16_384, cols), torch.randint(16_384, (entries, 1)), torch.randn(entries, cols))


_GROWING = partial(_interpolate, shape=(2, 64, 64, 64), size=128, mode="bicubic")
_SHRINKING = partial(_interpolate, shape=(8, 3, 720, 960), size=224, antialias=True)
_WORKLOADS: dict[str, tuple[str, Callable[..., Contest]]] = {
    **{
        kind.lower(): (f"{kind}(128, 256, two layers), 16 x 64, forward and backward", partial(_recurrent, kind=kind))
        for kind in ("LSTM", "GRU", "RNN")
    },
    "lstm-one": ("that LSTM on one sequence, forward", partial(_recurrent, kind="LSTM", batch=1, backward=False)),
    "grid-sample": ("grid_sample of [4, 32, 128, 128]", partial(_grid_sample, channels=32, side=128)),
    "grid-sample-rgb": ("grid_sample of [4, 3, 384, 384]", partial(_grid_sample, channels=3, side=384)),
    "grid-sample-backward": (
        "grid_sample of [4, 32, 128, 128], forward and backward",
        partial(_grid_sample, channels=32, side=128, backward=True),
    ),
    "bicubic": ("bicubic [2, 64, 64, 64], twice as large", _GROWING),
    "bicubic-backward": ("bicubic [2, 64, 64, 64], forward and backward", partial(_GROWING, backward=True)),
    **{
        f"antialiased-{mode}": (f"antialiased {mode} [8, 3, 720, 960] to 224", partial(_SHRINKING, mode=mode))
        for mode in ("bilinear", "bicubic")
    },
    **{
        f"scatter-{how}": (f"scatter_reduce {how}, 131,072 rows of 64", partial(_scatter_reduce, how=how))
        for how in ("amax", "mean")
    },
    "scatter-elements": (
        "scatter_reduce amax, 2 million elements",
        partial(_scatter_reduce, how="amax", entries=1 << 21, cols=1),
    ),
}

ROWS = [Row(f"torch-op-{name}", title, 0.8, prepare) for name, (title, prepare) in _WORKLOADS.items()]
