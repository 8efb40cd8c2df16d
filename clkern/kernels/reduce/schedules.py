"""The schedules of a reduction. They differ in who shares an output: nobody, a sub-group or a work-group."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from clkern.device import Device
from clkern.kernels.base import GROUP_SIZES, WIDTHS, Schedule, option
from clkern.kernels.elementwise import Elementwise
from clkern.kernels.launch import Launch
from clkern.kernels.reduce import direction, passes, tiling
from clkern.kernels.reduce.reduction import Reduction, Step
from clkern.layout import ceil_div, next_power_of_two

if TYPE_CHECKING:
    from clkern.kernels.reduce.problem import Reductions

F = TypeVar("F", bound="Fused")

_MAX_BATCHES = 2**24  # in one part; a float32 count would stop growing past this
_CPU_MIN_SPLIT = 1 << 18  # fewer elements than this take less time than another launch
_CPU_MIN_PART = 1 << 15
_CPU_CACHED_PART = 1 << 16
_CPU_STRIP_BYTES = 32 << 10  # of states, which should stay in the first cache
_LONGEST_TURNED_ROW = 256
_GPU_MIN_STEPS = 16  # vectors for each member of a team
_GPU_GROUPS_PER_UNIT = 8


@dataclass(frozen=True)
class Fused(Schedule["Reductions"]):
    """Reads, reduces and writes in one kernel, unless the reduced elements are split. Then a second pass merges them.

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
    def members(self) -> int:
        """The work-items that share an output, or 0 if the compiler decides."""

    @classmethod
    def default(cls: type[F], problem: Reductions, device: Device) -> F:
        return cls.suited(problem.main, device, direction.prefers_across(problem.main, device))

    def lower(self, problem: Reductions, device: Device) -> list[Launch]:
        launches = []
        for step in problem.steps:
            is_main = step is problem.main
            launches += self.launches(problem.main, problem.label, device) if is_main else _alone(step, problem, device)
        return launches

    def launches(self, reduction: Reduction, name: str, device: Device) -> list[Launch]:
        across = self.vectors == "across"
        deferred = direction.deferred_axes(reduction) if across else []
        size = reduction.size // reduction.extent(deferred)
        stride = self.unroll * max(1, self.members) * (1 if across else self.width)
        part_size = stride * min(ceil_div(size, self.splits * stride), _MAX_BATCHES)
        if reduction.resumes or not (deferred or part_size < size):
            return [self._launch(reduction, name, device, None)]
        first, second, sweep = passes.in_passes(reduction, ceil_div(size, part_size), deferred)
        return [
            self._launch(first, f"{name}_parts", device, part_size),
            *best_for(second, device).launches(second, f"{name}_merge", device),
            *([self._launch(sweep, f"{name}_sweep", device, part_size)] if sweep else []),
        ]

    def _launch(self, reduction: Reduction, name: str, device: Device, part_size: int | None) -> Launch:
        return tiling.launch(
            reduction,
            name,
            device,
            team=self.name,
            members=self.members,
            vectors=self.vectors,
            width=self.width,
            unroll=self.unroll,
            strip=getattr(self, "strip", 1) if self.vectors == "across" else 1,
            prefetch=getattr(self, "prefetch", 0),
            local_size=self.local_size,
            part_size=part_size,
        )

    def _other_splits(self) -> list[int]:
        return list(dict.fromkeys([self.splits, 1, min(4 * self.splits, 4096)]))


@dataclass(frozen=True)
class Item(Fused):
    name = "item"

    vectors: str = option("along", "across", "turned")
    strip: int = option(1, 8, 32, 128, 512)  # vectors side by side, when they go across
    prefetch: int = option(0, 512, 1024, 2048, 4096)  # bytes ahead of the reads; across, any but 0 is one batch

    @property
    def members(self) -> int:
        return 1

    @classmethod
    def suited(cls, reduction: Reduction, device: Device, across: bool) -> Item:
        axes = direction.vector_axes(reduction, across)
        width, vectors = _width(reduction, device, axes), "across" if across else "along"
        if not device.is_cpu:
            (local_size,) = device.fit_group(64)
            return cls(
                vectors, width, 4, _gpu_splits(reduction, device, across, width, 1, local_size), local_size, 1, 0
            )
        if reduction.sweep.sinks and not across:  # a weight for each channel may cut the sweep into short runs
            run = reduction.extent(reduction.last_run(reduction.reduced, reduction.sweep)[1])
            width = min(width, max(4, next_power_of_two(run)))
        adjacent = direction.is_adjacent(reduction, axes)
        long_strip = 512 if 512 * sum(r.state_bytes(width) for r in reduction.reducers) <= _CPU_STRIP_BYTES else 128
        strip = 1 if not across else long_strip if adjacent else 8
        first = direction.first_pass_across(reduction) if across else reduction
        unroll = 16 if reduction.reducers[0].is_positional and not across else 8  # their merge is the dearest
        cols = reduction.extent(axes) if across else 1
        tiles = first.outputs // max(1, cols) * ceil_div(cols, strip * width)
        elements, splits = reduction.size * reduction.outputs, 1
        if elements >= _CPU_MIN_SPLIT and tiles < 2 * device.compute_units:
            splits = min(ceil_div(4 * device.compute_units, tiles), elements // tiles // _CPU_MIN_PART)
        if elements >= _CPU_MIN_SPLIT and not (across or adjacent) and reduction.outputs < 64:
            splits = max(splits, elements // _CPU_CACHED_PART)  # the rows interleave, so they share a part's lines
        return cls(vectors, width, unroll, _splits(splits), 1, strip, 2048 * (adjacent or not across))

    @classmethod
    def default(cls, problem: Reductions, device: Device) -> Item:
        if direction.prefers_turned(problem.main, device):
            return cls._turned(problem.main, device)
        return super().default(problem, device)

    @classmethod
    def candidates(cls, problem: Reductions, device: Device) -> Iterable[Item]:
        if device.is_cpu and problem.main.size <= _LONGEST_TURNED_ROW:
            yield cls._turned(problem.main, device)
        for across in (False, True):
            base = cls.suited(problem.main, device, across)
            yield from base.varied(splits=base._other_splits(), unroll=(base.unroll, 4, 8, 16))
            yield from base.varied(width=_widths(problem, device))
            if not device.is_cpu:
                yield from base.varied(local_size=(32, 128, 256))
            elif across:
                yield from base.varied(strip=(1, 8, 32, 128, 512), splits=base._other_splits())
            else:
                yield from base.varied(prefetch=(0, 1024, 4096))

    def why_not(self, problem: Reductions, device: Device) -> str | None:
        if self.vectors == "turned" and (self.splits > 1 or problem.main.size > _LONGEST_TURNED_ROW):
            return f"vectors is 'turned', which needs splits of 1 and rows of at most {_LONGEST_TURNED_ROW} elements"
        return None

    @classmethod
    def _turned(cls, reduction: Reduction, device: Device) -> Item:
        return cls("turned", direction.natural_width(reduction, device), 1, 1, 1, 1, 2048)


@dataclass(frozen=True)
class Group(Fused):
    name = "group"

    team: int = option(*GROUP_SIZES)  # items that share an output; a work-group holds one team or several

    @property
    def members(self) -> int:
        return self.team

    @classmethod
    def suited(cls, reduction: Reduction, device: Device, across: bool) -> Group:
        axes = direction.vector_axes(reduction, across)
        width = _width(reduction, device, axes)
        (local_size,) = device.fit_group(16 if device.is_cpu else 256)
        if across:
            abreast = min(16, next_power_of_two(ceil_div(reduction.extent(axes), width)))
            team = min(max(1, local_size // abreast), _team(direction.first_pass_across(reduction).size))
        else:
            team = min(local_size, _team(ceil_div(reduction.size, width)))
        splits = _gpu_splits(reduction, device, across, width, team, local_size)
        return cls("across" if across else "along", width, 4, splits, local_size, team)

    @classmethod
    def candidates(cls, problem: Reductions, device: Device) -> Iterable[Group]:
        for across in (False, True):
            base = cls.suited(problem.main, device, across)
            yield from base.varied(splits=base._other_splits())
            if not device.is_cpu:
                yield from base.varied(width=_widths(problem, device), unroll=(2, 4, 8))
                yield from base.varied(local_size=(64, 128, 256, 512), team=(4, 16, 32, 64, 128, 256, 512))

    def why_not(self, problem: Reductions, device: Device) -> str | None:
        if self.team > self.local_size:
            return f"team is {self.team}; expected at most local_size, {self.local_size}"
        return None


@dataclass(frozen=True)
class SubGroup(Fused):
    name = "sub_group"

    vectors: str = option("along")

    @property
    def members(self) -> int:
        return 0

    @classmethod
    def suited(cls, reduction: Reduction, device: Device, across: bool) -> SubGroup:
        width = _width(reduction, device, direction.vector_axes(reduction, across=False))
        (local_size,) = device.fit_group(16 if device.is_cpu else 128)
        return cls("along", width, 4, _gpu_splits(reduction, device, False, width, 32, local_size), local_size)

    @classmethod
    def candidates(cls, problem: Reductions, device: Device) -> Iterable[SubGroup]:
        base = cls.default(problem, device)
        yield from base.varied(splits=base._other_splits())
        yield from base.varied(width=_widths(problem, device), local_size=(32, 64, 128, 256))


@dataclass(frozen=True)
class Unfused(Schedule["Reductions"]):
    """Every expression in a launch of its own. It is slow and needs workspace, but its kernels are the smallest."""

    name = "unfused"

    @classmethod
    def default(cls, problem: Reductions, device: Device) -> Unfused:
        return cls()

    @classmethod
    def candidates(cls, problem: Reductions, device: Device) -> Iterable[Unfused]:
        return ()

    def lower(self, problem: Reductions, device: Device) -> list[Launch]:
        steps = (part for s in problem.steps for part in (passes.unfused(s) if isinstance(s, Reduction) else [s]))
        return [launch for step in steps for launch in _alone(step, problem, device)]


def fused_schedules(reduction: Reduction, device: Device) -> Sequence[type[Fused]]:
    """The heuristic's favourite first."""
    sub_group = [SubGroup] if device.sub_group_extension else []
    alone = device.is_cpu or Group.suited(reduction, device, direction.prefers_across(reduction, device)).team == 1
    return (Item, Group, *sub_group) if alone else (Group, Item, *sub_group)


def best_for(reduction: Reduction, device: Device) -> Fused:
    across = direction.prefers_across(reduction, device)
    favourite = fused_schedules(reduction, device)[0].suited(reduction, device, across)
    fits = not any(launch.why_not(device) for launch in favourite.launches(reduction, "", device))
    return favourite if fits else Item.suited(reduction, device, across)


def _alone(step: Step, problem: Reductions, device: Device) -> list[Launch]:
    """The launches of one step under the heuristic's config."""
    if isinstance(step, Reduction):
        return best_for(step, device).launches(step, problem.label, device)
    return Elementwise(problem.op, (step,)).untuned(device)


def _width(reduction: Reduction, device: Device, axes: list[int]) -> int:
    if not device.is_cpu and not direction.is_adjacent(reduction, axes):
        return 1
    return min(direction.natural_width(reduction, device), next_power_of_two(reduction.extent(axes)))


def _widths(problem: Reductions, device: Device) -> list[int]:
    natural = direction.natural_width(problem.main, device)
    return [width for width in WIDTHS if width <= natural]


def _team(steps: int) -> int:
    return next_power_of_two(ceil_div(steps, 4))


def _splits(wanted: int) -> int:
    return min(4096, next_power_of_two(wanted))


def _gpu_splits(reduction: Reduction, device: Device, across: bool, width: int, team: int, local_size: int) -> int:
    """Enough parts to give every compute unit several work-groups, as long as each member keeps some work."""
    first = direction.first_pass_across(reduction) if across else reduction
    tiles, steps = (first.outputs // width, first.size) if across else (first.outputs, first.size // width)
    groups = max(1, tiles * team // local_size)
    wanted = min(_GPU_GROUPS_PER_UNIT * device.compute_units // groups, steps // (team * _GPU_MIN_STEPS))
    return _splits(wanted) if wanted >= 4 else 1
