"""How the commands print."""

from __future__ import annotations

import platform
import shutil
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyopencl as cl
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from clkern import __version__
from clkern.device import Device

_PIPED_WIDTH = 240


def print_table(rows: Iterable[Iterable[object]], *headings: str) -> None:
    table = Table(box=None, show_header=bool(headings), pad_edge=False)
    cells = [[str(cell) for cell in row] for row in rows]
    for heading in headings or [""] * len(cells[0]):
        table.add_column(heading, overflow="fold")
    for row in cells:
        table.add_row(*row)
    console = Console(width=shutil.get_terminal_size().columns if sys.stdout.isatty() else _PIPED_WIDTH, markup=False)
    with console.capture() as captured:
        console.print(table, highlight=False)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def progress_bar() -> Progress:
    console = Console(stderr=True)
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)


def pairs(mapping: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in mapping.items())


def device_title(device: Device) -> str:
    return f"{device.name} ({device.platform} {device.driver})"


def setup_facts(device: Device) -> list[tuple[str, str]]:
    versions = f"Python {platform.python_version()}, pyopencl {cl.VERSION_TEXT}, NumPy {np.__version__}"
    release = f"{__version__} ({versions}, {platform.system()} {platform.machine()})"
    return [("clkern", release), ("device", device_title(device)), *device_facts(device)]


def device_facts(device: Device) -> list[tuple[str, str]]:
    return [
        ("class", f"{device.device_class}, {device.compute_units} compute units"),
        *([("architecture", device.architecture)] if device.architecture else []),
        *([] if device.is_cpu else [("warps", f"{device.warp_width} items")]),
        ("vectors", f"{device.vector_width} floats"),
        ("work-groups", f"{device.max_group_size} items, {device.local_bytes // 1024} KiB of local memory"),
        ("float64", "yes" if device.has_float64 else "no"),
        ("sub-groups", device.sub_group_extension or "no"),
        ("int8 dots", ", ".join(device.integer_dots)),
        *([] if device.is_cpu else [("matrix unit", str(device.matrix_unit or "none"))]),
        *(("not used", failure) for failure in device.failed_probes),
    ]
