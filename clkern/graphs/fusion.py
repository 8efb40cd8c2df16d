"""Joins a call to the one that made its input, where nothing else sees that input.

A rule restates the two as one call of a public op, so fusing has no checks and no kernels of its own.
siblings.py and relay.py have the rules that only a GPU needs.
"""

from __future__ import annotations

import ast
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from pyopencl.array import Array

from clkern.calls.dispatch import OPERATIONS
from clkern.dtypes import BFLOAT16, FLOAT16, FLOAT32
from clkern.errors import ClkernError
from clkern.graphs.recording import Memory, Recorded
from clkern.graphs.views import is_same_view, reshaped
from clkern.layout import Shape, broadcast_shapes

_FUSED_DTYPES = {scalar.dtype for scalar in (FLOAT32, FLOAT16, BFLOAT16)}

# Takes the producer, its result and the consumer.
Rule = Callable[[Recorded, Array, Recorded], "Recorded | None"]


def _as_epilogue(producer: Recorded, made: Array, consumer: Recorded) -> Recorded | None:
    """`relu(linear(x, w) + r)` is `linear(x, w, epilogue="relu(y + r)")`, and two expressions are one."""
    own, key = producer.op.fusible.expression(producer.arguments), "epilogue"
    if own:
        common = {name: producer.arguments.get(name) for name in ("queue", "config")}
        producer, key = replace(producer, op=OPERATIONS["elementwise"], arguments=common), "expr"
    elif producer.op.takes_epilogue:
        own = producer.arguments.get("epilogue") or "y", producer.arguments.get("operands") or {}
    if not (own and isinstance(own[0], str) and (found := _expression(consumer, made.shape))):
        return None
    text, operands, out = found
    if not (joined := _joined(text, operands, made, *own)):
        return None
    arguments = {name: value for name, value in producer.arguments.items() if name != "dtype"}  # `out` gives the type
    fused = replace(producer, arguments=arguments).restated(**{key: joined[0]}, operands=joined[1], out=out)
    # An op may choose the type of its sums by that of its result.
    return fused if key == "expr" or _accumulator(fused) is _accumulator(producer) else None


def _as_prologue(producer: Recorded, made: Array, consumer: Recorded) -> Recorded | None:
    """`reduce("sum", elementwise("a * b", ...))` is `reduce("sum", "a * b", ...)`."""
    key = consumer.op.fusible.prologue(consumer.arguments)
    if not key or not isinstance(x := consumer.arguments[key], Array):
        return None
    if not (found := _expression(producer, x.shape)) or not is_same_view(x, found[2]):
        return None
    text, operands, made = found
    named = [operands[name] for name in _names(text) if isinstance(operands.get(name), Array)]
    if consumer.arguments.get("operands") or broadcast_shapes(*(array.shape for array in named)) != made.shape:
        return None
    if operands.keys() & _names(consumer.arguments.get("epilogue") or "y"):
        return None
    return consumer.restated(**{key: f"{made.dtype.name}(\n{text}\n)"}, operands=operands, out=consumer.written[0])


RULES: tuple[Rule, ...] = (_as_epilogue, _as_prologue)


def fused(calls: list[Recorded]) -> list[Recorded]:
    """`calls` with every pair joined that a rule serves. A joined call stands where its consumer stood."""
    users = Counter(memory for call in calls for memory in _memories(call.arrays))
    kept: list[Recorded] = []
    for call in calls:
        while step := _with_a_producer(call, kept, users):
            producer, joined = step
            kept.remove(producer)
            users.subtract([*_memories(producer.arrays), *_memories(call.arrays)])
            users.update(_memories(joined.arrays))
            call = joined
        kept.append(call)
    return kept


def _with_a_producer(
    consumer: Recorded, earlier: list[Recorded], users: Mapping[Memory, int]
) -> tuple[Recorded, Recorded] | None:
    private = {m for m in _memories(consumer.arrays) if m.buffer is None and users[m] == 2}
    private -= _memories(consumer.written)
    can_absorb = any(ask(consumer.arguments) for ask in consumer.op.fusible)
    if len(consumer.written) != 1 or not can_absorb or consumer.is_wide:
        return None
    overwritten: set[int] = set()
    for producer in reversed(earlier):
        if not private:
            break
        made = producer.written[0]
        if len(producer.written) == 1 and made.base_data in private and _may_move(producer, made, overwritten):
            for rule in RULES:
                try:
                    if joined := rule(producer, made, consumer):
                        return producer, joined
                except ClkernError:  # as when the result would overwrite what the producer reads
                    continue
        private -= _memories(producer.written)
        overwritten.update(memory.allocation for memory in _memories(producer.written))
    return None


def _may_move(producer: Recorded, made: Array, overwritten: set[int]) -> bool:
    reads = {memory.allocation for memory in _memories(producer.arrays)}
    is_result = any(producer.values[position] is made for position in producer.executable.wiring.returned)
    return is_result and made.dtype in _FUSED_DTYPES and not producer.is_wide and not reads & overwritten


def _accumulator(call: Recorded) -> object:
    return call.executable.problem.accumulator


def _expression(call: Recorded, shape: Shape) -> tuple[str, Mapping[str, Any], Array] | None:
    """The text, the operands and the result, if the call is one expression that can be seen in `shape`."""
    if not (found := call.op.fusible.expression(call.arguments)):
        return None
    text, operands = found
    out = call.written[0]
    if out.shape == shape:
        return text, operands, out
    arrays = {name: reshaped(value, out.shape, shape) for name, value in operands.items() if isinstance(value, Array)}
    result = reshaped(out, out.shape, shape)
    if result is None or any(array is None for array in arrays.values()) or re.search(r"\bindex\b", text):
        return None
    return text, {**operands, **arrays}, result


def _joined(
    outer: str, outer_operands: Mapping[str, Any], made: Array, inner: str, inner_operands: Mapping[str, Any]
) -> tuple[str, dict[str, Any]] | None:
    """`outer` with `inner`, rounded as it would be in memory, in place of the operand `made`."""
    names, operands = _names(outer), dict(inner_operands)
    if (names - outer_operands.keys()) & operands.keys():  # an operand would hide a constant such as pi
        return None
    free = itertools.filterfalse(inner_operands.__contains__, map("fused{}".format, itertools.count()))
    rounded = ast.Call(ast.Name(made.dtype.name), [_parsed(inner)], [])
    replacements: dict[str, ast.expr] = {}
    for name, value in outer_operands.items():
        if name not in names:
            continue
        if is_same_view(value, made):
            replacements[name] = rounded
        elif isinstance(value, Array) and value.base_data is made.base_data:
            return None
        else:
            replacements[name] = renamed = ast.Name(next(free))
            operands[renamed.id] = value
    return ast.unparse(_Substitution(replacements).visit(_parsed(outer))), operands


class _Substitution(ast.NodeTransformer):
    def __init__(self, replacements: Mapping[str, ast.expr]) -> None:
        self._replacements = replacements

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self._replacements.get(node.id, node)

    def visit_Call(self, node: ast.Call) -> ast.Call:
        return ast.Call(node.func, [self.visit(argument) for argument in node.args], [])


def _parsed(text: str) -> ast.expr:
    return ast.parse(text.strip(), mode="eval").body


def _names(text: str) -> set[str]:
    nodes = list(ast.walk(_parsed(text)))
    functions = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
    return {node.id for node in nodes if isinstance(node, ast.Name) and id(node) not in functions}


def _memories(arrays: Iterable[Any]) -> set[Memory]:
    return {array.base_data for array in arrays}
