"""One call with its right answer. Each `cases_*.py` beside this file yields some from `cases(queue, rng)`."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from clkern import to_host

_PREFIX = "cases_"
_MAGNIFIED = 100  # an exponential magnifies the rounding of its argument by up to its range
_UNDERFLOW = {"float16": 2.0**-24, "float64": 1e-306}  # what may be lost near zero; many GPUs flush subnormal floats


@dataclass(frozen=True)
class Case:
    """Keep the sizes small enough for a simulator, and off the tile multiples."""

    label: str
    op: Callable[..., Any]
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    expected: Sequence[NDArray[Any]]  # one for each result
    tolerance: float = 1e-5  # as a share of the largest expected value; 0 asks for equality
    # For an op that works in place or packs: runs it under a config, and returns the arrays to compare.
    custom_run: Callable[[Mapping[str, Any] | None], Any] | None = field(default=None, kw_only=True)

    def fault(self, config: Mapping[str, Any] | None = None) -> str | None:
        """Runs the call, and says what is wrong with its results, if anything."""
        results = self.custom_run(config) if self.custom_run else self.op(*self.args, **self.kwargs, config=config)
        arrays = [array for array in (results if isinstance(results, tuple) else [results]) if array is not None]
        for array, expected in zip(arrays, self.expected, strict=True):
            if problem := mismatch(to_host(array), expected, self.tolerance, noise=self.tolerance):
                return problem
        return None


def mismatch(got: NDArray[Any], expected: NDArray[Any], tolerance: float, noise: float | None = None) -> str | None:
    """What is wrong with `got`, if anything. No element may be off by more than `tolerance` of the largest.

    Given `noise`, the share of the largest that the arithmetic may lose, small elements are held to their own size too.
    """
    if got.shape != expected.shape:
        return f"shape {got.shape} where {expected.shape} is right"
    if got.dtype.kind in "biu" and expected.dtype.kind in "biu":
        wrong = got != expected
    else:
        dtype, got, expected = got.dtype, got.astype(np.float64), expected.astype(np.float64)
        finite = expected[np.isfinite(expected)]
        largest = np.abs(finite).max(initial=0)
        wrong = ~np.isclose(got, expected, rtol=0, atol=tolerance * largest, equal_nan=True)
        if noise is not None:
            # Terms that cancel leave their noise in a small sum. Results that are all positive are not such sums.
            floor = _UNDERFLOW.get(dtype.name, 1e-36) + (0 if (finite > 0).all() else noise * largest)
            wrong |= ~np.isclose(got, expected, rtol=max(2 * tolerance, _MAGNIFIED * noise), atol=floor, equal_nan=True)
    if not wrong.any():
        return None
    first = tuple(map(int, np.argwhere(wrong)[0]))
    return f"{wrong.sum()} of {wrong.size} wrong; at {first}, {got[first]} where {expected[first]} is right"


def families() -> list[str]:
    modules = pkgutil.iter_modules([str(Path(__file__).parent)])
    return sorted(module.name.removeprefix(_PREFIX) for module in modules if module.name.startswith(_PREFIX))


def cases_of(family: str, queue: cl.CommandQueue) -> Iterator[Case]:
    yield from importlib.import_module(f"{__package__}.{_PREFIX}{family}").cases(queue, np.random.default_rng(0))


def packing_case(label: str, op: Callable[..., Any], args: list[Any], kwargs: Mapping[str, Any], expected: Any) -> Case:
    """For an op that gives a PackedWeight, whose values must be exactly `expected`."""
    return Case(
        label,
        op,
        args,
        kwargs,
        [expected],
        0,
        custom_run=lambda config: op(*args, **kwargs, config=config).dequantize(),
    )
