"""A convolution as a product: a batch for each group, a row for each pixel, a column for each output channel."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from clkern.device import Device
from clkern.kernels.base import Schedule, heuristics
from clkern.kernels.conv.filter import as_matrices
from clkern.kernels.conv.im2col import Im2colLhs
from clkern.kernels.conv.layer import Layer
from clkern.kernels.conv.winograd.base import Winograd
from clkern.kernels.conv.winograd.lines import Lines
from clkern.kernels.conv.winograd.squares import Squares
from clkern.kernels.gemm.gemm import Gemm
from clkern.kernels.gemm.lhs import Lhs, StridedLhs
from clkern.kernels.gemm.rhs import PackedRhs, Rhs, StridedRhs
from clkern.kernels.launch import Launch
from clkern.kernels.view import View

_WINOGRADS: tuple[type[Winograd], ...] = (Squares, Lines)
_PIXELS_TO_STAND_ALONE = 128  # an image so large is worth its own pass over the filter


@dataclass(frozen=True)
class Convolution(Gemm):
    family = "conv"

    layer: Layer

    @staticmethod
    def of(layer: Layer) -> Convolution:
        rank, pixels = layer.window.rank, math.prod(layer.window.out)
        depth = layer.window.taps * layer.channels
        rhs = _rhs(layer)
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
        return Convolution("conv", *extents, lhs, rhs, epilogue, layer.accumulator, layer=layer)

    def schedules(self, device: Device) -> Sequence[type[Schedule[Any]]]:
        kinds = [kind for kind in _WINOGRADS if kind.applies(self.layer, device)]
        ranked = sorted((kind.default(self, device) for kind in kinds), key=lambda best: best.time(self.layer, device))
        paying = [type(best) for best in ranked if best.pays(self.layer, device)]
        return (*paying, *super().schedules(device), *(kind for kind in kinds if kind not in paying))

    @property
    def kind(self) -> Mapping[str, str | int | bool]:
        return {**super().kind, "filter": self.layer.filter.kind, "window": self.layer.window.kind}

    def off_tile(self) -> Convolution:
        return Convolution.of(self.layer.off_tile())

    def reference(self, device: Device) -> Schedule[Any]:
        return next(schedule for schedule in heuristics(self, device) if not isinstance(schedule, Winograd))

    def precision(self, schedule: Schedule[Any]) -> dict[str, Any]:
        precision = super().precision(schedule)
        if isinstance(schedule, Winograd):
            precision["rounding"] = f"Winograd {schedule.method(self.layer)}: it rounds differently from a direct sum"
        return precision

    def launches(self, device: Device, *args: Any, **kwargs: Any) -> list[Launch]:
        packing = self.layer.filter.prologue(device) if isinstance(self.rhs, PackedRhs) else []
        return [*packing, *super().launches(device, *args, **kwargs)]


def _rhs(layer: Layer) -> Rhs:
    """A plain filter is read where it lies if its K is one run there, and else is packed first."""
    given, layout = layer.filter.given, layer.filter.layout
    assert layout.panels
    if not layer.filter.is_packed and (view := as_matrices(given, "w", "col")).accessor.is_unit("depth"):
        return StridedRhs(view)
    return PackedRhs(layer.filter.storage, layout.panels)
