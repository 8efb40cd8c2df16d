"""The CPU schedule for many queries: each has a lane of its own, so the softmax needs no sum across lanes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from clkern.device import Device
from clkern.kernels.attention.heads import SPLITS, Heads
from clkern.kernels.base import WIDTHS, Schedule, option
from clkern.kernels.launch import Launch
from clkern.layout import ceil_div, round_up


@dataclass(frozen=True)
class Registers(Schedule[Heads]):
    name = "registers"

    vectors: int = option(1, 2, 3, 4, 6)  # of queries
    step: int = option(2, 4, 8)  # keys, and then columns of the values, that meet the queries in registers
    width: int = option(*WIDTHS)
    keys: int = option(16, 32, 64, 128)  # between two updates of the softmax
    splits: int = option(*SPLITS)

    @classmethod
    def default(cls, problem: Heads, device: Device) -> Registers:
        width = device.lanes(problem.accumulator)
        vectors = min(3, max(1, ceil_div(problem.rows, width)))
        step = 8 if 9 * vectors < device.vector_registers else 4
        return cls(vectors, step, width, 32, problem.splits_to_fill(device.compute_units, vectors * width))

    @classmethod
    def candidates(cls, problem: Heads, device: Device) -> Iterable[Registers]:
        default = cls.default(problem, device)
        tiles = default.varied(vectors=(1, 2, 3, 4, 6), step=(4, 8), keys=(32, 64))
        yield from (tile for tile in tiles if tile.vectors * tile.step < device.vector_registers)
        yield from default.varied(keys=(16, 128))
        yield from default.varied(splits=(1, 2, 4))

    def why_not(self, problem: Heads, device: Device) -> str | None:
        return problem.why_not_width(self.width, device)

    def lower(self, problem: Heads, device: Device) -> list[Launch]:
        rows, padded = self.vectors * self.width, round_up(problem.depth, max(self.width, self.step))
        arguments = {"vec": problem.accumulator.vector(self.width), "padded": padded, "vectors": self.vectors}
        return problem.launches(
            device,
            self.name,
            {**arguments, "block_rows": rows, "block_keys": self.keys, "step": self.step},
            block=(rows, self.keys),
            splits=self.splits,
            private_bytes=((2 * rows + self.keys) * padded + (self.keys + 3) * rows) * problem.accumulator.size,
        )
