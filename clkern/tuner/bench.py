"""Runs candidates on a private queue and private buffers. The caller's arrays are never touched."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from clkern.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, ScalarType
from clkern.errors import ClkernError
from clkern.kernels.base import Config, Problem, schedule_from
from clkern.runtime.build.parallel import build_threads, together
from clkern.runtime.commands import Command
from clkern.runtime.executable import Executable
from clkern.runtime.lowered import Lowered
from clkern.tuner.inputs import RotatingBuffer, bytes_past_the_cache
from clkern.tuner.timing import seconds_per_call, timing_state

_TOLERANCE = {FLOAT64: 1e-11, FLOAT32: 1e-4, FLOAT16: 2e-3, BFLOAT16: 1.6e-2}
_BATCH_S = 0.004
_MAX_BATCH = 200


class DeviceBench:
    """Checks and times the configs of `default`'s problem. `values` gives the call's Python scalars."""

    def __init__(self, default: Executable, values: Sequence[Any]) -> None:
        self._default = default
        self._state = timing_state(default.target)
        self._executables = {json.dumps(default.schedule.config): default}
        self._upcoming: Sequence[Config] = ()
        self._warm: dict[str, float] = {}
        self._scalars = {name: values[position] for name, position in default.wiring.scalars}
        self._memory: dict[str, RotatingBuffer] = {}
        self._turns = itertools.count()
        self._outputs: list[tuple[ScalarType, NDArray[Any], Any]] = []
        self._expected: dict[Problem, list[NDArray[Any]]] = {}
        rng = np.random.default_rng(0)
        results, cold = {slot.name for slot in default.args.results}, default.problem.cold_inputs
        for tensor in (slot.tensor for slot in default.args.slots if slot.tensor):
            count = tensor.span[1] - tensor.span[0]
            is_result = tensor.name in results
            content = _poison(tensor.type, count) if is_result else default.problem.sample(tensor, count, rng)
            spread = bytes_past_the_cache(default.target.device) if tensor.name in cold else 0
            self._memory[tensor.name] = copies = RotatingBuffer.of(tensor, content, self._state.queue, spread)
            if tensor.name in default.lowered.written and content.size:
                self._outputs.append((tensor.type, content, copies.buffer))
        self._input_types = [slot.tensor.type for slot in default.args.inputs.values() if slot.tensor]

    def expect(self, configs: Sequence[Config]) -> None:
        """The configs that are likely to be checked next, in order. `check` builds several of them in parallel."""
        self._upcoming = configs

    def check(self, config: Config) -> bool:
        if json.dumps(config) not in self._executables:
            unbuilt = [each for each in self._upcoming if json.dumps(each) not in self._executables]
            with suppress(ClkernError, cl.Error):  # a config's own check meets its error again
                together([partial(self._compile, self._default.problem, each) for each in unbuilt[: build_threads()]])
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
        return all(_close(scalar, got, expected, self._input_types) for (scalar, _, _), got, expected in pairs)

    def _compile(self, problem: Problem, config: Config) -> Executable:
        default, key = self._default, json.dumps(config)
        if problem is default.problem and key in self._executables:
            return self._executables[key]
        schedule = schedule_from(config, problem, device := default.target.device)
        executable = Executable(Lowered(problem, schedule, default.args, device), "explicit", default.target).built()
        if problem is default.problem:
            self._executables[key] = executable
        return executable

    def _outcome(self, executable: Executable) -> list[NDArray[Any]]:
        """The written buffers, gaps included, after one run from the initial content."""
        queue = self._state.queue
        for _, content, buffer in self._outputs:
            cl.enqueue_copy(queue, buffer, content.view(np.uint8))
        self._seconds(executable, 1)
        outcome = [np.empty_like(content) for _, content, _ in self._outputs]
        for host, (_, _, buffer) in zip(outcome, self._outputs, strict=True):
            cl.enqueue_copy(queue, host.view(np.uint8), buffer)
        return outcome

    def _seconds(self, executable: Executable, calls: int) -> float:
        return seconds_per_call(self._state.queue, [self._commands(executable) for _ in range(calls)])

    def _commands(self, executable: Executable) -> list[Command]:
        """One call. Of each input that must come from memory, it reads the least recently used copy."""
        lowered, turn = executable.lowered, next(self._turns)
        memory = [self._memory[slot.name] for slot in lowered.given] + [self._memory[t.name] for t in lowered.fresh]
        scratch = self._state.scratch([*executable.workspace, *[4] * len(executable.wiring.faults)])
        buffers = [*(copies.buffer for copies in memory), *scratch]
        offsets = [*(copies.offset(turn) for copies in memory), *[0] * len(scratch)]
        return executable.bind(buffers, offsets, self._scalars)


def tolerance(result: ScalarType, inputs: Iterable[ScalarType]) -> float:
    """The error allowed, as a share of the largest result. Right configs differ by the coarsest type's rounding."""
    return max(_TOLERANCE.get(scalar, 0) for scalar in (result, *inputs)) if result in _TOLERANCE else 0


def _poison(scalar: ScalarType, count: int) -> NDArray[Any]:
    """NaN in every float type, and an unlikely integer, so that an element left unwritten shows."""
    return np.full(count * scalar.size, 0xFF if scalar.is_float else 0xA5, np.uint8).view(scalar.dtype)


def _close(scalar: ScalarType, got: NDArray[Any], expected: NDArray[Any], inputs: Iterable[ScalarType]) -> bool:
    if np.array_equal(got.view(np.uint8), expected.view(np.uint8)):
        return True
    if not (share := tolerance(scalar, inputs)):
        return False
    with np.errstate(invalid="ignore"):
        got, expected = (array.astype(scalar.computed.dtype) for array in (got, expected))
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return bool(np.allclose(got, expected, rtol=0, atol=share * largest, equal_nan=True))
