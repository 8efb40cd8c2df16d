"""Arm's integer dots, with plain C in place of each instruction. `make test-arm` runs the real ones."""

import re
from types import SimpleNamespace

import pytest

from clkern.runtime.build import programs
from clkern.runtime.devices import probe
from clkern.runtime.target import state_of
from scripts.arm.cases import LAYERS, dot_cases
from tests.devices.described import DEVICES
from tests.support import queue_as

STAND_INS = """
int products(uint a, uint b) {
    const int4 each = convert_int4(as_char4(a)) * convert_int4(as_char4(b));
    return each.x + each.y + each.z + each.w;
}
int4 own_sdot(uint4 a, uint4 b) {
    return (int4)(products(a.x, b.x), products(a.y, b.y), products(a.z, b.z), products(a.w, b.w));
}
int4 own_smmla(uint4 a, uint4 b) { return own_sdot(a.xxzz, b.xzxz) + own_sdot(a.yyww, b.ywyw); }
"""


@pytest.fixture
def arm_queue(queue, monkeypatch):
    real_build = programs.build

    def build(context, device, source, options):
        source = re.sub(r'__asm__\(".arch_extension \w+\\n(\w+) .*', r"sum += own_\1(values, codes);", source)
        return real_build(context, device, STAND_INS + source, options)

    monkeypatch.setattr(programs, "build", build)
    return queue_as(queue, isa="neon", vector_width=4, vector_registers=32, integer_dots=DEVICES["i8mm"].integer_dots)


@pytest.mark.parametrize(
    ("flags", "dots"), [("fp asimd", []), ("asimd asimddp", ["sdot"]), ("asimddp svei8mm i8mm", ["sdot", "i8mm"])]
)
def test_only_what_the_flags_list_is_tried(monkeypatch, flags, dots):
    monkeypatch.setattr(probe, "_cpu_flags", flags.split)
    assert probe._claimed_dots(DEVICES["neon"], SimpleNamespace(extensions="")) == dots


def test_the_probe_tells_rows_from_columns(arm_queue, monkeypatch):
    device = state_of(arm_queue).target.device
    assert probe._dot_is_exact(arm_queue, device, "sdot") and probe._dot_is_exact(arm_queue, device, "i8mm")
    monkeypatch.setitem(globals(), "STAND_INS", STAND_INS.replace("smmla(uint4 a, uint4 b)", "smmla(uint4 b, uint4 a)"))
    assert not probe._dot_is_exact(arm_queue, device, "i8mm")


@pytest.mark.parametrize("layer", [LAYERS[0], *(pytest.param(x, marks=pytest.mark.slow) for x in LAYERS[1:])], ids=str)
def test_many_rows_take_i8mm_where_k_comes_in_pairs(arm_queue, layer):
    cases = list(dot_cases(arm_queue, *layer))
    assert [config["dot"] for _, config in cases] == (["sdot", "sdot"] if layer[-1] % 8 else ["sdot", "i8mm", "i8mm"])
    assert [case.fault(config) for case, config in cases] == [None] * len(cases)
