"""A filter, and the layout that the kernels read it in.

dense or grouped    the panels of clkern/formats/panels.py: a batch for each group, and K as [*kernel, C / groups]
depthwise           a plain array [*kernel, C / groups, O]; a call on narrow groups spreads its filter to this too
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from clkern.device import Device
from clkern.dtypes import ScalarType
from clkern.expr.inference import convert
from clkern.expr.nodes import Input
from clkern.formats.panels import QUAD, PackedLayout
from clkern.formats.table import FORMATS
from clkern.kernels.elementwise import Elementwise
from clkern.kernels.fusion import Formula
from clkern.kernels.launch import Launch, workspace
from clkern.kernels.pack.floats import PackFloats
from clkern.kernels.stream import Stream, StreamProblem
from clkern.kernels.view import View
from clkern.layout import Shape, Tensor, contiguous_strides

_LEAST_PRODUCT_COLUMNS = 8  # a one-channel group with so many outputs fills a GEMM's vectors, so it is not depthwise


class FilterLayout(NamedTuple):
    type: ScalarType
    outputs: int
    kernel: Shape
    channels: int  # in one group
    groups: int
    panels: PackedLayout | None  # None for a depthwise filter

    def __repr__(self) -> str:
        return f"packed {self.type} filter {(self.outputs, self.channels, *self.kernel)} in {self.groups} group(s)"

    @staticmethod
    def for_device(device: Device, scalar: ScalarType, shape: Shape, groups: int) -> FilterLayout:
        """`shape` is [O, *kernel, C / groups]."""
        outputs, kernel, channels = shape[0], shape[1:-1], shape[-1]
        depthwise = FilterLayout(scalar, outputs, kernel, channels, groups, None)
        return depthwise if channels == 1 and outputs < groups * _LEAST_PRODUCT_COLUMNS else depthwise.in_panels(device)

    def in_panels(self, device: Device) -> FilterLayout:
        shape = self.outputs // self.groups, math.prod(self.kernel) * self.channels
        return self._replace(panels=PackedLayout.for_device(device, FORMATS[self.type.name], *shape, batch=self.groups))

    @property
    def storage(self) -> Tensor:
        if self.panels:
            return self.panels.storage("storage")
        return Tensor.contiguous("storage", self.type, (*self.kernel, self.channels, self.outputs))

    def split(self, taps: Tensor) -> Tensor:
        """Plain `taps[O, *kernel, C / groups]`, with an axis for the groups in front."""
        return taps.split(0, self.groups, self.outputs // self.groups)

    def packer(self, taps: Tensor, storage: Tensor) -> StreamProblem:
        """Fills `storage` from the plain `taps`, which are `split`."""
        if self.panels:
            return PackFloats("pack_filter", as_matrices(taps, "latent", "n"), storage, self.panels)
        outputs_last = taps.transposed([*range(2, taps.ndim), 0, 1])
        root, target = convert(Input(taps.name, taps.type), self.type), storage.split(storage.ndim - 1, *taps.shape[:2])
        return Elementwise("pack_filter", (Formula((root,), (outputs_last,), (target,)),))


@dataclass(frozen=True)
class Filter:
    """The filter of one call. A schedule that needs a plain one packed puts `prologue` before its own launch."""

    given: Tensor  # a PackedFilter's storage, or a plain array as [groups, O / groups, *kernel, C / groups]
    layout: FilterLayout
    is_packed: bool

    @property
    def kind(self) -> str:
        return f"{'packed' if self.is_packed else 'plain'} {self.layout.type}"

    @property
    def storage(self) -> Tensor:
        wanted = self.layout.storage
        return self.given if self.is_packed else workspace("filter", wanted.type, *wanted.shape)

    @property
    def matrices(self) -> View | None:
        """A plain filter as a matrix for each group, if its K is one run in memory. Else a product needs it packed."""
        view = None if self.is_packed else as_matrices(self.given, "w", "col")
        return view if view and view.accessor.is_unit("depth") else None

    @property
    def readable(self) -> Filter:
        """A filter whose `in_memory` shows the taps: this one, or else what its prologue packs."""
        return self

    @property
    def in_memory(self) -> Tensor:
        """The taps where they lie, packed or not, as [groups, panels, outputs of a panel, *kernel, C / groups]."""
        layout, panels = self.layout, self.layout.panels
        if not self.is_packed:
            return self.given.with_axis(1)
        if not panels:
            return layout.split(self.given.transposed([self.given.ndim - 1, *range(self.given.ndim - 1)])).with_axis(1)
        count, length = panels.columns // panels.panel, panels.quads * QUAD * panels.panel
        depth = (*layout.kernel, layout.channels)
        strides = count * length, length, 1, *(step * panels.panel for step in contiguous_strides(depth))
        return Tensor(
            self.given.name, layout.type, (layout.groups, count, min(panels.n, panels.panel), *depth), strides
        )

    def spread(self) -> Filter:
        """This filter, to be repacked in the depthwise layout. A group must fit one panel."""
        taps = self.in_memory
        return Filter(taps.transposed([0, *range(2, taps.ndim)]), self.layout._replace(panels=None), is_packed=False)

    def prologue(self, device: Device) -> list[Launch]:
        if self.is_packed:
            return []
        packer = self.layout.packer(self.given, self.storage)
        return packer.lower(Stream.default(packer, device), device)


def as_matrices(taps: Tensor, name: str, column_axis: str) -> View:
    """Plain `taps`, which are split, as a matrix for each group."""
    return View.of(taps, name, **{"batch": [0], column_axis: [1], "depth": range(2, taps.ndim)})
