"""Quantize a layer to 4 bits, tune it briefly, and check and time it against NumPy."""

from __future__ import annotations

import argparse
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from numpy.typing import NDArray

import clkern as ck
from clkern import to_device, to_host
from clkern.cli.flags import refuse, require_budget
from clkern.cli.output import device_title, pairs, print_table
from clkern.files import require_mappable
from clkern.profiling.table import duration
from clkern.reference.quantization import packed_values
from clkern.runtime.target import state_of

_SEEDED_SHAPE = (4096, 4096)
_FLOAT_CODES = ("F32", "F16", "BF16", "F64")
_TOLERANCE = 1e-4
_TIMING_S = 0.5
_MOST_CALLS = 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", type=Path, help="a .safetensors checkpoint (default: a seeded layer)")
    parser.add_argument("--tensor", help="which weight of the file (default: the largest matrix that is no embedding)")
    parser.add_argument("--rows", type=int, default=1, help="rows of activations, M (default: 1)")
    parser.add_argument("--budget", type=float, default=5, help="seconds of tuning (default: 5)")


def run(options: argparse.Namespace) -> int:
    if options.rows < 1:
        raise ck.InvalidProblemError(f"--rows is {options.rows}; expected 1 or more")
    require_budget(options.budget)
    if not options.file:
        refuse(options, ["--tensor"], "without a file")
    rng = np.random.default_rng(0)
    if options.file:
        name, w = _layer_of(options.file, options.tensor)
    else:
        name, w = "seeded", rng.standard_normal(_SEEDED_SHAPE, np.float32) * np.float32(0.02)
    queue = ck.default_queue()
    device = state_of(queue).target.device
    if options.rows > (most := device.max_allocation // (4 * max(w.shape))):
        raise ck.UnsupportedError(f"--rows is {options.rows}; a buffer of {device.name} holds {most} at most")
    x, dense = rng.standard_normal((options.rows, w.shape[1]), np.float32), w.astype(np.float32)

    dx, weight = to_device(x, queue), ck.pack_weight(to_device(w, queue), "int4")
    tuned = ck.tune(ck.linear, dx, weight, budget_s=options.budget)
    plan, out = ck.plan(ck.linear, dx, weight), ck.linear(dx, weight)
    y, exact, unquantized = to_host(out), x @ packed_values(w, "int4").T, x.astype(np.float64) @ dense.T
    error = np.abs(y - exact).max() / (np.abs(exact).max() or 1)
    loss = np.linalg.norm(y - unquantized) / (np.linalg.norm(unquantized) or 1)

    def call_and_wait(calls: int) -> None:
        for _ in range(calls):
            ck.linear(dx, weight, out=out)
        queue.finish()

    # A model waits once for many layers, and for a small layer the wait takes longer than the work.
    alone = _median_seconds(lambda: call_and_wait(1))
    calls = max(1, min(_MOST_CALLS, int(_TIMING_S / 10 / alone)))
    ours, theirs = _median_seconds(lambda: call_and_wait(calls)) / calls, _median_seconds(lambda: x @ dense.T)
    saved = w.nbytes - weight.nbytes
    print_table(
        [
            ("device", device_title(device)),
            ("layer", f"{name}, {w.dtype} {w.shape[0]} x {w.shape[1]}, M={options.rows}"),
            ("kernel", plan.name),
            ("tuning", f"{len(tuned.trials)} configs tried; chose {pairs(tuned.config)}"),
            ("memory", f"{w.nbytes:,} bytes to {weight.nbytes:,} as int4; {saved:,} saved ({saved / w.nbytes:.0%})"),
            ("kernel error", f"{error:.1e} of the largest output, against NumPy on the same 4-bit weights"),
            ("4-bit error", f"{loss:.1%} of the output's norm, against the original weights"),
            ("NumPy", f"{duration(theirs)} in float32"),
            ("clkern", f"{duration(ours)} for each of {calls} queued calls ({theirs / ours:.2f}x)"),
            ("", f"{duration(alone)} for one call and its wait ({theirs / alone:.2f}x)"),
        ]
    )
    if not error <= _TOLERANCE:
        raise ck.ClkernError(f"the kernel error is above {_TOLERANCE}; please report the output of `clkern selftest`")
    return 0


def _layer_of(path: Path, wanted: str | None) -> tuple[str, NDArray[Any]]:
    require_mappable(path)
    try:
        with safetensors.safe_open(path, "numpy") as file:
            slices = {name: file.get_slice(name) for name in sorted(file.keys())}
            sizes = {
                name: math.prod(part.get_shape())
                for name, part in slices.items()
                if len(part.get_shape()) == 2 and part.get_dtype() in _FLOAT_CODES and all(part.get_shape())
            }
            if not sizes:
                raise ck.InvalidProblemError(f"{path} has no float matrix")
            if wanted is not None and wanted not in sizes:
                some = ", ".join([*sizes][:5]) + (", ..." if len(sizes) > 5 else "")
                raise ck.InvalidProblemError(f"--tensor: {path} has no float matrix named {wanted!r}; it has {some}")
            name = wanted or max(sizes, key=lambda name: (not any(w in name for w in ("embed", "wte")), sizes[name]))
            w = file.get_tensor(name)
    except safetensors.SafetensorError as error:
        raise ck.InvalidProblemError(f"{path} is cut off, damaged or not safetensors: {error}") from None
    if not np.isfinite(w.astype(np.float32)).all():
        raise ck.InvalidProblemError(f"{name} in {path} holds a NaN or an infinity; choose another with --tensor")
    return name, w


def _median_seconds(call: Callable[[], object]) -> float:
    time.sleep(0.25)  # the threads of the library that was timed last keep spinning for a while
    samples: list[float] = []
    deadline = time.perf_counter() + _TIMING_S
    while len(samples) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    return float(np.median(samples))
