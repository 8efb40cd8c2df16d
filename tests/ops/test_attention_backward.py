import numpy as np
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.reference import transformer as reference
from tests.ops.attention_inputs import MASK_SHAPES, backward_arguments, inputs, moved, sparse_bias
from tests.support import FLOAT_TYPES, assert_close, one_of_each_schedule, scattered


def check(queue, host, expected=None, *, configs=None, **options):
    """Runs each schedule into arrays of NaN, so that an element left unwritten shows."""
    expected = expected or reference.attention_backward(*host[:4], **options)
    arrays, keywords = [to_device(array, queue) for array in host], moved(queue, options)
    likes = [*host[1:4], options.get("mask")][: len(expected)]
    for config in configs or one_of_each_schedule(ck.plan(ck.attention_backward, *arrays, **keywords)):
        out = tuple(to_device(np.full_like(like, np.nan), queue) for like in likes)
        ck.attention_backward(*arrays, **keywords, out=out, config=config)
        for gradient, right in zip(out, expected, strict=True):
            assert_close(gradient, right)


def test_the_reference_agrees_with_finite_differences(rng):
    q, (k, v), mask = rng.standard_normal((2, 4, 3, 5)), rng.standard_normal((2, 1, 2, 6, 5)), sparse_bias(rng, 4, 1, 6)
    point, dy = [q, k, v[..., :2], mask.astype(np.float64)], rng.standard_normal((2, 4, 3, 2))
    options = {"causal": True, "scale": 0.7, "window": 4, "lengths": np.array([6, 2])}

    def loss(n, change):
        *arrays, mask = (array + change if i == n else array for i, array in enumerate(point))
        return (reference.attention(*arrays, mask=mask, **options) * dy).sum()

    for n, gradient in enumerate(
        reference.attention_backward(dy, *point[:3], mask=point[3], mask_grad=True, **options)
    ):
        change = 1e-6 * rng.standard_normal(point[n].shape)
        assert (gradient * change).sum() == pytest.approx((loss(n, change) - loss(n, -change)) / 2, rel=1e-6)


@pytest.mark.parametrize(("causal", "window"), [(False, 30), (True, 45), (False, 10**9)])
def test_every_option_with_keys_that_the_batch_shares(queue, rng, causal, window):
    q, (_, k, v) = inputs(rng, t=70, batch=(3,))[0], inputs(rng, s=150, value_depth=11)
    options = {"causal": causal, "window": window, "scale": 0.3, "lengths": np.array([150, 139, 25])}
    options["mask"] = sparse_bias(rng, 3, 1, 70, 150)
    check(queue, backward_arguments(rng, q, k, v, **options), **options, mask_grad=True)


def test_what_is_hidden_has_no_effect_and_gets_zeros(queue, rng):
    q, k, v = inputs(rng, batch=(2,))
    is_query, is_key = np.arange(19)[:, None] < 15, (np.arange(77) % 20 < 17) & (np.arange(77) < 50)
    mask = is_query & is_key
    dy, *_ = host = backward_arguments(rng, q, k, v, mask=mask)
    expected = reference.attention_backward(dy, q, k, v, mask=mask)
    q[:, :, 15:] = dy[:, :, 15:] = k[:, :, ~is_key] = v[:, :, ~is_key] = np.nan
    check(queue, host, expected, mask=mask)


def test_a_head_whose_scores_are_all_minus_infinity_gets_zeros(queue, rng):
    q, k, v = inputs(rng, batch=(2,))
    k, mask = np.abs(k), np.ones((19, 77), bool)
    others = np.arange(4)[:, None, None] != 1
    host = backward_arguments(rng, q, k, v, mask=others)
    expected = reference.attention_backward(*host[:4], mask=others)
    q[:, 1, :, 0] = -np.inf
    check(queue, host, expected, mask=mask)


def test_from_the_forward_pass_with_the_same_bits_on_every_run(queue, rng):
    q, k, v = inputs(rng, 3, 1, 200, 200, 64)
    dy = rng.standard_normal(q.shape, np.float32)
    arrays = [to_device(array, queue) for array in (dy, q, k, v)]
    arrays += ck.attention(*arrays[1:], causal=True, return_stats=True)
    first, second = (ck.attention_backward(*arrays, causal=True) for _ in range(2))
    for a, b, right in zip(first, second, reference.attention_backward(dy, q, k, v, causal=True), strict=True):
        assert_close(a, right)
        assert np.array_equal(to_host(a), to_host(b))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", FLOAT_TYPES[1:])
def test_types(queue, rng, dtype):
    check(queue, backward_arguments(rng, *(array.astype(dtype) for array in inputs(rng)), causal=True), causal=True)


@pytest.mark.slow
def test_views_and_queries_that_the_batch_shares(queue, gpu_queue, rng):
    q, (_, k, v) = inputs(rng, batch=(2, 1))[0], inputs(rng, batch=(2, 3))
    host = backward_arguments(rng, q, k, v)
    for each in queue, gpu_queue:
        out = tuple(scattered(each, np.zeros_like(array), rng) for array in (q, k, v))
        ck.attention_backward(*(scattered(each, array, rng) for array in host), out=out)
        for gradient, right in zip(out, reference.attention_backward(*host[:4]), strict=True):
            assert_close(gradient, right)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [shape for shape in MASK_SHAPES if shape[-1:] == (77,)], ids=str)
def test_the_gradient_of_a_mask_has_its_shape(queue, rng, shape):
    mask = sparse_bias(rng, *shape)
    check(queue, backward_arguments(rng, *inputs(rng, batch=(2,)), mask=mask), mask=mask, mask_grad=True)


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [{"t": 0}, {"heads": 0}, {"batch": (0,)}, {"value_depth": 0}], ids=str)
def test_an_empty_result_gives_zeros(queue, rng, sizes):
    q, (_, k, v) = inputs(rng, **sizes)[0], inputs(rng, **{**sizes, "batch": ()})
    shape = (*q.shape[:-1], v.shape[-1])
    host = np.zeros(shape, np.float32), q, k, v, np.zeros(shape, np.float32), np.zeros(shape[:-1], np.float32)
    check(queue, host, [np.zeros_like(array) for array in (q, k, v)])


@pytest.mark.slow
def test_the_workspace_grows_no_faster_than_the_arrays(queue, gpu_queue):
    def workspace(queue, size):
        x, lse = to_device(np.zeros((2, size, 4), np.float16), queue), to_device(np.zeros((2, size), np.float32), queue)
        return ck.plan(ck.attention_backward, x, x, x, x, x, lse, causal=True).workspace_bytes

    for each in queue, gpu_queue:
        assert 0 < workspace(each, 100_000) <= 10 * workspace(each, 10_000)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dy": np.zeros((4, 19, 3), np.float32)}, r"dy has shape \(4, 19, 3\); expected \(4, 19, 20\)"),
        ({"y": np.zeros((19, 20), np.float32)}, r"y has shape \(19, 20\)"),
        ({"lse": np.zeros((4, 19, 1), np.float32)}, r"lse has shape \(4, 19, 1\); expected \(4, 19\)"),
        ({"lse": np.zeros((4, 19), np.float16)}, "dtype of lse is 'float16'"),
        ({"mask_grad": True}, "mask_grad needs a float mask, but mask is None"),
        ({"mask_grad": True, "mask": np.ones(77, bool)}, "mask_grad needs a float mask, but mask is bool"),
        ({"window": -1}, "window is -1"),
    ],
)
def test_bad_input(queue, rng, changes, message):
    arguments = dict(zip(["dy", "q", "k", "v", "y", "lse"], backward_arguments(rng, *inputs(rng)), strict=True))
    with pytest.raises(ck.InvalidProblemError, match=message):
        ck.attention_backward(**moved(queue, arguments | changes))


@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float64, marks=pytest.mark.slow)])
def test_rows_whose_lse_is_too_large_to_hold_their_total(queue, rng, dtype):
    """The scores are whole numbers, so a fill either leaves them exact or swallows them whole."""
    q, k, v = (np.round(array).astype(dtype) for array in inputs(rng, heads=2, kv_heads=1, depth=6))
    mask = sparse_bias(rng, 2, 19, 77).round().astype(dtype)
    level = mask.copy()  # a softmax ignores what is added to a whole row
    for row, fill in enumerate([-1e4, 1e6, -1e9, -1e30, np.finfo(dtype).min], 3):
        is_swallowed = dtype(fill) + dtype(30) == fill
        mask[1, row] += fill
        level[1, row] -= is_swallowed * (q[1, row] @ k[0].T + np.nan_to_num(level[1, row], neginf=0))
    options = {"scale": 1.0, "lengths": np.array(70), "causal": True}
    host = backward_arguments(rng, q, k, v, mask=level, **options)
    expected = reference.attention_backward(*host[:4], mask=level, mask_grad=True, **options)
    arrays = [to_device(array, queue) for array in (q, k, v)]
    y, lse = map(to_host, ck.attention(*arrays, **moved(queue, {**options, "mask": mask}), return_stats=True))
    assert_close(y, host[4])
    check(queue, (*host[:4], y, lse), expected, mask=mask, mask_grad=True, **options)


def test_six_equal_keys_of_a_huge_score_share_the_gradient(queue, gpu_queue):
    for each in queue, gpu_queue:
        q, k = (to_device(np.full((1, n, 4), 2.0**15, np.float32), each) for n in (1, 6))
        y, lse = ck.attention(q, k, k, return_stats=True)
        assert_close(
            ck.attention_backward(ck.elementwise("1 + 0 * y", {"y": y}), q, k, k, y, lse)[2], np.full((1, 6, 4), 1 / 6)
        )
