"""The foreach operators and the optimizers' steps, which serve a whole list with one replay."""

import pytest
import torch
from torch import optim

import clkern as ck
import clkern.torch
from clkern.runtime import commands, replay
from clkern.runtime.devices.probe import probe
from tests.torch.support import assert_same, compiled, on_device


def tensors(count=3):
    return [torch.rand(n + 2, 4) + 0.5 for n in range(count)]


@pytest.fixture
def launches(monkeypatch):
    """One entry for each kernel that is enqueued."""
    seen, enqueue = [], commands._enqueue
    for module in (commands, replay):
        monkeypatch.setattr(module, "_enqueue", lambda *args: seen.append(args[1]) or enqueue(*args))
    return seen


FOREACH = {
    "scalar": lambda a, b, n: torch._foreach_mul(a, n),
    "scalar for each": lambda a, b, n: torch._foreach_div_(a, [n, 2 * n, 3]),
    "list and alpha": lambda a, b, n: torch._foreach_add_(a, b, alpha=n - 1),
    "tensor": lambda a, b, n: torch._foreach_mul_(a, b[0][0, 0]),
    "itself": lambda a, b, n: torch._foreach_mul_(a, a),
    "three lists": lambda a, b, n: torch._foreach_addcdiv_(a, b, b, n),
    "lerp": lambda a, b, n: torch._foreach_lerp(a, b, 0.3 * n),
    "views": lambda a, b, n: torch._foreach_sqrt_([x[int(n) - 1 :] for x in a]),
    "zero": lambda a, b, n: torch._foreach_zero_(a),
    "norms": lambda a, b, n: torch._foreach_norm(a),
    # PyTorch's own kernel serves these.
    "broadcast": lambda a, b, n: torch._foreach_add(a, [x[0] for x in b]),
    "mixed types": lambda a, b, n: torch._foreach_add([x.half() for x in a], b),
    "integers": lambda a, b, n: torch._foreach_mul([x.long() for x in a], n),
    "an empty tensor": lambda a, b, n: torch._foreach_mul([a[0], a[1][:0]], n),
}


@pytest.mark.parametrize("name", FOREACH)
def test_foreach_operators(name):
    ours = on_device(theirs := [tensors(), tensors()])
    for n in (1.0, 2.0, 2.0, 1.5, 3.0):  # as plain calls, recorded, and replayed with other numbers
        assert_same([FOREACH[name](*ours, n), ours], [FOREACH[name](*theirs, n), theirs])


def test_foreach_has_pytorchs_errors_versions_and_gradients():
    a, b = on_device([tensors(), tensors()])
    with pytest.raises(RuntimeError, match="same number of tensors"):
        torch._foreach_add_(a, b[:2])
    with pytest.raises(RuntimeError, match="two devices"):
        torch._foreach_add_(a, tensors())
    sum(y.sum() for y in torch._foreach_mul([x.requires_grad_() for x in a], b)).backward()
    assert_same([x.grad for x in a], b)
    for _ in range(3):
        saved = a[0] * b[0]
        torch._foreach_mul_(b, 2.0)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            saved.sum().backward()


def test_a_list_that_an_array_shares():
    theirs = tensors()
    array = clkern.torch.as_array((ours := on_device(theirs))[1])
    for _ in range(3):
        torch._foreach_mul_(ours, 2.0)
    assert_same(torch.from_numpy(ck.to_host(array)), 8 * theirs[1])


OPTIMIZERS = {
    "SGD": (optim.SGD, {}),
    "momentum": (optim.SGD, {"momentum": 0.9, "dampening": 0.1}),
    "Nesterov": (optim.SGD, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1, "maximize": True}),
    "Adam with decay": (optim.Adam, {"weight_decay": 0.1}),
    "AdamW": (optim.AdamW, {"weight_decay": 0.1}),
    "AMSGrad": (optim.AdamW, {"amsgrad": True, "maximize": True, "betas": (0.9, 0.5)}),
    "fused": (optim.AdamW, {"fused": True}),
    "RMSprop": (optim.RMSprop, {"momentum": 0.5}),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizers_follow_the_cpus(name):
    (kind, options), found = OPTIMIZERS[name], []
    for device in ("cpu", "opencl"):
        torch.manual_seed(0)
        parameters = [x.to(device).requires_grad_() for x in tensors()]
        optimizer = kind(parameters, 0.1, **options)
        schedule = optim.lr_scheduler.ExponentialLR(optimizer, 0.8)
        for step in range(6):
            for parameter in parameters:
                parameter.grad = torch.randn(parameter.shape).to(device)
            if step == 2:  # so that the parameters' counts of steps differ
                parameters[1].grad = None
            optimizer.step()
            schedule.step()
        found.append([parameters, optimizer.state_dict()["state"]])
    assert_same(found[1], found[0])


@pytest.mark.parametrize("name", ["momentum", "Adam with decay"])
def test_a_step_on_many_tensors_takes_few_launches(name, launches, queue):
    (kind, options), theirs = OPTIMIZERS[name], [x.requires_grad_() for x in tensors(40)]
    for parameters in (theirs, ours := on_device(theirs)):
        optimizer = kind(parameters, 0.1, **options)
        for step in range(5):
            for parameter in parameters:
                parameter.grad = parameter.detach() * 2.0
            optimizer.param_groups[0]["lr"] = 0.1 / (step + 1)
            launches.clear()
            optimizer.step()
    assert_same(ours, theirs)
    device = probe(queue.device)
    if device.isa or not device.is_cpu:  # a CPU chains its kernels only where its compiler is known
        assert 1 <= len(launches) <= (4 if device.is_cpu else 14)  # a GPU's smallest room for arguments holds three


def test_a_step_reaches_a_compiled_models_packed_weights(x):
    layer = torch.nn.Linear(6, 3).to("opencl")
    optimizer, forward = optim.SGD(layer.parameters(), 0.1), compiled(layer)
    for _ in range(3):
        layer(x).sum().backward()
        optimizer.step()
        with torch.no_grad():
            assert_same(forward(x), layer(x))
