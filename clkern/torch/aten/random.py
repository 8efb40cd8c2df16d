"""Random operators. Each draw is a counter-based function of one seed, which a generator on the host gives."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import clkern as ck
from clkern.torch.aten.fallback import on_cpu
from clkern.torch.aten.lowerings.table import sum_type
from clkern.torch.aten.schemas import named
from clkern.torch.aten.tensors import is_computed, why_not_computed
from clkern.torch.compat.private_api import Op, aten, tensor_on
from clkern.torch.core import current_recorder
from clkern.torch.runtime.checks import all_hold
from clkern.torch.runtime.generators import default_generator
from clkern.torch.runtime.memory import NUMPY_TYPES, array_of, storage_on
from clkern.torch.runtime.pools import pool
from clkern.torch.runtime.transfer import upload

_SEEDS = 6  # One expression may use this many consecutive seeds, each of which gives 24 bits.
_BITS = " ^ ".join(f"uint64(random(seed + {n}) * 2 ** 24) << {20 * n}" for n in range(3))
_DIGITS = {torch.float16: 11, torch.bfloat16: 8, torch.float32: 24, torch.float64: 53}
_RARE = 2.0**-12  # 24 bits would miss a smaller probability by more than a part in 4,096
_NO_DISTRIBUTION = "the weights of multinomial hold inf, nan, an element < 0 or only zeros"
_spare = torch.Generator()

Formula = tuple[str, dict[str, Any]]  # an expression, and its operands but for the seed


def _drawn(generator: torch.Generator) -> torch.Tensor:
    return torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator)


def _from_host(draw: Callable[[], torch.Tensor]) -> torch.Tensor:
    """`draw()` on the device. A graph draws again before each replay, so it gets the numbers that eager calls would."""
    first = draw()
    if recorder := current_recorder():
        fed = storage_on(recorder.feed(first.numpy(), lambda: draw().numpy()), first.nbytes, pool())
        return tensor_on(fed, first.dtype, first.shape, first.stride())
    return upload(first)


def _seed(generator: torch.Generator | None) -> Any:
    generator = generator or default_generator()
    return array_of(_from_host(partial(_drawn, generator))) if current_recorder() else _drawn(generator).item()


def _filler(op: Op, formula: Callable[..., Formula]) -> Callable[..., torch.Tensor]:
    """The kernel of an in-place operator, from the expression and operands for a dtype and its other arguments."""

    def fill(*args: Any, **kwargs: Any) -> torch.Tensor:
        tensor, *parameters, generator = named(op, args, kwargs).values()
        if obstacle := why_not_computed([tensor], [tensor]):
            return on_cpu(op, args, kwargs, obstacle)
        op(torch.empty(1, dtype=tensor.dtype, device="cpu"), *parameters, generator=_spare)  # to raise PyTorch's errors
        text, operands = formula(tensor.dtype, *parameters)
        ck.elementwise(text, {"seed": _seed(generator), **operands}, out=array_of(tensor))
        return tensor

    return fill


def _unit(dtype: torch.dtype, first: int = 0) -> str:
    """A uniform number in [0, 1) from the seeds at `first` on: 24 bits of it, or for float64 24 + 24 + 5."""
    high, middle, low = (f"random(seed + {n})" if n else "random(seed)" for n in range(first, first + 3))
    if dtype is not torch.float64:
        return high
    return f"(float64({high}) + float64({middle}) * 2.0 ** -24 + float64(floor({low} * 32)) * 2.0 ** -53)"


def _uniform(dtype: torch.dtype, low: float, high: float) -> Formula:
    value = f"{NUMPY_TYPES[dtype]}(low + width * {_unit(dtype)})"
    return f"where({value} < high, {value}, low)", {"low": float(low), "high": float(high), "width": float(high - low)}


def _integers(dtype: torch.dtype, low: int = 0, high: int | None = None) -> Formula:
    if high is None:
        high = 1 + (2 ** _DIGITS[dtype] if dtype in _DIGITS else 1 if dtype is torch.bool else torch.iinfo(dtype).max)
    return f"int64(({_BITS}) % count + low)", {"count": min(high - low, 2**64 - 1), "low": low % 2**64}


def _trial(dtype: torch.dtype, p: float) -> Formula:
    text = "random(seed + 1) * 2.0 ** -24 < p - random(seed)" if p < _RARE else f"{_unit(dtype)} < p"
    return text, {"p": float(p)}


def _distribution(text: str, *names: str) -> Callable[..., Formula]:
    """`text` may use {normal}, a standard normal number, and {unit}, a uniform one that is neither 0 nor 1."""

    def formula(dtype: torch.dtype, *values: float) -> Formula:
        bits, next_seed = (53, 3) if dtype is torch.float64 else (24, 1)
        normal = f"sqrt(-2 * log(1 - {_unit(dtype)})) * cos(2 * pi * {_unit(dtype, next_seed)})"  # Box-Muller
        unit = f"maximum(1 - {_unit(dtype)} - 2.0 ** -{bits}, 2.0 ** -{bits + 1})"
        return text.format(normal=normal, unit=unit), dict(zip(names, map(float, values), strict=True))

    return formula


def _bernoulli(tensor: torch.Tensor, p: torch.Tensor, *, generator: torch.Generator | None = None) -> torch.Tensor:
    if not p.is_floating_point() or not all_hold((p >= 0) & (p <= 1), "a probability of bernoulli is outside [0, 1]"):
        return on_cpu(aten.bernoulli_.Tensor, (tensor, p), {"generator": generator})
    chance = torch.empty(tensor.shape, dtype=sum_type(p.dtype), device=tensor.device)
    return tensor.copy_(chance.uniform_(generator=generator) < p.to(tensor.device))


def _normal(mean: Any, std: Any = 1.0, *, generator: torch.Generator | None = None) -> torch.Tensor:
    if not all_hold(
        std >= 0 if torch.is_tensor(std) else torch.tensor(std >= 0, device="cpu"), "a std of normal is negative"
    ):
        raise RuntimeError("normal expects all elements of std >= 0.0")
    return torch.empty_like(mean + std).normal_(generator=generator).mul_(std).add_(mean)


def _dropout(x: torch.Tensor, p: float, train: bool | None) -> tuple[torch.Tensor, torch.Tensor]:
    if train is False or not (x.is_floating_point() and is_computed(x.dtype)):
        return on_cpu(aten.native_dropout.default, (x, p, train), {})
    y, kept = torch.empty_like(x), torch.empty_like(x, dtype=torch.bool)
    operands = {"x": array_of(x), "seed": _seed(None), "p": float(p), "scale": 1 / (1 - p) if p < 1 else 0.0}
    texts = ["x * where(random(seed) >= p, scale, 0)", "random(seed) >= p"]
    ck.elementwise(texts, operands, out=(array_of(y), array_of(kept)))
    return y, kept


def _permutation(n: int, *, generator: torch.Generator | None = None, out: torch.Tensor) -> torch.Tensor:
    keys = torch.empty(n, dtype=torch.int64, device=out.device).random_(generator=generator)
    return out.resize_(n).copy_(keys.argsort())


def _multinomial(
    p: torch.Tensor, count: int, replacement: bool = False, *, generator: torch.Generator | None = None
) -> torch.Tensor:
    is_valid = p.is_floating_point() and p.ndim in (1, 2) and count > 0 and p.numel() > 0
    is_valid = is_valid and (replacement or count <= p.shape[-1])
    if not (is_valid and all_hold(((p >= 0) & p.isfinite()).all(-1) & (p > 0).any(-1), _NO_DISTRIBUTION)):
        return on_cpu(aten.multinomial.default, (p, count, replacement), {"generator": generator})
    p = p.to(sum_type(p.dtype))  # 16 bits would round small noise to zero
    if replacement and count > 1:
        # A parallel sum's rounding can rise across a zero, which would give that category a chance.
        totals = (p / p.amax(-1, keepdim=True)).cumsum(-1).masked_fill_(p == 0, 0).cummax(-1).values
        chances = totals.new_empty(*p.shape[:-1], count).uniform_(generator=generator)
        return torch.searchsorted(totals, chances * totals[..., -1:], right=True)
    shape, dtype, generator = p.shape, p.dtype, generator or default_generator()

    def noise() -> torch.Tensor:
        """The CPU's own numbers, so that a seed samples the same text on both."""
        host = torch.empty(shape, dtype=dtype, device="cpu").exponential_(generator=generator)
        return host.clamp_min_(torch.finfo(dtype).tiny).log_()

    scores = p.log() - _from_host(noise)  # the Gumbel-max trick
    return scores.argmax(-1, keepdim=True) if count == 1 else scores.topk(count).indices


_FORMULAS: dict[Op, Callable[..., Formula]] = {
    aten.uniform_.default: _uniform,
    aten.normal_.default: _distribution("mean + std * {normal}", "mean", "std"),
    aten.log_normal_.default: _distribution("exp(mean + std * {normal})", "mean", "std"),
    aten.exponential_.default: _distribution("-log({unit}) / rate", "rate"),
    aten.geometric_.default: _distribution("ceil(log({unit}) / log1p(-p))", "p"),
    aten.cauchy_.default: _distribution("median + sigma * tan(pi * ({unit} - 0.5))", "median", "sigma"),
    aten.bernoulli_.float: _trial,
    aten.random_.default: _integers,
    aten.random_.to: lambda dtype, high: _integers(dtype, 0, high),
    getattr(aten.random_, "from"): _integers,
}
KERNELS: dict[Op, Callable[..., Any]] = {
    **{op: _filler(op, formula) for op, formula in _FORMULAS.items()},
    aten.bernoulli_.Tensor: _bernoulli,
    aten.bernoulli.out: lambda p, *, generator=None, out: _bernoulli(out.resize_(p.shape), p, generator=generator),
    **dict.fromkeys((aten.normal.Tensor_float, aten.normal.float_Tensor, aten.normal.Tensor_Tensor), _normal),
    aten.multinomial.default: _multinomial,
    aten.native_dropout.default: _dropout,
    aten.randperm.generator_out: _permutation,
}
