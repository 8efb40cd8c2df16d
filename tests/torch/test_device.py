"""Tensors, their memory, and the parts of PyTorch around them. Most of these would crash a bare Python device."""

import copy
import io
import pickle
import re
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

import clkern as ck
import clkern.torch
from clkern.runtime.devices.probe import probe
from clkern.torch.aten import autocast
from clkern.torch.runtime.pools import pool
from tests.support import ROOT
from tests.torch.support import assert_same, on_device

TYPES = (
    "bool uint8 int8 int16 int32 int64 uint16 uint32 uint64 float16 bfloat16 float32 float64 float8_e4m3fn complex64"
)


def test_clkern_alone_does_not_import_torch():
    subprocess.run(
        [sys.executable, "-c", "import clkern, sys; assert 'torch' not in sys.modules"], cwd=ROOT, check=True
    )


def test_a_missing_torch_names_the_extra():
    code = "import sys; sys.modules['torch'] = None; import clkern.torch"
    assert (
        "clkern[torch]" in subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True).stderr
    )


@pytest.mark.parametrize("name", TYPES.split())
def test_every_type_goes_there_and_back(name):
    host = torch.arange(12).view(3, 4).to(getattr(torch, name))
    back = host.to("opencl").clone().cpu()
    assert back.dtype == host.dtype
    assert back.tolist() == host.tolist()


def test_factories():
    for make in (
        lambda **on: torch.zeros(2, 3, **on),
        lambda **on: torch.full((2, 3), 7, **on),
        lambda **on: torch.tensor([[1.5, 2]], **on),
        lambda **on: torch.arange(3, 20, 4, **on),
        lambda **on: torch.arange(0, 1, 0.1, **on),
        lambda **on: torch.linspace(-1, 1, 7, **on),
        lambda **on: torch.eye(3, 4, **on),
        lambda **on: torch.ones(0, 3, **on),
    ):
        assert make(device="opencl").device == torch.device("opencl:0")
        assert_same(make(device="opencl"), make())


def test_an_absent_device_is_an_error():
    absent = f"opencl:{torch.opencl.device_count()}"
    with pytest.raises(RuntimeError, match=f"no device {absent}"):
        torch.ones(1, device=absent)
    with pytest.raises(RuntimeError, match=f"no device {absent}.*map_location"):
        saved_and_loaded(torch.ones(1), map_location=absent)


def test_writes_through_views(host, x):
    for each in (host, x):
        each[1] += 1
        each.T[2].zero_()
        each[:, ::2] *= each[:, 1::2]
        each[2:] = each[:2].flip(0)
        each.view(-1)[5] = 9
        each[3] = torch.arange(6)
        each[each < 0] = 0.5
    assert_same(x, host)


def test_a_replay_follows_offsets_and_overlaps(host, x):
    for each in (host, x):
        for first, second in [(0, 1), (2, 3), (3, 0), (1, 1)]:
            each[first].add_(each[second])
            each[first].add_(each[second].clone())
    assert_same(x, host)


def test_out_is_resized_cast_and_returned(host, x):
    out = torch.empty(0, device="opencl")
    assert torch.mm(x, x.T, out=out) is out
    assert_same(out, host @ host.T)
    narrow = torch.empty(4, 6, dtype=torch.float16, device="opencl")
    assert_same(torch.add(x, x, out=narrow), (host + host).half())


def test_resizing_keeps_the_elements_and_the_views(host, x):
    row = x[0]
    x.resize_(10, 6)[0] += 1
    assert_same([row, x[1:4]], [host[0] + 1, host[1:]])


def test_a_freed_storage_is_an_error(x):
    x + x
    x.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="past the end of its storage"):
        x + x


def test_memory_is_reused():
    before = torch.opencl.memory_allocated()
    held = torch.empty(1 << 20, device="opencl")
    assert torch.opencl.memory_allocated() - before >= held.nbytes
    reserved = torch.opencl.memory_reserved()
    del held
    assert torch.opencl.memory_allocated() <= before
    torch.empty(1 << 20, device="opencl")
    assert torch.opencl.memory_reserved() == reserved
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(1 << 38, device="opencl")


def saved_and_loaded(value, **options):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, **options)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, saved_and_loaded])
def test_copies_keep_what_is_shared(duplicate, host, x):
    whole, row = duplicate([x, x[1]])
    whole += 1
    assert whole.device == x.device
    assert_same([row, x], [host[1] + 1, host])


def test_pickling_and_loading_elsewhere(host, x):
    assert_same(pickle.loads(pickle.dumps(x)), host)
    assert saved_and_loaded(x, map_location="cpu").is_cpu
    assert saved_and_loaded(host, map_location="opencl").device == x.device


def test_storages(host, x):
    assert x.untyped_storage().clone().cpu().tolist() == host.untyped_storage().tolist()
    assert torch.UntypedStorage(8, device="opencl").fill_(3).tolist() == [3] * 8


def test_a_lazily_negated_view(host, x):
    assert_same(torch._neg_view(x).cpu(), -host)
    assert_same(torch._neg_view(x) + x, torch.zeros(4, 6))


def test_pinned_and_non_blocking_copies(host):
    batches = DataLoader(host, batch_size=2, pin_memory=True)
    moved = torch.cat([batch.to("opencl", non_blocking=True) for batch in batches])
    torch.accelerator.synchronize()
    assert_same(moved.to("cpu", non_blocking=True), host)


def test_workers_forked_after_the_device_is_in_use(host, x):
    batches = DataLoader(host, batch_size=2, num_workers=1, pin_memory=True, timeout=60)
    assert_same(torch.cat([batch.to("opencl") for batch in batches]), x)


def test_autocast(host, x):
    layer = nn.Linear(6, 3)
    ours = on_device(layer)
    with torch.autocast("opencl", torch.bfloat16):
        y = ours(x)
        total = y.sum()
    total.backward()
    assert (y.dtype, total.dtype, ours.weight.grad.dtype) == (torch.bfloat16, torch.float32, torch.float32)
    assert_same(y.float(), layer(host), 0.1)


def test_autocast_has_the_lists_of_pytorchs_header(x):
    header = (Path(torch.__file__).parent / "include/ATen/autocast_mode.h").read_text().replace("\\\n", "")
    macros = dict(re.findall(r"#define AT_FORALL_(\w+)\(_\)(.*)", header))

    def names(*lists):
        return {name for each in lists for name in re.findall(r" _\((?:ADD_NS\()?(\w+)", macros[each])}

    assert set(autocast.NARROW.split()) == names("LOWER_PRECISION_FP")
    in_float32 = names("FP32", "FP32_SET_OPT_DTYPE", "DIFFERENT_REDISPATCH_SIGNATURE")
    assert set(autocast.FLOAT32.split()) == in_float32 | {"rms_norm"}  # which PyTorch 2.11 had yet to list
    assert set(autocast.WIDEST.split()) == names("PROMOTE")
    with torch.autocast("opencl"):
        assert F.interpolate(x.half()[None], scale_factor=2).dtype is torch.float32


@pytest.mark.filterwarnings("ignore:.*has no opencl kernel")
def test_a_gradient_scaler_skips_a_step_that_overflows(host, x, queue, request):
    if not probe(queue.device).has_float64:  # the scaler inverts its scale in float64
        request.getfixturevalue("fallbacks")
    weight = nn.Parameter(x)
    optimizer, scaler = torch.optim.SGD([weight], 0.5), torch.amp.GradScaler("opencl", 8.0, growth_interval=1)
    for factor, scale in [(float("inf"), 4), (1.0, 8)]:
        optimizer.zero_grad()
        scaler.scale((weight * factor).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        assert scaler.get_scale() == scale
    assert_same(weight.data, host - 0.5)


def test_an_exception_in_a_hook_is_raised(x):
    def hook(gradient):
        raise KeyError("from the hook")

    y = x.requires_grad_() * 2
    y.register_hook(hook)
    with pytest.raises(KeyError, match="from the hook"):
        y.sum().backward()


def test_an_exception_in_a_custom_backward_is_raised(x):
    class Failing(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, gradient: 1 / 0)

    with pytest.raises(ZeroDivisionError):
        Failing.apply(x.requires_grad_()).sum().backward()


def test_checkpointing_that_stops_early(host, x):
    for each in (host, x):
        checkpoint(lambda x: (x * x).sigmoid() * 2, each.requires_grad_(), use_reentrant=False).sum().backward()
    assert_same(x.grad, host.grad)


def test_threads(host, x):
    results = {}

    def work(n):
        y = x.clone().requires_grad_()
        for _ in range(20):
            (y * n).sum().backward()
        results[n] = y.grad

    threads = [threading.Thread(target=work, args=(float(n),)) for n in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_same(results, {float(n): torch.full_like(host, 20 * n) for n in range(4)})


def test_arrays_and_tensors_share_memory(host, x):
    array = clkern.torch.as_array(x[1:].T)
    ck.elementwise("a + 1", {"a": array}, out=array)
    clkern.torch.as_tensor(array).mul_(2)
    np.testing.assert_allclose(ck.to_host(array), (host[1:].T + 1) * 2)
    assert_same(x[1:], (host[1:] + 1) * 2)
    with pytest.raises(ck.InvalidProblemError, match="is on cpu"):
        clkern.torch.as_array(host)


def test_a_graph_replays_operators(host, x):
    with ck.capture() as step:
        y = (x @ x.T).relu() + 1
    x.copy_(host * 2)
    step()
    assert_same(y, (4 * host @ host.T).relu() + 1)


@pytest.mark.parametrize(
    ("make", "shape"),
    [(lambda: nn.LazyLinear(3), (2, 5)), (lambda: nn.LazyConv1d(3, 1), (2, 5, 4)), (nn.LazyBatchNorm1d, (4, 5))],
)
def test_lazy_modules(make, shape):
    host, ours, loaded = make(), make().to("opencl").half().float(), make().to("opencl")
    assert make().to("opencl").cpu().has_uninitialized_params()
    x = torch.randn(shape)
    found = ours(x.to("opencl"))
    for other in (host, loaded):
        other.load_state_dict(ours.state_dict())
    assert_same([found, loaded(x.to("opencl"))], [host(x)] * 2)


def test_a_tensor_of_exactly_the_devices_limit(monkeypatch):
    target, limit = pool().state.target, 1 << 22
    monkeypatch.setattr(target, "device", replace(target.device, max_allocation=limit))
    before = torch.opencl.memory_allocated()
    full = torch.ones(limit // 4, device="opencl")
    assert clkern.torch.as_array(full).base_data.size == limit and full[-1] == 1
    assert torch.opencl.max_memory_allocated() >= torch.opencl.memory_allocated() >= before + limit
    del full
    torch.opencl.synchronize()
    assert torch.opencl.memory_allocated() <= before
    with pytest.raises(torch.OutOfMemoryError, match=f"allows {limit}"):
        torch.empty(limit // 4 + 1, device="opencl")
