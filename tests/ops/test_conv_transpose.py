import itertools

import numpy as np
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.kernels.conv.transposed import phases
from clkern.kernels.conv.window import Axis
from clkern.reference import conv as reference
from tests.geometry import Call, arranged
from tests.support import assert_close, bfloat16, one_of_each_schedule, scattered


def ones(queue, *shape):
    return to_device(np.ones(shape, np.float32), queue)


def transposed_call(
    queue, rng, x_shape, w_shape, stride=1, padding=0, extra=0, groups=1, dilation=1, *, channels_last=False,
    packed=False, dtype=np.float32, is_scattered=False,
):  # fmt: skip
    """With a bias, a residual and a clamp. The shapes are given with their channels first."""
    rank = len(x_shape) - 2
    x, w, bias = (rng.standard_normal(shape).astype(dtype) for shape in (x_shape, w_shape, groups * w_shape[1]))
    strides, extras, dilations = (np.broadcast_to(of, rank) for of in (stride, extra, dilation))
    pairs = np.broadcast_to(padding, (rank, 2))
    size = np.subtract(x_shape[2:], 1) * strides + np.subtract(w_shape[2:], 1) * dilations + 1 - pairs.sum(1) + extras
    y = reference.conv_transpose(x, w, size, strides, pairs[:, 0], dilations, groups)
    residual = rng.standard_normal(y.shape).astype(dtype)
    expected = np.maximum(y + bias.astype(np.float64).reshape(-1, *[1] * rank) + residual.astype(np.float64), -1)

    def put(array):
        array = arranged(array, channels_last and array.ndim > 1)
        return scattered(queue, array, rng) if is_scattered else to_device(array, queue)

    weight = ck.pack_filter(put(w), groups=groups, channels_last=channels_last) if packed else put(w)
    kwargs = {"channels_last": channels_last, "epilogue": "maximum(y + r, -1)", "operands": {"r": put(residual)}}
    args = put(x), weight, put(bias), stride, pairs.tolist(), extra, groups, dilation
    return Call(ck.conv_transpose, args, kwargs, arranged(expected, channels_last))


def random_call(queue, seed):
    rng = np.random.default_rng(seed)
    rank = int(rng.choice([1, 2, 2, 3]))
    choices = [1, 2, 3, 4, 7][: 6 - rank], [1, 2, 2, 3, 6][: 6 - rank], [1, 1, 1, 2, 3]
    kernel, stride, dilation = (rng.choice(of, rank) for of in choices)
    size = rng.integers(1, {1: 50, 2: 20, 3: 7}[rank], rank)
    spanned = (size - 1) * stride + (kernel - 1) * dilation + 1
    padding = np.minimum(rng.integers(0, 5, (rank, 2)), (spanned[:, None] - 1) // 2)
    extra = rng.integers(0, np.maximum(stride, dilation))
    kinds = [(1, 20, 37), (1, 33, 3), (3, 5, 9), (21, 1, 1), (6, 1, 2), (9, 2, 1), (10, 4, 4), (1, 1, 1)]
    groups, channels, columns = kinds[seed % len(kinds)]
    shapes = (int(rng.integers(1, 3)), groups * channels, *size), (groups * channels, columns, *kernel)
    options = {
        "channels_last": bool(rng.random() < 0.5),
        "packed": rng.random() < 0.3,
        "is_scattered": rng.random() < 0.25,
        "dtype": [np.float32, np.float32, np.float32, np.float16, bfloat16][rng.integers(5)],
    }
    return transposed_call(
        queue, rng, *shapes, stride.tolist(), padding, extra.tolist(), groups, dilation.tolist(), **options
    )


def test_reference_on_a_case_worked_out_by_hand():
    x, w = np.array([[[1, 2, 3]]]), np.array([[[1, 10, 100]]])
    assert reference.conv_transpose(x, w, [7], [2], [1], [1]).tolist() == [[[10, 102, 20, 203, 30, 300, 0]]]


def test_the_reference_is_the_adjoint_of_a_convolution(rng):
    x, w = rng.standard_normal((2, 6, 9, 8)), rng.standard_normal((4, 3, 3, 2))
    y = reference.conv(x, w, [2, 3], [(1, 0), (2, 1)], [2, 1], 2)
    dy = rng.standard_normal(y.shape)
    dx = reference.conv_transpose(dy, w, (9, 8), [2, 3], [1, 2], [2, 1], 2)
    assert np.vdot(dx, x) == pytest.approx(np.vdot(dy, y), rel=1e-12)


@pytest.mark.parametrize("joins", [False, True])
def test_phases_give_each_output_exactly_its_own_taps(joins):
    for taps, stride, dilation, before, size in itertools.product(
        range(1, 8), range(1, 7), (1, 2, 3), range(5), (2, 13)
    ):
        axis, found = Axis("w", taps, stride, dilation), []
        reached = phases.reached(axis, before, size, joins)
        for run in [*reached, *phases.unreached(axis, size, reached)]:
            step = phases.window_axis(axis, run.taps).dilation
            for phase, n in itertools.product(range(run.number), range(run.outputs)):
                pairs = {
                    (n - run.before + j * step, run.last_tap + phase - j * phases.tap_step(axis))
                    for j in range(run.taps)
                }
                found.append((run.first + phase + n * run.step, pairs))
        places = [[(divmod(out + before - tap * dilation, stride), tap) for tap in range(taps)] for out in range(size)]
        expected = [{(cell, tap) for (cell, rest), tap in each if not rest} for each in places]
        assert sorted(found, key=lambda entry: entry[0]) == list(enumerate(expected))


@pytest.mark.parametrize(
    "x_shape, w_shape, geometry, options",
    [
        ((2, 8, 5, 9), (8, 19, 3, 3), (2, 1, 1), {"channels_last": True}),
        ((1, 6, 4, 7), (6, 3, 4, 4), (4,), {"packed": True}),
        ((1, 6, 4, 7), (6, 3, 4, 4), (4,), {"channels_last": True, "dtype": np.float16}),
        ((2, 10, 3, 2, 4), (10, 2, 2, 1, 2), (1, 0, 1, 2, 2), {"is_scattered": True}),
        ((1, 19, 5, 6), (19, 1, 4, 4), (2, 1, 0, 19), {"channels_last": True, "packed": True}),
        ((1, 5, 23), (5, 1, 2), (3, [(4, 0)], 2, 5), {}),
    ],
    ids=["3 x 3", "patches", "patches, channels last", "3-D", "depthwise", "taps reach some outputs"],
)
def test_conv_transpose(queue, rng, x_shape, w_shape, geometry, options):
    transposed_call(queue, rng, x_shape, w_shape, *geometry, **options).check()


def test_float64(queue, rng):
    transposed_call(queue, rng, (1, 5, 9), (5, 7, 4), 2, 1, dtype=np.float64).check()


def test_on_a_gpu(gpu_queue, rng):
    call = transposed_call(gpu_queue, rng, (2, 8, 5, 9), (8, 19, 3, 3), 2, 1, 1, channels_last=True)
    assert call.plan.config["schedule"] == "staged"
    call.check()


@pytest.mark.parametrize("size, padding, before", [(8, "same", 0), (9, "same", 1), (8, [(2, 0)], 2), (10, "valid", 0)])
def test_the_input_gradient_has_the_shape_that_is_asked_for(queue, rng, size, padding, before):
    w = rng.standard_normal((4, 5, 3), np.float32)
    outputs = {"same": -(-size // 2), "valid": 4}[padding] if isinstance(padding, str) else 4
    dy = rng.standard_normal((2, 4, outputs), np.float32)
    dx = ck.conv_backward_input(to_device(dy, queue), to_device(w, queue), (2, 5, size), 2, padding)
    assert_close(dx, reference.conv_transpose(dy, w, [size], [2], [before], [1]))


def test_the_input_gradient_of_a_depthwise_filter_may_add_to_its_output(queue, rng):
    dy, w, total = (rng.standard_normal(shape, np.float32) for shape in ((1, 3, 3, 18), (3, 1, 2, 2), (1, 3, 7, 36)))
    out = to_device(total, queue)
    arguments = to_device(dy, queue), to_device(w, queue), [1, 3, 7, 36], 2
    ck.conv_backward_input(*arguments, groups=3, epilogue="y + total", operands={"total": out}, out=out)
    assert_close(out, total + reference.conv_transpose(dy, w, (7, 36), [2, 2], [0, 0], [1, 1], 3))


def test_same_padding_multiplies_the_size_by_the_stride(queue, rng):
    x, w = rng.standard_normal((2, 4, 4), np.float32), rng.standard_normal((4, 5, 3), np.float32)
    y = ck.conv_transpose(to_device(x, queue), to_device(w, queue), stride=2, padding="same")
    assert_close(y, reference.conv_transpose(x, w, [8], [2], [0], [1]))


def test_an_infinity_reaches_only_the_outputs_that_its_taps_do(queue):
    dy = np.ones((2, 4, 4), np.float32)
    dy[0, 1, 2] = np.inf
    dx = ck.conv_backward_input(to_device(dy, queue), ones(queue, 4, 5, 3), (2, 5, 8), 2, "same")
    assert to_host(dx)[0, 0].tolist() == [4, 4, 8, 4, np.inf, np.inf, np.inf, 4]


def test_phases_share_their_programs_and_no_workspace_grows_with_the_image(queue, rng):
    call = transposed_call(queue, rng, (2, 8, 5, 9), (8, 19, 3, 3), 2, 1, 1, channels_last=True)
    assert call.plan.source.count("kernel __attribute__") == 2
    assert call.plan.workspace_bytes <= 4 * 8 * 32 * 2 * 2


def test_a_stride_of_one_reaches_winograd(cpu_queue, rng):
    call = transposed_call(cpu_queue, rng, (1, 64, 24, 24), (64, 64, 3, 3), 1, 1, channels_last=True)
    assert "Winograd" in call.plan.precision["rounding"]
    call.check()


def test_empty_arrays(queue):
    assert ck.conv_transpose(ones(queue, 0, 3, 5), ones(queue, 3, 4, 3), stride=2).shape == (0, 4, 11)
    assert ck.conv_transpose(ones(queue, 2, 3, 5), ones(queue, 3, 0, 3)).shape == (2, 0, 7)
    assert ck.conv_backward_input(ones(queue, 1, 3, 2), ones(queue, 3, 4, 3), (1, 4, 0), 1, 2).shape == (1, 4, 0)
    bias = to_device(np.array([2, 3], np.float32), queue)
    y = ck.conv_transpose(ones(queue, 1, 0, 1), ones(queue, 0, 2, 2), bias, 2)
    assert to_host(y).tolist() == [[[2, 2], [3, 3]]]


def test_a_plan_survives_json(queue, rng):
    call = transposed_call(queue, rng, (1, 6, 4, 7), (6, 3, 4, 4), 4, packed=True)
    plan = ck.Plan.from_json(call.plan.to_json(), queue)
    assert_close(plan(*call.args, **call.kwargs), call.expected)


@pytest.mark.parametrize(
    "w_shape, options, message",
    [
        ((4, 2, 3, 3), {}, "expected a weight with 3 axes"),
        ((2, 4, 3), {}, r"x has 4 channels.*weight.shape\[0\] to be 4, not 2"),
        ((4, 2, 3), {"groups": 3}, "groups is 3; expected a divisor of the 4 channels of x"),
        ((4, 2, 3), {"stride": 0}, "stride is 0"),
        ((4, 2, 3), {"stride": 2, "output_padding": 2}, "output_padding is 2; expected less than"),
        ((4, 2, 3), {"output_padding": [-1]}, r"output_padding\[0\] is -1"),
        ((4, 2, 3), {"padding": [(3, 4)]}, r"padding is .*leaves \(0,\) of the \(7,\) cells"),
        ((4, 2, 3), {"padding": "full"}, "padding is 'full'"),
    ],
)
def test_bad_geometry(queue, w_shape, options, message):
    with pytest.raises(ck.InvalidProblemError, match=message):
        ck.conv_transpose(ones(queue, 1, 4, 5), ones(queue, *w_shape), **options)


@pytest.mark.parametrize(
    "input_shape, message",
    [
        (7, r"input_shape is 7; expected a tuple or a list"),
        (np.array([1, 2, 7]), "expected a tuple or a list"),
        ((), r"input_shape is \(\); expected \(1, 2, \*S\) with 1 spatial"),
        ((1, 3, 7), r"input_shape is \(1, 3, 7\)"),
        ((2, 2, 7), r"input_shape is \(2, 2, 7\)"),
        ((1, 2, 7.0), r"input_shape\[2\] is 7.0"),
        ((1, 2, 2), r"weight spans \(3,\) cells, but input_shape has \(2,\)"),
        ((1, 2, 8), r"dy has the spatial shape \(5,\); expected \(6,\)"),
    ],
)
def test_a_bad_input_shape(queue, input_shape, message):
    with pytest.raises(ck.InvalidProblemError, match=message):
        ck.conv_backward_input(ones(queue, 1, 4, 5), ones(queue, 4, 2, 3), input_shape)


def test_other_bad_input(queue):
    x, w = ones(queue, 1, 4, 5), ones(queue, 4, 4, 3)
    with pytest.raises(ck.InvalidProblemError, match=r"bias has shape \(4,\); expected \(8,\)"):
        ck.conv_transpose(x, w, ones(queue, 4), groups=2)
    with pytest.raises(ck.UnsupportedError, match="the result spans"):
        ck.conv_transpose(x, w, stride=2**30)
    with pytest.raises(ck.InvalidProblemError, match="out overlaps dy"):
        ck.conv_backward_input(x, w, x.shape, padding=1, out=x)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_random_geometry(queue, gpu_queue, seed):
    random_call(gpu_queue if seed % 5 == 4 else queue, seed).check()


@pytest.mark.slow
@pytest.mark.parametrize("channels_last", [False, True])
def test_every_schedule(queue, rng, channels_last):
    call = transposed_call(queue, rng, (2, 20, 6, 13), (20, 37, 6, 5), 2, 2, 1, channels_last=channels_last)
    for config in one_of_each_schedule(call.plan):
        call.check(config)


@pytest.mark.slow
def test_tuning(queue, rng, tuning_dir):
    call = transposed_call(queue, rng, (1, 16, 8, 8), (16, 32, 3, 3), 2, 1, 1, channels_last=True, packed=True)
    result = ck.tune(call.op, *call.args, **call.kwargs, budget_s=2)
    assert all(seconds is not None for _, seconds in result.trials)
    call.check(result.config)
