"""Runs a chat template, which is a program from a stranger.

Jinja's sandbox keeps it away from files and from Python. This adds limits on its time and on the size of what it makes.
"""

from __future__ import annotations

import json
import time
from collections.abc import Iterable, Iterator, Mapping, Sized
from functools import lru_cache, partial
from typing import Any, NoReturn

from jinja2 import Template, nodes, pass_context
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

_SECONDS = 1  # of this thread's processor time; a real template takes milliseconds
_OWN_LENGTH = 1 << 20  # the most characters in a template, and the most that it may add to the messages
_ESCAPED_LENGTH = 6  # the most characters that `tojson` makes of one
_LIMITS = "the limits"  # a key of the context that no template can name


def rendered(source: str, names: Mapping[str, Any], message_length: int) -> str:
    template, pieces, length = _compiled(source), [], 0
    limits = _Limits(_OWN_LENGTH + _ESCAPED_LENGTH * message_length)
    for piece in template.generate({**names, _LIMITS: limits}):
        limits.check(length := length + len(piece))
        pieces.append(piece)
    return "".join(pieces)


class _Limits:
    def __init__(self, size: int) -> None:
        self._size, self._deadline = size, time.thread_time() + _SECONDS

    def check(self, value: Any = 0) -> None:
        """A number counts as a size, since it may be about to become one, as in `center(width)`."""
        size = abs(value) if isinstance(value, int) else len(value) if isinstance(value, (str, list, tuple)) else 0
        if size > self._size:
            raise ValueError(f"it makes something larger than {self._size} characters")
        if time.thread_time() > self._deadline:
            raise ValueError(f"it has not ended after {_SECONDS} s")


@pass_context
def _checked(context: Context, value: Any) -> Any:
    context[_LIMITS].check(value)
    return value


@pass_context
def _each_checked(context: Context, values: Iterable[Any]) -> Iterator[Any]:
    return (_checked(context, value) for value in values)


def _filtered(node: nodes.Node, name: str) -> nodes.Expr:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


class _AddChecks(NodeTransformer):
    """Checks each turn of a loop, each argument and each result that can grow."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = super().generic_visit(node)
        if isinstance(node, nodes.For):
            node.iter = _filtered(node.iter, "each_checked")
        elif isinstance(node, (nodes.Call, nodes.Filter)):
            node.args = [_filtered(argument, "checked") for argument in node.args]
        elif isinstance(node, nodes.Keyword):
            node.value = _filtered(node.value, "checked")
        elif isinstance(node, nodes.Assign):
            node.node = _filtered(node.node, "checked")
        elif isinstance(node, (nodes.Add, nodes.Concat)):
            return _filtered(node, "checked")
        return node


class _Generation(Extension):
    """Marks the model's own text, which matters only in training."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Scope:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**"})

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        """The result's size is judged before it is made."""
        a, b = (len(side) if isinstance(side, Sized) else side for side in (left, right))
        context[_LIMITS].check(a * b)
        return _checked(context, super().call_binop(context, operator, left, right))

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return _checked(context, super().call(context, function, *args, **kwargs))


def _raise_exception(message: str) -> NoReturn:
    raise ValueError(message)


@lru_cache(8)
def _compiled(source: str) -> Template:
    if len(source) > _OWN_LENGTH:
        raise ValueError(f"it has more than {_OWN_LENGTH} characters")
    sandbox = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols])
    sandbox.filters["tojson"] = partial(json.dumps, ensure_ascii=False)  # Jinja's own escapes for HTML
    sandbox.filters.update(checked=_checked, each_checked=_each_checked)
    sandbox.globals.update(raise_exception=_raise_exception, strftime_now=lambda form: time.strftime(form))
    del sandbox.globals["lipsum"]  # it makes filler text of any length
    return sandbox.from_string(_AddChecks().visit(sandbox.parse(source)).set_environment(sandbox))
