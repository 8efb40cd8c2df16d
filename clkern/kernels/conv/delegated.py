"""Lets a problem that is lowered as another use the other's schedules, under the same names and options."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from clkern.device import Device
from clkern.kernels.base import Problem, Schedule, ScheduleKind, Wrapper
from clkern.kernels.launch import Launch


class DelegatingProblem(Problem):
    @property
    @abstractmethod
    def delegate(self) -> Problem:
        """The problem that it is lowered as, such as a convolution's GEMM. Configs are chosen for that one."""

    def lower(self, schedule: Schedule[Any], device: Device) -> list[Launch]:
        """The launches, under one of the delegate's own schedules."""
        return schedule.lower(self.delegate, device)

    def schedules(self, device: Device) -> Sequence[ScheduleKind]:
        return [Delegated(kind) for kind in self.delegate.schedules(device)]

    @property
    def sizes(self) -> Mapping[str, int]:
        return self.delegate.sizes

    def precision(self, schedule: Schedule[Any]) -> dict[str, Any]:
        return self.delegate.precision(schedule)


@dataclass(frozen=True)
class Delegated(Wrapper[DelegatingProblem]):
    def default(self, problem: DelegatingProblem, device: Device) -> Delegated:  # type: ignore[override]
        return replace(self, inner=self.inner.default(problem.delegate, device))

    def candidates(self, problem: DelegatingProblem, device: Device) -> Iterable[Delegated]:  # type: ignore[override]
        return (replace(self, inner=inner) for inner in self.inner.candidates(problem.delegate, device))

    def why_not(self, problem: DelegatingProblem, device: Device) -> str | None:
        return self.inner.why_not(problem.delegate, device)  # type: ignore[no-any-return]

    def lower(self, problem: DelegatingProblem, device: Device) -> list[Launch]:
        return problem.lower(self.inner, device)
