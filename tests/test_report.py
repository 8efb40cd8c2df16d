"""`clkern report`, on a few small workloads."""

import itertools
import json
import math
import os
import sys
import threading

import pytest

from clkern.calls.stored import write_workloads
from clkern.cli import main, report_worker, survey, workloads
from clkern.selftest.supervisor import supervised
from tests.devices.described import DEVICES, array, problems_of

COPY = {"op": "copy", "arguments": {"x": array(1000)}}
MATMUL = {"op": "matmul", "arguments": {"a": array(3, 50), "b": array(50, 7)}}
TOO_LARGE = {"op": "copy", "arguments": {"x": array(1 << 25, 1 << 25)}}
FATAL = {"op": "softmax", "arguments": {"x": array(9)}}

# The real worker, on a driver that dies of softmax. It searches no further than the default.
WORKER = """
import os, sys
from pathlib import Path
from clkern.cli import report_worker
from clkern.kernels.launch import Launch

text = Launch.text
Launch.text = lambda launch, device: os.abort() if "softmax" in launch.name else text(launch, device)
report_worker.MOST_BUDGET_S = 0
report_worker.main(sys.argv[1], Path(sys.argv[2]), float(sys.argv[3]), int(sys.argv[4]))
"""


@pytest.fixture
def worker_module(tmp_path, monkeypatch):
    def write(text):
        (tmp_path / "test_worker.py").write_text(text)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=";" if sys.platform == "win32" else ":")
        return "test_worker"

    return write


def test_a_report_outlives_a_crash_and_can_be_imported(tmp_path, tuning_dir, monkeypatch, capsys, worker_module):
    monkeypatch.setattr(report_worker, "__name__", worker_module(WORKER))
    monkeypatch.setattr(survey, "families", lambda: ["adamw"])
    monkeypatch.setattr(workloads, "standard_calls", lambda: [COPY, FATAL, TOO_LARGE, MATMUL])
    monkeypatch.chdir(tmp_path)
    assert main(["report", "--minutes", "60"]) == 1
    assert "2 of 4 timed, 2 tuned" in capsys.readouterr().out

    report = json.loads((tmp_path / "clkern-report.json").read_text())["report"]
    notes = [(note["event"], note["case"].split()[0]) for note in report["notes"]]
    assert notes == [("crashed", "softmax"), ("skipped", "copy")]
    assert report["selftest"]["adamw"]["passed"] > 0 and report["selftest"]["adamw"]["finished"]
    copy, _, _, matmul = report["workloads"]
    assert (copy["flops"], copy["bytes"], copy["bound_by"]) == (0, 8000, "memory")
    assert (matmul["flops"], matmul["bytes"]) == (2100, 4 * (150 + 350 + 21))
    for which in "default", "tuned":
        rate = 8000 / copy[f"{which}_seconds"]
        assert copy[f"{which}_share"] == pytest.approx(rate / report["ceilings"]["bytes_per_s"])

    assert main(["tune", "--clear"]) == main(["tune", "--import", "clkern-report.json"]) == 0
    assert "Adopted 2 record" in capsys.readouterr().out


def test_families_are_checked_side_by_side_and_ctrl_c_stops_them_all(monkeypatch):
    meeting, closed = threading.Barrier(2, timeout=30), []

    def checks(family, *_):
        try:
            meeting.wait()
            yield {"event": "passed"}
            meeting.wait()
            if family == "first":
                raise KeyboardInterrupt
            yield from itertools.repeat({"event": "running", "case": family})
        finally:
            closed.append(family)

    monkeypatch.setattr(survey, "build_threads", lambda: 2)
    monkeypatch.setattr(survey, "families", lambda: ["first", "second"])
    monkeypatch.setattr(survey.selftest, "checks", checks)
    found = survey.Survey(lambda text: None)
    with pytest.raises(KeyboardInterrupt):
        found._check(math.inf)
    assert found.checks == {"first": {"passed": 1}, "second": {"passed": 1}}
    assert sorted(closed) == sorted(found.unfinished) == ["first", "second"]


def test_workloads_are_built_in_parallel_and_then_timed_alone(tmp_path, monkeypatch):
    steps, meeting = [], threading.Barrier(2, timeout=30)
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    monkeypatch.setattr(report_worker, "_build", lambda stored: (meeting.wait(), steps.append("built")))
    monkeypatch.setattr(report_worker, "_untuned", lambda stored: steps.append("timed"))
    write_workloads(tmp_path / "calls.json", [COPY] * 5)
    report_worker.main("timing", tmp_path / "calls.json", math.inf, 1)
    assert steps == ["built", "built", "timed", "timed"] * 2


def test_ctrl_c_leaves_what_was_found(tmp_path, tuning_dir, monkeypatch):
    def interrupted(self, seconds):
        self.checks["norm"]["passed"] += 1
        raise KeyboardInterrupt

    monkeypatch.setattr(survey.Survey, "run", interrupted)
    assert main(["report", "--out", str(tmp_path / "r.json")]) == 130
    assert json.loads((tmp_path / "r.json").read_text())["report"]["selftest"]["norm"] == {
        "passed": 1,
        "finished": False,
    }


def test_what_time_does_not_reach_is_said_so(tmp_path, tuning_dir, capsys, monkeypatch):
    monkeypatch.setattr(survey.Survey, "_measure_ceilings", lambda self: None)
    assert main(["report", "--minutes", "1e-6", "--out", str(tmp_path / "r.json")]) == 0
    output = capsys.readouterr().out
    assert "time ran out in" in output and f"0 of {len(workloads.standard_calls())} timed" in output


def test_every_op_is_timed_before_any_is_timed_again():
    ops = [row["call"]["op"] for row in survey._interleaved(survey.Survey(print).rows)]
    assert len(ops) == len(workloads.standard_calls())
    assert set(ops[: len(set(ops))]) == set(ops)


def test_a_hang_loses_only_its_case(worker_module):
    module = worker_module("""
import json, sys, time
for case in range(int(sys.argv[1]), 3):
    for event in "running", "passed":
        print("clkern-worker " + json.dumps({"event": event, "case": case}), flush=True)
        time.sleep(3600 * (case == 1))
""")
    messages = [message for message in supervised(module, [], {}, 3) if message["event"] != "running"]
    assert [(message["case"], message["event"]) for message in messages] == [
        (0, "passed"),
        (1, "crashed"),
        (2, "passed"),
    ]
    assert "silent for 3 s" in messages[1]["detail"]


@pytest.mark.parametrize(
    ("op", "arguments", "flops"),
    [
        ("conv", {"x": array(2, 8, 5, 5), "weight": array(6, 8, 3, 3)}, 2 * 2 * 6 * 9 * 8 * 9),
        ("conv", {"x": array(2, 8, 5, 5), "weight": array(8, 1, 3, 3), "groups": 8}, 2 * 2 * 8 * 9 * 9),
        ("attention", {"q": array(4, 3, 16), "k": array(2, 5, 16), "v": array(2, 5, 8)}, 2 * 4 * 15 * 24),
        ("attention", {**dict.fromkeys("qkv", array(1, 4, 8)), "causal": True, "window": 3}, 2 * (1 + 2 + 3 + 3) * 16),
    ],
)
def test_the_arithmetic_that_is_counted(op, arguments, flops, monkeypatch):
    ((_, problem, _),) = problems_of([{"op": op, "arguments": arguments}], DEVICES["hopper"], monkeypatch)
    assert problem.flops == flops
