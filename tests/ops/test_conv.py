import numpy as np
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.reference import conv as reference
from tests.geometry import arranged, conv_call, random_conv
from tests.support import FLOAT_TYPES, assert_close, bfloat16, queue_as

ONE = [(1, 1), (1, 1)]


def ones(queue, *shape, dtype=np.float32):
    return to_device(np.ones(shape, dtype), queue)


def test_reference_on_a_case_worked_out_by_hand():
    x, w = np.arange(1, 7).reshape(1, 1, 6), np.array([[[1, 10]]])
    assert reference.conv(x, w, [2], [(1, 0)], [2]).tolist() == [[[20, 42, 64]]]


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("padding", [((0, 1), (0, 1)), "same"])
def test_padding_on_one_side(queue, channels_last, padding):
    x, w = (to_device(arranged(np.ones((1, 1, n, n), np.float32), channels_last), queue) for n in (4, 3))
    y = ck.conv(x, w, stride=2, padding=padding, channels_last=channels_last)
    assert to_host(y).reshape(2, 2).tolist() == [[9, 6], [6, 4]]


@pytest.mark.parametrize("size", [7, 8, 9])
def test_same_and_valid_padding(queue, rng, size):
    x, w = rng.standard_normal((1, 2, size), np.float32), rng.standard_normal((3, 2, 3), np.float32)
    dx, dw = to_device(x, queue), to_device(w, queue)
    same = {7: (2, 2), 8: (1, 2), 9: (1, 1)}[size]
    assert_close(ck.conv(dx, dw, None, 3, "same", 2), reference.conv(x, w, [3], [same], [2]))
    assert_close(ck.conv(dx, dw, None, 3, "valid", 2), reference.conv(x, w, [3], [(0, 0)], [2]))


@pytest.mark.parametrize("kind", ["dense", "depthwise"])
@pytest.mark.parametrize("seed", range(4))
def test_random_geometry(queue, seed, kind):
    random_conv(queue, seed, kind).check()


@pytest.mark.parametrize("dtype", FLOAT_TYPES[1:])
def test_types(queue, rng, dtype):
    call = conv_call(queue, rng, (1, 5, 6, 9), (7, 5, 2, 3), padding=1, channels_last=True, dtype=dtype)
    assert call.plan.precision["accumulator"] == ("float64" if dtype is np.float64 else "float32")
    call.check()


def test_types_are_separate_and_the_bias_joins_the_unrounded_sum(queue):
    x, w = ones(queue, 1, 300, 4, dtype=np.float16), to_device(np.full((2, 300, 1), 256, bfloat16), queue)
    bias = to_device(np.array([-76799.5, -76800], np.float32), queue)  # the sum alone is past float16's range
    y = ck.conv(x, w, bias)
    assert y.dtype == np.float16
    assert to_host(y)[0].tolist() == [[0.5] * 4, [0] * 4]
    assert to_host(ck.conv(x, w, dtype="float32")).tolist() == [[[76800] * 4] * 2]


@pytest.mark.parametrize("channels_last, stride", [(True, 1), (False, 1), (True, 2)])
def test_one_by_one_filters_are_a_plain_product(queue, rng, channels_last, stride):
    call = conv_call(queue, rng, (2, 9, 13, 11), (18, 9, 1, 1), stride, channels_last=channels_last)
    assert "tap" not in call.plan.source
    call.check()


def test_a_one_by_one_filter_may_see_padding(queue, rng):
    conv_call(queue, rng, (1, 4, 5), (3, 4, 1), padding=[(0, 2)]).check()


def test_no_workspace_holds_the_windows(queue):
    w = ones(queue, 32, 32, 3, 3)
    for image in (ones(queue, 1, 32, 9, 9), ones(queue, 4, 32, 60, 60)):
        assert ck.plan(ck.conv, image, ck.pack_filter(w), stride=2).workspace_bytes == 0
        assert ck.plan(ck.conv, image, w, stride=2).workspace_bytes <= w.nbytes


def test_image_sizes_are_not_baked_in(queue):
    w, config = ck.pack_filter(ones(queue, 16, 8, 3, 3)), {"schedule": "thin", "rows": 2}
    shapes = (2, 9, 9, 8), (3, 20, 31, 8)
    plans = [ck.plan(ck.conv, ones(queue, *s), w, None, 1, s[0], channels_last=True, config=config) for s in shapes]
    assert plans[0].source == plans[1].source


@pytest.mark.parametrize("groups", [1, 6])
def test_the_residual_may_be_the_output(queue, rng, groups):
    x, r = rng.standard_normal((2, 1, 6, 7, 9), np.float32)
    w = rng.standard_normal((6, 6 // groups, 3, 3), np.float32)
    dx, dw, dr = (to_device(array, queue) for array in (x, w, r))
    assert ck.conv(dx, dw, padding=1, groups=groups, epilogue="y + r", operands={"r": dr}, out=dr) is dr
    assert_close(dr, reference.conv(x, w, [1, 1], ONE, [1, 1], groups) + r)
    with pytest.raises(ck.InvalidProblemError, match="out overlaps x"):
        ck.conv(dx, dw, padding=1, groups=groups, out=dx)


def test_empty_arrays(queue):
    assert ck.conv(ones(queue, 0, 3, 5, 5), ones(queue, 4, 3, 3, 3)).shape == (0, 4, 3, 3)
    assert ck.conv(ones(queue, 2, 3, 5), ones(queue, 0, 3, 3)).shape == (2, 0, 3)
    assert ck.conv(ones(queue, 0, 3, 5), ones(queue, 3, 1, 3), groups=3).shape == (0, 3, 3)
    bias = to_device(np.array([2, 3], np.float32), queue)
    for x, w in ((ones(queue, 1, 0, 4), ones(queue, 2, 0, 3)), (ones(queue, 1, 2, 0), ones(queue, 2, 2, 3))):
        padding = 0 if x.shape[-1] else 2
        assert to_host(ck.conv(x, w, bias, padding=padding)).tolist() == [[[2, 2], [3, 3]]]


@pytest.mark.parametrize("groups", [1, 2])
def test_padding_far_larger_than_the_image(queue, groups):
    x, w = ones(queue, 1, 1, 3000, 2), ones(queue, 2, 1, 1, 2 // groups)
    y = ck.conv(x, w, None, (10**6, 1), (10**6, 0), 1, groups, channels_last=True)
    assert y.shape == (1, 3, 3000, 2)
    assert (to_host(y)[0] == np.array([0, 2 // groups, 0])[:, None, None]).all()


@pytest.mark.parametrize("groups", [2, 6])
def test_a_packed_filter_serves_both_layouts_and_survives_json(queue, rng, groups):
    x, w = rng.standard_normal((1, 6, 9), np.float32), rng.standard_normal((6, 6 // groups, 2), np.float32)
    packed = ck.pack_filter(to_device(arranged(w, True), queue), "float16", groups=groups, channels_last=True)
    assert (packed.shape, packed.format, packed.groups) == ((6, 2, 6 // groups), "float16", groups)
    expected = reference.conv(x, w.astype(np.float16), [1], [(0, 0)], [1], groups)
    for channels_last in (False, True):
        dx, options = to_device(arranged(x, channels_last), queue), {"groups": groups, "channels_last": channels_last}
        plan = ck.Plan.from_json(ck.plan(ck.conv, dx, packed, **options).to_json(), queue)
        assert_close(plan(dx, packed, **options), arranged(expected, channels_last))


def test_a_packed_filter_is_no_larger_than_a_plain_one(queue):
    w = ones(queue, 64, 32, 3, 3)
    assert ck.pack_filter(w).nbytes == w.nbytes == 2 * ck.pack_filter(w, bfloat16).nbytes


@pytest.mark.parametrize(
    "x_shape, w_shape, options, message",
    [
        ((1, 4), (2, 4), {}, r"x has shape \(1, 4\)"),
        ((1, 4, 5, 5), (2, 4, 3), {}, "expected a weight with 4 axes"),
        ((1, 4, 5), (2, 4, 0), {}, r"weight has shape \(2, 4, 0\)"),
        ((1, 4, 5), (2, 3, 3), {}, "x has 4 channels in 1 group.*to have 4, not 3"),
        ((1, 4, 5), (3, 1, 3), {"groups": 3}, "groups is 3; expected a divisor of the 4 channels"),
        ((1, 4, 5), (3, 2, 3), {"groups": 2}, "groups is 2; expected a divisor of the 3 output channels"),
        ((1, 4, 5), (2, 4, 3), {"groups": 0}, "groups is 0"),
        ((1, 4, 5), (2, 4, 3), {"stride": 0}, "stride is 0"),
        ((1, 4, 5), (2, 4, 3), {"stride": 1.5}, "stride is 1.5"),
        ((1, 4, 5), (2, 4, 3), {"stride": (1, 1)}, r"stride is \(1, 1\)"),
        ((1, 4, 5), (2, 4, 3), {"dilation": [0]}, r"dilation\[0\] is 0"),
        ((1, 4, 5), (2, 4, 3), {"padding": -1}, "padding is -1"),
        ((1, 4, 5), (2, 4, 3), {"padding": [(0, -2)]}, r"padding\[0\] is -2"),
        ((1, 4, 5), (2, 4, 3), {"padding": [(0, 1, 2)]}, r"expected an integer or \(before, after\)"),
        ((1, 4, 5), (2, 4, 3), {"padding": "full"}, "padding is 'full'"),
        ((1, 4, 5), (2, 4, 3), {"dilation": 4, "padding": 1}, r"spans \(9,\).*\(5,\) and \(7,\)"),
        ((1, 4, 5), (2, 4, 3), {"dtype": "int32"}, "dtype is '?int32"),
    ],
)
def test_bad_geometry(queue, x_shape, w_shape, options, message):
    with pytest.raises(ck.InvalidProblemError, match=message):
        ck.conv(ones(queue, *x_shape), ones(queue, *w_shape), **options)


def test_other_bad_input(queue):
    x, w = ones(queue, 1, 4, 5), ones(queue, 4, 2, 3)
    with pytest.raises(ck.InvalidProblemError, match=r"bias has shape \(3,\); expected \(4,\)"):
        ck.conv(x, w, ones(queue, 3), groups=2)
    with pytest.raises(ck.InvalidProblemError, match="groups is 1; expected 2, which weight was packed for"):
        ck.conv(x, ck.pack_filter(w, groups=2))
    with pytest.raises(ck.InvalidProblemError, match=r"format is '?int4'?; expected one of float32"):
        ck.pack_filter(w, "int4")
    with pytest.raises(TypeError, match="weight is packed"):
        ck.conv(x, ck.pack_weight(ones(queue, 4, 4)))
    with pytest.raises(TypeError, match="to_device"):
        ck.conv(x, np.ones((4, 4, 3), np.float32))
    with pytest.raises(ck.UnsupportedError, match="with its padding"):
        ck.conv(x, w, padding=2**30, groups=2)
    with pytest.raises(ck.UnsupportedError, match="float64"):
        ck.pack_filter(ones(queue_as(queue, has_float64=False), 4, 2, 3), "float64")
