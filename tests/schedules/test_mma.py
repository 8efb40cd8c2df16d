"""Products and convolutions on the stand-in of each matrix instruction."""

import numpy as np
import pytest

import clkern as ck
from clkern import to_device
from clkern.reference import conv, quantization
from clkern.reference.checkpoints import random_checkpoint
from clkern.selftest.cases_weights import import_arguments
from tests.support import assert_close, bfloat16, each_matrix_unit, queue_with_stand_in, scattered

MMA = {"schedule": "mma"}
WIDE = {"dtype": np.float32, "config": MMA}  # so that any rounding to 16 bits would show
slow = pytest.mark.slow


@pytest.fixture
def unit(queue, architecture):
    return queue_with_stand_in(queue, architecture, compute_units=1)


def normal(rng, dtype, *shape):
    return rng.standard_normal(shape).astype(dtype)


def framed(queue, values, offset):
    """`values` in rows of a multiple of 16 bytes, `offset` elements from their start, with NaN all around."""
    rows, cols = values.shape
    backing = np.full((rows + 2, (cols + 16) // 8 * 8), np.nan, values.dtype)
    backing[1:-1, offset : offset + cols] = values
    return to_device(backing, queue)[1:-1, offset : offset + cols]


@each_matrix_unit("mma.sync", "dpas8")
def test_a_dense_product_around_its_block_at_any_offset(unit, rng):
    config = {**MMA, "rows": 32, "cols": 16, "warps_down": 2, "warps_across": 2, "depth": 32}
    for step, offset in (-1, 0), (0, 0), (1, 0), (0, 3):
        a, b = normal(rng, np.float16, 128 + step, 160 + step), normal(rng, np.float16, 160 + step, 64 + step)
        out = to_device(np.full((130 + step, 66 + step), np.nan, np.float32), unit)
        ck.matmul(framed(unit, a, offset), framed(unit, b, offset), out=out[1:-1, 1:-1], config=config)
        assert_close(out, np.pad(a.astype(np.float64) @ b, 1, constant_values=np.nan))


@each_matrix_unit("dpas16")
@pytest.mark.parametrize("format", [None, pytest.param("float16", marks=slow), "int4"])
def test_aligned_operands_take_the_steady_steps_and_then_the_others(unit, rng, format):
    x, w = normal(rng, np.float16, 70, 600), normal(rng, np.float16, 72, 600)
    weight = ck.pack_weight(to_device(w, unit), format) if format else to_device(w, unit)
    expected = x.astype(np.float64) @ quantization.packed_values(w, format or "float16").T
    shape = {"rows": 32, "cols": 16, "warps_down": 2, "warps_across": 2}
    config = {"schedule": "split_mma", "group_splits": 2, "buffers": 3, **shape}
    for offset in 0, 1:
        assert_close(ck.linear(framed(unit, x, offset), weight, dtype=np.float32, config=config), expected)


@slow
@each_matrix_unit()
def test_batches_of_scattered_operands_with_an_epilogue(unit, rng):
    a, b, extra = normal(rng, bfloat16, 3, 21, 45), normal(rng, bfloat16, 3, 45, 19), normal(rng, np.float32, 21, 19)
    fused = {"epilogue": "relu(y) + extra", "operands": {"extra": to_device(extra, unit)}}
    y = ck.matmul(scattered(unit, a, rng), scattered(unit, b, rng), **fused, **WIDE)
    assert_close(y, np.maximum(a.astype(np.float64) @ b.astype(np.float64), 0) + extra)


@each_matrix_unit("dpas16")
@pytest.mark.parametrize(
    ("dtype", "format", "group_size", "activations"),
    [
        (np.float32, "int4", 64, "int8"),
        pytest.param(bfloat16, "bfloat16", None, None, marks=slow),
        pytest.param(np.float16, "int4", 32, None, marks=slow),
        pytest.param(np.float16, None, None, None, marks=slow),
        pytest.param(bfloat16, "int8", None, None, marks=slow),
        pytest.param(np.float16, "int8", None, "int8", marks=slow),
        pytest.param(np.float16, "float8_e5m2", 48, None, marks=slow),
    ],
)
def test_each_kind_of_weight(unit, rng, dtype, format, group_size, activations):
    x, w, bias = normal(rng, dtype, 37, 203), normal(rng, dtype, 45, 203), normal(rng, np.float32, 45)
    weight = ck.pack_weight(to_device(w, unit), format, group_size=group_size) if format else to_device(w, unit)
    seen = quantization.packed_values(x, activations, group_size) if activations else x.astype(np.float64)
    y = ck.linear(to_device(x, unit), weight, to_device(bias, unit), activations=activations, **WIDE)
    assert_close(y, seen @ quantization.packed_values(w, format or "float16", group_size).T + bias)


@each_matrix_unit("mma.sync")
@pytest.mark.parametrize(
    ("layout", "k", "group_size", "dtype", "activations"),
    [
        ("gguf_q5_k", 512, None, np.float16, None),
        pytest.param("gptq", 104, 32, np.float16, "int8", marks=slow),
        pytest.param("gguf_q4_k", 512, None, np.float32, "int8", marks=slow),
        pytest.param("gguf_q2_k", 256, None, np.float16, None, marks=slow),
        pytest.param("gguf_iq4_nl", 96, None, bfloat16, None, marks=slow),
        pytest.param("gguf_mxfp4", 96, None, np.float16, "int8", marks=slow),
        pytest.param("gguf_q6_k", 256, None, bfloat16, None, marks=slow),
        pytest.param("gptq", 104, 32, bfloat16, None, marks=slow),
        pytest.param("awq", 96, 96, np.float16, None, marks=slow),
    ],
)
def test_weights_with_minimums_and_high_bits(unit, rng, layout, k, group_size, dtype, activations):
    checkpoint = random_checkpoint(layout, 40, k, rng, group_size, is_shuffled=layout == "gptq")
    args, kwargs = import_arguments(checkpoint, unit)
    x, order = normal(rng, dtype, 35, k), np.argsort(checkpoint.g_idx, kind="stable") if layout == "gptq" else ...
    seen = quantization.packed_values(x[:, order], "int8", checkpoint.group_size) if activations else x[:, order]
    y = ck.linear(to_device(x, unit), ck.import_weight(*args, **kwargs), activations=activations, **WIDE)
    assert_close(y, seen.astype(np.float64) @ checkpoint.values[:, order].T)


@each_matrix_unit("wmma")
@pytest.mark.parametrize("activations", [None, pytest.param("int8", marks=slow)])
def test_k_is_split_between_groups(unit, rng, activations):
    x, w = normal(rng, np.float16, 18, 1000), normal(rng, np.float32, 20, 1000)
    arguments = to_device(x, unit), ck.pack_weight(to_device(w, unit), "int4", group_size=96)
    config = {"schedule": "split_mma", "group_splits": 4, "depth": 64}
    seen = quantization.packed_values(x, "int8", 96) if activations else x.astype(np.float64)
    y = ck.linear(*arguments, activations=activations, dtype=np.float32, config=config)
    assert_close(y, seen @ quantization.packed_values(w, "int4", 96).T)


@slow
@each_matrix_unit()
def test_an_integer_sum_passes_32_bits(unit):
    k = 140_000
    x, w = to_device(np.ones((9, k), np.float32), unit), to_device(np.full((3, k), 127, np.int8), unit)
    y = ck.quantized_matmul(x, w, to_device(np.ones(3, np.float32), unit), activations="int8", config=MMA)
    assert_close(y, np.full((9, 3), 127.0 * k))


@slow
@each_matrix_unit()
@pytest.mark.parametrize(("channels", "channels_last", "groups"), [(16, True, 1), (5, False, 1), (24, True, 2)])
def test_convolution(unit, rng, channels, channels_last, groups):
    x, w = normal(rng, np.float16, 2, channels, 13, 25), normal(rng, np.float16, 18, channels // groups, 3, 2)
    x[0, :, -1, -1] = np.nan  # it lies next to the second image's padding
    dx, dw, expected = (
        np.moveaxis(array, 1, -1).copy() if channels_last else array
        for array in (x, w, conv.conv(x, w, [1, 2], [(1, 1)] * 2, [1, 1], groups))
    )
    weight = ck.pack_filter(to_device(dw, unit), groups=groups, channels_last=channels_last)
    y = ck.conv(to_device(dx, unit), weight, None, (1, 2), 1, 1, groups, channels_last=channels_last, **WIDE)
    assert_close(y, expected)


@slow
@each_matrix_unit()
def test_the_gradient_of_a_filter(unit, rng):
    dy, x = normal(rng, bfloat16, 2, 11, 7, 9), normal(rng, bfloat16, 2, 6, 7, 9)
    expected = conv.conv_backward_weight(dy, x, [3, 3], [1, 1], [(1, 1)] * 2, [1, 1], 1)
    gradient = ck.conv_backward_weight(to_device(dy, unit), to_device(x, unit), (11, 6, 3, 3), padding=1, **WIDE)
    assert_close(gradient, expected)


@pytest.mark.parametrize("architecture", ["sm_80"])
def test_nothing_is_narrowed_to_reach_the_unit(unit):
    x, half = (to_device(np.ones((64, 64), dtype), unit) for dtype in (np.float32, np.float16))
    for arguments in (x, x), (x, half), (half, x), (half, ck.copy(x, dtype=bfloat16)), (x, ck.pack_weight(x, "int4")):
        with pytest.raises(ck.InvalidProblemError, match="'schedule' is in"):
            ck.linear(*arguments, config=MMA)


@slow
@each_matrix_unit()
@pytest.mark.parametrize("activations", [None, "int8"])
def test_a_spread_of_candidates(unit, rng, activations):
    x, w = normal(rng, np.float16, 150, 200), normal(rng, np.float32, 140, 200)
    arguments, options = (to_device(x, unit), ck.pack_weight(to_device(w, unit), "int4")), {"activations": activations}
    seen = quantization.packed_values(x, "int8", 32) if activations else x.astype(np.float64)
    plan = ck.plan(ck.linear, *arguments, **options, dtype=np.float32)
    assert plan.config["schedule"] == "mma"
    candidates = [config for config in plan.candidates if config["schedule"] == "mma"]
    for config in candidates[:: len(candidates) // 3]:
        y = ck.linear(*arguments, **options, dtype=np.float32, config=config)
        assert_close(y, seen @ quantization.packed_values(w, "int4").T)


@slow
@each_matrix_unit()
def test_a_transposed_convolution(unit, rng):
    x, w = normal(rng, np.float16, 1, 16, 9, 11), normal(rng, np.float16, 16, 20, 3, 3)
    y = ck.conv_transpose(to_device(x, unit), to_device(w, unit), stride=2, **WIDE)
    expected = np.zeros((1, 20, 19, 23))
    for i, j in np.ndindex(3, 3):
        expected[..., i : i + 18 : 2, j : j + 22 : 2] += np.einsum("nchw,co->nohw", x.astype(np.float64), w[..., i, j])
    assert_close(y, expected)


@slow
@pytest.mark.parametrize("architecture", ["sm_80"])
def test_a_plan_is_carried_over_to_new_sizes(unit, rng):
    w = normal(rng, np.float16, 40, 64)
    for rows in 40, 41, 47, 63, 33:
        x = normal(rng, np.float16, rows, 64)
        arguments = to_device(x, unit), to_device(w, unit)
        assert_close(ck.linear(*arguments, dtype=np.float32), x.astype(np.float64) @ w.T)
    assert ck.plan(ck.linear, *arguments, dtype=np.float32).config["schedule"] == "mma"
