"""Eager work on the PyTorch device that is so small that the host's time is all of it."""

from __future__ import annotations

from functools import partial
from typing import Any

import pyopencl as cl

from benchmarks.harness import Contest, Row, host_seconds

_TENSORS, _CALLS = 100, 200


def operator(queue: cl.CommandQueue) -> Contest:
    import torch

    import clkern.torch  # noqa: F401

    host = torch.ones(8, 16)
    x = host.to("opencl")

    def check() -> None:
        assert torch.equal((x + x).cpu(), host + host)

    timer = partial(host_seconds, queue, calls=_CALLS)
    return Contest(lambda: x + x, {"PyTorch": lambda: host + host}, check=check, timer=timer)


def step(queue: cl.CommandQueue, name: str, **options: Any) -> Contest:
    """The peers are PyTorch's default on the CPU, which is a loop over the tensors, and its foreach step."""
    import torch

    import clkern.torch  # noqa: F401

    def optimizer(device: str, **more: Any) -> Any:
        torch.manual_seed(0)
        parameters = [torch.randn(16 + n, 32).to(device).requires_grad_() for n in range(_TENSORS)]
        for parameter in parameters:
            parameter.grad = torch.randn(parameter.shape).to(device)
        return getattr(torch.optim, name)(parameters, 1e-3, **options, **more)

    ours, plain, foreach = optimizer("opencl"), optimizer("cpu"), optimizer("cpu", foreach=True)

    def check() -> None:
        for _ in range(4):
            ours.step(), plain.step()
        found, expected = (each.param_groups[0]["params"] for each in (ours, plain))
        torch.testing.assert_close(found, expected, check_device=False)

    return Contest(ours.step, {"PyTorch": plain.step, "PyTorch, foreach": foreach.step}, check=check)


ROWS = [
    Row("torch-host-add", "the host's time for an eager a + a", None, operator),
    Row("torch-step-sgd", "SGD with momentum, 100 small tensors", 1.0, partial(step, name="SGD", momentum=0.9)),
    Row("torch-step-adam", "Adam with decay, 100 small tensors", 1.0, partial(step, name="Adam", weight_decay=0.01)),
]
