"""Seeded random programs, compiled for the device, against eager PyTorch on the CPU.

They draw on few kinds of kernel, so that most of their time goes to tracing and not to building.
"""

import random

import pytest
import torch
from torch.nn import functional as F

from tests.torch.support import assert_same, shares_memory

CHANNELS, SIDE = 4, 6
# Each takes two images [batch, CHANNELS, SIDE, SIDE] and a filter, and gives one such image.
STEPS = [
    lambda a, b, w: F.conv2d(a, w, padding=1),
    lambda a, b, w: F.conv2d(a, w, padding=1).tanh(),
    lambda a, b, w: a - 0.5 * b,
    lambda a, b, w: a.transpose(2, 3),
    lambda a, b, w: a.flatten(2).softmax(-1).view(a.shape),
    lambda a, b, w: torch.cat([a[:, 2:], b[:, :2]], 1),
    lambda a, b, w: (y := F.conv2d(a, w, padding=1), y[:, 1].mul_(2))[0],
    lambda a, b, w: (y := a + b, y.flatten(2)[..., ::2].zero_())[0],
]
VIEWS = [
    lambda y: y,
    lambda y: y.flatten(2)[:, :2],
    lambda y: y.flatten(1)[:, 7:],
    lambda y: y[-1, 1:],
    lambda y: y.permute(0, 2, 3, 1),
    lambda y: y.chunk(2, 1)[1],
    lambda y: y.unsqueeze(1).expand(-1, 2, -1, -1, -1),
]


def random_program(seed):
    choices = random.Random(seed)
    steps = [(STEPS[0], 0), *((choices.choice(STEPS), choices.randrange(n + 2)) for n in range(choices.randint(1, 4)))]
    results = [(choices.choice(VIEWS), -choices.randint(1, 2)) for _ in range(choices.randint(1, 3))]
    mutates = choices.random() < 0.5

    def program(x, state, w):
        images = [x]
        for step, other in steps:
            images.append(step(images[-1], images[other], w))
        if mutates:
            state[:, 1:].add_(images[-1][:, :-1].detach())
        return [view(images[place]) for view, place in results]

    return program


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 60))])
def test_a_compiled_program_is_the_eager_one(seed):
    torch.compiler.reset()
    torch.manual_seed(seed)
    program, grad = random_program(seed), seed % 2 == 1
    fast = torch.compile(program, backend="clkern", fullgraph=True)
    w = torch.randn(CHANNELS, CHANNELS, 3, 3) / 6
    weights = [torch.nn.Parameter(w.to(device), grad) for device in ("opencl", "cpu")]
    for batch in (2, 3, 4, 4):  # static sizes; dynamic ones, recorded; a new size, run eagerly; and that one recorded
        x, state = torch.randn(2, batch, CHANNELS, SIDE, SIDE)
        sides = []
        for function, weight in zip((fast, program), weights, strict=True):
            given = x.to(weight.device, copy=True).requires_grad_(grad), state.to(weight.device, copy=True), weight
            results = function(*given)
            loss = sum((n + 1) * result.square().sum() for n, result in enumerate(results))
            sides.append([results, given[1], torch.autograd.grad(loss, given[::2]) if grad else []])
        (found, *_), (expected, *_) = sides
        assert_same(*sides)
        assert [result.stride() for result in found] == [result.stride() for result in expected]
        assert shares_memory(found) == shares_memory(expected)
