from importlib.util import find_spec

import pytest

if find_spec("torch"):
    import torch

    import clkern.torch
else:
    collect_ignore_glob = ["*"]


@pytest.fixture(autouse=True)
def no_fallback(monkeypatch):
    """A test that expects an operator on the CPU asks for `fallbacks`."""
    monkeypatch.setenv("CLKERN_TORCH_FALLBACK", "0")
    clkern.torch.fallbacks().clear()
    torch.set_num_threads(1)
    torch.manual_seed(0)


@pytest.fixture
def fallbacks(no_fallback, monkeypatch):
    monkeypatch.delenv("CLKERN_TORCH_FALLBACK")
    monkeypatch.setattr("clkern.torch.aten.fallback._warned", set())  # an operator warns once in a process
    return clkern.torch.fallbacks()


@pytest.fixture
def host():
    return torch.randn(4, 6)


@pytest.fixture
def x(host):
    return host.to("opencl")
