"""Builds only the kernels that a stack has not built before."""

from __future__ import annotations

import gzip
import hashlib
import json
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from clkern.render import without_comments
from scripts.gpu_compilers.root import HOME
from scripts.gpu_compilers.stacks import Built, Compiler, Driver, Kernel, Stack

_FOLDER = HOME / "built"
_BATCH = 16  # kernels for each start of a driver


def built(stack: Stack, kernels: Iterable[Kernel], jobs: int) -> dict[Kernel, Built]:
    """Errors are not kept, since the host may have caused them."""
    _FOLDER.mkdir(exist_ok=True)
    paths = {kernel: _path(stack, kernel) for kernel in kernels}
    results = {kernel: json.loads(gzip.decompress(at.read_bytes())) for kernel, at in paths.items() if at.exists()}
    missing = [kernel for kernel in paths if kernel not in results]

    def build(batch: list[Kernel]) -> None:
        with tempfile.TemporaryDirectory(dir=HOME) as work:
            for kernel, result in zip(batch, stack.build(batch, Path(work)), strict=True):
                results[kernel] = result
                if "error" not in result:
                    whole = Path(work, "whole")
                    whole.write_bytes(gzip.compress(json.dumps(result).encode(), compresslevel=1))
                    whole.replace(paths[kernel])

    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(build, (missing[first : first + _BATCH] for first in range(0, len(missing), _BATCH))))
    return results


def _path(stack: Stack, kernel: Kernel) -> Path:
    settings = stack.environment if isinstance(stack, Driver) else None
    commands = stack.commands(kernel) if isinstance(stack, Compiler) else None
    key = json.dumps([stack.root.contents, settings, commands, without_comments(kernel.source).split(), kernel.options])
    return _FOLDER / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json.gz"
