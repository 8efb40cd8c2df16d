"""The gradient as a product: a batch for each group, a row for each tap of each channel, a column for each output."""

from __future__ import annotations

from clkern.dtypes import ScalarType
from clkern.kernels.conv.weight_gradient.depthwise import DepthwiseGradient
from clkern.kernels.conv.weight_gradient.taps import TapsLhs
from clkern.kernels.conv.window import Window
from clkern.kernels.fusion import Formula
from clkern.kernels.gemm.gemm import Gemm
from clkern.kernels.gemm.problem import Product
from clkern.kernels.gemm.rhs import StridedRhs
from clkern.kernels.view import View
from clkern.layout import Tensor

_OP = "conv_backward_weight"
_OUTPUTS_TO_FILL_A_VECTOR = 4  # of one group; with fewer, the vectors of a depthwise filter lie across the groups


def weight_gradient(x: Tensor, dy: Tensor, window: Window, formula: Formula, sums: ScalarType) -> Product:
    """`x` and `dy` are [N, *S, groups, channels of one]. `formula` is on [groups, O / groups, *kernel, C / groups]."""
    group, channel = window.rank + 1, window.rank + 2
    (groups, outputs), channels = dy.shape[-2:], x.shape[-1]
    kernel, pixels = range(2, channel), range(group)
    if channels == 1 and outputs < _OUTPUTS_TO_FILL_A_VECTOR:
        lhs = TapsLhs(View.of(x, **window.named_axes, col=[group]), window)
        lines = View.of(dy, **window.named_axes, col=[group], batch=[channel])
        extents = outputs, window.taps, groups, View.of(dy, depth=pixels).size("depth")
        epilogue = formula.along(batch=[1], row=kernel, col=[0])
        return DepthwiseGradient(_OP, *extents, lhs, StridedRhs(lines), epilogue, sums, window)
    lhs = TapsLhs(View.of(x, **window.named_axes, batch=[group], channel=[channel]), window)
    rhs = View.of(dy, batch=[group], depth=pixels, col=[channel])
    epilogue = formula.along(
        batch=[0], row=[*kernel, channel] if lhs.has_channels_last else [channel, *kernel], col=[1]
    )
    return Gemm(_OP, groups, window.taps * channels, outputs, rhs.size("depth"), lhs, StridedRhs(rhs), epilogue, sums)
