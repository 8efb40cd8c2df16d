"""Random operators: seeds, distributions and precision."""

import pytest
import torch
from torch.nn import functional as F

from clkern.torch.aten.tensors import is_computed


def test_seeds_and_generators():
    def draw(**options):
        return torch.randn(50, device="opencl", **options).tolist()

    torch.manual_seed(3)
    first, second = draw(), draw()
    torch.manual_seed(3)
    with torch.random.fork_rng(device_type="opencl"):
        assert draw() == first != second
    assert draw() == first
    generators = [torch.Generator("opencl").manual_seed(seed) for seed in (5, 5, 6)]
    assert draw(generator=generators[0]) == draw(generator=generators[1]) != draw(generator=generators[2])


@pytest.mark.parametrize(
    ("draw", "mean", "deviation"),
    [
        (lambda x: x.uniform_(2, 4), 3, 3**-0.5),
        (lambda x: x.normal_(1, 2), 1, 2),
        (lambda x: x.exponential_(2), 0.5, 0.5),
        (lambda x: x.bernoulli_(0.2), 0.2, 0.4),
        (lambda x: x.random_(-1, 2), 0, (2 / 3) ** 0.5),
        (lambda x: F.dropout(x.fill_(1), 0.2), 1, 0.5),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_distributions(draw, mean, deviation, dtype):
    if not is_computed(dtype):
        pytest.skip("the device lacks float64")
    values = draw(torch.empty(40_000, dtype=dtype, device="opencl")).cpu()
    assert values.mean() == pytest.approx(mean, abs=deviation * 0.02)
    assert values.std() == pytest.approx(deviation, rel=0.03)


@pytest.mark.skipif(not is_computed(torch.float64), reason="the device lacks float64")
def test_float64_has_53_random_bits():
    x = torch.empty(40_000, dtype=torch.float64, device="opencl")
    bits = (x.uniform_().cpu() * 2**53).long()[:, None] >> torch.arange(53) & 1
    assert (bits.double().mean(0) - 0.5).abs().max() < 0.015
    for unit in (x.exponential_().cpu().neg().exp(), x.cauchy_().cpu().atan() / torch.pi):
        assert (unit * 2**24).frac().abs().mean() == pytest.approx(0.5, abs=0.01)
        assert ((unit * 2**24).frac().abs() - 0.5).abs().mean() == pytest.approx(0.25, abs=0.01)
    assert F.dropout(x.fill_(1), 0.1).max().item() == 1 / 0.9


def test_a_rare_event_is_no_likelier_than_asked():
    """A uniform number of 24 bits is exactly zero about eight times in this many draws."""
    x = torch.empty(1 << 24, dtype=torch.bool, device="opencl")
    assert not any(x.bernoulli_(1e-15).any() for _ in range(8))
    assert x.bernoulli_(1e-4).sum().item() == pytest.approx(1678, rel=0.1)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_multinomial_never_draws_an_impossible_category(dtype):
    p = torch.zeros(32, 130_001, dtype=dtype, device="opencl")
    p[:, 77] = 1
    assert {token for _ in range(10) for token in p.multinomial(1).flatten().tolist()} == {77}


@pytest.mark.parametrize("scale", [1e-37, 1.0, 1e38])
def test_multinomial_follows_its_weights(scale):
    p = (torch.tensor([0, 3, 0, 1, 0]) * scale).to("opencl")
    for drawn in (p.multinomial(4000, replacement=True), p.expand(4000, 5).multinomial(1)):
        counts = drawn.cpu().flatten().bincount(minlength=5)
        assert counts[::2].sum() == 0 and counts[1].item() == pytest.approx(3000, rel=0.04)
