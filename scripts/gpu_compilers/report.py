"""Turns a workload's builds into a table's rows, its measure and its faults."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from scripts.gpu_compilers.assembly import KINDS, Loop, counted, hot_loop, loops
from scripts.gpu_compilers.stacks import Built, Kernel, Stack
from scripts.gpu_compilers.workloads import Measure, Workload

_COLUMNS = ("registers", "scratch", "local-KiB", "waves", "hot-loop", *KINDS)
_WORK = ("matrix", "dots", "multiply-adds", "global")  # the first that any loop has picks the hot one
HEADING = " " * 56 + " ".join(_COLUMNS)


@dataclass
class Report:
    rows: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    scratch: int = 0  # the most of any kernel
    measure: Measure | None = None
    value: float = 0


def report(workload: Workload, stack: Stack, builds: Mapping[Kernel, Built], folder: Path | None) -> Report:
    """With a `folder`, it writes sources and assembly there, and gives a row to each loop that multiplies."""
    result, hot_loops = Report(), []
    for position, (kernel, built) in enumerate(builds.items()):
        if "error" in built:
            result.faults.append(f"{kernel.name} does not build: {built['error'].strip()[:1500]}")
            continue
        usage = stack.usage(kernel, built["log"])
        found = loops(usage.assembly, stack.syntax)
        hot = next(filter(None, (hot_loop(found, kind) for kind in _WORK)), None)
        hot_loops += [hot] if hot else []
        result.scratch = max(result.scratch, usage.scratch)
        result.rows.append(_row(kernel.name, [*usage[1:3], round(kernel.local_bytes / 1024), usage.waves], hot))
        absent = [pattern for pattern in kernel.expected if not re.search(pattern, usage.assembly)]
        result.faults += [f"{kernel.name} has no instruction like {pattern}" for pattern in absent]
        if built.get("group_limit", kernel.items) < kernel.items:
            result.faults.append(f"{kernel.name} has {kernel.items} items, and the driver takes {built['group_limit']}")
        if workload.wide and position == 0:
            counts, stores = counted(usage.assembly, stack.syntax), workload.wide.count("out")
            if counts["wide loads"] < len(workload.wide) - stores or counts["wide stores"] < stores:
                result.faults.append(f"{kernel.name} does not move all of {workload.wide} 16 bytes at a time")
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{kernel.name}.cl").write_text(kernel.source)
            (folder / f"{kernel.name}.s").write_text(usage.assembly)
            result.rows += [_row(f"  loop at {loop.label}", [""] * 4, loop) for loop in found if _multiplies(loop)]
    for measure in workload.measures:
        if working := [loop.counts for loop in hot_loops if loop.counts[measure.kind]]:
            value = measure.of(max(working, key=lambda counts: counts[measure.kind]))
            result.measure, result.value = measure, round(value, 2 if value < 10 else 1)
            break
    return result


def _multiplies(loop: Loop) -> bool:
    return any(loop.counts[kind] for kind in _WORK[:-1])


def _row(name: str, usage: list[object], loop: Loop | None) -> str:
    cells = [*usage, *(loop.counts[kind] for kind in ("instructions", *KINDS) if loop)]
    return f"  {name[:53]:54}" + " ".join(f"{cell!s:>{len(of)}}" for cell, of in zip(cells, _COLUMNS, strict=False))
