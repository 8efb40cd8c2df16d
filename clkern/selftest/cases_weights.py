"""Packing, quantizing and the layouts of other programs. These must agree bit for bit."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyopencl as cl

import clkern as ck
from clkern import to_device
from clkern.reference import quantization
from clkern.selftest.case import Case, packing_case


def cases(queue: cl.CommandQueue, rng: np.random.Generator) -> Iterator[Case]:
    w = rng.standard_normal((12, 64), np.float32)
    dw, odd = to_device(w, queue), w[:11, :45]
    for format, group_size in (("float16", None), ("int4", 12), ("int8", 7), ("float8_e5m2", None)):
        expected = quantization.packed_values(odd, format, group_size).astype(np.float32)
        yield packing_case(
            f"pack as {format}", ck.pack_weight, [dw[:11, :45], format], {"group_size": group_size}, expected
        )

    expected = quantization.packed_values(odd, "int4", 16).astype(np.float32)
    transposed = to_device(odd.T.copy(), queue).T
    yield packing_case("pack a transposed weight", ck.pack_weight, [transposed, "int4"], {"group_size": 16}, expected)

    scales = quantization.int4_scales(w, 32, np.float16)
    codes, values = quantization.int4_codes(w, scales, 32), quantization.packed_values(w, "int4", 32, np.float16)
    packed = ck.pack_weight(dw, "int4", scale_dtype="float16")
    yield Case("W_4X8 codes", ck.q4gsw_requant, [dw, to_device(scales.T, queue), 32], {}, [quantization.w4x8(codes)], 0)
    for layout, data, own in (
        ("w4x8", quantization.w4x8(codes), scales.T),
        ("nibbles", quantization.nibbles(codes), scales),
        ("gguf_q4_0", quantization.gguf_q4_0(codes, scales), None),
    ):
        arguments = [layout, to_device(data, queue), None if own is None else to_device(own, queue), w.shape, 32]
        yield packing_case(f"import {layout}", ck.import_weight, arguments, {}, values)
        yield Case(
            f"export {layout}", ck.export_weight, [packed, layout], {}, [data] if own is None else [data, own], 0
        )

    ids = np.array([3, 12, 0, -1], np.int32)
    rows = np.where((ids[:, None] >= 0) & (ids[:, None] < 12), values[ids % 12], np.nan)
    ignore = {"out_of_range": "ignore"}
    yield Case("embedding, with ids out of range", ck.embedding, [packed, to_device(ids, queue)], ignore, [rows], 0)

    for name, axis, group_size in (("int8", 1, None), ("float8_e4m3fn", 0, 4)):
        q, scale = quantization.quantize(odd, name, axis, group_size)
        options = {"axis": axis, "group_size": group_size}
        yield Case(f"quantize to {name}", ck.quantize, [dw[:11, :45], name], options, [q, scale], 0)
        expected = quantization.dequantize(q, scale, axis, group_size).astype(np.float32)
        yield Case(
            f"dequantize {name}", ck.dequantize, [to_device(q, queue), to_device(scale, queue)], options, [expected], 0
        )
