import itertools

import numpy as np
import pytest

from clkern.dtypes import BY_NAME
from clkern.errors import InvalidProblemError
from clkern.expr.inference import Typer
from clkern.expr.nodes import Input
from clkern.expr.parser import parse
from tests.numpy_expressions import BINARY, TYPES, in_numpy

EVERY_TYPE = [*TYPES, "float16"]


def type_of(text, wide=True, **types):
    symbols = {name: Input(name, BY_NAME[scalar]) for name, scalar in types.items()}
    try:
        return Typer(symbols, wide).node(parse(text, "expr")).type.name
    except InvalidProblemError:
        return "refused"


def type_in_numpy(text, **types):
    try:
        return in_numpy(text, {name: np.ones(2, scalar) for name, scalar in types.items()}).dtype.name
    except (TypeError, OverflowError, ValueError):
        return "refused"


@pytest.mark.parametrize(
    "text",
    [
        *(f"a {symbol} b" for symbol in BINARY),
        *(f"{name}(a, b)" for name in ("minimum", "fmax", "fmod", "atan2", "hypot", "copysign", "logaddexp")),
        "where(a, a, b)",
        "clip(a, b, b)",
    ],
)
def test_two_arrays(text):
    for a, b in itertools.product(EVERY_TYPE, repeat=2):
        assert type_of(text, a=a, b=b) == type_in_numpy(text, a=a, b=b), (a, b)


@pytest.mark.parametrize("symbol", BINARY)
def test_an_array_and_a_python_scalar(symbol):
    for a, scalar in itertools.product(EVERY_TYPE, ["True", "3", "(-3)", "300", "2.5"]):
        for text in (f"a {symbol} {scalar}", f"{scalar} {symbol} a"):
            assert type_of(text, a=a) == type_in_numpy(text, a=a), (text, a)


@pytest.mark.parametrize(
    "function",
    [
        *("-", "+", "~", "abs", "exp", "log", "log1p", "sqrt", "sin", "cos", "tanh", "floor", "ceil", "round"),
        *("trunc", "sign", "signbit", "isnan", "isinf", "isfinite", "expm1", "log2", "tan", "asinh"),
    ],
)
def test_one_array(function):
    for a in EVERY_TYPE:
        assert type_of(f"{function}(a)", a=a) == type_in_numpy(f"{function}(a)", a=a), a


@pytest.mark.parametrize(
    ("text", "b"), [("a / a", "bool"), ("a * 0.5", "bool"), ("exp(a)", "bool"), ("a + b", "uint64")]
)
def test_float32_stands_in_for_float64_that_nobody_asked_for(text, b):
    assert type_of(text, wide=False, a="int32", b=b) == "float32"


def test_bfloat16_ranks_with_float16():
    expected = {"bfloat16": "bfloat16", "int8": "bfloat16", "float16": "float32", "int16": "float32"}
    assert {b: type_of("a * b + 0.5", a="bfloat16", b=b) for b in expected} == expected
