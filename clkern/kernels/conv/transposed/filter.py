"""The taps of some phases, as the filter of a dense convolution."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from clkern.device import Device
from clkern.dtypes import INT32, INT64, ScalarType
from clkern.kernels.base import WIDTHS
from clkern.kernels.conv.filter import Filter
from clkern.kernels.launch import Launch, Param, Pointer, sizes
from clkern.kernels.pack.storage import storage_params
from clkern.kernels.stream import Stream, StreamProblem
from clkern.kernels.view import View


@dataclass(frozen=True)
class PhaseFilter(Filter):
    """It is packed on every call. `given` is [*groups, *columns, *kernel, panels, channels in a panel]."""

    start: int  # the element of the array that `given` starts at
    group_axes: int

    @property
    def matrices(self) -> None:
        return None

    @property
    def readable(self) -> Filter:
        return Filter(self.storage, self.layout, is_packed=True)

    def spread(self) -> PhaseFilter:
        return replace(self, layout=self.layout._replace(panels=None))

    def prologue(self, device: Device) -> list[Launch]:
        packer = _PackPhases(self)
        return packer.lower(Stream.default(packer, device), device)


@dataclass(frozen=True)
class _PackPhases(StreamProblem):
    family = "pack"

    filter: PhaseFilter

    @property
    def grid(self) -> tuple[int, int]:
        layout = self.filter.layout
        if layout.panels:
            return layout.groups * layout.channels, layout.panels.columns
        return layout.channels, layout.outputs

    @property
    def accumulator(self) -> ScalarType:
        return self.filter.layout.type.computed

    @property
    def kind(self) -> Mapping[str, str | int | bool]:
        return {"from": "phases", "format": self.filter.layout.type.name}

    def widths(self, device: Device) -> Sequence[int]:
        panels = self.filter.layout.panels
        if not panels:
            return super().widths(device)
        # The taps' lines fall in one cache set, so a line must be written whole before the next tap's.
        return (min(panels.panel, WIDTHS[-1]) if device.is_cpu and device.has_wide_vectors else panels.lanes,)

    def lower(self, stream: Stream, device: Device) -> list[Launch]:
        given, layout, panels = self.filter.given, self.filter.layout, self.filter.layout.panels
        names = "dhw"[-len(layout.kernel) :]
        first_column, first_tap = self.filter.group_axes if panels else 0, given.ndim - 2 - len(names)
        source = View.of(
            given,
            batch=range(first_column),
            col=range(first_column, first_tap),
            channel=range(given.ndim - 2, given.ndim),
        )
        target: list[Param] = [Pointer("w", self.filter.storage, writes=True)]
        params = [
            *source.params(),
            *(storage_params(self.filter.storage, panels, writes=True) if panels else target),
            *sizes(INT64, start=self.filter.start),
            *sizes(INT64, **{f"step_{name}": given.strides[axis] for axis, name in enumerate(names, first_tap)}),
            *sizes(INT32, **{f"taps_{name}": taps for name, taps in zip(names, layout.kernel, strict=True)}),
            *sizes(INT32, N=source.size("col"), channels=layout.channels),
        ]
        arguments = {
            "source": source.accessor,
            "v": layout.type.vector(stream.width),
            "names": names,
            "p": panels and panels.panels,
        }
        return [stream.launch(self.grid, "conv/pack_phases", f"pack_phases_{layout.type.tag}", arguments, params)]
