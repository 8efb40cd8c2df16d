"""Packed and quantized weights."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyopencl as cl

import clkern as ck
from clkern import to_device
from clkern.reference import quantization
from clkern.reference.calibration import calibrated_values
from clkern.reference.checkpoints import Checkpoint, random_checkpoint
from clkern.selftest.case import Case, uploaded


def weights_cases(queue: cl.CommandQueue, rng: np.random.Generator) -> Iterator[Case]:
    """Packing, quantizing and the layouts of other programs. These must agree bit for bit."""
    w = rng.standard_normal((12, 64), np.float32)
    dw, odd = to_device(w, queue), w[:11, :45]
    for format, group_size in (
        ("float16", None),
        ("int4", 12),
        ("nf4", 16),
        ("mxfp4", 32),
        ("int8", 7),
        ("float8_e5m2", None),
    ):
        expected = quantization.packed_values(odd, format, group_size).astype(np.float32)
        yield Case(
            f"pack as {format}", ck.pack_weight, [dw[:11, :45], format], {"group_size": group_size}, [expected], 0
        )

    expected = quantization.packed_values(odd, "int4", 16).astype(np.float32)
    transposed = to_device(odd.T, queue).T
    yield Case("pack a transposed weight", ck.pack_weight, [transposed, "int4"], {"group_size": 16}, [expected], 0)

    scales = quantization.int4_scales(w, 32, np.float16)
    codes, values = quantization.int4_codes(w, scales, 32), quantization.packed_values(w, "int4", 32, np.float16)
    packed = ck.pack_weight(dw, "int4", scale_dtype="float16")
    yield Case("W_4X8 codes", ck.q4gsw_requant, [dw, scales.T, 32], {}, [quantization.w4x8(codes)], 0)
    for layout, data, own in (
        ("w4x8", quantization.w4x8(codes), scales.T),
        ("nibbles", quantization.nibbles(codes), scales),
        ("gguf_q4_0", quantization.gguf_q4_0(codes, scales), None),
    ):
        yield Case(f"import {layout}", ck.import_weight, [layout, data, own, w.shape, 32], {}, [values], 0)
        yield Case(
            f"export {layout}", ck.export_weight, [packed, layout], {}, [data] if own is None else [data, own], 0
        )

    ids = np.array([3, 12, 0, -1], np.int32)
    rows = np.where((ids[:, None] >= 0) & (ids[:, None] < 12), values[ids % 12], np.nan)
    ignore = {"out_of_range": "ignore"}
    yield Case("embedding, with ids out of range", ck.embedding, [packed, ids], ignore, [rows], 0)

    for name, axis, group_size in (("int8", 1, None), ("float8_e4m3fn", 0, 4)):
        q, scale = quantization.quantize(odd, name, axis, group_size)
        options = {"axis": axis, "group_size": group_size}
        yield Case(f"quantize to {name}", ck.quantize, [dw[:11, :45], name], options, [q, scale], 0)
        expected = quantization.dequantize(q, scale, axis, group_size).astype(np.float32)
        yield Case(f"dequantize {name}", ck.dequantize, [q, scale], options, [expected], 0)


def calibration_cases(queue: cl.CommandQueue, rng: np.random.Generator) -> Iterator[Case]:
    """Calibrated packing. No choice in these cases is near a tie, so every device must make the same ones."""
    w = rng.standard_normal((5, 70), np.float32)
    x = (rng.standard_normal((90, 70)) + rng.standard_normal((90, 1))) * rng.uniform(0.5, 2, 70)
    matrix = (x.T @ x).astype(np.float32)
    for label, moments, format, group_size in (
        ("a diagonal", matrix.diagonal().copy(), "float8_e4m3fn", 70),
        ("a matrix", matrix, "int4", 32),
        ("a diagonal", matrix.diagonal().copy(), "nf4", 32),
    ):
        options = {"group_size": group_size, "calibration": moments}
        expected = calibrated_values(w, moments, format, group_size)
        yield Case(f"{format} by {label}", ck.pack_weight, [w, format], options, [expected], 1e-6)


def checkpoints_cases(queue: cl.CommandQueue, rng: np.random.Generator) -> Iterator[Case]:
    """Other programs' quantized weights: each kind of plane, moved both ways and multiplied."""
    for checkpoint, activations in (
        (random_checkpoint("gguf_q5_k", 3, 256, rng), "int8"),
        (random_checkpoint("gguf_q2_k", 3, 256, rng), None),
        (random_checkpoint("gguf_q3_k", 3, 256, rng), "int8"),
        (random_checkpoint("gguf_iq4_nl", 3, 64, rng), None),
        (random_checkpoint("gguf_iq4_xs", 3, 256, rng), "int8"),
        (random_checkpoint("gguf_mxfp4", 3, 64, rng), "int8"),
        (random_checkpoint("gptq", 8, 40, rng, 16, is_shuffled=True), None),
    ):
        (args, kwargs), layout = import_arguments(checkpoint, queue), checkpoint.layout
        yield Case(f"import {layout}", ck.import_weight, args, kwargs, [checkpoint.values], 0)
        weight = ck.import_weight(*args, **kwargs)
        yield Case(f"export {layout}", ck.export_weight, [weight, layout], {}, checkpoint.arrays, 0)
        x = rng.standard_normal((2, weight.shape[1]), np.float32)
        seen = (
            quantization.packed_values(x, activations, checkpoint.group_size) if activations else x.astype(np.float64)
        )
        label, options = f"{layout} linear, {activations or 'float'} activations", {"activations": activations}
        yield Case(label, ck.linear, [x, weight], options, [seen @ checkpoint.values.T])


def import_arguments(checkpoint: Checkpoint, queue: cl.CommandQueue) -> tuple[list[Any], dict[str, Any]]:
    arguments = [checkpoint.layout, checkpoint.data, checkpoint.scales, checkpoint.values.shape, checkpoint.group_size]
    keywords = {"zeros": checkpoint.zeros, "g_idx": checkpoint.g_idx}
    return [uploaded(argument, queue) for argument in arguments], uploaded(keywords, queue)
