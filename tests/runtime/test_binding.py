"""Binding raw buffers, the order of the caches, and pyopencl's private interface."""

import re

import numpy as np
import pyopencl as cl
import pyopencl.tools

import clkern as ck
from clkern import to_device, to_host
from clkern.runtime.bounded import BoundedCache
from clkern.runtime.commands import enqueue
from clkern.runtime.private_api import new_array
from tests.support import ROOT


def test_commands_on_raw_buffers_run_only_when_enqueued_and_as_often(queue):
    planned = cl.array.empty(queue, 3, np.float32)
    executable = ck.plan(ck.elementwise, "x + s", {"s": 1.0, "x": planned}, out=planned)._executable
    x = to_device(np.zeros(5, np.float32), queue)
    first, second = (
        executable.bind([x.data] * 2, [offset] * 2, {"operand0": s}) for offset, s in [(0, 1.0), (8, 10.0)]
    )
    assert not to_host(x).any()
    enqueue([*first, *second, *first], queue, [])
    enqueue(second, queue, [])
    assert to_host(x).tolist() == [2, 2, 22, 20, 20]


def test_the_unchecked_constructor_makes_what_the_public_one_does(queue):
    pool = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(queue))
    for shape, allocator in [((2, 3), None), ((), pool), ((0, 4), None)]:
        public = cl.array.Array(queue, shape, np.float16, allocator=allocator)
        ours = new_array(queue, queue.context, (shape, public.strides, public.size), public.dtype, allocator)
        assert type(ours.base_data) is type(public.base_data)
        assert {**vars(ours), "base_data": None} == {**vars(public), "base_data": None}
        assert ours.flags.c_contiguous


def test_one_file_uses_the_private_interface():
    private = re.compile(r"\b_fast\b|\bcl\._|pyopencl\._|\._set_arg")
    assert [path.name for path in (ROOT / "clkern").rglob("*.py") if private.search(path.read_text())] == [
        "private_api.py"
    ]


def test_a_cache_drops_what_was_least_recently_used():
    cache = BoundedCache(3)
    for key in "abc":
        cache.add(key, [key])
    cache.get("a")
    cache.add("d", ["d"])
    cache.add("e", ["e"])
    assert [key for key in "abcde" if cache.get(key)] == ["a", "d", "e"]
