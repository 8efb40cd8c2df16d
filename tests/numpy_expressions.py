"""The expression language as NumPy 2 evaluates it, and random expressions in it."""

import math

import numpy as np

TYPES = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float32", "float64"]
COMPARISONS = ["<", "<=", ">", ">=", "==", "!="]
BINARY = ["+", "-", "*", "/", "//", "%", "**", "&", "|", "^", "<<", ">>", *COMPARISONS]


def _erfc(x):
    return np.vectorize(math.erfc, otypes=[np.float64])(x)


FUNCTIONS = {
    **{name: getattr(np, name) for name in ("abs", "exp", "log", "log1p", "sqrt", "sin", "cos", "tanh", "floor")},
    **{name: getattr(np, name) for name in ("ceil", "round", "minimum", "maximum", "clip", "where")},
    **{name: lambda x, name=name: np.asarray(x).astype(name) for name in [*TYPES, "float16"]},
    **{name: getattr(np, name) for name in ("cbrt", "log2", "log10", "exp2", "expm1", "tan", "sinh", "cosh", "trunc")},
    **{name: getattr(np, name) for name in ("sign", "signbit", "copysign", "isnan", "isinf", "isfinite", "hypot")},
    **{name: getattr(np, name) for name in ("fmod", "fmin", "fmax", "logaddexp", "inf", "nan", "pi")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "erfc": _erfc,
    "lgamma": np.vectorize(lambda x: math.inf if x <= 0 and x % 1 == 0 else math.lgamma(x), otypes=[np.float64]),
    "softplus": lambda x: np.logaddexp(x, 0),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": lambda x: x * _erfc(-x / math.sqrt(2)) / 2,
    "gelu_tanh": lambda x: x / (1 + np.exp(-2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
}


def in_numpy(text, operands):
    with np.errstate(all="ignore"):
        return np.asarray(eval(text, {"__builtins__": {"__import__": __import__}, **FUNCTIONS}, dict(operands)))


def random_expression(rng, names, depth):
    """Uses only operations whose results are exact or correctly rounded. NumPy may refuse its types."""
    if depth == 0:
        return str(rng.choice(names))
    a, b, c = (random_expression(rng, names, rng.integers(depth)) for _ in range(3))
    symbol = rng.choice([symbol for symbol in BINARY if symbol != "**"])
    forms = [f"({a} {symbol} {b})"] * 6 + [
        f"({a} {symbol} {rng.choice(['2', '7', '0', '0.5', 'True'])})",
        f"({rng.choice(['-', '~'])}{a})",
        f"{rng.choice(['abs', 'floor', 'ceil', 'trunc', 'isnan', 'isinf'])}({a})",
        f"{rng.choice(['minimum', 'maximum'])}({a}, {b})",
        f"{rng.choice(['float32', 'float64', 'bool'])}({a})",
        f"where({a}, {b}, {c})",
        f"clip({a}, {b}, {c})",
    ]
    return str(rng.choice(forms))
