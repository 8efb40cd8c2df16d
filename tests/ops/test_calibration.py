"""`pack_weight(..., calibration=)`."""

import numpy as np
import pyopencl as cl
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.reference import calibration as reference
from clkern.reference.quantization import packed_values, rounded_scales, spread
from tests.runtime.gates import shut_gate
from tests.support import bfloat16, reports, scattered

slow = pytest.mark.slow

NOT_FINITE = "pack_weight: calibration has a NaN or an infinity"


def layer(rng, n=37, k=150):
    """A weight, and the moments of inputs that are correlated and of many sizes."""
    x = (rng.standard_normal((300, 6)) @ rng.standard_normal((6, k)) + rng.standard_normal((300, k))) / 30
    x *= np.exp(rng.standard_normal(k))
    return rng.standard_normal((n, k), np.float32), (x.T @ x).astype(np.float32)


def packed(queue, w, moments, format="int4", **options):
    return ck.pack_weight(to_device(w, queue), format, calibration=to_device(moments, queue), **options)


def values(*arguments, **options):
    return to_host(packed(*arguments, **options).dequantize())


def costs(values, w, matrix):
    """Of each row."""
    errors = values.astype(np.float64) - w
    return ((errors @ matrix) * errors).sum(axis=1)


def assert_is_calibrated(weight, w, moments, scale_dtype=np.float32, scales=None):
    """Float32 may settle a near tie the other way, which sends the rest of that row down another path as good."""
    format, group_size, matrix = weight.format, weight.group_size, reference.damped(moments)
    got, own_scales, w = to_host(weight.dequantize()), to_host(weight.scales), w.astype(np.float32)
    if scales is None:
        scales = reference.searched_scales(w, moments, format, group_size, scale_dtype)
        rounded = (reference.nearest(w, spread(s, group_size, w.shape[1]), format) for s in (own_scales, scales))
        own, best = (costs(each, w, np.diag(matrix.diagonal())) for each in rounded)
        np.testing.assert_allclose(own, best, rtol=1e-3, atol=1e-12)
    else:
        np.testing.assert_array_equal(own_scales, rounded_scales(scales, scale_dtype))
    expected = reference.fed_back(w, moments, own_scales, format, group_size)
    assert np.isclose(got, expected, rtol=1e-6, atol=0).all(axis=1).mean() >= 0.9
    np.testing.assert_allclose(costs(got, w, matrix).sum(), costs(expected, w, matrix).sum(), rtol=0.02, atol=1e-12)


@pytest.mark.parametrize(
    ("format", "group_size", "scale_dtype"),
    [
        ("int4", 32, np.float32),
        ("int8", 7, np.float16),
        ("float8_e4m3fn", None, np.float32),
        pytest.param("int4", 12, bfloat16, marks=slow),
        pytest.param("int4", 128, np.float16, marks=slow),
        pytest.param("int4", 1000, np.float32, marks=slow),
        pytest.param("int8", None, bfloat16, marks=slow),
        pytest.param("int8", 1, np.float16, marks=slow),
        pytest.param("float8_e5m2", 16, np.float16, marks=slow),
    ],
)
def test_each_format_follows_the_reference_and_beats_rounding(queue, rng, format, group_size, scale_dtype):
    w, matrix = layer(rng)
    found = [costs(packed_values(w, format, group_size, scale_dtype), w, matrix).sum()]
    for moments in (matrix.diagonal(), matrix):
        weight = packed(queue, w, moments, format, group_size=group_size, scale_dtype=scale_dtype)
        plain = ck.pack_weight(to_device(w, queue), format, group_size=group_size, scale_dtype=scale_dtype)
        assert repr(weight) == repr(plain)
        assert_is_calibrated(weight, w, moments, scale_dtype)
        found.append(costs(to_host(weight.dequantize()), w, matrix).sum())
    assert found[2] < 0.8 * found[1] < 0.8 * 0.9 * found[0]


@pytest.mark.parametrize(
    "shape",
    [(65, 64), (33, 65), (130, 259), (3, 6), *(pytest.param(s, marks=slow) for s in [(1, 1), (1, 130), (9, 1)])],
)
def test_any_shape(queue, rng, shape):
    w, matrix = layer(rng, *shape)
    assert_is_calibrated(packed(queue, w, matrix), w, matrix)


@pytest.mark.parametrize("shape", [(0, 8), (8, 0)])
def test_an_empty_weight(queue, shape):
    assert values(queue, np.ones(shape, np.float32), np.eye(shape[1], dtype=np.float32)).shape == shape


@pytest.mark.parametrize(
    ("weight_type", "moments_type"),
    [
        (bfloat16, np.float16),
        pytest.param(np.float16, np.float64, marks=slow),
        pytest.param(np.float64, bfloat16, marks=slow),
    ],
)
def test_any_views_and_types(queue, rng, weight_type, moments_type):
    w, matrix = layer(rng)
    w, matrix = w.astype(weight_type), matrix.astype(moments_type)
    for moments in (matrix, matrix.diagonal()):
        weight = ck.pack_weight(scattered(queue, w, rng), "int4", calibration=scattered(queue, moments, rng))
        assert_is_calibrated(weight, w, moments)


def test_given_scales_are_kept(queue, rng):
    w, matrix = layer(rng)
    scales = rng.uniform(0.2, 0.5, (37, 5)).astype(np.float32)
    scales[3, 1] = 0
    options = {"scales": to_device(scales, queue), "scale_dtype": np.float16}
    assert_is_calibrated(packed(queue, w, matrix, **options), w, matrix, np.float16, scales)
    plain = ck.pack_weight(to_device(w, queue), "int4", **options)
    np.testing.assert_array_equal(values(queue, w, matrix.diagonal(), **options), to_host(plain.dequantize()))


@pytest.mark.parametrize("kind", ["dead", "all but one dead", "constant", "one sample", "an outlier", "lopsided"])
def test_inputs_that_leave_the_matrix_singular_or_skewed(queue, rng, kind):
    w, matrix = layer(rng)
    x, skew = rng.standard_normal(150), np.triu(matrix, 1)
    alive, sizes = rng.random(150) < 0.5, np.where(np.arange(150) == 77, 1e6, 1)
    matrix = {
        "dead": matrix * np.outer(alive, alive),
        "all but one dead": np.diag(np.arange(150) == 9),
        "constant": np.ones((150, 150)),
        "one sample": np.outer(x, x),
        "an outlier": matrix * np.outer(sizes, sizes),
        "lopsided": matrix + skew - skew.T,
    }[kind].astype(np.float32)
    weight = packed(queue, w, matrix)
    assert_is_calibrated(weight, w, matrix)
    got, plain = to_host(weight.dequantize()), packed_values(w, "int4")
    assert costs(got, w, matrix).sum() < 0.5 * costs(plain, w, matrix).sum()
    assert np.linalg.norm(got - w) < 1.5 * np.linalg.norm(plain - w)  # inputs that were not seen are not given up


@pytest.mark.parametrize("place", [(0, 1), (149, 3), (70, 148)])
@pytest.mark.parametrize("entry", [np.nan, np.inf, -np.inf, 1e6, 3e38])
def test_a_matrix_that_no_inputs_could_give_counts_as_its_diagonal(queue, rng, entry, place):
    w, matrix = layer(rng)
    matrix[place] = entry
    with reports(queue, None if np.isfinite(entry) else NOT_FINITE):
        weight = packed(queue, w, matrix)
    np.testing.assert_array_equal(to_host(weight.dequantize()), values(queue, w, matrix.diagonal()))


@pytest.mark.parametrize("entry", [np.nan, np.inf, -1, None])
def test_a_diagonal_that_no_inputs_could_give_counts_as_ones(queue, rng, entry):
    w, matrix = layer(rng)
    if entry is None:
        matrix[:] = 0
    else:
        matrix[40, 40] = entry
    alike = values(queue, w, np.ones(150, np.float32))
    for moments in (matrix, matrix.diagonal()):
        with reports(queue, None if np.isfinite(moments).all() else NOT_FINITE):
            weight = packed(queue, w, moments)
        np.testing.assert_array_equal(to_host(weight.dequantize()), alike)


@pytest.mark.parametrize("power", [-80, 80])
def test_only_proportions_matter(queue, rng, power):
    w, matrix = layer(rng)
    expected, factor = values(queue, w, matrix), np.float32(2.0**power)
    np.testing.assert_array_equal(values(queue, w, matrix * factor), expected)
    np.testing.assert_array_equal(values(queue, w * factor, matrix), expected * factor)


@pytest.mark.parametrize(("format", "group_size", "scale_dtype"), [("int4", 32, np.float32), ("int8", 7, np.float16)])
def test_zeros_stay_and_a_bad_weight_spoils_only_its_group(queue, rng, format, group_size, scale_dtype):
    w, matrix = layer(rng)
    w[2, 40], w[5, 149], w[7] = np.nan, -np.inf, 0
    with np.errstate(invalid="ignore"):
        plain = packed_values(w, format, group_size, scale_dtype)
    weight = packed(queue, w, matrix, format, group_size=group_size, scale_dtype=scale_dtype)
    got = to_host(weight.dequantize())
    np.testing.assert_array_equal(np.isnan(got), np.isnan(plain))
    assert np.nanmax(np.abs(got - w)) < 1
    assert not got[7].any()
    assert (to_host(weight.scales)[7] == (format == "int8")).all()


def test_a_weight_that_is_on_the_grid_stays(queue, rng):
    w, matrix = layer(rng)
    on_grid = packed_values(w, "int4").astype(np.float32)
    np.testing.assert_array_equal(values(queue, on_grid, matrix), on_grid)


def test_every_config_and_class_of_device_chooses_the_same(queue, gpu_queue, rng):
    w, matrix = layer(rng, 70)
    expected = values(queue, w, matrix)
    np.testing.assert_array_equal(values(gpu_queue, w, matrix), expected)
    config = {"schedule": "panelled", "vectors": 4, "cols": 2}
    np.testing.assert_array_equal(values(queue, w, matrix, config=config), expected)


def test_a_graph_and_a_stored_plan_follow_new_moments(queue, rng):
    (w, first), (_, second) = layer(rng), layer(rng)
    broken = first.copy()
    broken[3, 4] = np.nan
    dw, moments = to_device(w, queue), to_device(broken, queue)
    plan = ck.Plan.from_json(ck.plan(ck.pack_weight, dw, "int4", calibration=moments).to_json(), queue)
    with reports(queue, NOT_FINITE), ck.capture(queue) as graph:
        got = ck.pack_weight(dw, "int4", calibration=moments).dequantize()
    for matrix in (first, second):
        moments.set(matrix)
        graph()
        expected = values(queue, w, matrix)
        np.testing.assert_array_equal(to_host(got), expected)
        np.testing.assert_array_equal(to_host(plan(dw, "int4", calibration=moments).dequantize()), expected)


def test_it_does_not_wait(queue, rng):
    w, matrix = layer(rng)
    expected, dw, moments = values(queue, w, matrix), to_device(w, queue), to_device(matrix, queue)
    with shut_gate(queue) as gate:
        weight = ck.pack_weight(dw, "int4", calibration=moments, wait_for=[gate])
        assert weight.events[0].command_execution_status != cl.command_execution_status.COMPLETE
    np.testing.assert_array_equal(to_host(weight.dequantize()), expected)


def test_bad_arguments(queue):
    w, good = to_device(np.ones((4, 8), np.float32), queue), np.ones(8, np.float32)
    for shape in [(4,), (8, 4), (100, 8), (1, 8, 8), ()]:
        with pytest.raises(ck.InvalidProblemError, match=r"calibration has shape .* expected \(8, 8\) .* or \(8,\)"):
            ck.pack_weight(w, "int4", calibration=to_device(np.ones(shape, np.float32), queue))
    with pytest.raises(ck.InvalidProblemError, match="dtype of calibration"):
        ck.pack_weight(w, "int4", calibration=to_device(good.astype(np.int32), queue))
    with pytest.raises(ck.InvalidProblemError, match="calibration is given; expected None, as float16"):
        ck.pack_weight(w, "float16", calibration=to_device(good, queue))
    for wrong in (good, 1.0, [1.0] * 8):
        with pytest.raises(TypeError, match="calibration"):
            ck.pack_weight(w, "int4", calibration=wrong)
    wide, huge = (cl.array.Array(queue, (n, 10**7), np.float32, data=w.data, strides=(0, 0)) for n in (1, 10**7))
    with pytest.raises(ck.UnsupportedError, match="pass its diagonal"):
        ck.pack_weight(wide, "int4", calibration=huge)
