"""The schedule for a GPU's tensor cores: warps multiply fragments of blocks that pass through a ring of buffers.

Nothing is rounded on the way in. A quantized weight goes in as its codes, and its scales are applied to float32 sums.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from clkern.device import Device
from clkern.dtypes import FLOAT16, FLOAT32, INT8
from clkern.kernels.base import option
from clkern.kernels.fragments import Block, Fragment, Patch
from clkern.kernels.gemm.dots import integer_dot
from clkern.kernels.gemm.problem import Product, ProductSchedule
from clkern.kernels.gemm.tile import Tile
from clkern.kernels.launch import Launch

_WIDTH = 4  # of one load of weights
_BLOCK, _LINE_BYTES = 128, 64  # a default block's rows and columns at most, and its depth
_LEAST_GROUP_TO_SHARE_LOADS = 128
_LANE_SUMS = 64  # in a default patch
_MOST_HELD = 6  # chunks that wait in a lane's registers
_FLAG_BYTES = 16  # of local memory, where a group agrees that it can hold them
_SIDES, _WARPS = (8, 16, 32, 64, 128), (1, 2, 4, 8, 16)


@dataclass(frozen=True)
class Mma(ProductSchedule):
    name = "mma"
    least_unsplit_block = 32 * 64  # tensor cores are so fast that Split-K's second launch would cost more than it saves

    rows: int = option(*_SIDES)  # of each warp's patch
    cols: int = option(*_SIDES)
    warps_down: int = option(*_WARPS)
    warps_across: int = option(*_WARPS)
    depth: int = option(16, 32, 64, 128)  # of K in each buffer
    buffers: int = option(2, 3, 4)

    @staticmethod
    def fragment(problem: Product, device: Device) -> Fragment | None:
        """The fragment that holds both operands exactly and never spans two quantization groups, if there is one."""
        fragment, weights = Fragment.of(device, problem.lhs.element), problem.rhs.format
        if not fragment or problem.accumulator is not FLOAT32:
            return None
        is_exact = weights.is_integer or weights.bits == 8 or weights.element is fragment.element
        return fragment if is_exact and (problem.depth.group or 0) % fragment.depth == 0 else None

    @classmethod
    def default(cls, problem: Product, device: Device) -> Mma:
        fragment = cls._fragment(problem, device)
        instruction, (items,) = fragment.instruction, device.fit_group(256)
        depth, buffers = _LINE_BYTES // fragment.element.size, 3 if fragment.has_async_copy else 2
        mma = cls(instruction.rows, instruction.cols, 1, 1, depth, buffers)
        # Folding sums into totals takes still more registers where the rows have scales or sums of their own.
        tile = mma._tile(problem, device)
        is_crowded = _folds(tile) and (tile.dot.is_integer or tile.has_minimum)
        while mma._patch(fragment).lane_sums < _LANE_SUMS // (1 + is_crowded):
            mma = mma._doubled("rows", "cols")
        while 2 * mma._items(fragment) <= items and min(mma.block) < _BLOCK:
            mma = mma._doubled("warps_down", "warps_across")
        while smaller := next(mma._smaller(problem, device, fragment), None):
            mma = smaller
        return replace(mma, buffers=2) if mma._local_bytes(problem, fragment) > device.local_bytes else mma

    @classmethod
    def candidates(cls, problem: Product, device: Device) -> Iterable[Mma]:
        default = cls.default(problem, device)
        yield from default.varied(depth=(default.depth, 2 * default.depth), buffers=(2, 3, 4))
        for names in ("rows", "cols"), ("warps_down", "warps_across"), ("rows", "warps_down"), ("cols", "warps_across"):
            around = {name: [getattr(default, name) * halves // 2 for halves in (1, 2, 4)] for name in names}
            yield from default.varied(**around, buffers=(2, 3))

    def why_not(self, problem: Product, device: Device) -> str | None:
        fragment = self._fragment(problem, device)
        for name, least in _least(fragment).items():
            if getattr(self, name) % least:
                return f"{name} is {getattr(self, name)}; expected a multiple of {least}"
        return problem.why_not_staged(self._tile(problem, device), self.block[1])

    def lower(self, problem: Product, device: Device) -> list[Launch]:
        fragment, tile = self._fragment(problem, device), self._tile(problem, device)
        blocks = self._blocks(problem, fragment)
        items, local_bytes = self._items(fragment), self._local_bytes(problem, fragment)
        has_chunks = blocks[1].is_across or ("chunk" in problem.rhs.defs and problem.rhs.memory_order == "col_major")
        copied = tuple(itertools.compress(blocks, (problem.lhs.has_chunks(fragment.chunk), has_chunks)))
        can_hold = not fragment.has_async_copy and local_bytes + _FLAG_BYTES <= device.local_bytes
        held = _held(problem, copied, items) if can_hold else ()
        local_bytes += _FLAG_BYTES * bool(held)
        loaded = tile.resized(1, problem.rhs.strip.vectors, problem.rhs.strip.width or _WIDTH)
        has_codes = fragment.element is FLOAT16 and "codes" in problem.rhs.defs
        arguments = {
            "fragment": fragment,
            "patch": self._patch(fragment)._replace(sums_rows=tile.sums_rows),
            "warps_across": self.warps_across,
            "blocks": blocks,
            "loaded": loaded,
            "coded": replace(loaded, dot=integer_dot("bytes", tile.weights)) if has_codes else None,
            "copied": copied,
            "held": held,
            "is_roomy": self._patch(fragment).lane_sums * (1 + _folds(tile)) > fragment.instruction.lane_sums,
            "lhs_along_depth": not problem.lhs.has_adjacent_rows,
            "fold_step": math.gcd(self.depth, tile.segment) if _folds(tile) else None,
        }
        return problem.launches(
            device, self.name, tile, self.block, arguments, group_size=items, local_bytes=local_bytes
        )

    @property
    def block(self) -> tuple[int, int]:
        return self.warps_down * self.rows, self.warps_across * self.cols

    @classmethod
    def _fragment(cls, problem: Product, device: Device) -> Fragment:
        fragment = cls.fragment(problem, device)
        assert fragment, "the problem lists this schedule only where there is one"
        return fragment

    def _patch(self, fragment: Fragment) -> Patch:
        return Patch("sums", fragment, self.rows // fragment.lines("left"), self.cols // fragment.lines("right"))

    def _items(self, fragment: Fragment) -> int:
        return self.warps_down * self.warps_across * fragment.lanes

    def _blocks(self, problem: Product, fragment: Fragment) -> tuple[Block, Block]:
        rows, cols = self.block
        is_across = fragment.loads_across and "chunk" in problem.rhs.defs and problem.rhs.memory_order != "col_major"
        ring = self.depth, self.buffers
        return (
            Block("lhs_block", "left", fragment.element, rows, *ring, False, fragment.slab("left", False)),
            Block("rhs_block", "right", fragment.element, cols, *ring, is_across, fragment.slab("right", is_across)),
        )

    def _local_bytes(self, problem: Product, fragment: Fragment) -> int:
        return sum(block.nbytes for block in self._blocks(problem, fragment))

    def _tile(self, problem: Product, device: Device) -> Tile:
        """One lane's sums as a tile. Its rows are adjacent, and its vectors lie a fragment apart."""
        fragment = self._fragment(problem, device)
        width, patch = fragment.instruction.width, self._patch(fragment)
        tile = problem.tile(device, patch.lane_rows, patch.across, width, problem.dots(device, width)[-1].name)
        dot = integer_dot("bytes", problem.rhs.format) if fragment.element is INT8 else tile.dot
        return replace(tile, dot=dot, vector_step=fragment.instruction.cols)

    def _doubled(self, down: str, across: str) -> Mma:
        rows, cols = self.block
        name = down if rows <= cols else across
        return replace(self, **{name: 2 * getattr(self, name)})

    def _smaller(self, problem: Product, device: Device, fragment: Fragment) -> Iterator[Mma]:
        """Halves of a block that overhangs the output, or leaves compute units idle. The best comes first."""
        (rows, cols), items = self.block, self._items(fragment)
        least_bytes = replace(self, buffers=2)._local_bytes(problem, fragment)
        is_too_large = problem.groups(rows, cols) < device.compute_units or least_bytes > device.local_bytes
        sides = [("rows", "warps_down")] if rows >= 2 * problem.m or is_too_large else []
        if cols > problem.rhs.strip.cols(_WIDTH) and (cols >= 2 * problem.n or is_too_large):
            is_first = rows < 2 * problem.m and (cols > rows or cols >= 2 * problem.n)
            sides.insert(0 if is_first else 1, ("cols", "warps_across"))
        for side, warps in sides:
            for name in (warps, side) if items > _LEAST_GROUP_TO_SHARE_LOADS else (side, warps):
                if getattr(self, name) > _least(fragment).get(name, 1) and (name == side or items > device.warp_width):
                    yield replace(self, **{name: getattr(self, name) // 2})


def _held(problem: Product, copied: Iterable[Block], items: int) -> tuple[tuple[Block, int], ...]:
    """The chunks that an item can copy by pointers that only move on: each as a block and the first item's task."""
    is_steady = {"left": problem.lhs.has_steady_chunks, "right": "depth_stride" in problem.rhs.defs}
    blocks = [block for block in copied if is_steady[block.side] and block.chunks >= items]
    held = tuple((block, first) for block in blocks for first in range(0, block.chunks, items))
    return held if len(held) <= _MOST_HELD else ()


def _least(fragment: Fragment) -> dict[str, int]:
    return {"rows": fragment.lines("left"), "cols": fragment.lines("right"), "depth": fragment.depth}


def _folds(tile: Tile) -> bool:
    """Whether the sums are added to totals along the way: at each new scale, or before they would overflow."""
    return bool(tile.group) or tile.is_long
