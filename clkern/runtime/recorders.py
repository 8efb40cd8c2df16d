"""Which threads are recording their calls, and what the layers under `clkern.graphs` may ask of a recorder."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from threading import get_ident
from typing import Any, Literal, NoReturn, Protocol

from clkern.runtime.fork import after_fork

# What no replay repeats: the making of a buffer, a copy from or to the host, and any other launch or copy.
Access = Literal["allocation", "upload", "read", "work"]


class Records(Protocol):
    def record(self, op: Any, args: Any, kwargs: Any, plan: Any = None) -> Any:
        """Notes a call in place of running it, and returns its results, which hold nothing yet."""

    def notice(self, access: Access, buffers: Iterable[Any]) -> None:
        """Told of an access by its own thread, before it happens. Raises if a replay would be wrong without it."""

    def notice_elsewhere(self, buffers: Iterable[Any]) -> None:
        """Told of another thread's access. Raises if that would overtake a recorded write."""

    def refuse(self, reason: str) -> NoReturn:
        """Stops work that cannot be recorded."""


recorders: dict[int, Records] = {}  # by thread. Testing it for emptiness is all that a plain call pays
after_fork(recorders.clear)


def notice(access: Access, *buffers: Any) -> None:
    for thread, recorder in [*recorders.items()]:
        if thread == get_ident():
            recorder.notice(access, buffers)
        else:
            recorder.notice_elsewhere(buffers)


def refuse_if_recording(reason: str) -> None:
    if recorders and (recorder := recorders.get(get_ident())):
        recorder.refuse(reason)


@contextmanager
def recorded_by(recorder: Records | None) -> Iterator[None]:
    """None suspends recording, for work on buffers of the library's own, such as the tuner's."""
    thread, outer = get_ident(), recorders.get(get_ident())

    def install(new: Records | None) -> None:
        recorders.update({thread: new}) if new else recorders.pop(thread, None)

    try:
        install(recorder)
        yield
    finally:
        install(outer)
