"""Calibrated packing. No choice in these cases is near a tie, so every device must make the same ones."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyopencl as cl

import clkern as ck
from clkern import to_device
from clkern.reference.calibration import calibrated_values
from clkern.selftest.case import Case


def cases(queue: cl.CommandQueue, rng: np.random.Generator) -> Iterator[Case]:
    w = rng.standard_normal((5, 70), np.float32)
    x = (rng.standard_normal((90, 70)) + rng.standard_normal((90, 1))) * rng.uniform(0.5, 2, 70)
    matrix = (x.T @ x).astype(np.float32)
    for label, moments, format, group_size in (
        ("a diagonal", matrix.diagonal().copy(), "float8_e4m3fn", 70),
        ("a matrix", matrix, "int4", 32),
    ):
        options = {"group_size": group_size, "calibration": to_device(moments, queue)}
        expected = calibrated_values(w, moments, format, group_size)
        arguments = [to_device(w, queue), format]
        run = partial(_values, arguments, options)
        yield Case(f"{format} by {label}", ck.pack_weight, arguments, options, [expected], 1e-6, custom_run=run)


def _values(arguments: list[Any], options: Mapping[str, Any], config: Mapping[str, Any] | None) -> Any:
    return ck.pack_weight(*arguments, **options, config=config).dequantize()
