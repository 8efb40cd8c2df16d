import threading

import pyopencl as cl
import pytest

from clkern.runtime.build import notice, programs


@pytest.fixture
def slow_driver(monkeypatch):
    """Each build outlasts any timer that was started for it."""
    build = cl.Program.build

    def slow_build(*arguments, **keywords):
        for thread in threading.enumerate():
            if isinstance(thread, threading.Timer):
                thread.join()
        return build(*arguments, **keywords)

    monkeypatch.setattr(cl.Program, "build", slow_build)
    monkeypatch.setattr(programs, "_notice", notice.BuildNotice(delay_s=0))


@pytest.mark.parametrize("is_terminal", [True, False])
def test_only_a_terminal_hears_of_slow_builds_and_only_once(queue, slow_driver, monkeypatch, capsys, is_terminal):
    monkeypatch.setattr(notice.os, "isatty", lambda descriptor: is_terminal)
    for _ in range(2):
        programs.build(queue.context, queue.device, "kernel void idle() {}", [])
    assert capsys.readouterr().err.count(f"building kernels for {queue.device.name.strip()}") == is_terminal


def test_builds_that_end_in_time_say_nothing(queue, monkeypatch, capsys):
    monkeypatch.setattr(notice.os, "isatty", lambda descriptor: True)
    monkeypatch.setattr(programs, "_notice", notice.BuildNotice(delay_s=3600))
    programs.build(queue.context, queue.device, "kernel void idle() {}", [])
    assert not capsys.readouterr().err
