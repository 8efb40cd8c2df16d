"""`torch.distributed` on the device's tensors. Each collective copies them to the host, where gloo does the work."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import torch
import torch.distributed as dist

from clkern.torch.aten.schemas import mapped, tensors_in
from clkern.torch.compat.private_api import NAME, Op, collectives, schema, untraced
from clkern.torch.core import refuse_if_recording

_library = torch.library.Library("c10d", "IMPL")
_RECEIVES = ("c10d::recv_", "c10d::recv_any_source_")
_unfinished: set[Any] = set()  # C++ does not keep a work's Python half alive


def _on_host(op: Op, args: Any, kwargs: Any) -> tuple[Any, Callable[[], None]]:
    """Starts `op` on copies. Returns its result, and a function that puts what it wrote on the device."""
    refuse_if_recording(f"{op} runs on the host, which a graph cannot record; call it outside capture")
    is_only_written = schema(op).arguments[0].name.startswith("output")
    first = mapped(partial(_host_copy, is_blank=is_only_written), args[0])
    result = op(first, *mapped(_host_copy, args[1:]), **mapped(_host_copy, kwargs))

    def finish() -> None:
        for tensor, host in zip(tensors_in(args[0]), tensors_in(first), strict=True):
            tensor.data.copy_(host)
            host.data = tensor.data  # gloo's work and its future hold `host`, and now give the device's tensor

    return result, finish


def _host_copy(tensor: torch.Tensor, is_blank: bool = False) -> torch.Tensor:
    host = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
    return host if is_blank else host.copy_(tensor.detach())


def _collective(op: Op, *args: Any, **kwargs: Any) -> Any:
    """It has ended when it returns, with `async_op` too. Every collective writes its first argument, and no other."""
    result, finish = _on_host(op, args, kwargs)
    work = result[1] if isinstance(result, tuple) else result
    if work is not None:
        work.wait()
    finish()
    return (args[0], work) if isinstance(result, tuple) else work


def _send(op: Op, *args: Any, **kwargs: Any) -> Any:
    """It must not wait, since two processes may each send before they receive."""
    return _on_host(op, args, kwargs)[0]


def _receive(op: Op, *args: Any, **kwargs: Any) -> Any:
    work, finish = _on_host(op, args, kwargs)
    return _Receiving(dist.Work.unbox(work), finish).boxed()


class _Receiving(dist.Work):
    """As with gloo's own, the tensor holds the message once `wait` has returned."""

    def __init__(self, work: Any, finish: Callable[[], None]) -> None:
        super().__init__()
        self._work, self._finish = work, finish
        self.is_completed, self._source_rank = work.is_completed, work._source_rank
        _unfinished.add(self)

    def wait(self, *args: Any, **kwargs: Any) -> bool:
        if self in _unfinished:
            _unfinished.remove(self)
            self._work.wait(*args, **kwargs)
            self._finish()
        return True


class Reducer(dist.Reducer):
    """DDP's map of unused parameters stays on the host. On the device, C++ would ask for pinned memory to fill it."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._keep_map_on_host()

    def _set_static_graph(self) -> None:
        super()._set_static_graph()
        self._keep_map_on_host()

    def _keep_map_on_host(self) -> None:
        if (used := self._get_local_used_map()) is not None and used.device.type == NAME:
            used.data = used.cpu()


def _with_the_cpu(pytorchs: Callable[..., None]) -> Callable[..., None]:
    """A group that names no backend gets one for the accelerator alone, and the copies need the CPU's."""

    @wraps(pytorchs)
    def configure(config: Any, *args: Any, **kwargs: Any) -> None:
        pytorchs(config, *args, **kwargs)
        if config.device_backend_map.get(NAME) == dist.Backend.GLOO:
            config.device_backend_map.setdefault("cpu", dist.Backend.GLOO)

    return configure


def install() -> None:
    dist.Backend.backend_capability[dist.Backend.GLOO].append(NAME)
    dist.Backend.default_device_backend_map[NAME] = dist.Backend.GLOO
    dist.BackendConfig.__init__ = _with_the_cpu(dist.BackendConfig.__init__)
    dist.Reducer = Reducer
    always = torch.is_warn_always_enabled()
    torch.set_warn_always(True)  # PyTorch warns of a replaced kernel only once, and that once is the user's.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for op in collectives():
            kernel = _receive if op.name() in _RECEIVES else _send if op.name() == "c10d::send" else _collective
            _library.impl(op, partial(untraced(kernel), op), "PrivateUse1")
    torch.set_warn_always(always)
