"""Int8 products on Intel's AMX, a CPU's matrix unit. One instruction multiplies 16 rows by 16 columns, over 64 of K."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from clkern.device import Device
from clkern.dtypes import INT32
from clkern.kernels.base import MANY_TOKENS, option
from clkern.kernels.gemm.dots import AMX
from clkern.kernels.gemm.problem import Product, ProductSchedule
from clkern.kernels.gemm.quantized_lhs import QuantizedLhs
from clkern.kernels.launch import Launch, sizes
from clkern.layout import ceil_div, round_up

_SIDE, _VECTORS = 16, 2  # the rows and the 32-bit columns of a tile register; the registers across a strip
_DEPTH, _LEAST_DEPTH = 64, 32  # of one instruction. With smaller groups, VNNI is as fast
_LARGEST_GROUP = 256
_ITEMS_PER_CORE = 2


@dataclass(frozen=True)
class Amx(ProductSchedule):
    name = "amx"

    rows: int = option(_SIDE, 2 * _SIDE)
    block_rows: int = option(32, 64, 128, 256, 512, 1024)  # that share one unpacked copy of the weights
    block_depth: int = option(1024, 2048, 4096)

    @staticmethod
    def serves(problem: Product, device: Device) -> bool:
        group = problem.depth.padded_group or _LEAST_DEPTH
        has_int8_rows = isinstance(problem.lhs, QuantizedLhs) and problem.lhs.is_integer and not problem.routing
        is_whole = group % _LEAST_DEPTH == 0 and group <= _LARGEST_GROUP and problem.k > 0
        return AMX.name in device.integer_dots and has_int8_rows and is_whole

    @classmethod
    def default(cls, problem: Product, device: Device) -> Amx:
        return cls(_SIDE if problem.m < MANY_TOKENS else 2 * _SIDE, 256, 1024)

    @classmethod
    def candidates(cls, problem: Product, device: Device) -> Iterable[Amx]:
        return cls.default(problem, device).varied(block_rows=(64, 128, 256, 512, 1024), block_depth=(1024, 2048, 4096))

    def lower(self, problem: Product, device: Device) -> list[Launch]:
        tile = replace(problem.tile(device, self.rows, _VECTORS, _SIDE, "portable"), dot=AMX)
        depth = _LEAST_DEPTH if (tile.group or _DEPTH) % _DEPTH else _DEPTH
        groups = problem.depth.groups(problem.k)
        groups_at_once = next(count for count in (4, 3, 2, 1) if groups % count == 0)
        unit = groups_at_once * (tile.group or depth)
        depth_blocks = ceil_div(problem.padded_k, self.block_depth // unit * unit)
        across = ceil_div(problem.n, tile.cols)
        wanted = max(
            ceil_div(problem.m, self.block_rows), ceil_div(_ITEMS_PER_CORE * device.compute_units, across or 1)
        )
        item_rows = round_up(ceil_div(problem.m, wanted), self.rows) or self.rows
        arguments = {
            "tile": tile.resized(1, _VECTORS, _SIDE),  # the vector unit takes the sums one row at a time
            "amx": self,
            "depth": depth,
            "groups_at_once": groups_at_once,
            "prefetch": "prefetch" in problem.rhs.defs,
        }
        numbers = sizes(
            INT32, item_rows=item_rows, block_depth=round_up(ceil_div(problem.padded_k, depth_blocks), unit)
        )
        kept_rows = self.block_rows + groups_at_once * self.rows
        return problem.launches(
            device,
            self.name,
            tile,
            (tile.rows, tile.cols),
            arguments,
            numbers,
            groups=(ceil_div(problem.m, item_rows), across),
            private_bytes=self.block_depth * tile.cols + kept_rows * tile.total_bytes // tile.rows,
        )

    @property
    def block(self) -> tuple[int, int]:
        return self.block_rows, _VECTORS * _SIDE
