"""A compiled model does the work on its weights once, and again after any change to them."""

import gc

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import clkern as ck
from clkern.torch import as_array
from clkern.torch.compiler.folding import Folded
from clkern.torch.runtime.memory import allocations
from tests.torch.support import assert_same, compiled, on_device, random
from tests.torch.test_compile import CHANGES


class Gate(nn.Module):
    def __init__(self, forward=lambda self, x: x * (self.weight * self.bias).tanh().view(2, 16)):
        super().__init__()
        self.weight, self.bias, self.function = nn.Parameter(torch.empty(32)), nn.Parameter(torch.empty(32)), forward
        self.register_buffer("ids", torch.arange(16))
        self.reset_parameters()

    def reset_parameters(self):
        nn.init.normal_(self.weight), nn.init.normal_(self.bias)

    def forward(self, x):
        return self.function(self, x)


@pytest.fixture(autouse=True)
def computed(monkeypatch):
    """Has an entry for each time that folded values were computed."""
    torch.compiler.reset()
    calls, make = [], Folded.__init__
    monkeypatch.setattr(
        Folded,
        "__init__",
        lambda self, compute, places: make(self, lambda given: calls.append(1) or compute(given), places),
    )
    with torch.no_grad():
        yield calls


MORE_CHANGES = {
    "the other weight": lambda layer: layer.bias.neg_(),
    "another parameter": lambda layer: setattr(layer, "bias", nn.Parameter(layer.bias + 1)),
    "swapped": lambda layer: torch.utils.swap_tensors(layer.bias, nn.Parameter(layer.bias * 2)),
    "foreach": lambda layer: torch._foreach_mul_([layer.bias], 2.0),
}


@pytest.mark.parametrize("change", [*CHANGES, *MORE_CHANGES])
def test_it_is_computed_once_for_each_change(computed, change):
    layer, x = on_device(Gate()), random(2, 16)
    fast = compiled(layer)
    for count in range(1, 4):
        assert_same([fast(x), fast(x + 1)], [layer(x), layer(x + 1)])
        assert len(computed) == count
        (CHANGES | MORE_CHANGES)[change](layer)


def test_models_that_share_their_code_keep_their_own_values(computed):
    layers, x = [on_device(Gate()) for _ in range(3)], random(2, 16)
    layers[2].weight = layers[1].weight
    for layer in layers * 2:
        assert_same(compiled(layer)(x), layer(x))
    assert len(computed) == 5  # the two that share a weight take turns


def test_what_half_arithmetic_computed_does_not_outlive_its_block(computed):
    fast, x = compiled(on_device(Gate())), random(2, 16)
    with ck.arithmetic("float16"):
        fast(x), fast(x)
    fast(x), fast(x)
    assert len(computed) == 2


def test_a_write_through_an_array_is_seen():
    layer, x = on_device(Gate()), random(2, 16)
    fast, array = compiled(layer), as_array(layer.bias)
    for value in (1, 2):
        array.fill(value)
        assert_same(fast(x), layer(x))


def test_a_write_between_replays_is_seen():
    layer, x = on_device(Gate()), random(2, 16)
    fast = compiled(layer)
    fast(x)
    with ck.capture() as graph:
        y = fast(x)
    layer.bias.add_(1)
    graph()
    assert_same(y, layer(x))


@pytest.mark.parametrize(
    "forward",
    [
        lambda self, x: (self.weight * 2, x + 1),
        lambda self, x: ((self.weight * 2).view(2, 16).t()[1:], x + 1),
        lambda self, x: (self.weight.exp().expand(len(x), 32), x + 1),
        lambda self, x: (x + self.bias.mul_(-1).view(2, 16) * 2,),
        lambda self, x: (x + self.weight.view(2, 16).sort().values,),
    ],
)
def test_a_result_is_the_callers_own(forward):
    layer, x = Gate(forward), torch.randn(2, 16)
    fast = compiled(on_device(layer))
    for _ in range(3):
        assert_same(found := fast(on_device(x)), layer(x))
        found[0][0].zero_()


def test_random_numbers_are_drawn_anew():
    fast, x = compiled(on_device(Gate(lambda self, x: x + F.dropout(self.weight.exp()).view(2, 16)))), random(2, 16)
    assert not torch.equal(fast(x), fast(x))


def test_a_bad_index_raises_in_every_call():
    layer, x = on_device(Gate(lambda self, x: x + self.weight[self.ids * 3])), random(2, 16)
    fast = compiled(layer)
    for _ in range(2):
        with pytest.raises(ck.InvalidProblemError, match="out of range"):
            fast(x).cpu()


def test_the_values_go_with_the_weights():
    x, counts = random(2, 16), []
    for _ in range(3):
        compiled(on_device(Gate()))(x)
        gc.collect()
        counts.append(len(allocations))
    assert counts[1] == counts[2]
