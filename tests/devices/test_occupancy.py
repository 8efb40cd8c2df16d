"""Whether the heuristic's launches give every compute unit of a described GPU work, in whole warps."""

import itertools
import math

import pytest

from clkern.cli import workloads
from tests.devices.described import DEVICES, array, problems_of

GPUS = [name for name, device in DEVICES.items() if not device.is_cpu]
ELEMENTS_WORTH_A_UNIT = 1 << 14
ELEMENTS_WORTH_A_SECOND_LAUNCH = 1 << 16
MULTIPLICATIONS_WORTH_A_UNIT = 1 << 17


def matmul(a, b, dtype="float32"):
    return {"op": "matmul", "arguments": {"a": array(*a, dtype=dtype), "b": array(*b, dtype=dtype)}}


def int4_linear(m, n, k, dtype="float32"):
    weight = {"PackedWeight": {"shape": [n, k], "format": "int4", "group_size": 32, "scale_dtype": "float16"}}
    return {"op": "linear", "arguments": {"x": array(m, k, dtype=dtype), "weight": weight}}


def conv(x, weight):
    return {"op": "conv", "arguments": {"x": array(*x), "weight": array(*weight), "padding": 1}}


SMALL_OUTPUTS = [
    int4_linear(1, 4096, 4096),
    int4_linear(1, 576, 32768),
    matmul((64, 65536), (65536, 64)),
    matmul((64, 65536), (65536, 64), "float16"),
    matmul((1 << 24,), (1 << 24,)),
    conv((1, 512, 7, 7), (512, 512, 3, 3)),
]
MANY_SMALL_PROBLEMS = [
    matmul((100_000, 4, 4), (100_000, 4, 4)),
    matmul((10_000_000, 3), (3, 3)),
    matmul((100_000, 12, 6), (100_000, 6, 7)),
    matmul((100_000, 1, 64), (100_000, 64, 1)),
    conv((1, 3, 2160, 3840), (16, 3, 3, 3)),
]


def groups_of(launch):
    return [items // size for items, size in zip(launch.global_size, launch.local_size, strict=True)]


def faults(device, calls, monkeypatch):
    for label, problem, schedule in problems_of(calls, device, monkeypatch):
        launches = schedule.lower(problem, device)
        units = 1 if is_shorter_than_a_launch(problem, schedule) else device.compute_units
        for launch in launches:
            groups = groups_of(launch)
            moved = max(distinct_elements(pointer.tensor) for pointer in launch.pointers)
            is_sparse = problem.family in ("put", "take", "embedding")  # they touch a part of their largest array
            is_sparse |= "_norm_" in launch.name and "_merge_" in launch.name  # it reads x only after an overflow
            moved = min(distinct_elements(pointer.tensor) for pointer in launch.pointers) if is_sparse else moved
            wanted = min(units, moved // ELEMENTS_WORTH_A_UNIT)
            if any(part in launch.name for part in ("_persistent", "ctc_alpha", "ctc_beta")):
                # A recurrence's steps run in turn, so only its sequences are shared out, in equal numbers.
                wanted = min(wanted, math.ceil(problem.sizes["batch"] / math.ceil(problem.sizes["batch"] / units)))
            if math.prod(groups) < wanted and moved >= ELEMENTS_WORTH_A_SECOND_LAUNCH:
                yield f"{label}: {launch.name} moves {moved} elements in {math.prod(groups)} groups"
            if math.prod(launch.local_size) % device.warp_width:
                yield f"{label}: {launch.name} has groups of {launch.local_size}"
            if groups[0] >= 2**31 or max(groups[1:], default=1) > 65535:
                yield f"{label}: {launch.name} has a grid of {groups}"
        if problem.sizes.keys() == {"batch", "m", "n", "k"}:
            wanted = min(units, math.prod(problem.sizes.values()) // MULTIPLICATIONS_WORTH_A_UNIT)
            if (
                most := max(math.prod(groups_of(launch)) for launch in launches if "merge" not in launch.name)
            ) < wanted:
                yield f"{label}: {most} groups multiply, where {wanted} have work"


def is_shorter_than_a_launch(problem, schedule):
    """Decoding is bound by launches, so such a GEMV is not split to fill the device."""
    is_decoding = getattr(problem, "rows_are_tokens", False) and problem.m <= 8 and schedule.name in ("thin", "inner")
    return is_decoding and problem.k * schedule.block[1] <= 1 << 18


def distinct_elements(tensor):
    return math.prod(size for size, stride in zip(tensor.shape, tensor.strides, strict=True) if stride)


@pytest.mark.parametrize("name", GPUS)
def test_the_standard_workloads(name, monkeypatch):
    assert list(faults(DEVICES[name], workloads.standard_calls(), monkeypatch)) == []


@pytest.mark.parametrize("name", GPUS)
def test_small_outputs_and_many_small_problems_reach_every_unit(name, monkeypatch):
    device, calls = DEVICES[name], SMALL_OUTPUTS + MANY_SMALL_PROBLEMS
    assert list(faults(device, calls, monkeypatch)) == []
    for label, problem, schedule in problems_of(calls, device, monkeypatch):
        product = next(
            launch for launch in schedule.lower(problem, device) if schedule.name.split("_")[-1] in launch.name
        )
        assert math.prod(groups_of(product)) >= min(device.compute_units, 132), label


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("name", ["hopper", "amd", "arc"])
def test_no_size_of_product_is_left_out(name, dtype, monkeypatch):
    sizes = list(itertools.product((1, 7, 9, 50, 700), (1, 5, 24, 576, 5000), (3, 40, 500, 576, 20_000)))
    calls = [int4_linear(m, n, k, dtype) for m, n, k in sizes] + [matmul((m, k), (k, n), dtype) for m, n, k in sizes]
    calls += [matmul((300, m, k), (300, k, n), dtype) for m, n, k in sizes if m * n * k < 1 << 20]
    assert list(faults(DEVICES[name], calls, monkeypatch)) == []


@pytest.mark.parametrize("name", ["hopper", "amd", "arc"])
def test_no_size_of_reduction_is_left_out(name, monkeypatch):
    arrays = [array(rows, cols) for rows, cols in itertools.product((1, 3, 50, 700, 20_000), repeat=2)]
    calls = [{"op": "softmax", "arguments": {"x": x, "axis": axis}} for x in arrays for axis in (0, 1)]
    assert list(faults(DEVICES[name], calls, monkeypatch)) == []
