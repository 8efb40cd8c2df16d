"""A call's arguments, sorted by what they do."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypedDict, TypeVar

import pyopencl as cl

from clkern.dtypes import ScalarType

Queue = cl.CommandQueue | None
Events = Iterable[cl.Event] | None
Config = Mapping[str, Any] | None
Operands = Mapping[str, Any] | None
Result = TypeVar("Result")


@dataclass(slots=True)
class Call(Generic[Result]):
    """What an op's function returns. `operation` runs it, so the op's callers get the `Result`."""

    inputs: tuple[Any, ...]  # arrays, packed objects, run-time scalars and None: a plan serves any values of them
    options: tuple[Any, ...]  # all else that shapes the problem: a plan serves only these values
    queue: Queue = None
    wait_for: Events = None
    config: Config = None
    out: Any = None
    operands: Operands = None
    arithmetic: ScalarType | None = None  # of a call that was stored or recorded; any other has its block's


class Keywords(TypedDict, total=False):
    """The keywords of every op that has `out`. They keep the overloads of an op with several result types short."""

    out: Any
    queue: Queue
    wait_for: Events
    config: Config


class EpilogueKeywords(Keywords, total=False):
    epilogue: str | None
    operands: Operands
    dtype: Any
