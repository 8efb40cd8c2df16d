"""Profiles, and tuning what they saw."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl as cl
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.cli import main, workloads
from clkern.runtime.target import state_of
from clkern.tuner import records
from tests.runtime.gates import COMPLETE, out_of_order, shut_gate

SCRIPT = """
import sys
import numpy as np
import clkern as ck

ck.softmax(ck.to_device(np.ones((4, int(sys.argv[1])), np.float32)))
sys.exit(int(sys.argv[-1]))
"""


def ones(queue, *shape):
    return to_device(np.ones(shape, np.float32), queue)


def counts(run):
    return sorted((row.op, row.shapes, row.calls) for row in run.rows)


def test_every_launch_is_counted_in_calls_plans_chains_and_other_threads(queue, tmp_path):
    x, counter = ones(queue, 4, 64), ones(queue, 3)
    weight, plan = ck.pack_weight(ones(queue, 32, 64), "int4"), ck.plan(ck.copy, x)
    with ck.capture(queue) as graph:
        for _ in range(9):
            ck.elementwise("n + s", {"n": counter, "s": float("1")}, out=counter)
    with ck.profile() as run, ThreadPoolExecutor(1) as pool:
        graph(), graph(), plan(x)
        with ck.profile() as inner:
            y = pool.submit(ck.linear, x, weight, activations="int8").result()
    graph()
    launches = ck.plan(ck.linear, x, weight, activations="int8").name.split("+")
    products = [("linear", ((4, 64), (32, 64)), 1)] * len(launches)
    assert counts(run) == [("copy", ((4, 64),), 1), ("elementwise", ((3,),), 18), *products]
    assert counts(inner) == products and {row.kernel for row in inner.rows} == {*launches}
    assert to_host(counter).tolist() == [37] * 3 and np.allclose(to_host(y), 64)
    seconds = [row.seconds for row in run.rows]
    assert seconds == sorted(seconds, reverse=True) and seconds[-1] > 0
    assert [0 < row.share <= 1 for row in run.rows if row.share is not None] == [True] * 3
    assert run.rows[0].kernel in str(run).splitlines()[1]

    run.save_trace(tmp_path / "trace.json")
    trace = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert len(trace) == 19 + len(launches) and sum(event["dur"] for event in trace) == pytest.approx(
        sum(seconds) * 1e6
    )
    run.save_workloads(tmp_path / "calls.json")
    assert sorted(call["op"] for call in workloads.read_calls(tmp_path / "calls.json")) == [
        "copy",
        "elementwise",
        "linear",
    ]


@pytest.mark.parametrize("make", [lambda queue: cl.CommandQueue(queue.context), out_of_order])
def test_a_profiled_call_keeps_its_order_and_does_not_wait(queue, make):
    x = ones(make(queue), 8)
    with shut_gate(queue) as gate, ck.profile() as run:
        ck.elementwise("x + 1", {"x": x}, out=x, wait_for=[gate])
        y = ck.copy(x) * 2
        assert x.events[-1].command_execution_status != COMPLETE
    assert to_host(y).tolist() == [4] * 8 and len(run.rows) == 2


def test_a_run_is_tuned_exported_and_imported_in_one_process(queue, tuning_dir, tmp_path):
    x, device = ones(queue, 4, 100), state_of(queue).target.device
    with ck.profile() as run:
        ck.softmax(x), ck.softmax(x[:0]), ck.copy(x, config=ck.plan(ck.copy, x).config)
    assert [*run.tune(budget_s=0.2)] == ["softmax 4x100"]
    assert ck.plan(ck.softmax, x).origin == "tuned"

    stray = records.path_for(device.slug).rename(tuning_dir / "from a friend.json")
    ck.clear_caches(queue.context)
    with pytest.warns(RuntimeWarning, match="from a friend.json is not used"):
        assert ck.plan(ck.softmax, x).origin == "heuristic"
    assert ck.import_records(str(stray)) == 1
    assert ck.plan(ck.softmax, x).origin == "tuned"


def test_the_commands_run_a_script(tmp_path, tuning_dir, capsys):
    (script := tmp_path / "my model.py").write_text(SCRIPT)
    files = ["--trace", str(tmp_path / "trace.json"), "--workloads", str(tmp_path / "calls.json")]
    assert main(["profile", *files, str(script), "100", "--trace", "3"]) == 3
    assert "[4x100]" in capsys.readouterr().out and (tmp_path / "trace.json").exists()
    assert main(["tune", "--list", *files[2:]]) == 0
    assert capsys.readouterr().out == "softmax float32[4x100]\n"
    assert main(["tune", "--budget", "0.2", "--script", str(script), "100", "0"]) == 0
    assert "softmax 4x100: " in capsys.readouterr().out and len([*tuning_dir.glob("*.json")]) == 1
    for arguments, message in [
        (["tune", "--script", str(script), "100", "2"], "ended with the status 2"),
        (["tune", "--script"], "the script is missing"),
        (["profile", "absent.py"], "the script is absent.py"),
        (["profile", "--trace", str(tmp_path / "no" / "trace.json"), str(script)], "a folder that exists"),
    ]:
        assert main(arguments) == 1 and message in capsys.readouterr().err
