"""Refuses a capture whose replays would silently leave out some of its work, or freeze a value that it read."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn

import pyopencl as cl
from pyopencl.array import Array

from clkern.graphs.recording import Memory, Recorded, Recorder
from clkern.runtime.overlap import handle, is_svm, place
from clkern.runtime.private_api import BINDINGS, TRANSFERS
from clkern.runtime.recorders import Access, notice
from clkern.runtime.target import QueueState

_READ = (
    "the host reads the device inside capture, as to_host, get, item or a mask's selection does, and every replay "
    "would use that first value; read it before or after the block"
)
_UNRECORDED = {
    "work": "is also used by work that is not clkern's, such as pyopencl's arithmetic or fill; use clkern's ops for it",
    "upload": "is written from the host; set it before the block, and between replays",
    "constant": "comes from the host inside the block and is then changed; make it before the block",
}


class _Use(NamedTuple):
    current: Callable[[], Any]  # gives the buffer, or None once a result has died and its handle is free again
    call: Recorded
    position: int


class GuardedRecorder(Recorder):
    """The recorder of a user's `capture`. Buffers are keyed by `_allocation`."""

    def __init__(self, state: QueueState) -> None:
        super().__init__(state)
        self._uses: dict[int, _Use] = {}
        self._writes: dict[int, _Use] = {}
        self._new: dict[int, Any] = {}  # that pyopencl or `to_device` has allocated in the block
        self._unrecorded: dict[int, tuple[str, Any]] = {}  # a key of `_UNRECORDED`, and the buffer, to keep its handle
        self._watched: dict[Memory, Callable[[], Any]] = {}

    def add(self, call: Recorded) -> None:
        wiring, uses = call.executable.wiring, []
        for position in wiring.touched:
            current = self._watched.get(call.values[position].base_data)
            if current and (buffer := current()) is not None:
                uses.append((_allocation(buffer), _Use(current, call, position)))
        for key, use in uses:
            kind, buffer = self._unrecorded.get(key, ("", None))
            if kind == "constant" and not self._used(self._uses, key) and _overwrites(call, use.position, buffer):
                del self._unrecorded[key]
            elif kind and (kind != "constant" or use.position in wiring.written):
                self._refuse_use(use, kind)
        self._uses.update(uses)
        self._writes.update((key, use) for key, use in uses if use.position in wiring.written)
        super().add(call)

    def notice(self, access: Access, buffers: Iterable[Any]) -> None:
        if access == "read":
            self.refuse(_READ)
        for buffer in filter(None, buffers):
            key = _allocation(buffer)
            if access == "allocation":
                self._new[key] = buffer
            elif use := self._used(self._uses, key):
                self._refuse_use(use, access)
            elif self._unrecorded.get(key, ("constant",))[0] == "constant":
                is_new = key in self._new or self._memory_of(buffer).buffer is None
                self._unrecorded[key] = "constant" if access == "upload" and is_new else access, buffer

    def notice_elsewhere(self, buffers: Iterable[Any]) -> None:
        for buffer in filter(None, buffers):
            if use := self._used(self._writes, _allocation(buffer)):
                self.refuse(f"{_label(use)} is used while another thread's capture has yet to write it")

    def _memory_of(self, buffer: Any) -> Memory:
        memory = super()._memory_of(buffer)
        if buffer is not None:
            self._watched[memory] = self._memories[id(buffer)][0]
        return memory

    def _used(self, uses: dict[int, _Use], key: int) -> _Use | None:
        use = uses.get(key)
        return use if use and use.current() is not None else None

    def _refuse_use(self, use: _Use, kind: str) -> NoReturn:
        self.refuse(f"inside capture, {_label(use)} {_UNRECORDED[kind]}. A replay would not repeat that")


def _allocation(buffer: Any) -> int:
    return handle(buffer) if is_svm(buffer) else place(buffer, 0)[0]


def _label(use: _Use) -> str:
    labels = (slot.label for slot in use.call.executable.args.slots if slot.position == use.position)
    return f"{next(labels, 'the result')} of {use.call.op.name.lstrip('_')}"


def _overwrites(call: Recorded, position: int, buffer: Any) -> bool:
    """Whether the call fills all of the buffer as its `out`, without reading it."""
    array = call.values[position]
    is_out = any(slot.position == position for slot in call.executable.args.outs or ())
    is_alone = [other.base_data for other in call.arrays].count(array.base_data) == 1
    return is_out and is_alone and array.nbytes == buffer.size


def _buffers(values: Iterable[Any]) -> list[Any]:
    buffers = (value.base_data if isinstance(value, Array) else value for value in values)
    return [buffer for buffer in buffers if isinstance(buffer, cl.MemoryObjectHolder) or is_svm(buffer)]


def _on(access: Any) -> Callable[..., None]:
    return lambda *args, **kwargs: notice(access, *_buffers([*args, *kwargs.values()]))


def _on_copy(queue: Any, dest: Any, src: Any, **options: Any) -> None:
    """Only here can a copy of shared virtual memory be told from one of the host's."""
    found = _buffers([dest, src])
    notice("work" if len(found) == 2 else "upload" if _buffers([dest]) else "read", *found)


def _on_event(array: Array, evt: cl.Event) -> None:
    """This catches kernels that were launched past pyopencl, as by CLBlast."""
    if evt.command_type == cl.command_type.NDRANGE_KERNEL:
        notice("work", array.base_data)


def _on_array(array: Array, *args: Any, **kwargs: Any) -> None:
    if len(args) < 6 and kwargs.get("data") is None:  # the sixth argument is `data`
        notice("allocation", array.base_data)


# pyopencl has no way to observe its work, so these attributes are wrapped for as long as any capture is open. Each is
# listed with its observer, and whether that is called first.
_watches: list[tuple[Any, str, Callable[..., None], bool]] = [
    (cl, "enqueue_copy", _on_copy, True),
    (cl, "enqueue_map_buffer", _on("read"), True),
    (cl, "enqueue_fill", _on("work"), True),
    *((BINDINGS, name, _on(access), True) for access, names in TRANSFERS.items() for name in names),
    *((cl.Kernel, name, _on("work"), True) for name in ("__call__", "set_args")),
    (Array, "add_event", _on_event, True),
    (Array, "__init__", _on_array, False),
]
_originals: list[tuple[Any, str, Any]] = []
_open_captures: set[object] = set()
_lock = threading.Lock()


def watch(owner: Any, name: str, observer: Callable[..., None]) -> None:
    """While a capture is open, each call of `owner.name` first calls `observer` with the same arguments."""
    _watches.append((owner, name, observer, True))


@contextmanager
def watching() -> Iterator[None]:
    token = object()
    try:
        with _lock:
            _open_captures.add(token)
            for owner, name, observer, is_first in _watches[len(_originals) :]:
                _originals.append((owner, name, original := vars(owner)[name]))
                setattr(owner, name, _observed(original, observer, is_first))
        yield
    finally:
        with _lock:
            _open_captures.discard(token)
            while _originals and not _open_captures:
                setattr(*_originals.pop())


def _observed(function: Callable[..., Any], observer: Callable[..., None], is_first: bool) -> Callable[..., Any]:
    @functools.wraps(function)
    def observed(*args: Any, **kwargs: Any) -> Any:
        if is_first:
            observer(*args, **kwargs)
        result = function(*args, **kwargs)
        if not is_first:
            observer(*args, **kwargs)
        return result

    return observed
