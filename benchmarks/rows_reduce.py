"""Reductions, softmax, the norms, GELU, powers and dropout."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyopencl as cl

import clkern as ck
from benchmarks.harness import SIXTEEN_BIT, Contest, Row, as_numpy
from clkern import to_device
from clkern.reference.philox import random
from clkern.selftest.case import mismatch

_TOLERANCE = {"float32": 1e-4, "float16": 2e-3, "bfloat16": 1.6e-2}


def _operands(queue: cl.CommandQueue, dtype: str, *shapes: tuple[int, ...]) -> tuple[list[Any], list[Any]]:
    """The same random arrays on the device and in PyTorch."""
    import torch

    rng = np.random.default_rng(0)
    values = [rng.standard_normal(shape, np.float32) for shape in shapes]
    tensors = [torch.from_numpy(array).to(getattr(torch, dtype)) for array in values]
    return [to_device(array.astype(dtype), queue) for array in values], tensors


def _against_torch(
    ours: Callable[[], Any], function: Callable[..., Any], tensors: list[Any], passes: int, modes: tuple[str, ...]
) -> Contest:
    """`passes` counts the arrays of the first tensor's size that must be read or written."""
    import torch

    torch.compiler.reset()
    sides = {"PyTorch eager": function, "torch.compile": torch.compile(function, dynamic=False)}
    peers = {name: partial(sides[name], *tensors) for name in modes}
    tolerance = _TOLERANCE[str(tensors[0].dtype).removeprefix("torch.")]

    def check() -> None:
        for name, peer in peers.items():
            if problem := mismatch(as_numpy(ours()), peer().float().numpy(), tolerance):
                raise AssertionError(f"the result differs from {name}: {problem}")

    return Contest(ours, peers, check=check, bytes=passes * tensors[0].nbytes, elements=tensors[0].numel())


_COMPILED, _EAGER = ("torch.compile",), ("PyTorch eager",)
_SQUARE = (4096, 4096)


def _row_sums(
    queue: cl.CommandQueue, shape: tuple[int, int] = _SQUARE, dtype: str = "float32", axis: int = 1
) -> Contest:
    (a, b), tensors = _operands(queue, dtype, shape, shape)
    ours = partial(ck.reduce, "sum", "(a - b)**2", axis, operands={"a": a, "b": b})
    return _against_torch(ours, lambda a, b: ((a - b) ** 2).sum(axis), tensors, 2, _COMPILED)


def _sums(queue: cl.CommandQueue, shape: tuple[int, int] = _SQUARE, dtype: str = "float32", axis: int = 0) -> Contest:
    (x,), tensors = _operands(queue, dtype, shape)
    return _against_torch(partial(ck.reduce, "sum", x, axis), lambda x: x.sum(axis), tensors, 1, _EAGER + _COMPILED)


def _argmax(queue: cl.CommandQueue, shape: tuple[int, int] = _SQUARE, dtype: str = "float32", axis: int = 1) -> Contest:
    values = np.random.default_rng(0).standard_normal(shape, np.float32).astype(dtype)
    ours = partial(ck.reduce, "argmax", to_device(values, queue), axis)
    return Contest(ours, {"NumPy": partial(values.argmax, axis)}, bytes=values.nbytes, elements=values.size)


def _group_norm(
    queue: cl.CommandQueue,
    shape: tuple[int, ...] = (2, 320, 64, 64),
    groups: int = 32,
    dtype: str = "float32",
    channels_last: bool = False,
) -> Contest:
    from torch.nn import functional

    channels = (shape[-1 if channels_last else 1],)
    (x, weight, bias), tensors = _operands(queue, dtype, shape, channels, channels)

    def peer(x: Any, weight: Any, bias: Any) -> Any:
        y = functional.silu(functional.group_norm(x.movedim(-1, 1) if channels_last else x, groups, weight, bias))
        return y.movedim(1, -1) if channels_last else y

    out = cl.array.empty_like(x)
    ours = partial(ck.group_norm, x, groups, weight, bias, channels_last=channels_last, epilogue="silu(y)", out=out)
    return _against_torch(ours, peer, tensors, 2, _EAGER + _COMPILED)


def _layer_norm(queue: cl.CommandQueue, shape: tuple[int, int]) -> Contest:
    from torch.nn import functional

    arrays, tensors = _operands(queue, "float32", shape, shape[1:], shape[1:])
    ours = partial(ck.layer_norm, *arrays)
    return _against_torch(ours, lambda x, w, b: functional.layer_norm(x, shape[1:], w, b), tensors, 2, _EAGER)


def _softmax(queue: cl.CommandQueue, shape: tuple[int, int], axis: int) -> Contest:
    (x,), tensors = _operands(queue, "float32", shape)
    return _against_torch(partial(ck.softmax, x, axis), lambda x: x.softmax(axis), tensors, 2, _EAGER)


def _log_softmax(queue: cl.CommandQueue, shape: tuple[int, int], axis: int, dtype: str = "float32") -> Contest:
    (x,), tensors = _operands(queue, dtype, shape)
    return _against_torch(partial(ck.log_softmax, x, axis), lambda x: x.log_softmax(axis), tensors, 2, _EAGER)


def _gelu(queue: cl.CommandQueue, shape: tuple[int, int] = (1024, 3072), dtype: str = "float32") -> Contest:
    from torch.nn import functional

    (x,), tensors = _operands(queue, dtype, shape)
    ours = partial(ck.elementwise, "gelu(x)", {"x": x}, out=cl.array.empty_like(x))
    return _against_torch(ours, functional.gelu, tensors, 2, _EAGER + _COMPILED)


def _power(queue: cl.CommandQueue, shape: tuple[int, int] = (1024, 1024)) -> Contest:
    x, y = np.random.default_rng(0).uniform(0.1, 4, (2, *shape)).astype(np.float32)
    operands, out = {"x": to_device(x, queue), "y": to_device(y, queue)}, cl.array.empty(queue, shape, np.float32)
    ours = partial(ck.elementwise, "x ** y", operands, out=out)

    def check() -> None:
        np.testing.assert_allclose(as_numpy(ours()), x**y, rtol=1e-6)

    exp = partial(ck.elementwise, "exp(x)", {"x": operands["x"]}, out=out)
    return Contest(ours, {"clkern's exp": exp}, check=check)


def _dropout(queue: cl.CommandQueue, shape: tuple[int, int]) -> Contest:
    from torch.nn import functional

    (x,), (tensor,) = _operands(queue, "float32", shape)
    ours = partial(ck.elementwise, "where(random(seed) >= p, x / (1 - p), 0)", {"x": x, "seed": 1, "p": 0.1})

    def check() -> None:
        """The generators differ, so the reference's mask stands in for PyTorch's."""
        if problem := mismatch(as_numpy(ours()), np.where(random(1, shape) >= 0.1, tensor.numpy() / 0.9, 0), 1e-6):
            raise AssertionError(f"the result differs from the reference: {problem}")

    peers: dict[str, Callable[[], Any]] = {"PyTorch eager": partial(functional.dropout, tensor, 0.1)}
    return Contest(ours, peers, check=check, bytes=2 * tensor.nbytes, elements=tensor.numel())


def _around_square(other_axis: int) -> dict[str, tuple[str, dict[str, Any]]]:
    return {
        "odd": ("4095 x 4097", {"shape": (4095, 4097)}),
        "576": ("29127 x 576", {"shape": (29127, 576)}),
        **SIXTEEN_BIT,
        "t": ("the other axis", {"axis": other_axis}),
        "x10": ("40960 x 4096", {"shape": (40960, 4096)}),
    }


ROWS = [
    *Row("row-sums", "row sums of (a - b)**2, 4096 x 4096", 1.0, _row_sums).with_neighbours(
        **_around_square(0), short=("rows of 10", {"shape": (1677722, 10)})
    ),
    Row("plain-row-sums", "row sums, 4096 x 4096", 1.0, partial(_sums, axis=1)),
    *Row("column-sums", "column sums, 4096 x 4096", 1.0, _sums).with_neighbours(**_around_square(1)),
    *Row("argmax", "row argmax, 4096 x 4096", 1.0, _argmax).with_neighbours(**_around_square(0)),
    *Row("group-norm", "GroupNorm + SiLU, [2, 320, 64, 64], 32 groups", 2.5, _group_norm).with_neighbours(
        odd=("63 x 65", {"shape": (2, 320, 63, 65)}),
        **SIXTEEN_BIT,
        last=("channels last", {"shape": (2, 64, 64, 320), "channels_last": True}),
        x10=("batch 20", {"shape": (20, 320, 64, 64)}),
        huge=("one group", {"shape": (1, 640, 64, 64), "groups": 1}),
        tiny=("groups of 16", {"shape": (2560, 256, 2, 2), "groups": 64}),
    ),
    Row("layer-norm", "layer norm, 4096 x 576", None, partial(_layer_norm, shape=(4096, 576))),
    *Row("softmax", "softmax of rows, 1024 x 2048", 1.5, partial(_softmax, shape=(1024, 2048), axis=1)).with_neighbours(
        t=("the other axis", {"axis": 0})
    ),
    *Row(
        "log-softmax", "log-softmax of rows, 128 x 49152", None, partial(_log_softmax, shape=(128, 49152), axis=1)
    ).with_neighbours(t=("the other axis", {"axis": 0}), short=("rows of 10", {"shape": (629145, 10)}), **SIXTEEN_BIT),
    *Row("gelu", "GELU, 1024 x 3072", 1.3, _gelu).with_neighbours(**SIXTEEN_BIT),
    Row("power", "x ** y, 1024 x 1024", 0.25, _power),
    Row("dropout", "dropout, 1024 x 2048", None, partial(_dropout, shape=(1024, 2048))),
]
