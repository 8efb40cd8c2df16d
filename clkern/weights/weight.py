"""PackedWeight, and how ops take and make one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from clkern.calls.call import Call, Events, Queue
from clkern.calls.checks import integer, one_of
from clkern.calls.dispatch import operation
from clkern.calls.expressions import epilogue_formula
from clkern.calls.packed import Packed, placeholder
from clkern.device import Device
from clkern.dtypes import BFLOAT16, BY_NAME, FLOAT16, FLOAT32, accumulator, scalar_type
from clkern.errors import InvalidProblemError
from clkern.expr.nodes import Input
from clkern.formats.panels import QUAD, PackedLayout
from clkern.formats.table import FORMATS, INT4
from clkern.kernels.pack.recode import Recode, Side
from clkern.kernels.pack.rows import TableRows
from clkern.kernels.view import View
from clkern.layout import Tensor
from clkern.runtime.arguments import Arguments
from clkern.runtime.target import state_of

SCALE_TYPES = (FLOAT32, FLOAT16, BFLOAT16)
_DEFAULT_INT4_GROUP = 32


class PackedWeight(Packed):
    """A weight [N, K] in the layout that its device multiplies fastest. `pack_weight` makes one."""

    _layout: PackedLayout

    def __repr__(self) -> str:
        return f"<PackedWeight: {self._layout}, {self.nbytes} bytes>"

    @property
    def shape(self) -> tuple[int, int]:
        return self._layout.n, self._layout.k

    @property
    def format(self) -> str:
        return self._layout.format.name

    @property
    def group_size(self) -> int | None:
        """How many adjacent elements of a row share a scale. None for a float format."""
        return self._layout.group_size

    @property
    def scales(self) -> Array | None:
        """A contiguous float32 copy of the scales, [N, groups]. None for a float format."""
        return _weight_scales(self) if self._layout.format.is_quantized else None

    def dequantize(self, *, out: Array | None = None, queue: Queue = None, wait_for: Events = None) -> Array:
        """The weight as float32 [N, K]."""
        return _weight_values(self, "float32", out=out, queue=queue, wait_for=wait_for)

    def _description(self) -> dict[str, Any]:
        scale_dtype = self._layout.scale_type.name
        return {
            "shape": [*self.shape],
            "format": self.format,
            "group_size": self.group_size,
            "scale_dtype": scale_dtype,
        }

    @classmethod
    def _placeholder(cls, description: Mapping[str, Any], queue: cl.CommandQueue) -> PackedWeight:
        layout = described_layout(state_of(queue).target.device, description)
        return cls(placeholder(queue, layout.words, np.uint32), layout)


def described_layout(device: Device, description: Mapping[str, Any]) -> PackedLayout:
    """The layout on `device` for what `PackedWeight._description` gives."""
    options = description.get("format"), description.get("group_size"), description.get("scale_dtype", "float32")
    return weight_layout(device, description.get("shape"), *options)


def weight_layout(device: Device, shape: Any, format: Any, group_size: Any, scale_dtype: Any) -> PackedLayout:
    """Checks what a caller says of a weight, and fills in the defaults."""
    if not isinstance(shape := as_tuple(shape), tuple) or len(shape) != 2:
        raise InvalidProblemError(f"shape is {shape!r}; expected (N, K)")
    n, k = (integer(size, "an entry of shape", 0) for size in shape)
    if not isinstance(format, str):
        try:
            format = np.dtype(format).name if format is not None else None
        except TypeError:
            format = repr(format)
    chosen = FORMATS[one_of(format, "format", FORMATS)]
    scale_type = scalar_type(scale_dtype, "scale_dtype", SCALE_TYPES)
    if not chosen.is_quantized:
        if group_size is not None:
            raise InvalidProblemError(f"group_size is {group_size!r}; expected None, as {chosen} has no scales")
        return PackedLayout.for_device(device, chosen, n, k)
    if group_size is None:
        group_size = _DEFAULT_INT4_GROUP if chosen is INT4 else max(1, k)
    group_size = integer(group_size, "group_size", 1)
    if chosen is INT4 and group_size % QUAD:
        raise InvalidProblemError(f"group_size is {group_size}; expected a multiple of 4 for int4")
    return PackedLayout.for_device(device, chosen, n, k, group_size, scale_type)


def as_tuple(shape: Any) -> Any:
    """Any sequence of sizes as a tuple, which can be part of a plan's key. Anything else is left to be refused."""
    if isinstance(shape, np.ndarray):
        shape = shape.tolist()
    return tuple(shape) if isinstance(shape, Sequence) and not isinstance(shape, (str, bytes)) else shape


def packed_weight(args: Arguments, name: str) -> tuple[Tensor, PackedLayout] | None:
    """The storage and layout of the input `name`, if it is a PackedWeight."""
    slot = args.inputs[name]
    if slot.tensor is None or not isinstance(slot.layout, PackedLayout):
        return None
    return slot.tensor, slot.layout


def require_packed(args: Arguments, name: str) -> tuple[Tensor, PackedLayout]:
    if packed := packed_weight(args, name):
        return packed
    raise TypeError(f"{name} is not a PackedWeight; pack_weight makes one")


def new_weight(args: Arguments, layout: PackedLayout) -> Tensor:
    """Declares a PackedWeight as the op's result."""
    args.supported(layout.panels.stored, "format")
    args.returns = lambda results: PackedWeight(results[0], layout)
    storage = layout.storage("storage")
    return args.result(storage.shape, storage.type)


def _describe_scales(args: Arguments) -> Recode:
    storage, layout = require_packed(args, "weight")
    scales = View.of(args.result((layout.n, layout.groups), FLOAT32), "scales", n=[0], group=[1])
    source, sink = Side.panels(storage, layout), Side("plain_scales", scales=scales)
    return Recode("unpack", layout.format, layout.n, layout.k, layout.group_size, None, source, sink)


@operation(_describe_scales, "weight")
def _weight_scales(weight: PackedWeight, *, queue: Queue = None) -> Call[Array]:
    return Call((weight,), (), queue)


def _describe_values(args: Arguments, dtype: str) -> TableRows:
    storage, layout = require_packed(args, "weight")
    values = accumulator(layout.panels.stored)
    formula = epilogue_formula(args, None, Input("y", values), args.result((layout.n, layout.k), BY_NAME[dtype]))
    return TableRows("unpack", storage, layout, None, formula.along(row=[0], col=[1]), values)


@operation(_describe_values, "weight")
def _weight_values(
    weight: PackedWeight, dtype: str, *, out: Array | None = None, queue: Queue = None, wait_for: Events = None
) -> Call[Array]:
    return Call((weight,), (dtype,), queue=queue, wait_for=wait_for, out=out)
