"""The CPU schedule for a few queries, as in decoding: vectors lie along the head, and the cache streams by once."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from clkern.device import Device
from clkern.kernels.attention.forward import Forward
from clkern.kernels.attention.problem import SPLITS, Work
from clkern.kernels.base import WIDTHS, Schedule, option
from clkern.kernels.launch import Launch
from clkern.layout import ceil_div


@dataclass(frozen=True)
class Thin(Schedule[Forward]):
    name = "thin"

    rows: int = option(1, 2, 3, 4)
    step: int = option(1, 2, 4, 8)  # keys per register tile of Q K^T, and value vectors per tile of P V
    width: int = option(*WIDTHS)
    keys: int = option(16, 32, 64, 128, 256)  # keys per block of the online softmax
    splits: int = option(*SPLITS)

    @classmethod
    def default(cls, problem: Forward, device: Device) -> Thin:
        rows = max(1, ceil_div(problem.rows, max(1, ceil_div(problem.rows, 4))))
        step = 2 if 5 * rows >= device.vector_registers else 8 if rows == 1 else 4
        splits = problem.splits_to_fill(device.compute_units, ceil_div(problem.rows, rows))
        return cls(rows, step, problem.width(device), 64, splits)

    @classmethod
    def candidates(cls, problem: Forward, device: Device) -> Iterable[Thin]:
        default = cls.default(problem, device)
        yield from default.varied(rows=sorted({1, default.rows}), step=(2, 4, 8), keys=(32, 128))
        yield from default.varied(splits=(1, 2, 4, 16))

    def why_not(self, problem: Forward, device: Device) -> str | None:
        return problem.why_not_width(self.width, device)

    def lower(self, problem: Forward, device: Device) -> list[Launch]:
        vectors = ceil_div(problem.widest, self.width)
        row_elements = (2 * vectors + self.width) * self.width + 2 * self.keys
        work = Work(
            self.name,
            {"vec": problem.accumulator.vector(self.width), "vectors": vectors, "step": self.step},
            block_rows=self.rows,
            block_keys=self.keys,
            blocks=ceil_div(problem.rows, self.rows),
            splits=self.splits,
            private_bytes=self.rows * row_elements * problem.accumulator.size,
        )
        return problem.launches(device, work)
