import os
import signal

import hypothesis
import numpy as np
import pytest

import clkern as ck
from clkern.calls.cache import drop_plans
from clkern.runtime.devices.probe import probe
from tests.support import GPU_FACTS, queue_as

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Skips a test that needs what the real device lacks: float64, or work-groups that its driver gets right."""
    try:
        return (yield)
    except ck.UnsupportedError as error:
        real = probe(ck.default_queue().device)
        lacks = {"float64": not real.has_float64, "several items": not real.has_sound_groups}
        if any(is_lacking and words in str(error) for words, is_lacking in lacks.items()):
            pytest.skip(str(error))
        raise


@pytest.fixture(scope="session", autouse=True)
def no_user_records(tmp_path_factory):
    os.environ["CLKERN_TUNING_DIR"] = str(tmp_path_factory.mktemp("records"))
    os.environ.pop("CLKERN_AUTOTUNE", None)


@pytest.fixture
def tuning_dir(tmp_path, monkeypatch):
    """An empty folder of records, for a test that tunes."""
    monkeypatch.setenv("CLKERN_TUNING_DIR", str(tmp_path / "records"))
    drop_plans(lambda executable: True)
    yield tmp_path / "records"
    drop_plans(lambda executable: True)


@pytest.fixture(scope="session")
def queue():
    return ck.default_queue()


@pytest.fixture(scope="session")
def gpu_queue(queue):
    """The same device, which clkern takes for a small GPU: GPU layouts, heuristics and limits."""
    return queue_as(queue, **GPU_FACTS)


@pytest.fixture(scope="session")
def cpu_queue(queue):
    """For the schedules that only a CPU is offered."""
    if not probe(queue.device).is_cpu:
        pytest.skip("it needs a CPU's private memory")
    return queue


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_raises():
    """A shell starts a background job with SIGINT ignored, and the tests' subprocesses would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
