"""Lets a problem that is lowered as other problems have their schedules, under the same names and options."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import cache
from typing import Any, ClassVar, TypeVar

from clkern.device import Device
from clkern.kernels.base import Problem, Schedule
from clkern.kernels.launch import Launch

S = TypeVar("S", bound=Schedule[Any])


class Borrower(Problem):
    @property
    @abstractmethod
    def lender(self) -> Problem:
        """The problem that a borrowed schedule's numbers are chosen for."""

    @abstractmethod
    def lower(self, schedule: Schedule[Any], device: Device) -> list[Launch]:
        """The launches, under one of the lender's own schedules."""


class _Borrowed(Schedule[Borrower]):
    original: ClassVar[type[Schedule[Any]]]

    @classmethod
    def default(cls, problem: Borrower, device: Device) -> _Borrowed:
        return _recast(cls.original.default(problem.lender, device), cls)

    @classmethod
    def candidates(cls, problem: Borrower, device: Device) -> Iterable[_Borrowed]:
        return (_recast(schedule, cls) for schedule in cls.original.candidates(problem.lender, device))

    def why_not(self, problem: Borrower, device: Device) -> str | None:
        return _recast(self, self.original).why_not(problem.lender, device)

    def lower(self, problem: Borrower, device: Device) -> list[Launch]:
        return problem.lower(_recast(self, self.original), device)


@cache
def borrowed(kind: type[Schedule[Any]]) -> type[Schedule[Any]]:
    """A subclass of `kind` that takes a Borrower, and may be borrowed in its turn."""
    bases = (kind,) if issubclass(kind, _Borrowed) else (_Borrowed, kind)
    borrower = type(kind.__name__, bases, {"original": kind})
    return dataclass(frozen=True)(borrower)  # else it would have the fields of its first base, which has none


def _recast(schedule: Schedule[Any], kind: type[S]) -> S:
    return kind(**{entry.name: getattr(schedule, entry.name) for entry in fields(schedule)})
