"""The byte layouts of other programs and of weight files, and the moves to and from them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from pyopencl.array import Array

from clkern.calls.call import Call
from clkern.calls.checks import shaped
from clkern.calls.dispatch import operation
from clkern.dtypes import EIGHT_BIT, FLOAT32, INT32, UINT8, UINT32, ScalarType
from clkern.errors import InvalidProblemError
from clkern.formats.panels import PackedLayout
from clkern.formats.table import INT4
from clkern.kernels.pack.floats import PackFloats
from clkern.kernels.pack.recode import Recode, Side
from clkern.kernels.view import View
from clkern.layout import Shape, Tensor, ceil_div, round_up
from clkern.runtime.arguments import Arguments
from clkern.weights.weight import PackedWeight, new_weight, require_packed


@dataclass(frozen=True)
class ForeignLayout:
    name: str
    types: tuple[ScalarType, ...]  # of the data; export gives the first
    data_shape: Callable[[int, int], Shape]
    holds: Callable[[int, int, int], bool] = lambda n, k, group: True
    needs: str = ""
    scales_axes: str | None = "n group"  # None where the scales are inside the data

    def require(self, n: int, k: int, group_size: int) -> None:
        if not self.holds(n, k, group_size):
            raise InvalidProblemError(
                f"the layout {self.name} cannot hold shape {(n, k)} with group_size {group_size}; it needs {self.needs}"
            )

    def scales_shape(self, n: int, groups: int) -> Shape:
        return (n, groups) if self.scales_axes == "n group" else (groups, n)

    def side(self, data: Tensor, scales: Tensor | None) -> Side:
        axes = {"word": [0]} if data.ndim == 1 else {"n": [0], "byte": [1]}
        data_view = View.of(replace(data, type=UINT8) if data.type.size == 1 else data, "data", **axes)
        scale_axes = {axis: [position] for position, axis in enumerate((self.scales_axes or "").split())}
        return Side(self.name, data_view, View.of(scales, "scales", **scale_axes) if scales else None)


LAYOUTS = {
    "w4x8": ForeignLayout(
        "w4x8",
        (INT32, UINT32),
        lambda n, k: (k // 4 * round_up(n, 8) // 2,),
        lambda n, k, group: all(size > 0 and size % 4 == 0 for size in (n, k, group)) and k % group == 0,
        "N, K and group_size to be positive multiples of 4, and group_size to divide K",
        "group n",
    ),
    "nibbles": ForeignLayout("nibbles", (UINT8,), lambda n, k: (n, ceil_div(k, 2))),
    "gguf_q4_0": ForeignLayout(
        "gguf_q4_0",
        (UINT8,),
        lambda n, k: (n, 18 * k // 32),
        lambda n, k, group: group == 32 and k % 32 == 0,
        "group_size 32 and K a multiple of 32",
        None,
    ),
}
_BYTES = ForeignLayout("bytes", (UINT8, *EIGHT_BIT), lambda n, k: (n, k))


def imported(args: Arguments, foreign: ForeignLayout, layout: PackedLayout) -> Recode:
    n, k = layout.n, layout.k
    foreign.require(n, k, layout.group_size or 0)
    data = shaped(args, "data", foreign.data_shape(n, k), f"{foreign.name} for a weight of {(n, k)}", foreign.types)
    scales = None
    if foreign.scales_axes:
        meaning = f"{foreign.name} for a weight of {(n, k)} in groups of {layout.group_size}"
        if not args.optional("scales"):
            raise InvalidProblemError(
                f"scales is None; expected shape {foreign.scales_shape(n, layout.groups)}, {meaning}"
            )
        scales = shaped(args, "scales", foreign.scales_shape(n, layout.groups), meaning)
    elif args.optional("scales"):
        raise InvalidProblemError(f"scales is given; expected None, as {foreign.name} keeps them inside the data")
    source, sink = foreign.side(data, scales), Side.panels(new_weight(args, layout), layout)
    return Recode("import", layout.format, n, k, layout.group_size, source, source, sink)


def exported(args: Arguments, foreign: ForeignLayout) -> Recode:
    storage, layout = require_packed(args, "weight")
    n, k = layout.n, layout.k
    foreign.require(n, k, layout.group_size or 0)
    data = args.result(foreign.data_shape(n, k), foreign.types[0])
    scales = args.result(foreign.scales_shape(n, layout.groups), FLOAT32) if foreign.scales_axes else None
    if scales is None:
        args.returns = lambda results: (results[0], None)
    source = Side.panels(storage, layout)
    return Recode("export", layout.format, n, k, layout.group_size, source, source, foreign.side(data, scales))


def _plain_layout(layout: PackedLayout) -> ForeignLayout:
    return LAYOUTS["nibbles"] if layout.format is INT4 else _BYTES


def _describe_from_codes(args: Arguments, layout: PackedLayout) -> Recode:
    return imported(args, _plain_layout(layout), layout)


@operation(_describe_from_codes, "data", "scales")
def _from_codes(data: Array, scales: Array, layout: PackedLayout) -> Call[PackedWeight]:
    """A quantized weight from its rows of codes, as bytes, and its scales [N, groups]."""
    return Call((data, scales), (layout,))


def _describe_to_codes(args: Arguments) -> Recode:
    return exported(args, _plain_layout(require_packed(args, "weight")[1]))


@operation(_describe_to_codes, "weight")
def _to_codes(weight: PackedWeight) -> Call[tuple[Array, Array]]:
    return Call((weight,), ())


def _describe_from_floats(args: Arguments, layout: PackedLayout) -> PackFloats:
    return PackFloats("pack", View.of(args.tensor("w"), "latent", n=[0], depth=[1]), new_weight(args, layout), layout)


@operation(_describe_from_floats, "w")
def _from_floats(w: Array, layout: PackedLayout) -> Call[PackedWeight]:
    return Call((w,), (layout,))
