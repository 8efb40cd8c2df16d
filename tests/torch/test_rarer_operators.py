"""Operators that real models meet now and then: forward and gradient, eagerly and compiled, with no fallback."""

from functools import partial

import pytest
import torch
from torch.nn import functional as F

from tests.torch import samples
from tests.torch.support import assert_same, compiled, on_device, with_gradients


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)), requires_grad=True)


def complex_rope(x, angles):
    turns = torch.polar(torch.ones_like(angles), angles) * 0.5
    return torch.view_as_real(torch.view_as_complex(x.unflatten(-1, (-1, 2))) * turns[:, None]).flatten(-2)


def other_complex_arithmetic(x, rows):
    z = torch.view_as_complex(x)
    z = torch.cat([z[rows].conj() * 2j, torch.complex(z.imag, z.real) - z.abs()])
    return torch.view_as_real(z.sum(0) / (z[0] + 3) / (1 - 2j) + z.real.to(z.dtype))


def solve(a, b, **options):
    return torch.linalg.solve_triangular(a / len(a.mT) + 2 * torch.eye(a.shape[-1], device=a.device), b, **options)


def ctc(logits, targets, **options):
    return F.ctc_loss(logits.log_softmax(2), targets, (9, 6, 2), (3, 0, 3), **options)


def bags(table, ids, starts, factors=None, **options):
    return F.embedding_bag(ids, table, starts, per_sample_weights=factors, **options)


def scatter(x, index, values, how, **options):
    return x.scatter_reduce(0, index[:, None].expand(values.shape), values, how, **options)


IMAGE, IDS, STARTS = normal(2, 3, 9, 14), torch.tensor([3, 1, 3, 0, 2, 2, 4, 1]), torch.tensor([0, 3, 3, 4, 6])
TARGETS = torch.tensor([[1, 1, 2], [-100, -100, -100], [3, 2, 1]])
QUICK = {
    "complex rope": (complex_rope, normal(2, 5, 3, 8), normal(5, 4)),
    "solve": (partial(solve, upper=False, unitriangular=True), normal(2, 9, 9), normal(9, 5)),
    "ctc": (partial(ctc, zero_infinity=True), normal(9, 3, 4), TARGETS),
    "cdist": (partial(torch.cdist, p=1.5), normal(2, 5, 7), normal(4, 7)),
    "bags": (partial(bags, mode="sum", padding_idx=2), normal(6, 5), IDS, STARTS, normal(8)),
    "bicubic": (partial(F.interpolate, scale_factor=(1.7, 0.6), mode="bicubic"), IMAGE),
    "antialiased": (partial(F.interpolate, size=(4, 5), mode="bilinear", antialias=True), IMAGE),
    "grid_sample": (partial(F.grid_sample, align_corners=False), IMAGE, normal(2, 4, 5, 2)),
    "scatter amax": (partial(scatter, how="amax", include_self=False), normal(6, 5), IDS, normal(8, 5)),
}
OTHERS = {
    "complex arithmetic": (other_complex_arithmetic, normal(6, 3, 2), IDS),
    "a large solve": (partial(solve, upper=True), normal(300, 300), normal(2, 300, 3)),
    "a large solve from the right": (partial(solve, upper=True, left=False), normal(150, 150), normal(3, 150)),
    "an empty solve": (partial(solve, upper=True), normal(2, 4, 4), normal(4, 0)),
    "ctc of joined targets": (
        partial(ctc, reduction="sum", blank=3),
        normal(9, 3, 4),
        torch.tensor([1, 1, 2, 0, 2, 1]),
    ),
    "cdist of equal rows": (lambda x: [torch.cdist(x, x, p) for p in (0, 0.5, 1, 2, 3, torch.inf)], normal(4, 7)),
    "cdist of nothing": (lambda x: [torch.cdist(x[:0], x), torch.cdist(x[:, :0], x[:, :0], torch.inf)], normal(4, 7)),
    "mean bags": (partial(bags, mode="mean", padding_idx=2), normal(6, 5), IDS.int(), STARTS.int()),
    "max bags": (partial(bags, mode="max", padding_idx=2, include_last_offset=True), normal(6, 5), IDS[:6], STARTS),
    "empty bags": (partial(bags, mode="max"), normal(6, 5), IDS[:0], STARTS * 0),
    "antialiased by a factor": (partial(F.interpolate, scale_factor=0.37, mode="bicubic", antialias=True), IMAGE),
    "bilinear by a factor": (partial(F.interpolate, scale_factor=1.3, mode="bilinear"), IMAGE),
    "a grid without points": (partial(F.grid_sample, align_corners=True), IMAGE, normal(2, 0, 5, 2)),
    "scatter prod": (partial(scatter, how="prod"), normal(6, 5), IDS, normal(8, 5)),
    "scatter mean": (partial(scatter, how="mean", include_self=False), normal(6, 5), IDS, normal(8, 5)),
    "scatter mean of few": (partial(scatter, how="mean"), normal(600, 5), IDS, normal(8, 5)),
}
CASES = QUICK | OTHERS


def slow(names):
    return [pytest.param(name, marks=pytest.mark.slow) for name in names]


@pytest.mark.parametrize("name", [*QUICK, *slow(OTHERS)])
def test_eagerly(name):
    function, *inputs = CASES[name]
    first, second = (with_gradients(function, *on_device(inputs)) for _ in range(2))
    assert_same(first, with_gradients(function, *inputs))
    assert_same(first, second, 0)


@pytest.mark.parametrize("name", slow([*QUICK, "complex arithmetic", "max bags"]))
def test_compiled(name):
    function, *inputs = CASES[name]
    torch.compiler.reset()
    ours = compiled(function)
    for _ in range(2):
        assert_same(with_gradients(ours, *on_device(inputs)), with_gradients(function, *inputs))


@pytest.mark.parametrize("name", slow(["bags", "mean bags", "max bags", "antialiased", "grid_sample", "scatter mean"]))
def test_in_bfloat16(name):
    def converted(values, dtype):
        return [x.detach().to(dtype).requires_grad_() if x.requires_grad else x for x in values]

    function, *inputs = CASES[name]
    inputs = converted(inputs, torch.bfloat16)
    found, expected = (
        with_gradients(function, *on_device(inputs)),
        with_gradients(function, *converted(inputs, torch.float)),
    )
    torch.testing.assert_close(found, expected, rtol=2e-2, atol=4e-2, check_device=False, check_dtype=False)


@pytest.mark.slow
def test_a_compiled_result_keeps_its_lazy_signs():
    def conjugates(x):
        return (torch.view_as_complex(x) * 2).conj(), (torch.view_as_complex(x) * 3).conj().imag

    assert_same(compiled(conjugates)(on_device(x := torch.randn(4, 2))), conjugates(x))


SAMPLED = """linalg.solve_triangular nn.functional.ctc_loss cdist nn.functional.embedding_bag _upsample_bilinear2d_aa
    nn.functional.interpolate.bicubic nn.functional.grid_sample scatter_reduce.prod scatter_reduce.mean polar"""


@pytest.mark.parametrize("name", slow(SAMPLED.split()))
def test_pytorchs_samples(name):
    (op,) = (op for op in samples.op_db if op.full_name == name)
    assert samples.try_operator(op, count=3, gradients=name != "nn.functional.embedding_bag") == ("no fallback", "")


def test_bags_scale_their_gradient_by_each_rows_frequency():
    """The CPU's kernel looks up the count of the wrong row, so the reference is `embedding`."""
    table = normal(6, 5)
    found = with_gradients(partial(bags, mode="sum", scale_grad_by_freq=True), *on_device((table, IDS, STARTS[:1])))
    assert_same(found, with_gradients(lambda w: F.embedding(IDS, w, scale_grad_by_freq=True).sum(0, True), table))


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (bags, (normal(4, 5), IDS, STARTS)),
        (bags, (normal(6, 5), IDS, STARTS + 1)),
        (bags, (normal(6, 5), IDS[:5], STARTS)),
        (ctc, (normal(8, 3, 4), TARGETS)),
        (partial(scatter, how="amax"), (normal(4, 5), IDS, normal(8, 5))),
        (partial(scatter, how="median"), (normal(6, 5), IDS, normal(8, 5))),
        (partial(F.grid_sample, align_corners=True), (IMAGE, normal(3, 4, 5, 2))),
        (partial(torch.linalg.solve_triangular, upper=True), (normal(4, 4), normal(5, 2))),
    ],
)
def test_errors_are_pytorchs(function, inputs):
    with pytest.raises((RuntimeError, IndexError)) as expected:
        function(*inputs)
    with pytest.raises(expected.type) as found:
        function(*on_device(inputs))
    assert str(found.value) == str(expected.value)


def test_a_target_of_ctc_loss_out_of_range():
    with pytest.raises(IndexError, match="not among the 3 classes"):
        ctc(*on_device((normal(9, 3, 3), TARGETS)))
