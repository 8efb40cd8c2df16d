"""Kinds of memory, contexts, overlap, and what the caches hold."""

import gc
import sys

import numpy as np
import pyopencl as cl
import pyopencl.tools
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.runtime.target import idle_scratch_bytes, state_of
from tests.support import queue_as, run_python


def allocator_of(kind, queue):
    if kind == "pool":
        return cl.tools.MemoryPool(cl.tools.ImmediateAllocator(queue))
    if not pyopencl.characterize.has_coarse_grain_buffer_svm(queue.device):
        pytest.skip("the device has no shared virtual memory")
    if queue.device.platform.name == "Portable Computing Language" and queue.device.driver_version.startswith("3.0"):
        pytest.skip("PoCL 3.0 now and then crashes when a queue frees shared virtual memory, with pyopencl alone")
    svm = cl.tools.SVMAllocator(queue.context, queue=queue)
    return cl.tools.SVMPool(svm) if kind == "svm pool" else svm


@pytest.mark.parametrize("kind", ["pool", "svm", "svm pool"])
def test_pooled_and_shared_memory(queue, kind):
    allocator = allocator_of(kind, queue)
    x = cl.array.to_device(queue, np.ones((5, 64), np.float32), allocator=allocator)
    for _ in range(2):
        result = ck.linear(x[1:], ck.pack_weight(x, "int4"))
        assert result.allocator is allocator
        assert result.get().tolist() == [[64] * 5] * 4
    with pytest.raises(ck.InvalidProblemError, match="out overlaps x"):
        ck.copy(x[:4], out=x[1:])
    ck.elementwise("x + 1", {"x": x[:2]}, out=x[2:4])
    assert x.get()[:, 0].tolist() == [1, 1, 2, 2, 1]


def test_overlap_is_refused_unless_it_is_harmless(queue):
    a = to_device(np.arange(16, dtype=np.float32).reshape(4, 4), queue)
    for call in (
        lambda: ck.matmul(a, a, out=a),
        lambda: ck.copy(a.T, out=a),
        lambda: ck.copy(a[::-1], out=a),
        lambda: ck.copy(a[0], out=a),
        lambda: ck.elementwise(["x", "-x"], {"x": a[0]}, out=(a[1], a[1])),
        lambda: ck.matmul(ck.copy(a), ck.copy(a), epilogue="y + c", operands={"c": a[0]}, out=a),
    ):
        with pytest.raises(ck.InvalidProblemError, match="overlaps"):
            call()
    np.testing.assert_array_equal(to_host(a).ravel(), np.arange(16))
    ck.copy(a[:, ::2], out=a[:, 1::2])
    assert to_host(a)[1].tolist() == [4, 4, 6, 6]


def test_overlap_is_seen_through_sub_buffers(queue):
    step = queue.device.mem_base_addr_align // 8
    whole = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 4 * step)
    first, second = (cl.array.Array(queue, 2 * step, np.uint8, data=whole[n * step : (n + 2) * step]) for n in (0, 1))
    with pytest.raises(ck.InvalidProblemError, match="overlaps"):
        ck.copy(first, out=second)


def test_an_out_that_repeats_elements_or_a_misaligned_view_is_refused(queue):
    x = to_device(np.ones(8, np.float32), queue)
    with pytest.raises(ck.InvalidProblemError, match="elements may overlap"):
        ck.copy(x, out=cl.array.Array(queue, 8, np.float32, data=ck.copy(x).data, strides=(0,)))
    with pytest.raises(ck.InvalidProblemError, match="byte offset 2"):
        ck.copy(cl.array.Array(queue, 4, np.float32, data=x.data, offset=2))


def test_a_view_that_passes_the_end_of_its_buffer_is_refused(queue):
    strided = to_device(np.ones(90, np.float32), queue)[::10]
    with pytest.raises(ck.InvalidProblemError, match="out spans the bytes 0 to 324, but its buffer has 36"):
        ck.copy(strided, out=cl.array.Array(queue, 9, np.float32, strides=strided.strides))


def test_arrays_of_two_contexts_are_refused(queue):
    other = cl.CommandQueue(context := cl.Context([queue.device]))
    ours, theirs = (to_device(np.ones((4, 4), np.float32), each) for each in (queue, other))
    assert to_host(ck.matmul(ours, ours))[0, 0] == to_host(ck.matmul(theirs, theirs))[0, 0] == 4
    for call, name in (
        (lambda: ck.matmul(ours, theirs), "b"),
        (lambda: ck.matmul(ours, ours, queue=other), "a"),
        (lambda: ck.matmul(ours, ours, out=theirs), "out"),
        (lambda: ck.linear(ours, ck.pack_weight(theirs)), "weight"),
    ):
        with pytest.raises(ck.InvalidProblemError, match=f"{name} belongs to the context"):
            call()
    ck.clear_caches(context)


def test_an_array_without_a_queue_needs_one(queue):
    x = to_device(np.ones(4, np.float32), queue).with_queue(None)
    with pytest.raises(ck.InvalidProblemError, match="x has no queue"):
        ck.copy(x)
    assert ck.copy(x, queue=queue).get().tolist() == [1] * 4


def test_clear_caches_lets_go_of_a_context(queue):
    context = cl.Context([queue.device])
    before = context.reference_count
    x = to_device(np.ones((20, 64), np.float32), cl.CommandQueue(context))
    ck.linear(x, ck.pack_weight(x, "int4"), activations="int8").get()
    x.queue.finish()
    del x
    gc.collect()
    assert context.reference_count > before
    ck.clear_caches(context)
    gc.collect()
    assert context.reference_count == before


def test_a_result_past_the_devices_limit_is_refused_and_the_next_call_works(queue):
    column = to_device(np.ones((1 << 20, 1), np.float32), queue)
    with pytest.raises(ck.UnsupportedError, match=f"{4 << 40} bytes"):
        ck.matmul(column, column.T)
    assert to_host(ck.matmul(column.T, column)).item() == 1 << 20


def test_float64_is_refused_on_a_device_without_it(queue):
    other = queue_as(queue, has_float64=False)
    singles, doubles = (to_device(np.ones((4, 4), dtype), other) for dtype in (np.float32, np.float64))
    for call in (
        lambda: ck.matmul(doubles, doubles),
        lambda: ck.copy(singles, dtype="float64"),
        lambda: ck.matmul(singles, singles, epilogue="float64(y)"),
        lambda: ck.pack_weight(singles, "float64"),
    ):
        with pytest.raises(ck.UnsupportedError, match="float64"):
            call()


@pytest.mark.parametrize("shapes", [2500, pytest.param(10_000, marks=pytest.mark.slow)])
def test_memory_stays_flat_over_many_shapes(shapes):
    """In a new process: what earlier tests left in Python's own tables would count as growth when those move."""
    result = run_python(f"""
        import gc, tracemalloc, numpy as np, clkern as ck
        from clkern.calls.cache import MAX_PLANS, plans
        from clkern.calls.packed import placeholder

        def plan_sizes(sizes):
            for size in sizes:
                ck.plan(ck.copy, placeholder(queue, 64 + size, np.float32))
            gc.collect()
            return tracemalloc.get_traced_memory()[0]

        queue = ck.default_queue()
        tracemalloc.start()
        full = plan_sizes(range(MAX_PLANS + 100))
        assert plan_sizes(range(MAX_PLANS + 100, {shapes})) < 1.1 * full
        assert len(plans) == MAX_PLANS
    """)
    assert result.returncode == 0, result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="needs mprotect")
def test_a_tail_touches_nothing_past_its_array():
    """The page after each array is forbidden. The simulator cannot check the masked moves of a real CPU."""
    result = run_python("""
        import ctypes, mmap, numpy as np, pyopencl as cl, pyopencl.array as cla, clkern as ck
        queue, page, kept = ck.default_queue(), mmap.PAGESIZE, []

        def at_the_edge(count, dtype):
            kept.append(memory := np.frombuffer(mmap.mmap(-1, 2 * page), dtype))
            memory[:] = 1
            assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + page), page, 0) == 0
            flags = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR
            data = cl.Buffer(queue.context, flags, hostbuf=memory[: page // memory.itemsize])
            return cla.Array(queue, (count,), dtype, data=data, offset=page - count * memory.itemsize)

        for dtype in (np.int8, np.float16, np.float32):
            for count in range(17, 33):
                x = at_the_edge(count, dtype)
                ck.elementwise("x + x", {"x": x}, out=x)
                assert ck.reduce("sum", x).get() == 2 * count
    """)
    assert result.returncode == 0, result.stderr


def test_idle_scratch_has_one_limit_for_all_queues(queue):
    context = cl.Context([queue.device])
    for _ in range(70):
        state = state_of(cl.CommandQueue(context))
        assert state.scratch([20 << 20]) == state.scratch([1 << 20])
        assert 20 << 20 <= idle_scratch_bytes() <= 128 << 20
    ck.clear_caches(context)
    assert idle_scratch_bytes() < 20 << 20
