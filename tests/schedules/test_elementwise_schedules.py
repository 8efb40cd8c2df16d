"""Streams and blocks, at sizes around their vectors and tiles."""

import numpy as np
import pytest

import clkern as ck
from clkern import to_device
from tests.support import assert_close


@pytest.mark.parametrize(("vectors", "local_size"), [(8, 1), (2, 16)])
def test_streams_around_each_vector_and_item(queue, rng, vectors, local_size):
    config = {"schedule": "stream", "width": 4, "vectors": vectors, "local_size": local_size}
    for cols in (3, 4, 5, 31, 32, 33, 127, 128, 129):
        a, b = rng.standard_normal((7, cols), np.float32), rng.standard_normal(cols, np.float32)
        got = ck.elementwise("a * b", {"a": to_device(a, queue), "b": to_device(b, queue)}, config=config)
        assert_close(got, a * b, 0)


@pytest.mark.parametrize("config", [None, {"schedule": "tiles", "width": 4, "side": 1, "local_size": 32}])
def test_tiles_around_each_block_and_tile(queue, rng, config):
    for rows, cols in ((63, 65), (64, 64), (65, 63), (3, 700), (9, 257), (257, 17)):
        a, b = rng.standard_normal((2, cols, rows), np.float32), rng.integers(-9, 9, (2, rows, cols), np.int8)
        operands = {"a": to_device(a, queue).transpose((0, 2, 1)), "b": to_device(b, queue)}
        assert ck.plan(ck.elementwise, "a - b", operands, config=config).config["schedule"] == "tiles"
        assert_close(ck.elementwise("a - b", operands, config=config), a.swapaxes(1, 2) - b, 0)


def test_rows_shorter_than_a_vector(queue, rng):
    a, b = rng.standard_normal((2001, 3), np.float32), rng.standard_normal(3, np.float32)
    operands = {"a": to_device(a, queue), "b": to_device(b, queue)}
    assert_close(ck.elementwise("a * b", operands, out=operands["a"]), a * b, 0)


@pytest.mark.slow
def test_every_candidate_of_a_transposed_copy(queue, gpu_queue, rng):
    x = rng.standard_normal((67, 131)).astype(np.float16)
    for on in (queue, gpu_queue):
        transposed = to_device(x, on).T
        for config in ck.plan(ck.copy, transposed).candidates:
            assert_close(ck.copy(transposed, out=to_device(np.zeros_like(x.T), on), config=config), x.T, 0)
