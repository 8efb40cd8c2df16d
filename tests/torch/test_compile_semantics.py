"""What a replay could get wrong in silence: views, custom operators, bad elements and random numbers."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from clkern.torch import as_array, as_tensor
from tests.torch.support import assert_same, compiled, gradients, on_device, random, shares_memory


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@torch.library.custom_op("tests::doubled", mutates_args=())
def doubled(x: torch.Tensor) -> torch.Tensor:
    return as_tensor(as_array(x) * 2)


doubled.register_fake(torch.empty_like)


def test_a_custom_operator_runs_eagerly_between_replays():
    fast = compiled(lambda x: doubled(x + 1) + 1)
    assert [fast(torch.full((4,), n, device="opencl"))[0].item() for n in (1.0, 10.0, 100.0)] == [5, 23, 203]


VIEWS = {
    "parts": lambda y: (y.flatten(2)[:, :2], y.flatten(2)[:, 2:]),
    "a split beside the whole": lambda y: (*y.view(len(y), -1).split(50, 1), y),
    "a row": lambda y: (y[1], y.transpose(1, 2)[..., 1:]),
    "bits": lambda y: (y.view(torch.int16) & 0, y + 1),
    "strided": lambda y: (y.as_strided((3, 4), (7, 2), 5) * 1,),
    "through the host": lambda y: (y.cpu().view(-1).to(y.device),),
    "one pixel": lambda y: (y.amax((2, 3), keepdim=True),),
}


@pytest.mark.parametrize("grad", [False, True])
@pytest.mark.parametrize("name", VIEWS)
def test_views_of_a_convolution_have_the_eager_values_strides_and_aliases(name, grad):
    conv = nn.Conv2d(3, 6, 3)
    ours = on_device(conv)
    fast = compiled(lambda x: VIEWS[name](ours(x)))
    for batch in (2, 3, 3):
        x = torch.randn(batch, 3, 7, 7)
        with torch.set_grad_enabled(grad):
            found, expected = fast(x.to("opencl")), VIEWS[name](conv(x))
        assert_same(found, expected)
        assert [(t.stride(), t.storage_offset()) for t in found] == [(t.stride(), t.storage_offset()) for t in expected]
        assert shares_memory(found) == shares_memory(expected)
        if grad:
            for results in found, expected:
                sum(t.square().sum() for t in results if t.requires_grad).backward()
            assert_same(gradients(ours), gradients(conv))


@pytest.mark.parametrize("grad", [False, True])
def test_a_bad_label_raises_for_every_shape_and_call(grad):
    fast = compiled(F.cross_entropy)
    for rows in (4, 5, 6):
        for label in (9, -1, 2, -100):
            logits, labels = torch.randn(rows, 5, requires_grad=grad), torch.tensor([label] + [1] * (rows - 1))
            if label in (2, -100):
                assert_same(fast(*on_device([logits, labels])), F.cross_entropy(logits, labels))
            else:
                with pytest.raises(IndexError):
                    fast(*on_device([logits, labels]))


@pytest.mark.parametrize(
    ("function", "bad"),
    [
        (lambda p: torch.multinomial(p, 1), float("nan")),
        (lambda p: torch.multinomial(p, 2, replacement=True), -1),
        (lambda target: F.binary_cross_entropy(torch.full_like(target, 0.5), target), 255),
        (lambda p: F.binary_cross_entropy(p, torch.ones_like(p)), 2),
        (torch.bernoulli, 2),
    ],
)
def test_bad_elements_raise_as_they_do_eagerly(function, bad):
    fast, good = compiled(function), torch.full((8,), 0.5, device="opencl")
    spoiled = good.index_fill(0, torch.tensor([3], device="opencl"), bad)
    for each in (function, fast, fast):
        with pytest.raises(RuntimeError):
            each(spoiled)
        assert each(good).isfinite().all()


def test_multinomial_draws_the_eager_samples():
    def function(p):
        return torch.multinomial(p.softmax(-1), 2)

    p, draws = random(4, 50), []
    for each in (function, compiled(function)):
        torch.manual_seed(3)
        draws.append([each(p).tolist() for _ in range(3)])
    assert draws[0] == draws[1]


def test_a_checkpoint_has_one_mask_both_ways():
    fast = compiled(lambda x: checkpoint(lambda x: F.dropout(x, 0.5) * x, x, use_reentrant=False))
    for _ in range(2):
        y = fast(x := torch.ones(64, device="opencl", requires_grad=True))
        assert_same(torch.autograd.grad(y.sum(), x)[0], 2 * y)
        assert 0 < y.count_nonzero() < 64


@pytest.mark.parametrize("wrap", [lambda function: function, compiled], ids=["eager", "compiled"])
def test_a_loss_scale_saves_a_float16_gradient(wrap):
    logits, labels = torch.randn(256, 32000).half(), torch.randint(32000, (256,))
    ours = logits.to("opencl").requires_grad_()
    (wrap(F.cross_entropy)(ours, labels.to("opencl")).float() * 1024).backward()
    expected = (logits.double().softmax(-1) - F.one_hot(labels, 32000)) * 4
    torch.testing.assert_close(ours.grad.cpu().double(), expected, rtol=2e-3, atol=2**-24)
