"""Which GEMVs, norms and small kernels share a launch on a GPU, and that those that must not stay apart."""

import numpy as np
import pyopencl.array as cla
import pytest

import clkern as ck
from clkern import to_device, to_host
from tests.ops.test_checkpoints import ZERO_POINTS, imported, made, product, random_checkpoint
from tests.support import GPU_FACTS, assert_close, bfloat16, queue_as, scattered

K = 40


def siblings(x, w, v):
    h = ck.rms_norm(x)
    return h, ck.linear(h, w), ck.linear(h, v[:7])


def reshaped(x, w, v):
    return [ck.linear(ck.rms_norm(x.reshape(3, 1, K)).reshape(3, K), w)]


def in_place_norm(x, w, v):
    return ck.rms_norm(x, out=x), ck.linear(x, w), ck.linear(x, v)


def over_the_norms_input(x, w, v):
    return [ck.linear(ck.rms_norm(x), w, out=x)]


def norm_in_the_epilogue(x, w, v):
    return [ck.linear(h := ck.rms_norm(x), w, epilogue="y + h", operands={"h": h})]


def rows_overwritten_between(x, w, v):
    return ck.linear(x, w), ck.copy(v[:3], out=x), ck.linear(x, v)


def result_read_between(x, w, v):
    second = ck.copy(x)
    return ck.linear(x, w), ck.softmax(second, out=v[:3]), ck.linear(x, w, out=second)


def other_columns_in_the_epilogue(x, w, v):
    return (first := ck.linear(x, w)), ck.linear(x, v, epilogue="y + a", operands={"a": first[:, ::-1]})


def one_column_in_the_epilogue(x, w, v):
    return (first := ck.linear(x, w[:1])), ck.linear(x, v, epilogue="y + a", operands={"a": first})


def overwritten_by_its_sibling(x, w, v):
    return [ck.linear(x, v, epilogue="silu(a) * y", operands={"a": (gate := ck.linear(x, w))}, out=gate)]


def two_expressions_through_16_bits(x, w, v):
    y = ck.linear(x, w, dtype="float16")
    low = ck.elementwise("float32(a) * 1024 % 1 + index(1)", {"a": y})
    return y, low, ck.elementwise("a + s", {"a": low, "s": 2.0}, out=low)


def pinned_config(x, w, v):
    return [ck.linear(ck.rms_norm(x), w, config={"schedule": "thin"})]


def norm_over_all_rows(x, w, v):
    return [ck.linear(ck.rms_norm(x, axis=0), w)]


def many_rows(x, w, v):
    return ck.linear(w, w), ck.linear(w, v)


def small_kernels(x, w, v):
    """Each reads what other work-items wrote just before, and of the equal indices the last wins."""
    rotated = ck.rope(ck.copy(v[::-1]), 5)
    ck.put_along_axis(w, ck.elementwise("index(0) // 2", shape=(K, 1), queue=x.queue), rotated, axis=0)
    return [w]


# The calls, and the launches that remain of them.
PROGRAMS = {
    siblings: 1,
    reshaped: 1,
    in_place_norm: 2,
    over_the_norms_input: 2,
    norm_in_the_epilogue: 2,
    rows_overwritten_between: 3,
    result_read_between: 4,
    other_columns_in_the_epilogue: 2,
    one_column_in_the_epilogue: 2,
    overwritten_by_its_sibling: 1,
    two_expressions_through_16_bits: 1,
    pinned_config: 2,
    norm_over_all_rows: 2,
    many_rows: 2,
    small_kernels: 1,
}


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
def test_a_replay_equals_the_plain_calls(gpu_queue, rng, program):
    inputs = [rng.standard_normal((rows, K), np.float32) for rows in (3, K, K)]
    arrays, others = ([to_device(array, gpu_queue) for array in inputs] for _ in range(2))
    with ck.capture(gpu_queue) as graph:
        results = program(*arrays)
    for got, wanted in zip([*results, *arrays], [*program(*others), *others], strict=True):
        assert_close(got, to_host(wanted))
    assert graph.launches == PROGRAMS[program]


def normalised(x, eps):
    x = x.astype(np.float64)
    with np.errstate(invalid="ignore"):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps)


def test_the_norm_survives_overflow_and_underflow(gpu_queue, rng):
    x, w = rng.standard_normal((6, 37), np.float32), rng.standard_normal((9, 37), np.float32)
    x *= np.array([[1], [1e25], [1e-25], [0], [1], [1]], np.float32)
    x[4, 5], x[5, 6] = np.inf, np.nan
    rows, weight = scattered(gpu_queue, x, rng), to_device(w, gpu_queue)
    with ck.capture(gpu_queue) as graph:
        y = ck.linear(h := ck.rms_norm(rows, eps=0), weight)
    assert graph.launches == 1
    assert_close(h, normalised(x, 0))
    assert_close(y, normalised(x, 0) @ w.T)


@pytest.mark.parametrize(
    ("dtype", "activations", "k", "formats"),
    [
        (np.float16, "int8", 4200, [("int4", 32), ("int8", 128)]),  # in several chunks, of which the last is short
        pytest.param(
            bfloat16, "int8", 1150, [("int8", None), ("int8", 6), ("float8_e4m3fn", None)], marks=pytest.mark.slow
        ),
        (np.float16, None, 70, [("int4", 32), ("float16", None)]),
    ],
)
def test_weights_of_different_formats(gpu_queue, rng, dtype, activations, k, formats):
    x, gain = (rng.standard_normal(shape).astype(dtype) for shape in ((5, k), k))
    rows, scale = to_device(x, gpu_queue), to_device(gain, gpu_queue)
    weights = [
        ck.pack_weight(to_device(rng.standard_normal((20 + 9 * n, k), np.float32), gpu_queue), name, group_size=group)
        for n, (name, group) in enumerate(formats)
    ]
    with ck.capture(gpu_queue) as graph:
        h = ck.rms_norm(rows, scale)
        results = [ck.linear(h, weight, activations=activations, dtype="float32") for weight in weights]
    assert graph.launches == 1
    assert_close(h, normalised(x, 1e-6) * gain.astype(np.float64))
    for y, weight in zip(results, weights, strict=True):
        apart = {"schedule": "thin", "quantize": "before"}
        assert_close(y, to_host(ck.linear(h, weight, activations=activations, dtype="float32", config=apart)))


@pytest.mark.parametrize("activations", [None, "int8"])
def test_weights_in_act_order(gpu_queue, rng, activations):
    checkpoints, weights = zip(*(made(gpu_queue, rng, ZERO_POINTS[0]) for _ in range(2)), strict=True)
    x, gain = (rng.standard_normal(shape, np.float32) for shape in ((2, weights[0].shape[1]), weights[0].shape[1]))
    rows, scale = to_device(x, gpu_queue), to_device(gain, gpu_queue)
    with ck.capture(gpu_queue) as graph:
        h = ck.rms_norm(rows, scale)
        results = [ck.linear(h, weight, activations=activations) for weight in weights]
    assert graph.launches == 1
    assert_close(h, normalised(x, 1e-6) * gain)
    for y, checkpoint in zip(results, checkpoints, strict=True):
        assert checkpoint.g_idx is not None
        assert_close(y, product(to_host(h), checkpoint, activations))


def test_a_plain_call_quantizes_in_its_own_launch(gpu_queue, rng):
    x, w = (to_device(rng.standard_normal((rows, 64), np.float32), gpu_queue) for rows in (2, 16))
    assert ck.plan(ck.linear, x, ck.pack_weight(w, "int4"), activations="int8").source.count("kernel __attr") == 1


def test_k_quants_side_by_side_as_nvidia_unpacks_them(queue, rng):
    nvidia = queue_as(queue, **{**GPU_FACTS, "vendor": "nvidia"})
    checkpoints = [random_checkpoint(layout, 9, 256, rng) for layout in ("gguf_q5_k", "gguf_q6_k", "gguf_q2_k")]
    weights, x = [imported(nvidia, each) for each in checkpoints], rng.standard_normal((1, 256), np.float32)
    rows = to_device(x, nvidia)
    with ck.capture(nvidia) as graph:
        results = [ck.linear(rows, weight) for weight in weights]
    assert graph.launches == 1
    for y, checkpoint in zip(results, checkpoints, strict=True):
        assert_close(y, product(x, checkpoint, None))


def test_large_kernels_keep_their_own_launches(gpu_queue):
    x = cla.zeros(gpu_queue, (512, 512), np.float32)
    with ck.capture(gpu_queue) as graph:
        ck.rope(x, out=x), ck.rope(x, out=x)
    assert graph.launches == 2


def test_siblings_are_tuned_together(gpu_queue, rng, tuning_dir):
    inputs = [rng.standard_normal((rows, K), np.float32) for rows in (3, K, K)]
    arrays = [to_device(array, gpu_queue) for array in inputs]
    with ck.autotune(budget_s=0.5), ck.capture(gpu_queue):
        _, y, _ = siblings(*arrays)
    assert_close(y, normalised(inputs[0], 1e-6) @ inputs[1].T)
    assert "gemm_siblings" in next(tuning_dir.glob("*.json")).read_text()
