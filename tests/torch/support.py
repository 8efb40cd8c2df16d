import copy

import torch
from torch.utils._pytree import tree_leaves, tree_map_only


def on_device(value):
    """A copy of a model, or of any nest of tensors."""
    if isinstance(value, torch.nn.Module):
        return copy.deepcopy(value).to("opencl")
    return tree_map_only(torch.Tensor, lambda x: x.detach().to("opencl").requires_grad_(x.requires_grad), value)


def assert_same(found, expected, tolerance=1e-4):
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance / 10, check_device=False, equal_nan=True)


def gradients(model):
    return {name: parameter.grad for name, parameter in model.named_parameters()}


def compiled(function, **options):
    return torch.compile(function, backend="clkern", **options)


def random(*shape, **options):
    return torch.randn(shape).to("opencl").requires_grad_(**options or {"requires_grad": False})


def shares_memory(tensors):
    return [[a.untyped_storage() is b.untyped_storage() for a in tensors] for b in tensors]


def with_gradients(function, *inputs):
    """Its results, and the gradients of a weighted sum of them."""
    results = tree_leaves(function(*inputs))
    outputs = [y for y in results if y.requires_grad]
    weights = [torch.arange(y.numel()).cos().view(y.shape).to(y.dtype).to(y.device) for y in outputs]
    leaves = [x for x in tree_leaves(inputs) if getattr(x, "requires_grad", False)]
    return results, torch.autograd.grad(outputs, leaves, weights, allow_unused=True)
