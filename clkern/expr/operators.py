"""The one table of operators: how each is typed, written in C, and applied to Python scalars."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from clkern.errors import InvalidProblemError

_MAX_SCALAR_BITS = 1024


class Rule(Enum):
    """How an operator's working type follows from the common type of its arguments."""

    COMMON = auto()
    NUMERIC = auto()  # bool counts as int8
    FLOAT = auto()  # an integer becomes the narrowest float that holds it
    DIVIDE = auto()  # an integer becomes float64
    COMPARE = auto()  # the result is bool
    TEST = auto()  # the same, of one argument


@dataclass(frozen=True)
class Operator:
    """C forms take arguments as {0} and {1}, and the vector that they work on as {v}. None refuses a type."""

    arity: int
    rule: Rule
    on_float: str | None
    on_integer: str | None = None
    on_bool: str | None = None
    on_scalars: Callable[..., Any] | None = None  # Python's operators keep Python scalars weakly typed

    def form(self, kind: str) -> str | None:
        return {"f": self.on_float, "b": self.on_bool}.get(kind, self.on_integer)


def _helper(name: str, arity: int = 2) -> str:
    return f"{name}_{{v.tag}}({', '.join(f'{{{n}}}' for n in range(arity))})"


def _float_function(form: str) -> Operator:
    return Operator(1, Rule.FLOAT, form)


def _truth(condition: str) -> str:
    """A true condition is -1 in a vector and 1 in a scalar."""
    return f"convert_uchar{{v.suffix}}({condition}) & (uchar)1"


def _comparison(symbol: str, on_scalars: Callable[..., Any]) -> Operator:
    form = _truth(f"{{0}} {symbol} {{1}}")
    return Operator(2, Rule.COMPARE, form, form, form, on_scalars)


def _test(name: str, on_integer: str) -> Operator:
    return Operator(1, Rule.TEST, _truth(f"{name}({{0}})"), on_integer, on_integer)


def _bitwise(symbol: str, on_scalars: Callable[..., Any]) -> Operator:
    form = f"{{0}} {symbol} {{1}}"
    return Operator(2, Rule.COMMON, None, form, form, on_scalars)


def _in_float64(function: np.ufunc, a: float, b: float) -> float:
    with np.errstate(all="ignore"):
        return float(function(float(a), float(b)))


def _division(on_integers: Callable[[int, int], int], on_floats: np.ufunc) -> Callable[..., Any]:
    def divide(a: Any, b: Any) -> Any:
        if isinstance(a, float) or isinstance(b, float):
            return _in_float64(on_floats, a, b)
        return on_integers(a, b) if b else 0

    return divide


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(base, float) or isinstance(exponent, float) or exponent < 0:
        return _in_float64(np.power, base, exponent)
    if (abs(base).bit_length() - 1) * exponent > _MAX_SCALAR_BITS:
        raise InvalidProblemError(f"{base} ** {exponent} is too large for any array type")
    return base**exponent


def _shift_left(value: int, count: int) -> int:
    return value << count if 0 <= count <= _MAX_SCALAR_BITS else 0


def _shift_right(value: int, count: int) -> int:
    return value >> count if count >= 0 else -(value < 0)


_FLOOR_DIVIDE = _division(operator.floordiv, np.floor_divide)
_MODULO = _division(operator.mod, np.mod)
_BUILT_IN = (
    "sqrt", "rsqrt", "cbrt", "log2", "log10", "exp2", "expm1", "asin", "acos", "atan",
    "sinh", "cosh", "asinh", "acosh", "atanh",
)  # fmt: skip
_WITH_A_HELPER = (
    "exp", "log", "log1p", "sin", "cos", "tan", "tanh", "erf", "erfc", "lgamma",
    "sigmoid", "silu", "gelu", "gelu_tanh", "softplus",
)  # fmt: skip

OPERATORS: dict[str, Operator] = {
    "+": Operator(2, Rule.COMMON, "{0} + {1}", _helper("add"), "{0} | {1}", operator.add),
    "-": Operator(2, Rule.COMMON, "{0} - {1}", _helper("subtract"), None, operator.sub),
    "*": Operator(2, Rule.COMMON, "{0} * {1}", _helper("multiply"), "{0} & {1}", operator.mul),
    "/": Operator(2, Rule.DIVIDE, "{0} / {1}", None, None, lambda a, b: _in_float64(np.divide, a, b)),
    "//": Operator(2, Rule.NUMERIC, _helper("floored_div"), _helper("quotient"), None, _FLOOR_DIVIDE),
    "%": Operator(2, Rule.NUMERIC, _helper("floored_mod"), _helper("modulo"), None, _MODULO),
    "**": Operator(2, Rule.NUMERIC, _helper("real_power"), _helper("power"), None, _power),
    "** 2": Operator(1, Rule.NUMERIC, "{0} * {0}", "multiply_{v.tag}({0}, {0})"),
    "** 3": Operator(1, Rule.NUMERIC, "{0} * {0} * {0}", "multiply_{v.tag}(multiply_{v.tag}({0}, {0}), {0})"),
    "<<": Operator(2, Rule.NUMERIC, None, _helper("shift_left"), None, _shift_left),
    ">>": Operator(2, Rule.NUMERIC, None, _helper("shift_right"), None, _shift_right),
    "&": _bitwise("&", operator.and_),
    "|": _bitwise("|", operator.or_),
    "^": _bitwise("^", operator.xor),
    "<": _comparison("<", operator.lt),
    "<=": _comparison("<=", operator.le),
    ">": _comparison(">", operator.gt),
    ">=": _comparison(">=", operator.ge),
    "==": _comparison("==", operator.eq),
    "!=": _comparison("!=", operator.ne),
    "unary -": Operator(1, Rule.COMMON, "-{0}", _helper("negate", 1), None, operator.neg),
    "unary +": Operator(1, Rule.COMMON, "{0}", "{0}", None, operator.pos),
    "~": Operator(1, Rule.COMMON, None, "~{0}", "{0} ^ (uchar)1", lambda a: not a if type(a) is bool else ~a),
    "abs": Operator(1, Rule.COMMON, "fabs({0})", _helper("magnitude", 1), "{0}", abs),
    "floor": Operator(1, Rule.COMMON, "floor({0})", "{0}", "{0}"),
    "ceil": Operator(1, Rule.COMMON, "ceil({0})", "{0}", "{0}"),
    "trunc": Operator(1, Rule.COMMON, "trunc({0})", "{0}", "{0}"),
    "round": Operator(1, Rule.COMMON, "rint({0})", "{0}", "{0}"),
    "minimum": Operator(2, Rule.COMMON, _helper("minimum"), "min({0}, {1})", "{0} & {1}"),
    "maximum": Operator(2, Rule.COMMON, _helper("maximum"), "max({0}, {1})", "{0} | {1}"),
    "fmin": Operator(2, Rule.COMMON, "fmin({0}, {1})", "min({0}, {1})", "{0} & {1}"),
    "fmax": Operator(2, Rule.COMMON, "fmax({0}, {1})", "max({0}, {1})", "{0} | {1}"),
    "fmod": Operator(2, Rule.NUMERIC, _helper("truncated_mod"), _helper("truncated_rest")),
    "sign": Operator(1, Rule.COMMON, _helper("sign", 1), _helper("sign", 1)),
    "isnan": _test("isnan", "(uchar{v.suffix})0"),
    "isinf": _test("isinf", "(uchar{v.suffix})0"),
    "isfinite": _test("isfinite", "(uchar{v.suffix})1"),
    "signbit": _test("signbit", _truth("{0} < ({v})0")),
    "relu": Operator(1, Rule.COMMON, _helper("relu", 1), _helper("relu", 1), "{0}"),
    **{name: _float_function(f"{name}({{0}})") for name in _BUILT_IN},
    **{name: _float_function(_helper(name, 1)) for name in _WITH_A_HELPER},
    **{name: Operator(2, Rule.FLOAT, f"{name}({{0}}, {{1}})") for name in ("atan2", "hypot", "copysign")},
    "logaddexp": Operator(2, Rule.FLOAT, _helper("logaddexp")),
    # The library's own formulas use these. The space in their names keeps them out of the language.
    "normal exp": _float_function(_helper("normal_exp", 1)),
    "mixed order": Operator(2, Rule.COMMON, None, _helper("order")),
    "philox uniform": Operator(2, Rule.COMMON, None, _helper("uniform")),
    "with exponent": Operator(2, Rule.FLOAT, _helper("with_exponent")),
    "multiply add": Operator(3, Rule.FLOAT, "{0} * {1} + {2}"),
}

# These functions are typed apart, because their arguments and result do not share one type. Each has its arity.
TYPED_APART = {"where": 3, "clip": 3, "index": 1, "random": 1}
CONSTANTS = {"inf": math.inf, "nan": math.nan, "pi": math.pi}
