"""What a replay could not repeat is refused, and all else stays allowed."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest
from pyopencl import enqueue_copy

import clkern as ck
from clkern import to_device, to_host

ONES = np.ones(4, np.float32)


def counted(counter):
    return ck.elementwise("n + 1", {"n": counter}, out=counter)


def copied_by_pyopencl(x):
    cl.enqueue_copy(x.queue, (other := cl.array.empty_like(x)).data, x.data)
    return ck.copy(other)


# Each with what its error names.
DROPPED = {
    "arithmetic": (lambda x: ck.copy(x * 2), "x of copy"),
    "arithmetic on a result": (lambda x: ck.copy(x) * 2, "the result of copy"),
    "arithmetic in place": (lambda x: ck.rms_norm(x.__iadd__(1)), "x of rms_norm"),
    "a view of arithmetic": (lambda x: ck.elementwise("a + 1", {"a": (x * 2)[1:]}), "operand 'a' of elementwise"),
    "a reduction": (lambda x: ck.copy(cl.array.sum(x)), "x of copy"),
    "zeros": (lambda x: counted(cl.array.zeros_like(x)), "operand 'n' of elementwise"),
    "a fill after the call": (lambda x: (ck.copy(x), x.fill(3)), "x of copy"),
    "a copy": (lambda x: ck.copy(x.copy()), "x of copy"),
    "a copy of buffers": (copied_by_pyopencl, "x of copy"),
    "set": (lambda x: (x.set(ONES), ck.copy(x)), "x of copy is written from the host"),
    "set after the call": (lambda x: (ck.copy(x), x.set(ONES)), "x of copy is written from the host"),
    "a constant that changes": (lambda x: counted(to_device(ONES, x.queue)), "comes from the host"),
    "get": (lambda x: x.get(), "reads the device"),
    "item": (lambda x: ck.reduce("sum", x).get().item(), "reads the device"),
    "a copy that was imported by name": (lambda x: enqueue_copy(x.queue, ONES.copy(), x.data), "reads the device"),
    "to_host": (to_host, "reads the device"),
    "a map": (lambda x: x.map_to_host(), "reads the device"),
    "a weight's codes": (lambda x: ck.pack_weight(x.reshape(1, 4), "int8").dequantize().get(), "reads the device"),
    "synchronize": (lambda x: ck.synchronize(x.queue), "synchronize is called inside capture"),
    "a Python step": (lambda x: ck.adamw_step(x, *map(ck.copy, [x] * 3), step=1), "step is a Python number"),
}


@pytest.mark.parametrize("name", DROPPED)
def test_work_that_a_replay_would_drop_is_refused(queue, name):
    block, message = DROPPED[name]
    originals = cl.enqueue_copy, cl.Kernel.__call__, cl.array.Array.__init__
    x = to_device(ONES, queue)
    with pytest.raises(ck.InvalidProblemError, match=message), ck.capture(queue):
        block(x)
    assert (cl.enqueue_copy, cl.Kernel.__call__, cl.array.Array.__init__) == originals


def test_constants_earlier_work_and_other_arrays_are_allowed(queue):
    x, other = to_device(ONES, queue) * 2, to_device(ONES, queue)
    with ck.capture(queue) as graph:
        operands = {"x": x, "a": to_device(3 * ONES, queue), "b": cl.array.to_device(queue, 4 * ONES)}
        y = ck.elementwise("x * a + b", operands, out=to_device(0 * ONES, queue))
        other += 1
    assert (to_host(y).tolist(), to_host(other).tolist()) == ([10] * 4, [2] * 4)
    x.fill(5)
    graph()
    assert (to_host(y).tolist(), to_host(other).tolist()) == ([19] * 4, [2] * 4)


def test_another_thread_cannot_overtake_a_recorded_write(queue):
    x = to_device(ONES, queue)
    with ThreadPoolExecutor(1) as pool, ck.capture(queue):
        y = ck.copy(x)
        assert pool.submit(to_host, x).result().tolist() == [1] * 4
        for use in (to_host, ck.copy, lambda array: array * 2):
            with pytest.raises(ck.InvalidProblemError, match="another thread's capture"):
                pool.submit(use, y).result()


def test_the_calls_before_an_error_take_effect_once(queue):
    counter = to_device(0 * ONES, queue)
    with pytest.raises(ZeroDivisionError), ck.capture(queue):
        counted(counter), 1 / 0
    assert to_host(counter).tolist() == [1] * 4
