"""LSTM, GRU and RNN layers and cells against the CPU."""

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import clkern as ck
from tests.torch.support import assert_same, on_device, with_gradients

SLOW = pytest.mark.slow


def both(model, run, *inputs):
    """The results and all the gradients, on the device and on the CPU."""
    sides = (on_device(model), on_device(inputs)), (model, inputs)
    return [with_gradients(lambda _, given, m=m: run(m, *given), [*m.parameters()], given) for m, given in sides]


def normal(*shape):
    return torch.randn(shape, requires_grad=True)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (nn.LSTM, {"num_layers": 2, "bidirectional": True}),
        (nn.GRU, {"batch_first": True}),
        pytest.param(nn.RNN, {"bias": False}, marks=SLOW),
        pytest.param(nn.RNN, {"nonlinearity": "relu", "num_layers": 2}, marks=SLOW),
        pytest.param(nn.LSTM, {"proj_size": 5}, marks=SLOW),
        pytest.param(nn.GRU, {"num_layers": 2, "dropout": 1.0}, marks=SLOW),
    ],
)
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_layers_from_a_given_state(kind, options):
    model, x = kind(24, 12, **options), normal(5, 6, 24)
    state = torch.utils._pytree.tree_map(lambda last: normal(*last.shape), model(x)[1])
    assert_same(*both(model, kind.__call__, x, state))


@pytest.mark.parametrize("kind", [nn.LSTM, pytest.param(nn.GRU, marks=SLOW)])
def test_packed_sequences(kind):
    def run(model, x):
        y, last = model(pack_padded_sequence(x, torch.tensor([2, 5, 1, 4, 5, 3]), enforce_sorted=False))
        return pad_packed_sequence(y)[0], last

    assert_same(*both(kind(24, 12, bidirectional=True), run, normal(5, 6, 24)))


@pytest.mark.parametrize("kind", [nn.LSTMCell, *(pytest.param(kind, marks=SLOW) for kind in (nn.GRUCell, nn.RNNCell))])
def test_cells(kind):
    assert_same(*both(kind(24, 12), lambda cell, x: cell(x, cell(x)), normal(6, 24)))


def test_the_launches_do_not_grow_with_the_steps():
    model, counts = nn.LSTM(24, 12).to("opencl"), []
    for steps in 5, 40:
        x = torch.ones(steps, 6, 24, device="opencl")
        with ck.profile() as run:
            torch.autograd.grad(model(x)[0], model.weight_hh_l0, x[..., :12])
        counts.append(sum(row.calls for row in run.rows))
    assert counts[0] == counts[1]


@SLOW
def test_a_gradient_of_the_gradient():
    def penalty(model, x):
        y = model(pack_padded_sequence(x, torch.tensor([3, 2])))[0].data
        return torch.autograd.grad(y.square().sum(), x, create_graph=True)

    assert_same(*both(nn.LSTM(8, 8, bidirectional=True), penalty, normal(3, 2, 8)))


@SLOW
def test_autocast_inference_and_an_empty_batch():
    model, x = nn.GRU(24, 12), torch.randn(5, 6, 24)
    ours = on_device(model)
    with torch.autocast("opencl", torch.bfloat16):
        y = ours(x.to("opencl"))[0]
    y.sum().backward()
    assert (y.dtype, ours.weight_hh_l0.grad.dtype) == (torch.bfloat16, torch.float32)
    torch.testing.assert_close(y.float().cpu(), model(x)[0], rtol=0, atol=2e-2)
    with torch.inference_mode():
        assert_same(ours(x[:, 0].to("opencl")), model(x[:, 0]))
        assert_same(ours(x[:, :0].to("opencl")), model(x[:, :0]))
