"""Packs a float weight into panels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from clkern.device import Device
from clkern.dtypes import INT32, ScalarType
from clkern.expr.inference import convert
from clkern.expr.nodes import Input
from clkern.formats.panels import QUAD, PackedLayout
from clkern.kernels.fusion import Formula
from clkern.kernels.launch import Constant, Launch, sizes
from clkern.kernels.pack.storage import storage_params
from clkern.kernels.stream import Stream, StreamProblem
from clkern.kernels.view import View
from clkern.layout import Tensor, memory_order


@dataclass(frozen=True)
class PackFloats(StreamProblem):
    family = "pack"

    op: str
    latent: View  # named "latent", and seen along batch, n and depth
    storage: Tensor
    layout: PackedLayout

    @property
    def grid(self) -> tuple[int, int]:
        return self.layout.batch * self.layout.columns // self.layout.lanes, QUAD * self.layout.quads

    @property
    def accumulator(self) -> ScalarType:
        return self.latent.type.computed

    @property
    def kind(self) -> Mapping[str, str | int | bool]:
        return {"from": self.latent.type.name, "format": self.layout.format.name}

    def widths(self, device: Device) -> Sequence[int]:
        return (self.layout.lanes,)

    def lower(self, stream: Stream, device: Device) -> list[Launch]:
        panels = self.layout.panels
        cast = Formula((convert(Input("y", self.latent.type), panels.stored),)).along().code
        latent, place = self._in_memory_order()
        arguments = {"p": panels, "latent": latent.accessor, "place": place.accessor, "fusion": cast}
        params = [
            *latent.params(),
            *(param for param in place.params() if isinstance(param, Constant)),
            *storage_params(self.storage, self.layout, writes=True),
            *sizes(INT32, N=self.layout.n, length=self.layout.k),
        ]
        name = f"{self.op}_{self.latent.type.tag}_{panels.format.tag}"
        return [stream.launch(self.grid, "pack/floats", name, arguments, params)]

    def _in_memory_order(self) -> tuple[View, View]:
        """`latent` with its depth in the order of its memory, and a view whose offset along that is k."""
        tensor, axes = self.latent.tensor, dict(self.latent.axes)
        order = memory_order(tensor, axes["depth"])
        numbered = Tensor.contiguous("place", INT32, tuple(tensor.shape[axis] for axis in axes["depth"]))
        place = View.of(numbered, depth=[axes["depth"].index(axis) for axis in order])
        return View.of(tensor, self.latent.name, **{**axes, "depth": order}), place
