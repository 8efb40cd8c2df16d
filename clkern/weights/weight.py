"""PackedWeight, and how ops take and make one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from clkern.calls.call import Call, Events, Queue
from clkern.calls.dispatch import operation
from clkern.calls.packed import Packed, placeholder
from clkern.device import Device
from clkern.dtypes import BFLOAT16, BY_NAME, FLOAT16, FLOAT32, accumulator, scalar_type
from clkern.errors import InvalidProblemError
from clkern.expr.nodes import Input
from clkern.formats.panels import QUAD, PackedLayout
from clkern.formats.table import FORMATS, Format
from clkern.kernels.launch import MOST_GROUPS
from clkern.kernels.pack.recode import Recode, Side
from clkern.kernels.pack.rows import TableRows
from clkern.kernels.pack.stack import each_matrix
from clkern.kernels.stream import StreamProblem
from clkern.kernels.view import View
from clkern.layout import Shape, Tensor
from clkern.ops.checks.common import integer, one_of
from clkern.ops.checks.expressions import epilogue_formula
from clkern.runtime.arguments import Arguments
from clkern.runtime.target import state_of

SCALE_TYPES = (FLOAT32, FLOAT16, BFLOAT16)


class PackedWeight(Packed):
    """A weight [N, K] or a stack [E, N, K], in the layout that its device multiplies fastest. See `pack_weight`."""

    _layout: PackedLayout

    def __repr__(self) -> str:
        return f"<PackedWeight: {self._layout}, {self.nbytes} bytes>"

    @property
    def shape(self) -> tuple[int, ...]:
        """`(N, K)`, or `(E, N, K)` for a stack."""
        return self._layout.shape

    @property
    def format(self) -> str:
        """The name of its format, such as "int4" or "q4_k"."""
        return self._layout.format.name

    @property
    def group_size(self) -> int | None:
        """How many adjacent elements of a row share a scale. None for a float format."""
        return self._layout.group_size

    @property
    def scales(self) -> Array | None:
        """A contiguous float32 copy of the scales, [..., N, groups]. None for a float format."""
        return _weight_scales(self) if self._layout.format.is_quantized else None

    def dequantize(self, *, out: Array | None = None, queue: Queue = None, wait_for: Events = None) -> Array:
        """The weight as a float32 array of its shape."""
        return _weight_values(self, "float32", out=out, queue=queue, wait_for=wait_for)

    def _description(self) -> dict[str, Any]:
        scale_dtype = self._layout.scale_type.name
        return {
            "shape": [*self.shape],
            "format": self.format,
            "group_size": self.group_size,
            "scale_dtype": scale_dtype,
            **({"has_g_idx": True} if self._layout.is_shuffled else {}),
        }

    @classmethod
    def _placeholder(cls, description: Mapping[str, Any], queue: cl.CommandQueue) -> PackedWeight:
        layout = described_layout(state_of(queue).target.device, description)
        return cls(placeholder(queue, (*layout.stack, layout.words), np.uint32), layout)


def described_layout(device: Device, description: Mapping[str, Any]) -> PackedLayout:
    """The layout on `device` for what `PackedWeight._description` gives."""
    format = FORMATS[one_of(_format_name(description.get("format")), "format", FORMATS)]
    scale_dtype = description.get("scale_dtype", "float16" if format.block else "float32")
    layout = layout_of(device, description.get("shape"), format, description.get("group_size"), scale_dtype)
    is_shuffled = description.get("has_g_idx", False)
    if is_shuffled is not False and not (is_shuffled is True and format.has_zeros):
        raise InvalidProblemError(f"has_g_idx is {is_shuffled!r}; expected a bool, and true only with zero points")
    return with_activation_order(layout) if is_shuffled else layout


def with_activation_order(layout: PackedLayout) -> PackedLayout:
    if layout.experts:
        raise InvalidProblemError(f"shape is {layout.shape}; expected (N, K), as a stack of experts takes no g_idx")
    return layout._replace(is_shuffled=True)


def weight_layout(device: Device, shape: Any, format: Any, group_size: Any, scale_dtype: Any) -> PackedLayout:
    """The layout of a weight that is packed from floats."""
    name = _format_name(format)
    if name in FORMATS:
        require_rounding_rule(FORMATS[name], "format")
    chosen = FORMATS[one_of(name, "format", [row.name for row in FORMATS.values() if row.has_rounding_rule])]
    return layout_of(device, shape, chosen, group_size, scale_dtype)


def require_rounding_rule(format: Format, label: str) -> None:
    if not format.has_rounding_rule:
        names = ", ".join(row.name for row in FORMATS.values() if row.has_rounding_rule)
        raise InvalidProblemError(f"{label} is '{format}', which can only be imported; floats are packed as {names}")


def layout_of(device: Device, shape: Any, format: Format, group_size: Any, scale_dtype: Any) -> PackedLayout:
    """Checks what a caller says of a weight, and fills in the defaults."""
    *stack, n, k = weight_shape(shape)
    layout = _matrix_layout(device, n, k, format, group_size, scale_dtype)
    return layout._replace(experts=stack[0]) if stack else layout


def _matrix_layout(device: Device, n: int, k: int, format: Format, group_size: Any, scale_dtype: Any) -> PackedLayout:
    scale_type = scalar_type(scale_dtype, "scale_dtype", [FLOAT16] if format.block else SCALE_TYPES)
    scale_type = FLOAT32 if format.has_exponents else scale_type  # they are stored as bytes, and read as this
    if not format.is_quantized:
        if group_size is not None:
            raise InvalidProblemError(f"group_size is {group_size!r}; expected None, as {format} has no scales")
        return PackedLayout.for_device(device, format, n, k)
    group_size = integer(format.default_group or max(1, k) if group_size is None else group_size, "group_size", 1)
    if format.block and (group_size != format.default_group or k % format.block or not k):
        raise InvalidProblemError(
            f"shape is {(n, k)} and group_size {group_size}; "
            f"{format} needs group_size {format.default_group} and K a multiple of {format.block}, above 0"
        )
    if format.element is None and group_size % QUAD:
        raise InvalidProblemError(f"group_size is {group_size}; expected a multiple of 4 for {format}")
    return PackedLayout.for_device(device, format, n, k, group_size, scale_type)


def weight_shape(shape: Any) -> Shape:
    if not isinstance(shape := as_tuple(shape), tuple) or len(shape) not in (2, 3):
        raise InvalidProblemError(f"shape is {shape!r}; expected (N, K), or (E, N, K) for a stack of experts")
    sizes = tuple(integer(size, "an entry of shape", 0) for size in shape)
    if len(sizes) == 3 and not 1 <= sizes[0] <= MOST_GROUPS:
        raise InvalidProblemError(f"shape is {sizes}; expected a stack of 1 to {MOST_GROUPS} experts")
    return sizes


def _format_name(format: Any) -> str | None:
    if format is None or isinstance(format, str):
        return format
    try:
        return str(np.dtype(format).name)
    except TypeError:
        return repr(format)


def as_tuple(shape: Any) -> Any:
    """Any sequence of sizes as a tuple, which can be part of a plan's key. Anything else is left to be refused."""
    if isinstance(shape, np.ndarray):
        shape = shape.tolist()
    return tuple(shape) if isinstance(shape, Sequence) and not isinstance(shape, (str, bytes)) else shape


def packed_weight(args: Arguments, name: str) -> tuple[Tensor, PackedLayout] | None:
    """The storage and layout of the input `name`, if it is a PackedWeight. A stack is refused."""
    packed = packed_input(args, name)
    if packed and packed[1].experts:
        raise InvalidProblemError(f"{name} has shape {packed[1].shape}; expected [N, K]. A stack is for expert_linear")
    return packed


def packed_input(args: Arguments, name: str) -> tuple[Tensor, PackedLayout] | None:
    slot = args.inputs[name]
    if slot.tensor is None or not isinstance(slot.layout, PackedLayout):
        return None
    return slot.tensor, slot.layout


def require_packed(args: Arguments, name: str) -> tuple[Tensor, PackedLayout]:
    if packed := packed_input(args, name):
        return packed
    raise TypeError(f"{name} is not a PackedWeight; pack_weight makes one")


def new_weight(args: Arguments, layout: PackedLayout) -> Tensor:
    """Declares a PackedWeight as the op's result."""
    args.supported(layout.panels.stored, "format")
    args.returns = lambda results: PackedWeight(results[0], layout)
    storage = layout.storage("storage")
    return args.result(storage.shape, storage.type)


def _describe_scales(args: Arguments) -> StreamProblem:
    storage, layout = require_packed(args, "weight")
    scales = View.of(args.result((*layout.stack, layout.n, layout.groups), FLOAT32), "scales", n=[-2], group=[-1])
    source, sink = Side.panels(storage, layout), Side("plain_scales", scales=scales)
    recode = Recode("unpack", layout.format, layout.n, layout.k, layout.group_size, None, source, sink)
    return each_matrix(layout, recode)


@operation(_describe_scales, "weight")
def _weight_scales(weight: PackedWeight, *, queue: Queue = None) -> Call[Array]:
    return Call((weight,), (), queue)


def _describe_values(args: Arguments, dtype: str) -> StreamProblem:
    storage, layout = require_packed(args, "weight")
    values = accumulator(layout.panels.stored)
    formula = epilogue_formula(args, None, Input("y", values), args.result(layout.shape, BY_NAME[dtype]))
    return each_matrix(layout, TableRows("unpack", storage, layout, None, formula.along(row=[-2], col=[-1]), values))


@operation(_describe_values, "weight")
def _weight_values(
    weight: PackedWeight, dtype: str, *, out: Array | None = None, queue: Queue = None, wait_for: Events = None
) -> Call[Array]:
    return Call((weight,), (dtype,), queue=queue, wait_for=wait_for, out=out)
