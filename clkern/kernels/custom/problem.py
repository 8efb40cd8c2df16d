"""The problem and the schedule of a user's op."""

from __future__ import annotations

import itertools
import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clkern.device import Device
from clkern.dtypes import FLOAT32, FLOAT64, INT64, ScalarType, index_type
from clkern.errors import InvalidProblemError
from clkern.kernels.base import GROUP_SIZES, Problem, Schedule
from clkern.kernels.custom.template import PREFIX, TemplateArray, UserTemplate
from clkern.kernels.launch import Launch, Param, Pointer, Variable, sizes
from clkern.layout import Shape, Tensor

LOCAL_AXES = ("local_x", "local_y", "local_z")
# The default is first. A CPU's is small, so that a few dozen rows still reach every core.
_CPU_GROUPS: list[Shape] = [(16,), (1,), (4,), (64,), (256,)]
_GPU_LINES: list[Shape] = [(128,), (32,), (64,), (256,), (512,)]
_GPU_PLANES: list[Shape] = [(32, 4), (16, 16), (8, 8), (64, 4), (128, 1), (4, 32)]

UserFunction = Callable[[Mapping[str, Any]], Any]  # of the arguments, and perhaps the tunable values, by name


class ArrayInfo(NamedTuple):
    """What `results` and `grid` see of an array."""

    shape: Shape
    dtype: np.dtype[Any]
    ndim: int
    size: int


@dataclass(frozen=True, eq=False)
class Definition:
    name: str
    template: UserTemplate
    results: UserFunction
    grid: UserFunction
    local_size: UserFunction | None
    tunable: Mapping[str, tuple[Any, ...]]


def seen(arguments: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    return {
        name: ArrayInfo(value.shape, value.type.dtype, value.ndim, value.size) if isinstance(value, Tensor) else value
        for name, value in arguments
    }


def checked_sizes(value: Any, what: str, least: int, ranks: range) -> Shape:
    """An integer stands for a tuple of one."""
    try:
        found = tuple(map(operator.index, value if isinstance(value, (tuple, list)) else (value,)))
    except TypeError:
        found = None
    if found is None or len(found) not in ranks or not all(least <= size < 2**62 for size in found):
        raise InvalidProblemError(
            f"{what} is {value!r}; expected {ranks[0]} to {ranks[-1]} integers of {least} or more"
        )
    return found


@dataclass(frozen=True)
class Custom(Problem):
    definition: Definition
    arguments: tuple[tuple[str, Any], ...]  # a Tensor, None, or a number's value if the launch's shape depends on it
    numbers: tuple[Variable, ...]
    results: tuple[tuple[str, Tensor], ...]

    @property
    def family(self) -> str:  # type: ignore[override]
        return self.definition.name

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in (*self.arguments, *self.results) if isinstance(value, Tensor)}

    def schedules(self, device: Device) -> Sequence[Any]:
        return (CustomSchedule,)

    @property
    def kind(self) -> Mapping[str, str | int | bool]:
        layouts = {name: t.type.name + " strided" * (not _is_unit(t)) for name, t in self.tensors.items()}
        return {**layouts, "template digest": self.definition.template.digest}

    @property
    def sizes(self) -> Mapping[str, int]:
        return {f"{name}[{axis}]": n for name, tensor in self.tensors.items() for axis, n in enumerate(tensor.shape)}

    @property
    def accumulator(self) -> ScalarType:
        return FLOAT64 if any(tensor.type is FLOAT64 for tensor in self.tensors.values()) else FLOAT32

    def off_tile(self) -> Custom | None:
        """Every axis one shorter, since a winner serves nearby sizes too."""
        arguments = tuple(
            (
                name,
                replace(value, shape=tuple(n - (n > 2) for n in value.shape)) if isinstance(value, Tensor) else value,
            )
            for name, value in self.arguments
        )
        try:
            wanted = self.definition.results(seen(arguments))
            shapes = [checked_sizes(wanted[name][0], name, 0, range(t.ndim, t.ndim + 1)) for name, t in self.results]
        except Exception:  # the op may refuse such sizes in any way
            return None
        results = tuple((name, replace(t, shape=shape)) for (name, t), shape in zip(self.results, shapes, strict=True))
        fits = all(all(map(operator.le, shape, t.shape)) for (_, t), shape in zip(self.results, shapes, strict=True))
        return replace(self, arguments=arguments, results=results) if fits else None

    def sample(self, tensor: Tensor, count: int, rng: np.random.Generator) -> NDArray[Any]:
        """Integers may be indices into any axis, so they stay inside the shortest."""
        if tensor.type.kind not in "iu":
            return super().sample(tensor, count, rng)
        return rng.integers(0, max(1, min([9, *self.sizes.values()])), count).astype(tensor.type.dtype)

    def precision(self, schedule: Schedule[Any]) -> dict[str, Any]:
        return {**super().precision(schedule), "deterministic": not self.definition.template.mentions("atom")}


@dataclass(frozen=True)
class CustomSchedule(Schedule[Custom]):
    """Its options are the user's tunable values and, unless the user fixes it, the local size."""

    name = "custom"
    most_candidates = 4096

    values: tuple[tuple[str, Any, tuple[Any, ...]], ...]

    @property
    def options(self) -> list[tuple[str, Any, tuple[Any, ...]]]:
        return [*self.values]

    def with_options(self, **values: Any) -> CustomSchedule:
        return CustomSchedule(tuple((name, values.get(name, own), allowed) for name, own, allowed in self.values))

    @classmethod
    def default(cls, problem: Custom, device: Device) -> CustomSchedule:
        own = [(name, allowed[0], allowed) for name, allowed in problem.definition.tunable.items()]
        return cls((*own, *((axis, size, GROUP_SIZES) for axis, size in _groups(problem, device)[0].items())))

    @classmethod
    def candidates(cls, problem: Custom, device: Device) -> Iterable[CustomSchedule]:
        variants = cls.default(problem, device).varied(**problem.definition.tunable)
        return (each.with_options(**group) for each, group in itertools.product(variants, _groups(problem, device)))

    def lower(self, problem: Custom, device: Device) -> list[Launch]:
        definition, config, tensors = problem.definition, self.config, problem.tensors
        tuned = {name: config[name] for name in definition.tunable}
        grid = _grid(problem, tuned)
        if definition.local_size:
            given = definition.local_size({**seen(problem.arguments), **tuned})
            local_size = checked_sizes(given, "local_size", 1, range(len(grid), len(grid) + 1))
        else:
            local_size = tuple(config.get(axis, 1) for axis in LOCAL_AXES[: len(grid)])
        narrowest = index_type(*(max(t.size, t.span[1] - t.span[0], *t.shape) for t in tensors.values()), 0)
        names: dict[str, Any] = {name: None for name, _ in problem.arguments} | tuned | {"local_size": local_size}
        names |= {number.name: number.name for number in problem.numbers}
        params: list[Param] = [*problem.numbers]
        for name, tensor in tensors.items():
            is_result = name in dict(problem.results)
            # A CPU's compiler vectorizes better when indices are as wide as pointers.
            index = INT64 if device.is_cpu else narrowest
            names[name] = array = TemplateArray(name, tensor.type, tensor.ndim, _is_unit(tensor), is_result, index)
            numbers = dict(zip((*array.shape, *array.strides), (*tensor.shape, *tensor.strides), strict=True))
            numbers.pop("1", None)
            params += [Pointer(PREFIX + name, tensor, is_result), *sizes(narrowest, **numbers)]
        name = re.sub(r"\W", "_", definition.name)
        return [_CustomLaunch(definition.template, name, names, params, items=grid, local_size=local_size)]


class _CustomLaunch(Launch):
    def __init__(self, template: UserTemplate, name: str, names: Mapping[str, Any], params: Any, **grid: Any) -> None:
        needs_opencl2 = template.mentions("sub_group_") or template.mentions("work_group_")
        super().__init__(template.digest, name, names, params, **grid, needs_opencl2=needs_opencl2)
        self._user_template = template

    @property
    def is_serial(self) -> bool:
        return False  # it may use local memory or any built-in, so it cannot become a plain function

    def blame(self, log: str) -> str | None:
        return self._user_template.blame(log)

    def _rendered(self, opening: str, device: Device, *more: str) -> str:
        pointers = "\n".join(pointer.definition for pointer in self.pointers)
        return f"{self._signature(opening)} {{\n{pointers}\n{self._user_template.render(self.arguments)}\n}}"


def _is_unit(tensor: Tensor) -> bool:
    return tensor.ndim > 0 and (tensor.strides[-1] == 1 or tensor.shape[-1] == 1 or not tensor.size)


def _grid(problem: Custom, tuned: Mapping[str, Any]) -> Shape:
    return checked_sizes(problem.definition.grid({**seen(problem.arguments), **tuned}), "grid", 0, range(1, 4))


def _groups(problem: Custom, device: Device) -> list[dict[str, int]]:
    """The local sizes to try, as options. None depends on the problem's sizes, so a new size builds nothing."""
    if problem.definition.local_size:
        return [{}]
    rank = len(_grid(problem, {name: allowed[0] for name, allowed in problem.definition.tunable.items()}))
    shapes = _CPU_GROUPS if device.is_cpu else _GPU_LINES if rank == 1 else _GPU_PLANES
    fitted = (device.fit_group(*(*shape, 1, 1)[:rank]) for shape in shapes)
    return [dict(zip(LOCAL_AXES, shape, strict=False)) for shape in fitted]
