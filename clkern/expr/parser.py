"""Parses expression text against a whitelist. The text is never evaluated and never reaches a kernel."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from functools import lru_cache

from clkern.dtypes import NUMBERS
from clkern.errors import InvalidProblemError, ignoring
from clkern.expr.operators import OPERATORS, TYPED_APART

MAX_LENGTH = 4096
MAX_DEPTH = 100
CASTS = {scalar.name: scalar for scalar in NUMBERS}

_SYMBOLS: dict[type[ast.AST], str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**",
    ast.LShift: "<<", ast.RShift: ">>", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^",
    ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=",
    ast.USub: "unary -", ast.UAdd: "unary +", ast.Invert: "~",
}  # fmt: skip
_FUNCTIONS = {
    **{name: entry.arity for name, entry in OPERATORS.items() if name.isidentifier()},
    **TYPED_APART,
    **dict.fromkeys(CASTS, 1),
}


@dataclass(frozen=True)
class Name:
    name: str


@dataclass(frozen=True)
class Number:
    value: bool | int | float = field(compare=False)
    text: str  # tells 1 from 1.0 and 0.0 from -0.0, which compare equal


@dataclass(frozen=True)
class Call:
    function: str
    arguments: tuple[Tree, ...]


Tree = Name | Number | Call


def number(value: bool | int | float) -> Number:
    return Number(value, hex(value) if type(value) is int else repr(value))


def parse(text: object, argument: str) -> Tree:
    """The tree of `text`. Errors call it `argument`."""
    if not isinstance(text, str):
        raise InvalidProblemError(f"{argument} is {text!r}; expected an expression as a str")
    if len(text) > MAX_LENGTH:
        raise InvalidProblemError(f"{argument} has {len(text)} characters; the limit is {MAX_LENGTH}")
    try:
        return _parse(text.strip())
    except InvalidProblemError as error:
        raise InvalidProblemError(f"{argument} {text!r}: {error}") from None


def names_in(tree: Tree) -> list[str]:
    """The operands that `tree` names, each once, in order."""
    if isinstance(tree, Call):
        return list(dict.fromkeys(name for child in tree.arguments for name in names_in(child)))
    return [tree.name] if isinstance(tree, Name) else []


@lru_cache(maxsize=256)
def _parse(text: str) -> Tree:
    try:
        with ignoring(Warning):
            body = ast.parse(text, mode="eval").body
        return _convert(body, 0)
    except SyntaxError as error:
        raise InvalidProblemError(f"not a Python expression ({error.msg})") from None
    except (RecursionError, MemoryError):
        raise InvalidProblemError(f"nested too deeply; the limit is {MAX_DEPTH}") from None
    except ValueError as error:
        raise InvalidProblemError(str(error)) from None


def _convert(node: ast.expr, depth: int) -> Tree:
    if depth > MAX_DEPTH:
        raise RecursionError

    def call(function: str, *arguments: ast.expr) -> Call:
        return Call(function, tuple(_convert(argument, depth + 1) for argument in arguments))

    match node:
        case ast.Name(name):
            return Name(name)
        case ast.Constant(bool() | int() | float() as value):
            return number(value)
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _SYMBOLS:
            return call(_SYMBOLS[type(op)], left, right)
        case ast.UnaryOp(unary, operand) if type(unary) in _SYMBOLS:
            return call(_SYMBOLS[type(unary)], operand)
        case ast.IfExp(condition, if_true, if_false):
            return call("where", condition, if_true, if_false)
        case ast.Call(ast.Name(function), arguments, []):
            if function not in _FUNCTIONS:
                raise ValueError(f"unknown function {function!r}; expected one of {', '.join(sorted(_FUNCTIONS))}")
            if len(arguments) != _FUNCTIONS[function]:
                raise ValueError(f"{function} takes {_FUNCTIONS[function]} argument(s), not {len(arguments)}")
            return call(function, *arguments)
        case ast.BoolOp() | ast.UnaryOp(ast.Not()):
            raise ValueError("and, or and not are outside the language; use &, | and ~")
        case ast.Compare(_, [_, _, *_]):
            raise ValueError("chained comparisons are outside the language; write (a < b) & (b < c)")
    raise ValueError(
        f"{ast.unparse(node)!r} is outside the language, which has operands, numbers, "
        "arithmetic, comparisons, `a if c else b` and functions with positional arguments"
    )
