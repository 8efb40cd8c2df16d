import numpy as np
import pytest

import clkern as ck
from clkern import to_device
from clkern.reference.triangular import solve_triangular as reference
from tests.support import assert_close, bfloat16, scattered


def system(rng, count=23, cols=19, dtype=np.float32):
    a = rng.standard_normal((2, 1, count, count)) / max(1, count) + 2 * np.eye(count)
    return a.astype(dtype), rng.standard_normal((3, count, cols)).astype(dtype)


@pytest.mark.parametrize(
    ("on", "upper", "unit", "dtype"),
    [("queue", False, True, np.float32), ("queue", True, False, bfloat16), ("gpu_queue", True, False, np.float64)],
)
def test_views_of_which_one_triangle_is_read(request, rng, on, upper, unit, dtype):
    queue, (a, b) = request.getfixturevalue(on), system(rng, dtype=dtype)
    expected, unread = reference(a, b, upper, unit), np.tri(23, k=unit - 1, dtype=bool)
    a[..., unread if upper else unread.T] = np.nan
    found = ck.solve_triangular(scattered(queue, a, rng), scattered(queue, b, rng), upper=upper, unit_diagonal=unit)
    assert_close(found, expected)


@pytest.mark.parametrize(("count", "cols"), [(23, 19), (0, 19), (23, 0)])
def test_in_place(queue, rng, count, cols):
    a, b = system(rng, count, cols)
    ck.solve_triangular(to_device(a[0], queue), x := to_device(b, queue), out=x)
    assert_close(x, reference(a[0], b))


@pytest.mark.parametrize("shapes", [((3, 4), (4, 2)), ((3, 3), (3,)), ((3, 3), (2, 3)), ((2, 3, 3), (4, 3, 1))])
def test_bad_shapes_are_named(queue, shapes):
    with pytest.raises(ck.InvalidProblemError, match="a has shape"):
        ck.solve_triangular(*(to_device(np.ones(shape, np.float32), queue) for shape in shapes))
