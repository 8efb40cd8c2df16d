"""Packing floats as nf4 and mxfp4."""

from statistics import NormalDist

import gguf
import numpy as np
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.formats.table import FORMATS
from clkern.reference.calibration import calibrated_values
from clkern.reference.quantization import TABLES, packed_values, spread, table_values
from tests.support import assert_close, bfloat16, one_of_each_schedule, reports

MXFP4 = gguf.GGMLQuantizationType.MXFP4
each_format = pytest.mark.parametrize("format", TABLES)


def assert_holds(weight, values):
    np.testing.assert_array_equal(to_host(weight.dequantize()), values.astype(np.float32))


def test_nf4s_values_are_quantiles_of_the_normal_distribution():
    top = 1 - (1 / 32 + 1 / 30) / 2
    below, above = (np.vectorize(NormalDist().inv_cdf)(np.linspace(0.5, top, count)) for count in (8, 9))
    np.testing.assert_allclose(TABLES["nf4"], np.r_[-below[:0:-1], above] / above[-1], atol=1e-6)
    np.testing.assert_array_equal(TABLES["nf4"], np.float32(FORMATS["nf4"].values))


def test_mxfp4_has_the_bytes_that_the_gguf_package_gives(queue, rng):
    w = rng.standard_normal((37, 96)).astype(bfloat16).astype(np.float32)  # so few bits make many ties
    w[3] = 0
    data, _ = ck.export_weight(ck.pack_weight(to_device(w, queue), "mxfp4"), "gguf_mxfp4")
    np.testing.assert_array_equal(to_host(data), gguf.quantize(w, MXFP4))


def test_every_exponent_means_what_the_gguf_package_says(queue, rng):
    data = rng.integers(0, 256, (256, 17), np.uint8)
    data[:, 0] = range(256)
    weight = ck.import_weight("gguf_mxfp4", to_device(data, queue), None, (256, 32), None)
    with np.errstate(over="ignore"):
        assert_holds(weight, gguf.dequantize(data, MXFP4))
    np.testing.assert_array_equal(to_host(ck.export_weight(weight, "gguf_mxfp4")[0]), data)


@each_format
def test_a_ragged_weight_is_packed_saved_and_multiplied(queue, rng, tmp_path, format):
    w, x = rng.standard_normal((37, 139), np.float32), rng.standard_normal((1, 139), np.float32)
    w[3] = 0
    ck.save_weights(tmp_path / "w", {"w": ck.pack_weight(to_device(w, queue), format)})
    weight, values = ck.load_weights(tmp_path / "w", queue)["w"], packed_values(w, format)
    assert (weight.format, weight.group_size) == (format, {"nf4": 64, "mxfp4": 32}[format])
    assert_holds(weight, values)
    assert_close(ck.linear(to_device(x, queue), weight), x @ values.T)


@pytest.mark.slow
@each_format
@pytest.mark.parametrize("on", ["queue", "gpu_queue"])
def test_every_schedule(request, rng, format, on):
    queue = request.getfixturevalue(on)
    w, x = rng.standard_normal((37, 139), np.float32), rng.standard_normal((11, 139), np.float32)
    weight = ck.pack_weight(to_device(w.T.copy(), queue).T, format, scale_dtype="float16")
    values, dx = packed_values(w, format, None, np.float16), to_device(x, queue)
    assert_close(ck.linear_backward_input(dx[:, :37], weight), x[:, :37] @ values)
    for activations, seen in (None, x), ("int8", packed_values(x, "int8", weight.group_size)):
        for config in one_of_each_schedule(ck.plan(ck.linear, dx, weight, activations=activations)):
            if config["schedule"] != ("staged" if on == "queue" else "registers"):
                assert_close(ck.linear(dx, weight, activations=activations, config=config), seen @ values.T)


@pytest.mark.slow
@each_format
def test_requantize_keeps_or_refreshes_the_scales(queue, rng, format):
    w, moved = rng.standard_normal((2, 37, 139), np.float32)
    weight = ck.pack_weight(to_device(w, queue), format)
    scales = spread(to_host(weight.scales), weight.group_size, 139)
    ck.requantize(to_device(3 * moved, queue), weight)
    assert_holds(weight, table_values(3 * moved, scales, format))
    ck.requantize(to_device(3 * moved, queue), weight, refresh_scales=True)
    assert_holds(weight, packed_values(3 * moved, format))


@pytest.mark.slow
@each_format
def test_calibration_makes_the_references_choices(queue, rng, format):
    w, x = rng.standard_normal((5, 70), np.float32), rng.standard_normal((90, 70)) + rng.standard_normal((90, 1))
    moments = (x.T @ x).astype(np.float32)
    weight = ck.pack_weight(to_device(w, queue), format, group_size=32, calibration=to_device(moments, queue))
    values = to_host(weight.dequantize())
    np.testing.assert_allclose(values, calibrated_values(w, moments, format, 32), rtol=1e-6)
    assert np.square(x @ (values - w).T).sum() < np.square(x @ (packed_values(w, format, 32) - w).T).sum()


@pytest.mark.parametrize("bad", [np.nan, -np.inf])
def test_a_group_that_is_not_finite_is_not_hidden(queue, rng, bad):
    w = rng.standard_normal((37, 139), np.float32)
    w[1, 70] = bad
    values = to_host(ck.pack_weight(to_device(w, queue), "nf4").dequantize())
    assert np.argwhere(np.isnan(values)).tolist() == [[1, k] for k in range(64, 128)]
    with reports(queue, "no power of two can be its scale"):
        ck.pack_weight(to_device(w, queue), "mxfp4")
