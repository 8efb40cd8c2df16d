"""The slow path for a mean or a variance whose sum overflowed or underflowed, though its elements are finite.

One work-item reads that output's elements again, multiplies them by the power of two `unit` that brings the largest
near 1, and takes their moments by Welford's method. Every other output has a `unit` of 1, and pays only for the test.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from clkern.dtypes import FLOAT16, ScalarType
from clkern.expr.inference import convert
from clkern.expr.nodes import Input, Literal, Node
from clkern.kernels.reduce.formulas import typed
from clkern.kernels.reduce.reducers import Reducer
from clkern.kernels.reduce.reduction import Reduction, count_as, formula_over
from clkern.layout import Tensor


def may_overflow(scalar: ScalarType, working: ScalarType) -> bool:
    """Whether elements of `scalar` can reach the ends of the range that their sums are kept in."""
    return scalar.computed is working and scalar.is_float and scalar is not FLOAT16


def unit_of(scalar: ScalarType, working: ScalarType) -> Node:
    return Input("unit", working) if may_overflow(scalar, working) else Literal(working.literal(1), working)


def or_rescued(scalar: ScalarType, usual: Node, text: str) -> Node:
    """`usual`, or for a rescued output `text`, which may name `unit`, `count` and the fields of the scaled moments."""
    if not may_overflow(scalar, usual.type):
        return usual
    moments = Reducer("rescued", "moments", usual.type)
    symbols = {field: moments[field] for field in moments.fields}
    symbols |= {"count": count_as(usual.type), "unit": Input("unit", usual.type)}
    return typed(f"({text}) if weight > 0 else usual", usual=usual, **symbols)


def with_rescue(
    reduction: Reduction, value: Node, tensors: Sequence[Tensor], result: Node, eps: Node | None
) -> Reduction:
    """Rescues the outputs whose `result` is not finite. With `eps` it is a variance, which must not be tiny either."""
    working = result.type
    if not may_overflow(value.type, working):
        return reduction
    limits = np.finfo(working.dtype)
    lowest = Literal(working.literal(float(limits.tiny / limits.eps**2)), working)
    is_lost = typed("~isfinite(y) | (y + eps < lowest)", y=result, eps=eps, lowest=lowest) if eps else None
    # The peak starts at the root of eps, so that eps cannot overflow when it is scaled too.
    test = is_lost or typed("~isfinite(y)", y=result), typed("sqrt(eps)", eps=eps or lowest)
    return replace(
        reduction,
        rescue_test=formula_over(reduction.kept_shape, tensors, {}, test),
        rescue_read=formula_over(reduction.shape, tensors, {}, [convert(value, working)]),
    )
