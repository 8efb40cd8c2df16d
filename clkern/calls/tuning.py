"""The public face of the tuner."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from clkern.calls.cache import AUTOTUNE_BUDGET_S, autotune_budgets, drop_plans
from clkern.calls.call import Call, Queue
from clkern.calls.dispatch import Operation, operation_of
from clkern.calls.signature import python_scalar
from clkern.errors import InvalidProblemError
from clkern.runtime.devices.listing import default_queue
from clkern.runtime.target import state_of
from clkern.tuner.choose import choose
from clkern.tuner.importing import adopt
from clkern.tuner.search import TuneResult
from clkern.tuner.winner import tune_problem


def tune(op: Callable[..., Any], /, *args: Any, budget_s: float = 10, **kwargs: Any) -> TuneResult:
    """Searches for the fastest config of `op(*args, **kwargs)` for about `budget_s` seconds, and stores it.

    The winner also serves nearby sizes with the same default config, in this process and in later ones.
    The search has its own queue and buffers: only the shapes, strides and types of the arguments matter.
    Ctrl-C keeps what was found.
    """
    operation = operation_of(op)
    return tune_call(operation, operation.call_of(*args, **kwargs), budget_s, operation.name)


@contextmanager
def autotune(*, budget_s: float = AUTOTUNE_BUDGET_S) -> Iterator[None]:
    """Inside the block, in every thread, each problem that has no record of yours is tuned on first use."""
    budget_s = checked_budget(budget_s)
    autotune_budgets.append(budget_s)
    drop_plans(lambda executable: executable.origin in ("heuristic", "shipped"))
    try:
        yield
    finally:
        autotune_budgets.remove(budget_s)


def import_records(path: str | os.PathLike[str], queue: Queue = None) -> int:
    """Adopts a file of `clkern tune --export` for the device of `queue`, or of `default_queue()`, in this process too.

    Returns how many records were adopted. One is left out if its problem has a record from a device more like this one.
    """
    adopted, _ = adopt(state_of(default_queue() if queue is None else queue).target.device, Path(path))
    drop_plans(lambda executable: True)
    return adopted


def tune_call(op: Operation, call: Call[Any], budget_s: float, label: str) -> TuneResult:
    budget_s = checked_budget(budget_s)
    _, values, state = op.key(call)
    problem, args = op.describe(call, state)
    try:
        return tune_problem(choose(problem, args, state.target, call.config), values, budget_s, label)
    finally:
        drop_plans(lambda executable: executable.family == problem.family)


def checked_budget(budget_s: object) -> float:
    seconds = python_scalar(budget_s)
    if seconds is None or math.isnan(seconds) or seconds < 0:
        raise InvalidProblemError(f"budget_s is {budget_s!r}; expected a number of seconds, zero or more")
    return max(float(seconds), 1e-9)
