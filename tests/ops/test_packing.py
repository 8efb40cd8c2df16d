import numpy as np
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.reference import quantization
from tests.support import bfloat16, queue_as, reports, scattered


def assert_equal(got, expected):
    np.testing.assert_array_equal(to_host(got), expected)


@pytest.mark.parametrize(
    ("format", "group_size", "scale_dtype", "dtype"),
    [
        ("int4", None, np.float32, np.float32),
        ("int4", 4, np.float16, bfloat16),
        ("int4", 200, bfloat16, np.float64),
        ("int8", None, np.float32, np.float16),
        ("int8", 5, np.float16, np.float32),
        ("float8_e4m3fn", 32, np.float32, np.float32),
        ("float8_e5m2", None, bfloat16, np.float32),
    ],
)
@pytest.mark.parametrize("transposed", [False, True])
def test_packing_follows_the_rules_bit_for_bit(
    queue, gpu_queue, rng, format, group_size, scale_dtype, dtype, transposed
):
    w = (rng.standard_normal((37, 75)) * np.logspace(-9, 4, 37)[:, None]).astype(dtype)
    w[1], w[2, 5], w[3, 70], w[4, :2] = 0, np.nan, -np.inf, (-1, 1)
    with np.errstate(all="ignore"):
        expected = quantization.packed_values(w, format, group_size, scale_dtype).astype(np.float32)
    for each in (queue, gpu_queue):
        latent = to_device(w.T.copy(), each).T if transposed else scattered(each, w, rng)
        weight = ck.pack_weight(latent, format, group_size=group_size, scale_dtype=scale_dtype)
        assert (weight.shape, weight.format) == ((37, 75), format)
        assert weight.group_size == (group_size or (32 if format == "int4" else 75))
        assert_equal(weight.dequantize(), expected)


@pytest.mark.parametrize("format", ["int4", "int8", "float8_e5m2"])
def test_the_rules_hold_down_to_the_documented_magnitude_even_if_subnormals_are_flushed(queue, rng, format):
    w = (rng.choice([-1, 1], (37, 75)) * 10 ** rng.uniform(-44, -27, (37, 75))).astype(np.float32)
    w[:, ::32] = 1e-27
    flushed = np.where(np.abs(w) < np.finfo(np.float32).smallest_normal, 0, w)
    expected = quantization.packed_values(w, format, 32).astype(np.float32)
    np.testing.assert_array_equal(quantization.packed_values(flushed, format, 32).astype(np.float32), expected)
    assert_equal(ck.pack_weight(to_device(w, queue), format, group_size=32).dequantize(), expected)


def test_a_float_format_keeps_or_rounds_the_values(queue, rng):
    w = rng.standard_normal((19, 13), np.float32)
    kept = ck.pack_weight(to_device(w, queue))
    assert (kept.format, kept.group_size, kept.scales) == ("float32", None, None)
    assert_equal(kept.dequantize(), w)
    assert_equal(ck.pack_weight(to_device(w, queue), bfloat16).dequantize(), w.astype(bfloat16).astype(np.float32))


def test_the_scale_is_the_first_extreme_over_minus_eight(queue):
    w = np.float32([[1, -4, 4, 0], [1, 4, -4, 0], [0, 0, 0, 0], [1, 2, 3, 1e6]])
    for latent in (to_device(w, queue), to_device(w.T.copy(), queue).T):
        with reports(queue, "a scale is too large for float16"):
            scales = ck.pack_weight(latent, "int4", group_size=4, scale_dtype="float16").scales
        assert scales.dtype == np.float32
        assert_equal(scales, [[0.5], [-0.5], [0], [-65504]])


def test_requantizing_a_transposed_latent(queue, rng):
    w = rng.standard_normal((44, 96), np.float32)
    scales, latent = quantization.int4_scales(w, 32, np.float32), to_device(w.T.copy(), queue).T
    expected = quantization.w4x8(quantization.int4_codes(w, scales, 32))
    assert_equal(ck.q4gsw_requant(latent, to_device(scales.T, queue), 32), expected)
    weight = ck.pack_weight(to_device(-w, queue), "int4")
    ck.requantize(latent, weight, refresh_scales=True)
    assert_equal(ck.export_weight(weight, "w4x8")[0], expected)


def test_ties_round_to_even(queue):
    w, one = np.float32([[0.5, 1.5, 2.5, -0.5, -2.5, 7.5, -8.5, 100]]), np.ones((1, 1), np.float32)
    weight = ck.pack_weight(to_device(w, queue), "int4", scales=to_device(one, queue))
    assert_equal(weight.dequantize(), [[0, 2, 2, 0, -2, 7, -8, 7]])


@pytest.mark.parametrize("has_exact_divide", [True, False])
def test_the_quotient_is_correctly_rounded(queue, rng, has_exact_divide):
    if not has_exact_divide:
        queue = queue_as(queue, has_exact_divide=False)
    scales = (rng.uniform(1, 2, (256, 4)) * 2.0 ** rng.integers(-110, 110, (256, 4))).astype(np.float32)
    halves = rng.integers(-8, 8, (256, 128)) + np.float32(0.5)
    w = (halves * np.repeat(scales, 32, axis=1)).astype(np.float32)
    w = (w.view(np.int32) + rng.integers(-1, 2, w.shape, np.int32)).view(np.float32)
    w[0, 0], scales[0, 0] = 45.5, 7
    codes = quantization.int4_codes(w, scales, 32)
    assert codes[0, 0] == 6 + 8
    assert_equal(ck.q4gsw_requant(to_device(w, queue), to_device(scales.T, queue), 32), quantization.w4x8(codes))


@pytest.mark.parametrize(
    ("latent", "scales", "words"),
    [
        (np.arange(16).reshape(4, 4) - 8, [1] * 4, "73625140 FBEAD9C8 88888888 88888888"),
        (
            (np.arange(12)[:, None] + 3 * np.arange(4)) % 16 - 8,
            [1] * 12,
            "A9764310 CB986532 EDBA8754 0FDCA976 21FECB98 4310EDBA 88888888 88888888",
        ),
        (
            [[0.25, 0.75, 1.25, -0.25], [7.5, -8.5, 100, -100], [1, 2, 3, 4], [1, 3, -5, 14]],
            [0.5, 1, 0, -2],
            "08FA0AF8 18A86888 88888888 88888888",
        ),
    ],
)
def test_w4x8_words(queue, latent, scales, words):
    result = ck.q4gsw_requant(to_device(np.float32(latent), queue), to_device(np.float32([scales]), queue), 4)
    assert result.dtype == np.int32
    assert " ".join(f"{word:08X}" for word in to_host(result).view(np.uint32)) == words


def test_w4x8_under_every_config(queue, rng):
    w, scales = rng.standard_normal((44, 72), np.float32), rng.standard_normal((44, 3), np.float32)
    w[0, 0], w[1, 1], scales[2, 0] = np.nan, np.inf, np.nan
    arguments = scattered(queue, w, rng), scattered(queue, scales.T, rng), 24
    for config in ck.plan(ck.q4gsw_requant, *arguments).candidates:
        out = scattered(queue, np.zeros(18 * 24, np.int32), np.random.default_rng(2))
        ck.q4gsw_requant(*arguments, out=out, config=config)
        assert_equal(out, quantization.w4x8(quantization.int4_codes(w, scales, 24)))


def test_requantize_keeps_or_refreshes_the_scales(queue, rng):
    first, second = rng.standard_normal((2, 37, 75), np.float32)
    weight, scales = ck.pack_weight(to_device(first, queue), "int4"), quantization.int4_scales(first, 32)
    assert ck.requantize(to_device(second, queue), weight) is None
    assert_equal(weight.scales, scales)
    frozen = (quantization.int4_codes(second, scales, 32) - np.float32(8)) * quantization.spread(scales, 32, 75)
    assert_equal(weight.dequantize(), frozen)
    ck.requantize(to_device(second, queue), weight, refresh_scales=True)
    assert_equal(weight.dequantize(), quantization.packed_values(second, "int4").astype(np.float32))


def test_frozen_8_bit_scales_saturate(queue):
    for format, largest in (("int8", [127, -128]), ("float8_e4m3fn", [448, -448])):
        one = to_device(np.ones((1, 1), np.float32), queue)
        weight = ck.pack_weight(to_device(np.zeros((1, 2), np.float32), queue), format, scales=one)
        ck.requantize(to_device(np.float32([[1e9, -np.inf]]), queue), weight)
        assert_equal(weight.dequantize(), [largest])


def test_bad_input_is_named(queue):
    w = to_device(np.ones((4, 8), np.float32), queue)
    for call, message in [
        (lambda: ck.pack_weight(w[0]), r"w has shape \(8,\)"),
        (lambda: ck.pack_weight(w, "int3"), "format is 'int3'"),
        (lambda: ck.pack_weight(w, np.int32), "format is 'int32'"),
        (lambda: ck.pack_weight(w, "int4", group_size=6), "group_size is 6.*multiple of 4"),
        (lambda: ck.pack_weight(w, "int4", group_size=-4), "group_size is -4"),
        (lambda: ck.pack_weight(w, "int8", group_size=2.5), "group_size is 2.5"),
        (lambda: ck.pack_weight(w, "float16", group_size=4), "group_size is 4"),
        (lambda: ck.pack_weight(w, "float16", scales=w), "scales is given"),
        (lambda: ck.pack_weight(w, "int4", scales=w), r"scales has shape \(4, 8\); expected \(4, 1\)"),
        (lambda: ck.pack_weight(w, "int4", scale_dtype="int8"), "scale_dtype is 'int8'"),
        (lambda: ck.requantize(w.T, ck.pack_weight(w, "int4")), r"latent has shape \(8, 4\); expected \(4, 8\)"),
        (lambda: ck.q4gsw_requant(w[:3], w[:1, :3], 8), r"shape \(3, 8\).*multiples of 4"),
        (lambda: ck.q4gsw_requant(w, w[:1, :4], 12), "group_size 12"),
        (lambda: ck.q4gsw_requant(w, w[:, :2], 4), r"scales has shape \(4, 2\); expected \(2, 4\)"),
    ]:
        with pytest.raises(ck.InvalidProblemError, match=message):
            call()
    with pytest.raises(TypeError, match="weight is not a PackedWeight"):
        ck.requantize(w, w)
