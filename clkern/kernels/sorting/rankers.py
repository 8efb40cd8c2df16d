"""Ways to sort a span: counting for short rows, insertion and radix sort on a CPU, and bitonic sort on a GPU."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from clkern.device import Device
from clkern.dtypes import INT32, UINT64, index_type
from clkern.kernels.base import GROUP_SIZES, WIDTHS, option
from clkern.kernels.launch import Launch, Param, Pointer, sizes
from clkern.kernels.sorting.ranking import Ranker, Ranking, RankingProblem
from clkern.kernels.stream import Stream
from clkern.layout import ceil_div, next_power_of_two

_MOST_COUNTED = 1024
_COUNTED_FOR_EACH_LANE, _COUNTED_ON_A_GPU = 8, 64  # row lengths past which sorting beats counting
_SORTED_BY_A_CORE, _SCANNED_BY_A_CORE = 1 << 14, 1 << 17  # the fewest elements that repay another core
_LONG_DIGITS_FROM = 2048
_SPARE_ENTRIES = 208
_HELD = (8, 16, 32, 64)
_POWERS = tuple(2**power for power in range(25))


def rankers(ranking: Ranking, device: Device) -> tuple[type[Ranker], ...]:
    """The heuristic's favourite first."""
    if device.is_cpu:
        is_short = ranking.cols <= _COUNTED_FOR_EACH_LANE * device.lanes(ranking.keys.widest)
        if ranking.keep <= _HELD[-1] and ranking.keys.entry_words == 1 and ranking.cols >= max(32, 4 * ranking.keep):
            return Insert, Radix, Count
        return (Count, Radix) if is_short else (Radix, Count)
    return (Count, Bitonic) if ranking.cols <= _COUNTED_ON_A_GPU else (Bitonic, Count)


@dataclass(frozen=True)
class Count(Ranker):
    """An element's rank is the number of those that precede it. The time is quadratic, but all is in registers."""

    name = "count"

    width: int = option(*WIDTHS)
    local_size: int = option(*GROUP_SIZES)

    @classmethod
    def default(cls, problem: RankingProblem, device: Device) -> Count:
        return cls(problem.ranking.widths(device)[0], 1) if device.is_cpu else cls(1, *device.fit_group(128))

    @classmethod
    def candidates(cls, problem: RankingProblem, device: Device) -> Iterable[Count]:
        groups = (1,) if device.is_cpu else (32, 128, 256)
        return cls.default(problem, device).varied(width=problem.ranking.widths(device), local_size=groups)

    def why_not(self, problem: RankingProblem, device: Device) -> str | None:
        if problem.ranking.cols > _MOST_COUNTED:
            return f"it takes rows of up to {_MOST_COUNTED} elements"
        widths = problem.ranking.widths(device)
        return None if self.width in widths else f"width is {self.width}; expected one of {sorted(widths)}"

    def span(self, ranking: Ranking) -> int:
        return ranking.cols

    def sort_spans(
        self, ranking: Ranking, arguments: Mapping[str, Any], params: Iterable[Param], device: Device
    ) -> Launch:
        stream = Stream(self.width, 256 if self.local_size == 1 else 1, self.local_size)
        params = [*params, *sizes(INT32, keep=ranking.keep)]
        return stream.launch((ranking.rows, ranking.cols), "sorting/count", "rank_by_count", arguments, params)


def _cpu_splits(ranking: Ranking, least_span: int, device: Device) -> int:
    splits = min(device.compute_units // max(1, ranking.rows), ranking.cols // least_span)
    return min(next_power_of_two(splits), GROUP_SIZES[-1])


@dataclass(frozen=True)
class Insert(Ranker):
    """One work-item scans a span, and inserts what can still win into a sorted list in its registers."""

    name = "insert"

    held: int = option(*_HELD)
    splits: int = option(*GROUP_SIZES)  # spans per row

    @classmethod
    def default(cls, problem: RankingProblem, device: Device) -> Insert:
        held = next(held for held in _HELD if held >= problem.ranking.keep)
        return cls(held, _cpu_splits(problem.ranking, _SCANNED_BY_A_CORE, device))

    @classmethod
    def candidates(cls, problem: RankingProblem, device: Device) -> Iterable[Insert]:
        return cls.default(problem, device).varied(splits=(1, 2, 4, 16))

    def why_not(self, problem: RankingProblem, device: Device) -> str | None:
        keep = problem.ranking.keep
        return f"held is {self.held}; expected {keep} or more" if self.held < keep else None

    def span(self, ranking: Ranking) -> int:
        return ceil_div(ranking.cols, self.splits)

    def sort_spans(
        self, ranking: Ranking, arguments: Mapping[str, Any], params: Iterable[Param], device: Device
    ) -> Launch:
        span = self.span(ranking)
        splits, item_tasks = ceil_div(ranking.cols, span), max(1, _SORTED_BY_A_CORE // span)
        index = index_type(ranking.rows * splits + item_tasks)
        numbers = sizes(INT32, cols=ranking.cols, keep=ranking.keep, span=span, splits=splits)
        widths = {"lanes": device.lanes(UINT64), "width": device.lanes(ranking.keys.widest)}
        return Launch(
            "sorting/insert",
            f"rank_by_insertion{self.held}",
            {**arguments, **widths, "held": self.held, "index": index.c},
            [*params, *numbers, *sizes(index, tasks=ranking.rows * splits, item_tasks=item_tasks)],
            items=(ceil_div(ranking.rows * splits, item_tasks),),
            local_size=(1,),
        )


@dataclass(frozen=True)
class Radix(Ranker):
    """One work-item sorts a span digit by digit. If little of it is kept, only what can still win is sorted."""

    name = "radix"

    digit_bits: int = option(8, 11)
    splits: int = option(*GROUP_SIZES)  # spans per row

    @classmethod
    def default(cls, problem: RankingProblem, device: Device) -> Radix:
        ranking = problem.ranking
        held = _capacity(ranking.keep, ranking.cols)
        digit_bits = 11 if held >= _LONG_DIGITS_FROM and ranking.keys.bits >= 32 else 8
        return cls(digit_bits, _cpu_splits(ranking, _SORTED_BY_A_CORE, device))

    @classmethod
    def candidates(cls, problem: RankingProblem, device: Device) -> Iterable[Radix]:
        return cls.default(problem, device).varied(digit_bits=(8, 11), splits=(1, 2, 4, 16))

    def span(self, ranking: Ranking) -> int:
        return ceil_div(ranking.cols, self.splits)

    def sort_spans(
        self, ranking: Ranking, arguments: Mapping[str, Any], params: Iterable[Param], device: Device
    ) -> Launch:
        span = self.span(ranking)
        splits, capacity = ceil_div(ranking.cols, span), _capacity(ranking.keep, span)
        workers = worker_count(ranking.rows * splits, device)
        index = index_type(ranking.rows * splits + workers)
        numbers = sizes(INT32, cols=ranking.cols, keep=ranking.keep, span=span, splits=splits, capacity=capacity)
        scratch = Pointer("scratch", ranking.entries("held", workers * 2 * capacity), writes=True)
        return Launch(
            "sorting/radix",
            f"rank_by_radix{self.digit_bits}",
            {**arguments, "digit_bits": self.digit_bits, "width": device.lanes(ranking.keys.widest), "index": index.c},
            [*params, scratch, *numbers, *sizes(index, tasks=ranking.rows * splits, workers=workers)],
            items=(workers,),
            local_size=(1,),
            private_bytes=counter_bytes(ranking, self.digit_bits),
        )


def worker_count(tasks: int, device: Device) -> int:
    """Work-items that take `tasks` in turn, so that their scratch memory is reused and stays in the caches."""
    return min(tasks, 4 * device.compute_units)


def counter_bytes(ranking: Ranking, digit_bits: int) -> int:
    return ceil_div(ranking.keys.bits, digit_bits) * 4 << digit_bits


def _capacity(keep: int, span: int) -> int:
    return min(span, 3 * keep + _SPARE_ENTRIES)


@dataclass(frozen=True)
class Bitonic(Ranker):
    """A group sorts a block in local memory. If under half of one is kept, later blocks add only what can still win."""

    name = "bitonic"

    block: int = option(*_POWERS[3:14])
    blocks: int = option(*_POWERS)  # blocks per span, where under half a block is kept
    local_size: int = option(*GROUP_SIZES)

    @classmethod
    def default(cls, problem: RankingProblem, device: Device) -> Bitonic:
        ranking = problem.ranking
        room = device.local_bytes // (16 * ranking.keys.entry_words)  # entries in half the local memory
        wanted = min(room, next_power_of_two(ranking.cols), 512 if ranking.keep <= 128 else 2048)
        block = max(size for size in _POWERS[3:] if size == 8 or size <= wanted)
        splits = ceil_div(2 * device.compute_units, max(1, ranking.rows))
        blocks = min(_POWERS[-1], max(4, next_power_of_two(ceil_div(ranking.cols, splits * block))))
        return cls(block, blocks, *device.fit_group(min(256, block // 2)))

    @classmethod
    def candidates(cls, problem: RankingProblem, device: Device) -> Iterable[Bitonic]:
        default = cls.default(problem, device)
        yield from default.varied(block=(32, 256, 1024, 4096), local_size=(32, 128, 256))
        yield from default.varied(blocks=(1, 4, 16, 256))

    def span(self, ranking: Ranking) -> int:
        return min(ranking.cols, self.block * (self.blocks if 2 * ranking.keep <= self.block else 1))

    def sort_spans(
        self, ranking: Ranking, arguments: Mapping[str, Any], params: Iterable[Param], device: Device
    ) -> Launch:
        span = self.span(ranking)
        splits = ceil_div(ranking.cols, span)
        return Launch(
            "sorting/bitonic",
            f"rank_by_bitonic{self.block}",
            {**arguments, "block": self.block, "selects": bool(span > self.block)},
            [*params, *sizes(INT32, cols=ranking.cols, keep=ranking.keep, span=span, splits=splits)],
            items=(ranking.rows * splits * self.local_size,),
            local_size=(self.local_size,),
            local_bytes=8 * ranking.keys.entry_words * (self.block + 1),
        )
