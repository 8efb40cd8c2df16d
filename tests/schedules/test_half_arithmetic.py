"""`with ck.arithmetic("float16")`. Where the driver has no half, a stand-in rounds each sum as half would."""

import json
import threading

import numpy as np
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.reference import conv
from tests.support import GPU_FACTS, bfloat16, queue_as, scattered

# A row of these against ones. Half loses the 31 ones of its first stretch, and float32 none.
UNEVEN = np.float16([2048, *[1] * 63])
IN_HALF, IN_FLOAT32 = 2048 + 32, 2048 + 63


@pytest.fixture(scope="module")
def fast(queue):
    kind = "native" if "cl_khr_fp16" in queue.device.extensions else "stand-in"
    return queue_as(queue, **{**GPU_FACTS, "compute_units": 1, "half_arithmetic": kind})


def uneven(queue, rows=32, dtype=np.float16):
    return to_device(np.tile(UNEVEN, (rows, 1)).astype(dtype), queue), to_device(np.ones((64, 32), dtype), queue)


def product(*arguments, **options):
    return ck.matmul(*arguments, dtype=np.float32, **options)


def only_value(array):
    (value,) = np.unique(to_host(array))
    return value


def eighths(rng, *shape):
    """Any 32 of their products add up exactly in half."""
    return (rng.integers(-8, 9, shape) / 8).astype(np.float16)


def test_only_the_block_and_its_thread_multiply_in_half(fast):
    arguments, elsewhere = uneven(fast), []
    assert only_value(product(*arguments)) == IN_FLOAT32
    with ck.arithmetic("float16"):
        assert only_value(product(*arguments)) == IN_HALF
        assert only_value(product(*arguments, config={"schedule": "direct"})) == IN_HALF
        with ck.arithmetic(np.float32):
            assert only_value(product(*arguments)) == IN_FLOAT32
        thread = threading.Thread(target=lambda: elsewhere.append(only_value(product(*arguments))))
        thread.start()
        thread.join()
    assert elsewhere == [only_value(product(*arguments))] == [IN_FLOAT32]


def test_other_types_few_rows_and_other_devices_keep_their_plans(fast, gpu_queue):
    mixed = uneven(fast)[0], uneven(fast, dtype=np.float32)[1]
    for arguments in uneven(gpu_queue), uneven(fast, rows=2), uneven(fast, dtype=bfloat16), mixed:
        outside = ck.plan(ck.matmul, *arguments)
        with ck.arithmetic("float16"):
            inside = ck.plan(ck.matmul, *arguments)
        assert (inside.to_json(), inside.precision) == (outside.to_json(), outside.precision)


def test_other_arithmetic_is_refused(fast):
    with pytest.raises(ck.InvalidProblemError, match="expected one of float32, float16"), ck.arithmetic("bfloat16"):
        pass
    with pytest.raises(ck.InvalidProblemError, match="dot is 'half'"):
        product(*uneven(fast), config={"schedule": "staged", "dot": "half"})


def test_a_plan_keeps_its_arithmetic_even_when_stored(fast, gpu_queue):
    arguments = uneven(fast)
    plain = ck.plan(ck.matmul, *arguments, dtype=np.float32)
    with ck.arithmetic("float16"):
        half = ck.plan(ck.matmul, *arguments, dtype=np.float32)
        for plan in plain, ck.Plan.from_json(plain.to_json(), fast):
            assert only_value(plan(*arguments, dtype=np.float32)) == IN_FLOAT32
    for plan in half, ck.Plan.from_json(half.to_json(), fast):
        assert only_value(plan(*arguments, dtype=np.float32)) == IN_HALF
        assert plan.precision["arithmetic"] == json.loads(plan.to_json())["arithmetic"] == "float16"
    assert "arithmetic" not in ck.Plan.from_json(half.to_json(), gpu_queue).precision


def test_a_recorded_call_keeps_the_arithmetic_of_its_block(fast):
    arguments = uneven(fast)
    with ck.arithmetic("float16"), ck.capture(fast) as graph, ck.arithmetic("float32"):
        plain = ck.elementwise("y + 1", {"y": product(*arguments)})
    with ck.capture(fast) as other:
        with ck.arithmetic("float16"):
            y = product(*arguments)
        half = ck.elementwise("y + 1", {"y": y})
        del y
    ck.clear_caches(fast.context)
    other()
    with ck.arithmetic("float16"):
        graph()
    assert (only_value(plain), only_value(half)) == (IN_FLOAT32 + 1, IN_HALF + 1)


def test_a_record_serves_only_its_own_arithmetic(fast):
    arguments = uneven(fast)
    with ck.arithmetic("float16"):
        ck.tune(ck.matmul, *arguments, dtype=np.float32, budget_s=0)
        assert ck.plan(ck.matmul, *arguments, dtype=np.float32).origin == "tuned"
    assert ck.plan(ck.matmul, *arguments, dtype=np.float32).origin == "heuristic"


@pytest.mark.parametrize("schedule", ["split_staged", "direct"])
def test_ragged_sizes_and_views(fast, rng, schedule):
    a, b = eighths(rng, 37, 604), eighths(rng, 604, 46)
    right = scattered(fast, b[:603], rng) if "staged" in schedule else to_device(np.tile(b, 2), fast)[:603, :46]
    with ck.arithmetic("float16"):
        y = product(to_device(a, fast)[:, :603], right, config={"schedule": schedule, "dot": "half"})
    np.testing.assert_array_equal(to_host(y), a[:, :603].astype(np.float64) @ b[:603])


def test_a_convolution_and_its_gradients(fast, rng):
    x, w, dy = eighths(rng, 2, 12, 9, 7), eighths(rng, 20, 12, 3, 3), eighths(rng, 2, 20, 9, 7)
    window = [1, 1], [(1, 1)] * 2, [1, 1], 1
    turned = w.transpose(1, 0, 2, 3)[..., ::-1, ::-1]
    for op, arrays, more, expected in (
        (ck.conv, (x, w), (), conv.conv(x, w, *window)),
        (ck.conv_backward_input, (dy, w), (x.shape,), conv.conv(dy, turned, *window)),
        (ck.conv_backward_weight, (dy, x), (w.shape,), conv.conv_backward_weight(dy, x, [3, 3], *window)),
    ):
        arguments = *(to_device(array, fast) for array in arrays), *more
        with ck.arithmetic("float16"):
            plan = ck.plan(op, *arguments, padding=1, dtype=np.float32)
        assert plan.precision["arithmetic"] == "float16"
        np.testing.assert_array_equal(to_host(plan(*arguments, padding=1, dtype=np.float32)), expected)
