import gguf
import numpy as np
import pytest

import clkern as ck
from benchmarks.peers import matmul_nbits
from clkern import to_device, to_host
from clkern.reference import quantization
from tests.support import assert_close, reports, scattered


@pytest.mark.parametrize(
    ("layout", "n", "k", "group_size"), [("w4x8", 44, 72, 12), ("nibbles", 37, 75, 32), ("nibbles", 1, 1, 4)]
)
def test_import_and_export_keep_every_bit(queue, gpu_queue, rng, layout, n, k, group_size):
    codes, scales = rng.integers(0, 16, (n, k), np.uint8), rng.standard_normal((n, -(-k // group_size)), np.float32)
    data, own = getattr(quantization, layout)(codes), scales.T if layout == "w4x8" else scales
    for each in (queue, gpu_queue):
        weight = ck.import_weight(layout, scattered(each, data, rng), scattered(each, own, rng), [n, k], group_size)
        values = (codes - np.float32(8)) * quantization.spread(scales, group_size, k)
        np.testing.assert_array_equal(to_host(weight.dequantize()), values)
        for got, expected in zip(ck.export_weight(weight, layout), (data, own), strict=True):
            np.testing.assert_array_equal(to_host(got), expected, strict=True)


def test_a_spare_nibble_is_ignored_and_exported_as_8(queue):
    data, scale = to_device(np.uint8([[0x21, 0xF3]]), queue), to_device(np.float32([[1]]), queue)
    assert to_host(ck.export_weight(ck.import_weight("nibbles", data, scale, (1, 3), 4), "nibbles")[0]).tolist() == [
        [0x21, 0x83]
    ]


@pytest.mark.parametrize("shape", [np.array([1, 3]), np.uint8([1, 3]), [np.int32(1), 3], range(1, 4, 2)], ids=repr)
def test_a_shape_is_any_sequence_of_integers(queue, shape):
    data, scale = to_device(np.uint8([[0x21, 0xF3]]), queue), to_device(np.float32([[1]]), queue)
    assert to_host(ck.import_weight("nibbles", data, scale, shape, 4).dequantize()).tolist() == [[-7, -6, -5]]


def test_gguf_agrees_with_the_gguf_package(queue, rng):
    kind = gguf.GGMLQuantizationType.Q4_0
    data = gguf.quantize(rng.standard_normal((37, 96), np.float32) * np.logspace(-8, 3, 37, dtype="f")[:, None], kind)
    weight = ck.import_weight("gguf_q4_0", scattered(queue, data, rng), None, (37, 96), 32)
    np.testing.assert_array_equal(to_host(weight.dequantize()), gguf.dequantize(data, kind))
    exported, scales = ck.export_weight(weight, "gguf_q4_0")
    assert scales is None
    np.testing.assert_array_equal(to_host(exported), data)


def test_gguf_export_rounds_the_scales_to_float16(queue, rng):
    w = rng.standard_normal((3, 64), np.float32) * np.float32([[1], [1e-9], [1e7]])
    scales = quantization.int4_scales(w, 32)
    with reports(queue, "export_weight: a scale is too large for float16"):
        data, _ = ck.export_weight(ck.pack_weight(to_device(w, queue), "int4"), "gguf_q4_0")
    np.testing.assert_array_equal(to_host(data), quantization.gguf_q4_0(quantization.int4_codes(w, scales, 32), scales))


@pytest.mark.parametrize("group_size", [16, 32, 128])
def test_nibbles_give_the_same_product_in_onnx_runtime(queue, rng, group_size):
    pytest.importorskip("onnxruntime")
    x, w = rng.standard_normal((13, 576), np.float32), rng.standard_normal((19, 576), np.float32)
    weight = ck.pack_weight(to_device(w, queue), "int4", group_size=group_size)
    peer = matmul_nbits([tuple(map(to_host, ck.export_weight(weight, "nibbles")))], 576, group_size)
    assert_close(ck.linear(to_device(x, queue), weight), peer(x))


def test_bad_input_is_named(queue):
    w = to_device(np.ones((6, 64), np.float32), queue)
    weight = ck.pack_weight(w, "int4")
    data, scales = ck.export_weight(weight, "nibbles")
    words = to_device(np.zeros(7, np.int32), queue)
    for call, message in [
        (lambda: ck.export_weight(weight, "awq"), "layout is 'awq'"),
        (lambda: ck.export_weight(weight, "w4x8"), r"shape \(6, 64\).*multiples of 4"),
        (lambda: ck.export_weight(ck.pack_weight(w, "int4", group_size=64), "gguf_q4_0"), "group_size 64"),
        (lambda: ck.export_weight(ck.pack_weight(w[:, :40], "int4"), "gguf_q4_0"), "K a multiple of 32"),
        (lambda: ck.export_weight(ck.pack_weight(w, "int8"), "nibbles"), "format int8"),
        (
            lambda: ck.import_weight("nibbles", data, scales, (6, 60), 32),
            r"data has shape \(6, 32\); expected \(6, 30\)",
        ),
        (
            lambda: ck.import_weight("nibbles", data, scales, (6, 64), 16),
            r"scales has shape \(6, 2\); expected \(6, 4\)",
        ),
        (lambda: ck.import_weight("nibbles", w, scales, (6, 64), 32), "dtype of data is 'float32'"),
        (lambda: ck.import_weight("nibbles", data, None, (6, 64), 32), "scales is None"),
        (lambda: ck.import_weight("nibbles", data, scales, 6, 32), "shape is 6"),
        (lambda: ck.import_weight("nibbles", data, scales, np.array([6.0, 64.0]), 32), "shape is 6.0"),
        (lambda: ck.import_weight("nibbles", data, scales, np.array([[6, 64]]), 32), "shape is"),
        (lambda: ck.import_weight("nibbles", data, scales, b"\6@", 32), "shape is"),
        (lambda: ck.export_weight(weight, "gguf_q4_0", out=()), "out"),
        (lambda: ck.import_weight("w4x8", words, scales, (4, 8), 4), r"data has shape \(7,\); expected \(8,\)"),
        (lambda: ck.import_weight("gguf_q4_0", data[:, :18], scales, (6, 32), 32), "scales is given"),
    ]:
        with pytest.raises(ck.InvalidProblemError, match=message):
            call()
