import numpy as np
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.reference import transformer as reference
from clkern.runtime.target import state_of
from tests.support import FLOAT_TYPES, assert_close, one_of_each_schedule, scattered


def inputs(rng, heads=4, kv_heads=2, t=19, s=77, depth=20, batch=()):
    k, v = rng.standard_normal((2, *batch, kv_heads, s, depth), np.float32)
    return rng.standard_normal((*batch, heads, t, depth), np.float32), k, v


def under_each_schedule(queue, arrays, **options):
    arrays = [to_device(array, queue) for array in arrays]
    for config in one_of_each_schedule(ck.plan(ck.attention, *arrays, **options)):
        yield to_host(ck.attention(*arrays, **options, config=config))


def test_equal_scores_average_the_values_seen(queue):
    q, k = np.zeros((4, 2, 1), np.float32), np.zeros((2, 3, 1), np.float32)
    v = np.array([[0, 2, 7], [10, 20, 60]], np.float32)[..., None]
    result = ck.attention(*(to_device(array, queue) for array in (q, k, v)), causal=True)
    assert_close(result, np.array([[1.0, 3], [1, 3], [15, 30], [15, 30]])[..., None])


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    ("heads", "kv_heads", "t", "s", "batch"),
    [(9, 3, 1, 1, ()), (9, 3, 1, 257, ()), (8, 1, 1, 64, (2,)), (3, 3, 2, 65, ()), (6, 2, 97, 97, (2, 2))],
)
def test_shapes(queue, rng, heads, kv_heads, t, s, batch, causal):
    arrays = inputs(rng, heads, kv_heads, t, s, 64, batch)
    result = ck.attention(*(to_device(array, queue) for array in arrays), causal=causal)
    assert_close(result, reference.attention(*arrays, causal))


def test_more_queries_than_keys_and_broadcast_batches(queue, rng):
    q, (_, k, v) = rng.standard_normal((3, 4, 19, 20), np.float32), inputs(rng, s=5, batch=(2, 1))
    result = ck.attention(*(to_device(array, queue) for array in (q, k, v)), scale=-2)
    assert_close(result, reference.attention(q, k, v, scale=-2))


@pytest.mark.parametrize("t", [1, 19])
@pytest.mark.parametrize("dtype", FLOAT_TYPES[1:])
def test_types(queue, rng, dtype, t):
    arrays = [array.astype(dtype) for array in inputs(rng, t=t)]
    result = ck.attention(*(to_device(array, queue) for array in arrays), causal=True)
    assert result.dtype == dtype
    assert_close(result, reference.attention(*arrays, causal=True))


@pytest.mark.parametrize("t", [1, 19])
def test_views(queue, rng, t):
    arrays = inputs(rng, t=t, depth=11, batch=(2,))
    out = scattered(queue, np.zeros_like(arrays[0]), rng)
    assert ck.attention(*(scattered(queue, array, rng) for array in arrays), causal=True, out=out) is out
    assert_close(out, reference.attention(*arrays, causal=True))


@pytest.mark.parametrize("device", ["queue", "gpu_queue"])
def test_a_growing_cache_builds_one_program_and_its_rest_is_unread(request, rng, device):
    queue = request.getfixturevalue(device)
    q, k, v = inputs(rng, 6, 2, 1, 600, 64)
    filled, counts = np.stack([k, v]).astype(np.float16), set()
    for s in [1, 2, 3, 31, 32, 33, 64, 65, 200, 600]:
        cache = to_device(np.where(np.arange(600)[:, None] < s, filled, np.float16("nan")), queue)
        result = ck.attention(to_device(q, queue), cache[0, :, :s], cache[1, :, :s], causal=True)
        assert_close(result, reference.attention(q, *filled[:, :, :s]))
        counts.add(len(state_of(queue).target.kernels))
    assert len(counts) == 1


@pytest.mark.parametrize("t", [1, 19])
def test_lengths_end_each_sequence(queue, rng, t):
    q, k, v = inputs(rng, t=t, batch=(5,))
    lengths, expected = np.array([40, 0, 2**40, 7, -3]), np.zeros_like(q)
    for n, length in enumerate(lengths.clip(0, 77)):
        if seeing := min(t, length):
            expected[n, :, -seeing:] = reference.attention(q[n, :, -seeing:], k[n, :, :length], v[n, :, :length], True)
        k[n, :, length:] = v[n, :, length:] = np.nan
    for result in under_each_schedule(queue, (q, k, v), causal=True, lengths=to_device(lengths, queue)):
        assert_close(result, expected)


def test_later_keys_and_values_cannot_reach_earlier_queries(queue, rng):
    q, k, v = inputs(rng)
    expected = reference.attention(q, k, v, causal=True)
    k[:, -4], v[:, -4], expected[:, -4:] = np.nan, np.inf, np.nan
    for result in under_each_schedule(queue, (q, k, v), causal=True):
        assert_close(result, expected)


@pytest.mark.parametrize("direction", [1, -1])
def test_scores_far_past_the_range_of_exp(queue, rng, direction):
    q, k, v = (np.round(array) for array in inputs(rng))  # so the scores are exact
    q[..., 0], k[..., 0] = 1, direction * 200 * (np.arange(77) // 10) - 1e4
    for result in under_each_schedule(queue, (q, k, v), scale=1):
        assert_close(result, reference.attention(q, k, v, scale=1))


def test_keys_whose_score_is_minus_infinity_weigh_nothing(queue, rng):
    q, k, v = inputs(rng)
    q[..., 0], k[:, :70, 0] = 1, -np.inf
    for result in under_each_schedule(queue, (q, k, v)):
        assert_close(result, reference.attention(q, k[:, 70:], v[:, 70:]))


def test_a_long_cache_keeps_its_accuracy(queue, rng):
    q, k, v = inputs(rng, s=40_000)
    for result in under_each_schedule(queue, (q, k, v + 1)):
        assert_close(result, reference.attention(q, k, v + 1))


def test_the_workspace_does_not_grow_with_the_keys(gpu_queue, rng):
    plans = (ck.plan(ck.attention, *(to_device(a, gpu_queue) for a in inputs(rng, s=s))) for s in (50, 5000))
    assert len({plan.workspace_bytes for plan in plans}) == 1


@pytest.mark.parametrize("sizes", [{"t": 0}, {"t": 0, "s": 0}, {"depth": 0}, {"batch": (0,)}, {"heads": 0}])
def test_empty(queue, gpu_queue, rng, sizes):
    arrays = inputs(rng, **sizes)
    for each in queue, gpu_queue:
        assert ck.attention(*(to_device(array, each) for array in arrays), causal=True).shape == arrays[0].shape


@pytest.mark.parametrize(
    ("q", "k", "v", "options", "message"),
    [
        ((3, 8), (5, 8), (5, 8), {}, r"q has shape \(3, 8\)"),
        ((2, 3, 8), (2, 5, 4), (2, 5, 4), {}, r"expected \[..., Hkv, S, 8\]"),
        ((2, 3, 8), (2, 5, 8), (2, 6, 8), {}, r"v has shape \(2, 6, 8\)"),
        ((4, 3, 8), (3, 5, 8), (3, 5, 8), {}, "divides the 4 heads"),
        ((4, 3, 8), (0, 5, 8), (0, 5, 8), {}, "k has 0 heads"),
        ((2, 6, 8), (2, 5, 8), (2, 5, 8), {"causal": True}, "T may not exceed S"),
        ((2, 6, 8), (2, 0, 8), (2, 0, 8), {}, "at least one key"),
        ((2, 2, 3, 8), (3, 2, 5, 8), (3, 2, 5, 8), {}, "do not broadcast"),
        ((2, 3, 8), (2, 5, 8), (2, 5, 8), {"scale": float("inf")}, "scale is inf"),
        ((2, 3, 8), (2, 5, 8), (2, 5, 8), {"scale": "1"}, "scale is '1'"),
    ],
)
def test_bad_input(queue, q, k, v, options, message):
    with pytest.raises(ck.InvalidProblemError, match=message):
        ck.attention(*(to_device(np.zeros(shape, np.float32), queue) for shape in (q, k, v)), **options)


def test_refuses_integers_host_arrays_and_an_out_that_is_an_input(queue):
    x = to_device(np.zeros((2, 4, 8), np.float32), queue)
    with pytest.raises(ck.InvalidProblemError, match="dtype of v is"):
        ck.attention(x, x, x.view(np.int32))
    with pytest.raises(TypeError, match="to_device"):
        ck.attention(x, np.zeros((2, 4, 8), np.float32), x)
    with pytest.raises(ck.InvalidProblemError, match="overlaps"):
        ck.attention(x, x, x, out=x)
