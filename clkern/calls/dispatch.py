"""The road from a public function to its cached Executable.

An op is two functions. The public one only sorts its arguments into a `Call`. Its `describe` function
checks them and builds the Problem, and runs only when the call's key is not in the plan cache.
"""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from typing import Any, ParamSpec

import pyopencl as cl
from pyopencl.array import Array

from clkern.calls.call import Call, Queue, Result
from clkern.calls.packed import Packed
from clkern.calls.signature import arguments_of, not_an_array, python_scalar
from clkern.errors import InvalidProblemError
from clkern.kernels.base import Problem
from clkern.runtime.arguments import Arguments
from clkern.runtime.bounded import BoundedCache
from clkern.runtime.choose import choose
from clkern.runtime.devices import default_queue
from clkern.runtime.executable import Executable
from clkern.runtime.target import QueueState, drop_targets, queue_states, state_of
from clkern.tuner.winner import tune_problem

P = ParamSpec("P")

MAX_PLANS = 1024
AUTOTUNE_BUDGET_S = 3.0

OPERATIONS: dict[str, Operation] = {}
plans: BoundedCache[Hashable, Executable] = BoundedCache(MAX_PLANS)
plans.emptied_by_fork()
autotune_budgets: list[float] = []  # one for each open `autotune` block


class Operation:
    def __init__(self, bind: Callable[..., Call[Any]], describe: Callable[..., Problem], inputs: tuple[str, ...]):
        self.name = bind.__name__
        self.bind = bind
        self._describe = describe
        self._inputs = inputs

    def key(self, call: Call[Any]) -> tuple[Hashable, list[Any], QueueState]:
        """What a plan depends on, the call's values as `Executable.run` takes them, and its queue."""
        inputs, options, operands, out, queue = call.inputs, call.options, call.operands, call.out, call.queue
        values = [*inputs]
        key = [self, options, len(inputs)]
        if operands is not None:
            if not isinstance(operands, (dict, Mapping)):
                raise InvalidProblemError(
                    f"operands is a {type(operands).__name__}; expected a dict of arrays and scalars"
                )
            key += operands
            values += operands.values()
        if out is not None:
            values += out if isinstance(out, (tuple, list)) else (out,)
        for position, value in enumerate(values):
            if isinstance(value, Array):
                key.append((value.shape, value.strides, value.dtype, value.context))
            elif value is None:
                key.append(None)
                continue
            elif (storage := getattr(value, "_storage", None)) is not None and isinstance(storage, Array):
                key.append(value._key)
                values[position] = value = storage
            else:
                if type(value) not in (float, int) and (scalar := python_scalar(value)) is not None:
                    values[position] = value = scalar
                key.append(type(value))
                continue
            if queue is None:
                queue = value.queue
        state = queue_states.get(queue) or self._open(call, queue)  # type: ignore[arg-type]
        key.append(state.target)
        return tuple(key), values, state

    def describe(self, call: Call[Any], state: QueueState) -> tuple[Problem, Arguments]:
        inputs, options, operands, out = call.inputs, call.options, call.operands, call.out
        outs = None if out is None else out if isinstance(out, (tuple, list)) else (out,)
        args = arguments_of(self._inputs, inputs, operands, outs, state.target)
        problem = self._describe(args, *options)
        if outs is not None and len(outs) != len(args.results):
            raise InvalidProblemError(f"out has {len(outs)} arrays; expected {len(args.results)}")
        return problem, args

    def executable(self, call: Call[Any], key: Hashable, values: list[Any], state: QueueState) -> Executable:
        """From the plan cache, or else newly chosen and, under autotuning, tuned."""
        config = call.config
        key = frozen(key if config is None else (key, config))
        if found := plans.get(key):
            return found
        problem, args = self.describe(call, state)
        found = choose(problem, args, state.target, config)
        budget_s = _autotune_budget()
        if budget_s and found.origin not in ("explicit", "tuned") and all(problem.sizes.values()):
            tune_problem(found, values, budget_s, self.name)
            found = choose(problem, args, state.target)
        return plans.add(key, found)

    def _open(self, call: Call[Any], queue: Queue) -> QueueState:
        if queue is not None:
            return state_of(queue)
        named = [*zip(self._inputs, call.inputs, strict=False), *(call.operands or {}).items(), ("out", call.out)]
        for name, value in named:
            if isinstance(value, (Array, Packed)):
                raise InvalidProblemError(f"{name} has no queue and queue is None; pass queue=")
            if value is not None and python_scalar(value) is None:
                raise not_an_array(name, value)
        return state_of(default_queue())


def operation(
    describe: Callable[..., Problem], *inputs: str
) -> Callable[[Callable[P, Call[Result]]], Callable[P, Result]]:
    """Makes a public op. `describe(args, *options)` finds the Call's inputs under the names `inputs`."""

    def decorate(bind: Callable[P, Call[Result]]) -> Callable[P, Result]:
        op = OPERATIONS[bind.__name__] = Operation(bind, describe, inputs)

        @functools.wraps(bind)
        def run(*args: P.args, **kwargs: P.kwargs) -> Any:
            call = bind(*args, **kwargs)
            key, values, state = op.key(call)
            try:
                executable = plans.get(key) if call.config is None else None
            except TypeError:  # an option that is a list
                executable = None
            return (executable or op.executable(call, key, values, state)).run(values, state, call.wait_for)

        result = bind.__annotations__.get("return", "Any").removeprefix("Call[").removesuffix("]")
        run.__annotations__ = {**bind.__annotations__, "return": result}
        vars(run).update(__signature__=inspect.signature(bind).replace(return_annotation=result), _operation=op)
        return run

    return decorate


def public_names() -> str:
    return ", ".join(sorted(name for name in OPERATIONS if not name.startswith("_")))


def operation_of(function: object) -> Operation:
    found = getattr(function, "_operation", None)
    if not isinstance(found, Operation):
        raise InvalidProblemError(f"op is {function!r}; expected one of clkern's ops: {public_names()}")
    return found


def frozen(value: Any) -> Any:
    """`value` with its lists and dicts made hashable. Anything else unhashable equals nothing."""
    with suppress(TypeError):
        hash(value)
        return value
    if isinstance(value, (tuple, list)):
        return tuple(map(frozen, value))
    if isinstance(value, Mapping):
        return tuple((key, type(entry), frozen(entry)) for key, entry in value.items())
    return object()


def clear_caches(context: cl.Context | None = None) -> None:
    """Drops the cached plans, programs and scratch memory of `context`, or of every context."""
    plans.drop(lambda executable: context is None or executable.target.context == context)
    drop_targets(context)


def _autotune_budget() -> float | None:
    if autotune_budgets:
        return autotune_budgets[-1]
    return None if os.environ.get("CLKERN_AUTOTUNE", "").lower() in ("", "0", "false", "no") else AUTOTUNE_BUDGET_S
