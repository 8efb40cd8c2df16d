"""The comparison that the tests and the self-test rest on."""

import numpy as np
import pytest

from clkern.selftest.case import mismatch
from tests.support import assert_close, bfloat16


@pytest.mark.parametrize("dtype", [np.float32, np.float64, bfloat16])
def test_the_tail_of_a_softmax_is_checked(dtype):
    right = np.exp(-np.arange(60.0))
    assert_close(right.astype(dtype), right)
    spoiled = (right * np.where(right < 1e-20, 1.05, 1)).astype(dtype)
    with pytest.raises(AssertionError, match="13 of 60 wrong"):
        assert_close(spoiled, right)
    assert mismatch(spoiled, right, 4e-3, noise=1e-5)


def test_a_small_16_bit_element_is_held_to_its_own_rounding():
    right = np.array([-100, 0.01, 1e-9])
    assert_close(right.astype(np.float16), right)
    with pytest.raises(AssertionError, match="1 of 3 wrong"):
        assert_close(np.float16([-100, 0.02, 0]), right)
