"""Cuts a grid of register tiles into blocks, one for each work-item, so that a CPU's cores finish together."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from clkern.layout import ceil_div, round_up
from clkern.symbolic import smallest


class Partition(NamedTuple):
    time: float  # estimated, in the units of `cost`
    down: int  # blocks
    across: int


def partition(
    tiles: tuple[int, int], most: tuple[int, int], batch: int, cores: int, cost: Callable[[int, int], float]
) -> Partition:
    """The fastest cut of `batch` grids of `tiles`, with at `most` so many in a block. Pairs are (down, across)."""

    def counts(size: int, limit: int) -> list[int]:
        least = ceil_div(size, limit)
        doublings = (least << shift for shift in range(cores.bit_length()))
        return [smallest(size, count) for count in (least + 1, round_up(least, cores), *doublings)]

    def cut(down: int, across: int) -> Partition:
        waves = ceil_div(batch * down * across, cores)
        return Partition(waves * cost(ceil_div(tiles[0], down), ceil_div(tiles[1], across)), down, across)

    return min(cut(down, across) for down in counts(tiles[0], most[0]) for across in counts(tiles[1], most[1]))
