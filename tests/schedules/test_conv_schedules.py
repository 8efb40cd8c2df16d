import numpy as np
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.kernels.conv.window import divisors
from clkern.kernels.conv.winograd.matrices import transforms
from clkern.reference import conv as reference
from clkern.runtime.target import state_of
from tests.geometry import conv_call, pool_call, random_conv, random_pool
from tests.support import assert_close, one_of_each_schedule, queue_as

SMALL_BLOCKS = {"block_rows": 16, "block_cols": 16, "block_depth": 16}
SMALL_TILES = {"schedule": "winograd", "rows": 3, "block_tiles": 8, "block_cols": 32, "block_depth": 16}


def test_division_by_multiplying_is_exact(rng):
    for divisor in [1, 2, 3, 7, 56, 641, 2**16 + 1, 2**30, 2**31 - 1, *rng.integers(1, 2**31, 200).tolist()]:
        _, magic, shift = (param.value for param in divisors(d=divisor))
        last_multiple = (2**31 - 1) // divisor * divisor
        assert magic < 2**32
        for n in (0, divisor - 1, divisor, last_multiple - 1, last_multiple, 2**31 - 1):
            assert 2 * n * magic >> 32 >> shift == n // divisor


@pytest.mark.parametrize("channels, channels_last, stride", [(3, True, 2), (20, True, 1), (5, False, 1), (3, False, 2)])
def test_blocks_of_k_may_end_inside_a_tap(queue, rng, channels, channels_last, stride):
    call = conv_call(queue, rng, (2, channels, 9, 33), (21, channels, 3, 5), stride, 2, channels_last=channels_last)
    for inputs in ("indexed", "copied"):
        call.check({"schedule": "registers", "inputs": inputs, **SMALL_BLOCKS})


@pytest.mark.parametrize(
    "x_shape, w_shape, stride, options",
    [
        ((2, 5, 9, 33), (21, 5, 3, 5), 1, {"padding": 2, "dilation": 2}),
        ((7, 6, 5, 5), (10, 3, 3, 3), 2, {"padding": 1, "packed": True}),  # a vector spans lines and images
        ((1, 3, 4, 9, 70), (5, 3, 2, 4, 4), 4, {"dtype": np.float16}),
        ((3, 4, 150), (9, 4, 5), 3, {"padding": 4, "dtype": np.float64}),
        ((2, 37, 12, 13), (19, 37, 1, 1), 1, {}),
    ],
)
def test_vectors_of_pixels(cpu_queue, rng, x_shape, w_shape, stride, options):
    call = conv_call(cpu_queue, rng, x_shape, w_shape, stride, **{"packed": False, **options})
    call.check({"schedule": "pixels", **SMALL_BLOCKS})


@pytest.mark.parametrize(
    "config",
    [
        {"schedule": "registers", "inputs": "indexed", "weights": "copied"},
        {"schedule": "registers", "inputs": "copied", "weights": "copied"},
        {"schedule": "pixels"},
    ],
)
def test_the_padding_of_k_never_meets_an_infinity(cpu_queue, config):
    queue, x, w = cpu_queue, np.ones((1, 3, 9, 40), np.float32), np.ones((5, 3, 3, 3), np.float32)
    x[0, :, 4, 20] = np.inf
    y = ck.conv(to_device(x, queue), to_device(w, queue), config=config)
    np.testing.assert_array_equal(to_host(y), reference.conv(x, w, [1, 1], [(0, 0)] * 2, [1, 1]))


@pytest.mark.parametrize(
    "copy, buffers, channels", [("loads", 1, 3), ("loads", 2, 8), ("async", 1, 8), ("async", 2, 3)]
)
def test_staging_on_a_gpu(gpu_queue, rng, copy, buffers, channels):
    call = conv_call(gpu_queue, rng, (2, 2 * channels, 7, 9), (22, channels, 3, 3), 1, 1, channels_last=True)
    assert call.plan.config["schedule"] == "staged"
    call.check({"schedule": "staged", "copy": copy, "buffers": buffers})


@pytest.mark.parametrize("channels_last", [False, True])
def test_sliding_windows_on_a_gpu(gpu_queue, rng, channels_last):
    conv_call(gpu_queue, rng, (2, 10, 7, 9), (10, 1, 3, 3), 1, 1, channels_last=channels_last).check()
    pool_call(gpu_queue, rng, "avg inside", (2, 10, 7, 9), [3, 2], [2, 1], 1, channels_last=channels_last).check()


@pytest.mark.parametrize("group, stride, packed, dtype", [(2, 1, False, np.float32), (4, 2, True, np.float16)])
def test_narrow_groups_share_a_vector(cpu_queue, rng, group, stride, packed, dtype):
    wide = queue_as(cpu_queue, vector_width=max(8, state_of(cpu_queue).target.device.vector_width))
    shapes = (2, 11 * group, 6, 19), (11 * group, group, 3, 3)
    call = conv_call(wide, rng, *shapes, stride, 1, channels_last=True, packed=packed, dtype=dtype)
    assert call.plan.config["schedule"] == "depthwise"
    call.check()


def test_narrow_groups_keep_their_nans_apart_and_can_be_tuned(queue, tuning_dir):
    x = np.ones((1, 5, 10), np.float32)
    x[..., 2] = np.nan
    arguments = to_device(x, queue), ck.pack_filter(to_device(np.ones((10, 2, 3), np.float32), queue), groups=5)
    y = ck.conv(*arguments, groups=5, channels_last=True)
    assert_close(y, np.broadcast_to([6, 6, np.nan, np.nan, *[6] * 6], (1, 3, 10)), 0)
    result = ck.tune(ck.conv, *arguments, groups=5, channels_last=True, budget_s=1)
    assert all(seconds is not None for _, seconds in result.trials)


@pytest.mark.parametrize(
    "side, taps, channels, channels_last",
    [(2, "kept", 21, True), (4, "kept", 16, True), (4, "kept", 37, False), (4, "fresh", 37, True)],
)
def test_winograd(cpu_queue, rng, side, taps, channels, channels_last):
    shapes = (2, 2 * channels, 11, 14), (2 * 41, channels, 3, 3)
    call = conv_call(cpu_queue, rng, *shapes, padding=[(2, 0), (1, 1)], channels_last=channels_last)
    call.check({**SMALL_TILES, "side": side, "taps": taps, "prefetch": taps == "fresh"})


@pytest.mark.parametrize("side, taps", [(side, taps) for side in range(2, 7) for taps in range(2, 10 - side)])
def test_the_matrices_of_a_line_give_its_correlation(rng, side, taps):
    cells, weights = rng.standard_normal(side + taps - 1), rng.standard_normal(taps)
    to_taps, to_inputs, to_sums = map(np.array, transforms(side, taps))
    np.testing.assert_allclose(to_sums @ ((to_taps @ weights) * (to_inputs @ cells)), np.correlate(cells, weights))


@pytest.mark.parametrize(
    "size, kernel, stride, channels, channels_last",
    [((9, 47), (3, 7), 2, 3, True), ((61,), (5,), 1, 21, False), ((3, 4, 29), (2, 2, 7), 3, 7, True)],
)
def test_winograd_along_lines(cpu_queue, rng, size, kernel, stride, channels, channels_last):
    call = conv_call(
        cpu_queue, rng, (2, channels, *size), (41, channels, *kernel), stride, 3, channels_last=channels_last
    )
    call.check({"schedule": "winograd_lines"})
    call.check({**SMALL_TILES, "schedule": "winograd_lines", "side": 3})


@pytest.mark.parametrize("side, channels, taps", [(12, 512, 3), (34, 64, 5)])
def test_winograd_says_that_it_rounds_differently_and_stays_close(cpu_queue, rng, side, channels, taps):
    x = rng.random((1, side, side, channels), np.float32)
    w = rng.standard_normal((32, taps, taps, channels), np.float32)
    arguments = to_device(x, cpu_queue), ck.pack_filter(to_device(w, cpu_queue), channels_last=True)
    plan = ck.plan(ck.conv, *arguments, padding=1, channels_last=True)
    assert "Winograd" in plan.precision["rounding"]
    expected = reference.conv(np.moveaxis(x, -1, 1), np.moveaxis(w, -1, 1), [1, 1], [(1, 1)] * 2, [1, 1])
    assert_close(plan(*arguments, padding=1, channels_last=True), np.moveaxis(expected, 1, -1), 1e-5)


@pytest.mark.parametrize("dtype, channels", [(np.float64, 64), (np.float32, 3)])
def test_winograd_is_not_chosen_for_float64_or_few_channels(queue, dtype, channels):
    x, w = (to_device(np.ones(shape, dtype), queue) for shape in ((1, 16, 16, channels), (32, 3, 3, channels)))
    plan = ck.plan(ck.conv, x, w, channels_last=True)
    assert "rounding" not in plan.precision
    assert (to_host(plan(x, w, channels_last=True)) == 9 * channels).all()


@pytest.mark.parametrize("schedule, side, stride", [("winograd", 2, 1), ("winograd", 4, 1), ("winograd_lines", 4, 2)])
def test_winograd_does_not_spread_nan_or_infinity(cpu_queue, rng, schedule, side, stride):
    x, w = rng.standard_normal((1, 16, 13, 13), np.float32), rng.standard_normal((9, 16, 3, 3), np.float32)
    x[0, 3, 2, 2], x[0, 5, 7, 9] = np.nan, np.inf
    x[0, 0, 12, 0], w[:, 0] = 3e38, w[:, 0] * 1e-37  # finite products, though the input's transform overflows
    config = {"schedule": schedule, "side": side}
    y = ck.conv(to_device(x, cpu_queue), to_device(w, cpu_queue), None, stride, 1, config=config)
    assert_close(y, reference.conv(x, w, [stride] * 2, [(1, 1)] * 2, [1, 1]), 1e-5)


def test_a_cell_that_no_window_holds_stays_out_of_a_tile(cpu_queue, rng):
    x, w = rng.standard_normal((1, 4, 20), np.float32), rng.standard_normal((9, 4, 7), np.float32)
    x[..., -1] = 1e30
    y = ck.conv(to_device(x, cpu_queue), to_device(w, cpu_queue), stride=2, config={"schedule": "winograd_lines"})
    assert_close(y, reference.conv(x[..., :-1], w, [2], [(0, 0)], [1]), 1e-5)


def test_the_tuner_checks_winograd_against_a_direct_sum(cpu_queue, rng, tuning_dir):
    call = conv_call(cpu_queue, rng, (1, 32, 12, 12), (32, 32, 3, 3), padding=1, channels_last=True)
    result = ck.tune(ck.conv, *call.args, **call.kwargs, budget_s=2)
    assert all(seconds is not None for _, seconds in result.trials)
    call.check(result.config)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["dense", "depthwise", "narrow", "winograd", "lines"])
@pytest.mark.parametrize("seed", range(100, 116))
def test_every_schedule_on_random_geometry(queue, gpu_queue, seed, kind):
    call = random_conv(gpu_queue if seed % 4 == 3 else queue, seed, kind)
    candidates = call.plan.candidates
    for config in [*one_of_each_schedule(call.plan), candidates[seed % len(candidates)]]:
        call.check(config)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100, 124))
def test_pool_configs_on_random_geometry(queue, gpu_queue, seed):
    call = random_pool(gpu_queue if seed % 4 == 3 else queue, seed)
    candidates = call.plan.candidates
    call.check(candidates[seed % len(candidates)])


@pytest.mark.slow
@pytest.mark.parametrize(
    "facts",
    [
        {"vector_width": 16, "vector_registers": 32, "isa": ""},
        {"vector_width": 4, "vector_registers": 32, "isa": ""},
        {"max_group_size": 1, "max_item_sizes": (1, 1, 1)},
        {"is_cpu": False, "max_group_size": 1024, "max_item_sizes": (1024, 1, 1)},
        {"private_bytes": 128 << 10},
    ],
)
@pytest.mark.parametrize("channels_last", [False, True])
def test_other_devices(queue, rng, facts, channels_last):
    other = queue_as(queue, **facts)
    for channels, w_shape, stride in ((70, (45, 70, 3, 3), 1), (3, (45, 3, 7, 7), 2), (37, (37, 1, 3, 3), 1)):
        conv_call(other, rng, (2, channels, 15, 37), w_shape, stride, 1, channels_last=channels_last).check()
