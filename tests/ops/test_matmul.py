import numpy as np
import pyopencl as cl
import pytest

import clkern as ck
from clkern import to_device, to_host
from tests.support import FLOAT_TYPES, assert_close, bfloat16, scattered


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@pytest.mark.parametrize("m", [1, 37])
def test_each_float_type(queue, rng, dtype, m):
    a, b = rng.standard_normal((m, 70)).astype(dtype), rng.standard_normal((70, 45)).astype(dtype)
    result = ck.matmul(to_device(a, queue), to_device(b, queue))
    assert result.dtype == dtype
    assert result.flags.c_contiguous
    assert_close(result, product(a, b))


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((9,), (9,)),
        ((9,), (9, 5)),
        ((20, 9), (9,)),
        ((3, 20, 9), (9, 5)),
        ((20, 9), (3, 9, 5)),
        ((2, 1, 20, 9), (3, 9, 5)),
        ((9,), (3, 9, 5)),
        ((3, 20, 9), (3, 9, 2)),
        ((0, 9), (9, 5)),
        ((20, 9), (9, 0)),
        ((0, 20, 9), (0, 9, 5)),
        ((20, 0), (0, 5)),
        ((1, 0), (0, 5)),
    ],
)
def test_numpys_rules(queue, rng, left, right):
    a, b = rng.standard_normal(left, np.float32), rng.standard_normal(right, np.float32)
    assert_close(ck.matmul(to_device(a, queue), to_device(b, queue)), product(a, b))


@pytest.mark.parametrize("seed", range(6))
def test_any_view_as_input_operand_and_out(queue, seed):
    rng = np.random.default_rng(seed)
    m, n, k = rng.integers(1, 40, 3)
    a, b, c = (rng.standard_normal(shape, np.float32) for shape in ((2, m, k), (2, k, n)[seed % 2 :], (2, 1, n)))
    out = scattered(queue, np.zeros((2, m, n), np.float32), rng)
    views = [scattered(queue, array, rng) for array in (a, b, c)]
    assert ck.matmul(*views[:2], epilogue="y - c", operands={"c": views[2]}, out=out) is out
    assert_close(out, product(a, b) - c)
    backing = np.empty(out.base_data.size // 4, np.float32)
    cl.enqueue_copy(queue, backing, out.base_data)
    assert np.count_nonzero(~np.isnan(backing)) == out.size, "it wrote between the view's elements"


def test_mixed_types_follow_numpy(queue):
    ones = {dtype: to_device(np.ones((2, 2), dtype), queue) for dtype in FLOAT_TYPES}
    assert ck.matmul(ones[np.float16], ones[bfloat16]).dtype == np.float32
    assert ck.matmul(ones[np.float32], ones[np.float64]).dtype == np.float64


def test_16_bit_products_accumulate_in_float32(queue):
    ones = to_device(np.ones((1, 70_000), np.float16), queue)
    assert to_host(ck.matmul(ones, ones.T, dtype="float32")).item() == 70_000
    assert to_host(ck.matmul(ones, ones.T, epilogue="y / 1000")).item() == 70


def test_a_long_sum_keeps_its_digits(queue):
    tenths = to_device(np.full((1, 1 << 20), 0.1, np.float32), queue)
    assert_close(ck.matmul(tenths, tenths.T), [[(1 << 20) * float(np.float32(0.1)) ** 2]], 2e-5)


@pytest.mark.parametrize("m", [1, 30])
def test_out_may_be_exactly_an_epilogue_operand(queue, rng, m):
    a, b, c = (rng.standard_normal(shape, np.float32) for shape in ((m, 600), (600, 50), (m, 50)))
    out = to_device(c, queue)
    ck.matmul(to_device(a, queue), to_device(b, queue), epilogue="y + c", operands={"c": out}, out=out)
    assert_close(out, product(a, b) + c)


def test_a_nan_stays_in_its_row_and_column(queue):
    a, b = np.ones((20, 9), np.float32), np.ones((9, 5), np.float32)
    a[19, 8], b[8, 4] = np.nan, np.inf
    with np.errstate(invalid="ignore"):
        assert_close(ck.matmul(to_device(a, queue), to_device(b, queue)), product(a, b))


@pytest.mark.parametrize(
    ("left", "right", "keywords", "message"),
    [
        ((2, 3), (4, 5), {}, r"\(2, 3\).*\(4, 5\)"),
        ((), (4,), {}, r"a has shape \(\)"),
        ((2, 2, 3), (3, 3, 5), {}, "batches do not broadcast"),
        ((2, 3), (3, 5), {"dtype": "int32"}, "dtype is 'int32'"),
        ((2, 3), (3, 5), {"dtype": "no such"}, "dtype is 'no such'"),
        ((2, 3), (3, 5), {"epilogue": "y + z"}, "'z'"),
        ((2, 3), (3, 5), {"epilogue": "y.real"}, "y.real"),
        ((2, 3), (3, 5), {"epilogue": "y", "operands": {"y": 1.0}}, "key 'y'"),
        ((2, 3), (3, 5), {"config": {"schedule": "none"}}, "'none'"),
        ((2, 3), (3, 5), {"config": {"schedule": "thin", "rows": 0}}, "rows is 0"),
        ((2, 3), (3, 5), {"config": {"schedule": "thin", "rows": True}}, "rows is True"),
        ((2, 3), (3, 5), {"config": {"schedule": "thin", "colour": 1}}, "'colour'"),
        ((2, 3), (3, 5), {"config": "thin"}, "config is 'thin'"),
    ],
)
def test_bad_input_is_named(queue, left, right, keywords, message):
    a, b = (to_device(np.zeros(shape, np.float32), queue) for shape in (left, right))
    with pytest.raises(ck.InvalidProblemError, match=message):
        ck.matmul(a, b, **keywords)


def test_bad_types_and_outs_are_named(queue):
    a = to_device(np.zeros((4, 4), np.float32), queue)
    with pytest.raises(ck.InvalidProblemError, match="dtype of b is 'int32'"):
        ck.matmul(a, to_device(np.zeros((4, 4), np.int32), queue))
    with pytest.raises(ck.InvalidProblemError, match=r"out has shape \(3, 4\); expected \(4, 4\)"):
        ck.matmul(a, a, out=cl.array.empty(queue, (3, 4), np.float32))
    with pytest.raises(ck.InvalidProblemError, match="dtype is float16 but out is float32"):
        ck.matmul(a, a, dtype="float16", out=cl.array.empty_like(a))
    with pytest.raises(ck.InvalidProblemError, match=r"operand 'c' has shape \(3,\)"):
        ck.matmul(a, a, epilogue="y + c", operands={"c": a[0, :3]})
    for arguments in ((np.zeros((4, 4)), a), (a, np.zeros((4, 4))), (np.zeros((4, 4)),) * 2):
        with pytest.raises(TypeError, match=r"pyopencl\.array\.to_device"):
            ck.matmul(*arguments)
