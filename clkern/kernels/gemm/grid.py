"""The work-groups of a product. templates/gemm/grid.mako is their C form."""

from __future__ import annotations

from typing import NamedTuple

from clkern.dtypes import INT32
from clkern.kernels.launch import Param, sizes

_MOST_GROUPS = 65535  # along y or z, on NVIDIA's hardware


class GridCode(NamedTuple):
    """The part of a Grid that a program bakes in."""

    is_flat: bool  # whether all the groups lie along x
    is_split: bool  # whether each takes only a stretch of K

    @property
    def first_k(self) -> str:
        return "first_k" if self.is_split else "0"

    @property
    def last_k(self) -> str:
        return "last_k" if self.is_split else "K"


class Grid(NamedTuple):
    """Each of `batch` outputs has `across` by `down` groups for each of its `splits` stretches of K."""

    across: int
    down: int
    batch: int
    splits: int
    split_depth: int

    @property
    def code(self) -> GridCode:
        return GridCode(max(self.down, self.batch * self.splits) > _MOST_GROUPS, self.splits > 1)

    def items(self, group_size: int) -> tuple[int, int, int]:
        x, y, z = self.across * group_size, self.down, self.batch * self.splits
        return (x * y * z, 1, 1) if self.code.is_flat else (x, y, z)

    def params(self) -> list[Param]:
        params = sizes(INT32, groups_across=self.across, groups_down=self.down) if self.code.is_flat else []
        if self.code.is_split:
            params += sizes(INT32, group_splits=self.splits, split_depth=self.split_depth)
        return params
