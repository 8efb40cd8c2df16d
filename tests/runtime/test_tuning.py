import json
import subprocess
import sys
import warnings

import numpy as np
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.calls.packed import placeholder
from clkern.kernels.launch import Launch
from clkern.runtime import record_file, records
from clkern.runtime.target import state_of
from clkern.tuner.bench import DeviceBench
from tests.support import ROOT, queue_as, run_python


@pytest.fixture(autouse=True)
def nothing_shipped(tuning_dir, monkeypatch):
    monkeypatch.setattr(records, "SHIPPED", tuning_dir / "shipped")


@pytest.fixture
def device(queue):
    return state_of(queue).target.device


def ones(queue, *shape):
    return to_device(np.ones(shape, np.float32), queue)


def origin(queue, size):
    ck.clear_caches(queue.context)
    return ck.plan(ck.copy, placeholder(queue, size, np.float32)).origin


def test_the_winner_serves_nearby_sizes_and_the_next_process(queue):
    x, weight = ones(queue, 1, 256), ck.pack_weight(ones(queue, 200, 256), "int4")
    assert ck.plan(ck.linear, x, weight).origin == "heuristic"
    result = ck.tune(ck.linear, x, weight, budget_s=1.5)
    assert 0 < result.best_s <= result.default_s
    assert result.config in [config for config, seconds in result.trials if seconds]
    near = ck.plan(ck.linear, x, ck.pack_weight(ones(queue, 300, 256), "int4"))
    assert (near.origin, near.config) == ("tuned", result.config)
    assert ck.plan(ck.linear, ones(queue, 64, 256), weight).origin == "heuristic"
    code = """
        import numpy as np, pyopencl.array as cla, clkern as ck
        w = cla.zeros(ck.default_queue(), (200, 256), np.float32)
        print(ck.plan(ck.linear, w[:1], ck.pack_weight(w, "int4")).origin)
    """
    assert run_python(code).stdout.strip() == "tuned"


def test_autotuning_applies_an_update_in_place_once(queue):
    x = to_device(np.zeros(1000, np.float32), queue)
    with ck.autotune(budget_s=0.3):
        ck.elementwise("x + 1", {"x": x}, out=x)
    assert (to_host(x) == 1).all()
    assert ck.plan(ck.elementwise, "x + 1", {"x": x}, out=x).origin == "tuned"


def test_the_variable_turns_autotuning_on(queue, monkeypatch):
    monkeypatch.setenv("CLKERN_AUTOTUNE", "1")
    monkeypatch.setattr("clkern.calls.cache.AUTOTUNE_BUDGET_S", 0.01)
    assert origin(queue, 1000) == "tuned"


def test_tuning_an_op_in_place_leaves_the_callers_weight_alone(queue):
    weight = ck.pack_weight(ones(queue, 20, 64), "int4")
    ck.tune(ck.requantize, ones(queue, 20, 64) * 0, weight, budget_s=0.3)
    assert (to_host(weight.dequantize()) == 1).all()


def test_a_candidate_that_skips_work_is_never_chosen(queue, monkeypatch):
    text = Launch.text

    def lazy(launch, device):
        return text(launch, device).replace(
            "row < last_row", "row < last_row - 1" if launch.name.endswith("stream1") else "row < last_row"
        )

    monkeypatch.setattr(Launch, "text", lazy)
    result = ck.tune(ck.copy, ones(queue_as(queue), 4096), budget_s=60)
    assert {seconds is None for config, seconds in result.trials if config["width"] == 1} == {True}
    assert all(seconds for config, seconds in result.trials if config["width"] in (2, 4, 8))


def test_ctrl_c_keeps_what_was_found(queue, monkeypatch):
    def interrupt(self, config):
        raise KeyboardInterrupt

    monkeypatch.setattr(DeviceBench, "check", interrupt)
    with pytest.raises(KeyboardInterrupt):
        ck.tune(ck.copy, ones(queue, 1000))
    assert origin(queue, 1000) == "tuned"


@pytest.mark.parametrize("budget", [-1, float("nan"), "ten"])
def test_a_bad_budget_is_named(queue, budget):
    with pytest.raises(ck.InvalidProblemError, match="budget_s is"):
        ck.tune(ck.copy, ones(queue, 8), budget_s=budget)


def test_shipped_records_serve_the_class_and_yield_to_the_users(queue, device):
    ck.tune(ck.copy, ones(queue, 1000), budget_s=0)
    records.SHIPPED.mkdir()
    record_file.write(
        records.SHIPPED / "a.json", {"slug": "other", "class": device.device_class}, records.user_records(device)
    )
    assert origin(queue, 1000) == "tuned"
    records.clear(device)
    assert (origin(queue, 1000), origin(queue, 1 << 24)) == ("shipped", "heuristic")


DAMAGE = {
    "empty": lambda text: "",
    "cut in half": lambda text: text[: text.index("\n", text.index('"family"')) + 40],
    "illegal config": lambda text: text.replace('"width": ', '"width": 7', 1),
    "not a record": lambda text: text.replace('"records": [', '"records": [17,'),
    "newer": lambda text: text.replace('"version": 1', '"version": 2'),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_gives_one_warning_and_loses_no_good_record(queue, device, damage):
    for size in (1024, 1 << 20):
        ck.tune(ck.copy, ones(queue, size), budget_s=0)
    path = records.path_for(device.slug)
    path.write_text(text := DAMAGE[damage](path.read_text()))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for size in (1024, 1 << 20, 1000):
            assert (to_host(ck.copy(ones(queue, size))) == 1).all()
        ck.tune(ck.copy, ones(queue, 8), budget_s=0)
        kept = [origin(queue, size) == "tuned" for size in (8, 1024, 1 << 20)]
    assert len(caught) == 1
    assert (
        kept
        == {
            "empty": [True, False, False],
            "cut in half": [True, True, False],
            "illegal config": [True, False, True],
            "not a record": [True, True, True],
            "newer": [True, False, False],
        }[damage]
    )
    assert (path.read_text() == text) == (damage == "newer")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_a_person_saved_still_loads(queue, device, encoding):
    ck.tune(ck.copy, ones(queue, 1000), budget_s=0)
    path = records.path_for(device.slug)
    path.write_bytes(json.dumps(json.loads(path.read_text()), indent="\t").replace("\n", "\r\n").encode(encoding))
    assert origin(queue, 1000) == "tuned"


def test_a_folder_that_cannot_be_written_keeps_the_result_for_the_process(queue, tuning_dir):
    tuning_dir.write_text("a file, which even root cannot write into")
    with pytest.warns(RuntimeWarning, match="cannot save tuning records") as caught:
        for size in (1000, 1 << 20):
            ck.tune(ck.copy, ones(queue, size), budget_s=0)
    assert len(caught) == 1
    assert origin(queue, 1000) == "tuned"


WRITER = """
import os, sys
from clkern.device import Device
from clkern.runtime import records
for n in range(10):
    if n == 5 and sys.argv[1] == "killed":
        os.fsync = lambda descriptor: os.kill(os.getpid(), 9)
    record = {"family": sys.argv[1], "family_version": 1, "kind": {}, "sizes": {"n": 1 << n}, "config": {}}
    records.store(Device("shared"), [record])
"""


def test_concurrent_and_killed_writers_lose_nothing(tuning_dir):
    names = ["a", "b", "c", "d", "killed"]
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, name], cwd=ROOT) for name in names]
    assert [writer.wait() for writer in writers] == [0, 0, 0, 0, -9]
    families = [record["family"] for record in json.loads((tuning_dir / "shared.json").read_text())["records"]]
    assert [families.count(name) for name in names] == [10, 10, 10, 10, 5]
