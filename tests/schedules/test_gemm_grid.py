"""How products are laid out on a device's grid of work-groups, and how they split K across it."""

import numpy as np
import pytest

import clkern as ck
from clkern import to_device, to_host
from tests.devices.described import DEVICES, array, problems_of
from tests.geometry import conv_call
from tests.schedules.test_gemm import LOADERS, MORE_LOADERS, check, plan_for, problem
from tests.support import assert_close, one_of_each_schedule

GPUS = [name for name, device in DEVICES.items() if not device.is_cpu]


def described(device, monkeypatch, op, **arguments):
    """The problem of one call on a described device, and the heuristic's config."""
    ((_, product, favourite),) = problems_of([{"op": op, "arguments": arguments}], device, monkeypatch)
    return product, favourite


@pytest.mark.parametrize("name", GPUS)
@pytest.mark.parametrize(
    ("op", "arguments"),
    [
        ("conv", {"x": array(1, 2160, 3840, 3), "weight": array(16, 3, 3, 3), "padding": 1, "channels_last": True}),
        ("conv", {"x": array(70_000, 8, 12, 12), "weight": array(8, 8, 1, 1)}),
        ("matmul", {"a": array(100_000, 8, 8), "b": array(100_000, 8, 8)}),
        ("matmul", {"a": array(40_000, 2, 512), "b": array(40_000, 512, 8)}),
        ("linear", {"x": array(20_000_000, 8), "weight": array(8, 8)}),
    ],
)
def test_every_launch_fits_the_grid(monkeypatch, name, op, arguments):
    device = DEVICES[name]
    product, _ = described(device, monkeypatch, op, **arguments)
    for kind in product.schedules(device):
        for launch in kind.default(product, device).lower(product, device):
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


@pytest.mark.parametrize(
    ("m", "n", "k", "config"),
    [
        (4, 4, 4, {"schedule": "thin", "columns": 1, "splits": 1}),
        (6, 11, 70, {"schedule": "thin", "columns": 2, "splits": 4}),
        (3, 5, 3, {"schedule": "inner", "splits": 1}),
        (1, 1, 70, {"schedule": "inner", "splits": 4}),
        (2, 3, 700, {"schedule": "split_inner", "splits": 2, "group_splits": 3}),
    ],
    ids=str,
)
def test_small_problems_share_a_group_and_each_is_stored_once(gpu_queue, rng, m, n, k, config):
    a, b, c = (rng.integers(-9, 9, (37, *shape)).astype(np.float32) for shape in ((m, k), (n, k), (m, n)))
    arguments, total = (to_device(a, gpu_queue), to_device(b, gpu_queue).transpose((0, 2, 1))), to_device(c, gpu_queue)
    fused = {"epilogue": "total + y", "operands": {"total": total}, "out": total, "config": config}
    assert "A group holds" in ck.plan(ck.matmul, *arguments, **fused).source
    ck.matmul(*arguments, **fused)
    np.testing.assert_array_equal(to_host(total), c + a @ b.transpose(0, 2, 1))


@pytest.mark.parametrize("loader", [LOADERS[0], LOADERS[4]], ids=str)
def test_a_team_merges_many_splits(gpu_queue, rng, loader):
    for k, splits in ((1500, 12), (9000, 96)):
        check(gpu_queue, rng, loader, {"schedule": "split_thin", "group_splits": splits}, 3, 37, k)


@pytest.mark.parametrize("name", ["nvidia", "intel", "avx512", "neon"])
@pytest.mark.parametrize(
    ("a", "b", "is_split"),
    [
        ((64, 65536), (65536, 64), True),
        ((1 << 24,), (1 << 24,), True),
        ((1, 65536), (65536, 16), True),
        ((64, 256), (256, 64), False),
        ((4096, 4096), (4096, 4096), False),
        ((512, 64, 4096), (512, 4096, 64), False),
    ],
)
def test_k_is_split_where_the_output_cannot_fill_the_device(monkeypatch, name, a, b, is_split):
    device = DEVICES[name]
    product, favourite = described(device, monkeypatch, "matmul", a=array(*a), b=array(*b))
    assert favourite.name.startswith("split_") == is_split
    if is_split:
        first, _ = favourite.lower(product, device)
        assert np.prod(first.global_size) // np.prod(first.local_size) >= device.compute_units // 2


def splits_of(plan):
    return [config for config in one_of_each_schedule(plan) if config["schedule"].startswith("split_")]


@pytest.mark.parametrize(
    ("on", "loader"),
    [
        ("queue", LOADERS[0]),
        ("gpu_queue", LOADERS[3]),
        *(
            pytest.param(on, loader, marks=pytest.mark.slow)
            for on in ("queue", "gpu_queue")
            for loader in LOADERS + MORE_LOADERS
        ),
    ],
    ids=str,
)
def test_each_split_schedule(request, rng, on, loader):
    queue = request.getfixturevalue(on)
    configs = splits_of(plan_for(queue, rng, loader, 11, 37, 901))
    assert len(configs) >= 2
    for config in configs:
        for splits in (2, 3, 256):  # the last is more than K has room for
            check(queue, rng, loader, {**config, "group_splits": splits}, 11, 37, 901)


def test_split_integer_sums_give_the_same_bits(cpu_queue, rng):
    (x, weight), _ = problem(cpu_queue, rng, LOADERS[4], 9, 37, 901)
    whole, split = (
        to_host(ck.linear(x, weight, activations="int8", config={"schedule": name}))
        for name in ("registers", "split_registers")
    )
    np.testing.assert_array_equal(split, whole)


def test_the_second_pass_applies_the_epilogue_once(cpu_queue, rng):
    a, b, c = (rng.standard_normal(shape, np.float32) for shape in ((3, 9, 700), (3, 700, 21), (3, 21, 9)))
    total = to_device(c, cpu_queue).transpose((0, 2, 1))
    fused = {"epilogue": "total + relu(y)", "operands": {"total": total}, "out": total}
    ck.matmul(to_device(a, cpu_queue), to_device(b, cpu_queue), **fused, config={"schedule": "split_registers"})
    assert_close(total, c.transpose(0, 2, 1) + np.maximum(a.astype(np.float64) @ b, 0))


def test_a_convolution_splits_too(cpu_queue, rng):
    conv_call(cpu_queue, rng, (1, 70, 5, 6), (9, 70, 3, 3), padding=1).check({"schedule": "split_registers"})


def test_a_split_refuses_rows_that_only_its_first_pass_quantizes(queue, rng):
    arguments, _ = problem(queue, rng, LOADERS[4], 1, 37, 901)
    with pytest.raises(ck.InvalidProblemError, match="quantize is 'inside'"):
        ck.linear(*arguments, activations="int8", config={"schedule": "split_thin", "quantize": "inside"})
