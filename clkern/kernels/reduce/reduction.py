"""One reduction, with everything that is fused around it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from clkern.dtypes import INT32, ScalarType
from clkern.expr.nodes import Input, Node, walk
from clkern.kernels.fusion import Formula
from clkern.kernels.reduce.reducers import Reducer
from clkern.layout import Shape, Tensor, last_run, memory_order

NOTHING = Formula(())
POSITION = Input("position", INT32)  # in `read` and `sweep`: an element's place among the reduced ones, in C order


def count_as(scalar: ScalarType) -> Input:
    """In `finish` and `carry`: how many elements each output reduces."""
    return Input("count", scalar)


@dataclass(frozen=True)
class Reduction:
    """Four formulas, whose tensors all have the rank of `shape`.

    read    over `shape`: what is stored on the way, then one value for each reducer
    finish  over `kept_shape`: stores expressions of the reducers' fields
    carry   over `kept_shape`: one expression of those fields for each of `carried`
    sweep   over `shape` again: stores expressions that may name `carried`, as a norm does
    """

    shape: Shape
    axes: tuple[int, ...]
    reducers: tuple[Reducer, ...]
    read: Formula
    finish: Formula = NOTHING
    carry: Formula = NOTHING
    carried: tuple[Input, ...] = ()
    sweep: Formula = NOTHING
    rescue_test: Formula = NOTHING  # over `kept_shape`, as rescue.py explains
    rescue_read: Formula = NOTHING  # over the elements of the whole reduction, even in a second pass
    fault: str = ""  # reported where one more root of `finish`, which has no sink, is true
    # Set in a second pass, whose `read` gives every field of the states that the first one left.
    original_count: int | None = None

    @property
    def resumes(self) -> bool:
        return self.original_count is not None

    @property
    def kept_shape(self) -> Shape:
        return kept_shape(self.shape, self.axes)

    @property
    def size(self) -> int:
        """The elements that each output reduces."""
        return self.extent(self.axes)

    @property
    def outputs(self) -> int:
        return math.prod(self.kept_shape)

    @property
    def formulas(self) -> tuple[Formula, ...]:
        return self.read, self.finish, self.carry, self.sweep

    @cached_property
    def lead(self) -> Tensor:
        """The tensor with the most bytes to move. The kernel follows its order in memory."""
        tensors = (*self.read.arrays, *self.read.sinks, *self.sweep.arrays, *self.sweep.sinks, self._blank)
        return max(tensors, key=lambda t: t.type.size * math.prod(size for size, stride in t.dims if stride))

    @cached_property
    def needs_positions(self) -> bool:
        nodes = walk(self.read.roots + self.sweep.roots)
        return POSITION in nodes or (not self.resumes and any(reducer.is_positional for reducer in self.reducers))

    @property
    def kept(self) -> list[int]:
        """The other axes, slowest first."""
        return memory_order(self.lead, (axis for axis in range(len(self.shape)) if axis not in self.axes))

    @property
    def reduced(self) -> list[int]:
        """`axes` in the order that the kernel counts through them."""
        return sorted(self.axes) if self.needs_positions else memory_order(self.lead, self.axes)

    def extent(self, axes: Iterable[int]) -> int:
        return math.prod(self.shape[axis] for axis in axes)

    def last_run(self, axes: Sequence[int], *formulas: Formula) -> tuple[list[int], list[int]]:
        """`axes` cut in two: the rest, and the last ones that have one stride in every tensor of `formulas`."""
        return last_run([*(t for formula in formulas for t in formula.tensors), self._blank], axes)

    def resized(self, change: Callable[[Shape], Shape]) -> Reduction:
        formulas = {name: resized(value, change) for name, value in vars(self).items() if isinstance(value, Formula)}
        return replace(self, shape=change(self.shape), **formulas)  # type: ignore[arg-type]

    @property
    def _blank(self) -> Tensor:
        """Stands in where an expression names no array."""
        return Tensor("", INT32, self.shape, (0,) * len(self.shape))


Step = Reduction | Formula


def kept_shape(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def with_axes(tensor: Tensor, axes: Iterable[int]) -> Tensor:
    """With an axis of size one at each of `axes`, as `keepdims` leaves them."""
    for axis in sorted(axes):
        tensor = tensor.with_axis(axis)
    return tensor


def resized(formula: Formula, change: Callable[[Shape], Shape]) -> Formula:
    return formula.map(lambda tensor: replace(tensor, shape=change(tensor.shape)))


def formula_over(
    shape: Shape, tensors: Iterable[Tensor], stores: Mapping[Tensor, Node], values: Iterable[Node] = ()
) -> Formula:
    """A Formula whose sources are those of `tensors` that it reads, broadcast to `shape`."""
    roots = (*stores.values(), *values)
    read = {node.name for node in walk(roots) if isinstance(node, Input)}
    sources = {tensor.name: tensor.broadcast(shape) for tensor in tensors if tensor.name in read}
    return Formula(roots, tuple(sources.values()), tuple(stores))


def element(tensor: Tensor) -> Input:
    return Input(tensor.name, tensor.type)


def columns(reduction: Reduction) -> tuple[list[int], list[int]]:
    """The kept axes as rows, and as the columns that vectors lie along when they go across."""
    shaped = [formula for formula in reduction.formulas if formula.tensors]
    return reduction.last_run(reduction.kept, *shaped)
