"""Norms, means and products whose partial results leave the range of their type, though the results do not."""

import numpy as np
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.reference import norm as reference
from tests.support import TOLERANCE, assert_close, bfloat16

CONFIGS = {
    "default": None,
    "turned": {"schedule": "item", "vectors": "turned", "width": 4},
    "across": {"schedule": "item", "vectors": "across", "width": 4, "strip": 8},
    "group": {"schedule": "group", "vectors": "along", "width": 4, "local_size": 16, "team": 4},
    "group-across": {"schedule": "group", "vectors": "across", "width": 2, "local_size": 16, "team": 4},
    "split": {"schedule": "item", "vectors": "along", "width": 4, "unroll": 2, "splits": 4},
    "unfused": {"schedule": "unfused"},
}


def rows_of_every_size(rng, dtype, length=75):
    """An ordinary row, huge and tiny ones, a huge one that is far from zero, and one that spans the whole range."""
    x = rng.uniform(-1, 1, (7, length))
    x[5] += 1000
    return (x * np.array([1, 1e20, 1e30, 1e-22, 1e-33, 1e25, 3.3e38])[:, None]).astype(dtype)


def assert_rows_close(got, expected):
    for row, right in zip(to_host(got), expected, strict=True):
        assert_close(np.asarray(row), right)


@pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)
@pytest.mark.parametrize("op", ["rms_norm", "layer_norm"])
def test_norms_in_place(queue, rng, op, config):
    x = rows_of_every_size(rng, np.float32)
    for eps in 0, 1e-6, 1e-35:
        y = to_device(x, queue)
        outs = (y, None, None)[: 2 + (op == "layer_norm")]
        *got, rstd = getattr(ck, op)(y, eps=eps, return_stats=True, out=outs, config=config)
        *expected, right = getattr(reference, op)(x, eps=eps)
        for pair in zip(got, expected, strict=True):
            assert_rows_close(*pair)
        np.testing.assert_allclose(to_host(rstd), right, rtol=4e-6, atol=np.finfo(np.float32).tiny)


def test_a_rescue_leaves_other_rows_and_true_infinities_alone(queue, rng):
    x = rng.standard_normal((7, 75), np.float32)
    before = to_host(ck.rms_norm(to_device(x, queue)))
    x[1], x[2, 3], x[3, 70] = np.sign(x[1]) * 1e20, np.inf, np.nan
    before[1], before[2], before[2, 3], before[3] = np.sign(x[1]), 0, np.nan, np.nan
    after = to_host(ck.rms_norm(to_device(x, queue)))
    assert_close(after, before)
    np.testing.assert_array_equal(after[4:], before[4:])


def test_other_types(gpu_queue, rng):
    x = rows_of_every_size(rng, bfloat16)
    assert_rows_close(ck.rms_norm(to_device(x, gpu_queue), eps=0), reference.rms_norm(x, eps=0)[0])
    x = rng.uniform(-1, 1, (3, 75))
    scaled = to_device(x * np.array([[1e200], [1.7e308], [1e-200]]), gpu_queue)
    assert_rows_close(ck.layer_norm(scaled, eps=0), reference.layer_norm(x, eps=0)[0])


@pytest.mark.parametrize("device", ["queue", "gpu_queue"])
@pytest.mark.parametrize("scale", [1e20, 1e-25])
def test_channels_and_gradients(request, rng, device, scale):
    queue = request.getfixturevalue(device)
    x, dy = rng.standard_normal((2, 2, 40, 6), np.float32) * np.array([scale, 1], np.float32).reshape(2, 1, 1, 1)
    on_device, last = [to_device(array, queue) for array in (dy, x)], {"channels_last": True}
    y, *stats = ck.group_norm(on_device[1], 2, eps=0, return_stats=True, **last)
    got = y, *ck.group_norm_backward(*on_device, 2, *stats, **last)
    expected = reference.group_norm(x, 2, eps=0, **last)[0], *reference.group_norm_backward(dy, x, 2, eps=0, **last)
    for pair in zip(got, expected, strict=True):
        assert_close(*pair)

    y, *stats = ck.batch_norm(on_device[1], eps=0, return_stats=True, **last)
    got = y, *ck.batch_norm_backward(*on_device, *stats, eps=0, **last)
    x, dy = x.reshape(1, 80, 6), dy.reshape(1, 80, 6)  # a batch norm is an instance norm of one long sample
    expected = reference.group_norm(x, 6, eps=0, **last)[0], *reference.group_norm_backward(dy, x, 6, eps=0, **last)
    for array, right in zip(got, expected, strict=True):
        assert_close(array, right.reshape(array.shape))


@pytest.mark.parametrize("device", ["queue", "gpu_queue"])
def test_means(request, rng, device):
    queue = request.getfixturevalue(device)
    for length in 75, 2**20 + 1:
        x = (rng.uniform(0.5, 1, (3, length)) * np.array([[3e38], [1], [1]])).astype(np.float32)
        x[2, 9] = -np.inf
        got = to_host(ck.reduce("mean", to_device(x, queue), 1))
        np.testing.assert_allclose(got, x.mean(1, np.float64), rtol=TOLERANCE["float32"])
    y = to_device(np.full(9, 1e19, np.float32), queue)
    assert_close(ck.reduce("mean", "y * y", operands={"y": y}), 1e38)
    assert_close(ck.reduce("mean", "y * y", operands={"y": y}, store={"0 * y": y}), 1e38)


@pytest.mark.parametrize(("device", "dtype"), [("queue", np.float32), ("gpu_queue", np.float32), ("queue", np.float64)])
def test_products(request, device, dtype):
    limits, x = np.finfo(dtype), np.full((7, 200), 2.0**100, dtype)
    x[0, 150], x[1:5, 100:], x[6, :2] = 0, 2.0**-100, (0, np.inf)
    x[1, 0], x[2, :2], x[2, -2:], x[3, 0], x[3, -1] = -(2.0**102), (limits.max, 1), 1, limits.tiny, 1
    x[4, :100] = 1
    queue = request.getfixturevalue(device)
    for view in to_device(x, queue), to_device(x.T.copy(), queue).T:
        got = to_host(ck.reduce("prod", view, 1))
        np.testing.assert_array_equal(got, np.array([0, -4, limits.max, limits.tiny, 0, np.inf, np.nan], dtype))
