"""Holding a queue still, to see what waits for what."""

from contextlib import contextmanager

import pyopencl as cl
import pytest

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
