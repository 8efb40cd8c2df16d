import numpy as np
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.reference import quantization
from clkern.reference.quantization import packed_values
from tests.support import FLOAT_TYPES, assert_close, one_of_each_schedule, scattered

QUANTIZED = ["int4", "int8", "float8_e4m3fn", "float8_e5m2"]


def layer(queue, rng, n, k, format, group_size=None, **keywords):
    w = rng.standard_normal((n, k), np.float32)
    packed = ck.pack_weight(to_device(w, queue), format, group_size=group_size, **keywords)
    return packed, packed_values(w, format, group_size, **keywords)


@pytest.mark.parametrize("format", ["float32", "float16", "bfloat16", "float64", *QUANTIZED])
@pytest.mark.parametrize("m", [1, 35])
def test_each_format_with_bias_and_epilogue(queue, rng, format, m):
    weight, values = layer(queue, rng, 37, 70, format)
    x, bias, extra = (rng.standard_normal(shape, np.float32) for shape in ((m, 70), 37, (m, 37)))
    operands = {"extra": to_device(extra, queue), "s": 0.5}
    result = ck.linear(to_device(x, queue), weight, to_device(bias, queue), epilogue="y * s + extra", operands=operands)
    assert result.dtype == np.float32
    assert_close(result, (x @ values.T + bias) * 0.5 + extra)


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@pytest.mark.parametrize("m", [1, 35])
def test_int4_with_each_activation_type(queue, rng, dtype, m):
    weight, values = layer(queue, rng, 37, 64, "int4", scale_dtype=np.float16)
    x = rng.standard_normal((m, 64)).astype(dtype)
    result = ck.linear(to_device(x, queue), weight)
    assert result.dtype == dtype
    assert_close(result, x.astype(np.float64) @ values.T)


@pytest.mark.parametrize(("group_size", "k"), [(4, 9), (12, 100), (128, 576), (1024, 2500), (64, 20)])
@pytest.mark.parametrize("activations", [None, "int8"])
def test_int4_with_any_group_size(queue, rng, group_size, k, activations):
    weight, values = layer(queue, rng, 19, k, "int4", group_size)
    for m in (1, 13):
        x = rng.standard_normal((m, k), np.float32)
        seen = packed_values(x, "int8", group_size) if activations else x
        assert_close(ck.linear(to_device(x, queue), weight, activations=activations), seen @ values.T)


@pytest.mark.parametrize(
    ("format", "activations"),
    [("int8", "int8"), ("int8", "float8_e4m3fn"), ("float8_e4m3fn", "int8"), ("float8_e5m2", "float8_e4m3fn")],
)
@pytest.mark.parametrize(("m", "group_size"), [(1, 7), (13, None)])
def test_quantized_activations(queue, rng, format, activations, m, group_size):
    weight, values = layer(queue, rng, 19, 45, format, group_size)
    x = rng.standard_normal((m, 45), np.float32)
    result = ck.linear(to_device(x, queue), weight, activations=activations)
    assert_close(result, packed_values(x, activations, group_size) @ values.T)


@pytest.mark.parametrize(
    ("name", "group_size", "activations", "m"),
    [
        ("int8", None, None, 1),
        ("int8", None, "int8", 1),
        ("int8", 16, None, 2),
        ("int8", 16, "int8", 13),
        ("int8", 7, None, 13),
        ("float8_e4m3fn", None, "float8_e4m3fn", 13),
        ("float8_e5m2", 8, None, 1),
    ],
)
def test_quantized_matmul_on_plain_arrays_and_views(queue, rng, name, group_size, activations, m):
    x = rng.standard_normal((m, 45), np.float32)
    q, scale = quantization.quantize(rng.standard_normal((19, 45)), name, 1, group_size)
    seen = packed_values(x, activations, group_size) if activations else x
    expected = seen @ quantization.dequantize(q, scale, 1, group_size).T
    flat = scale if group_size else scale[:, 0]
    for w_q, w_scale in ((to_device(q, queue), flat), (to_device(q.T, queue).T, scale)):
        keywords = {"group_size": group_size, "activations": activations}
        assert_close(ck.quantized_matmul(to_device(x, queue), w_q, to_device(w_scale, queue), **keywords), expected)


@pytest.mark.parametrize("activations", [None, "int8"])
def test_leading_axes_and_views(queue, rng, activations):
    weight, values = layer(queue, rng, 19, 40, "int4")
    for shape in ((40,), (3, 4, 40), (0, 40)):
        x, bias = rng.standard_normal(shape, np.float32), rng.standard_normal(19).astype(np.float16)
        out = scattered(queue, np.zeros((*shape[:-1], 19), np.float32), rng)
        ck.linear(scattered(queue, x, rng), weight, scattered(queue, bias, rng), activations=activations, out=out)
        seen = quantization.dequantize(*quantization.quantize(x, "int8", -1, 32), -1, 32) if activations else x
        assert_close(out, seen @ values.T + bias)


@pytest.mark.parametrize("activations", [None, "int8"])
def test_no_depth_gives_the_bias(queue, activations):
    weight = ck.pack_weight(to_device(np.zeros((3, 0), np.float32), queue), "int4")
    x, bias = to_device(np.zeros((2, 0), np.float32), queue), to_device(np.float32([1, 2, 3]), queue)
    assert to_host(ck.linear(x, weight, bias, activations=activations)).tolist() == [[1, 2, 3]] * 2


@pytest.mark.parametrize("format", ["int4", "int8", "float16"])
def test_input_gradient(queue, rng, format):
    weight, values = layer(queue, rng, 37, 70, format, {"int8": 7}.get(format))
    for m in (1, 20):
        dy = rng.standard_normal((m, 37), np.float32)
        assert_close(ck.linear_backward_input(to_device(dy, queue), weight, epilogue="2 * y"), 2 * dy @ values)


def test_a_group_that_does_not_divide_k(queue):
    ones = to_device(np.ones((3, 576), np.float32), queue)
    assert to_host(ck.linear(ones[0], ck.pack_weight(ones, "int4", group_size=128))).tolist() == [576] * 3


@pytest.mark.parametrize("format", QUANTIZED[:3])
@pytest.mark.parametrize("scale_dtype", ["float32", "float16"])
def test_zero_and_tiny_rows_stay_finite(queue, format, scale_dtype):
    rows = to_device(np.float32([[0] * 64, [1e-15] * 64, [1] * 64]), queue)
    weight = ck.pack_weight(rows, format, scale_dtype=scale_dtype)
    result = to_host(ck.linear(rows, weight, activations="int8"))
    assert np.isfinite(result).all()
    assert not result[0].any()
    assert not result[:, 0].any()
    assert result[2, 2] == pytest.approx(64, rel=1e-3)


@pytest.mark.parametrize("activations", [None, "int8", "float8_e4m3fn"])
def test_a_non_finite_row_leaves_the_others_alone(queue, rng, activations):
    weight, _ = layer(queue, rng, 19, 45, "int8")
    x = rng.standard_normal((13, 45), np.float32)
    clean = to_host(ck.linear(to_device(x, queue), weight, activations=activations))
    x[2, 44], x[12, 0] = np.nan, -np.inf
    result = to_host(ck.linear(to_device(x, queue), weight, activations=activations))
    assert not np.isfinite(result[[2, 12]]).any()
    np.testing.assert_array_equal(np.delete(result, [2, 12], 0), np.delete(clean, [2, 12], 0))


@pytest.mark.parametrize("group_size", [None, 150_000])
def test_integer_sums_are_exact_past_int32(queue, rng, group_size):
    k = 300_000
    q = np.stack([np.full(k, -128), np.full(k, 127), rng.integers(-128, 128, k)]).astype(np.int8)
    x = np.stack([np.full(k, 127), np.where(np.arange(k) % 150_000 < 75_001, 127, -127)]).astype(np.float32)
    exact = x.astype(np.int64) @ q.astype(np.int64).T
    arguments = to_device(x, queue), to_device(q, queue), to_device(np.ones((3, 2 if group_size else 1), "f"), queue)
    keywords = {"group_size": group_size, "activations": "int8"}
    plan = ck.plan(ck.quantized_matmul, *arguments, **keywords)
    dots = {config["dot"] for config in plan.candidates if config["schedule"] == plan.config["schedule"]}
    for config in [*one_of_each_schedule(plan), *({**plan.config, "dot": dot} for dot in dots)]:
        result = to_host(ck.quantized_matmul(*arguments, **keywords, config=config))
        # Two groups are each rounded to float32 before they are added.
        np.testing.assert_allclose(result, exact.astype(np.float32), rtol=2e-7 if group_size else 0, err_msg=config)


def test_a_dozen_programs_serve_200_row_counts(queue, gpu_queue):
    for each in (queue, gpu_queue):
        weight = ck.pack_weight(to_device(np.ones((96, 128), np.float32), each), "int4")
        x = to_device(np.ones((200, 128), np.float32), each)
        assert len({ck.plan(ck.linear, x[:m], weight).source for m in range(1, 201)}) <= 12


def test_int4_needs_no_workspace_and_little_memory(queue):
    weight = ck.pack_weight(to_device(np.ones((576, 576), np.float32), queue), "int4")
    assert weight.nbytes < 0.7 * 576 * 576
    plan = ck.plan(ck.linear, to_device(np.ones((128, 576), np.float16), queue), weight)
    assert plan.workspace_bytes == 0
    assert plan.name.startswith("linear_f16_q4g32_f16_")


def test_bad_input_is_named(queue):
    x, w = to_device(np.ones((2, 8), np.float32), queue), to_device(np.ones((3, 8), np.float32), queue)
    weight, (q, scale) = ck.pack_weight(w, "int4"), ck.quantize(w, "int8")
    for call, message in [
        (lambda: ck.linear(x[:, :7], weight), r"x has shape \(2, 7\); expected \[..., 8\]"),
        (lambda: ck.linear(x, w[0]), r"weight has shape \(8,\)"),
        (lambda: ck.linear(x, weight, x[0]), r"bias has shape \(8,\); expected \(3,\)"),
        (lambda: ck.linear(x, w, activations="int8"), "activations is int8, but the weight is float32"),
        (lambda: ck.linear(x, weight, activations="int4"), "activations is 'int4'"),
        (lambda: ck.linear(x, q), "dtype of weight is 'int8'"),
        (lambda: ck.linear(x, weight, config={"schedule": "thin", "vectors": 1}), "vectors is 1"),
        (lambda: ck.quantized_matmul(x, w, scale), "dtype of w_q is 'float32'"),
        (lambda: ck.quantized_matmul(x, q, w[:, :2]), r"w_scale has shape \(3, 2\).*group_size"),
        (lambda: ck.quantized_matmul(x, q, scale, group_size=4), r"expected \(3, 2\)"),
        (lambda: ck.quantized_matmul(x, q, scale, group_size=0), "group_size is 0"),
        (lambda: ck.linear_backward_input(x, weight), r"dy has shape \(2, 8\); expected \[..., 3\]"),
    ]:
        with pytest.raises(ck.InvalidProblemError, match=message):
            call()
