"""`ck.capture` around PyTorch: a replay does what the eager calls would, or is refused."""

import pytest
import torch
from torch import nn, optim
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import clkern as ck
from clkern.torch import as_array, as_tensor
from tests.torch.support import assert_same, on_device


def ones(*shape):
    return torch.ones(shape, device="opencl")


@pytest.mark.parametrize(
    ("block", "message"),
    [
        (lambda x: x / x.sum().item(), "reads the device"),
        (lambda x: x.cpu(), "reads the device"),
        (lambda x: x[x > 0], "reads the device"),
        (lambda x: x * 2 if x[0] else x, "reads the device"),
        (lambda x: x.copy_(torch.zeros(4)) + 1, "written from the host"),
        (lambda x: torch.zeros(4).to("opencl").add_(x), "comes from the host"),
        (lambda x: as_tensor(as_array(x) * 2) + 1, "not clkern's"),
        (lambda x: torch.linalg.qr(x.view(2, 2)), "linalg_qr.*cannot record"),
        (lambda x: torch.manual_seed(1), "seed is set inside"),
    ],
)
def test_the_host_cannot_take_part(block, message):
    x = ones(4)
    with pytest.raises(ck.InvalidProblemError, match=message), ck.capture():
        block(x)


def test_constants_from_the_host_are_kept():
    x = ones(4)
    with ck.capture() as graph:
        y = x * torch.tensor([1.0, 2, 3, 4], device="opencl") + torch.arange(4.0).to("opencl")
    x.fill_(2)
    graph()
    assert y.tolist() == [2, 5, 8, 11]


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: x.clone().uniform_(),
        lambda x: F.dropout(x, 0.5) + torch.randn_like(x),
        lambda x: torch.multinomial(x, 3),
    ],
)
def test_a_replay_draws_what_eager_calls_would(draw):
    x = ones(64)
    torch.manual_seed(7)
    expected = [draw(x).cpu() for _ in range(3)]
    torch.manual_seed(7)
    with ck.capture() as graph:
        y = draw(x)
    found = [y.cpu(), graph() and y.cpu(), graph() and y.cpu()]
    torch.manual_seed(7)
    assert_same([*found, graph() and y.cpu()], [*expected, expected[0]])
    assert not expected[0].equal(expected[1])


def test_a_checkpoint_repeats_its_mask_in_every_replay():
    x = ones(64).requires_grad_()
    with ck.capture() as graph:
        y = checkpoint(lambda x: F.dropout(x, 0.5) * x, x, use_reentrant=False)
        (gradient,) = torch.autograd.grad(y.sum(), x)
    for _ in range(2):
        graph()
        assert_same(gradient, 2 * y)


def test_a_bad_index_raises_at_the_next_wait_and_only_once():
    table, ids = ones(5, 4), torch.tensor([1, 2]).to("opencl")
    with ck.capture() as graph:
        rows = F.embedding(ids, table)
    ids.fill_(-1)
    graph()
    with pytest.raises(IndexError, match="out of range"):
        rows.cpu()
    ids.fill_(4)
    assert graph() and rows.sum() == 8


KINDS = [optim.Adam, optim.AdamW, optim.NAdam, optim.RAdam, optim.Adamax, optim.Adagrad, optim.ASGD]
KINDS += [optim.RMSprop, optim.Adadelta, optim.Rprop, optim.Adafactor]
ON_DEVICE = [
    (optim.SGD, {"momentum": 0.9}),
    (optim.Adam, {"fused": True, "weight_decay": 0.01}),
    (optim.Adam, {"capturable": True, "weight_decay": 0.01}),
    (optim.RMSprop, {"capturable": True}),
]


def optimizer_on(device, kind, **options):
    parameter = nn.Parameter(torch.ones(4, device=device))
    parameter.grad = torch.ones(4, device=device)
    return parameter, kind([parameter], **{"lr": 0.1, **options})


@pytest.mark.parametrize("steps_before", [0, 1])
@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_an_optimizer_that_counts_on_the_host_is_refused(kind, steps_before):
    _, optimizer = optimizer_on("opencl", kind)
    for _ in range(steps_before):
        optimizer.step()
    with pytest.raises(ck.InvalidProblemError, match=r"host|one step before"), ck.capture():
        optimizer.step()


@pytest.mark.parametrize(("kind", "options"), ON_DEVICE)
def test_an_optimizer_with_its_state_on_the_device_replays(kind, options):
    expected, plain = optimizer_on("cpu", kind, **{k: v for k, v in options.items() if k != "capturable"})
    found, optimizer = optimizer_on("opencl", kind, **options)
    with pytest.raises(ck.InvalidProblemError, match="one step before"), ck.capture():
        optimizer.step()  # it takes effect all the same
    with ck.capture() as step:
        optimizer.step()
    for _ in range(18):
        step()
    for _ in range(20):
        plain.step()
    assert_same(found, expected)


def test_a_scheduler_needs_its_rate_on_the_device():
    _, optimizer = optimizer_on("opencl", optim.SGD)
    scheduler = optim.lr_scheduler.StepLR(optimizer, 1)
    with ck.capture() as step:
        optimizer.step()
        with pytest.raises(ck.InvalidProblemError, match="StepLR counts on the host"):
            scheduler.step()
    scheduler.step()
    with pytest.raises(ck.InvalidProblemError, match="'lr' of SGD"):
        step()

    found, optimizer = optimizer_on("opencl", optim.AdamW, lr=ones() / 10, fused=True, weight_decay=0)
    scheduler = optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    optimizer.step()
    with ck.capture() as step:
        optimizer.step()
    scheduler.step()
    step()
    assert_same(found, torch.full((4,), 0.75))


@pytest.mark.parametrize("kind", ["linear", "conv"])
def test_packed_weights_follow_writes_around_and_inside_a_graph(kind):
    layer, x = (nn.Linear(32, 32), ones(5, 32)) if kind == "linear" else (nn.Conv2d(3, 16, 3), ones(1, 3, 8, 8))
    torch.compiler.reset()
    fast = torch.compile(layer := on_device(layer), backend="clkern")
    with torch.no_grad():
        fast(x)
        with ck.capture() as forward:
            y = fast(x)
        with ck.capture() as double:
            layer.weight.mul_(2)
        for _ in range(2):
            fast(x), double(), forward()
            assert_same([y, fast(x)], [layer(x)] * 2)
