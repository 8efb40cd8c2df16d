import pytest

try:
    import torch

    import clkern.torch
except ImportError:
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
