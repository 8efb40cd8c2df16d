"""What every op family provides: a Problem says what to compute, and a Schedule says how."""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from typing import Any, ClassVar, Generic, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from clkern.device import Device
from clkern.dtypes import BOOL, FLOAT32, ScalarType
from clkern.errors import InvalidProblemError
from clkern.kernels.launch import Launch
from clkern.layout import Tensor
from clkern.symbolic import concrete

Config = dict[str, Any]
P = TypeVar("P", bound="Problem")
S = TypeVar("S", bound="Schedule[Any]")
ScheduleKind: TypeAlias = "type[Schedule[Any]] | Wrapper[Any]"  # has a `name`, a `default` and `candidates`

# From this many tokens on (prefill), a CPU's tile ignores their count, so that prompts of any length share a kernel.
MANY_TOKENS = 16
WIDTHS = (1, 2, 4, 8, 16)
GROUP_SIZES = tuple(2**power for power in range(11))


def option(*allowed: object, default: Any = MISSING) -> Any:
    """Declares a tunable field of a Schedule, and the values that a config may give it."""
    return field(default=default, metadata={"allowed": allowed})


@dataclass(frozen=True)
class Schedule(ABC, Generic[P]):
    """Subclasses are frozen dataclasses whose fields are `option`s. An instance is one config."""

    name: ClassVar[str]
    most_candidates: ClassVar[int] = 96

    @classmethod
    @abstractmethod
    def default(cls: type[S], problem: Any, device: Device) -> S:
        """The heuristic's config for this schedule."""

    @classmethod
    @abstractmethod
    def candidates(cls: type[S], problem: Any, device: Device) -> Iterable[S]:
        """Configs worth timing. Those that cannot run are dropped later."""

    def why_not(self, problem: P, device: Device) -> str | None:
        """Why this config cannot compute `problem`. Device limits are checked from the launches."""
        return None

    @abstractmethod
    def lower(self, problem: P, device: Device) -> list[Launch]:
        """The launches that compute `problem`, in order."""

    @property
    def options(self) -> list[tuple[str, Any, tuple[Any, ...]]]:
        """The name, the value and the allowed values of each option."""
        return [(f.name, getattr(self, f.name), f.metadata["allowed"]) for f in fields(self) if f.metadata]

    @property
    def config(self) -> Config:
        return {"schedule": self.name, **{name: value for name, value, _ in self.options}}

    def with_options(self: S, **values: Any) -> S:
        return replace(self, **values)

    def varied(self: S, **choices: Iterable[Any]) -> Iterator[S]:
        """This config with every combination of `choices`."""
        for values in itertools.product(*choices.values()):
            yield self.with_options(**dict(zip(choices, values, strict=True)))


@dataclass(frozen=True)
class Wrapper(Schedule[P]):
    """A schedule that runs another. Its config is flat: the options of `inner`, and then its own.

    A problem lists a wrapper around a schedule's class. `default` and `candidates` return wrappers around configs.
    """

    inner: Any

    @property
    def name(self) -> str:  # type: ignore[override]
        return str(self.inner.name)

    @property
    def options(self) -> list[tuple[str, Any, tuple[Any, ...]]]:
        return [*self.inner.options, *super().options]

    def with_options(self, **values: Any) -> Any:
        own = {name: values.pop(name) for name, _, _ in super().options if name in values}
        return replace(self, inner=self.inner.with_options(**values), **own)


class Problem(ABC):
    """Subclasses are frozen dataclasses: equal problems lower to the same launches."""

    family: ClassVar[str]
    version: ClassVar[int] = 1  # raise it when old tuning records no longer say what is fast
    arithmetic: ScalarType = FLOAT32  # float16 where a schedule may multiply in half

    @abstractmethod
    def schedules(self, device: Device) -> Sequence[ScheduleKind]:
        """The schedules that apply, the heuristic's favourite first."""

    @property
    @abstractmethod
    def kind(self) -> Mapping[str, str | int | bool]:
        """What a tuning record must match exactly: types, layout class, regime."""

    @property
    @abstractmethod
    def sizes(self) -> Mapping[str, int]:
        """The sizes that a tuning record must match only roughly."""

    @property
    @abstractmethod
    def accumulator(self) -> ScalarType:
        """The type that the arithmetic is done in."""

    def gains_from_half(self, device: Device) -> bool:
        """Whether `in_half` may be faster on `device`."""
        return bool(device.half_arithmetic)

    def in_half(self) -> Problem:
        """This problem for a caller who allows half arithmetic, on a device where that is faster."""
        return self

    @property
    def cold_inputs(self) -> Collection[str]:
        """The arguments, such as weights, that the tuner keeps out of the caches: a model has a set for each layer."""
        return ()

    @property
    def flops(self) -> int:
        """Its multiplications and additions, or 0 for an op that is always bound by memory."""
        return 0

    def bytes_touched(self, tensor: Tensor) -> int:
        """The bytes of `tensor` that it must read or write."""
        return tensor.type.size * math.prod(size for size, stride in tensor.dims if stride or not size)

    def off_tile(self) -> Problem | None:
        """A problem on the same tensors whose sizes are not tile multiples, for the tuner's second check."""
        return None

    def reference(self, device: Device) -> Schedule[Any] | None:
        """The config that the tuner checks the others against, if not the heuristic's."""
        return None

    def sample(self, tensor: Tensor, count: int, rng: np.random.Generator) -> NDArray[Any]:
        """`count` elements for the tuner to fill an input with. A coarse grid keeps most sums exact."""
        if tensor.type.is_float:
            steps = rng.integers(-8, 9, count, dtype=np.int8)
            return (steps * np.float32(0.125)).astype(tensor.type.dtype)
        low, high = (0, 2) if tensor.type is BOOL else (-8 * (tensor.type.kind == "i"), 9)
        return rng.integers(low, high, count, dtype=np.int8).astype(tensor.type.dtype)

    def precision(self, schedule: Schedule[Any]) -> dict[str, Any]:
        return {"accumulator": self.accumulator.name, "deterministic": True}


def why_not(problem: Problem, schedule: Schedule[Any], device: Device) -> str | None:
    """Why `schedule` cannot compute `problem` on `device`, or None if it can."""
    for name, value, allowed in schedule.options:
        if type(value := concrete(value)) is not type(allowed[0]) or value not in allowed:
            return f"{name} is {value!r}; expected one of {', '.join(map(repr, allowed))}"
    if reason := schedule.why_not(problem, device):
        return reason
    return next(filter(None, (launch.why_not(device) for launch in schedule.lower(problem, device))), None)


def schedule_from(config: object, problem: Problem, device: Device) -> Schedule[Any]:
    """The schedule that a config names. Options that it leaves out are the heuristic's."""
    known = {schedule.name: schedule for schedule in problem.schedules(device)}
    name = config.get("schedule") if isinstance(config, Mapping) else None
    if not isinstance(config, Mapping) or not isinstance(name, str) or name not in known:
        raise InvalidProblemError(f"config is {config!r}; expected a dict whose 'schedule' is in {list(known)}")
    default = known[name].default(problem, device)
    if unknown := [key for key in config if key not in default.config]:
        raise InvalidProblemError(f"config has the key {unknown[0]!r}; {name!r} takes {list(default.config)}")
    schedule = default.with_options(**{key: value for key, value in config.items() if key != "schedule"})
    if reason := why_not(problem, schedule, device):
        raise InvalidProblemError(f"config {dict(config)!r} cannot work here: {reason}")
    return schedule


def heuristics(problem: Problem, device: Device) -> Iterator[Schedule[Any]]:
    """Legal configs in the order that the heuristic prefers them: the defaults, then the last resorts."""
    kinds = problem.schedules(device)
    defaults = (kind.default(problem, device) for kind in kinds)
    others = (schedule for kind in kinds for schedule in kind.candidates(problem, device))
    return (s for s in itertools.chain(defaults, others) if why_not(problem, s, device) is None)


def candidates(problem: Problem, device: Device) -> list[Schedule[Any]]:
    """The tuner's search space: legal configs of every schedule, each schedule's default first."""
    found: list[Schedule[Any]] = []
    for kind in problem.schedules(device):
        own = dict.fromkeys([kind.default(problem, device), *kind.candidates(problem, device)])
        legal = (schedule for schedule in own if why_not(problem, schedule, device) is None)
        found += itertools.islice(legal, kind.most_candidates)
    return found
