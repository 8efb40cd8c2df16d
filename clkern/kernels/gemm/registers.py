"""The CPU schedule: one work-item sweeps a register tile over a block that its caches hold."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from clkern.device import Device
from clkern.dtypes import INT32
from clkern.formats.panels import QUAD
from clkern.kernels.base import MANY_TOKENS, WIDTHS, option
from clkern.kernels.gemm import dots
from clkern.kernels.gemm.problem import FEW_ROWS, Product, ProductSchedule
from clkern.kernels.gemm.rhs import Rhs
from clkern.kernels.gemm.tile import Tile
from clkern.kernels.launch import Launch, sizes
from clkern.kernels.partition import partition
from clkern.layout import ceil_div, next_power_of_two, round_up

BLOCKS = (8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096)
_MAX_TILE_VECTORS = 32
_ROWS_TO_REPAY_A_COPY = 12
_SHORT = 32  # rows; with fewer, fetching float weights takes as long as multiplying by them
# With few registers, table look-ups and cache-set conflicts cost enough that a copy pays once so many tiles reuse it.
_TILES_TO_REPAY_A_COPY = {"indexed": 2, "direct": 4}
_LEAST_WORK_TO_SHARE = 1 << 17  # multiplications; waking another thread costs about as much
_LOADING_COST = 8  # of loading one row or column of a block, in multiplications


@dataclass(frozen=True)
class Registers(ProductSchedule):
    name = "registers"

    rows: int = option(*range(1, 17))
    vectors: int = option(1, 2, 3, 4, 6, 8)
    width: int = option(*WIDTHS)
    dot: str = option(*dots.NAMES)
    # Upper limits on a work-item's cache block. `lower` cuts smaller blocks where that balances the cores.
    block_rows: int = option(*BLOCKS)
    block_cols: int = option(*BLOCKS)
    block_depth: int = option(*BLOCKS)
    # Whether the hot loop reads each operand where it lies, or from a private copy in the loop's own order.
    inputs: str = option("direct", "indexed", "copied")
    weights: str = option("direct", "copied")
    prefetch: bool = option(False, True)  # whether a block of float weights asks for the next as it goes

    @classmethod
    def default(cls, problem: Product, device: Device) -> Registers:
        rhs, width = problem.rhs, problem.width(device)
        dot = max(problem.dots(device, width), key=lambda dot: dot.takes_pairs and problem.m > FEW_ROWS)
        is_roomy = device.vector_registers >= 32 * ceil_div(width, device.lanes(problem.accumulator))
        # A tall tile repays the shuffles that put the weights' quads in pairs.
        vectors = 4 if is_roomy and problem.n > 2 * width and not dot.takes_pairs else 2
        vectors = rhs.strip.vectors if problem.n <= width else vectors
        most = _most_rows(problem, device, vectors, width, dot)
        if is_roomy and vectors == 4 and problem.depth.group:
            most -= 1  # leaves registers for some of the totals, which every group adds to
        heights = [most] if problem.rows_are_tokens and problem.m >= MANY_TOKENS else range(most, most // 2, -1)
        rows = min(heights, key=lambda rows: ceil_div(problem.m, rows) * (rows + 1))
        rows += rows % 2 * dot.takes_pairs
        inputs = problem.lhs.best_inputs(problem.accumulator, problem.depth)
        if not is_roomy and problem.n > _TILES_TO_REPAY_A_COPY.get(inputs, 0) * vectors * width:
            inputs = problem.lhs.inputs[0]
        prefetch = device.is_cpu and "prefetch_rows" in rhs.defs
        tiled = cls(rows, vectors, width, dot.name, 16, 16, 32, inputs, "direct", prefetch)
        if not device.is_cpu:
            return replace(tiled, rows=min(rows, 4), vectors=2)
        if problem.m <= FEW_ROWS and rhs.memory_order == "row_major":
            # Nothing is reused, so walk a few long rows of the weights at a time.
            rows, depth = (
                min(max(1, problem.m), most),
                max(8, *(d for d in BLOCKS if d < 2 * (problem.depth.group or 8))),
            )
            return replace(tiled, rows=rows, vectors=8 if rows == 1 else vectors, block_cols=2048, block_depth=depth)
        if rhs.format.is_quantized and reads_in_place(rhs):
            if dot.is_integer:
                tiled = replace(tiled, block_rows=256, block_cols=256 if problem.k <= 1024 else 64, block_depth=4096)
                if rhs.format.high_bits and problem.m > _ROWS_TO_REPAY_A_COPY:  # a copy merges the high bits once
                    return replace(tiled, weights="copied", block_cols=64)
                return tiled
            # Minimums need a sum of each row too, which crowds the registers, so those formats copy sooner.
            if problem.m <= (rows if rhs.format.has_minimum else _ROWS_TO_REPAY_A_COPY):
                return replace(tiled, block_rows=256, block_cols=256, block_depth=1024 if inputs == "direct" else 512)
        shrink, is_direct = problem.accumulator.size // 4, reads_in_place(rhs) and not rhs.format.is_quantized
        tiled = replace(tiled, prefetch=prefetch or (is_direct and "prefetch_next_block" in rhs.defs))
        if is_direct and inputs == "direct" and is_roomy:
            # With few rows, the wait for the first block shows, as nothing could prefetch that one.
            return replace(tiled, block_rows=128, block_cols=64, block_depth=128 if problem.m < _SHORT else 512)
        return replace(
            tiled,
            # A copy of the weights needs many rows to pay. Without one, short blocks balance the cores better.
            block_rows=(128 if is_direct else 512) // shrink,
            block_cols=256 // shrink,
            block_depth=256 * QUAD // dot.pieces,
            weights="direct" if is_direct else "copied",
        )

    @classmethod
    def candidates(cls, problem: Product, device: Device) -> Iterable[Registers]:
        default = cls.default(problem, device)
        if not device.is_cpu:
            return
        yield from default.varied(inputs=problem.lhs.inputs, weights=("direct", "copied"))
        yield from default.varied(prefetch=(False, True))
        yield from cls.tiles(problem, device)

        def around(size: int) -> list[int]:
            return [block for block in BLOCKS if size // 4 <= block <= size * 2]

        yield from default.varied(
            block_rows=around(default.block_rows),
            block_cols=around(default.block_cols),
            block_depth=around(default.block_depth),
        )

    @classmethod
    def tiles(cls, problem: Product, device: Device) -> Iterable[Registers]:
        """The default, with each register tile that is worth a try."""
        default = cls.default(problem, device)
        for dot in problem.dots(device, default.width):
            for vectors in (2, 3, 4):
                most = _most_rows(problem, device, vectors, default.width, dot)
                heights = sorted({most, max(1, most - 1), min(most, 4)})
                yield from replace(default, vectors=vectors, dot=dot.name).varied(rows=heights)

    def why_not(self, problem: Product, device: Device) -> str | None:
        if reason := problem.why_not_dot(device, self.width, self.dot, gives_pairs=True):
            return reason
        if self.rows * self.vectors > _MAX_TILE_VECTORS:
            return f"its tile has {self.rows * self.vectors} vectors; the limit is {_MAX_TILE_VECTORS}"
        tile = self._tile(problem, device)
        if tile.dot.takes_pairs and self.rows % 2:
            return f"rows is {self.rows}; {self.dot!r} takes rows in pairs"
        if tile.dot.is_integer and (tile.group or 0) > self.block_depth:
            return f"block_depth is {self.block_depth}; an integer sum needs its whole group of {tile.group}"
        if self.inputs not in problem.lhs.inputs:
            return f"inputs is {self.inputs!r}; expected one of {list(problem.lhs.inputs)}"
        if self.inputs == "indexed" and self.weights == "direct" and problem.rhs.memory_order != "panels":
            return "inputs is 'indexed', which takes one k at a time, so it needs packed or copied weights"
        if self.prefetch and not {"prefetch_rows", "prefetch_next_block"}.intersection(problem.rhs.defs):
            return "prefetch is True, which needs plain weights whose columns are adjacent, or packed floats"
        return problem.rhs.strip.why_not(self.vectors, self.width)

    def lower(self, problem: Product, device: Device) -> list[Launch]:
        tile = self._tile(problem, device)
        most_down, most_across = ceil_div(self.block_rows, tile.rows), ceil_div(self.block_cols, tile.cols)
        down, across = ceil_div(problem.m, tile.rows), ceil_div(problem.n, tile.cols)
        row_blocks, col_blocks = _blocks(problem, device, tile, (most_down, most_across))
        blocks = dict(zip(("tiles_down", "taller_blocks"), divmod(down, max(1, row_blocks)), strict=True))
        blocks.update(zip(("tiles_across", "wider_blocks"), divmod(across, max(1, col_blocks)), strict=True))
        unit = tile.group if tile.group and tile.group <= self.block_depth else tile.dot.depth
        depth_blocks = max(1, ceil_div(problem.split_depth, self.block_depth // unit * unit))
        blocks["block_depth"] = max(unit, round_up(ceil_div(problem.split_depth, depth_blocks), unit))

        row_step, k_step = problem.lhs.staged_steps(tile, self.block_depth)
        lhs_size = max(row_step * tile.rows, k_step * self.block_depth) * (self.inputs != "direct")
        rhs_size = most_across * tile.vectors * self.block_depth * tile.dot.pieces // QUAD * (self.weights == "copied")
        pieces = lhs_size + rhs_size * tile.width
        arguments = {
            "block_tiles": most_down * most_across,
            "lhs_size": lhs_size,
            "index_size": (self.block_depth + 1) * (self.inputs == "indexed"),
            "column": tile.accumulator.vector(next_power_of_two(tile.rows)) if _transposes(problem, tile) else None,
            "lhs_steps": (row_step, k_step),
            "rhs_size": rhs_size,
            "scaled_first": self._scaled_first(problem, device),
            "rhs_along_depth": problem.rhs.memory_order != "row_major",
            "rhs_has_stage": "stage" in problem.rhs.defs,
            "prefetch": self.prefetch and "prefetch_rows" in problem.rhs.defs,
            "prefetch_block": self.prefetch and self.weights == "direct" and "prefetch_next_block" in problem.rhs.defs,
        }
        return problem.launches(
            device,
            self.name,
            tile,
            (tile.rows, tile.cols),
            arguments,
            sizes(INT32, **blocks),
            groups=(row_blocks, col_blocks),
            private_bytes=most_down * most_across * tile.total_bytes + pieces * tile.dot.piece.size,
        )

    @property
    def block(self) -> tuple[int, int]:
        return self.block_rows, self.block_cols

    def _tile(self, problem: Product, device: Device) -> Tile:
        tile = problem.tile(device, self.rows, self.vectors, self.width, self.dot)
        tile = replace(tile, is_scaled=False) if self._scaled_first(problem, device) else tile
        is_whole = tile.has_whole_groups and (tile.group or 0) <= self.block_depth
        is_one_segment = not tile.group and self.block_depth <= tile.dot.run
        return replace(tile, has_whole_groups=is_whole, is_one_segment=is_one_segment)

    def _scaled_first(self, problem: Product, device: Device) -> Tile | None:
        """The tile that loads the weights, if they are dequantized as they are copied. The product is then plain."""
        tile = problem.tile(device, self.rows, self.vectors, self.width, self.dot)
        repays = self.weights == "copied" and not (tile.dot.is_integer or tile.is_scaled_last)
        return tile if tile.is_scaled and repays else None


def reads_in_place(rhs: Rhs) -> bool:
    """Whether a CPU's hot loop reads `rhs` as fast as it would a private copy. fp8 is too slow to decode twice."""
    return rhs.memory_order == "panels" and (rhs.format.is_integer or not rhs.format.is_quantized)


def _transposes(problem: Product, tile: Tile) -> bool:
    """Whether the output is column-major, as with NCHW, so that a tile is transposed before it is stored."""
    has_adjacent_rows = problem.epilogue.code.sinks[0].is_unit("row") and problem.splits == 1
    return has_adjacent_rows and 1 < tile.rows <= tile.width and problem.n > 1


def _most_rows(problem: Product, device: Device, vectors: int, width: int, dot: dots.Dot) -> int:
    """The tallest tile that leaves registers for a row of weights, a broadcast and the unpacking."""
    if dot.takes_pairs:  # it holds two quads of every operand at once, and spills with more than 16 sums
        return 2 * max(1, 8 // vectors)
    registers = device.vector_registers // ceil_div(width, device.lanes(problem.accumulator))
    spare = 2 if dot.pieces == QUAD else 4
    # With NCHW, a tile's rows are the lanes of one vector.
    most = 12 if device.has_wide_vectors else 2 * device.lanes(problem.accumulator)
    return max(1, min(most, (registers - vectors - spare) // vectors))


def _blocks(problem: Product, device: Device, tile: Tile, most: tuple[int, int]) -> tuple[int, int]:
    """How many blocks lie down and across the output."""
    tiles = ceil_div(problem.m, tile.rows), ceil_div(problem.n, tile.cols)
    if problem.batch * problem.m * problem.n * problem.k < _LEAST_WORK_TO_SHARE:
        return ceil_div(tiles[0], most[0]), ceil_div(tiles[1], most[1])

    def cost(down: int, across: int) -> int:
        rows, cols = down * tile.rows, across * tile.cols
        return rows * cols + _LOADING_COST * (rows + cols)

    return partition(tiles, most, problem.batch * problem.splits, device.compute_units, cost)[1:]
