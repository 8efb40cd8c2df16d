import threading

import numpy as np
import pyopencl as cl
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.reference import reduce as reference
from tests.support import assert_close, bfloat16, one_of_each_schedule, queue_as, scattered

OPS = ["sum", "mean", "prod", "max", "min", "maxabs", "argmax", "argmin", "any", "all"]
TYPES = [np.float32, np.float16, bfloat16, np.float64, np.bool_, np.int8, np.uint16, np.int32, np.int64, np.uint64]


def values_for(op, dtype, shape, rng):
    if np.dtype(dtype).kind in "biu":
        return rng.integers(-3, 4, shape).astype(dtype)
    return (1 + rng.standard_normal(shape) / 16 if op == "prod" else rng.standard_normal(shape) + 0.5).astype(dtype)


def result_type(op, dtype):
    if op == "mean" and np.dtype(dtype).kind in "biu":
        return np.float32
    if dtype is bfloat16 and op not in ("argmax", "argmin", "any", "all"):
        return bfloat16
    return getattr(np, op.removesuffix("abs"))(np.ones(1, dtype)).dtype


@pytest.mark.parametrize("op", OPS)
def test_every_op_on_rows(queue, rng, op):
    x = values_for(op, np.float32, (4, 203), rng)
    x[1, 77], x[2, 5], x[3] = np.nan, -np.inf, 0
    got = ck.reduce(op, to_device(x, queue), -1)
    assert got.dtype == result_type(op, np.float32)
    assert_close(got, reference.reduce(op, x, -1))


@pytest.mark.parametrize("seed", [*range(5), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(5, 200))])
def test_random_views_axes_types_and_configs(queue, gpu_queue, seed):
    rng = np.random.default_rng(seed)
    op, dtype = OPS[seed % 10], TYPES[(seed * 3 + seed // 10) % 10]
    shape = tuple(map(int, rng.choice([1, 2, 3, 8, 13, 37], rng.integers(1, 5))))
    axis = tuple(map(int, rng.permutation(len(shape))[: rng.integers(0, len(shape) + 1)]))
    x, keepdims, on = values_for(op, dtype, shape, rng), bool(rng.integers(2)), (queue, gpu_queue)[rng.integers(2)]
    expected = reference.reduce(op, x, axis, keepdims)
    view = scattered(on, x, rng) if rng.integers(2) else to_device(x, on)
    out = scattered(on, np.zeros(expected.shape, result_type(op, dtype)), rng)
    configs = ck.plan(ck.reduce, op, view, axis, keepdims=keepdims, out=out).candidates
    ck.reduce(op, view, axis, keepdims=keepdims, out=out, config=configs[rng.integers(len(configs))])
    assert_close(out, expected, 1e-4 if op == "prod" and dtype is np.float32 else None)


@pytest.mark.parametrize(
    ("op", "dtype"), [("sum", np.bool_), ("sum", np.uint16), ("mean", np.int32), ("sum", np.float16), ("max", bfloat16)]
)
def test_result_types_follow_numpy(queue, rng, op, dtype):
    x = values_for(op, dtype, (3, 70), rng)
    got = ck.reduce(op, to_device(x, queue), 1)
    assert got.dtype == result_type(op, dtype)
    assert_close(got, reference.reduce(op, x, 1))


def test_a_wider_output_widens_the_accumulator(queue):
    x = to_device(np.array([2**24, 1, 1, 1], np.float32), queue)
    assert to_host(ck.reduce("sum", x, dtype="float64")) == 2**24 + 3
    assert ck.plan(ck.reduce, "sum", x, dtype="float64").precision == {"accumulator": "float64", "deterministic": True}


def test_the_epilogue_sees_a_sum_that_float16_cannot_hold(queue):
    x = to_device(np.full(1000, 300, np.float16), queue)
    assert to_host(ck.reduce("sum", x, epilogue="y / 1000")) == np.float16(300)


def test_expression_store_and_epilogue_under_every_schedule(queue, rng):
    a, b, c = (rng.standard_normal(shape, np.float32) for shape in ((5, 75), (75,), (5,)))
    operands = {"a": to_device(a, queue), "b": to_device(b, queue), "c": to_device(c, queue), "eps": 1e-6}
    stored = scattered(queue, np.zeros_like(a), rng)
    call = {"axis": -1, "operands": operands, "epilogue": "sqrt(y + eps) * c", "store": {"a - b": stored}}
    for config in one_of_each_schedule(ck.plan(ck.reduce, "mean", "(a - b)**2", **call)):
        ck.copy(operands["a"], out=stored)
        got = ck.reduce("mean", "(a - b)**2", **call, config=config)
        assert_close(got, np.sqrt(((a.astype(np.float64) - b) ** 2).mean(-1) + 1e-6) * c)
        assert_close(stored, a - b, 0)


def test_a_store_may_be_its_own_operand_or_have_a_smaller_shape(queue, rng):
    a, b = rng.standard_normal((3, 70), np.float32), rng.standard_normal(70, np.float32)
    operands = {"a": to_device(a, queue), "b": to_device(b, queue)}
    doubled = to_device(np.zeros_like(b), queue)
    assert_close(ck.reduce("max", "a + b", 1, operands=operands, store={"b * 2": doubled}), (a + b).max(1), 0)
    assert_close(doubled, b * 2, 0)
    assert_close(ck.reduce("max", "a + b", 1, operands=operands, store={"a + b": operands["a"]}), (a + b).max(1), 0)
    assert_close(operands["a"], a + b, 0)


def test_out_may_be_an_epilogue_operand_unless_every_row_reads_it(queue):
    a, c = to_device(np.ones((70, 70), np.float32), queue), to_device(np.ones(70, np.float32), queue)
    assert_close(ck.reduce("sum", a, 1, epilogue="y + c", operands={"c": c}, out=c), np.full(70, 71))
    with pytest.raises(ck.InvalidProblemError, match="out overlaps operand 'c'"):
        ck.reduce("sum", "a * c", 1, epilogue="y + c", operands={"a": a, "c": c}, out=c)


def test_a_fused_sum_needs_no_workspace_of_its_inputs_size(queue):
    a = to_device(np.zeros((1024, 1024), np.float32), queue)
    for axis in (None, 0, 1):
        assert ck.plan(ck.reduce, "sum", "a * a", axis, operands={"a": a}).workspace_bytes < a.nbytes / 32


def test_one_long_row_takes_one_launch(queue):
    assert "+" not in ck.plan(ck.reduce, "argmax", to_device(np.zeros((1, 49152), np.float32), queue), -1).name


def test_a_stored_plan_runs_again(queue, rng):
    x = rng.standard_normal((4, 203), np.float32)
    planned = ck.plan(ck.reduce, "sum", to_device(x, queue), (1,))
    restored = ck.Plan.from_json(planned.to_json(), queue)
    assert restored.config == planned.config
    assert_close(restored("sum", to_device(x, queue), (1,)), reference.reduce("sum", x, 1))


def test_empty_axes_and_batches(queue):
    x = to_device(np.zeros((3, 0), np.float32), queue)
    for op, expected in {"sum": 0, "prod": 1, "mean": np.nan, "any": False, "all": True}.items():
        assert_close(ck.reduce(op, x, 1), np.full(3, expected))
    assert ck.reduce("max", x, 0).shape == (0,)
    assert to_host(ck.reduce("sum", to_device(np.float32(3), queue))) == 3


def test_offset_views_are_read_from_their_start(queue):
    assert to_host(ck.reduce("sum", to_device(np.arange(10), queue)[3:])) == 42


def test_a_pending_fill_on_another_queue_is_awaited(queue):
    x, other = to_device(np.zeros(1024, np.float32), queue), cl.CommandQueue(queue.context)
    ck.reduce("sum", x, queue=other).finish()
    gate = cl.UserEvent(queue.context)
    ck.elementwise("1", {}, out=x, wait_for=[gate])
    total = ck.reduce("sum", x, queue=other)
    gate.set_status(cl.command_execution_status.COMPLETE)
    queue.flush()
    assert to_host(total) == 1024


def test_threads_with_cold_caches(queue):
    fresh, totals = queue_as(queue), {}

    def work(number):
        totals[number] = to_host(ck.reduce("sum", to_device(np.full(1000, number, np.float32), fresh))).item()

    threads = [threading.Thread(target=work, args=(number,)) for number in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert totals == {number: 1000 * number for number in range(8)}


@pytest.mark.slow
def test_indices_past_two_to_the_31(queue):
    shape = (2**23 + 1, 256)
    if queue.device.max_mem_alloc_size < shape[0] * shape[1]:
        pytest.skip("the device cannot allocate 2 GiB")
    x = cl.array.empty(queue, shape, np.int8)
    ck.elementwise("0", {}, out=x)
    ck.elementwise("1", {}, out=x[-1])
    sums = to_host(ck.reduce("sum", x, 1))
    assert sums[-1] == 256 and not sums[:-1].any()
    assert to_host(ck.reduce("argmax", x)) == 2**31


def test_a_broadcast_view_with_more_than_two_to_the_31_elements(queue):
    column = np.zeros((2**16 + 1, 1), np.int8)
    column[-1] = 1
    operands = {"a": to_device(column, queue), "b": to_device(np.zeros(2**15, np.int8), queue)}
    assert to_host(ck.reduce("argmax", "a | b", operands=operands)) == 2**31


@pytest.mark.parametrize(
    ("op", "options", "message"),
    [
        ("median", {}, "op is 'median'"),
        ("sum", {"axis": 2}, "axis is 2 .* from -2 to 1"),
        ("sum", {"axis": 0.5}, "axis is 0.5"),
        ("sum", {"axis": (1, -1)}, "repeats an axis"),
        ("max", {"axis": 1}, "empty .* max needs an element"),
        ("argmin", {}, "argmin needs an element"),
        ("sum", {"store": ["a"]}, "store is of type list"),
        ("sum", {"epilogue": "y", "operands": {"y": 1}}, "the key 'y'"),
        ("sum", {"config": {"schedule": "group", "team": 64, "local_size": 32}}, "team is 64"),
    ],
)
def test_bad_input_is_named(queue, op, options, message):
    with pytest.raises(ck.InvalidProblemError, match=message):
        ck.reduce(op, to_device(np.zeros((3, 0), np.float32), queue), **options)


def test_a_bad_store_is_named(queue):
    a, short = to_device(np.zeros((3, 4), np.float32), queue), to_device(np.zeros(4, np.float32), queue)
    with pytest.raises(ck.InvalidProblemError, match=r"store\['a'\] has shape \(4,\); expected .*\(3, 4\)"):
        ck.reduce("sum", "a", operands={"a": a}, store={"a": short})
    with pytest.raises(TypeError, match="to_device"):
        ck.reduce("sum", np.zeros(3), queue=queue)
