import numpy as np
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.reference import norm as reference
from tests.support import FLOAT_TYPES, assert_close, queue_as, scattered


def sent(queue, *arrays):
    return [to_device(array, queue) for array in arrays]


def assert_all_close(got, expected, tolerance=None):
    for result, right in zip(got, expected, strict=True):
        assert_close(result, right, tolerance)


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_layer_norm_of_every_float_type(queue, rng, dtype):
    x = (rng.standard_normal((2, 3, 5, 41)) + 3).astype(dtype)
    weight, bias = rng.standard_normal((5, 41), np.float32), rng.standard_normal((5, 41)).astype(dtype)
    y, mean, rstd = ck.layer_norm(*sent(queue, x, weight, bias), axis=2, return_stats=True)
    assert y.dtype == dtype and mean.dtype == rstd.dtype == (np.float64 if dtype is np.float64 else np.float32)
    assert_all_close((y, mean, rstd), reference.layer_norm(x, weight, bias, axis=2))


@pytest.mark.parametrize("seed", [*range(2), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 50))])
def test_group_norm_on_random_views_and_configs(queue, gpu_queue, seed):
    rng = np.random.default_rng(seed)
    groups, last, on = int(rng.choice([1, 2, 5])), seed % 2 == 1, (queue, gpu_queue)[rng.integers(2)]
    channels, spatial = groups * int(rng.choice([3, 4, 10])), rng.choice([1, 3, 8, 11], rng.integers(0, 4)).tolist()
    shape = (3, *spatial, channels) if last else (3, channels, *spatial)
    dtype = FLOAT_TYPES[seed // 2 % 4]
    x, dy = (rng.standard_normal((2, *shape)) + 1).astype(dtype)
    weight, bias = rng.standard_normal((2, channels)).astype(dtype)
    place = (lambda array: scattered(on, array, rng)) if rng.integers(2) else (lambda array: to_device(array, on))

    def under_some_config(op, *args, **options):
        configs = ck.plan(op, *args, **options, channels_last=last).candidates
        return op(*args, **options, channels_last=last, config=configs[rng.integers(len(configs))])

    got = under_some_config(ck.group_norm, place(x), groups, place(weight), place(bias), return_stats=True)
    assert_all_close(got, reference.group_norm(x, groups, weight, bias, channels_last=last))
    got = under_some_config(ck.group_norm_backward, place(dy), place(x), groups, *got[1:], place(weight))
    assert_all_close(got, reference.group_norm_backward(dy, x, groups, weight, channels_last=last))


def test_group_norm_of_rank_eight_with_an_epilogue_in_place(queue, rng):
    x, skip = rng.standard_normal((2, 2, 6, 2, 3, 1, 2, 3, 2), np.float32)
    on_device, other = sent(queue, x, skip)
    ck.group_norm(on_device, 2, epilogue="relu(y + skip)", operands={"skip": other}, out=on_device)
    assert_close(on_device, np.maximum(reference.group_norm(x, 2)[0] + skip, 0))


@pytest.mark.parametrize("channels_last", [False, True])
def test_instance_norm(queue, rng, channels_last):
    x, bias = rng.standard_normal((2, 9, 7, 9), np.float32) + 1, rng.standard_normal(9, np.float32)
    got = ck.instance_norm(*sent(queue, x), None, *sent(queue, bias), channels_last=channels_last, return_stats=True)
    assert_all_close(got, reference.group_norm(x, 9, None, bias, channels_last=channels_last))


def test_layer_norm_backward_may_overwrite_dy(queue, rng):
    x, dy = rng.standard_normal((2, 11, 75), np.float32)
    weight = rng.standard_normal(75, np.float32)
    stats = [array.astype(np.float32) for array in reference.layer_norm(x)[1:]]
    arrays = sent(queue, dy, x, *stats, weight)
    got = ck.layer_norm_backward(*arrays, out=(arrays[0], None, None))
    assert_all_close(got, reference.layer_norm_backward(dy, x, weight))


def test_group_norm_backward_with_channels_last(queue, rng):
    x, dy = rng.standard_normal((2, 3, 7, 5, 15), np.float32) + 1
    weight = rng.standard_normal(15, np.float32)
    stats = [array.astype(np.float32) for array in reference.group_norm(x, 3, channels_last=True)[1:]]
    got = ck.group_norm_backward(*sent(queue, dy, x), 3, *sent(queue, *stats, weight), channels_last=True)
    assert_all_close(got, reference.group_norm_backward(dy, x, 3, weight, channels_last=True))


def test_rms_norm_and_its_backward_without_a_weight(queue, rng):
    x, dy = rng.standard_normal((2, 11, 75), np.float32)
    y, rstd = ck.rms_norm(to_device(x, queue), return_stats=True)
    assert_all_close((y, rstd), reference.rms_norm(x))
    expected = reference.layer_norm_backward(dy, x, eps=1e-6, centred=False)[:2]
    assert_all_close(ck.rms_norm_backward(*sent(queue, dy, x), rstd), expected)


def test_the_reference_gradients_match_finite_differences(rng):
    x, dy, change = rng.standard_normal((3, 2, 6, 5))
    weight, weight_change = rng.standard_normal((2, 6))

    def loss(step):
        return (reference.group_norm(x + step * change, 2, weight + step * weight_change)[0] * dy).sum()

    dx, dweight, _ = reference.group_norm_backward(dy, x, 2, weight)
    assert (loss(1e-6) - loss(-1e-6)) / 2e-6 == pytest.approx((dx * change).sum() + dweight @ weight_change, 1e-6)


@pytest.mark.parametrize("epilogue", [None, "y + 0"])
def test_variance_does_not_cancel(queue, epilogue):
    x = to_device(np.array([[[10000, 10001, 10002, 10003]]], np.float32), queue)
    for op, arguments in ((ck.group_norm, [1]), (ck.instance_norm, []), (ck.layer_norm, [])):
        assert_close(op(x, *arguments, epilogue=epilogue), [[[-1.34164, -0.44721, 0.44721, 1.34164]]], 1e-5)


def test_squares_do_not_overflow_in_16_bits(queue):
    signs = np.resize([1, -1], (1, 576))
    x = to_device((300 * signs).astype(np.float16), queue)
    assert_close(ck.group_norm(x, 1), signs, 0)
    assert_close(ck.rms_norm(x), signs, 0)


def test_three_channels_in_a_group(queue):
    x = np.repeat(np.float32([1, 100]), 12).reshape(1, 6, 2, 2)
    y, mean, _ = ck.group_norm(to_device(x, queue), 2, return_stats=True)
    assert to_host(mean).tolist() == [[1, 100]] and not to_host(y).any()


def test_one_huge_group_is_split_and_one_short_row_is_not(queue):
    huge = to_device(np.zeros((1, 64, 128, 128), np.float32), queue)
    planned = ck.plan(ck.group_norm, huge, 1)
    assert planned.config["splits"] > 1 and planned.workspace_bytes < huge.nbytes / 100
    assert planned.precision == {"accumulator": "float32", "deterministic": True}
    assert ck.Plan.from_json(planned.to_json(), queue).config == planned.config
    assert "+" not in ck.plan(ck.rms_norm, to_device(np.zeros((1, 576), np.float16), queue)).name


def test_an_empty_batch(queue):
    x = to_device(np.zeros((0, 6, 5), np.float32), queue)
    y, mean, rstd = ck.group_norm(x, 2, return_stats=True)
    assert (y.shape, mean.shape) == ((0, 6, 5), (0, 2))
    dx, dweight, dbias = ck.group_norm_backward(x, x, 2, mean, rstd)
    assert dx.shape == x.shape
    assert_all_close((dweight, dbias), np.zeros((2, 6)))


@pytest.mark.parametrize("eps", [-1e-5, float("nan"), float("inf"), "1e-5", None])
def test_a_bad_eps_is_refused_even_when_the_plan_is_cached(queue, eps):
    x = to_device(np.ones((1, 576), np.float16), queue)
    ck.rms_norm(x, eps=1e-5)
    with pytest.raises(ck.InvalidProblemError, match="eps is"):
        ck.rms_norm(x, eps=eps)


def test_bad_input_is_named(queue):
    x, short, line = sent(queue, np.zeros((2, 6, 5), np.float32), np.zeros(4, np.float32), np.zeros(6, np.float32))
    for message, call in {
        "num_groups is 4; .* the 6 channels": lambda: ck.group_norm(x, 4),
        "num_groups is 0": lambda: ck.group_norm(x, 0),
        r"weight has shape \(4,\); expected \(6,\)": lambda: ck.group_norm(x, 2, short),
        r"bias has shape \(4,\); expected \(5,\)": lambda: ck.layer_norm(x, None, short),
        "of rank 2 to 8": lambda: ck.instance_norm(line),
        "axis is 3": lambda: ck.rms_norm(x, axis=3),
        r"dy has shape \(6,\)": lambda: ck.rms_norm_backward(line, x, line),
        r"mean has shape \(6,\); expected \(2, 6\)": lambda: ck.layer_norm_backward(x, x, line, line),
    }.items():
        with pytest.raises(ck.InvalidProblemError, match=message):
            call()
    with pytest.raises(ck.UnsupportedError, match="x is float64"):
        ck.layer_norm(to_device(np.zeros(3), queue_as(queue, has_float64=False)))


def test_the_squares_of_float32_hold_a_spread_of_1e17(queue, rng):
    x = 1e17 * rng.standard_normal((2, 576), np.float32)
    assert_close(ck.layer_norm(to_device(x, queue)), reference.layer_norm(x)[0])
