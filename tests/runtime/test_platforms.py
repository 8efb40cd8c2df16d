"""Operating systems and drivers that this machine is not, played by the driver that it has."""

from dataclasses import replace
from types import SimpleNamespace

import pyopencl as cl
import pytest

from clkern.errors import BuildError
from clkern.runtime.build import programs
from clkern.runtime.devices import probe


@pytest.mark.parametrize(("extensions", "dots"), [("cl_nv_device_attribute_query", ["dp4a"]), ("cl_khr_icd", [])])
def test_inline_ptx_is_tried_only_on_nvidias_own_driver(queue, extensions, dots):
    capability = {"compute_capability_major_nv": 6, "compute_capability_minor_nv": 1}
    card = SimpleNamespace(name="GTX 1080", extensions=extensions, **capability)
    facts = replace(probe.probe(queue.device), vendor="nvidia", isa="", architecture=probe._architecture(card))
    assert probe._claimed_dots(facts, card) == dots


def test_a_device_that_cannot_convert_to_half_passes_the_probe(queue, monkeypatch):
    known, real = probe.probe(queue.device), programs._built

    def built(context, device, source, options):
        if "_half" in source:
            raise BuildError("refused", "unknown nir_op f2f16_rtne", source)
        return real(context, device, source, options)

    monkeypatch.setattr(programs, "_built", built)
    assert probe._probed(probe._queried(queue.device), cl.CommandQueue(queue.context)).isa == known.isa
