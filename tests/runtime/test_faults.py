"""Threads, forks, and machines that lack something."""

import shutil
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.kernels.launch import Launch
from clkern.runtime.devices import probe
from clkern.runtime.target import state_of
from tests.support import queue_as, run_python

FORK = """
    import os, signal, numpy as np, pyopencl as cl, pyopencl.array, clkern as ck

    def work():
        return ck.copy(x if x is not None else cl.array.to_device(ck.default_queue(), np.ones(3, "f"))).get().sum()

    x = None
    {before}
    if os.fork() == 0:
        signal.alarm(60)
        try:
            print(work(), flush=True)
        except ck.ClkernError as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()
"""


def test_threads_with_cold_caches(queue):
    own = queue_as(queue)

    def work(i):
        x, ones = to_device(np.full((9, 1000), i, np.float32), own), to_device(np.ones((1, 1000), np.float32), own)
        weight = ck.pack_weight(ones, "int4")
        results = [(ck.reduce("sum", x[n % 9]), ck.linear(x, weight, activations="int8")) for n in range(50)]
        return {round(float(value)) for pair in results for result in pair for value in to_host(result).ravel()}

    interval, filters = sys.getswitchinterval(), list(warnings.filters)
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            assert list(pool.map(work, range(8))) == [{1000 * i} for i in range(8)]
    finally:
        sys.setswitchinterval(interval)
    assert warnings.filters == filters


def test_a_fork_after_import_works():
    assert run_python(FORK.format(before="")).stdout.strip() == "3.0"


@pytest.mark.parametrize(
    "before",
    [
        "x = cl.array.to_device(ck.default_queue(), np.ones(3, 'f')); work()",
        "c = cl.create_some_context(False); x = cl.array.to_device(cl.CommandQueue(c), np.ones(3, 'f'))",
    ],
)
def test_a_fork_after_use_gives_an_error_in_the_child(before):
    assert "forked after OpenCL had started" in run_python(FORK.format(before=before)).stdout


def test_a_failed_build_shows_the_log_and_the_source_and_the_next_call_works(queue, monkeypatch):
    x = to_device(np.ones(3, np.float32), queue_as(queue))
    text = Launch.text
    with monkeypatch.context() as patch:
        patch.setattr(Launch, "text", lambda *arguments: text(*arguments) + "\nnot_opencl c;")
        with pytest.raises(ck.BuildError) as caught:
            ck.copy(x)
    assert "not_opencl" in caught.value.log
    assert "void copy_f32" in caught.value.source
    assert to_host(ck.copy(x)).tolist() == [1] * 3


def test_a_schedule_that_fails_to_build_gives_way_to_the_next(queue, monkeypatch):
    x = to_device(np.ones((20, 8), np.float32), queue_as(queue))
    favourite, text = ck.plan(ck.matmul, x, x.T).config["schedule"], Launch.text
    ck.clear_caches(x.context)
    monkeypatch.setattr(Launch, "text", lambda own, device: text(own, device) + "?" * (favourite in own.name))
    with pytest.warns(RuntimeWarning, match="refused a kernel"):
        assert (to_host(ck.matmul(x, x.T)) == 8).all()


def test_a_missing_linker_is_found_before_pocl_aborts(queue, monkeypatch):
    old_pocl = replace(state_of(queue).target.device, platform="Portable Computing Language", driver="3.1", is_cpu=True)
    monkeypatch.setattr(shutil, "which", lambda *arguments, **keywords: None)
    with pytest.raises(ck.UnsupportedError, match="linker `ld`"):
        probe._probed(old_pocl, queue)


def test_the_default_queue_passes_over_a_device_that_fails_the_probe():
    result = run_python("""
        import clkern as ck
        from clkern.runtime.devices import listing as devices

        faults = [ck.UnsupportedError("broken cannot build kernels")] * 2

        def probe(device, context, real=devices.probe):
            if faults:
                raise faults.pop()
            return real(device, context)

        working, devices.probe = devices.list_devices(), probe
        broken = {"9:0": next(iter(working.values()))}
        devices.list_devices = lambda: broken
        try:
            ck.default_queue()
        except ck.NoDeviceError as error:
            print(error)
        devices.list_devices = lambda: {**broken, **working}
        print(ck.default_queue() is ck.default_queue(), ck.default_queue().device in working.values())
    """, PYOPENCL_CTX=None)  # fmt: skip
    for expected in ("broken cannot build kernels", "pocl-opencl-icd", "True True"):
        assert expected in result.stdout


def test_groups_are_refused_where_the_driver_gets_them_wrong(cpu_queue, tuning_dir):
    x = to_device(np.ones((3, 100), np.float32), queue_as(cpu_queue, has_sound_groups=False))
    assert to_host(ck.reduce("sum", x, axis=1)).tolist() == [100] * 3
    assert (to_host(ck.copy(x, config={"schedule": "stream", "local_size": 4})) == 1).all()  # it has no barrier
    with pytest.raises(ck.UnsupportedError, match="work-groups of several items, which the driver"):
        ck.reduce("sum", x, axis=1, config={"schedule": "group", "local_size": 16, "team": 8})
    assert all(seconds is not None for _, seconds in ck.tune(ck.reduce, "sum", x, axis=1, budget_s=2).trials)


def test_wide_vectors_are_refused_where_the_driver_gets_them_wrong(queue):
    narrow = queue_as(queue, has_wide_vectors=False, vector_width=4, isa="", integer_dots=("portable",))
    x = to_device(np.arange(100, dtype=np.float32), narrow)
    assert to_host(ck.reduce("argmax", x)) == 99
    line, taps = (to_device(np.ones((1, 2, length), np.float32), narrow) for length in (62, 3))
    assert (to_host(ck.conv(line, taps, config={"schedule": "registers"})) == 6).all()
    with pytest.raises(ck.UnsupportedError, match="needs long8"):
        ck.reduce("argmax", x, config={"schedule": "item", "width": 8})
