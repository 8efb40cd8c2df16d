"""The cases that `test_several_devices.py` runs, in a process that has two devices."""

import copy
import io
import pickle
import threading

import pyopencl as cl
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import clkern as ck
import clkern.torch
from clkern.errors import CaptureError
from tests.torch.support import assert_same, compiled, gradients

opencl, FIRST, SECOND = torch.opencl, torch.device("opencl:0"), torch.device("opencl:1")


@pytest.fixture(autouse=True)
def first_is_current():
    yield
    assert opencl.current_device() == 0


@pytest.fixture
def y(host):
    return host.to(SECOND)


def assert_on(device, *tensors):
    """PoCL lets a kernel use another context's buffer, so right values alone would not show it."""
    for tensor in tensors:
        context = clkern.torch.as_array(tensor).base_data.get_info(cl.mem_info.CONTEXT)
        assert (tensor.device, context) == (device, opencl.current_stream(device).queue.context)


def mlp():
    return nn.Sequential(nn.Linear(6, 32), nn.ReLU(), nn.Linear(32, 6))


def test_each_device_has_its_own_queue_and_memory(queue):
    assert opencl.device_count() == torch.accelerator.device_count() >= 2
    assert opencl.current_stream(0).queue is queue and opencl.current_stream(1).queue.device != queue.device
    before = [opencl.memory_allocated(n) for n in (0, 1)]
    held = torch.empty(1 << 16, device=SECOND)
    assert opencl.memory_allocated(0) == before[0] and opencl.memory_allocated(1) >= before[1] + held.nbytes


def test_an_operator_runs_where_its_tensors_are(host, x, y):
    def work(t):
        picked = t[torch.tensor([2, 0])]
        return [
            t + t,
            t * torch.tensor(2.0),
            t @ t.T,
            picked,
            t.new_tensor([1.0]),
            t.new([1.0]),
            t[[1, 3]],
            t.clone().resize_(30)[:24],
        ]

    for device, tensor in [(FIRST, x), (SECOND, y)] * 2:  # the second round replays
        assert_same(results := work(tensor), work(host))
        assert_on(device, *results)


@pytest.mark.filterwarnings("ignore:.*has no opencl kernel")
def test_a_fallback_comes_back_to_its_device(host, y, fallbacks):
    results = [torch.linalg.qr(y)[0], torch.tril_indices(3, 3, device=SECOND)]
    assert_same(results, [torch.linalg.qr(host)[0], torch.tril_indices(3, 3)])
    assert_on(SECOND, *results)


@pytest.mark.parametrize("block", [opencl.device, torch.accelerator.device_index])
def test_a_bare_name_means_the_current_device(block, host, x):
    with block(1):
        made = [host.to("opencl"), host.to("opencl", torch.int32), x.to("opencl"), host.opencl()]
        made += [torch.tensor([1.0], device="opencl"), torch.rand(3, device="opencl"), torch.arange(3, device="opencl")]
        made += [nn.Linear(2, 2).to("opencl").weight, torch.empty_like(x, device="opencl"), host.to(1)]
        assert torch.Generator("opencl").device == torch.UntypedStorage(3, device="opencl").device == SECOND
        assert opencl.current_stream().device == SECOND and torch.accelerator.current_device_index() == 1
        assert_on(FIRST, x + x, host.to(FIRST))
        assert host.to("cpu") is host and made[0].to("opencl") is made[0]
    assert_on(SECOND, *made)
    assert_on(FIRST, host.to("opencl"), made[0].to("opencl"))


def test_the_current_device_belongs_to_a_thread():
    def work():
        opencl.set_device("opencl:1")
        made.append(torch.empty(1, device="opencl"))

    made = []
    (thread := threading.Thread(target=work)).start()
    thread.join()
    assert (made[0].device, torch.empty(1, device="opencl").device) == (SECOND, FIRST)


def test_copies_between_devices(host, x, y):
    assert_same([x.T.to(SECOND), y[1:, ::2].to(FIRST, torch.float16)], [host.T, host[1:, ::2].half()])
    y[:, 1] = x[:, 0]
    host[:, 1] = host[:, 0]
    assert_same(y, host)


def test_gradients_cross_devices(host):
    def loss(model, first, second):
        hidden = model[1](model[0](host.to(first)))
        return (model[2](hidden.to(second)).to(first) * hidden[:, :6]).sum()

    ours = copy.deepcopy(reference := mlp())
    ours[0].to(FIRST), ours[2].to(SECOND)
    for model, devices in [(reference, ("cpu", "cpu")), (ours, (FIRST, SECOND))]:
        optimizer = torch.optim.AdamW(model.parameters(), 0.01)
        for _ in range(3):
            optimizer.zero_grad()
            loss(model, *devices).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
    assert_same([gradients(ours), ours.state_dict()], [gradients(reference), reference.state_dict()])
    assert_on(SECOND, ours[2].weight.grad)


def test_mixed_devices_are_an_error(x, y):
    x + x, y + y
    for work in (lambda: x + y, lambda: x @ y.T, lambda: torch.cat([x, y]), lambda: torch.add(x, x, out=y)):
        with pytest.raises(RuntimeError, match="two devices, opencl:0 and opencl:1"):
            work()
    with pytest.raises(RuntimeError, match="two devices"):
        x.bernoulli_(y.sigmoid())


def test_an_absent_device_is_an_error(host):
    absent = f"opencl:{opencl.device_count()}"
    for use in (host.to, opencl.set_device, opencl.get_rng_state, torch.Generator, opencl.mem_get_info):
        with pytest.raises(RuntimeError, match=f"no device {absent}; this machine has opencl:0 .*, opencl:1"):
            use(absent)


def test_each_device_has_a_generator():
    torch.manual_seed(3)
    first, again = torch.rand(5, device=FIRST), torch.rand(5, device=FIRST)
    assert_same(torch.rand(5, device=SECOND), first, 0)
    states = opencl.get_rng_state_all()
    with opencl.device(1):
        opencl.manual_seed(4)
    assert opencl.initial_seed() == 3 and not torch.equal(opencl.get_rng_state(1), states[1])
    opencl.set_rng_state_all(states)
    assert_same(torch.rand(5, device=SECOND), again, 0)


def test_a_checkpoint_repeats_its_dropout(y):
    kept = checkpoint(F.dropout, y.requires_grad_(), use_reentrant=False)
    kept.sum().backward()
    assert_same(y.grad, (kept != 0) * 2.0)


def test_saving_keeps_the_device(host, x, y):
    torch.save([x, y], file := io.BytesIO())
    loaded, swapped = (
        torch.load(io.BytesIO(file.getvalue()), map_location=where) for where in (None, {"opencl:0": "opencl:1"})
    )
    assert_on(FIRST, loaded[0])
    assert_on(SECOND, loaded[1], *swapped, copy.deepcopy(y), pickle.loads(pickle.dumps(y)))
    assert_same(loaded + swapped, [host] * 4)


def test_arrays_and_graphs_on_the_second_device(host, x, y):
    queue = opencl.current_stream(1).queue
    assert_on(SECOND, clkern.torch.as_tensor(ck.to_device(host, queue)))
    with ck.capture(queue) as step:
        doubled = y + y
    y.copy_(host * 2)
    step()
    assert_same(doubled, host * 4)
    with pytest.raises(CaptureError, match="opencl:0 inside a capture of another device"), ck.capture(queue):
        x + x


def test_events_belong_to_a_device():
    start, end = (opencl.current_stream(n).record_event(opencl.Event(enable_timing=True)) for n in (0, 1))
    opencl.current_stream(1).wait_event(start)
    assert start.query() and end.device == SECOND
    with pytest.raises(ValueError, match="clocks differ"):
        start.elapsed_time(end)


def test_compiled_models(host):
    def across(t):
        return (t.to(SECOND).relu() + 1).to(FIRST) * t + torch.ones(6, device=t.device)

    reference = mlp()
    ours, spread = copy.deepcopy(reference).to(SECOND), compiled(across, fullgraph=True)
    for _ in range(2):
        (found := compiled(ours)(host.to(SECOND))).sum().backward()
        (expected := reference(host)).sum().backward()
        assert_same([found, gradients(ours)], [expected, gradients(reference)])
        assert_same(spread(host.to(FIRST)), (host.relu() + 1) * host + 1)
    with torch.no_grad():
        assert_same(inferred := compiled(ours)(host.to(SECOND)), expected)
    assert_on(SECOND, found, inferred, ours[0].weight.grad)


def test_quantized_models(host, x, y):
    floats = mlp()
    first, second = (clkern.torch.quantize(copy.deepcopy(floats).to(device), "int8") for device in (FIRST, SECOND))
    assert_same(expected := first(x), floats(host), 0.2)
    first.load_state_dict(second.state_dict())
    with torch.no_grad():
        results = [second(y), first.to(SECOND)(y), compiled(second)(y)]
    assert_same(results, [expected] * 3)
    assert_on(SECOND, *results, second[0].data)
    with pytest.raises(RuntimeError, match="two devices"):
        second(x)
