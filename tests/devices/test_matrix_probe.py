"""A matrix instruction is used only as far as its probe has seen exact products."""

import dataclasses

import pytest

from clkern.cli.output import device_facts
from clkern.dtypes import FLOAT16, INT8
from clkern.kernels.fragments import claimed_unit
from clkern.kernels.launch import Launch
from clkern.runtime.devices.probe import _probed, probe
from clkern.runtime.devices.probe_matrix import with_proven_unit
from tests.support import GPU_FACTS, each_matrix_unit

STAND_IN = claimed_unit("sm_80")._replace(is_stand_in=True)


@pytest.fixture
def probed(queue):
    facts = dataclasses.replace(probe(queue.device), **GPU_FACTS)
    return lambda claim: with_proven_unit(facts, claim, queue.device)


def edit_sources(monkeypatch, old, new):
    text = Launch.text
    monkeypatch.setattr(Launch, "text", lambda *arguments: text(*arguments).replace(old, new))


@each_matrix_unit("mma.sync")
def test_the_stand_in_passes(probed, architecture):
    claim = claimed_unit(architecture)._replace(is_stand_in=True)
    device = probed(claim)
    assert (device.matrix_unit, device.failed_probes) == (claim, ())


def test_a_type_with_wrong_sums_is_left_out(probed, monkeypatch):
    edit_sources(monkeypatch, "return as_char(bits);", "return bits;")
    device = probed(STAND_IN._replace(elements=(FLOAT16, INT8)))
    assert device.matrix_unit == STAND_IN._replace(elements=(FLOAT16,))
    assert device.failed_probes == ("mma.sync with cp.async for int8: gives wrong sums",)


def test_the_instruction_serves_where_its_copies_never_land(probed, monkeypatch):
    edit_sources(monkeypatch, "*copy.to = copy.bits", "")
    device = probed(STAND_IN._replace(elements=(INT8,)))
    assert device.matrix_unit == STAND_IN._replace(elements=(INT8,), has_async_copy=False)


def test_an_instruction_that_does_not_build_costs_a_line(queue, probed):
    if not probe(queue.device).is_cpu:
        pytest.skip("a GPU may have the instruction")
    device = probed(claimed_unit("gfx1100"))
    assert device.matrix_unit is None
    (line,) = [text for heading, text in device_facts(device) if heading == "not used"]
    assert line.startswith("wmma for float16, bfloat16, int8: does not build")


@pytest.mark.parametrize(("setting", "tried"), [("", True), ("1", False)])
def test_a_setting_keeps_the_probe_from_a_driver(queue, monkeypatch, setting, tried):
    monkeypatch.setenv("CLKERN_NO_MATRIX_UNIT", setting)
    device = _probed(dataclasses.replace(probe(queue.device), **{**GPU_FACTS, "architecture": "gfx1100"}), queue)
    assert bool(device.matrix_unit or device.failed_probes) == tried


@pytest.mark.parametrize("architecture", ["", "sm_75", "gfx1030", "gfx1200", "gfx1201", "gfx90a", "gfx942"])
def test_nothing_is_tried_on_another_architecture(architecture):
    assert claimed_unit(architecture) is None
