"""A profile's rows, and their table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple


class Row(NamedTuple):
    op: str
    kernel: str
    shapes: tuple[tuple[int, ...], ...]  # of the call's arrays
    calls: int
    seconds: float  # on the device, for all the calls
    share: float | None  # of the device's ceiling, for the whole call. Only the call's slowest kernel has one


def duration(seconds: float) -> str:
    for unit, scale in (("us", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.3g} s"


def table(rows: Sequence[Row]) -> str:
    total = sum(row.seconds for row in rows)
    lines = [("time", "of all", "calls", "each", "of ceiling", "op", "kernel", "shapes")]
    for row in rows:
        shares = f"{row.seconds / (total or 1):.0%}", "" if row.share is None else f"{row.share:.0%}"
        shapes = " ".join(f"[{'x'.join(map(str, shape))}]" for shape in row.shapes)
        times = duration(row.seconds), duration(row.seconds / row.calls)
        lines.append((times[0], shares[0], str(row.calls), times[1], shares[1], row.op, row.kernel, shapes))
    layout = "  ".join(f"{{:{side}{max(map(len, cells))}}}" for side, *cells in zip(">>>>><<<", *lines, strict=True))
    footer = f"{duration(total)} on the device, in {sum(row.calls for row in rows)} launch(es)"
    return "\n".join([*(layout.format(*line).rstrip() for line in lines), footer])
