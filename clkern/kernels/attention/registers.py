"""The CPU schedules for prefill and training. Each query has a lane, so the softmax needs no sum across lanes."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from clkern.device import Device
from clkern.kernels.attention.backward import Backward
from clkern.kernels.attention.forward import Forward
from clkern.kernels.attention.problem import SPLITS, H, Heads, Work
from clkern.kernels.base import MANY_TOKENS, WIDTHS, Schedule, option
from clkern.kernels.launch import Launch
from clkern.layout import ceil_div, next_power_of_two, round_up

L = TypeVar("L", bound="Lanes[Any]")

_ITEMS_TO_BALANCE_A_CORE = 4


@dataclass(frozen=True)
class Lanes(Schedule[H]):
    name = "registers"

    vectors: int = option(1, 2, 3, 4, 6)  # vectors of queries per work-item
    step: int = option(2, 4, 8)  # keys per register tile of Q K^T, and value columns per tile of P V
    width: int = option(*WIDTHS)
    keys: int = option(16, 32, 64, 128)  # keys per block of the online softmax
    splits: int = option(*SPLITS)

    @classmethod
    def default(cls: type[L], problem: Heads, device: Device) -> L:
        width = device.lanes(problem.accumulator)
        wanted = max(1, ceil_div(problem.rows, width))
        choices = (3, 4, 2) if device.vector_registers >= 32 else (3, 2)
        vectors = min(wanted, min(choices, key=lambda choice: round_up(wanted, choice) * (1 + 0.25 / choice)))
        if problem.lengths and problem.q.shape[-3] >= MANY_TOKENS:  # a prompt that goes into a cache
            vectors = choices[0]
        tile = cls(vectors, 8 if 9 * vectors < device.vector_registers else 4, width, 32, 1)
        while tile.vectors > 1 and tile._private_bytes(problem) > device.private_bytes:
            tile = replace(tile, vectors=tile.vectors - 1)
        return replace(tile, splits=tile._default_splits(problem, device))

    @classmethod
    def candidates(cls: type[L], problem: Heads, device: Device) -> Iterable[L]:
        default = cls.default(problem, device)
        tiles = default.varied(vectors=(1, 2, 3, 4, 6), step=(4, 8), keys=(32, 64))
        yield from (tile for tile in tiles if tile.vectors * tile.step < device.vector_registers)
        yield from default.varied(keys=(16, 128))
        yield from default.varied(splits=(1, 2, 4))

    def why_not(self, problem: H, device: Device) -> str | None:
        return problem.why_not_width(self.width, device)

    @abstractmethod
    def _default_splits(self, problem: Heads, device: Device) -> int: ...

    @abstractmethod
    def _private_lines(self) -> int:
        """How many rows and keys of a head's width a work-item holds."""

    @property
    def _rows(self) -> int:
        return self.vectors * self.width

    def _padded(self, problem: Heads) -> int:
        return round_up(problem.widest, max(self.width, self.step))

    def _private_bytes(self, problem: Heads) -> int:
        blocks = 5 if problem.softcap else 4  # with the mask's, both ways round, and the cap's slopes
        scores = (blocks * self.keys + 8) * self._rows
        return (self._private_lines() * self._padded(problem) + scores) * problem.accumulator.size

    def _work(self, problem: Heads, template: str, blocks: int, **arguments: Any) -> Work:
        arguments |= {"vec": problem.accumulator.vector(self.width), "padded": self._padded(problem)}
        arguments |= {"vectors": self.vectors, "step": self.step}
        private_bytes = self._private_bytes(problem)
        return Work(template, arguments, self._rows, self.keys, blocks, self.splits, private_bytes=private_bytes)


@dataclass(frozen=True)
class Registers(Lanes[Forward]):
    """A work-item takes one block of rows through its split of the keys."""

    def lower(self, problem: Forward, device: Device) -> list[Launch]:
        return problem.launches(device, self._work(problem, self.name, ceil_div(problem.rows, self._rows)))

    def _default_splits(self, problem: Heads, device: Device) -> int:
        return problem.splits_to_fill(device.compute_units, ceil_div(problem.rows, self._rows))

    def _private_lines(self) -> int:
        return 2 * self._rows + max(self._rows, self.keys)


@dataclass(frozen=True)
class RegistersBackward(Lanes[Backward]):
    """A work-item takes its split of the rows through all the keys, so one pass gives every gradient."""

    def lower(self, problem: Backward, device: Device) -> list[Launch]:
        targets = [*problem.row_targets(), *problem.key_targets(self.splits, accumulates=True)]
        work = self._work(problem, "registers_backward", 1, dmask=None)
        return [problem.launch(work, problem.saved, targets), *problem.totals(device, targets)]

    def _default_splits(self, problem: Heads, device: Device) -> int:
        is_even = problem.heads % device.compute_units == 0
        splits = problem.splits_to_fill(device.compute_units * (1 if is_even else _ITEMS_TO_BALANCE_A_CORE), 1)
        return min(splits, next_power_of_two(problem.rows // (2 * self._rows)))

    def _private_lines(self) -> int:
        return 5 * self._rows + 2 * self.keys
