import os
import shutil
import signal
import threading
import warnings
from functools import partial

import pyopencl as cl
import pyopencl.characterize
import pytest

import clkern as ck
from clkern.runtime.build.parallel import together
from clkern.runtime.build.programs import build
from tests.support import run_python

SOURCES = ["kernel void first() {}", "kernel void broken() { nothing; }", "kernel void third() {}"]


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 2)


@pytest.fixture
def pyopencls_cache(monkeypatch, tmp_path):
    """As on the drivers that pyopencl does not trust to have a cache of their own."""
    monkeypatch.setattr(pyopencl.characterize, "has_src_build_cache", lambda device: None)
    monkeypatch.setattr(cl, "_PYOPENCL_NO_CACHE", False)
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda *names: str(tmp_path / "cache"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    return tmp_path / "cache"


def test_builds_overlap_and_come_back_in_order_with_their_refusals(queue, monkeypatch):
    both, driver, filters = threading.Barrier(2, timeout=60), cl.Program.build, list(warnings.filters)

    def meeting_build(*arguments):
        both.wait()
        warnings.warn("the compiler's chatter", cl.CompilerWarning, stacklevel=1)
        return driver(*arguments)

    def refuse():
        raise ck.UnsupportedError("no float64")

    monkeypatch.setattr(cl.Program, "build", meeting_build)
    monkeypatch.setattr("clkern.runtime.build.programs._SERIAL_PLATFORMS", {})
    first, third = (partial(build, queue.context, queue.device, source, []) for source in SOURCES[::2])
    with warnings.catch_warnings(record=True) as heard:
        one, refusal, other = together([first, refuse, third])
        assert warnings.filters == filters
    assert (one.kernel_names, str(refusal), other.kernel_names, heard) == ("first", "no float64", "third", [])


def test_one_build_takes_no_thread():
    assert together([threading.current_thread]) == [threading.current_thread()]
    assert together([]) == []


def test_threads_share_pyopencls_cache(queue, pyopencls_cache):
    builds = [partial(build, queue.context, queue.device, source, []) for source in SOURCES for _ in range(2)]
    for _ in ("cold", "warm"):
        names = [getattr(outcome, "kernel_names", type(outcome)) for outcome in together(builds)]
        assert names[::2] == names[1::2] == ["first", ck.BuildError, "third"]
    assert len(list(pyopencls_cache.glob("*/*"))) == 2


def test_a_cache_that_cannot_be_written_stops_no_build(queue, pyopencls_cache):
    pyopencls_cache.write_text("a file in the folder's place")
    assert build(queue.context, queue.device, SOURCES[0], []).kernel_names == "first"


def test_any_error_of_the_drivers_is_reported_as_it_is(queue, pyopencls_cache):
    with pytest.raises(ck.BuildError, match="INVALID_BUILD_OPTIONS"):
        build(queue.context, queue.device, SOURCES[0], ["--no-such-option"])


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="it needs POSIX signals")
def test_ctrl_c_drops_the_builds_that_have_not_begun():
    begun = []

    def slow(number):
        begun.append(number)
        if number == 2:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        threading.Event().wait(0.02)

    with pytest.raises(KeyboardInterrupt):
        together([partial(slow, number) for number in range(200)])
    assert len(begun) < 200


def test_builds_go_on_after_the_main_thread_has_ended():
    code = """
    import atexit
    from clkern.runtime.build.parallel import together
    atexit.register(lambda: print(together([int, float])))
    """
    assert run_python(code).stdout == "[0, 0.0]\n"


@pytest.mark.skipif(not shutil.which("oclgrind"), reason="it needs Oclgrind")
def test_oclgrind_builds_one_at_a_time():
    code = """
    from functools import partial
    import clkern as ck
    from clkern.runtime.build.parallel import together
    from clkern.runtime.build.programs import build
    queue, sources = ck.default_queue(), [f"kernel void k(global float *x) {{ *x = sin({n}.f); }}" for n in range(8)]
    print(len(together([partial(build, queue.context, queue.device, source, []) for source in sources])))
    """
    assert run_python(code, prefix=["oclgrind"], PYOPENCL_NO_CACHE=1, PYOPENCL_CTX=None).stdout == "8\n"
