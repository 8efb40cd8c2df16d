"""The kernels that a graph fuses from a decoder layer, which no single public call reaches."""

from __future__ import annotations

import importlib
from collections.abc import Iterator, Sequence
from typing import Any

import pytest

from clkern.calls.dispatch import OPERATIONS
from clkern.calls.packed import placeholder
from clkern.device import Device
from clkern.graphs.joint_call import Member
from clkern.kernels.base import heuristics
from clkern.kernels.joint import Joint
from clkern.kernels.launch import Launch
from clkern.runtime.target import queue_states
from clkern.weights.weight import PackedWeight

described = importlib.import_module("tests.devices.described")
_WIDTH, _KV_WIDTH, _HIDDEN = 4096, 1024, 14336
_NO_QUEUE: Any = None


def fused_launches(device: Device) -> Iterator[tuple[str, Launch]]:
    with pytest.MonkeyPatch.context() as monkeypatch:
        relay = _relay(device, monkeypatch)
        projections = [(_WIDTH, "q4_k"), (_KV_WIDTH, "q4_k"), (_KV_WIDTH, "q6_k")]
        launches = {
            "decoder-qkv": _siblings(device, 1, projections, "int8"),
            "decoder-qkv-f16": _siblings(device, 1, [(n, None) for n, _ in projections], None),
            "decoder-gate-up": _siblings(device, 1, [(_HIDDEN, "int4")] * 2, None, "silu(gate) * y"),
            "decoder-gate-up-4": _siblings(device, 4, [(_HIDDEN, "int4")] * 2, "int8", "silu(gate) * y"),
            "decoder-rope-put": relay,
        }
    yield from launches.items()


def _siblings(
    device: Device,
    rows: int,
    weights: Sequence[tuple[int, str | None]],
    activations: str | None,
    last: str | None = None,
) -> Launch:
    """A norm and a product for each width and format. `last` is the last one's epilogue, over the first's result."""
    outs = [*(_array(rows, n) for n, _ in weights), _array(rows, _WIDTH)]
    normed, first = len(weights), len(outs)
    given = [_array(rows, _WIDTH), _array(_WIDTH), 1e-6, None, *(_weight(*weight) for weight in weights)]
    members = [Member("rms_norm", (-1, False, None, None), (first, first + 1, first + 2), (), normed)]
    for n in range(len(weights)):
        options = activations, last if n == len(weights) - 1 else None, None
        members.append(Member("linear", options, (normed, first + 4 + n, first + 3), (("gate", 0),), n))
    op, state = OPERATIONS["_siblings"], queue_states.get(_NO_QUEUE)
    assert state
    problem, _ = op.describe(op.call_of(given, tuple(members), out=outs, queue=None), state)
    (launch,) = next(heuristics(problem, device)).lower(problem, device)
    return launch


def _relay(device: Device, monkeypatch: pytest.MonkeyPatch) -> Launch:
    heads, cache = described.array(1, 40, 1, 128), described.array(1, 16, 4096, 128, dtype="float16")
    places, new = described.array(1, 1, 1, 1, dtype="int64"), described.array(1, 16, 1, 128)
    calls = [
        {"op": "rope", "arguments": {"x": heads, "position": described.array(1, 1, dtype="int64")}},
        {"op": "put_along_axis", "arguments": {"x": cache, "indices": places, "values": new, "axis": 2}},
    ]
    chosen = described.problems_of(calls, device, monkeypatch)
    parts = [launch for _, problem, schedule in chosen for launch in schedule.lower(problem, device)]
    return Joint("relay", "relay", parts, device.fit_group(512), *device.fit_group(512))


def _array(*shape: int, dtype: str = "float32") -> Any:
    return placeholder(_NO_QUEUE, shape, dtype)


def _weight(n: int, format: str | None) -> Any:
    if format is None:
        return _array(n, _WIDTH, dtype="float16")
    return PackedWeight._placeholder({"shape": [n, _WIDTH], "format": format}, _NO_QUEUE)
