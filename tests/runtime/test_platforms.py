"""Operating systems and drivers that this machine is not, played by the driver that it has."""

import platform
import textwrap
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest

import clkern as ck
from clkern.errors import BuildError
from clkern.runtime.build import programs
from clkern.runtime.devices import listing, probe
from clkern.runtime.target import state_of
from clkern.tuner import timing
from tests.runtime.macos import OPENCL_1_2
from tests.support import queue_as, run_python


def test_the_core_needs_nothing_of_opencl_2(tmp_path):
    code = f"""
        import numpy as np, clkern as ck
        x = ck.to_device(np.arange(12, dtype=np.float32).reshape(3, 4))
        ck.copy(x[0], out=x[2])
        with ck.capture() as graph:
            y = ck.copy(x)
        graph()
        ck.save_weights({str(tmp_path / "w")!r}, {{"y": y[::-1]}})
        ck.tune(ck.copy, x, budget_s=0)
        print(ck.to_host(ck.load_weights({str(tmp_path / "w")!r}, x.queue)["y"])[:, 1].tolist())
    """
    done = run_python(OPENCL_1_2 + textwrap.dedent(code), CLKERN_TUNING_DIR=tmp_path)
    assert done.stdout == "[1.0, 5.0, 1.0]\n", done.stderr


@pytest.mark.parametrize(("driver", "flushes"), [("rusticl", 1), ("Portable Computing Language", 0)])
def test_each_call_is_flushed_on_a_driver_that_waits_for_that(queue, driver, flushes):
    class Counting(cl.CommandQueue):
        flushes = 0

        def flush(self):
            self.flushes += 1
            super().flush()

    counting = Counting(queue_as(queue, platform=driver).context)
    x = ck.to_device(np.ones(4, np.float32), counting)
    for calls in 1, 2:
        ck.copy(x)
        assert counting.flushes == calls * flushes


def test_an_upload_to_a_full_device_is_named(queue, monkeypatch):
    def refuse(*arguments, **options):
        raise cl.MemoryError("MEM_OBJECT_ALLOCATION_FAILURE")

    state_of(queue)
    monkeypatch.setattr(cl, "Buffer", refuse)
    with pytest.raises(ck.UnsupportedError, match=r"could not allocate 32 bytes: .*ALLOCATION_FAILURE"):
        ck.to_device(np.ones(4), queue)


@pytest.mark.parametrize(("tick_ns", "believed_ns"), [(125 / 3, 125 / 3), (1, 1), (1.1, 1), (1e-3, 1e-3)])
def test_the_devices_clock_is_set_against_the_hosts(queue, monkeypatch, tick_ns, believed_ns):
    now, delays = [5.0], iter([1e-4, 0.3, 1e-4, 2e-4, 1e-4] * 2)

    def copy(*arguments):
        now[0] += 1e-5
        profile = SimpleNamespace(end=round(now[0] * 1e9 / tick_ns) + 12345)
        return SimpleNamespace(profile=profile, wait=lambda: sleep(next(delays)))

    def sleep(seconds):
        now[0] += seconds

    monkeypatch.setattr(timing, "_tick_seconds", {})
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: now[0], sleep=sleep))
    monkeypatch.setattr(cl, "enqueue_copy", copy)
    monkeypatch.setattr(timing, "_ticks", lambda events: 1000)
    for _ in range(2):  # a second calibration would run out of delays
        assert timing.seconds_per_call(queue, [[]]) == pytest.approx(believed_ns * 1e-6, 1e-3)


def gpu(driver, vendor, megahertz, shares_memory=True):
    facts = {"max_compute_units": 6, "max_clock_frequency": megahertz, "host_unified_memory": shares_memory}
    return SimpleNamespace(type=cl.device_type.GPU, vendor=vendor, platform=SimpleNamespace(name=driver), **facts)


@pytest.mark.parametrize(
    "ranked",
    [
        [gpu("QUALCOMM Snapdragon(TM)", "QUALCOMM", 1), gpu("OpenCLOn12", "Microsoft", 12, shares_memory=False)],
        [gpu("AMD Accelerated Parallel Processing", "Advanced Micro Devices", 900), gpu("rusticl", "AMD", 2700, False)],
        [gpu("rusticl", "AMD", 900, shares_memory=False), gpu("Intel(R) OpenCL Graphics", "Intel", 1400)],
    ],
    ids=["a layer", "Mesa", "a card that only Mesa drives"],
)
@pytest.mark.parametrize("step", [1, -1])
def test_a_vendors_own_driver_comes_before_another_for_its_gpu(monkeypatch, ranked, step):
    monkeypatch.setattr(cl, "get_platforms", lambda: [SimpleNamespace(get_devices=lambda: ranked[::step])])
    assert [*listing.list_devices().values()] == ranked


@pytest.mark.parametrize(
    ("system", "machine", "remedies"),
    [
        ("Linux", "x86_64", ["apt-get", "[pocl]", "[intel]"]),
        ("Linux", "aarch64", ["apt-get"]),
        ("Darwin", "arm64", ["conda-forge"]),
        ("Darwin", "x86_64", ["conda-forge"]),
        ("Windows", "AMD64", ["[intel]"]),
        ("Windows", "ARM64", []),
    ],
)
def test_the_advice_names_only_what_can_be_installed(monkeypatch, system, machine, remedies):
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(platform, "machine", lambda: machine)
    with pytest.raises(ck.NoDeviceError, match="driver") as caught:
        listing._open_first_working([])
    assert [each for each in ("apt-get", "[pocl]", "[intel]", "conda-forge") if each in str(caught.value)] == remedies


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
