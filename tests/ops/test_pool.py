import numpy as np
import pytest

import clkern as ck
from clkern import to_device, to_host
from tests.geometry import arranged, pool_call, random_pool


def line(queue, *values):
    return to_device(np.array([[values]], np.float32), queue)


def test_the_stride_defaults_to_the_kernel(queue):
    x = line(queue, 1, 5, 2, 4, 9)
    assert to_host(ck.max_pool(x, 2)).tolist() == [[[5, 4]]]
    assert to_host(ck.avg_pool(x, 2)).tolist() == [[[3, 3]]]


def test_padding_is_ignored_or_counted(queue):
    x = line(queue, -1, -5, -2, -4, -8)
    assert to_host(ck.max_pool(x, 2, padding="same")).tolist() == [[[-1, -2, -8]]]
    assert to_host(ck.avg_pool(x, 2, padding="same")).tolist() == [[[-3, -3, -4]]]
    assert to_host(ck.avg_pool(x, 2, padding="same", count_include_pad=False)).tolist() == [[[-3, -3, -8]]]


@pytest.mark.parametrize("channels_last", [False, True])
def test_max_pool_keeps_nan_and_infinity(queue, channels_last):
    x = np.tile(np.array([np.nan, 1, 2, np.nan, -np.inf, -np.inf, np.inf, 0], np.float32), (1, 8, 1))
    y = to_host(ck.max_pool(to_device(arranged(x, channels_last), queue), 2, channels_last=channels_last))
    np.testing.assert_array_equal(y, arranged(np.tile([np.nan, np.nan, -np.inf, np.inf], (1, 8, 1)), channels_last))


def test_a_16_bit_mean_is_summed_in_float32(queue):
    x = to_device(np.full((1, 2, 12, 12), 60000, np.float16), queue)
    assert to_host(ck.avg_pool(x, 12)).tolist() == [[[[60000]], [[60000]]]]


@pytest.mark.parametrize("seed", range(9))
def test_random_geometry(queue, seed):
    random_pool(queue, seed).check()


def test_a_long_window(queue, rng):
    pool_call(queue, rng, "max", (2, 9, 3000), [1000], [700], [(999, 5)], channels_last=True).check()


def test_no_images(queue):
    assert ck.max_pool(to_device(np.ones((0, 3, 4, 4), np.float32), queue), 2).shape == (0, 3, 2, 2)


@pytest.mark.parametrize("op", [ck.max_pool, ck.avg_pool])
@pytest.mark.parametrize(
    "shape, options, message",
    [
        ((3, 4), {"kernel": 2}, r"x has shape \(3, 4\)"),
        ((1, 3, 0), {"kernel": 2, "padding": 1}, "at least one cell"),
        ((1, 3, 4), {"kernel": 0}, "kernel is 0"),
        ((1, 3, 4), {"kernel": (2, 2)}, r"kernel is \(2, 2\)"),
        ((1, 3, 4), {"kernel": 5}, r"kernel spans \(5,\) cells, but x has \(4,\)"),
        ((1, 3, 4), {"kernel": 2, "stride": 0}, "stride is 0"),
        ((1, 3, 4), {"kernel": 2, "padding": [(0, 2)]}, r"less than the kernel \(2,\)"),
    ],
)
def test_bad_geometry(queue, op, shape, options, message):
    with pytest.raises(ck.InvalidProblemError, match=message):
        op(to_device(np.ones(shape, np.float32), queue), **options)
