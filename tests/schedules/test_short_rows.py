"""Rows that are read along their length and reduced across it."""

import numpy as np
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.reference import norm, reduce
from clkern.runtime.devices.probe import probe
from tests.support import assert_close, scattered

TURNED = {"schedule": "item", "vectors": "turned", "splits": 1, "width": 4}
slow = pytest.mark.slow


def by_default(op, *args, **kwargs):
    if probe(ck.default_queue().device).is_cpu:
        assert ck.plan(op, *args, **kwargs).config["vectors"] == "turned"
    return op(*args, **kwargs)


def test_sums_around_each_tile(queue, rng):
    for outputs, size in [(16, 8), (17, 15), (31, 16), (32, 17), (8200, 31)]:
        x = rng.integers(-9, 10, (outputs, size)).astype(np.float32)
        assert_close(by_default(ck.reduce, "sum", to_device(x, queue), 1), x.sum(1), 0)


def test_argmax_takes_the_first_tie_and_the_first_nan(queue, rng):
    x = rng.integers(0, 9, (21, 37)).astype(np.float32)
    x[0, [5, 20]], x[1], x[2, -1], x[20, [36, 17]] = np.nan, -np.inf, 99, np.nan
    assert_close(by_default(ck.reduce, "argmax", to_device(x, queue), 1), x.argmax(1), 0)


def test_a_store_in_place_happens_once_in_the_last_tile(queue):
    x = to_device(np.ones((19, 10), np.float32), queue)
    sums = by_default(ck.reduce, "sum", "x + 1", 1, operands={"x": x}, store={"x + 1": x})
    assert (to_host(sums) == 20).all() and (to_host(x) == 2).all()


def test_layer_norm_in_place_around_a_large_mean(queue, rng):
    x = (10_000 + rng.standard_normal((35, 21))).astype(np.float32)
    view = to_device(x, queue)
    got = by_default(ck.layer_norm, view, return_stats=True, out=(view, None, None))
    for result, expected in zip(got, norm.layer_norm(x), strict=True):
        assert_close(result, expected, 1e-6)


def test_cross_entropy_of_ten_classes(queue, rng):
    x, labels = 9 * rng.standard_normal((37, 10), np.float32), rng.integers(-1, 10, 37)
    got = by_default(ck.cross_entropy, to_device(x, queue), to_device(labels, queue))
    for result, expected in zip(got, reduce.cross_entropy(x, labels), strict=True):
        assert_close(result, expected)


@pytest.mark.parametrize("channels, pixels", [(5, 3), (2, 9), pytest.param(12, 1, marks=slow)])
def test_tiny_groups_and_their_backward(queue, rng, channels, pixels):
    x, dy = rng.standard_normal((2, 3, 19 * channels, pixels), np.float32) + 1
    weight = rng.standard_normal(19 * channels, np.float32)
    x_, dy_, weight_ = (to_device(array, queue) for array in (x, dy, weight))
    got = by_default(ck.group_norm, x_, 19, weight_, return_stats=True)
    got += ck.group_norm_backward(dy_, x_, 19, *got[1:], weight_, config=TURNED)
    expected = norm.group_norm(x, 19, weight) + norm.group_norm_backward(dy, x, 19, weight)
    for result, right in zip(got, expected, strict=True):
        assert_close(result, right)


@pytest.mark.parametrize("channels, pixels, dtype", [(4, 4, np.float32), (7, 2, np.float16), (3, 8, np.float32)])
def test_a_vector_takes_the_pixels_of_several_channels(queue, rng, channels, pixels, dtype):
    x, dy = rng.standard_normal((2, 3, 19 * channels, pixels), np.float32) + 1
    weight, bias = rng.standard_normal((2, 19 * channels)).astype(dtype)
    x_, dy_, weight_, bias_ = (to_device(array, queue) for array in (x, dy, weight, bias))
    y = norm.group_norm(x, 19, weight, bias)[0]
    got = by_default(ck.group_norm, x_, 19, weight_, bias_, return_stats=True)
    assert_close(got[0], y)
    for other in dy_, scattered(queue, dy, rng):
        assert_close(ck.group_norm(x_, 19, weight_, bias_, epilogue="y + z", operands={"z": other}), y + dy)
    dx = ck.group_norm_backward(dy_, x_, 19, *got[1:], weight_, config=TURNED)[0]
    assert_close(dx, norm.group_norm_backward(dy, x, 19, weight)[0])


@slow
@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.float16, np.float64])
@pytest.mark.parametrize("op", ["sum", "min", "argmin", "mean", "maxabs"])
def test_any_view_may_be_turned(queue, rng, op, dtype):
    x = rng.integers(-9, 10, (3, 5, 7, 6)).astype(dtype)
    axis = 2 if op == "argmin" else (1, 3)
    assert_close(ck.reduce(op, scattered(queue, x, rng), axis, config=TURNED), reduce.reduce(op, x, axis))


@pytest.mark.parametrize("shape", [(0, 9), (9, 0)])
def test_nothing_may_be_turned(queue, shape):
    assert_close(
        ck.reduce("sum", to_device(np.ones(shape, np.float32), queue), 1, config=TURNED), np.zeros(shape[0]), 0
    )


def test_long_rows_are_refused(queue):
    with pytest.raises(ck.InvalidProblemError, match="rows of at most 256"):
        ck.reduce("sum", to_device(np.ones((2, 257), np.float32), queue), 1, config=TURNED)
