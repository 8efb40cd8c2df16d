"""The schedule that all streaming ops share: each work-item walks a few vectors of one row."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from clkern.device import Device
from clkern.dtypes import ScalarType, index_type
from clkern.kernels.base import GROUP_SIZES, WIDTHS, Problem, Schedule, option
from clkern.kernels.launch import Launch, Param, sizes
from clkern.layout import ceil_div, next_power_of_two

_CPU_ELEMENTS_PER_ITEM = 2048


class StreamProblem(Problem):
    """Work on a grid of `rows` by `cols`, in which no vector depends on another."""

    @property
    @abstractmethod
    def grid(self) -> tuple[int, int]:
        """The rows and the columns. Vectors lie along the columns."""

    @abstractmethod
    def lower(self, stream: Stream, device: Device) -> list[Launch]:
        """The launches, made with `stream.launch`."""

    @property
    def streamed_types(self) -> Sequence[ScalarType]:
        """The element types that it loads and stores. Narrow ones get more lanes, so that each load stays wide."""
        return ()

    @property
    def lane_type(self) -> ScalarType:
        """The type whose size sets the lanes of a vector."""
        return self.accumulator

    def widths(self, device: Device) -> Sequence[int]:
        """The vector widths that the template can take, the best first."""
        lanes = device.load_lanes(self.lane_type, *self.streamed_types)
        return [width for width in reversed(WIDTHS) if width <= lanes]

    def schedules(self, device: Device) -> Sequence[type[Schedule[Any]]]:
        return (Stream,)

    @property
    def sizes(self) -> Mapping[str, int]:
        return dict(zip(("rows", "cols"), self.grid, strict=True))


@dataclass(frozen=True)
class Stream(Schedule[StreamProblem]):
    name = "stream"

    width: int = option(*WIDTHS)
    vectors: int = option(1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048)  # for each work-item
    local_size: int = option(*GROUP_SIZES)

    @classmethod
    def default(cls, problem: StreamProblem, device: Device) -> Stream:
        widths = problem.widths(device)
        return cls.of_width(next((w for w in widths if w <= next_power_of_two(problem.grid[1])), widths[-1]), device)

    @classmethod
    def of_width(cls, width: int, device: Device, cpu_elements: int = _CPU_ELEMENTS_PER_ITEM) -> Stream:
        """A CPU's work-item takes `cpu_elements`, and a GPU's one vector."""
        return cls(width, cpu_elements // width, 1) if device.is_cpu else cls(width, 1, *device.fit_group(128))

    @classmethod
    def candidates(cls, problem: StreamProblem, device: Device) -> Iterable[Stream]:
        default, widths = cls.default(problem, device), problem.widths(device)
        if device.is_cpu:
            yield from default.varied(width=widths, vectors=(32, 256, 2048))
            yield from default.varied(vectors=(1, 4), local_size=(64,))
        else:
            yield from default.varied(width=widths, vectors=(1, 2, 4), local_size=(32, 64, 128, 256))

    def why_not(self, problem: StreamProblem, device: Device) -> str | None:
        if self.width not in problem.widths(device):
            return f"width is {self.width}; expected one of {sorted(problem.widths(device))}"
        return None

    def lower(self, problem: StreamProblem, device: Device) -> list[Launch]:
        return problem.lower(self, device)

    def launch(
        self,
        grid: tuple[int, int],
        template: str,
        name: str,
        arguments: Mapping[str, Any],
        params: Iterable[Param],
    ) -> Launch:
        """A launch of a template that loops with `each_vector` of common/stream.mako."""
        rows, cols = grid
        row_vectors = max(1, ceil_div(cols, self.width))
        row_items = ceil_div(row_vectors, self.vectors)
        item_rows = max(1, self.vectors // row_vectors)  # more than one where rows are short
        items = ceil_div(rows, item_rows) * row_items
        index = index_type(rows, cols + row_items * self.width, items)
        numbers = sizes(
            index,
            rows=rows,
            cols=cols,
            row_items=row_items,
            item_rows=item_rows,
            item_cols=ceil_div(row_vectors, row_items) * self.width,
        )
        return Launch(
            template,
            f"{name}_stream{self.width}",
            {**arguments, "width": self.width, "index": index.c},
            [*params, *numbers],
            items=(items,),
            local_size=(self.local_size,),
        )
