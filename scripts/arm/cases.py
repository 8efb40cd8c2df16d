"""Products of int8 activations, with one row and with many, that reach each way through the integer dots."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyopencl as cl

import clkern as ck
from clkern.reference import quantization
from clkern.reference.checkpoints import random_checkpoint
from clkern.selftest.case import Case

# The weights' format and group size, and K. The last K is no multiple of two quads.
LAYERS = [("int8", None, 136), ("int4", 32, 96), ("int8", 16, 72), ("gguf_q5_k", 32, 256), ("int8", None, 75)]


def dot_cases(queue: cl.CommandQueue, format: str, group: int | None, k: int) -> Iterator[tuple[Case, dict[str, Any]]]:
    """Each with a config."""
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((19, k), np.float32), rng.standard_normal((21, k), np.float32)
    if format.startswith("gguf"):
        checkpoint = random_checkpoint(format, 21, k, rng)
        weight = ck.import_weight(format, ck.to_device(checkpoint.arrays[0], queue), None, w.shape, None)
        values = checkpoint.values
    else:
        weight = ck.pack_weight(ck.to_device(w, queue), format, group_size=group)
        values = quantization.packed_values(w, format, group)
    expected = quantization.packed_values(x, "int8", group) @ values.T
    for rows in 1, 19:
        arguments, options = [ck.to_device(x[:rows], queue), weight], {"activations": "int8"}
        config = ck.plan(ck.linear, *arguments, **options).config
        case = Case(f"{rows} x {k} by {format}", ck.linear, arguments, options, [expected[:rows]])
        yield case, config
        if config["dot"] == "i8mm":
            yield case, {**config, "weights": "copied", "rows": 2, "vectors": 4, "block_depth": 32}
