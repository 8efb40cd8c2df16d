"""The CPU schedule for a few queries, as in decoding: vectors lie along the head, and the cache streams by once."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from clkern.device import Device
from clkern.kernels.attention.heads import SPLITS, Heads
from clkern.kernels.base import WIDTHS, Schedule, option
from clkern.kernels.launch import Launch
from clkern.layout import ceil_div, round_up


@dataclass(frozen=True)
class Thin(Schedule[Heads]):
    name = "thin"

    rows: int = option(1, 2, 3, 4)
    step: int = option(1, 2, 4, 8)  # keys, and then vectors of the values, that meet the rows in registers
    width: int = option(*WIDTHS)
    keys: int = option(16, 32, 64, 128, 256)  # between two updates of the softmax
    splits: int = option(*SPLITS)

    @classmethod
    def default(cls, problem: Heads, device: Device) -> Thin:
        rows = max(1, ceil_div(problem.rows, max(1, ceil_div(problem.rows, 4))))
        step = 2 if 5 * rows >= device.vector_registers else 8 if rows == 1 else 4
        return cls(rows, step, problem.width(device), 64, problem.splits_to_fill(device.compute_units, rows))

    @classmethod
    def candidates(cls, problem: Heads, device: Device) -> Iterable[Thin]:
        default = cls.default(problem, device)
        yield from default.varied(rows=sorted({1, default.rows}), step=(2, 4, 8), keys=(32, 128))
        yield from default.varied(splits=(1, 2, 4, 16))

    def why_not(self, problem: Heads, device: Device) -> str | None:
        return problem.why_not_width(self.width, device)

    def lower(self, problem: Heads, device: Device) -> list[Launch]:
        padded = round_up(problem.depth, self.width)
        arguments = {"vec": problem.accumulator.vector(self.width), "padded": padded}
        return problem.launches(
            device,
            self.name,
            {**arguments, "block_rows": self.rows, "block_keys": self.keys, "step": self.step},
            block=(self.rows, self.keys),
            splits=self.splits,
            private_bytes=self.rows * (2 * padded + self.keys + self.width**2) * problem.accumulator.size,
        )
