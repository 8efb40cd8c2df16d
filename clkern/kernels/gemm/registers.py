"""The CPU schedule: one work-item sweeps a register tile over a block that its caches hold."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from clkern.device import Device
from clkern.dtypes import INT32
from clkern.kernels.base import WIDTHS, Schedule, option
from clkern.kernels.gemm import dots
from clkern.kernels.gemm.problem import Product
from clkern.kernels.gemm.tile import Tile
from clkern.kernels.launch import Launch, sizes
from clkern.layout import ceil_div, round_up
from clkern.packing import QUAD

_BLOCKS = (16, 32, 64, 128, 256, 512, 1024, 2048, 4096)
_LEAST_WORK_TO_SPLIT = 1 << 17  # multiplications; waking another thread costs about as much


@dataclass(frozen=True)
class Registers(Schedule[Product]):
    name = "registers"

    rows: int = option(*range(1, 17))
    vectors: int = option(1, 2, 3, 4, 6, 8)
    width: int = option(*WIDTHS)
    dot: str = option(*dots.NAMES)
    # The most that a work-item takes. The blocks that run are cut to share the product out evenly.
    block_rows: int = option(*_BLOCKS)
    block_cols: int = option(*_BLOCKS)
    block_depth: int = option(*_BLOCKS)

    @classmethod
    def default(cls, problem: Product, device: Device) -> Registers:
        width = problem.width(device)
        dot = problem.dots(device, width)[0]
        registers_each = ceil_div(width, device.lanes(problem.accumulator))
        vectors = 4 if device.vector_registers >= 32 * registers_each and problem.n > 2 * width else 2
        rows = _most_rows(device, vectors, registers_each, dot)
        rows = min(range(rows, rows // 2, -1), key=lambda r: ceil_div(problem.m, r) * (r + 1))
        if not device.is_cpu:
            return cls(min(rows, 4), 2, width, dot.name, 16, 16, 32)
        if problem.rhs.format.is_quantized and problem.rhs.is_direct:
            return cls(rows, vectors, width, dot.name, 256, 256, 4096 if dot.is_integer else 1024)
        return cls(
            rows,
            vectors,
            width,
            dot.name,
            512 // problem.accumulator.size * 4,
            256 // problem.accumulator.size * 4,
            256,
        )

    @classmethod
    def candidates(cls, problem: Product, device: Device) -> Iterable[Registers]:
        default = cls.default(problem, device)
        if not device.is_cpu:
            return
        registers_each = ceil_div(default.width, device.lanes(problem.accumulator))
        for dot in problem.dots(device, default.width):
            for vectors in (2, 3, 4):
                rows = _most_rows(device, vectors, registers_each, dot)
                yield from replace(default, vectors=vectors, dot=dot.name).varied(
                    rows={rows, max(1, rows - 1), min(rows, 4)}
                )
        depths = [depth for depth in _BLOCKS if default.block_depth // 4 <= depth <= default.block_depth * 4]
        yield from default.varied(block_rows=(64, 256, 512), block_cols=(64, 128, 256, 512), block_depth=depths)

    def why_not(self, problem: Product, device: Device) -> str | None:
        if reason := problem.why_not_dot(device, self.width, self.dot):
            return reason
        if self.rows * self.vectors > 32:
            return f"its tile has {self.rows * self.vectors} vectors; the limit is 32"
        tile = self._tile(problem, device)
        if tile.dot.is_integer and (tile.group or 0) > self.block_depth:
            return f"block_depth is {self.block_depth}; an integer sum needs its whole group of {tile.group}"
        return problem.why_not_vectors(self.vectors, self.width)

    def lower(self, problem: Product, device: Device) -> list[Launch]:
        tile = self._tile(problem, device)
        most_down, most_across = ceil_div(self.block_rows, tile.rows), ceil_div(self.block_cols, tile.cols)
        down, across = ceil_div(problem.m, tile.rows), ceil_div(problem.n, tile.cols)
        row_blocks, col_blocks = _share_out(
            problem, device, tile, ceil_div(down, most_down), ceil_div(across, most_across)
        )
        unit = tile.group if tile.group and tile.group <= self.block_depth else QUAD
        depth_blocks = max(1, ceil_div(problem.padded_k, self.block_depth // unit * unit))
        block_depth = max(unit, round_up(ceil_div(problem.padded_k, depth_blocks), unit))

        row_step, k_step = problem.lhs.staged_steps(tile, self.block_depth)
        lhs_size = 0 if problem.lhs.is_direct else max(row_step * tile.rows, k_step * self.block_depth)
        rhs_size = (
            0 if problem.rhs.is_direct else most_across * tile.vectors * self.block_depth * tile.dot.pieces // QUAD
        )
        piece_bytes = (lhs_size + rhs_size * tile.width) * tile.dot.piece.size
        arguments = {
            "tiles": most_down * most_across,
            "lhs_size": lhs_size,
            "steps": (row_step, k_step),
            "rhs_size": rhs_size,
            "rhs_along_depth": problem.rhs.runs_along_depth,
        }
        return problem.launches(
            device,
            self.name,
            tile,
            (tile.rows, tile.cols),
            arguments,
            sizes(INT32, tiles_down=down, tiles_across=across, block_depth=block_depth),
            items=(col_blocks, row_blocks, problem.batch),
            local_size=(1, 1, 1),
            private_bytes=most_down * most_across * tile.total_bytes + piece_bytes,
        )

    def _tile(self, problem: Product, device: Device) -> Tile:
        return problem.tile(device, self.rows, self.vectors, self.width, self.dot)


def _most_rows(device: Device, vectors: int, registers_each: int, dot: dots.Dot) -> int:
    """The tallest tile that leaves registers for a row of weights, a broadcast and the unpacking."""
    spare = 2 if dot.pieces == QUAD else 4
    return max(1, min(12, (device.vector_registers // registers_each - vectors - spare) // vectors))


def _share_out(problem: Product, device: Device, tile: Tile, row_blocks: int, col_blocks: int) -> tuple[int, int]:
    """At least so many blocks down and across, and more where that lets all cores finish together."""
    down, across = ceil_div(problem.m, tile.rows), ceil_div(problem.n, tile.cols)
    units = device.compute_units
    if problem.batch * problem.m * problem.n * problem.k < _LEAST_WORK_TO_SPLIT:
        return row_blocks, col_blocks

    def time(blocks: tuple[int, int]) -> float:
        rows, cols = down / blocks[0] * tile.rows, across / blocks[1] * tile.cols
        most = ceil_div(down, blocks[0]) * ceil_div(across, blocks[1]) * tile.rows * tile.cols
        # Loading a block's rows and columns costs about as much as eight products for each.
        return ceil_div(problem.batch * blocks[0] * blocks[1], units) * (most + 8 * (rows + cols))

    def counts(least: int, most: int) -> set[int]:
        return {
            min(most, n)
            for n in (least, least + 1, round_up(least, units), *(least << s for s in range(1, units.bit_length())))
        }

    return min(sorted((r, c) for r in counts(row_blocks, down) for c in counts(col_blocks, across)), key=time)
