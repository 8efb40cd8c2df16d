"""A replay leaves in every array that the program can reach what the plain calls would."""

import gc
import random
import re
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pyopencl as cl
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.runtime.build import programs
from clkern.runtime.build.parallel import together
from clkern.runtime.target import state_of
from clkern.selftest.case import cases_of, families
from clkern.tuner import records
from tests.runtime.gates import COMPLETE, out_of_order, shut_gate
from tests.support import assert_close, queue_as, slow_but

SIDE = 24
# Each takes two arrays [SIDE, SIDE] and a weight, and gives one such array.
STEPS = [
    lambda a, b, w: ck.elementwise("a - 0.5 * b", {"a": a, "b": b}),
    lambda a, b, w: ck.elementwise("tanh(a)", {"a": a}),
    lambda a, b, w: ck.elementwise("a - 0.5 * b", {"a": a, "b": b}, out=a),
    lambda a, b, w: ck.linear(a, w),
    lambda a, b, w: ck.rms_norm(a),
    lambda a, b, w: ck.copy(a.T),
]


def normal(queue, rng, *shape):
    return to_device(rng.standard_normal(shape, np.float32), queue)


def random_chain(seed, arrays, weight, length):
    """Returns the arrays that the chain keeps. Its first array is state, which it updates in place."""
    choices, pool = random.Random(seed), list(arrays)
    for _ in range(length):
        result = choices.choice(STEPS)(pool[-1], choices.choice(pool), weight)
        if len(pool) > len(arrays) and choices.random() < 0.7:
            del pool[choices.randrange(len(arrays), len(pool))]
        pool.append(result)
    ck.elementwise("a - 0.5 * b", {"a": pool[0], "b": pool[-1]}, out=pool[0])
    return pool


def check_random_chain(queue, seed, length):
    rng = np.random.default_rng(seed)
    weight = ck.pack_weight(to_device(rng.standard_normal((SIDE, SIDE), np.float32) / 5, queue), "int4")
    inputs = rng.standard_normal((2, SIDE, SIDE), np.float32)
    ours, plain = ([to_device(array, queue) for array in inputs] for _ in range(2))
    with ck.capture(queue) as graph:
        kept = random_chain(seed, ours, weight, length)
    expected = random_chain(seed, plain, weight, length)
    for _ in range(2):
        other = normal(queue, rng, SIDE, SIDE)
        ck.copy(other, out=ours[1]), ck.copy(other, out=plain[1])
        graph()
        expected = random_chain(seed, plain, weight, length)
    for got, wanted in zip(kept, expected, strict=True):
        assert_close(got, to_host(wanted), 2e-5)


@pytest.mark.parametrize(
    ("seed", "length"),
    [(0, 5), (1, 5), (2, 14), *(pytest.param(seed, 20, marks=pytest.mark.slow) for seed in range(3, 15))],
)
def test_random_chains(queue, seed, length):
    check_random_chain(queue, seed, length)


def test_random_chains_on_the_gpu_schedules(gpu_queue):
    check_random_chain(gpu_queue, 2, 14)


def test_random_chains_on_an_out_of_order_queue(queue):
    for seed, length in (0, 5), (2, 14):
        check_random_chain(out_of_order(queue), seed, length)


def test_random_chains_in_threads_that_share_a_queue(queue):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda seed: check_random_chain(queue, seed, 5), [0, 1, 0, 1]))


def new_arrays(results, kwargs):
    results = results if isinstance(results, tuple) else [results]
    return [array for array in results if isinstance(array, cl.array.Array) and "out" not in kwargs]


@pytest.mark.parametrize(
    "family",
    slow_but(
        families(), "adamw", "elementwise", "experts", "indexing", "norm", "order", "products", "reduce", "transformer"
    ),
)
@pytest.mark.parametrize("repeats", [1, pytest.param(8, marks=pytest.mark.slow)], ids=["launched", "chained"])
def test_every_op(queue, family, repeats):
    checked = 0
    for case in cases_of(family, queue):
        kwargs = {**case.kwargs}
        if "step" in kwargs:
            kwargs["step"] = to_device(np.int32(kwargs["step"]), queue)
        expected = [to_host(array).tobytes() for array in new_arrays(case.op(*case.args, **kwargs), kwargs)]
        with ck.capture(queue) as graph:
            arrays = new_arrays([case.op(*case.args, **kwargs) for _ in range(repeats)][-1], kwargs)
        for array in arrays:
            array.view(np.uint8).fill(0xA5) if array.ndim else array.set(np.zeros((), array.dtype))
        graph()
        assert [to_host(array).tobytes() for array in arrays] == expected, case.label
        checked += graph.launches > 0
    assert checked


def test_ops_in_place_and_packed_results(queue, rng):
    latent, grad = normal(queue, rng, 8, 64), normal(queue, rng, 8, 64)
    sides = []
    for captures in (True, False):
        param, m, v = ck.copy(latent), *(cl.array.zeros_like(latent) for _ in range(2))
        step, weight = to_device(np.int32(0), queue), ck.pack_weight(latent, "int4")

        def train(param=param, m=m, v=v, step=step, weight=weight):
            ck.elementwise("step + 1", {"step": step}, out=step)
            ck.adamw_step(param, grad, m, v, step=step, lr=0.1)
            ck.requantize(param, weight)
            return ck.pack_weight(param, "int4")

        with ck.capture(queue) as graph:
            repacked = train()
        for _ in range(3):
            repacked = (graph() and repacked) if captures else train()
        sides.append([to_host(array).tobytes() for array in (param, step, weight.dequantize(), repacked.dequantize())])
    assert sides[0] == sides[1]


def test_intermediates_share_memory_and_views_keep_theirs(queue, rng):
    x = normal(queue, rng, 64, 64)
    with ck.capture(queue) as graph:
        y, row = x, None
        for layer in range(7):
            y = ck.copy(y.T)
            row = y[3] if layer == 1 else row
    assert graph.nbytes == 2 * x.nbytes
    x.set(other := rng.standard_normal(x.shape, np.float32))
    graph()
    np.testing.assert_array_equal(to_host(y), other.T)
    np.testing.assert_array_equal(to_host(row), other[3])


def test_intermediates_fill_several_buffers_where_one_may_not_hold_them(queue, rng):
    small = queue_as(queue, max_allocation=20_000)
    x = normal(small, rng, 64, 64)
    with ck.capture(small) as graph:
        total = ck.elementwise("a - 0.5 * b", {"a": ck.copy(x.T).T, "b": ck.copy(ck.copy(x.T).T).T})
    x.set(other := rng.standard_normal(x.shape, np.float32))
    graph()
    assert_close(total, other - 0.5 * other.T)


def test_a_sub_buffer_keeps_a_result(queue):
    x = to_device(np.ones(1024, np.float32), queue)
    with ck.capture(queue) as graph:
        head = cl.array.Array(queue, 4, np.float32, data=ck.copy(x).data[:16])
    x.fill(3)
    graph().wait()
    assert to_host(head).tolist() == [3] * 4


def test_scalars_are_frozen_and_a_graph_outlives_caches_and_other_users_of_its_kernels(queue):
    own = queue_as(queue)
    x, other, operands = to_device(np.zeros(9, np.float32), own), to_device(np.zeros(70, np.float32), own), {"s": 1.0}
    with ck.capture(own) as graph:
        ck.elementwise("x + s", operands := {**operands, "x": x}, out=x)
    operands["s"] = 50.0
    with ck.capture(own) as second:
        ck.elementwise("x + s", {"s": 7.0, "x": other[3:]}, out=other[3:])
    second(), graph()
    ck.clear_caches(own.context)
    gc.collect()
    graph(), second()
    assert (to_host(x).tolist(), to_host(other)[2:4].tolist()) == ([3] * 9, [0, 21])


def test_a_graph_and_a_plan_inside_a_capture_are_recorded(queue):
    x = to_device(np.ones((8, 8), np.float32), queue)
    with ck.capture(queue) as inner:
        ck.elementwise("a + b", {"a": x, "b": ck.copy(x.T).T}, out=x)
    plan = ck.plan(ck.copy, x.T)
    with ck.capture(queue) as outer:
        inner(), inner()
        y = plan(x.T)
    outer()
    assert to_host(y).tolist() == [[32] * 8] * 8


def test_a_replay_orders_itself_by_its_arrays_events(queue):
    first, second = cl.CommandQueue(queue.context), cl.CommandQueue(queue.context)
    x, threes = (to_device(np.full(8, value, np.float32), first) for value in (1, 3))
    with ck.capture(first) as graph:
        y = ck.copy(x)
    with shut_gate(queue) as gate:
        ck.copy(threes, out=x, queue=second, wait_for=[gate])
        event = graph()
        assert y.events == [event]
        assert event.command_execution_status != COMPLETE
        z = ck.copy(y, queue=second)
    assert to_host(z).tolist() == [3] * 8
    with shut_gate(queue) as gate:
        assert graph(wait_for=[gate]).command_execution_status != COMPLETE


def test_another_threads_calls_are_not_recorded(queue):
    x = to_device(np.zeros(4, np.float32), queue)
    with ThreadPoolExecutor(1) as pool, ck.capture(queue) as graph:
        pool.submit(ck.elementwise, "x + s", {"s": 1.0, "x": x}, out=x).result()
    graph().wait()
    assert (graph.launches, to_host(x).tolist()) == (0, [1] * 4)


def test_misuse_is_named(queue):
    x, other = to_device(np.ones(4, np.float32), queue), cl.CommandQueue(queue.context)
    with ck.capture(other) as foreign:
        ck.copy(x, queue=other)
    with ck.capture(queue) as graph:
        for misuse, message in [
            (lambda: ck.copy(x, queue=other), "copy is called on another queue"),
            (foreign, "a graph is called on another queue"),
            (ck.capture(queue).__enter__, "inside another capture"),
            (graph, "has not ended"),
        ]:
            with pytest.raises(ck.InvalidProblemError, match=message):
                misuse()
        ck.copy(x)
    with pytest.raises(ZeroDivisionError), ck.capture(queue) as broken:
        ck.copy(x), 1 / 0
    with pytest.raises(ck.InvalidProblemError, match="has raised"):
        broken()
    with pytest.raises(TypeError, match="wait_for is"):
        graph(wait_for=graph())
    assert to_host(ck.copy(x, queue=other)).tolist() == [1] * 4


def test_a_cpu_runs_many_launches_as_one_and_memory_stays_flat(queue):
    arrays = [to_device(np.zeros(5000, np.float32), queue) for _ in range(70)]
    with ck.capture(queue) as graph:
        for before, after in zip(arrays, [*arrays[1:], arrays[0]], strict=True):
            ck.elementwise("x + s", {"s": 1.0, "x": before[::-1]}, out=after)
    assert graph.launches == (2 if state_of(queue).target.device.isa else 70)
    replays, traced = 10_000 if graph.launches == 2 else 100, []
    tracemalloc.start()
    for count in range(1, replays + 1):
        event = graph()
        if count % (replays // 10) == 0:
            event.wait()
            traced.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert traced[-1] - traced[0] < 20_000
    assert np.unique(to_host(arrays[0])).tolist() == [70 * (replays + 1)]


def test_the_programs_of_a_graph_are_built_together_and_after_fusion(queue, rng, monkeypatch):
    batches, own = [], queue_as(queue)
    monkeypatch.setattr(
        "clkern.runtime.target.together", lambda builds: batches.append(len(builds)) or together(builds)
    )
    x = normal(own, rng, SIDE, SIDE)
    with ck.capture(own):
        y = ck.copy(ck.elementwise("tanh(a)", {"a": ck.rms_norm(x)}).T)
        z = ck.copy(y.T)
        assert not any(batches)
    assert [count for count in batches if count] == [2] and len(state_of(own).target.kernels) == 2
    np.testing.assert_array_equal(to_host(z), to_host(y).T)


def turned(x, times):
    for _ in range(times):
        x = ck.elementwise("tanh(y)", {"y": ck.cumsum(x)})[:, ::-1]
    return x


@pytest.mark.parametrize("is_refused", [False, True])
def test_a_chains_kernels_are_built_alone_only_when_they_run_alone(cpu_queue, rng, monkeypatch, is_refused):
    own, sources, real_build = queue_as(cpu_queue), [], programs.build
    if not state_of(own).target.device.isa:
        pytest.skip("this driver takes no chains")
    x = normal(own, rng, SIDE, SIDE)
    default = ck.plan(ck.cumsum, normal(cpu_queue, rng, SIDE, SIDE)).name

    def build(context, device, source, options):
        sources.append(source)
        if is_refused and re.search(rf"void ({default}|chain)\(", source):
            raise ck.BuildError("refused", "not today", source)
        return real_build(context, device, source, options)

    monkeypatch.setattr(programs, "build", build)
    with pytest.warns(match="refused a kernel") if is_refused else nullcontext(), ck.capture(own) as graph:
        y = turned(x, 8)
    assert is_refused or (graph.launches, len(sources)) == (1, 1)
    expected = to_host(x).astype(np.float64)
    for _ in range(8):
        expected = np.tanh(expected.cumsum(-1))[:, ::-1]
    assert_close(y, expected, 1e-4)
    assert_close(turned(x, 8), expected, 1e-4)


def test_a_graph_takes_up_a_tuned_config(queue, rng, tuning_dir):
    x = normal(queue, rng, SIDE, SIDE)
    first, other = ck.plan(ck.copy, x).config, ck.plan(ck.copy, x).candidates[-1]
    with ck.capture(queue) as graph:
        y = ck.copy(x)
    records.save(state_of(queue).target.device, [records.make_record(ck.plan(ck.copy, x)._executable.problem, other)])
    ck.clear_caches(queue.context)
    x.set(values := rng.standard_normal(x.shape, np.float32))
    graph()
    assert graph._recording.calls[0].executable.schedule.config == other != first
    np.testing.assert_array_equal(to_host(y), values)


def test_a_replay_waits_for_another_queues_read_of_what_it_writes(queue):
    first, second = cl.CommandQueue(queue.context), cl.CommandQueue(queue.context)
    x = to_device(np.zeros(8, np.float32), first)
    with ck.capture(first) as graph:
        ck.elementwise("x + s", {"s": 1.0, "x": x}, out=x)
    with shut_gate(queue) as gate:
        before = ck.copy(x, queue=second, wait_for=[gate])
        graph()
    assert (to_host(before).tolist(), to_host(x).tolist()) == ([1] * 8, [2] * 8)
