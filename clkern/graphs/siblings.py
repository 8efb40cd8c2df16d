"""On a GPU, joins the GEMVs that read the same rows, the `rms_norm` before them and the expressions after them.

The joint call writes all that its members would, so it does not matter what else reads their results.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pyopencl.array import Array

from clkern.calls.dispatch import OPERATIONS
from clkern.errors import ClkernError
from clkern.graphs.joint_call import Member, _siblings
from clkern.graphs.recording import Recorded
from clkern.graphs.views import is_same_view, overlaps, reshaped
from clkern.kernels.gemm.problem import FEW_ROWS

_REACH = 12  # calls that are searched for the members of one launch
_MOST_MEMBERS = 8


def with_siblings_joined(calls: Sequence[Recorded]) -> list[Recorded]:
    """A joint call stands where its first member stood."""
    waiting, done = [*calls], []
    while waiting:
        members, call = _gathered(waiting[:_REACH]), None
        while len(members) > 1 and not (call := _joined(members)):
            members.pop()
        done.append(call or members[0])
        for member in members:
            waiting.remove(member)
    return done


def _gathered(calls: Sequence[Recorded]) -> list[Recorded]:
    """The first call, and those that could share its launch and may go ahead of the ones in between."""
    first, passed = calls[0], list[Recorded]()
    members = [first]
    if _is_norm(first) or _is_gemv(first):
        for call in calls[1:]:
            if _belongs(call, members) and not any(_depend(call, other) for other in passed):
                members.append(call)
            else:
                passed.append(call)
    return members[:_MOST_MEMBERS]


def _belongs(call: Recorded, members: Sequence[Recorded]) -> bool:
    products = [member for member in members if _is_gemv(member)]
    if not products:
        return _is_gemv(call) and _norm_for(members[0], call.arguments["x"]) is not None
    if _is_gemv(call):
        return is_same_view(call.arguments["x"], products[0].arguments["x"])
    if not (_is_free(call) and (expression := call.op.fusible.expression(call.arguments))):
        return False
    results = [member.written[0] for member in members if not _is_norm(member)]
    reads_one = any(is_same_view(operand, result) for operand in expression[1].values() for result in results)
    return reads_one and call.written[0].shape == products[-1].written[0].shape


def _is_free(call: Recorded) -> bool:
    """Whether it can become a part of another call: one result, no error to report and no config to keep."""
    is_pinned = call.key is None or call.arguments.get("config") is not None
    return len(call.written) == 1 and not (is_pinned or call.executable.wiring.faults or call.is_wide)


def _is_gemv(call: Recorded) -> bool:
    if call.op.name != "linear" or not _is_free(call):
        return False
    x = call.arguments["x"]
    return bool(0 < x.size <= FEW_ROWS * x.shape[-1])


def _is_norm(call: Recorded) -> bool:
    if call.op.name != "rms_norm" or not _is_free(call) or call.arguments.get("epilogue") is not None:
        return False
    is_of_rows = call.arguments.get("axis", -1) in (-1, call.arguments["x"].ndim - 1)
    return is_of_rows and call.written[0].dtype == call.arguments["x"].dtype


def _norm_for(norm: Recorded, rows: Array) -> Array | None:
    """The norm's input in the shape of `rows`, if those are its result."""
    x, result = norm.arguments["x"], norm.written[0]
    if rows.size != result.size or rows.shape[-1] != result.shape[-1]:
        return None
    source = reshaped(x, x.shape, rows.shape)
    is_result = is_same_view(reshaped(result, x.shape, rows.shape), rows)
    return source if is_result and source is not None and source.shape == rows.shape else None


def _depend(a: Recorded, b: Recorded) -> bool:
    pairs = (a.written, b.arrays), (b.written, a.arrays)
    return any(overlaps(array, other) for written, used in pairs for array in written for other in used)


class _Numbering:
    """The values of a joint call: the products' and expressions' results, the norm's, and then all that is given."""

    def __init__(self, calls: Sequence[Recorded], rows: Array) -> None:
        self.results: list[Array] = []
        for call in calls:
            if not _is_norm(call) and not any(is_same_view(call.written[0], known) for known in self.results):
                self.results.append(call.written[0])
        self.outs = [*self.results, rows] if _is_norm(calls[0]) else self.results
        self.given: list[Any] = []
        self.rows = len(self.results) if _is_norm(calls[0]) else self.of_given(rows)

    def of_given(self, value: Any) -> int:
        self.given.append(value)
        return len(self.outs) + len(self.given) - 1

    def of_result_or_given(self, value: Any) -> int:
        found = [n for n, result in enumerate(self.results) if is_same_view(value, result)]
        return found[0] if found else self.of_given(value)


def _joined(calls: Sequence[Recorded]) -> Recorded | None:
    rows = next(call for call in calls if _is_gemv(call)).arguments["x"]
    numbering = _Numbering(calls, rows)
    members = tuple(_as_member(call, rows, numbering) for call in calls)
    arguments = {"given": numbering.given, "members": members, "out": numbering.outs}
    with suppress(ClkernError):
        return calls[0].as_call_of(OPERATIONS[_siblings.__name__], {**arguments, "queue": calls[0].arguments["queue"]})
    return None


def _as_member(call: Recorded, rows: Array, numbering: _Numbering) -> Member:
    """Only an expression finds another member's result. Any other overlap is one between arguments, and is refused."""
    op, arguments = call.op, call.arguments
    if expression := op.fusible.expression(arguments):
        op, arguments = OPERATIONS["elementwise"], {"expr": expression[0], "operands": expression[1]}
    stated = op.call_of(**arguments)
    parameters = [*map(numbering.of_given, stated.inputs[1:])]
    if _is_norm(call):
        x = numbering.of_given(_norm_for(call, rows))
        return Member(op.name, stated.options, (x, *parameters), (), numbering.rows)
    inputs = () if expression else (numbering.rows, *parameters)
    operands = tuple((name, numbering.of_result_or_given(value)) for name, value in (stated.operands or {}).items())
    return Member(op.name, stated.options, inputs, operands, numbering.of_result_or_given(call.written[0]))
