"""Which cells of the input each output sees. templates/conv/window.mako is its C form."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from clkern.dtypes import INT32, UINT32, index_type
from clkern.kernels.launch import Constant, Param, sizes
from clkern.kernels.view import View
from clkern.layout import Shape, Tensor, odd

MOST_LANES = 16  # a vector may compute the addresses of so many outputs past the last, without reading them


class Axis(NamedTuple):
    """The filter along one spatial axis. It is known at compile time."""

    name: str  # "d", "h" or "w"
    taps: int
    stride: int
    dilation: int

    @property
    def reach(self) -> int:
        """How many cells lie from the first tap to the last."""
        return (self.taps - 1) * self.dilation + 1


class OpenAxis(NamedTuple):
    """An Axis whose taps are passed at run time. It has the names of those parameters in place of numbers."""

    name: str
    taps: str
    stride: int
    dilation: int
    reach: str


@dataclass(frozen=True)
class Window:
    axes: tuple[Axis, ...]
    size: Shape  # of the input
    before: Shape  # the padding in front, or minus the cells that are skipped; what lies behind follows from `out`
    out: Shape

    @property
    def rank(self) -> int:
        return len(self.axes)

    @property
    def taps(self) -> int:
        return math.prod(axis.taps for axis in self.axes)

    @property
    def covered(self) -> Shape:
        """How many cells along each axis the outputs span, padding included."""
        return tuple((out - 1) * axis.stride + axis.reach for axis, out in zip(self.axes, self.out, strict=True))

    @property
    def is_pointwise(self) -> bool:
        """Whether each output sees one cell, and none of those is padding."""
        is_inside = all(covered <= size for covered, size in zip(self.covered, self.size, strict=True))
        return self.taps == 1 and is_inside and not any(self.before)

    @property
    def named_axes(self) -> dict[str, list[int]]:
        """The image and spatial axes of a tensor, as `View.of` takes them."""
        return {"image": [0], **{axis.name: [position] for position, axis in enumerate(self.axes, 1)}}

    @property
    def kind(self) -> str:
        parts = (("", "taps"), (" stride ", "stride"), (" dilation ", "dilation"))
        return "".join(label + "x".join(str(getattr(axis, part)) for axis in self.axes) for label, part in parts)

    def without_unseen_cells(self) -> Window:
        """This window with the input cut off after the last cell that any output sees."""
        seen = (max(0, covered - before) for covered, before in zip(self.covered, self.before, strict=True))
        return replace(self, size=tuple(map(min, self.size, seen)))

    def off_tile(self) -> Window:
        return replace(self, out=tuple(map(odd, self.out)))

    def cut(self, tensor: Tensor) -> Tensor:
        """`tensor`, which is at least as large as the output, cut to it."""
        return replace(tensor, shape=(tensor.shape[0], *self.out, *tensor.shape[1 + self.rank :]))

    def params(self, x: View) -> list[Param]:
        """The input and its geometry."""
        low, high = x.tensor.span
        places = zip(self.axes, self.before, self.covered, x.tensor.strides[1:], strict=False)
        padded = sum((abs(before) + covered + MOST_LANES * a.stride) * abs(step) for a, before, covered, step in places)
        index = index_type(high - low + padded, x.tensor.size)
        params = [replace(param, type=index) if isinstance(param, Constant) else param for param in x.params()]
        for axis, size, before in zip(self.axes, self.size, self.before, strict=True):
            params += sizes(INT32, **{f"size_{axis.name}": size, f"before_{axis.name}": before})
        return params

    @property
    def open_axes(self) -> tuple[OpenAxis, ...]:
        return tuple(OpenAxis(a.name, f"taps_{a.name}", a.stride, a.dilation, f"reach_{a.name}") for a in self.axes)

    def tap_params(self) -> list[Param]:
        """The parameters that `open_axes` name."""
        reaches = sizes(INT32, **{f"reach_{axis.name}": axis.reach for axis in self.axes})
        return [*divisors(**{f"taps_{axis.name}": axis.taps for axis in self.axes}), *reaches]

    def output_divisors(self) -> list[Param]:
        return divisors(**{f"outputs_{axis.name}": out for axis, out in zip(self.axes, self.out, strict=True)})


def divisors(**values: int) -> list[Param]:
    """Each value, with the multiplier and shift that divide any non-negative int by it."""
    params: list[Param] = []
    for name, value in values.items():
        shift = (max(1, value) - 1).bit_length()
        multiplier = -(-(1 << 31 + shift) // max(1, value))
        params += sizes(INT32, **{name: value}) + sizes(UINT32, **{f"{name}_magic": multiplier, f"{name}_shift": shift})
    return params
