"""The CPU runs what the device has no kernel for, says why, and hides no fault."""

import os
from dataclasses import replace

import pyopencl as cl
import pytest
import torch
from torch.nn import functional as F

import clkern as ck
from clkern.torch.runtime.pools import pool
from tests.torch.support import assert_same


def test_a_fallback_warns_once_and_is_counted(fallbacks, host, x):
    with pytest.warns(UserWarning, match="aten.linalg_qr") as caught:
        results = [torch.linalg.qr(x).R for _ in range(2)]
    assert (len(caught), fallbacks) == (1, {"aten.linalg_qr.default": 2})
    assert results[0].device == x.device
    assert_same(results[0], torch.linalg.qr(host).R)


@pytest.mark.filterwarnings("ignore:.*runs on the CPU")
def test_float64_runs_on_the_cpu_where_the_device_lacks_it(fallbacks, monkeypatch):
    target = pool().state.target
    monkeypatch.setattr(target, "device", replace(target.device, has_float64=False))
    host = torch.randn(11, 13)
    assert_same((host.to("opencl").double() / 3).T.contiguous(), (host.double() / 3).T, 0)
    assert set(fallbacks) == {"aten.copy_.default", "aten.div.Tensor"}


def test_a_fallback_can_be_forbidden(x):
    assert os.environ["CLKERN_TORCH_FALLBACK"] == "0"
    with pytest.raises(RuntimeError, match=r"aten\.linalg_qr.*CLKERN_TORCH_FALLBACK"):
        torch.linalg.qr(x)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (torch.linalg.qr, "does not implement this operator"),
        (lambda x: x.cfloat().exp(), "no arithmetic in torch.complex64"),
        (lambda x: F.avg_pool2d(x[None], 2, divisor_override=3), r"float32\[1, 4, 6\].*divisor_override=3"),
    ],
)
def test_the_warning_says_why(call, reason, fallbacks, host, x):
    with pytest.warns(UserWarning, match=reason):
        assert_same(call(x), call(host))


@pytest.mark.parametrize("call", [lambda x: x * 1.0625, lambda x: x.roll(1), lambda x: x.index_add_(0, x[0].long(), x)])
def test_a_refused_launch_is_raised(call, fallbacks, monkeypatch):
    def refuse(*args):
        raise cl.RuntimeError("out of resources")

    x = torch.ones(7, 7, device="opencl")
    monkeypatch.setattr("clkern.runtime.commands._enqueue", refuse)
    with pytest.raises(ck.UnsupportedError, match="could not launch"):
        call(x)
    assert not fallbacks


@pytest.mark.parametrize(
    "call",
    [
        lambda x: F.cross_entropy(x, torch.zeros(4, dtype=torch.int64)),
        lambda x: F.mse_loss(x, torch.ones(4, 6)),
        lambda x: x.index_add_(0, torch.arange(4), x + 1),
        lambda x: torch.linalg.solve_triangular(x[:, :4], torch.ones(4, 1), upper=True),
    ],
)
def test_a_tensor_left_on_the_cpu_is_an_error(call, fallbacks, x):
    with pytest.raises(RuntimeError, match="same device"):
        call(x)
    assert not fallbacks


def test_lengths_may_stay_on_the_cpu(host, x):
    rest = torch.tensor([[1, 2]]), torch.tensor([4]), torch.tensor([2])
    assert_same(F.ctc_loss(x[:, None], *rest), F.ctc_loss(host[:, None], *rest))
