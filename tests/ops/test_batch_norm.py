import numpy as np
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.reference import images as reference
from tests.ops.images import Layout
from tests.support import assert_close


def check_batch_norm(layout, shape, frozen):
    x, dy, (weight, bias, mean, var) = layout.normal(*shape), layout.normal(*shape), layout.normal(4, shape[1])
    given, stats_type = (mean, abs(var)) if frozen else None, np.promote_types(np.float32, x.dtype)
    options = dict(zip(("mean", "var"), map(layout.put, given or ()), strict=False))
    y, *stats = reference.batch_norm(x, weight, bias, 1e-3, given)
    types = x.dtype, stats_type, stats_type
    layout.check(ck.batch_norm, [x, weight, bias, 1e-3], y, *stats, types=types, return_stats=True, **options)
    arguments = [dy, x, *(stat.astype(stats_type) for stat in stats), weight, 1e-3]
    gradients = reference.batch_norm_backward(*arguments, frozen)
    layout.check(ck.batch_norm_backward, arguments, *gradients, types=types, frozen=frozen)


@pytest.mark.parametrize("frozen", [False, True])
def test_the_reference_gradients_match_finite_differences(rng, frozen):
    point = [rng.standard_normal(shape) for shape in ((3, 2, 5), 2, 2)]
    dy, given = rng.standard_normal((3, 2, 5)), (rng.standard_normal(2), rng.random(2) + 1) if frozen else None
    _, mean, var = reference.batch_norm(*point, stats=given)
    gradients = reference.batch_norm_backward(dy, point[0], mean, var, point[1], frozen=frozen)
    for position, gradient in enumerate(gradients):
        step = 1e-6 * rng.standard_normal(gradient.shape)
        ends = ([value + sign * step if n == position else value for n, value in enumerate(point)] for sign in (1, -1))
        above, below = ((reference.batch_norm(*end, stats=given)[0] * dy).sum() for end in ends)
        assert (above - below) / 2 == pytest.approx((gradient * step).sum(), rel=1e-6)


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("channels_last", [False, True])
def test_forward_and_backward(queue, frozen, channels_last):
    check_batch_norm(Layout(queue, channels_last), (3, 21, 7, 9), frozen)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(16))
def test_random_shapes(queue, gpu_queue, seed):
    rng = np.random.default_rng(seed)
    shape = [(70, 33), (5, 1, 300), (4, 19, 90, 70), (2, 3, 4, 5, 6)][seed // 2 % 4]
    check_batch_norm(Layout.random(queue, gpu_queue, rng), shape, frozen=bool(seed % 2))


def test_a_large_mean_keeps_the_variance_and_x_may_be_the_result(queue, rng):
    x, skip = rng.standard_normal((2, 4, 3, 50), np.float32)
    x += 1e4
    sent, options = to_device(x, queue), {"epilogue": "relu(y + skip)", "operands": {"skip": to_device(skip, queue)}}
    _, _, var = ck.batch_norm(sent, return_stats=True, out=(sent, None, None), **options)
    y, _, expected = reference.batch_norm(x, 1, 0)
    assert_close(sent, np.maximum(y + skip, 0))
    assert_close(var, expected)


@pytest.mark.parametrize("frozen", [False, True])
def test_dx_may_be_dy(queue, rng, frozen):
    x, dy = rng.standard_normal((2, 3, 21, 7, 9), np.float32)
    arguments = dy, x, x.mean((0, 2, 3)), x.var((0, 2, 3)), rng.standard_normal(21, np.float32)
    sent = [to_device(array, queue) for array in arguments]
    results = ck.batch_norm_backward(*sent, frozen=frozen, out=(sent[0], None, None))
    for got, expected in zip(results, reference.batch_norm_backward(*arguments, frozen=frozen), strict=True):
        assert_close(got, expected)


def test_an_empty_batch_has_no_statistics_and_zero_gradients(queue):
    x = to_device(np.ones((0, 3, 4), np.float32), queue)
    y, mean, var = ck.batch_norm(x, return_stats=True)
    assert y.shape == x.shape
    assert np.isnan([to_host(mean), to_host(var)]).all()
    ones = to_device(np.ones(3, np.float32), queue)
    assert [to_host(d).tolist() for d in ck.batch_norm_backward(x, x, ones, ones)[1:]] == [[0, 0, 0]] * 2


@pytest.mark.parametrize(
    "op, shapes, options, message",
    [
        (ck.batch_norm, {"x": (4,)}, {}, r"x has shape \(4,\)"),
        (ck.batch_norm, {"x": (2, 3), "weight": (2,)}, {}, r"weight has shape \(2,\); expected \(3,\)"),
        (ck.batch_norm, {"x": (2, 3), "mean": (3,)}, {}, "var is None; expected both"),
        (ck.batch_norm, {"x": (2, 3), "mean": (3,), "var": (1, 3)}, {}, r"var has shape \(1, 3\)"),
        (ck.batch_norm, {"x": (2, 3)}, {"eps": -1}, "eps is -1"),
        (ck.batch_norm_backward, {"dy": (3, 3), "x": (2, 3), "mean": (3,), "var": (3,)}, {}, r"dy has shape \(3, 3\)"),
    ],
)
def test_bad_arguments(queue, op, shapes, options, message):
    with pytest.raises(ck.InvalidProblemError, match=message):
        op(**{name: to_device(np.ones(shape, np.float32), queue) for name, shape in shapes.items()}, **options)
