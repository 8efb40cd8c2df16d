"""A layer as a product: a batch for each group, a row for each pixel, a column for each output channel."""

from __future__ import annotations

import math
from dataclasses import replace

from clkern.kernels.conv.filter import as_matrices
from clkern.kernels.conv.im2col import Im2colLhs
from clkern.kernels.conv.layer import Layer
from clkern.kernels.gemm.gemm import Gemm
from clkern.kernels.gemm.lhs import Lhs, StridedLhs
from clkern.kernels.gemm.rhs import PackedRhs, Rhs, StridedRhs
from clkern.kernels.view import View

_PIXELS_TO_STAND_ALONE = 128  # an image so large is worth its own pass over the filter


def as_product(layer: Layer) -> Gemm:
    rank, pixels = layer.window.rank, math.prod(layer.window.out)
    depth = layer.window.taps * layer.channels
    batch, rows = [rank + 1], [*range(rank + 1)]
    view = layer.input
    # With channels first, an image's pixels are adjacent rows only if each image is a product of its own.
    if layer.groups == 1 and layer.x.strides[rank] == 1 and pixels >= _PIXELS_TO_STAND_ALONE:
        batch, rows = [0], rows[1:]
        view = View.of(layer.x, **{**dict(view.axes), "image": (), "batch": batch})
    lhs: Lhs = Im2colLhs(view, layer.window)
    if layer.window.is_pointwise:
        steps = (step * axis.stride for step, axis in zip(layer.x.strides[1:], layer.window.axes, strict=False))
        seen = replace(layer.window.cut(layer.x), strides=(layer.x.strides[0], *steps, *layer.x.strides[-2:]))
        lhs = StridedLhs(View.of(seen, batch=batch, row=rows, depth=[rank + 2]))
    epilogue = layer.formula.along(batch=batch, row=rows, col=[rank + 2])
    extents = epilogue.sinks[0].size("batch"), epilogue.sinks[0].size("row"), layer.columns, depth
    return Gemm("conv", *extents, lhs, _rhs(layer), epilogue, layer.accumulator)


def _rhs(layer: Layer) -> Rhs:
    """A plain filter is read where it lies if its K is one run there, and else is packed first."""
    given, layout = layer.filter.given, layer.filter.layout
    assert layout.panels
    if not layer.filter.is_packed and (view := as_matrices(given, "w", "col")).accessor.is_unit("depth"):
        return StridedRhs(view)
    return PackedRhs(layer.filter.storage, layout.panels)
