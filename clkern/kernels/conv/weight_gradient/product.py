"""The gradient as a product: a batch for each group, a row for each tap of each channel, a column for each output."""

from __future__ import annotations

from clkern.kernels.conv.weight_gradient.depthwise import DepthwiseGradient
from clkern.kernels.conv.weight_gradient.operands import OP, Operands
from clkern.kernels.conv.weight_gradient.taps import TapsLhs
from clkern.kernels.gemm.gemm import Gemm
from clkern.kernels.gemm.problem import Product
from clkern.kernels.gemm.rhs import StridedRhs
from clkern.kernels.view import View

_OUTPUTS_TO_FILL_A_VECTOR = 4  # of one group; with fewer, the vectors of a depthwise filter lie across the groups


def as_product(problem: Operands) -> Product:
    x, dy, window, formula = problem.x, problem.dy, problem.window, problem.formula
    group, channel = window.rank + 1, window.rank + 2
    kernel, pixels = range(2, channel), range(group)
    if problem.channels == 1 and problem.outputs < _OUTPUTS_TO_FILL_A_VECTOR:
        lhs = TapsLhs(View.of(x, **window.named_axes, col=[group]), window)
        lines = View.of(dy, **window.named_axes, col=[group], batch=[channel])
        extents = problem.outputs, window.taps, problem.groups, View.of(dy, depth=pixels).size("depth")
        epilogue = formula.along(batch=[1], row=kernel, col=[0])
        return DepthwiseGradient(OP, *extents, lhs, StridedRhs(lines), epilogue, problem.sums, window)
    lhs, rhs = TapsLhs(problem.view(x), window), View.of(dy, batch=[group], depth=pixels, col=[channel])
    rows = [*kernel, channel] if lhs.has_channels_last else [channel, *kernel]
    extents = problem.groups, window.taps * problem.channels, problem.outputs, rhs.size("depth")
    return Gemm(OP, *extents, lhs, StridedRhs(rhs), formula.along(batch=[0], row=rows, col=[1]), problem.sums)
