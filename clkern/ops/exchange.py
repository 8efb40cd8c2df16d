"""`import_weight` and `export_weight`: the byte layouts of other programs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pyopencl.array import Array

from clkern.calls.call import Call, Config, Events, Queue
from clkern.calls.checks import one_of
from clkern.calls.dispatch import operation
from clkern.dtypes import FLOAT16, FLOAT32, FLOATS
from clkern.errors import InvalidProblemError
from clkern.formats.table import INT4
from clkern.kernels.pack.recode import Recode
from clkern.runtime.arguments import Arguments
from clkern.weights.exchange import LAYOUTS, exported, imported
from clkern.weights.weight import SCALE_TYPES, PackedWeight, as_tuple, require_packed, weight_layout


def _describe_import(args: Arguments, name: object, shape: object, group_size: object) -> Recode:
    foreign = LAYOUTS[one_of(name, "layout", LAYOUTS)]
    scales = args.optional("scales", FLOATS)
    scale_type = (
        FLOAT16 if not foreign.scales_axes else scales.type if scales and scales.type in SCALE_TYPES else FLOAT32
    )
    return imported(args, foreign, weight_layout(args.device, shape, "int4", group_size, scale_type.name))


@operation(_describe_import, "data", "scales")
def import_weight(
    layout: str,
    data: Array,
    scales: Array | None,
    shape: Sequence[int] | NDArray[np.integer[Any]],
    group_size: int,
    *,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[PackedWeight]:
    """An int4 PackedWeight of `shape` (N, K), from another program's bytes. Nothing is rounded.

    - "w4x8": flat int32 `data` of K/4 * 4*ceil(N/8) words, and `scales[K / group_size, N]`.
    - "nibbles": uint8 `data[N, ceil(K/2)]`, and `scales[N, groups]`.
    - "gguf_q4_0": uint8 `data[N, 18*K/32]`, `scales=None` and `group_size=32`.
    """
    return Call((data, scales), (layout, as_tuple(shape), group_size), queue, wait_for, config)


def _describe_export(args: Arguments, name: object) -> Recode:
    foreign, (_, layout) = LAYOUTS[one_of(name, "layout", LAYOUTS)], require_packed(args, "weight")
    if layout.format is not INT4:
        raise InvalidProblemError(f"weight has the format {layout.format}; the layout {foreign.name} holds only int4")
    return exported(args, foreign)


@operation(_describe_export, "weight")
def export_weight(
    weight: PackedWeight,
    layout: str,
    *,
    out: tuple[Array, Array | None] | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[tuple[Array, Array | None]]:
    """`(data, scales)` of an int4 weight, as `import_weight` takes them. The scales are float32.

    "gguf_q4_0" rounds the scales to float16, puts them inside the data, and gives None for `scales`.
    """
    lacks_scales = isinstance(out, (tuple, list)) and len(out) == 2 and out[1] is None and layout == "gguf_q4_0"
    outs = out[:1] if lacks_scales and out else out
    return Call((weight,), (layout,), queue, wait_for, config, outs)
