"""The GPUs' integer dots. Plain C stands in for each built-in, so their kernels run anywhere."""

import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import clkern as ck
from clkern import to_device
from clkern.runtime.build import programs
from clkern.runtime.devices import probe
from clkern.runtime.target import state_of
from tests.devices.described import DEVICES
from tests.support import GPU_FACTS, assert_close, one_of_each_schedule, queue_as

BYTES = """
int4 bytes_of(uint word, bool is_signed) {
    return is_signed ? convert_int4(as_char4(word)) : convert_int4(as_uchar4(word));
}
int own_sudot4(bool a_is_signed, uint a, bool b_is_signed, uint b, int sum, bool saturates) {
    const int4 products = bytes_of(a, a_is_signed) * bytes_of(b, b_is_signed);
    const int dot = products.x + products.y + products.z + products.w;
    return saturates ? add_sat(sum, dot) : sum + dot;
}
#define own_sdot4(a, b, sum, saturates) own_sudot4(true, a, true, b, sum, saturates)
"""
# As clang has them: declared only from OpenCL C 2.0 on.
LATE = """
#define own_4x8packed_us_int(a, b) own_sudot4(false, a, true, b, 0, false)
#define own_4x8packed_ss_int(a, b) own_sudot4(true, a, true, b, 0, false)
#define own_acc_sat_4x8packed_us_int(a, b, sum) own_sudot4(false, a, true, b, sum, true)
"""
NAMES = ["khr", "khr_sat", "khr_signed", "sdot4", "sudot4"]


@pytest.fixture
def stand_ins(monkeypatch):
    real_build = programs.build

    def build(context, device, source, options):
        language = [option for option in options if option.startswith("-cl-std")]
        assert "4x8packed" in source or not language
        source = re.sub(r"__builtin_amdgcn_|\bdot_(?=\w*4x8packed)", "own_", source)
        options = [option for option in options if option not in language]
        return real_build(context, device, BYTES + LATE * bool(language) + source, options)

    monkeypatch.setattr(programs, "build", build)


def queue_with(queue, name, language_version="3.0"):
    return queue_as(queue, **{**GPU_FACTS, "integer_dots": (name, "portable")}, language_version=language_version)


def is_proved(queue, name):
    return probe._dot_is_exact(queue, state_of(queue).target.device, name)


@pytest.mark.parametrize("name", NAMES)
def test_the_probe_passes_a_right_dot(queue, stand_ins, name):
    assert is_proved(queue_with(queue, name), name)


def test_the_probe_refuses_a_dot_that_is_missing_or_wrong(queue, stand_ins, monkeypatch):
    assert not is_proved(queue_with(queue, "khr", language_version=""), "khr")
    monkeypatch.setitem(globals(), "BYTES", BYTES.replace("own_sudot4(true", "own_sudot4(false"))
    assert not is_proved(queue_with(queue, "sdot4"), "sdot4")


@pytest.mark.parametrize(
    ("name", "format", "group_size"),
    [*((name, "int8", None) for name in NAMES), ("khr_signed", "int4", 32), ("sdot4", "int8", 32)],
)
def test_products_are_exact(queue, stand_ins, rng, name, format, group_size):
    """Each group holds the value that makes its scale 1."""
    queue, lowest = queue_with(queue, name), {"int8": -127, "int4": -8}[format]
    x, w = rng.integers(-127, 128, (3, 72)), rng.integers(lowest, 7 if format == "int4" else 128, (5, 72))
    x[:, ::32], w[:, ::32] = 127, lowest
    weight = ck.pack_weight(to_device(np.float32(w), queue), format, group_size=group_size)
    arguments = to_device(np.float32(x), queue), weight
    plan = ck.plan(ck.linear, *arguments, activations="int8")
    assert f"{name}_dot" in plan.source
    for config in one_of_each_schedule(plan)[: 2 if name == "khr_signed" else 1]:
        assert_close(ck.linear(*arguments, activations="int8", config=config), x @ w.T, 0)


@pytest.mark.parametrize("name", [name for name, device in DEVICES.items() if device.architecture or device.platform])
def test_each_gpu_claims_the_dots_that_it_is_described_with(name):
    device = DEVICES[name]
    driver = SimpleNamespace(extensions="cl_khr_integer_dot_product" if device.platform else "")
    assert (*probe._claimed_dots(device, driver), "portable") == device.integer_dots


@pytest.mark.parametrize(("is_cpu", "ranked"), [(True, ("portable", "khr")), (False, ("khr", "portable"))])
def test_a_dot_of_single_lanes_comes_last_on_a_cpu(queue, monkeypatch, is_cpu, ranked):
    monkeypatch.setattr(probe, "_claimed_dots", lambda *_: ["khr"])
    monkeypatch.setattr(probe, "_dot_is_exact", lambda *_: True)
    assert probe._probed(replace(probe.probe(queue.device), is_cpu=is_cpu), queue).integer_dots == ranked
