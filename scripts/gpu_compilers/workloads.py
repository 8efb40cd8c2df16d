"""What is built: the standard workloads, the probes, and a few calls whose hot loops are measured."""

from __future__ import annotations

import importlib
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import pytest

from clkern.calls.stored import StoredCall
from clkern.cli.workloads import label, standard_calls
from clkern.device import Device
from clkern.dtypes import INT32
from clkern.kernels.base import why_not
from clkern.kernels.fragments import Fragment
from clkern.kernels.launch import Launch
from clkern.render import link, render
from clkern.runtime.build.programs import options_for
from clkern.runtime.devices.probe_matrix import probe_launch
from scripts.gpu_compilers.decoder import fused_launches
from scripts.gpu_compilers.stacks import Kernel, Stack

described = importlib.import_module("tests.devices.described")


class Measure(NamedTuple):
    unit: str
    kind: str  # the instructions that do the work
    of: Callable[[Counter[str]], float]  # given the hot loop's counts
    more_is_better: bool = False


def _for_each(unit: str, kind: str, scale: int = 1) -> Measure:
    return Measure(f"instructions for {unit}", kind, lambda counts: scale * counts["instructions"] / counts[kind])


SHARE = Measure("% multiply-adds", "multiply-adds", lambda c: 100 * c["multiply-adds"] / c["instructions"], True)
PER_WEIGHT = _for_each("a weight", "multiply-adds")
PER_256_WEIGHTS = _for_each("256 weights", "dots", 64)
PER_DOT = _for_each("a dot", "dots")
PER_MATRIX = _for_each("a matrix instruction", "matrix")


class Workload(NamedTuple):
    name: str
    call: StoredCall
    measures: tuple[Measure, ...] = ()  # the first that finds its instructions is taken
    wide: tuple[str, ...] = ()  # the arrays that its first kernel must move 16 bytes at a time
    launch: Launch | None = None  # in place of a call


def _call(op: str, **arguments: Any) -> StoredCall:
    return {"op": op, "arguments": arguments}


def _linear(rows: int, dtype: str, format: str = "int4", **options: Any) -> StoredCall:
    weight = {"PackedWeight": {"shape": [4096, 4096], "format": format}}
    return _call("linear", x=described.array(rows, 4096, dtype=dtype), weight=weight, **options)


def _matmul(dtype: str) -> StoredCall:
    return _call("matmul", **dict.fromkeys("ab", described.array(4096, 4096, dtype=dtype)))


def _attention(queries: int, keys: int, dtype: str, cache: str = "float16", depth: int = 128) -> StoredCall:
    q, kv = described.array(32, queries, depth, dtype=dtype), described.array(8, keys, depth, dtype=cache)
    return _call("attention", q=q, k=kv, v=kv, causal=True)


COUNTED = [
    Workload("int4-int8-row", _linear(1, "float32", activations="int8"), (PER_256_WEIGHTS,)),
    Workload("int8-int8-row", _linear(1, "float32", "int8", activations="int8"), (PER_256_WEIGHTS,)),
    Workload("int4-row", _linear(1, "float32"), (PER_WEIGHT,)),
    Workload("int4-128", _linear(128, "float32"), (SHARE,)),
    Workload("int4-f16-512", _linear(512, "float16"), (PER_MATRIX, SHARE)),
    Workload("int4-int8-512", _linear(512, "float16", activations="int8"), (PER_MATRIX, PER_DOT)),
    Workload("matmul-f32", _matmul("float32"), (SHARE,)),
    Workload("matmul-f16", _matmul("float16"), (PER_MATRIX, SHARE)),
    Workload("matmul-half", {**_matmul("float16"), "arithmetic": "float16"}, (PER_MATRIX, SHARE)),
    Workload("attention-decode", _attention(1, 2048, "float32"), (SHARE,)),
    Workload("attention-prompt", _attention(512, 512, "float32"), (PER_MATRIX, SHARE)),
    Workload("attention-prompt-f16", _attention(512, 512, "float16"), (PER_MATRIX, SHARE)),
]
_MORE_FOR_A_MATRIX_UNIT = [
    _linear(512, "float16", "q4_k"),
    _linear(512, "bfloat16", "q6_k"),
    _linear(512, "float16", "q5_1", activations="int8"),
    _attention(256, 256, "bfloat16", "bfloat16", 64),
    {**_attention(256, 256, "float32"), "arithmetic": "float16"},
]


def every_workload(stack: Stack, device: Device) -> Iterator[Workload]:
    yield from COUNTED
    yield from (Workload(name, {}, launch=launch) for name, launch in fused_launches(device))
    seen: Counter[str] = Counter()
    for call in [*standard_calls(), *(_MORE_FOR_A_MATRIX_UNIT if device.matrix_unit else [])]:
        if stack.builds_everything:
            name = label(call)
            yield Workload(name + "'" * seen[name], call)  # a label leaves out the options that are numbers
            seen[name] += 1
    if "wide loads" in stack.syntax.kinds:
        for name, (call, arrays) in importlib.import_module("tests.devices.traffic").CALLS.items():
            yield Workload(f"wide moves: {name}", call, wide=tuple(arrays))


def kernels_of(workload: Workload, stack: Stack, device: Device, config: Mapping[str, Any]) -> list[Kernel]:
    """Those of the heuristic's config, with the entries of `config` in place of its own."""
    if workload.launch:
        return [_kernel(workload.launch, stack, device)]
    with pytest.MonkeyPatch.context() as monkeypatch:
        ((_, problem, schedule),) = described.problems_of([workload.call], device, monkeypatch)
    if config:
        changes, kinds = dict(config), {kind.name: kind for kind in problem.schedules(device)}
        schedule = kinds[changes.pop("schedule", schedule.name)].default(problem, device).with_options(**changes)
        if reason := why_not(problem, schedule, device):
            raise SystemExit(f"{schedule.config} does not serve {workload.name} on {device.name}: {reason}")
    return list(dict.fromkeys(_kernel(launch, stack, device) for launch in schedule.lower(problem, device)))


def probes(stack: Stack, device: Device) -> list[Kernel]:
    """The kernels that prove what `device` is described to have. The first is the one that finds its warp."""
    kernels = [Kernel("probe", link([render("probe", isas=("", "avx512", "avx2", "sse", "neon"))]))]
    for name in device.integer_dots[:-1]:
        source = link([render("probe_dot", name=name, v=INT32.vector(device.vector_width))], device)
        kernels.append(Kernel("probe_dot", source, tuple(options_for(device, name.startswith("khr")))))
    if device.half_arithmetic:
        kernels.append(Kernel("probe_half", link([render("probe_half")])))
    if device.sub_group_extension:
        source = link([render("probe_sub_groups", items=128)], device)
        kernels.append(Kernel("probe_sub_groups", source, tuple(options_for(device, True))))
    for element in device.matrix_unit.elements if device.matrix_unit else ():
        fragment = Fragment.of(device, element)
        assert fragment
        kernels.append(_kernel(probe_launch(fragment), stack, device))
    return kernels


def _kernel(launch: Launch, stack: Stack, device: Device) -> Kernel:
    expected = []
    if (fragment := launch.arguments.get("fragment")) and stack.syntax.types and device.matrix_unit:
        expected = [stack.syntax.matrix.format(stack.syntax.types[fragment.element.tag])]
        expected += ["LDGSTS"] * device.matrix_unit.has_async_copy
    source, options = link([launch.text(device)], device), tuple(options_for(device, launch.needs_opencl2))
    return Kernel(launch.name, source, options, math.prod(launch.local_size), launch.local_bytes, tuple(expected))
