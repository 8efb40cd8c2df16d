"""Making packed weights from floats: `pack_weight`, `requantize` and `q4gsw_requant`."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from pyopencl.array import Array

from clkern.calls.call import Call, Config, Events, Queue
from clkern.calls.dispatch import operation
from clkern.dtypes import FLOATS
from clkern.errors import InvalidProblemError, UnsupportedError
from clkern.formats.panels import PackedLayout
from clkern.formats.table import INT4
from clkern.kernels.base import Problem
from clkern.kernels.calibration.feedback import factor_workspace
from clkern.kernels.calibration.layer import Layer
from clkern.kernels.calibration.problem import Calibrate
from clkern.kernels.pack.floats import PackFloats
from clkern.kernels.pack.recode import Recode, Side
from clkern.kernels.pack.stack import each_matrix
from clkern.kernels.stream import StreamProblem
from clkern.kernels.view import View
from clkern.layout import Tensor
from clkern.ops.checks.common import integer, matrix, matrix_or_stack, shaped
from clkern.runtime.arguments import Arguments
from clkern.weights.layouts import LAYOUTS
from clkern.weights.weight import PackedWeight, new_weight, require_packed, require_rounding_rule, weight_layout


def _latent(w: Tensor) -> View:
    return View.of(w, "latent", n=[-2], depth=[-1])


def _written(op: str, w: Tensor, storage: Tensor, layout: PackedLayout, scales: Side | None) -> StreamProblem:
    if not layout.format.is_quantized:
        return each_matrix(layout, PackFloats(op, _latent(w), storage, layout))
    source, sink = Side("latent", _latent(w)), Side.panels(storage, layout)
    return each_matrix(layout, Recode(op, layout.format, layout.n, layout.k, layout.group_size, source, scales, sink))


def _packing(w: Tensor, scales: Tensor | None, storage: Tensor, layout: PackedLayout) -> StreamProblem:
    given = scales and Side("plain_scales", scales=View.of(scales, "scales", n=[-2], group=[-1]))
    return _written("pack", w, storage, layout, given or Side("latent", _latent(w)))


def _moments(args: Arguments, k: int) -> Tensor | None:
    moments = args.optional("calibration", FLOATS)
    if moments and moments.shape not in ((k,), (k, k)):
        raise InvalidProblemError(
            f"calibration has shape {moments.shape}; expected {(k, k)} for X.T @ X of the layer's inputs X, "
            f"or {(k,)} for its diagonal"
        )
    if moments and moments.ndim == 2 and (needed := factor_workspace(k).nbytes) > args.device.max_allocation:
        raise UnsupportedError(
            f"calibration has shape {moments.shape}, which needs a buffer of {needed} bytes; "
            f"{args.device.name} allows {args.device.max_allocation}, so pass its diagonal"
        )
    return moments


def _describe_pack(args: Arguments, format: object, group_size: object, scale_dtype: object) -> Problem:
    w = matrix_or_stack(args, "w")
    layout = weight_layout(args.device, w.shape, w.type.name if format is None else format, group_size, scale_dtype)
    for name in ("scales", "calibration"):
        if args.optional(name) and not layout.format.is_quantized:
            raise InvalidProblemError(f"{name} is given; expected None, as {layout.format} has no scales")
    scales = None
    if args.optional("scales"):
        shape = *layout.stack, layout.n, layout.groups
        scales = shaped(args, "scales", shape, f"[N, groups] for groups of {layout.group_size}")
    if layout.experts and args.optional("calibration"):
        raise InvalidProblemError(f"calibration is given; expected None, as w is a stack of shape {w.shape}")
    moments = _moments(args, layout.k)
    packing = partial(_packing, storage=new_weight(args, layout), layout=layout)
    if moments and w.size and (moments.ndim == 2 or not scales):  # a diagonal bears only on the scales
        return Calibrate(Layer(w, moments, scales, layout), packing)
    return packing(w, scales)


@operation(_describe_pack, "w", "scales", "calibration")
def pack_weight(
    w: Array,
    format: Any = None,
    *,
    group_size: int | None = None,
    scales: Array | None = None,
    scale_dtype: Any = np.float32,
    calibration: Array | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[PackedWeight]:
    """Packs `w[N, K]` for `linear`, or a stack `w[E, N, K]` for `expert_linear`, and returns a PackedWeight.

    `format` is "float32", "float16", "bfloat16", "float64", "int4", "nf4", "mxfp4", "int8", "float8_e4m3fn" or
    "float8_e5m2"; None keeps the type of `w`. `group_size` defaults to 32 for int4 and mxfp4, 64 for nf4 and the whole
    row for 8-bit formats, and the last group may be short. `scales[N, groups]` replaces the computed scales. Both are
    rounded to `scale_dtype`, or for mxfp4 down to a power of two.

    `calibration` is `X.T @ X` of the layer's inputs, [K, K], or its diagonal, [K]. The diagonal picks scales that
    favour the large inputs. The matrix also picks codes whose errors cancel on such inputs.
    """
    return Call((w, scales, calibration), (format, group_size, scale_dtype), queue, wait_for, config)


def _describe_requantize(args: Arguments, refresh_scales: bool) -> StreamProblem:
    storage, layout = require_packed(args, "weight")
    require_rounding_rule(layout.format, "the format of weight")
    latent = shaped(args, "latent", layout.shape, "that of the weight")
    return _written("requantize", latent, storage, layout, Side("latent", _latent(latent)) if refresh_scales else None)


@operation(_describe_requantize, "latent", "weight")
def requantize(
    latent: Array,
    weight: PackedWeight,
    *,
    refresh_scales: bool = False,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[None]:
    """Rewrites `weight` in place from the floats `latent` of its shape. Its scales stay unless `refresh_scales`."""
    return Call((latent, weight), (bool(refresh_scales),), queue, wait_for, config)


def _describe_q4gsw(args: Arguments, group_size: object) -> Recode:
    latent, group = matrix(args, "latent"), integer(group_size, "group_size", 1)
    (n, k), w4x8 = latent.shape, LAYOUTS["w4x8"]
    w4x8.require(n, k, group)
    scales = shaped(args, "scales", (k // group, n), "[K / group_size, N]")
    sink = w4x8.side(args.result(w4x8.data.shape(n, k), w4x8.data.types[0]), scales)
    return Recode("q4gsw_requant", INT4, n, k, group, Side("latent", _latent(latent)), None, sink)


@operation(_describe_q4gsw, "latent", "scales")
def q4gsw_requant(
    latent: Array,
    scales: Array,
    group_size: int,
    *,
    out: Array | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[Array]:
    """The 4-bit codes of `latent[N, K]` under `scales[K / group_size, N]`, as ExecuTorch's flat int32 W_4X8.

    N, K and `group_size` must be positive multiples of 4, and `group_size` must divide K.
    """
    return Call((latent, scales), (group_size,), queue, wait_for, config, out)
