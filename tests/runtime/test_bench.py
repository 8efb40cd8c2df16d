"""How the tuner checks and times a candidate."""

import dataclasses
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest

import clkern as ck
from clkern import to_device
from clkern.dtypes import BFLOAT16, E4M3, FLOAT16, FLOAT32, FLOAT64, INT32
from clkern.tuner import bench, inputs, timing, winner
from tests.devices.described import DEVICES, array, problems_of
from tests.support import queue_as

MIB = 1 << 20


def event(start, end):
    return SimpleNamespace(profile=SimpleNamespace(start=start, end=end))


def test_a_call_lasts_from_its_first_event_to_its_last(queue, monkeypatch):
    monkeypatch.setattr(timing, "enqueue", lambda commands, queue, events: commands)
    calls = [[event(0, 100), event(150, 400)], [event(9000, 9100), event(9100, 9300)], [event(10**6, 10**7)]]
    assert timing.seconds_per_call(queue, calls) == pytest.approx(400e-9)


def test_the_host_times_a_driver_that_has_no_clock(queue, monkeypatch):
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=iter([1, 7] * 2).__next__))
    monkeypatch.setattr(timing, "enqueue", lambda commands, queue, events: commands)
    for stamped in event(0, 0), cl.enqueue_marker(queue):
        assert timing.seconds_per_call(queue, [[stamped]] * 2) == 3


def test_weights_come_back_only_after_the_cache_has_lost_them(queue, tuning_dir, monkeypatch):
    calls = []

    def record(queue, batch):
        calls.extend(commands[-1] for commands in batch)
        return 1e-5

    monkeypatch.setattr(bench, "seconds_per_call", record)
    monkeypatch.setattr(inputs, "_LEAST_GPU_BYTES", 0)
    queue = queue_as(queue, cache_bytes=MIB)
    x, weight = (to_device(np.ones((rows, 256), np.float32), queue) for rows in (1, 64))
    ck.tune(ck.linear, x, weight, budget_s=0)
    x_offsets, weight_offsets, _ = zip(*(offsets for *_, (offsets, _, _) in calls), strict=True)
    assert set(x_offsets) == {0}
    assert list(weight_offsets[:100]) == [turn * weight.nbytes % (4 * MIB) for turn in range(100)]


def test_a_gpu_is_not_believed_about_its_cache():
    assert inputs.bytes_past_the_cache(dataclasses.replace(DEVICES["hopper"], cache_bytes=4 * MIB)) == 256 * MIB
    assert inputs.bytes_past_the_cache(dataclasses.replace(DEVICES["mali"], max_allocation=128 * MIB)) == 64 * MIB


def test_a_cache_of_keys_is_cold_only_while_decoding(monkeypatch):
    cache = dict.fromkeys("kv", array(2, 90, 64))
    calls = [{"op": "attention", "arguments": {"q": array(2, rows, 64), **cache}} for rows in (1, 90)]
    problems = [problem for _, problem, _ in problems_of(calls, DEVICES["hopper"], monkeypatch)]
    assert [list(problem.cold_inputs) for problem in problems] == [["k", "v"], []]


@pytest.mark.parametrize(
    ("result", "given", "as_for"),
    [(FLOAT32, [FLOAT16, FLOAT32], FLOAT16), (FLOAT64, [FLOAT32], FLOAT32), (BFLOAT16, [FLOAT16], BFLOAT16)],
)
def test_the_tolerance_is_that_of_the_coarsest_type(result, given, as_for):
    assert bench.tolerance(result, [*given, INT32]) == bench.tolerance(as_for, []) > 0


def test_integers_and_codes_must_be_equal():
    assert bench.tolerance(INT32, [FLOAT16]) == bench.tolerance(E4M3, [FLOAT16]) == 0


def test_the_next_candidates_are_built_together_and_only_once(queue, tuning_dir, monkeypatch):
    batches, built = [], bench.together
    monkeypatch.setattr(bench, "build_threads", lambda: 3)
    monkeypatch.setattr(bench, "together", lambda builds: batches.append(builds) or built(builds))
    monkeypatch.setattr(winner, "candidates", lambda *problem, every=winner.candidates: every(*problem)[:5])
    result = ck.tune(ck.copy, to_device(np.ones(1000, np.float32), queue), budget_s=600)
    assert [len(batch) for batch in batches] == [3, 1]
    assert [seconds is not None for _, seconds in result.trials] == [True] * 5
