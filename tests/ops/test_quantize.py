import numpy as np
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.reference import quantization
from clkern.reference.quantization import EIGHT_BIT
from tests.support import FLOAT_TYPES, scattered


def assert_same_bits(got, expected):
    got = to_host(got)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    unsigned = f"u{got.itemsize}"
    is_nan = np.isnan(got.astype(np.float32)) & np.isnan(expected.astype(np.float32))
    np.testing.assert_array_equal(got.view(unsigned)[~is_nan], expected.view(unsigned)[~is_nan])


@pytest.mark.parametrize("seed", range(12))
def test_seeded_shapes_axes_groups_and_views(queue, gpu_queue, seed):
    rng, queue = np.random.default_rng(seed), (queue, gpu_queue)[seed % 2]
    name, dtype = list(EIGHT_BIT)[seed % 3], FLOAT_TYPES[seed % 4]
    shape = rng.integers(1, 40, rng.integers(1, 4))
    axis, group_size = int(rng.integers(-len(shape), len(shape))), [None, 3, 8, 16][rng.integers(4)]
    x = rng.standard_normal(shape).astype(dtype)
    q, scale = quantization.quantize(x, name, axis, group_size)
    device_x = scattered(queue, x, rng) if seed > 5 else to_device(x, queue)
    got_q, got_scale = ck.quantize(device_x, name, axis, group_size=group_size)
    assert_same_bits(got_scale, scale)
    assert_same_bits(got_q, q)
    values = quantization.dequantize(q, scale, axis, group_size)
    expected = values if dtype is np.float64 else values.astype(np.float32).astype(dtype)
    assert_same_bits(ck.dequantize(got_q, got_scale, axis, group_size=group_size, dtype=dtype), expected)


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2"])
def test_every_fp8_code_and_every_tie_equals_ml_dtypes(queue, name):
    codes = np.arange(256, dtype=np.uint8).view(EIGHT_BIT[name])
    values, one = codes.astype(np.float32), to_device(np.ones(1, np.float32), queue)
    assert_same_bits(ck.dequantize(to_device(codes, queue), one), values)
    finite = np.sort(values[np.isfinite(values)])
    ties = (finite[1:] + finite[:-1]) / 2
    x = np.concatenate([finite, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    q, scale = ck.quantize(to_device(x, queue), name)
    assert to_host(scale).item() == 1
    assert_same_bits(q, x.astype(EIGHT_BIT[name]))


def test_int8_rounds_to_even_or_truncates(queue):
    x = to_device(np.float32([127, 0.5, 1.5, 2.5, -2.5, 3.9, -3.9]), queue)
    assert to_host(ck.quantize(x, "int8")[0]).tolist() == [127, 0, 2, 2, -2, 4, -4]
    assert to_host(ck.quantize(x, np.int8, rounding="truncate")[0]).tolist() == [127, 0, 1, 2, -2, 3, -3]


@pytest.mark.parametrize("name", EIGHT_BIT)
@pytest.mark.parametrize("axis", [0, 1])
def test_zero_subnormal_and_non_finite_groups(queue, name, axis):
    rows = np.float32([[0, 0], [1e-38, -1e-38], [1e-15, 1e-15], [1, np.nan], [np.inf, 1]])
    results = ck.quantize(to_device(rows if axis else rows.T, queue), name, axis)
    q, scale = (to_host(array if axis else array.T) for array in results)
    assert scale[:2].tolist() == [[1], [1]]
    assert not q[:2].view(np.uint8).any()
    assert q[2].astype(np.float32) * scale[2] == pytest.approx([1e-15] * 2, rel=1e-6, abs=0)
    assert np.isnan(scale[3:]).all()


def test_every_config_agrees(gpu_queue, rng):
    x = rng.standard_normal((3, 1000), np.float32)
    for config in ck.plan(ck.quantize, to_device(x, gpu_queue), "int8").candidates[::7]:
        q, _ = ck.quantize(to_device(x, gpu_queue), "int8", config=config)
        assert_same_bits(q, quantization.quantize(x, "int8")[0])


def test_empty_arrays(queue):
    q, scale = ck.quantize(to_device(np.zeros((0, 8), np.float32), queue), "int8")
    assert (q.shape, scale.shape, ck.dequantize(q, scale).shape) == ((0, 8), (0, 1), (0, 8))
    assert to_host(ck.quantize(to_device(np.zeros((2, 0), np.float32), queue), "int8")[1]).tolist() == [[1], [1]]


def test_bad_input_is_named(queue):
    x = to_device(np.ones((4, 8), np.float32), queue)
    q, scale = ck.quantize(x, "int8")
    for call, message in [
        (lambda: ck.quantize(x, "int16"), "dtype is 'int16'"),
        (lambda: ck.quantize(x, "int8", 2), "axis is 2"),
        (lambda: ck.quantize(x, "int8", group_size=0), "group_size is 0"),
        (lambda: ck.quantize(x, "int8", rounding="up"), "rounding is 'up'"),
        (lambda: ck.quantize(x, "float8_e5m2", rounding="truncate"), "only for int8"),
        (lambda: ck.quantize(x, "int8", out=q), "out has 1"),
        (lambda: ck.dequantize(x, scale), "dtype of q is 'float32'"),
        (lambda: ck.dequantize(q, scale, group_size=4), r"scale has shape \(4, 1\); expected \(4, 2\)"),
    ]:
        with pytest.raises(ck.InvalidProblemError, match=message):
            call()
