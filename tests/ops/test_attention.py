import numpy as np
import pytest

import clkern as ck
from clkern import to_device
from clkern.reference import transformer as reference
from clkern.runtime.target import state_of
from tests.ops.attention_inputs import MASK_SHAPES, inputs, moved, sparse_bias
from tests.support import FLOAT_TYPES, assert_close, one_of_each_schedule, scattered


def under_each_schedule(queue, arrays, **options):
    arrays, options = [to_device(array, queue) for array in arrays], moved(queue, options)
    for config in one_of_each_schedule(ck.plan(ck.attention, *arrays, **options)):
        yield ck.attention(*arrays, **options, config=config)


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
    for result in under_each_schedule(queue, (q, k, v), causal=True, lengths=lengths, out_of_range="ignore"):
        assert_close(result, expected)


def test_a_window_by_hand(queue):
    q, k = np.zeros((1, 3, 1), np.float32), np.zeros((1, 4, 1), np.float32)
    arrays = [to_device(array, queue) for array in (q, k, np.array([[[1], [3], [5], [19]]], np.float32))]
    y, lse = ck.attention(*arrays, causal=True, window=2, return_stats=True)
    assert_close(y, [[[2.0], [4], [12]]])
    assert_close(lse, np.log([[2, 2, 2]]))
    assert_close(ck.attention(*arrays, window=2, return_stats=True)[0], [[[7.0], [9], [12]]])


@pytest.mark.parametrize(("causal", "window"), [(False, 30), (True, 1), (True, 45), (False, 10**9)])
def test_a_mask_lengths_and_a_window_together(queue, rng, causal, window):
    q, k, v = inputs(rng, t=40, s=150, value_depth=11, batch=(4,))
    options = {"mask": sparse_bias(rng, 4, 1, 40, 150), "lengths": np.array([150, 139, 25, 0]), "window": window}
    expected = reference.attention(q, k, v, causal, **options, return_stats=True)
    assert np.isneginf(expected[1]).any()
    for y, lse in under_each_schedule(queue, (q, k, v), causal=causal, **options, return_stats=True):
        assert_close(y, expected[0])
        assert_close(lse, expected[1])


def test_keys_behind_a_padding_mask_cannot_reach_any_query(queue, rng):
    q, k, v = inputs(rng, s=150, batch=(4,))
    key = np.arange(150)
    mask = np.stack([key < 37, key > 100, key % 70 < 3, key < 0])[:, None, None]
    expected = reference.attention(q, k, v, mask=mask)
    k, v = (np.where(mask.swapaxes(-1, -2), array, np.float32(wild)) for array, wild in ((k, "nan"), (v, "inf")))
    for result in under_each_schedule(queue, (q, k, v), mask=mask):
        assert_close(result, expected)
        assert not ck.to_host(result)[3].any()


@pytest.mark.slow
@pytest.mark.parametrize("shape", MASK_SHAPES, ids=str)
def test_masks_of_every_shape_as_views(queue, rng, shape):
    arrays = inputs(rng, batch=(2,))
    mask = sparse_bias(rng, *shape).astype(np.float16) if len(shape) % 2 else rng.random(shape) < 0.7
    for result in under_each_schedule(queue, arrays, mask=scattered(queue, mask, rng)):
        assert_close(result, reference.attention(*arrays, mask=mask))


def test_a_head_whose_scores_are_all_minus_infinity_gives_zeros(queue, rng):
    q, k, v = inputs(rng)
    expected = reference.attention(q, k := np.abs(k), v)
    q[1, :, 0], expected[1] = -np.inf, 0
    for result in under_each_schedule(queue, (q, k, v)):
        assert_close(result, expected)


def test_keys_of_96_and_values_of_64_give_a_result_of_64(queue, rng):
    arrays = inputs(rng, depth=96, value_depth=64)
    result = ck.attention(*(to_device(array, queue) for array in arrays))
    assert result.shape == (4, 19, 64)
    assert_close(result, reference.attention(*arrays))


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [{"depth": 0, "value_depth": 5}, {"value_depth": 0}, {"s": 0}], ids=str)
def test_results_that_are_not_empty_from_arrays_that_are(queue, gpu_queue, rng, sizes):
    arrays, lengths = inputs(rng, **sizes), np.array(50)
    expected = reference.attention(*arrays, lengths=lengths, return_stats=True)
    for each in queue, gpu_queue:
        for y, lse in under_each_schedule(each, arrays, lengths=lengths, return_stats=True):
            assert_close(y, expected[0])
            assert_close(lse, expected[1])


def test_a_stored_plan_reads_the_lengths_of_each_call(queue, rng):
    q, k, v = inputs(rng, t=1, batch=(5,))
    arrays, lengths = [to_device(array, queue) for array in (q, k, v)], to_device(np.full(5, 77), queue)
    plan = ck.Plan.from_json(ck.plan(ck.attention, *arrays, causal=True, lengths=lengths).to_json(), queue)
    lengths.set(np.full(5, 9))
    assert_close(plan(*arrays, causal=True, lengths=lengths), reference.attention(q, k[:, :, :9], v[:, :, :9]))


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
        ((2, 3, 8), (2, 5, 8), (2, 5, 8), {"window": 0}, "window is 0"),
        ((2, 3, 8), (2, 5, 8), (2, 5, 8), {"window": True}, "window is True"),
        ((2, 3, 8), (2, 5, 8), (2, 5, 8), {"mask": np.ones((5, 3), bool)}, r"mask has shape \(5, 3\).*\(2, 3, 5\)"),
        ((2, 3, 8), (2, 5, 8), (2, 5, 8), {"mask": np.ones(5, np.int32)}, "dtype of mask is 'int32'"),
        ((2, 3, 8), (2, 5, 8), (2, 5, 8), {"lengths": np.ones(2, np.int32)}, r"lengths has shape \(2,\)"),
        ((2, 3, 8), (2, 5, 8), (2, 5, 8), {"lengths": np.ones((), np.float32)}, "dtype of lengths is 'float32'"),
    ],
)
def test_bad_input(queue, q, k, v, options, message):
    with pytest.raises(ck.InvalidProblemError, match=message):
        ck.attention(*(to_device(np.zeros(shape, np.float32), queue) for shape in (q, k, v)), **moved(queue, options))


def test_refuses_integers_host_arrays_and_an_out_that_is_an_input(queue):
    x = to_device(np.zeros((2, 4, 8), np.float32), queue)
    with pytest.raises(ck.InvalidProblemError, match="dtype of v is"):
        ck.attention(x, x, x.view(np.int32))
    with pytest.raises(TypeError, match="to_device"):
        ck.attention(x, np.zeros((2, 4, 8), np.float32), x)
    with pytest.raises(ck.InvalidProblemError, match="overlaps"):
        ck.attention(x, x, x, out=x)
