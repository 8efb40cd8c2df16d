"""Plans: a call compiled ahead of time, to inspect, to store and to run again."""

from __future__ import annotations

import json
from collections.abc import Callable, Hashable
from typing import Any

import pyopencl as cl

from clkern.calls.cache import plan_for, plans
from clkern.calls.dispatch import Operation, operation_of, run_observed
from clkern.calls.signature import Signature, exact
from clkern.calls.stored import decode_call, encode_call
from clkern.errors import BuildError, ClkernError, InvalidProblemError, UnsupportedError
from clkern.kernels.base import candidates
from clkern.runtime.arguments import Arguments
from clkern.runtime.bounded import BoundedCache
from clkern.runtime.executable import Executable
from clkern.runtime.lowered import Lowered
from clkern.runtime.profiling import profiles
from clkern.runtime.recorders import recorders
from clkern.tuner.choose import choose

FORMAT = "clkern-plan"
VERSION = 1
MAX_JSON_LENGTH = 1 << 20
_ORIGINS = ("explicit", "tuned", "shipped", "heuristic")


def plan(op: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Plan:
    """The Plan that `op(*args, **kwargs)` would use. It compiles the kernels and launches nothing."""
    operation = operation_of(op)
    key, values, _ = operation.key(operation.call_of(*args, **kwargs))
    executable = plans.get(key) or plan_for(key, values)
    for span in executable.spans:
        executable.check_bounds(values, *span)
    return Plan(operation, executable, encode_call(operation, args, kwargs, executable.problem.arithmetic))


class Plan:
    """One op on fixed shapes, strides and types, under one config. `plan` and `Plan.from_json` make one.

    Call it with the op's own arguments. Buffers, offsets and scalar values may change between calls.
    It keeps the arithmetic of the block that it was made in.
    """

    def __init__(self, op: Operation, executable: Executable, stored_call: dict[str, Any]) -> None:
        self._op = op
        self._executable = executable
        self._stored_call = stored_call
        self._arithmetic = executable.problem.arithmetic
        # Calls may spell one problem in several ways, such as with and without a contiguous `out`.
        self._spellings: BoundedCache[Hashable, Executable] = BoundedCache(8)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        call = self._op.call_of(*args, **kwargs)
        call.arithmetic = self._arithmetic
        key, values, state = self._op.key(call)
        executable = self._spellings.get(key) or self._spellings.add(key, self._match(Signature(*key)))
        if recorders or profiles:
            return run_observed(self._op, args, kwargs, executable)
        return executable.run(values, state, call.wait_for)

    def __repr__(self) -> str:
        return f"<Plan {self.name}, {self.origin}>"

    @property
    def name(self) -> str:
        """The names of its kernels, which show the op, the types and the tile."""
        return "+".join(launch.name for launch in self._executable.lowered.launches)

    @property
    def config(self) -> dict[str, Any]:
        """The schedule's name and its numbers, as an op's `config` takes them."""
        return self._executable.schedule.config

    @property
    def origin(self) -> str:
        """Where the config came from: "explicit", "tuned", "shipped" or "heuristic"."""
        return self._executable.origin

    @property
    def workspace_bytes(self) -> int:
        """The scratch memory that a call needs beside its arguments and results."""
        return sum(self._executable.workspace)

    @property
    def precision(self) -> dict[str, Any]:
        """The "accumulator" type's name, and whether the result is "deterministic".

        It also has "arithmetic" where the plan multiplies in half, and "rounding" where it uses Winograd's method.
        """
        return self._executable.problem.precision(self._executable.schedule)

    @property
    def source(self) -> str:
        """One OpenCL C program with all of its kernels.

        If it uses sub-groups or `dot_4x8packed`, building it needs `-cl-std=CL2.0` or later.
        """
        return self._executable.source

    @property
    def candidates(self) -> list[dict[str, Any]]:
        """The configs that the tuner would choose among. All are valid for this problem and device."""
        return [s.config for s in candidates(self._executable.problem, self._executable.device)]

    def to_json(self) -> str:
        """The op, its arguments' shapes and types, and the config. It holds no device handle."""
        header = {"format": FORMAT, "version": VERSION}
        return json.dumps(
            {**header, **self._stored_call, "config": self.config, "origin": self.origin}, allow_nan=False
        )

    @staticmethod
    def from_json(text: str | bytes, queue: cl.CommandQueue) -> Plan:
        """Compiles a stored plan for `queue`'s device. A config that is not valid there gives way to the default."""
        stored = _read(text)
        op, call = decode_call(stored, queue)
        try:
            _, _, state = op.key(call)
            problem, args = op.describe(call, state)
        except TypeError as error:
            raise InvalidProblemError(f"the stored arguments of {op.name} are malformed: {error}") from None
        try:
            executable = choose(problem, args, state.target, stored.get("config"))
            if stored.get("config") is not None and stored.get("origin") in _ORIGINS:
                executable.origin = stored["origin"]
        except (InvalidProblemError, UnsupportedError, BuildError):
            executable = choose(problem, args, state.target)
        return Plan(op, executable, {key: stored[key] for key in ("op", "arguments", "arithmetic") if key in stored})

    def _match(self, signature: Signature) -> Executable:
        own, target, config = self._executable, signature.target, signature.given_config
        if config is not None and not _is_part_of(config, self.config):
            raise InvalidProblemError(f"config is {config!r}, but this plan has {self.config}")
        if target.context != own.target.context or target.cl_device != own.target.cl_device:
            raise InvalidProblemError(
                f"the call is on {target.context}, but this plan was made for {own.target.context}; "
                "Plan.from_json(plan.to_json(), queue) moves a plan"
            )
        try:
            problem, args = self._op.described(signature)
        except ClkernError as error:
            raise InvalidProblemError(f"this call does not fit the plan {self.name}: {error}") from None
        if problem != own.problem or _difference(own.args, args):
            difference = _difference(own.args, args) or f"its options differ from {self._stored_call['arguments']}"
            raise InvalidProblemError(f"this call does not fit the plan {self.name}: {difference}")
        return Executable(Lowered(problem, own.schedule, args, own.device), own.origin, target).built()


def _is_part_of(config: object, whole: dict[str, Any]) -> bool:
    if not isinstance(config, dict) or "schedule" not in config:
        return False
    return all(key in whole and exact(value) == exact(whole[key]) for key, value in config.items())


def _difference(planned: Arguments, given: Arguments) -> str | None:
    def shown(slot: Any) -> str:
        tensor = slot.tensor
        plain = tensor and f"{tensor.type} {tensor.shape} with strides {tensor.strides} in elements"
        return str(slot.layout or plain or (slot.scalar and "a scalar"))

    expected = {slot.name: shown(slot) for slot in planned.slots}
    for slot in given.slots:
        if shown(slot) != expected.get(slot.name, "None"):
            return f"{slot.label} is {shown(slot)}; expected {expected.get(slot.name)}"
    return None


def _read(text: str | bytes) -> dict[str, Any]:
    if len(text) > MAX_JSON_LENGTH:
        raise InvalidProblemError(f"the stored plan has {len(text)} characters; the limit is {MAX_JSON_LENGTH}")
    try:
        stored = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
    except (ValueError, RecursionError) as error:
        raise InvalidProblemError(f"the stored plan is not JSON: {error}") from None
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise InvalidProblemError(f"the text is not a stored plan; expected an object whose 'format' is {FORMAT!r}")
    if stored.get("version") != VERSION:
        raise InvalidProblemError(
            f"the stored plan has version {stored.get('version')!r}; this clkern reads version {VERSION}, "
            "and a newer one needs a newer clkern"
        )
    return stored
