"""The road from a public function to its cached Executable.

An op is two functions. The public one only sorts its arguments into a `Call`. Its `describe` function
checks them and builds the Problem, and runs only when the call's signature is not in the plan cache.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from threading import get_ident
from typing import Any, NamedTuple, ParamSpec

import numpy as np
from pyopencl.array import Array

from clkern.calls.arithmetic import current_arithmetic
from clkern.calls.cache import plan_for, plans
from clkern.calls.call import Call, Result
from clkern.calls.packed import Packed
from clkern.calls.signature import EXACT_TYPES, Signature, exact, not_an_array, python_scalar
from clkern.dtypes import FLOAT16, FLOAT32
from clkern.errors import InvalidProblemError
from clkern.kernels.base import Problem
from clkern.runtime.arguments import Arguments
from clkern.runtime.devices.listing import default_queue
from clkern.runtime.executable import Executable
from clkern.runtime.profiling import profiles
from clkern.runtime.recorders import notice, recorders
from clkern.runtime.target import QueueState, queue_states, state_of

P = ParamSpec("P")

OPERATIONS: dict[str, Operation] = {}


class Fusible(NamedTuple):
    """What a graph may join to an op. An op that takes `epilogue=` absorbs a later expression, with no word here."""

    # For an op that is one expression: gives its text and operands from a call's arguments, or None.
    expression: Callable[[Mapping[str, Any]], tuple[str, Mapping[str, Any]] | None] = lambda arguments: None
    # For an op that can compute its input: gives the name of the argument that takes an expression, or None.
    prologue: Callable[[Mapping[str, Any]], str | None] = lambda arguments: None


class Operation:
    def __init__(
        self,
        call_of: Callable[..., Call[Any]],
        describe: Callable[..., Problem],
        inputs: tuple[str, ...],
        fusible: Fusible,
    ) -> None:
        self.name = call_of.__name__
        self.call_of = call_of
        self.signature = inspect.signature(call_of)
        self.inputs = inputs
        self.fusible = fusible
        self.takes_epilogue = {"epilogue", "operands", "out"} <= self.signature.parameters.keys()
        self.problem_of = describe

    def key(self, call: Call[Any]) -> tuple[Any, list[Any], QueueState]:
        """The fields of the call's Signature, its values as `Executable.run` takes them, and its queue."""
        options: Any = call.options
        option_types: Any = tuple(map(type, options))
        if not EXACT_TYPES.issuperset(option_types):
            options, option_types = exact(options), None
        values, operands, out, queue = [*call.inputs], call.operands, call.out, call.queue
        names, out_count = (), None
        if operands is not None:
            if not isinstance(operands, (dict, Mapping)):
                raise InvalidProblemError(
                    f"operands is a {type(operands).__name__}; expected a dict of arrays and scalars"
                )
            names = tuple(operands)  # type: ignore[assignment]
            values += operands.values()
        if isinstance(out, (tuple, list)):
            values += out
            out_count = len(out)
        elif out is not None:
            values.append(out)
            out_count = 1
        seen: list[Any] = []
        for value in values:
            if isinstance(value, Array):
                seen.append((value.shape, value.strides, value.dtype, value.context))
            elif value is None:
                seen.append(None)
                continue
            elif type(value) in Packed._types:
                values[len(seen)] = storage = value._storage
                seen.append(value._key)
                value = storage
            else:
                kind = type(value)
                if kind is not float and kind is not int and (scalar := python_scalar(value)) is not None:
                    values[len(seen)] = scalar
                    kind = kind if isinstance(value, np.integer) else type(scalar)
                seen.append(kind)
                continue
            if queue is None:
                queue = value.queue
        try:
            state = queue_states.peek(queue) or self._open(call, queue)  # type: ignore[arg-type]
        except TypeError:
            state = self._open(call, queue)
        config = None if call.config is None else exact(call.config)
        target = state.target
        has_half = target.device.half_arithmetic or target.device.matrix_unit
        arithmetic = (call.arithmetic or current_arithmetic()) if has_half else FLOAT32
        return (self, target, options, option_types, config, names, out_count, arithmetic, tuple(seen)), values, state

    def described(self, signature: Signature) -> tuple[Problem, Arguments]:
        args = signature.arguments(self.inputs)
        problem = self.problem_of(args, *signature.given_options)
        if signature.out_count not in (None, len(args.results)):
            raise InvalidProblemError(f"out has {signature.out_count} arrays; expected {len(args.results)}")
        is_half = signature.arithmetic is FLOAT16 and problem.gains_from_half(args.device)
        return problem.in_half() if is_half else problem, args

    def describe(self, call: Call[Any], state: QueueState) -> tuple[Problem, Arguments]:
        return self.described(Signature(*self.key(call)[0])._replace(target=state.target))

    def _open(self, call: Call[Any], queue: Any) -> QueueState:
        if queue is not None:
            return state_of(queue)
        outs = call.out if isinstance(call.out, (tuple, list)) else [call.out]
        named = [*zip(self.inputs, call.inputs, strict=False), *(call.operands or {}).items()]
        for name, value in [*named, *(("out", out) for out in outs)]:
            if isinstance(value, (Array, Packed)):
                raise InvalidProblemError(f"{name} has no queue and queue is None; pass queue=")
            if value is not None and python_scalar(value) is None:
                raise not_an_array(name, value)
        return state_of(default_queue())


def operation(
    describe: Callable[..., Problem], *inputs: str, fusible: Fusible | None = None
) -> Callable[[Callable[P, Call[Result]]], Callable[P, Result]]:
    """Makes a public op. `describe(args, *options)` finds the Call's inputs under the names `inputs`."""

    def decorate(call_of: Callable[P, Call[Result]]) -> Callable[P, Result]:
        op = OPERATIONS[call_of.__name__] = Operation(call_of, describe, inputs, fusible or Fusible())

        @functools.wraps(call_of)
        def run(*args: P.args, **kwargs: P.kwargs) -> Any:
            if recorders or profiles:
                return run_observed(op, args, kwargs)
            call = call_of(*args, **kwargs)
            key, values, state = op.key(call)
            return (plans.get(key) or plan_for(key, values)).run(values, state, call.wait_for)

        result = call_of.__annotations__.get("return", "Any").removeprefix("Call[").removesuffix("]")
        run.__annotations__ = {**call_of.__annotations__, "return": result}
        vars(run).update(__signature__=op.signature.replace(return_annotation=result), _operation=op)
        return run

    return decorate


def run_observed(op: Operation, args: Any, kwargs: Any, plan: Executable | None = None) -> Any:
    """A call while some thread is recording, or a profile is open."""
    if recorder := recorders.get(get_ident()):
        return recorder.record(op, args, kwargs, plan)
    key, values, state = op.key(call := op.call_of(*args, **kwargs))
    notice("work", *(value.base_data for value in values if isinstance(value, Array)))
    executable = plan or plans.get(key) or plan_for(key, values)
    for profile in [*profiles]:
        profile.describe(executable, op, op.signature.bind(*args, **kwargs).arguments, values)
    return executable.run(values, state, call.wait_for)


def public_names() -> str:
    return ", ".join(sorted(name for name in OPERATIONS if not name.startswith("_")))


def operation_of(function: object) -> Operation:
    found = getattr(function, "_operation", None)
    if not isinstance(found, Operation):
        raise InvalidProblemError(f"op is {function!r}; expected one of clkern's ops: {public_names()}")
    return found
