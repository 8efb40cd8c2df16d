"""Runs candidates on a private queue and private buffers. The caller's arrays are never touched."""

from __future__ import annotations

import json
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray
from pyopencl.array import Array

from clkern.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, ScalarType
from clkern.errors import ClkernError
from clkern.kernels.base import Config, Problem, schedule_from
from clkern.layout import Tensor
from clkern.runtime.executable import Executable
from clkern.runtime.target import QueueState
from clkern.runtime.transfer import to_device

_TOLERANCE = {FLOAT64: 1e-11, FLOAT32: 1e-4, FLOAT16: 2e-3, BFLOAT16: 1.6e-2}  # of the largest output
_BATCH_S = 0.004
_MAX_BATCH = 200


class DeviceBench:
    """Checks and times the configs of `default`'s problem. `values` gives the call's Python scalars."""

    def __init__(self, default: Executable, values: Sequence[Any]) -> None:
        self._default = default
        self._state = QueueState(cl.CommandQueue(default.target.context, default.target.cl_device), default.target)
        self._executables = {json.dumps(default.schedule.config): default}
        self._warm: dict[str, float] = {}
        self._values: list[Any] = [None] * max(
            default.lowered.value_count, *(p + 1 for p in default.lowered.positions.values())
        )
        self._outputs: list[tuple[ScalarType, NDArray[Any], Any]] = []
        rng = np.random.default_rng(0)
        results = {slot.name for slot in default.args.results}
        for slot in default.args.slots:
            position = default.lowered.positions[slot.name]
            if slot.tensor is None:
                self._values[position] = values[position]
                continue
            low, high = slot.tensor.span
            if slot.name in results:
                content = _poison(slot.tensor.type, high - low)
            else:
                content = default.problem.sample(slot.tensor, high - low, rng)
            self._values[position] = array = self._upload(slot.tensor, content)
            if slot.name in default.lowered.written and content.size:
                self._outputs.append((slot.tensor.type, content, array.base_data))
        self._expected: dict[Problem, list[NDArray[Any]]] = {}

    def check(self, config: Config) -> bool:
        return self._agrees(self._default.problem, config)

    def check_off_tile(self, config: Config) -> bool:
        problem = self._default.problem.off_tile()
        return problem is None or self._agrees(problem, config)

    def time(self, config: Config) -> float:
        executable, key = self._compile(self._default.problem, config), json.dumps(config)
        if key not in self._warm:
            self._seconds(executable, 1)  # PoCL compiles on the first launch
            self._warm[key] = self._seconds(executable, 1)
        return self._seconds(executable, max(1, min(_MAX_BATCH, int(_BATCH_S / self._warm[key]))))

    def _agrees(self, problem: Problem, config: Config) -> bool:
        try:
            if problem not in self._expected:
                reference = problem.reference(self._default.target.device) or self._default.schedule
                self._expected[problem] = self._outcome(self._compile(problem, reference.config))
            outcome = self._outcome(self._compile(problem, config))
        except (ClkernError, cl.Error):
            return False
        pairs = zip(self._outputs, outcome, self._expected[problem], strict=True)
        return all(_close(scalar, got, expected) for (scalar, _, _), got, expected in pairs)

    def _compile(self, problem: Problem, config: Config) -> Executable:
        default, key = self._default, json.dumps(config)
        if problem is default.problem and key in self._executables:
            return self._executables[key]
        schedule = schedule_from(config, problem, default.target.device)
        executable = Executable(problem, schedule, "explicit", default.args, default.target)
        if problem is default.problem:
            self._executables[key] = executable
        return executable

    def _outcome(self, executable: Executable) -> list[NDArray[Any]]:
        """The written buffers, gaps included, after one run from the initial content."""
        queue = self._state.queue
        for _, content, buffer in self._outputs:
            cl.enqueue_copy(queue, buffer, content.view(np.uint8))
        executable.run(list(self._values), self._state, None)
        outcome = [np.empty_like(content) for _, content, _ in self._outputs]
        for host, (_, _, buffer) in zip(outcome, self._outputs, strict=True):
            cl.enqueue_copy(queue, host.view(np.uint8), buffer)
        return outcome

    def _seconds(self, executable: Executable, calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            executable.run(list(self._values), self._state, None)
        self._state.queue.finish()
        return (time.perf_counter() - start) / calls

    def _upload(self, tensor: Tensor, content: NDArray[Any]) -> Array:
        data = to_device(content, self._state.queue).base_data
        strides = tuple(stride * tensor.type.size for stride in tensor.strides)
        offset = -tensor.span[0] * tensor.type.size
        return Array(self._state.queue, tensor.shape, tensor.type.dtype, data=data, offset=offset, strides=strides)


def _poison(scalar: ScalarType, count: int) -> NDArray[Any]:
    """NaN in every float type, and an unlikely integer, so that an element left unwritten shows."""
    return np.full(count * scalar.size, 0xFF if scalar.is_float else 0xA5, np.uint8).view(scalar.dtype)


def _close(scalar: ScalarType, got: NDArray[Any], expected: NDArray[Any]) -> bool:
    if np.array_equal(got.view(np.uint8), expected.view(np.uint8)):
        return True
    if scalar not in _TOLERANCE:
        return False
    with np.errstate(invalid="ignore"):
        got, expected = (array.astype(scalar.computed.dtype) for array in (got, expected))
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return bool(np.allclose(got, expected, rtol=0, atol=_TOLERANCE[scalar] * largest, equal_nan=True))
