"""`adamw_step`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

import clkern as ck
from clkern import to_device
from clkern.reference import adamw as reference
from clkern.selftest.case import Case


def cases(queue: cl.CommandQueue, rng: np.random.Generator) -> Iterator[Case]:
    param, grad, m, root = rng.standard_normal((4, 5, 37), np.float32)
    state = param, grad.astype(np.float16), m, root**2
    options: dict[str, Any] = {"step": 3, "lr": 0.1, "weight_decay": 0.2}

    def on_fresh_arrays(config: Mapping[str, Any] | None) -> tuple[Array, ...]:
        param, grad, m, v = (to_device(array, queue) for array in state)
        ck.adamw_step(param, grad, m, v, **options, config=config)
        return param, m, v

    arrays, expected = [to_device(array, queue) for array in state], reference.adamw_step(*state, **options)
    yield Case("one AdamW step", ck.adamw_step, arrays, options, expected, custom_run=on_fresh_arrays)
