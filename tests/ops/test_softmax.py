import numpy as np
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.reference import reduce as reference
from tests.support import FLOAT_TYPES, assert_close, scattered


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_softmax_of_every_float_type(queue, rng, dtype):
    x = (4 * rng.standard_normal((3, 203))).astype(dtype)
    got = ck.softmax(to_device(x, queue))
    assert got.dtype == dtype
    assert_close(got, reference.softmax(x))


@pytest.mark.parametrize("axis", [0, 1])
def test_softmax_along_any_axis_of_a_view_in_place(queue, rng, axis):
    x = rng.standard_normal((5, 19, 11), np.float32)
    view = scattered(queue, x, rng)
    ck.softmax(view, axis, out=view)
    assert_close(view, reference.softmax(x, axis))


def test_softmax_is_stable_and_keeps_masked_entries_at_zero(queue, rng):
    x = rng.standard_normal((7, 203), np.float32)
    x[0] += 1e4
    x[1, :200] = x[2] = -np.inf
    x[3, 9], x[4, 9], x[5], x[6, 100] = np.nan, np.inf, np.finfo(np.float32).min, 1e30
    got = to_host(ck.softmax(to_device(x, queue)))
    assert_close(got, reference.softmax(x))
    assert not got[1, :200].any() and got[6, 100] == 1


def test_softmax_of_a_long_slow_ramp(queue):
    x = np.linspace(0, 3, 200_000, dtype=np.float32)
    assert_close(ck.softmax(to_device(x, queue)), reference.softmax(x), 1e-6)


def test_softmax_epilogue(queue, rng):
    x, scale = rng.standard_normal((3, 70), np.float32), rng.standard_normal((3, 1), np.float32)
    got = ck.softmax(to_device(x, queue), epilogue="y * s", operands={"s": to_device(scale, queue)}, dtype="float16")
    assert got.dtype == np.float16
    assert_close(got, reference.softmax(x) * scale)


@pytest.mark.parametrize(
    ("dtype", "axis"), [(np.float32, 1), (np.float16, 0), pytest.param(np.float64, None, marks=pytest.mark.slow)]
)
def test_log_softmax_of_a_view_in_place(queue, rng, dtype, axis):
    x = (4 * rng.standard_normal((7, 203))).astype(dtype)
    view = scattered(queue, x, rng)
    ck.log_softmax(view, axis, out=view)
    assert_close(view, reference.log_softmax(x, axis))


def test_log_softmax_keeps_its_digits_where_softmax_is_zero_or_one(queue, rng):
    x = rng.standard_normal((6, 203), np.float32)
    x[0] += 1e4
    x[1, :200] = x[2] = -np.inf
    x[3, 9], x[4, 9], x[5, 100] = np.nan, np.inf, 1e30
    got = to_host(ck.log_softmax(to_device(x, queue)))
    np.testing.assert_allclose(got, reference.log_softmax(x), rtol=1e-6, atol=1e-6)
    assert got[5, 100] == 0
    assert ck.log_softmax(to_device(np.zeros((3, 0), np.float32), queue)).shape == (3, 0)


def test_the_tail_of_a_masked_row_keeps_its_digits(queue, gpu_queue, rng):
    x = np.where(rng.random((4, 203)) < 0.2, -np.inf, rng.uniform(-80, 0, (4, 203))).astype(np.float32)
    for each in queue, gpu_queue:
        np.testing.assert_allclose(to_host(ck.softmax(to_device(x, each))), reference.softmax(x), rtol=2e-5)


def test_softmax_of_nothing_and_of_bad_input(queue):
    for shape in ((0, 70), (3, 0)):
        assert ck.softmax(to_device(np.zeros(shape, np.float32), queue)).shape == shape
    with pytest.raises(ck.InvalidProblemError, match="axis is 2"):
        ck.softmax(to_device(np.zeros((2, 2), np.float32), queue), 2)
    with pytest.raises(ck.InvalidProblemError, match="dtype of x is 'int32'"):
        ck.softmax(to_device(np.zeros(2, np.int32), queue))


def check_cross_entropy(queue, logits, labels, **options):
    got = ck.cross_entropy(to_device(logits, queue), to_device(labels, queue), **options)
    for result, expected in zip(got, reference.cross_entropy(logits, labels), strict=True):
        assert result.dtype == logits.dtype
        assert_close(result, expected)
    return tuple(map(to_host, got))


def test_cross_entropy_skips_negative_labels(queue, rng):
    logits = 5 * rng.standard_normal((4, 203), np.float32)
    logits[1, 7], logits[2, :100] = np.nan, -np.inf
    loss, dlogits = check_cross_entropy(queue, logits, np.array([0, -100, 202, 64]))
    assert np.isfinite(loss) and not dlogits[1].any()
    loss, dlogits = check_cross_entropy(queue, logits, np.full(4, -1))
    assert np.isnan(loss) and not dlogits.any()


@pytest.mark.parametrize("label", [203, 2**31, 2**32 + 1, 2**62])
def test_a_label_that_is_too_large_gives_nan_in_its_row(queue, rng, label):
    logits = rng.standard_normal((4, 203), np.float32)
    loss, dlogits = check_cross_entropy(queue, logits, np.array([0, label, -1, 5]), out_of_range="ignore")
    assert np.isnan(loss) and np.isnan(dlogits[1]).all() and np.isfinite(dlogits[[0, 2, 3]]).all()


def test_16_bit_logits_can_have_a_float32_gradient(queue, rng):
    """In float16 most of this gradient would be zero, before any loss scale could lift it."""
    logits, labels = 3 * rng.standard_normal((64, 8000)).astype(np.float16), rng.integers(0, 8000, 64)
    out = to_device(np.zeros((), np.float32), queue), to_device(np.zeros(logits.shape, np.float32), queue)
    ck.cross_entropy(to_device(logits, queue), to_device(labels, queue), out=out)
    for result, expected in zip(out, reference.cross_entropy(logits, labels), strict=True):
        np.testing.assert_allclose(to_host(result), expected, rtol=1e-5)


def test_cross_entropy_of_a_batch_of_short_rows(queue, rng):
    logits = rng.standard_normal((3, 23, 10)).astype(np.float16)
    check_cross_entropy(queue, logits, rng.integers(0, 10, (3, 23), np.uint8))


def test_cross_entropy_of_one_row_and_of_none(queue, rng):
    check_cross_entropy(queue, rng.standard_normal(203, np.float32), np.array(17))
    check_cross_entropy(queue, np.zeros((0, 203), np.float32), np.zeros(0, np.int64))


@pytest.mark.parametrize(
    ("shape", "labels", "message"),
    [
        ((4, 3), np.zeros(3, np.int32), r"labels has shape \(3,\); expected \(4,\)"),
        ((4, 3), np.zeros(4, np.float32), "dtype of labels is 'float32'"),
        ((4, 0), np.zeros(4, np.int32), r"logits has shape \(4, 0\)"),
    ],
)
def test_bad_cross_entropy_input_is_named(queue, shape, labels, message):
    with pytest.raises(ck.InvalidProblemError, match=message):
        ck.cross_entropy(to_device(np.zeros(shape, np.float32), queue), to_device(labels, queue))
