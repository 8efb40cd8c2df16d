"""Shapes and strides: broadcasting, merging axes and telling whether two views meet."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from clkern.dtypes import ScalarType
from clkern.symbolic import concrete, largest

Shape = tuple[int, ...]
MAX_RANK = 16
_OVERLAP_EFFORT = 100_000


def ceil_div(size: int, step: int) -> int:
    return -(-size // step)


def round_up(size: int, step: int) -> int:
    return ceil_div(size, step) * step


def next_power_of_two(size: int) -> int:
    return 1 << largest(0, size - 1).bit_length()  # type: ignore[no-any-return]


def coarse(size: int) -> int:
    """`size` rounded up to four significant bits. Nearby sizes then share a cost estimate, and so a kernel."""
    return concrete(round_up(size, 1 << largest(0, size.bit_length() - 4)))  # type: ignore[no-any-return]


def odd(size: int) -> int:
    """`size` made odd, so that it is no multiple of any tile. Sizes up to 2 are kept."""
    return size - (size > 2 and size % 2 == 0)


def broadcast_shapes(*shapes: Shape) -> Shape:
    """By NumPy's rule. Raises ValueError where the shapes differ."""
    common = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(common) - len(shape)):
            if common[axis] == 1:
                common[axis] = size
            elif size not in (1, common[axis]):
                raise ValueError(f"the shapes {shapes} do not broadcast")
    return tuple(common)


def contiguous_strides(shape: Shape) -> Shape:
    return tuple(math.prod(largest(1, size) for size in shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True)
class Tensor:
    """An array without its memory. `name` says which argument it is; strides count elements."""

    name: str
    type: ScalarType
    shape: Shape
    strides: Shape

    def __hash__(self) -> int:
        return hash(self.name)  # hashing a symbolic size would fix it

    @staticmethod
    def contiguous(name: str, scalar: ScalarType, shape: Shape) -> Tensor:
        return Tensor(name, scalar, shape, contiguous_strides(shape)).normalised()

    def normalised(self) -> Tensor:
        """With zero for each stride that is never used, so that equal views compare equal."""
        used = self.size > 0
        return Tensor(self.name, self.type, self.shape, tuple(s * (n > 1 and used) for n, s in self.dims))

    @property
    def dims(self) -> list[tuple[int, int]]:
        return list(zip(self.shape, self.strides, strict=True))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.type.size

    @property
    def span(self) -> tuple[int, int]:
        """The first element touched and one past the last, counted from element zero."""
        if self.size == 0:
            return 0, 0
        low, high = 0, 1
        for size, stride in self.dims:
            if stride < 0:
                low += (size - 1) * stride
            else:
                high += (size - 1) * stride
        return low, high

    def extent(self, axes: Iterable[int]) -> int:
        return math.prod(self.shape[axis] for axis in axes)

    def broadcasts_to(self, shape: Shape) -> bool:
        pairs = zip(reversed(self.shape), reversed(shape), strict=False)
        return self.ndim <= len(shape) and all(own in (1, wanted) for own, wanted in pairs)

    def broadcast(self, shape: Shape) -> Tensor:
        strides = (0,) * (len(shape) - self.ndim) + tuple(s * (n != 1) for n, s in self.dims)
        return Tensor(self.name, self.type, shape, strides)

    def transposed(self, order: Iterable[int]) -> Tensor:
        return self._with_dims([self.dims[axis] for axis in order])

    def with_axis(self, position: int) -> Tensor:
        """With an axis of size one at `position`."""
        dims = self.dims
        return self._with_dims([*dims[:position], (1, 0), *dims[position:]])

    def split(self, axis: int, outer: int, inner: int) -> Tensor:
        """With `axis` seen as two."""
        dims, stride = self.dims, self.strides[axis]
        return self._with_dims([*dims[:axis], (outer, stride * inner), (inner, stride), *dims[axis + 1 :]])

    def _with_dims(self, dims: Sequence[tuple[int, int]]) -> Tensor:
        return Tensor(self.name, self.type, tuple([n for n, _ in dims]), tuple([s for _, s in dims]))


def merge_axes(tensors: Sequence[Tensor], axes: Iterable[int]) -> list[tuple[int, ...]]:
    """Groups `axes`, kept in order, into runs that have one stride in each of the equally shaped tensors."""
    shape = tensors[0].shape
    runs: list[tuple[int, ...]] = []
    for axis in axes:
        if shape[axis] == 1:
            continue
        if runs and all(t.strides[runs[-1][-1]] == t.strides[axis] * shape[axis] for t in tensors):
            runs[-1] += (axis,)
        else:
            runs.append((axis,))
    return runs


def last_run(tensors: Sequence[Tensor], axes: Iterable[int]) -> tuple[list[int], list[int]]:
    """`axes` cut in two: the rest, and the last ones that have one stride in each tensor."""
    *others, last = merge_axes(tensors, axes) or [()]
    return [axis for run in others for axis in run], list(last)


def memory_order(tensor: Tensor, axes: Iterable[int]) -> list[int]:
    """`axes` from the longest stride to the shortest. Broadcast axes come first."""
    return sorted(axes, key=lambda axis: -abs(tensor.strides[axis]) or -math.inf)


def may_overlap(first: Tensor, second: Tensor, distance: int) -> bool:
    """Whether two views share a byte when `second` starts `distance` bytes after `first`."""
    try:
        views = _unbacked(first, 0), _unbacked(second, distance)
        return bool(np.shares_memory(*views, max_work=_OVERLAP_EFFORT))  # type: ignore[arg-type, unused-ignore]
    except np.exceptions.TooHardError:
        return True


def may_overlap_itself(tensor: Tensor) -> bool:
    """Whether two indices can name one element. False only when it is proven that none do."""
    reach = 0
    for size, stride in sorted(tensor.dims, key=lambda dim: abs(dim[1])):
        if size > 1 and abs(stride) <= reach:
            return tensor.size > 0
        reach += (size - 1) * abs(stride)
    return False


def reshaped_strides(shape: Shape, strides: Shape, new_shape: Shape) -> Shape | None:
    """The strides that show the same elements in `new_shape`, if there are any."""
    view = np.lib.stride_tricks.as_strided(np.empty(1, np.uint8), shape, strides)  # never read
    try:
        return np.reshape(view, new_shape, copy=False).strides
    except ValueError:
        return None


def _unbacked(tensor: Tensor, start: int) -> np.ndarray[Shape, np.dtype[np.generic]]:
    """A NumPy view at a made-up address, for NumPy's overlap solver. It must never be read."""

    class Interface:
        __array_interface__ = {  # noqa: RUF012
            "version": 3,
            "shape": tensor.shape,
            "strides": tuple(stride * tensor.type.size for stride in tensor.strides),
            "typestr": f"<u{tensor.type.size}",  # NumPy 2.1 would read a void array
            "data": ((1 << 48) + start, True),
        }

    return np.asarray(Interface())
