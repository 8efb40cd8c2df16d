"""`torch.opencl`: streams, events, memory and properties."""

import threading
import time

import pyopencl as cl
import pytest
import torch

import clkern as ck
from clkern.errors import CaptureError
from tests.torch.support import assert_same

opencl = torch.opencl


@pytest.fixture
def gate(queue):
    """An event that the queue waits for until the test opens it."""
    event = cl.UserEvent(queue.context)

    def open_gate():
        if event.command_execution_status:
            event.set_status(cl.command_execution_status.COMPLETE)

    yield lambda: cl.enqueue_marker(queue, [event]), open_gate
    open_gate()


def test_properties_are_the_drivers(queue):
    properties, device = opencl.get_device_properties("opencl:0"), queue.device
    assert properties == opencl.get_device_properties() == opencl.get_device_properties(0)
    assert (properties.name, properties.total_memory) == (device.name.strip(), device.global_mem_size)
    assert properties.max_allocation == device.max_mem_alloc_size and properties.multi_processor_count > 0


def test_free_memory_follows_the_tensors(queue):
    opencl.empty_cache()
    free, total = opencl.mem_get_info()
    held = torch.empty(1 << 20, device="opencl")
    assert total == queue.device.global_mem_size and opencl.mem_get_info()[0] <= free - held.nbytes
    assert torch.accelerator.get_memory_info() == opencl.mem_get_info("opencl")
    assert opencl.memory_stats() == dict(torch.accelerator.memory_stats())
    del held
    opencl.empty_cache()
    assert opencl.mem_get_info()[0] >= free


@pytest.mark.parametrize("make", [opencl.Event, torch.Event, lambda **options: torch.Event("opencl", **options)])
def test_events_time_what_lies_between_them(make, gate):
    shut, open_gate = gate
    start, end = make(enable_timing=True), make(enable_timing=True)
    began = time.perf_counter()
    start.record()
    start.synchronize()
    shut()
    end.record()
    time.sleep(0.05)
    assert start.query() and not end.query()
    open_gate()
    assert 25 < start.elapsed_time(end) < 2e3 * (time.perf_counter() - began)  # the sleep is a floor under any load
    assert end.query() and isinstance(end, torch.Event) and end.device == torch.device("opencl:0")


def test_an_event_waits_for_the_work_before_it(gate):
    shut, open_gate = gate
    shut()
    event = opencl.current_stream().record_event()
    assert not event.query()
    threading.Timer(0.01, open_gate).start()
    event.synchronize()
    assert event.query() and opencl.Event().query()


def test_events_that_cannot_be_timed():
    plain, timed = opencl.current_stream().record_event(), opencl.Event(enable_timing=True)
    with pytest.raises(ValueError, match="enable_timing"):
        plain.elapsed_time(timed)
    with pytest.raises(ValueError, match="must be recorded"):
        timed.elapsed_time(timed)
    with pytest.raises(CaptureError, match="time the replay"), ck.capture():
        timed.record()


def test_other_events_are_pytorchs():
    assert type(torch.Event("cpu")) is torch.Event.__base__
    assert isinstance(torch.Event("cpu"), torch.Event)


def test_code_written_for_side_streams_runs_in_order(host, x, queue):
    main, side = opencl.current_stream(), opencl.Stream()
    side.wait_stream(main)
    with opencl.stream(side):
        y = x + x
        done = side.record_event()
    main.wait_event(done)
    y.record_stream(main)
    with side:
        assert_same(y + x, 3 * host)
    assert main.query() and main == opencl.default_stream() == torch.accelerator.current_stream()
    assert main.queue is queue


def test_a_stream_knows_of_a_capture():
    with ck.capture():
        assert opencl.is_current_stream_capturing()
    assert not opencl.is_current_stream_capturing()
