"""Other programs' quantized weights: each kind of plane, moved both ways and multiplied."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyopencl as cl

import clkern as ck
from clkern import to_device
from clkern.reference.checkpoints import Checkpoint, random_checkpoint
from clkern.reference.quantization import packed_values
from clkern.selftest.case import Case, packing_case


def import_arguments(checkpoint: Checkpoint, queue: cl.CommandQueue) -> tuple[list[Any], dict[str, Any]]:
    parts = checkpoint.data, checkpoint.scales, checkpoint.zeros, checkpoint.g_idx
    data, scales, zeros, g_idx = (None if part is None else to_device(part, queue) for part in parts)
    arguments = [checkpoint.layout, data, scales, checkpoint.values.shape, checkpoint.group_size]
    return arguments, {"zeros": zeros, "g_idx": g_idx}


def cases(queue: cl.CommandQueue, rng: np.random.Generator) -> Iterator[Case]:
    for checkpoint, activations in (
        (random_checkpoint("gguf_q5_k", 3, 256, rng), "int8"),
        (random_checkpoint("gptq", 8, 40, rng, 16, is_shuffled=True), None),
    ):
        (args, kwargs), layout = import_arguments(checkpoint, queue), checkpoint.layout
        yield packing_case(f"import {layout}", ck.import_weight, args, kwargs, checkpoint.values)
        weight = ck.import_weight(*args, **kwargs)
        yield Case(f"export {layout}", ck.export_weight, [weight, layout], {}, checkpoint.arrays, 0)
        x = rng.standard_normal((2, weight.shape[1]), np.float32)
        seen = packed_values(x, activations, checkpoint.group_size) if activations else x.astype(np.float64)
        label, options = f"{layout} linear, {activations or 'float'} activations", {"activations": activations}
        yield Case(label, ck.linear, [to_device(x, queue), weight], options, [seen @ checkpoint.values.T])
