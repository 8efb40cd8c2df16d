"""Batch norm, resizing and the gradients of the pools, beside PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyopencl as cl

import clkern as ck
from benchmarks.harness import SIXTEEN_BIT, Contest, Row


class Images:
    """Makes the same arrays for both sides, in one memory layout. The peer's numbers are always float32."""

    def __init__(self, queue: cl.CommandQueue, channels_last: bool = False, dtype: str = "float32") -> None:
        import torch

        self.queue, self.channels_last, self.dtype, self.aten = queue, channels_last, dtype, torch.ops.aten
        self.order = (0, 2, 3, 1) if channels_last else (0, 1, 2, 3)
        self._rng = np.random.default_rng(0)

    def random(self, *shape: int) -> tuple[Any, Any]:
        """Ours and the peer's. `shape` has its channels first."""
        import torch

        if len(shape) == 1:
            values = self._rng.random(shape, np.float32) + np.float32(0.5)
            return ck.to_device(values, self.queue), torch.from_numpy(values)
        values = self._rng.standard_normal(self.shape(shape), np.float32).astype(self.dtype)
        theirs = torch.from_numpy(values.astype(np.float32)).permute(*np.argsort(self.order))
        return ck.to_device(values, self.queue), theirs

    def shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(shape[axis] for axis in self.order)

    def contest(self, op: Callable[..., Any], *arguments: Any, peer: Callable[[], Any], **options: Any) -> Contest:
        """Of several results, the first are compared."""

        def first(results: Any) -> Any:
            return results[0] if isinstance(results, tuple) else results

        call = partial(op, *arguments, channels_last=self.channels_last, **options)
        out = call()
        arrays = [a for a in (*arguments, *(out if isinstance(out, tuple) else [out])) if hasattr(a, "nbytes")]
        return Contest(
            lambda: first(call(out=out)),
            {"PyTorch": lambda: first(peer()).permute(self.order)},
            tolerance=1e-4 if self.dtype == "float32" else 1e-2,
            bytes=sum(array.nbytes for array in arrays),
            elements=max(array.size for array in arrays),
        )


def batch_norm(images: Images, batch: int, side: int, frozen: bool = False) -> Contest:
    (x, tx), (w, tw), (b, tb) = images.random(batch, 64, side, side), images.random(64), images.random(64)
    (mean, tmean), (var, tvar) = (images.random(64), images.random(64)) if frozen else [(None, None)] * 2
    peer = partial(images.aten.native_batch_norm, tx, tw, tb, tmean, tvar, not frozen, 0.1, 1e-5)
    return images.contest(ck.batch_norm, x, w, b, mean=mean, var=var, return_stats=not frozen, peer=peer)


def batch_norm_backward(images: Images, batch: int, side: int) -> Contest:
    (x, tx), (dy, tdy), (w, tw) = *(images.random(batch, 64, side, side) for _ in range(2)), images.random(64)
    _, mean, var = ck.batch_norm(x, channels_last=images.channels_last, return_stats=True)
    _, *saved = images.aten.native_batch_norm(tx, None, None, None, None, True, 0.1, 1e-5)
    peer = partial(images.aten.native_batch_norm_backward, tdy, tx, tw, None, None, *saved, True, 1e-5, [True] * 3)
    return images.contest(ck.batch_norm_backward, dy, x, mean, var, w, peer=peer)


def max_pool_indices(images: Images, batch: int, side: int) -> Contest:
    x, tx = images.random(batch, 64, side, side)
    peer = partial(images.aten.max_pool2d_with_indices, tx, [3], [2], [1])
    return images.contest(ck.max_pool, x, 3, 2, 1, return_indices=True, peer=peer)


def max_pool_backward(images: Images, batch: int, side: int) -> Contest:
    x, tx = images.random(batch, 64, side, side)
    _, indices = ck.max_pool(x, 3, 2, 1, return_indices=True, channels_last=images.channels_last)
    _, theirs = images.aten.max_pool2d_with_indices(tx, [3], [2], [1])
    dy, tdy = images.random(*theirs.shape)
    peer = partial(images.aten.max_pool2d_with_indices_backward, tdy, tx, [3], [2], [1], [1], False, theirs)
    return images.contest(ck.max_pool_backward, dy, indices, x.shape, 3, 2, 1, peer=peer)


def avg_pool_backward(images: Images, batch: int, side: int) -> Contest:
    (x, tx), (dy, tdy) = images.random(batch, 64, side, side), images.random(batch, 64, side // 2, side // 2)
    peer = partial(images.aten.avg_pool2d_backward, tdy, tx, [2], [2], [0], False, True, None)
    return images.contest(ck.avg_pool_backward, dy, x.shape, 2, peer=peer)


def resize(images: Images, batch: int, side: int, mode: str) -> Contest:
    (x, tx), size = images.random(batch, 64, side, side), [2 * side] * 2
    if mode == "linear":
        return images.contest(ck.resize, x, size, mode, peer=partial(images.aten.upsample_bilinear2d, tx, size, False))
    return images.contest(ck.resize, x, size, mode, peer=partial(images.aten.upsample_nearest2d, tx, size))


def resize_backward(images: Images, batch: int, side: int, mode: str) -> Contest:
    shape, size = (batch, 64, side, side), [2 * side] * 2
    dy, tdy = images.random(batch, 64, *size)
    peer = partial(images.aten.upsample_nearest2d_backward, tdy, size, shape)
    if mode == "linear":
        peer = partial(images.aten.upsample_bilinear2d_backward, tdy, size, shape, False)
    return images.contest(ck.resize_backward, dy, images.shape(shape), mode, peer=peer)


def _rows(name: str, title: str, make: Callable[..., Contest], side: int = 56, **fixed: Any) -> list[Row]:
    def prepare(queue: cl.CommandQueue, batch: int = 8, side: int = side, **layout: Any) -> Contest:
        return make(Images(queue, **layout), batch, side, **fixed)

    return Row(name, f"{title}, [8, 64, {side}, {side}]", 1.0, prepare).with_neighbours(
        last=("channels last", {"channels_last": True}),
        odd=("side + 1", {"side": side + 1}),
        f16=SIXTEEN_BIT["f16"],
        x10=("batch x 10", {"batch": 80}),
    )


ROWS = [
    *_rows("batch-norm", "batch_norm by the batch's statistics", batch_norm),
    *_rows("batch-norm-frozen", "batch_norm by given statistics", batch_norm, frozen=True),
    *_rows("batch-norm-backward", "batch_norm_backward", batch_norm_backward),
    *_rows("pool-indices", "max_pool 3 x 3, stride 2, with indices", max_pool_indices, 112),
    *_rows("max-pool-backward", "max_pool_backward 3 x 3, stride 2", max_pool_backward, 112),
    *_rows("avg-pool-backward", "avg_pool_backward 2 x 2", avg_pool_backward),
    *_rows("resize-nearest", "resize, nearest, twice as large", resize, mode="nearest"),
    *_rows("resize-linear", "resize, linear, twice as large", resize, mode="linear"),
    *_rows("resize-nearest-backward", "resize_backward, nearest, by two", resize_backward, mode="nearest"),
    *_rows("resize-linear-backward", "resize_backward, linear, by two", resize_backward, mode="linear"),
]
