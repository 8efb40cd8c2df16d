"""GEMV as inner products, for a few rows against plain weights whose K is contiguous: vectors lie along K."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from clkern.device import Device
from clkern.kernels.base import GROUP_SIZES, WIDTHS, option
from clkern.kernels.gemm.lhs import StridedLhs
from clkern.kernels.gemm.problem import Product, ProductSchedule
from clkern.kernels.gemm.prologue import norm_of
from clkern.kernels.gemm.rhs import StridedRhs
from clkern.kernels.launch import Launch
from clkern.kernels.occupancy import ITEMS_TO_FILL_A_UNIT
from clkern.layout import ceil_div, next_power_of_two

_VECTORS_PER_ITEM = 4  # along K; with fewer, adding up the items' shares costs more than their work


@dataclass(frozen=True)
class Inner(ProductSchedule):
    name = "inner"

    rows: int = option(1, 2, 3, 4)
    cols: int = option(1, 2, 3, 4, 6, 8)
    width: int = option(*WIDTHS)
    splits: int = option(*GROUP_SIZES)  # work-items that share the K of one tile

    @staticmethod
    def serves(problem: Product) -> bool:
        has_plain_rows = isinstance(problem.lhs, StridedLhs) and not problem.depth.pads_groups
        return has_plain_rows and isinstance(problem.rhs, StridedRhs) and problem.rhs.view.accessor.is_unit("depth")

    @classmethod
    def default(cls, problem: Product, device: Device) -> Inner:
        rows = ceil_div(problem.m, ceil_div(problem.m, 4)) if problem.m else 1
        group = problem.depth.group
        lanes = device.load_lanes(problem.accumulator, *filter(None, [problem.rhs.format.element]))
        width = next(w for w in reversed(WIDTHS) if w <= lanes and (group or w) % w == 0)
        cols = min(3 if rows == 4 else 4, next_power_of_two(problem.n))
        if device.is_cpu:
            return cls(rows, cols, width, 1)
        most = next_power_of_two(ceil_div(problem.split_depth, width * _VECTORS_PER_ITEM))
        # With very short columns, one column for each item lets neighbouring items read neighbouring memory.
        cols = min(cols, 2) if most > 2 and problem.groups(rows, 2) >= device.compute_units else 1
        if norm_of(problem) and problem.groups(rows, 4) >= device.compute_units and device.vendor != "arm":
            cols = 4  # each work-group repeats the norm; Mali lacks the registers
        wanted = ceil_div(device.compute_units * ITEMS_TO_FILL_A_UNIT, max(1, problem.groups(rows, cols)))
        return cls(rows, cols, width, *device.fit_group(min(most, 256, max(64, next_power_of_two(wanted) // 2))))

    @classmethod
    def candidates(cls, problem: Product, device: Device) -> Iterable[Inner]:
        splits = (1, 4) if device.is_cpu else (16, 32, 64, 128, 256)
        return cls.default(problem, device).varied(cols=(1, 2, 4, 6), splits=splits)

    def why_not(self, problem: Product, device: Device) -> str | None:
        if (problem.depth.group or self.width) % self.width:
            return f"width is {self.width}; expected one that divides the group of {problem.depth.group}"
        return None

    def lower(self, problem: Product, device: Device) -> list[Launch]:
        tile = problem.tile(device, self.rows, self.cols, 1, "float")
        norm = norm_of(problem)
        norm_bytes = norm.local_bytes(self.rows, self.splits) if norm else 0
        return problem.launches(
            device,
            self.name,
            tile,
            self.block,
            {"v": problem.accumulator.vector(self.width), "splits": self.splits, "norm": norm and norm.accessor},
            group_size=self.splits,
            packs_teams=not norm,
            local_bytes=self.splits * tile.total_bytes * (self.splits > 1) + norm_bytes,
            private_bytes=4 * self.width * tile.total_bytes,
        )

    @property
    def block(self) -> tuple[int, int]:
        return self.rows, self.cols

    @property
    def k_per_step(self) -> int:
        return self.splits * self.width
