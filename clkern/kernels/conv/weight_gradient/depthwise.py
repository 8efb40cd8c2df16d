"""The gradient of a filter whose groups have one channel. It reads each input once, so memory bounds it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from clkern.device import Device
from clkern.kernels.base import GROUP_SIZES, WIDTHS, Schedule, option
from clkern.kernels.conv.window import Window
from clkern.kernels.gemm.problem import Product
from clkern.kernels.gemm.split import SPLIT_COUNTS, split_count
from clkern.kernels.launch import Launch
from clkern.layout import ceil_div, next_power_of_two

_MOST_ROWS = 9
_GROUPS_PER_UNIT = 4
_STEPS_IN_A_SPLIT = 16  # the fewest pixels that a work-item of a GPU is left with
_CACHED_BYTES = 1 << 18  # of a CPU's stretch of dy, which each vector of channels walks again
_CPU_WORK_TO_REPAY_A_PASS = 1 << 18  # multiplications


@dataclass(frozen=True)
class DepthwiseGradient(Product):
    """A row is a tap, a column is a group, and a batch is one of a group's outputs. Each column has its own x."""

    family = "depthwise_gradient"

    window: Window

    def schedules(self, device: Device) -> Sequence[type[Schedule[Any]]]:
        return (Depthwise,)


@dataclass(frozen=True)
class Depthwise(Schedule[DepthwiseGradient]):
    name = "depthwise"

    rows: int = option(*range(1, 17))  # taps that one pass over the pixels serves
    vectors: str = option("channels", "pixels")  # what a vector's lanes are
    width: int = option(*WIDTHS)
    columns: int = option(*GROUP_SIZES)  # work-items of a group that take different channels
    splits: int = option(*GROUP_SIZES)  # work-items of a group that share the pixels
    group_splits: int = option(1, *SPLIT_COUNTS)  # Split-K: work-groups that share the pixels

    @classmethod
    def default(cls, problem: DepthwiseGradient, device: Device) -> Depthwise:
        rows = ceil_div(problem.m, ceil_div(problem.m, _MOST_ROWS))
        lanes, has_channels_last = device.lanes(problem.accumulator), problem.rhs.memory_order == "row_major"
        if device.is_cpu:
            vectors, length = ("channels", problem.n) if has_channels_last else ("pixels", problem.window.out[-1])
            whole = cls(rows, vectors, min(lanes, next_power_of_two(length)), 1, 1, 1)
            most = problem.k * problem.m * problem.n // _CPU_WORK_TO_REPAY_A_PASS
            least = problem.k * problem.n * problem.accumulator.size // _CACHED_BYTES if has_channels_last else 1
        else:
            (group,) = device.fit_group(128)
            columns = min(group, 32, next_power_of_two(problem.n)) if has_channels_last else 1
            room = next_power_of_two(device.local_bytes // (rows * problem.accumulator.size) + 1) // 2
            whole = cls(rows, "channels", 1, min(columns, room), max(1, min(group, room) // columns), 1)
            most, least = problem.k // (whole.splits * _STEPS_IN_A_SPLIT), 1
        filling = ceil_div(_GROUPS_PER_UNIT * device.compute_units, max(1, problem.groups(*whole._block)))
        wanted = max(least, min(most, filling))
        return replace(whole, group_splits=split_count(wanted)) if wanted > 1 else whole

    @classmethod
    def candidates(cls, problem: DepthwiseGradient, device: Device) -> Iterable[Depthwise]:
        default = cls.default(problem, device)
        yield from default.varied(group_splits=(1, 4, 16, 64, 256))
        yield from default.varied(rows=sorted({min(problem.m, rows) for rows in (3, 5, 7, 13, 16)}))
        widths = [width for width in WIDTHS if width <= device.lanes(problem.accumulator)]
        if device.is_cpu:
            yield from default.varied(vectors=("channels", "pixels"), width=widths[-2:])
        else:
            yield from default.varied(width=widths, splits=(1, 4, 8, 64, 256))

    def why_not(self, problem: DepthwiseGradient, device: Device) -> str | None:
        if self.vectors == "pixels" and self.columns * self.splits > 1:
            return "vectors is 'pixels', which needs columns and splits of 1"
        return None

    def lower(self, problem: DepthwiseGradient, device: Device) -> list[Launch]:
        tile = problem.tile(device, self.rows, 1, self._channels, "float")
        group = self.columns * self.splits
        return replace(problem, group_splits=self.group_splits).launches(
            device,
            self.name,
            tile,
            self._block,
            {"depthwise": self, "v": problem.accumulator.vector(self.width)},
            group_size=group,
            local_bytes=group * tile.total_bytes * (self.splits > 1),
            private_bytes=4 * self.rows * self.width * problem.accumulator.size,
        )

    @property
    def _channels(self) -> int:
        """Channels per work-item."""
        return self.width if self.vectors == "channels" else 1

    @property
    def _block(self) -> tuple[int, int]:
        return self.rows, self.columns * self._channels
