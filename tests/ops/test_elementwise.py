import locale
import shutil
import subprocess

import numpy as np
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.calls.cache import plans
from clkern.dtypes import INT64
from clkern.runtime.target import state_of
from tests.numpy_expressions import TYPES, in_numpy, random_expression
from tests.support import assert_close, bfloat16, queue_as, scattered

slow = pytest.mark.slow


def computed(queue, texts, arrays, **options):
    operands = {name: to_device(v, queue) if isinstance(v, np.ndarray) else v for name, v in arrays.items()}
    return [to_host(result) for result in ck.elementwise(texts, operands, **options)]


def assert_equal_to_numpy(queue, texts, arrays, **options):
    for text, got in zip(texts, computed(queue, texts, arrays, **options), strict=True):
        np.testing.assert_array_equal(got, in_numpy(text, arrays), text, strict=True)


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(seed, marks=slow) for seed in range(3, 80))])
def test_random_expressions_types_shapes_and_strides(queue, gpu_queue, seed):
    rng = np.random.default_rng(seed)
    shape, on = rng.choice([1, 2, 5, 9, 19], rng.integers(0, 4)), (queue, gpu_queue)[seed % 2]
    arrays = {}
    for name in "abc":
        own = np.where(rng.random(len(shape)) < 0.75, shape, 1)[rng.integers(2) :]
        values, dtype = 6 * rng.standard_normal(own), np.dtype(rng.choice(TYPES))
        arrays[name] = np.asarray(values if dtype.kind == "f" else np.asarray(values).astype(np.int64)).astype(dtype)
    operands = {name: scattered(on, array, rng) for name, array in arrays.items()}
    texts, expected = [], []
    while len(texts) < 6:
        text = random_expression(rng, list(arrays), 3)
        try:
            result = in_numpy(text, arrays)
        except (TypeError, OverflowError):
            continue
        # A float64 output keeps NumPy's float64 intermediates too.
        texts.append(text)
        expected.append(np.broadcast_to(result.astype(np.float64), shape))
    outs = [scattered(on, np.zeros(shape), rng) for _ in texts]
    ck.elementwise(texts, operands, out=outs)
    for text, out, right in zip(texts, outs, expected, strict=True):
        np.testing.assert_array_equal(to_host(out), right, text)


@pytest.mark.parametrize(
    ("dtype", "width"),
    [
        pytest.param(dtype, width, marks=() if (dtype, width) in (("int8", 1), ("int64", 4), ("uint32", 4)) else slow)
        for dtype in TYPES[1:9]
        for width in (1, 4)
    ],
)
def test_integer_edge_cases(queue, dtype, width):
    info = np.iinfo(dtype)
    edges = [info.min, info.min + 1, -7, -2, -1, 0, 1, 2, 3, info.bits - 1, info.bits, 65, info.max - 1, info.max]
    edges = np.array([edge for edge in edges if edge >= info.min], dtype)
    a, b = (grid.ravel() for grid in np.meshgrid(edges, edges))
    texts = [f"a {symbol} b" for symbol in ("+", "-", "*", "//", "%", "<<", ">>", "<")]
    texts += ["-a", "abs(a)", "~a", "a ** maximum(b, 0)", "a**3", "a < -1000", "a != 2**70", "uint64(a) > int8(b)"]
    width = min(width, state_of(queue).target.device.lanes(INT64))
    rarer = ["fmod(a, b)", "fmin(a, b)", "fmax(a, b)", "sign(a)", "signbit(a)", "isfinite(a)", "isnan(a)"]
    for some in (texts, rarer):
        assert_equal_to_numpy(queue, some, {"a": a, "b": b}, config={"schedule": "stream", "width": width})


def test_float_edge_cases(queue):
    edges = np.float32([-np.inf, -7.5, -2.5, -1, -0.0, 0, 0.1, 0.5, 1, 1.5, 3, 1e30, np.inf, np.nan])
    a, b = (grid.ravel() for grid in np.meshgrid(edges, edges))
    texts = ["a // b", "a % b", "a / b", "minimum(a, b)", "maximum(a, b)", "a != b", "a <= b", "bool(a)", "round(a)"]
    assert_equal_to_numpy(queue, [*texts, "relu(a)", "clip(a, b, 1)", "a**2", "a**-1", "float16(a)"], {"a": a, "b": b})
    texts = [
        "fmod(a, b)",
        "fmin(a, b)",
        "fmax(a, b)",
        "1 / copysign(a, b)",
        "1 / sign(a)",
        "1 / trunc(a)",
        "signbit(a)",
    ]
    texts += ["isnan(a)", "isinf(a)", "isfinite(a)", "where(a > 0, a * pi, -inf)", "a + nan"]
    assert_equal_to_numpy(queue, texts, {"a": a, "b": b})
    texts = ["atan2(a, b)", "hypot(a, b)", "logaddexp(a, b)", "lgamma(a)"]
    for text, got in zip(texts, computed(queue, texts, {"a": a, "b": b}), strict=True):
        np.testing.assert_allclose(got, in_numpy(text, {"a": a, "b": b}), rtol=1e-6, atol=1e-7, err_msg=text)


COMMON = "exp log log1p sqrt rsqrt sin cos tanh erf sigmoid silu gelu gelu_tanh softplus"
RARER = "cbrt log2 log10 exp2 expm1 tan asin acos atan sinh cosh asinh acosh atanh erfc"


@pytest.mark.parametrize("names", [COMMON, RARER], ids=["common", "rarer"])
@pytest.mark.parametrize(("dtype", "ulps"), [(np.float32, 6), pytest.param(np.float64, 16, marks=slow)])
def test_functions_are_accurate_over_their_range(queue, rng, dtype, ulps, names):
    magnitudes = np.concatenate([np.geomspace(1e-30, 1e30, 3001), np.linspace(0, 8, 20_001), np.linspace(8, 110, 3001)])
    values = np.concatenate([magnitudes, -magnitudes, np.pi / 2 * np.arange(45_000), [np.inf, -np.inf, np.nan]])
    x = np.concatenate([values, rng.permutation(values)]).astype(dtype)  # a lane must not depend on its neighbours
    texts, wide = [f"{name}(x)" for name in names.split()], x.astype(np.float64)
    # In their negative tails the activations magnify the rounding of their own argument.
    tail = np.clip(np.nan_to_num(-wide), 0, 100)
    magnified = {"sigmoid(x)": tail / 4, "silu(x)": tail / 4, "gelu(x)": tail**2, "gelu_tanh(x)": tail**3}
    for text, got in zip(texts, computed(queue, texts, {"x": x}), strict=True):
        with np.errstate(over="ignore", invalid="ignore"):
            exact = in_numpy(text, {"x": wide})
            expected = np.where(np.isinf(exact.astype(dtype)), exact.astype(dtype), exact)
            allowed = (ulps + magnified.get(text, 0)) * np.finfo(dtype).eps * np.abs(expected) + 1e-35
            right = (np.abs(got - expected) <= allowed) | (got == expected) | (np.isnan(got) & np.isnan(expected))
        assert right.all(), (text, x[~right][:3], got[~right][:3], expected[~right][:3])


@pytest.mark.parametrize("width", [1, 4])
def test_a_power_is_accurate_wherever_its_result_is_in_range(queue, rng, width):
    near_one = 1 + rng.standard_normal(50_000) * 10.0 ** rng.uniform(-6, -1, 50_000)
    bases = np.float32([*10.0 ** rng.uniform(-37, 38, 50_000), *rng.uniform(0.6, 1.6, 50_000), *near_one])
    bases = bases[bases != 1]
    exponents = np.float32(rng.uniform(-126, 127, len(bases)) / np.log2(np.float64(bases)))
    config = {"schedule": "stream", "width": width}
    got = ck.elementwise(
        "a ** b", {"a": ck.to_device(bases, queue), "b": ck.to_device(exponents, queue)}, config=config
    )
    np.testing.assert_allclose(ck.to_host(got), np.float64(bases) ** exponents, rtol=4 * np.finfo(np.float32).eps)


def test_a_power_is_exact_where_float32_holds_it_and_has_the_special_values_of_c(queue):
    whole = [(sign * a, b) for a in range(2, 4097) for b in range(25) if a**b <= 1 << 24 for sign in (1, -1)]
    roots = [(a * a, 0.5) for a in range(4097)] + [(2.0**a, b) for a in range(-12, 13) for b in range(-10, 11)]
    edges = [0, 0.5, 1, 2, 3, 2**23 - 0.5, 2**23 + 1, 2**24 - 1, 2**24, 2**25, 2.0**127, np.inf, np.nan]
    special = [(s * a, t * b) for a in (0.0, 1.0, np.inf, np.nan) for b in edges for s in (1, -1) for t in (1, -1)]
    special += [(a, t * b) for a in (-2, -0.5, 0.5, 2) for b in edges[2:] for t in (1, -1)]
    a, b = np.float32(whole + roots + special).T.copy()
    (got,) = computed(queue, ["a ** b"], {"a": a, "b": b})
    with np.errstate(all="ignore"):
        expected = np.float32([np.float64(x) ** np.float64(y) for x, y in zip(a, b, strict=True)])
    np.testing.assert_array_equal(got, expected)
    np.testing.assert_array_equal(np.signbit(got[expected == 0]), np.signbit(expected[expected == 0]))


def test_powers_and_remainders_of_mixed_magnitudes(queue, rng):
    a, b = (rng.standard_normal((2, 5000)) * 10.0 ** rng.integers(-9, 10, (2, 5000))).astype(np.float32)
    arrays = {"a": a, "b": b, "e": np.round(rng.standard_normal(5000) * 2, 1).astype(np.float32)}
    texts = ["a % b", "a // b", "a ** e", "a**4", "a**-2", "a**-0.5"]
    for text, got in zip(texts, computed(queue, texts, arrays), strict=True):
        np.testing.assert_allclose(got, in_numpy(text, arrays), rtol=2e-6, atol=1e-36, err_msg=text)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_extreme_lane_leaves_its_neighbours_alone(queue, rng, dtype):
    limits, ordinary = np.finfo(dtype), np.abs(6 * rng.standard_normal((2, 4000))).astype(dtype) + dtype(0.1)
    extremes = [0, np.inf, np.nan, limits.max, limits.tiny, limits.smallest_subnormal, limits.max**0.5, 1e16, 1e5]
    is_extreme = rng.random(4000) < 0.1
    mixed = np.where(is_extreme, rng.choice(extremes, (2, 4000)) * rng.choice([-1, 1], (2, 4000)), ordinary)
    texts = ["a % b", "a // b", "a ** b", *(f"{name}(a)" for name in ("exp", "log", "log1p", "sin", "tanh", "erf"))]
    texts += ["tan(a)", "atan2(a, b)", "hypot(a, b)", "logaddexp(a, b)", "expm1(a)", "cbrt(a)", "asinh(a)"]
    results = computed(queue, texts, dict(zip("ab", mixed.astype(dtype), strict=True)))
    for text, got in zip(texts, results, strict=True):
        expected = in_numpy(text, dict(zip("ab", ordinary[:, ~is_extreme], strict=True)))
        np.testing.assert_allclose(got[~is_extreme], expected, rtol=16 * limits.eps, err_msg=text)


def test_exp_reaches_both_ends_of_float32(queue):
    x = np.float32([-200, -104.5, -103, -95, -87.5, 0, 88.5, 88.72, 88.73])
    with np.errstate(over="ignore"):
        expected = np.exp(x.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(computed(queue, ["exp(x)"], {"x": x})[0], expected, rtol=2e-7, atol=1.2e-38)


def test_activations_do_not_overflow(queue):
    x = np.float32([-1e4, -100, -20, 20, 100, 1e4])
    for got in computed(queue, ["gelu(x)", "gelu_tanh(x)", "silu(x)"], {"x": x}):
        np.testing.assert_allclose(got, [0, 0, 0, 20, 100, 1e4], rtol=1e-6, atol=1e-7)


def test_16_bit_intermediates_stay_float32_unless_cast(queue):
    kept, cast = computed(queue, ["x * x / x", "float16(x * x) / x"], {"x": np.float16([300])})
    assert (kept.dtype, kept.item(), cast.item()) == (np.float16, 300, np.inf)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_a_scalar_is_rounded_only_where_it_is_compared_with_a_16_bit_array(queue, dtype):
    arrays = {"x": np.array([0.1, 2048], dtype), "s": 0.1, "n": 2049}
    texts = ["x == 0.1", "s == x", "-x == -s", "(x > s) | (x < s)", "x >= n", "x * x < 1e5 * n", "float32(x) == s"]
    got = [result.tolist() for result in computed(queue, texts, arrays)]
    assert got == [[True, False]] * 3 + [[False, True]] * 2 + [[True, True], [False, False]]
    (difference,) = computed(queue, ["x - s"], arrays, dtype="float32")
    assert difference[0] == np.float32(dtype(0.1)) - np.float32(0.1) != 0


def test_constants_ignore_the_locale(queue, tmp_path, monkeypatch):
    if shutil.which("localedef"):
        subprocess.run(["localedef", "-i", "de_DE", "-f", "UTF-8", tmp_path / "de_DE.UTF-8"], capture_output=True)
        monkeypatch.setenv("LOCPATH", str(tmp_path))
    before = locale.setlocale(locale.LC_NUMERIC)
    try:
        locale.setlocale(locale.LC_NUMERIC, "de_DE.UTF-8")
    except locale.Error:
        pytest.skip("the German locale is not installed")
    try:
        assert_equal_to_numpy(queue_as(queue), ["x * 0.5", "x * 1e-5", "x * 1e30"], {"x": np.float32([3])})
    finally:
        monkeypatch.undo()
        locale.setlocale(locale.LC_NUMERIC, before)


def test_scalars_are_passed_at_run_time(queue):
    x = to_device(np.int8([1, 2, 3]), queue)
    assert to_host(ck.elementwise("x * (s + 1)", {"x": x, "s": 2})).tolist() == [3, 6, 9]
    cached = len(plans)
    assert to_host(ck.elementwise("x * (s + 1)", {"x": x, "s": -5})).tolist() == [-4, -8, -12]
    assert len(plans) == cached
    with pytest.raises(ck.InvalidProblemError, match="the scalar 301 meets int8"):
        ck.elementwise("x * (s + 1)", {"x": x, "s": 300})


def test_numpy_integers_keep_their_type_and_numpy_floats_do_not(queue):
    arrays = {"x": np.int8([100, -100]), "wide": np.int64(100), "narrow": np.int8(100), "huge": np.uint64(2**64 - 1)}
    assert_equal_to_numpy(queue, ["x * wide", "x * narrow", "narrow + 100", "x < huge", "x + wide * 3"], arrays)
    arrays = {"h": np.float16([3]), "f": np.float32([3]), "s": np.float64(0.5), "n": np.int64(5)}
    got = computed(queue, ["h * s", "f * n"], arrays)
    assert [(result.dtype, result.item()) for result in got] == [(np.float16, 1.5), (np.float32, 15)]


def test_an_operand_broadcasts_only_where_it_is_named(queue):
    arrays = {"a": np.float32([[1], [2]]), "b": np.float32([1, 2, 3]), "unused": np.zeros(7, np.float32)}
    assert_equal_to_numpy(queue, ["a * b", "-b", "b - a"], arrays)


def test_memory_order_is_respected_and_overlap_is_refused(queue):
    a = to_device(np.float32([[1, 2], [3, 4]]), queue)
    assert to_host(ck.elementwise("a + t", {"a": a, "t": a.T})).tolist() == [[2, 5], [5, 8]]
    with pytest.raises(ck.InvalidProblemError, match="out overlaps operand 't'"):
        ck.elementwise("a + t", {"a": a, "t": a.T}, out=a)


def test_two_operands_swap_in_place(queue):
    a, b = to_device(np.arange(37.0), queue), to_device(-np.arange(37.0), queue)
    ck.elementwise(["b", "a"], {"a": a, "b": b}, out=(a, b))
    assert_close(a, -np.arange(37.0), 0)
    assert_close(b, np.arange(37.0), 0)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_copy_keeps_every_bit_pattern_and_casts_as_numpy_does(queue, rng, dtype):
    every = np.arange(2**16, dtype=np.uint16)
    assert np.array_equal(to_host(ck.copy(to_device(every.view(dtype), queue))).view(np.uint16), every)
    floats = rng.integers(0, 2**32, 50_000, np.uint32).view(np.float32)
    floats[::2] = (floats[::2].view(np.uint32) & 0xFFFF9000).view(np.float32)  # many of these are ties
    with np.errstate(over="ignore", invalid="ignore"):
        assert_close(ck.copy(to_device(floats, queue), dtype=dtype), floats.astype(dtype), 0)


def test_copy_fills_a_slice_and_nothing_else(queue):
    whole, expected = to_device(np.zeros((4, 30), np.int32), queue), np.zeros((4, 30), np.int32)
    ck.copy(to_device(np.arange(11, dtype=np.float32), queue), out=whole[1:3, 25:3:-2])
    expected[1:3, 25:3:-2] = np.arange(11)
    assert_close(whole, expected)
    assert ck.copy(whole[:0]).shape == (0, 30)


@pytest.mark.parametrize(
    ("expr", "options", "message"),
    [
        ("a + z", {}, "names 'z', which is not in operands"),
        ("a + b", {}, r"do not broadcast together: operand 'a' \(3,\), operand 'b' \(4,\)"),
        ("a & a", {}, "& does not take float32"),
        ([], {}, "has 0 expressions"),
        ("a", {"dtype": "complex64"}, "dtype is 'complex64'"),
        (["a", "b"], {"dtype": ["float32"]}, "dtype has 1 entries"),
    ],
)
def test_bad_input_is_named(queue, expr, options, message):
    operands = {"a": to_device(np.zeros(3, np.float32), queue), "b": to_device(np.zeros(4, np.float32), queue)}
    with pytest.raises(ck.InvalidProblemError, match=message):
        ck.elementwise(expr, operands, **options)


def test_float64_needs_the_device_only_when_it_is_asked_for(queue):
    narrow = queue_as(queue, has_float64=False)
    operands = {"a": to_device(np.int64([1, 3]), narrow)}
    assert to_host(ck.elementwise("a / 2", operands)).tolist() == [0.5, 1.5]
    with pytest.raises(ck.UnsupportedError, match="float64"):
        ck.elementwise("float32(float64(a))", operands)
