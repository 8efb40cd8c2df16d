"""How a kernel addresses any strided tensor along its own few axes."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from clkern.ctext import grouped, modulo, plus, times
from clkern.dtypes import ScalarType, index_type
from clkern.expr.coordinates import is_coordinate
from clkern.kernels.launch import Param, Pointer, sizes
from clkern.layout import Tensor, merge_axes

_UNIT = 0  # stands in `Accessor.runs` for an axis whose only stride is 1
_SUM = re.compile(r"\w+( [+*] \w+)*")  # C text that needs no brackets as a term of a sum


class Lookup(NamedTuple):
    """Makes an axis indirect: `text` is the C that gives the tensor's coordinate, with {} for the kernel's."""

    axis: str
    text: str


@dataclass(frozen=True)
class Accessor:
    """The compile-time part of a View. It writes the C that reads and writes the tensor.

    A coordinate defaults to the C variable named as its axis; pass `row="row + 1"` for another.
    """

    name: str
    type: ScalarType
    runs: tuple[tuple[str, int], ...]  # each axis that moves the address, and how many strides it takes
    lookup: Lookup | None = field(default=None, kw_only=True)

    def is_unit(self, axis: str) -> bool:
        return dict(self.runs).get(axis) == _UNIT

    def is_broadcast(self, axis: str) -> bool:
        return axis not in dict(self.runs)

    def at(self, **coordinates: Any) -> str:
        """A pointer to one element."""
        return plus(self.name, *self._offsets(coordinates))

    def offset(self, axis: str, coordinate: object) -> str:
        """How many elements `coordinate` along `axis` moves the address: a term of a sum."""
        runs, coordinate = dict(self.runs).get(axis), self.looked_up(axis, coordinate)
        index = grouped(coordinate)
        if runs is None or index == "0":
            return "0"
        if runs == _UNIT:
            return str(coordinate) if _SUM.fullmatch(str(coordinate)) else index
        if runs == 1:
            return times(coordinate, self.stride(axis))
        terms = []
        for run in range(runs - 1, 0, -1):
            terms.append(f"{index} % {self.name}_{axis}_size{run} * {self.name}_{axis}_stride{run}")
            index += f" / {self.name}_{axis}_size{run}"
        return " + ".join([f"{index} * {self.name}_{axis}_stride", *reversed(terms)])

    def looked_up(self, axis: str, coordinate: object) -> object:
        return self.lookup.text.format(coordinate) if self.lookup and self.lookup.axis == axis else coordinate

    def read(self, width: int, axis: str, count: str | None = None, **coordinates: Any) -> str:
        """A vector along `axis`. With `count`, only that many lanes are read and the rest are unspecified."""
        vector = self.type.vector(width)
        if dict(self.runs).get(axis, 0) > 1 and width > 1:
            first = coordinates.get(axis, axis)
            lanes = (f"min({lane}, (int){grouped(count)} - 1)" if count else lane for lane in range(width))
            return vector.join(self.read(1, axis, **{**coordinates, axis: plus(first, n)}) for n in lanes)
        if self.is_broadcast(axis) and width > 1:
            return f"({vector})({self.read(1, axis, **coordinates)})"
        return self.read_at(self.at(**coordinates), width, axis, count if width > 1 else None)

    def read_from(self, base: str, width: int, axis: str, first: str, count: str | None = None) -> str:
        """A vector along any `axis`, whose start is at the pointer `base`. Lanes past `count` are zero."""
        if dict(self.runs).get(axis, 0) <= 1:
            return self.read_at(plus(base, self.offset(axis, first)), width, axis, count)
        pointers = (plus(base, self.offset(axis, plus(first, lane))) for lane in range(width))
        lanes = (self.read_at(p, 1, axis, count and plus(count, -lane)) for lane, p in enumerate(pointers))
        return self.type.vector(width).join(lanes)

    def read_at(self, pointer: str, width: int, axis: str, count: str | None = None) -> str:
        """A vector from `pointer` on, along an axis of one stride. Lanes past `count` are zero."""
        vector = self.type.vector(width)
        if self.is_unit(axis) or width == 1:
            return f"read_{vector.tag}({pointer}, {count})" if count else vector.load(pointer)
        return f"gather_{vector.tag}({pointer}, {self.stride(axis)}, {count or width})"

    def write(self, value: str, width: int, axis: str, count: str | None = None, **coordinates: Any) -> str:
        """Statements that store the vector `value` along `axis`; with `count`, only that many lanes."""
        vector, pointer = self.type.vector(width), self.at(**coordinates)
        if width == 1 or (self.is_unit(axis) and not count):
            return f"{vector.store(value, pointer)};"
        if self.is_unit(axis):
            return f"write_{vector.tag}({value}, {pointer}, {count});"
        if dict(self.runs).get(axis, 0) <= 1:
            return f"scatter_{vector.tag}({value}, {pointer}, {self.stride(axis)}, {count or width});"
        first, whole = coordinates.get(axis, axis), value if value.isidentifier() else f"({value})"
        if dict(self.runs)[axis] == 2:
            outer, size, inner = (f"{self.name}_{axis}_{part}" for part in ("stride", "size1", "stride1"))
            walk = f"{modulo(first, size)}, {size}, {inner}, {outer}"
            return f"scatter_runs_{vector.tag}({value}, {pointer}, {walk}, {count or width});"
        stores = (
            self.write(vector.lane(whole, lane), 1, axis, **{**coordinates, axis: plus(first, lane)})
            for lane in range(width)
        )
        return "\n".join(f"if ({count} > {lane}) {store}" if count else store for lane, store in enumerate(stores))

    def stride(self, axis: str) -> str:
        """The stride of an axis that has only one."""
        return "0" if self.is_broadcast(axis) else "1" if self.is_unit(axis) else f"{self.name}_{axis}_stride"

    def _offsets(self, coordinates: Mapping[str, Any]) -> list[str]:
        return [self.offset(axis, coordinates.get(axis, axis)) for axis, _ in self.runs]


@dataclass(frozen=True)
class CoordinateAccessor(Accessor):
    """Reads a coordinate, which has no memory: the offset of an element is its value."""

    index: ScalarType  # the type that the value is computed in, which may be narrower than `type`

    def at(self, **coordinates: Any) -> str:
        return plus(*self._offsets(coordinates))

    def read_at(self, pointer: str, width: int, axis: str, count: str | None = None) -> str:
        vector = self.index.vector(width)
        steps = times(vector.lane_numbers, self.stride(axis)) if width > 1 else 0
        return self.type.vector(width).convert(plus(vector.join([pointer]), steps), self.index)


@dataclass(frozen=True)
class View:
    """A tensor whose axes are gathered into a kernel's named axes, such as batch, row and col.

    A named axis counts through its tensor axes in C order. Where they do not merge into one stride,
    the kernel divides to find each, so a schedule should put its vectors along an axis that does merge.
    """

    name: str  # of the pointer in C
    tensor: Tensor
    axes: tuple[tuple[str, tuple[int, ...]], ...]
    lookup: Lookup | None = field(default=None, kw_only=True)  # no vector may lie along its axis

    @staticmethod
    def of(tensor: Tensor, name: str | None = None, /, **axes: Sequence[int]) -> View:
        return View(name or tensor.name, tensor, tuple((axis, tuple(of)) for axis, of in axes.items()))

    @property
    def type(self) -> ScalarType:
        return self.tensor.type

    def size(self, axis: str) -> int:
        return self.tensor.extent(dict(self.axes)[axis])

    @cached_property
    def accessor(self) -> Accessor:
        runs = ((axis, _UNIT if self._is_unit(axis) else len(dims)) for axis, dims in self._dims.items())
        if is_coordinate(self.tensor):
            return CoordinateAccessor(self.name, self.type, tuple(runs), self._index, lookup=self.lookup)
        return Accessor(self.name, self.type, tuple(runs), lookup=self.lookup)

    def params(self, writes: bool = False) -> list[Param]:
        numbers = {}
        for axis, dims in self._dims.items():
            if not self._is_unit(axis):
                numbers[f"{self.name}_{axis}_stride"] = dims[0][1]
                for run, (size, stride) in enumerate(dims[1:], 1):
                    numbers[f"{self.name}_{axis}_size{run}"] = size
                    numbers[f"{self.name}_{axis}_stride{run}"] = stride
        pointers = [] if is_coordinate(self.tensor) else [Pointer(self.name, self.tensor, writes)]
        return [*pointers, *sizes(self._index, **numbers)]

    @property
    def _index(self) -> ScalarType:
        """The type of the strides. 64-bit strides make C compute addresses in 64 bits, even from int coordinates."""
        low, high = self.tensor.span
        return index_type(high - low, self.tensor.size)

    def _is_unit(self, axis: str) -> bool:
        is_indirect = self.lookup and self.lookup.axis == axis
        return not is_indirect and [stride for _, stride in self._dims[axis]] == [1]

    @cached_property
    def _dims(self) -> dict[str, list[tuple[int, int]]]:
        """The merged (size, stride) runs of each axis that moves the address."""
        tensor = self.tensor
        merged = {
            axis: [(tensor.extent(run), tensor.strides[run[-1]]) for run in merge_axes([tensor], of)]
            for axis, of in self.axes
        }
        return {axis: dims for axis, dims in merged.items() if any(stride for _, stride in dims)}
