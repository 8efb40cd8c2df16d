"""Runs inside a private system, without clkern: asks its driver about the device, and builds each folder's kernel.

It leaves the answers in `queries.json`. In each folder it leaves what the driver printed and dumped, and `built.json`.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import sys
from pathlib import Path
from typing import Any

import pyopencl as cl


def queries(device: cl.Device) -> dict[str, Any]:
    answers: dict[str, Any] = {"platform": device.platform.name}
    for name in filter(str.isupper, dir(cl.device_info)):
        with contextlib.suppress(cl.Error, TypeError, ValueError):
            answers.setdefault(name.lower(), json.loads(json.dumps(getattr(device, name.lower()), default=_version)))
    return answers


def _version(entry: Any) -> dict[str, Any]:
    return {"name": getattr(entry, "name", ""), "version": getattr(entry, "version", 0)}


def build(context: cl.Context, folder: Path) -> dict[str, Any]:
    program, info = cl.Program(context, (folder / "k.cl").read_text()), cl.kernel_work_group_info
    try:
        (kernel,) = program.build((folder / "options").read_text()).all_kernels()
    except cl.Error as error:
        return {"error": str(error)}
    wanted = {"multiple": info.PREFERRED_WORK_GROUP_SIZE_MULTIPLE, "group_limit": info.WORK_GROUP_SIZE}
    return {name: kernel.get_work_group_info(query, context.devices[0]) for name, query in wanted.items()}


def main() -> None:
    device = cl.get_platforms()[0].get_devices()[0]
    Path("queries.json").write_text(json.dumps(queries(device)))
    context = cl.Context([device])
    for folder in map(Path, sys.argv[1:]):
        with (folder / "log").open("w") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        built = build(context, folder)
        ctypes.CDLL(None).fflush(None)
        for dump in Path().glob("*.asm"):
            dump.rename(folder / dump.name)
        (folder / "built.json").write_text(json.dumps(built))


if __name__ == "__main__":
    main()
