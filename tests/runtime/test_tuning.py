import itertools
import json
import subprocess
import sys
import warnings

import numpy as np
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.calls.cache import drop_plans
from clkern.calls.packed import placeholder
from clkern.kernels.launch import Launch
from clkern.runtime.target import state_of
from clkern.tuner import record_file, records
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


@pytest.fixture
def favour(monkeypatch):
    """Invents the times: the configs that it is given take one second, and all others two."""

    def set_times(*fast):
        monkeypatch.setattr(DeviceBench, "time", lambda bench, config: 1 if config in fast else 2)

    return set_times


@pytest.fixture
def winner(queue, favour, monkeypatch):
    """The config, not the heuristic's, that has won a search for a copy of 1000 floats."""
    default, *others = ck.plan(ck.copy, ones(queue, 1000)).candidates
    monkeypatch.setattr(DeviceBench, "check", lambda bench, config: True)
    favour(others[0])
    result = ck.tune(ck.copy, ones(queue, 1000), budget_s=600)
    assert (result.config, result.best_s, result.default_s) == (others[0], 1, 2)
    assert result.trials[0] == (default, 2)
    return others[0]


def served(queue, size):
    plan = ck.plan(ck.copy, placeholder(queue, size, np.float32))
    return plan.origin, plan.config


def test_the_winner_serves_nearby_sizes_of_its_kind_and_the_next_process(queue, winner):
    assert [served(queue, size) for size in (1000, 128, 8192)] == [("tuned", winner)] * 3
    assert [served(queue, size)[0] for size in (64, 8193)] == ["heuristic"] * 2
    assert ck.plan(ck.copy, placeholder(queue, 1000, np.int16)).origin == "heuristic"
    code = """
        import json, numpy as np, clkern as ck
        plan = ck.plan(ck.copy, ck.to_device(np.ones(1000, np.float32)))
        print(json.dumps([plan.origin, plan.config]))
    """
    assert json.loads(run_python(code).stdout) == ["tuned", winner]


def test_a_real_search_stores_what_it_measured(queue, device):
    x, weight = ones(queue, 1, 256), ck.pack_weight(ones(queue, 200, 256), "int4")
    default = ck.plan(ck.linear, x, weight).config
    result = ck.tune(ck.linear, x, weight, budget_s=1)
    assert result.trials[0][0] == default
    (record,) = records.user_records(device)
    assert (record["config"], record["trials"]) == (result.config, len(result.trials))
    assert (record["seconds"], record["default_seconds"]) == pytest.approx((result.best_s, result.default_s), 1e-3)
    assert (to_host(ck.linear(x, weight)) == 256).all()


@pytest.mark.parametrize("size", [1000, 4000])
def test_no_budget_leaves_a_record_alone(queue, device, winner, favour, size):
    before, default = records.path_for(device.slug).read_bytes(), ck.plan(ck.copy, ones(queue, size)).candidates[0]
    favour(default)
    for config in (None, default):
        assert ck.tune(ck.copy, ones(queue, size), budget_s=0, config=config).config == winner
    assert records.path_for(device.slug).read_bytes() == before


@pytest.mark.parametrize("checks", [0, 1, 2])
def test_an_early_ctrl_c_leaves_a_record_alone(queue, winner, monkeypatch, checks):
    answers = [True] * checks

    def check(bench, config):
        if not answers:
            raise KeyboardInterrupt
        return answers.pop()

    monkeypatch.setattr(DeviceBench, "check", check)
    with pytest.raises(KeyboardInterrupt):
        ck.tune(ck.copy, ones(queue, 1000), budget_s=600)
    assert served(queue, 1000) == ("tuned", winner)


def test_a_record_falls_to_one_that_was_timed_against_it(queue, device, winner, favour):
    default = ck.plan(ck.copy, ones(queue, 1000)).candidates[0]
    favour(default)
    assert ck.tune(ck.copy, ones(queue, 1000), budget_s=600).config == default
    assert [record["config"] for record in records.user_records(device)] == [default]


def test_a_record_that_another_process_stores_meanwhile_stays(queue, device, winner, monkeypatch):
    path = records.path_for(device.slug)
    theirs = path.read_bytes()
    records.clear(device)
    monkeypatch.setattr(DeviceBench, "time", lambda bench, config: path.write_bytes(theirs))
    assert ck.tune(ck.copy, ones(queue, 1000), budget_s=0).config != winner
    assert served(queue, 1000) == ("tuned", winner)


def test_a_record_that_cannot_run_at_this_size_stays_for_its_own(queue, device, winner):
    (theirs,) = records.user_records(device)
    theirs = {**theirs, "config": {"schedule": "fits only other sizes"}}
    records.store(device, [theirs])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        ck.tune(ck.copy, ones(queue, 1001), budget_s=0)
        assert theirs in records.user_records(device)
        assert origin(queue, 1001) == "tuned"
        ck.tune(ck.copy, ones(queue, 1000), budget_s=600)
    assert theirs not in records.user_records(device)
    assert served(queue, 1000) == ("tuned", winner)


def test_where_the_default_stood_a_further_winner_does_not_serve(queue, winner, favour):
    default = ck.plan(ck.copy, ones(queue, 4000)).candidates[0]
    favour(default)
    ck.tune(ck.copy, ones(queue, 4000), budget_s=600)
    expected = [("tuned", winner), ("tuned", default), ("heuristic", default)]
    assert [served(queue, size) for size in (1001, 4000, 4001)] == expected


def test_a_winner_serves_the_same_sizes_whether_or_not_the_plan_is_resized(queue, winner, device):
    (record,) = records.user_records(device)
    for stored in (record, {key: record[key] for key in record if key not in ("default", "won")}):
        records.clear(device)
        records.store(device, [stored])
        drop_plans(lambda plan: True)
        sizes = [*range(996, 1004), 1000, 200, 64, 8192, 9000, 1000]
        resized = [served(queue, size)[0] for size in sizes]
        reached = range(65, 8193) if "won" in stored else [1000]
        assert resized == ["tuned" if size in reached else "heuristic" for size in sizes]


def test_autotuning_searches_once_for_each_default_config_in_a_neighbourhood(queue, device, favour, monkeypatch):
    searched, start = [], DeviceBench.__init__
    monkeypatch.setattr(DeviceBench, "__init__", lambda *arguments: searched.append(1) or start(*arguments))
    monkeypatch.setattr(DeviceBench, "check", lambda bench, config: True)
    favour()
    sizes = (1, 2, 1000, 1001, 999, 3000, 2, 1)
    defaults = {(size > 100, json.dumps(served(queue, size)[1])) for size in sizes}
    for _ in range(2):
        with ck.autotune(budget_s=0):
            for size in sizes:
                served(queue, size)
    assert len(searched) == len(records.user_records(device)) == len(defaults)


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
    assert {seconds is None for config, seconds in result.trials if config["width"] in (2, 4, 8)} == {False}


@pytest.mark.parametrize("during", ["check", "check_off_tile"], ids=["the search", "the final"])
def test_ctrl_c_keeps_what_was_found(queue, favour, monkeypatch, during):
    default, *others = ck.plan(ck.copy, ones(queue, 1000)).candidates
    calls = itertools.count()

    def check(bench, config):
        if next(calls) == 1:
            raise KeyboardInterrupt
        return True

    favour(*others)
    monkeypatch.setattr(DeviceBench, "check", lambda bench, config: True)
    monkeypatch.setattr(DeviceBench, "check_off_tile", lambda bench, config: True)
    monkeypatch.setattr(DeviceBench, during, check)
    with pytest.raises(KeyboardInterrupt):
        ck.tune(ck.copy, ones(queue, 1000), budget_s=600)
    assert served(queue, 1000) in [("tuned", config) for config in others if config != default]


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
from clkern.tuner import records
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
