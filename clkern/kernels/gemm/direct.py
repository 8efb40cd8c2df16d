"""The schedule for a GPU whose local memory is no faster than its cache: work-items read the operands in place."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from clkern.device import Device
from clkern.dtypes import FLOAT32
from clkern.kernels.base import option
from clkern.kernels.gemm.lhs import StridedLhs
from clkern.kernels.gemm.problem import Product, ProductSchedule
from clkern.kernels.launch import Launch
from clkern.layout import ceil_div, next_power_of_two

_WIDTH = 4
_ABREAST = 8  # work-items whose columns are one or two cache lines


@dataclass(frozen=True)
class Direct(ProductSchedule):
    name = "direct"

    rows: int = option(2, 3, 4, 6, 8)  # of each work-item's tile
    vectors: int = option(1, 2)  # of four columns
    dot: str = option("float", "half")
    items_down: int = option(1, 2, 4, 8, 16, 32, 64, 128)
    items_across: int = option(1, 2, 4, 8, 16, 32)
    depth: int = option(4, 8, 16, 32)  # of K in each step

    @staticmethod
    def serves(problem: Product) -> bool:
        """Whether both operands are plain floats of one type, four of which are adjacent."""
        lhs, rhs = problem.lhs, problem.rhs
        has_chunks = isinstance(lhs, StridedLhs) and lhs.has_chunks(_WIDTH) and "depth_stride" in rhs.defs
        return has_chunks and lhs.element is rhs.format.element and problem.accumulator is FLOAT32

    @classmethod
    def suits(cls, problem: Product, device: Device) -> bool:
        """Mali's local memory is its cache. Rows that are not whole vectors are likely to be unaligned, and slow."""
        return device.vendor == "arm" and cls.serves(problem) and problem.k % _WIDTH == problem.n % _WIDTH == 0

    @classmethod
    def default(cls, problem: Product, device: Device) -> Direct:
        group = device.small_group
        across = min(group, _ABREAST, next_power_of_two(ceil_div(problem.n, _WIDTH)))
        dot = problem.tiled_dots(device, _WIDTH)[0]
        # Mali's 64 registers hold four rows, unless each column has a pointer or 16-bit operands must be widened.
        widens = dot.name == "float" and problem.lhs.element is not FLOAT32
        rows = 3 if widens or problem.rhs.memory_order == "col_major" else 4
        down = min(group // across, next_power_of_two(ceil_div(problem.m, rows)))
        return cls(rows, 1, dot.name, down, across, 32)

    @classmethod
    def candidates(cls, problem: Product, device: Device) -> Iterable[Direct]:
        default = cls.default(problem, device)
        yield from default.varied(dot=[dot.name for dot in problem.tiled_dots(device, _WIDTH)])
        yield from default.varied(rows=(4, 6, 8), vectors=(1, 2), depth=(8, 32))
        yield from default.varied(items_down=(4, 8, 16), items_across=(4, 8, 16))

    def why_not(self, problem: Product, device: Device) -> str | None:
        reason = problem.why_not_dot(device, _WIDTH, self.dot, is_tiled=True)
        return reason or problem.rhs.strip.why_not(self.vectors, _WIDTH)

    def lower(self, problem: Product, device: Device) -> list[Launch]:
        tile = problem.tile(device, self.rows, self.vectors, _WIDTH, self.dot)
        assert problem.lhs.element
        arguments = {
            "direct": self,
            "stored": problem.lhs.element.vector(_WIDTH),
            "along_depth": problem.rhs.memory_order == "col_major",
        }
        items = self.items_down * self.items_across
        return problem.launches(device, self.name, tile, self.block, arguments, group_size=items)

    @property
    def block(self) -> tuple[int, int]:
        return self.items_down * self.rows, self.items_across * self.vectors * _WIDTH
