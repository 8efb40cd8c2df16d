"""Running sums (an inclusive scan).

A line may be split: a first launch then sums each split, and the second starts from those sums.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from clkern.device import Device
from clkern.dtypes import ScalarType, index_type
from clkern.kernels.base import GROUP_SIZES, WIDTHS, Problem, Schedule, option
from clkern.kernels.fusion import Formula
from clkern.kernels.launch import Launch, Pointer, sizes, workspace
from clkern.kernels.occupancy import spread_group
from clkern.kernels.view import View
from clkern.layout import Tensor, ceil_div, last_run, memory_order, next_power_of_two, round_up

_CPU_ELEMENTS_PER_ITEM = 16384
_CPU_ELEMENTS_PER_SPLIT = 1 << 17
_GPU_ITEMS_PER_UNIT = 1024
_SHORT_LINE = 32


@dataclass(frozen=True)
class Cumsum(Problem):
    family = "cumsum"

    x: Tensor
    axis: int
    sums: ScalarType
    epilogue: Formula

    @cached_property
    def axes(self) -> dict[str, Sequence[int]]:
        """A line runs along `step`. Columns are the fastest run of the other axes."""
        others = memory_order(self.x, (axis for axis in range(self.x.ndim) if axis != self.axis))
        row, col = last_run([self.x, *self.epilogue.tensors], others)
        return {"row": row, "col": col, "step": [self.axis]}

    @cached_property
    def sizes(self) -> Mapping[str, int]:
        rows, cols, steps = map(self.x.extent, self.axes.values())
        return {"rows": rows, "cols": cols, "steps": steps}

    @property
    def lines_are_adjacent(self) -> bool:
        """Whether two lines lie closer together than two steps of one."""
        col, strides = self.axes["col"], self.x.strides
        return bool(col and (self.sizes["steps"] == 1 or 0 < abs(strides[col[-1]]) < abs(strides[self.axis])))

    def schedules(self, device: Device) -> Sequence[type[Schedule[Any]]]:
        is_short = self.sizes["steps"] <= _SHORT_LINE and not device.is_cpu
        return (Across, Along) if self.lines_are_adjacent or is_short else (Along, Across)

    @property
    def kind(self) -> Mapping[str, str | int | bool]:
        return {
            "reads": self.x.type.name,
            "writes": self.epilogue.sinks[0].type.name,
            "across": self.lines_are_adjacent,
        }

    @property
    def accumulator(self) -> ScalarType:
        return self.sums


@dataclass(frozen=True)
class Scan(Schedule[Cumsum]):
    width: int = option(*WIDTHS)
    vectors: int = option(1, 2, 4, 16, 64, 256)  # vectors per work-item and step
    splits: int = option(*GROUP_SIZES)
    local_size: int = option(*GROUP_SIZES)

    @abstractmethod
    def span(self, problem: Cumsum) -> int:
        """The steps in a split."""

    @abstractmethod
    def grid(self, problem: Cumsum, splits: int) -> tuple[dict[str, Sequence[int]], dict[str, int], int]:
        """The kernel's axes, its sizes and the number of work-items."""

    @abstractmethod
    def memory(self, problem: Cumsum) -> dict[str, Any]:
        """The local and private bytes of a launch."""

    def why_not(self, problem: Cumsum, device: Device) -> str | None:
        lanes = device.lanes(problem.sums)
        return f"width is {self.width}; expected {lanes} at most" if self.width > lanes else None

    def lower(self, problem: Cumsum, device: Device) -> list[Launch]:
        if problem.x.size == 0:
            return []
        rows, cols, steps = problem.sizes.values()
        span = self.span(problem)
        splits = ceil_div(steps, span)
        totals = workspace("totals", problem.sums, rows * splits * cols) if splits > 1 else None

        def launch(is_final: bool) -> Launch:
            walked = splits if is_final else splits - 1  # nothing starts from the last split's sum
            axes, numbers, items = self.grid(problem, walked)
            x, epilogue = View.of(problem.x, **axes), problem.epilogue.along(**axes)
            index = index_type(problem.x.size + self.local_size * _CPU_ELEMENTS_PER_ITEM + span, items)
            arguments = {
                "x": x.accessor,
                "epilogue": epilogue.code if is_final else None,
                "index": index.c,
                "v": problem.sums.vector(self.width),
                "vectors": self.vectors,
                "is_split": bool(totals),
            }
            params = [*x.params(), *sizes(index, **numbers, steps=steps, span=span, splits=splits, walked=walked)]
            params += epilogue.params() if is_final else []
            params += [Pointer("totals", totals, writes=not is_final)] if totals else []
            return Launch(
                f"cumsum/{self.name}",
                f"{'cumsum' if is_final else 'split_sums'}_{problem.x.type.tag}_{self.name}{self.width}",
                arguments,
                params,
                items=(items,),
                local_size=(self.local_size,),
                **self.memory(problem),
            )

        return [launch(False), launch(True)] if totals else [launch(True)]


def _splits(wanted: int, most: int) -> int:
    return int(max(splits for splits in GROUP_SIZES if splits == 1 or splits <= min(wanted, most)))


def _cpu_splits(problem: Cumsum, items: int, device: Device) -> int:
    return _splits(device.compute_units // max(1, items), problem.x.size // _CPU_ELEMENTS_PER_SPLIT)


@dataclass(frozen=True)
class Along(Scan):
    """Vectors lie along the line. A work-group scans it, and its items pass their sums through local memory."""

    name = "along"

    @classmethod
    def default(cls, problem: Cumsum, device: Device) -> Along:
        rows, cols, steps = problem.sizes.values()
        width = min(device.lanes(problem.sums), next_power_of_two(steps))
        if device.is_cpu:
            return cls(width, 4 if steps >= 4 * width else 1, _cpu_splits(problem, rows * cols, device), 1)
        group = device.fit_group(min(256, max(32, next_power_of_two(steps) // width)))[0]
        wanted = device.compute_units * _GPU_ITEMS_PER_UNIT // max(1, rows * cols * group)
        return cls(width, 1, _splits(wanted, steps // (4 * width * group)), group)

    @classmethod
    def candidates(cls, problem: Cumsum, device: Device) -> Iterable[Along]:
        default = cls.default(problem, device)
        if device.is_cpu:
            return default.varied(vectors=(1, 4), splits=(1, 2, 8))
        return default.varied(vectors=(1, 2), splits=(1, 16, 256), local_size=(32, 128, 256))

    def span(self, problem: Cumsum) -> int:
        return round_up(ceil_div(problem.sizes["steps"], self.splits), self.width * self.vectors * self.local_size)

    def grid(self, problem: Cumsum, splits: int) -> tuple[dict[str, Sequence[int]], dict[str, int], int]:
        rows, cols, steps = problem.sizes.values()
        group_rows = max(1, _CPU_ELEMENTS_PER_ITEM // steps) if self.local_size == 1 else 1
        axes = {"row": [*problem.axes["row"], *problem.axes["col"]], "step": problem.axes["step"]}
        items = ceil_div(rows * cols, group_rows) * splits * self.local_size
        return axes, {"rows": rows * cols, "group_rows": group_rows}, items

    def memory(self, problem: Cumsum) -> dict[str, int]:
        return {"local_bytes": self.local_size * problem.sums.size if self.local_size > 1 else 0}


@dataclass(frozen=True)
class Across(Scan):
    """Vectors lie across the lines, so that a work-item walks some adjacent lines together."""

    name = "across"

    @classmethod
    def default(cls, problem: Cumsum, device: Device) -> Across:
        rows, cols, steps = problem.sizes.values()
        width = min(device.lanes(problem.sums), next_power_of_two(cols)) if problem.lines_are_adjacent else 1
        if device.is_cpu:
            vectors = 64 if cols > width else 1
            return cls(width, vectors, _cpu_splits(problem, rows * ceil_div(cols, width * vectors), device), 1)
        wanted = device.compute_units * _GPU_ITEMS_PER_UNIT // max(1, rows * ceil_div(cols, width))
        splits = max(splits for splits in GROUP_SIZES if splits == 1 or splits * splits <= steps)
        splits = _splits(wanted, splits)
        return cls(
            width,
            1,
            splits,
            spread_group(device, rows * ceil_div(cols, width) * max(1, splits - 1), device.small_group),
        )

    @classmethod
    def candidates(cls, problem: Cumsum, device: Device) -> Iterable[Across]:
        default = cls.default(problem, device)
        if device.is_cpu:
            return default.varied(vectors=(16, 64, 256), splits=(1, 2, 8))
        return default.varied(width={1, default.width}, splits=(1, 8, 64), local_size=(64, 256))

    def span(self, problem: Cumsum) -> int:
        return ceil_div(problem.sizes["steps"], self.splits)

    def grid(self, problem: Cumsum, splits: int) -> tuple[dict[str, Sequence[int]], dict[str, int], int]:
        rows, cols, steps = problem.sizes.values()
        col_items = ceil_div(cols, self.width * self.vectors)
        item_rows = max(1, _CPU_ELEMENTS_PER_ITEM // (steps * cols)) if self.local_size == 1 else 1
        numbers = {"rows": rows, "cols": cols, "col_items": col_items, "item_rows": item_rows}
        return problem.axes, numbers, ceil_div(rows, item_rows) * splits * col_items

    def memory(self, problem: Cumsum) -> dict[str, int]:
        return {"private_bytes": 2 * self.vectors * self.width * problem.sums.size}
