"""Random programs over queues, pools, views, pending uploads and dropped references, against NumPy."""

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pyopencl as cl
import pyopencl.tools
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

import clkern as ck
from tests.runtime.gates import COMPLETE

LENGTH = 64
VIEWS = st.sampled_from([slice(None), slice(None, None, -1)])
PICK = st.integers(0, 1000)


class Programs(RuleBasedStateMachine):
    """An array is written only on its own queue, and no longer once another queue has read it."""

    context = None

    def __init__(self):
        super().__init__()
        flags = [
            0,
            0,
            self.context.devices[0].queue_properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE,
        ]
        self.queues = [cl.CommandQueue(self.context, properties=flag) for flag in flags]
        self.allocators = [None, cl.tools.MemoryPool(cl.tools.ImmediateAllocator(self.queues[0]))]
        self.gate, self.live, self.shared = cl.UserEvent(self.context), [], set()
        self.seed = ck.to_device(np.arange(LENGTH, dtype=np.int32), self.queues[0])

    def pick(self, number, queue=None):
        array, values = self.live[number % len(self.live)]
        if queue is not None and queue != array.queue:
            self.shared.add(id(values))
        return array, values

    @rule(queue=st.integers(0, 2), pooled=st.booleans(), start=st.integers(0, 99), gated=st.booleans())
    def make(self, queue, pooled, start, gated):
        array = cl.array.empty(self.queues[queue], LENGTH, np.int32, allocator=self.allocators[pooled])
        operands = {"a": self.seed, "b": self.seed, "s": start}
        ck.elementwise("3 * a - b + s", operands, out=array, queue=array.queue, wait_for=[self.gate] * gated)
        self.live.append((array, 2 * np.arange(LENGTH, dtype=np.int32) + start))

    @precondition(lambda self: self.live)
    @rule(a=PICK, b=PICK, view=VIEWS, queue=st.integers(0, 2), gated=st.booleans(), depth=st.integers(1, 3))
    def compute(self, a, b, view, queue, gated, depth):
        queue = self.queues[queue]
        (result, values), (other, others) = self.pick(a, queue), self.pick(b, queue)
        for step in range(depth):  # each result is dropped while the next call still needs it
            operands = {"a": result, "b": other[view], "s": step}
            result = ck.elementwise("3 * a - b + s", operands, queue=queue, wait_for=[self.gate] * (gated and step > 0))
            values = 3 * values - others[view] + step
        self.live.append((result, values))

    @precondition(lambda self: self.live)
    @rule(a=PICK, uploads=st.booleans(), gated=st.booleans())
    def update(self, a, uploads, gated):
        array, values = self.pick(a)
        if id(values) in self.shared:
            return
        if uploads:
            values[:] = a
            waits = [*array.events, *[self.gate] * gated]
            array.events.append(
                cl.enqueue_copy(array.queue, array.data, values.copy(), is_blocking=False, wait_for=waits)
            )
        ck.elementwise("3 * a - b + s", {"a": array, "b": self.seed, "s": 1}, out=array)
        values[:] = 3 * values - np.arange(LENGTH) + 1

    @precondition(lambda self: self.live)
    @rule(a=PICK)
    def drop(self, a):
        del self.live[a % len(self.live)]

    @rule()
    def open_the_gate_and_compare(self):
        self.gate.set_status(COMPLETE)
        self.gate = cl.UserEvent(self.context)
        for array, values in self.live:
            np.testing.assert_array_equal(ck.to_host(array), values)

    @invariant()
    def event_lists_stay_short(self):
        assert all(len(array.events) <= 1 for array, _ in self.live)

    def teardown(self):
        self.open_the_gate_and_compare()
        self.gate.set_status(COMPLETE)
        for queue in self.queues:
            queue.finish()


def test_random_programs(queue):
    Programs.context = queue.context
    run_state_machine_as_test(Programs, settings=hypothesis.settings(max_examples=40, stateful_step_count=25))
