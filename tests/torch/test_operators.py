"""Operators against the CPU: a seeded share of PyTorch's samples, and what those leave out."""

import random
from dataclasses import replace

import pytest
import torch
from torch.nn import functional as F

import clkern as ck
from clkern.torch.aten.lowerings.table import LOWERINGS, Declined
from clkern.torch.aten.tensors import is_computed
from tests.torch import samples
from tests.torch.support import assert_same, on_device

SHARE = random.Random(0).sample(samples.operators(), 40)


@pytest.mark.parametrize("op", SHARE, ids=lambda op: op.full_name)
def test_pytorchs_samples(op, fallbacks):
    outcome, reason = samples.try_operator(op, count=2)
    assert outcome in samples.PASSING, f"{outcome}: {reason}"


def test_the_samples_notice_a_broken_lowering_and_a_lack_of_samples(fallbacks, monkeypatch):
    def decline(*args):
        raise Declined

    (op,) = (op for op in samples.operators() if op.full_name == "atanh")
    lowering = LOWERINGS[torch.ops.aten.atanh.default]
    monkeypatch.setitem(LOWERINGS, torch.ops.aten.atanh.default, replace(lowering, fill=decline))
    assert samples.try_operator(op, count=1) == ("unlisted fallback", "atanh.default")
    monkeypatch.setattr(op, "op", decline)
    assert samples.try_operator(op, count=1)[0] == "untried"


def tensors(*dtypes):
    return [torch.tensor([[-3.5, 0, 2], [7, 100, -1]]).to(dtype) for dtype in dtypes]


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (torch.mul, tensors(torch.float16, torch.int64)),
        (torch.add, tensors(torch.uint8, torch.int8)),
        (torch.div, tensors(torch.int32, torch.int32)),
        (torch.sin, tensors(torch.int8)),
        (lambda x: x + 200, tensors(torch.int8)),
        (lambda x: x > 1.5, tensors(torch.int64)),
        (lambda x: x.byte(), tensors(torch.float32)),
        (lambda x: x * torch.tensor(2.5, dtype=torch.float64), tensors(torch.float32)),
        (lambda x: x.div(-2, rounding_mode="trunc"), tensors(torch.int64)),
        (lambda x: x.sum(0), tensors(torch.bool)),
        (lambda x: x @ x.T, tensors(torch.int64)),
        (lambda x: x.T * 2, tensors(torch.float32)),
        (lambda x: F.max_pool2d(x, 2), [torch.randn(2, 4, 6, 6).to(memory_format=torch.channels_last)]),
        (F.conv2d, [torch.randn(2, 4, 6, 6).to(memory_format=torch.channels_last), torch.randn(8, 4, 1, 1)]),
    ],
)
def test_types_and_strides_are_pytorchs(function, inputs):
    found, expected = function(*on_device(inputs)), function(*inputs)
    assert_same(found, expected)
    assert found.stride() == expected.stride()


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.searchsorted(x.sort().values, x),
        lambda x: x[:, None].expand(-1, 7).std(1),
        lambda x: x.half() % 0.1,
        lambda x: x.cummax(0),
        lambda x: torch.var_mean(x[:0, None], 0),
        lambda x: x.unique(return_inverse=True, return_counts=True),
    ],
)
def test_extreme_values(function):
    x = torch.tensor([300, 1e30, -0.0, float("nan"), 12345.678, 300, float("-inf")])
    assert_same(function(x.to("opencl")), function(x))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + x.T,
        lambda x: x @ x,
        lambda x: x @ x.T.half(),
        lambda x: x.long().add_(0.5),
        lambda x: x.bool() - x.bool(),
        lambda x: x.sum(2),
        lambda x: x.long() // (x.long() - 1),
        lambda x: 5 % (x.int() - 1),
        lambda x: x.long().div_(x.long() - 1, rounding_mode="trunc"),
        lambda x: x.long().softmax(0),
        lambda x: x[torch.tensor([2])],
        lambda x: x.gather(1, x.long() - 2),
        lambda x: F.embedding(x.long() + 1, x),
        lambda x: F.cross_entropy(x.requires_grad_(), x[:, 0].long() + 2),
        lambda x: x.index_add(0, x[0].long(), x[0]),
        lambda x: x[:1].expand(2, 3).add_(1),
        lambda x: torch.cat([x, x.T]),
        lambda x: (x - 1).multinomial(1),
    ],
)
def test_errors_are_pytorchs(function):
    with pytest.raises((RuntimeError, IndexError)) as expected:
        function(torch.ones(2, 3))
    with pytest.raises(expected.type) as found:
        function(torch.ones(2, 3, device="opencl"))
    assert str(found.value) == str(expected.value)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_cumprod_does_not_overflow_on_the_way(dtype):
    if not is_computed(dtype):
        pytest.skip("the device lacks float64")
    huge = 2.0 ** (1000 if dtype is torch.float64 else 120)
    rows = [[0] + [10] * 400, [1 / huge, huge, -huge, 1 / huge] * 100 + [3], [-1, torch.inf, 2, 0] + [1] * 397]
    x = torch.tensor(rows, dtype=dtype)
    torch.testing.assert_close(x.to("opencl").cumprod(1).cpu(), x.cumprod(1), rtol=1e-5, atol=0, equal_nan=True)


@pytest.mark.parametrize(("function", "scale"), [(torch.std, 1e25), (torch.std, 1e-25), (torch.var, 1e19)])
def test_a_spread_whose_squares_leave_the_range(function, scale):
    x = torch.randn(3, 100) * scale
    torch.testing.assert_close(function(x.to("opencl"), 1).cpu(), function(x, 1), rtol=1e-5, atol=0)


@pytest.mark.parametrize(
    "function",
    [
        torch.Tensor.long,
        torch.sum,
        torch.bitwise_not,
        lambda x: x[::2] == x[1::2],
        lambda x: x.cumsum(0),
        lambda x: x.argsort(stable=True),
    ],
)
def test_any_byte_but_zero_is_true(function):
    x = torch.tensor([2, 1, 0, 255, 128] * 8, dtype=torch.uint8)
    assert_same(function(x.to("opencl").view(torch.bool)), function(x != 0))


@pytest.mark.parametrize(("shape", "size"), [((1, 1, 160_001), (1, 16_000)), ((2, 3, 7, 5), (3, 8))])
def test_adaptive_pooling_follows_the_cells(shape, size, monkeypatch):
    x, dy = torch.randn(shape, requires_grad=True), torch.randn(*shape[:-2], *size)
    reduce, terms = ck.reduce, []

    def counted(*args, operands, **options):
        terms.append(operands["x"].size)
        return reduce(*args, operands=operands, **options)

    monkeypatch.setattr(ck, "reduce", counted)
    results = []
    for each, weights in (on_device((x, dy)), (x, dy)):
        results.append([y := F.adaptive_avg_pool2d(each, size), torch.autograd.grad(y, each, weights)])
    assert_same(*results)
    assert max(terms) < 4 * x.numel()


def test_histc_counts_integers():
    experts = torch.tensor([3, 0, 3, 1, 4, 3], dtype=torch.int32, device="opencl")
    assert torch.histc(experts, bins=4, min=0, max=3).tolist() == [1, 1, 0, 3]


def test_an_index_is_checked_on_every_call():
    x = torch.ones(3, device="opencl")
    assert x[torch.tensor([2], device="opencl")].tolist() == [1]
    with pytest.raises(IndexError, match="out of bounds"):
        x[torch.tensor([3], device="opencl")]


def test_two_devices_do_not_mix():
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(3, device="opencl") + torch.ones(3)


def test_the_gradient_of_attentions_gradient():
    def second_gradient(q):
        y = F.scaled_dot_product_attention(q, q, q, is_causal=True)
        (first,) = torch.autograd.grad(y.square().sum(), q, create_graph=True)
        return torch.autograd.grad(first.sum(), q)

    q = torch.randn(2, 2, 8, 16, requires_grad=True)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        expected = second_gradient(q)
    assert_same(second_gradient(on_device(q)), expected, 1e-3)
