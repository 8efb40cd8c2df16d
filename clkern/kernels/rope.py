"""Rotary position embedding. The angles are computed in the kernel, so there is no table."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from clkern.device import Device
from clkern.dtypes import INT32, ScalarType, accumulator
from clkern.kernels.launch import Constant, Launch, Param, Variable, sizes
from clkern.kernels.stream import Stream, StreamProblem
from clkern.kernels.view import Accessor, View
from clkern.layout import Tensor, ceil_div

LOG_THETA_ONE = 2**52  # log2(theta) reaches the kernel in fixed point, as a device may lack float64
_GPU_BLOCK_HEADS, _CPU_BLOCK_HEADS = 8, 32
_CPU_BLOCK_TOKENS = 32
_HELD_TOKENS = 8
_FEW_HEADS = 512
_MAX_SPAN_VECTORS = 8


@dataclass(frozen=True)
class Rope(StreamProblem):
    """`x` and `out` are [..., T, D]. The grid's columns are the pairs."""

    family = "rope"

    x: Tensor
    out: Tensor
    interleaved: bool
    inverse: bool
    position: Variable | Tensor  # an array has the leading axes of `x`
    rates: Variable | Tensor  # `theta` in float64, or else `log_theta`; or the array `frequencies`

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
        return accumulator(self.x.type, self.out.type, self.rates.type)

    def widths(self, device: Device) -> Sequence[int]:
        """Decoding has few rows, so a GPU's items take one pair each. Its 64-bit angles then fit in registers."""
        widths = super().widths(device)
        return widths[::-1] if not device.is_cpu and self.x.shape[-2] == 1 and self.grid[0] <= _FEW_HEADS else widths

    def off_tile(self) -> Rope:
        *leading, depth = self.x.shape
        shape = (*(size - (size > 2) for size in leading), depth - 2 * (depth > 2))
        return replace(self, x=replace(self.x, shape=shape), out=replace(self.out, shape=shape))

    def lower(self, stream: Stream, device: Device) -> list[Launch]:
        rank = self.x.ndim - 2
        # The heads of one sequence share their positions, and so their sines and cosines.
        strides = self.position.strides if isinstance(self.position, Tensor) else (0,) * rank
        own, shared = ([axis for axis in range(rank) if (strides[axis] != 0) == moves] for moves in (True, False))
        x, out = (View.of(tensor, sequence=own, head=shared, token=[rank]) for tensor in (self.x, self.out))
        source, target = View.of(self.x, "source", depth=[rank + 1]), View.of(self.out, "target", depth=[rank + 1])
        strides_along = [param for line in (source, target) for param in line.params() if isinstance(param, Constant)]
        positions, position_params = _array_or_scalar(self.position, "positions", sequence=own)
        frequencies, rate_params = _array_or_scalar(self.rates, "frequencies", pair=[0])

        heads, tokens, pairs = x.size("head"), x.size("token"), self.grid[1]
        head_blocks = ceil_div(heads, _CPU_BLOCK_HEADS if device.is_cpu else _GPU_BLOCK_HEADS)
        block_heads = max(1, ceil_div(heads, max(1, head_blocks)))
        block_tokens = max(1, min(tokens, _CPU_BLOCK_TOKENS)) if device.is_cpu else 1
        token_blocks = ceil_div(tokens, block_tokens)
        # The loop steps by spans of several vectors, so a CPU sweeps whole cache lines before it changes heads.
        span = min(stream.vectors, _MAX_SPAN_VECTORS)
        spans = max(1, stream.vectors // (span * block_heads * block_tokens))
        numbers = {"heads": heads, "tokens": tokens, "head_blocks": head_blocks, "token_blocks": token_blocks}
        numbers |= {"block_heads": block_heads, "block_tokens": block_tokens, "direction": -1 if self.inverse else 1}
        # A block's heads are more streams than a CPU's prefetcher follows.
        lines = (x.accessor, source.accessor), (out.accessor, target.accessor)
        prefetched = tuple((array, line) for array, line in lines if device.is_cpu and line.is_unit("depth"))
        # Where a head's tokens are neighbours, a CPU takes several of them before it changes heads.
        held = _HELD_TOKENS if device.is_cpu and 0 < self.x.strides[rank] <= self.x.shape[-1] else 1
        params = [*x.params(), *out.params(writes=True), *strides_along, *position_params, *rate_params]
        return [
            replace(stream, width=span * stream.width, vectors=spans).launch(
                (x.size("sequence") * head_blocks * token_blocks * (pairs > 0), pairs),
                "rope",
                f"rope_{x.type.tag}",
                {
                    "x": x.accessor,
                    "out": out.accessor,
                    "source": source.accessor,
                    "target": target.accessor,
                    "positions": positions,
                    "frequencies": frequencies,
                    "vec": self.accumulator.vector(stream.width),
                    "interleaved": self.interleaved,
                    "held": held,
                    "prefetched": prefetched,
                },
                [*params, *sizes(INT32, **numbers)],
            )
        ]


def _array_or_scalar(value: Variable | Tensor, name: str, **axes: Sequence[int]) -> tuple[Accessor | None, list[Param]]:
    if isinstance(value, Variable):
        return None, [value]
    view = View.of(value, name, **axes)
    return view.accessor, view.params()
