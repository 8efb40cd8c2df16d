"""Rotary position embedding. The angles are computed in the kernel, so there is no table."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from clkern.device import Device
from clkern.dtypes import INT32, ScalarType, accumulator
from clkern.kernels.launch import Launch, Variable, sizes
from clkern.kernels.stream import Stream, StreamProblem
from clkern.kernels.view import View
from clkern.layout import Tensor, ceil_div

LOG_THETA_ONE = 2**52  # log2(theta) reaches the kernel in fixed point, as a device may lack float64
_MAX_BLOCK_HEADS = 8
_CPU_BLOCK_LINES = 128
_MAX_SPAN_VECTORS = 8


@dataclass(frozen=True)
class Rope(StreamProblem):
    """`x` and `out` are [..., T, D]. The grid's columns are the pairs."""

    family = "rope"

    x: Tensor
    out: Tensor
    interleaved: bool
    scalars: tuple[Variable, ...]  # `position`, and `theta` in float64 or else `log_theta`

    @property
    def grid(self) -> tuple[int, int]:
        return math.prod(self.x.shape[:-1]), self.x.shape[-1] // 2

    @property
    def kind(self) -> Mapping[str, str | int | bool]:
        return {
            "reads": self.x.type.name,
            "writes": self.out.type.name,
            "interleaved": self.interleaved,
            "contiguous": self.x.strides[-1] == self.out.strides[-1] == 1,
        }

    @property
    def accumulator(self) -> ScalarType:
        return accumulator(self.x.type, self.out.type)

    def off_tile(self) -> Rope:
        *leading, depth = self.x.shape
        shape = (*(size - (size > 2) for size in leading), depth - 2 * (depth > 2))
        return replace(self, x=replace(self.x, shape=shape), out=replace(self.out, shape=shape))

    def lower(self, stream: Stream, device: Device) -> list[Launch]:
        rank = self.x.ndim - 2
        x, out = (View.of(tensor, head=range(rank), token=[rank], depth=[rank + 1]) for tensor in (self.x, self.out))
        heads, tokens, pairs = x.size("head"), x.size("token"), self.grid[1]
        head_blocks = ceil_div(heads, _MAX_BLOCK_HEADS)
        block_heads = max(1, ceil_div(heads, max(1, head_blocks)))
        block_tokens = max(1, min(tokens, _CPU_BLOCK_LINES // block_heads)) if device.is_cpu else 1
        token_blocks = ceil_div(tokens, block_tokens)
        # The loop steps by spans of several vectors, so a CPU sweeps whole cache lines before it changes heads.
        span = min(stream.vectors, _MAX_SPAN_VECTORS)
        spans = max(1, stream.vectors // (span * block_heads * block_tokens))
        numbers = {"heads": heads, "tokens": tokens, "token_blocks": token_blocks}
        numbers |= {"block_heads": block_heads, "block_tokens": block_tokens}
        vec = self.accumulator.vector(stream.width)
        # A block's heads are more streams than a CPU's prefetcher follows.
        expected = tuple(view.accessor for view in (x, out) if device.is_cpu and view.accessor.is_unit("depth"))
        return [
            replace(stream, width=span * stream.width, vectors=spans).launch(
                (head_blocks * token_blocks * (pairs > 0), pairs),
                "rope",
                f"rope_{x.type.tag}",
                {
                    "x": x.accessor,
                    "out": out.accessor,
                    "vec": vec,
                    "interleaved": self.interleaved,
                    "expected": expected,
                },
                [*x.params(), *out.params(writes=True), *self.scalars, *sizes(INT32, **numbers)],
            )
        ]
