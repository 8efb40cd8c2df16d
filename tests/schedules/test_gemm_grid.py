"""How products are laid out on a device's grid of work-groups."""

import numpy as np
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.cli import workloads
from tests.devices.described import DEVICES, standard_problems
from tests.support import one_of_each_schedule

GPUS = [name for name, device in DEVICES.items() if not device.is_cpu]


def array(*shape):
    return {"array": {"dtype": "float32", "shape": list(shape)}}


def described(device, monkeypatch, op, **arguments):
    """The problem of one call on a described device, and the heuristic's config."""
    monkeypatch.setattr(workloads, "standard_calls", lambda: [{"op": op, "arguments": arguments}])
    ((_, problem, favourite),) = standard_problems(device, monkeypatch)
    return problem, favourite


@pytest.mark.parametrize("name", GPUS)
@pytest.mark.parametrize(
    ("op", "arguments"),
    [
        ("conv", {"x": array(1, 2160, 3840, 3), "weight": array(16, 3, 3, 3), "padding": 1, "channels_last": True}),
        ("conv", {"x": array(70_000, 8, 12, 12), "weight": array(8, 8, 1, 1)}),
        ("matmul", {"a": array(100_000, 8, 8), "b": array(100_000, 8, 8)}),
        ("linear", {"x": array(20_000_000, 8), "weight": array(8, 8)}),
    ],
)
def test_every_launch_fits_the_grid(monkeypatch, name, op, arguments):
    device = DEVICES[name]
    problem, _ = described(device, monkeypatch, op, **arguments)
    for kind in problem.schedules(device):
        for launch in kind.default(problem, device).lower(problem, device):
            groups = [items // size for items, size in zip(launch.global_size, launch.local_size, strict=True)]
            assert groups[0] < 2**31, launch.name
            assert max(groups[1:], default=1) <= 65535, launch.name


def test_more_groups_than_an_axis_takes(gpu_queue, rng):
    a, b = (rng.integers(-9, 9, (66_000, rows, 3)).astype(np.float32) for rows in (5, 9))
    arguments = to_device(a, gpu_queue), to_device(b, gpu_queue).transpose((0, 2, 1))
    small = {"registers": {"rows": 1}, "staged": {"items_down": 1, "items_across": 1}, "thin": {"columns": 1}}
    for config in one_of_each_schedule(ck.plan(ck.matmul, *arguments)):
        result = ck.matmul(*arguments, config={**config, **small.get(config["schedule"], {})})
        np.testing.assert_array_equal(to_host(result), a @ b.transpose(0, 2, 1), err_msg=str(config))
