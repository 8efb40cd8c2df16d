"""The GPU schedule: a work-group stages keys and values in local memory. Decoding splits the keys over groups."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from clkern.device import Device
from clkern.kernels.attention.heads import FEW_ROWS, SPLITS, Heads
from clkern.kernels.base import Schedule, option
from clkern.kernels.launch import Launch
from clkern.layout import ceil_div, next_power_of_two

_GROUPS_TO_FILL_A_UNIT = 4
_SIDES = (1, 2, 4, 8, 16, 32, 64)


@dataclass(frozen=True)
class Staged(Schedule[Heads]):
    name = "staged"

    down: int = option(*_SIDES)  # work-items that take different rows
    across: int = option(*_SIDES)  # work-items that share a row's keys, and then its columns
    rows: int = option(1, 2, 4, 8)  # for each work-item
    keys: int = option(1, 2, 4, 8)
    width: int = option(1, 2, 4)
    splits: int = option(*SPLITS)

    @classmethod
    def default(cls, problem: Heads, device: Device) -> Staged:
        width = min(4, problem.width(device))
        if problem.rows <= FEW_ROWS:
            tile = cls(max(2, next_power_of_two(problem.rows)), 32, 1, 1, width, 1)
        else:
            tile = cls(8, 16, min(4, next_power_of_two(ceil_div(problem.rows, 8))), 2, width, 1)
        (group,) = device.fit_group(256)
        while tile.down * tile.across > group:
            tile = tile._halved("down", "across")
        while tile._local_bytes(problem) > device.local_bytes and max(tile._block) > 1:
            tile = tile._halved("rows", "down") if tile._block[0] > tile._block[1] else tile._halved("keys", "across")
        places = device.compute_units * _GROUPS_TO_FILL_A_UNIT
        return replace(tile, splits=problem.splits_to_fill(places, tile._block[0]))

    @classmethod
    def candidates(cls, problem: Heads, device: Device) -> Iterable[Staged]:
        default = cls.default(problem, device)
        yield from default.varied(splits=(1, 4, 16, 64))
        if device.is_cpu:
            return
        if problem.rows <= FEW_ROWS:
            yield from default.varied(down=(1, 2, 4, 8), across=(16, 32, 64), keys=(1, 2))
        else:
            yield from default.varied(down=(8, 16), across=(8, 16), rows=(2, 4, 8), keys=(1, 2, 4))

    def why_not(self, problem: Heads, device: Device) -> str | None:
        return problem.why_not_width(self.width, device)

    def lower(self, problem: Heads, device: Device) -> list[Launch]:
        vectors = ceil_div(problem.depth, self.width)
        columns = ceil_div(vectors, self.across)
        arguments = {"vec": problem.accumulator.vector(self.width), "vectors": vectors, "item_columns": columns}
        arguments |= {"down": self.down, "across": self.across, "item_rows": self.rows, "item_keys": self.keys}
        return problem.launches(
            device,
            self.name,
            {**arguments, "block_rows": self._block[0], "block_keys": self._block[1]},
            block=self._block,
            splits=self.splits,
            group_size=self.down * self.across,
            local_bytes=self._local_bytes(problem),
            private_bytes=self.rows * ((columns + 1) * self.width + self.keys + 4) * problem.accumulator.size,
        )

    @property
    def _block(self) -> tuple[int, int]:
        return self.down * self.rows, self.across * self.keys

    def _local_bytes(self, problem: Heads) -> int:
        rows, keys = self._block
        line = (ceil_div(problem.depth, self.width) | 1) * self.width
        return ((rows + keys) * line + rows * (keys + self.across + 2)) * problem.accumulator.size

    def _halved(self, first: str, second: str) -> Staged:
        name = first if getattr(self, first) > 1 else second
        return replace(self, **{name: getattr(self, name) // 2})
