"""Makes the plan for a new size from that of another, without describing, choosing or lowering again.

Those three steps run once more on symbols (see `clkern.symbolic`). A size that passes the guards of that trace
gets the plan that it would have got the long way, with the same checks passed.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from itertools import islice
from types import FunctionType
from typing import Any

from clkern.calls.signature import Signature
from clkern.kernels.base import Problem
from clkern.runtime.arguments import Arguments
from clkern.runtime.executable import Executable
from clkern.runtime.lowered import Extents, Lowered
from clkern.symbolic import Traces, plain
from clkern.tuner.choose import choices


def size_free(signature: Signature) -> tuple[Hashable, list[int]]:
    """A signature without the shapes and strides of its plain arrays, and those as one list."""
    rest: list[Any] = [signature[:-1]]
    sizes: list[int] = []
    for value in signature.values:
        if _is_plain_array(value):
            sizes += value[0]
            sizes += value[1]
            value = len(value[0]), value[2:]
        rest.append(value)
    return tuple(rest), [*map(int, sizes)]


class SizedPlans:
    """The plans of calls that differ only in their sizes."""

    def __init__(self, first_sizes: Sequence[int]) -> None:
        self._traces: Traces[Executable] = Traces(first_sizes)

    def resized(self, sizes: Sequence[int], describe: Callable[[], tuple[Problem, Arguments]]) -> Executable | None:
        found = self._traces.replay(sizes)
        return found and found[0].resized(found[1], describe)

    def learn(self, signature: Signature, sizes: Sequence[int], executable: Executable) -> None:
        """`executable` is the plan for `signature`, made the long way."""
        if _is_size_free(executable.args.returns):
            self._traces.learn(sizes, lambda symbols: _traced(with_sizes(signature, symbols), executable))


def _traced(signature: Signature, executable: Executable) -> tuple[Executable, Extents] | None:
    device = signature.target.device
    try:
        problem, args = signature.op.described(signature)
        schedule, origin = next(choices(problem, device, signature.given_config))
        lowered = Lowered(problem, schedule, args, device)
        # Comparing adds the guards under which another size has the same programs.
        choice = executable.schedule, executable.origin, executable.device
        is_same = (schedule, origin, device) == choice and _code(lowered) == _code(executable.lowered)
        extents = lowered.extents()
    except (TypeError, AttributeError):  # something wants a true int
        return None
    return (executable, extents) if is_same and plain(extents) == executable.extents else None


def _code(lowered: Lowered) -> tuple[Any, ...]:
    return [launch.program for launch in lowered.running], lowered.wiring()


def with_sizes(signature: Signature, sizes: Sequence[Any]) -> Signature:
    remaining = iter(sizes)

    def resized(shape: Any, strides: Any, *rest: Any) -> tuple[Any, ...]:
        return tuple(islice(remaining, len(shape))), tuple(islice(remaining, len(strides))), *rest

    return signature._replace(values=tuple(resized(*v) if _is_plain_array(v) else v for v in signature.values))


def _is_plain_array(value: Any) -> bool:
    return type(value) is tuple and len(value) == 4


def _is_size_free(returns: object) -> bool:
    """A function that wraps the results, as in a PackedWeight, may hold their sizes."""
    return returns in (None, tuple) or (isinstance(returns, FunctionType) and not returns.__closure__)
