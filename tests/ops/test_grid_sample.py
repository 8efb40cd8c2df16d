import numpy as np
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.reference import grid as reference
from tests.support import assert_close, bfloat16, one_of_each_schedule, scattered

SLOW = pytest.mark.slow


def inputs(rng, size=(5, 6), points=(3, 7), channels=11, dtype=np.float32):
    """The image, a grid that reaches far outside it, and the samples' gradient."""
    x, dy = (rng.standard_normal((2, channels, *shape)).astype(dtype) for shape in (size, points))
    return x, rng.uniform(-2.5, 2.5, (2, *points, len(size))).astype(np.promote_types(dtype, np.float32)), dy


def check(upload, x, grid, dy, mode, padding, aligns, tolerance=None):
    given, sampling = [*map(upload, (x, grid, dy))], {"mode": mode, "padding": padding, "align_corners": aligns}
    assert_close(ck.grid_sample(*given[:2], **sampling), reference.grid_sample(x, grid, *sampling.values()), tolerance)
    dx, dgrid = reference.grid_sample_backward(dy, x, grid, *sampling.values())
    assert_close(ck.grid_sample_backward_input(given[2], given[1], x.shape, **sampling), dx, tolerance)
    assert_close(ck.grid_sample_backward_grid(given[2], *given[:2], **sampling), dgrid, tolerance or 1e-5)


def test_the_corners_and_the_edges(queue):
    x, grid = to_device(np.float32([[[2, 4, 8]]]), queue), to_device(np.float32([[[-1], [0.5], [1], [2]]]), queue)
    assert_close(ck.grid_sample(x, grid, align_corners=True), [[[2, 6, 8, 0]]], 0)
    assert_close(ck.grid_sample(x, grid), [[[1, 7, 4, 0]]], 0)


@pytest.mark.parametrize(
    ("on", "sampling"),
    [
        ("queue", ("linear", "reflection", False)),
        ("queue", ("nearest", "border", True)),
        ("gpu_queue", ("linear", "zeros", True)),
        pytest.param("queue", ("cubic", "zeros", False), marks=SLOW),
        pytest.param("gpu_queue", ("cubic", "reflection", True), marks=SLOW),
    ],
)
def test_samples_and_gradients(request, rng, on, sampling):
    check(lambda array: to_device(array, request.getfixturevalue(on)), *inputs(rng), *sampling)


@SLOW
@pytest.mark.parametrize("on", ["queue", "gpu_queue"])
@pytest.mark.parametrize(
    "sizes",
    [
        {"size": (3, 4, 5), "points": (2, 3, 5)},
        {"size": (1,), "points": (19,), "dtype": bfloat16},
        {"size": (4, 1), "dtype": np.float16},
        {"dtype": np.float64},
    ],
)
def test_views_ranks_and_types(request, rng, on, sizes):
    queue, tolerance = request.getfixturevalue(on), 1e-8 if sizes.get("dtype") is np.float64 else None
    check(lambda array: scattered(queue, array, rng), *inputs(rng, **sizes), "linear", "reflection", False, tolerance)


@SLOW
def test_many_points_on_one_cell_under_each_schedule_of_a_gpu(gpu_queue, rng):
    x, grid, dy = inputs(rng, points=(9, 31), channels=3)
    expected = np.moveaxis(reference.grid_sample_backward(dy, x, grid / 20, "linear", "zeros", False)[0], 1, -1)
    given = to_device(np.moveaxis(dy, 1, -1), gpu_queue), to_device(grid / 20, gpu_queue), expected.shape
    for config in one_of_each_schedule(ck.plan(ck.grid_sample_backward_input, *given, channels_last=True)):
        assert_close(ck.grid_sample_backward_input(*given, channels_last=True, config=config), expected)


def test_points_that_are_not_finite_stay_in_memory_and_spoil_no_others(queue, rng):
    x, grid, dy = inputs(rng)
    expected = reference.grid_sample(x, grid, "linear", "reflection", False)
    grid[:, 0, :4] = np.float32([np.nan, np.inf, -np.inf, 3e38])[:, None]
    x, grid, dy = (to_device(array, queue) for array in (x, grid, dy))
    assert_close(ck.grid_sample(x, grid, padding="reflection")[:, :, 1:], expected[:, :, 1:])
    assert np.isfinite(to_host(ck.grid_sample_backward_input(dy, grid, x.shape))).all()


def test_no_points_and_no_channels(queue, rng):
    x, grid, dy = (to_device(array, queue) for array in inputs(rng, points=(0, 7)))
    assert ck.grid_sample(x, grid).shape == dy.shape
    assert_close(ck.grid_sample_backward_input(dy, grid, x.shape), np.zeros(x.shape), 0)
    x, grid, dy = (to_device(array, queue) for array in inputs(rng, channels=0))
    assert_close(ck.grid_sample_backward_grid(dy, x, grid), np.zeros(grid.shape), 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, grid, dy: ck.grid_sample(x, grid[:1]), "grid has shape"),
        (lambda x, grid, dy: ck.grid_sample(x, grid[..., :1]), "grid has shape"),
        (lambda x, grid, dy: ck.grid_sample(x[:, :, :0], grid), "at least one cell"),
        (lambda x, grid, dy: ck.grid_sample(x, grid, "bilinear"), "mode is 'bilinear'"),
        (lambda x, grid, dy: ck.grid_sample(x, grid, padding="wrap"), "padding is 'wrap'"),
        (lambda x, grid, dy: ck.grid_sample_backward_input(dy, grid[:, 1:], x.shape), "dy has shape"),
        (lambda x, grid, dy: ck.grid_sample_backward_input(dy, grid, (2, 3, 5, 6)), "input_shape is"),
        (lambda x, grid, dy: ck.grid_sample_backward_grid(dy[:, 1:], x, grid), "dy has shape"),
    ],
)
def test_bad_arguments_are_named(queue, rng, call, message):
    with pytest.raises(ck.InvalidProblemError, match=message):
        call(*(to_device(array, queue) for array in inputs(rng)))
