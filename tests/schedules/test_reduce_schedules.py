"""Each team and direction, whole and in parts, at sizes around its tiles."""

import numpy as np
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.reference import norm, reduce
from clkern.runtime.target import state_of
from tests.support import assert_close, queue_as

SHARED = {"width": 4, "unroll": 4}
TEAMS = [
    {"schedule": "item", "local_size": 1, "strip": 8},
    {"schedule": "group", "local_size": 8, "team": 4},
    {"schedule": "sub_group", "local_size": 16},
]
CONFIGS = [
    pytest.param(
        {**SHARED, **team, "vectors": vectors, "splits": splits},
        id=f"{team['schedule']}-{vectors}-{splits}",
    )
    for team in TEAMS
    for vectors in (("along",) if team["schedule"] == "sub_group" else ("along", "across"))
    for splits in (1, 4)
]
CONFIGS.append(pytest.param({"schedule": "unfused"}, id="unfused"))
# Around a vector, a batch, a team's batch, and several of those.
SIZES = (3, 4, 5, 15, 16, 17, 63, 64, 65, 255, 256, 257)


@pytest.fixture(params=CONFIGS)
def config(request, queue):
    if request.param["schedule"] == "sub_group" and not state_of(queue).target.device.sub_group_extension:
        pytest.skip("the device has no sub-groups")
    return request.param


def laid_out(queue, rows, config):
    """`rows` on the device, with the axis that the config puts its vectors along adjacent in memory."""
    return to_device(rows.T, queue).T if config.get("vectors") == "across" else to_device(rows, queue)


def test_sums_around_each_tile(queue, rng, config):
    for outputs, size in [*((33, size) for size in SIZES), *((outputs, 65) for outputs in (3, 4, 5, 31, 32))]:
        x = rng.integers(-9, 10, (outputs, size)).astype(np.float32)
        assert_close(ck.reduce("sum", laid_out(queue, x, config), 1, config=config), x.sum(1), 0)


def test_long_sums_keep_six_digits(queue, config):
    x = np.full((2, 1_000_003), 0.1, np.float32)
    x[1, 0] = 1e6
    got = to_host(ck.reduce("sum", laid_out(queue, x, config), 1, config=config))
    np.testing.assert_allclose(got, x.sum(1, np.float64), rtol=1e-6)


def test_sums_of_infinities(queue, config):
    x = np.ones((3, 257), np.float32)
    x[0, 3], x[1, [3, 200]], x[2] = np.inf, (np.inf, -np.inf), -3e38
    assert_close(ck.reduce("sum", laid_out(queue, x, config), 1, config=config), [np.inf, np.nan, -np.inf])


def test_arg_ops_take_the_first_tie_and_the_first_nan(queue, rng, config):
    x = rng.integers(0, 50, (7, 5000)).astype(np.float32)
    x[0, :4], x[1], x[2], x[3, -1], x[4, [4000, 1300]] = [2, np.nan, 9, np.nan], 7, -np.inf, 99, np.nan
    got = to_host(ck.reduce("argmax", laid_out(queue, x, config), 1, config=config))
    assert got.tolist() == [1, 0, 0, 4999, 1300, *x[5:].argmax(1)]


def test_layer_norm_around_a_large_mean(queue, rng, config):
    for size in (257, 100_003):
        x = (10_000 + rng.standard_normal((5, size))).astype(np.float32)
        view = laid_out(queue, x, config)
        got = ck.layer_norm(view, return_stats=True, out=(view, None, None), config=config)
        for result, expected in zip(got, norm.layer_norm(x), strict=True):
            assert_close(result, expected, 1e-6)


@pytest.mark.slow
def test_softmax_and_cross_entropy(queue, rng, config):
    for size in SIZES:
        x, labels = 9 * rng.standard_normal((5, size), np.float32), np.array([0, size - 1, -1, 2, size // 2])
        x[0, 1:] = -np.inf
        view = laid_out(queue, x, config)
        assert_close(ck.softmax(view, config=config), reduce.softmax(x))
        if config["schedule"] != "unfused":
            got = ck.cross_entropy(view, to_device(labels, queue), config=config)
            for result, expected in zip(got, reduce.cross_entropy(x, labels), strict=True):
                assert_close(result, expected)


@pytest.mark.slow
@pytest.mark.parametrize("channels_last", [False, True])
def test_group_norm_and_its_backward(queue, rng, config, channels_last):
    for size in (33, 64, 67):
        x, dy = rng.standard_normal((2, 3, size, 15) if channels_last else (2, 3, 15, size), np.float32) + 1
        weight, options = rng.standard_normal(15, np.float32), {"channels_last": channels_last}
        x_, dy_, weight_ = (to_device(array, queue) for array in (x, dy, weight))
        got = ck.group_norm(x_, 3, weight_, return_stats=True, **options, config=config)
        got += ck.group_norm_backward(dy_, x_, 3, *got[1:], weight_, **options, config=config)
        expected = norm.group_norm(x, 3, weight, **options) + norm.group_norm_backward(dy, x, 3, weight, **options)
        for result, right in zip(got, expected, strict=True):
            assert_close(result, right)


@pytest.mark.parametrize("limits", [(1, 1, 1), (1024, 1, 1)])
def test_tiny_and_flat_work_groups(queue, gpu_queue, rng, limits):
    facts = vars(state_of(gpu_queue).target.device) | {"max_group_size": limits[0], "max_item_sizes": limits}
    x = rng.standard_normal((37, 300), np.float32)
    on_device = to_device(x, queue_as(queue, **facts))
    assert_close(ck.reduce("max", on_device, 0), x.max(0), 0)
    assert_close(ck.rms_norm(on_device), norm.rms_norm(x)[0])


def test_the_unfused_route_takes_over_when_a_fused_kernel_has_too_many_arguments(queue, rng):
    arrays = {name: rng.standard_normal((3, 70), np.float32) for name in "abcdef"}
    small = queue_as(queue, max_parameter_bytes=135)
    options = {"operands": {name: to_device(array, small) for name, array in arrays.items()}}
    options |= {"axis": (), "epilogue": "y + d + e + f + a"}
    assert ck.plan(ck.reduce, "sum", "a + b + c", **options).config == {"schedule": "unfused"}
    assert_close(ck.reduce("sum", "a + b + c", **options), sum(arrays.values()) + arrays["a"])


@pytest.mark.slow
def test_the_tuner_finds_every_candidate_right(queue, tuning_dir):
    x = to_device(np.zeros((2, 40, 24), np.float32), queue)
    result = ck.tune(ck.group_norm, x, 4, channels_last=True, budget_s=10)
    assert len(result.trials) > 1 and all(seconds is not None for _, seconds in result.trials)


@pytest.mark.parametrize("op, worst", [("argmax", -np.inf), ("argmin", np.inf)])
def test_positions_far_down_a_column(queue, rng, op, worst):
    x = rng.integers(0, 3, (301, 37)).astype(np.float32)
    x[:, 0], x[:, 1], x[:, 2], x[:300, 3] = worst, np.arange(301), -np.arange(301), worst
    x[[170, 250], 9], x[299, 20], x[100, 36] = np.nan, -worst, -worst
    for splits in 1, 4:
        config = {"schedule": "item", "vectors": "across", "splits": splits}
        assert_close(ck.reduce(op, to_device(x, queue), 0, config=config), getattr(x, op)(0), 0)
