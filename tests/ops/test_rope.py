from decimal import Context, Decimal, localcontext

import numpy as np
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.reference import transformer as reference
from tests.support import FLOAT_TYPES, assert_close, queue_as, scattered

both_pairings = pytest.mark.parametrize("interleaved", [False, True])


@both_pairings
def test_a_quarter_revolution_by_hand(queue, interleaved):
    # At position 1, the second pair of four columns rotates by theta ** -0.5.
    x, order = np.array([[0, 3, 0, 4]], np.float32), [0, 2, 1, 3] if interleaved else [0, 1, 2, 3]
    rotated = ck.rope(to_device(x[:, order], queue), 1, theta=4 / np.pi**2, interleaved=interleaved)
    assert_close(rotated, np.array([[0.0, -4, 0, 3]])[:, order])


@both_pairings
@pytest.mark.parametrize("shape", [(2, 5, 19, 64), (9, 130, 14), (3, 2, 150), (2, 3, 256), (7, 2)])
def test_shapes(queue, rng, shape, interleaved):
    x = rng.standard_normal(shape, np.float32)
    rotated = ck.rope(to_device(x, queue), 11, interleaved=interleaved)
    assert_close(rotated, reference.rope(x, 11, interleaved=interleaved))


@pytest.mark.parametrize("dtype", FLOAT_TYPES[1:])
def test_types(queue, rng, dtype):
    x = rng.standard_normal((3, 5, 22)).astype(dtype)
    rotated = ck.rope(to_device(x, queue), 40, theta=500)
    assert rotated.dtype == dtype
    assert_close(rotated, reference.rope(x, 40, 500))


def test_float64_with_huge_and_tiny_angles_in_one_vector(queue, rng):
    x = rng.standard_normal((3, 8))  # the rates are powers of two, so the angles are exact
    assert_close(ck.rope(to_device(x, queue), 2**40, theta=2.0**72), reference.rope(x, 2**40, 2.0**72))


def test_large_positions_without_float64(queue, rng):
    queue = queue_as(queue, has_float64=False)
    x = rng.standard_normal((3, 128), np.float32)
    for theta, position in [(10**4, 131_071), (500_000, 2**24 + 1), (10**6, 2**31 + 5), (10**4, -(10**9)), (1, 10**8)]:
        with localcontext(Context(prec=50)):  # float64 itself is no judge out here
            revolution = 2 * Decimal("3.14159265358979323846264338327950288")
            rates = [Decimal(theta) ** (Decimal(-i) / 64) for i in range(64)]
            angles = np.array([[float((position + t) * rate % revolution) for rate in rates] for t in range(3)])
        expected = (x[:, :64] + 1j * x[:, 64:]) * np.exp(1j * angles)
        assert_close(ck.rope(to_device(x, queue), position, theta=theta), np.hstack([expected.real, expected.imag]))


@pytest.mark.parametrize("theta", [1e-3, 0.5, 2, 1e12, 1e30])
def test_unusual_theta(queue, rng, theta):
    x = rng.standard_normal((3, 5, 22), np.float32)
    assert_close(ck.rope(to_device(x, queue), 1000, theta=theta), reference.rope(x, 1000, theta))


@pytest.mark.parametrize(
    ("shape", "dtype"), [((3, 1), np.int32), ((11,), np.uint8), ((3, 11), np.int64), ((), np.int32)], ids=str
)
def test_positions_on_the_device(queue, rng, shape, dtype):
    x, position = rng.standard_normal((3, 11, 2, 22), np.float32), rng.integers(-99, 10**6, shape).astype(dtype)
    rotated = ck.rope(to_device(x, queue), scattered(queue, position, rng))
    assert_close(rotated, reference.rope(x, position))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.float64])
def test_frequencies_replace_theta(queue, rng, dtype):
    x = rng.standard_normal((3, 5, 22), np.float32)
    frequencies = np.array([1, 0.3, 0, -0.7, 1e-3, 1e-6, 1e-42, 40, -999, np.nan, np.inf]).astype(dtype)
    rotated = ck.rope(to_device(x, queue), 10**6, theta=2, frequencies=to_device(frequencies, queue))
    with np.errstate(invalid="ignore"):
        assert_close(rotated, reference.rope(x, 10**6, frequencies=frequencies))


@both_pairings
def test_inverse_rotates_every_row_back(queue, rng, interleaved):
    x = rng.standard_normal((3, 5, 22), np.float32)
    rotated = ck.rope(to_device(x, queue), 9, interleaved=interleaved)
    assert_close(ck.rope(rotated, 9, interleaved=interleaved, inverse=True), x)


def test_one_plan_serves_every_position_and_theta(queue, rng):
    x = rng.standard_normal((3, 5, 22), np.float32)
    plan = ck.plan(ck.rope, to_device(x, queue))
    plan = ck.Plan.from_json(plan.to_json(), queue)
    assert_close(plan(to_device(x, queue), np.int32(77), theta=123), reference.rope(x, 77, 123))


@both_pairings
def test_views_in_place(queue, rng, interleaved):
    for _ in range(2):
        x = rng.standard_normal((2, 3, 5, 20), np.float32)
        view = scattered(queue, x, rng)
        assert ck.rope(view, 3, interleaved=interleaved, out=view) is view
        assert_close(view, reference.rope(x, 3, interleaved=interleaved))


def test_writes_only_its_slice_of_a_16_bit_cache(queue, rng):
    x, expected = rng.standard_normal((3, 2, 22), np.float32), np.ones((3, 9, 30))
    cache = to_device(expected.astype(np.float16), queue)
    ck.rope(to_device(x, queue), 4, out=cache[:, 4:6, :22])
    expected[:, 4:6, :22] = reference.rope(x, 4)
    assert_close(cache, expected)


def test_tuning_rotates_once(queue, rng, tuning_dir):
    x = rng.standard_normal((3, 5, 22), np.float32)
    on_device = to_device(x, queue)
    with ck.autotune(budget_s=0.05):
        ck.rope(on_device, 5, out=on_device)
    assert_close(on_device, reference.rope(x, 5))


@pytest.mark.parametrize("shape", [(0, 8), (0, 3, 8), (3, 0)])
def test_empty(queue, shape):
    assert to_host(ck.rope(to_device(np.zeros(shape, np.float32), queue))).shape == shape


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((8,), {}, r"x has shape \(8,\)"),
        ((2, 7), {}, "even D"),
        ((2, 8), {"position": 1.5}, "position is 1.5"),
        ((2, 8), {"position": True}, "position is True"),
        ((2, 8), {"position": 2**60}, "position is"),
        ((2, 8), {"theta": 0}, "theta is 0"),
        ((2, 8), {"theta": float("nan")}, "theta is nan"),
        ((2, 8), {"theta": "big"}, "theta is 'big'"),
    ],
)
def test_bad_input(queue, shape, options, message):
    with pytest.raises(ck.InvalidProblemError, match=message):
        ck.rope(to_device(np.zeros(shape, np.float32), queue), **options)


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("position", np.zeros(2, np.int32), r"position has shape \(2,\); expected one that broadcasts to \(3,\)"),
        ("position", np.zeros(3, np.float32), "dtype of position is 'float32'"),
        ("frequencies", np.zeros(8, np.float32), r"frequencies has shape \(8,\); expected \(4,\)"),
        ("frequencies", np.zeros(4, np.int32), "dtype of frequencies is 'int32'"),
    ],
)
def test_bad_arrays(queue, name, values, message):
    x = to_device(np.zeros((3, 2, 8), np.float32), queue)
    with pytest.raises(ck.InvalidProblemError, match=message):
        ck.rope(x, **{name: to_device(values, queue)})
    with pytest.raises(TypeError, match=f"{name} is a NumPy array"):
        ck.rope(x, **{name: values})


def test_refuses_integers_host_arrays_and_a_shifted_out(queue):
    x = to_device(np.zeros((4, 8), np.float32), queue)
    with pytest.raises(ck.InvalidProblemError, match="dtype of x is"):
        ck.rope(x.view(np.int32))
    with pytest.raises(TypeError, match="to_device"):
        ck.rope(np.zeros((4, 8), np.float32))
    with pytest.raises(ck.InvalidProblemError, match="overlaps"):
        ck.rope(x[1:], out=x[:-1])
