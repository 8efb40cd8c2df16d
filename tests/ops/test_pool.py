import numpy as np
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.reference import images as reference
from tests.geometry import arranged, pool_call, random_pool
from tests.ops.images import Layout
from tests.support import assert_close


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


def test_ceil_mode_leaves_the_overhang_out_of_the_divisor(queue):
    y = to_host(ck.avg_pool(to_device(np.ones((1, 1, 8, 10), np.float32), queue), 3, 2, 1, ceil_mode=True))[0, 0]
    assert_close(y, np.outer([2 / 3, 1, 1, 1, 1 / 2], [2 / 3, 1, 1, 1, 1, 1 / 2]))
    assert y[-1, -1] == 1 / 4


@pytest.mark.parametrize(
    "size, kernel, stride, padding, outputs", [(5, 2, 2, 0, 3), (5, 2, 2, 1, 3), (1, 2, 2, 0, 1), (6, 1, 4, 0, 2)]
)
def test_ceil_mode_keeps_only_windows_that_start_inside(queue, size, kernel, stride, padding, outputs):
    x = to_device(np.ones((0, 1, size), np.float32), queue)
    assert ck.max_pool(x, kernel, stride, padding, ceil_mode=True).shape == (0, 1, outputs)


@pytest.mark.parametrize("channels_last", [False, True])
def test_indices_name_the_first_of_equals_and_the_last_nan(queue, channels_last):
    nan, low = np.nan, -np.inf
    plane = [[low, 5, 5, 9, nan, -0.0, 0], [low, 1, 7, 9, nan, low, low], [3, 7, 1, nan, 2, low, low]]
    y, indices = [[low, 5, nan, 0], [3, 7, nan, low]], [[0, 1, 4, 5], [14, 9, 17, 12]]
    x, *expected = (np.tile(values, (1, 3, 1, 1)) for values in (np.float32(plane), y, indices))
    options = {"types": [np.float32, np.int64], "tolerance": 0, "return_indices": True}
    Layout(queue, channels_last).check(ck.max_pool, [x, 2, 2, [(1, 0), (1, 0)]], *expected, **options)


def check_pools(layout, shape, kernel, stride, padding, dilation, ceil_mode, count_include_pad, largest=True):
    x, geometry = layout.normal(*shape), (kernel, stride, padding)
    if largest:
        x = x.astype(np.float32).round().astype(x.dtype)  # for ties
        y, indices = reference.max_pool(x, *geometry, dilation, ceil_mode)
        options = {"dilation": dilation, "ceil_mode": ceil_mode, "return_indices": True}
        layout.check(ck.max_pool, [x, *geometry], y, indices, types=[x.dtype, np.int64], tolerance=0, **options)
        dy = np.where(y > -np.inf, layout.normal(*y.shape), 0).astype(x.dtype)
        dx = reference.max_pool_backward(dy, indices, shape[2:])
        layout.check(ck.max_pool_backward, [dy, indices, layout.shape(shape), *geometry], dx, dilation=dilation)
        return
    lines = zip(shape[2:], *geometry, strict=True)
    matrices = [reference.mean_matrix(*line, ceil_mode, count_include_pad) for line in lines]
    y, options = reference.through(x, matrices), {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
    layout.check(ck.avg_pool, [x, *geometry], y, **options)
    dy = layout.normal(*y.shape)
    dx = reference.through(dy, (matrix.T for matrix in matrices))
    layout.check(ck.avg_pool_backward, [dy, layout.shape(shape), *geometry], dx, **options)


@pytest.mark.parametrize("largest, channels_last", [(True, False), (False, True)])
def test_a_pool_and_its_gradient_in_three_dimensions(queue, largest, channels_last):
    geometry = [2, 3, 2], [3, 1, 2], [(0, 0), (2, 1), (1, 0)], [1, 1, 2]
    check_pools(Layout(queue, channels_last), (2, 5, 4, 3, 38), *geometry, True, False, largest)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_pools_and_their_gradients_on_random_geometry(queue, gpu_queue, seed):
    rng = np.random.default_rng(seed)
    rank = int(rng.choice([1, 2, 2, 3]))
    kernel, stride, dilation = (rng.choice(of, rank).tolist() for of in ([1, 2, 3, 7], [1, 2, 3], [1, 1, 2, 3]))
    padding = [rng.integers(0, taps, 2).tolist() for taps in kernel]
    size = [taps * apart + int(rng.integers(60 // rank**2)) for taps, apart in zip(kernel, dilation, strict=True)]
    shape, flags = (2, int(rng.choice([1, 3, 21])), *size), (rng.random(2) < 0.6).tolist()
    check_pools(Layout.random(queue, gpu_queue, rng), shape, kernel, stride, padding, dilation, *flags, seed % 2)


@pytest.mark.parametrize("channels_last", [False, True])
def test_an_index_outside_its_window_adds_nothing(queue, channels_last):
    indices = np.tile([1, 0, -1, 2**32 + 6, 10, 2**63 - 1, 12], (1, 2, 1))
    dy = np.tile(np.array([5, np.nan, 1, 1, 1, np.inf, 7], np.float32), (1, 2, 1))
    dx, layout = np.zeros((1, 2, 14)), Layout(queue, channels_last)
    dx[..., [1, 12]] = 5, 7
    layout.check(ck.max_pool_backward, [dy, indices, layout.shape(dx.shape), 2], dx, tolerance=0, out_of_range="ignore")


@pytest.mark.parametrize("schedule", ["scatter", "stream"])
@pytest.mark.parametrize("size", [(9, 21), (251, 261)])
def test_each_schedule_passes_over_stray_indices(cpu_queue, rng, schedule, size):
    """The larger plane is nearly the largest that `scatter` takes."""
    corners = np.meshgrid(*(np.arange(-1, cells - 1, 2) for cells in size), indexing="ij")
    taps = rng.integers(-1, 4, (2, 2, 3, *corners[0].shape))
    indices = (corners[0] + taps[0]) * size[1] + corners[1] + taps[1]
    offsets = [cell - corner for cell, corner in zip(np.divmod(indices, size[1]), corners, strict=True)]
    counts = np.isin(offsets, [0, 1, 2]).all(axis=0) & (indices >= 0) & (indices < size[0] * size[1])
    dy = rng.integers(1, 99, indices.shape).astype(np.float32)
    dx = reference.max_pool_backward(dy * counts, indices * counts, size)
    options = {"config": {"schedule": schedule}, "tolerance": 0, "out_of_range": "ignore"}
    Layout(cpu_queue).check(ck.max_pool_backward, [dy, indices.astype(np.int32), dx.shape, 3, 2, 1], dx, **options)


def test_gradients_of_no_images(queue):
    dy, indices = (to_device(np.ones((0, 3, 2), dtype), queue) for dtype in (np.float32, np.int32))
    assert ck.max_pool_backward(dy, indices, (0, 3, 4), 2).shape == (0, 3, 4)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"input_shape": (1, 3)}, r"input_shape is \(1, 3\); expected \(1, 3, \*S\) with 1 spatial"),
        ({"input_shape": (1, 4, 4)}, r"input_shape is \(1, 4, 4\); expected \(1, 3, \*S\)"),
        ({"input_shape": (1, 3, 4.0)}, r"input_shape\[2\] is 4.0"),
        ({"input_shape": (1, 3, 9)}, r"dy has the spatial shape \(2,\); expected \(4,\)"),
        ({"indices": np.ones((1, 3, 3), np.int64)}, r"indices has shape \(1, 3, 3\); expected \(1, 3, 2\)"),
        ({"indices": np.ones((1, 3, 2), np.float32)}, "the dtype of indices is 'float32'"),
        ({"dilation": 0}, "dilation is 0"),
        ({"dilation": 2, "padding": 3}, r"less than the dilated kernel \(3,\)"),
    ],
)
def test_bad_gradient_arguments(queue, change, message):
    good = {"dy": np.ones((1, 3, 2), np.float32), "indices": np.ones((1, 3, 2), np.int64), "input_shape": (1, 3, 4)}
    given = {name: to_device(v, queue) if isinstance(v, np.ndarray) else v for name, v in (good | change).items()}
    with pytest.raises(ck.InvalidProblemError, match=message):
        ck.max_pool_backward(**given, kernel=2)
