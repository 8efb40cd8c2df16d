"""One call with its right answer. A family of them is a function `NAME_cases(queue, rng)` in a `cases_*.py` here."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from clkern import PackedWeight, to_device, to_host

_MAGNIFIED = 100  # an exponential magnifies the rounding of its argument by up to its range
_UNDERFLOW = {"float16": 2.0**-24, "float64": 1e-306}  # what may be lost near zero; many GPUs flush subnormal floats


@dataclass(frozen=True)
class Case:
    """Keep the sizes small enough for a simulator, and off the tile multiples. `cases_of` uploads NumPy arguments."""

    label: str
    op: Callable[..., Any]
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    expected: Sequence[NDArray[Any]]  # one for each result
    tolerance: float = 1e-5  # as a share of the largest expected value; 0 asks for equality
    writes: Sequence[int] = ()  # for an op that works in place: the arguments that are its results

    def fault(self, config: Mapping[str, Any] | None = None) -> str | None:
        """Runs the call, and says what is wrong with its results, if anything."""
        args = [to_device(to_host(arg), arg.queue) if n in self.writes else arg for n, arg in enumerate(self.args)]
        results = self.op(*args, **self.kwargs, config=config)
        if self.writes:
            results = tuple(args[n] for n in self.writes)
        elif isinstance(results, PackedWeight):
            results = results.dequantize()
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


def families() -> dict[str, Callable[[cl.CommandQueue, np.random.Generator], Iterator[Case]]]:
    names = (module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]))
    modules = (importlib.import_module(f"{__package__}.{name}") for name in names if name.startswith("cases_"))
    found = {name: value for module in modules for name, value in vars(module).items() if name.endswith("_cases")}
    return {name.removesuffix("_cases"): found[name] for name in sorted(found)}


def cases_of(family: str, queue: cl.CommandQueue) -> Iterator[Case]:
    for case in families()[family](queue, np.random.default_rng(0)):
        yield replace(case, args=[uploaded(arg, queue) for arg in case.args], kwargs=uploaded(case.kwargs, queue))


def uploaded(value: Any, queue: cl.CommandQueue) -> Any:
    if isinstance(value, Mapping):
        return {key: uploaded(entry, queue) for key, entry in value.items()}
    return to_device(value, queue) if isinstance(value, np.ndarray) else value
