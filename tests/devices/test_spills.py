"""The default GPU configs, compiled for real GPUs."""

import re

import pytest

from clkern.kernels.fragments import ELEMENTS, Fragment
from clkern.render import link
from clkern.runtime.devices.probe_matrix import probe_launch
from tests.devices.compilers import compiled
from tests.devices.described import DEVICES, array, problems_of, standard_problems

pytestmark = pytest.mark.slow

INSTRUCTIONS = {
    "nvidia": {
        "f16": r"mma\.sync\S+f32\.f16\.f16\.f32",
        "bf16": r"mma\.sync\S+f32\.bf16\.bf16\.f32",
        "i8": r"mma\.sync\S+s32\.s8\.u8\.s32",
    },
    "amd": {"f16": "v_wmma_f32_16x16x16_f16", "bf16": "v_wmma_f32_16x16x16_bf16", "i8": "v_wmma_i32_16x16x16_iu8"},
    "intel": {"f16": r"dpas\S* .*:f .*:hf", "bf16": r"dpas\S* .*:f .*:bf", "i8": r"dpas\S* .*:d .*:ub .*:b"},
}
WITH_MATRIX_UNITS = ["nvidia", "rdna3", "arc", "battlemage"]


def linear(dtype, format, **options):
    weight = {"PackedWeight": {"shape": [4096, 4096], "format": format}}
    return {"op": "linear", "arguments": {"x": array(512, 4096, dtype=dtype), "weight": weight, **options}}


def attention(dtype, depth):
    return {"op": "attention", "arguments": dict.fromkeys("qkv", array(96, 256, depth, dtype=dtype))}


MORE_MATRIX_CALLS = [
    {"op": "matmul", "arguments": dict.fromkeys("ab", array(4096, 4096, dtype="float16"))},
    linear("float16", "q4_k"),
    linear("bfloat16", "q6_k"),
    linear("float16", "q5_1", activations="int8"),
    attention("bfloat16", 64),
]


def default_kernels(problems, device):
    launches = (launch for _, problem, schedule in problems for launch in schedule.lower(problem, device))
    return {link([launch.text(device)], device): launch for launch in launches}.items()


@pytest.mark.parametrize("name", ["amd", "turing"])
def test_nothing_spills_without_a_matrix_unit(name, monkeypatch):
    device = DEVICES[name]
    kernels = default_kernels(standard_problems(device, monkeypatch), device)
    assert [(launch.name, n) for source, launch in kernels if (n := compiled(source, device).spilled_bytes)] == []


@pytest.mark.parametrize("name", WITH_MATRIX_UNITS)
def test_the_matrix_instruction_is_there_and_nothing_spills(name, monkeypatch):
    device, served = DEVICES[name], set()
    problems = [*standard_problems(device, monkeypatch), *problems_of(MORE_MATRIX_CALLS, device, monkeypatch)]
    for source, launch in default_kernels(problems, device):
        if fragment := launch.arguments.get("fragment"):
            assembly, spilled_bytes = compiled(source, device)
            assert re.search(INSTRUCTIONS[device.vendor][fragment.element.tag], assembly), launch.name
            assert ("cp.async" in assembly) == (device.vendor == "nvidia"), launch.name
            assert spilled_bytes == 0, launch.name
            served.add(launch.name.split("_")[0])
    assert served >= {"matmul", "linear", "conv", "attention"}


@pytest.mark.parametrize("element", ELEMENTS, ids=str)
@pytest.mark.parametrize("name", WITH_MATRIX_UNITS)
def test_the_probe_tries_the_real_instruction(name, element):
    device = DEVICES[name]
    assembly = compiled(link([probe_launch(Fragment.of(device, element)).text(device)], device), device).assembly
    assert re.search(INSTRUCTIONS[device.vendor][element.tag], assembly)
