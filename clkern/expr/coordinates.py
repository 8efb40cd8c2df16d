"""An element's coordinates, for `index` and `random`.

A coordinate is a tensor without memory, whose element is its own offset. So whatever transposes, splits or merges
the axes of a formula's tensors keeps its coordinates right, and no schedule needs to know of them.
"""

from __future__ import annotations

from clkern.dtypes import INT64
from clkern.errors import InvalidProblemError
from clkern.expr.nodes import Input, Node, walk
from clkern.layout import MAX_RANK, Shape, Tensor

_PREFIX = "coordinate"
PLACE = Input(f"{_PREFIX}_flat", INT64)  # in C order
INDEX = {axis: Input(f"{_PREFIX}{axis}".replace("-", "_back"), INT64) for axis in range(-MAX_RANK, MAX_RANK)}
_AXES: dict[Node, int] = {node: axis for axis, node in INDEX.items()}


def is_coordinate(tensor: Tensor) -> bool:
    return tensor.name.startswith(_PREFIX)


def coordinates_in(root: Node, shape: Shape) -> list[Tensor]:
    """The coordinates that `root` reads, when it is computed over `shape`."""
    nodes, rank = walk([root]), len(shape)
    found = [Tensor.contiguous(PLACE.name, INT64, shape)] if PLACE in nodes else []
    for axis in (_AXES[node] for node in nodes if node in _AXES):
        if not -rank <= axis < rank:
            raise InvalidProblemError(f"index({axis}) names no axis of the shape {shape}")
        strides = tuple(int(other == axis % rank) for other in range(rank))
        found.append(Tensor(INDEX[axis].name, INT64, shape, strides).normalised())
    return found
