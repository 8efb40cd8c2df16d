"""The GPU schedules: a work-group holds a block of queries in local memory, and stages blocks of keys beside it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

from clkern.device import Device
from clkern.kernels.attention.backward import Backward
from clkern.kernels.attention.forward import Forward
from clkern.kernels.attention.problem import FEW_ROWS, GROUPS_TO_FILL_A_UNIT, SPLITS, H, Heads, Work, has_few_registers
from clkern.kernels.base import Schedule, option
from clkern.kernels.launch import Launch, workspace
from clkern.layout import ceil_div, next_power_of_two

G = TypeVar("G", bound="Group[Any]")

_SIDES = (1, 2, 4, 8, 16, 32, 64)
_SUMS = 16  # for each work-item. With more, registers and local memory leave no room for other work-groups


class Cell(NamedTuple):
    """One score of a work-item's tile. `row` and `key` say which of the tile's rows and keys meet in it."""

    name: str
    held: int
    walked: int
    row: int
    key: int


@dataclass(frozen=True)
class Group(Schedule[H]):
    """The options are named for a group that holds rows and walks keys. For `dk` and `dv` the two change places."""

    name = "staged"

    down: int = option(*_SIDES)  # work-items that take different rows
    across: int = option(*_SIDES)  # work-items that share a row's keys, and then its columns
    rows: int = option(1, 2, 4, 8)  # rows per work-item
    keys: int = option(1, 2, 4, 8)  # keys per work-item and block
    width: int = option(1, 2, 4)
    splits: int = option(*SPLITS)

    @classmethod
    def _for_many(cls: type[G], lines: int, problem: Heads, device: Device) -> G:
        """A tile that holds up to `lines` rows or keys."""
        if device.is_cpu:
            down, across, rows = 8, 16, 4
        else:
            sums, columns = _SUMS // (1 + has_few_registers(device)), next_power_of_two(max(64, problem.widest))
            across = 16 if 2 * columns <= 16 * sums else 32
            down, rows = 256 // across, max(1, sums * across // columns)
        rows = min(rows, next_power_of_two(ceil_div(lines, down)))
        return cls(down, across, rows, 2, min(4, problem.width(device)), 1)

    def why_not(self, problem: H, device: Device) -> str | None:
        return problem.why_not_width(self.width, device)

    @abstractmethod
    def _local_elements(self, problem: Heads) -> int: ...

    @property
    def _held(self) -> int:
        return self.down * self.rows

    @property
    def _walked(self) -> int:
        return self.across * self.keys

    def _line(self, depth: int) -> int:
        """Vectors per row or key in local memory. An odd length puts the lines in different banks."""
        return ceil_div(depth, self.width) | 1

    def _local_bytes(self, problem: Heads) -> int:
        return self._local_elements(problem) * problem.accumulator.size

    def _fitted(self: G, problem: Heads, device: Device) -> G:
        tile, (group,) = self, device.fit_group(256)
        while tile.down * tile.across > group:
            tile = tile._halved("down", "across")
        while tile._local_bytes(problem) > device.local_bytes and max(tile._held, tile._walked) > 1:
            tile = tile._halved("rows", "down") if tile._held > tile._walked else tile._halved("keys", "across")
        return tile

    def _halved(self: G, first: str, second: str) -> G:
        name = first if getattr(self, first) > 1 else second
        return replace(self, **{name: getattr(self, name) // 2})

    def _work(self, problem: Heads, template: str, splits: int, holds_keys: bool = False, **arguments: Any) -> Work:
        places = [(held, walked) for held in range(self.rows) for walked in range(self.keys)]
        cells = (Cell(f"{h}_{w}", h, w, *((w, h) if holds_keys else (h, w))) for h, w in places)
        arguments |= {"vec": problem.accumulator.vector(self.width), "down": self.down, "across": self.across}
        arguments |= {"item_held": self.rows, "item_walked": self.keys, "cells": tuple(cells), "holds_keys": holds_keys}
        arguments |= {"line": self._line(problem.depth), "value_line": self._line(problem.value_depth)}
        columns = ceil_div(problem.widest, self.width * self.across) * self.width
        row_elements = columns * (2 if holds_keys else 1) + self.width + self.keys + 4
        return Work(
            template,
            arguments,
            block_rows=self._walked if holds_keys else self._held,
            block_keys=self._held if holds_keys else self._walked,
            blocks=ceil_div(problem.keys if holds_keys else problem.rows, self._held),
            splits=splits,
            group_size=self.down * self.across,
            local_bytes=self._local_bytes(problem),
            private_bytes=self.rows * row_elements * problem.accumulator.size,
        )


@dataclass(frozen=True)
class Staged(Group[Forward]):
    """Decoding has too few rows to fill a device, so it splits the keys over groups."""

    @classmethod
    def default(cls, problem: Forward, device: Device) -> Staged:
        if problem.rows <= FEW_ROWS:
            tile = cls(max(2, next_power_of_two(problem.rows)), 32, 1, 1, min(4, problem.width(device)), 1)
        else:
            tile = cls._for_many(problem.rows, problem, device)
        tile, places = tile._fitted(problem, device), device.compute_units * GROUPS_TO_FILL_A_UNIT
        return replace(tile, splits=problem.splits_to_fill(places, ceil_div(problem.rows, tile._held)))

    @classmethod
    def candidates(cls, problem: Forward, device: Device) -> Iterable[Staged]:
        default = cls.default(problem, device)
        yield from default.varied(splits=(1, 4, 16, 64))
        if device.is_cpu:
            return
        if problem.rows <= FEW_ROWS:
            yield from default.varied(down=(1, 2, 4, 8), across=(16, 32, 64), keys=(1, 2))
        else:
            yield from default.varied(down=(8, 16), across=(8, 16), rows=(2, 4, 8), keys=(1, 2, 4))

    def lower(self, problem: Forward, device: Device) -> list[Launch]:
        return problem.launches(device, self._work(problem, self.name, self.splits))

    def _local_elements(self, problem: Heads) -> int:
        lines = self._held * self._line(problem.depth) + self._walked * self._line(problem.widest)
        return lines * self.width + self._held * ((self._walked | 1) + (self.across | 1)) + 2


@dataclass(frozen=True)
class StagedBackward(Group[Backward]):
    """One launch holds rows and sums `dq` over the keys. A second holds keys, and sums `dk` and `dv` over the rows."""

    @classmethod
    def default(cls, problem: Backward, device: Device) -> StagedBackward:
        tile = cls._for_many(_SIDES[-1], problem, device)._fitted(problem, device)
        places = device.compute_units * GROUPS_TO_FILL_A_UNIT
        splits = problem.splits_to_fill(places, ceil_div(problem.keys, tile._held))
        return replace(tile, splits=min(splits, next_power_of_two(problem.rows // (2 * tile._walked))))

    @classmethod
    def candidates(cls, problem: Backward, device: Device) -> Iterable[StagedBackward]:
        default = cls.default(problem, device)
        yield from default.varied(splits=(1, 4, 16))
        if not device.is_cpu:
            yield from default.varied(down=(8, 16), across=(8, 16), rows=(1, 2, 4), keys=(1, 2, 4))

    def lower(self, problem: Backward, device: Device) -> list[Launch]:
        row_targets, key_targets = problem.row_targets(), problem.key_targets(self.splits, accumulates=False)
        delta = problem.by_rows(workspace("delta", problem.accumulator, *problem.lse.shape[:-1], 2), "delta")
        by_rows = self._work(problem, "staged_backward", 1, dk=None, dv=None, dmask=None)
        by_keys = self._work(problem, "staged_backward", self.splits, holds_keys=True, dq=None, dmask=None)
        return [
            problem.launch(by_rows, problem.saved, [delta, *row_targets]),
            problem.launch(by_keys, [*problem.saved, delta], key_targets),
            *problem.totals(device, row_targets + key_targets),
        ]

    def _local_elements(self, problem: Heads) -> int:
        held = self._held * (self._line(problem.depth) + self._line(problem.value_depth))
        return (held + self._walked * self._line(problem.widest)) * self.width + self._held * (self._walked | 1) + 1
