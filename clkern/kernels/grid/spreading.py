"""The gradient of the image. Any number of points may reach one cell, and they are added in a fixed order."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from clkern.device import Device
from clkern.dtypes import INT32, ScalarType
from clkern.expr.inference import convert
from clkern.expr.nodes import Apply, Input, Literal
from clkern.kernels.base import WIDTHS, Problem, Schedule, ScheduleKind, option
from clkern.kernels.conv.delegated import DelegatingProblem
from clkern.kernels.elementwise import Elementwise, copying, for_summing
from clkern.kernels.fusion import Formula
from clkern.kernels.grid.sampling import Sampler
from clkern.kernels.indexing.places import Places
from clkern.kernels.indexing.put import Put
from clkern.kernels.launch import Launch, sizes, workspace
from clkern.kernels.stream import Stream
from clkern.kernels.view import View
from clkern.layout import Tensor, ceil_div

_BLOCKS = (1, 2, 4, 8)


@dataclass(frozen=True)
class ImageGradient(DelegatingProblem):
    """A GPU lists each tap's cell and weight, and adds the gradients there as `put_along_axis` does."""

    family = "grid_image_gradient"

    sampler: Sampler
    dy: Tensor
    dx: Tensor

    @property
    def sums(self) -> Tensor:
        return for_summing(self.dx, self.accumulator)

    @property
    def kind(self) -> Mapping[str, str | int | bool]:
        return {**self.sampler.kind, "dx": self.dx.type.name}

    @property
    def sizes(self) -> Mapping[str, int]:
        return {"images": self.dy.shape[0], "points": self.sampler.points, "channels": self.dy.shape[-1]}

    @property
    def accumulator(self) -> ScalarType:
        return self.sampler.sums

    def precision(self, schedule: Schedule[Any]) -> dict[str, Any]:
        return Problem.precision(self, schedule)

    def schedules(self, device: Device) -> Sequence[ScheduleKind]:
        return (Planes,) if device.is_cpu else super().schedules(device)

    @cached_property
    def delegate(self) -> Put:
        """Its indices are [taps, N, *P, C]."""
        shape, sums = (self.sampler.taps, *self.dy.shape), self.sums
        cells, weights = (table.broadcast(shape) for table in self._tables)
        strides = (0, sums.strides[0], *[0] * self.sampler.rank, sums.strides[-1], *sums.strides[1:-1])
        places = Places(replace(sums, shape=(*shape, *self.sampler.size), strides=strides), cells)
        factors = convert(Input(self.dy.name, self.dy.type), sums.type), Input(weights.name, sums.type)
        terms = Formula((Apply("*", factors, sums.type),), (self.dy.broadcast(shape), weights))
        return Put(places, terms, (0, *range(2, len(shape) - 1)), "sum", checked=False)

    @property
    def _tables(self) -> tuple[Tensor, Tensor]:
        shape = self.sampler.taps, *self.dy.shape[:-1], 1
        return workspace("cells", INT32, *shape), workspace("weights", self.accumulator, *shape)

    def lower(self, schedule: Schedule[Any], device: Device) -> list[Launch]:
        axes = {"tap": [0], "image": [1], "point": range(2, self.dy.ndim)}
        cells, weights = (View.of(table, f"table{n}", **axes) for n, table in enumerate(self._tables))
        plane = Tensor.contiguous("plane", self.accumulator, (1, *self.sampler.size, 1))
        params = *cells.params(writes=True), *weights.params(writes=True), *sizes(INT32, outside=plane.size)
        tables = {"cell_table": cells.accessor, "weight_table": weights.accessor}
        listing = self.sampler.launch(Stream.of_width(1, device), self.dy.shape[0], "list", plane, *params, **tables)
        return self.around([listing, *super().lower(schedule, device)], device)

    def around(self, adding: list[Launch], device: Device) -> list[Launch]:
        """All the launches, given those that add into `sums`."""
        zeroing = Elementwise("zero", (Formula((Literal("0", self.accumulator),), (), (self.sums,)),))
        return [*zeroing.untuned(device), *adding, *copying(self.sums, self.dx, device)]


@dataclass(frozen=True)
class Planes(Schedule[ImageGradient]):
    """A work-item owns `block` channels of one image, and goes through all the points in order."""

    name = "planes"

    width: int = option(*WIDTHS)
    block: int = option(*_BLOCKS)

    @classmethod
    def default(cls, problem: ImageGradient, device: Device) -> Planes:
        images, _, channels = problem.sizes.values()
        fitting = (n for n in _BLOCKS if n == 1 or images * ceil_div(channels, n) >= device.compute_units)
        return cls(device.lanes(problem.accumulator), max(fitting))

    @classmethod
    def candidates(cls, problem: ImageGradient, device: Device) -> Iterable[Planes]:
        return cls.default(problem, device).varied(block=_BLOCKS)

    def why_not(self, problem: ImageGradient, device: Device) -> str | None:
        limit = device.lanes(problem.accumulator)
        return f"width is {self.width}; the limit is {limit}" if self.width > limit else None

    def lower(self, problem: ImageGradient, device: Device) -> list[Launch]:
        sampler, (images, points, channels) = problem.sampler, problem.sizes.values()
        dx, dy = sampler.planes(problem.sums, "dx"), View.of(problem.dy, "dy", **sampler.axes)
        blocks, whole_rows = ceil_div(channels, self.block), Stream(self.width, ceil_div(points, self.width) or 1, 1)
        params = *dx.params(writes=True), *dy.params(), *sizes(INT32, blocks=blocks, block=self.block)
        arguments = {"dx": dx.accessor, "dy": dy.accessor}
        adding = sampler.launch(whole_rows, images * blocks, "spread", problem.sums, *params, **arguments)
        return problem.around([adding], device)
