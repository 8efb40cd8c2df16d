"""A packed weight as the parameters of a kernel."""

from __future__ import annotations

from clkern.dtypes import INT32, INT64, ScalarType
from clkern.formats.panels import PackedLayout
from clkern.kernels.faults import fault_flag
from clkern.kernels.launch import Param, Pointer, sizes
from clkern.layout import Tensor


def storage_params(storage: Tensor, layout: PackedLayout, writes: bool = False) -> list[Param]:
    """What the defs of templates/pack/panels.mako use."""
    params = [Pointer("w", storage, writes), *sizes(INT32, w_columns=layout.columns, w_quads=layout.quads)]
    if layout.format.is_quantized:
        params += sizes(INT32, w_groups=layout.groups) + sizes(INT64, w_scales_at=layout.data_words)
    if layout.is_shuffled:
        order_at = layout.data_words + layout.plane_words
        params += sizes(INT64, w_order_at=order_at, w_places_at=order_at + layout.k)
    return params


NO_EXPONENT = fault_flag("no_exponent", "a group has a NaN or an infinity, and no power of two can be its scale")


def scale_flags(scale_type: ScalarType) -> list[Param]:
    """What `check_scale` of templates/quantize/rules.mako uses."""
    cause = f"a scale is too large for {scale_type}, which holds {scale_type.limits[1]:g} at most; see scale_dtype"
    return [fault_flag("large_scale", cause)] if scale_type.size < 4 else []
