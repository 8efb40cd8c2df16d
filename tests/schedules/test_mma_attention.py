"""Attention on the stand-in of each matrix instruction."""

import numpy as np
import pytest

import clkern as ck
from clkern import to_device
from clkern.reference import transformer as reference
from tests.ops.attention_inputs import inputs, moved, sparse_bias
from tests.support import assert_close, bfloat16, each_matrix_unit, queue_with_stand_in


def check(queue, arrays, dtype, config=None, **options):
    arrays = [array.astype(dtype) for array in arrays]
    arguments, on_device = [to_device(array, queue) for array in arrays], moved(queue, options)
    config = {"schedule": "mma", "splits": 1, **(config or {})}
    y, lse = ck.attention(*arguments, **on_device, return_stats=True, config=config)
    with np.errstate(invalid="ignore"):
        expected = reference.attention(*arrays, **options, return_stats=True)
    assert_close(y, expected[0])
    assert_close(lse, expected[1])


@each_matrix_unit("dpas8")
def test_causal_heads_of_a_width_that_no_fragment_fits(queue, rng, architecture):
    check(queue_with_stand_in(queue, architecture), inputs(rng, t=37, s=77), np.float16, causal=True)


@pytest.mark.slow
@each_matrix_unit()
def test_a_mask_a_window_and_lengths_hide_what_is_not_finite(queue, rng, architecture):
    q, k, v = inputs(rng, t=19, s=170, depth=32, value_depth=24, batch=(2,))
    mask, lengths = sparse_bias(rng, 4, 19, 170), np.int32([170, 150])
    mask[0, 3], mask[..., 110] = -np.inf, -np.inf
    options = {"mask": mask, "lengths": lengths, "window": 140, "causal": True}
    arrays = [array.astype(bfloat16) for array in (q, k, v)]
    expected = reference.attention(*arrays, **options)
    for array in arrays[1:]:
        array[..., 30:100, :] = array[..., 110, :] = array[1, :, 150:] = np.nan
    queue = queue_with_stand_in(queue, architecture)
    # With eight sub-groups of 8, PoCL 3.1's optimiser breaks the stand-in. Unoptimised, or in Oclgrind, it is right.
    config = {"schedule": "mma", "splits": 2, "row_warps": 4}
    arguments = [to_device(array, queue) for array in arrays]
    assert_close(ck.attention(*arguments, **moved(queue, options), config=config), expected)


@each_matrix_unit("dpas8")
def test_an_infinite_value_reaches_only_the_rows_that_see_it(queue, rng, architecture):
    q, k, v = (array.astype(np.float16) for array in inputs(rng, t=37, s=77))
    k[:, 60] = -12 * np.sign(q[::2, 30])  # its weight is far below float16's least
    expected = reference.attention(q, k, v, causal=True)
    v[:, 60, 5], expected[:, 20:, 5] = -np.inf, -np.inf
    queue = queue_with_stand_in(queue, architecture)
    arguments, config = [to_device(array, queue) for array in (q, k, v)], {"schedule": "mma", "splits": 1}
    assert_close(ck.attention(*arguments, causal=True, return_stats=True, config=config)[0], expected)


@pytest.mark.slow
@each_matrix_unit()
def test_many_small_weights_are_not_lost(queue, rng, architecture):
    q, k, v = np.ones((4, 37, 20)), np.zeros((2, 4000, 20)), np.full((2, 4000, 20), 50_000.0)
    k[:, 0], v[:, 0] = 4, 0  # every other weight is 1.7e-8, which is zero in float16
    check(queue_with_stand_in(queue, architecture), (q, k, v), np.float16, causal=True)


@each_matrix_unit("mma.sync")
def test_half_arithmetic_rounds_the_queries_of_a_prompt_and_nothing_else(queue, rng, architecture):
    queue, (q, k, v) = queue_with_stand_in(queue, architecture), inputs(rng, t=37, s=77)
    k, v, options = k.astype(np.float16), v.astype(np.float16), {"causal": True, "lengths": np.int32(70)[...]}
    arguments, config = [to_device(array, queue) for array in (q, k, v)], {"schedule": "mma", "splits": 1}
    with ck.arithmetic("float16"):
        plan = ck.plan(ck.attention, *arguments, **moved(queue, options), config=config)
    assert plan.precision["arithmetic"] == "float16"
    expected = reference.attention(q.astype(np.float16).astype(np.float32), k, v, **options)
    assert_close(plan(*arguments, **moved(queue, options)), expected)


def test_only_sixteen_bit_heads_are_served(queue, rng):
    queue, (q, k, v) = queue_with_stand_in(queue, "sm_80"), inputs(rng)
    for types in [(np.float32,) * 3, (np.float32, np.float16, np.float16), (np.float16, bfloat16, bfloat16)]:
        arguments = [to_device(array.astype(dtype), queue) for array, dtype in zip((q, k, v), types, strict=True)]
        with pytest.raises(ck.InvalidProblemError, match="'schedule' is in"):
            ck.attention(*arguments, config={"schedule": "mma"})


@pytest.mark.slow
@each_matrix_unit()
@pytest.mark.parametrize(("dtype", "depth"), [(np.float16, 128), (bfloat16, 72)])
def test_a_spread_of_candidates(queue, rng, architecture, dtype, depth):
    queue, arrays = queue_with_stand_in(queue, architecture), inputs(rng, t=41, s=99, depth=depth)
    plan = ck.plan(ck.attention, *(to_device(array.astype(dtype), queue) for array in arrays), causal=True)
    assert plan.config["schedule"] == "mma"
    candidates = [config for config in plan.candidates if config["schedule"] == "mma"]
    for config in candidates[:: len(candidates) // 3]:
        check(queue, arrays, dtype, config, causal=True)


@pytest.mark.slow
def test_a_plan_is_carried_over_to_new_sizes(queue, rng):
    queue = queue_with_stand_in(queue, "xe2", compute_units=1)
    for t, s in (20, 40), (21, 43), (23, 70), (19, 31):
        check(queue, inputs(rng, t=t, s=s), np.float16, causal=True)
