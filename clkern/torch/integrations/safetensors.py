"""safetensors refuses an unknown device. Programs, peft and Accelerate ask it to load onto the current accelerator."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace
from typing import Any

from clkern.torch.compat.private_api import is_ours
from clkern.torch.integrations import around


@contextmanager
def _through_the_cpu(safe_open: Callable[..., Any], *args: Any, device: Any, **kwargs: Any) -> Iterator[Any]:
    with safe_open(*args, **kwargs, device="cpu") as file:
        yield SimpleNamespace(
            keys=file.keys,
            offset_keys=file.keys,
            get_tensor=lambda name: file.get_tensor(name).to(device),
            get_tensors=lambda: {name: file.get_tensor(name).to(device) for name in file.keys()},  # noqa: SIM118
        )


def fit(library: ModuleType) -> None:
    @around(library, "safe_open")
    def open_file(safe_open: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        device = kwargs.get("device")
        is_cuda_index = isinstance(device, int) and library.__name__ == "safetensors.torch"  # Accelerate's is ours.
        if is_ours(device) and not is_cuda_index:
            return _through_the_cpu(safe_open, *args, **kwargs)
        return safe_open(*args, **kwargs)
