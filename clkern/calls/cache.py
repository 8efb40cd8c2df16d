"""The plan cache, and the making of a plan that is not in it."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import pyopencl as cl

from clkern.calls.signature import Signature
from clkern.calls.sizes import SizedPlans, size_free
from clkern.runtime.bounded import BoundedCache
from clkern.runtime.executable import Executable
from clkern.runtime.target import drop_targets
from clkern.settings import switch
from clkern.tuner import records
from clkern.tuner.choose import choose, needs_tuning
from clkern.tuner.winner import tune_problem

MAX_PLANS = 1024
AUTOTUNE_BUDGET_S = 3.0
_MAX_SIZE_FREE = 256

plans: BoundedCache[Hashable, Executable] = BoundedCache(MAX_PLANS)
plans.emptied_by_fork()
_by_size: BoundedCache[Hashable, SizedPlans] = BoundedCache(_MAX_SIZE_FREE)
_by_size.emptied_by_fork()
autotune_budgets: list[float] = []  # one for each open `autotune` block
# What holds replays of plans, each with the function that is called on it when plans are dropped.
dependents: WeakKeyDictionary[Any, Callable[[Any], None]] = WeakKeyDictionary()


def autotune_budget() -> float:
    return autotune_budgets[-1] if autotune_budgets else switch("CLKERN_AUTOTUNE") and AUTOTUNE_BUDGET_S


def draft_for(key: Any) -> Executable:
    """A plan that is good for checking a call and allocating its results. Nothing is built or tuned for it."""
    return plan_for(key, None)


def plan_for(key: Any, values: list[Any] | None) -> Executable:
    """From the plan of another size, or else newly chosen and, under autotuning, tuned."""
    signature = Signature._make(key)
    target, budget_s = signature.target, autotune_budget()
    rest, sizes = size_free(signature)
    rest = rest, records.stamp(target.device)
    others = _by_size.get(rest) or _by_size.add(rest, SizedPlans(sizes))
    describe = partial(signature.op.described, signature)
    if not budget_s and (found := others.resized(sizes, describe)):
        return plans.add(key, found)

    problem, args = describe()
    found = choose(problem, args, target, signature.given_config, build=values is not None)
    if values is None:
        return found
    if not budget_s:
        others.learn(signature, sizes, found)
    elif found.origin not in ("explicit", "tuned") and needs_tuning(problem, target.device):
        tune_problem(found, values, budget_s, signature.op.name)
        found = choose(problem, args, target)
    return plans.add(key, found)


def drop_plans(unwanted: Callable[[Executable], bool]) -> None:
    plans.drop(unwanted)
    _by_size.drop(lambda others: True)
    for reference in dependents.keyrefs():  # a copy, as other threads may add to it
        if (dependent := reference()) is not None:
            dependents[dependent](dependent)


def clear_caches(context: cl.Context | None = None) -> None:
    """Drops the cached plans, programs and scratch memory of `context`, or of every context."""
    if context is not None and not isinstance(context, cl.Context):
        raise TypeError(f"context is {context!r}; expected a pyopencl.Context, or None")
    drop_plans(lambda executable: context is None or executable.target.context == context)
    drop_targets(context)
