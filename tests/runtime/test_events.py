"""Ordering, and never waiting."""

from contextlib import contextmanager

import numpy as np
import pyopencl as cl
import pytest

import clkern as ck
from clkern import to_device, to_host

COMPLETE = cl.command_execution_status.COMPLETE


@contextmanager
def shut_gate(queue):
    gate = cl.UserEvent(queue.context)
    try:
        yield gate
    finally:
        gate.set_status(COMPLETE)


def out_of_order(queue):
    flag = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    if not queue.device.queue_properties & flag:
        pytest.skip("the device has no out-of-order queues")
    return cl.CommandQueue(queue.context, properties=flag)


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
    assert to_host(ck.copy(x)).tolist() == [1] * 8
