"""The heuristic on hardware that is not here. These need no driver."""

import math
import re
from dataclasses import replace

import pytest

import clkern as ck
from clkern.cli import workloads
from clkern.kernels.base import candidates, why_not
from clkern.render import link, without_comments
from tests.devices.described import DEVICES, standard_problems

ONE_TIME_OPS = {"pack_weight", "pack_filter", "import_weight", "export_weight"}


def assert_declares_its_needs(launch, device):
    code = without_comments(link([launch.text(device)]))
    assert not re.search(r"\b(convert_|as_)?double\d*\b", code), launch.name
    assert launch.needs_opencl2 == bool(re.search(r"\b(dot_(acc_sat_)?4x8packed|get_sub_group)_", code)), launch.name
    assert bool(launch.local_bytes) >= bool(re.search(r"\blocal ", code)), launch.name
    assert not (launch.is_serial and "barrier(" in code), launch.name


@pytest.mark.slow
@pytest.mark.parametrize("name", ["intel", "one item"])
def test_every_schedule_declares_its_needs(name, monkeypatch):
    device = replace(DEVICES[name], sub_group_extension="cl_khr_subgroups")
    for _, problem, _ in standard_problems(device, monkeypatch):
        for schedule in {schedule.name: schedule for schedule in reversed(candidates(problem, device))}.values():
            for launch in schedule.lower(problem, device):
                assert_declares_its_needs(launch, device)


def test_the_standard_workloads_reach_every_op():
    ops = {name for name in ck.__all__ if hasattr(getattr(ck, name), "_operation")}
    assert ops - ONE_TIME_OPS - {call["op"] for call in workloads.standard_calls()} == set()


@pytest.mark.parametrize("name", DEVICES)
def test_the_heuristic_is_legal_and_suits_the_class(name, monkeypatch):
    device = DEVICES[name]
    for label, problem, schedule in standard_problems(device, monkeypatch):
        # `schedule` is the first config within the device's limits, so see that it is also the one that was meant.
        defaults = [kind.default(problem, device) for kind in problem.schedules(device)]
        applicable = [default for default in defaults if default.why_not(problem, device) is None]
        meant = applicable if device.max_group_size == 1 else applicable[:1]
        assert schedule in meant, (label, [why_not(problem, default, device) for default in defaults])
        launches = schedule.lower(problem, device)
        for launch in launches:
            assert_declares_its_needs(launch, device)
        group = max(math.prod(launch.local_size) for launch in launches)
        if device.is_cpu:
            assert (group, sum(launch.local_bytes for launch in launches)) == (1, 0), (label, schedule)
        elif device.max_group_size > 1:
            assert group >= 32, (label, schedule)
            assert schedule.name != "registers", label


@pytest.mark.slow
@pytest.mark.parametrize("name", ["nvidia", "avx512"])
def test_the_search_space_is_some_hundreds_at_most(name, monkeypatch):
    for label, problem, schedule in standard_problems(DEVICES[name], monkeypatch):
        space = candidates(problem, DEVICES[name])
        assert schedule in space, label
        assert 2 <= len(space) <= 400, label
