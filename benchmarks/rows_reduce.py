"""Reductions, softmax and the norms."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
import pyopencl as cl

import clkern as ck
from benchmarks.harness import Contest, Row, as_numpy
from clkern.selftest.case import mismatch
from clkern.transfer import to_device

_TOLERANCE = {"float32": 1e-4, "float16": 2e-3, "bfloat16": 1.6e-2}


def _operands(queue: cl.CommandQueue, dtype: str, *shapes: tuple[int, ...]) -> tuple[list[Any], list[Any]]:
    """The same random arrays on the device and in PyTorch."""
    import torch

    rng = np.random.default_rng(0)
    values = [rng.standard_normal(shape, np.float32) for shape in shapes]
    stored = ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype
    tensors = [torch.from_numpy(array).to(getattr(torch, dtype)) for array in values]
    return [to_device(queue, array.astype(stored)) for array in values], tensors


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

    return Contest(ours, peers, check=check, bytes=passes * tensors[0].nbytes)


_COMPILED, _EAGER = ("torch.compile",), ("PyTorch eager",)


def _row_sums(shape: tuple[int, int], dtype: str, queue: cl.CommandQueue) -> Contest:
    (a, b), tensors = _operands(queue, dtype, shape, shape)
    ours = partial(ck.reduce, "sum", "(a - b)**2", -1, operands={"a": a, "b": b})
    return _against_torch(ours, lambda a, b: ((a - b) ** 2).sum(-1), tensors, 2, _COMPILED)


def _column_sums(shape: tuple[int, int], dtype: str, modes: tuple[str, ...], queue: cl.CommandQueue) -> Contest:
    (x,), tensors = _operands(queue, dtype, shape)
    return _against_torch(partial(ck.reduce, "sum", x, 0), lambda x: x.sum(0), tensors, 1, modes)


def _argmax(shape: tuple[int, int], axis: int, dtype: str, queue: cl.CommandQueue) -> Contest:
    values = np.random.default_rng(0).standard_normal(shape, np.float32).astype(dtype)
    ours = partial(ck.reduce, "argmax", to_device(queue, values), axis)
    return Contest(ours, {"NumPy": partial(values.argmax, axis)}, bytes=values.nbytes)


def _group_norm(
    shape: tuple[int, ...], groups: int, dtype: str, channels_last: bool, modes: tuple[str, ...], queue: cl.CommandQueue
) -> Contest:
    from torch.nn import functional

    channels = (shape[-1 if channels_last else 1],)
    (x, weight, bias), tensors = _operands(queue, dtype, shape, channels, channels)

    def peer(x: Any, weight: Any, bias: Any) -> Any:
        y = functional.silu(functional.group_norm(x.movedim(-1, 1) if channels_last else x, groups, weight, bias))
        return y.movedim(1, -1) if channels_last else y

    ours = partial(ck.group_norm, x, groups, weight, bias, channels_last=channels_last, epilogue="silu(y)")
    return _against_torch(ours, peer, tensors, 2, modes)


def _layer_norm(shape: tuple[int, int], queue: cl.CommandQueue) -> Contest:
    from torch.nn import functional

    arrays, tensors = _operands(queue, "float32", shape, shape[1:], shape[1:])
    ours = partial(ck.layer_norm, *arrays)
    return _against_torch(ours, lambda x, w, b: functional.layer_norm(x, shape[1:], w, b), tensors, 2, _EAGER)


def _softmax(shape: tuple[int, int], axis: int, queue: cl.CommandQueue) -> Contest:
    (x,), tensors = _operands(queue, "float32", shape)
    return _against_torch(partial(ck.softmax, x, axis), lambda x: x.softmax(axis), tensors, 2, _EAGER)


def _near(name: str, title: str, prepare: Callable[..., Contest], *arguments: Any) -> Row:
    return Row(f"near-{name}", title, None, partial(prepare, *arguments))


_SQUARE, _ODD, _IMAGES = (4096, 4096), (4095, 4097), (2, 320, 64, 64)
_BOTH = _EAGER + _COMPILED

ROWS = [
    Row("row-sums", "row sums of (a - b)**2, 4096 x 4096", 0.9, partial(_row_sums, _SQUARE, "float32")),
    Row("column-sums", "column sums, 4096 x 4096", 1.0, partial(_column_sums, _SQUARE, "float32", _BOTH)),
    Row("argmax", "row argmax, 4096 x 4096", 1.0, partial(_argmax, _SQUARE, 1, "float32")),
    Row(
        "group-norm",
        "GroupNorm + SiLU, [2, 320, 64, 64], 32 groups",
        1.3,
        partial(_group_norm, _IMAGES, 32, "float32", False, _BOTH),
    ),
    _near("row-sums-odd", "row sums of (a - b)**2, 4095 x 4097", _row_sums, _ODD, "float32"),
    _near("row-sums-bf16", "row sums of (a - b)**2, 4096 x 4096, bfloat16", _row_sums, _SQUARE, "bfloat16"),
    _near("row-sums-short", "row sums of (a - b)**2, 1048576 x 10", _row_sums, (1 << 20, 10), "float32"),
    _near("column-sums-odd", "column sums, 4095 x 4097", _column_sums, _ODD, "float32", _EAGER),
    _near("column-sums-f16", "column sums, 4096 x 4096, float16", _column_sums, _SQUARE, "float16", _EAGER),
    _near("argmax-odd", "row argmax, 4095 x 4097", _argmax, _ODD, 1, "float32"),
    _near("argmax-f16", "row argmax, 4096 x 4096, float16", _argmax, _SQUARE, 1, "float16"),
    _near("argmax-columns", "column argmax, 4096 x 4096", _argmax, _SQUARE, 0, "float32"),
    *(
        _near(f"group-norm-{name}", f"GroupNorm + SiLU, {title}", _group_norm, *arguments, _EAGER)
        for name, title, *arguments in (
            ("odd", "[2, 320, 63, 65]", (2, 320, 63, 65), 32, "float32", False),
            ("f16", "float16", _IMAGES, 32, "float16", False),
            ("bf16", "bfloat16", _IMAGES, 32, "bfloat16", False),
            ("last", "channels last", (2, 64, 64, 320), 32, "float32", True),
            ("huge", "one group of [1, 640, 64, 64]", (1, 640, 64, 64), 1, "float32", False),
            ("tiny", "131072 groups of 16", (2048, 256, 2, 2), 64, "float32", False),
        )
    ),
    _near("layer-norm", "layer norm, 4096 x 576", _layer_norm, (4096, 576)),
    _near("softmax", "softmax of rows, 1024 x 2048", _softmax, (1024, 2048), 1),
    _near("softmax-columns", "softmax of columns, 1024 x 2048", _softmax, (1024, 2048), 0),
]
