"""Ordering, and never waiting."""

import time

import numpy as np
import pyopencl as cl
import pyopencl.tools
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.runtime.order import in_flight
from tests.runtime.gates import COMPLETE, out_of_order, shut_gate
from tests.support import run_python


def filled(queue, value, *shape):
    return to_device(np.full(shape, value, np.float32), queue)


def test_an_op_follows_a_write_that_is_pending_on_another_queue(queue):
    first, second = cl.CommandQueue(queue.context), cl.CommandQueue(queue.context)
    x, ones = filled(first, 0, 1024), filled(second, 1, 1024)
    with shut_gate(queue) as gate:
        ck.copy(ones, out=x[:], queue=first, wait_for=[gate])
        first.flush()
        sums = ck.reduce("sum", x, queue=second), ck.matmul(ones, x)
        assert all(total.queue == second and total.events[0].command_execution_status != COMPLETE for total in sums)
    assert [to_host(total).item() for total in sums] == [1024, 1024]


def test_calls_do_not_wait_and_event_lists_stay_short(queue):
    own = cl.CommandQueue(queue.context)
    x = filled(own, 0, 8)
    with shut_gate(queue) as gate:
        for _ in range(100):
            ck.elementwise("x + 1", {"x": x}, out=x, wait_for=[gate])
        assert len(x.events) == 1
    assert to_host(x).tolist() == [100] * 8


def test_a_packed_weight_carries_its_events(queue):
    first, second = cl.CommandQueue(queue.context), cl.CommandQueue(queue.context)
    with shut_gate(queue) as gate:
        weight = ck.pack_weight(filled(first, 1, 3, 64), "int4", wait_for=[gate])
        first.flush()
        result = ck.linear(filled(second, 1, 64), weight)
        assert weight.events[0].command_execution_status != COMPLETE
    assert to_host(result).tolist() == [64] * 3


def test_on_an_out_of_order_queue_a_write_follows_the_reads(queue):
    own = out_of_order(queue)
    x, weight = filled(own, 127, 20, 64), ck.pack_weight(filled(own, 1, 3, 64), "int4")
    results = []
    with shut_gate(queue) as gate:
        for _ in range(3):
            results.append(ck.linear(x, weight, activations="int8", wait_for=[gate]))
            ck.elementwise("2 * x", {"x": x}, out=x)
    assert [np.unique(to_host(result)).tolist() for result in results] == [[127 * 64 << n] for n in range(3)]


def test_wait_for_must_hold_events_of_the_context(queue):
    x = filled(queue, 1, 8)
    with pytest.raises(TypeError, match="wait_for holds 3"):
        ck.copy(x, wait_for=[3])
    with pytest.raises(TypeError, match=r"wait_for is .*expected a list"):
        ck.copy(x, wait_for=cl.enqueue_marker(queue))
    assert to_host(ck.copy(x)).tolist() == [1] * 8


@pytest.mark.parametrize("queues", ["one out of order", "two in order"])
def test_a_pool_does_not_hand_out_memory_that_a_launch_still_needs(queue, queues):
    first = out_of_order(queue) if queues == "one out of order" else cl.CommandQueue(queue.context)
    second = first if queues == "one out of order" else cl.CommandQueue(queue.context)
    pool = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(first))
    ones = cl.array.to_device(first, np.ones(100, np.float32), allocator=pool)

    def f(a, s, **keywords):
        return ck.elementwise("a * s + 1", {"a": a, "s": s}, **keywords)

    with shut_gate(queue) as gate:
        y = f(f(ones, 1), 1, wait_for=[gate])
        other = f(ones, 100, queue=second)
        second.flush()
        time.sleep(0.1)  # room for the fault to happen; waiting could hang, as a driver need not reorder
    assert (to_host(y).tolist(), to_host(other).tolist()) == ([3] * 100, [101] * 100)
    del other
    ck.clear_caches(cl.Context([queue.device]))
    assert pool.active_blocks == 2


def test_a_second_queue_waits_for_the_memory_that_a_pool_got_back_early(queue):
    first, second = cl.CommandQueue(queue.context), cl.CommandQueue(queue.context)
    pool = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(first))
    ones = cl.array.to_device(first, np.ones(5 << 20, np.float32), allocator=pool)
    ck.elementwise("a * s + 1", {"a": ones, "s": 1}).finish()
    with shut_gate(queue) as gate:
        y = ck.elementwise("a * s + 1", {"a": ones, "s": 1})
        y.finish()
        y = ck.elementwise("a * s + 1", {"a": y, "s": 1}, wait_for=[gate])
        other = ck.elementwise("a * s + 1", {"a": ones, "s": 100}, queue=second)
        second.flush()
        time.sleep(0.1)  # room for the fault to happen
    assert (np.unique(to_host(y)).tolist(), np.unique(to_host(other)).tolist()) == ([3], [101])


def test_a_loop_on_one_queue_keeps_reusing_its_pool(queue, monkeypatch):
    monkeypatch.setattr(in_flight, "_queue_of_pool", {})  # a pool of an earlier test may have had this one's id
    own = cl.CommandQueue(queue.context)
    pool = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(own))
    x = cl.array.zeros(own, 1 << 20, np.float32, allocator=pool)
    with shut_gate(queue) as gate:
        for _ in range(50):
            x = ck.elementwise("x + 1", {"x": x}, wait_for=[gate])
        held = pool.managed_bytes / x.nbytes
    assert held < 8
    assert to_host(x[:2]).tolist() == [50, 50]


def test_no_op_and_no_replay_waits_for_a_pending_upload():
    """In a process of its own, as the fault is a deadlock."""
    result = run_python("""
        import numpy as np, pyopencl as cl, clkern as ck
        queue = ck.default_queue()
        x, y = (ck.to_device(np.full(4, value, np.float32)) for value in (0, 1))
        with ck.capture() as graph:
            ck.copy(y, out=x)
        gate = cl.UserEvent(queue.context)
        cl.enqueue_marker(queue, wait_for=[gate])
        for overwrite in (lambda: ck.copy(y, out=x), graph, lambda: ck.copy(y, out=x)):
            x.set(np.full(4, 7, np.float32), async_=True)
            overwrite()
        gate.set_status(0)
        print(ck.to_host(x))
    """, timeout=120)  # fmt: skip
    assert result.stdout == "[1. 1. 1. 1.]\n", result.stderr


def test_another_queue_is_flushed_before_it_is_waited_for(queue, monkeypatch):
    flushed, flush = [], cl.CommandQueue.flush
    monkeypatch.setattr(cl.CommandQueue, "flush", lambda own: flushed.append(own) or flush(own))
    first, second = cl.CommandQueue(queue.context), cl.CommandQueue(queue.context)
    x = filled(first, 1, 8)
    with shut_gate(first) as gate:  # an event that has passed needs no flush
        ck.copy(ck.copy(ck.copy(x, wait_for=[gate])), queue=second)
        ck.copy(x, wait_for=[cl.enqueue_marker(second)])
    assert flushed == [first, second]


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x[::-1]], ids=["whole", "view"])
def test_a_write_follows_the_reads_of_other_queues_but_reads_do_not_wait_for_each_other(queue, view):
    first, second, third = (cl.CommandQueue(queue.context) for _ in range(3))
    x, twos = filled(first, 1, 8), filled(second, 2, 8)
    with shut_gate(queue) as gate:
        held = ck.copy(x, wait_for=[gate])
        assert to_host(ck.copy(x, queue=third)).tolist() == [1] * 8
        ck.copy(twos, out=view(x), queue=second)
        second.flush()
        time.sleep(0.05)
    assert (to_host(held).tolist(), to_host(x).tolist()) == ([1] * 8, [2] * 8)
