"""A layer as an implicit GEMM: a batch for each group, a row for each pixel, a column for each output channel."""

from __future__ import annotations

import math
from dataclasses import replace

from clkern.kernels.conv.im2col import Im2colLhs
from clkern.kernels.conv.layer import Layer
from clkern.kernels.gemm.gemm import Gemm
from clkern.kernels.gemm.lhs import Lhs, StridedLhs
from clkern.kernels.gemm.rhs import PackedRhs, Rhs, StridedRhs
from clkern.kernels.view import View

PIXELS_TO_STAND_ALONE = 128  # an image with so many output pixels is worth its own pass over the filter


def as_product(layer: Layer) -> Gemm:
    rank, pixels = layer.window.rank, math.prod(layer.window.out)
    depth = layer.window.taps * layer.channels
    batch, rows = [*layer.group_axes], [*range(rank + 1)]
    view = layer.input
    # With NCHW, an image's pixels are adjacent rows only if each image is a product of its own.
    if layer.groups == 1 and layer.x.strides[rank] == 1 and pixels >= PIXELS_TO_STAND_ALONE:
        batch, rows = [0], rows[1:]
        view = View.of(layer.x, "x", **{**dict(view.axes), "image": (), "batch": batch})
    lhs: Lhs = Im2colLhs(view, layer.window, layer.bakes_taps)
    if layer.window.is_pointwise and layer.bakes_taps:
        steps = (step * axis.stride for step, axis in zip(layer.x.strides[1:], layer.window.axes, strict=False))
        seen = replace(layer.window.cut(layer.x), strides=(layer.x.strides[0], *steps, *layer.x.strides[1 + rank :]))
        lhs = StridedLhs(View.of(seen, batch=batch, row=rows, depth=[seen.ndim - 1]))
    epilogue = layer.formula.along(batch=batch, row=rows, col=layer.column_axes)
    extents = epilogue.sinks[0].size("batch"), epilogue.sinks[0].size("row"), layer.columns, depth
    return Gemm("conv", *extents, lhs, _rhs(layer), epilogue, layer.accumulator)


def _rhs(layer: Layer) -> Rhs:
    if matrices := layer.filter.matrices:
        return StridedRhs(matrices)
    assert layer.filter.layout.panels
    return PackedRhs(layer.filter.storage, layer.filter.layout.panels)
