"""The GPU schedule: a work-group stages blocks of both operands in local memory."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from clkern.device import Device
from clkern.formats.panels import QUAD
from clkern.kernels.base import option
from clkern.kernels.gemm import dots
from clkern.kernels.gemm.problem import Product, ProductSchedule
from clkern.kernels.gemm.tile import Tile
from clkern.kernels.launch import Launch
from clkern.layout import ceil_div, next_power_of_two

_WIDTH = 4
_ROW_PADDING = 4  # avoids bank conflicts in the left block, and keeps its rows aligned
_LEAST_GROUP_TO_SHARE_LOADS = 128
_STEP_BYTES = 64  # of each line of a default block
_MIDDLE_TILE = 8  # vectors
_MOST_PREFETCHES = 6  # an item with more tasks lacks the registers, and loads them one by one
_MANY_REGISTERS = ("nvidia", "amd")


class Task(NamedTuple):
    """One of the loads that each work-item makes in a step."""

    side: str  # "lhs" or "rhs"
    first: int  # the number of the first item's
    total: int  # in the whole block
    is_shared: bool  # whether there are fewer than items, so that several fetch the same and one stores it


@dataclass(frozen=True)
class Staged(ProductSchedule):
    name = "staged"

    rows: int = option(1, 2, 4, 8)  # of each work-item's tile
    vectors: int = option(1, 2, 4, 8)  # of four columns
    dot: str = option(*dots.NAMES)
    items_down: int = option(1, 2, 4, 8, 16, 32, 64, 128)
    items_across: int = option(1, 2, 4, 8, 16, 32)
    depth: int = option(4, 8, 16, 32, 64, 128)  # of K in each step
    buffers: int = option(1, 2)  # 2 is double buffering
    copy: str = option("loads", "async", "prefetch")  # "prefetch" loads the next step into registers beforehand

    @classmethod
    def default(cls, problem: Product, device: Device) -> Staged:
        dot = problem.tiled_dots(device, _WIDTH)[0]
        has_large_units = device.vendor in _MANY_REGISTERS or (device.vendor == "intel" and not device.is_cpu)
        (group,) = device.fit_group(256 if has_large_units else device.small_group)
        across = min(next_power_of_two(math.isqrt(group)), next_power_of_two(ceil_div(problem.n, _WIDTH)))
        down = min(group // across, max(32, device.warp_width), next_power_of_two(ceil_div(problem.m, 2)))
        rows, vectors = _tile_shape(problem, device, dot, down, across)
        strip = problem.rhs.strip.cols(_WIDTH)
        vectors = max(vectors, min(8, ceil_div(strip, across * _WIDTH)))
        depth = _STEP_BYTES * QUAD // dot.pieces // dot.piece.size
        staged = cls(rows, vectors, dot.name, down, across, depth, 1, "loads")
        if not device.is_cpu:
            staged = staged._filling(problem, device, strip)
            is_mali = device.vendor == "arm"  # it has no registers to spare
            staged = staged if is_mali else replace(staged, copy="prefetch")
            is_middling = has_large_units and staged.rows * staged.vectors == _MIDDLE_TILE
            if dot.name == "float" and (is_middling or is_mali):
                staged = replace(staged, depth=2 * depth)  # a smaller tile has too little work between barriers
        while staged.depth > QUAD and staged._local_bytes(dot) > device.local_bytes:
            staged = replace(staged, depth=staged.depth // 2)
        return staged

    @classmethod
    def candidates(cls, problem: Product, device: Device) -> Iterable[Staged]:
        default = cls.default(problem, device)
        yield from default.varied(buffers=(1, 2), copy=("loads", "async", *["prefetch"] * (not device.is_cpu)))
        yield from default.varied(dot=[dot.name for dot in problem.tiled_dots(device, _WIDTH)])
        yield from default.varied(rows=(2, 4, 8), vectors=(1, 2))
        if not device.is_cpu:
            plain = replace(default, copy="loads", depth=min(default.depth, _STEP_BYTES // 4), rows=4)
            yield from plain.varied(vectors=(1, 2))
            for down, across in ((8, 8), (8, 16), (16, 8), (16, 16)):
                shaped = replace(default, items_down=down, items_across=across)
                for rows, vectors in ((4, 1), (4, 2), (8, 1), (8, 2)):
                    tiled = replace(shaped, rows=rows, vectors=vectors)
                    yield from tiled.varied(depth=(default.depth, 2 * default.depth), buffers=(1, 2))

    def why_not(self, problem: Product, device: Device) -> str | None:
        if reason := problem.why_not_dot(device, _WIDTH, self.dot, is_tiled=True):
            return reason
        if self.copy == "async" and not ("async_copy" in problem.rhs.defs and problem.accumulator.size == 4):
            return "copy is 'async', which needs a weight packed as float32 and float32 sums"
        return problem.why_not_staged(self._tile(problem, device), self.block[1])

    def lower(self, problem: Product, device: Device) -> list[Launch]:
        tile = self._tile(problem, device)
        rows, cols = self.block
        width = problem.rhs.strip.width or (_WIDTH if device.is_cpu else max(_WIDTH, min(problem.width(device), cols)))
        # A float dot takes weights that were scaled as they were staged, which halves its registers.
        scales_first = tile.is_scaled and not tile.dot.is_integer
        loaded = tile.resized(1, problem.rhs.strip.vectors, width)
        tile = replace(tile, vector_step=self.items_across * _WIDTH, is_scaled=tile.is_scaled and not scales_first)
        tasks = *self._tasks("rhs", cols // loaded.cols), *self._tasks("lhs", rows)
        arguments = {
            "staged": self,
            "block": (rows, cols),
            "lhs_step": rows + _ROW_PADDING,
            "loaded": loaded,
            "scales_first": scales_first,
            "rhs_along_depth": problem.rhs.memory_order == "col_major",
            "lhs_along_depth": device.is_cpu or not problem.lhs.has_adjacent_rows,
            "fold_step": math.gcd(self.depth, tile.segment) if tile.dot.has_short_sums else None,
            "casts_vectors": not device.is_cpu,  # a GPU splits a vector whose alignment it is not told
            "parts_quads": device.vendor == "amd" and not device.is_mesa_gpu,
            "prefetches": tasks if self.copy == "prefetch" and len(tasks) <= _MOST_PREFETCHES else (),
        }
        local_bytes = self._local_bytes(tile.dot)
        return problem.launches(
            device, self.name, tile, self.block, arguments, group_size=self.group_size, local_bytes=local_bytes
        )

    @property
    def block(self) -> tuple[int, int]:
        return self.items_down * self.rows, self.items_across * self.vectors * _WIDTH

    @property
    def group_size(self) -> int:
        return self.items_down * self.items_across

    @property
    def quads(self) -> int:
        return self.depth // QUAD

    def _tasks(self, side: str, lines: int) -> Iterator[Task]:
        count = self.quads * lines
        return (Task(side, first, count, count < self.group_size) for first in range(0, count, self.group_size))

    def _filling(self, problem: Product, device: Device, strip: int) -> Staged:
        """This config with its block halved until each compute unit has one. The register tile shrinks last."""
        rows, cols = self.block
        if problem.groups(rows, cols) >= device.compute_units:
            return self
        is_warp = self.group_size <= device.warp_width
        if self.rows > 2 and self.group_size <= _LEAST_GROUP_TO_SHARE_LOADS:
            halved = replace(self, rows=self.rows // 2)
        elif not is_warp and self.items_across > 1 and cols > max(rows, strip):
            halved = replace(self, items_across=self.items_across // 2)
        elif not is_warp and self.items_down > 1:
            halved = replace(self, items_down=self.items_down // 2)
        else:
            return self
        return halved._filling(problem, device, strip)

    def _local_bytes(self, dot: dots.Dot) -> int:
        return self.buffers * self.depth // QUAD * dot.pieces * (sum(self.block) + _ROW_PADDING) * dot.piece.size

    def _tile(self, problem: Product, device: Device) -> Tile:
        return problem.tile(device, self.rows, self.vectors, _WIDTH, self.dot)


def _tile_shape(problem: Product, device: Device, dot: dots.Dot, down: int, across: int) -> tuple[int, int]:
    """The rows and vectors of each of `down` by `across` work-items."""
    has_room = not dot.is_integer and problem.accumulator.size == 4 and (device.is_cpu or device.vendor != "arm")
    if has_room and problem.m >= 8 * down:
        is_packed = problem.rhs.format.is_quantized and not device.is_cpu
        # A tall block unpacks each weight for more rows, but its loads leave Intel's compiler short of registers.
        middle = (8, 1) if is_packed and device.vendor != "intel" else (4, 2)
        large_blocks = problem.batch * ceil_div(problem.m, 8 * down) * ceil_div(problem.n, 8 * across)
        if large_blocks >= 2 * device.compute_units and problem.n >= 8 * across:
            return (8, 2) if device.vendor in _MANY_REGISTERS else middle
        if is_packed and 4 * large_blocks >= device.compute_units:
            return middle
    return (4, 1) if problem.m > 2 * down else (2, 1)
