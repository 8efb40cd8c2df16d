import ml_dtypes
import numpy as np
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.reference import sorting as reference
from tests.ops.test_indexing import any_bits, assert_same_bits
from tests.support import assert_close, bfloat16, one_of_each_schedule, scattered

FP8 = [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]


def assert_ranked(got, expected):
    for array, wanted in zip(got, expected, strict=True):
        assert_same_bits(array, wanted)


@pytest.mark.parametrize(
    "dtype", [np.bool_, np.int8, np.uint32, np.int64, np.float16, bfloat16, np.float32, np.float64, *FP8]
)
def test_sort_orders_any_bits(queue, rng, dtype):
    x = any_bits(rng, (2, 3000), dtype)
    with np.errstate(invalid="ignore"):
        for descending in False, True:
            assert_ranked(ck.sort(to_device(x, queue), descending=descending), reference.sort(x, -1, descending))


def test_ties_zeros_and_nans(queue):
    x = to_device(np.array([0.0, -np.nan, -0.0, np.inf, 1e-45, np.nan, 0.0, -np.inf], np.float32), queue)
    assert to_host(ck.sort(x)[1]).tolist() == [7, 0, 2, 6, 4, 3, 1, 5]
    assert to_host(ck.sort(x, descending=True)[1]).tolist() == [1, 5, 3, 4, 0, 2, 6, 7]


def test_sort_takes_any_axis_of_any_view(queue, rng):
    x = rng.integers(-5, 5, (3, 21, 4), np.int32)
    outs = scattered(queue, x, rng), scattered(queue, x.astype(np.int64), rng)
    ck.sort(scattered(queue, x, rng), 1, out=outs)
    assert_ranked(outs, reference.sort(x, 1))


@pytest.mark.parametrize(
    ("on", "config"),
    [
        ("cpu_queue", {"schedule": "insert", "held": 16, "splits": 4}),
        ("cpu_queue", {"schedule": "radix", "splits": 1}),
        ("cpu_queue", {"schedule": "radix", "splits": 128}),
        ("gpu_queue", {"schedule": "bitonic", "block": 32, "blocks": 4, "local_size": 8}),
        ("gpu_queue", {"schedule": "bitonic", "block": 16, "local_size": 8}),
    ],
)
def test_top_k_of_rows_that_are_hard_to_select_from(request, rng, on, config):
    rising = np.arange(1003, dtype=np.float32)
    x = np.stack([rising, -rising, rising // 100, 0 * rising, rising * np.nan, rng.permutation(rising)])
    on_device = to_device(x, request.getfixturevalue(on))
    for k, largest in (1, True), (13, True), (16, False):
        assert_ranked(ck.top_k(on_device, k, largest=largest, config=config), reference.top_k(x, k, -1, largest))


def test_empty_results(queue):
    x = to_device(np.ones((3, 40), np.float32), queue)
    assert [array.shape for array in ck.top_k(x, 0)] == [(3, 0)] * 2
    for empty in x[:0], x[:, :0]:
        assert ck.sort(empty)[1].shape == ck.cumsum(empty).shape == ck.cumsum(empty, 0).shape == empty.shape
    assert ck.sample(x[:0], x[:0, 0]).shape == (0,)


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint16, np.float16])
def test_cumsum_has_numpys_type(queue, rng, dtype):
    x = rng.integers(0, 3, (3, 200)).astype(dtype)
    assert_same_bits(ck.cumsum(to_device(x, queue)), np.cumsum(x, -1))


@pytest.mark.parametrize("on", ["queue", "gpu_queue"])
def test_the_error_of_cumsum_does_not_grow(request, on):
    x = np.full(3_000_001, 0.1, np.float32)
    on_device, exact = to_device(x, request.getfixturevalue(on)), x.cumsum(dtype=np.float64)
    for config in one_of_each_schedule(ck.plan(ck.cumsum, on_device)):
        np.testing.assert_allclose(to_host(ck.cumsum(on_device, config=config)), exact, rtol=4e-7)


@pytest.mark.parametrize("config", [{"schedule": "along", "splits": 4}, {"schedule": "across", "splits": 4}])
def test_cumsum_in_place_keeps_infinities_where_they_belong(queue, rng, config):
    x = rng.standard_normal((3, 300, 5), np.float32)
    x[0, 70], x[1, 9], x[1, 200], x[2, 299, 0] = np.inf, -np.inf, np.inf, np.nan
    view, scale = scattered(queue, x, rng), rng.random(5, np.float32)
    ck.cumsum(view, 1, epilogue="y * s", operands={"s": to_device(scale, queue)}, out=view, config=config)
    with np.errstate(invalid="ignore"):
        assert_close(view, reference.cumsum(x, 1) * scale)


@pytest.mark.parametrize("on", ["queue", "gpu_queue"])
@pytest.mark.parametrize(
    "options",
    [{}, {"top_p": 0.7}, {"top_k": 40, "top_p": 0.9, "temperature": 1.7}, {"top_k": 10**6}, {"temperature": 0}],
)
def test_sample_follows_its_definition(request, rng, on, options):
    queue = request.getfixturevalue(on)
    logits, uniform = (3 * rng.standard_normal((4, 8, 2101))).astype(bfloat16), rng.random((4, 8), np.float32)
    got = ck.sample(to_device(logits, queue), to_device(uniform, queue), **options)
    assert_same_bits(got, reference.sample(logits, uniform, **options))


@pytest.mark.parametrize("on", ["queue", "gpu_queue"])
def test_min_p_drops_what_is_unlikely_beside_the_best_token(request, rng, on):
    queue = request.getfixturevalue(on)
    logits, uniform = (3 * rng.standard_normal((4, 8, 2101))).astype(bfloat16), rng.random((4, 8), np.float32)
    for top_p, min_p in (1.0, 0.05), (0.3, 0.05), (0.99, 0.3), (1.0, 1), (0.9, 0):
        got = ck.sample(to_device(logits, queue), to_device(uniform, queue), top_p=top_p, min_p=min_p)
        assert_same_bits(got, reference.sample(logits, uniform, top_p=top_p, min_p=min_p))
    chances = to_device(np.log(np.float32([[0.1, 0.6, 0.3]] * 2)), queue)
    assert to_host(ck.sample(chances, to_device(np.float32([0.66, 0.99]), queue), min_p=0.2)).tolist() == [1, 2]
    with pytest.raises(ck.InvalidProblemError, match="min_p is 2"):
        ck.sample(chances, chances[:, 0], min_p=2)


def test_sample_at_the_edges(queue):
    logits = np.full((7, 300), -np.inf, np.float32)
    logits[:4, 100:110] = 5
    logits[4, [3, 9, 200]] = np.inf, 1e38, np.inf
    logits[5, [0, 7]] = np.inf, np.nan
    arrays = to_device(logits, queue), to_device(np.array([0, 0.5, 1, np.nan, 0.5, 0.9, 0.5], np.float32), queue)
    for config in one_of_each_schedule(ck.plan(ck.sample, *arrays, top_p=1.0)):
        for top_p, tokens in (1.0, [100, 105, 109, 100, 200, 7, 150]), (0.1, [100, 100, 100, 100, 3, 7, 15]):
            for temperature in 1e-300, 1, 1e300:
                got = ck.sample(*arrays, top_p=top_p, temperature=temperature, config=config)
                assert to_host(got).tolist() == tokens, (config, top_p, temperature)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ck.sort(x, 2), "axis is 2"),
        (lambda x: ck.sort(x, out=(x, None)), r"out\[0\] overlaps x"),
        (lambda x: ck.top_k(x, 5), "k is 5; expected at most 4"),
        (lambda x: ck.top_k(x, -1), "k is -1"),
        (lambda x: ck.cumsum(x, None), "axis is None"),
        (lambda x: ck.sample(x, x[0]), r"uniform has shape \(4,\)"),
        (lambda x: ck.sample(x[:, :0], x[:, 0]), r"logits has shape \(3, 0\)"),
        (lambda x: ck.sample(x, x[:, 0], temperature=-1), "temperature is -1"),
        (lambda x: ck.sample(x, x[:, 0], temperature=np.nan), "temperature is nan"),
        (lambda x: ck.sample(x, x[:, 0], top_k=0), "top_k is 0"),
        (lambda x: ck.sample(x, x[:, 0], top_p=0), "top_p is 0"),
        (lambda x: ck.sample(x, x[:, 0], top_p=1.5), "top_p is 1.5"),
    ],
)
def test_bad_arguments_are_named(queue, call, message):
    with pytest.raises(ck.InvalidProblemError, match=message):
        call(to_device(np.zeros((3, 4), np.float32), queue))


@pytest.mark.slow
@pytest.mark.parametrize("on", ["queue", "gpu_queue"])
@pytest.mark.parametrize("seed", range(10))
def test_random_shapes_types_and_configs(request, on, seed):
    queue, rng = request.getfixturevalue(on), np.random.default_rng(seed)
    length = [1, 2, 17, 64, 129, 700, 1024, 2049, 5000, 40001][seed]
    axis, dtype = int(rng.integers(3)), [np.float32, np.int64, np.float16, np.int8, np.float64][seed % 5]
    x = np.moveaxis((30 * rng.standard_normal((length, 2, 3))).astype(dtype), 0, axis)
    view = scattered(queue, x, rng)
    for k in length, int(rng.integers(min(length, 70))) + 1:
        for config in rng.choice(ck.plan(ck.top_k, view, k, axis).candidates, 2):
            assert_ranked(ck.top_k(view, k, axis, config=config), reference.top_k(x, k, axis))
    for config in rng.choice(ck.plan(ck.cumsum, view, axis).candidates, 2):
        assert_close(ck.cumsum(view, axis, config=config), reference.cumsum(x, axis))
    if x.dtype.kind == "f":
        logits, uniform = np.moveaxis(x, axis, -1), rng.random((2, 3)).astype(dtype)
        arrays, options = (
            (scattered(queue, logits, rng), scattered(queue, uniform, rng)),
            {"temperature": 9, "top_p": 0.95},
        )
        for config in one_of_each_schedule(ck.plan(ck.sample, *arrays, **options)):
            assert_same_bits(ck.sample(*arrays, **options, config=config), reference.sample(logits, uniform, **options))
