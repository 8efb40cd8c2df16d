"""The kernels that read an image at the taps of each point: the samples, and the gradient of the points."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from clkern.device import Device
from clkern.dtypes import INT32, ScalarType, index_type
from clkern.kernels.base import Schedule
from clkern.kernels.fusion import Formula
from clkern.kernels.launch import Launch, Param, sizes
from clkern.kernels.stream import Stream, StreamProblem
from clkern.kernels.view import Accessor, View
from clkern.layout import Tensor, ceil_div

TAPS = {"nearest": 1, "linear": 2, "cubic": 4}  # along each axis
PADDINGS = ("zeros", "border", "reflection")
_BLOCK = 16  # the most channels that share the work of finding a point's taps
_CPU_TAPS = 1024  # that a work-item keeps, in the first cache


class SamplerCode(NamedTuple):
    """The compile-time part of a Sampler."""

    grid: Accessor
    is_interleaved: bool  # whether it holds pairs of coordinates with no gaps
    axes: str  # from the slowest to the fastest
    mode: str
    padding: str
    align_corners: bool
    side: int  # taps along one axis
    taps: int
    offsets: ScalarType


@dataclass(frozen=True)
class Sampler:
    """Finds the taps of each point. templates/grid/taps.mako is its C form."""

    grid: Tensor  # [N, *P, rank], with the coordinates from the last axis to the first
    size: tuple[int, ...]  # of the image
    mode: str
    padding: str
    align_corners: bool
    sums: ScalarType

    @property
    def rank(self) -> int:
        return len(self.size)

    @property
    def taps(self) -> int:
        return int(TAPS[self.mode] ** self.rank)

    @property
    def axes(self) -> dict[str, Sequence[int]]:
        """Of the samples. The grid has its coordinates in place of the channels."""
        return {"image": [0], "point": range(1, self.rank + 1), "channel": [self.rank + 1]}

    @property
    def points(self) -> int:
        return self.grid.extent(self.axes["point"])

    @property
    def kind(self) -> dict[str, str | int | bool]:
        return {"mode": self.mode, "rank": self.rank}

    def launch(
        self, stream: Stream, rows: int, template: str, image: Tensor, *params: Param, **arguments: Any
    ) -> Launch:
        """Its vectors lie along the points. A tap's offset is by the strides of `image`, which is [N, *S, C]."""
        names, (low, high) = "dhw"[-self.rank :], image.span
        grid, offsets = View.of(self.grid, "grid", **self.axes), index_type(high - low)
        is_interleaved = self.rank == 2 and bool(self.grid.strides[1:] == (2 * self.grid.shape[2], 2, 1))
        options = self.mode, self.padding, self.align_corners, TAPS[self.mode], self.taps
        code = SamplerCode(grid.accessor, is_interleaved, names, *options, offsets)
        own = [*grid.params(), *sizes(INT32, channels=image.shape[-1])]
        for name, (size, stride) in zip(names, image.dims[1:-1], strict=True):
            own += [*sizes(INT32, **{f"size_{name}": size}), *sizes(offsets, **{f"stride_{name}": stride})]
        arguments |= {"sampler": code, "v": self.sums.vector(stream.width)}
        label = f"grid_{template}_{self.mode}_{image.type.tag}"
        launch = stream.launch((rows, self.points), f"grid/{template}", label, arguments, [*params, *own])
        launch.private_bytes = (
            arguments.get("slots", 1) * self.taps * stream.width * (offsets.size + 2 * self.sums.size)
        )
        return launch

    def planes(self, image: Tensor, name: str) -> View:
        """`image` without the axes that the taps' offsets cover."""
        return View.of(image, name, image=[0], channel=[self.rank + 1])


@dataclass(frozen=True)
class GridSample(StreamProblem):
    family = "grid_sample"

    sampler: Sampler
    x: Tensor
    formula: Formula  # it is given the sample as `y`

    @property
    def blocks(self) -> int:
        return ceil_div(self.x.shape[-1], _BLOCK)

    @property
    def grid(self) -> tuple[int, int]:
        return self.x.shape[0] * self.blocks, self.sampler.points

    @property
    def kind(self) -> Mapping[str, str | int | bool]:
        return {**self.sampler.kind, "x": self.x.type.name}

    @property
    def accumulator(self) -> ScalarType:
        return self.sampler.sums

    def schedules(self, device: Device) -> Sequence[type[Schedule[Any]]]:
        return (Points,)

    def widths(self, device: Device) -> Sequence[int]:
        return super().widths(device) if device.is_cpu else (1,)

    def lower(self, stream: Stream, device: Device) -> list[Launch]:
        x, epilogue = self.sampler.planes(self.x, "x"), self.formula.along(**self.sampler.axes)
        block = ceil_div(self.x.shape[-1], max(1, self.blocks))
        params = *x.params(), *epilogue.params(), *sizes(INT32, blocks=self.blocks, block=block)
        arguments = {"x": x.accessor, "epilogue": epilogue.code, "slots": stream.vectors}
        return [self.sampler.launch(stream, self.grid[0], "sample", self.x, *params, **arguments)]


@dataclass(frozen=True)
class GridGradient(GridSample):
    """Its formula is given the gradient of a coordinate, which is a sum over all the channels."""

    family = "grid_gradient"

    dy: Tensor

    @property
    def blocks(self) -> int:
        return 1

    def lower(self, stream: Stream, device: Device) -> list[Launch]:
        x, epilogue = self.sampler.planes(self.x, "x"), self.formula.along(**self.sampler.axes)
        dy = View.of(self.dy, "dy", **self.sampler.axes)
        params = *x.params(), *dy.params(), *epilogue.params()
        arguments = {"x": x.accessor, "dy": dy.accessor, "epilogue": epilogue.code}
        return [self.sampler.launch(stream, self.grid[0], "slopes", self.x, *params, **arguments)]


@dataclass(frozen=True)
class Points(Stream):
    """A stream whose work-items take only as many vectors as they can keep the taps of."""

    @classmethod
    def default(cls, problem: Any, device: Device) -> Points:
        stream = Stream.default(problem, device)
        most = max(1, _CPU_TAPS // (stream.width * problem.sampler.taps))
        return cls(stream.width, min(stream.vectors, most), stream.local_size)
