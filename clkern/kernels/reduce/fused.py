"""What the fused schedules share. Their teams, the items that share an output, are one item, a sub-group or more."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import TypeVar

from clkern.device import Device
from clkern.kernels.base import GROUP_SIZES, WIDTHS, Schedule, option
from clkern.kernels.launch import Launch
from clkern.kernels.occupancy import groups_wanted
from clkern.kernels.reduce.direction import (
    deferred_axes,
    first_pass_across,
    is_adjacent,
    natural_width,
    prefers_across,
)
from clkern.kernels.reduce.lowering import one_launch
from clkern.kernels.reduce.nest import LoopNest
from clkern.kernels.reduce.passes import in_passes
from clkern.kernels.reduce.problem import Chain
from clkern.kernels.reduce.reduction import Reduction
from clkern.layout import ceil_div, next_power_of_two

F = TypeVar("F", bound="Fused")

_MAX_BATCHES = 2**24  # batches per split; a float32 count would stop growing past this
_GPU_MIN_STEPS = 16  # vectors for each member of a team
_GPU_GROUPS_PER_UNIT = 8
_GPU_UNITS_TO_REPAY_A_PASS = 4


@dataclass(frozen=True)
class Fused(Schedule[Chain]):
    """Reads, reduces and writes in one kernel, unless the reduction is split, as in split-K. A second pass then merges.

    The numbers are those of the problem's main reduction. Any others in its chain take the heuristic's.
    """

    vectors: str = option("along", "across")
    width: int = option(*WIDTHS)
    unroll: int = option(1, 2, 4, 8, 16)  # vectors that are reduced in registers before they meet the running state
    splits: int = option(*(2**power for power in range(13)))
    local_size: int = option(*GROUP_SIZES)

    @classmethod
    @abstractmethod
    def suited(cls: type[F], reduction: Reduction, device: Device, across: bool) -> F:
        """The heuristic's numbers for one direction."""

    @property
    @abstractmethod
    def team_size(self) -> int:
        """The work-items that share an output, or 0 if the compiler decides."""

    @classmethod
    def default(cls: type[F], problem: Chain, device: Device) -> F:
        return cls.suited(problem.main, device, prefers_across(problem.main, device))

    def lower(self, problem: Chain, device: Device) -> list[Launch]:
        launches = []
        for step in problem.steps:
            if step is problem.main:
                launches += self.launches(problem, problem.main, problem.label, device)
            else:
                launches += problem.untuned(step, problem.label, device)
        return launches

    def launches(self, problem: Chain, reduction: Reduction, name: str, device: Device) -> list[Launch]:
        across = self.vectors == "across"
        deferred = deferred_axes(reduction) if across else []
        size = reduction.size // reduction.extent(deferred)
        stride = self.unroll * max(1, self.team_size) * (1 if across else self.width)
        split_size = stride * min(ceil_div(size, self.splits * stride), _MAX_BATCHES)
        if reduction.resumes or not (deferred or split_size < size):
            return [self._launch(reduction, name, device, None)]
        first, second, sweep = in_passes(reduction, ceil_div(size, split_size), deferred)
        return [
            self._launch(first, f"{name}_splits", device, split_size),
            *problem.untuned(second, f"{name}_merge", device),
            *([self._launch(sweep, f"{name}_sweep", device, split_size)] if sweep else []),
        ]

    def _launch(self, reduction: Reduction, name: str, device: Device, split_size: int | None) -> Launch:
        nest = LoopNest(
            team=self.name,
            team_size=self.team_size,
            vectors=self.vectors,
            width=self.width,
            unroll=1 if reduction.resumes else self.unroll,
            strip=getattr(self, "strip", 1) if self.vectors == "across" else 1,
            prefetch=getattr(self, "prefetch", 0),
            is_split=split_size is not None,
            batches_rest=device.is_cpu and self.team_size == 1,
        )
        return one_launch(reduction, name, device, nest, self.local_size, split_size)

    def _other_splits(self) -> list[int]:
        return list(dict.fromkeys([self.splits, 1, min(4 * self.splits, 4096)]))


def suited_width(reduction: Reduction, device: Device, axes: list[int]) -> int:
    if not device.is_cpu and not is_adjacent(reduction, axes):
        return 1
    return min(natural_width(reduction, device), next_power_of_two(reduction.extent(axes)))


def candidate_widths(problem: Chain, device: Device) -> list[int]:
    natural = natural_width(problem.main, device)
    return [width for width in WIDTHS if width <= natural]


def legal_splits(wanted: int) -> int:
    return min(4096, next_power_of_two(wanted))


def gpu_splits(reduction: Reduction, device: Device, across: bool, width: int, team: int, local_size: int) -> int:
    """Enough splits to give every compute unit several work-groups, as long as each member keeps some work."""
    first = first_pass_across(reduction) if across else reduction
    blocks, steps = (first.outputs // width, first.size) if across else (first.outputs, first.size // width)
    groups = max(1, blocks * team // local_size)
    wanted = min(_GPU_GROUPS_PER_UNIT * device.compute_units // groups, steps // (team * _GPU_MIN_STEPS))
    filling = groups_wanted(device, reduction.size * reduction.outputs)
    needed = min(ceil_div(filling, groups), steps // team) if filling >= _GPU_UNITS_TO_REPAY_A_PASS else 1
    return legal_splits(max(needed, wanted if wanted >= 4 else 1))
