"""Elementwise operators. A formula uses the names of the operator's schema, and serves all its overloads."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial, reduce
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

import clkern as ck
from clkern.torch.aten.lowerings.table import LOWERINGS, Lowering, blank, call, cast, lowers, require, sum_type
from clkern.torch.aten.schemas import called, mapped, named, tensors_in, written
from clkern.torch.compat.private_api import Op, aten, elementwise_strides, is_composite, overloads
from clkern.torch.runtime.memory import NUMPY_TYPES

Formula = str | Callable[[Any], str]  # the function gets the arguments, and the working `dtype`, as attributes

_SAME_NAME = """abs acos acosh asin asinh atan atanh ceil cos cosh erf erfc exp exp2 expm1 floor isinf isnan lgamma log
    log10 log1p log2 relu rsqrt sigmoid signbit silu sin sinh sqrt tan tanh trunc"""
_SAME_NAME_OF_TWO = "atan2 copysign fmax fmin fmod hypot logaddexp maximum minimum"
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_CHEAP_POWERS = (-2, -1, -0.5, 0.5, 1, 2, 3)
_DIVISIONS = ("floor_divide", "fmod", "remainder")
_CONDITIONS = ("condition", "mask")
_INNER_TANH = "0.7978845608028654 * (self + 0.044715 * self ** 3)"
_GELU_SLOPES = {
    "none": "0.5 + 0.5 * erf(self * 0.7071067811865476) + self * exp(-0.5 * self ** 2) * 0.3989422804014327",
    "tanh": f"0.5 * (1 + tanh({_INNER_TANH})) "
    f"+ self * (1 - tanh({_INNER_TANH}) ** 2) * 0.3989422804014327 * (1 + 0.134145 * self ** 2)",
}


def _scaled(name: str, factor: float) -> str:
    return name if factor == 1 else f"alpha * {name}"


def _quotient(a: Any) -> str:
    truncated = "trunc(self / other)" if a.dtype.is_floating_point else "(self - fmod(self, other)) // other"
    return {None: "self / other", "floor": "self // other", "trunc": truncated}[getattr(a, "rounding_mode", None)]


def _power(a: Any) -> str:
    is_cheap = type(a.exponent) in (int, float) and a.exponent in _CHEAP_POWERS
    return f"self ** {a.exponent:g}" if is_cheap else "self ** exponent"


def _clamp(a: Any) -> str:
    raised = "self" if a.min is None else "maximum(self, min)"
    return raised if a.max is None else f"minimum({raised}, max)"


def _round(a: Any) -> str:
    if not (decimals := getattr(a, "decimals", 0)):
        return "round(self)"
    if decimals > 0:
        return "round(self * 10 ** decimals) / 10 ** decimals"
    return "round(self / 10 ** -decimals) * 10 ** -decimals"


def _logit(a: Any) -> str:
    p = "self" if a.eps is None or a.eps < 0 else "where(self < eps, eps, minimum(self, 1 - eps))"
    return f"log({p} / (1 - {p}))"


def _nan_to_num(a: Any) -> str:
    if not a.dtype.is_floating_point:
        return "self"
    largest = torch.finfo(a.dtype).max
    defaults = {"nan": 0.0, "posinf": largest, "neginf": -largest}
    nan, high, low = (default if getattr(a, name) is None else name for name, default in defaults.items())
    return f"where(isnan(self), {nan}, where(self == inf, {high}, where(self == -inf, {low}, self)))"


def _elu_backward(a: Any) -> str:
    negative = "self_or_result + alpha * scale" if a.is_result else "alpha * scale * exp(self_or_result * input_scale)"
    return f"grad_output * where(self_or_result <= 0, input_scale * ({negative}), scale)"


FORMULAS: dict[str, Formula] = {
    **{name: f"{name}(self)" for name in _SAME_NAME.split()},
    **{name: f"{name}(self, other)" for name in _SAME_NAME_OF_TWO.split()},
    **{name: f"self {symbol} other" for name, symbol in _COMPARISONS.items()},
    # Arithmetic
    "add": lambda a: f"self + {_scaled('other', a.alpha)}",
    "sub": lambda a: f"self - {_scaled('other', a.alpha)}",
    "rsub": lambda a: f"other - {_scaled('self', a.alpha)}",
    "mul": "self * other",
    "div": _quotient,
    "floor_divide": "self // other",
    "remainder": "self % other",
    "pow": _power,
    "neg": "-self",
    "reciprocal": "1 / self",
    "addcmul": "self + value * tensor1 * tensor2",
    "addcdiv": "self + value * tensor1 / tensor2",
    "lerp": "where(abs(weight) < 0.5, self + weight * (end - self), end - (end - self) * (1 - weight))",
    "round": _round,
    "frac": "self - trunc(self)",
    "sign": "where(isnan(self), 0, sign(self))",
    "sgn": "where(isnan(self), 0, sign(self))",
    "angle": "where(isnan(self), self, where(self < 0, pi, 0))",
    "sinc": "where(self == 0, 1, sin(pi * self) / (pi * self))",
    "logit": _logit,
    "logaddexp2": "logaddexp(self * 0.6931471805599453, other * 0.6931471805599453) * 1.4426950408889634",
    "xlogy": "where((self == 0) & (other == other), 0, self * log(other))",
    "special_xlog1py": "where((self == 0) & (other == other), 0, self * log1p(other))",
    # Bits, tests and choices
    "bitwise_and": "self & other",
    "bitwise_or": "self | other",
    "bitwise_xor": "self ^ other",
    "bitwise_not": "~self",
    "bitwise_left_shift": "self << other",
    "bitwise_right_shift": "self >> other",
    "__lshift__": "self << other",
    "__rshift__": "self >> other",
    "logical_and": "bool(self) & bool(other)",
    "logical_or": "bool(self) | bool(other)",
    "logical_xor": "bool(self) ^ bool(other)",
    "logical_not": "~bool(self)",
    "isposinf": "self == inf",
    "isneginf": "self == -inf",
    "where": "where(condition, self, other)",
    "masked_fill": "where(mask, value, self)",
    "fill": "value",
    "zero": "0",
    "clamp": _clamp,
    "clamp_min": "maximum(self, min)",
    "clamp_max": "minimum(self, max)",
    "heaviside": "where(self == 0, values, self > 0)",
    "nan_to_num": _nan_to_num,
    # Activations
    "gelu": lambda a: "gelu_tanh(self)" if a.approximate == "tanh" else "gelu(self)",
    "elu": "scale * where(self <= 0, alpha * expm1(self * input_scale), self)",
    "hardshrink": "where(abs(self) <= lambd, 0, self)",
    "hardsigmoid": "clip(self + 3, 0, 6) / 6",
    "hardswish": "self * clip(self + 3, 0, 6) / 6",
    "hardtanh": "minimum(maximum(self, min_val), max_val)",
    "leaky_relu": "where(self > 0, self, self * negative_slope)",
    "mish": "self * tanh(softplus(self))",
    "softplus": "where(self * beta > threshold, self, softplus(self * beta) / beta)",
    "softshrink": "where(self > lambd, self - lambd, where(self < -lambd, self + lambd, self * 0))",
    "threshold": "where(self <= threshold, value, self)",
    "_prelu_kernel": "where(self > 0, self, self * weight)",
    # Gradients
    "elu_backward": _elu_backward,
    "gelu_backward": lambda a: f"grad_output * ({_GELU_SLOPES[a.approximate]})",
    "hardshrink_backward": "where(abs(self) <= lambd, 0, grad_out)",
    "hardsigmoid_backward": "where(abs(self) < 3, grad_output / 6, 0)",
    "hardswish_backward": "where(self <= -3, 0, where(self < 3, grad_output * (self / 3 + 0.5), grad_output))",
    "hardtanh_backward": "where((self <= min_val) | (self >= max_val), 0, grad_output)",
    "leaky_relu_backward": "where(self > 0, grad_output, grad_output * negative_slope)",
    "mish_backward": "grad_output * (tanh(softplus(self)) + self * sigmoid(self) * (1 - tanh(softplus(self)) ** 2))",
    "native_dropout_backward": "grad_output * mask * scale",
    "sigmoid_backward": "grad_output * output * (1 - output)",
    "silu_backward": "grad_output * sigmoid(self) * (1 + self * (1 - sigmoid(self)))",
    "softplus_backward": "where(self * beta > threshold, grad_output, grad_output * sigmoid(self * beta))",
    "softshrink_backward": "where(abs(self) <= lambd, 0, grad_output)",
    "tanh_backward": "grad_output * (1 - output * output)",
    "threshold_backward": "where(self <= threshold, 0, grad_output)",
}


def result_of(op: Op, *inputs: Any) -> Tensor:
    """Runs `op` on one element on the CPU, which gives the result's type, or raises for bad types and scalars."""
    tensors = tensors_in(inputs)
    samples = mapped(lambda t: t if t.is_cpu else t.new_ones((1,) * min(t.ndim, 1), device="cpu"), inputs)
    dtype, shape = called(op, samples).dtype, reduce(_broadcast, (tensor.shape for tensor in tensors))
    if op.overloadpacket is aten.masked_fill or all(tensor.is_contiguous() for tensor in tensors):
        return blank(shape, dtype)
    strides = elementwise_strides(*(tensor.expand(shape) for tensor in tensors if not tensor.is_cpu))
    return torch.empty_strided(shape, strides, dtype=dtype, device="meta")


def _broadcast(first: torch.Size, second: torch.Size) -> torch.Size:
    return first if first == second or not second else torch.broadcast_shapes(first, second)


def _number(value: Any, dtype: torch.dtype) -> Any:
    if dtype.is_floating_point:
        return float(value)
    if dtype is torch.bool:
        return bool(value)
    limits = torch.iinfo(dtype)
    return (int(value) - limits.min) % 2**limits.bits + limits.min


def _fill(op: Op, formula: Formula, out: Tensor, *inputs: Any) -> None:
    """PyTorch brings all operands to one type first, where an expression would go by NumPy's rules."""
    arguments, name = named(op, inputs, {}), op.overloadpacket.__name__
    dtype = torch.result_type(*inputs) if name in _COMPARISONS else out.dtype
    keeps_types = dtype is torch.bool and name.startswith(("is", "logical", "signbit"))
    text = formula if isinstance(formula, str) else formula(SimpleNamespace(**arguments, dtype=dtype))
    operands = {}

    def operand(word: re.Match[str]) -> str:
        if (value := arguments.get(key := word[0])) is None:
            return key
        if not isinstance(value, Tensor) or value.is_cpu:
            operands[key] = _number(value.item() if isinstance(value, Tensor) else value, dtype)
            return (
                f"{NUMPY_TYPES[dtype]}({key})" if name in ("fmod", "remainder") else key
            )  # rounded first, as on the CPU
        operands[key] = value
        if keeps_types or key in _CONDITIONS:
            return key
        is_factor = not value.ndim and name in ("mul", "div") and dtype.is_floating_point and value.dtype is not dtype
        return cast(key, value.dtype, sum_type(dtype) if is_factor else dtype)  # a loss scale overflows float16

    text = re.sub(r"\b[a-z]\w*\b(?!\()", operand, text)
    call(ck.elementwise, text, operands, out=out)


def _has_no_zero_divisor(x: Any, divisor: Any, rounding_mode: str | None = "floor") -> bool:
    """Waits for the device if both are integers, whose division by zero is an error."""
    if not isinstance(divisor, Tensor) or divisor.is_cpu or rounding_mode is None:
        return True
    return torch.result_type(x, divisor).is_floating_point or bool(divisor.all())


for _name, _formula in FORMULAS.items():
    for _op in overloads(_name):
        if not written(_op) and not is_composite(_op):
            _check = _has_no_zero_divisor if _name in _DIVISIONS or _op is aten.div.Tensor_mode else None
            LOWERINGS[_op] = Lowering(partial(_fill, _op, _formula), partial(result_of, _op), _check, is_pointwise=True)


def _copied(target: Tensor, source: Tensor, non_blocking: bool) -> Tensor:
    require(_broadcast(target.shape, source.shape) == target.shape and not source.is_cpu)
    return torch.empty_like(target, device="meta")


@lowers(aten.copy.default, results=_copied, is_pointwise=True)
def _copy(out: Tensor, target: Tensor, source: Tensor, non_blocking: bool) -> None:
    if source.dtype is out.dtype or out.is_floating_point():
        call(ck.copy, source, out=out)
    else:
        call(ck.elementwise, cast("x", source.dtype, out.dtype), {"x": source}, out=out)


@lowers(aten.clone.default, aten._to_copy.default)
def _converted(out: Tensor, source: Tensor, *options: Any) -> None:
    _copy(out, out, source, False)
