"""All the steps of a recurrent layer in one launch. Sequences never mix, so work-groups share them out."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from clkern.device import Device
from clkern.dtypes import FLOAT32, INT32
from clkern.kernels.base import GROUP_SIZES, WIDTHS, Schedule, option
from clkern.kernels.launch import Launch, Pointer, sizes, workspace
from clkern.kernels.stream import Stream
from clkern.kernels.view import View
from clkern.layout import ceil_div, next_power_of_two

_LEAST_STEPS = 4  # fewer would not repay packing the weight
_SMALL_WEIGHT = {True: 1 << 19, False: 1 << 18}  # elements that one core of a CPU, or of a GPU, reads in about a launch
_ROWS_TO_SHARE_A_WEIGHT = 4
_MOST_TILES = 8  # of rows, for one work-item of a CPU
_CPU_VECTORS = {1: 8, 2: 4, 3: 3, 4: 3}  # for each count of rows, in sixteen registers


@dataclass(frozen=True)
class Persistent(Schedule[Any]):
    """A work-item's tile of the product is `rows` by `vectors`. A packed panel spans the tiles of a group."""

    name = "persistent"

    width: int = option(*WIDTHS)
    rows: int = option(1, 2, 3, 4, 6, 8)
    vectors: int = option(1, 2, 3, 4, 6, 8)
    local_size: int = option(*GROUP_SIZES)

    @staticmethod
    def suits(problem: Any, device: Device) -> bool:
        """Each work-group reads the whole weight at each step, which takes long unless it is small or serves many."""
        steps, batch, _ = problem.sizes.values()
        is_shared = device.is_cpu and batch >= _ROWS_TO_SHARE_A_WEIGHT * device.compute_units
        return bool(steps >= _LEAST_STEPS and (problem.weight.size <= _SMALL_WEIGHT[device.is_cpu] or is_shared))

    @classmethod
    def default(cls, problem: Any, device: Device) -> Persistent:
        batch, cols = problem.factors[2].shape
        share = ceil_div(batch, device.compute_units)
        rows = next((rows for rows in (1, 2, 3) if share <= rows), 3 if share in (5, 6, 9) else 4)
        if device.is_cpu:
            width = device.lanes(FLOAT32)
            return cls(width, rows, min(_CPU_VECTORS[rows], next_power_of_two(ceil_div(cols, width))), 1)
        (items,) = device.fit_group(min(256, max(device.warp_width, next_power_of_two(cols))))
        return cls(1, rows, min(4, next_power_of_two(ceil_div(cols, items))), items)

    @classmethod
    def candidates(cls, problem: Any, device: Device) -> Iterable[Persistent]:
        default = cls.default(problem, device)
        if device.is_cpu:
            return default.varied(rows=(1, 2, 4, 6), vectors=(2, 3, 4, 8))
        return default.varied(rows=(1, 2, 4), vectors=(1, 4), local_size=(64, 256, 1024))

    def why_not(self, problem: Any, device: Device) -> str | None:
        limit = device.lanes(FLOAT32)
        return f"width is {self.width}; the limit is {limit}" if self.width > limit else None

    def lower(self, problem: Any, device: Device) -> list[Launch]:
        (_, right, _), (steps, batch, hidden) = problem.factors, problem.sizes.values()
        (depth, cols), panel = right.shape, self.vectors * self.local_size * self.width
        packed, weight = (
            workspace("panels", FLOAT32, ceil_div(cols, panel), depth, panel),
            View.of(right, depth=[0], col=[1]),
        )
        v, shape = FLOAT32.vector(self.width), sizes(INT32, K=depth, N=cols)
        packing = Stream.of_width(1, device).launch(
            (packed.shape[0] * panel // self.width, depth),
            "recurrent/pack",
            f"recurrent_pack_{weight.type.tag}",
            {"weight": weight.accessor, "v": v},
            [*weight.params(), Pointer("panels", packed, writes=True), *shape, *sizes(INT32, panel=panel)],
        )
        tiles = min(_MOST_TILES, ceil_div(batch, device.compute_units * self.rows)) if device.is_cpu else 1
        group_rows, (arguments, params) = self.rows * max(1, tiles), problem.cells
        numbers = sizes(INT32, batch=batch, hidden=hidden, group_rows=group_rows, is_reversed=int(problem.is_reversed))
        stepping = Launch(
            "recurrent/persistent",
            f"{problem.label}_persistent{self.rows}x{self.vectors * self.width}",
            {**arguments, "v": v, "rows": self.rows, "vectors": self.vectors, "items": self.local_size},
            [*params, Pointer("panels", packed), *shape, *numbers],
            items=(ceil_div(batch, group_rows) * self.local_size if steps and hidden else 0,),
            local_size=(self.local_size,),
        )
        return list(problem.around([packing, stepping], device))
