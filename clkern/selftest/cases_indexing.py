"""`take`, `take_along_axis` and `put_along_axis`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray
from pyopencl.array import Array

import clkern as ck
from clkern import to_device
from clkern.reference import indexing as reference
from clkern.selftest.case import Case


def cases(queue: cl.CommandQueue, rng: np.random.Generator) -> Iterator[Case]:
    ignore: dict[str, Any] = {"out_of_range": "ignore"}

    def put(label: str, x: NDArray[Any], indices: NDArray[Any], values: NDArray[Any], **options: Any) -> Case:
        arrays = [to_device(array, queue) for array in (x, indices, values)]

        def on_a_fresh_array(config: Mapping[str, Any] | None) -> Array:
            fresh = to_device(x, queue)
            ck.put_along_axis(fresh, arrays[1], arrays[2], **options, **ignore, config=config)
            return fresh

        expected = reference.put_along_axis(x, indices, values, **options)
        return Case(label, ck.put_along_axis, arrays, options | ignore, [expected], 0, custom_run=on_a_fresh_array)

    table, ids = rng.standard_normal((7, 37), np.float32), rng.integers(-9, 9, (3, 5), np.int32)
    arrays = [to_device(table, queue), to_device(ids, queue)]
    yield Case("rows, some out of range", ck.take, arrays, ignore, [reference.take(table, ids)], 0)

    picks = rng.integers(-40, 40, (7, 21))
    expected = 2 * reference.take_along_axis(table, picks, 1)
    arrays = [arrays[0], to_device(picks, queue)]
    options = {"axis": 1, "epilogue": "2 * y", **ignore}
    yield Case("elements of each row", ck.take_along_axis, arrays, options, [expected], 0)

    cache, keys = np.zeros((2, 3, 7, 19), np.float16), rng.standard_normal((2, 3, 9, 19), np.float32)
    yield put("tokens into a 16-bit cache", cache, rng.integers(-9, 9, (2, 1, 9, 1), np.int32), keys, axis=2)

    ids = (rng.integers(-9, 9, (150, 1)) * (rng.random((150, 1)) < 0.4)).astype(np.int32)
    dy = rng.integers(-9, 9, (150, 6)).astype(np.float32)
    yield put(
        "an embedding's gradient, mostly of one row", np.ones((7, 6), np.float32), ids, dy, axis=0, accumulate=True
    )
