"""conv_backward_weight, against its reference. That is itself checked as the adjoint of the convolution."""

import numpy as np
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.reference.conv import conv
from clkern.reference.conv import conv_backward_weight as reference
from tests.geometry import arranged
from tests.support import assert_close, bfloat16, one_of_each_schedule, scattered

# x and the weight with their channels first, stride, padding, dilation
LAYERS = {
    "3 x 3": ((2, 10, 9, 21), (19, 10, 3, 3), (1, 1), [(1, 1), (1, 1)], (1, 1)),
    "stem": ((2, 3, 13, 41), (20, 3, 5, 7), (2, 2), [(2, 1), (3, 3)], (1, 1)),
    "depthwise": ((3, 21, 9, 23), (21, 1, 3, 3), (1, 1), [(1, 1), (1, 1)], (1, 1)),
    "grouped 3-D": ((2, 6, 4, 5, 9), (10, 3, 2, 2, 3), (1, 2, 3), [(0, 1), (2, 0), (4, 4)], (2, 1, 2)),
    "two outputs for each channel, 1-D": ((2, 5, 70), (10, 1, 11), (2,), [(30, 3)], (3,)),
}


def random_layer(rng):
    rank, groups = rng.integers(1, 4), rng.choice([1, 1, 2, 5, 18])
    channels, outputs = rng.choice([1, 1, 2, 3, 9]), rng.choice([1, 2, 5, 18])
    kernel, stride, dilation = (rng.integers(1, most, rank).tolist() for most in (5 - rank // 3, 4, 3))
    padding = [tuple(rng.integers(0, 4, 2).tolist()) for _ in kernel]
    least = [max(1, (k - 1) * d + 1 - sum(pair)) for k, d, pair in zip(kernel, dilation, padding, strict=True)]
    size = [n + int(rng.integers(0, (300, 24, 8)[rank - 1])) for n in least]
    x_shape, w_shape = (rng.integers(1, 4), groups * channels, *size), (groups * outputs, channels, *kernel)
    return tuple(map(int, x_shape)), tuple(map(int, w_shape)), stride, padding, dilation


def arrays(rng, layer, dtype=np.float32):
    """dy, x and the right gradient."""
    x_shape, w_shape, *geometry = layer
    groups = x_shape[1] // w_shape[1]
    x = rng.standard_normal(x_shape).astype(dtype)
    dy = rng.standard_normal(conv(x, np.zeros(w_shape), *geometry, groups).shape).astype(dtype)
    return dy, x, reference(dy, x, w_shape[2:], *geometry, groups)


def check(queue, rng, layer, channels_last, dtype=np.float32, is_scattered=False, configs=lambda plan: [None]):
    """Adds the gradient to an earlier one, in place."""
    dy, x, gradient = (arranged(array, channels_last) for array in arrays(rng, layer, dtype))
    earlier = rng.standard_normal(gradient.shape).astype(dtype)

    def put(array):
        return scattered(queue, array, rng) if is_scattered else to_device(array, queue)

    args = put(dy), put(x), gradient.shape, *layer[2:], layer[0][1] // layer[1][1]
    for config in configs(ck.plan(ck.conv_backward_weight, *args, channels_last=channels_last)):
        total = put(earlier)
        fused = {"epilogue": "total + y", "operands": {"total": total}, "out": total}
        ck.conv_backward_weight(*args, channels_last=channels_last, **fused, config=config)
        assert_close(total, earlier.astype(np.float64) + gradient)


@pytest.mark.parametrize("seed", range(10))
def test_the_reference_is_the_adjoint_of_the_convolution(seed):
    rng = np.random.default_rng(seed)
    layer = x_shape, w_shape, *geometry = random_layer(rng)
    (dy, x, gradient), w = arrays(rng, layer, np.float64), rng.standard_normal(w_shape)
    assert np.vdot(gradient, w) == pytest.approx(np.vdot(dy, conv(x, w, *geometry, x_shape[1] // w_shape[1])))


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_each_kind_of_layer(queue, rng, name, channels_last):
    check(queue, rng, LAYERS[name], channels_last)


@pytest.mark.parametrize(("name", "channels_last"), [("3 x 3", True), ("depthwise", True), ("depthwise", False)])
def test_a_gpu_s_schedules(gpu_queue, rng, name, channels_last):
    check(gpu_queue, rng, LAYERS[name], channels_last)


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("3 x 3", {"schedule": "split_registers", "group_splits": 3, "block_depth": 64}),
        ("depthwise", {"schedule": "depthwise", "group_splits": 3}),
    ],
)
def test_the_pixels_are_split_in_the_middle_of_a_line(cpu_queue, rng, name, config):
    (_, *image), *rest = LAYERS[name]
    check(cpu_queue, rng, ((4, *image), *rest), True, configs=lambda plan: [config])


@pytest.mark.parametrize(
    ("name", "channels_last", "dtype", "splits"),
    [
        ("3 x 3", True, np.float32, 1),
        ("3 x 3", False, bfloat16, 3),
        ("stem", False, np.float32, 2),
        ("grouped 3-D", True, np.float64, 4),
    ],
)
def test_blocks_on_a_cpu(cpu_queue, rng, name, channels_last, dtype, splits):
    config = {"schedule": "blocks", "block_patches": 16, "group_splits": splits}
    check(cpu_queue, rng, LAYERS[name], channels_last, dtype, dtype is np.float64, lambda plan: [config])


@pytest.mark.parametrize(("channels_last", "splits"), [(True, 1), (False, 3)])
def test_winograd_keeps_what_is_not_finite_to_its_own_taps(cpu_queue, rng, channels_last, splits):
    layer = (3, 37, 14, 18), (35, 37, 3, 3), (1, 1), [(1, 0), (2, 1)], (1, 1)
    dy, x, _ = arrays(rng, layer)
    x[1, 2, 0, 17], dy[2, 33, 5, 5] = np.inf, np.nan
    with np.errstate(invalid="ignore"):
        expected = arranged(reference(dy, x, (3, 3), *layer[2:], 1), channels_last)
    args = *(to_device(arranged(array, channels_last), cpu_queue) for array in (dy, x)), expected.shape, *layer[2:]
    config = {"schedule": "winograd", "block_channels": 32, "block_outputs": 32, "group_splits": splits}
    plan = ck.plan(ck.conv_backward_weight, *args, channels_last=channels_last, config=config)
    assert "Winograd" in plan.precision["rounding"]
    assert_close(plan(*args, channels_last=channels_last, config=config), expected, 1e-5)


@pytest.mark.parametrize(("name", "dtype"), [("stem", np.float16), ("depthwise", bfloat16), ("3 x 3", np.float64)])
def test_views_and_other_types(queue, rng, name, dtype):
    check(queue, rng, LAYERS[name], False, dtype, is_scattered=True)


@pytest.mark.parametrize(("padding", "pairs"), [("same", [(1, 2)]), ("valid", [(0, 0)]), (2, [(2, 2)])])
def test_every_form_of_padding(queue, rng, padding, pairs):
    dy, x, gradient = arrays(rng, ((2, 3, 19), (8, 3, 4), (2,), pairs, (1,)))
    assert_close(ck.conv_backward_weight(to_device(dy, queue), to_device(x, queue), (8, 3, 4), 2, padding), gradient)


@pytest.mark.parametrize("groups", [1, 4])
def test_empty_arrays(queue, groups):
    def gradient(images, outputs):
        dy, x = (to_device(np.ones((images, *shape), np.float32), queue) for shape in ((outputs, 3), (4, 5)))
        return to_host(ck.conv_backward_weight(dy, x, (outputs, 4 // groups, 3), groups=groups, epilogue="y + 1"))

    np.testing.assert_array_equal(gradient(0, 4), np.ones((4, 4 // groups, 3)))
    assert gradient(2, 0).shape == (0, 4 // groups, 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weight_shape": (6, 4, 3)}, r"weight_shape is \(6, 4, 3\); expected \(O, 4, \*kernel\) with 2"),
        ({"weight_shape": (6, 2, 3, 3)}, r"weight_shape is \(6, 2, 3, 3\)"),
        ({"weight_shape": (6, 4, 0, 3)}, "positive kernel size"),
        ({"weight_shape": (6, 4, 3.0, 3)}, r"weight_shape\[2\] is 3.0"),
        ({"weight_shape": 6}, "weight_shape is 6"),
        ({"weight_shape": (6, 4, 9, 3)}, "weight_shape spans"),
        ({"weight_shape": (5, 4, 3, 3)}, r"dy has shape \(2, 6, 5, 6\); expected \(2, 5, 5, 6\)"),
        ({"padding": 1}, r"dy has shape \(2, 6, 5, 6\); expected \(2, 6, 7, 8\)"),
        ({"groups": 3}, "groups is 3; expected a divisor of the 4 channels"),
        ({"groups": 4, "weight_shape": (6, 1, 3, 3)}, "groups is 4; expected a divisor of the 6 outputs"),
        ({"stride": 0}, "stride is 0"),
    ],
)
def test_bad_arguments_are_named(queue, change, message):
    dy, x = (to_device(np.zeros(shape, np.float32), queue) for shape in ((2, 6, 5, 6), (2, 4, 7, 8)))
    with pytest.raises(ck.InvalidProblemError, match=message):
        ck.conv_backward_weight(dy, x, **{"weight_shape": (6, 4, 3, 3), **change})


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24))
def test_random_layers_under_several_configs(request, seed):
    rng = np.random.default_rng(seed)
    queue = request.getfixturevalue("gpu_queue" if seed % 3 == 0 else "queue")

    def configs(plan):
        return [*one_of_each_schedule(plan)[:2], plan.candidates[rng.integers(len(plan.candidates))]]

    check(queue, rng, random_layer(rng), seed % 2 == 0, is_scattered=seed % 4 == 1, configs=configs)
