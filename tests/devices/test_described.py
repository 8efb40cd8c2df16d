"""The heuristic on hardware that is not here. These need no driver."""

import math

import pytest

import clkern as ck
from clkern.cli import workloads
from clkern.kernels.base import candidates, schedule_from
from clkern.render import link
from clkern.runtime import records
from tests.devices.described import DEVICES, standard_problems

ONE_TIME_OPS = {"pack_weight", "pack_filter", "import_weight", "export_weight"}


def test_the_standard_workloads_reach_every_op():
    ops = {name for name in ck.__all__ if hasattr(getattr(ck, name), "_operation")}
    assert ops - ONE_TIME_OPS - {call["op"] for call in workloads.standard_calls()} == set()


@pytest.mark.parametrize("name", DEVICES)
def test_the_heuristic_is_legal_and_suits_the_class(name, monkeypatch):
    device = DEVICES[name]
    for label, problem, schedule in standard_problems(device, monkeypatch):
        launches = schedule.lower(problem, device)
        assert [launch.why_not(device) for launch in launches] == [None] * len(launches), label
        assert "cl_khr_fp64" not in link(launch.text(device) for launch in launches), label
        group = max(math.prod(launch.local_size) for launch in launches)
        if device.is_cpu:
            assert (group, sum(launch.local_bytes for launch in launches)) == (1, 0), (label, schedule)
        elif device.max_group_size > 1:
            assert group >= 32, (label, schedule)
            assert schedule.name != "registers", label


@pytest.mark.parametrize("name", ["nvidia", "avx512"])
def test_the_search_space_is_some_hundreds_at_most(name, monkeypatch):
    for label, problem, schedule in standard_problems(DEVICES[name], monkeypatch):
        space = candidates(problem, DEVICES[name])
        assert schedule in space, label
        assert 2 <= len(space) <= 400, label


def test_the_shipped_records_are_legal_for_their_class(monkeypatch):
    used = 0
    for device in DEVICES.values():
        for _, problem, _ in standard_problems(device, monkeypatch) if records.shipped_records(device) else ():
            for file in records.shipped_records(device):
                for record in records.nearby(file, problem, 0)[:1]:
                    assert schedule_from(record["config"], problem, device).config == record["config"]
                    used += 1
    assert used > 0
