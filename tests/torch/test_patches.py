"""What importing `clkern.torch` replaces in PyTorch: it serves the device, and leaves the others as they were."""

import copy
import pickle
import re

import pytest
import safetensors.torch
import torch
from torch import accelerator

from tests.support import run_python


class Seeded(torch.Generator):
    def __init__(self, device="cpu"):
        self.manual_seed(5)


@pytest.mark.parametrize("device", ["cpu", "opencl:0"])
def test_a_subclass_of_generator_stays_one(device):
    own, plain = Seeded(device), torch.Generator(device).manual_seed(5)
    assert type(own) is Seeded and isinstance(own, torch.Generator) and not isinstance(plain, Seeded)
    generators = [own, plain, copy.deepcopy(own), pickle.loads(pickle.dumps(plain))]
    assert {generator.device for generator in generators} == {torch.device(device)}
    assert len({torch.rand((), generator=generator, device=device).item() for generator in generators}) == 1


def test_other_generators_are_pytorchs():
    assert type(torch.Generator()) is type(torch.default_generator)
    assert isinstance(torch.default_generator, torch.Generator)
    assert issubclass(type(torch.default_generator), torch.Generator)


def test_a_bare_index_is_the_device():
    assert torch.Generator(0).device == torch.UntypedStorage(3, device=0).device == torch.device("opencl:0")


def test_other_storages_are_pytorchs():
    storage = torch.UntypedStorage([1, 2])
    storage._byteswap(2)
    assert (storage.resize_(1).tolist(), storage.new().device.type) == ([2], "cpu")
    assert torch.UntypedStorage(3, device="meta").device.type == "meta"


def test_safetensors_loads_onto_each_device(tmp_path):
    safetensors.torch.save_file({"x": torch.ones(2)}, path := tmp_path / "x.safetensors")
    for device in ("cpu", "opencl"):
        assert safetensors.torch.load_file(path, device)["x"].device.type == device


@pytest.mark.parametrize("options", [{}, {"mode": "reduce-overhead"}])
def test_compile_without_a_backend_gives_each_device_its_own(options, monkeypatch):
    seen = []
    monkeypatch.setattr("torch._inductor.compile_fx.compile_fx", lambda graph, *_, **__: seen.append(graph) or graph)
    torch.compiler.reset()
    function, x = torch.compile(lambda x: (x * 2).sin(), **options), torch.randn(4, 6)
    ones = torch.compile(lambda: torch.ones(4, 6, device="opencl") * 2, **options)
    torch.testing.assert_close(function(x.to("opencl")).cpu(), (x * 2).sin())
    assert ones().eq(2).all() and not seen
    function(x)
    assert len(seen) == 1


def test_only_the_devices_backward_passes_lose_their_threads():
    def is_threaded(first, last):
        seen, x = [], torch.ones(2, device=first, requires_grad=True)
        x.register_hook(lambda _: seen.append(torch.autograd.is_multithreading_enabled()))
        (x * 2).to(last).sum().backward()
        return seen[0]

    assert not any(is_threaded(*devices) for devices in [("opencl", "opencl"), ("opencl", "cpu"), ("cpu", "opencl")])
    assert is_threaded("cpu", "cpu") and torch.autograd.is_multithreading_enabled()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.skipif(torch.cuda.is_available(), reason="it expects CUDA's own refusal")
def test_pinning_for_another_device_is_left_to_pytorch():
    with pytest.raises(RuntimeError, match=r"CUDA|NVIDIA driver"):
        torch.ones(2).pin_memory("cuda")


@pytest.mark.skipif(torch.cuda.is_available(), reason="it expects CUDA's own refusal")
def test_another_accelerator_gets_a_notice_and_keeps_its_pinned_memory():
    code = """
        import torch
        torch.cuda.is_available = torch.mps.is_available = lambda: True
        import clkern.torch
        torch.ones(2).pin_memory()
    """
    errors = run_python(code).stderr
    assert "fails backward passes on cuda and mps" in errors and re.search("initialize CUDA|no NVIDIA driver", errors)


@pytest.mark.parametrize(
    "name",
    [
        "synchronize",
        "current_stream",
        "set_device_index",
        "memory_stats",
        "memory_allocated",
        "max_memory_reserved",
        "reset_peak_memory_stats",
        "reset_accumulated_memory_stats",
        "get_memory_info",
    ],
)
def test_the_accelerator_refuses_another_device(name):
    with pytest.raises(ValueError, match="cuda doesn't match"):
        getattr(accelerator, name)("cuda:0")
    with pytest.raises(RuntimeError, match="no device opencl:99"):
        getattr(accelerator, name)(99)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", sorted({*accelerator.__all__, *accelerator.memory.__all__}))
def test_every_function_of_the_accelerator_works_or_refuses(name):
    function = getattr(accelerator.memory, name, None) or getattr(accelerator, name)
    if name in ("Graph", "get_device_capability"):
        with pytest.raises(RuntimeError, match=r"not supported|doesn't support"):
            function()
    elif name == "device_index":
        with function(0):
            assert accelerator.current_device_index() == 0
    else:
        function(*[accelerator.current_stream()] if name == "set_stream" else [0] if name.startswith("set") else [])


def test_the_accelerator_counts_memory():
    accelerator.reset_peak_memory_stats()
    before = accelerator.memory_allocated()
    torch.empty(1 << 20, device="opencl")
    accelerator.empty_cache()
    assert accelerator.max_memory_reserved() >= accelerator.max_memory_allocated() >= before + (4 << 20)
    assert accelerator.max_memory_reserved() > accelerator.memory_reserved() >= accelerator.memory_allocated()


@pytest.mark.parametrize(
    "wait", [torch.opencl.synchronize, accelerator.synchronize, lambda: accelerator.current_stream().synchronize()]
)
def test_waiting_goes_through_clkerns_synchronize(wait, monkeypatch, queue):
    monkeypatch.setattr("clkern.synchronize", (waited := []).append)
    wait()
    assert waited == [queue]


def test_ctrl_c_always_interrupts_a_training_loop():
    code = """
        import random, signal, sys
        import torch, clkern.torch

        model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU()).to("opencl")
        model[0].weight.register_hook(lambda gradient: gradient * 2)
        x, optimizer = torch.ones(4, 4, device="opencl"), torch.optim.SGD(model.parameters(), 0.01)

        def step():
            optimizer.zero_grad()
            model(x).sum().backward()
            optimizer.step()

        def interrupt(*_):
            sent.append(True)
            raise KeyboardInterrupt

        step(), step()
        signal.signal(signal.SIGALRM, interrupt)
        random.seed(0)
        for _ in range(500):
            sent = []
            torch.set_grad_enabled(True)  # PyTorch's own `no_grad` can be cut short
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 2e-3))
                while not sent:
                    step()
            except KeyboardInterrupt:
                continue
            sys.exit("swallowed")
    """
    done = run_python(code)
    assert done.returncode == 0, done.stderr
