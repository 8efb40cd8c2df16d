"""Attention on a GPU's tensor cores. Both products are transposed, so that a lane has many keys of a few rows."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from clkern.device import Device
from clkern.dtypes import FLOAT16, FLOAT32
from clkern.kernels.attention.forward import Forward
from clkern.kernels.attention.problem import SPLITS, Work
from clkern.kernels.attention.staged import Cell
from clkern.kernels.base import Schedule, option
from clkern.kernels.fragments import Block, Fragment, Patch
from clkern.kernels.launch import Launch
from clkern.layout import ceil_div, next_power_of_two, round_up

_GROUPS_TO_FILL_A_UNIT = 2
_ROWS, _KEYS = 64, 32  # the most rows and keys of a default work-group
_WIDEST = 256
_MOST_LANE_COLUMNS = 32  # value columns per lane; each needs a bit of a 32-bit mask of infinities
_FLOAT16_LIFT = 1 << 15  # weights are 1 at most, and this keeps small ones above float16's least


class Layout(NamedTuple):
    scores: Patch  # keys down, rows across
    sums: Patch  # the values' columns down, rows across
    queries: Block
    keys: Block
    values: Block
    weights: Block  # two buffers: the softmax weights rounded to 16 bits, and their rounding errors
    shares: int  # lanes that have keys of one row

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.queries, self.keys, self.values, self.weights

    @property
    def local_bytes(self) -> int:
        return sum(block.nbytes for block in self.blocks) + 4 * (self.queries.lines * (self.shares | 1) + 2)


@dataclass(frozen=True)
class Mma(Schedule[Forward]):
    name = "mma"

    row_warps: int = option(1, 2, 4, 8, 16)  # warps that take different rows
    key_warps: int = option(1, 2, 4, 8, 16)  # warps that share a row's keys, and then its columns
    rows: int = option(1, 2, 4)  # fragments for each warp
    keys: int = option(1, 2, 4, 8)
    splits: int = option(*SPLITS)

    @staticmethod
    def fragment(problem: Forward, device: Device) -> Fragment | None:
        """The matrix instruction to use, if any. A float32 result needs the caller's leave, as float32 queries do."""
        element = problem.k.type
        served = (FLOAT16, FLOAT32) if element is problem.arithmetic is FLOAT16 else (element,)
        if problem.v.type is not element or problem.q.type not in served or problem.out.type not in served:
            return None
        if any(tensor.strides[-1] != 1 for tensor in (problem.q, problem.k, problem.v)):
            return None
        if problem.accumulator is not FLOAT32 or not (problem.depth and problem.value_depth):
            return None
        return Fragment.of(device, element) if problem.widest <= _WIDEST else None

    @classmethod
    def default(cls, problem: Forward, device: Device) -> Mma:
        fragment = cls._fragment(problem, device)
        instruction = fragment.instruction
        rows = max(1, fragment.lanes // 2 // instruction.cols)
        warp_rows, (items,) = rows * instruction.cols, device.fit_group(256)
        lane_columns = min(_MOST_LANE_COLUMNS, instruction.lane_sums // (rows * instruction.width))
        key_warps = next_power_of_two(ceil_div(problem.value_depth, lane_columns * fragment.lanes_down))
        least_warps = device.warp_width // fragment.lanes  # the driver's warp may hold several of the instruction's
        key_warps = max(key_warps, least_warps * warp_rows // max(warp_rows, next_power_of_two(problem.rows)))
        row_warps = min(_ROWS, next_power_of_two(problem.rows), items // fragment.lanes // key_warps * warp_rows)
        keys = min(_KEYS, 2 * fragment.lanes)
        mma = cls(max(1, row_warps // warp_rows), key_warps, rows, max(1, keys // key_warps // instruction.rows), 1)
        while mma.row_warps > 1 and mma._layout(problem, fragment).local_bytes > device.local_bytes:
            mma = replace(mma, row_warps=mma.row_warps // 2)
        blocks = ceil_div(problem.rows, mma.row_warps * warp_rows)
        return replace(mma, splits=problem.splits_to_fill(device.compute_units * _GROUPS_TO_FILL_A_UNIT, blocks))

    @classmethod
    def candidates(cls, problem: Forward, device: Device) -> Iterable[Mma]:
        default = cls.default(problem, device)
        yield from default.varied(splits=(1, 4, 16, 64))
        key_warps = default.key_warps, min(16, 2 * default.key_warps)
        yield from default.varied(row_warps=(2, 4, 8), key_warps=key_warps, rows=(1, 2), keys=(1, 2, 4))

    def why_not(self, problem: Forward, device: Device) -> str | None:
        fragment = self._fragment(problem, device)
        layout = self._layout(problem, fragment)
        if (columns := layout.sums.lane_rows) > _MOST_LANE_COLUMNS:
            return f"each work-item takes {columns} columns of the values; expected {_MOST_LANE_COLUMNS} at most"
        if (keys := layout.keys.lines) % fragment.depth:
            return f"its work-group takes {keys} keys at a time; expected a multiple of {fragment.depth}"
        return None

    def lower(self, problem: Forward, device: Device) -> list[Launch]:
        fragment = self._fragment(problem, device)
        layout = self._layout(problem, fragment)
        places = [(row, key) for row in range(len(layout.scores.lane_cols)) for key in range(layout.scores.lane_rows)]
        arguments = {
            "fragment": fragment,
            "layout": layout,
            "row_warps": self.row_warps,
            "cells": tuple(Cell(f"{row}_{key}", row, key, row, key) for row, key in places),
            "lift": _FLOAT16_LIFT if fragment.element is FLOAT16 else 1,
            "vec": FLOAT32.vector(1),
        }
        work = Work(
            Mma.name,
            arguments,
            block_rows=layout.queries.lines,
            block_keys=layout.keys.lines,
            blocks=ceil_div(problem.rows, layout.queries.lines),
            splits=self.splits,
            group_size=self.row_warps * self.key_warps * fragment.lanes,
            local_bytes=layout.local_bytes,
            private_bytes=8 * (layout.scores.lane_sums + layout.sums.lane_sums),
        )
        return problem.launches(device, work)

    @classmethod
    def _fragment(cls, problem: Forward, device: Device) -> Fragment:
        fragment = cls.fragment(problem, device)
        assert fragment, "the problem lists this schedule only where there is one"
        return fragment

    def _layout(self, problem: Forward, fragment: Fragment) -> Layout:
        columns = ceil_div(problem.value_depth, self.key_warps * fragment.instruction.rows)
        scores, sums = Patch("scores", fragment, self.keys, self.rows), Patch("sums", fragment, columns, self.rows)
        rows, keys = self.row_warps * scores.cols, self.key_warps * scores.rows
        element, depth = fragment.element, round_up(problem.depth, fragment.depth)
        return Layout(
            scores,
            sums,
            Block("query_block", "right", element, rows, depth),
            Block("key_block", "left", element, keys, depth),
            Block("value_block", "left", element, self.key_warps * sums.rows, keys, is_across=True),
            Block("weight_block", "right", element, rows, keys, buffers=2),
            self.key_warps * fragment.lanes_down,
        )
