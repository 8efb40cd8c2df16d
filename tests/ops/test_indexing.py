import ml_dtypes
import numpy as np
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.reference import indexing as reference
from tests.support import assert_close, bfloat16, one_of_each_schedule, scattered

IGNORE = {"out_of_range": "ignore"}
EVERY_TYPE = [np.bool_, np.int16, bfloat16, np.float32, np.uint64, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]


def any_bits(rng, shape, dtype):
    return rng.integers(0, 2 if dtype is np.bool_ else 256, (*shape, np.dtype(dtype).itemsize), np.uint8).view(dtype)[
        ..., 0
    ]


def assert_same_bits(got, expected):
    got = to_host(got)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    assert got.tobytes() == expected.tobytes()


def put(queue, x, indices, values, axis, **options):
    target = to_device(x, queue)
    values = to_device(values, queue) if isinstance(values, np.ndarray) else values
    assert ck.put_along_axis(target, to_device(indices, queue), values, axis, **options) is None
    return target


@pytest.mark.parametrize("dtype", EVERY_TYPE)
def test_elements_move_bit_for_bit(queue, rng, dtype):
    x, ids = any_bits(rng, (9, 37), dtype), rng.integers(-12, 12, (20, 1))
    assert_same_bits(ck.take(to_device(x, queue), to_device(ids[:, 0], queue), **IGNORE), reference.take(x, ids[:, 0]))
    values = any_bits(rng, (20, 37), dtype)
    assert_same_bits(put(queue, x, ids, values, 0, **IGNORE), reference.put_along_axis(x, ids, values, 0))


@pytest.mark.parametrize(("axis", "shape"), [(1, (2, 3)), (-1, (19,)), (0, ()), (None, (2, 9))])
def test_take_is_numpys_on_any_view(queue, rng, axis, shape):
    x, indices = rng.standard_normal((4, 5, 6), np.float32), rng.integers(-4, 4, shape)
    expected = np.take(x, indices, axis)
    out = scattered(queue, np.zeros_like(expected), rng)
    assert ck.take(scattered(queue, x, rng), scattered(queue, indices, rng), axis, out=out) is out
    assert_same_bits(out, expected)


def test_take_along_axis_broadcasts_both_ways_and_has_an_epilogue(queue, rng):
    x, indices = rng.standard_normal((1, 3, 8)).astype(np.float16), rng.integers(-10, 10, (2, 1, 21), np.int8)
    bias = rng.standard_normal(21, np.float32)
    fused = {"epilogue": "2 * y + b", "operands": {"b": to_device(bias, queue)}, "dtype": "float32"}
    got = ck.take_along_axis(to_device(x, queue), to_device(indices, queue), -1, **fused, **IGNORE)
    assert_close(got, 2 * reference.take_along_axis(x, indices, -1) + bias, 0)


@pytest.mark.parametrize(
    "indices",
    [
        np.array([-(2**63), 2**63 - 1, 2**32, -(2**32) + 1, 3, -4, 1]),
        np.array([2**64 - 1, 2**63, 2**32, 3, 1], np.uint64),
    ],
)
def test_an_index_out_of_range_touches_nothing(queue, indices):
    whole = to_device(np.arange(9, dtype=np.int32), queue)
    x, indices = whole[3:6], to_device(indices, queue)
    assert to_host(ck.take(x, indices, **IGNORE)).tolist() == [0] * (indices.size - 1) + [4]
    for config in one_of_each_schedule(ck.plan(ck.put_along_axis, x, indices, -1, 0)):
        ck.put_along_axis(x, indices, -1, 0, **IGNORE, config=config)
        assert to_host(whole).tolist() == [0, 1, 2, 3, -1, 5, 6, 7, 8]


def test_empty_arrays(queue):
    none, some = to_device(np.zeros((0, 3), np.float32), queue), to_device(np.ones((2, 3), np.float32), queue)
    ids = to_device(np.zeros((2, 1), np.int64), queue)
    assert np.isnan(to_host(ck.take_along_axis(none, ids, 0, **IGNORE))).all()
    assert ck.take(some, ids[:0]).shape == (0, 1, 3)
    for arguments in (none, ids, some), (some, ids[:0], none):
        for config in one_of_each_schedule(ck.plan(ck.put_along_axis, *arguments, 0)):
            ck.put_along_axis(*arguments, 0, **IGNORE, config=config)
    assert (to_host(some) == 1).all()


def test_a_token_goes_into_a_cache_in_one_launch_without_workspace(queue, rng):
    cache, fused = np.zeros((2, 3, 50, 64), np.float16), rng.standard_normal((2, 1, 9, 64), np.float32)
    positions = np.array([7, 49], np.int32).reshape(2, 1, 1, 1)
    keys = to_device(fused, queue).transpose((0, 2, 1, 3))[:, 3:6]
    arguments = to_device(cache, queue), to_device(positions, queue), keys, 2
    plan = ck.plan(ck.put_along_axis, *arguments)
    assert (plan.source.count("kernel __attribute__"), plan.workspace_bytes) == (1, 0)
    plan(*arguments)
    np.put_along_axis(cache, positions, fused.transpose(0, 2, 1, 3)[:, 3:6], 2)
    assert_same_bits(arguments[0], cache)


@pytest.mark.parametrize(
    ("shape", "index_shape", "axis", "accumulate"),
    [((6, 5), (70, 5), 0, True), ((3, 1, 6), (3, 2, 40), 2, False), ((2, 6, 3, 5), (2, 45, 1, 1), 1, True)],
)
def test_every_schedule_puts_into_any_view(queue, rng, shape, index_shape, axis, accumulate):
    x, indices = rng.integers(-99, 99, shape, np.int32), rng.integers(-8, 8, index_shape, np.int32)
    values = rng.integers(-99, 99, reference.take_along_axis(x, indices, axis).shape, np.int32)
    target, *sources = (scattered(queue, array, rng) for array in (x, indices, values))
    for config in one_of_each_schedule(ck.plan(ck.put_along_axis, target, *sources, axis, accumulate=accumulate))[:2]:
        ck.copy(to_device(x, queue), out=target)
        ck.put_along_axis(target, *sources, axis, accumulate=accumulate, **IGNORE, config=config)
        assert_same_bits(target, reference.put_along_axis(x, indices, values, axis, accumulate))


@pytest.mark.parametrize("shares", [1, 4])
def test_the_last_of_equal_indices_wins_however_the_work_is_shared(queue, shares):
    indices, config = (np.arange(1000) % 7)[:, None], {"schedule": "walk", "shares": shares, "vectors": 1}
    got = put(
        queue, np.zeros((8, 37), np.float32), indices, np.arange(1000.0, dtype=np.float32)[:, None], 0, config=config
    )
    assert (to_host(got).T == [994, 995, 996, 997, 998, 999, 993, 0]).all()


@pytest.mark.parametrize("on", ["queue", "gpu_queue"])
def test_16_bit_sums_are_rounded_once(request, rng, on):
    indices = np.where(rng.random((5000, 1)) < 0.9, 2, rng.integers(0, 6, (5000, 1)))
    got = put(request.getfixturevalue(on), np.ones((6, 5), bfloat16), indices, 1.0, 0, accumulate=True)
    assert ((1 + np.bincount(indices[:, 0])).astype(bfloat16) == to_host(got).T).all()


def test_bools_accumulate_by_or(queue):
    got = put(queue, np.array([True, False, False]), np.array([0, 1, 1, 2]), np.array([3, 1, 0, 0]), 0, accumulate=True)
    assert_same_bits(got, np.array([True, True, False]))


def test_without_an_axis_a_put_counts_through_all_of_x(queue):
    x = to_device(np.zeros((3, 2), np.float32), queue)
    ck.put_along_axis(x.T, to_device(np.array([1, -1]), queue), 2.5, None)
    assert_close(x, [[0, 0], [2.5, 0], [0, 2.5]], 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, i: ck.take(x, i, 2), "axis is 2"),
        (lambda x, i: ck.take(x, x), "dtype of indices is 'float32'"),
        (lambda x, i: ck.take(x, i[0], out=x), "out overlaps x"),
        (lambda x, i: ck.take_along_axis(x, i[0], 0), r"indices has shape \(4,\); expected rank 2"),
        (lambda x, i: ck.take_along_axis(x, i[:, :3], 0), r"indices has shape \(4, 3\).*broadcasts"),
        (lambda x, i: ck.put_along_axis(x, i, i[:3], 0), r"values has shape \(3, 4\)"),
        (lambda x, i: ck.put_along_axis(x, i, x, 0), "x overlaps values"),
        (lambda x, i: ck.put_along_axis(i, i, 1, 0), "x overlaps indices"),
        (lambda x, i: ck.put_along_axis(ck.copy(i), i, np.nan, 0), "the scalar nan meets int"),
    ],
)
def test_bad_arguments_are_named(queue, call, message):
    with pytest.raises(ck.InvalidProblemError, match=message):
        call(to_device(np.zeros((4, 4), np.float32), queue), to_device(np.zeros((4, 4), np.int64), queue))


@pytest.mark.slow
@pytest.mark.parametrize("on", ["queue", "gpu_queue"])
@pytest.mark.parametrize("seed", range(12))
def test_random_shapes_types_and_configs(request, on, seed):
    queue, rng = request.getfixturevalue(on), np.random.default_rng(seed)
    shape = rng.choice([1, 2, 5, 19], 3)
    axis, accumulate = int(rng.integers(3)), bool(seed % 2)
    index_shape = np.where(rng.random(3) < 0.5, 1, np.where(shape == 1, 2, shape))
    index_shape[axis] = rng.choice([1, 33, 700])
    x = rng.integers(0, 9, shape).astype([np.float32, np.float16, np.int8, np.int64][seed // 2 % 4])
    indices = rng.integers(-shape[axis] - 1, shape[axis] + 1, index_shape, np.int16)
    taken = reference.take_along_axis(x, indices, axis)
    values = rng.integers(-1, 2, taken.shape).astype(np.float32)
    target, *sources = (scattered(queue, array, rng) for array in (x, indices, values))
    assert_close(ck.take_along_axis(target, sources[0], axis, **IGNORE), taken, 0)
    candidates = ck.plan(ck.put_along_axis, target, *sources, axis, accumulate=accumulate).candidates
    for config in rng.choice(candidates, 3):
        ck.copy(to_device(x, queue), out=target)
        ck.put_along_axis(target, *sources, axis, accumulate=accumulate, **IGNORE, config=config)
        assert_close(target, reference.put_along_axis(x, indices, values, axis, accumulate), 0)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(("how", "dtype"), [("max", np.float16), ("min", np.int32), ("prod", np.float32)])
@pytest.mark.parametrize("schedule", ["walk", "radix"])
def test_other_ways_to_accumulate(queue, rng, how, dtype, schedule):
    x, values = (rng.uniform(-3, 3, (rows, 11)).astype(dtype) for rows in (9, 100))
    ids = rng.integers(0, 8, (100, 1)) * (rng.random((100, 1)) < 0.5)  # a run that spans chunks, and an unnamed row
    if how == "max":
        values[5, 5] = np.nan
    given = [to_device(array, queue) for array in (x, ids, values)]
    ck.put_along_axis(*given, 0, accumulate=how, config={"schedule": schedule})
    np.testing.assert_allclose(to_host(given[0]), reference.put_along_axis(x, ids, values, 0, how), rtol=1e-5)
    with pytest.raises(ck.InvalidProblemError, match="accumulate is 'mean'"):
        ck.put_along_axis(*given, 0, accumulate="mean")
