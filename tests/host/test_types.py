"""What a user's type checker and editor say that each export returns, against what it does return."""

import inspect
import os
import re
import subprocess
import sys
import types
import typing
from types import SimpleNamespace

import pytest
from pyopencl.array import Array

import clkern as ck
from clkern.calls.stored import decode_call
from clkern.cli import workloads
from clkern.runtime.target import queue_states
from tests.devices.described import DEVICES
from tests.support import ROOT

OPS = {name for name in ck.__all__ if hasattr(getattr(ck, name), "_operation")}
FUNCTIONS = [name for name in ck.__all__ if inspect.isfunction(getattr(ck, name))]
TYPES = {"Array": Array, "PackedWeight": ck.PackedWeight, "PackedFilter": ck.PackedFilter}

PROGRAM = """
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray
from pyopencl.array import Array
from typing_extensions import assert_type

import clkern as ck

queue = assert_type(ck.default_queue(), cl.CommandQueue)
array = assert_type(ck.to_device(np.ones((4, 32), np.float32)), Array)
assert_type(ck.to_host(array), NDArray[Any])

weight = assert_type(ck.pack_weight(array, "int4"), ck.PackedWeight)
filter = assert_type(ck.pack_filter(array), ck.PackedFilter)
assert_type(weight.dequantize(), Array)
assert_type(weight.scales, Array | None)
data, scales = assert_type(ck.export_weight(weight, "nibbles"), tuple[Array | Any, ...])
assert_type(ck.import_weight("nibbles", data, scales, np.array([4, 32]), 32), ck.PackedWeight)
assert_type(ck.load_gguf("file", queue), tuple[dict[str, ck.PackedWeight | Array], dict[str, Any]])
assert_type(ck.load_weights("file", queue), dict[str, ck.PackedWeight | Array])

plan = assert_type(ck.plan(ck.linear, array, weight), ck.Plan)
assert_type(ck.Plan.from_json(plan.to_json(), queue), ck.Plan)
assert_type(ck.tune(ck.linear, array, weight, budget_s=1), ck.TuneResult)
with ck.autotune(budget_s=1):
    assert_type(ck.elementwise(["x + 1", "x * 2"], {"x": array}), tuple[Array, ...])

ck.linear(np.ones(3), weight)  # type: ignore[arg-type]
ck.rms_norm(array, axes=1)  # type: ignore[call-overload]
unknown = bool(array.size)
"""
BY_HAND = {"pack_weight", "pack_filter", "import_weight", "export_weight"}


def spelled(value):
    """A stored argument as the program's source."""
    if isinstance(value, list):
        return f"({''.join(f'{spelled(entry)}, ' for entry in value)})"
    if not isinstance(value, dict):
        return repr(value)
    ((tag, content),) = value.items()
    if tag == "dict":
        return "{" + ", ".join(f"{key!r}: {spelled(entry)}" for key, entry in content.items()) + "}"
    return {"array": "array", "PackedWeight": "weight", "PackedFilter": "filter"}[tag]


def source(op, arguments, **literal):
    keywords = {name: spelled(value) for name, value in arguments.items()} | literal
    return f"ck.{op}({', '.join(f'{name}={text}' for name, text in keywords.items())})"


def result_of(op, arguments):
    """What the call returns, with empty shells for its arrays."""
    operation, call = decode_call({"op": op, "arguments": arguments}, None)
    _, args = operation.describe(call, queue_states.peek(None))
    arrays = tuple(Array(None, 1, "f", data=object()) for _ in args.results)
    return args.returns(arrays) if args.returns else arrays[0] if len(arrays) == 1 else arrays or None


def calls():
    """Each standard workload, and again with each of its op's switches on and off: its source and its results."""
    for stored in workloads.standard_calls():
        op, arguments = stored["op"], stored["arguments"]
        yield source(op, arguments), [result_of(op, arguments)]
        for name, parameter in inspect.signature(getattr(ck, op)).parameters.items():
            if isinstance(parameter.default, bool):
                try:
                    results = {on: result_of(op, {**arguments, name: on}) for on in (False, True)}
                except ck.InvalidProblemError:  # such as another layout, which these shapes do not fit
                    continue
                yield from ((source(op, {**arguments, name: on}), [result]) for on, result in results.items())
                yield source(op, arguments, **{name: "unknown"}), [*results.values()]


def members(annotation):
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return typing.get_args(annotation) if is_union else (annotation,)


def is_a(value, annotation):
    if typing.get_origin(annotation) is not tuple:
        return type(value) is (annotation or type(None))
    entries = typing.get_args(annotation)
    if entries[-1] is ... and isinstance(value, tuple):
        entries = entries[:1] * len(value)
    if not isinstance(value, tuple) or len(value) != len(entries):
        return False
    return all(any(is_a(own, one) for one in members(entry)) for own, entry in zip(value, entries, strict=True))


def test_mypy_shows_the_true_result_of_every_export(tmp_path, monkeypatch):
    pytest.importorskip("mypy")
    state = SimpleNamespace(target=SimpleNamespace(device=DEVICES["avx2"], context=None))
    for lookup in "get", "peek":
        monkeypatch.setattr(queue_states, lookup, lambda queue: state)
    results = dict(calls())
    assert {text[3:].partition("(")[0] for text in results} | BY_HAND >= OPS
    revealing = (f"reveal_type({text})  # type: ignore[func-returns-value, unused-ignore]\n" for text in results)
    (tmp_path / "user.py").write_text(PROGRAM + "".join(revealing))
    options = ["--strict", "--follow-imports=silent", f"--cache-dir={ROOT / '.mypy_cache' / 'user'}"]
    output = subprocess.run(
        [sys.executable, "-m", "mypy", *options, "user.py"],
        cwd=tmp_path,
        env={**os.environ, "MYPYPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert output.returncode == 0, [line for line in output.stdout.splitlines() if "Revealed" not in line]

    shown = re.findall(r'Revealed type is "(.*)"', output.stdout)
    for (text, values), revealed in zip(results.items(), shown, strict=True):
        claimed = members(eval(re.sub(r"(\w+\.)+(?=\w)", "", revealed), {**TYPES, "Union": typing.Union}))
        # Each result is of a type that is shown, and no type is shown that the call cannot give.
        assert all(any(is_a(value, one) for one in claimed) for value in values), (text, revealed)
        assert all(any(is_a(value, one) for value in values) for one in claimed), (text, revealed)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_help_shows_a_result_and_not_the_call(name):
    function = getattr(ck, name)
    signature = inspect.signature(function)
    assert signature.return_annotation == function.__annotations__["return"]
    assert not re.match(r"Call\b|Any$", signature.return_annotation)
    assert all(parameter.annotation is not parameter.empty for parameter in signature.parameters.values())
