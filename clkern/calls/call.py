"""A call's arguments, sorted by what they do."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import pyopencl as cl

Queue = cl.CommandQueue | None
Events = Iterable[cl.Event] | None
Config = Mapping[str, Any] | None
Operands = Mapping[str, Any] | None
# inputs (arrays, run-time scalars, None), options (all else that shapes the problem), operands, out,
# queue, wait_for, config
Call = tuple[tuple[Any, ...], tuple[Any, ...], Operands, Any, Queue, Events, Config]
