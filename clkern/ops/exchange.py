"""`import_weight` and `export_weight`: the byte layouts of other programs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pyopencl.array import Array

from clkern.calls.call import Call, Config, Events, Queue
from clkern.calls.dispatch import operation
from clkern.dtypes import FLOAT16, FLOAT32, FLOATS
from clkern.errors import InvalidProblemError
from clkern.formats.gguf_blocks import BLOCKS
from clkern.formats.panels import QUAD
from clkern.kernels.stream import StreamProblem
from clkern.layout import round_up
from clkern.ops.checks.common import one_of
from clkern.runtime.arguments import Arguments
from clkern.weights.exchange import exported, imported
from clkern.weights.layouts import LAYOUTS
from clkern.weights.weight import (
    SCALE_TYPES,
    PackedWeight,
    as_tuple,
    layout_of,
    require_packed,
    weight_shape,
    with_activation_order,
)


def _describe_import(args: Arguments, name: object, shape: object, group_size: object) -> StreamProblem:
    foreign = LAYOUTS[one_of(name, "layout", LAYOUTS)]
    format = foreign.formats[-1 if args.optional("zeros") else 0]
    scales = args.optional("scales", SCALE_TYPES if format.has_zeros else FLOATS)
    scale_type = FLOAT16 if not foreign.scales else scales.type if scales and scales.type in SCALE_TYPES else FLOAT32
    if group_size is None and foreign.name in BLOCKS:
        group_size = BLOCKS[foreign.name].group_size
    elif isinstance(group_size, (int, np.integer)) and group_size == -1:
        group_size = max(QUAD, round_up(weight_shape(shape)[-1], QUAD))
    layout = layout_of(args.device, shape, format, group_size, scale_type.name)
    is_shuffled = foreign.has_g_idx and args.optional("g_idx")
    return imported(args, foreign, with_activation_order(layout) if is_shuffled else layout)


@operation(_describe_import, "data", "scales", "zeros", "g_idx")
def import_weight(
    layout: str,
    data: Array,
    scales: Array | None,
    shape: Sequence[int] | NDArray[np.integer[Any]],
    group_size: int | None,
    *,
    zeros: Array | None = None,
    g_idx: Array | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[PackedWeight]:
    """A PackedWeight of `shape` (N, K), from another program's bytes. Nothing is rounded.

    - "w4x8": flat int32 `data` of `K/4 * 4*ceil(N/8)` words, and `scales[groups, N]`.
    - "nibbles": uint8 `data[N, ceil(K/2)]`, `scales[N, groups]`, and optionally uint8 `zeros[N, ceil(groups/2)]`.
    - "gguf_q4_0", and likewise q4_1, q5_0, q5_1, q8_0, q2_k to q6_k, iq4_nl, iq4_xs and mxfp4: uint8
      `data[N, bytes of a row]`, with None for `scales` and `group_size`.
    - "gptq", "gptq_v2": int32 `data[K/8, N]`, `scales[groups, N]`, int32 `zeros[groups, N/8]`, and with activation
      order `g_idx[K]`. If its groups do not have `group_size` elements each, the next wait raises an error.
    - "awq": int32 `data[K, N/8]`, `scales[groups, N]` and int32 `zeros[groups, N/8]`.

    A `group_size` of -1 stands for the whole row. For a stack, `shape` is (E, N, K) and each array starts with E.
    """
    return Call((data, scales, zeros, g_idx), (layout, as_tuple(shape), group_size), queue, wait_for, config)


def _describe_export(args: Arguments, name: object) -> StreamProblem:
    foreign, (_, layout) = LAYOUTS[one_of(name, "layout", LAYOUTS)], require_packed(args, "weight")
    if layout.format not in foreign.formats:
        held = " and ".join(format.name for format in foreign.formats)
        raise InvalidProblemError(f"layout is {name!r}, which holds only {held}; weight has the format {layout.format}")
    if layout.is_shuffled and not foreign.has_g_idx:
        raise InvalidProblemError(f"layout is {name!r}, which has no g_idx; weight was imported with one")
    return exported(args, foreign)


@operation(_describe_export, "weight")
def export_weight(
    weight: PackedWeight,
    layout: str,
    *,
    out: tuple[Array | None, ...] | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[tuple[Array | Any, ...]]:
    """`(data, scales)` of a weight, as `import_weight` takes them. The scales are float32.

    A "gguf_" layout rounds the scales to float16, puts them inside the data, and gives None for `scales`.
    A weight with zero points gives `(data, scales, zeros, g_idx)`, with the scales in the type that they came in,
    and None for a `g_idx` that it was not given.
    """
    ends_in_none = isinstance(out, (tuple, list)) and len(out) > 0 and out[-1] is None
    lacks_last = ends_in_none and isinstance(weight, PackedWeight) and _lacks_last(weight, layout, len(out or ()))
    return Call((weight,), (layout,), queue, wait_for, config, out[:-1] if lacks_last and out else out)


def _lacks_last(weight: PackedWeight, layout: object, results: int) -> bool:
    """Whether the last of so many results is None."""
    if weight._layout.format.has_zeros:
        return results == 4 and not weight._layout.is_shuffled
    return results == 2 and isinstance(layout, str) and layout in BLOCKS
