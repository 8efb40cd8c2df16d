"""The moves to and from the layouts of other programs and of weight files."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pyopencl.array import Array

from clkern.calls.call import Call
from clkern.calls.dispatch import operation
from clkern.dtypes import FLOAT32, FLOATS, INT32, INT64
from clkern.errors import InvalidProblemError
from clkern.formats.panels import PackedLayout
from clkern.kernels.pack.floats import PackFloats
from clkern.kernels.pack.recode import Recode, Side
from clkern.kernels.pack.stack import each_matrix
from clkern.kernels.stream import StreamProblem
from clkern.kernels.view import View
from clkern.layout import Tensor
from clkern.ops.checks.common import shaped
from clkern.runtime.arguments import Arguments
from clkern.weights.layouts import LAYOUTS, ForeignLayout, Part, file_layout
from clkern.weights.weight import PackedWeight, new_weight, require_packed

_G_IDX = Part("k", lambda n, k: (k,), (INT32, INT64))


def imported(args: Arguments, foreign: ForeignLayout, layout: PackedLayout) -> StreamProblem:
    n, k, groups = layout.n, layout.k, layout.groups
    foreign.require(n, k, layout.group_size or 0)
    meaning = f"{foreign.name} for a weight of {layout.shape}"
    scale_types = [layout.scale_type] if layout.format.has_zeros else FLOATS  # beside zeros, their bits are kept

    def given(name: str, part: Part | None, count: int, why_none: str) -> Tensor | None:
        is_given = args.inputs[name].tensor or args.inputs[name].scalar
        if part is None:
            if is_given:
                raise InvalidProblemError(f"{name} is given; expected None, as {foreign.name} {why_none}")
            return None
        shape, grouped = (*layout.stack, *part.shape(n, count)), f"{meaning} in groups of {layout.group_size}"
        if not is_given:
            raise InvalidProblemError(f"{name} is None; expected shape {shape}, {grouped}")
        return shaped(args, name, shape, grouped, part.types or scale_types)

    data = shaped(args, "data", (*layout.stack, *foreign.data.shape(n, k)), meaning, foreign.data.types)
    scales = given("scales", foreign.scales, groups, "keeps them inside the data")
    zeros = given("zeros", foreign.zeros if layout.format.has_zeros else None, groups, "has no zero points")
    g_idx = given("g_idx", _G_IDX if layout.is_shuffled else None, k, "has no activation order")
    source, sink = foreign.side(data, scales, zeros, g_idx), Side.panels(new_weight(args, layout), layout)
    return each_matrix(layout, Recode("import", layout.format, n, k, layout.group_size, source, source, sink))


def exported(args: Arguments, foreign: ForeignLayout) -> StreamProblem:
    storage, layout = require_packed(args, "weight")
    n, k, groups, has_zeros = layout.n, layout.k, layout.groups, layout.format.has_zeros
    foreign.require(n, k, layout.group_size or 0)
    parts = [(foreign.data, k), (foreign.scales, groups)]
    if has_zeros:
        parts += [(foreign.zeros, groups), (_G_IDX if layout.is_shuffled else None, k)]
    scale_type = layout.scale_type if has_zeros else FLOAT32
    data, *others = (
        args.result((*layout.stack, *part.shape(n, count)), (*part.types, scale_type)[0]) if part else None
        for part, count in parts
    )
    assert data

    def padded(results: Sequence[Any]) -> tuple[Any, ...]:
        return (*results, *[None] * (len(parts) - len(results)))

    args.returns = padded
    source, sink = Side.panels(storage, layout), foreign.side(data, *others)
    return each_matrix(layout, Recode("export", layout.format, n, k, layout.group_size, source, source, sink))


def _describe_from_codes(args: Arguments, layout: PackedLayout, foreign: str | None) -> StreamProblem:
    return imported(args, LAYOUTS[foreign] if foreign else file_layout(layout), layout)


@operation(_describe_from_codes, "data", "scales", "zeros", "g_idx")
def _from_codes(
    data: Array,
    scales: Array | None,
    layout: PackedLayout,
    zeros: Array | None = None,
    g_idx: Array | None = None,
    foreign: str | None = None,
) -> Call[PackedWeight]:
    """A quantized weight from the arrays of the layout `foreign`, or else of its `file_layout`."""
    return Call((data, scales, zeros, g_idx), (layout, foreign))


def _describe_to_codes(args: Arguments) -> StreamProblem:
    return exported(args, file_layout(require_packed(args, "weight")[1]))


@operation(_describe_to_codes, "weight")
def _to_codes(weight: PackedWeight) -> Call[tuple[Any, ...]]:
    return Call((weight,), ())


def _describe_from_floats(args: Arguments, layout: PackedLayout) -> StreamProblem:
    latent = View.of(args.tensor("w"), "latent", n=[-2], depth=[-1])
    return each_matrix(layout, PackFloats("pack", latent, new_weight(args, layout), layout))


@operation(_describe_from_floats, "w")
def _from_floats(w: Array, layout: PackedLayout) -> Call[PackedWeight]:
    return Call((w,), (layout,))
