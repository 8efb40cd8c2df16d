"""`softcap`, `sinks` and an 8-bit cache, on each schedule."""

import ml_dtypes
import numpy as np
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.reference import transformer as reference
from tests.ops.attention_inputs import backward_arguments, inputs, moved, sparse_bias
from tests.support import assert_close, each_matrix_unit, one_of_each_schedule, queue_with_stand_in, scattered

slow = pytest.mark.slow
SINKS = np.float32([2, -np.inf, -1, 6])


@pytest.fixture(params=["thin", "registers", "direct", "staged"])
def attend(request):
    """Runs one schedule on NumPy arrays, and gives `(y, lse)`. `place` moves each array to the device."""
    queue = request.getfixturevalue("cpu_queue" if request.param in ("thin", "registers") else "gpu_queue")

    def run(arrays, options, splits=1, place=lambda queue, array: to_device(array, queue)):
        keywords = {key: place(queue, x) if isinstance(x, np.ndarray) else x for key, x in options.items()}
        config = {"schedule": request.param, "splits": splits}
        return ck.attention(*(place(queue, array) for array in arrays), **keywords, return_stats=True, config=config)

    return run


def assert_all_close(results, expected):
    for result, right in zip(results, expected, strict=True):
        assert_close(result, right)


def quantized(array, dtype=np.int8):
    """Codes and scales, whose sizes differ from row to row."""
    scales = np.abs(array).max(axis=-1, keepdims=True) / 127
    return np.round(array / scales).astype(dtype), scales


def check_gradients(queue, host, expected, **options):
    arrays, keywords = [to_device(array, queue) for array in host], moved(queue, options)
    for config in one_of_each_schedule(ck.plan(ck.attention_backward, *arrays, **keywords)):
        assert_all_close(ck.attention_backward(*arrays, **keywords, config=config), expected)


def test_the_reference_by_hand():
    q, k, v = np.ones((1, 1, 1)), np.int8([[[6], [-2]]]), np.int8([[[1], [3]]])
    scales = {"k_scale": np.array([[[0.5], [1]]]), "v_scale": np.array([[[10], [2]]])}
    y, lse = reference.attention(q, k, v, softcap=2, sinks=np.ones(1), mask=np.arange(2.0), **scales, return_stats=True)
    first, second, sink = np.exp([2 * np.tanh(1.5), 2 * np.tanh(-1) + 1, 1])
    assert y.item() == pytest.approx((10 * first + 6 * second) / (first + second + sink))
    assert lse.item() == pytest.approx(np.log(first + second + sink))


def test_the_reference_agrees_with_finite_differences(rng):
    point = [array.astype(np.float64) for array in (*inputs(rng, t=3, s=6, depth=5), sparse_bias(rng, 4, 1, 6))]
    dy, options = rng.standard_normal((4, 3, 5)), {"causal": True, "softcap": 0.8, "sinks": SINKS}

    def loss(n, change):
        *arrays, mask = (array + change if i == n else array for i, array in enumerate(point))
        return (reference.attention(*arrays, mask=mask, **options) * dy).sum()

    gradients = reference.attention_backward(dy, *point[:3], mask=point[3], mask_grad=True, **options)
    for n, gradient in enumerate(gradients):
        change = 1e-6 * rng.standard_normal(point[n].shape)
        assert (gradient * change).sum() == pytest.approx((loss(n, change) - loss(n, -change)) / 2, rel=1e-6)


def test_decoding_counts_a_sink_once_however_the_keys_are_split(attend, rng):
    q, k, v = inputs(rng, t=1, s=301, depth=32)
    (k, k_scale), (v, v_scale) = quantized(k), quantized(v)
    options = {"causal": True, "sinks": SINKS, "k_scale": k_scale, "v_scale": v_scale}
    for splits, softcap in (1, 1.5), (4, 50), (64, 1e-3):
        expected = reference.attention(q, k, v, **options, softcap=softcap, return_stats=True)
        assert_all_close(attend((q, k, v), {**options, "softcap": softcap}, splits), expected)


@pytest.mark.parametrize(
    ("k_type", "v_type", "scale_type"),
    [(np.int8, ml_dtypes.float8_e4m3fn, np.float32), pytest.param(ml_dtypes.float8_e5m2, np.int8, "f2", marks=slow)],
)
def test_every_option_on_views_hides_what_is_not_finite(attend, rng, k_type, v_type, scale_type):
    q, k, v = inputs(rng, s=170, value_depth=11, batch=(3,))
    (k, k_scale), (v, v_scale) = quantized(k, k_type), quantized(v, v_type)
    mask = sparse_bias(rng, 4, 19, 170)
    mask[:, 3] = -np.inf
    options = {"mask": mask, "lengths": np.int32([170, 131, 0]), "window": 140, "causal": True, "softcap": 2}
    options |= {"sinks": SINKS, "k_scale": k_scale.astype(scale_type), "v_scale": v_scale.astype(scale_type)}
    expected = reference.attention(q, k, v, **options, return_stats=True)
    for scales in options["k_scale"], options["v_scale"]:
        scales[..., 30:100, :] = scales[1, :, 131:] = scales[2] = np.nan
    assert_all_close(attend((q, k, v), options, 2, lambda queue, array: scattered(queue, array, rng)), expected)


@slow
def test_only_the_values_are_quantized_and_the_batch_shares_them(attend, rng):
    q, (_, k, v) = inputs(rng, batch=(2,))[0].astype(np.float64), inputs(rng)
    v, v_scale = quantized(v)
    options = {"v_scale": v_scale, "softcap": 3, "sinks": SINKS.astype(np.float16)}
    assert_all_close(attend((q, k, v), options), reference.attention(q, k, v, **options, return_stats=True))


def test_a_cache_that_quantize_fills_grows_from_one_token(queue, rng):
    q, k, _ = inputs(rng, t=1, s=3)
    codes, scales = to_device(np.zeros((2, 8, 20), np.int8), queue), to_device(np.zeros((2, 8, 1), np.float32), queue)
    for end in 1, 2, 3:
        new = np.s_[:, end - 1 : end]
        ck.quantize(to_device(k[new].copy(), queue), "int8", out=(codes[new], scales[new]))
        cache, scale, floats = codes[:, :end], scales[:, :end], (to_host(codes) * to_host(scales))[:, :end]
        y = ck.attention(to_device(q, queue), cache, cache, k_scale=scale, v_scale=scale)
        assert_close(y, reference.attention(q, floats, floats))


@each_matrix_unit("mma.sync")
def test_a_matrix_unit_caps_scores_and_counts_sinks(queue, rng, architecture):
    queue, arrays = queue_with_stand_in(queue, architecture), [a.astype(np.float16) for a in inputs(rng, t=37)]
    options, config = {"causal": True, "softcap": 1.5, "sinks": SINKS}, {"schedule": "mma", "splits": 2}
    q, k, v = (to_device(array, queue) for array in arrays)
    results = ck.attention(q, k, v, **moved(queue, options), return_stats=True, config=config)
    assert_all_close(results, reference.attention(*arrays, **options, return_stats=True))

    codes, scales = (to_device(array, queue) for array in quantized(arrays[1]))
    assert ck.plan(ck.attention, q, codes, codes, k_scale=scales, v_scale=scales).config["schedule"] == "staged"


def test_gradients_with_every_option_hide_what_is_not_finite(queue, rng):
    q, k, v = inputs(rng, t=70, s=150, value_depth=11, batch=(2,))
    mask = sparse_bias(rng, 2, 1, 70, 150)
    mask[..., 3, :] = -np.inf
    options = {"mask": mask, "lengths": np.array([150, 139]), "window": 120, "causal": True}
    options |= {"softcap": 1.5, "sinks": SINKS}
    host = backward_arguments(rng, q, k, v, **options)
    expected = reference.attention_backward(*host[:4], **options, mask_grad=True)
    host[0][..., 3, :] = q[..., 3, :] = k[..., 30:100, :] = v[..., 30:100, :] = np.nan
    check_gradients(queue, host, expected, **options, mask_grad=True)


def test_gradients_count_the_sink_of_a_row_that_a_large_bias_covers(queue, rng):
    """float32 rounds every score to the bias, and so does `lse`. The sink is one more score of that size."""
    q, k, v = inputs(rng, s=7)
    options = {"mask": np.full(7, -1e9, np.float32), "sinks": np.full(4, -1e9, np.float32), "scale": 1e-9}
    host = backward_arguments(rng, q, k, v, **options)
    check_gradients(queue, host, reference.attention_backward(*host[:4], **options), **options)


@slow
def test_gradients_with_a_cap_and_no_mask(queue, rng):
    host = backward_arguments(rng, *inputs(rng), softcap=0.7)
    check_gradients(queue, host, reference.attention_backward(*host[:4], softcap=0.7), softcap=0.7)


@pytest.mark.parametrize(
    ("dtype", "options", "message"),
    [
        *(("f4", {"softcap": bad}, "softcap is") for bad in (0, -1.0, np.inf, np.nan, True, "30")),
        ("f4", {"sinks": np.ones(2, "f4")}, r"sinks has shape \(2,\); expected \(4,\)"),
        ("f4", {"sinks": np.ones(4, "i4")}, "dtype of sinks is 'int32'"),
        ("f4", {"k_scale": np.ones((2, 5, 1), "f4")}, "k_scale is given, but k is float32"),
        ("i1", {"k_scale": np.ones((2, 5, 1), "f4")}, "dtype of v is 'int8', which needs v_scale"),
        ("i1", {"k_scale": np.ones((2, 5, 2), "f4")}, r"k_scale has shape \(2, 5, 2\); expected \(2, 5, 1\)"),
    ],
)
def test_errors_name_the_option(queue, dtype, options, message):
    q, cache = to_device(np.ones((4, 3, 8), "f4"), queue), to_device(np.ones((2, 5, 8), dtype), queue)
    with pytest.raises(ck.InvalidProblemError, match=message):
        ck.attention(q, cache, cache, **moved(queue, options))
