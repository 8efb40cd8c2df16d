import numpy as np
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.reference import images as reference
from tests.ops.images import Layout
from tests.support import assert_close


def line(queue, values):
    return to_device(np.array([[values]], np.float32), queue)


def check_resize(layout, shape, size, mode, align_corners=False, antialias=False):
    x, dy = layout.normal(*shape), layout.normal(*shape[:2], *size)
    real = np.float64 if x.dtype == np.float64 else np.float32
    options = {"align_corners": align_corners, "antialias": antialias}
    axes = zip(shape[2:], size, strict=True)
    matrices = [reference.resize_matrix(*axis, mode, real=real, **options) for axis in axes]
    layout.check(ck.resize, [x, size, mode], reference.through(x, matrices), **options)
    dx = reference.through(dy, (matrix.T for matrix in matrices))
    layout.check(ck.resize_backward, [dy, layout.shape(shape), mode], dx, **options)


def test_linear_lines_up_edges_or_corners(queue):
    x = line(queue, [0, 4, 12])
    assert_close(ck.resize(x, 6, "linear"), [[[0, 1, 3, 6, 10, 12]]], 0)
    assert_close(ck.resize(x, 5, "linear", align_corners=True), [[[0, 2, 4, 8, 12]]], 0)


def test_nearest_rounds_its_coordinates_in_float32(queue):
    # 41 * float32(2 / 82) is just under one, so PyTorch takes the first cell 42 times.
    assert to_host(ck.resize(line(queue, [0, 1]), 82)).ravel().tolist() == [0] * 42 + [1] * 40
    assert to_host(ck.resize_backward(line(queue, [1] * 82), (1, 1, 2))).ravel().tolist() == [42, 40]


def test_nearest_copies_bits(queue):
    values = np.tile(np.array([-0.0, np.inf, np.nan, 0, -np.inf], np.float32), 4)
    y = to_host(ck.resize(line(queue, values), 60)).ravel()
    np.testing.assert_array_equal(y, values.repeat(3))
    assert np.signbit(y[:3]).all()


def test_a_nan_reaches_only_the_cells_that_weigh_it(queue):
    values = np.where(np.arange(21) == 10, np.nan, 1)
    y = to_host(ck.resize(line(queue, values), 41, "linear", align_corners=True))
    assert np.flatnonzero(np.isnan(y)).tolist() == [19, 20, 21]
    dx = to_host(ck.resize_backward(line(queue, values), (1, 1, 11), "linear", align_corners=True))
    assert np.flatnonzero(np.isnan(dx)).tolist() == [5]


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("channels_last", [False, True])
def test_growing_and_shrinking(queue, mode, channels_last):
    for size, outputs in [((5, 19), (10, 38)), ((7, 70), (3, 17)), ((3, 17), (11, 100)), ((4, 33), (4, 33))]:
        check_resize(Layout(queue, channels_last), (2, 19, *size), outputs, mode)


@pytest.mark.parametrize(
    ("mode", "antialias", "channels_last"),
    [
        ("cubic", False, False),
        ("cubic", True, True),
        pytest.param("linear", True, False, marks=pytest.mark.slow),
        pytest.param("lanczos", True, False, marks=pytest.mark.slow),
    ],
)
def test_wider_filters(queue, mode, antialias, channels_last):
    for size, outputs in [((5, 19), (10, 38)), ((7, 70), (3, 17)), ((2, 17), (11, 100)), ((4, 33), (4, 33))]:
        for aligns in False, True:
            check_resize(Layout(queue, channels_last), (2, 19, *size), outputs, mode, aligns, antialias)


@pytest.mark.slow
@pytest.mark.parametrize("aligns", [False, True])
def test_antialiasing_from_and_to_one_cell(queue, aligns):
    check_resize(Layout(queue), (2, 3, 1, 300), (40, 1), "cubic", aligns, antialias=True)


def test_a_scale_factor_spaces_the_outputs(queue):
    x = line(queue, [0, 10, 20])
    assert_close(ck.resize(x, 7, "linear", scale_factor=2.5), [[[0, 1, 5, 9, 13, 17, 20]]], 1e-6)
    for bad in 2, 2.7, float("nan"), "2.5", (2.5, 2.5):
        with pytest.raises(ck.InvalidProblemError, match="scale_factor is"):
            ck.resize(x, 7, "linear", scale_factor=bad)


@pytest.mark.parametrize(("mode", "antialias"), [("nearest", True), ("lanczos", False)])
def test_not_every_mode_antialiases(queue, mode, antialias):
    with pytest.raises(ck.InvalidProblemError, match="antialias is"):
        ck.resize(line(queue, [0, 1]), 7, mode, antialias=antialias)


def test_from_and_to_one_cell(queue):
    check_resize(Layout(queue), (2, 3, 1, 1), (40, 70), "linear", align_corners=True)
    check_resize(Layout(queue), (2, 3, 3000), (2,), "linear")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24))
def test_random_sizes(queue, gpu_queue, seed):
    rng = np.random.default_rng(seed)
    rank, mode = int(rng.choice([1, 2, 2, 3])), ("nearest", "linear", "linear")[seed % 3]
    size, outputs = rng.integers(1, 200 // rank**2, (2, rank)).tolist()
    shape = 2, int(rng.choice([1, 3, 21])), *size
    check_resize(Layout.random(queue, gpu_queue, rng), shape, outputs, mode, align_corners=seed % 3 == 2)


def test_an_epilogue_may_add_to_its_own_operand(queue, rng):
    x, skip = rng.standard_normal((2, 3, 9)).astype(np.float16), rng.standard_normal((2, 3, 18), np.float32)
    total = to_device(skip, queue)
    ck.resize(to_device(x, queue), 18, epilogue="total + s * y", operands={"total": total, "s": 2.0}, out=total)
    assert_close(total, skip + 2 * x.repeat(2, -1))


def test_the_tuner_accepts_every_config_of_a_gradient(queue, rng, tuning_dir):
    dy = to_device(rng.standard_normal((2, 19, 10, 38), np.float32), queue)
    result = ck.tune(ck.resize_backward, dy, (2, 19, 6, 20), "linear", budget_s=1)
    assert {seconds is None for _, seconds in result.trials} == {False}


def test_no_channels(queue):
    assert ck.resize(to_device(np.ones((2, 0, 4), np.float32), queue), 7).shape == (2, 0, 7)


@pytest.mark.parametrize(
    "shape, options, message",
    [
        ((3, 4), {"size": 2}, r"x has shape \(3, 4\)"),
        ((1, 3, 0), {"size": 2}, "at least one cell"),
        ((1, 3, 4), {"size": 0}, "size is 0"),
        ((1, 3, 4), {"size": (2, 2)}, r"size is \(2, 2\)"),
        ((1, 3, 4), {"size": 2, "mode": "bilinear"}, "mode is 'bilinear'; expected one of 'nearest', 'linear'"),
        ((1, 3, 4), {"size": 2, "align_corners": True}, "align_corners is True and mode is 'nearest'"),
    ],
)
def test_bad_arguments(queue, shape, options, message):
    with pytest.raises(ck.InvalidProblemError, match=message):
        ck.resize(to_device(np.ones(shape, np.float32), queue), **options)
