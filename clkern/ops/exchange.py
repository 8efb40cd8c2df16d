"""`import_weight` and `export_weight`: the byte layouts of other programs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from pyopencl.array import Array

from clkern.dtypes import EIGHT_BIT, FLOAT16, FLOAT32, FLOATS, INT32, UINT8, UINT32, ScalarType
from clkern.errors import InvalidProblemError
from clkern.kernels.pack.recode import Recode, Side
from clkern.kernels.view import View
from clkern.layout import Shape, Tensor, ceil_div, round_up
from clkern.ops.checks import one_of, shaped
from clkern.ops.dispatch import Call, Config, Events, Queue, operation
from clkern.ops.weight import SCALE_TYPES, PackedWeight, new_weight, require_packed, weight_layout
from clkern.packing import INT4, PackedLayout
from clkern.runtime.arguments import Arguments


@dataclass(frozen=True)
class Layout:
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
    "w4x8": Layout(
        "w4x8",
        (INT32, UINT32),
        lambda n, k: (k // 4 * round_up(n, 8) // 2,),
        lambda n, k, group: all(size > 0 and size % 4 == 0 for size in (n, k, group)) and k % group == 0,
        "N, K and group_size to be positive multiples of 4, and group_size to divide K",
        "group n",
    ),
    "nibbles": Layout("nibbles", (UINT8,), lambda n, k: (n, ceil_div(k, 2))),
    "gguf_q4_0": Layout(
        "gguf_q4_0",
        (UINT8,),
        lambda n, k: (n, 18 * k // 32),
        lambda n, k, group: group == 32 and k % 32 == 0,
        "group_size 32 and K a multiple of 32",
        None,
    ),
}
_BYTES = Layout("bytes", (UINT8, *EIGHT_BIT), lambda n, k: (n, k))


def _imported(args: Arguments, foreign: Layout, layout: PackedLayout) -> Recode:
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


def _exported(args: Arguments, foreign: Layout) -> Recode:
    storage, layout = require_packed(args, "weight")
    n, k = layout.n, layout.k
    foreign.require(n, k, layout.group_size or 0)
    data = args.result(foreign.data_shape(n, k), foreign.types[0])
    scales = args.result(foreign.scales_shape(n, layout.groups), FLOAT32) if foreign.scales_axes else None
    if scales is None:
        args.returns = lambda results: (results[0], None)
    source = Side.panels(storage, layout)
    return Recode("export", layout.format, n, k, layout.group_size, source, source, foreign.side(data, scales))


def _describe_import(args: Arguments, name: object, shape: object, group_size: object) -> Recode:
    foreign = LAYOUTS[one_of(name, "layout", LAYOUTS)]
    scales = args.optional("scales", FLOATS)
    scale_type = (
        FLOAT16 if not foreign.scales_axes else scales.type if scales and scales.type in SCALE_TYPES else FLOAT32
    )
    return _imported(args, foreign, weight_layout(args.device, shape, "int4", group_size, scale_type.name))


@operation(_describe_import, "data", "scales")
def import_weight(
    layout: str,
    data: Array,
    scales: Array | None,
    shape: Sequence[int],
    group_size: int,
    *,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call:
    """An int4 PackedWeight of `shape` (N, K), from another program's bytes. Nothing is rounded.

    - "w4x8": flat int32 `data` of K/4 * 4*ceil(N/8) words, and `scales[K / group_size, N]`.
    - "nibbles": uint8 `data[N, ceil(K/2)]`, and `scales[N, groups]`.
    - "gguf_q4_0": uint8 `data[N, 18*K/32]`, `scales=None` and `group_size=32`.
    """
    return (data, scales), (layout, shape, group_size), None, None, queue, wait_for, config


def _describe_export(args: Arguments, name: object) -> Recode:
    foreign, (_, layout) = LAYOUTS[one_of(name, "layout", LAYOUTS)], require_packed(args, "weight")
    if layout.format is not INT4:
        raise InvalidProblemError(f"weight has the format {layout.format}; the layout {foreign.name} holds only int4")
    return _exported(args, foreign)


@operation(_describe_export, "weight")
def export_weight(
    weight: PackedWeight,
    layout: str,
    *,
    out: tuple[Array, Array | None] | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call:
    """`(data, scales)` of an int4 weight, as `import_weight` takes them. The scales are float32.

    "gguf_q4_0" rounds the scales to float16, puts them inside the data, and gives None for `scales`.
    """
    outs = out[:1] if isinstance(out, tuple) and layout == "gguf_q4_0" and out[-1] is None else out
    return (weight,), (layout,), None, outs, queue, wait_for, config


def _plain_layout(layout: PackedLayout) -> Layout:
    return LAYOUTS["nibbles"] if layout.format is INT4 else _BYTES


def _describe_from_codes(args: Arguments, layout: PackedLayout) -> Recode:
    return _imported(args, _plain_layout(layout), layout)


@operation(_describe_from_codes, "data", "scales")
def _from_codes(data: Array, scales: Array, layout: PackedLayout) -> Call:
    """A quantized weight from its rows of codes, as bytes, and its scales [N, groups]."""
    return (data, scales), (layout,), None, None, None, None, None


def _describe_to_codes(args: Arguments) -> Recode:
    return _exported(args, _plain_layout(require_packed(args, "weight")[1]))


@operation(_describe_to_codes, "weight")
def _to_codes(weight: PackedWeight) -> Call:
    return (weight,), (), None, None, None, None, None
