"""GPTQ's act-order (`g_idx`). Packing keeps each group's elements together, so a product permutes x to match."""

from __future__ import annotations

from dataclasses import dataclass, replace

from clkern.device import Device
from clkern.dtypes import INT32
from clkern.formats.panels import PackedLayout
from clkern.kernels.faults import fault_flag
from clkern.kernels.launch import Launch, sizes, workspace
from clkern.kernels.pack.storage import storage_params
from clkern.kernels.stream import Stream
from clkern.kernels.view import View
from clkern.layout import Tensor

_CPU_ELEMENTS_PER_ITEM = 16384


def sort_by_group(g_idx: View, storage: Tensor, layout: PackedLayout, stream: Stream) -> Launch:
    extents = sizes(INT32, length=layout.k, group_size=layout.group_size or 0)
    params = [*g_idx.params(), *storage_params(storage, layout, writes=True), *extents]
    params.append(fault_flag("uneven_groups", "g_idx has uneven groups; each but the last needs group_size elements"))
    stream = replace(stream, width=1, vectors=1)
    return stream.launch((1, layout.groups), "pack/act_order/sort", "sort_by_group", {"g_idx": g_idx.accessor}, params)


def list_groups(g_idx: View, storage: Tensor, layout: PackedLayout, stream: Stream) -> Launch:
    group_size = sizes(INT32, group_size=layout.group_size or 0)
    params = [*g_idx.params(writes=True), *storage_params(storage, layout), *group_size]
    stream = replace(stream, width=1)
    return stream.launch((1, layout.k), "pack/act_order/groups", "list_groups", {"g_idx": g_idx.accessor}, params)


@dataclass(frozen=True)
class Reordering:
    """Copies `x`, which is seen along row and depth, to `rows` in the order of a weight's k."""

    x: View
    storage: Tensor
    layout: PackedLayout
    widens: bool  # a CPU reads float32 rows in place, and a matrix unit needs 16-bit ones as they are

    @property
    def rows(self) -> View:
        scalar = self.x.type.computed if self.widens else self.x.type
        return View.of(workspace("ordered", scalar, *self._grid), self.x.name, row=[0], depth=[1])

    def launches(self, device: Device) -> list[Launch]:
        ordered = replace(self.rows, name="ordered")
        stream = Stream.of_width(1, device, _CPU_ELEMENTS_PER_ITEM)
        arguments = {"x": self.x.accessor, "ordered": ordered.accessor}
        params = [*self.x.params(), *storage_params(self.storage, self.layout), *ordered.params(writes=True)]
        return [stream.launch(self._grid, "pack/act_order/rows", f"reorder_{self.x.type.tag}", arguments, params)]

    @property
    def _grid(self) -> tuple[int, int]:
        return self.x.size("row"), self.x.size("depth")
